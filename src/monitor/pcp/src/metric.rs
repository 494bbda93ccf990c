//! Identifiers, descriptors and values of metrics.

use std::fmt;

/// A metric's identifier: a domain of 9 bits, a cluster of 12 and an item of 10.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[repr(transparent)]
pub struct Pmid(pub u32);

impl Pmid {
    /// Stands for a name that has no metric.
    pub const NULL: Self = Self(u32::MAX);

    /// The identifier with these parts, each cut to its width.
    pub const fn new(domain: u32, cluster: u32, item: u32) -> Self {
        Self((domain & 0x1ff) << 22 | (cluster & 0xfff) << 10 | item & 0x3ff)
    }

    /// The number of its PMDA.
    pub const fn domain(self) -> u32 {
        self.0 >> 22 & 0x1ff
    }

    /// Its group within the PMDA.
    pub const fn cluster(self) -> u32 {
        self.0 >> 10 & 0xfff
    }

    /// Its number within the cluster.
    pub const fn item(self) -> u32 {
        self.0 & 0x3ff
    }
}

impl fmt::Display for Pmid {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}.{}", self.domain(), self.cluster(), self.item())
    }
}

/// An instance domain's identifier: a domain of 9 bits and a serial number of 22.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct InDom(pub u32);

impl InDom {
    /// Of a metric that has one value and no instances.
    pub const NULL: Self = Self(u32::MAX);

    /// The identifier with these parts, each cut to its width.
    pub const fn new(domain: u32, serial: u32) -> Self {
        Self((domain & 0x1ff) << 22 | serial & 0x3f_ffff)
    }

    /// The number of its PMDA.
    pub const fn domain(self) -> u32 {
        self.0 >> 22 & 0x1ff
    }

    /// Its number within the PMDA.
    pub const fn serial(self) -> u32 {
        self.0 & 0x3f_ffff
    }
}

impl fmt::Display for InDom {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}.{}", self.domain(), self.serial())
    }
}

/// A member of an instance domain.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Instance {
    /// Its number, which values refer to.
    pub id: i32,
    /// Its name, unique up to the first space.
    pub name: String,
}

impl Instance {
    /// The id of the value of a metric that has no instances.
    pub const NONE: i32 = -1;
}

macro_rules! constants {
    ($(#[$doc:meta])* $name:ident($int:ty) { $($(#[$each:meta])* $id:ident = $value:expr,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(transparent)]
        pub struct $name(pub $int);

        impl $name {
            $($(#[$each])* pub const $id: Self = Self($value);)*
        }
    };
}

constants! {
    /// How a metric's values are stored.
    Type(i32) {
        /// 32 bits, signed.
        I32 = 0,
        /// 32 bits, unsigned.
        U32 = 1,
        /// 64 bits, signed.
        I64 = 2,
        /// 64 bits, unsigned.
        U64 = 3,
        /// Single precision.
        FLOAT = 4,
        /// Double precision.
        DOUBLE = 5,
        /// Text that ends in a NUL.
        STRING = 6,
    }
}

constants! {
    /// How a metric's values relate over time.
    Semantics(i32) {
        /// Only grows. Tools show its rate.
        COUNTER = 1,
        /// Holds at the time of the fetch.
        INSTANT = 3,
        /// Holds until it is seen to change.
        DISCRETE = 4,
    }
}

constants! {
    /// A metric's dimension and scale, packed as in `pmUnits`.
    Units(u32) {
        /// No dimension.
        NONE = 0,
        /// Events or things.
        COUNT = 1 << 20,
        BYTES = 1 << 28,
        /// Events or things in a second.
        COUNT_A_SECOND = 1 << 20 | 0xf << 24 | 3 << 12,
        /// Bytes in a second.
        BYTES_A_SECOND = 1 << 28 | 0xf << 24 | 3 << 12,
        MICROSECONDS = 1 << 24 | 1 << 12,
        SECONDS = 1 << 24 | 3 << 12,
    }
}

constants! {
    /// One of PCP's negative error codes.
    Code(i32) {
        /// No help text.
        TEXT = -12349,
        /// No such metric.
        PMID = -12358,
        /// No such instance domain.
        INDOM = -12359,
        /// No such instance.
        INST = -12360,
        /// A PDU could not be decoded.
        IPC = -12366,
        /// The archive has no more records.
        END_OF_ARCHIVE = -12370,
        /// The client may not do this.
        PERMISSION = -12387,
        /// The client has left.
        NOT_CONNECTED = -12391,
        /// The value cannot be stored.
        BAD_STORE = -12400,
    }
}

/// A metric's descriptor, laid out as `pmDesc`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Desc {
    /// The metric.
    pub pmid: Pmid,
    /// How its values are stored.
    pub kind: Type,
    /// Its instances.
    pub indom: InDom,
    /// How its values relate over time.
    pub semantics: Semantics,
    /// What it measures.
    pub units: Units,
}

/// A value that was fetched, or is to be stored.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// Of either signed type.
    Signed(i64),
    /// Of either unsigned type.
    Unsigned(u64),
    /// Of either floating-point type.
    Real(f64),
    /// A string, with what is not UTF-8 replaced.
    Text(String),
}
