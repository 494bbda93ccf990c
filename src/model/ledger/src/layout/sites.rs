//! A ledger's call sites, with their frames and examples.

use core::ops::Range;

use resource::{Function, Resource};

use super::LIBRARIES;
use super::python::PythonFunction;
use super::words::{Pair, Text, Word};

/// What a [`Frame`] is an address in.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub enum FrameKind {
    /// Machine code of a program or a library.
    #[default]
    Native = 0,
    /// A function of an interpreter's.
    Python = 1,
    /// Machine code that was generated at run time. The agent gives it as native code in no library.
    Jit = 2,
}

impl FrameKind {
    /// `None` for a kind that a later version has added.
    #[inline(always)]
    pub fn from_number(number: u64) -> Option<Self> {
        [Self::Native, Self::Python, Self::Jit].get(number as usize).copied()
    }

    pub fn name(self) -> &'static str {
        ["native", "python", "jit"][self as usize]
    }
}

/// A place in the code, in one word: 48 bits of address, 12 for one more than the library's
/// number, 3 of [`FrameKind`], and [`Self::OWN`]. A Python frame has its function's key and its
/// line in place of the first two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame(pub u64);

impl Frame {
    const ADDRESS_BITS: u32 = 48;
    const KIND_SHIFT: u32 = 60;
    const LINE_BITS: u32 = Self::KIND_SHIFT - PythonFunction::KEY_BITS;
    /// Marks a frame of one of rtrace's own libraries.
    pub const OWN: u64 = 1 << 63;

    /// Whether it is rtrace's own, and so to be left out of stacks.
    #[inline(always)]
    pub fn is_own(self) -> bool {
        self.0 & Self::OWN != 0
    }

    /// An address in the file of the library with this number, or else in memory.
    #[inline(always)]
    pub fn new(library: Option<usize>, address: u64) -> Self {
        let number = library.map_or(0, |library| library as u64 + 1);
        Self(number << Self::ADDRESS_BITS | Self(address).address())
    }

    /// A line of the function with this [key](PythonFunction::key). One that does not fit is 0.
    pub fn python(key: u64, line: i32) -> Self {
        let line = u64::try_from(line).ok().filter(|line| line >> Self::LINE_BITS == 0);
        Self(
            (FrameKind::Python as u64) << Self::KIND_SHIFT
                | key << Self::LINE_BITS
                | line.unwrap_or(0),
        )
    }

    /// The key and the line of a Python frame.
    #[inline(always)]
    pub fn python_line(self) -> Option<(u64, u32)> {
        let key = (self.0 >> Self::LINE_BITS) % (1 << PythonFunction::KEY_BITS);
        let line = (self.0 % (1 << Self::LINE_BITS)) as u32;
        (self.0 >> Self::KIND_SHIFT == FrameKind::Python as u64).then_some((key, line))
    }

    /// As the text of an argument. Only a reader can find the name of a thread's start function.
    pub fn to_text(self) -> [u8; 16] {
        let mut digits = crate::name::digits(self.0, 16);
        core::array::from_fn(|_| digits.next().unwrap_or_default())
    }

    pub fn from_text(text: &[u8]) -> Option<Self> {
        u64::from_str_radix(str::from_utf8(text).ok()?, 16).ok().map(Self)
    }

    /// `None` for a kind that a later agent has added.
    pub fn kind(self) -> Option<FrameKind> {
        FrameKind::from_number(self.0 >> Self::KIND_SHIFT & 7)
    }

    /// The index in [`super::LedgerMemory::libraries`].
    #[inline(always)]
    pub fn library(self) -> Option<usize> {
        let number = ((self.0 & !Self::OWN) >> Self::ADDRESS_BITS) as usize;
        number.checked_sub(1).filter(|_| number >> (Self::KIND_SHIFT - Self::ADDRESS_BITS) == 0)
    }

    /// An address inside the call instruction.
    #[inline(always)]
    pub fn address(self) -> u64 {
        self.0 & ((1 << Self::ADDRESS_BITS) - 1)
    }
}

/// Whether a library's frames are rtrace's own, which stacks leave out.
pub fn is_own_library(path: &[u8]) -> bool {
    let name = path.rsplit(|&byte| byte == b'/').next().unwrap_or_default();
    name.starts_with(b"librtrace") || path.starts_with(resource::env::ATTACHED_PATH.as_bytes())
}

/// The totals of one resource at one stack. Counts are in units of 1/[`super::COUNT_SCALE`].
#[repr(C)]
pub struct Site {
    /// What is live, inherited or not.
    pub live: Pair,
    /// What this process image has acquired.
    pub alloc: Pair,
    /// Tells it from other sites, and is the same in every run of the same code. It is 0 while the
    /// entry is vacant: a site that holds nothing can give its entry to another.
    pub hash: Word,
    /// A [`Source`].
    pub source: Word,
    /// A [`FrameRun`], or 0 for the site that takes a resource's overflow.
    pub stack: Word,
    /// Holds [`Self::example_index`]. The other bits are the agent's, and change with the example.
    pub example: Word,
}

impl Site {
    /// The index of the example that a site shows, given that word.
    #[inline]
    pub fn example_index(word: u64) -> Option<usize> {
        usize::from(word as u16).checked_sub(1)
    }
}

/// What a site acquires, and by which wrapped function.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source {
    pub resource: Resource,
    pub function: Function,
}

impl Source {
    pub fn encode(self) -> u64 {
        u64::from(self.resource.number()) | u64::from(self.function.0) << 16
    }

    /// `None` for a resource that the table lacks.
    pub fn decode(word: u64) -> Option<Self> {
        let resource = Resource::from_number(word as u8)?;
        Some(Self { resource, function: Function((word >> 16) as u16) })
    }
}

/// Where a site's stack lies in [`super::LedgerMemory::frames`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FrameRun {
    pub first: u32,
    pub depth: u16,
    /// Whether outer frames are missing. An empty stack counts as truncated, so no run is 0.
    pub truncated: bool,
}

impl FrameRun {
    pub fn new(frames: Range<usize>, truncated: bool) -> Self {
        let truncated = truncated || frames.is_empty();
        Self { first: frames.start as u32, depth: frames.len() as u16, truncated }
    }

    /// The indexes of its frames.
    pub fn frames(self) -> Range<usize> {
        self.first as usize..self.first as usize + usize::from(self.depth)
    }

    pub fn encode(self) -> u64 {
        u64::from(self.first) | u64::from(self.depth) << 32 | u64::from(self.truncated) << 48
    }

    pub fn decode(word: u64) -> Option<Self> {
        let (first, depth, truncated) = (word as u32, (word >> 32) as u16, word >> 48 & 1 != 0);
        (word != 0).then_some(Self { first, depth, truncated })
    }
}

/// A thing that a site still holds, or the first of a flow. Each text ends at its first NUL.
#[repr(C)]
pub struct Example {
    /// What kind of thing it was, such as `socket`, or an object's class.
    pub kind: Text<8>,
    /// Its path, name or peer.
    pub text: Text<24>,
    /// The name of the argument that `text` was, such as `path`.
    pub argument: Text<2>,
}

impl Example {
    pub fn has_text(&self) -> bool {
        self.text.bytes().next().is_some()
    }

    /// Replaces it with `other`.
    #[inline]
    pub fn copy(&self, other: &Self) {
        self.kind.copy_terminated(&other.kind);
        self.text.copy_terminated(&other.text);
        self.argument.copy_terminated(&other.argument);
    }
}

const _: () = assert!(LIBRARIES < 1 << (Frame::KIND_SHIFT - Frame::ADDRESS_BITS));
