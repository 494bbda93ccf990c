//! What each symbol of a file is to the allocator that has been linked into it.

use ledger::private::Allocator;
use resource::Function;

use crate::entry_points::{
    self, EntryPoint, JEMALLOC, MIMALLOC_PREFIXES, NO_PREFIX, Prefix, Shape, TCMALLOC_PREFIXES,
};

/// The symbols, with jemalloc's prefix before them, of which each of its builds has one. The
/// best come first: a program may define `malloc_conf` itself.
pub const JEMALLOC_MARKERS: [&[u8]; 3] = [b"malloc_message", b"mallctlnametomib", b"rallocx"];

/// Entry points of the allocators that are not counted when they are linked in.
pub const OTHER_ALLOCATORS: [&[u8]; 5] =
    [b"malloc", b"sn_malloc", b"sn_rust_alloc", b"rpmalloc", b"rpaligned_alloc"];

/// What a function is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Part {
    Entry(EntryPoint),
    /// Entry points call it when their own code will not do. So any other caller has a copy of that.
    SlowPath,
    /// It gives the usable size of a block, which is its first or second argument. It uses no other.
    UsableSize,
    /// It belongs to a debugging layer, for whose blocks that size is wrong.
    HidesSize,
    /// It tells whether an address is the allocator's.
    Owns,
    /// It takes memory from the kernel.
    Mapper,
    /// Any other that the allocator is known to have.
    Inner,
    /// It has a name from the C or C++ library, and may be the allocator's or the program's.
    Standard(EntryPoint),
    Foreign,
}

const PRIVATE: Part = Part::Entry(EntryPoint {
    shape: Shape::Private,
    takes_heap: false,
    function: Function::UNKNOWN,
});

/// The names in one build of an allocator.
#[derive(Clone, Copy)]
pub struct Names<'a> {
    pub allocator: Allocator,
    /// That of jemalloc's entry points.
    pub prefix: &'a [u8],
}

fn contains(name: &[u8], part: &[u8]) -> bool {
    (0..name.len()).any(|start| name.get(start..).is_some_and(|rest| rest.starts_with(part)))
}

fn contains_any(name: &[u8], parts: &[u8]) -> bool {
    parts.split(|&byte| byte == b' ').any(|part| contains(name, part))
}

/// Whether the static functions of a source file are the program's, whatever their names. Linkers
/// list what was hidden, or compiled at link time, under no name or one of their own.
pub fn is_programs_source(file: &[u8]) -> bool {
    !file.is_empty()
        && !contains_any(file, b"jemalloc tcmalloc mimalloc static.c ld-temp artificial ltrans")
}

impl Names<'_> {
    /// Gives `then` the prefixes that the allocator's own names have.
    pub fn with_prefixes<T>(self, then: impl FnOnce(&[Prefix]) -> T) -> T {
        match self.allocator {
            Allocator::Tcmalloc => then(&TCMALLOC_PREFIXES),
            Allocator::Mimalloc => then(&MIMALLOC_PREFIXES),
            _ => then(&[Prefix { text: self.prefix, family: JEMALLOC }]),
        }
    }

    pub fn part(self, symbol: &[u8]) -> Part {
        // A compiler gives its parts and copies of a function a suffix. Some only rename it.
        let dot = symbol.iter().position(|&byte| byte == b'.').unwrap_or(symbol.len());
        let (name, suffix) = symbol.split_at_checked(dot).unwrap_or_default();
        let renames = [&b".lto_priv"[..], b".llvm.", b".localalias"];
        let is_cold = contains(suffix, b".cold");
        let is_whole =
            suffix.is_empty() || !is_cold && renames.iter().any(|it| suffix.starts_with(it));
        let own = self.with_prefixes(|prefixes| entry_points::find(name, prefixes));
        let part = own.map_or_else(|| self.inner_part(name), Part::Entry);
        match part {
            Part::Entry(_) | Part::SlowPath if is_cold => Part::Inner,
            Part::Entry(_) if !is_whole => Part::SlowPath,
            Part::UsableSize | Part::Owns if !is_whole => Part::Inner,
            Part::Foreign => match entry_points::find(name, &NO_PREFIX) {
                Some(_) if is_cold => Part::Inner,
                Some(entry_point) if is_whole => Part::Standard(entry_point),
                _ => part,
            },
            _ => part,
        }
    }

    fn inner_part(self, name: &[u8]) -> Part {
        let is = |prefix: &[u8], stem: &[u8]| name.strip_prefix(prefix) == Some(stem);
        match self.allocator {
            Allocator::Tcmalloc => match name {
                // `tc_malloc_size` allocates, and gives 0 until tcmalloc's constructor has run.
                b"_ZN22TCMallocImplementation16GetAllocatedSizeEPKv" => Part::UsableSize,
                b"_ZN25DebugMallocImplementation16GetAllocatedSizeEPKv" => Part::HidesSize,
                // It loses the extension that it replaces.
                b"_ZN15MallocExtension8RegisterEPS_" => PRIVATE,
                _ if name.starts_with(b"_ZN8tcmalloc") && contains(name, b"allocate_full") => {
                    Part::SlowPath
                }
                _ if !name.starts_with(b"tc_") && !name.starts_with(b"_Z") => Part::Foreign,
                _ if contains(name, b"SysAllocator5Alloc") => Part::Mapper,
                _ if name.starts_with(b"tc_") || contains_any(name, b"8tcmalloc TCMalloc") => {
                    Part::Inner
                }
                _ => Part::Foreign,
            },
            Allocator::Mimalloc => match name
                .strip_prefix(b"_")
                .unwrap_or(name)
                .strip_prefix(b"mi_")
            {
                Some(b"usable_size") if name.starts_with(b"mi_") => Part::UsableSize,
                Some(b"is_in_heap_region") => Part::Owns,
                // They free what other entry points have taken for the allocator.
                Some(
                    b"thread_done" | b"pthread_done" | b"process_done" | b"auto_process_done"
                    | b"process_detach",
                ) => PRIVATE,
                Some(rest)
                    if contains_any(
                        rest,
                        b"malloc_generic free_generic malloc_zero realloc_zero free_block_mt",
                    ) =>
                {
                    Part::SlowPath
                }
                Some(rest)
                    if contains_any(rest, b"unix_mmap prim_alloc prim_decommit os_mem_alloc") =>
                {
                    Part::Mapper
                }
                Some(_) => Part::Inner,
                None if name.starts_with(b"unix_mmap") => Part::Mapper,
                None => Part::Foreign,
            },
            _ => {
                // Its private names have a prefix of their own, which ends so.
                let private =
                    |stem: &[u8]| name.strip_suffix(stem).is_some_and(|it| it.ends_with(b"je_"));
                let slow = [
                    &b"malloc_default"[..],
                    b"free_default",
                    b"sdallocx_default",
                    b"sdallocx_noflags",
                ];
                let of_new = [
                    &b"_ZL13fallback_impl"[..],
                    b"_Z13fallback_implILb",
                    b"_Z15fallbackNewImplILb",
                    b"_ZL9handleOOM",
                ];
                let mappers = [
                    &b"pages_map"[..],
                    b"pages_boot",
                    b"pages_commit",
                    b"pages_decommit",
                    b"extent_alloc_dss",
                ];
                if is(self.prefix, b"malloc_usable_size") {
                    Part::UsableSize
                } else if slow.into_iter().any(private)
                    || of_new.iter().any(|it| name.starts_with(it))
                {
                    Part::SlowPath
                } else if mappers.into_iter().any(private)
                    || is(b"os_", b"pages_map")
                    || name == b"pages_commit_impl"
                {
                    Part::Mapper
                } else {
                    Part::Foreign
                }
            }
        }
    }

    /// Whether a function takes any block, and nothing else.
    pub fn is_plain_free(self, name: &[u8]) -> bool {
        self.with_prefixes(|all| {
            all.first().and_then(|it| name.strip_prefix(it.text)) == Some(b"free")
        })
    }

    /// Whether a variable holds lists of free blocks, whose stale entries point to live ones.
    pub fn is_free_list(self, name: &[u8]) -> bool {
        match self.allocator {
            Allocator::Tcmalloc => name.starts_with(b"_ZN8tcmalloc6Static"),
            Allocator::Jemalloc => name.ends_with(b"je_tsd_tls"),
            _ => false,
        }
    }

    /// Whether this symbol shows that the allocator defines `mmap` and its kin, by system calls.
    pub fn replaces_mmap(self, name: &[u8]) -> bool {
        let markers = [&b"_ZN10MallocHook12UnhookedMMap"[..], b"_ZN8tcmalloc14DirectAnonMMap"];
        self.allocator == Allocator::Tcmalloc && markers.iter().any(|it| name.starts_with(it))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_copy_of_an_entry_point_is_no_entry_point() {
        let names = Names { allocator: Allocator::Jemalloc, prefix: b"_rjem_" };
        let part = |name: &str| names.part(name.as_bytes());
        assert!(matches!(part("_rjem_malloc"), Part::Entry(_)));
        assert_eq!(part("_rjem_malloc.lto_priv.0"), part("_rjem_malloc"));
        assert_eq!(part("_rjem_malloc.constprop.0"), Part::SlowPath);
        assert_eq!(part("_rjem_malloc.cold"), Part::Inner);
        assert!(matches!(part("malloc"), Part::Standard(_)));
        assert_eq!(part("_rjem_je_malloc_default"), Part::SlowPath);
        assert_eq!(part("table_free_default"), Part::Foreign);
    }
}
