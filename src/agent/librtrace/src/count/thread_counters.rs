//! One thread's heap counters, and its part in the peak.
//!
//! The counters are private and each change is copied to the thread's slot with a plain
//! store. So a forked child knows exactly what it inherited, however it was forked and
//! whatever the other threads were doing.
//!
//! The peak needs the sum over all threads, which they keep in [`FLUSHED`] to within twice
//! [`BAND`] each. After every acquisition a thread adds its own figures to the others' share
//! as it last saw that, and keeps the highest in its slot. With one thread that is exact.

use core::marker::PhantomData;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicPtr, Ordering::Relaxed};

use ledger::layout::{PEAK_BIAS, Pair, Slot, Word};
use resource::{Amount, Resource};

use super::sampler::Countdown;
use crate::arch::{self, CountBytesVec};

/// A thread flushes if it is this far from its share of [`FLUSHED`]. It looks again before it can be
/// twice as far.
const BAND: Amount = Amount { count: 4096, bytes: 32 << 10 };

/// The live heap, as far as the threads have told of their changes.
pub(super) static FLUSHED: Pair = Pair::new();

/// The counters of one slot. Only the slot's owner writes them.
#[repr(C, align(128))]
pub struct ThreadCounters {
    alloc: Pair,
    free: Pair,
    /// The amount acquired up to which nothing is due and no peak can be new, even if nothing more is
    /// released. Only a flush raises it, so the fast path's test of it stays predictable near the peak.
    ceiling: Pair,
    /// The amount released at which to flush.
    free_due: Pair,
    /// The amount acquired at which to flush or to sample, and how far that lies above the ceiling.
    due: Pair,
    above_ceiling: Pair,
    /// The other threads' share of [`FLUSHED`], plus [`PEAK_BIAS`].
    others: Pair,
    slot: AtomicPtr<Slot>,
    /// This slot's share of [`FLUSHED`]. Signed.
    flushed: Pair,
    /// For the heap and for transfers: the position of the next sample, and its mean.
    samples: [[Word; 2]; 2],
}

/// Where the fast path finds the fields.
pub mod offsets {
    use core::mem::offset_of;

    use super::ThreadCounters;

    pub const ALLOC: usize = offset_of!(ThreadCounters, alloc);
    pub const FREE: usize = offset_of!(ThreadCounters, free);
    pub const DUE: usize = offset_of!(ThreadCounters, due);
    pub const CEILING: usize = offset_of!(ThreadCounters, ceiling);
    pub const ABOVE_CEILING: usize = offset_of!(ThreadCounters, above_ceiling);
    pub const OTHERS: usize = offset_of!(ThreadCounters, others);
    pub const FREE_DUE: usize = offset_of!(ThreadCounters, free_due);
}

impl ThreadCounters {
    pub(super) const fn new() -> Self {
        Self {
            alloc: Pair::new(),
            free: Pair::new(),
            ceiling: Pair::new(),
            free_due: Pair::new(),
            due: Pair::new(),
            above_ceiling: Pair::new(),
            others: Pair::new(),
            slot: AtomicPtr::new(null_mut()),
            flushed: Pair::new(),
            samples: [const { [Word::new(), Word::new()] }; 2],
        }
    }

    /// Whether a thread of this process image has owned these counters.
    pub fn is_used(&self) -> bool {
        self.others.get() != Amount::ZERO
    }

    /// Ties the counters to their slot, and gives the right to write them.
    ///
    /// # Safety
    /// While the result is in use, no other thread may own these counters or write the slot.
    pub(super) unsafe fn own(&'static self, slot: &'static Slot) -> OwnCounters {
        self.slot.store((&raw const *slot).cast_mut(), Relaxed);
        let own = OwnCounters(self, PhantomData);
        own.flush_peak(false);
        own
    }

    /// Zeroes the counters. The slot stays, in case a signal handler forked in mid-count;
    /// the child's ledger lies where the parent's did.
    ///
    /// # Safety
    /// No other thread may be counting in them.
    pub(super) unsafe fn reset(&self) {
        let Self { alloc, free, ceiling, free_due, due, above_ceiling, others, flushed, .. } = self;
        for pair in [alloc, free, ceiling, free_due, due, above_ceiling, others, flushed] {
            pair.set(Amount::ZERO);
        }
        self.samples.as_flattened().iter().for_each(|word| word.set(0));
    }

    /// What the owners acquired less what they released. Signed.
    pub fn net(&self) -> Amount {
        self.alloc.get().wrapping_sub(self.free.get())
    }
}

/// The counters that the calling thread owns. This cannot be sent to another thread.
#[derive(Clone, Copy)]
pub struct OwnCounters(&'static ThreadCounters, PhantomData<*const ()>);

impl OwnCounters {
    pub(super) fn address(self) -> *const ThreadCounters {
        self.0
    }

    #[inline(always)]
    fn slot(self) -> &'static Slot {
        // SAFETY: `ThreadCounters::own` stored the slot before it made this value.
        unsafe { &*self.0.slot.load(Relaxed) }
    }

    /// Counts an acquisition, and tells whether a sample or a flush is due. If so, the caller
    /// must go on to [`Self::flush_after_acquire`].
    #[inline(always)]
    pub fn acquire(self, resource: Resource, size: u64) -> bool {
        let (counters, slot) = (self.0, self.slot());
        if resource == Resource::TRANSFER {
            // A signal handler may also copy, at any point.
            arch::add_in_place(&slot.transfer.count.0, 1);
            arch::add_in_place(&slot.transfer.bytes.0, size);
            return self.countdown(resource).has_expired();
        }
        // SAFETY: this thread owns the counters and their slot.
        unsafe {
            let alloc = CountBytesVec::load(&counters.alloc) + CountBytesVec::one(size);
            let is_due = (CountBytesVec::load(&counters.due) - alloc).has_negative();
            let peak = self.peak_at(alloc, slot);
            alloc.store(&counters.alloc);
            alloc.store(&slot.alloc);
            if !is_due {
                peak.store(&slot.peak);
            }
            is_due
        }
    }

    /// The new peak of `slot`, which is this thread's, once the thread has acquired `alloc`.
    #[inline(always)]
    fn peak_at(self, alloc: CountBytesVec, slot: &Slot) -> CountBytesVec {
        // SAFETY: this thread owns the counters and their slot.
        unsafe {
            (alloc - CountBytesVec::load(&self.0.free) + CountBytesVec::load(&self.0.others))
                .max_biased(CountBytesVec::load(&slot.peak))
        }
    }

    /// Counts a release, and tells whether [`Self::flush_after_release`] is due.
    #[inline(always)]
    pub fn release(self, size: u64) -> bool {
        // SAFETY: this thread owns the counters and their slot.
        unsafe {
            let (slot, due) = (self.slot(), CountBytesVec::load(&self.0.free_due));
            let free = CountBytesVec::load(&self.0.free) + CountBytesVec::one(size);
            free.store(&self.0.free);
            free.store(&slot.free);
            (due - free).has_negative()
        }
    }

    /// Where the next sample of the heap or of transfers falls.
    #[inline(always)]
    pub fn countdown(self, resource: Resource) -> Countdown<'static> {
        let is_transfer = resource == Resource::TRANSFER;
        let position = if is_transfer { &self.slot().transfer.bytes } else { &self.0.alloc.bytes };
        let [due, mean] = &self.0.samples[usize::from(is_transfer)];
        Countdown { position: position.get(), due, mean }
    }

    /// Flushes if acquisitions have made that due. The new threshold depends on the next sample
    /// point, so this comes after any sampling. Tells whether the thread's share of the heap has
    /// grown by a [`BAND`].
    #[inline(always)]
    pub fn flush_after_acquire(self) -> bool {
        // SAFETY: this thread owns the counters.
        unsafe { CountBytesVec::load(&self.0.due) - CountBytesVec::load(&self.0.alloc) }
            .has_negative()
            && self.flush_peak(false)
    }

    /// Sets the next threshold again, after the sample point has moved.
    pub fn follow_sample_point(self) {
        self.flush_peak(false);
    }

    /// Flushes if releases have made that due, and tells whether they have.
    #[inline(always)]
    pub fn flush_after_release(self) -> bool {
        // SAFETY: this thread owns the counters.
        let is_due =
            unsafe { CountBytesVec::load(&self.0.free_due) - CountBytesVec::load(&self.0.free) }
                .has_negative();
        if is_due {
            self.flush_peak(false);
        }
        is_due
    }

    /// Updates this thread's share of [`FLUSHED`] if it is off by a [`BAND`], or if `always`. Then
    /// takes in the other threads' share, raises the peak, and sets the next thresholds.
    /// Tells whether the share has grown by a [`BAND`] of bytes.
    #[cold]
    #[inline(never)]
    pub(super) fn flush_peak(self, always: bool) -> bool {
        let (counters, slot) = (self.0, self.slot());
        let pending = counters.net().wrapping_sub(counters.flushed.get());
        let strayed = |part: u64, band| part.cast_signed().unsigned_abs() >= band;
        if always || strayed(pending.count, BAND.count) || strayed(pending.bytes, BAND.bytes) {
            counters.flushed.set(counters.net());
            FLUSHED.add(pending);
        }
        counters.others.set(FLUSHED.get().wrapping_sub(counters.flushed.get()) + PEAK_BIAS);
        // SAFETY: this thread owns the counters and their slot.
        unsafe { self.peak_at(CountBytesVec::load(&counters.alloc), slot).store(&slot.peak) };
        self.set_thresholds();
        pending.bytes.cast_signed() >= BAND.bytes.cast_signed()
    }

    #[inline(always)]
    fn set_thresholds(self) {
        let (counters, slot) = (self.0, self.slot());
        let sample = self.countdown(Resource::MEMORY);
        let until_sample =
            if sample.has_expired() { 0 } else { sample.due.get().wrapping_sub(sample.position) };
        let left = counters.net().wrapping_sub(counters.flushed.get());
        let room =
            |left: u64, band: u64| (2 * band).wrapping_sub(left.cast_signed().unsigned_abs());
        let room =
            Amount { count: room(left.count, BAND.count), bytes: room(left.bytes, BAND.bytes) };
        let until_due = Amount { bytes: room.bytes.min(until_sample), ..room };
        let until_peak = slot.peak.get().wrapping_sub(counters.others.get() + counters.net());
        let nearer =
            |one: u64, other: u64| one.cast_signed().min(other.cast_signed()).cast_unsigned();
        let until_ceiling = Amount {
            count: nearer(until_due.count, until_peak.count),
            bytes: nearer(until_due.bytes, until_peak.bytes),
        };
        counters.ceiling.set(counters.alloc.get() + until_ceiling);
        counters.above_ceiling.set(until_due.wrapping_sub(until_ceiling));
        counters.due.set(counters.alloc.get() + until_due);
        counters.free_due.set(counters.free.get() + room);
    }
}
