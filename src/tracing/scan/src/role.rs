//! How the scan treats each loaded file.

use crate::glibc;

const ALLOCATOR_NAMES: [&str; 6] =
    ["libjemalloc", "libtcmalloc", "libmimalloc", "libsnmalloc", "libtbbmalloc", "libhoard"];
const RUNTIME_NAMES: [&str; 4] = ["libstdc++.so", "libc++.so", "libpthread.so", "librtrace"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Role {
    /// The file's data, and the mappings that its code makes, are roots.
    #[default]
    Program,
    /// The same, but a thread that waits in its code does so for a caller.
    Runtime,
    /// The data is a root, but also holds `malloc`'s free lists.
    Libc,
    /// The loader keeps pointers in memory that no event reports, so its heap blocks are roots.
    Loader,
    /// An allocator's tables point to every block. So its mappings are not roots, and its data and TLS
    /// keep only the blocks that its own code acquired.
    Allocator,
}

impl Role {
    pub fn of(path: &[u8]) -> Self {
        let is_named = |prefix: &str| text::base_name(path).starts_with(prefix.as_bytes());
        if ALLOCATOR_NAMES.into_iter().any(is_named) {
            Self::Allocator
        } else if is_named(glibc::LOADER_NAME) {
            Self::Loader
        } else if glibc::LIBC_NAMES.into_iter().any(is_named) {
            Self::Libc
        } else if RUNTIME_NAMES.into_iter().any(is_named) {
            Self::Runtime
        } else {
            Self::Program
        }
    }

    /// Whether its code is that of the C or C++ library, or the agent's.
    pub fn is_runtime(self) -> bool {
        matches!(self, Self::Libc | Self::Runtime)
    }
}

/// Who acquired a block or a mapping.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Caller {
    /// That of the innermost frame.
    pub role: Role,
    /// The low bits of the link-time address of the innermost call from outside the runtime, or 0.
    pub call: u16,
}
