//! The one path that every event of every module takes.
//!
//! A release is reported before the real call where that cannot fail, and an acquisition
//! always after it, so that no thread is seen to get an id before another has let it go.

pub mod remembered;
mod shared;
mod tally;

use resource::{Amount, Arg, Function, Resource};

pub use shared::{inherit, live};
pub use tally::Tally;

use crate::{arch, process, thread};

/// One acquisition or release.
#[derive(Clone, Copy)]
pub struct Event {
    pub resource: Resource,
    pub function: Function,
    pub id: u64,
    /// The bytes granted, or 0 for a resource without a size.
    pub size: u64,
}

/// The call site that a live id is counted under. Whoever keeps the id keeps this with it.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Site(pub u16);

impl Site {
    /// It is counted under none.
    pub const NONE: Self = Self(0);
}

/// Reports that the program now holds `event.id`, for which it asked `requested` bytes.
#[inline(always)]
pub fn acquire(event: Event, _requested: u64, _args: &[Arg<'_>]) -> Site {
    let Event { resource, function, id, size } = event;
    let local = arch::local();
    probes::agent::alloc(resource, id, size, function, local.context.get());
    match (process::ready(), local.tally.get(), resource) {
        (Some(ledger), Some(tally), Resource::MEMORY) => tally.acquire(ledger, size),
        (Some(_), Some(tally), Resource::TRANSFER) => tally.transfer(size),
        _ => acquire_slowly(resource, size),
    }
    Site::NONE
}

#[inline(never)]
fn acquire_slowly(resource: Resource, size: u64) {
    let Some(ledger) = process::ledger() else { return };
    let has_slots = matches!(resource, Resource::MEMORY | Resource::TRANSFER);
    match has_slots.then(|| thread::tally(ledger)).flatten() {
        Some(tally) if resource == Resource::MEMORY => tally.acquire(ledger, size),
        Some(tally) => tally.transfer(size),
        None => shared::acquire(ledger, resource, Amount::one(size)),
    }
}

/// Reports that the program no longer holds `event.id`.
#[inline(always)]
pub fn release(event: Event, _site: Site, _args: &[Arg<'_>]) {
    let Event { resource, function, id, size } = event;
    let local = arch::local();
    probes::agent::free(resource, id, size, function, local.context.get());
    match (process::ready(), local.tally.get()) {
        (Some(ledger), Some(tally)) if resource == Resource::MEMORY => tally.release(ledger, size),
        _ => release_slowly(resource, size),
    }
}

#[inline(never)]
fn release_slowly(resource: Resource, size: u64) {
    let Some(ledger) = process::ledger() else { return };
    match (resource == Resource::MEMORY).then(|| thread::tally(ledger)).flatten() {
        Some(tally) => tally.release(ledger, size),
        None => shared::release(ledger, resource, Amount::one(size)),
    }
}

/// Reports that `event.size` bytes from `address` on are gone from the range at `event.id`,
/// of which something stays. If that `splits` it, its tail is one more range.
pub fn trim(event: Event, address: u64, splits: bool, _site: Site) {
    let Event { resource, function, size, .. } = event;
    probes::agent::free(resource, address, size, function, arch::local().context.get());
    let Some(ledger) = process::ledger() else { return };
    shared::release(ledger, resource, Amount { count: 0, bytes: size });
    if splits {
        shared::acquire(ledger, resource, Amount::one(0));
    }
}

/// Reports that a reference to the live `event.id` was taken or dropped.
pub fn refer(event: Event, taken: bool) {
    if let Some(totals) = process::ledger().map(|ledger| ledger.totals(event.resource)) {
        (if taken { &totals.refs } else { &totals.unrefs }).add(1);
    }
}

/// Reports more about the live `event.id`, such as the peer that a socket now has.
pub fn describe(_event: Event, _site: Site, _args: &[Arg<'_>]) {}

/// Reports that a call for `size` bytes failed.
#[cold]
pub fn fail(resource: Resource, function: Function, size: u64, errno: i32) {
    probes::agent::fail(resource, size, function, errno);
    if let Some(ledger) = process::ledger() {
        ledger.totals(resource).fails.add(1);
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
pub fn wants_arguments() -> bool {
    process::ledger()
        .is_some_and(|ledger| ledger.header.control.level.get() != resource::Level::Count as u64)
}
