//! What a frame has of the registers.

use ledger::rings::SAVED_REGISTERS;

/// The registers that can be recovered for each frame of a stack.
#[derive(Clone, Copy, Debug, Default)]
pub struct Registers {
    pub instruction_pointer: u64,
    pub stack_pointer: u64,
    /// Those that a call preserves.
    pub saved: [u64; SAVED_REGISTERS],
}
