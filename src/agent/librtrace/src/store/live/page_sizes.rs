//! The size of the blocks in recently used pages, which spares `free` a call to the allocator.
//!
//! jemalloc, tcmalloc and mimalloc keep blocks of one size in a page, for as long as any of them
//! is live. The allocator can give an empty page to another size, so an entry may be stale. But every
//! new block brings its page's entry up to date before the program gets it. So the entry that a live
//! block finds is right, or is another page's.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::Relaxed;

/// No allocator's own pages are smaller.
const PAGE: u64 = 4096;
/// Enough for 256 MiB of heap. Only the part that is used takes memory.
const ENTRIES: usize = 1 << 16;
/// The numbers of two pages that share an entry differ by more than any size in the table.
pub const MAX_SIZE: u64 = ENTRIES as u64 - 1;
/// Is added to an address, so that not even a null pointer matches an unused entry.
pub const BIAS: u64 = PAGE * ENTRIES as u64;
/// An entry that matches no page, and stays so.
pub const BARRED: u64 = u64::MAX;

/// The number of a page xor the size of its blocks, or 0.
#[unsafe(link_section = ".bss.tables")]
pub static TABLE: [AtomicU64; ENTRIES] = [const { AtomicU64::new(0) }; ENTRIES];

#[inline(always)]
fn page(block: u64) -> u64 {
    block.wrapping_add(BIAS) / PAGE
}

#[inline(always)]
fn entry(block: u64) -> &'static AtomicU64 {
    &TABLE[page(block) as usize % ENTRIES]
}

/// The size of a live block, if the table has it.
#[inline(always)]
pub fn get(block: u64) -> Option<u64> {
    Some(entry(block).load(Relaxed) ^ page(block)).filter(|&size| size <= MAX_SIZE)
}

/// Takes in a new block.
#[inline(always)]
pub fn note(block: u64, size: u64) {
    let new = if (1..=MAX_SIZE).contains(&size) { page(block) ^ size } else { 0 };
    // A needless store would take the cache line from other threads.
    let is_due = |old| old != new && old != BARRED && (new != 0 || old ^ page(block) <= MAX_SIZE);
    let _ = entry(block).fetch_update(Relaxed, Relaxed, |old| is_due(old).then_some(new));
}

/// Takes in a block that may be smaller than the others in its page.
pub fn bar(block: u64) {
    if entry(block).load(Relaxed) != BARRED {
        entry(block).store(BARRED, Relaxed);
    }
}

/// For after a time in which new blocks were not noted.
pub fn forget_all() {
    let known = TABLE.iter().filter(|entry| ![0, BARRED].contains(&entry.load(Relaxed)));
    known.for_each(|entry| entry.store(0, Relaxed));
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_block_gets_its_own_size_or_none() {
        let (page, twin) = (0x7000_0000_0000, 0x7000_0000_0000 + PAGE * ENTRIES as u64);
        assert_eq!((get(0), get(PAGE), get(page)), (None, None, None));
        note(page + 48, 48);
        assert_eq!(
            (get(page + 96), get(page + PAGE), get(twin), get(0)),
            (Some(48), None, None, None)
        );
        note(twin, 1 << 20);
        assert_eq!(get(page), Some(48));
        note(twin, 64);
        assert_eq!((get(page), get(twin)), (None, Some(64)));
        note(twin, MAX_SIZE + 1);
        assert_eq!((get(twin), get(0)), (None, None));
        bar(page + 16);
        note(page + 96, 96);
        assert_eq!(get(page + 16), None);
    }
}
