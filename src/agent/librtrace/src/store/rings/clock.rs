//! The time stamps by which the recorder merges the rings.
//!
//! Reading the time costs more than the rest of a record. So while one thread has the process
//! to itself and its events come thick and fast, several of them share a stamp. The order stays
//! true: any other thread that publishes a record ends that at once. The time stays close: the
//! recorder's tick ends it too.

use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use ledger::rings::{Pool, flags};

use super::pool;
use crate::arch;
use crate::base::time;

/// If the last stamp is less than so many cycles or nanoseconds old, twice as many events share the
/// next. Up to four times that age half as many do, and beyond it none.
const SHORT_SPAN: u64 = 50_000;
const MAX_SHARERS: u32 = 256;
/// A thread that has had to stamp each event tries again to be the sole writer after this many.
const RETRY: u32 = 1024;

/// The address of the clock that may share stamps, or 0. It has a cache line to itself.
#[repr(align(64))]
struct SoleWriter(AtomicU64);

static SOLE_WRITER: SoleWriter = SoleWriter(AtomicU64::new(0));

/// The last stamp that was made up since the time became unreadable.
static LOGICAL: AtomicU64 = AtomicU64::new(0);

/// One ring's time. All zeroes is one that has not been read.
#[derive(Default)]
pub struct Clock {
    stamp: u64,
    tick: u64,
    /// How many events may have `stamp`, and how many more.
    sharers: u32,
    left: u32,
    /// How many times the time has been read.
    readings: u32,
}

impl Clock {
    #[inline(always)]
    fn address(&self) -> u64 {
        (&raw const *self).addr() as u64
    }

    /// The stamp of the last record.
    pub fn last(&self) -> u64 {
        self.stamp
    }

    /// The stamp for the next record.
    #[inline(always)]
    pub fn now(&mut self, pool: &Pool) -> u64 {
        if !self.try_share(pool) {
            self.try_advance(pool, u64::MAX);
        }
        self.stamp
    }

    /// Whether the next record may have the stamp of the last.
    #[inline(always)]
    pub fn try_share(&mut self, pool: &Pool) -> bool {
        if self.left == 0
            || SOLE_WRITER.0.load(Relaxed) != self.address()
            || self.tick != pool.head.tick.get()
        {
            return false;
        }
        self.left -= 1;
        true
    }

    /// Reads the time for the next record, and gives its distance from the last stamp. If that is
    /// more than `most`, the last stamp stays, and is not shared.
    #[inline]
    pub fn try_advance(&mut self, pool: &Pool, most: u64) -> Option<u64> {
        let is_sole = SOLE_WRITER.0.load(Relaxed) == self.address();
        self.readings = self.readings.wrapping_add(1);
        if !is_sole && self.readings.is_multiple_of(RETRY) {
            SOLE_WRITER.0.swap(self.address(), SeqCst);
        }
        self.tick = pool.head.tick.get();
        let stamp =
            if time::is_unreadable() { logical(self.tick.max(self.stamp)) } else { time(pool) };
        let distance = Some(stamp.wrapping_sub(self.stamp)).filter(|&distance| distance <= most);
        self.sharers = match distance.filter(|_| is_sole) {
            Some(..SHORT_SPAN) => (2 * self.sharers).clamp(1, MAX_SHARERS),
            Some(distance) if distance < 4 * SHORT_SPAN => (self.sharers / 2).max(1),
            _ => 1,
        };
        self.left = self.sharers - 1;
        distance.inspect(|_| self.stamp = stamp)
    }

    /// Called when the record is published, before the program can act on its event. Another ring
    /// that went on sharing an older stamp would sort its later events before this one, so this
    /// ends the sharing. A ring that becomes the sole writer after this load reads a later time
    /// than the record's. A record that has shared a stamp needs no call: its ring was the sole
    /// writer after its event.
    #[inline(always)]
    pub fn published(&self) {
        let sole = arch::load_after(&SOLE_WRITER.0, self.stamp);
        if sole != self.address() && sole != 0 {
            SOLE_WRITER.0.store(0, Relaxed);
        }
    }
}

#[inline(always)]
fn time(pool: &Pool) -> u64 {
    if pool.head.flags.get() & flags::CYCLES != 0 { arch::cycles() } else { time::monotonic() }
}

/// To be called before the calling thread gives up the time-stamp counter, which the vDSO's clock
/// reads too. New threads and children inherit that loss, so the whole process stops reading.
pub fn stop_reading() {
    if let Some(pool) = pool::current().filter(|_| !time::is_unreadable()) {
        LOGICAL.fetch_max(time(pool), SeqCst);
    }
    time::set_unreadable();
}

/// A stamp after `floor` and after every other that was made up. The recorder's tick is a stamp of
/// its own, and as the floor keeps these near the time.
#[cold]
#[inline(never)]
fn logical(floor: u64) -> u64 {
    LOGICAL.fetch_max(floor, SeqCst);
    LOGICAL.fetch_add(1, SeqCst).wrapping_add(1)
}
