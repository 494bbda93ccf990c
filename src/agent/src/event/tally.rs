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

use crate::arch::{self, Both};
use crate::sites::Countdown;
use crate::thread;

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
    alloc: Pair,
    free: Pair,
    /// The net amount above which the peak may have moved. Signed.
    ceiling: Pair,
    /// The acquired bytes at which the next sample falls. Its count is out of reach.
    due: Pair,
    /// The released amount at which to look at [`FLUSHED`] again.
    free_due: Pair,
    slot: AtomicPtr<Slot>,
    /// The transferred bytes at which the next sample falls.
    transfer_due: Word,
    /// The mean that each of the two was drawn with.
    means: [Word; 2],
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
            due: Pair::new(),
            free_due: Pair::new(),
            transfer_due: Word::new(),
            means: [Word::new(), Word::new()],
            flushed: Pair::new(),
        }
    }

    /// Ties it to its slot, which must happen before it is given to a thread.
    pub fn set_slot(&self, slot: &'static Slot) {
        self.slot.store((&raw const *slot).cast_mut(), Relaxed);
        self.due.count.set(i64::MAX.cast_unsigned());
    }

    /// Zeroes the counters. The slot stays, in case a signal handler forked in mid-count;
    /// the child's ledger lies where the parent's did.
    pub fn reset(&self) {
        for pair in
            [&self.alloc, &self.free, &self.ceiling, &self.due, &self.free_due, &self.flushed]
        {
            pair.set(Amount::ZERO);
        }
        self.means.iter().chain([&self.transfer_due]).for_each(|word| word.set(0));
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

    /// Counts an acquisition, and tells whether a new peak or a sample may be due.
    #[inline(always)]
    pub fn acquire(&self, resource: Resource, size: u64) -> bool {
        let slot = self.slot();
        if resource == Resource::TRANSFER {
            // A signal handler may also copy, at any point.
            let due = self.transfer_due.get();
            arch::add_in_place(&slot.transfer.count.0, 1);
            arch::add_in_place(&slot.transfer.bytes.0, size);
            return due.wrapping_sub(slot.transfer.bytes.get()).cast_signed() < 0;
        }
        let (limit, due) =
            (Both::load(&self.ceiling) + Both::load(&self.free), Both::load(&self.due));
        let alloc = Both::load(&self.alloc) + Both::one(size);
        alloc.store(&self.alloc);
        alloc.store(&slot.alloc);
        ((limit - alloc) | (due - alloc)).has_negative()
    }

    /// Counts a release, and tells whether to [settle](Self::settle_release).
    #[inline(always)]
    pub fn release(&self, size: u64) -> bool {
        let (slot, due) = (self.slot(), Both::load(&self.free_due));
        let free = Both::load(&self.free) + Both::one(size);
        free.store(&self.free);
        free.store(&slot.free);
        (due - free).has_negative()
    }

    /// Where the next sample of the heap or of transfers falls.
    #[inline(always)]
    pub fn countdown(&self, resource: Resource) -> Countdown<'_> {
        if resource == Resource::TRANSFER {
            Countdown {
                position: self.slot().transfer.bytes.get(),
                due: &self.transfer_due,
                mean: &self.means[1],
            }
        } else {
            Countdown {
                position: self.alloc.bytes.get(),
                due: &self.due.bytes,
                mean: &self.means[0],
            }
        }
    }

    /// Follows the peak, if an acquisition may have raised it.
    #[inline(always)]
    pub fn settle_acquisition(&self, ledger: &File) {
        if (Both::load(&self.ceiling) + Both::load(&self.free) - Both::load(&self.alloc))
            .has_negative()
        {
            self.settle(ledger, thread::tallies().len() > 1);
        }
    }

    /// Flushes, if releases may have made this thread stray.
    #[inline(always)]
    pub fn settle_release(&self, ledger: &File) {
        if (Both::load(&self.free_due) - Both::load(&self.free)).has_negative() {
            self.settle(ledger, false);
        }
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
        self.free_due.set(self.free.get() + BAND);
    }
}
