//! Modules: the groups of wrappers that `-e` selects.

/// A group of wrappers. Its number is its bit in [`Modules`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Module {
    /// The heap.
    Memory,
    /// Descriptors, streams and inotify watches.
    File,
    /// POSIX shared memory, and mappings.
    ShmPosix,
    /// System V shared memory.
    ShmSysv,
    /// Copies and fills.
    MemTransfer,
    /// GLib's objects.
    GObject,
    /// Qt's objects.
    QObject,
    /// Threads.
    Thread,
    /// Child processes.
    Child,
    /// The small blocks of CPython's own allocator.
    Python,
}

impl Module {
    /// Every module, by number.
    pub const ALL: [Self; 10] = [
        Self::Memory,
        Self::File,
        Self::ShmPosix,
        Self::ShmSysv,
        Self::MemTransfer,
        Self::GObject,
        Self::QObject,
        Self::Thread,
        Self::Child,
        Self::Python,
    ];

    /// Its name for `-e`.
    pub fn name(self) -> &'static str {
        [
            "memory",
            "file",
            "shmposix",
            "shmsysv",
            "memtransfer",
            "gobject",
            "qobject",
            "thread",
            "child",
            "python",
        ][self as usize]
    }

    /// The module with this name.
    pub fn from_name(name: &[u8]) -> Option<Self> {
        Self::ALL.into_iter().find(|module| module.name().as_bytes() == name)
    }

    /// Whether a user's own module may have its name, and then takes its place.
    pub fn is_replaceable(self) -> bool {
        !Modules::ORIGINAL.contains(self)
    }

    /// The module whose place a user's library with this file name takes.
    pub fn replaced_by(library: &[u8]) -> Option<Self> {
        let name = library.strip_prefix(b"librtrace-")?.strip_suffix(b".so")?;
        Self::from_name(name).filter(|module| module.is_replaceable())
    }

    /// Whether it is a library of its own, `librtrace-NAME.so`, rather than part of the agent.
    pub fn is_separate(self) -> bool {
        !Modules::IN_AGENT.contains(self)
    }
}

/// A set of modules.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Modules(pub u64);

impl Modules {
    /// Those that count when none is named.
    pub const DEFAULT: Self = Self(0)
        .with(Module::Memory)
        .with(Module::File)
        .with(Module::ShmPosix)
        .with(Module::ShmSysv)
        .with(Module::Thread)
        .with(Module::Child);
    /// Those that need no library of their own.
    pub const IN_AGENT: Self = Self::DEFAULT.with(Module::Python);
    /// Every module.
    pub const ALL: Self = Self((1 << Module::ALL.len()) - 1);
    /// Those that sp-rtrace has.
    pub const ORIGINAL: Self = Self((1 << (Module::QObject as u32 + 1)) - 1);

    /// The set that one word of a list stands for: a module, `default` or `all`.
    pub fn from_word(word: &[u8]) -> Option<Self> {
        match word {
            b"default" => Some(Self::DEFAULT),
            b"all" => Some(Self::ALL),
            name => Module::from_name(name).map(|module| Self(0).with(module)),
        }
    }

    /// The words of a list that is separated by commas or colons.
    pub fn words(list: &[u8]) -> impl Iterator<Item = &[u8]> {
        let words = list.split(|&byte| byte == b',' || byte == b':');
        words.map(<[u8]>::trim_ascii).filter(|word| !word.is_empty())
    }

    /// This set and `module`.
    pub const fn with(self, module: Module) -> Self {
        Self(self.0 | 1 << module as u32)
    }

    /// This set less `module`.
    pub const fn without(self, module: Module) -> Self {
        Self(self.0 & !(1 << module as u32))
    }

    /// Whether it holds `module`.
    pub const fn contains(self, module: Module) -> bool {
        self.0 >> module as u32 & 1 != 0
    }

    /// Its members, by number.
    pub fn iter(self) -> impl Iterator<Item = Module> {
        Module::ALL.into_iter().filter(move |&module| self.contains(module))
    }
}
