//! Why an order was not carried out, and what to do about it.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use processes::HostPid;
use text::escape;

const RESTART: &str = "restart it under `rtrace run`";

#[derive(Debug, thiserror::Error)]
#[error("{process}: {refusal}; {}", refusal.remedy())]
pub struct Error {
    /// Its name and pid.
    pub process: String,
    pub refusal: Refusal,
}

#[derive(Debug, thiserror::Error)]
pub enum Refusal {
    #[error("there is no such process")]
    Gone,
    #[error("it has ended, or is the kernel's")]
    Ended,
    #[error("there is no right to trace it")]
    NoRight,
    #[error("rtrace's /proc is that of another pid namespace")]
    ForeignProc,
    #[error("it is stopped")]
    Stopped,
    #[error("it is being traced by process {0}")]
    Traced(HostPid),
    #[error("it is statically linked, so it has no loader")]
    Static,
    #[error("it runs on musl, whose loader cannot take the agent once a program runs")]
    Musl,
    #[error("it is not an x86-64 program")]
    Foreign,
    #[error("it is built with a sanitizer, which has its own allocator and its own use of memory")]
    Sanitized,
    #[error("its C library is not glibc 2.34 or later")]
    UnknownLibc,
    #[error("it has a shadow stack, which forbids the calls that an attach makes")]
    ShadowStack,
    #[error("it is in seccomp's strict mode, and would be killed")]
    Strict,
    #[error("its seccomp filter could kill it for the system call {0}")]
    Filter(&'static str),
    #[error("it has a seccomp filter that could kill it, and that cannot be read: {0}")]
    UnreadFilter(io::Error),
    #[error("it sees neither the agent's file nor /proc, so it has no way to load the agent")]
    NoWay,
    #[error("it is at its limit of {0} descriptors, and needs a few more to load the agent")]
    NoDescriptor(u64),
    #[error("it cannot make a ledger in {}", shown(.0))]
    NoLedger(PathBuf),
    #[error("the module {} must be there when a program starts", escape(.0.as_bytes()))]
    Module(String),
    #[error("the name or the directory is too long")]
    TooLong,
    #[error("no thread came to a safe point in time: {0}")]
    NoSafePoint(&'static str),
    #[error("it could not load the agent: {0}")]
    Load(String),
    #[error("it was started with the agent, which cannot be detached")]
    Preloaded,
    #[error("it is being recorded")]
    Recorded,
    #[error("it does not answer")]
    Stuck,
    #[error("tracing it failed: {0}")]
    Failed(#[from] io::Error),
}

fn shown(path: &Path) -> String {
    escape(path.as_os_str().as_bytes())
}

impl Refusal {
    pub fn remedy(&self) -> String {
        let yama = || processes::kernel_setting("yama/ptrace_scope");
        match self {
            Self::Gone | Self::Ended => "give the pid of a running program",
            Self::NoRight if yama() == Some(3) => "kernel.yama.ptrace_scope is 3, which lasts until a reboot, so restart it under `rtrace run`",
            Self::NoRight if rustix::process::geteuid().is_root() => "give rtrace CAP_SYS_PTRACE, or run it outside the container",
            Self::NoRight if yama() > Some(0) => "run rtrace as root, or set kernel.yama.ptrace_scope to 0",
            Self::NoRight => "run rtrace as root",
            Self::ForeignProc => "mount this namespace's own /proc",
            Self::Stopped => "continue it with `kill -CONT` first",
            Self::Traced(_) => "end that debugger or tracer first",
            Self::Static | Self::Foreign => "link it dynamically, for x86-64; `rtrace stat -p` shows what /proc knows of it",
            Self::Sanitized => "build it without the sanitizer",
            Self::UnknownLibc => "`rtrace stat -p` shows what /proc knows of it",
            Self::Filter(_) => "allow the calls of systemd's @system-service in the filter, or restart it under `rtrace run`",
            Self::UnreadFilter(_) => "run rtrace as root, with CAP_SYS_ADMIN and no seccomp filter of its own",
            Self::NoDescriptor(_) => "raise the limit with `prlimit --pid PID --nofile=N:`",
            Self::NoWay => "mount /proc in its root",
            Self::NoLedger(_) => "it needs room and the right to write there, or in a /dev/shm of its own; RTRACE_DIR chooses another directory",
            Self::Module(_) => "leave it out of -e, or restart the program under `rtrace run`",
            Self::TooLong => "give a shorter one",
            Self::NoSafePoint(_) => "try again, with a longer `rtrace attach --timeout`",
            Self::Preloaded => "lower its cost with the level count, or restart it without the agent",
            Self::Recorded => "end the recording first",
            Self::Stuck => "a thread that has begun to load the agent goes back to its work by itself",
            Self::Failed(_) => "`rtrace doctor` may say more",
            Self::Musl | Self::ShadowStack | Self::Strict | Self::Load(_) => RESTART,
        }
        .into()
    }
}
