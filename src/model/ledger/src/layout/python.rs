//! What a ledger says of the Python interpreter in its process.

use super::words::Text;
use crate::hash::mix;

/// What the agent has found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Interpreter {
    #[default]
    Absent = 0,
    /// A version whose structures the agent does not know.
    Unknown = 1,
    /// Its frames are read, unless the user has turned that off.
    Known = 2,
}

impl Interpreter {
    pub fn from_number(number: u64) -> Self {
        [Self::Absent, Self::Unknown].get(number as usize).copied().unwrap_or(Self::Known)
    }
}

/// A [`PythonFunction`] in a ledger's list. A reader finds it by the key of what it has copied, so an
/// entry that changes meanwhile is never taken for another.
pub type FunctionText = Text<{ PythonFunction::MAX_BYTES / 8 }>;

/// A function as text with no NUL: one more than the length of its name, the name, and its file.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PythonFunction<'a>(pub &'a [u8]);

impl<'a> PythonFunction<'a> {
    pub const MAX_BYTES: usize = 256;
    pub const MAX_NAME_BYTES: usize = 96;
    pub const KEY_BITS: u32 = 40;

    /// What a [frame](super::Frame::python) knows it by, in any process. It is never 0.
    pub fn key(self) -> u64 {
        let (words, rest) = self.0.as_chunks();
        let last = rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte));
        let words = words.iter().map(|&word| u64::from_le_bytes(word)).chain([last]);
        let hash = words.fold(0x243f_6a88_85a3_08d3, mix);
        (hash >> (64 - Self::KEY_BITS)).max(1)
    }

    pub fn name_and_file(self) -> Option<(&'a [u8], &'a [u8])> {
        let (&length, rest) = self.0.split_first()?;
        rest.split_at_checked(usize::from(length.checked_sub(1)?))
    }
}
