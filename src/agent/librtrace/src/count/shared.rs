//! Counting that all threads share: for every resource but the heap and transfers, and for threads
//! that have no slot.

use ledger::layout::{LedgerMemory, Pair};
use resource::{Amount, Resource};

use super::slots;
use super::thread_counters::{FLUSHED, live_heap};
use crate::image::types::Fork;

/// What is live, less what the threads' counters hold. It is private, so that a forked child
/// has it as it was at the fork.
static LIVE: [Pair; Resource::LIMIT] = [const { Pair::new() }; Resource::LIMIT];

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
    if amount != Amount::ZERO {
        ledger.totals(resource).inherited.set(amount);
        ledger.totals(resource).peak.set(amount);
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

/// If an attached process has released more of its heap than it was thought to hold, raises that
/// estimate. A figure that is clamped at zero would hide a leak.
#[cold]
pub fn correct_estimate(ledger: &LedgerMemory) {
    let lack = Amount::ZERO.wrapping_sub(live_heap()).non_negative();
    if lack != Amount::ZERO && ledger.header.status.is_attached.get() != 0 {
        ledger.totals(Resource::MEMORY).inherited.add(lack);
        adjust(Resource::MEMORY, lack);
    }
}

pub fn acquire(ledger: &LedgerMemory, resource: Resource, amount: Amount) {
    let totals = ledger.totals(resource);
    totals.alloc.add(amount);
    totals.peak.raise(adjust(resource, amount).non_negative());
}

pub fn release(ledger: &LedgerMemory, resource: Resource, amount: Amount) {
    ledger.totals(resource).free.add(amount);
    adjust(resource, Amount::ZERO.wrapping_sub(amount));
}

/// As [`acquire`], without its locked additions, while no other thread can count this resource.
/// It must not be the heap.
#[inline(always)]
pub fn acquire_exclusively(ledger: &LedgerMemory, resource: Resource, amount: Amount) {
    let totals = ledger.totals(resource);
    totals.alloc.add_exclusively(amount);
    totals.peak.raise(LIVE[resource.index()].add_exclusively(amount).non_negative());
}

/// The same for [`release`].
#[inline(always)]
pub fn release_exclusively(ledger: &LedgerMemory, resource: Resource, amount: Amount) {
    ledger.totals(resource).free.add_exclusively(amount);
    LIVE[resource.index()].add_exclusively(Amount::ZERO.wrapping_sub(amount));
}

/// Changes what is live, and gives the figure that the peak is taken from.
fn adjust(resource: Resource, change: Amount) -> Amount {
    let live = LIVE[resource.index()].add(change);
    if resource != Resource::MEMORY {
        return live;
    }
    FLUSHED.add(change);
    live_heap()
}
