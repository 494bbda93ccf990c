//! Giving parts of the ledger their memory before the first store, which on a full file system
//! would raise `SIGBUS`. No part needs to be aligned to a page.

use core::ops::Range;

use ledger::layout::{Custom, Example, Header, Library, Segment, Site, Text, Totals, Word};
use ledger::rings::Entry;
use preload::page;

use super::room;
use crate::base::sys;

/// A part of the ledger, in which any aligned word may be zeroed through a shared reference.
///
/// # Safety
/// The type must be made of nothing but [`Word`]s and padding.
pub unsafe trait Words {}

macro_rules! made_of_words {
    ($($type:ty),*) => {$(
        // SAFETY: each field is a word, or a struct or an array of words.
        unsafe impl Words for $type {}
    )*};
}

made_of_words!(Word, Header, Totals, Custom, Segment, Library, Site, Example, Entry);
// SAFETY: a text is an array of words.
unsafe impl<const N: usize> Words for Text<N> {}

/// Reserves the pages that begin within `unused` and, if `with_first`, the one that it begins in.
fn pages<T: Words>(unused: &[T], with_first: bool) -> sys::Result<()> {
    let Range { start, end } = unused.as_ptr_range();
    let mut address = if with_first { start.addr() } else { page::round_up(start.addr()) };
    while address < end.addr() {
        room::for_bytes(page::size())?;
        // SAFETY: the address is aligned and within `unused`, which is made of words.
        sys::reserve(unsafe { &*start.with_addr(address).cast::<Word>() })?;
        address = page::round_up(address + 1);
    }
    Ok(())
}

/// Reserves every page of items that are not in use yet.
pub fn all<T: Words>(unused: &[T]) -> sys::Result<()> {
    pages(unused, true)
}

/// Reserves and gives the next `count` items of a list that is filled in order, and of which
/// `used` items are reserved already.
pub fn next<T: Words>(list: &[T], used: usize, count: usize) -> Option<&[T]> {
    let unused = list.get(used..)?.get(..count)?;
    pages(unused, used == 0).ok().map(|()| unused)
}

/// As [`next`], for a list that is filled from its end.
pub fn previous<T: Words>(list: &[T], used: usize, count: usize) -> Option<&[T]> {
    let end = list.len().checked_sub(used)?;
    let unused = list.get(end.checked_sub(count)?..end)?;
    let Range { start, end } = unused.as_ptr_range();
    (used != 0 && start.addr() >= page::round_down(end.addr()) || all(unused).is_ok())
        .then_some(unused)
}

/// As [`next`], for one item.
pub fn next_one<T: Words>(list: &[T], used: usize) -> Option<&T> {
    next(list, used, 1)?.first()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_list_that_is_filled_from_its_end_gets_each_of_its_pages() {
        let per_page = page::size() / size_of::<Word>();
        let memory: Vec<_> = (0..4 * per_page).map(|_| Word(1.into())).collect();
        let start = memory.as_ptr().align_offset(page::size());
        let list = &memory[start..][..2 * per_page + 8];
        (0..list.len()).step_by(4).for_each(|used| _ = previous(list, used, 4).unwrap());
        let zeroed: Vec<_> = (0..list.len()).filter(|&index| list[index].get() == 0).collect();
        assert_eq!(zeroed, [per_page - 4, 2 * per_page - 4, 2 * per_page + 4]);
        assert!(previous(list, list.len(), 1).is_none());
    }

    #[test]
    fn a_list_that_starts_within_a_page_gets_each_of_its_pages_once() {
        let per_page = page::size() / size_of::<Word>();
        let memory: Vec<_> = (0..4 * per_page).map(|_| Word(1.into())).collect();
        let start = memory.as_ptr().align_offset(page::size()) + 3;
        let list = &memory[start..][..2 * per_page];
        (0..list.len()).step_by(2).for_each(|used| _ = next(list, used, 2).unwrap());
        let zeroed: Vec<_> = (0..memory.len()).filter(|&index| memory[index].get() == 0).collect();
        assert_eq!(zeroed, [start, start - 3 + per_page, start - 3 + 2 * per_page]);
        assert!(next_one(list, list.len()).is_none());
    }
}
