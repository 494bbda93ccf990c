//! The size of a frame, from what its function pops on the way out.

#![forbid(unsafe_code)]

use super::code::{SIGNAL_RETURN, ends_with_call};
use super::instruction::{Effect, decode};
use super::rule::Rule;
use crate::bytes::Bytes;

const MAX_INSTRUCTIONS: usize = 4000;
const MAX_BRANCHES: usize = 48;
/// How a function goes on that hands the result of `main` or of a thread to one that never returns.
const PASS_RESULT_ON: [&[u8]; 3] = [b"\x89\xc7\xe8", b"\x48\x89\xc7\xe8", b"\x48\x63\xf8\xe8"];

/// The rule of a frame whose call ends at `address`, in a segment of a compiler's code.
#[inline(never)]
pub fn rule_by_epilogue(code: &[u8], address: u64) -> Option<Rule> {
    let start = (address.wrapping_sub(code.as_ptr() as u64) as usize).checked_add(1)?;
    let (before, after) = code.split_at_checked(start)?;
    if after.starts_with(SIGNAL_RETURN) {
        return Some(Rule::OF_SIGNAL);
    } else if !ends_with_call(before) {
        return None;
    }
    let is_direct = matches!(before, [.., 0xe8, _, _, _, _]);
    let is_first = !is_direct && PASS_RESULT_ON.iter().any(|next| after.starts_with(next));
    search(code, start).or(is_first.then_some(Rule::ENTRY))
}

/// Follows the code until it leaves the function, and takes other branches if a way leads nowhere.
fn search(code: &[u8], start: usize) -> Option<Rule> {
    let (mut branches, mut count, mut left) = ([start; MAX_BRANCHES], 1, MAX_INSTRUCTIONS);
    for index in 0..MAX_BRANCHES {
        let start = *branches.get(index).filter(|_| index < count)?;
        let found = follow(code, start, &mut left, &mut |target| {
            let is_new = !branches.iter().take(count).any(|&known| known == target);
            if let Some(place) = branches.get_mut(count).filter(|_| is_new) {
                (*place, count) = (target, count + 1);
            }
        });
        if found.is_some() {
            return found;
        }
    }
    None
}

/// A call that never returns may be followed by another function. That one pushes before it pops,
/// or pops nothing, and neither is the end of a function that has made a call.
fn follow(
    code: &[u8],
    mut at: usize,
    left: &mut usize,
    branch: &mut dyn FnMut(usize),
) -> Option<Rule> {
    let (mut popped, mut saved) = (0_i32, None);
    loop {
        *left = left.checked_sub(1)?;
        let mut bytes = Bytes(code.get(at..)?);
        let effect = decode(&mut bytes)?;
        at = code.len() - bytes.0.len();
        match effect {
            Effect::Pops(bytes @ 1..) => popped = popped.checked_add(bytes)?,
            Effect::PopsFp => (saved, popped) = (Some(popped), popped.checked_add(8)?),
            // After the pops a jump is a tail call. The stack is aligned at every call.
            Effect::Return | Effect::Jump(_) if popped % 16 == 8 => {
                let bytes = popped.checked_add(8)?;
                return Rule::of_frame(bytes, saved.map(|before| bytes - before));
            }
            Effect::Jump(Some(offset)) if popped == 0 => {
                branch(at.checked_add_signed(offset as isize)?);
                return None;
            }
            Effect::Branch(offset) if popped == 0 => {
                branch(at.checked_add_signed(offset as isize)?)
            }
            Effect::Call | Effect::ChangesFp if popped == 0 => {}
            Effect::Other => {}
            _ => return None,
        }
    }
}
