//! The one path that every event of every module takes.
//!
//! A release is reported before the real call where that cannot fail, and an acquisition
//! always after it, so that no thread is seen to get an id before another has let it go.

mod shared;
mod tally;

use resource::{Amount, Function, Resource};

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

/// Reports that the program now holds `event.id`.
#[inline(always)]
pub fn acquire(event: Event) {
    let Event { resource, function, id, size } = event;
    let local = arch::local();
    probes::agent::alloc(resource, id, size, function, local.context.get());
    match (process::ready(), local.tally.get()) {
        (Some(ledger), Some(tally)) if resource == Resource::MEMORY => tally.acquire(ledger, size),
        _ => acquire_slowly(resource, size),
    }
}

#[inline(never)]
fn acquire_slowly(resource: Resource, size: u64) {
    let Some(ledger) = process::ledger() else { return };
    match (resource == Resource::MEMORY).then(|| thread::tally(ledger)).flatten() {
        Some(tally) => tally.acquire(ledger, size),
        None => shared::acquire(ledger, resource, Amount::one(size)),
    }
}

/// Reports that the program no longer holds `event.id`.
#[inline(always)]
pub fn release(event: Event) {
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
