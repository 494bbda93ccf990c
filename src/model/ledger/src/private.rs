//! The agent's tables that a reader follows through the process's memory, to learn which pages are
//! the allocator's. They change under the reader, which must bound its work and trust nothing.
//!
//! The agent asserts that its structs have these offsets. They are part of the layout's version.

/// Who serves `malloc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Allocator {
    Other = 1,
    Glibc = 2,
    Jemalloc = 3,
    Tcmalloc = 4,
    Mimalloc = 5,
    Musl = 6,
}

impl Allocator {
    pub fn name(self) -> &'static str {
        match self {
            Self::Glibc => "glibc's malloc",
            Self::Jemalloc => "jemalloc",
            Self::Tcmalloc => "tcmalloc",
            Self::Mimalloc => "mimalloc",
            Self::Musl => "musl's malloc",
            Self::Other => "the allocator",
        }
    }

    /// `None` for 0, which an agent writes that does not count the heap.
    pub fn from_number(number: u64) -> Option<Self> {
        let known = [Self::Glibc, Self::Jemalloc, Self::Tcmalloc, Self::Mimalloc, Self::Musl];
        let found = known.into_iter().find(|&allocator| allocator as u64 == number);
        found.or((number != 0).then_some(Self::Other))
    }
}

/// The live samples: a pointer to [`SHARDS`](samples::SHARDS) hash tables, or null. Each has an
/// array of pointers to chains of nodes.
pub mod samples {
    pub const SHARDS: usize = 32;
    pub const SHARD_SIZE: usize = 40;
    /// In a shard: the address of its buckets, or null, and then their number.
    pub const BUCKETS: usize = 8;

    pub const NODE_SIZE: usize = 40;
    /// In a node: the next of its chain, the block's address, and the bytes that it stands for.
    pub const NEXT: usize = 0;
    pub const ADDRESS: usize = 8;
    pub const BYTES: usize = 24;
    /// In 32 bits, the blocks that it stands for, times [`COUNT_SCALE`](crate::layout::COUNT_SCALE).
    pub const COUNT: usize = 36;
}

/// The mappings that passed a wrapper: a pointer to the first node of a list, in order of address.
pub mod mappings {
    /// In a node: its first address, and the one after its last.
    pub const START: usize = 0;
    pub const END: usize = 8;
    /// A byte that is not 0 if the allocator made the mapping.
    pub const IS_ALLOCATORS: usize = 25;
    pub const NEXT: usize = 32;
}

/// What the program has taken with `sbrk` and `brk`: an array of ranges, each of a word for its first
/// address and one for that after its last, which is 0 in an unused range.
pub mod breaks {
    pub const RANGES: usize = 64;
}
