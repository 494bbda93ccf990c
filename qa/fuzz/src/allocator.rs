//! Tells libFuzzer of allocations as a sanitizer would. Without that `-malloc_limit_mb` does nothing.

use std::alloc::{GlobalAlloc, Layout, System};
use std::ffi::{c_int, c_void};
use std::sync::OnceLock;

type Hook = extern "C" fn(*const c_void, usize);

static HOOK: OnceLock<Hook> = OnceLock::new();

#[unsafe(no_mangle)]
extern "C" fn __sanitizer_install_malloc_and_free_hooks(malloc: Hook, _: *const c_void) -> c_int {
    HOOK.set(malloc).is_ok().into()
}

fn tell(size: usize) {
    HOOK.get().inspect(|hook| hook(std::ptr::null(), size));
}

struct Telling;

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Telling {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        tell(layout.size());
        // SAFETY: the caller's.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Telling = Telling;
