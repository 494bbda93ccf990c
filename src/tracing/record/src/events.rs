//! From merged records to the events of a trace.

use ledger::layout::{Frame, PythonFunction};
use ledger::record::{Hint, Kind, Record, Short, Stack, decode_args};
use resource::{Arg, Function, Resource, Value};
use trace::{Event, HeapFormat, ImageId, Lane, Obstacle, Scan, StackId};

use crate::clock::Clock;
use crate::holdings::Holdings;
use crate::merge::{ShortWords, Sink};
use crate::stacks::{RingStack, Stacks};
use crate::writer::Writer;

/// Writes the events of one process image.
pub struct EventWriter<'a> {
    pub image: ImageId,
    /// If false, every event has the time 0.
    pub is_timed: bool,
    pub writer: &'a mut Writer,
    pub clock: &'a Clock,
    pub stacks: &'a mut Stacks,
    pub holdings: Option<&'a mut Holdings>,
    /// Set by a [`Hint::Watch`].
    pub wants_watch: &'a mut bool,
}

#[derive(Default)]
pub struct RingState {
    thread: u32,
    context: u32,
    stack: RingStack,
    /// Absent until the ring has named its thread.
    lane: Option<Lane>,
}

struct Shorts;

impl HeapFormat for Shorts {
    type Stored = ShortWords;

    #[inline(always)]
    fn read(words: &ShortWords) -> trace::HeapEvent {
        let Short { is_release, function, stack, size, slack, id, .. } = Short::of(words);
        let (function, size, slack) = (Function(function), size as u16, slack as u16);
        trace::HeapEvent { is_release, function, id, size, slack, stack }
    }
}

impl EventWriter<'_> {
    #[inline(always)]
    fn time_of(&self, stamp: u64) -> u64 {
        if self.is_timed { self.clock.time_of_stamp(stamp) } else { 0 }
    }

    /// Has the holdings follow a run of events, of which the first has this stamp.
    #[inline(never)]
    fn hold_shorts(&mut self, ring: &RingState, stamp: u64, shorts: &[ShortWords]) -> Option<()> {
        let mut stamp = stamp.wrapping_sub(Short::of(shorts.first()?).delay);
        let holdings = self.holdings.take()?;
        for batch in shorts.chunks(trace::WARMED_IDS) {
            holdings.expect(batch.iter().map(|words| Short::of(words).id));
            for short in batch.iter().map(Short::of) {
                stamp = stamp.wrapping_add(short.delay);
                let requested = short.size.wrapping_sub(short.slack);
                let event = Event {
                    image: self.image,
                    thread: ring.thread,
                    time: self.time_of(stamp),
                    resource: Resource::MEMORY,
                    function: Function(short.function),
                    context: ring.context,
                    kind: match short.is_release {
                        true => trace::Kind::Release,
                        false => trace::Kind::Acquire { requested },
                    },
                    id: short.id,
                    size: short.size,
                    stack: StackId::NONE,
                    args: &[],
                };
                holdings.apply(&event, || ring.stack.caller_by_short_number(short.stack));
            }
        }
        self.holdings = Some(holdings);
        Some(())
    }

    /// Makes a thread's start function a frame of the trace, so that it gets a name with the rest.
    #[cold]
    fn start_frame(&mut self, arg: &Arg) -> Option<Arg<'static>> {
        let Value::Text(text) = arg.value else { return None };
        let frame = self.stacks.frame_id(Frame::from_text(text)?, self.writer)?;
        Some(Arg::int(trace::START_FRAME, frame.0.into()))
    }

    #[inline(always)]
    fn stack_of(&mut self, record: &Record<'_>, ring: &mut RingStack) -> Option<StackId> {
        match record.tag.stack {
            Stack::None => Some(StackId::NONE),
            Stack::Known(number) => ring.cached(number),
            Stack::Changed(change) => {
                self.stacks.apply(ring, change.kept, change.truncated, record.frames, self.writer)
            }
        }
    }
}

impl Sink for EventWriter<'_> {
    type RingState = RingState;

    fn time_of_stamp(&self, stamp: u64) -> u64 {
        self.clock.time_of_stamp(stamp)
    }

    #[inline(always)]
    fn event(
        &mut self,
        ring: &mut RingState,
        record: &Record<'_>,
        kind: trace::Kind,
        args: &[Arg<'_>],
    ) -> Option<()> {
        let stack = self.stack_of(record, &mut ring.stack)?;
        let start;
        let args = match args {
            [arg] if record.tag.resource == Resource::THREAD.number() => {
                start = self.start_frame(arg);
                start.as_slice()
            }
            _ => args,
        };
        let event = Event {
            image: self.image,
            thread: ring.thread,
            time: self.time_of(record.stamp),
            resource: Resource::from_number(record.tag.resource)?,
            function: Function(record.tag.function),
            context: ring.context,
            kind,
            id: record.id,
            size: record.size,
            stack,
            args,
        };
        self.writer.event(&event);
        if let Some(holdings) = &mut self.holdings {
            holdings.apply(&event, || self.stacks.caller(stack));
        }
        Some(())
    }

    #[inline(always)]
    fn takes_shorts(&self, ring: &RingState) -> bool {
        ring.lane.is_some()
    }

    #[inline(always)]
    fn short_events(
        &mut self,
        ring: &mut RingState,
        stamp: u64,
        shorts: &[ShortWords],
    ) -> Option<()> {
        let time = self.time_of(stamp);
        if self.holdings.is_some() {
            self.hold_shorts(ring, stamp, shorts)?;
        }
        self.writer.heap_events::<Shorts>(
            ring.lane.as_mut()?,
            time,
            ring.stack.by_short_number(),
            shorts,
        )
    }

    fn other_record(&mut self, ring: &mut RingState, record: &Record<'_>) -> Option<()> {
        match record.tag.kind {
            Kind::Thread => {
                (ring.thread, ring.context) = (record.id as u32, record.size as u32);
                ring.lane = Some(Lane::new(self.image, ring.thread, ring.context));
            }
            Kind::CacheStack => ring.stack.cache(record.id, self.stacks),
            Kind::Function => match decode_args(record.args).next()??.value {
                Value::Text(text) => self.stacks.add_function(PythonFunction(text)),
                _ => return None,
            },
            Kind::Hint => {
                let (hint, time) = (
                    Hint::from_number(record.tag.function)?,
                    self.clock.time_of_stamp(record.stamp),
                );
                if hint == Hint::Resume {
                    self.writer.scan(
                        self.image,
                        time,
                        Scan { obstacle: Some(Obstacle::Gone), nanoseconds: 0 },
                        &[],
                    );
                }
                *self.wants_watch |= hint == Hint::Watch;
                let range = record.id..record.id.saturating_add(record.size);
                self.holdings
                    .iter_mut()
                    .for_each(|holdings| holdings.take_hint(hint, range.clone(), time));
            }
            _ => {}
        }
        // The ring's next stack is a change to this record's, even though this is no event.
        self.stack_of(record, &mut ring.stack).map(drop)
    }
}
