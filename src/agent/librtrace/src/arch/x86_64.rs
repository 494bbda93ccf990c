//! The agent's x86-64 facts and assembly: thread-local storage, counters and system calls.

use core::arch::asm;
use core::arch::x86_64::{self as simd, __m128i};
use core::cell::Cell;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use ledger::layout::{Pair, Word};
use ledger::rings::SAVED_REGISTERS;

/// How many bits a user address has, unless the program has asked the kernel for a higher one.
pub const ADDRESS_BITS: u32 = 48;
/// Where a scanned program's heap may be moved to: among the addresses that the kernel gives a
/// position-independent one. Neither half of it is a likely number.
pub const HIGH_BREAK: u64 = 0x55d3_9e37_0000;
/// How far below the libraries the agent puts its mappings.
pub const MMAP_HINT_DISTANCE: usize = 16 << 40;

/// The relocation that adds a library's bias to a number, and names no symbol.
pub const RELATIVE_RELOCATION: u64 = 8;

/// A value that is aligned to, and padded to, the largest page of this processor's kernels.
#[repr(C, align(4096))]
pub struct OwnPage<T>(pub T);

/// The arguments of `access` or `readlink`. Newer architectures have only their `*at` forms.
#[inline(always)]
pub fn path_call_args(path: usize, second: usize, third: usize) -> [usize; 4] {
    [path, second, third, 0]
}

/// Defines a function that gives the calling thread's instance of a variable, which starts as all
/// zeroes. `thread_local!` in a shared object goes through `__tls_get_addr`, which can call
/// `malloc`; the initial-exec model calls nothing.
///
/// # Safety
/// All zeroes must be a valid value of the type. The type must not be `Sync`, so that no
/// reference can outlive the thread.
macro_rules! initial_exec {
    ($(#[$doc:meta])* $visibility:vis fn $name:ident() -> $type:ty = unsafe { $symbol:literal };) => {
        core::arch::global_asm!(
            ".pushsection .tbss,\"awT\",@nobits",
            concat!(".globl ", $symbol),
            concat!(".hidden ", $symbol),
            concat!(".type ", $symbol, ", @object"),
            ".balign {align}",
            concat!($symbol, ": .zero {size}"),
            ".popsection",
            align = const align_of::<$type>(),
            size = const size_of::<$type>(),
        );

        $(#[$doc])*
        #[inline(always)]
        $visibility fn $name() -> &'static $type {
            let address: *const $type;
            // SAFETY: this is the ABI's sequence for the address of an initial-exec variable. The
            // type may be zeroed, and a reference to it cannot reach another thread.
            unsafe {
                core::arch::asm!(
                    "mov {0}, fs:0",
                    concat!("add {0}, [rip + ", $symbol, "@GOTTPOFF]"),
                    out(reg) address,
                    options(pure, nomem, nostack),
                );
                &*address
            }
        }
    };
}
pub(crate) use initial_exec;

#[inline(always)]
pub fn stack_pointer() -> usize {
    let pointer;
    // SAFETY: this only reads a register.
    unsafe { asm!("mov {0}, rsp", out(reg) pointer, options(nomem, nostack, preserves_flags)) };
    pointer
}

/// Stores [`stack_pointer`] in one instruction.
#[inline(always)]
pub fn store_stack_pointer(cell: &Cell<usize>) {
    // SAFETY: the cell is a writable word that no other thread uses.
    unsafe { asm!("mov [{0}], rsp", in(reg) cell.as_ptr(), options(nostack, preserves_flags)) };
}

/// Stores the registers that a call preserves, and gives the stack and instruction pointers.
#[inline(always)]
pub fn save_registers(words: &[Word; SAVED_REGISTERS]) -> (u64, u64) {
    let (stack_pointer, instruction_pointer);
    // SAFETY: the six words are cells, and an aligned store is atomic.
    unsafe {
        asm!(
            "mov [rax], rbx",
            "mov [rax + 8], rbp",
            "mov [rax + 16], r12",
            "mov [rax + 24], r13",
            "mov [rax + 32], r14",
            "mov [rax + 40], r15",
            "mov rax, rsp",
            "lea rcx, [rip]",
            inout("rax") words.as_ptr() as u64 => stack_pointer,
            out("rcx") instruction_pointer,
            options(nostack),
        )
    };
    (stack_pointer, instruction_pointer)
}

/// Where the calling function will return to. Being a call, this comes after that has set up its frame.
///
/// # Safety
/// The caller must keep a frame pointer, as every function of the agent's library does.
#[unsafe(naked)]
pub unsafe extern "C" fn return_address() -> u64 {
    core::arch::naked_asm!(".cfi_startproc", "mov rax, [rbp + 8]", "ret", ".cfi_endproc")
}

static HAS_AVX: AtomicBool = AtomicBool::new(false);

/// Lets [`wipe_stack`] use the widest stores that the processor and the kernel allow.
pub fn prepare_wiping() {
    const OSXSAVE_AND_AVX: u32 = 3 << 27;
    const SAVES_YMM: u64 = 0b110;
    #[allow(unused_unsafe, reason = "it is safe in later versions of Rust")]
    // SAFETY: every x86-64 processor has `cpuid`, and `xgetbv` if that says so.
    let has_avx = unsafe {
        simd::__cpuid(1).ecx & OSXSAVE_AND_AVX == OSXSAVE_AND_AVX
            && simd::_xgetbv(0) & SAVES_YMM == SAVES_YMM
    };
    HAS_AVX.store(has_avx, Relaxed);
}

/// Zeroes `bytes` below its own return address, and the registers that a call may change. Returns
/// `value`, of which it leaves no other copy.
///
/// # Safety
/// `bytes` must be a multiple of 128 other than 0, and the stack must have that much room.
#[unsafe(naked)]
pub unsafe extern "C" fn wipe_stack(value: usize, bytes: usize) -> usize {
    core::arch::naked_asm!(
        ".cfi_startproc",
        "mov rax, rdi",
        "xorps xmm0, xmm0",
        "mov qword ptr [rsp - 8], 0",
        "neg rsi",
        "cmp byte ptr [rip + {has_avx}], 0",
        "jne 4f",
        "2:",
        ".irp offset, -8, 8, 24, 40, 56, 72, 88, 104",
        "movups [rsp + rsi + \\offset], xmm0",
        ".endr",
        "add rsi, 128",
        "jnz 2b",
        "3:",
        ".irp register, ecx, edx, edi, r8d, r9d, r10d, r11d",
        "xor \\register, \\register",
        ".endr",
        "ret",
        // Each store takes a cycle whatever its width, unless it crosses a cache line. So the two ends
        // are stored apart, and what lies between in aligned pieces.
        "4:",
        "vxorps xmm0, xmm0, xmm0",
        "vmovups [rsp + rsi - 8], ymm0",
        "vmovups [rsp - 40], ymm0",
        "lea rcx, [rsp - 8]",
        "and rcx, -32",
        "add rsi, 128",
        "5:",
        ".irp offset, -96, -64, -32",
        "vmovaps [rcx + rsi + \\offset], ymm0",
        ".endr",
        "jz 6f",
        "vmovaps [rcx + rsi], ymm0",
        "add rsi, 128",
        "jmp 5b",
        "6:",
        "vzeroupper",
        "jmp 3b",
        ".cfi_endproc",
        has_avx = sym HAS_AVX,
    )
}

/// How many bytes [`zero`] stores.
pub const ZEROED_AT_ONCE: usize = 32;

/// # Safety
/// The bytes must be writable, and of no use to anyone.
#[inline(always)]
pub unsafe fn zero(address: usize) {
    // SAFETY: that is the caller's promise, and every x86-64 processor has SSE2.
    unsafe {
        core::arch::asm!(
            "movups [{0}], {1}",
            "movups [{0} + 16], {1}",
            in(reg) address,
            in(xmm_reg) simd::_mm_setzero_si128(),
            options(nostack, preserves_flags),
        )
    }
}

/// Asks for a cache line that will soon be written.
#[inline(always)]
pub fn prefetch(address: usize) {
    // SAFETY: a prefetch never faults. Processors that lack this one pass over it, from the Core 2 on.
    unsafe { asm!("prefetchw [{0}]", in(reg) address, options(nostack, readonly, preserves_flags)) }
}

/// Whether some code seems to make a system call itself: it has `syscall` within `distance` bytes
/// after an instruction that loads the call's number into `eax` or `rax`.
pub fn has_system_call(code: &[u8], number: i64, distance: usize) -> bool {
    let number = (number as u32).to_le_bytes();
    let mut rest = code;
    // SAFETY: `memchr` reads only within the slice.
    let find = |it: &[u8]| unsafe { libc::memchr(it.as_ptr().cast(), number[0].into(), it.len()) };
    while let found @ 1.. = find(rest).addr() {
        let (before, after) =
            code.split_at_checked(found - code.as_ptr().addr()).unwrap_or_default();
        if after.first_chunk() == Some(&number)
            && matches!(before, [.., 0xb8] | [.., 0xc7, 0xc0])
            && after.windows(2).take(distance).any(|pair| matches!(pair, [0x0f, 0x05]))
        {
            return true;
        }
        rest = after.get(1..).unwrap_or_default();
    }
    false
}

/// Adds to a word that only this thread writes, in one instruction that a signal cannot split.
#[inline(always)]
pub fn add_in_place(word: &AtomicU64, value: u64) {
    // SAFETY: the word is valid, and an aligned store is atomic.
    unsafe { asm!("add [{0}], {1}", in(reg) word.as_ptr(), in(reg) value, options(nostack)) };
}

/// The processor's time-stamp counter. `rdtsc` could run ahead of the loads through which this
/// thread learnt of another's event, and so give an earlier time; `lfence` prevents that.
#[inline(always)]
pub fn cycles() -> u64 {
    // SAFETY: every x86-64 processor has both instructions.
    unsafe {
        simd::_mm_lfence();
        simd::_rdtsc()
    }
}

/// The count and the bytes of a [`Pair`] in one register. Stores are the main cost of the heap's
/// wrappers, and this halves them.
#[derive(Clone, Copy)]
pub struct CountBytesVec(__m128i);

impl CountBytesVec {
    /// One object of this size.
    #[inline(always)]
    pub fn one(bytes: u64) -> Self {
        // SAFETY: every x86-64 processor has SSE2.
        Self(unsafe { simd::_mm_set_epi64x(bytes.cast_signed(), 1) })
    }

    /// # Safety
    /// The load is not atomic, so no other thread may write the pair.
    #[inline(always)]
    pub unsafe fn load(pair: &Pair) -> Self {
        // SAFETY: a pair is 16 aligned bytes, and no other thread writes this one.
        Self(unsafe { (&raw const *pair).cast::<__m128i>().read() })
    }

    /// # Safety
    /// The store is not atomic as a whole, so no other thread of the process may use the pair.
    #[inline(always)]
    pub unsafe fn store(self, pair: &Pair) {
        // SAFETY: a pair is 16 aligned bytes of cells. An aligned store tears neither word, so a
        // reader in another process sees each word whole.
        unsafe { (&raw const *pair).cast::<__m128i>().cast_mut().write_volatile(self.0) }
    }

    /// The larger of each part, for parts that are 0 or near 2^62. Taken as floating-point
    /// numbers those are all ordinary ones, so no flag is raised and no mode matters.
    #[inline(always)]
    pub fn max_biased(self, other: Self) -> Self {
        // SAFETY: every x86-64 processor has SSE2.
        Self(unsafe {
            simd::_mm_castpd_si128(simd::_mm_max_pd(
                simd::_mm_castsi128_pd(self.0),
                simd::_mm_castsi128_pd(other.0),
            ))
        })
    }

    /// Whether either part is negative.
    #[inline(always)]
    pub fn has_negative(self) -> bool {
        // SAFETY: every x86-64 processor has SSE2. These only move bits, and raise no flag.
        unsafe { simd::_mm_movemask_pd(simd::_mm_castsi128_pd(self.0)) != 0 }
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident $instruction:ident;)*) => {$(
        impl core::ops::$operator for CountBytesVec {
            type Output = Self;

            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                // SAFETY: every x86-64 processor has SSE2.
                Self(unsafe { simd::$instruction(self.0, other.0) })
            }
        }
    )*};
}

operators! {
    Add add _mm_add_epi64;
    Sub sub _mm_sub_epi64;
}

/// Reads a word, through an address that depends on `earlier`, so that the processor cannot load
/// the word before it has that value.
#[inline(always)]
pub fn load_after(word: &AtomicU64, earlier: u64) -> u64 {
    let value;
    // SAFETY: the address is the word's own; it only seems to depend on `earlier`.
    unsafe {
        asm!("and {0}, 0", "mov {0}, [{0} + {1}]", inout(reg) earlier => value, in(reg) word.as_ptr(), options(nostack))
    };
    value
}

/// Makes a system call, and gives its result or the negated error number.
///
/// # Safety
/// The arguments must be what the call requires.
#[inline(always)]
pub unsafe fn syscall(number: i64, args: [usize; 6]) -> isize {
    let result;
    // SAFETY: the arguments suit the call, and the kernel changes only these registers.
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

/// The function with which a thread goes on, and its argument.
#[derive(Clone, Copy)]
#[repr(C)]
pub struct Continuation {
    pub function: usize,
    pub argument: usize,
}

/// Defines a start function for threads, which calls `$hook: extern "C" fn(argument) ->
/// Continuation` and then jumps there. So it leaves no frame for a backtrace to show.
macro_rules! thread_trampoline {
    (fn $name:ident = $hook:path) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "sub rsp, 8",
                ".cfi_adjust_cfa_offset 8",
                "call {hook}",
                "add rsp, 8",
                ".cfi_adjust_cfa_offset -8",
                "mov rdi, rdx",
                "jmp rax",
                ".cfi_endproc",
                hook = sym $hook,
            )
        }
    };
}
pub(crate) use thread_trampoline;

/// Defines a stand-in for `vfork`. The child overwrites all that lies below its caller's frame, the
/// return address too, so that must have been saved elsewhere. `$real` gives the address of `vfork`,
/// `$saved` gives the return address back, and `$after` gets the result in both processes.
macro_rules! vfork_trampoline {
    (fn $name:ident = $real:path, $saved:path, $after:path) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                "sub rsp, 8",
                ".cfi_adjust_cfa_offset 8",
                "call {real}",
                "add rsp, 16",
                ".cfi_adjust_cfa_offset -16",
                ".cfi_undefined rip",
                "call rax",
                "sub rsp, 16",
                ".cfi_adjust_cfa_offset 16",
                "mov [rsp], rax",
                "call {saved}",
                "mov [rsp + 8], rax",
                ".cfi_offset rip, -8",
                "mov rdi, [rsp]",
                "call {after}",
                "pop rax",
                ".cfi_adjust_cfa_offset -8",
                // The child has left the parent's return addresses on the shadow stack, if there is one.
                "test eax, eax",
                "jz 2f",
                "ret",
                "2: pop rcx",
                ".cfi_adjust_cfa_offset -8",
                ".cfi_register rip, rcx",
                "jmp rcx",
                ".cfi_endproc",
                real = sym $real,
                saved = sym $saved,
                after = sym $after,
            )
        }
    };
}
pub(crate) use vfork_trampoline;

// For order.ld.
core::arch::global_asm!(".pushsection .before_eh_frame, \"a\", @progbits", ".popsection");
