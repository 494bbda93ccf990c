//! One thread's Python frames, merged with its native ones.

use core::cell::Cell;

use ledger::layout::{Frame, PythonFunction};
use unwind::{Capture, MAX_FRAMES, STACK_CACHE_SIZE};

use super::code::{self, FunctionBuffer, Lines};
use super::frames::{self, Step};
use super::interpreter;
use super::memory::Memory;
use super::previous::{self, Previous};
use crate::base::arena::Zeroed;
use crate::base::buffer::mix;

const SENT_FUNCTIONS: usize = 1024;
/// A stack can have this many of the numbers.
const WAYS: usize = 4;

/// A frame that a walk has found.
#[derive(Clone, Copy)]
struct Found {
    frame: Frame,
    code: u64,
    /// An address in the C frame of its run of the evaluator, or 0 if that is unknown.
    run: u64,
}

/// A thread's last merged stack, and what it keeps from one capture to the next.
pub struct PythonStack {
    lines: Lines,
    /// Innermost first.
    found: [Found; MAX_FRAMES],
    count: usize,
    previous: Previous,
    /// Whether the last native stack allowed a walk.
    was_asked: bool,
    /// The merged stack is filled from the end of this, and then moved to `merged`.
    staged: [(u64, u64); MAX_FRAMES],
    /// Outermost first: a native frame's address, or a Python [`Frame`]. Beside each, its code object.
    merged: [u64; MAX_FRAMES],
    codes: [u64; MAX_FRAMES],
    depth: usize,
    /// The functions whose names a recorder has.
    sent: [Cell<u64>; SENT_FUNCTIONS],
    /// A hash of each merged stack that the recorder knows by the index.
    numbered: [[u64; WAYS]; STACK_CACHE_SIZE / WAYS],
    insertions: usize,
    /// For each native stack in the cache, whether it allows a walk.
    may_ask: [bool; STACK_CACHE_SIZE],
}

// SAFETY: it is made of integers and of `bool`s.
unsafe impl Zeroed for PythonStack {}

impl PythonStack {
    /// Finds the thread's frames, and tells whether it came to the outermost.
    fn walk(&mut self) -> bool {
        let Some(memory) = interpreter::get().and_then(Memory::enter) else {
            return true;
        };
        self.lines.begin_walk();
        let mut run_start = 0;
        let end = frames::walk(&memory, |step| {
            match step {
                Step::Frame(code, offset) => {
                    let frame = self.lines.frame(&memory, code, offset, 0)?;
                    *self.found.get_mut(self.count)? = Found { frame, code: code.address, run: 0 };
                    self.count += 1;
                }
                Step::Run(address) => {
                    let run = core::mem::replace(&mut run_start, self.count)..self.count;
                    self.found.get_mut(run)?.iter_mut().for_each(|found| found.run = address);
                }
            }
            Some(())
        });
        end.is_some()
    }

    /// Merges the thread's frames into the native stack that has just been captured. Gives `None` if
    /// there are no Python frames.
    pub fn merge(
        &mut self,
        native: &unwind::Stack,
        capture: Capture,
        may_ask: bool,
    ) -> Option<Capture> {
        (self.count, self.was_asked) = (0, may_ask);
        let is_whole = !may_ask || self.walk();
        if self.count == 0 {
            self.depth = 0;
            return None;
        }
        let (mut depth, mut has_all, beyond) = self.stage(native);
        // A run that no frame of a whole stack holds goes with the one inside it.
        if beyond != 0
            && !capture.truncated
            && let Some([inner, lost @ ..]) =
                self.found.get_mut(self.count.wrapping_sub(beyond + 1)..self.count)
        {
            lost.iter_mut().for_each(|found| found.run = inner.run);
            (depth, has_all, _) = self.stage(native);
        }
        let staged = self.staged.get(MAX_FRAMES.wrapping_sub(depth)..)?;
        let mut kept = 0;
        let places = self.merged.iter_mut().zip(&mut self.codes);
        for (index, ((old, code), &new)) in places.zip(staged).enumerate() {
            kept += usize::from(kept == index && *old == new.0);
            (*old, *code) = new;
        }
        let kept = kept.min(core::mem::replace(&mut self.depth, depth));
        // After a library has been unloaded, the same addresses may be another's.
        let kept = if capture.kept == 0 { 0 } else { kept };
        Some(Capture { kept, truncated: capture.truncated || !is_whole || !has_all })
    }

    /// Puts each run's frames just inside the native frame that holds its address. Gives how many frames
    /// there are, whether those are all, and how many came after the outermost native one.
    fn stage(&mut self, native: &unwind::Stack) -> (usize, bool, usize) {
        let mut beyond = 0;
        let found = self.found.get(..self.count).unwrap_or_default();
        let (mut python, mut native) = (found.iter().peekable(), native.frames().rev().peekable());
        let mut all = core::iter::from_fn(|| {
            let is_inside =
                |found: &&Found| native.peek().is_none_or(|(_, span)| span.contains(&found.run));
            match python.next_if(is_inside) {
                Some(found) => {
                    beyond += usize::from(native.peek().is_none());
                    Some((found.frame.0, found.code))
                }
                None => native.next().map(|(address, _)| (address, 0)),
            }
        });
        let places = self.staged.iter_mut().rev();
        let depth = places.zip(&mut all).map(|(place, frame)| *place = frame).count();
        (depth, all.next().is_none(), beyond)
    }

    /// The last merged stack, outermost first.
    #[inline(always)]
    pub fn merged(&self) -> &[u64] {
        self.merged.get(..self.depth).unwrap_or_default()
    }

    /// The function of the Python frame at an index of that.
    pub fn function<'a>(
        &self,
        index: usize,
        buffer: &'a mut FunctionBuffer,
    ) -> Option<PythonFunction<'a>> {
        let memory = Memory::enter(interpreter::get()?)?;
        code::function_of(&memory, frames::code_at(&memory, *self.codes.get(index)?)?, buffer)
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

    fn set_of(hash: u64) -> usize {
        (hash >> 32) as usize % (STACK_CACHE_SIZE / WAYS)
    }

    /// The number of the merged stack, given the number and the hash of the native one in its cache.
    /// `follows` is as for [`Previous::hash`].
    #[inline(never)]
    pub fn find(&mut self, native: usize, native_hash: u64, follows: bool) -> Option<usize> {
        let interpreter = interpreter::get().filter(|_| self.may_ask[native % STACK_CACHE_SIZE]);
        let own = match interpreter.and_then(Memory::enter) {
            Some(memory) => self.previous.hash(&memory, &mut self.lines, follows)?,
            None => 0,
        };
        let hash = mix(native_hash, own) | 1;
        // One branch for all the ways, since which has the hash cannot be predicted.
        let ways = self.numbered[Self::set_of(hash)].iter().zip(1..);
        let way = ways.fold(0, |found, (&known, way)| if known == hash { way } else { found });
        (way != 0).then(|| Self::set_of(hash) * WAYS + way - 1)
    }

    /// Gives the last merged stack a number, by which [`Self::find`] then finds it.
    pub fn number(&mut self, native: usize, native_hash: u64) -> usize {
        self.may_ask[native % STACK_CACHE_SIZE] = self.was_asked;
        self.insertions += 1;
        let found = self.found.iter().take(self.count);
        let own = found.rfold(0, |hash, found| previous::add(hash, found.frame));
        let hash = mix(native_hash, own) | 1;
        let ways = &mut self.numbered[Self::set_of(hash)];
        let way = ways.iter().position(|&known| known == 0 || known == hash);
        let way = way.unwrap_or(self.insertions) % WAYS;
        ways[way] = hash;
        Self::set_of(hash) * WAYS + way
    }

    pub fn forget_numbers(&mut self) {
        self.numbered.fill([0; WAYS]);
    }
}
