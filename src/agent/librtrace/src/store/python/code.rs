//! From a code object and an instruction to a function and a line.
//!
//! A new code object often gets the address of one that has just been freed, and so do its parts. So
//! what is cached is checked against their contents.

use core::sync::atomic::{Ordering::SeqCst, compiler_fence};

use cpython::layout::Chain;
use cpython::lines;
use ledger::hash::mix;
use ledger::layout::{Frame, PythonFunction};

use super::memory::{Memory, Seen, Span};
use crate::base::buffer::Buffer;

const CACHED_LINES: usize = 4096;
/// No text is likely to have these words, which would make a product zero.
const TEXT_SEEDS: [u64; 2] = [0xd134_2543_de82_ef95, 0xbf58_476d_1ce4_e5b9];
const CUT: &[u8] = b"...";

/// Room for the text of a [`PythonFunction`].
pub type FunctionBuffer = Buffer<{ PythonFunction::MAX_BYTES }>;

/// The characters of a string.
#[derive(Clone, Copy)]
struct Characters<'a> {
    bytes: &'a [u8],
    width: usize,
}

impl<'a> Characters<'a> {
    /// An instance of a subclass of `str` keeps its own elsewhere, and gives none.
    #[inline(always)]
    fn of(memory: &'a Memory, address: u64) -> Option<Self> {
        let layout = &memory.interpreter.layout;
        let head = memory.span(address, layout.text.ascii)?;
        let state = head.int(layout.text.state) as u32 >> (layout.text.width_bit % u32::BITS);
        let (width, is_inline, is_ascii) = ((state & 7) as usize, state & 8 != 0, state & 16 != 0);
        if !is_inline || ![1, 2, 4].contains(&width) {
            return Some(Self { bytes: &[], width: 1 });
        }
        let start = if is_ascii { layout.text.ascii } else { layout.text.other };
        let length = (head.word(layout.length) as usize).checked_mul(width)?;
        Some(Self { bytes: memory.span(address + start as u64, length)?.bytes(), width })
    }

    /// The bytes, if they need no encoding and are at most so many.
    #[inline(always)]
    fn as_plain(self, most: usize) -> Option<&'a [u8]> {
        // With no early end, the compiler takes many bytes at a time.
        let is_ascii = || self.bytes.iter().fold(true, |all, it| all & (1..128).contains(it));
        (self.width == 1 && self.bytes.len() <= most && is_ascii()).then_some(self.bytes)
    }

    /// As UTF-8, but for the surrogates by which Python keeps the other bytes of a file's name.
    fn encoded(self) -> impl Iterator<Item = u8> + Clone {
        let width = self.width.max(1);
        let characters = self.bytes.chunks_exact(width);
        let numbers =
            characters.map(|it| it.iter().rfold(0, |sum, &byte| sum << 8 | u32::from(byte)));
        numbers.flat_map(|number| {
            let mut bytes = [number as u8; 4];
            let length = match char::from_u32(number).filter(|_| number != 0) {
                None if (0xdc80..=0xdcff).contains(&number) => 1,
                character => character.unwrap_or('?').encode_utf8(&mut bytes).len(),
            };
            bytes.into_iter().take(length)
        })
    }
}

/// Writes the function of a code object. A long name loses its end, and a long path its start.
#[inline(never)]
pub fn function_of<'a>(
    memory: &Memory,
    code: Span<'_>,
    buffer: &'a mut FunctionBuffer,
) -> Option<PythonFunction<'a>> {
    let fields = &memory.interpreter.layout.code;
    let name = Characters::of(memory, code.word(fields.name))?;
    if let Some(name) = name.as_plain(PythonFunction::MAX_NAME_BYTES) {
        buffer.clear().extend([name.len() as u8 + 1]).text(name);
    } else {
        let name = name.encoded().take(PythonFunction::MAX_NAME_BYTES);
        buffer.clear().extend([name.clone().count() as u8 + 1]).extend(name);
    }
    let file = Characters::of(memory, code.word(fields.file))?;
    let room = PythonFunction::MAX_BYTES.saturating_sub(buffer.bytes().len());
    if let Some(file) = file.as_plain(room) {
        buffer.text(file);
    } else if let excess @ 1.. = file.encoded().count().saturating_sub(room) {
        buffer.text(CUT).extend(file.encoded().skip(excess + CUT.len()));
    } else {
        buffer.extend(file.encoded());
    }
    Some(PythonFunction(buffer.bytes()))
}

/// One product takes in two words. The last pair overlaps the one before it.
#[inline(always)]
fn hash_of(bytes: &[u8]) -> u64 {
    let add = |hash: u64, pair: u128| {
        let product = u128::from(hash ^ pair as u64) * (pair >> 64 ^ u128::from(TEXT_SEEDS[1]));
        product as u64 ^ (product >> 64) as u64
    };
    let short = || bytes.iter().fold(0, |pair, &byte| pair << 8 | u128::from(byte));
    let last = bytes.last_chunk().map_or_else(short, |&pair| u128::from_ne_bytes(pair));
    let pairs = bytes.as_chunks().0.iter().map(|&pair| u128::from_ne_bytes(pair));
    pairs.fold(add(mix(TEXT_SEEDS[0], bytes.len() as u64), last), add)
}

/// At most so many bytes of a code object's table of lines.
#[inline(always)]
fn line_table<'a>(memory: &'a Memory, code: Span<'_>, most: usize) -> Option<&'a [u8]> {
    let layout = &memory.interpreter.layout;
    let table = code.word(layout.code.line_table);
    let length = (memory.word(table, layout.length)? as usize).min(most);
    Some(memory.span(table.wrapping_add(layout.bytes as u64), length)?.bytes())
}

/// Python's own hash of a string, or else one of its characters.
#[inline(always)]
fn hash_of_text(memory: &Memory, address: u64) -> Option<u64> {
    match memory.word(address, memory.interpreter.layout.text.hash)? {
        u64::MAX => Characters::of(memory, address).map(|it| hash_of(it.bytes)),
        hash => Some(hash),
    }
}

/// The addresses and the hashes of the files that one walk has met. Python seldom has a hash of a file's
/// name, and neighbouring frames often share one.
#[derive(Default)]
struct Files([(u64, u64); 4]);

impl Files {
    #[inline(always)]
    fn hash(&mut self, memory: &Memory, address: u64) -> Option<u64> {
        let known = &mut self.0[mix(0, address) as usize % self.0.len()];
        if known.0 != address {
            *known = (address, hash_of_text(memory, address)?);
        }
        Some(known.1)
    }
}

/// A hash of a code object's name, its file, and so many bytes of its table of lines.
#[inline(always)]
fn contents(memory: &Memory, code: Span<'_>, read: usize, files: &mut Files) -> Option<u64> {
    let fields = &memory.interpreter.layout.code;
    let name = hash_of_text(memory, code.word(fields.name))?;
    let file = files.hash(memory, code.word(fields.file))?;
    Some(mix(mix(name, file.rotate_left(32)), hash_of(line_table(memory, code, read)?)))
}

/// The words of a code object that [`Lines`] tells it by.
pub type Fields = [Seen; 5];

pub fn fields_of(memory: &Memory, code: Span<'_>) -> Option<Fields> {
    let it = &memory.interpreter.layout.code;
    let version = if it.version == 0 { it.file } else { it.version };
    let seen = |offset| code.seen(offset);
    Some([
        seen(version)?,
        seen(it.first_line)?,
        seen(it.line_table)?,
        seen(it.name)?,
        seen(it.file)?,
    ])
}

#[derive(Clone, Copy)]
struct Line {
    /// A hash of the instruction's place, and of the code object's own fields.
    fields: u64,
    contents: u64,
    /// How much of the table of lines that covers.
    read: u32,
    /// The number of the last walk that came to it.
    walk: u32,
    frame: u64,
}

/// The lines that one thread has come to. All zeroes is none.
pub struct Lines {
    walk: u32,
    files: Files,
    lines: [Line; CACHED_LINES],
}

impl Lines {
    /// Gives the number of a new walk, which is one more than the last's.
    #[inline(always)]
    pub fn begin_walk(&mut self) -> u32 {
        (self.walk, self.files) = (self.walk.wrapping_add(1), Files::default());
        self.walk
    }

    /// Whether a walk came no earlier than the `first`.
    #[inline(always)]
    pub fn is_since(&self, walk: u32, first: u32) -> bool {
        self.walk.wrapping_sub(walk) <= self.walk.wrapping_sub(first)
    }

    /// The code object is known to have been the same `since` that walk.
    #[inline(always)]
    pub fn frame(
        &mut self,
        memory: &Memory,
        code: Span<'_>,
        offset: usize,
        since: u32,
    ) -> Option<Frame> {
        let layout = &memory.interpreter.layout.code;
        let version = if layout.version == 0 { 0 } else { code.int(layout.version) as u32 };
        let place = mix(code.address, (offset as u64) << 48);
        let numbers = u64::from(version) << 32 | u64::from(code.int(layout.first_line) as u32);
        let fields = mix(place ^ code.word(layout.line_table), numbers.rotate_left(16))
            ^ mix(code.word(layout.name), code.word(layout.file).rotate_left(32));
        let index = place as usize % CACHED_LINES;
        let is_recent = self.is_since(self.lines[index].walk, since);
        let line = &mut self.lines[index];
        if line.fields != fields || !is_recent && !line.holds(memory, code, &mut self.files)? {
            line.renew(memory, code, offset, fields, &mut self.files)?;
        }
        line.walk = self.walk;
        Some(Frame(line.frame))
    }
}

impl Line {
    /// Whether the code object has the contents that it had.
    #[inline(never)]
    fn holds(&self, memory: &Memory, code: Span<'_>, files: &mut Files) -> Option<bool> {
        Some(contents(memory, code, self.read as usize, files)? == self.contents)
    }

    #[cold]
    #[inline(never)]
    fn renew(
        &mut self,
        memory: &Memory,
        code: Span<'_>,
        offset: usize,
        fields: u64,
        files: &mut Files,
    ) -> Option<()> {
        let (layout, table) = (&memory.interpreter.layout, line_table(memory, code, usize::MAX)?);
        let lines::Place { lines, read } = match layout.chain {
            Chain::Objects => lines::in_pairs(table, offset),
            _ => lines::in_entries(table, offset),
        };
        let key = function_of(memory, code, &mut FunctionBuffer::new())?.key();
        let frame = Frame::python(key, code.int(layout.code.first_line).wrapping_add(lines)).0;
        let contents = contents(memory, code, read, files)?;
        // A signal handler may jump out of this, so the key is right only while the rest is.
        self.fields = 0;
        compiler_fence(SeqCst);
        *self = Self { fields: 0, contents, read: read as u32, walk: 0, frame };
        compiler_fence(SeqCst);
        self.fields = fields;
        Some(())
    }
}
