//! The events of mappings, which can end in part and can replace one another.
//!
//! Another thread can map the addresses that `munmap` has just freed, so each event is counted
//! and traced under the lock of the table, which orders them. A thread that waited for a stalled
//! recorder under that lock would make the others give up and miss their events. So the stack is
//! captured and the room in the ring is made first, and each turn with the lock reports one event.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;

use ledger::layout::LedgerMemory;
use ledger::record::{Hint, Kind};
use resource::{Amount, Arg, Function, Resource};

use super::sample_and_trace::{self, Trace};
use super::scan;
use crate::count::local::local;
use crate::count::shared;
use crate::image::current;
use crate::image::types::{Event, Site};
use crate::store::live::linked_heap;
use crate::store::live::mappings::{ARRIVALS, MAPPINGS, Mapping, Piece, Ranges};
use crate::store::sites::totals;

/// Runs `step` under the lock. If the lock or the step fails, counts a missed event.
fn locked<T>(
    ledger: &'static LedgerMemory,
    acquisition: Option<(u64, &[Arg<'_>])>,
    mut step: impl FnMut(&Ranges, Trace<'_>) -> Option<T>,
) -> Option<T> {
    let mut result = None;
    sample_and_trace::with_room(ledger, acquisition, &mut |trace| {
        result = MAPPINGS.lock().and_then(|mappings| step(&mappings, trace));
    });
    if result.is_none() {
        current::miss();
    }
    result
}

/// Reports that a piece of a mapping is gone. If that splits the mapping, its tail is one more.
#[inline(never)]
fn release(
    ledger: &LedgerMemory,
    function: Function,
    &Piece { of, start, end }: &Piece,
    trace: Trace<'_>,
) {
    let (resource, size) = (of.resource, end - start);
    probes::agent::free(resource, start, size, function, local().context.get());
    let (kind, gone) = match (of.start < start, end < of.end) {
        (false, false) => (Kind::Release, Amount::one(size)),
        (true, true) => (Kind::Split, Amount { count: 0, bytes: size }),
        _ => (Kind::Trim, Amount { count: 0, bytes: size }),
    };
    shared::release(ledger, resource, gone);
    totals::release(ledger, of.site, totals::exactly(gone));
    if kind == Kind::Split {
        shared::acquire(ledger, resource, Amount::one(0));
        totals::add(ledger, resource, of.site, totals::exactly(Amount::one(0)));
    }
    trace(kind, &Event { resource, function, id: of.start, size }, start);
}

/// A child that is forked between the two steps must not find a mapping that its site has already
/// let go, so the table changes first.
fn take_out(
    ledger: &LedgerMemory,
    mappings: &Ranges,
    function: Function,
    piece: &Piece,
    trace: Trace<'_>,
) -> Option<()> {
    let carved = mappings.carve(piece);
    release(ledger, function, piece, trace);
    carved
}

/// A mark to take before a call that unmaps, so that [`unmap`] can spare later mappings.
pub fn next_arrival() -> u64 {
    ARRIVALS.load(Relaxed)
}

/// Reports the end of whatever lies in `range` and arrived before `arrival`.
pub fn unmap(
    ledger: &'static LedgerMemory,
    function: Function,
    mut range: Range<u64>,
    arrival: u64,
) {
    while !range.is_empty() {
        let done_to = locked(ledger, None, |mappings, trace| {
            let Some(piece) = mappings.first_piece(&range, arrival) else { return Some(range.end) };
            take_out(ledger, mappings, function, &piece, trace).map(|()| piece.end)
        });
        range.start = done_to.unwrap_or(range.end);
    }
}

/// Reports a new mapping, for which the program asked `requested` bytes, and before that the end
/// of whatever it replaced.
#[inline(never)]
pub fn map(
    ledger: &'static LedgerMemory,
    resource: Resource,
    function: Function,
    range: Range<u64>,
    requested: u64,
    args: &[Arg<'_>],
) {
    let event = Event { resource, function, id: range.start, size: range.end - range.start };
    let weight = totals::exactly(Amount::one(event.size));
    let site = if totals::is_on(ledger) {
        sample_and_trace::acquire_at_site(ledger, &event, weight)
    } else {
        Site::NONE
    };
    // Tells whether there is more to report.
    let step = |mappings: &Ranges, trace: Trace<'_>| {
        if let Some(piece) = mappings.first_piece(&range, u64::MAX) {
            return take_out(ledger, mappings, function, &piece, trace).map(|()| true);
        }
        probes::agent::alloc(resource, event.id, event.size, function, local().context.get());
        shared::acquire(ledger, resource, Amount::one(event.size));
        trace(Kind::Acquire, &event, requested);
        let arrival = ARRIVALS.fetch_add(1, Relaxed);
        let (Range { start, end }, is_allocators) = (range.clone(), local().is_in_allocator());
        mappings
            .insert(Mapping { start, end, arrival, resource, is_allocators, site })
            .map(|()| false)
    };
    let mut steps = core::iter::repeat_with(|| locked(ledger, Some((requested, args)), step));
    if steps.find(|&has_more| has_more != Some(true)) != Some(Some(false)) {
        // No release will ever name this site.
        totals::release(ledger, site, weight);
    }
    // The scan knows any other allocator by its file.
    if linked_heap::allocator().is_some() && local().in_allocator.is_set() {
        scan::hint(Hint::AllocatorsMapping, range.start as usize, 0);
    }
}

/// The resource of the mapping that holds an address.
pub fn resource_at(address: u64) -> Option<Resource> {
    MAPPINGS.lock()?.find(address).map(|mapping| mapping.resource)
}
