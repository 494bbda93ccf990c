//! Events as columns. Each chunk starts from a clean state, so it can be decoded alone.
//!
//! What rarely changes between events is their *form*. It is written once, and then costs each
//! event one byte of the ops column.

use resource::{Arg, Value};

use crate::chunk::{Chunk, Column};
use crate::id_codec::{ALIGNMENT_BITS, Classes, ThreadClasses, encode_unaligned};
use crate::note::Note;
use crate::wire::{Cursor, Put, unzigzag, zigzag};
use crate::{Damage, Event, ImageId, Kind, StackId};

/// An op below this is an event of the form with that number.
pub const MAX_FORMS: usize = 250;
pub const OP_FORM: u8 = 255;
pub const OP_TIME: u8 = 254;
pub const OP_NOTE: u8 = 253;

pub const KIND: u8 = 7;
pub const ACQUIRE: u8 = 0;
pub const RELEASE: u8 = 1;
pub const REF: u8 = 2;
pub const UNREF: u8 = 3;
pub const FAIL: u8 = 4;
pub const TRIM: u8 = 5;
pub const SPLIT: u8 = 6;
pub const DESCRIBE: u8 = 7;
pub const HAS_STACK: u8 = 8;
pub const HAS_ARGS: u8 = 16;
pub const ALIGNED_ID: u8 = 32;
/// The size is a multiple of 8, and is stored divided by it.
pub const ROUND_SIZE: u8 = 64;

pub fn size_shift(flags: u8) -> u32 {
    if flags & ROUND_SIZE != 0 { 3 } else { 0 }
}

/// A form packed into two words, which compare faster than its fields.
type Key = [u64; 2];
const SLOTS: usize = 1024;
/// No form has all its flags set.
const VACANT: Key = [u64::MAX; 2];

pub struct Encoder {
    /// A cache from forms to their numbers, with open addressing.
    slots: Box<[(Key, u8); SLOTS]>,
    forms: usize,
    /// Changes whenever the forms start afresh.
    pub epoch: u64,
    /// The number of the last event's form.
    pub last_form: u8,
    classes: Classes,
    time_step: u64,
    /// The current time, rounded down to a step.
    time: u64,
    unaligned_id: u64,
}

impl Encoder {
    pub fn new(time_step: u32) -> Self {
        Self {
            slots: Box::new([(VACANT, 0); SLOTS]),
            forms: 0,
            epoch: 0,
            last_form: 0,
            classes: Classes::default(),
            time_step: time_step.max(1).into(),
            time: 0,
            unaligned_id: 0,
        }
    }

    /// Starts a chunk.
    pub fn restart(&mut self) {
        *self = Self { epoch: self.epoch + 1, ..Self::new(self.time_step as u32) };
    }

    /// Whether an event at this time needs no change of the current one.
    #[inline(always)]
    pub fn is_now(&self, time: u64) -> bool {
        time.wrapping_sub(self.time) < self.time_step && time >= self.time
    }

    pub fn note(&mut self, image: ImageId, time: u64, note: &Note, chunk: &mut Chunk) {
        chunk[Column::Ops].push(OP_NOTE);
        note.encode(image, time, &mut chunk[Column::Notes]);
    }

    #[inline(always)]
    pub fn event(&mut self, event: &Event, chunk: &mut Chunk) {
        if !self.is_now(event.time) {
            self.set_time(event.time, chunk);
        }
        let kind = match event.kind {
            Kind::Acquire { .. } => ACQUIRE,
            Kind::Release => RELEASE,
            Kind::Ref => REF,
            Kind::Unref => UNREF,
            Kind::Describe => DESCRIBE,
            Kind::Fail { .. } => FAIL,
            Kind::Trim { splits, .. } => TRIM + u8::from(splits),
        };
        let flag = |flag: u8, is_set: bool| flag * u8::from(is_set);
        let flags = kind
            | flag(HAS_STACK, event.stack != StackId::NONE)
            | flag(HAS_ARGS, !event.args.is_empty())
            | flag(ALIGNED_ID, event.id.trailing_zeros() >= ALIGNMENT_BITS)
            | flag(ROUND_SIZE, event.size.is_multiple_of(8));
        let form = self.form(event, flags, chunk);
        (self.last_form, chunk.events) = (form, chunk.events + 1);
        chunk[Column::Ops].push(form);
        chunk[Column::Sizes].short_number(event.size >> size_shift(flags));

        let (classes, unaligned_id) = self.ids(event.thread);
        let mut code = |acquires| match flags & ALIGNED_ID {
            0 => encode_unaligned(event.id, unaligned_id),
            _ => classes.get(event.size).encode(event.id, acquires),
        };
        if let Kind::Acquire { requested } = event.kind {
            chunk[Column::AcquiredIds].number(code(true));
            chunk[Column::Slack].short_number(event.size.wrapping_sub(requested));
        } else {
            chunk[Column::OtherIds].number(code(false));
        }
        match event.kind {
            Kind::Fail { errno } => chunk[Column::Details].number(errno.cast_unsigned()),
            Kind::Trim { address, .. } => {
                chunk[Column::Details].number(address.wrapping_sub(event.id))
            }
            Kind::Acquire { .. } | Kind::Release | Kind::Ref | Kind::Unref | Kind::Describe => {}
        }
        if flags & HAS_STACK != 0 {
            chunk[Column::Stacks].number(event.stack.0);
        }
        if flags & HAS_ARGS != 0 {
            encode_args(event.args, &mut chunk[Column::Details]);
        }
    }

    /// What the codes of a thread's ids depend on: its classes, and the last id that was not aligned.
    #[inline(always)]
    pub fn ids(&mut self, thread: u32) -> (&mut ThreadClasses, &mut u64) {
        (self.classes.of(thread), &mut self.unaligned_id)
    }

    #[cold]
    fn set_time(&mut self, time: u64, chunk: &mut Chunk) {
        let (from, to) = (self.time / self.time_step, time / self.time_step);
        self.time = to * self.time_step;
        chunk.latest = chunk.latest.max(self.time);
        chunk[Column::Ops].push(OP_TIME);
        chunk[Column::Times].number(zigzag(to.wrapping_sub(from)));
    }

    #[inline(always)]
    fn form(&mut self, event: &Event, flags: u8, chunk: &mut Chunk) -> u8 {
        let what = u64::from(event.function.0) << 16 | u64::from(event.resource.number()) << 8;
        let key = [
            u64::from(event.image.0) << 32 | u64::from(event.thread),
            u64::from(event.context) << 32 | what | u64::from(flags),
        ];
        let hash = (key[0].rotate_left(24) ^ key[1]).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let home = (hash >> (64 - SLOTS.ilog2())) as usize;
        match self.slots[home] {
            (known, number) if known[0] == key[0] && known[1] == key[1] => number,
            _ => self.displaced_or_new_form(key[0], key[1], home, chunk),
        }
    }

    #[inline(never)]
    fn displaced_or_new_form(&mut self, who: u64, what: u64, home: usize, chunk: &mut Chunk) -> u8 {
        let mut at = home;
        while self.slots[at].0 != VACANT {
            if self.slots[at].0 == [who, what] {
                return self.slots[at].1;
            }
            at = (at + 1) % SLOTS;
        }
        if self.forms == MAX_FORMS {
            self.slots.fill((VACANT, 0));
            (self.forms, self.epoch, at) = (0, self.epoch + 1, home);
        }
        self.slots[at] = ([who, what], self.forms as u8);
        self.forms += 1;
        chunk[Column::Ops].push(OP_FORM);
        let (image, thread, context) = (who >> 32, who & 0xffff_ffff, what >> 32);
        let (function, resource, flags) = (what >> 16 & 0xffff, what >> 8 & 0xff, what & 0xff);
        for field in [image, thread, context, function, resource, flags] {
            chunk[Column::Details].number(field);
        }
        self.slots[at].1
    }
}

#[cold]
pub fn encode_args(args: &[Arg], out: &mut Vec<u8>) {
    let kept = &args[..args.len().min(Event::MAX_ARGS)];
    out.number(kept.len() as u64);
    for arg in kept {
        out.text(arg.name);
        match arg.value {
            Value::Int(value) => {
                out.number(0_u8);
                out.number(zigzag(value.cast_unsigned()));
            }
            Value::Hex(value) => {
                out.number(1_u8);
                out.number(value);
            }
            Value::Text(value) => {
                out.number(2_u8);
                out.text(value);
            }
        }
    }
}

pub fn decode_arg<'a>(details: &mut Cursor<'a>) -> Result<Arg<'a>, Damage> {
    let name = details.text()?;
    let value = match details.number()? {
        0 => Value::Int(unzigzag(details.number()?).cast_signed()),
        1 => Value::Hex(details.number()?),
        2 => Value::Text(details.text()?),
        _ => return Err(Damage::Value),
    };
    Ok(Arg { name, value })
}
