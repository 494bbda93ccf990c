//! The step out of a frame that has no unwind table.
//!
//! The frame pointer may hold anything, so nothing is taken on trust. The frame's own code must
//! show that it keeps one, the two words there must lie further up the same stack, and the second
//! must be a return address.

use preload::page;

use crate::arch::{self, Registers, Rule};
use crate::loader;
use crate::memory::{Pages, Reader};
use crate::rule_cache::RULES;

/// The largest frame that is searched for a return address.
const MAX_SEARCHED_BYTES: u64 = 4096;
/// A JVM keeps all its code within this by default.
const MAX_GENERATED_BYTES: u64 = 256 << 20;

/// The caller of a frame whose rule [needs checks](Rule::needs_checks).
#[cold]
#[inline(never)]
pub fn step(rule: Rule, frame: Registers, pages: &mut Pages<'_>) -> Option<Registers> {
    if !pages.is_further_up(frame.sp, frame.fp) {
        return None;
    }
    let mut reader = Reader::new(pages);
    let caller = Rule::follow_frame_pointer(frame, |address| reader.word(address))?;
    let is_own = rule == Rule::FRAMED || generated_code_has_frame(frame, caller, pages);
    let returns = is_own
        && (is_return_address(caller.pc.wrapping_add(1), pages)
            || rule == Rule::GENERATED && is_among_generated(frame, caller, pages));
    returns.then_some(caller)
}

/// A JVM's interpreter pushes an address in its own generated code and jumps, so no call precedes that.
/// Such a frame is known by its caller, which is generated code nearby and has a frame further up.
fn is_among_generated(frame: Registers, caller: Registers, pages: &mut Pages<'_>) -> bool {
    frame.pc.abs_diff(caller.pc) <= MAX_GENERATED_BYTES
        && pages.is_further_up(caller.sp, caller.fp)
        && !loader::is_loaded(caller.pc)
        && pages.code(caller.pc..caller.pc.wrapping_add(1)).is_some()
}

/// Generated code can be replaced at any time, so it is judged anew, by the cheapest sign first.
/// Only the page that is running is searched, since another thread may free the next.
fn generated_code_has_frame(frame: Registers, caller: Registers, pages: &mut Pages<'_>) -> bool {
    let is_calling = follows_generated_call(frame.pc.wrapping_add(1), pages);
    if (is_calling || is_among_generated(frame, caller, pages))
        && hides_no_caller(frame, caller, is_calling, pages)
    {
        return true;
    }
    let start = page::round_down(frame.pc as usize) as u64;
    let (at, distance) = ((frame.pc - start) as usize, frame.fp.wrapping_sub(frame.sp));
    pages.code(start..start.wrapping_add(page::size() as u64)).is_some_and(|code| {
        is_calling && arch::leaves_by_frame_pointer(code, at + 1, Some(distance)) == Some(true)
            || arch::has_frame_pointer(code, at)
    })
}

/// If the frame pointer is really that of an outer frame, the frames that it skips have no names
/// unless one is in a loaded object. The return address into that one would lie below it. Only at a call
/// is the stack known to be aligned.
fn hides_no_caller(
    frame: Registers,
    caller: Registers,
    is_calling: bool,
    pages: &mut Pages<'_>,
) -> bool {
    let is_chained = pages.is_further_up(caller.sp, caller.fp) || loader::is_known(caller.pc);
    let mut reader = Reader::new(pages);
    let is_harmless = |address| reader.word(address).is_some_and(|word| !loader::is_known(word));
    is_chained
        && frame.fp.wrapping_sub(frame.sp) <= MAX_SEARCHED_BYTES
        && match is_calling {
            true => arch::return_address_places(frame.sp..frame.fp).all(is_harmless),
            false => (frame.sp / 8..frame.fp / 8).map(|word| word * 8).all(is_harmless),
        }
}

fn is_return_address(address: u64, pages: &mut Pages<'_>) -> bool {
    // A walk has come through here before.
    if RULES.get(address.wrapping_sub(1)).is_some_and(|rule| rule != Rule::UNKNOWN) {
        return true;
    }
    // SAFETY: the frame pointer has passed its checks, so the address is that of a running frame,
    // whose object stays loaded.
    if let Some((segments, _)) = unsafe { loader::find(address.wrapping_sub(1)) } {
        let split = segments.code(address.wrapping_sub(1)).and_then(|code| {
            code.split_at_checked(address.wrapping_sub(code.as_ptr() as u64) as usize)
        });
        return split.is_some_and(|(before, after)| {
            arch::ends_with_call(before) || after.starts_with(arch::SIGNAL_RETURN)
        });
    }
    follows_generated_call(address, pages)
}

fn follows_generated_call(address: u64, pages: &mut Pages<'_>) -> bool {
    let call = address.wrapping_sub(arch::CALL_BYTES as u64);
    // The code can begin with a call, at the start of its mapping.
    let page = page::round_down(address.wrapping_sub(1) as usize) as u64;
    let mut starts = [call.max(page), call].into_iter();
    starts.any(|start| pages.code(start..address).is_some_and(arch::ends_with_call))
}
