/* Puts what starts and ends a process image in one place. A new program or a forked child has none of the
 * agent mapped, and takes a page fault for each 64 KiB that it touches. A function that no pattern
 * names only costs such a fault. */
SECTIONS {
  .text.start : {
    *(.text*5agent9lifecycle* .text*5agent5image5draft* .text*5agent5image4room* .text*5agent5image7reserve*)
    *(.text*5agent4base3sys* .text*5agent4base14syscall_policy* .text*5agent4base4lock* .text*5agent4base7strings*)
    *(.text*5agent5count* .text*6ledger4name* .text*10after_fork*)
    *(.text*5store5sites4fork* .text*5store5sites7entries* .text*5store5sites4runs*)
    *(.text*5sites8examples6update* .text*9libraries*publish* .text*14open_fast_path*)
    *(.text.fork .text*5entry4fork* .text*5entry11constructor* .text.private_mem)
    *(.text*5agent5image6ending* .text*5agent5image5vfork* .text*5agent5image5sweep* .text*5agent5image6killed*)
    *(.rodata .rodata.cst* .rodata..L*)
  }
} INSERT BEFORE .plt;
