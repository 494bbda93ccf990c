// Loses a block in a global allocator that rtrace does not know. With `--cfg counting` that only
// passes each call on to libc, and with `--cfg plain` there is none.
use std::alloc::{GlobalAlloc, Layout, System};

extern "C" {
    fn mmap(at: usize, length: usize, protection: i32, flags: i32, fd: i32, offset: i64) -> *mut u8;
}

struct Pages;

// SAFETY: each block has pages of its own, or comes from the system's allocator.
unsafe impl GlobalAlloc for Pages {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if cfg!(counting) { System.alloc(layout) } else { mmap(0, layout.size(), 3, 0x22, -1, 0) }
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
