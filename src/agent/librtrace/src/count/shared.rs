//! Counting that all threads share: for every resource but the heap and transfers, and for threads
//! that have no slot.

use core::sync::atomic::Ordering::Relaxed;

use ledger::layout::{LedgerMemory, NEAR_RESOURCES, Pair, Totals};
use resource::{Amount, Resource};

use super::slots;
use super::thread_counters::FLUSHED;
use crate::image::reserve;
use crate::image::types::Fork;

/// What is live, less what the threads' counters hold. It is private, so that a forked child
/// has it as it was at the fork.
static LIVE: [Pair; Resource::LIMIT] = [const { Pair::new() }; Resource::LIMIT];

/// The ledger's counters of a resource. Those beyond the header get their page when they are first
/// used, which spares most processes a fault and their readers a system call.
pub fn totals(ledger: &LedgerMemory, resource: Resource) -> Option<&Totals> {
    let (totals, status) = (ledger.totals(resource), &ledger.header.status);
    let far = resource.index().checked_sub(NEAR_RESOURCES).filter(|_| resource.info().is_some());
    let bit = far.map_or(0, |far| 1u64.wrapping_shl(far as u32));
    if status.far_totals.get() & bit != bit {
        let reserved = reserve::all(core::slice::from_ref(&totals.scratch));
        reserved.inspect_err(|_| _ = status.missed.add(1)).ok()?;
        status.far_totals.0.fetch_or(bit, Relaxed);
    }
    Some(totals)
}

/// What the process holds of a resource. Exact only while no other thread runs.
pub fn live(resource: Resource) -> Amount {
    let threads = if resource == Resource::MEMORY { slots::used() } else { &[] };
    let shared = LIVE[resource.index()].get();
    threads.iter().fold(shared, |sum, counters| sum + counters.net()).non_negative()
}

/// Sets what the process image starts with.
pub fn inherit(ledger: &LedgerMemory, resource: Resource, amount: Amount) {
    LIVE[resource.index()].set(amount);
    if resource == Resource::MEMORY {
        FLUSHED.set(amount);
    }
    if amount != Amount::ZERO
        && let Some(totals) = totals(ledger, resource)
    {
        totals.inherited.set(amount);
        totals.peak.set(amount);
    }
}

/// Gives the child what was live at the fork. The threads' counters must not have been reset yet,
/// and the child must have its declared resources.
pub fn after_fork(fork: Fork<'_>) {
    let declared = fork.child.header.status.customs.get() as usize;
    for resource in Resource::all().take(Resource::BUILT_IN + declared) {
        inherit(
            fork.child,
            resource,
            if fork.inherits(resource) { live(resource) } else { Amount::ZERO },
        );
    }
}

pub fn acquire(ledger: &LedgerMemory, resource: Resource, amount: Amount) {
    let live = adjust(resource, amount).non_negative();
    if let Some(totals) = totals(ledger, resource) {
        totals.alloc.add(amount);
        totals.peak.raise(live);
    }
}

pub fn release(ledger: &LedgerMemory, resource: Resource, amount: Amount) {
    totals(ledger, resource).map(|totals| totals.free.add(amount));
    adjust(resource, Amount::ZERO.wrapping_sub(amount));
}

/// Changes what is live, and gives the figure that the peak is taken from.
fn adjust(resource: Resource, change: Amount) -> Amount {
    let live = LIVE[resource.index()].add(change);
    if resource == Resource::MEMORY { FLUSHED.add(change) } else { live }
}
