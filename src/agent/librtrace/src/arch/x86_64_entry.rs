//! The way from an allocator's own entry point to its handler.
//!
//! A stub loads the address of the function's `Entry` into `r11`, which no call preserves, and
//! jumps to the entry's shim. That passes the entry to the handler as a seventh argument. An entry
//! begins with the addresses of its handler, its shim and the real function.

pub const STUB_BYTES: usize = 16;
/// Where among the thread's variables a shim finds whether the allocator is calling itself.
pub const MARK_OFFSET: usize = 8;

/// The stub of the entry at this address.
pub fn stub(entry: usize) -> [u8; STUB_BYTES] {
    let [a, b, c, d, e, f, g, h] = entry.to_le_bytes();
    // mov r11, entry; jmp [r11 + 8]; int3; int3
    [0x49, 0xbb, a, b, c, d, e, f, g, h, 0x41, 0xff, 0x63, 0x08, 0xcc, 0xcc]
}

/// Defines a function that consists of the stubs of a table of entries, in order. They serve where
/// no code may be written.
macro_rules! stubs {
    (fn $name:ident = $table:path, $count:expr, $size:expr) => {
        #[unsafe(naked)]
        unsafe extern "C" fn $name() {
            core::arch::naked_asm!(
                ".cfi_startproc",
                ".set .Lentry_offset, 0",
                ".rept {count}",
                "lea r11, [rip + {table} + .Lentry_offset]",
                "jmp [r11 + 8]",
                ".fill 5, 1, 0xcc",
                ".set .Lentry_offset, .Lentry_offset + {size}",
                ".endr",
                ".cfi_endproc",
                table = sym $table,
                count = const $count,
                size = const $size,
            )
        }
    };
}
pub(crate) use stubs;

/// The shim of an entry that has no handler.
#[unsafe(naked)]
pub unsafe extern "C" fn forward() {
    core::arch::naked_asm!(".cfi_startproc", "jmp [r11 + 16]", ".cfi_endproc")
}

macro_rules! shim {
    ($($end:literal),* $(; $($operand:tt)*)?) => {
        core::arch::naked_asm!(
            ".cfi_startproc",
            "mov rax, [rip + rtrace_local@GOTTPOFF]",
            "cmp qword ptr fs:[rax + {mark}], 0",
            "jne 2f",
            "push r11",
            ".cfi_adjust_cfa_offset 8",
            "call [r11]",
            "pop rcx",
            ".cfi_adjust_cfa_offset -8",
            $($end,)*
            "2: jmp [r11 + 16]",
            ".cfi_endproc",
            mark = const MARK_OFFSET,
            $($($operand)*)?
        )
    };
}

#[unsafe(naked)]
pub unsafe extern "C" fn shim() {
    shim!("ret")
}

/// The same, and zeroes the handler's frame, which has the arguments.
#[unsafe(naked)]
pub unsafe extern "C" fn scrubbing_shim() {
    shim!("mov rdi, rax", "mov esi, 384", "jmp {wipe}"; wipe = sym super::x86_64::wipe_stack)
}

/// Whether some code seems to call or jump to an address that `is_wanted`. The bytes are not decoded:
/// a match by chance needs all 32 bits of a distance.
pub fn branches_to(code: &[u8], is_wanted: impl Fn(usize) -> bool) -> bool {
    let mut rest = code;
    while let [opcode, after @ ..] = rest {
        if matches!(opcode, 0xe8 | 0xe9 | 0x80..=0x8f)
            && let Some((distance, next)) = after.split_first_chunk()
            && is_wanted(
                next.as_ptr().addr().wrapping_add_signed(i32::from_le_bytes(*distance) as isize),
            )
        {
            return true;
        }
        rest = after;
    }
    false
}
