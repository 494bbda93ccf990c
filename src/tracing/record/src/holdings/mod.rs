//! The heap blocks and mappings that a process holds, by its events and those of its ancestors.
//!
//! Few forked children are ever scanned, so none gets a copy of its parent's tables. Instead the
//! parent keeps what it frees while a child may still have it. No event marks a fork, whose time is
//! known only to lie within a window. A block that a scan does not know would hide the pointers in
//! it, so a child is taken to have everything that was live at any time in the window.

mod regions;
#[cfg(test)]
mod tests;

use std::cell::RefCell;
use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::rc::{Rc, Weak};

use foldhash::HashSet;
use ledger::record::Hint;
use rangemap::RangeSet;
use resource::{Function, Resource};
use scan::{Block, Caller, Role};
use trace::{Event, Kind, LiveTable};

use self::regions::Regions;
use crate::clock::SECOND;

/// How long a fork may go unnoticed, and how many releases may pass meanwhile.
pub const FORK_HISTORY: u64 = 10 * SECOND;
const MAX_RECENTLY_FREED: usize = 1 << 20;
/// The same until the image calls `fork`, when only a raw system call can have made a child. The
/// longer history would crowd the table of live blocks out of the cache.
const MAX_RECENTLY_FREED_AT_FIRST: usize = 1 << 14;
/// No `fork` takes fewer nanoseconds, so a shorter-lived block was not the forking thread's.
const MIN_FORK_DURATION: u64 = 10_000;

const RESIZERS: [Function; 3] =
    [Function::named("realloc"), Function::named("reallocarray"), Function::named("rallocx")];

/// The times between which a child was forked. The child and its descendants keep this alive.
type ForkWindow = Rc<Range<u64>>;

/// Holdings that forked children refer to.
pub type SharedHoldings = Rc<RefCell<Holdings>>;

/// A heap block or a mapping, with the fields of [`Block`].
#[derive(Clone, Copy)]
struct Holding {
    size: u64,
    slack: u32,
    caller: Caller,
    is_ignored: bool,
    /// How many heap acquisitions of the image came before this one.
    ordinal: u64,
    acquired: u64,
}

impl Holding {
    fn block(self, start: u64) -> Block {
        let Self { size, slack, caller, is_ignored, ordinal, .. } = self;
        Block { start, size, slack, caller, is_ignored, ordinal }
    }

    fn range(self, start: u64) -> Range<u64> {
        start..start.saturating_add(self.size)
    }
}

#[derive(Clone, Copy)]
struct Freed {
    id: u64,
    holding: Holding,
    time: u64,
}

impl Freed {
    fn was_live(&self, window: &Range<u64>) -> bool {
        self.holding.acquired <= window.end && self.time >= window.start
    }
}

/// The blocks, or the mappings, that one image has acquired.
#[derive(Default)]
struct Table {
    live: LiveTable<Holding>,
    /// What a child that is not known yet may still have, in order of release.
    recently_freed: VecDeque<Freed>,
    /// What a known child may still have.
    freed_after_fork: Vec<Freed>,
    latest_fork: Option<u64>,
    expects_children: bool,
}

impl Table {
    #[inline(always)]
    fn remove(&mut self, id: u64, time: u64) -> Option<Holding> {
        let holding = self.live.remove(id)?;
        let freed = Freed { id, holding, time };
        if self.latest_fork.is_some_and(|fork| holding.acquired <= fork) {
            self.freed_after_fork.push(freed);
        } else if time.saturating_sub(holding.acquired) >= MIN_FORK_DURATION {
            let recent = &mut self.recently_freed;
            let most = if self.expects_children {
                MAX_RECENTLY_FREED
            } else {
                MAX_RECENTLY_FREED_AT_FIRST
            };
            if recent.len() == most
                || recent.front().is_some_and(|oldest| oldest.time + FORK_HISTORY < time)
            {
                recent.pop_front();
            }
            recent.push_back(freed);
        }
        Some(holding)
    }

    /// Keeps what a child that was forked in `window` needs. `in_use` has the windows of all
    /// children that may yet be scanned.
    fn fork(&mut self, window: &Range<u64>, in_use: &[ForkWindow]) {
        let horizon = window.start.saturating_sub(FORK_HISTORY);
        self.freed_after_fork.retain(|freed| {
            freed.time > horizon || in_use.iter().any(|window| freed.was_live(window))
        });
        let first = self.recently_freed.partition_point(|freed| freed.time < window.start);
        for freed in self.recently_freed.split_off(first) {
            if freed.was_live(window) {
                self.freed_after_fork.push(freed)
            } else {
                self.recently_freed.push_back(freed)
            }
        }
        self.expects_children = true;
        self.latest_fork = self.latest_fork.max(Some(window.end));
    }

    fn live_during(&self, window: &Range<u64>) -> impl Iterator<Item = (u64, Holding)> {
        let live = self.live.iter().filter(|(_, holding)| holding.acquired <= window.end);
        let freed = self.freed_after_fork.iter().filter(|freed| freed.was_live(window));
        live.map(|(id, &holding)| (id, holding)).chain(freed.map(|freed| (freed.id, freed.holding)))
    }
}

/// What one process image holds.
#[derive(Default)]
pub struct Holdings {
    blocks: Table,
    /// Those of the program, and not of its allocator.
    mappings: Table,
    /// The ids of the inherited blocks that the image has freed.
    freed_inherited: HashSet<u64>,
    /// The addresses of inherited mappings that the image has unmapped. A `munmap` in the middle
    /// leaves two mappings, of which the first keeps the id, so ids would not tell what is gone.
    unmapped_inherited: RangeSet<u64>,
    heap_acquisitions: u64,
    /// The addresses to ignore that were not the start of an own block, each with the number of
    /// acquisitions before its hint.
    ignored: BTreeMap<u64, u64>,
    regions: Regions,
    /// The threads whose last heap event is the release of a `realloc`.
    reallocating: Vec<u32>,
    parent: Option<(SharedHoldings, ForkWindow)>,
    children: Vec<Weak<Range<u64>>>,
}

impl Holdings {
    /// The holdings of a child that was forked at some time in `window`, both ends included.
    pub fn forked(parent: &SharedHoldings, window: Range<u64>) -> Self {
        let window = Rc::new(window);
        let Self { blocks, mappings, children, .. } = &mut *parent.borrow_mut();
        children.retain(|child| child.strong_count() > 0);
        children.push(Rc::downgrade(&window));
        let in_use: Vec<_> = children.iter().filter_map(Weak::upgrade).collect();
        blocks.fork(&window, &in_use);
        mappings.fork(&window, &in_use);
        Self { parent: Some((parent.clone(), window)), ..Self::default() }
    }

    /// Follows an event. `caller` tells whose code made the call.
    #[inline(always)]
    pub fn apply(&mut self, event: &Event, caller: impl FnOnce() -> Caller) {
        match event.resource {
            Resource::MEMORY => self.apply_to_blocks(event, caller),
            Resource::MAPPING_ANON
            | Resource::MAPPING_FILE
            | Resource::MAPPING_SHM
            | Resource::ATTACHMENT => self.apply_to_mappings(event, caller),
            _ => {}
        }
    }

    /// To be called before any event that comes after the image has begun to call `fork`.
    pub fn expect_children(&mut self) {
        (self.blocks.expects_children, self.mappings.expects_children) = (true, true);
    }

    /// Speeds up the events of these ids, if they are heap blocks.
    #[inline(always)]
    pub fn expect(&mut self, ids: impl Iterator<Item = u64>) {
        self.blocks.live.warm(ids);
    }

    pub fn take_hint(&mut self, hint: Hint, range: Range<u64>, time: u64) {
        match hint {
            Hint::Ignore => match self.blocks.live.remove(range.start) {
                Some(block) => {
                    _ = self.blocks.live.insert(range.start, Holding { is_ignored: true, ..block })
                }
                None => _ = self.ignored.insert(range.start, self.heap_acquisitions),
            },
            Hint::AddRoot => self.regions.add(range),
            Hint::RemoveRoot => self.regions.remove(range, time),
            Hint::AllocatorsMapping => _ = self.mappings.live.remove(range.start),
            Hint::Watch | Hint::Resume => {}
        }
    }

    /// The ranges that hints have made roots, here or in an ancestor.
    pub fn regions(&self) -> Vec<Range<u64>> {
        self.regions_since(u64::MAX)
    }

    fn regions_since(&self, time: u64) -> Vec<Range<u64>> {
        let inherited =
            self.parent.as_ref().map(|(parent, fork)| parent.borrow().regions_since(fork.start));
        self.regions.since(time, inherited.unwrap_or_default())
    }

    /// `ordinal` is 0 for a block that is older than any hint.
    fn with_hints(&self, block: Block, ordinal: u64) -> Block {
        let mut inside = self.ignored.range(block.start..block.start.saturating_add(block.size));
        Block {
            is_ignored: block.is_ignored || inside.any(|(_, &before)| ordinal <= before),
            ..block
        }
    }

    fn acquired(&self, event: &Event, requested: u64, caller: Caller) -> Holding {
        Holding {
            size: event.size.max(requested),
            slack: event.size.saturating_sub(requested).try_into().unwrap_or(0),
            caller,
            is_ignored: false,
            ordinal: self.heap_acquisitions,
            acquired: event.time,
        }
    }

    #[inline(always)]
    fn apply_to_blocks(&mut self, event: &Event, caller: impl FnOnce() -> Caller) {
        if !self.reallocating.is_empty() {
            self.reallocating.retain(|&thread| thread != event.thread);
        }
        match event.kind {
            Kind::Acquire { requested } => {
                self.blocks.live.insert(event.id, self.acquired(event, requested, caller()));
                self.heap_acquisitions += 1;
            }
            Kind::Release => {
                if RESIZERS.contains(&event.function) {
                    self.reallocating.push(event.thread);
                }
                if self.blocks.remove(event.id, event.time).is_none() {
                    self.freed_inherited.insert(event.id);
                }
            }
            _ => {}
        }
    }

    #[inline(never)]
    fn apply_to_mappings(&mut self, event: &Event, caller: impl FnOnce() -> Caller) {
        let Event { id, size, time, .. } = *event;
        match event.kind {
            Kind::Acquire { requested } => {
                let holding = self.acquired(event, requested, caller());
                if holding.caller.role != Role::Allocator {
                    self.mappings.live.insert(id, holding);
                }
            }
            Kind::Release => {
                let own = self.mappings.remove(id, time);
                if own.is_none() {
                    self.unmap_inherited(id, size);
                }
            }
            Kind::Trim { address, .. } => {
                let Some(whole) = self.mappings.remove(id, time) else {
                    return self.unmap_inherited(address, size);
                };
                let parts = [id..address, address.saturating_add(size)..whole.range(id).end];
                for part in parts.into_iter().filter(|part| !part.is_empty()) {
                    let size = part.end - part.start;
                    self.mappings.live.insert(part.start, Holding { size, ..whole });
                }
            }
            _ => {}
        }
    }

    fn unmap_inherited(&mut self, start: u64, size: u64) {
        let range = start..start.saturating_add(size);
        // `RangeSet` panics on an empty range.
        if self.parent.is_some() && !range.is_empty() {
            self.unmapped_inherited.insert(range);
        }
    }

    /// Whether a thread other than `exiting` is between the two events of a `realloc`, so that
    /// its block is in no table.
    pub fn is_reallocating(&self, exiting: u32) -> bool {
        self.reallocating.iter().any(|&thread| thread != exiting)
    }

    pub fn own_blocks(&self) -> impl Iterator<Item = Block> {
        self.blocks
            .live
            .iter()
            .map(|(id, holding)| self.with_hints(holding.block(id), holding.ordinal + 1))
    }

    /// The blocks that the image may have inherited and has not freed. They can overlap.
    pub fn inherited_blocks(&self) -> impl Iterator<Item = Block> {
        let all = self.held_by_ancestors(|holdings| &holdings.blocks).into_iter();
        let kept = all.filter(|(id, _)| !self.freed_inherited.contains(id));
        kept.map(|(id, holding)| self.with_hints(holding.block(id), 0))
    }

    /// What the program has mapped, and what it may have inherited. The ranges can overlap.
    pub fn mappings(&self) -> Vec<Range<u64>> {
        let own = self.mappings.live.iter().map(|(id, holding)| holding.range(id));
        let mut all: Vec<_> = own.collect();
        for (id, holding) in self.held_by_ancestors(|holdings| &holdings.mappings) {
            all.extend(self.unmapped_inherited.gaps(&holding.range(id)));
        }
        all
    }

    /// What each ancestor had acquired and not freed when it forked. What an ancestor has freed of
    /// its own inheritance stays in, since the time of that release is not kept.
    fn held_by_ancestors(&self, table: fn(&Self) -> &Table) -> Vec<(u64, Holding)> {
        let Some((parent, window)) = &self.parent else { return Vec::new() };
        let parent = parent.borrow();
        let mut all = parent.held_by_ancestors(table);
        all.extend(table(&parent).live_during(window));
        all
    }
}
