//! The ledger's entry for each site that this process image has used.
//!
//! What a forked child inherited at a site that has no entry yet is shown in the entry of the
//! resource's overflow site. An entry stays with its index in the private table, whichever site
//! that comes to hold.

use core::ops::Range;
use core::sync::atomic::Ordering::{Acquire, Release};
use core::sync::atomic::fence;

use ledger::hash::mix;
use ledger::layout::{FRAMES, Frame, FrameRun, LedgerMemory, SITES, Site, Source};
use resource::{Amount, Function, Resource};

use super::private::{self, FIRST_OWN, Table};
use super::runs::BLOCK;
use crate::image::{current, reserve};
use crate::store::libraries;

/// The hash of a resource's overflow site, from which those of its other sites start.
pub fn overflow_hash(resource: Resource) -> u64 {
    mix(!0, resource.number().into())
}

#[inline]
fn index_of(site: usize) -> Option<usize> {
    usize::from(current::entries()[site % SITES].load(Acquire)).checked_sub(1)
}

#[inline]
pub fn get(ledger: &LedgerMemory, site: usize) -> Option<&Site> {
    ledger.sites.get(index_of(site)?)
}

/// Gives the next unused entry its memory.
fn reserve_next(ledger: &LedgerMemory) -> Option<usize> {
    let next = ledger.header.status.sites.get() as usize;
    reserve::next_one(&ledger.sites, next).map(|_| next)
}

/// Between a place in [`Table::ledger_runs`] and one in the ledger, whose list is filled from its end.
fn mirror(run: Range<usize>) -> Range<usize> {
    FRAMES.wrapping_sub(run.end)..FRAMES.wrapping_sub(run.start)
}

/// Gives its memory to the block of frames from `first` on, which follows those in use.
fn reserve_block(ledger: &LedgerMemory, reserved: &mut usize, first: usize) -> bool {
    if *reserved == first && reserve::previous(&ledger.frames, first, BLOCK).is_some() {
        *reserved += BLOCK;
    }
    *reserved > first
}

/// Whether every site has an entry or can get one, with a stack of any depth.
pub fn have_room(ledger: &LedgerMemory, table: &mut Table) -> bool {
    ledger.header.status.sites.get() as usize >= SITES
        || reserve_next(ledger).is_some()
            && reserve_block(ledger, &mut table.reserved_frames, table.ledger_runs.length())
}

/// Fills in a site's entry, with `live`, and makes the entry if need be.
pub fn write<'a>(
    ledger: &'a LedgerMemory,
    table: &mut Table,
    site: usize,
    hash: u64,
    live: Amount,
) -> Option<&'a Site> {
    let count = &ledger.header.status.sites;
    let index = index_of(site).or_else(|| reserve_next(ledger))?;
    let entry = ledger.sites.get(index)?;
    let mut source = Source { resource: private::resource(site), function: Function::UNKNOWN };
    if let Some(depth) = table.description(site).map(|description| description.stack.len()) {
        let reserved = &mut table.reserved_frames;
        let run =
            mirror(table.ledger_runs.take(depth, |first| reserve_block(ledger, reserved, first)));
        let description = table.description(site)?;
        for (word, &frame) in ledger.frames.get(run.clone())?.iter().zip(description.stack) {
            libraries::publish_for(ledger, frame);
            word.set(frame.0);
        }
        let truncated = description.truncated || run.len() < depth;
        source.function = description.function;
        let frames = ledger.frames.get(run.clone())?.iter().map(|word| Frame(word.get()));
        if let Some(functions) = table.functions.as_deref_mut() {
            frames.for_each(|frame| functions.publish(ledger, frame, table.forks));
        }
        entry.stack.set(FrameRun::new(run, truncated).encode());
    }
    entry.source.set(source.encode());
    entry.live.set(live);
    fence(Release);
    entry.hash.set(hash);
    count.raise(index as u64 + 1);
    current::entries()[site % SITES].store(index as u16 + 1, Release);
    Some(entry)
}

/// A site's entry, which is made if the site has none yet.
pub fn get_or_add<'a>(
    ledger: &'a LedgerMemory,
    table: &mut Table,
    site: usize,
) -> Option<&'a Site> {
    if let Some(entry) = get(ledger, site) {
        return Some(entry);
    }
    let resource = private::resource(site);
    if site < FIRST_OWN {
        return write(ledger, table, site, overflow_hash(resource), Amount::ZERO);
    }
    let inherited = private::live(site);
    let entry = write(ledger, table, site, private::hash(site), inherited)?;
    if let Some(overflow) = get(ledger, resource.index()) {
        overflow.live.add(Amount::ZERO.wrapping_sub(inherited));
    }
    Some(entry)
}

/// As [`get_or_add`], for a caller that does not hold the lock.
#[inline]
pub fn ensure(ledger: &LedgerMemory, site: usize) -> Option<&Site> {
    #[cold]
    #[inline(never)]
    fn add(ledger: &LedgerMemory, site: usize) -> Option<&Site> {
        private::locked(|table| get_or_add(ledger, table, site))
    }
    get(ledger, site).or_else(|| add(ledger, site))
}

/// Empties the entry of a site that is being evicted, into that of its resource's overflow.
pub fn vacate(ledger: &LedgerMemory, table: &mut Table, site: usize) {
    let Some(entry) = get(ledger, site) else { return };
    // A reader that still finds the hash after it has copied the stack has the right stack.
    entry.hash.set(0);
    fence(Release);
    if let Some(overflow) = get_or_add(ledger, table, private::resource(site).index()) {
        overflow.alloc.add(entry.alloc.get());
    }
    entry.alloc.set(Amount::ZERO);
    FrameRun::decode(entry.stack.get())
        .inspect(|run| table.ledger_runs.give_back(mirror(run.frames())));
}

/// A new ledger has no entries, and so no frames.
pub fn forget_all(table: &mut Table) {
    table.ledger_runs.clear();
    table.reserved_frames = 0;
    table.forks += 1;
}
