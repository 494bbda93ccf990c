//! One thread's heap counters, and its part in the peak.
//!
//! The counters are private and each change is copied to the thread's slot with a plain
//! store. So a forked child knows exactly what it inherited, however it was forked and
//! whatever the other threads were doing.
//!
//! The peak needs the sum over all threads, which they keep in [`FLUSHED`] to within
//! [`BAND`] each. While only one thread has counted, the peak is exact.

use core::ptr::null_mut;
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use ledger::layout::{File, Pair, Slot, Word};
use resource::{Amount, Resource};

use crate::{arch, thread};

/// A thread flushes when it finds itself this far from its share of [`FLUSHED`], and looks
/// again before it has gone as far once more. No allocator grants less than 8 bytes.
const BAND: Amount = Amount { count: 4096, bytes: 32 << 10 };
/// With several threads, a small peak is followed to within this fraction of it for each.
const PEAK_STEPS: u64 = 32;

/// The live heap, as far as the threads have told of their changes.
pub(super) static FLUSHED: Pair = Pair::new();

/// The heap counters of one slot. Only the slot's owner writes them.
#[repr(C, align(128))]
pub struct Tally {
    slot: AtomicPtr<Slot>,
    alloc: Pair,
    free: Pair,
    /// The net amount above which the peak may have moved. Signed.
    ceiling: Pair,
    /// The freed bytes at which to look at [`FLUSHED`] again.
    free_due: Word,
    /// This slot's share of [`FLUSHED`]. Signed.
    flushed: Pair,
}

impl Tally {
    pub const fn new() -> Self {
        Self {
            slot: AtomicPtr::new(null_mut()),
            alloc: Pair::new(),
            free: Pair::new(),
            ceiling: Pair::new(),
            free_due: Word::new(),
            flushed: Pair::new(),
        }
    }

    /// Ties it to its slot, which must happen before it is given to a thread.
    pub fn set_slot(&self, slot: &'static Slot) {
        self.slot.store((&raw const *slot).cast_mut(), Relaxed);
    }

    /// Zeroes the counters. The slot stays, in case a signal handler forked in mid-count;
    /// the child's ledger lies where the parent's did.
    pub fn reset(&self) {
        for pair in [&self.alloc, &self.free, &self.ceiling, &self.flushed] {
            pair.set(Amount::ZERO);
        }
        self.free_due.set(0);
    }

    #[inline(always)]
    fn slot(&self) -> &Slot {
        // SAFETY: a thread is given a tally only after `set_slot`, and a ledger is never unmapped.
        unsafe { &*self.slot.load(Relaxed) }
    }

    /// What it acquired less what it released. Signed.
    #[inline(always)]
    pub fn net(&self) -> Amount {
        self.alloc.get().wrapping_sub(self.free.get())
    }

    #[inline(always)]
    pub fn acquire(&self, ledger: &File, resource: Resource, size: u64) {
        if resource == Resource::TRANSFER {
            return self.transfer(size);
        }
        let alloc = self.alloc.get() + Amount::one(size);
        self.alloc.set(alloc);
        self.slot().alloc.set(alloc);
        let room = (self.ceiling.get() + self.free.get()).wrapping_sub(alloc);
        if (room.count | room.bytes).cast_signed() < 0 {
            self.raise_peak(ledger);
        }
    }

    #[inline(always)]
    pub fn release(&self, ledger: &File, size: u64) {
        let free = self.free.get() + Amount::one(size);
        self.free.set(free);
        self.slot().free.set(free);
        if free.bytes > self.free_due.get() {
            self.settle(ledger, false);
        }
    }

    /// Counts a copy or a fill, which a signal handler may also do at any point.
    #[inline(always)]
    fn transfer(&self, size: u64) {
        arch::add_in_place(&self.slot().transfer.count.0, 1);
        arch::add_in_place(&self.slot().transfer.bytes.0, size);
    }

    #[cold]
    #[inline(never)]
    fn raise_peak(&self, ledger: &File) {
        self.settle(ledger, thread::tallies().len() > 1);
    }

    /// Tells the other threads of all its changes.
    pub fn flush(&self, ledger: &File) {
        self.settle(ledger, true);
    }

    /// Flushes if asked to or if it has strayed, updates the peak and sets the next limits.
    #[cold]
    #[inline(never)]
    fn settle(&self, ledger: &File, flush: bool) {
        let net = self.net();
        let pending = net.wrapping_sub(self.flushed.get());
        let strayed = |part: u64, band| part.cast_signed().unsigned_abs() >= band;
        let live =
            if flush || strayed(pending.count, BAND.count) || strayed(pending.bytes, BAND.bytes) {
                self.flushed.set(net);
                FLUSHED.add(pending)
            } else {
                FLUSHED.get() + pending
            };
        let live = live.non_negative();
        let peak = &ledger.totals(Resource::MEMORY).peak;
        let least = if thread::tallies().len() == 1 {
            peak.set(peak.get().max(live));
            Amount::ZERO
        } else {
            peak.raise(live);
            let peak = peak.get();
            Amount { count: peak.count / PEAK_STEPS, bytes: peak.bytes / PEAK_STEPS }
        };
        let room = peak.get().saturating_sub(live).max(least);
        let room = Amount { count: room.count.min(BAND.count), bytes: room.bytes.min(BAND.bytes) };
        self.ceiling.set(net + room);
        self.free_due.set(self.free.bytes.get().wrapping_add(BAND.bytes));
    }
}
