//! Guessing which cached stack a thread has now, from those that it had just before.
//!
//! Programs allocate in loops, so most guesses are right. A guess is checked against a copy of the
//! words that the walk of that stack read. Unlike a search by hash, that is one pass in which no step
//! waits for another, and the caller can go on with the number meanwhile.
//!
//! The first guess goes by the last few stacks alone. It is made in advance, so its check waits for
//! no look-up, which would take as long as the check. The second also goes by the top of the stack.
//!
//! The words are compared in the order of the walk, and the first that differs ends the check. So it
//! reads only what a walk would.

#![forbid(unsafe_code)]

use core::sync::atomic::{Ordering::SeqCst, compiler_fence};

use crate::arch::Registers;

pub const FACTOR: u64 = 0x9e37_79b9_7f4a_7c15;
const GUESSES: usize = 4096;
/// How many stacks the first guess goes by.
const HISTORY: u32 = 4;
/// Enough for the copies of some hundred deep stacks. Only the part that is used takes memory.
const ROWS: usize = 1 << 14;
/// Set in a guess that was right the last time. It then outlives one miss.
const WAS_RIGHT: u16 = 1 << 15;
/// In place of a copy: a search has found the stack once. Most that come only once get no copy.
const FOUND_ONCE: u16 = u16::MAX;
/// How many words make a row.
pub const WIDTH: usize = 4;

/// Some words of a stack, with their distances from the stack pointer.
///
/// The first row of a copy has other things: the stack's number and the count of further rows; and the
/// stack pointer, the frame pointer and the mask of its bits that matter.
#[derive(Clone, Copy)]
#[repr(C)]
struct Row {
    offsets: [u32; WIDTH],
    values: [u64; WIDTH],
}

/// All that the second guess goes by.
#[derive(Clone, Copy)]
pub struct Situation(usize);

/// The guesses among `STACKS` numbered stacks. All zeroes has none.
#[repr(C)]
pub struct Guesses<const STACKS: usize> {
    /// The number of the last stack.
    last: usize,
    /// A hash of the last few numbers, and the first row of the copy that came after those before.
    history: usize,
    expected: usize,
    /// The last row that is in use. Row 0 stays empty, and stands for no copy.
    used: usize,
    /// The first row of a copy: by the history, by the situation, and by the number of the stack.
    successors: [u16; GUESSES],
    guesses: [u16; GUESSES],
    copies: [u16; STACKS],
    rows: [Row; ROWS],
}

impl<const STACKS: usize> Guesses<STACKS> {
    /// `first` is the first word of the stack, or anything else that tells stacks apart.
    #[inline(always)]
    pub fn situation(&self, sp: u64, first: u64) -> Situation {
        let hash = (sp ^ first << 12 ^ (self.last as u64) << 40).wrapping_mul(FACTOR);
        Situation((hash >> (64 - GUESSES.ilog2())) as usize)
    }

    /// The number of the stack, if the first guess is right. `read` takes a distance from the stack pointer.
    #[inline(always)]
    pub fn check_expected(&mut self, frame: Registers, read: impl Fn(u64) -> u64) -> Option<usize> {
        self.compare(self.expected, frame, read).inspect(|&number| self.follow(number))
    }

    /// The same for the second guess.
    #[inline(always)]
    pub fn check(
        &mut self,
        Situation(situation): Situation,
        frame: Registers,
        read: impl Fn(u64) -> u64,
    ) -> Option<usize> {
        let copy = self.guesses[situation % GUESSES] & !WAS_RIGHT;
        let number = self.compare(copy.into(), frame, read)?;
        self.guesses[situation % GUESSES] = copy | WAS_RIGHT;
        self.successors[self.history % GUESSES] = copy;
        self.follow(number);
        Some(number)
    }

    /// Notes that the thread has this stack, and makes the first guess at its next.
    #[inline(always)]
    fn follow(&mut self, number: usize) {
        const BITS: u32 = GUESSES.ilog2();
        let hash = (number as u64).wrapping_mul(FACTOR) >> (64 - BITS);
        self.last = number;
        self.history = (self.history << (BITS / HISTORY) ^ hash as usize) % GUESSES;
        self.expected = self.successors[self.history].into();
    }

    /// The number of the stack whose copy begins at a row, if the thread has that.
    #[inline(always)]
    fn compare(&self, copy: usize, frame: Registers, read: impl Fn(u64) -> u64) -> Option<usize> {
        let (head, rest) = self.rows.get(copy % ROWS..)?.split_first()?;
        let Row { offsets: [number, count, ..], values: [sp, fp, fp_mask, _] } = head;
        if *sp != frame.sp || *fp != frame.fp & fp_mask {
            return None;
        }
        for Row { offsets, values } in rest.get(..*count as usize)? {
            for (&offset, value) in offsets.iter().zip(values) {
                if read(offset.into()) != *value {
                    return None;
                }
            }
        }
        Some(*number as usize % STACKS)
    }

    /// Takes the stack that a search has found after both checks failed. `offsets` are those of its words,
    /// in the order of its walk.
    pub fn learn(
        &mut self,
        Situation(situation): Situation,
        number: usize,
        (frame, needs_fp): (Registers, bool),
        offsets: impl Iterator<Item = [u32; WIDTH]> + Clone,
        read: impl Fn(u64) -> u64,
    ) {
        let copy = match self.copies[number % STACKS] {
            0 => FOUND_ONCE,
            FOUND_ONCE => self.copy(number, frame, needs_fp, offsets, read).unwrap_or(0),
            copy => copy,
        };
        self.copies[number % STACKS] = copy;
        let guess = &mut self.guesses[situation % GUESSES];
        match *guess & WAS_RIGHT {
            0 if copy == FOUND_ONCE => {}
            0 => *guess = copy,
            _ => *guess &= !WAS_RIGHT,
        }
        if copy != FOUND_ONCE {
            self.successors[self.history % GUESSES] = copy;
        }
        self.follow(number);
    }

    /// Gives the first row of the copy, unless it is longer than the room.
    #[cold]
    fn copy(
        &mut self,
        number: usize,
        frame: Registers,
        needs_fp: bool,
        offsets: impl Iterator<Item = [u32; WIDTH]> + Clone,
        read: impl Fn(u64) -> u64,
    ) -> Option<u16> {
        let count = offsets.clone().count();
        if self.used + 1 + count >= ROWS {
            self.clear();
        }
        let first = self.used + 1;
        let (head, rows) = self.rows.get_mut(first..=first + count)?.split_first_mut()?;
        for (row, offsets) in rows.iter_mut().zip(offsets) {
            *row = Row { offsets, values: offsets.map(|offset| read(offset.into())) };
        }
        let fp_mask = if needs_fp { u64::MAX } else { 0 };
        *head = Row {
            offsets: [number as u32, count as u32, 0, 0],
            values: [frame.sp, frame.fp & fp_mask, fp_mask, 0],
        };
        self.used = first + count;
        Some(first as u16)
    }

    /// Notes that the thread has a stack to which this number has just been given.
    pub fn renumber(&mut self, number: usize) {
        self.follow(number);
        let copy = core::mem::take(&mut self.copies[number % STACKS]);
        if let Some(head) = self.rows.get_mut(usize::from(copy)).filter(|_| copy != 0) {
            head.values = [0; WIDTH];
        }
    }

    /// Forgets the words of every stack.
    pub fn clear(&mut self) {
        if self.used != 0 {
            self.expected = 0;
            self.successors.fill(0);
            self.guesses.fill(0);
            self.copies.fill(0);
            // A signal handler may jump out of this, and the next call must then do it again.
            compiler_fence(SeqCst);
            self.used = 0;
        }
    }

    #[cfg(test)]
    pub fn new() -> Self {
        let rows = [Row { offsets: [0; WIDTH], values: [0; WIDTH] }; ROWS];
        let (successors, guesses, copies) = ([0; GUESSES], [0; GUESSES], [0; STACKS]);
        Self { last: 0, history: 0, expected: 0, used: 0, successors, guesses, copies, rows }
    }
}

const _: () = assert!(ROWS <= WAS_RIGHT as usize && ROWS.is_power_of_two());
