//! The code of the heap's fast paths. `entry::heap_fast` says what they do, and gives the operands.
//!
//! They are in assembly because each instruction is half a percent of a busy program's time, and
//! the compiler's version has two thirds more. If the event needs more than counting, a piece
//! jumps before it changes a total: to label 8 if a new peak or a record may be all, and else to
//! label 9. Label 5 deals with a size that the tables lack, and comes back to label 6. The registers are:
//!
//! | `rax`, `rdi` | the new block, and the old one or else the new one's page |
//! | `rsi` | the size that was requested |
//! | `rdx` | the block's size |
//! | `xmm0` | the block as an amount, and then a counter with that added |
//! | `rcx` | the offset of the thread's slot, plus that of one slot; or 0 |
//! | `r8` | the block's index in a table |
//! | `r9` | the ledger, plus [`LEDGER_BIAS`] |
//! | `r10` | the address of label 0, from which all tables are reached |
//!
//! Bytes count too: each line of 64 that the usual case passes through costs as much as four instructions.
//! Hence `movaps` for integers, and tests of a pointer's low half, which a slower path repeats in full.

/// The fast paths know the ledger by its address plus this, and an open gate holds that sum. The low byte is
/// a `nop`, as at [`probe_site`] while no tracer is attached. The rest puts the recorder's word at a short offset.
pub const LEDGER_BIAS: usize = 0x190;

/// A site of the probes `alloc` and `free` that never runs. A tracer puts a breakpoint on every
/// site of a probe, so the fast paths can tell from this byte that none is attached, and need no
/// site of their own. A semaphore would not do: bpftrace leaves it unset in a later process.
#[unsafe(naked)]
pub extern "C" fn probe_site() {
    core::arch::naked_asm!(
        "2: nop",
        ".irp name, alloc, free",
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
    // Goes on if the gate is open and no tracer is attached, with the ledger in the register.
    (gate $register:literal $low_byte:literal else $label:literal) => {
        concat!(
            "mov {gates} + {gate}(%rip), ", $register, "\n",
            "cmp {probe_site}(%rip), ", $low_byte, "\n jne ", $label, "\n",
        )
    };
    // Calls the allocator, and leaves `$requested` in `rsi`. The prefixes change nothing but the length: with
    // them `malloc` has 28 bytes up to here, so order.ld can have the call return to the start of a line.
    (call $requested:literal) => {
        concat!(
            ".byte 0x48\n push ", $requested, "\n .cfi_adjust_cfa_offset 8\n",
            ".byte 0x48\n call *{next}(%rip)\n",
            "pop %rsi\n .cfi_adjust_cfa_offset -8\n",
        )
    };
    (tables) => { "lea 0b(%rip), %r10\n" };
    // One block of the size in `rdx`, less `$header` bytes. The table is for the sizes that it has.
    (amount $header:literal) => { piece!(amount $header "%rdx" "%r10") };
    (amount $header:literal $size:literal $tables:literal) => {
        concat!(
            "movq ", $size, ", %xmm0\n pslldq $8, %xmm0\n",
            "paddq {amounts} + {no_bytes} - 2 * ", $header, " - 0b(", $tables, "), %xmm0\n",
        )
    };
    (listed_amount $header:literal) => {
        concat!("movaps {amounts} + {no_bytes} - 2 * ", $header, " - 0b(%r10, %rdx, 2), %xmm0\n")
    };
    // Turns glibc's chunk header into the size, which takes in the header. A chunk that was mapped by
    // itself has another, and goes to the label, as does one that is too large for the limits.
    (unless_mapped $size:literal else $label:literal) => {
        concat!("test $-{max_size} | 2, ", $size, "\n jnz ", $label, "\n and $-8, ", $size, "\n")
    };
    // That size for the new block, and its amount. The function must also have the piece for the large ones,
    // after label 9.
    (header_amount) => {
        concat!(
            "mov -8(%rax), %rdx\n test $-{listed} | 2, %rdx\n jnz 5f\n and $-8, %dl\n",
            piece!(listed_amount 8), "6:\n",
        )
    };
    (large_header_amount) => { concat!("5:\n", piece!(unless_mapped "%rdx" else "9b"), piece!(amount 8), "jmp 6b\n") };
    // As `page_sizes::get`, less the test of the result.
    (page_size $block:literal $size:literal) => {
        concat!(
            "lea {page_bias}(", $block, "), %r", $size, "\n shr $12, %r", $size, "\n",
            "movzwl %", $size, ", %r8d\n xor {page_sizes} - 0b(%r10, %r8, 8), %r", $size, "\n",
        )
    };
    (paged_size else $label:literal) => { concat!(piece!(page_size "%rdi" "dx"), piece!(unless_other_page $label)) };
    (unless_other_page $label:literal) => { concat!("cmp ${max_page_size}, %rdx\n ja ", $label, "\n") };
    // The same pair of pieces as for a header.
    (paged_amount) => {
        concat!(piece!(page_size "%rdi" "dx"), "test $-{listed} | 7, %rdx\n jnz 5f\n", piece!(listed_amount 0), "6:\n")
    };
    (large_paged_amount) => { concat!("5:\n", piece!(unless_other_page "9f"), piece!(amount 0), "jmp 6b\n") };
    // The size and the amount of a new block, if its request is below `$limit` and known to be granted
    // what its page holds. They are taken from the request, so that counting need not wait for the
    // allocator's result.
    (granted_amount $limit:literal else $label:literal) => {
        concat!(
            "cmp ", $limit, ", %rsi\n jae 9f\n",
            piece!(page_size "%rax" "di"),
            "movzwl {granted} - 0b(%r10, %rsi, 2), %edx\n",
            "cmp %rdi, %rdx\n jne ", $label, "\n 6:\n",
            piece!(listed_amount 0),
        )
    };
    // As `page_sizes::note`, if the entry is all that was amiss. jemalloc moves pages between sizes
    // all the time. Label 9 must follow.
    (note_page) => {
        concat!(
            "5: test %rax, %rax\n jz 9f\n test %edx, %edx\n jz 9f\n",
            "lea {page_bias}(%rax), %r11\n shr $12, %r11\n xor %r11, %rdi\n",
            "cmp ${barred}, %rdi\n je 9f\n",
            "xor %rdx, %r11\n xchg %rax, %rdi\n",
            "lock cmpxchg %r11, {page_sizes} - 0b(%r10, %r8, 8)\n",
            "mov %rdi, %rax\n je 6b\n",
        )
    };
    // A field of the thread's counters.
    (own $field:literal) => { piece!(own $field "%r10") };
    (own $field:literal $tables:literal) => { concat!("{slots} + {counters} + ", $field, " - 0b(", $tables, ", %rcx, {scale})") };
    (ledger) => { "mov {ledger}(%rip), %r9\n" };
    (armed) => { "mov rtrace_local@gottpoff(%rip), %rcx\n mov %fs:{armed}(%rcx), %ecx\n" };
    (slot) => { concat!(piece!(armed), piece!(ledger)) };
    (add_alloc) => { concat!("paddq ", piece!(own "{alloc}"), ", %xmm0\n") };
    // Goes to the label if `r11` is not 0, or if there is a recorder.
    (unless_quiet $label:literal) => { concat!("or {recorder}(%r9), %r11\n jnz ", $label, "\n") };
    (store_alloc) => {
        concat!("movaps %xmm0, ", piece!(own "{alloc}"), "\n movaps %xmm0, {slot_alloc}(%r9, %rcx)\n")
    };
    // As `OwnCounters::acquire`.
    (acquire) => {
        concat!(
            piece!(store_alloc),
            "psubq ", piece!(own "{free}"), ", %xmm0\n paddq ", piece!(own "{others}"), ", %xmm0\n",
            "maxpd {slot_peak}(%r9, %rcx), %xmm0\n movaps %xmm0, {slot_peak}(%r9, %rcx)\n",
        )
    };
    // Counts an acquisition of any size, or goes to label 9 if it needs more. No threshold is 2 GiB
    // ahead, so the signs of the low halves add nothing.
    (acquire_quietly) => {
        concat!(
            piece!(add_alloc),
            "movaps ", piece!(own "{due}"), ", %xmm1\n psubq %xmm0, %xmm1\n movmskps %xmm1, %r11d\n",
            piece!(unless_quiet "9f"),
            piece!(acquire),
        )
    };
    // Counts an acquisition and returns. It tests it as `count::limits` says, so only a new peak needs a
    // store of that. `$aside` has the other labels, which short jumps reach.
    (acquire_and_return $header:literal, $aside:expr) => {
        concat!(
            piece!(add_alloc),
            "pshufd $0xa0, %xmm0, %xmm1\n psubd ", piece!(own "{free}"), ", %xmm1\n",
            "psubd ", piece!(own "{limits}"), ", %xmm1\n movmskps %xmm1, %r11d\n",
            piece!(unless_quiet "8f"),
            piece!(store_alloc),
            "ret\n",
            $aside,
            "8: movmskps %xmm1, %r11d\n test ${due_signs}, %r11b\n jnz 9b\n",
            piece!(acquire),
            "paddd ", piece!(own "{limits_less_peak}"), ", %xmm0\n movaps %xmm0, ", piece!(own "{limits}"), "\n",
            "cmpq $0, {recorder}(%r9)\n jne 7f\n ret\n",
            "7: sub $", $header, ", %rdx\n mov %rax, %rdi\n jmp {recorded}\n",
        )
    };
    // Finds the amount of a new block, counts it and returns. `$slot` sets `rcx` and `r9`, unless they are set.
    (acquire_by header $limit:literal $slot:expr) => {
        concat!(
            piece!(header_amount),
            $slot,
            piece!(acquire_and_return 8, concat!(piece!(acquire_late), piece!(large_header_amount))),
        )
    };
    (acquire_by page $limit:literal $slot:expr) => {
        concat!(
            piece!(granted_amount $limit else "5f"),
            $slot,
            piece!(acquire_and_return 0, concat!(piece!(note_page), piece!(acquire_late))),
        )
    };
    // That must come first if the block may be null, which is in no page of the table.
    (unless_null header) => { "test %eax, %eax\n jz 9f\n" };
    (unless_null page) => { "" };
    (acquire_late) => { "9: mov %rax, %rdi\n jmp {late}\n" };
    // Goes to the label if a flush is due after a release of that size.
    (unless_flush $size:literal $tables:literal else $label:literal) => {
        concat!("sub ", $size, ", ", piece!(own "{until_flush}" $tables), "\n js ", $label, "\n")
    };
    // Leaves 0 in `r11` unless the old block may have a sample. `$index` is the low half of `$whole`.
    (filter $index:literal $whole:literal $tables:literal) => {
        concat!(
            "imul $1 << (16 - {filter_shift}), %edi, ", $index, "\n shr $16, ", $index, "\n",
            "movzbl {filter} - 0b(", $tables, ", ", $whole, "), %r11d\n",
        )
    };
    // As `OwnCounters::release`, less the test for a flush.
    (release $tables:literal $ledger:literal) => {
        concat!(
            "paddq ", piece!(own "{free}" $tables), ", %xmm0\n",
            "movaps %xmm0, ", piece!(own "{free}" $tables), "\n movaps %xmm0, {slot_free}(", $ledger, ", %rcx)\n",
        )
    };
    // A function that allocates, given the code that leaves the requested size in a register.
    (allocate $sizes:ident $find_size:literal $requested:literal) => {
        concat!(
            piece!(gate "%rax" "%al" else "{closed}"),
            $find_size,
            piece!(call $requested),
            piece!(tables),
            piece!(unless_null $sizes),
            piece!(acquire_by $sizes "${requests}" piece!(slot)),
        )
    };
    (old_size header) => { concat!("mov -8(%rdi), %rdx\n", piece!(unless_mapped "%rdx" else "{general}")) };
    (old_size page) => { piece!(paged_size else "{general}") };
    // Calls the allocator's `realloc`, and sets `rcx`. glibc's calls no wrapper, but mimalloc's may.
    (may_resize header) => { "" };
    (may_resize page) => { piece!(unless_armed) };
    (resize header) => { concat!("call *{next}(%rip)\n", piece!(armed)) };
    (resize page) => { piece!(marked_call "{next}(%rip)") };

    // A function has a section of its own, so this aligns its start and adds no padding. order.ld places `malloc`.
    (align malloc $sizes:ident) => { "" };
    (align $($function:ident)+) => { ".balign 64" };

    // The whole functions. The first four have a version for each source of sizes.
    (malloc $sizes:ident) => { piece!(allocate $sizes "/* {general} */\n" "%rdi") };
    (calloc $sizes:ident) => {
        piece!(allocate $sizes "mov %rdi, %rax\n mul %rsi\n jo {general}\n" "%rax")
    };
    // This has the registers and jumps that take the fewest bytes, so that the usual case lies in two
    // lines: `rsi` has label 0, `rdx` the ledger, and `rax` the size and then the index.
    (free header) => {
        concat!(
            piece!(gate "%rdx" "%dl" else "1f"),
            "test %edi, %edi\n jz 3f\n",
            "lea 0b(%rip), %rsi\n",
            "mov -8(%rdi), %rax\n test $-{listed} | 2, %rax\n jnz 5f\n and $-8, %al\n",
            "movaps {amounts} + {no_bytes} - 16 - 0b(%rsi, %rax, 2), %xmm0\n 6:\n",
            piece!(release_and_call "%rax" "%eax" "%rax" "%rsi" "%rdx"),
            // This fails the build if the usual case outgrows the two lines.
            ".org 0b + 128, 0xcc\n",
            "1: jmp {closed}\n",
            "3: test %rdi, %rdi\n jnz 9f\n ret\n",
            "5:\n", piece!(unless_mapped "%rax" else "9f"), piece!(amount 8 "%rax" "%rsi"), "jmp 6b\n",
            piece!(release_slowly "%rax" "%rsi" "%rdx"),
            "mov -8(%rdi), %rsi\n and $-8, %rsi\n sub $8, %rsi\n jmp {recorded}\n",
        )
    };
    (free page) => {
        concat!(
            piece!(gate "%r9" "%r9b" else "{closed}"),
            piece!(tables),
            piece!(paged_amount),
            piece!(release_and_call "%rdx" "%r8d" "%r8" "%r10" "%r9"),
            piece!(large_paged_amount),
            piece!(release_slowly "%r8" "%r10" "%r9"),
            "mov %rdx, %rsi\n jmp {recorded}\n",
        )
    };
    (release_and_call $size:literal $index:literal $whole:literal $tables:literal $ledger:literal) => {
        concat!(
            piece!(armed),
            piece!(unless_flush $size $tables else "9f"),
            piece!(filter $index $whole $tables),
            "or {recorder}(", $ledger, "), %r11\n jnz 8f\n",
            piece!(release $tables $ledger),
            "jmp *{next}(%rip)\n",
        )
    };
    // Its labels. A release that needs only a record is counted, and goes on below this.
    (release_slowly $index:literal $tables:literal $ledger:literal) => {
        concat!(
            "9: jmp {general}\n",
            "8: cmpb $0, {filter} - 0b(", $tables, ", ", $index, ")\n jne 9b\n",
            piece!(release $tables $ledger),
        )
    };
    // A sample or a record of the old block must be dealt with before its address is free. After the
    // call, label 4 leaves both events to the general code, and label 9 only the acquisition.
    (realloc header) => { piece!(realloc header 8) };
    (realloc page) => { piece!(realloc page 0) };
    (realloc $sizes:ident $header:literal) => {
        concat!(
            piece!(gate "%r9" "%r9b" else "{closed}"),
            piece!(may_resize $sizes),
            "test %rdi, %rdi\n jz 2f\n",
            piece!(tables),
            piece!(old_size $sizes),
            piece!(filter "%r8d" "%r8" "%r10"),
            piece!(unless_quiet "{general}"),
            "push %rdi\n push %rsi\n push %rdx\n .cfi_adjust_cfa_offset 24\n",
            piece!(resize $sizes),
            "pop %rdx\n .cfi_adjust_cfa_offset -8\n pop %rsi\n .cfi_adjust_cfa_offset -8\n",
            "pop %rdi\n .cfi_adjust_cfa_offset -8\n",
            piece!(tables),
            piece!(ledger),
            "test %rax, %rax\n jz 4f\n",
            piece!(unless_flush "%rdx" "%r10" else "4f"),
            "cmpq $0, {recorder}(%r9)\n jne 4f\n",
            piece!(amount $header),
            piece!(release "%r10" "%r9"),
            "3:\n",
            piece!(acquire_by $sizes "{resizes}(%rip)" ""),
            "4: sub $", $header, ", %rdx\n mov %rax, %rcx\n jmp {unreleased}\n",
            "2: push %rsi\n .cfi_adjust_cfa_offset 8\n",
            piece!(resize $sizes),
            "pop %rsi\n .cfi_adjust_cfa_offset -8\n",
            piece!(tables),
            piece!(ledger),
            "test %rax, %rax\n jnz 3b\n jmp 9b\n",
        )
    };
    (try_acquire) => {
        concat!(
            piece!(gate "%rax" "%al" else "9f"),
            "mov %rdi, %rax\n",
            piece!(own_granted_amount),
            piece!(slot),
            piece!(acquire_quietly),
            "mov $1, %eax\n ret\n 9: xor %eax, %eax\n ret\n",
        )
    };
    (own_granted_amount) => { concat!(piece!(tables), piece!(granted_amount "${requests}" else "9f")) };

    // The shims of an allocator's own entry points, which get their entry in `r11`.
    (own_acquire) => { piece!(acquire_entry piece!(own_granted_amount)) };
    (own_release) => { piece!(release_entry concat!(piece!(tables), piece!(paged_size else "9f")), "") };
    (own_acquire_kept) => {
        piece!(acquire_entry concat!(
            piece!(place "%rax" "%r8"),
            "mov %rsi, %rdx\n lea 1(%rsi), %ecx\n cmp ${long} - 1, %rsi\n jb 2f\n",
            "mov %rsi, 1(%r8)\n mov ${long}, %ecx\n 2: mov %cl, (%r8)\n",
            piece!(amount 0),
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
            piece!(tables),
            "mov ", $block, ", %rcx\n shr ${leaf_bits} + {branch_bits}, %rcx\n and $(1 << {branch_bits}) - 1, %ecx\n",
            "mov {kept} - 0b(%r10, %rcx, 8), %r8\n test %r8, %r8\n jz 9f\n",
            "mov ", $block, ", %rcx\n shr ${leaf_bits}, %rcx\n and $(1 << {branch_bits}) - 1, %ecx\n",
            "mov (%r8, %rcx, 8), ", $place, "\n test ", $place, ", ", $place, "\n jz 9f\n",
            "mov ", $block, ", %rcx\n and $(1 << {leaf_bits}) - 1, %ecx\n shr $3, %ecx\n add %rcx, ", $place, "\n",
        )
    };
    // Leaves the offset of the thread's variables in `rax`, and so does the next.
    (local) => { "mov rtrace_local@gottpoff(%rip), %rax\n" };
    (unless_armed) => { concat!(piece!(local), "cmpq $0, %fs:{armed}(%rax)\n je {general}\n") };
    // As `in_allocator`, on a thread that is armed. It needs that offset, and sets `rcx` as `slot` does.
    (marked_call $function:literal) => {
        concat!(
            "mov %rsp, %fs:{mark}(%rax)\n movq $0, %fs:{armed}(%rax)\n",
            "call *", $function, "\n",
            "mov rtrace_local@gottpoff(%rip), %rdx\n movq $0, %fs:{mark}(%rdx)\n",
            "mov %fs:{own_slot}(%rdx), %rcx\n mov %rcx, %fs:{armed}(%rdx)\n",
        )
    };
    (save) => { "push %r11\n push %rsi\n push %rdx\n .cfi_adjust_cfa_offset 24\n" };
    (drop_saved) => { "add $24, %rsp\n .cfi_adjust_cfa_offset -24\n" };
    (restore) => { "mov (%rsp), %rdx\n mov 8(%rsp), %rsi\n mov 16(%rsp), %r11\n" };
    (acquire_entry $find_size:expr) => {
        concat!(
            piece!(gate "%rax" "%al" else "{general}"),
            piece!(unless_armed),
            "push %r11\n push %rdi\n push %rdi\n .cfi_adjust_cfa_offset 24\n",
            piece!(marked_call "16(%r11)"),
            "mov (%rsp), %rsi\n",
            $find_size,
            piece!(slot),
            piece!(acquire_quietly),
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
            piece!(gate "%rax" "%al" else "{general}"),
            piece!(save),
            $find_size,
            piece!(slot),
            "lea {smallest}(%rdx), %r11\n",
            piece!(unless_flush "%r11" "%r10" else "9f"),
            piece!(filter "%r8d" "%r8" "%r10"),
            piece!(unless_quiet "9f"),
            piece!(amount 0),
            piece!(release "%r10" "%r9"),
            $forget_size,
            piece!(restore),
            piece!(local),
            piece!(marked_call "16(%r11)"),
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

/// The body of a naked function: one of the whole functions of `piece`, or a shim.
/// The caller must have `piece` and `probe_site` in scope.
macro_rules! fast_path {
    ($($function:ident)+, $($operands:tt)*) => {
        core::arch::naked_asm!(
            // No function uses every operand.
            "/* {gates} {page_bias} {page_sizes} {max_page_size} {requests} {granted} {filter} {filter_shift}",
            "{listed} {barred} {resizes} {own_slot} {others} {limits} {limits_less_peak} {due_signs} {max_size}",
            "{alloc} {due} {until_flush} {smallest} {slot_alloc} {slot_free} {slot_peak} {mark} {ledger} */",
            piece!(align $($function)+),
            ".cfi_startproc",
            "0:",
            piece!($($function)+),
            ".cfi_endproc",
            probe_site = sym probe_site,
            $($operands)*
            options(att_syntax),
        )
    };
}
pub(crate) use fast_path;
