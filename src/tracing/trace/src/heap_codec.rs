//! The encoder's fast path, for the heap's events that make up nearly all of a trace.
//!
//! It writes the same bytes as [`Encoder::event`]. Each thread keeps the numbers of its forms in a
//! [`Lane`], and the columns gather in small arrays, which need no test for room.

use resource::{Function, Resource};

use crate::chunk::{Chunk, Column};
use crate::event_codec::Encoder;
use crate::id_codec::{ALIGNMENT_BITS, encode_unaligned};
use crate::wire::{pack, pack_small};
use crate::{Event, ImageId, Kind, StackId};

/// An acquisition or a release of a small heap block, with no arguments.
#[derive(Clone, Copy, Debug)]
pub struct HeapEvent {
    pub is_release: bool,
    pub function: Function,
    pub id: u64,
    pub size: u16,
    /// The size less the requested size.
    pub slack: u16,
    /// An index in the caller's list of stacks.
    pub stack: usize,
}

/// How a caller stores such events. The encoder reads them in place.
pub trait HeapFormat {
    type Stored;

    fn read(stored: &Self::Stored) -> HeapEvent;
}

/// Events of functions with higher numbers take the slow path.
const FUNCTIONS: usize = 64;
const KEYS: usize = FUNCTIONS << 3;

#[inline(always)]
fn is_aligned(event: HeapEvent) -> bool {
    event.id.trailing_zeros() >= ALIGNMENT_BITS
}

/// All that decides the form of an event within a lane, if its size is a multiple of 8.
#[inline(always)]
fn key(function: Function, is_release: bool, has_stack: bool, is_aligned: bool) -> usize {
    usize::from(function.0) * 8
        + usize::from(is_release) * 4
        + usize::from(has_stack) * 2
        + usize::from(is_aligned)
}

/// Only a closure that is an argument can have an attribute.
#[inline(always)]
fn inlined<F: FnMut(bool, bool, bool) -> Option<()>>(closure: F) -> F {
    closure
}

/// One thread, in one set of contexts. It serves one writer.
#[derive(Default)]
pub struct Lane {
    image: ImageId,
    thread: u32,
    context: u32,
    /// The [`Encoder::epoch`] that `forms` is for.
    epoch: u64,
    /// By key, one more than the number of a form, or 0.
    forms: Vec<u8>,
}

impl Lane {
    pub fn new(image: ImageId, thread: u32, context: u32) -> Self {
        Self { image, thread, context, ..Self::default() }
    }

    /// The whole of one of its events.
    pub(crate) fn event(&self, event: HeapEvent, time: u64, stack: StackId) -> Event<'static> {
        let size = u64::from(event.size);
        let requested = size.wrapping_sub(event.slack.into());
        let kind = if event.is_release { Kind::Release } else { Kind::Acquire { requested } };
        let (thread, context, function) = (self.thread, self.context, event.function);
        let plain = Event::new(self.image, Resource::MEMORY, kind, event.id, size);
        Event { thread, context, time, function, stack, ..plain }
    }

    /// Remembers the form of the event that the encoder took last.
    pub(crate) fn learn(&mut self, event: HeapEvent, stack: StackId, encoder: &Encoder) {
        if self.epoch != encoder.epoch {
            self.forms.clear();
            self.epoch = encoder.epoch;
        }
        self.forms.resize(KEYS, 0);
        let key = key(event.function, event.is_release, stack != StackId::NONE, is_aligned(event));
        if let Some(form) = self.forms.get_mut(key).filter(|_| event.size.is_multiple_of(8)) {
            *form = encoder.last_form + 1;
        }
    }
}

/// How many events may gather.
const BATCH: usize = 400;
/// Enough for that many numbers of the longest kind.
const BYTES: usize = 4096;
const COLUMNS: [Column; 6] = [
    Column::Ops,
    Column::Sizes,
    Column::Slack,
    Column::AcquiredIds,
    Column::OtherIds,
    Column::Stacks,
];

/// The end of a column, which is not in the chunk yet.
struct Tail {
    length: usize,
    bytes: [u8; BYTES + 16],
}

impl Tail {
    #[inline(always)]
    fn byte(&mut self, byte: u8) {
        let length = self.length % BYTES;
        (self.bytes[length], self.length) = (byte, length + 1);
    }

    #[inline(always)]
    fn number(&mut self, value: u64) {
        let Some((word, used)) = pack_small(value) else { return self.large_number(value) };
        let length = self.length % BYTES;
        self.bytes[length..][..word.len()].copy_from_slice(&word);
        self.length = length + used;
    }

    #[inline(always)]
    fn short_number(&mut self, value: u16) {
        if value < 128 { self.byte((value << 1 | 1) as u8) } else { self.number(value.into()) }
    }

    #[cold]
    #[inline(never)]
    fn large_number(&mut self, value: u64) {
        let (bytes, used) = pack(value);
        self.bytes[self.length..][..bytes.len()].copy_from_slice(&bytes);
        self.length += used;
    }
}

/// The tail of each of [`COLUMNS`].
pub struct Batch(Box<[Tail; COLUMNS.len()]>);

impl Default for Batch {
    fn default() -> Self {
        Self(Box::new(COLUMNS.map(|_| Tail { length: 0, bytes: [0; BYTES + 16] })))
    }
}

impl Batch {
    pub fn events(&self) -> usize {
        self.0[0].length
    }

    /// Takes events at the encoder's current time, and tells how many. It stops when it is full, and
    /// at an event that must take the slow path.
    #[inline(never)]
    pub fn fill<F: HeapFormat>(
        &mut self,
        encoder: &mut Encoder,
        lane: &Lane,
        stacks: &[StackId],
        events: &[F::Stored],
    ) -> usize {
        let Some(forms) = lane.forms.first_chunk::<KEYS>().filter(|_| lane.epoch == encoder.epoch)
        else {
            return 0;
        };
        let before = self.events();
        let (classes, unaligned_id) = encoder.ids(lane.thread);
        let [ops, sizes, slack, acquired, others, stack_ids] = &mut *self.0;
        for event in events.iter().take(BATCH - before).map(F::read) {
            let Some(&stack) = stacks.get(event.stack) else { break };
            // The usual two are taken as constants, which spares each the tests of the others.
            let mut take = inlined(
                #[inline(always)]
                |is_release, has_stack, is_aligned| {
                    let key = key(event.function, is_release, has_stack, is_aligned);
                    let form =
                        forms.get(key)?.checked_sub(1).filter(|_| event.size.is_multiple_of(8))?;
                    ops.byte(form);
                    if has_stack {
                        stack_ids.number(stack.0.into());
                    }
                    sizes.short_number(event.size / 8);
                    let code = match is_aligned {
                        true => classes.get(event.size.into()).encode(event.id, !is_release),
                        false => encode_unaligned(event.id, unaligned_id),
                    };
                    if is_release {
                        others.number(code);
                    } else {
                        acquired.number(code);
                        slack.short_number(event.slack);
                    }
                    Some(())
                },
            );
            let taken = match (event.is_release, stack != StackId::NONE, is_aligned(event)) {
                (true, false, true) => take(true, false, true),
                (false, true, true) => take(false, true, true),
                (is_release, has_stack, is_aligned) => take(is_release, has_stack, is_aligned),
            };
            if taken.is_none() {
                break;
            }
        }
        self.events() - before
    }

    /// Moves its events into the chunk.
    #[inline(always)]
    pub fn drain(&mut self, chunk: &mut Chunk) {
        if self.events() != 0 {
            chunk.events += self.events() as u64;
            for (column, tail) in COLUMNS.into_iter().zip(&mut *self.0) {
                chunk[column].extend_from_slice(&tail.bytes[..std::mem::take(&mut tail.length)]);
            }
        }
    }
}

const _: () = assert!(BATCH * 9 <= BYTES);
