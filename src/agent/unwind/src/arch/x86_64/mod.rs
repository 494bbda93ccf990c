//! What is specific to x86-64.

mod code;
mod epilogue;
mod expression;
mod instruction;
mod registers;
mod rule;

use core::arch::asm;
use core::ops::Range;

pub use code::{
    CALL_BYTES, SIGNAL_RETURN, ends_with_call, has_frame_pointer, leaves_by_frame_pointer,
};
pub use epilogue::rule_by_epilogue;
pub use expression::{cfa_expression, saved_expression};
pub use registers::{FRAME_POINTER, Registers, STACK_POINTER};
pub use rule::Rule;

/// Keeps the call before this from becoming a tail call, which would give up the caller's frame.
#[inline(always)]
pub fn prevent_tail_call() {
    // SAFETY: there is no instruction.
    unsafe { asm!("", options(nostack, preserves_flags)) };
}

/// Where in a part of the stack a call that keeps to the ABI can have left its return address.
pub fn return_address_places(range: Range<u64>) -> impl Iterator<Item = u64> {
    (range.start / 16..range.end / 16).map(|unit| unit * 16 + 8)
}

/// Reads a word that belongs to no Rust object.
///
/// # Safety
/// The eight bytes must be readable.
#[inline(always)]
pub unsafe fn load(address: u64) -> u64 {
    let word;
    // SAFETY: the bytes are readable, and a load in assembly needs no Rust object behind it.
    unsafe {
        asm!("mov {}, [{}]", lateout(reg) word, in(reg) address, options(nostack, readonly, preserves_flags));
    }
    word
}

/// As [`load`], at the sum of two numbers.
///
/// # Safety
/// The eight bytes must be readable.
#[inline(always)]
pub unsafe fn load_at(base: u64, offset: u64) -> u64 {
    let word;
    // SAFETY: the bytes are readable, and a load in assembly needs no Rust object behind it.
    unsafe {
        asm!("mov {}, [{} + {}]", lateout(reg) word, in(reg) base, in(reg) offset, options(nostack, readonly, preserves_flags));
    }
    word
}
