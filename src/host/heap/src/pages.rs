//! How much of a range of addresses is resident.

use std::cell::{Cell, OnceCell};
use std::ops::Range;

use processes::{HostPid, Mapping, Pagemap};

/// How many pages are asked about at once, and in all: those of a terabyte.
const BATCH: u64 = 1 << 14;
const MAX_PAGES: u64 = 1 << 28;

/// Whether an allocator can serve blocks from it.
pub fn is_anonymous(mapping: &Mapping) -> bool {
    mapping.is_writable() && !mapping.is_shared && mapping.inode == 0
}

pub struct Pages {
    pid: HostPid,
    map: Pagemap,
    pub size: u64,
    left: Cell<u64>,
    /// The mappings of which another process has pages too.
    shared: OnceCell<Vec<Range<u64>>>,
}

impl Pages {
    pub fn of(pid: HostPid) -> Option<Self> {
        let (map, size) = (pid.pagemap().ok()?, rustix::param::page_size() as u64);
        Some(Self { pid, map, size, left: Cell::new(MAX_PAGES), shared: OnceCell::new() })
    }

    pub fn is_present(&self, address: u64) -> bool {
        self.map.entries(address / self.size, 1).is_ok_and(|entries| entries[0].is_present())
    }

    /// For each page of a range, whether it is in memory.
    pub fn presence(&self, range: &Range<u64>) -> Option<Vec<bool>> {
        let count = (range.end - range.start).div_ceil(self.size) as usize;
        let entries = self.map.entries(range.start / self.size, count).ok()?;
        Some(entries.into_iter().map(|entry| entry.is_present()).collect())
    }

    /// The resident bytes of a range, unless the process has gone or is too large.
    pub fn resident(&self, range: &Range<u64>) -> Option<u64> {
        let (pages, mut bytes) = (range.start / self.size..range.end.div_ceil(self.size), 0);
        self.left.set(self.left.get().checked_sub(pages.end.checked_sub(pages.start)?)?);
        for first in pages.clone().step_by(BATCH as usize) {
            let entries = self.map.entries(first, (pages.end - first).min(BATCH) as usize).ok()?;
            for (entry, page) in entries.into_iter().zip(first..) {
                let start = page * self.size;
                if entry.is_present()
                    && !entry.is_file_or_shared()
                    && (entry.is_exclusive() || self.is_shared(start))
                {
                    bytes += range.end.min(start + self.size) - range.start.max(start);
                }
            }
        }
        Some(bytes)
    }

    /// A page that was only read is the kernel's one page of zeroes, and takes no memory. In the
    /// page map it looks like one that is shared since a fork. `smaps` knows better, at a price.
    fn is_shared(&self, address: u64) -> bool {
        let shared = self.shared.get_or_init(|| {
            let all = self.pid.smaps().unwrap_or_default().into_iter();
            all.filter(|mapping| mapping.shared > 0).map(|mapping| mapping.span).collect()
        });
        holds(shared, address)
    }
}

/// Whether one of some ranges, which are in order and apart, holds an address.
pub fn holds(ranges: &[Range<u64>], address: u64) -> bool {
    let index = ranges.partition_point(|range| range.end <= address);
    ranges.get(index).is_some_and(|range| range.contains(&address))
}
