//! Ids as small numbers, by guessing what an allocator does.
//!
//! Allocators hand out the block of the right size that the thread released last, and otherwise one
//! near the previous block of that size. So each class of thread and size remembers both.

use std::hint::select_unpredictable as select;

use crate::wire::{unzigzag, zigzag};

const LANES: usize = 8;
const SIZES: usize = 64;
const DEPTH: usize = 8;
/// An id is aligned if this many of its low bits are zero.
pub const ALIGNMENT_BITS: u32 = 4;

/// What is remembered of one class.
#[derive(Clone, Copy, Default)]
pub struct Class {
    last: u64,
    /// A stack that wraps around.
    released: [u64; DEPTH],
    top: usize,
}

/// The classes of one thread, and of others that share them.
#[derive(Clone, Copy)]
pub struct ThreadClasses([Class; SIZES]);

impl ThreadClasses {
    #[inline(always)]
    pub fn get(&mut self, size: u64) -> &mut Class {
        &mut self.0[(size >> 4).min(SIZES as u64 - 1) as usize]
    }
}

pub struct Classes(Box<[ThreadClasses; LANES]>);

impl Default for Classes {
    fn default() -> Self {
        Self(Box::new([ThreadClasses([Class::default(); SIZES]); LANES]))
    }
}

impl Classes {
    #[inline(always)]
    pub fn of(&mut self, thread: u32) -> &mut ThreadClasses {
        &mut self.0[thread as usize % LANES]
    }
}

/// The code of an id that is not aligned, given the previous such id.
#[inline(always)]
pub fn encode_unaligned(id: u64, previous: &mut u64) -> u64 {
    zigzag(id.wrapping_sub(std::mem::replace(previous, id)))
}

impl Class {
    /// The code of an aligned id.
    #[inline(always)]
    pub fn encode(&mut self, id: u64, acquires: bool) -> u64 {
        let id = id >> ALIGNMENT_BITS;
        let reused = acquires & (id == self.released[self.top % DEPTH]);
        let code = select(reused, 0, zigzag(id.wrapping_sub(self.last)) + 1);
        self.learn(id, acquires, reused);
        code
    }

    /// The aligned id of a code.
    #[inline(always)]
    pub fn decode(&mut self, code: u64, acquires: bool) -> u64 {
        let near = self.last.wrapping_add(unzigzag(code.wrapping_sub(1)));
        let id = select(code == 0, self.released[self.top % DEPTH], near);
        self.learn(id, acquires, code == 0);
        id << ALIGNMENT_BITS
    }

    #[inline(always)]
    fn learn(&mut self, id: u64, acquires: bool, reused: bool) {
        self.last = id;
        if acquires {
            self.top = self.top.wrapping_sub(reused.into());
        } else {
            self.top = self.top.wrapping_add(1);
            self.released[self.top % DEPTH] = id;
        }
    }
}
