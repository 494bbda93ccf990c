//! Acquisitions and releases that follow each other in one thread, as nearly all events do.
//!
//! What they share is stated once. That leaves a third of the bytes to pass between two threads of a
//! reader, and lets a sink look that part up once.

use resource::{Function, Resource};

use crate::{Event, ImageId, Kind, StackId};

/// What the events of a series have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Head {
    pub image: ImageId,
    pub thread: u32,
    pub context: u32,
    pub resource: Resource,
    pub time: u64,
}

/// The rest of one of them. It has no arguments.
#[derive(Clone, Copy, Debug)]
pub struct Member {
    pub id: u64,
    pub size: u32,
    pub requested: u32,
    pub stack: StackId,
    pub function: Function,
    pub is_release: bool,
}

/// One or more events.
#[derive(Clone, Copy, Debug)]
pub struct Series<'a> {
    pub head: Head,
    pub members: &'a [Member],
}

impl<'a> Series<'a> {
    #[inline(always)]
    pub fn events(self) -> impl Iterator<Item = Event<'static>> + use<'a> {
        let Head { image, thread, context, resource, time } = self.head;
        self.members.iter().map(
            move |&Member { id, size, stack, function, is_release, requested }| {
                let requested = requested.into();
                let kind = if is_release { Kind::Release } else { Kind::Acquire { requested } };
                let plain = Event::new(image, resource, kind, id, size.into());
                Event { thread, context, time, function, stack, ..plain }
            },
        )
    }
}
