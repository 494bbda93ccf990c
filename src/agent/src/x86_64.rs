//! The agent's x86-64 assembly: thread-local storage and system calls.

use core::arch::{asm, global_asm};
use core::sync::atomic::AtomicU64;

use crate::thread::Local;

pub use preload::x86_64::PAGE;
/// What a seccomp filter sees as the architecture.
pub const AUDIT_ARCH: u32 = 0xc000_003e;

// Initial-exec storage. `thread_local!` in a shared object goes through `__tls_get_addr`,
// which can call malloc.
global_asm!(
    ".pushsection .tbss,\"awT\",@nobits",
    ".globl rtrace_local",
    ".hidden rtrace_local",
    ".type rtrace_local, @object",
    ".balign 8",
    "rtrace_local: .zero {size}",
    ".popsection",
    size = const size_of::<Local>(),
);

/// The calling thread's own state.
#[inline(always)]
pub fn local() -> &'static Local {
    let address: *const Local;
    // SAFETY: this is the ABI's sequence for the address of an initial-exec variable. All
    // zeroes is a valid `Local`, which is not `Sync` and so cannot reach another thread.
    unsafe {
        asm!(
            "mov {0}, fs:0",
            "add {0}, [rip + rtrace_local@GOTTPOFF]",
            out(reg) address,
            options(pure, nomem, nostack),
        );
        &*address
    }
}

/// An address that no other running thread has.
#[inline(always)]
pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the ABI keeps the thread pointer in the first word that it points to.
    unsafe { asm!("mov {0}, fs:0", out(reg) pointer, options(pure, nomem, nostack)) };
    pointer
}

/// Adds to a word that only this thread writes, in one instruction that a signal cannot split.
#[inline(always)]
pub fn add_in_place(word: &AtomicU64, value: u64) {
    // SAFETY: the word is valid, and an aligned store is atomic.
    unsafe { asm!("add [{0}], {1}", in(reg) word.as_ptr(), in(reg) value, options(nostack)) };
}

/// The processor's time-stamp counter. If `ordered`, it is read only after every earlier load.
#[inline(always)]
pub fn cycles(ordered: bool) -> u64 {
    // SAFETY: every x86-64 processor has both instructions.
    unsafe {
        if ordered {
            core::arch::x86_64::_mm_lfence();
        }
        core::arch::x86_64::_rdtsc()
    }
}

/// Makes a system call, and gives its result or the negated error number.
///
/// # Safety
/// The arguments must be what the call requires.
#[inline(always)]
pub unsafe fn syscall(number: i64, args: [usize; 6]) -> isize {
    let result;
    // SAFETY: the caller vouches for the arguments; the kernel changes only these registers.
    unsafe {
        asm!(
            "syscall",
            inlateout("rax") number as isize => result,
            in("rdi") args[0], in("rsi") args[1], in("rdx") args[2],
            in("r10") args[3], in("r8") args[4], in("r9") args[5],
            lateout("rcx") _, lateout("r11") _,
            options(nostack),
        );
    }
    result
}
