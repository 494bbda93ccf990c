//! One thread's Python frames, merged with its native ones.

use core::cell::Cell;

use ledger::hash::mix;
use ledger::layout::PythonFunction;
use unwind::{Capture, Hashes, MAX_FRAMES, STACK_CACHE_SIZE, StackCache};

use super::code::{self, FunctionBuffer, Lines};
use super::memory::Memory;
use super::previous::Previous;
use super::{frames, interpreter};
use crate::base::arena::Zeroed;

const SENT_FUNCTIONS: usize = 1024;

/// A thread's last merged stack, and what it keeps from one capture to the next.
pub struct PythonStack {
    lines: Lines,
    previous: Previous,
    /// For each of its frames from the innermost, an address in the C frame of its run, or 0.
    runs: [u64; MAX_FRAMES],
    /// Whether the last native stack allowed a walk.
    was_asked: bool,
    /// The last merged stack and the one before, by turns. Each fills the end of its array, outermost
    /// first, with a native frame's address or a Python [`Frame`].
    merged: [[u64; MAX_FRAMES]; 2],
    turn: bool,
    depth: usize,
    /// Beside each Python frame of the last, its code object.
    codes: [u64; MAX_FRAMES],
    /// The functions whose names a recorder has.
    sent: [Cell<u64>; SENT_FUNCTIONS],
    /// A hash of each merged stack that the recorder knows by the index.
    numbered: Hashes,
    insertions: usize,
    /// The number that was given last, and whether a look-up has found that stack since.
    newest: usize,
    pub has_found_newest: bool,
    /// For each number, the native stack that it is part of.
    parts: [u16; STACK_CACHE_SIZE],
    natives: [Native; STACK_CACHE_SIZE],
}

/// What is known of a native stack in the cache.
#[derive(Clone, Copy)]
struct Native {
    /// Whether it allows a walk.
    may_ask: bool,
    /// Whether it has been found with Python's frames of this hash, as the merged stack of this number.
    is_merged: bool,
    frames: u64,
    number: u16,
}

// SAFETY: it is made of integers and of `bool`s.
unsafe impl Zeroed for PythonStack {}

impl PythonStack {
    /// Finds the thread's frames. `follows` is as for [`Previous::walk`].
    #[inline(always)]
    fn walk(&mut self, may_ask: bool, follows: bool) -> Option<Memory> {
        let memory = interpreter::get().filter(|_| may_ask).and_then(Memory::enter);
        match &memory {
            Some(memory) => self.previous.walk(memory, &mut self.lines, follows),
            None => self.previous.clear(),
        }
        memory
    }

    /// Merges the thread's frames into the native stack that has just been captured. Gives `None` if
    /// there are no Python frames.
    pub fn merge(
        &mut self,
        native: &unwind::Stack,
        capture: Capture,
        may_ask: bool,
        follows: bool,
    ) -> Option<Capture> {
        self.was_asked = may_ask;
        let Some(memory) = self.walk(may_ask, follows).filter(|_| self.previous.hash() != 0) else {
            self.depth = 0;
            return None;
        };
        let (frames, mut done) = (self.previous.frames(), 0);
        frames::each_run(&memory, frames.iter().rev().map(|it| it.address), |count, address| {
            let run = core::mem::replace(&mut done, count)..count;
            self.runs.get_mut(run).unwrap_or_default().fill(address);
        });
        self.runs.get_mut(done..frames.len())?.fill(0);
        let (count, (mut depth, mut has_all, placed)) = (frames.len(), self.stage(native));
        // A run that no frame of a whole stack holds goes with the one inside it.
        if let Some([inner, lost @ ..]) = self.runs.get_mut(placed.wrapping_sub(1)..count)
            && !lost.is_empty()
            && !capture.truncated
        {
            lost.fill(*inner);
            (depth, has_all, _) = self.stage(native);
        }
        let (old, new) = (self.merged(), self.end_of(!self.turn, depth));
        let kept = common_length(old, new);
        (self.turn, self.depth) = (!self.turn, depth);
        // After a library has been unloaded, the same addresses may be another's.
        let kept = if capture.kept == 0 { 0 } else { kept };
        Some(Capture { kept, truncated: capture.truncated || !self.previous.is_whole || !has_all })
    }

    /// Puts each run's frames just inside the native frame that holds its address. Gives how many frames
    /// there are, whether those are all, and how many of Python's precede the first that has no such frame.
    fn stage(&mut self, native: &unwind::Stack) -> (usize, bool, usize) {
        let (frames, staged) = (self.previous.frames(), &mut self.merged[usize::from(!self.turn)]);
        let (mut natives, mut start, mut placed) = (native.addresses(), MAX_FRAMES, frames.len());
        let mut put = |frame| {
            start = start.checked_sub(1)?;
            staged[start % MAX_FRAMES] = frame;
            Some(start)
        };
        let mut put_all = || {
            for (index, (frame, run)) in frames.iter().rev().zip(&self.runs).enumerate() {
                if frame.line == 0 {
                    continue;
                }
                while let Some((&inner, outer)) = natives.split_last()
                    && !native.span(outer.len()).contains(run)
                {
                    put(inner)?;
                    natives = outer;
                }
                if natives.is_empty() {
                    placed = placed.min(index);
                }
                self.codes[put(frame.line)? % MAX_FRAMES] = frame.code();
            }
            natives.iter().rev().try_for_each(|&address| put(address).map(drop))
        };
        let has_all = put_all().is_some();
        (MAX_FRAMES - start, has_all, placed)
    }

    #[inline(always)]
    fn end_of(&self, turn: bool, depth: usize) -> &[u64] {
        self.merged[usize::from(turn)].get(MAX_FRAMES.wrapping_sub(depth)..).unwrap_or_default()
    }

    /// The last merged stack, outermost first.
    #[inline(always)]
    pub fn merged(&self) -> &[u64] {
        self.end_of(self.turn, self.depth)
    }

    /// The function of the Python frame at an index of that.
    pub fn function<'a>(
        &self,
        index: usize,
        buffer: &'a mut FunctionBuffer,
    ) -> Option<PythonFunction<'a>> {
        let memory = Memory::enter(interpreter::get()?)?;
        let code = *self.codes.get(MAX_FRAMES.wrapping_sub(self.depth).wrapping_add(index))?;
        code::function_of(&memory, frames::code_at(&memory, code)?, buffer)
    }

    /// Runs `send` for the function with this key, unless that has worked in this session of the ring.
    pub fn send_once(
        &self,
        key: u64,
        session: u64,
        send: impl FnOnce() -> Option<()>,
    ) -> Option<()> {
        let (place, mark) = (&self.sent[key as usize % SENT_FUNCTIONS], mix(key, !session));
        if place.get() != mark {
            send()?;
            place.set(mark);
        }
        Some(())
    }

    /// The number of the merged stack, given that of the native one in its cache.
    #[inline(always)]
    pub fn find(&mut self, native: usize, cache: &StackCache, follows: bool) -> Option<usize> {
        self.walk(self.natives[native % STACK_CACHE_SIZE].may_ask, follows);
        let Native { is_merged, frames, number, .. } = self.natives[native % STACK_CACHE_SIZE];
        if is_merged && frames == self.previous.hash() {
            return Some(number.into());
        }
        self.search(native, cache)
    }

    #[inline(never)]
    fn search(&mut self, native: usize, cache: &StackCache) -> Option<usize> {
        let number = self.numbered.find(self.hash(native, cache))?;
        let it = &mut self.natives[native % STACK_CACHE_SIZE];
        (it.is_merged, it.frames, it.number) = (true, self.previous.hash(), number as u16);
        self.parts[number % STACK_CACHE_SIZE] = native as u16;
        self.has_found_newest |= number == self.newest;
        Some(number)
    }

    #[inline(always)]
    fn hash(&self, native: usize, cache: &StackCache) -> u64 {
        mix(cache.hash(native), self.previous.hash()) | 1
    }

    /// Gives the last merged stack a number, by which [`Self::find`] then finds it, if its native
    /// stack has just been given one.
    pub fn number(&mut self, native: Option<usize>, cache: &StackCache) -> Option<usize> {
        self.has_found_newest = false;
        let native = native?;
        let it = &mut self.natives[native % STACK_CACHE_SIZE];
        (it.may_ask, it.is_merged) = (self.was_asked, false);
        self.insertions += 1;
        self.newest = self.numbered.insert(self.hash(native, cache), self.insertions);
        let earlier = usize::from(self.parts[self.newest % STACK_CACHE_SIZE]);
        self.natives[earlier % STACK_CACHE_SIZE].is_merged = false;
        Some(self.newest)
    }

    /// Has the next walk read every frame.
    pub fn forget_frames(&mut self) {
        self.previous.is_whole = false;
    }

    pub fn forget_numbers(&mut self) {
        self.numbered.clear();
    }
}

/// How many frames two stacks begin with alike. Most do, so they are compared four at a time.
fn common_length(one: &[u64], other: &[u64]) -> usize {
    let rows = one.as_chunks::<4>().0.iter().zip(other.as_chunks::<4>().0);
    let whole = 4 * rows.take_while(|(one, other)| one == other).count();
    whole + one.iter().zip(other).skip(whole).take_while(|(one, other)| one == other).count()
}
