//! Sums of counts and sizes.

use std::ops::{AddAssign, SubAssign};

use resource::{Amount, Counts, Requested, Resource, Shape};
use trace::Image;

use crate::Filter;

/// The bytes that glibc's allocator keeps before each heap block, beside those that it grants.
pub const OVERHEAD: u64 = 8;

/// A number of objects with both their sizes. Sums wrap, as counters do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Weight {
    /// Objects.
    pub count: u64,
    /// The size that was granted.
    pub bytes: u64,
    /// The size that was asked for.
    pub requested: u64,
}

impl Weight {
    /// The figure that matters most for a shape: the requested size, or the count if it has none.
    pub fn lead(self, shape: Shape) -> u64 {
        if shape.sized { self.requested } else { self.count }
    }

    fn amount(self) -> Amount {
        Amount { count: self.count, bytes: self.bytes }
    }
}

impl AddAssign for Weight {
    #[inline]
    fn add_assign(&mut self, other: Self) {
        self.count = self.count.wrapping_add(other.count);
        self.bytes = self.bytes.wrapping_add(other.bytes);
        self.requested = self.requested.wrapping_add(other.requested);
    }
}

impl SubAssign for Weight {
    #[inline]
    fn sub_assign(&mut self, other: Self) {
        self.count = self.count.wrapping_sub(other.count);
        self.bytes = self.bytes.wrapping_sub(other.bytes);
        self.requested = self.requested.wrapping_sub(other.requested);
    }
}

/// The figures of one resource in one image.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Totals {
    /// The figures that a ledger has too. Here the peak is exact.
    pub counts: Counts,
    /// The requested sizes.
    pub requested: Requested,
    /// How often the [leading figure](Weight::lead) of what is live reached a new height.
    pub peaks: u64,
    /// Releases of objects that are older than the trace.
    pub older: u64,
    /// Objects whose id was acquired again with no release between. They count as live.
    pub superseded: u64,
}

impl Totals {
    /// The figures of a resource before its first event.
    pub(crate) fn at_start(image: &Image, resource: Resource, filter: &Filter) -> Self {
        let inherited = if filter.is_narrow() { Amount::ZERO } else { image.inherited(resource) };
        Self {
            counts: Counts { inherited, peak: inherited, ..Counts::default() },
            requested: Requested {
                live: inherited.bytes,
                peak: inherited.bytes,
                ..Requested::default()
            },
            ..Self::default()
        }
    }

    /// What is live.
    #[inline]
    pub fn live(&self) -> Weight {
        let Amount { count, bytes } = self.counts.live();
        Weight { count, bytes, requested: self.requested.live }
    }

    /// The highest value of each live figure.
    #[inline]
    pub fn peak(&self) -> Weight {
        let Amount { count, bytes } = self.counts.peak;
        Weight { count, bytes, requested: self.requested.peak }
    }

    /// Returns whether this makes a new peak.
    #[inline(always)]
    pub(crate) fn acquire(&mut self, weight: Weight, shape: Shape) -> bool {
        self.counts.alloc += weight.amount();
        self.requested.alloc = self.requested.alloc.wrapping_add(weight.requested);
        self.update_live();
        let is_peak = self.live().lead(shape) > self.peak().lead(shape);
        if is_peak {
            self.peaks += 1;
        }
        self.counts.peak = self.counts.peak.max(self.counts.live());
        self.requested.peak = self.requested.peak.max(self.requested.live);
        is_peak
    }

    #[inline]
    pub(crate) fn release(&mut self, weight: Weight) {
        self.counts.free += weight.amount();
        self.requested.free = self.requested.free.wrapping_add(weight.requested);
        self.update_live();
    }

    #[inline]
    fn update_live(&mut self) {
        let gained = self.counts.inherited.bytes.wrapping_add(self.requested.alloc);
        self.requested.live =
            gained.wrapping_sub(self.requested.free).cast_signed().max(0).cast_unsigned();
    }
}
