//! The code of the heap's fast paths. `entry::heap_fast` says what they do, and gives the operands.
//!
//! They are in assembly because each instruction is half a percent of a busy program's time, and
//! the compiler's version has two thirds more. If the event needs more than counting, a piece
//! jumps before it changes anything: to label 7 or 8 if a new peak or a record may be all, and else
//! to label 9. The registers are:
//!
//! | `rax`, `rdi` | the new block, or the old one |
//! | `rsi` | the size that was requested |
//! | `rdx` | the block's size |
//! | `rcx` | the offset of the thread's slot, plus that of one slot; or 0 |
//! | `r8` | the block's index in a table |
//! | `r9` | the ledger |
//! | `r10` | the address of label 0, from which all tables are reached |

/// What [`probe_sites`] holds while no tracer is attached.
pub const UNPROBED: u32 = u32::from_le_bytes([0x90, 0x90, 0xc3, 0xcc]);

/// A site of the probes `alloc` and `free` that never runs. A tracer puts a breakpoint on every
/// site of a probe, so the fast paths can tell from these bytes that none is attached, and need no
/// site of their own. A semaphore would not do: bpftrace leaves it unset in a later process.
#[unsafe(naked)]
pub extern "C" fn probe_sites() {
    core::arch::naked_asm!(
        ".irp name, alloc, free",
        "2: nop",
        ".pushsection .note.stapsdt, \"\", \"note\"",
        ".balign 4",
        ".4byte 4f - 3f, 6f - 5f, 3",
        "3: .asciz \"stapsdt\"",
        "4: .balign 4",
        "5: .8byte 2b, _.stapsdt.base, 0",
        ".asciz \"rtrace\", \"\\name\", \"-8@%rdi -8@%rsi -8@%rdx -8@%rcx -8@%r8\"",
        "6: .balign 4",
        ".popsection",
        ".endr",
        "ret",
        "int3",
        options(att_syntax),
    )
}

macro_rules! piece {
    // Goes on if the gate at this offset is open. `eax` has the bytes of `probe_sites`.
    (gate $offset:literal else $label:literal) => {
        concat!("cmp {gates} + ", $offset, "(%rip), %eax\n jne ", $label, "\n")
    };
    // Calls the allocator, and leaves `$requested` in `rsi`.
    (call $requested:literal) => {
        concat!(
            "push ", $requested, "\n .cfi_adjust_cfa_offset 8\n",
            "call *{next}(%rip)\n",
            "pop %rsi\n .cfi_adjust_cfa_offset -8\n",
        )
    };
    // The size in glibc's chunk header, which takes in the header. A chunk that was mapped by itself
    // has another.
    (header_size $block:literal) => {
        concat!(
            "mov -8(", $block, "), %rdx\n",
            "test $2, %dl\n jnz 9f\n",
            "and $-8, %rdx\n",
            "lea 0b(%rip), %r10\n",
        )
    };
    // As `page_sizes::get`, less the test of the result.
    (page_size $block:literal $size:literal) => {
        concat!(
            "lea 0b(%rip), %r10\n",
            "lea {page_bias}(", $block, "), %r", $size, "\n shr $12, %r", $size, "\n",
            "movzwl %", $size, ", %r8d\n xor {page_sizes} - 0b(%r10, %r8, 8), %r", $size, "\n",
        )
    };
    // The size of a new block, if its request is known to be granted what its page holds. It is
    // taken from the request, so that counting need not wait for the allocator's result.
    (granted_size) => {
        concat!(
            "cmp ${requests}, %rsi\n jae 9f\n",
            piece!(page_size "%rax" "cx"),
            "movzwl {granted} - 0b(%r10, %rsi, 2), %edx\n",
            "cmp %rcx, %rdx\n jne 9f\n",
        )
    };
    // A field of the thread's counters.
    (own $field:literal) => { concat!("{slots} + {counters} + ", $field, " - 0b(%r10, %rcx, {scale})") };
    // Leaves the new value of a counter in `xmm0`, and its distance from its threshold in `xmm1`.
    // `$one` is the amount that the size is added to.
    (add $one:literal $counter:literal $due:literal) => {
        concat!(
            "mov rtrace_local@gottpoff(%rip), %rcx\n mov %fs:{armed}(%rcx), %rcx\n",
            "mov {ledger}(%rip), %r9\n",
            "movq %rdx, %xmm0\n pslldq $8, %xmm0\n",
            "paddq ", piece!(own $one), ", %xmm0\n",
            "paddq ", piece!(own $counter), ", %xmm0\n",
            "movdqa ", piece!(own $due), ", %xmm1\n psubq %xmm0, %xmm1\n",
        )
    };
    // Goes to label 9 if an acquisition needs more than counting.
    (test_acquire) => {
        concat!(
            piece!(add "{one}" "{alloc}" "{due}"),
            "movmskpd %xmm1, %r11d\n or {recorder}(%r9), %r11\n jnz 9f\n",
        )
    };
    // Counts an acquisition that needs no more and cannot be a new peak, or else goes to the label.
    (acquire_below_peak $one:literal else $label:literal) => {
        concat!(
            piece!(add $one "{alloc}" "{due}"),
            "movdqa ", piece!(own "{ceiling}"), ", %xmm2\n",
            "paddq ", piece!(own "{free}"), ", %xmm2\n psubq %xmm0, %xmm2\n",
            "por %xmm1, %xmm2\n movmskpd %xmm2, %r11d\n or {recorder}(%r9), %r11\n jnz ", $label, "\n",
            piece!(store "{alloc}" "{slot_alloc}"),
        )
    };
    (store $counter:literal $in_slot:literal) => {
        concat!("movdqa %xmm0, ", piece!(own $counter), "\n movdqa %xmm0, ", $in_slot, "(%r9, %rcx)\n")
    };
    // As `OwnCounters::acquire`.
    (acquire) => {
        concat!(
            piece!(store "{alloc}" "{slot_alloc}"),
            "psubq ", piece!(own "{free}"), ", %xmm0\n paddq ", piece!(own "{others}"), ", %xmm0\n",
            "maxpd {slot_peak}(%r9, %rcx), %xmm0\n movapd %xmm0, {slot_peak}(%r9, %rcx)\n",
        )
    };
    // Whether a flush is due, or the block may have a sample.
    (release_is_due) => { "movmskpd %xmm1, %r11d\n or {filter} - 0b(%r10, %r8), %r11b\n" };
    (test_release $one:literal else $label:literal) => {
        concat!(
            "imul $1 << (16 - {filter_shift}), %edi, %r8d\n shr $16, %r8d\n",
            piece!(add $one "{free}" "{free_due}"),
            piece!(release_is_due),
            "or {recorder}(%r9), %r11\n jnz ", $label, "\n",
        )
    };
    (release) => { piece!(store "{free}" "{slot_free}") };
    (paged_size) => {
        concat!(piece!(page_size "%rdi" "dx"), "cmp ${max_page_size}, %rdx\n ja 9f\n")
    };
    // A function that allocates, given the code that leaves the requested size in a register.
    (allocate $find_size:literal $requested:literal) => {
        concat!(
            piece!(gate 0 else "2f"),
            $find_size,
            piece!(call $requested),
            "test %rax, %rax\n jz 9f\n",
            piece!(header_size "%rax"),
            piece!(acquire_below_peak "{one_in_chunk}" else "7f"),
            "ret\n .balign 64\n 2:\n",
            piece!(gate 4 else "{general}"),
            $find_size,
            piece!(call $requested),
            piece!(granted_size),
            piece!(acquire_below_peak "{one}" else "8f"),
            "ret\n",
            "7: sub $8, %rdx\n",
            "8: movmskpd %xmm1, %r11d\n test %r11d, %r11d\n jnz 9f\n",
            piece!(acquire),
            "mov %rax, %rdi\n cmpq $0, {recorder}(%r9)\n jne {recorded}\n ret\n",
            "9: mov %rax, %rdi\n jmp {late}\n",
        )
    };

    // The whole functions.
    (malloc) => { piece!(allocate "" "%rdi") };
    (calloc) => {
        piece!(allocate "mov %rdi, %rax\n mul %rsi\n jo {general}\n" "%rax")
    };
    (free) => {
        concat!(
            piece!(gate 0 else "2f"),
            "test %rdi, %rdi\n jz 3f\n",
            piece!(header_size "%rdi"),
            piece!(test_release "{one_in_chunk}" else "7f"),
            piece!(release),
            "jmp *{next}(%rip)\n",
            "3: ret\n .balign 64\n 2:\n",
            piece!(gate 4 else "9f"),
            piece!(paged_size),
            piece!(test_release "{one}" else "8f"),
            piece!(release),
            "jmp *{next}(%rip)\n",
            "7: sub $8, %rdx\n 8:\n",
            piece!(release_is_due),
            "jnz 9f\n",
            piece!(release),
            "mov %rdx, %rsi\n jmp {recorded}\n",
            "9: jmp {general}\n",
        )
    };
    (try_acquire) => {
        concat!(
            piece!(gate "{gate}" else "9f"),
            "mov %rdi, %rax\n",
            piece!(granted_size),
            piece!(test_acquire),
            piece!(acquire),
            "mov $1, %eax\n ret\n 9: xor %eax, %eax\n ret\n",
        )
    };

    // The shims of an allocator's own entry points, which get their entry in `r11`.
    (own_acquire) => { piece!(acquire_entry piece!(granted_size)) };
    (own_release) => { piece!(release_entry piece!(paged_size), "") };
    (own_acquire_kept) => {
        piece!(acquire_entry concat!(
            piece!(place "%rax" "%r8"),
            "mov %rsi, %rdx\n lea 1(%rsi), %ecx\n cmp ${long} - 1, %rsi\n jb 2f\n",
            "mov %rsi, 1(%r8)\n mov ${long}, %ecx\n 2: mov %cl, (%r8)\n",
        ))
    };
    (own_release_kept) => {
        piece!(
            release_entry concat!(
                piece!(place "%rdi" "%rsi"),
                "movzbl (%rsi), %edx\n sub $1, %edx\n jb 9f\n",
                "cmp ${long} - 1, %edx\n cmovz 1(%rsi), %rdx\n",
            ),
            "cmpb ${long}, (%rsi)\n movb $0, (%rsi)\n jne 2f\n movq $0, 1(%rsi)\n 2:\n"
        )
    };
    // As `block_sizes::place`. Null has no leaf.
    (place $block:literal $place:literal) => {
        concat!(
            "lea 0b(%rip), %r10\n",
            "mov ", $block, ", %rcx\n shr ${leaf_bits} + {branch_bits}, %rcx\n and $(1 << {branch_bits}) - 1, %ecx\n",
            "mov {kept} - 0b(%r10, %rcx, 8), %r8\n test %r8, %r8\n jz 9f\n",
            "mov ", $block, ", %rcx\n shr ${leaf_bits}, %rcx\n and $(1 << {branch_bits}) - 1, %ecx\n",
            "mov (%r8, %rcx, 8), ", $place, "\n test ", $place, ", ", $place, "\n jz 9f\n",
            "mov ", $block, ", %rcx\n and $(1 << {leaf_bits}) - 1, %ecx\n shr $3, %ecx\n add %rcx, ", $place, "\n",
        )
    };
    // As `in_allocator`, on a thread that is armed.
    (marked_call) => {
        concat!(
            "mov rtrace_local@gottpoff(%rip), %rax\n mov %rsp, %fs:(%rax)\n movq $0, %fs:{armed}(%rax)\n",
            "call *16(%r11)\n",
            "mov rtrace_local@gottpoff(%rip), %rcx\n movq $0, %fs:(%rcx)\n",
            "mov %fs:{own_slot}(%rcx), %rdx\n mov %rdx, %fs:{armed}(%rcx)\n",
        )
    };
    (save) => { "push %r11\n push %rsi\n push %rdx\n .cfi_adjust_cfa_offset 24\n" };
    (drop_saved) => { "add $24, %rsp\n .cfi_adjust_cfa_offset -24\n" };
    (restore) => { "mov (%rsp), %rdx\n mov 8(%rsp), %rsi\n mov 16(%rsp), %r11\n" };
    (acquire_entry $find_size:expr) => {
        concat!(
            piece!(gate "{gate}" else "{general}"),
            "mov rtrace_local@gottpoff(%rip), %rax\n cmpq $0, %fs:{armed}(%rax)\n je {general}\n",
            "push %r11\n push %rdi\n push %rdi\n .cfi_adjust_cfa_offset 24\n",
            piece!(marked_call),
            "mov (%rsp), %rsi\n",
            $find_size,
            piece!(test_acquire),
            piece!(acquire),
            ".cfi_remember_state\n",
            piece!(drop_saved),
            "ret\n .cfi_restore_state\n",
            "9: mov %rax, %rdi\n mov 16(%rsp), %rdx\n",
            piece!(drop_saved),
            "jmp {late}\n",
        )
    };
    (release_entry $find_size:expr, $forget_size:expr) => {
        concat!(
            piece!(gate "{gate}" else "{general}"),
            piece!(save),
            $find_size,
            piece!(test_release "{one}" else "9f"),
            piece!(release),
            $forget_size,
            piece!(restore),
            piece!(marked_call),
            ".cfi_remember_state\n",
            piece!(drop_saved),
            "ret\n .cfi_restore_state\n 9:\n",
            piece!(restore),
            piece!(drop_saved),
            "jmp {general}\n",
        )
    };
}
pub(crate) use piece;

/// The body of a naked function: `malloc`, `calloc`, `free`, `try_acquire` or a shim.
/// The caller must have `piece` and `probe_sites` in scope.
macro_rules! fast_path {
    ($function:ident, $($operands:tt)*) => {
        core::arch::naked_asm!(
            // No function uses every operand.
            "/* {gates} {page_bias} {page_sizes} {max_page_size} {requests} {granted} {filter} {filter_shift}",
            "{one_in_chunk} {others} {ceiling} {alloc} {due} {free_due} {slot_alloc} {slot_free} {slot_peak} */",
            // The function has a section of its own, so this aligns its start and adds no padding.
            ".balign 64",
            ".cfi_startproc",
            "0: mov {probe_sites}(%rip), %eax",
            piece!($function),
            ".cfi_endproc",
            probe_sites = sym probe_sites,
            $($operands)*
            options(att_syntax),
        )
    };
}
pub(crate) use fast_path;
