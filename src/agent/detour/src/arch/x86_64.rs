//! Rewriting x86-64 instructions for another address.

use ledger::detour::{Detour, JUMP_BYTES, Request, TRAMPOLINE_BYTES};
use yaxpeax_arch::LengthedInstruction;
use yaxpeax_x86::long_mode::{InstDecoder, Instruction, Opcode, Operand, RegSpec};

const INT3: u8 = 0xcc;

/// A jump at one address to another, if that is within reach.
fn jump(from: usize, to: usize) -> Option<[u8; JUMP_BYTES]> {
    let [a, b, c, d] = distance(from.wrapping_add(JUMP_BYTES), to)?.to_le_bytes();
    Some([0xe9, a, b, c, d])
}

fn distance(from: usize, to: usize) -> Option<i32> {
    to.wrapping_sub(from).cast_signed().try_into().ok()
}

/// An instruction in its first place.
struct Decoded<'a> {
    instruction: Instruction,
    bytes: &'a [u8],
    end: usize,
}

impl<'a> Decoded<'a> {
    fn at(code: &'a [u8], address: usize) -> Option<Self> {
        let instruction = InstDecoder::default().decode_slice(code).ok()?;
        let bytes = code.get(..instruction.len().to_const() as usize)?;
        Some(Self { instruction, bytes, end: address + bytes.len() })
    }

    fn operands(&self) -> impl Iterator<Item = Operand> {
        (0..self.instruction.operand_count()).map(|index| self.instruction.operand(index))
    }

    /// Where it may go on, if it says so by a distance, and how many bytes that has.
    fn branch(&self) -> Option<(usize, usize)> {
        use Opcode::*;
        let opcode = self.instruction.opcode();
        let is_other =
            matches!(opcode, JMP | CALL | LOOP | LOOPZ | LOOPNZ | JRCXZ | JECXZ | XBEGIN);
        let (offset, width) =
            match self.operands().next().filter(|_| is_other || opcode.is_jcc())? {
                Operand::ImmediateI8 { imm } => (imm.into(), 1),
                Operand::ImmediateI32 { imm } => (imm, 4),
                _ => return None,
            };
        Some((self.end.wrapping_add_signed(offset as isize), width))
    }

    /// How far from its end the memory lies that it names relative to `rip`.
    fn displacement(&self) -> Option<i32> {
        self.operands().find_map(|operand| match operand {
            Operand::MemDeref { base: RegSpec::RIP }
            | Operand::MemDerefMasked { base: RegSpec::RIP, .. } => Some(0),
            Operand::Disp { base: RegSpec::RIP, disp }
            | Operand::DispMasked { base: RegSpec::RIP, disp, .. } => Some(disp),
            _ => None,
        })
    }
}

/// The trampoline, as it is written.
struct Output {
    bytes: [u8; TRAMPOLINE_BYTES],
    length: usize,
    place: usize,
}

impl Output {
    fn put(&mut self, bytes: &[u8]) -> Option<()> {
        self.bytes.get_mut(self.length..)?.get_mut(..bytes.len())?.copy_from_slice(bytes);
        self.length += bytes.len();
        Some(())
    }

    /// Puts an instruction that ends with its distance to `target`.
    fn put_relative(&mut self, opcode: &[u8], target: usize) -> Option<()> {
        self.put(opcode)?;
        self.put(&distance(self.place + self.length + 4, target)?.to_le_bytes())
    }

    fn put_moved(&mut self, old: &Decoded<'_>) -> Option<()> {
        let opcode = old.instruction.opcode();
        let in_memory = old.displacement().map(|it| old.end.wrapping_add_signed(it as isize));
        match (opcode, old.branch(), in_memory) {
            (Opcode::CALL, Some((target, _)), _) => self.put_call(&[0xe9], target, old.end),
            (Opcode::CALL, _, Some(slot)) => self.put_call(&[0xff, 0x25], slot, old.end),
            // A breakpoint stands for an instruction that only the debugger knows.
            (Opcode::CALL | Opcode::INT, ..) => None,
            (Opcode::JMP, Some((target, _)), _) => self.put_relative(&[0xe9], target),
            (_, Some((target, width)), _) if opcode.is_jcc() => {
                let condition = old.bytes[old.bytes.len() - width - 1] & 15;
                self.put_relative(&[0x0f, 0x80 | condition], target)
            }
            (_, Some(_), _) => None,
            (_, None, Some(target)) => self.put_mended(old, target),
            (_, None, None) => self.put(old.bytes),
        }
    }

    /// The callee must return to the function itself, since only that has an unwind table.
    fn put_call(&mut self, jump: &[u8], target: usize, return_address: usize) -> Option<()> {
        (!has_shadow_stack()).then_some(())?;
        self.put(&[0xff, 0x35, jump.len() as u8 + 4, 0, 0, 0])?;
        self.put_relative(jump, target)?;
        self.put(&return_address.to_le_bytes())
    }

    /// The displacement comes before any immediate, and the decoder confirms its place.
    fn put_mended(&mut self, old: &Decoded<'_>, target: usize) -> Option<()> {
        let (length, was) = (old.bytes.len(), old.displacement()?.to_le_bytes());
        let new = distance(self.place + self.length + length, target)?;
        let mended = [0, 1, 2, 4].into_iter().find_map(|immediate| {
            let mut bytes = [0; 15];
            bytes[..length].copy_from_slice(old.bytes);
            let field = &mut bytes[length.checked_sub(immediate + 4)?..][..4];
            (*field == was).then(|| field.copy_from_slice(&new.to_le_bytes()))?;
            let again = Decoded::at(&bytes, 0)?;
            (again.bytes.len() == length && again.displacement() == Some(new)).then_some(bytes)
        })?;
        self.put(&mended[..length])
    }
}

fn has_shadow_stack() -> bool {
    let mut pointer = 0_usize;
    // SAFETY: this only reads a register, and does nothing where there is no shadow stack.
    unsafe { core::arch::asm!("rdsspq {}", inout(reg) pointer, options(nomem, nostack)) };
    pointer != 0
}

fn instructions(code: &[u8], address: usize) -> impl Iterator<Item = Option<Decoded<'_>>> {
    let mut done = 0;
    core::iter::from_fn(move || {
        let next = Decoded::at(code.get(done..).filter(|rest| !rest.is_empty())?, address + done);
        done = next.as_ref().map_or(code.len(), |it| it.end - address);
        Some(next)
    })
}

pub fn plan(
    &Request { address, size, trampoline: place, stub, .. }: &Request,
    code: &[u8],
) -> Option<Detour> {
    let offset = if code.starts_with(&[0xf3, 0x0f, 0x1e, 0xfa]) { 4 } else { 0 };
    let overwritten = address + offset..address + offset + JUMP_BYTES;
    let mut output = Output { bytes: [INT3; TRAMPOLINE_BYTES], length: 0, place };
    let (mut moved_to, mut goes_on) = (overwritten.start, true);
    for old in instructions(code.get(offset..size)?, overwritten.start) {
        let old = old?;
        if old.branch().is_some_and(|(it, _)| it > overwritten.start && it < overwritten.end) {
            return None;
        }
        if moved_to < overwritten.end {
            // What follows a jump is reached in another way, as through a table.
            goes_on.then_some(())?;
            output.put_moved(&old)?;
            let ends =
                matches!(old.instruction.opcode(), Opcode::JMP | Opcode::RETURN | Opcode::CALL);
            (moved_to, goes_on) = (old.end, !ends);
            if old.instruction.opcode() == Opcode::CALL && old.end < overwritten.end {
                return None;
            }
        }
    }
    if moved_to < overwritten.end {
        // The function is shorter than a jump, which must take some of the padding.
        let is_padding = |it: Option<Decoded>| {
            it.is_some_and(|it| it.bytes == [INT3] || it.instruction.opcode() == Opcode::NOP)
        };
        let has_room = address + code.len() >= overwritten.end;
        (!goes_on && has_room && instructions(&code[size..], 0).all(is_padding)).then_some(())?;
    } else if goes_on {
        output.put_relative(&[0xe9], moved_to)?;
    }
    Some(Detour {
        address: overwritten.start,
        jump: jump(overwritten.start, stub)?,
        trampoline: output.bytes,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The start of the trampoline at 0x2000 for a function at 0x1000, with `padding` after it.
    fn moved(function: &[u8], padding: &[u8]) -> Option<(usize, Vec<u8>)> {
        let request = Request {
            address: 0x1000,
            size: function.len(),
            padding: padding.len(),
            trampoline: 0x2000,
            stub: 0x3000,
        };
        let Detour { address, trampoline, .. } = plan(&request, &[function, padding].concat())?;
        let length = trampoline.iter().rposition(|&byte| byte != INT3).unwrap() + 1;
        Some((address - 0x1000, trampoline[..length].to_vec()))
    }

    /// Each answer is what GNU as makes of the same instructions at the new address.
    #[test]
    fn instructions_mean_the_same_in_their_new_place() {
        let cases: [(&[u8], usize, &[u8]); 6] = [
            // endbr64; push rbp; mov rbp, rsp; push rbx; ret
            (
                b"\xf3\x0f\x1e\xfa\x55\x48\x89\xe5\x53\xc3",
                4,
                b"\x55\x48\x89\xe5\x53\xe9\xff\xef\xff\xff",
            ),
            // test rdi, rdi; je 0x1015; ret
            (
                b"\x48\x85\xff\x74\x10\xc3",
                0,
                b"\x48\x85\xff\x0f\x84\x0c\xf0\xff\xff\xe9\xf7\xef\xff\xff",
            ),
            // cmp dword [0x3007], 0; ret
            (b"\x83\x3d\0\x20\0\0\0\xc3", 0, b"\x83\x3d\0\x10\0\0\0\xe9\xfb\xef\xff\xff"),
            // mov dword [0x100a], 0, whose displacement and immediate look alike; ret
            (
                b"\xc7\x05\0\0\0\0\0\0\0\0\xc3",
                0,
                b"\xc7\x05\0\xf0\xff\xff\0\0\0\0\xe9\xfb\xef\xff\xff",
            ),
            // push rax; call 0x1106; ret
            (
                b"\x50\xe8\0\x01\0\0\xc3",
                0,
                b"\x50\xff\x35\x05\0\0\0\xe9\xfa\xf0\xff\xff\x06\x10\0\0\0\0\0\0",
            ),
            // jmp 0xff2
            (b"\xeb\xf0", 0, b"\xe9\xed\xef\xff\xff"),
        ];
        for (function, offset, trampoline) in cases {
            assert_eq!(moved(function, b"\x0f\x1f\x40\0"), Some((offset, trampoline.to_vec())));
        }
    }

    #[test]
    fn a_function_that_the_jump_could_break_is_refused() {
        let cases: [(&[u8], &[u8]); 7] = [
            // A loop back into the first bytes, a breakpoint, `jrcxz`, and `call rdi`.
            (b"\x53\x48\xff\xcf\x90\x75\xfa\xc3", b""),
            (b"\xcc\x48\x89\xe5\x53\xc3", b""),
            (b"\xe3\x10\x90\x90\x90\xc3", b""),
            (b"\x50\xff\xd7\x58\x90\xc3", b""),
            // Too short, with no padding or with another function next. Bytes that are no code.
            (b"\xeb\xf0", b"\x90"),
            (b"\xeb\xf0", b"\x55\x48\x89\xe5"),
            (b"\x55\x48\x89\xe5\x53\x06", b""),
        ];
        for (function, padding) in cases {
            assert_eq!(moved(function, padding), None, "{function:x?}");
        }
    }
}
