//! The four limits that the fast path tests an acquisition against with one comparison.
//!
//! It takes the low halves of what the thread has acquired twice each, and subtracts the pair of what
//! it has released. That leaves four lanes of 32 bits. The low halves are the thread's share of the live
//! heap, whose limit is the peak. The high halves are what it has acquired, less a number that moves
//! once in 4 GiB, and their limit is the next sample or flush. Subtracting [`Limits::now`] sets the sign
//! of a lane that has passed its limit.
//!
//! If that number moves between two flushes, a sample point is found a byte late. A heap that is
//! 2 GiB or more below its peak may seem to have passed it. That only costs time, since the peak
//! itself is kept in full.

use ledger::layout::Pair;
use resource::Amount;

/// The signs of the high halves, as `movmskps` gathers them.
pub const DUE_SIGNS: u8 = 0b1010;
/// A larger block could carry a lane past its sign. The fast path leaves those to the general code.
pub const MAX_SIZE: u64 = 1 << 30;

const SIGN: u32 = 1 << 31;

#[repr(C)]
pub struct Limits {
    pub(super) now: Pair,
    /// Those less the peak, lane by lane. The fast path adds a new peak to this to renew them.
    pub(super) less_peak: Pair,
}

/// What the limits follow from.
pub(super) struct Position {
    pub released: Amount,
    /// The amount acquired at which to flush or to sample.
    pub due: Amount,
    /// The peak as the slot has it.
    pub peak: Amount,
    /// What is added to the thread's share to compare it with that.
    pub others: Amount,
}

impl Limits {
    /// These are not ready for the fast path until they are [set](Self::set) or [passed](Self::pass).
    pub(super) const fn new() -> Self {
        Self { now: Pair::new(), less_peak: Pair::new() }
    }

    /// Makes the first acquisition of any size due.
    pub(super) fn pass(&self) {
        self.now.set(Amount { count: join(0, SIGN), bytes: 0 });
    }

    #[inline(always)]
    pub(super) fn set(&self, Position { released, due, peak, others }: Position) {
        let [count, bytes] = [
            (released.count, due.count, peak.count, others.count),
            (released.bytes, due.bytes, peak.bytes, others.bytes),
        ]
        .map(|(released, due, peak, others)| {
            let beyond = |limit: u64| (limit as u32).wrapping_add(SIGN + 1);
            let due = beyond(due.wrapping_sub(released >> 32));
            let now = join(beyond(peak.wrapping_sub(others)), due);
            (now, join(beyond(others.wrapping_neg()), due.wrapping_sub((peak >> 32) as u32)))
        });
        self.now.set(Amount { count: count.0, bytes: bytes.0 });
        self.less_peak.set(Amount { count: count.1, bytes: bytes.1 });
    }
}

fn join(low: u32, high: u32) -> u64 {
    u64::from(high) << 32 | u64::from(low)
}
