//! Telling that stacks of different traces are the same.

use trace::{Catalog, FrameId, StackId};

use crate::Interner;

/// A function and the number of a line, which outlast a rebuild, as the offset of `_start`, for one, does not.
type Call = (Vec<u8>, usize);

/// Numbers for stacks that are the same in every trace.
#[derive(Default)]
pub struct Paths {
    calls: Interner<Call>,
    /// By the path of the callers and the innermost call.
    paths: Interner<(usize, usize)>,
}

impl Paths {
    /// Each stack's number, by its own. `lines` has those of each frame's calls.
    pub fn number_stacks(&mut self, catalog: &Catalog, lines: &[Vec<usize>]) -> Vec<usize> {
        const ROOTS: usize = 2;
        let frames = (0..catalog.frame_count()).map(|frame| {
            let calls = catalog.calls(FrameId(frame as u32)).zip(&lines[frame]);
            calls
                .map(|(call, &line)| self.calls.insert_full((call.function(), line)).0)
                .collect::<Vec<_>>()
        });
        let frames: Vec<_> = frames.collect();
        let mut stacks: Vec<usize> = Vec::with_capacity(catalog.stack_count());
        for stack in 0..catalog.stack_count() {
            stacks.push(catalog.node(StackId(stack as u32)).map_or(stack, |(callers, frame)| {
                let calls = frames[frame.0 as usize].iter().rev();
                calls.fold(stacks[callers.0 as usize], |path, &call| {
                    ROOTS + self.paths.insert_full((path, call)).0
                })
            }));
        }
        stacks
    }
}

/// What tells two sites in one function apart if it has no lines.
pub fn offset(catalog: &Catalog, stack: StackId) -> Option<u64> {
    let call = catalog.source_stack(stack).next()?;
    (call.location.line == 0 && call.library.is_some()).then_some(call.address)
}
