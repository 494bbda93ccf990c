//! What is remembered of a live resource.

use resource::{Arg, Function, Resource, Value};
use trace::{Catalog, Event, ImageId, StackId, Verdict};

use crate::Weight;

/// A site's number. A replay gives them out from 0, in the order of first use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct SiteId(pub u32);

impl SiteId {
    /// Its place in [`Replayed::sites`](crate::Replayed::sites).
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// Where acquisitions come from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Site {
    pub image: ImageId,
    pub resource: Resource,
    pub function: Function,
    pub stack: StackId,
}

impl Site {
    pub(crate) fn of(&Event { image, resource, function, stack, .. }: &Event) -> Self {
        Self { image, resource, function, stack }
    }

    /// Whether its figures come from samples.
    pub fn is_estimated(self, catalog: &Catalog) -> bool {
        catalog.is_snapshot() && self.resource.is_sampled()
    }
}

/// One acquired resource of any type.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Block {
    /// Its granted size.
    pub size: u64,
    /// Its requested size.
    pub requested: u64,
    /// When it was acquired.
    pub time: u64,
    /// The place of its acquisition among all the events of the trace, from 1.
    pub sequence: u64,
    /// Where it was acquired.
    pub site: SiteId,
    /// By which thread.
    pub thread: u32,
    /// In which contexts.
    pub context: u32,
    /// What a scan found of it, if it was live in one.
    pub verdict: Option<Verdict>,
}

impl Block {
    /// One object of its size.
    pub fn weight(&self) -> Weight {
        Weight { count: 1, bytes: self.size, requested: self.requested }
    }

    /// Whether a scan found it lost, directly or through other blocks.
    pub(crate) fn is_lost(&self) -> bool {
        matches!(self.verdict, Some(Verdict::Direct | Verdict::Indirect))
    }

    /// What remains before and after the `length` bytes at `offset`, if those are taken out.
    pub(crate) fn around(&self, offset: u64, length: u64) -> [Option<Self>; 2] {
        let end = offset.saturating_add(length);
        let front =
            Self { size: self.size.min(offset), requested: self.requested.min(offset), ..*self };
        let (size, requested) = (self.size.saturating_sub(end), self.requested.saturating_sub(end));
        [front, Self { size, requested, ..*self }].map(|part| (part.size > 0).then_some(part))
    }
}

/// An argument of a call, kept beyond its event.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Argument {
    /// The parameter's name.
    pub name: Vec<u8>,
    pub value: ArgumentValue,
}

/// An owned [`Value`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum ArgumentValue {
    Int(i64),
    Hex(u64),
    Text(Vec<u8>),
}

impl Argument {
    pub fn as_arg(&self) -> Arg<'_> {
        let value = match &self.value {
            ArgumentValue::Int(value) => Value::Int(*value),
            ArgumentValue::Hex(value) => Value::Hex(*value),
            ArgumentValue::Text(value) => Value::Text(value),
        };
        Arg { name: &self.name, value }
    }
}

impl From<&Arg<'_>> for Argument {
    fn from(arg: &Arg) -> Self {
        let value = match arg.value {
            Value::Int(value) => ArgumentValue::Int(value),
            Value::Hex(value) => ArgumentValue::Hex(value),
            Value::Text(value) => ArgumentValue::Text(value.into()),
        };
        Self { name: arg.name.into(), value }
    }
}
