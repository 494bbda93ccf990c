//! The caller of a frame that has no unwind table, found by following its code to a return.

use foldhash::HashSet;
use iced_x86::{Decoder, DecoderOptions, FlowControl, Instruction, Mnemonic, OpKind, Register};
use unwinder::Registers;

use crate::memory::Memory;

const MAX_INSTRUCTIONS: usize = 4000;
const MAX_INSTRUCTION_BYTES: usize = 15;
/// In the order of [`Registers::saved`].
const SAVED: [Register; 6] =
    [Register::RBX, Register::RBP, Register::R12, Register::R13, Register::R14, Register::R15];

/// One way through the code.
#[derive(Clone, Copy)]
struct Path {
    registers: Registers,
    /// Below this address the stack has what the way itself has pushed.
    highest: u64,
}

/// `None` if no way leads to a return that fits the stack.
pub fn caller_by_epilogue(memory: &Memory, registers: Registers) -> Option<Registers> {
    let mut paths = vec![Path { registers, highest: registers.stack_pointer }];
    let mut seen = HashSet::default();
    while let Some(mut path) = paths.pop().filter(|_| seen.len() < MAX_INSTRUCTIONS) {
        let address = path.registers.instruction_pointer;
        let code = memory.read_exact(address, MAX_INSTRUCTION_BYTES);
        let Some(code) = code.filter(|_| seen.insert(address)) else { continue };
        let instruction = Decoder::with_ip(64, &code, address, DecoderOptions::NONE).decode();
        let at = |instruction_pointer, path: Path| Path {
            registers: Registers { instruction_pointer, ..path.registers },
            ..path
        };
        let next = instruction.next_ip();
        match instruction.flow_control() {
            // After a call that never returns comes another function, which ends too low or out of alignment.
            FlowControl::Return
                if path.registers.stack_pointer == path.highest && path.highest % 16 == 8 =>
            {
                let instruction_pointer = memory.word(path.registers.stack_pointer)?;
                return Some(Registers {
                    instruction_pointer,
                    stack_pointer: path.registers.stack_pointer + 8,
                    ..path.registers
                });
            }
            FlowControl::UnconditionalBranch => {
                paths.push(at(instruction.near_branch_target(), path))
            }
            FlowControl::ConditionalBranch => {
                paths.extend([instruction.near_branch_target(), next].map(|it| at(it, path)))
            }
            FlowControl::Call | FlowControl::IndirectCall => paths.push(at(next, path)),
            FlowControl::Next => {
                paths.extend(path.execute(memory, &instruction).map(|()| at(next, path)))
            }
            _ => {}
        }
    }
    None
}

impl Path {
    /// Does what an instruction does to the stack pointer, and to registers that it restores.
    fn execute(&mut self, memory: &Memory, instruction: &Instruction) -> Option<()> {
        let top = self.registers.stack_pointer;
        let target =
            (instruction.op0_kind() == OpKind::Register).then(|| instruction.op0_register());
        let amount = || instruction.try_immediate(1).ok();
        self.registers.stack_pointer = match (instruction.mnemonic(), target) {
            (Mnemonic::Push, _) => top.checked_sub(8)?,
            (Mnemonic::Pop, _) => {
                let index = SAVED.iter().position(|&it| Some(it) == target);
                if let Some(index) = index.filter(|_| top >= self.highest) {
                    self.registers.saved[index] = memory.word(top)?;
                }
                top.checked_add(8)?
            }
            (Mnemonic::Add, Some(Register::RSP)) => top.wrapping_add(amount()?),
            (Mnemonic::Sub, Some(Register::RSP)) => top.wrapping_sub(amount()?),
            (Mnemonic::Leave, _) | (_, Some(Register::RSP)) => return None,
            _ => top,
        };
        self.highest = self.highest.max(self.registers.stack_pointer);
        Some(())
    }
}
