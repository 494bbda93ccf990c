//! One thread's heap counters, and its part in the peak.
//!
//! The counters are private and each change is copied to the thread's slot with a plain
//! store. So a forked child knows exactly what it inherited, however it was forked and
//! whatever the other threads were doing.
//!
//! The peak needs the sum over all threads, which [`live_heap`] gives to within twice
//! [`BAND`] each. After every acquisition a thread adds its own figures to the others' share
//! as it last saw that, and keeps the highest in its slot. With one thread that is exact.

use core::marker::PhantomData;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr};

use ledger::layout::{PEAK_BIAS, Pair, Slot, Word};
use preload::c_library;
use resource::{Amount, Resource};

use super::limits::{Limits, Position};
use super::sampler::Countdown;
use crate::arch::{self, CountBytesVec};
use crate::image::current;

/// A thread flushes if it is this far from its share of [`live_heap`]. Unless it is alone, it looks
/// again before it can be twice as far.
const BAND: Amount = Amount { count: 4096, bytes: 32 << 10 };

/// The least that a release counts for towards a flush, so that a limit on bytes also limits blocks.
pub const SMALLEST: u64 = BAND.bytes / BAND.count;

/// The live heap, as far as the threads have told of their changes, less the share of [`FIRST`].
pub(super) static FLUSHED: Pair = Pair::new();
/// The first counters that any thread owned, or null. They keep their share to themselves.
static FIRST: AtomicPtr<ThreadCounters> = AtomicPtr::new(null_mut());
/// Their owner had the process to itself at its last flush, and may release [`LONE_BAND`] bytes
/// before the next.
static IS_LONE: AtomicBool = AtomicBool::new(false);
const LONE_BAND: u64 = 1 << 30;

/// The live heap, to within twice [`BAND`] for each thread. Signed.
pub(super) fn live_heap() -> Amount {
    // SAFETY: the pointer is null or into a static.
    let first = unsafe { FIRST.load(Relaxed).as_ref() }.map_or(Amount::ZERO, |first| {
        let (is_lone, told) = (IS_LONE.load(Acquire), first.flushed.get());
        // A thread that was alone may have released any amount since it told.
        if is_lone { told.signed_min(first.net()) } else { told }
    });
    FLUSHED.get() + first
}

/// The counters of one slot. Only the slot's owner writes them.
#[repr(C, align(128))]
pub struct ThreadCounters {
    alloc: Pair,
    free: Pair,
    /// How many more bytes may be released before a flush. Signed. A release that a fast path leaves
    /// to the general code may be taken off twice.
    until_flush: Word,
    limits: Limits,
    /// The amount acquired at which to flush or to sample.
    due: Pair,
    /// The other threads' share of [`live_heap`], plus [`PEAK_BIAS`].
    others: Pair,
    slot: AtomicPtr<Slot>,
    /// This slot's share, as of its last flush. Signed.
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
    pub const LIMITS: usize = offset_of!(ThreadCounters, limits.now);
    pub const LIMITS_LESS_PEAK: usize = offset_of!(ThreadCounters, limits.less_peak);
    pub const OTHERS: usize = offset_of!(ThreadCounters, others);
    pub const UNTIL_FLUSH: usize = offset_of!(ThreadCounters, until_flush);
}

impl ThreadCounters {
    pub(super) const fn new() -> Self {
        Self {
            alloc: Pair::new(),
            free: Pair::new(),
            until_flush: Word::new(),
            limits: Limits::new(),
            due: Pair::new(),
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
        _ = FIRST.compare_exchange(null_mut(), own.address().cast_mut(), Relaxed, Relaxed);
        own.flush_peak(false);
        own
    }

    /// Zeroes the counters. The slot stays, in case a signal handler forked in mid-count;
    /// the child's ledger lies where the parent's did.
    ///
    /// # Safety
    /// No other thread may be counting in them.
    pub(super) unsafe fn reset(&self) {
        let Self { alloc, free, due, others, flushed, .. } = self;
        for pair in [alloc, free, due, others, flushed] {
            pair.set(Amount::ZERO);
        }
        self.pass_thresholds();
        self.samples.as_flattened().iter().for_each(|word| word.set(0));
    }

    /// Has a fast path leave its next event to the general code.
    pub(super) fn pass_thresholds(&self) {
        self.until_flush.set(u64::MAX);
        self.limits.pass();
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
            let net = alloc - CountBytesVec::load(&counters.free);
            let live = net + CountBytesVec::load(&counters.others);
            let peak = live.max_biased(CountBytesVec::load(&slot.peak));
            alloc.store(&counters.alloc);
            alloc.store(&slot.alloc);
            if !is_due {
                peak.store(&slot.peak);
            }
            is_due
        }
    }

    /// Counts a release, and tells whether [`Self::flush_after_release`] is due.
    #[inline(always)]
    pub fn release(self, size: u64) -> bool {
        let (counters, slot) = (self.0, self.slot());
        // SAFETY: this thread owns the counters and their slot.
        unsafe {
            let free = CountBytesVec::load(&counters.free) + CountBytesVec::one(size);
            free.store(&counters.free);
            free.store(&slot.free);
        }
        let left = counters.until_flush.get().wrapping_sub(size.max(SMALLEST));
        counters.until_flush.set(left);
        left.cast_signed() < 0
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
        let is_due = self.0.until_flush.get().cast_signed() < 0;
        if is_due {
            self.flush_peak(false);
        }
        is_due
    }

    /// Updates this thread's share of [`live_heap`] if it is off by a [`BAND`], or if `always`. Then
    /// takes in the other threads' share, raises the peak, and sets the next thresholds.
    /// Tells whether the share has grown by a [`BAND`] of bytes.
    #[cold]
    #[inline(never)]
    pub(super) fn flush_peak(self, always: bool) -> bool {
        let (counters, slot) = (self.0, self.slot());
        let (net, is_first) = (counters.net(), FIRST.load(Relaxed) == self.address().cast_mut());
        let pending = net.wrapping_sub(counters.flushed.get());
        let strayed = |part: u64, band| part.cast_signed().unsigned_abs() >= band;
        if always || strayed(pending.count, BAND.count) || strayed(pending.bytes, BAND.bytes) {
            counters.flushed.set(net);
            if !is_first {
                FLUSHED.add(pending);
            }
        }
        let share =
            if is_first { FLUSHED.get() } else { live_heap().wrapping_sub(counters.flushed.get()) };
        let others = share + PEAK_BIAS;
        counters.others.set(others);
        slot.peak.set(slot.peak.get().max(net + others));
        // The estimate of an attached heap is corrected at the flushes of releases.
        let is_lone = is_first
            && c_library::is_single_threaded()
            && current::ledger().is_some_and(|it| it.header.status.is_attached.get() == 0);
        if is_first && IS_LONE.load(Relaxed) != is_lone {
            IS_LONE.store(is_lone, Release);
        }
        self.set_thresholds(is_lone);
        pending.bytes.cast_signed() >= BAND.bytes.cast_signed()
    }

    #[inline(always)]
    fn set_thresholds(self, is_lone: bool) {
        let counters = self.0;
        let sample = self.countdown(Resource::MEMORY);
        let until_sample =
            if sample.has_expired() { 0 } else { sample.due.get().wrapping_sub(sample.position) };
        let left = counters.net().wrapping_sub(counters.flushed.get());
        let room =
            |left: u64, band: u64| (2 * band).wrapping_sub(left.cast_signed().unsigned_abs());
        let room =
            Amount { count: room(left.count, BAND.count), bytes: room(left.bytes, BAND.bytes) };
        let due = counters.alloc.get() + Amount { bytes: room.bytes.min(until_sample), ..room };
        let (released, peak) = (counters.free.get(), self.slot().peak.get());
        counters.due.set(due);
        counters.limits.set(Position { released, due, peak, others: counters.others.get() });
        let until_flush = room.bytes.min(room.count.wrapping_mul(SMALLEST));
        counters.until_flush.set(if is_lone { LONE_BAND } else { until_flush });
    }
}
