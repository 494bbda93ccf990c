//! Giving each thread a slot in the ledger, and taking it back.

use core::ffi::c_void;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicU32, AtomicUsize};

use ledger::layout::{LedgerMemory, SLOTS};
use preload::arch::thread_pointer;
use preload::{c_library, page};

use super::local::local;
use super::thread_counters::{OwnCounters, ThreadCounters};
use crate::base::sys;

/// The two lists begin where they meet, within a page, which is all that most processes touch.
#[repr(C, align(4096))]
pub struct Slots {
    spare: [usize; 256],
    /// For each slot from the last to the first, the thread pointer of its owner, or 0.
    owners: [AtomicUsize; SLOTS],
    /// Those of each slot, after a first that no thread owns. Its thresholds stay passed, though
    /// releases lower one, so the fast path needs no test for a thread that has no slot.
    pub counters: [ThreadCounters; 1 + SLOTS],
}

#[unsafe(link_section = ".bss.tables")]
pub static ALL: Slots = Slots {
    spare: [0; 256],
    owners: [const { AtomicUsize::new(0) }; SLOTS],
    counters: [const { ThreadCounters::new() }; 1 + SLOTS],
};
/// How many slots have ever been claimed.
static USED: AtomicUsize = AtomicUsize::new(0);
/// One more than the key whose destructor tells of a thread's end, or 0.
static KEY: AtomicU32 = AtomicU32::new(0);

fn owners() -> impl Iterator<Item = &'static AtomicUsize> {
    ALL.owners.iter().rev()
}

fn owner(index: usize) -> &'static AtomicUsize {
    &ALL.owners[SLOTS - 1 - index % SLOTS]
}

/// Has `on_thread_exit` called when a thread that has a slot, or was counted, ends. No fast path
/// may open before this.
pub fn start(on_thread_exit: extern "C" fn(*mut c_void)) {
    ALL.counters[0].pass_thresholds();
    let mut key = 0;
    // SAFETY: `key` is writable, and the destructor stays loaded for good.
    if unsafe { libc::pthread_key_create(&raw mut key, Some(on_thread_exit)) } == 0
        && key < c_library::FIRST_ALLOCATING_KEY
    {
        KEY.store(key + 1, Relaxed);
    }
}

/// Has the function that [`start`] got called when the calling thread ends, if that is possible.
pub fn expect_exit() -> Option<()> {
    let key = KEY.load(Relaxed).checked_sub(1)?;
    // SAFETY: the key exists; any value but null makes its destructor run.
    (unsafe { libc::pthread_setspecific(key, (&raw const KEY).cast()) } == 0).then_some(())
}

/// The counters of every slot that has been used.
pub fn used() -> &'static [ThreadCounters] {
    ALL.counters.get(1..1 + USED.load(Relaxed)).unwrap_or_default()
}

/// The calling thread's counters. A thread that has none counts in the shared ones.
#[inline]
pub fn counters(ledger: &'static LedgerMemory) -> Option<OwnCounters> {
    local().counters().or_else(|| claim(ledger))
}

/// The index of the slot that goes with these counters.
pub fn index_of(counters: OwnCounters) -> usize {
    (counters.address().addr() - ALL.counters[1..].as_ptr().addr()) / size_of::<ThreadCounters>()
        % SLOTS
}

#[cold]
fn claim(ledger: &'static LedgerMemory) -> Option<OwnCounters> {
    let local = local();
    if local.is_barred.replace(true) {
        return None;
    }
    let me = thread_pointer();
    // A thread whose first call came after its destructors never gave its slot back. Its
    // thread pointer is now this thread's, which proves that it has gone.
    let abandoned = owners().take(USED.load(Relaxed)).position(|owner| owner.load(Relaxed) == me);
    let take = |owner: &AtomicUsize| {
        owner.load(Relaxed) == 0 && owner.compare_exchange(0, me, Acquire, Relaxed).is_ok()
    };
    let index = abandoned.or_else(|| owners().position(take))? % SLOTS;
    let (counters, slot) = (&ALL.counters[1 + index], &ledger.slots[index]);
    let beside_header = (&raw const *slot).addr()
        < page::round_up((&raw const ledger.header).addr() + size_of_val(&ledger.header));
    if !beside_header && !counters.is_used() && sys::reserve(&slot.free.count).is_err() {
        owner(index).store(0, Release);
        return None;
    }
    // SAFETY: `owners` names this thread until `release`, which takes the counters from it.
    let counters = unsafe { counters.own(slot) };
    USED.fetch_max(index + 1, Relaxed);
    ledger.header.status.slots.raise(index as u64 + 1);
    expect_exit();
    local.set_slot(Some((index, counters)));
    local.is_barred.set(false);
    Some(counters)
}

/// Keeps a thread that is ending from claiming another slot.
pub fn bar() {
    local().is_barred.set(true);
}

/// Gives the calling thread's slot back.
pub fn release() {
    if let Some(counters) = local().counters() {
        local().set_slot(None);
        counters.flush_peak(true);
        owner(index_of(counters)).store(0, Release);
    }
}

/// Frees every slot, the calling thread's included.
///
/// # Safety
/// The caller must be a forked child, in which the slots' other owners did not survive.
pub unsafe fn after_fork() {
    for (counters, owner) in used().iter().zip(owners()) {
        // SAFETY: no other thread of the child has counters.
        unsafe { counters.reset() };
        owner.store(0, Relaxed);
    }
    USED.store(0, Relaxed);
}

/// Has the threads count from zero in a new ledger, each in the slot that it has.
///
/// # Safety
/// No thread may be counting.
pub unsafe fn restart(ledger: &LedgerMemory) -> sys::Result<()> {
    // SAFETY: no thread is counting.
    used().iter().for_each(|counters| unsafe { counters.reset() });
    ledger.header.status.slots.set(used().len() as u64);
    ledger.slots.iter().take(used().len()).try_for_each(|slot| sys::reserve(&slot.free.count))
}
