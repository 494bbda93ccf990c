//! What a frame has of the registers of an x86-64 thread.

use gimli::{Register, X86_64};
use ledger::rings::SAVED_REGISTERS;

/// The registers that can be recovered for each frame of a stack.
#[derive(Clone, Copy, Debug, Default)]
pub struct Registers {
    pub instruction_pointer: u64,
    pub stack_pointer: u64,
    /// Those that a call preserves.
    pub saved: [u64; SAVED_REGISTERS],
}

/// The numbers that unwind tables have for these registers, in the order of [`Registers::saved`].
pub const SAVED: [Register; SAVED_REGISTERS] =
    [X86_64::RBX, X86_64::RBP, X86_64::R12, X86_64::R13, X86_64::R14, X86_64::R15];
pub const STACK_POINTER: Register = X86_64::RSP;
pub const RETURN_ADDRESS: Register = X86_64::RA;
