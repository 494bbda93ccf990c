/* Puts what starts and ends a process image in one place. A new program or a forked child has none of the
 * agent mapped, and takes a page fault for each 64 KiB that it touches. A function that no pattern
 * names only costs such a fault. */
SECTIONS {
  .text.start : {
    /* First the heap's fast paths, which every program runs too. The processor's caches of code choose a
     * set by the offset in the page, so side by side these cannot displace each other, and a change to
     * other code does not move them. Each malloc begins 28 bytes before a line, where its call returns. */
    . = ALIGN(64) + 36; *(.text*9heap_fast12paged_malloc*)
    *(.text*9heap_fast10paged_free*) *(.text*9heap_fast13paged_realloc*) *(.text*9heap_fast12paged_calloc*)
    *(.text.calloc) *(.text.realloc)
    . = ALIGN(64) + 36; *(.text.malloc)
    *(.text.free) *(.text*10probe_site*)
    *(.text*5agent9lifecycle* .text*5agent5image5draft* .text*5agent5image4room* .text*5agent5image7reserve*)
    *(.text*5agent4base3sys* .text*5agent4base14syscall_policy* .text*5agent4base4lock* .text*5agent4base7strings*)
    *(.text*5agent5count* .text*6ledger4name* .text*10after_fork*)
    *(.text*5store5sites4fork* .text*5store5sites7entries* .text*5store5sites4runs*)
    *(.text*5sites8examples6update* .text*9libraries*publish* .text*14open_fast_path*)
    *(.text.fork .text*5entry4fork* .text*5entry11constructor* .text.private_mem)
    *(.text*5agent5image6ending* .text*5agent5image5vfork* .text*5agent5image5sweep* .text*5agent5image6killed*)
    *(.rodata .rodata.cst* .rodata..L*)
    /* What a forked child does not need. */
    *(.text*7preload6object* .text*7preload4next* .text*7preload9c_library* .text*5entry6absent*)
    *(.text*5agent5image8settings* .text*5agent6linked5start* .text*5agent6linked*is_* .text*5agent6linked*takes_own*)
    *(.text*5signs*has_thread_locals* .text*5signs*may_have* .text*6python11interpreter*start*)
    *(.text*4live11descriptors* .text*4live10heap_sizes* .text*5agent4base5arena* .text*6unwind6loader* .text*6unwind*CONSTRUCTOR*)
    *(.text*6ledger6killed*)
  }
} INSERT BEFORE .plt;

/* SystemTap reads the unwind tables only if their section is of type PROGBITS, which it takes from its
 * first part. That part and the zero at the end usually come from the start files. */
SECTIONS {
  .eh_frame : { KEEP(*(.before_eh_frame)) KEEP(*(.eh_frame)) LONG(0) }
} INSERT AFTER .eh_frame_hdr;
