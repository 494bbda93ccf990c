//! The walk along a thread's frames, and the reuse of the previous one.
//!
//! From one heap event of a trace to the next, mostly only the innermost frames have moved. The others
//! are known by the few words that led to them. Their code objects are still the same ones, since
//! compiling would have been such an event itself, on this thread or on another.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ledger::hash::mix;
use unwind::MAX_FRAMES;

use super::code::Lines;
use super::frames;
use super::memory::{Memory, Seen};

/// How many frames may have returned, for the rest to be recognised.
const MAX_RETURNS: usize = 24;

/// The address of the [`Previous`] that walked last, in a Python whose code objects have no version.
/// The GIL orders a thread that compiles and one that runs the code.
static LAST_WALKER: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy)]
pub struct Known {
    pub address: u64,
    /// Its caller, its code object, its instruction, and the code's version or else its file.
    words: [Seen; 4],
    /// A [`Frame`](ledger::layout::Frame), or 0 for one that tracebacks leave out.
    pub line: u64,
    /// Of this frame and all further out.
    hash: u64,
    /// The first of the walks that have all found this code object at this address.
    since: u32,
}

impl Known {
    pub fn code(&self) -> u64 {
        frames::without_flags(self.words[1].value)
    }

    #[inline(always)]
    fn hash_within(&self, outer: u64) -> u64 {
        if self.line == 0 { outer } else { mix(outer, self.line) }
    }

    /// Reads the innermost frame again, unless it has another caller by now.
    #[inline(never)]
    fn advance(
        &mut self,
        caller: Option<&Self>,
        memory: &Memory,
        lines: &mut Lines,
        walk: u32,
    ) -> Option<()> {
        let now = read(memory, lines, self.address, Some(self), walk)?;
        let hash = now.hash_within(caller.map_or(0, |it| it.hash));
        (now.words[0].value == self.words[0].value).then(|| *self = Self { hash, ..now })
    }
}

/// All zeroes has no frames.
pub struct Previous {
    /// Whether the last walk came to the outermost frame, and the epoch of the memory then.
    pub is_whole: bool,
    epoch: u64,
    depth: usize,
    /// Outermost first.
    known: [Known; MAX_FRAMES],
    /// Those of the walk in progress, innermost first.
    fresh: [Known; MAX_FRAMES],
}

impl Previous {
    /// Finds the frames, or as many of the innermost as can be read and kept. `follows` tells that
    /// this is for a heap event, and that each one since the last walk has had a stack.
    #[inline(always)]
    pub fn walk(&mut self, memory: &Memory, lines: &mut Lines, follows: bool) {
        let walk = lines.begin_walk();
        let is_usable =
            core::mem::take(&mut self.is_whole) && self.epoch == memory.epoch && follows;
        // Every walk must leave its mark, also one that has no use for the answer.
        let is_usable =
            is_usable & (memory.interpreter.layout.code.version != 0 || self.was_last());
        match frames::innermost(memory, !follows) {
            Some((_, address)) if is_usable && self.stays_in(address, memory, lines, walk) => {
                self.is_whole = true
            }
            Some((_, address)) => self.walk_from(address, memory, lines, walk, is_usable),
            None => self.depth = 0,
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
    fn stays_in(&mut self, address: u64, memory: &Memory, lines: &mut Lines, walk: u32) -> bool {
        let Some([outer @ .., last]) = self.known.get_mut(..self.depth) else { return false };
        // SAFETY: the words were seen in this epoch of the memory.
        let is_same = |it: &Known| unsafe { memory.still_has(&it.words) };
        if last.address != address
            || !is_same(last) && last.advance(outer.last(), memory, lines, walk).is_none()
        {
            return false;
        }
        for frame in outer.iter().rev() {
            if !is_same(frame) {
                return false;
            }
        }
        true
    }

    #[inline(never)]
    fn walk_from(
        &mut self,
        mut address: u64,
        memory: &Memory,
        lines: &mut Lines,
        walk: u32,
        is_usable: bool,
    ) {
        let mut candidates = core::mem::take(&mut self.depth) * usize::from(is_usable);
        let mut fresh = 0;
        let joined = loop {
            let known = self.known.get(..candidates).unwrap_or_default();
            let mut nearest = known.iter().enumerate().rev().take(MAX_RETURNS);
            let same = nearest.find(|(_, it)| it.address == address);
            if let Some((index, _)) = same.filter(|(index, _)| index + fresh < MAX_FRAMES) {
                // SAFETY: the words were seen in this epoch of the memory.
                let has_changed = |it: &Known| !unsafe { memory.still_has(&it.words) };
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
            (address, fresh) = (frame.words[0].value, fresh + 1);
        };
        self.depth = joined.unwrap_or(0);
        let mut hash = self.hash();
        let places = self.known.iter_mut().skip(self.depth);
        for (place, frame) in places.zip(self.fresh.iter().take(fresh).rev()) {
            hash = frame.hash_within(hash);
            *place = Known { hash, ..*frame };
        }
        (self.depth, self.is_whole, self.epoch) =
            (self.depth + fresh, joined.is_some(), memory.epoch);
    }

    /// As after a walk that has found no frames.
    #[inline(always)]
    pub fn clear(&mut self) {
        (self.depth, self.is_whole) = (0, true);
    }

    /// Those of the last walk, outermost first.
    #[inline(always)]
    pub fn frames(&self) -> &[Known] {
        self.known.get(..self.depth).unwrap_or_default()
    }

    #[inline(always)]
    pub fn hash(&self) -> u64 {
        self.frames().last().map_or(0, |it| it.hash)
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
    let (previous, code) = (seen(layout.frame.previous)?, seen(layout.frame.code)?);
    let instruction = seen(layout.frame.instruction)?;
    let place = (!frames::is_entry(layout, frame)).then(|| frames::place_of(memory, frame));
    let since = before.filter(|it| it.words[1].value == code.value).map_or(walk, |it| it.since);
    let (mark, line) = match place.flatten() {
        Some((object, offset)) => {
            let field =
                if layout.code.version == 0 { layout.code.file } else { layout.code.version };
            (object.seen(field)?, lines.frame(memory, object, offset, walk.wrapping_sub(since))?.0)
        }
        None => (code, 0),
    };
    Some(Known { address, words: [previous, code, instruction, mark], line, hash: 0, since })
}
