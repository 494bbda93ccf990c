//! The one path that every event of every module takes.
//!
//! A release is reported before the real call where that cannot fail, and an acquisition
//! always after it, so that no thread is seen to get an id before another has let it go.

mod detail;
pub mod remembered;
mod shared;
mod tally;

use ledger::layout::File;
use ledger::rings::Kind;
use resource::{Amount, Arg, Function, Resource};

pub use shared::{inherit, live};
pub use tally::Tally;

pub use crate::sites::Site;
use crate::table::Entry;
use crate::{arch, process, rings, sites, thread};

/// One acquisition or release.
#[derive(Clone, Copy)]
pub struct Event {
    pub resource: Resource,
    pub function: Function,
    pub id: u64,
    /// The bytes granted, or 0 for a resource without a size.
    pub size: u64,
}

/// Reports that the program now holds `event.id`, for which it asked `requested` bytes.
///
/// Gives the site that must come back with its release. The heap's are kept here instead.
#[inline(always)]
pub fn acquire(event: Event, requested: u64, args: &[Arg<'_>]) -> Site {
    let Event { resource, function, id, size } = event;
    let local = arch::local();
    probes::agent::alloc(resource, id, size, function, local.context.get());
    if let Some(stream) = sites::sampled_stream(resource)
        && let Some(ledger) = process::ready()
        && let Some(tally) = local.tally.get()
    {
        let left = local.until_sample[stream].get().wrapping_sub_unsigned(size);
        local.until_sample[stream].set(left);
        tally.acquire(ledger, resource, size);
        if left < 0 || rings::is_on(ledger) {
            detail::acquired_sampled(resource, function, id, size, requested);
        }
        return Site::NONE;
    }
    acquire_slowly(&Event { resource, function, id, size }, requested, args)
}

#[inline(never)]
fn acquire_slowly(event: &Event, requested: u64, args: &[Arg<'_>]) -> Site {
    let Event { resource, function, id, size } = *event;
    let Some(ledger) = process::ledger() else { return Site::NONE };
    let Some(stream) = sites::sampled_stream(resource) else {
        shared::acquire(ledger, resource, Amount::one(size));
        return if wants_arguments() {
            detail::acquired(ledger, event, requested, args)
        } else {
            Site::NONE
        };
    };
    match thread::tally(ledger) {
        Some(tally) => tally.acquire(ledger, resource, size),
        None => shared::acquire(ledger, resource, Amount::one(size)),
    }
    arch::local().until_sample[stream].update(|left| left.wrapping_sub_unsigned(size));
    detail::acquired_sampled(resource, function, id, size, requested);
    Site::NONE
}

/// Reports that the program no longer holds `event.id`.
#[inline(always)]
pub fn release(event: Event, site: Site, args: &[Arg<'_>]) {
    let Event { resource, function, id, size } = event;
    let local = arch::local();
    probes::agent::free(resource, id, size, function, local.context.get());
    if resource == Resource::MEMORY
        && let Some(ledger) = process::ready()
        && let Some(tally) = local.tally.get()
    {
        tally.release(ledger, size);
        if sites::may_be_sampled(id) || rings::is_on(ledger) {
            detail::released_block(function, id, size);
        }
    } else {
        release_slowly(&Event { resource, function, id, size }, site, args);
    }
}

#[inline(never)]
fn release_slowly(event: &Event, site: Site, args: &[Arg<'_>]) {
    let Some(ledger) = process::ledger() else { return };
    count_release(ledger, event);
    if event.resource == Resource::MEMORY {
        detail::released_block(event.function, event.id, event.size);
    } else {
        sites::release(ledger, site, sites::exactly(Amount::one(event.size)));
        detail::trace(ledger, Kind::Release, event, 0, args);
    }
}

#[inline(always)]
fn count_release(ledger: &'static File, event: &Event) {
    match (event.resource == Resource::MEMORY).then(|| thread::tally(ledger)).flatten() {
        Some(tally) => tally.release(ledger, event.size),
        None => shared::release(ledger, event.resource, Amount::one(event.size)),
    }
}

/// The release of a heap block that has its place in the order, and may still fail.
#[must_use]
pub struct Pending {
    event: Event,
    sample: Option<Entry>,
    announced: bool,
}

/// Begins the release of a heap block. Once the real call has freed it, its address can at
/// once be another thread's, so its sample is taken out and its record written now.
#[inline(always)]
pub fn begin_release(event: Event) -> Pending {
    let sample = sites::take_sample(event.id);
    let announced = process::ready()
        .is_some_and(|ledger| rings::is_on(ledger) && detail::announce(ledger, &event));
    Pending { event, sample, announced }
}

impl Pending {
    /// Counts the release if it `happened`, and otherwise takes it back.
    #[inline(always)]
    pub fn finish(self, happened: bool) {
        let Self { event, sample, announced } = self;
        let Some(ledger) = process::ledger() else { return };
        if announced {
            detail::trace(ledger, Kind::Outcome, &Event { size: happened.into(), ..event }, 0, &[]);
        } else if happened {
            detail::trace(ledger, Kind::Release, &event, 0, &[]);
        }
        if happened {
            probes::agent::free(
                event.resource,
                event.id,
                event.size,
                event.function,
                arch::local().context.get(),
            );
            count_release(ledger, &event);
        }
        match sample {
            Some(sample) if happened => sites::release_sample(ledger, sample),
            Some(sample) => sites::keep_sample(ledger, event.id, sample),
            None => {}
        }
    }
}

/// Reports that `event.size` bytes from `address` on are gone from the range at `event.id`,
/// of which something stays. If that `splits` it, its tail is one more range.
pub fn trim(event: Event, address: u64, splits: bool, site: Site) {
    let Event { resource, function, size, .. } = event;
    probes::agent::free(resource, address, size, function, arch::local().context.get());
    let Some(ledger) = process::ledger() else { return };
    let gone = Amount { count: 0, bytes: size };
    shared::release(ledger, resource, gone);
    sites::release(ledger, site, gone);
    if splits {
        shared::acquire(ledger, resource, Amount::one(0));
        sites::acquire(ledger, site, sites::exactly(Amount::one(0)));
    }
    detail::trace(ledger, if splits { Kind::Split } else { Kind::Trim }, &event, address, &[]);
}

/// Reports that a reference to the live `event.id` was taken or dropped.
pub fn refer(event: Event, taken: bool) {
    if let Some(ledger) = process::ledger() {
        let totals = ledger.totals(event.resource);
        (if taken { &totals.refs } else { &totals.unrefs }).add(1);
        detail::trace(ledger, if taken { Kind::Ref } else { Kind::Unref }, &event, 0, &[]);
    }
}

/// Reports more about the live `event.id`, such as the peer that a socket now has.
pub fn describe(event: Event, site: Site, args: &[Arg<'_>]) {
    if let Some(ledger) = process::ledger().filter(|_| !args.is_empty()) {
        sites::illustrate(ledger, site, args);
        detail::trace(ledger, Kind::Describe, &event, 0, args);
    }
}

/// Reports that a call for `size` bytes failed.
#[cold]
pub fn fail(resource: Resource, function: Function, size: u64, errno: i32) {
    probes::agent::fail(resource, size, function, errno);
    if let Some(ledger) = process::ledger() {
        ledger.totals(resource).fails.add(1);
        detail::trace(
            ledger,
            Kind::Fail,
            &Event { resource, function, id: 0, size },
            errno as u64,
            &[],
        );
    }
}

/// Reports that an event could not be counted.
#[cold]
pub fn miss() {
    if let Some(ledger) = process::ledger() {
        ledger.header.status.missed.add(1);
    }
}

/// The calling thread's `errno`.
pub fn errno() -> i32 {
    // SAFETY: libc gives the address of this thread's own `errno`.
    unsafe { *libc::__errno_location() }
}

/// Whether anything keeps the arguments of events, so that working them out is worth it.
#[inline]
pub fn wants_arguments() -> bool {
    process::ledger().is_some_and(|ledger| sites::is_on(ledger) || rings::is_on(ledger))
}
