//! The records of one ring that have not been merged yet.

use std::collections::VecDeque;

use ledger::record::{CopiedWord, Kind, Record};
use ledgers::{ChunkSlice, Fault, RingReader};

/// The pool of chunks that a process's rings fill.
pub trait Source {
    /// Whole records that one ring has added to one chunk.
    type Slice;

    /// All that was published before this call and not yet listed, each ring's in order. Every
    /// slice must be copied before the next call.
    fn new_slices(&mut self) -> Result<Vec<Self::Slice>, Fault>;
    fn ring_of(slice: &Self::Slice) -> u64;
    fn bytes_in(&self, slice: &Self::Slice) -> usize;
    /// `buffer` has the length of the slice.
    fn copy_slice(&mut self, slice: &Self::Slice, buffer: &mut [u8]) -> Result<(), Fault>;
}

impl Source for RingReader {
    type Slice = ChunkSlice;

    fn new_slices(&mut self) -> Result<Vec<ChunkSlice>, Fault> {
        self.slices()
    }

    fn ring_of(slice: &ChunkSlice) -> u64 {
        slice.ring
    }

    fn bytes_in(&self, slice: &ChunkSlice) -> usize {
        self.length(slice)
    }

    fn copy_slice(&mut self, slice: &ChunkSlice, buffer: &mut [u8]) -> Result<(), Fault> {
        self.copy(slice, buffer)
    }
}

/// Each slice is copied just before its records are needed, so that they are still in the
/// processor's cache.
pub struct Queue<S: Source> {
    /// The copied words are at `start..end`.
    buffer: Vec<CopiedWord>,
    start: usize,
    end: usize,
    uncopied: VecDeque<S::Slice>,
    /// The stamp of the last record that was consumed.
    stamp: u64,
}

impl<S: Source> Queue<S> {
    pub fn new() -> Self {
        Self { buffer: Vec::new(), start: 0, end: 0, uncopied: VecDeque::new(), stamp: 0 }
    }

    pub fn push(&mut self, slice: S::Slice) {
        self.uncopied.push_back(slice);
    }

    /// The words that have been copied and not consumed.
    #[inline(always)]
    pub fn words(&self) -> &[CopiedWord] {
        &self.buffer[self.start..self.end]
    }

    #[inline(always)]
    pub fn last_stamp(&self) -> u64 {
        self.stamp
    }

    /// The first record that has been copied and not consumed.
    #[inline(always)]
    pub fn front(&self) -> Result<Record<'_>, Fault> {
        Record::decode(self.words(), self.stamp).ok_or(Fault::Garbage)
    }

    /// Drops whole records, of which the last has this stamp.
    #[inline(always)]
    pub fn consume(&mut self, words: usize, stamp: u64) {
        (self.start, self.stamp) = (self.start + words, stamp);
    }

    /// Copies one more slice, and returns whether there was one.
    pub fn copy_next(&mut self, source: &mut S) -> Result<bool, Fault> {
        let Some(slice) = self.uncopied.pop_front() else { return Ok(false) };
        if self.start >= self.end - self.start {
            self.buffer.copy_within(self.start..self.end, 0);
            (self.start, self.end) = (0, self.end - self.start);
        }
        let end = self.end + source.bytes_in(&slice) / size_of::<CopiedWord>();
        if self.buffer.len() < end {
            self.buffer.resize(end, CopiedWord::default());
        }
        source.copy_slice(&slice, self.buffer[self.end..end].as_flattened_mut())?;
        self.end = end;
        Ok(true)
    }

    #[inline(always)]
    pub fn next_stamp(&mut self, source: &mut S) -> Result<Option<u64>, Fault> {
        while self.start == self.end {
            if !self.copy_next(source)? {
                return Ok(None);
            }
        }
        Record::peek_stamp(self.words(), self.stamp).map(Some).ok_or(Fault::Garbage)
    }

    /// Whether the `Releasing` at the front of the queue succeeded, if its `Outcome` has come.
    pub fn find_outcome(&mut self, source: &mut S) -> Result<Option<bool>, Fault> {
        let first = self.front()?;
        let (id, mut offset) = (first.id, first.tag.length);
        loop {
            while offset == self.words().len() {
                if !self.copy_next(source)? {
                    return Ok(None);
                }
            }
            let record = Record::decode(&self.words()[offset..], 0).ok_or(Fault::Garbage)?;
            if record.tag.kind == Kind::Outcome && record.id == id {
                return Ok(Some(record.size != 0));
            }
            offset += record.tag.length;
        }
    }
}
