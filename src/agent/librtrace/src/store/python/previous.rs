//! The walk along a thread's frames, and the reuse of the previous one.
//!
//! From one heap event of a trace to the next, mostly only the innermost frames have moved. The others
//! are known by the few words that led to them. Their code objects are still the same ones, since
//! compiling would have been such an event itself, on this thread or on another.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ledger::hash::mix;
use unwind::MAX_FRAMES;

use super::code::{self, Lines};
use super::frames;
use super::memory::{Memory, Seen};

/// How many frames may have returned, for the rest to be recognised.
const MAX_RETURNS: usize = 24;
const STOPS: usize = 64;

/// The address of the [`Previous`] that walked last, in a Python whose code objects have no version.
/// The GIL orders a thread that compiles and one that runs the code.
static LAST_WALKER: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy)]
pub struct Known {
    pub address: u64,
    /// Its words of these names.
    previous: u64,
    code: u64,
    instruction: u64,
    /// The code's version or else its file.
    mark: Seen,
    /// A [`Frame`](ledger::layout::Frame), or 0 for one that tracebacks leave out.
    pub line: u64,
    /// Of this frame and all further out.
    hash: u64,
    /// The first of the walks that have all found this code object at this address.
    since: u32,
}

impl Known {
    pub fn code(&self) -> u64 {
        frames::without_flags(self.code)
    }

    /// Whether the frame has the same caller and code. The code is read only if the frame still leads to it.
    ///
    /// # Safety
    /// The frame must have been read in this epoch of the memory.
    #[inline(always)]
    unsafe fn has_same_call(&self, memory: &Memory) -> bool {
        let fields = &memory.interpreter.layout.frame;
        // SAFETY: `read` has seen these words.
        unsafe {
            memory.word_again(self.address, fields.previous) == self.previous
                && memory.word_again(self.address, fields.code) == self.code
                && memory.still_has(&[self.mark])
        }
    }

    /// # Safety
    /// As for [`Self::has_same_call`].
    #[inline(always)]
    unsafe fn instruction_now(&self, memory: &Memory) -> u64 {
        // SAFETY: `read` has seen this word.
        unsafe { memory.word_again(self.address, memory.interpreter.layout.frame.instruction) }
    }

    /// # Safety
    /// As for [`Self::has_same_call`].
    #[inline(always)]
    unsafe fn is_unchanged(&self, memory: &Memory) -> bool {
        // SAFETY: that is the caller's promise.
        unsafe { self.has_same_call(memory) && self.instruction_now(memory) == self.instruction }
    }

    #[inline(always)]
    fn hash_within(&self, outer: u64) -> u64 {
        if self.line == 0 { outer } else { mix(outer, self.line) }
    }

    /// Reads the frame again, unless it has another caller by now, and notes where it is.
    #[cold]
    #[inline(never)]
    fn stop_at(&mut self, stop: &mut Stop, memory: &Memory, lines: &mut Lines) -> Option<()> {
        let walk = lines.begin_walk();
        let now = read(memory, lines, self.address, Some(self), walk)?;
        (now.previous == self.previous).then(|| *self = now)?;
        let Self { address, line, instruction, .. } = now;
        let code = (line != 0).then(|| frames::code_at(memory, now.code())).flatten();
        if let Some(code) = code.and_then(|code| code::fields_of(memory, code)) {
            *stop = Stop { address, instruction, code, line, walk };
        }
        Some(())
    }
}

/// An instruction at which the innermost frame has been found, and its line.
#[derive(Clone, Copy)]
struct Stop {
    address: u64,
    instruction: u64,
    /// `code.replace` can put another code object at the same address with no heap event.
    code: code::Fields,
    line: u64,
    walk: u32,
}

/// All zeroes has no frames.
#[repr(C)]
pub struct Previous {
    /// Whether the last walk came to the outermost frame, and the epoch of the memory then.
    pub is_whole: bool,
    epoch: u64,
    depth: usize,
    /// Of all the frames.
    hash: u64,
    /// If there are any: the thread's state, and the words that led from it to the innermost.
    state: u64,
    way: [Seen; 2],
    /// Outermost first.
    known: [Known; MAX_FRAMES],
    /// Those of the walk in progress, innermost first.
    fresh: [Known; MAX_FRAMES],
    stops: [Stop; STOPS],
}

impl Previous {
    /// Finds the frames, or as many of the innermost as can be read and kept. `follows` tells that
    /// this is for a heap event, and that each one since the last walk has had a stack.
    #[inline(always)]
    pub fn walk(&mut self, memory: &Memory, lines: &mut Lines, follows: bool) {
        let state = memory.interpreter.thread_state();
        // Every walk must leave its mark, also one that has no use for the answer.
        let is_usable = (memory.interpreter.layout.code.version != 0 || self.was_last())
            && follows
            && self.is_whole
            && self.epoch == memory.epoch;
        if !(is_usable && self.stays(state, memory, lines)) {
            // The state may lie in the heap, whose pages libc gives back unseen.
            if !follows && !memory.interpreter.is_static(state) {
                memory.forget(state);
            }
            self.walk_from(state, memory, lines, is_usable);
        }
    }

    /// Whether no other thread has walked since this one's last call.
    #[inline(always)]
    fn was_last(&self) -> bool {
        let own = (&raw const *self).addr();
        let was_last = LAST_WALKER.load(Relaxed) == own;
        if !was_last {
            LAST_WALKER.store(own, Relaxed);
        }
        was_last
    }

    /// The walk for when no frame has come or gone. Tells whether that is so.
    #[inline(always)]
    fn stays(&mut self, state: u64, memory: &Memory, lines: &mut Lines) -> bool {
        let Some([outer @ .., last]) = self.known.get(..self.depth) else { return false };
        // SAFETY: the way and the frames were read in this epoch of the memory.
        unsafe {
            if state != self.state || !memory.still_has(&self.way) || !last.has_same_call(memory) {
                return false;
            }
            let instruction = last.instruction_now(memory);
            for frame in outer.iter().rev() {
                if !frame.is_unchanged(memory) {
                    return false;
                }
            }
            instruction == last.instruction || self.advance(instruction, memory, lines).is_some()
        }
    }

    /// Finds the line of the innermost frame, if only its instruction has changed.
    #[inline(never)]
    fn advance(&mut self, instruction: u64, memory: &Memory, lines: &mut Lines) -> Option<()> {
        let (last, outer) = self.known.get_mut(..self.depth)?.split_last_mut()?;
        let stop = &mut self.stops[(instruction / 2) as usize % STOPS];
        // A frame that has no line yet has no word for its code's version either.
        if last.line != 0
            && lines.is_since(stop.walk, last.since)
            && (stop.address, stop.instruction) == (last.address, instruction)
            // SAFETY: they are of the frame's code object, and a new epoch would have changed `since`.
            && unsafe { memory.still_has(&stop.code) }
        {
            (last.instruction, last.line) = (instruction, stop.line);
        } else {
            last.stop_at(stop, memory, lines)?;
        }
        last.hash = last.hash_within(outer.last().map_or(0, |it| it.hash));
        self.hash = last.hash;
        Some(())
    }

    #[inline(never)]
    fn walk_from(&mut self, state: u64, memory: &Memory, lines: &mut Lines, is_usable: bool) {
        let mut candidates = self.depth * usize::from(is_usable);
        (self.depth, self.hash, self.is_whole, self.epoch) = (0, 0, state == 0, memory.epoch);
        let Some(way) = (state != 0).then(|| frames::innermost(memory, state)).flatten() else {
            return;
        };
        let (mut address, walk) = (way[1].value, lines.begin_walk());
        let mut fresh = 0;
        let joined = loop {
            let known = self.known.get(..candidates).unwrap_or_default();
            let mut nearest = known.iter().enumerate().rev().take(MAX_RETURNS);
            let same = nearest.find(|(_, it)| it.address == address);
            if let Some((index, _)) = same.filter(|(index, _)| index + fresh < MAX_FRAMES) {
                // SAFETY: the frames were read in this epoch of the memory.
                let has_changed = |it: &Known| !unsafe { it.is_unchanged(memory) };
                match known.iter().take(index + 1).rposition(has_changed) {
                    Some(changed) => candidates = changed,
                    None => break Some(index + 1),
                }
            }
            if address == 0 {
                break Some(0);
            }
            let frame = read(memory, lines, address, same.map(|(_, it)| it), walk);
            let Some((place, frame)) = self.fresh.get_mut(fresh).zip(frame) else { break None };
            *place = frame;
            (address, fresh) = (frame.previous, fresh + 1);
        };
        self.depth = joined.unwrap_or(0);
        let mut hash = self.frames().last().map_or(0, |it| it.hash);
        let places = self.known.iter_mut().skip(self.depth);
        for (place, frame) in places.zip(self.fresh.iter().take(fresh).rev()) {
            hash = frame.hash_within(hash);
            *place = Known { hash, ..*frame };
        }
        (self.depth, self.hash, self.state, self.way) = (self.depth + fresh, hash, state, way);
        self.is_whole = joined.is_some();
    }

    /// As after a walk that has found no frames.
    #[inline(always)]
    pub fn clear(&mut self) {
        (self.depth, self.hash, self.is_whole) = (0, 0, true);
    }

    /// Those of the last walk, outermost first.
    #[inline(always)]
    pub fn frames(&self) -> &[Known] {
        self.known.get(..self.depth).unwrap_or_default()
    }

    #[inline(always)]
    pub fn hash(&self) -> u64 {
        self.hash
    }
}

#[inline(always)]
fn read(
    memory: &Memory,
    lines: &mut Lines,
    address: u64,
    before: Option<&Known>,
    walk: u32,
) -> Option<Known> {
    let layout = &memory.interpreter.layout;
    let frame = memory.span(address, layout.frame.size)?;
    let seen = |offset| frame.seen(offset);
    let (previous, code) = (seen(layout.frame.previous)?.value, seen(layout.frame.code)?);
    let instruction = seen(layout.frame.instruction)?.value;
    let place = (!frames::is_entry(layout, frame)).then(|| frames::place_of(memory, frame));
    let since = before.filter(|it| it.code == code.value).map_or(walk, |it| it.since);
    let (mark, line) = match place.flatten() {
        Some((object, offset)) => {
            let field =
                if layout.code.version == 0 { layout.code.file } else { layout.code.version };
            (object.seen(field)?, lines.frame(memory, object, offset, since)?.0)
        }
        None => (code, 0),
    };
    Some(Known { address, previous, code: code.value, instruction, mark, line, hash: 0, since })
}
