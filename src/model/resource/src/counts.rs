//! The figures kept for each resource, and their names.

use core::ops::{Add, AddAssign};

/// A number of objects and their size. Sums wrap, as counters do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Amount {
    /// Objects.
    pub count: u64,
    /// Their total size.
    pub bytes: u64,
}

impl Amount {
    /// Nothing.
    pub const ZERO: Self = Self { count: 0, bytes: 0 };

    /// One object of this size.
    pub const fn one(bytes: u64) -> Self {
        Self { count: 1, bytes }
    }

    /// The larger count and the larger size.
    #[inline]
    pub fn max(self, other: Self) -> Self {
        Self { count: self.count.max(other.count), bytes: self.bytes.max(other.bytes) }
    }

    /// The smaller count and the smaller size, where either may be negative in two's complement.
    #[inline]
    pub fn signed_min(self, other: Self) -> Self {
        self.wrapping_sub(self.wrapping_sub(other).non_negative())
    }

    /// The difference, with each part clamped at zero.
    pub fn saturating_sub(self, other: Self) -> Self {
        Self {
            count: self.count.saturating_sub(other.count),
            bytes: self.bytes.saturating_sub(other.bytes),
        }
    }

    /// The difference, with a negative part in two's complement.
    pub fn wrapping_sub(self, other: Self) -> Self {
        Self {
            count: self.count.wrapping_sub(other.count),
            bytes: self.bytes.wrapping_sub(other.bytes),
        }
    }

    /// This amount with each part that is negative in two's complement set to zero.
    #[inline]
    pub fn non_negative(self) -> Self {
        let clamp = |part: u64| part.cast_signed().max(0).cast_unsigned();
        Self { count: clamp(self.count), bytes: clamp(self.bytes) }
    }
}

impl Add for Amount {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        Self {
            count: self.count.wrapping_add(other.count),
            bytes: self.bytes.wrapping_add(other.bytes),
        }
    }
}

impl AddAssign for Amount {
    fn add_assign(&mut self, other: Self) {
        *self = *self + other;
    }
}

/// Every figure of one resource in one process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Counts {
    /// Acquired so far.
    pub alloc: Amount,
    /// Released so far.
    pub free: Amount,
    /// Held from the start, through `fork` or `exec`.
    pub inherited: Amount,
    /// The highest live count and the highest live size, each at its own time.
    pub peak: Amount,
    /// Calls that failed to acquire or release.
    pub fails: u64,
    /// References taken, beyond the one that an object is born with.
    pub refs: u64,
    /// References dropped.
    pub unrefs: u64,
}

impl Counts {
    /// `inherited + alloc - free`, clamped at zero.
    #[inline]
    pub fn live(&self) -> Amount {
        self.balance().non_negative()
    }

    /// Whether more was released than was seen to be acquired.
    #[inline]
    pub fn is_negative(&self) -> bool {
        self.balance() != self.live()
    }

    #[inline]
    fn balance(&self) -> Amount {
        (self.inherited + self.alloc).wrapping_sub(self.free)
    }

    /// One figure.
    #[inline]
    pub fn get(&self, leaf: Leaf) -> u64 {
        let amount = match leaf.stage() {
            Stage::Alloc => self.alloc,
            Stage::Free => self.free,
            Stage::Inherited => self.inherited,
            Stage::Live => self.live(),
            Stage::Peak => self.peak,
            Stage::Fail => return self.fails,
            Stage::Ref => return self.refs,
            Stage::Unref => return self.unrefs,
        };
        if leaf.in_bytes() { amount.bytes } else { amount.count }
    }
}

/// The first word of a leaf's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stage {
    Alloc,
    Free,
    Inherited,
    Live,
    Peak,
    Fail,
    Ref,
    Unref,
}

impl Stage {
    /// Whether its figures only ever grow.
    pub fn is_counter(self) -> bool {
        !matches!(self, Self::Inherited | Self::Live | Self::Peak)
    }

    /// Whether a sum over processes means anything.
    pub fn is_summable(self) -> bool {
        !matches!(self, Self::Inherited | Self::Peak)
    }
}

macro_rules! leaves {
    ($($number:literal $id:ident $name:literal $stage:ident $bytes:literal;)*) => {
        /// One figure of a resource: the end of a metric's name. Its number is a PMID's item.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum Leaf {
            $(#[doc = concat!("`", $name, "`")] $id = $number,)*
        }

        impl Leaf {
            /// Every leaf, by number.
            pub const ALL: [Self; [$($number),*].len()] = [$(Self::$id),*];

            /// Its name, such as `live.bytes`.
            pub fn name(self) -> &'static str {
                match self { $(Self::$id => $name,)* }
            }

            /// What it measures.
            pub fn stage(self) -> Stage {
                match self { $(Self::$id => Stage::$stage,)* }
            }

            /// Whether it is a size rather than a count.
            pub fn in_bytes(self) -> bool {
                match self { $(Self::$id => $bytes,)* }
            }
        }
    };
}

leaves! {
    0  AllocCount     "alloc.count"     Alloc     false;
    1  AllocBytes     "alloc.bytes"     Alloc     true;
    2  FreeCount      "free.count"      Free      false;
    3  FreeBytes      "free.bytes"      Free      true;
    4  InheritedCount "inherited.count" Inherited false;
    5  InheritedBytes "inherited.bytes" Inherited true;
    6  LiveCount      "live.count"      Live      false;
    7  LiveBytes      "live.bytes"      Live      true;
    8  PeakCount      "peak.count"      Peak      false;
    9  PeakBytes      "peak.bytes"      Peak      true;
    10 FailCount      "fail.count"      Fail      false;
    11 RefCount       "ref.count"       Ref       false;
    12 UnrefCount     "unref.count"     Unref     false;
}

/// Sizes as the program asked for them, before the allocator rounded them up.
/// What is older than the trace counts with its granted size.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Requested {
    pub alloc: u64,
    pub free: u64,
    pub live: u64,
    pub peak: u64,
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn live_is_inherited_plus_alloc_less_free_and_never_negative() {
        let mut counts = Counts {
            inherited: Amount { count: 2, bytes: 20 },
            alloc: Amount { count: 5, bytes: 50 },
            free: Amount { count: 3, bytes: 40 },
            ..Counts::default()
        };
        assert_eq!((counts.get(Leaf::LiveCount), counts.get(Leaf::LiveBytes)), (4, 30));
        assert!(!counts.is_negative());
        counts.free.bytes = 71;
        assert_eq!(counts.live(), Amount { count: 4, bytes: 0 });
        assert!(counts.is_negative());
    }
}
