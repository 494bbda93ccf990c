//! Calls and signal frames on x86-64.

use std::arch::x86_64::__cpuid_count;

use processes::ptrace::arch::Registers;

use crate::memory::bytes_of;

/// `syscall; ret`.
pub const SYSTEM_CALL: &[u8] = &[0x0f, 0x05, 0xc3];
/// The length of the instruction `syscall`.
pub const SYSCALL_BYTES: u64 = 2;
/// The number of `rt_sigreturn` put into `rax` or `eax`, and then `syscall`.
pub const SIGNAL_RETURNS: [&[u8]; 2] =
    [&[0x48, 0xc7, 0xc0, 15, 0, 0, 0, 0x0f, 0x05], &[0xb8, 15, 0, 0, 0, 0x0f, 0x05]];
/// `R_X86_64_TPOFF64`.
pub const TLS_OFFSET_RELOCATION: u32 = 18;

/// The results by which the kernel notes that a call is to start again.
pub const RESTARTS: [i64; 4] = [-512, -513, -514, WITH_RESTART_BLOCK];
/// It then goes on from a state that the kernel keeps, and that `rt_sigreturn` drops.
const WITH_RESTART_BLOCK: i64 = -516;
/// The flags for direction, single steps and alignment checks, which a function expects to be clear.
const ODD_FLAGS: u64 = 0x400 | 0x100 | 0x4_0000;

/// Where `XSAVE`'s area has the bytes that the kernel uses for itself, and the mask of what it holds.
const KERNELS_BYTES: usize = 464;
const HEADER: usize = 512;
const MIN_STATE_BYTES: u32 = 576;
const MAGICS: [u32; 2] = [0x4650_5853, 0x4650_5845];
/// A thread's signal frames have room for AMX's tiles only once it has used them.
const TILES: u64 = 1 << 18;
/// The frame has an `XSAVE` area, and a stack segment.
const FRAME_FLAGS: u64 = 7;
/// `sigaltstack` refuses these flags, which leaves the thread's alternate stack as it is.
const NO_STACK_FLAGS: u64 = 4;

/// A function's call, or a system call.
#[derive(Clone, Copy)]
pub struct Call {
    pub address: u64,
    /// That of a system call.
    pub number: i64,
    pub arguments: [u64; 6],
}

/// The system call that a stop has interrupted, with its arguments.
pub fn interrupted_call(Registers(all): &Registers) -> Option<(i64, [u64; 2])> {
    let number = all.orig_rax.cast_signed();
    (number >= 0 && RESTARTS.contains(&all.rax.cast_signed()))
        .then_some((number, [all.rdi, all.rsi]))
}

pub fn has_restart_block(all: &Registers) -> bool {
    interrupted_call(all).is_some() && all.0.rax.cast_signed() == WITH_RESTART_BLOCK
}

/// The number that the code before a `syscall` loads, given the seven bytes that end with that.
pub fn loaded_number(code: &[u8]) -> Option<i64> {
    let &[0xb8, a, b, c, d, 0x0f, 0x05] = code else { return None };
    Some(u32::from_le_bytes([a, b, c, d]).into())
}

/// The registers with which a thread makes its interrupted call anew.
pub fn restarting(Registers(mut all): Registers, number: i64) -> Registers {
    (all.rax, all.rip) = (number.cast_unsigned(), all.rip - SYSCALL_BYTES);
    Registers(all)
}

/// The registers that begin a call, which returns through the frame at `frame`.
pub fn calling(Registers(mut all): Registers, call: Call, frame: u64) -> Registers {
    [all.rdi, all.rsi, all.rdx, all.r10, all.r8, all.r9] = call.arguments;
    (all.rip, all.rsp, all.rax, all.orig_rax) =
        (call.address, frame, call.number.cast_unsigned(), u64::MAX);
    all.eflags &= !ODD_FLAGS;
    Registers(all)
}

/// The stack pointer with which `rt_sigreturn` takes the frame at `frame`.
pub fn stack_pointer_at_return(frame: u64) -> u64 {
    frame + size_of::<u64>() as u64
}

/// The registers of a thread that is about to take that frame. One that is entering a system call
/// first makes `instead`.
pub fn returning(
    Registers(mut all): Registers,
    signal_return: u64,
    frame: u64,
    instead: i64,
) -> Registers {
    (all.rip, all.rsp, all.orig_rax) =
        (signal_return, stack_pointer_at_return(frame), instead.cast_unsigned());
    Registers(all)
}

/// A frame from which `rt_sigreturn` restores these, and the address below `top` at which it must lie.
/// Its first word is a return address that leads to that call. With no `extended` state, the other
/// registers are reset.
pub fn signal_frame(
    top: u64,
    Registers(all): &Registers,
    extended: Option<&[u8]>,
    mask: u64,
    signal_return: u64,
) -> (u64, Vec<u8>) {
    let state = extended.map(for_frame).unwrap_or_default();
    let state_at = (top - state.len() as u64) & !63;
    let head = [signal_return, FRAME_FLAGS, 0, 0, NO_STACK_FLAGS, 0];
    let numbered = [all.r8, all.r9, all.r10, all.r11, all.r12, all.r13, all.r14, all.r15];
    let named = [all.rdi, all.rsi, all.rbp, all.rbx, all.rdx, all.rax, all.rcx, all.rsp];
    let rest =
        [all.rip, all.eflags, all.cs | all.ss << 48, 0, 0, 0, 0, extended.map_or(0, |_| state_at)];
    let mut bytes = bytes_of(&[&head[..], &numbered, &named, &rest, &[0; 8], &[mask]].concat());
    // The kernel's frame goes on with a `siginfo_t`. A function begins 8 bytes off an aligned stack.
    let start = ((state_at - bytes.len() as u64 - 128) & !15) - 8;
    bytes.resize((state_at - start) as usize, 0);
    bytes.extend(state);
    (start, bytes)
}

/// ptrace's form of the state, made into that of a signal frame. Without the right length and marks,
/// the kernel would restore only the halves of the first vector registers.
fn for_frame(extended: &[u8]) -> Vec<u8> {
    if extended.len() <= HEADER {
        return extended.to_vec();
    }
    let word = |at: usize| {
        extended.get(at..).and_then(|it| it.first_chunk()).map_or(0, |&it| u64::from_ne_bytes(it))
    };
    let features = word(KERNELS_BYTES) & (!TILES | word(HEADER));
    #[allow(unsafe_code, unused_unsafe, reason = "Rust 1.88 has it as unsafe")]
    // SAFETY: every x86-64 processor has the instruction.
    let part = |bit| unsafe { __cpuid_count(0xd, bit) };
    let ends = (2..u64::BITS).filter(|bit| features >> bit & 1 != 0).map(part);
    let length = ends.map(|part| part.ebx + part.eax).fold(MIN_STATE_BYTES, u32::max);
    let mut state = extended.to_vec();
    state.resize(length as usize, 0);
    let marks = [MAGICS[0], length + 4, features as u32, (features >> 32) as u32, length];
    state[KERNELS_BYTES..HEADER].fill(0);
    state.splice(
        KERNELS_BYTES..KERNELS_BYTES + size_of_val(&marks),
        marks.into_iter().flat_map(u32::to_ne_bytes),
    );
    state.extend(MAGICS[1].to_ne_bytes());
    state
}
