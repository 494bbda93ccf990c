//! The format of one record in a ring.
//!
//! A record is a [`Tag`], a time stamp, an id, a size, the extra word of some kinds, the new frames
//! of its stack, and its arguments. An argument is one word with its type (bits 0 to 15) and the
//! lengths of its name (from bit 16) and value (from bit 32); then the bytes of the name and of the
//! value, each padded to whole words.
//!
//! Nearly all events fit in a [`Short`] record instead.
//!
//! The agent calls the encoder inside the traced program, so nothing here allocates or panics.

use resource::{Arg, Resource, Value};

use crate::layout::Word;

/// What a record says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// The extra word is the requested size.
    Acquire,
    Release,
    /// A release that takes its place now and may still fail. An `Outcome` for the id follows.
    Releasing,
    /// The size is 1 if the release happened.
    Outcome,
    /// The extra word is the first address that is gone.
    Trim,
    /// As `Trim`, in the middle of the range.
    Split,
    /// A reference was taken.
    Ref,
    /// A reference was dropped.
    Unref,
    /// The extra word is the error number.
    Fail,
    /// More arguments for a live id.
    Describe,
    /// The records that follow are of the thread that the id names, in the contexts of the size.
    Thread,
    /// The ring's last stack is from now on also known by the number that the id gives.
    CacheStack,
    /// Something that a scan must know. The function's number is a [`Hint`].
    Hint,
    /// The one argument is a [`crate::layout::PythonFunction`], which later frames may be in.
    Function,
}

/// What an agent tells a scan, under [`crate::rings::flags::SCAN`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hint {
    /// The block that holds the address in the id is not to be reported, nor what it leads to.
    Ignore,
    /// The range of the id and the size is a root, until it is removed as often as it was added.
    AddRoot,
    RemoveRoot,
    /// The process may end by a system call of its own. It waits for [`crate::rings::ExitPause::watched`].
    Watch,
    /// The process has paused at what was not its end, as when `daemon` cannot fork.
    Resume,
    /// The mapping that begins at the id is that of an allocator that is linked in, and is no root.
    AllocatorsMapping,
}

impl Hint {
    pub fn from_number(number: u16) -> Option<Self> {
        [
            Self::Ignore,
            Self::AddRoot,
            Self::RemoveRoot,
            Self::Watch,
            Self::Resume,
            Self::AllocatorsMapping,
        ]
        .get(usize::from(number))
        .copied()
    }
}

impl Kind {
    const ALL: [Self; 14] = [
        Self::Acquire,
        Self::Release,
        Self::Releasing,
        Self::Outcome,
        Self::Trim,
        Self::Split,
        Self::Ref,
        Self::Unref,
        Self::Fail,
        Self::Describe,
        Self::Thread,
        Self::CacheStack,
        Self::Hint,
        Self::Function,
    ];

    /// Whether its records have the extra word.
    #[inline(always)]
    pub fn has_extra(self) -> bool {
        matches!(self, Self::Acquire | Self::Trim | Self::Split | Self::Fail)
    }
}

/// The first word of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tag {
    /// What it says.
    pub kind: Kind,
    /// The resource's number.
    pub resource: u8,
    /// The function's number.
    pub function: u16,
    /// The words of the whole record.
    pub length: usize,
    pub stack: Stack,
}

/// The words that every record has.
pub const RECORD_HEAD: usize = 4;

/// One more than the highest number that a stack can be remembered by.
pub const CACHED_STACKS: usize = 4096;

/// What a record says of its stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Stack {
    /// It has none.
    None,
    /// It is a new last stack of the ring.
    Changed(Change),
    /// It is the one that is remembered by this number. The ring's last stack stays.
    Known(usize),
}

/// How a stack differs from the one before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Change {
    /// How many outer frames stay.
    pub kept: usize,
    /// How many frames follow in the record.
    pub added: usize,
    /// Whether frames are missing at the outer end.
    pub truncated: bool,
}

impl Tag {
    /// As a word.
    #[inline(always)]
    pub fn encode(self) -> u64 {
        let stack = match self.stack {
            Stack::None => 0,
            Stack::Changed(Change { kept, added, truncated }) => {
                1 << 4 | u64::from(truncated) << 5 | (kept as u64) << 44 | (added as u64) << 54
            }
            Stack::Known(number) => 1 << 6 | (number as u64) << 44,
        };
        self.kind as u64
            | u64::from(self.resource) << 8
            | u64::from(self.function) << 16
            | (self.length as u64) << 32
            | stack
    }

    /// From any word whose kind is known.
    #[inline(always)]
    pub fn decode(word: u64) -> Option<Self> {
        let change = Change {
            kept: (word >> 44) as usize & 0x3ff,
            added: (word >> 54) as usize,
            truncated: word >> 5 & 1 != 0,
        };
        Some(Self {
            kind: *Kind::ALL.get(word as usize & 15)?,
            resource: (word >> 8) as u8,
            function: (word >> 16) as u16,
            length: (word >> 32) as usize & 0xfff,
            stack: match (word >> 4 & 1, word >> 6 & 1) {
                (0, 0) => Stack::None,
                (0, _) => Stack::Known((word >> 44) as usize % CACHED_STACKS),
                _ => Stack::Changed(change),
            },
        })
    }
}

/// A heap block's acquisition or release in two words, which an agent of layout 1 never writes.
///
/// The first has, from its lowest bit: a kind of 14 or 15 in 4 bits, the function in 6, the stack in
/// 13, the size in 16 and the delay in 25. The second has the slack in 16 bits, and then the id.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Short {
    pub is_release: bool,
    pub function: u16,
    /// One more than the number of a [known](Stack::Known) stack, or 0 for none.
    pub stack: usize,
    pub size: u64,
    /// The size less the requested size.
    pub slack: u64,
    pub id: u64,
    /// Its stamp less that of the ring's previous record.
    pub delay: u64,
}

impl Short {
    pub const LENGTH: usize = 2;
    pub const MAX_DELAY: u64 = (1 << 25) - 1;
    const KIND: u64 = 14;

    /// Gives the words of a record with no delay one of up to [`Self::MAX_DELAY`].
    #[inline(always)]
    pub fn delayed([first, second]: [u64; Self::LENGTH], delay: u64) -> [u64; Self::LENGTH] {
        [first | delay << 39, second]
    }

    /// `None` if a field is too large.
    #[inline(always)]
    pub fn encode(self) -> Option<[u64; Self::LENGTH]> {
        let Self { is_release, function, stack, size, slack, id, delay } = self;
        let (function, stack) = (u64::from(function), stack as u64);
        let fits = function >> 6 | stack >> 13 | (size | slack) >> 16 | id >> 48 | delay >> 25 == 0;
        let kind = Self::KIND + u64::from(is_release);
        fits.then_some([
            kind | function << 4 | stack << 10 | size << 23 | delay << 39,
            id << 16 | slack,
        ])
    }

    /// The record at the start of `words`, if it is a short one.
    #[inline(always)]
    pub fn decode(words: &[CopiedWord]) -> Option<Self> {
        let words = words.first_chunk()?;
        (u64::from_ne_bytes(words[0]) & Self::KIND == Self::KIND).then(|| Self::of(words))
    }

    /// A record that is known to be short.
    #[inline(always)]
    pub fn of(&[first, second]: &[CopiedWord; Self::LENGTH]) -> Self {
        let (first, second) = (u64::from_ne_bytes(first), u64::from_ne_bytes(second));
        Self {
            is_release: first & 1 != 0,
            function: (first >> 4) as u16 & 0x3f,
            stack: (first >> 10) as usize & 0x1fff,
            size: first >> 23 & 0xffff,
            slack: second & 0xffff,
            id: second >> 16,
            delay: first >> 39,
        }
    }

    #[inline(always)]
    fn to_record(self, previous_stamp: u64) -> Record<'static> {
        let tag = Tag {
            kind: if self.is_release { Kind::Release } else { Kind::Acquire },
            resource: Resource::MEMORY.number(),
            function: self.function,
            length: Self::LENGTH,
            stack: self.stack.checked_sub(1).map_or(Stack::None, Stack::Known),
        };
        let extra = if self.is_release { 0 } else { self.size.wrapping_sub(self.slack) };
        let stamp = previous_stamp.wrapping_add(self.delay);
        Record { tag, stamp, id: self.id, size: self.size, extra, frames: &[], args: &[] }
    }
}

/// The types of an argument.
mod argument {
    /// A signed number.
    pub const INT: u64 = 0;
    /// Flags or an address.
    pub const HEX: u64 = 1;
    /// Any bytes.
    pub const TEXT: u64 = 2;
}

/// With these limits and the deepest stack, the longest record fits in a chunk.
pub const MAX_ARGS: usize = 8;
pub const MAX_NAME_BYTES: usize = 64;
pub const MAX_TEXT_BYTES: usize = 1024;

/// A word that a reader has copied out of the pool, in native byte order.
pub type CopiedWord = [u8; 8];

/// A record whose parts fit in the length that its tag states.
#[derive(Clone, Copy, Debug)]
pub struct Record<'a> {
    pub tag: Tag,
    pub stamp: u64,
    pub id: u64,
    pub size: u64,
    /// 0 unless [`Kind::has_extra`].
    pub extra: u64,
    /// Outermost first, each a [`crate::layout::Frame`].
    pub frames: &'a [CopiedWord],
    /// For [`decode_args`].
    pub args: &'a [CopiedWord],
}

impl<'a> Record<'a> {
    /// The record at the start of `words`, or `None` if that record is damaged or cut short.
    #[inline(always)]
    pub fn decode(words: &'a [CopiedWord], previous_stamp: u64) -> Option<Self> {
        if let Some(short) = Short::decode(words) {
            return Some(short.to_record(previous_stamp));
        }
        let value = u64::from_ne_bytes;
        let tag = Tag::decode(value(*words.first()?))?;
        let (&[_, stamp, id, size], mut rest) =
            words.get(..tag.length)?.split_first_chunk::<RECORD_HEAD>()?;
        let extra = if tag.kind.has_extra() { value(*rest.split_off_first()?) } else { 0 };
        let added = if let Stack::Changed(change) = tag.stack { change.added } else { 0 };
        let (frames, args) = rest.split_at_checked(added)?;
        let (stamp, id, size) = (value(stamp), value(id), value(size));
        Some(Self { tag, stamp, id, size, extra, frames, args })
    }

    /// The time stamp of the record at the start of `words`, with no check of the rest.
    #[inline(always)]
    pub fn peek_stamp(words: &[CopiedWord], previous_stamp: u64) -> Option<u64> {
        match Short::decode(words) {
            Some(short) => Some(previous_stamp.wrapping_add(short.delay)),
            None => words.get(1).copied().map(u64::from_ne_bytes),
        }
    }
}

/// Writes as much of the arguments as fits in `words`, and returns how many words all of them
/// need. So a call with no words measures them.
#[inline(never)]
pub fn encode_args(args: &[Arg<'_>], words: &[Word]) -> usize {
    let mut count = 0;
    let mut put = |value: u64| {
        words.get(count).inspect(|word| word.set(value));
        count += 1;
    };
    for arg in args.iter().take(MAX_ARGS) {
        let (kind, number, text) = match arg.value {
            Value::Int(number) => (argument::INT, number.to_ne_bytes(), None),
            Value::Hex(number) => (argument::HEX, number.to_ne_bytes(), None),
            Value::Text(text) => {
                (argument::TEXT, [0; 8], Some(text.get(..MAX_TEXT_BYTES).unwrap_or(text)))
            }
        };
        let name = arg.name.get(..MAX_NAME_BYTES).unwrap_or(arg.name);
        let value = text.unwrap_or(&number);
        put(kind | (name.len() as u64) << 16 | (value.len() as u64) << 32);
        for bytes in name.chunks(8).chain(value.chunks(8)) {
            let padded = core::array::from_fn(|index| bytes.get(index).copied().unwrap_or(0));
            put(u64::from_ne_bytes(padded));
        }
    }
    count
}

/// The arguments in [`Record::args`]. A damaged argument is `None`.
pub fn decode_args(mut words: &[CopiedWord]) -> impl Iterator<Item = Option<Arg<'_>>> {
    core::iter::from_fn(move || {
        let head = u64::from_ne_bytes(*words.split_off_first()?);
        Some(decode_arg(head, &mut words))
    })
}

fn decode_arg<'a>(head: u64, words: &mut &'a [CopiedWord]) -> Option<Arg<'a>> {
    let mut take =
        |length: usize| words.split_off(..length.div_ceil(8))?.as_flattened().get(..length);
    let (name, bytes) = (take(usize::from((head >> 16) as u16))?, take((head >> 32) as usize)?);
    let value = match head & 0xffff {
        argument::INT => Value::Int(i64::from_ne_bytes(bytes.try_into().ok()?)),
        argument::HEX => Value::Hex(u64::from_ne_bytes(bytes.try_into().ok()?)),
        _ => Value::Text(bytes),
    };
    Some(Arg { name, value })
}

#[cfg(test)]
mod tests {
    extern crate std;

    use std::vec::Vec;

    use super::*;

    fn encoded(args: &[Arg<'_>]) -> Vec<CopiedWord> {
        let words: Vec<_> = (0..encode_args(args, &[])).map(|_| Word::new()).collect();
        assert_eq!(encode_args(args, &words), words.len());
        words.iter().map(|word| word.get().to_ne_bytes()).collect()
    }

    fn decoded(words: &[CopiedWord]) -> Option<Vec<Arg<'_>>> {
        decode_args(words).collect()
    }

    #[test]
    fn arguments_of_every_padding_come_back() {
        let bytes = b"\0some\xffbytes of a name";
        for (name, text) in (0..=17).flat_map(|name| (0..=17).map(move |text| (name, text))) {
            let values = [Value::Int(-2), Value::Text(&bytes[..text]), Value::Hex(u64::MAX)];
            let args = values.map(|value| Arg { name: &bytes[..name], value });
            assert_eq!(decoded(&encoded(&args)).unwrap(), args);
        }
    }

    #[test]
    fn an_argument_has_the_words_that_released_agents_write() {
        let head = (2_u64 | 4 << 16 | 9 << 32).to_ne_bytes();
        let arg = Arg { name: b"path", value: Value::Text(b"/dev/null") };
        assert_eq!(encoded(&[arg]), [head, *b"path\0\0\0\0", *b"/dev/nul", *b"l\0\0\0\0\0\0\0"]);
    }

    #[test]
    fn arguments_are_cut_to_the_limits() {
        let long = Arg { name: &[b'n'; 65], value: Value::Text(&[b't'; 1025]) };
        let cut = Arg { name: &[b'n'; 64], value: Value::Text(&[b't'; 1024]) };
        assert_eq!(decoded(&encoded(&[long; 9])).unwrap(), [cut; 8]);
    }

    #[test]
    fn a_short_record_holds_each_field_up_to_its_limit() {
        let (size, id, delay) = (0xffff, (1 << 48) - 1, (1 << 25) - 1);
        let most = Short {
            is_release: false,
            function: 63,
            stack: CACHED_STACKS,
            size,
            slack: 0xfff0,
            id,
            delay,
        };
        let undelayed = Short { delay: 0, ..most }.encode().unwrap();
        assert_eq!(Some(Short::delayed(undelayed, Short::MAX_DELAY)), most.encode());
        let words = most.encode().unwrap().map(u64::to_ne_bytes);
        let Record { tag, stamp, extra, .. } = Record::decode(&words, 9).unwrap();
        assert_eq!(
            (Short::decode(&words), Record::peek_stamp(&words, 9)),
            (Some(most), Some(stamp))
        );
        assert_eq!((tag.kind, tag.stack), (Kind::Acquire, Stack::Known(CACHED_STACKS - 1)));
        assert_eq!((stamp, extra), (delay + 9, 15));
        assert!(Record::decode(&words[..1], 9).is_none());
        for beyond in [
            Short { function: 64, ..most },
            Short { size: size + 1, ..most },
            Short { slack: u64::MAX, ..most },
            Short { id: id + 1, ..most },
            Short { delay: delay + 1, ..most },
        ] {
            assert_eq!(beyond.encode(), None);
        }
    }

    #[test]
    fn a_record_comes_back_whole_or_not_at_all() {
        let args = [Arg::int("fd", 3)];
        let stack = Stack::Changed(Change { kept: 5, added: 2, truncated: true });
        let tag = Tag { kind: Kind::Acquire, resource: 7, function: 300, length: 10, stack };
        let mut words = [tag.encode(), 11, 12, 13, 14, 15, 16].map(u64::to_ne_bytes).to_vec();
        words.extend(encoded(&args));

        let record = Record::decode(&words, 5).unwrap();
        assert_eq!((record.tag, Record::peek_stamp(&words, 5)), (tag, Some(11)));
        assert_eq!([record.stamp, record.id, record.size, record.extra], [11, 12, 13, 14]);
        assert_eq!(record.frames, [15, 16].map(u64::to_ne_bytes));
        assert_eq!(decoded(record.args).unwrap(), args);
        assert!((0..10).all(|length| Record::decode(&words[..length], 5).is_none()));
        assert!((1..3).all(|length| decoded(&record.args[..length]).is_none()));
    }
}
