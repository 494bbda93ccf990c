//! What the scan assumes of x86-64: registers, pointers, thread-local storage and some machine code.

mod epilogue;
mod slots;

use std::mem::offset_of;
use std::ops::Range;

use ledgers::PausedThread;
use processes::ptrace::Tracee;
use processes::ptrace::arch::RED_ZONE;
pub use unwinder::Registers;

pub use self::epilogue::caller_by_epilogue;
pub use self::slots::used_slots;
use crate::memory::Memory;

/// The bits of a user address. Programs keep tags in the others.
pub const ADDRESS_MASK: u64 = (1 << 47) - 1;

/// The kernel does not tell a signal handler which call it has interrupted.
const UNKNOWN_CALL: u64 = u64::MAX;
const ENDBR64: &[u8] = b"\xf3\x0f\x1e\xfa";

/// What a thread was doing when it was looked at.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// It had called the agent or the kernel, to end the process, or was in the agent's handler.
    Exiting {
        is_in_handler: bool,
    },
    InSystemCall(u64),
    /// Anything, or its registers are not all known.
    Running,
}

/// The state of a thread from which pointers can lead into the heap.
#[derive(Clone, Debug)]
pub struct Thread {
    pub(crate) activity: Activity,
    pub(crate) registers: Registers,
    /// Its other registers.
    pub(crate) scratch: Vec<u64>,
    /// 0 if unknown.
    pub(crate) thread_pointer: u64,
}

impl From<&PausedThread> for Thread {
    fn from(paused: &PausedThread) -> Self {
        let &PausedThread {
            instruction_pointer,
            stack_pointer,
            thread_pointer,
            registers: saved,
            ..
        } = paused;
        let registers = Registers { instruction_pointer, stack_pointer, saved };
        Self {
            activity: Activity::Exiting { is_in_handler: paused.is_in_handler },
            registers,
            scratch: Vec::new(),
            thread_pointer,
        }
    }
}

/// The lowest stack address that a thread with this stack pointer may be using.
pub fn lowest_used(stack_pointer: u64) -> u64 {
    stack_pointer.saturating_sub(RED_ZONE)
}

/// `None` unless the tracee has stopped.
pub fn stopped_thread(tracee: Tracee) -> Option<Thread> {
    let all = tracee.registers()?;
    let activity = all.syscall_number().map_or(Activity::Running, Activity::InSystemCall);
    let mut scratch = all.caller_saved().to_vec();
    // Every vector register is caller-saved, so in a system call they hold only stale pointers.
    if activity == Activity::Running {
        scratch.extend(tracee.vector_words()?);
    }
    let registers = Registers {
        instruction_pointer: all.instruction_pointer(),
        stack_pointer: all.stack_pointer(),
        saved: all.callee_saved(),
    };
    Some(Thread { activity, registers, scratch, thread_pointer: all.thread_pointer() })
}

/// A thread's static TLS and control block. In TLS variant II the variables lie below the thread
/// pointer, and the control block above.
pub fn thread_storage(thread_pointer: u64, tls_bytes: u64, control_bytes: u64) -> Range<u64> {
    thread_pointer.saturating_sub(tls_bytes)..thread_pointer.saturating_add(control_bytes)
}

fn code_at(memory: &Memory, address: u64) -> Vec<u8> {
    memory.read_exact(address, 24).unwrap_or_default()
}

/// If `frame` is where a signal handler returns to, the thread as the signal found it.
pub fn before_signal(memory: &Memory, frame: &Registers) -> Option<Thread> {
    use libc::{REG_R8, REG_R12, REG_R13, REG_R14, REG_R15, REG_RBP, REG_RBX, REG_RIP, REG_RSP};
    const CALL_OF_SIGRETURN: &[u8] = b"\x48\xc7\xc0\x0f\0\0\0\x0f\x05";
    const VECTOR_BYTES: u64 = 16 * 16;
    code_at(memory, frame.instruction_pointer).starts_with(CALL_OF_SIGRETURN).then_some(())?;
    let context =
        frame.stack_pointer.checked_add(offset_of!(libc::ucontext_t, uc_mcontext) as u64)?;
    let words =
        memory.read_words(context..context.checked_add(size_of::<libc::mcontext_t>() as u64)?);
    let get = |number: i32| words[number as usize];
    let saved = [REG_RBX, REG_RBP, REG_R12, REG_R13, REG_R14, REG_R15].map(get);
    let registers =
        Registers { instruction_pointer: get(REG_RIP), stack_pointer: get(REG_RSP), saved };
    let mut scratch: Vec<_> = (REG_R8..REG_RSP).map(get).collect();
    // A call that will be restarted has its instruction pointer moved back.
    let around = code_at(memory, registers.instruction_pointer.wrapping_sub(2));
    let activity = match around[..] {
        [0x0f, 0x05, ..] | [_, _, 0x0f, 0x05, ..] => Activity::InSystemCall(UNKNOWN_CALL),
        _ => {
            let state = words[offset_of!(libc::mcontext_t, fpregs) / 8];
            let vectors = state.checked_add(offset_of!(libc::_libc_fpstate, _xmm) as u64)?;
            scratch.extend(memory.read_words(vectors..vectors.checked_add(VECTOR_BYTES)?));
            Activity::Running
        }
    };
    Some(Thread { activity, registers, scratch, thread_pointer: 0 })
}

/// Whether `frame` is where the function of a `makecontext` returns to. That code begins by moving
/// rbx to the stack pointer.
pub fn is_start_of_fiber(memory: &Memory, frame: &Registers) -> bool {
    let code = code_at(memory, frame.instruction_pointer);
    code.strip_prefix(ENDBR64).unwrap_or(&code).starts_with(b"\x48\x89\xdc")
}

/// If a thread runs Go's code, and no signal handler, where the frames of C end on its own stack.
/// Go keeps the goroutine in r14, and these offsets have been the same since it has.
pub fn go_system_stack(memory: &Memory, registers: &Registers) -> Option<u64> {
    const THREAD_OF_GOROUTINE: u64 = 48;
    const SAVED_STACK_POINTER: u64 = 56;
    /// This one has moved.
    const GOROUTINE_FOR_SIGNALS: [u64; 2] = [72, 80];
    let field = |address: u64, offset| memory.word(address.checked_add(offset)?);
    let goroutine = registers.saved[4];
    (field(goroutine, 0)?..field(goroutine, 8)?).contains(&registers.stack_pointer).then_some(())?;
    let thread = field(goroutine, THREAD_OF_GOROUTINE)?;
    GOROUTINE_FOR_SIGNALS
        .iter()
        .all(|&offset| field(thread, offset) != Some(goroutine))
        .then_some(())?;
    field(field(thread, 0)?, SAVED_STACK_POINTER)
}

/// What the function at `address` returns, if all that it does is to return an address or a variable.
pub fn constant_result(memory: &Memory, address: u64) -> Option<u64> {
    const MAKE_FRAME: &[u8] = b"\x55\x48\x89\xe5";
    let code = code_at(memory, address);
    let body = [ENDBR64, MAKE_FRAME]
        .iter()
        .fold(&code[..], |rest, part| rest.strip_prefix(*part).unwrap_or(rest));
    let relative = |offset, rest: &[u8]| {
        (address + (code.len() - rest.len()) as u64)
            .wrapping_add_signed(i32::from_le_bytes(offset).into())
    };
    let (result, rest) = match *body {
        [0x48, 0x8d, 0x05, a, b, c, d, ref rest @ ..] => (relative([a, b, c, d], rest), rest),
        [0x48, 0x8b, 0x05, a, b, c, d, ref rest @ ..] => {
            (memory.word(relative([a, b, c, d], rest))?, rest)
        }
        [0xb8, a, b, c, d, ref rest @ ..] => (u32::from_le_bytes([a, b, c, d]).into(), rest),
        [0x48, 0xb8, ref rest @ ..] => {
            rest.split_first_chunk().map(|(it, rest)| (u64::from_le_bytes(*it), rest))?
        }
        _ => return None,
    };
    matches!(rest, [0xc3, ..] | [0x5d, 0xc3, ..]).then_some(result)
}
