// Loses a block in a global allocator that rtrace does not know. Its memory comes from `mmap`, or with
// `--cfg array` or `--cfg raw` from a static array or its own system call. With `--cfg counting` it
// only passes each call on to libc, and with `--cfg plain` there is none.
use std::alloc::{GlobalAlloc, Layout, System};

extern "C" {
    fn mmap(at: usize, length: usize, protection: i32, flags: i32, fd: i32, offset: i64) -> *mut u8;
}

struct Pages;

// SAFETY: each block has memory of its own, or comes from the system's allocator.
unsafe impl GlobalAlloc for Pages {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        #[cfg(counting)]
        return System.alloc(layout);
        #[cfg(array)]
        {
            static mut ARRAY: [u128; 8192] = [0; 8192];
            static mut USED: usize = 0;
            USED += layout.size().div_ceil(16);
            return (&raw mut ARRAY[8192 - USED]).cast();
        }
        #[cfg(raw)]
        {
            let block;
            std::arch::asm!(
                "syscall", inlateout("rax") 9usize => block, in("rdi") 0usize, in("rsi") layout.size(),
                in("rdx") 3usize, in("r10") 0x22usize, in("r8") -1isize, in("r9") 0usize,
                out("rcx") _, out("r11") _,
            );
            return block;
        }
        mmap(0, layout.size(), 3, 0x22, -1, 0)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if cfg!(counting) {
            System.dealloc(block, layout)
        }
    }
}

#[cfg_attr(not(plain), global_allocator)]
static HEAP: Pages = Pages;

fn main() {
    for _ in 0..10 {
        std::mem::forget(std::hint::black_box(vec![1u8; 1000]));
    }
}
