//! The environment variables that set up the agent.

/// The directory of the ledgers.
pub const DIR: &str = "RTRACE_DIR";
/// Where ledgers are when [`DIR`] is unset or empty.
pub const DEFAULT_DIR: &str = "/dev/shm";
/// The modules that count, separated by commas or colons.
pub const MODULES: &str = "RTRACE_MODULES";
/// The directories, separated by colons, in which `-e` looks for the user's own modules.
pub const MODULE_PATH: &str = "RTRACE_MODULE_PATH";
/// The level to start at.
pub const LEVEL: &str = "RTRACE_LEVEL";
/// The program name to count under, in place of the command's.
pub const NAME: &str = "RTRACE_NAME";
/// A number by which a command such as `rtrace stat` knows the processes that it started.
pub const SESSION: &str = "RTRACE_SESSION";
/// If set and not empty, the agent only forwards calls: it has no ledger and makes no system call.
pub const OFF: &str = "RTRACE_OFF";
/// Fixes the mean number of bytes between samples at the `sample` level.
pub const SAMPLE_BYTES: &str = "RTRACE_SAMPLE_BYTES";
/// Without [`SAMPLE_BYTES`], the mean that a process starts with, and the most that it adapts to.
pub const DEFAULT_SAMPLE_BYTES: u64 = 512 << 10;
/// The least that the mean adapts to.
pub const FINEST_SAMPLE_BYTES: u64 = 4 << 10;
/// The most that [`SAMPLE_BYTES`] can be.
pub const MAX_SAMPLE_BYTES: u64 = 64 << 20;
/// The suppression files of the PMDA, separated by colons.
pub const SUPPRESSIONS: &str = "RTRACE_SUPPRESSIONS";
/// How `rtrace record` asks for a trace: its token, its flags and any sizes, separated by commas.
pub const RECORDER: &str = "RTRACE_RECORDER";
/// If set and not empty, the agent stays in programs that are started with a cleared environment.
pub const KEEP: &str = "RTRACE_KEEP";
/// For a scan, each variable that makes a library use `malloc` in place of its own pool, with the
/// word to add: GLib's slices before 2.76, and libstdc++'s pooling allocators.
pub const POOL_SWITCHES: [(&str, &str); 2] =
    [("G_SLICE", "always-malloc"), ("GLIBCXX_FORCE_NEW", "1")];
/// `off` leaves Python's frames out of stacks, and `on` is the default.
pub const PYTHON_FRAMES: &str = "RTRACE_PYTHON_FRAMES";
/// What to do about an allocator that is linked in: the name of a [`LinkedAllocator`].
pub const LINKED_ALLOCATOR: &str = "RTRACE_LINKED_ALLOCATOR";
/// `off` keeps a reader from looking for ledgers in the `/dev/shm` of containers.
pub const CONTAINERS: &str = "RTRACE_CONTAINERS";
/// How the path begins by which the agent is loaded into a running process. The loader knows a
/// library by its path for good, so no program may ever spell one so.
pub const ATTACHED_PATH: &str = "/.//.///";

/// What the agent does about an allocator that is linked into the program.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LinkedAllocator {
    /// Counts its blocks, by jumps that are written into its code.
    Patch,
    /// Says that its blocks are not counted.
    Warn,
    /// Does not look for one.
    Ignore,
}

impl LinkedAllocator {
    pub const ALL: [Self; 3] = [Self::Patch, Self::Warn, Self::Ignore];

    pub fn name(self) -> &'static str {
        match self {
            Self::Patch => "patch",
            Self::Warn => "warn",
            Self::Ignore => "ignore",
        }
    }

    pub fn from_name(name: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|it| it.name().as_bytes() == name)
    }
}
