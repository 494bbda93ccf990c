//! What a thread's frames say: their code and instruction, and the run of the evaluator that has each.

use cpython::layout::{self, Chain, Layout};

use super::memory::{Memory, Seen, Span};

const MAX_EMPTY_RUNS: usize = 16;
const INSTRUCTION_BYTES: u64 = 2;

/// The words that lead from a thread's state to its innermost frame: the address of the `cframe`, and
/// that of the frame, which may be 0. A Python that has no `cframe` gives the second word twice.
#[inline(always)]
pub fn innermost(memory: &Memory, state: u64) -> Option<[Seen; 2]> {
    let thread = &memory.interpreter.layout.thread;
    let cframe =
        memory.seen(state, if thread.cframe == 0 { thread.frame } else { thread.cframe })?;
    let holder = if thread.is_frame_in_cframe { cframe.value } else { state };
    Some([cframe, memory.seen(holder, thread.frame)?])
}

#[inline(always)]
pub fn is_entry(layout: &Layout, frame: Span<'_>) -> bool {
    layout.chain == Chain::Entries && frame.byte(layout.frame.owner) >= layout::Frame::ENTRY
}

/// Given the addresses of the thread's frames from the innermost outwards, calls `visit` for each run
/// of the evaluator, with how many frames it and those inside it have, and an address in its C frame.
pub fn each_run(
    memory: &Memory,
    addresses: impl Iterator<Item = u64>,
    mut visit: impl FnMut(usize, u64),
) -> Option<()> {
    let layout @ Layout { thread, frame: fields, .. } = &memory.interpreter.layout;
    let state = memory.interpreter.thread_state();
    let (mut cframe, mut count) = (innermost(memory, state)?[0].value, 0);
    let outer_of = |cframe| memory.word(cframe, thread.outer_cframe);
    // That flag of 3.11's which marks the first frame of a run is also set in generators that `throw`
    // resumes. So a run ends before the innermost frame of the next.
    let end_of = |cframe| match outer_of(cframe)? {
        0 => Some(0),
        outer => memory.word(outer, thread.frame),
    };
    let mut end = if layout.chain == Chain::Runs { end_of(cframe)? } else { 0 };
    for address in addresses {
        // Runs that have no frame of their own are few, unless the chain has become a circle.
        for _ in 0..MAX_EMPTY_RUNS {
            if address != end {
                break;
            }
            visit(count, cframe);
            cframe = outer_of(cframe)?;
            end = end_of(cframe)?;
        }
        count += 1;
        let frame = || memory.span(address, fields.size);
        // `throw` links the generators that delegate, and does not run them.
        let is_suspended =
            |it: Span<'_>| it.word(fields.generator) != 0 && it.int(fields.stack_depth) >= 0;
        match layout.chain {
            Chain::Entries if is_entry(layout, frame()?) => visit(count, address),
            Chain::Objects if !is_suspended(frame()?) => {
                visit(count, cframe);
                cframe = outer_of(cframe)?;
            }
            _ => {}
        }
    }
    if layout.chain == Chain::Runs {
        visit(count, cframe);
    }
    Some(())
}

/// From 3.14 on the low bits of a reference are flags.
#[inline(always)]
pub fn without_flags(reference: u64) -> u64 {
    reference & !7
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
    let code = code_at(memory, without_flags(frame.word(layout.frame.code)))?;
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
