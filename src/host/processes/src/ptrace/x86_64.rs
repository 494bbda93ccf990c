//! The registers of an x86-64 thread.

use std::io;
use std::mem::offset_of;

use libc::{user_fpregs_struct, user_regs_struct};

use super::Tracee;

/// The bytes below its stack pointer that a function may use.
pub const RED_ZONE: u64 = 128;

/// The code segment of 32-bit programs.
const COMPAT_CODE_SEGMENT: u64 = 0x23;

#[derive(Clone, Copy)]
pub struct Registers(pub user_regs_struct);

impl Registers {
    pub fn stack_pointer(&self) -> u64 {
        self.0.rsp
    }

    pub fn thread_pointer(&self) -> u64 {
        self.0.fs_base
    }

    pub fn instruction_pointer(&self) -> u64 {
        self.0.rip
    }

    /// The general-purpose registers that a call preserves: rbx, rbp and r12 to r15.
    pub fn callee_saved(&self) -> [u64; 6] {
        let all = &self.0;
        [all.rbx, all.rbp, all.r12, all.r13, all.r14, all.r15]
    }

    /// The others, apart from the stack pointer.
    pub fn caller_saved(&self) -> [u64; 9] {
        let all = &self.0;
        [all.rax, all.rcx, all.rdx, all.rsi, all.rdi, all.r8, all.r9, all.r10, all.r11]
    }

    /// The number of the system call that the thread is in.
    pub fn syscall_number(&self) -> Option<u64> {
        (self.0.orig_rax.cast_signed() >= 0).then_some(self.0.orig_rax)
    }

    /// The first argument of that call, by the 32-bit convention if `is_compat`.
    pub fn first_argument(&self, is_compat: bool) -> u64 {
        if is_compat { self.0.rbx } else { self.0.rdi }
    }

    /// Whether the thread runs 32-bit code.
    pub fn is_compat(&self) -> bool {
        self.0.cs == COMPAT_CODE_SEGMENT
    }
}

impl Tracee {
    /// `None` unless it is stopped.
    pub fn registers(self) -> Option<Registers> {
        // SAFETY: `PTRACE_GETREGS` writes one `user_regs_struct`, whose fields are integers.
        unsafe { self.fetch(libc::PTRACE_GETREGS, 0) }.map(Registers)
    }

    pub fn set_registers(self, all: &Registers) -> io::Result<()> {
        // SAFETY: `PTRACE_SETREGS` only reads through `data`.
        unsafe { self.request(libc::PTRACE_SETREGS, 0, &raw const all.0 as u64) }
    }

    /// All its other registers, as `XSAVE` stores them, or `FXSAVE` on a processor without that.
    pub fn extended_state(self) -> io::Result<Vec<u8>> {
        let mut state = vec![0; 64 << 10];
        let length = self.move_extended_state(libc::PTRACE_GETREGSET, &mut state)?;
        state.truncate(length);
        Ok(state)
    }

    pub fn set_extended_state(self, state: &mut [u8]) -> io::Result<()> {
        self.move_extended_state(libc::PTRACE_SETREGSET, state).map(drop)
    }

    fn move_extended_state(self, request: libc::c_uint, state: &mut [u8]) -> io::Result<usize> {
        const NT_X86_XSTATE: u64 = 0x202;
        let has_xsave = is_x86_feature_detected!("xsave");
        let kind = if has_xsave { NT_X86_XSTATE } else { libc::NT_PRFPREG as u64 };
        let mut buffer = libc::iovec { iov_base: state.as_mut_ptr().cast(), iov_len: state.len() };
        // SAFETY: both requests keep within the buffer, and write the length that they have used.
        unsafe { self.request(request, kind, &raw mut buffer as u64) }?;
        Ok(buffer.iov_len)
    }

    /// Its vector registers, as 64-bit words.
    pub fn vector_words(self) -> Option<Vec<u64>> {
        // SAFETY: `PTRACE_GETFPREGS` writes one `user_fpregs_struct`, whose fields are integers.
        let all: user_fpregs_struct = unsafe { self.fetch(libc::PTRACE_GETFPREGS, 0) }?;
        let halves = all.xmm_space.as_chunks().0.iter();
        Some(halves.map(|&[low, high]| u64::from(high) << 32 | u64::from(low)).collect())
    }

    /// Calls such as `epoll_wait` fail with `EINTR` for a mere stop. This has such a call start again
    /// instead, unless a signal handler runs.
    pub fn restart_interrupted_call(self) {
        const ERESTARTNOHAND: i64 = 514;
        let is_interrupted = |all: Registers| {
            all.0.rax.cast_signed() == -i64::from(libc::EINTR)
                && all.syscall_number().is_some_and(|it| it != libc::SYS_close as u64)
        };
        if self.registers().is_some_and(is_interrupted) {
            self.set_register(offset_of!(user_regs_struct, rax), (-ERESTARTNOHAND).cast_unsigned());
        }
    }

    /// Makes the system call that it is entering fail with `ENOSYS`.
    pub fn skip_syscall(self) {
        self.set_register(offset_of!(user_regs_struct, orig_rax), u64::MAX);
    }

    /// Changes the first argument of the system call that it is entering.
    pub fn set_first_argument(self, is_compat: bool, value: u64) {
        let offset = match is_compat {
            true => offset_of!(user_regs_struct, rbx),
            false => offset_of!(user_regs_struct, rdi),
        };
        self.set_register(offset, value);
    }

    fn set_register(self, offset: usize, value: u64) {
        // SAFETY: `PTRACE_POKEUSER` takes `data` as the value to store in the tracee.
        let _ = unsafe { self.request(libc::PTRACE_POKEUSER, offset as u64, value) };
    }
}
