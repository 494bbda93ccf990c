//! From the changing stack of each ring to the trace's tree of stacks.

use foldhash::HashMap;
use ledger::layout::Frame;
use ledger::rings::Change;
use trace::{LibraryId, StackId};

use crate::Writer;
use crate::ring::{Word, value};

/// One frame of a ring's stack, with what is known of the stack down to it.
#[derive(Clone, Copy, Default)]
struct Step {
    frame: u64,
    /// Two independent hashes of the program's frames so far, which together stand for them.
    key: (u64, u64),
    /// How many of the frames so far are the program's.
    depth: usize,
    /// The trace's number for the stack so far, once that has been needed; else `NONE`.
    stack: StackId,
}

/// The last stack of a ring, outermost first.
#[derive(Default)]
pub struct Path {
    steps: Vec<Step>,
    truncated: bool,
}

/// The stacks of one process image.
pub struct Stacks {
    most_frames: usize,
    /// By the agent's number, the trace's; `None` for one of rtrace's own.
    libraries: Vec<Option<LibraryId>>,
    /// With this, an event costs one look-up however many of its frames are new.
    known: HashMap<(u64, u64), StackId>,
}

#[inline(always)]
fn mix(hash: u64, frame: u64, factor: u64) -> u64 {
    let product = u128::from(hash.wrapping_add(factor) ^ frame) * u128::from(factor);
    product as u64 ^ (product >> 64) as u64
}

impl Stacks {
    pub fn new(most_frames: usize) -> Self {
        Self { most_frames, libraries: Vec::new(), known: HashMap::default() }
    }

    /// Adds the library with the agent's next number.
    pub fn add_library(&mut self, library: Option<LibraryId>) {
        self.libraries.push(library);
    }

    /// Applies a record's change to its ring's stack, and gives the result's number.
    /// Fails if the change does not fit.
    #[inline(always)]
    pub fn follow(
        &mut self,
        path: &mut Path,
        change: Change,
        frames: &[Word],
        writer: &mut Writer,
    ) -> Option<StackId> {
        if change.kept > path.steps.len() {
            return None;
        }
        path.steps.truncate(change.kept);
        if path.truncated != change.truncated {
            path.truncated = change.truncated;
            path.steps.iter_mut().for_each(|step| step.stack = StackId::NONE);
        }
        let mut step = path.steps.last().copied().unwrap_or_default();
        for &frame in frames {
            step.frame = value(frame);
            let is_own = match Frame(step.frame).library() {
                Some(number) => self.libraries.get(number)?.is_none(),
                None => false,
            };
            if !is_own {
                step.key = (
                    mix(step.key.0, step.frame, 0x9e37_79b9_7f4a_7c15),
                    mix(step.key.1, step.frame, 0xd134_2543_de82_ef95),
                );
                step.depth += 1;
                step.stack = StackId::NONE;
            }
            path.steps.push(step);
        }
        if step.stack == StackId::NONE {
            let key = (step.key.0 ^ u64::from(path.truncated), step.key.1);
            step.stack =
                self.known.get(&key).copied().unwrap_or_else(|| self.enter(path, key, writer));
            path.steps
                .iter_mut()
                .rev()
                .take_while(|last| last.depth == step.depth)
                .for_each(|last| last.stack = step.stack);
        }
        Some(step.stack)
    }

    #[cold]
    #[inline(never)]
    fn enter(&mut self, path: &mut Path, key: (u64, u64), writer: &mut Writer) -> StackId {
        let depth = path.steps.last().map_or(0, |step| step.depth);
        let cut = depth.saturating_sub(self.most_frames);
        let root = if cut > 0 || path.truncated { StackId::TRUNCATED } else { StackId::NONE };
        // A stack that is cut short has another root than the whole stacks within it.
        let base = path.steps.iter().rev().find(|step| cut == 0 && step.stack != StackId::NONE);
        let (mut stack, mut done) = base.map_or((root, cut), |step| (step.stack, step.depth));
        for step in &mut path.steps {
            if step.depth > done {
                let frame = Frame(step.frame);
                let library = frame.library().and_then(|number| self.libraries[number]);
                let frame = writer.frame(trace::Frame { library, address: frame.address() });
                (stack, done) = (writer.stack(stack, frame), step.depth);
                if cut == 0 {
                    step.stack = stack;
                }
            }
        }
        self.known.insert(key, stack);
        stack
    }
}
