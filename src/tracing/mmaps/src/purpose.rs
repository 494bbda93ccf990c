//! What a mapping is for, judged from its file, its flags and its neighbours.

use libc::{MAP_DENYWRITE, MAP_FIXED, MAP_GROWSDOWN, MAP_SHARED, MAP_STACK, PROT_EXEC, PROT_WRITE};

use crate::Name;

/// What a mapping is for. `docs/reference/mmaps.md` gives the rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Purpose {
    LibraryReservation,
    Code,
    ReadOnlyData,
    Data,
    Bss,
    LoaderCache,
    LocaleData,
    File,
    SharedMemory,
    Heap,
    MainStack,
    ThreadStack,
    Reserved,
    Anonymous,
    Kernel,
}

impl Purpose {
    /// Its name in tables, JSON and traces.
    pub fn name(self) -> &'static str {
        match self {
            Self::LibraryReservation => "library reservation",
            Self::Code => "code",
            Self::ReadOnlyData => "read-only data",
            Self::Data => "data",
            Self::Bss => "bss",
            Self::LoaderCache => "loader cache",
            Self::LocaleData => "locale data",
            Self::File => "file",
            Self::SharedMemory => "shared memory",
            Self::Heap => "heap",
            Self::MainStack => "main stack",
            Self::ThreadStack => "thread stack",
            Self::Reserved => "reserved",
            Self::Anonymous => "anonymous",
            Self::Kernel => "kernel",
        }
    }

    fn of_segment(prot: i32) -> Self {
        match (prot & PROT_EXEC != 0, prot & PROT_WRITE != 0) {
            (true, _) => Self::Code,
            (_, true) => Self::Data,
            _ => Self::ReadOnlyData,
        }
    }
}

/// A file and a purpose: what the summary has a row for.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Label {
    /// The file. A bss has that of its library.
    pub path: Option<Name>,
    pub purpose: Purpose,
}

impl From<Purpose> for Label {
    fn from(purpose: Purpose) -> Self {
        Self { path: None, purpose }
    }
}

impl Label {
    /// For an `mmap` of a file, whose name may be unknown. `under` is what lies at its address.
    pub(crate) fn of_file(path: Option<Name>, prot: i32, flags: i32, under: Option<&Self>) -> Self {
        let name = path.as_deref().unwrap_or_default();
        let has = |part: &[u8]| name.windows(part.len()).any(|window| window == part);
        let is_library = flags & MAP_SHARED == 0
            && (flags & MAP_DENYWRITE != 0
                || name.ends_with(b".so")
                || has(b".so.")
                || under.is_some_and(|under| under.is_reservation() && under.path == path));
        let purpose = if name.ends_with(b"/ld.so.cache") {
            Purpose::LoaderCache
        } else if is_library && flags & MAP_FIXED == 0 {
            Purpose::LibraryReservation
        } else if is_library || prot & PROT_EXEC != 0 {
            Purpose::of_segment(prot)
        } else if has(b"/locale/") || has(b"/locale-") || has(b"/gconv-modules") {
            Purpose::LocaleData
        } else if name.starts_with(b"/dev/shm/") || name.starts_with(b"/memfd:") {
            Purpose::SharedMemory
        } else {
            Purpose::File
        };
        Self { path, purpose }
    }

    /// For an anonymous `mmap`, given what lies at its address and just before it.
    pub(crate) fn of_memory(
        prot: i32,
        flags: i32,
        under: Option<&Self>,
        before: Option<&Self>,
    ) -> Self {
        // A library that is aligned to more than a page lies in an anonymous reservation.
        let library = under.filter(|under| under.is_reservation()).or(before.filter(|before| {
            before.purpose == Purpose::Data
                && under.is_some_and(|under| under.purpose == Purpose::Reserved)
        }));
        match library {
            Some(library) if flags & MAP_FIXED != 0 && prot & PROT_WRITE != 0 => library.bss(),
            _ if flags & (MAP_STACK | MAP_GROWSDOWN) != 0 => Purpose::ThreadStack.into(),
            _ if flags & MAP_SHARED != 0 => Purpose::SharedMemory.into(),
            _ if prot == 0 => Purpose::Reserved.into(),
            _ => Purpose::Anonymous.into(),
        }
    }

    /// For what the kernel lists under this name though no call mapped it.
    pub(crate) fn of_listed(name: &[u8], prot: i32, at_exec: bool, before: Option<&Self>) -> Self {
        let named = |purpose| Self { path: Some(name.into()), purpose };
        match (name, before) {
            (b"[stack]", _) => Purpose::MainStack.into(),
            (b"" | b"[heap]", Some(before)) if at_exec && before.purpose < Purpose::Bss => {
                before.bss()
            }
            (b"[heap]", _) => Purpose::Heap.into(),
            (b"", _) => Purpose::Anonymous.into(),
            ([b'[', ..], _) => named(Purpose::Kernel),
            _ if name.starts_with(b"/SYSV") => named(Purpose::SharedMemory),
            _ if at_exec => named(Purpose::of_segment(prot)),
            _ => named(Purpose::File),
        }
    }

    /// Whether a file's pages lie behind it.
    pub(crate) fn is_file(&self) -> bool {
        self.purpose <= Purpose::File && self.purpose != Purpose::Bss
    }

    fn is_reservation(&self) -> bool {
        self.purpose == Purpose::LibraryReservation
    }

    fn bss(&self) -> Self {
        Self { path: self.path.clone(), purpose: Purpose::Bss }
    }
}
