//! A hash of a thread's Python frames for each event of a trace, from those of the last event.
//!
//! Mostly only the innermost frame has moved. The others are known by the few words that led to them.
//! Their code objects are still the same ones, since compiling would have been an event itself.

use ledger::layout::Frame;
use unwind::MAX_FRAMES;

use super::code::Lines;
use super::frames;
use super::memory::{Memory, Seen};
use crate::base::buffer::mix;

/// How many frames may have returned, for the rest to be recognised.
const MAX_RETURNS: usize = 6;

/// Adds a frame to the hash of its callers.
#[inline(always)]
pub fn add(hash: u64, frame: Frame) -> u64 {
    mix(hash, frame.0)
}

#[derive(Clone, Copy)]
struct Known {
    address: u64,
    /// Its caller, its code object, its instruction, and the code's version or else its file.
    words: [Seen; 4],
    /// Of this frame and all further out.
    hash: u64,
    /// The first of the walks that have all found this code object at this address.
    since: u32,
}

/// All zeroes has no frames.
pub struct Previous {
    /// The number of the walk, and the epoch of the memory, that the frames are from.
    stamp: (u32, u64),
    depth: usize,
    /// Outermost first.
    known: [Known; MAX_FRAMES],
    /// Those of the walk in progress, innermost first, each with its line in place of a hash.
    fresh: [Known; MAX_FRAMES],
}

impl Previous {
    /// `None` if a frame cannot be read, or there are too many. `follows` tells that no acquisition has
    /// gone without a stack.
    #[inline(always)]
    pub fn hash(&mut self, memory: &Memory, lines: &mut Lines, follows: bool) -> Option<u64> {
        let walk = lines.begin_walk();
        let last = core::mem::replace(&mut self.stamp, (walk, memory.epoch));
        let is_usable = follows && last == (walk.wrapping_sub(1), memory.epoch);
        let mut candidates = core::mem::take(&mut self.depth) * usize::from(is_usable);
        let (mut address, mut fresh) = (frames::innermost(memory, false)?.1, 0);
        let joined = loop {
            let known = self.known.get(..candidates)?;
            let mut nearest = known.iter().enumerate().rev().take(MAX_RETURNS);
            let same = nearest.find(|(_, it)| it.address == address);
            if let Some((index, _)) = same {
                // SAFETY: the words were seen in this epoch of the memory.
                let has_changed = |it: &Known| !unsafe { memory.still_has(&it.words) };
                match known.get(..=index)?.iter().rposition(has_changed) {
                    Some(changed) => candidates = changed,
                    None => break index + 1,
                }
            }
            if address == 0 {
                break 0;
            }
            let frame = read(memory, lines, address, same.map(|(_, it)| it), walk)?;
            *self.fresh.get_mut(fresh)? = frame;
            (address, fresh) = (frame.words[0].value, fresh + 1);
        };
        let mut hash = self.known.get(joined.wrapping_sub(1)).map_or(0, |it| it.hash);
        let places = self.known.get_mut(joined..joined + fresh)?.iter_mut();
        for (place, frame) in places.zip(self.fresh.get(..fresh)?.iter().rev()) {
            hash = if frame.hash == 0 { hash } else { add(hash, Frame(frame.hash)) };
            *place = Known { hash, ..*frame };
        }
        self.depth = joined + fresh;
        Some(hash)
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
    let (mark, hash) = match place.flatten() {
        Some((object, offset)) => {
            let field =
                if layout.code.version == 0 { layout.code.file } else { layout.code.version };
            (object.seen(field)?, lines.frame(memory, object, offset, walk.wrapping_sub(since))?.0)
        }
        None => (code, 0),
    };
    Some(Known { address, words: [previous, code, instruction, mark], hash, since })
}
