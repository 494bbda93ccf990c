//! The size of each block of an allocator that cannot be asked.
//!
//! Every 8 bytes of the heap have one byte here, and a block's size lies in those of its start. Only
//! whoever has a block uses them, so there is no lock.

use core::ptr::null_mut;
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{AcqRel, Acquire};

use crate::arch::ADDRESS_BITS;
use crate::base::arena::{self, Zeroed};
use crate::base::sys;

const UNIT: usize = 8;
/// A leaf serves 4 MiB of the heap.
pub const LEAF_BITS: u32 = 22;
pub const BRANCH_BITS: u32 = (ADDRESS_BITS - LEAF_BITS) / 2;
const BRANCHES: usize = 1 << BRANCH_BITS;
/// A byte is 0 for no block, one more than a size, or this before a size that takes a word.
pub const LONG: u8 = u8::MAX;
const LEAF_BYTES: usize = (1 << LEAF_BITS) / UNIT + size_of::<usize>();

type Middle = [AtomicPtr<u8>; BRANCHES];

// SAFETY: null is no leaf.
unsafe impl Zeroed for Middle {}

#[unsafe(link_section = ".bss.tables")]
pub static TOP: [AtomicPtr<Middle>; BRANCHES] = [const { AtomicPtr::new(null_mut()) }; BRANCHES];

#[inline(always)]
fn leaf_of(block: usize) -> Option<&'static AtomicPtr<u8>> {
    let number = block >> LEAF_BITS;
    // SAFETY: the pointer is null or to the arena, which is never unmapped.
    unsafe { TOP[number / BRANCHES % BRANCHES].load(Acquire).as_ref() }
        .map(|it| &it[number % BRANCHES])
}

#[inline(always)]
fn place(block: usize) -> Option<*mut u8> {
    let leaf = Some(leaf_of(block)?.load(Acquire)).filter(|leaf| !leaf.is_null())?;
    Some(leaf.wrapping_add(block % (1 << LEAF_BITS) / UNIT))
}

/// If two threads get here at once, what one has made stays unused, and so costs no memory.
#[cold]
fn new_place(block: usize) -> Option<*mut u8> {
    if leaf_of(block).is_none() {
        let top = &TOP[(block >> LEAF_BITS) / BRANCHES % BRANCHES];
        let _ = top.compare_exchange(null_mut(), arena::one::<Middle>()?, AcqRel, Acquire);
    }
    let leaf = sys::map_private(LEAF_BYTES).ok()?;
    // SAFETY: the advice changes no content. Few pages of a leaf are used where blocks are large.
    let _ = unsafe { sys::advise(leaf, LEAF_BYTES, libc::MADV_NOHUGEPAGE) };
    let _ = leaf_of(block)?.compare_exchange(null_mut(), leaf as *mut u8, AcqRel, Acquire);
    place(block)
}

/// Fails for want of memory.
///
/// # Safety
/// The block must be the caller's alone, and have at least this size.
#[inline(always)]
pub unsafe fn set(block: usize, size: usize) -> Option<()> {
    let place = place(block).or_else(|| new_place(block))?;
    // SAFETY: these bytes stand for the block, and a leaf has room for a word after its last.
    unsafe {
        if size < usize::from(LONG - 1) {
            place.write(size as u8 + 1);
        } else {
            place.write(LONG);
            place.add(1).cast::<usize>().write_unaligned(size);
        }
    }
    Some(())
}

/// Takes out the size of a block, if it has been set.
///
/// # Safety
/// The block must be the caller's alone.
#[inline(always)]
pub unsafe fn take(block: usize) -> Option<usize> {
    let place = place(block)?;
    // SAFETY: these bytes stand for the block, and a leaf has room for a word after its last.
    unsafe {
        match place.replace(0) {
            LONG => Some(usize::from_ne_bytes(place.add(1).cast::<[u8; 8]>().replace([0; 8]))),
            short => usize::from(short).checked_sub(1),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn neighbours_of_every_size_keep_their_own_across_the_end_of_a_leaf() {
        let first = 0x7000_0000_0000 - 20_000;
        let blocks = (0..600).chain([1 << 33, 5]).scan(first, |next, size: usize| {
            Some((core::mem::replace(next, *next + size.max(1).next_multiple_of(UNIT)), size))
        });
        // SAFETY: the addresses are of no real block, and no other test uses the table.
        unsafe {
            blocks.clone().for_each(|(block, size)| set(block, size).unwrap());
            blocks.for_each(|(block, size)| {
                assert_eq!((take(block), take(block)), (Some(size), None))
            });
            assert!((first..first + 200_000).chain([0]).all(|block| take(block).is_none()));
        }
    }
}
