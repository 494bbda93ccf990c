//! Zeroing the program's memory, without making any of it resident that was not.

use core::ops::Range;

use preload::page;

use super::sys;
use crate::arch;

/// Up to this length every word is stored.
const SHORT_BYTES: usize = 4096;
/// From this length on, whole pages are given back to the kernel.
const LONG_BYTES: usize = 4 << 20;

/// # Safety
/// The range must be writable private memory that nothing else uses.
#[inline(always)]
pub unsafe fn clear(range: Range<usize>) {
    let words = range.start.wrapping_add(7) & !7..range.end & !7;
    // SAFETY: each part lies within the range.
    unsafe {
        // A word that is partly kept may have the upper bytes of a pointer, which do no harm.
        if words.len() <= SHORT_BYTES { store(words) } else { clear_pages(words) }
    }
}

/// This must not become a call of `memset`, which is slow to start. The last ones
/// overlap, which spares a second loop whose length could not be predicted.
#[inline(always)]
unsafe fn store(Range { mut start, end }: Range<usize>) {
    // SAFETY: the caller gives writable, aligned words, and each store lies within them.
    unsafe {
        if start + arch::ZEROED_AT_ONCE > end {
            while start < end {
                (start as *mut u64).write_volatile(0);
                start += 8;
            }
            return;
        }
        while start + arch::ZEROED_AT_ONCE < end {
            arch::zero(start);
            start += arch::ZEROED_AT_ONCE;
        }
        arch::zero(end - arch::ZEROED_AT_ONCE);
    }
}

#[inline(never)]
unsafe fn clear_pages(words: Range<usize>) {
    let pages = page::round_up(words.start)..page::round_down(words.end);
    // SAFETY: the caller gives writable, aligned words, whose content is of no use.
    unsafe {
        if words.len() >= LONG_BYTES && sys::discard(&pages).is_ok() {
            store(words.start..pages.start);
            return store(pages.end..words.end);
        }
        let mut start = words.start;
        while start < words.end {
            let end = page::round_up(start + 1).min(words.end);
            let part = core::slice::from_raw_parts(start as *const u64, (end - start) / 8);
            if part.iter().fold(0, |all, word| all | word) != 0 {
                (start as *mut u8).write_bytes(0, end - start);
            }
            start = end;
        }
    }
}
