//! What stands in for the C library and the unwinder.

use core::arch::{global_asm, naked_asm};

/// The stack pointer and the shadow stack's, once the registers have been saved.
static mut SAVED: [usize; 2] = [0; 2];

/// Calls [`crate::plan`], and returns when that returns or panics.
#[unsafe(no_mangle)]
#[unsafe(naked)]
unsafe extern "C" fn rtrace_detour() {
    naked_asm!(
        ".irp register, rbx, rbp, r12, r13, r14, r15, rax",
        "push \\register",
        ".endr",
        "xor eax, eax",
        "rdsspq rax",
        "mov [rip + {saved}], rsp",
        "mov [rip + {saved} + 8], rax",
        "call {plan}",
        "jmp {leave}",
        saved = sym SAVED,
        plan = sym crate::plan,
        leave = sym leave,
    )
}

#[unsafe(naked)]
unsafe extern "C" fn leave() -> ! {
    naked_asm!(
        "mov rsp, [rip + {saved}]",
        // Without a shadow stack, `rdsspq` does nothing.
        "xor eax, eax",
        "rdsspq rax",
        "mov rcx, [rip + {saved} + 8]",
        "sub rcx, rax",
        "shr rcx, 3",
        "jz 2f",
        "incsspq rcx",
        "2:",
        ".irp register, rax, r15, r14, r13, r12, rbp, rbx",
        "pop \\register",
        ".endr",
        "ret",
        saved = sym SAVED,
    )
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    // SAFETY: all of this object's code runs below `rtrace_detour`, and has nothing to drop.
    unsafe { leave() }
}

global_asm!(
    ".globl memcpy, memset, memcmp, bcmp",
    ".hidden memcpy, memset, memcmp, bcmp",
    "memcpy: mov rax, rdi; mov rcx, rdx; rep movsb; ret",
    "memset: mov r8, rdi; mov eax, esi; mov rcx, rdx; rep stosb; mov rax, r8; ret",
    "memcmp: bcmp: mov rcx, rdx; xor eax, eax; repe cmpsb; setb al; seta cl; sub al, cl; movsx eax, al; ret",
);
