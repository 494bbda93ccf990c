//! The walk along a thread's frames.

use cpython::layout::{self, Chain, Layout};

use super::memory::{Memory, Span};

/// A chain may have become a circle.
const MAX_STEPS: usize = 4 * unwind::MAX_FRAMES;
const INSTRUCTION_BYTES: u64 = 2;

/// What a walk comes to, from the innermost frame outwards.
pub enum Step<'a> {
    /// A frame's code object, and the offset of its instruction in bytes.
    Frame(Span<'a>, usize),
    /// The frames since the last such step are those of the run of the evaluator whose C frame holds
    /// this address.
    Run(u64),
}

/// The addresses of the thread's innermost `cframe` and frame. Each may be 0. If it `is_wary`, the
/// state's page is proven afresh: the state lies in the heap, whose pages libc gives back unseen.
#[inline(always)]
pub fn innermost(memory: &Memory, is_wary: bool) -> Option<(u64, u64)> {
    let (thread, state) = (&memory.interpreter.layout.thread, memory.interpreter.thread_state());
    if state == 0 {
        return Some((0, 0));
    }
    if is_wary {
        memory.forget(state);
    }
    let cframe = if thread.cframe == 0 { 0 } else { memory.word(state, thread.cframe)? };
    Some((
        cframe,
        memory.word(if thread.is_frame_in_cframe { cframe } else { state }, thread.frame)?,
    ))
}

#[inline(always)]
pub fn is_entry(layout: &Layout, frame: Span<'_>) -> bool {
    layout.chain == Chain::Entries && frame.byte(layout.frame.owner) >= layout::Frame::ENTRY
}

/// Calls `visit` for each step, until that gives `None`. Gives `None` unless it came to the end.
#[inline(always)]
pub fn walk<'a>(memory: &'a Memory, mut visit: impl FnMut(Step<'a>) -> Option<()>) -> Option<()> {
    let Layout { chain, thread, frame: fields, .. } = &memory.interpreter.layout;
    let (mut cframe, mut address) = innermost(memory, true)?;
    if address == 0 {
        return Some(());
    }
    let outer_of = |cframe| memory.word(cframe, thread.outer_cframe).unwrap_or(0);
    // The innermost frame of the run outside a `cframe`'s. That flag of 3.11's which marks the
    // first frame of a run is also set in generators that `throw` resumes.
    let end_of = |cframe| match outer_of(cframe) {
        0 => Some(0),
        outer => memory.word(outer, thread.frame),
    };
    let mut end_of_run = if *chain == Chain::Runs { end_of(cframe)? } else { 0 };
    for _ in 0..MAX_STEPS {
        if *chain == Chain::Runs && address == end_of_run && cframe != 0 {
            visit(Step::Run(cframe))?;
            if address != 0 {
                cframe = outer_of(cframe);
                end_of_run = end_of(cframe)?;
                continue;
            }
        }
        if address == 0 {
            return Some(());
        }
        let frame = memory.span(address, fields.size)?;
        if is_entry(&memory.interpreter.layout, frame) {
            visit(Step::Run(address))?;
        } else if let Some((code, offset)) = place_of(memory, frame) {
            visit(Step::Frame(code, offset))?;
        }
        // `throw` links the generators that delegate, and does not run them.
        let is_suspended =
            || frame.word(fields.generator) != 0 && frame.int(fields.stack_depth) >= 0;
        if *chain == Chain::Objects && cframe != 0 && !is_suspended() {
            visit(Step::Run(cframe))?;
            cframe = outer_of(cframe);
        }
        address = frame.word(fields.previous);
    }
    None
}

/// The code object at an address, if there is one.
#[inline(always)]
pub fn code_at<'a>(memory: &'a Memory, address: u64) -> Option<Span<'a>> {
    let layout = &memory.interpreter.layout;
    let code = memory.span(address, layout.code.size)?;
    (code.word(layout.object_type) == memory.interpreter.code_type).then_some(code)
}

/// `None` for a frame that Python's own tracebacks leave out, since it is still being set up.
#[inline(always)]
pub fn place_of<'a>(memory: &'a Memory, frame: Span<'_>) -> Option<(Span<'a>, usize)> {
    let layout = &memory.interpreter.layout;
    // From 3.14 on the low bits of a reference are flags.
    let code = code_at(memory, frame.word(layout.frame.code) & !7)?;
    if layout.chain == Chain::Objects {
        let index = frame.int(layout.frame.instruction).max(0);
        return Some((code, index as usize * INSTRUCTION_BYTES as usize));
    }
    let first = match layout.code.copies {
        0 => code.address + layout.code.size as u64,
        copies => {
            let index = frame.int(layout.frame.copy) as u32 as usize;
            memory.word(code.word(copies), (1 + index) * size_of::<u64>())?
        }
    };
    let index = frame.word(layout.frame.instruction).wrapping_sub(first).cast_signed() >> 1;
    let is_running = frame.byte(layout.frame.owner) == layout::Frame::GENERATORS
        || index >= code.int(layout.code.first_traceable).into();
    (is_running && index < code.word(layout.length).cast_signed())
        .then(|| (code, (index.max(0) as u64 * INSTRUCTION_BYTES) as usize))
}
