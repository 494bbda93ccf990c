//! The live mappings, by address.
//!
//! A skip list needs no recursion and no rebalancing, and it is whole after every store, so
//! a fork in the middle of a change does it no harm.

use core::cell::Cell;
use core::mem::offset_of;
use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering::Release, compiler_fence};

use ledger::private::mappings as published;
use resource::Resource;

use crate::base::arena::{self, Zeroed};
use crate::base::lock::Lock;
use crate::image::types::Site;

/// Each level has a quarter of the nodes of the one below.
const LEVELS: usize = 9;

pub static MAPPINGS: Lock<Ranges> = Lock::new(Ranges::new());
/// Numbers the mappings in order of their arrival.
///
/// No lock is held across a real call, so another thread can map the addresses that `munmap` has
/// freed before `munmap` reports. That thread then reports the old mapping's end, and `munmap`
/// spares whatever arrived after it began.
pub static ARRIVALS: AtomicU64 = AtomicU64::new(0);

pub fn after_fork() {
    MAPPINGS.after_fork();
}

pub fn forget_all() {
    let Some(all) = MAPPINGS.lock() else { return };
    while let Some(node) = all.first[0].get() {
        all.remove(node);
    }
}

/// Where a reader of the process's memory finds the first mapping.
pub fn list_address() -> usize {
    (&raw const MAPPINGS).addr() + Lock::<Ranges>::VALUE + offset_of!(Ranges, first)
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Mapping {
    pub start: u64,
    pub end: u64,
    /// The value of [`ARRIVALS`] when the mapping was reported.
    pub arrival: u64,
    pub resource: Resource,
    /// Whether it was made during a call to the allocator.
    pub is_allocators: bool,
    pub site: Site,
}

/// A part of a mapping that is going.
pub struct Piece {
    pub of: Mapping,
    pub start: u64,
    pub end: u64,
}

type Link = Cell<Option<&'static Node>>;

/// Most nodes are on the lowest level alone. A fork copies the page table of all of them, so those
/// take no room for the other levels.
#[repr(C)]
struct Links {
    lowest: Link,
    higher: Cell<Option<&'static [Link; LEVELS - 1]>>,
}

impl Links {
    fn at(&self, level: usize) -> Option<&Link> {
        level.checked_sub(1).map_or(Some(&self.lowest), |above| self.higher.get()?.get(above))
    }
}

#[repr(C)]
struct Node {
    mapping: Cell<Mapping>,
    next: Links,
}

const _: () = {
    assert!(offset_of!(Mapping, start) == published::START);
    assert!(offset_of!(Mapping, end) == published::END);
    assert!(offset_of!(Mapping, is_allocators) == published::IS_ALLOCATORS);
    assert!(offset_of!(Node, next) == published::NEXT);
};

// SAFETY: these are integers, a flag, and references whose null is `None`.
unsafe impl Zeroed for Node {}
// SAFETY: these are references whose null is `None`.
unsafe impl Zeroed for [Link; LEVELS - 1] {}

/// Mappings that do not overlap.
pub struct Ranges {
    first: [Link; LEVELS],
    spare: Link,
}

// SAFETY: the nodes lie in the arena, and only this list refers to them.
unsafe impl Send for Ranges {}

impl Ranges {
    pub const fn new() -> Self {
        Self { first: [const { Cell::new(None) }; LEVELS], spare: Cell::new(None) }
    }

    /// On each level, the link to the first mapping that ends after `address`.
    fn path(&self, address: u64) -> [&Link; LEVELS] {
        let mut last = None::<&Node>;
        let mut path = self.first.each_ref();
        for (level, link) in path.iter_mut().enumerate().rev() {
            loop {
                *link = last.and_then(|node| node.next.at(level)).unwrap_or(link);
                match link.get().filter(|node| node.mapping.get().end <= address) {
                    Some(node) => last = Some(node),
                    None => break,
                }
            }
        }
        path
    }

    /// The mapping that holds an address.
    pub fn find(&self, address: u64) -> Option<Mapping> {
        self.path(address)[0]
            .get()
            .map(|node| node.mapping.get())
            .filter(|mapping| mapping.start <= address)
    }

    /// Adds a mapping that overlaps no other. Fails for want of memory.
    pub fn insert(&self, mapping: Mapping) -> Option<()> {
        let reused = self.spare.get().inspect(|node| self.spare.set(node.next.lowest.get()));
        let node = reused.or_else(|| arena::one::<Node>().map(|node| &*node))?;
        node.mapping.set(mapping);
        let height =
            1 + mapping.end.wrapping_mul(0x9e37_79b9_7f4a_7c15).leading_zeros() as usize / 2;
        if height > 1 && node.next.higher.get().is_none() {
            node.next.higher.set(arena::one().map(|links| &*links));
        }
        let own = (0..height).map_while(|level| node.next.at(level));
        for (link, next) in self.path(mapping.start).into_iter().zip(own) {
            next.set(link.get());
            compiler_fence(Release);
            link.set(Some(node));
        }
        Some(())
    }

    fn remove(&self, node: &'static Node) {
        let path = self.path(node.mapping.get().start);
        for (level, link) in path.into_iter().enumerate().rev() {
            if let Some(next) = node.next.at(level)
                && link.get().is_some_and(|linked| core::ptr::eq(linked, node))
            {
                link.set(next.get());
            }
            compiler_fence(Release);
        }
        node.next.lowest.set(self.spare.replace(Some(node)));
    }

    /// The lowest part of `range` that belongs to a mapping which came before `arrival`.
    pub fn first_piece(&self, range: &Range<u64>, arrival: u64) -> Option<Piece> {
        let first = self.path(range.start)[0].get().filter(|_| !range.is_empty());
        let of = core::iter::successors(first, |node| node.next.lowest.get())
            .map(|node| node.mapping.get())
            .take_while(|mapping| mapping.start < range.end)
            .find(|mapping| mapping.arrival < arrival)?;
        Some(Piece { of, start: of.start.max(range.start), end: of.end.min(range.end) })
    }

    /// Takes a piece out of its mapping. Fails if there is no memory for the second half of a
    /// split mapping.
    pub fn carve(&self, &Piece { of, start, end }: &Piece) -> Option<()> {
        let node = self.path(start)[0].get()?;
        let (head, tail) = (Mapping { end: start, ..of }, Mapping { start: end, ..of });
        match (of.start < start, end < of.end) {
            (false, false) => self.remove(node),
            (false, true) => node.mapping.set(tail),
            (true, has_tail) => {
                node.mapping.set(head);
                if has_tail {
                    self.insert(tail)?;
                }
            }
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn random_changes_agree_with_a_map_of_every_page() {
        const PAGES: usize = 2000;
        let (ranges, mut model) = (Ranges::new(), [None; PAGES]);
        let mut seed = 7u64;
        let mut random = |below: u64| {
            seed = seed.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (seed >> 33) % below
        };
        for arrival in 0..20_000 {
            let start = random(PAGES as u64 - 20);
            let end = start + 1 + random(19);
            let pages = &mut model[start as usize..end as usize];
            let mut carved = 0;
            while let Some(piece) = ranges.first_piece(&(start..end), u64::MAX) {
                ranges.carve(&piece).unwrap();
                carved += piece.end - piece.start;
            }
            assert_eq!(carved, pages.iter().flatten().count() as u64);
            let maps = random(3) > 0;
            pages.fill(maps.then_some(arrival));
            if maps {
                let (resource, site) = (Resource::MAPPING_ANON, Site::NONE);
                ranges.insert(Mapping {
                    start,
                    end,
                    arrival,
                    resource,
                    is_allocators: false,
                    site,
                });
                assert!(
                    ranges.first_piece(&(start..end), arrival).is_none(),
                    "a later mapping must be spared"
                );
            }
        }
        for (page, expected) in model.into_iter().enumerate() {
            assert_eq!(ranges.find(page as u64).map(|mapping| mapping.arrival), expected);
        }
    }
}
