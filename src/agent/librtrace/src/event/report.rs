//! Reporting one event: firing its probe, counting it, and passing it on to sites and rings.

use ledger::layout::LedgerMemory;
use ledger::record::Kind;
use resource::{Amount, Arg, Function, Resource};

use super::sample_and_trace;
use crate::count::local::local;
use crate::count::{shared, slots};
use crate::image::current;
use crate::image::types::{Event, Site};
use crate::lifecycle;
use crate::store::rings::recording;
use crate::store::sites::{examples, samples, totals};
use crate::store::table::IdInfo;

/// Reports that the program now holds `event.id`, for which it asked `requested` bytes.
/// Gives the site that must come back with its release.
#[inline(never)]
pub fn acquire(event: Event, requested: u64, args: &[Arg<'_>]) -> Site {
    acquire_noting(event, requested, args, || {})
}

/// As [`acquire`]. A signal handler may leave the long capture of the stack with `siglongjmp`, so
/// `note` is called before that, just after the count.
#[inline(always)]
pub fn acquire_noting(event: Event, requested: u64, args: &[Arg<'_>], note: impl FnOnce()) -> Site {
    let Event { resource, function, id, size } = event;
    probes::agent::alloc(resource, id, size, function, local().context.get());
    let Some(ledger) = lifecycle::ledger() else { return Site::NONE };
    shared::acquire(ledger, resource, Amount::one(size));
    note();
    if wants_arguments() {
        sample_and_trace::acquire_exactly(ledger, &event, requested, args)
    } else {
        Site::NONE
    }
}

/// As [`acquire`], for the heap and transfers, which are counted in slots and sampled.
///
/// Returning the id makes the slow path a tail call of the wrapper, which then has no registers to
/// save and no frame to unwind.
#[inline(always)]
pub fn acquire_per_thread(event: Event, requested: u64) -> u64 {
    let Event { resource, function, id, size } = event;
    let local = local();
    probes::agent::alloc(resource, id, size, function, local.context.get());
    let Some(ledger) = current::ledger() else {
        return acquire_first(resource, function, id, size, requested);
    };
    let Some(counters) = local.counters() else {
        return acquire_first(resource, function, id, size, requested);
    };
    let is_traced = recording::is_on(ledger);
    if counters.acquire(resource, size) || is_traced {
        return sample_and_trace::acquire_slow_path(resource, function, id, size, requested);
    }
    id
}

/// For the first event of a thread or a process, and for threads that have no slot.
#[cold]
#[inline(never)]
fn acquire_first(
    resource: Resource,
    function: Function,
    id: u64,
    size: u64,
    requested: u64,
) -> u64 {
    let Some(ledger) = lifecycle::ledger() else { return id };
    match slots::counters(ledger) {
        Some(counters) => _ = counters.acquire(resource, size),
        None => shared::acquire(ledger, resource, Amount::one(size)),
    }
    sample_and_trace::acquire_slow_path(resource, function, id, size, requested)
}

/// Reports that the program no longer holds `event.id`.
#[inline(never)]
pub fn release(event: Event, site: Site, args: &[Arg<'_>]) {
    let Event { resource, function, id, size } = event;
    probes::agent::free(resource, id, size, function, local().context.get());
    let Some(ledger) = lifecycle::ledger() else { return };
    shared::release(ledger, resource, Amount::one(size));
    examples::release(ledger, site);
    totals::release(ledger, site, totals::exactly(Amount::one(size)));
    sample_and_trace::trace(ledger, Kind::Release, &event, 0, args);
}

/// As [`release`], for a heap block. It returns the id, as [`acquire_per_thread`] does.
#[inline(always)]
pub fn release_block(function: Function, id: u64, size: u64) -> u64 {
    let local = local();
    probes::agent::free(Resource::MEMORY, id, size, function, local.context.get());
    let Some(ledger) = current::ledger() else { return release_first(function, id, size) };
    let Some(counters) = local.counters() else { return release_first(function, id, size) };
    let has_details = samples::may_have(id) | recording::is_on(ledger);
    if counters.release(size) || has_details {
        return sample_and_trace::release_slow_path(function, id, size);
    }
    id
}

#[cold]
#[inline(never)]
fn release_first(function: Function, id: u64, size: u64) -> u64 {
    let Some(ledger) = lifecycle::ledger() else { return id };
    count_release(ledger, size);
    sample_and_trace::release_slow_path(function, id, size)
}

#[inline(always)]
fn count_release(ledger: &'static LedgerMemory, size: u64) {
    match slots::counters(ledger) {
        Some(counters) if counters.release(size) && counters.flush_after_release() => {
            shared::correct_estimate(ledger)
        }
        Some(_) => {}
        None => shared::release(ledger, Resource::MEMORY, Amount::one(size)),
    }
}

/// The release of a heap block that has its place in the order, and may still fail.
#[must_use]
pub struct Pending {
    event: Event,
    sample: Option<IdInfo>,
    announced: bool,
}

/// Begins the release of a heap block. Once the real call has freed the block, another thread can
/// get its address, so the sample is taken out and the record written now.
#[inline(always)]
pub fn begin_release(event: Event) -> Pending {
    let sample = samples::take(event.resource, event.id);
    let announced = current::ledger().is_some_and(|ledger| {
        recording::is_on(ledger) && sample_and_trace::announce(ledger, &event)
    });
    Pending { event, sample, announced }
}

impl Pending {
    /// That of a block that had no sample, and began with no recorder.
    pub fn plain(event: Event) -> Self {
        Self { event, sample: None, announced: false }
    }

    pub fn size(&self) -> u64 {
        self.event.size
    }

    /// Counts the release if it `happened`, and otherwise takes it back.
    #[inline(always)]
    pub fn finish(self, happened: bool) {
        let Self { event, sample, announced } = self;
        let Some(ledger) = lifecycle::ledger() else { return };
        if announced {
            sample_and_trace::trace(
                ledger,
                Kind::Outcome,
                &Event { size: happened.into(), ..event },
                0,
                &[],
            );
            local().announced.0.clear();
        } else if happened {
            sample_and_trace::trace(ledger, Kind::Release, &event, 0, &[]);
        }
        if happened {
            probes::agent::free(
                event.resource,
                event.id,
                event.size,
                event.function,
                local().context.get(),
            );
            count_release(ledger, event.size);
        }
        match sample {
            Some(sample) if happened => samples::release(ledger, sample),
            Some(sample) => samples::keep(ledger, event.resource, event.id, sample),
            None => {}
        }
    }
}

/// Reports that a reference to the live `event.id` was taken or dropped.
pub fn refer(event: Event, taken: bool) {
    if let Some(ledger) = lifecycle::ledger() {
        let totals = ledger.totals(event.resource);
        (if taken { &totals.refs } else { &totals.unrefs }).add(1);
        sample_and_trace::trace(
            ledger,
            if taken { Kind::Ref } else { Kind::Unref },
            &event,
            0,
            &[],
        );
    }
}

/// Reports more about the live `event.id`, such as the peer that a socket now has.
pub fn describe(event: Event, site: Site, args: &[Arg<'_>]) {
    if let Some(ledger) = lifecycle::ledger().filter(|_| !args.is_empty()) {
        examples::describe(ledger, site, args);
        sample_and_trace::trace(ledger, Kind::Describe, &event, 0, args);
    }
}

/// Reports that a call for `size` bytes failed.
#[cold]
pub fn fail(resource: Resource, function: Function, size: u64, errno: i32) {
    probes::agent::fail(resource, size, function, errno);
    if let Some(ledger) = lifecycle::ledger() {
        ledger.totals(resource).fails.add(1);
        sample_and_trace::trace(
            ledger,
            Kind::Fail,
            &Event { resource, function, id: 0, size },
            errno as u64,
            &[],
        );
    }
}

/// Whether anything keeps the arguments of events, so that working them out is worth it.
#[inline]
pub fn wants_arguments() -> bool {
    lifecycle::ledger().is_some_and(|ledger| totals::is_on(ledger) || recording::is_on(ledger))
}
