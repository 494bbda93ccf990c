//! The x86-64 ABI: the thread pointer, relocations, and functions that need assembly.

use core::arch::asm;

/// The address of the calling thread's control block. No other running thread has the same.
#[inline(always)]
pub fn thread_pointer() -> usize {
    let pointer;
    // SAFETY: the ABI keeps the thread pointer in the first word that it points to.
    unsafe { asm!("mov {0}, fs:0", out(reg) pointer, options(pure, nomem, nostack)) };
    pointer
}

/// Where a control block has two random numbers that all the threads of a process share. Only
/// glibc has the second, and some programs change its first.
pub(crate) const STACK_GUARD: usize = 0x28;
pub(crate) const POINTER_GUARD: usize = 0x30;

/// One of those words of the calling thread's.
#[inline(always)]
pub(crate) fn control_word(offset: usize) -> usize {
    let word;
    // SAFETY: the control block's header is longer than either offset.
    unsafe {
        asm!("mov {0}, fs:[{1}]", lateout(reg) word, in(reg) offset, options(nomem, nostack))
    };
    word
}

/// Whether the kernel lets a program execute [`thread_register`].
pub(crate) fn has_thread_register() -> bool {
    const HWCAP2_FSGSBASE: u64 = 2;
    // SAFETY: `getauxval` has no preconditions.
    unsafe { libc::getauxval(libc::AT_HWCAP2) & HWCAP2_FSGSBASE != 0 }
}

/// As [`thread_pointer`], without reading the control block.
///
/// # Safety
/// [`has_thread_register`] must be true.
#[inline(always)]
pub(crate) unsafe fn thread_register() -> usize {
    let base;
    // SAFETY: the kernel has enabled the instruction, which only reads a register.
    unsafe { asm!("rdfsbase {0}", out(reg) base, options(nomem, nostack, preserves_flags)) };
    base
}

/// The word of a `jmp_buf` that has the stack pointer.
///
/// # Safety
/// `buffer` must be the address of a `jmp_buf`.
pub(crate) unsafe fn stack_pointer_in(buffer: usize) -> usize {
    // SAFETY: a `jmp_buf` begins with eight words, of which the seventh is the stack pointer.
    unsafe { (buffer as *const usize).add(6).read() }
}

/// glibc stores such a pointer xored with its guard, and rotated.
pub(crate) fn unmangle(stored: usize) -> usize {
    stored.rotate_right(17) ^ control_word(POINTER_GUARD)
}

/// Asks the resolver of an indirect function (`STT_GNU_IFUNC`) for the function's address.
///
/// # Safety
/// `resolver` must be the address of such a resolver.
pub(crate) unsafe fn resolve_indirect(resolver: usize) -> usize {
    // SAFETY: on x86-64 a resolver takes no arguments.
    unsafe { core::mem::transmute::<usize, extern "C" fn() -> usize>(resolver)() }
}

/// Whether a relocation of this type leaves a symbol's address in a word.
pub(crate) fn holds_address(relocation_type: u32) -> bool {
    const R_X86_64_64: u32 = 1;
    const R_X86_64_GLOB_DAT: u32 = 6;
    matches!(relocation_type, R_X86_64_64 | R_X86_64_GLOB_DAT) || is_only_called(relocation_type)
}

/// Whether the address that a relocation of this type leaves is only jumped to, and never compared.
pub(crate) fn is_only_called(relocation_type: u32) -> bool {
    const R_X86_64_JUMP_SLOT: u32 = 7;
    relocation_type == R_X86_64_JUMP_SLOT
}

/// Gives a library private copies of the functions that the compiler calls to copy and fill,
/// so that its own work does not pass through the `memtransfer` module's wrappers.
#[macro_export]
macro_rules! private_mem_functions {
    () => {
        #[cfg(panic = "abort")]
        core::arch::global_asm!(
            ".pushsection .text.private_mem,\"ax\",@progbits",
            ".globl memcpy, memmove, memset",
            ".hidden memcpy, memmove, memset",
            ".cfi_startproc",
            "memcpy:",
            "memmove:",
            "    mov rax, rdi",
            "    mov rcx, rdi",
            "    sub rcx, rsi",
            "    cmp rcx, rdx",
            "    jb 2f",
            "    mov rcx, rdx",
            "    rep movsb",
            "    ret",
            "2:  mov cl, [rsi + rdx - 1]",
            "    mov [rdi + rdx - 1], cl",
            "    dec rdx",
            "    jnz 2b",
            "    ret",
            "memset:",
            "    mov r8, rdi",
            "    mov eax, esi",
            "    mov rcx, rdx",
            "    rep stosb",
            "    mov rax, r8",
            "    ret",
            ".cfi_endproc",
            ".popsection",
        );
    };
}

/// The address of a symbol through a weak reference, or 0 if no object defines the symbol.
#[macro_export]
macro_rules! weak_address {
    ($name:ident) => {{
        let address: usize;
        #[allow(unused_unsafe)]
        // SAFETY: this reads one word of the GOT, which the loader has filled in.
        unsafe {
            core::arch::asm!(
                concat!(".weak ", stringify!($name)),
                concat!("mov {}, qword ptr [rip + ", stringify!($name), "@GOTPCREL]"),
                out(reg) address,
                options(pure, nomem, nostack, preserves_flags),
            );
        }
        address
    }};
}

/// Assembles one `Wrapper` in the section `rtrace_wrappers`.
///
/// A reference to an exported symbol would be bound by the loader, perhaps to another object's
/// definition. The local alias makes the linker bind it to this library's.
#[doc(hidden)]
#[macro_export]
macro_rules! wrapper_row {
    ($name:ident, $wrapper:path, $next:path) => {
        #[cfg(panic = "abort")]
        core::arch::global_asm!(
            concat!(".set .Lwrapper_", stringify!($name), ", {wrapper}"),
            ".pushsection .rodata.wrapper_names,\"a\",@progbits",
            concat!(".Lname_", stringify!($name), ": .asciz \"", stringify!($name), "\""),
            ".popsection",
            ".pushsection rtrace_wrappers,\"aR\",@progbits",
            ".balign 4",
            concat!(".long .Lname_", stringify!($name), " - ."),
            concat!(".long .Lwrapper_", stringify!($name), " - ."),
            ".long {next} - .",
            ".popsection",
            wrapper = sym $wrapper,
            next = sym $next,
        );
    };
}

/// The registers of a call, as a trampoline has pushed them.
#[repr(C)]
pub struct Call {
    /// The integer arguments.
    pub arguments: [usize; 6],
    vector_count: usize,
    pub return_address: usize,
}

/// Defines an exported function that calls `$hook: extern "C" fn(&Call) -> usize`, and then jumps
/// to the address that the hook returns, with the arguments and the stack unchanged.
#[doc(hidden)]
#[macro_export]
macro_rules! trampoline {
    ($name:ident, $hook:path) => {
        #[cfg_attr(panic = "abort", unsafe(no_mangle))]
        #[unsafe(naked)]
        #[allow(dead_code, non_snake_case)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                ".irp register, rax, r9, r8, rcx, rdx, rsi, rdi",
                "push \\register",
                ".cfi_adjust_cfa_offset 8",
                ".endr",
                "mov rdi, rsp",
                "call {hook}",
                "mov r11, rax",
                ".irp register, rdi, rsi, rdx, rcx, r8, r9, rax",
                "pop \\register",
                ".cfi_adjust_cfa_offset -8",
                ".endr",
                "jmp r11",
                ".cfi_endproc",
                hook = sym $hook,
            )
        }
    };
}

/// Defines a function of one pointer and a variable list of pointers. It calls
/// `$body: extern "C" fn(first, list) -> c_int` with the list laid out as an array.
#[macro_export]
macro_rules! list_trampoline {
    ($name:ident, $body:path) => {
        #[unsafe(naked)]
        #[allow(dead_code, non_snake_case)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                // The return address moves down, so that the registers join the stack's arguments.
                ".cfi_startproc",
                "sub rsp, 40",
                ".cfi_adjust_cfa_offset 40",
                "mov r11, [rsp + 40]",
                "mov [rsp], r11",
                ".cfi_offset rip, -48",
                "mov [rsp + 8], rsi",
                "mov [rsp + 16], rdx",
                "mov [rsp + 24], rcx",
                "mov [rsp + 32], r8",
                "mov [rsp + 40], r9",
                "lea rsi, [rsp + 8]",
                "call {body}",
                "mov r11, [rsp]",
                "mov [rsp + 40], r11",
                ".cfi_offset rip, -8",
                "add rsp, 40",
                ".cfi_adjust_cfa_offset -40",
                "ret",
                ".cfi_endproc",
                body = sym $body,
            )
        }
    };
}
