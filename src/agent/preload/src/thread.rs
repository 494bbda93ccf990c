//! Telling libc's threads from foreign ones.
//!
//! A child of `clone(CLONE_SETTLS)` has whatever block its parent gave it: Chromium's sandbox
//! passes a zeroed one. Such a child can still call libc's thin wrappers of system calls, but any
//! use of a thread-local variable would crash it or overwrite the program's memory.

use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use crate::{arch, c_library};

/// The mark of libc's threads, or 0 while every thread is taken for one of those.
static MARK: AtomicUsize = AtomicUsize::new(0);
/// A thread may have no control block at all, and the thread register can tell.
static MAY_LACK_BLOCK: AtomicBool = AtomicBool::new(false);

/// Notes that the calling thread is one of libc's.
pub fn note_native() {
    MARK.store(c_library::mark_of_threads(), Relaxed);
}

/// Notes that a child is about to get the control block at this address.
pub fn expect_block(address: usize) {
    if address == 0 && arch::has_thread_register() {
        MAY_LACK_BLOCK.store(true, Relaxed);
    }
}

/// Whether the calling thread's control block is not libc's.
#[inline(always)]
pub fn is_foreign() -> bool {
    // SAFETY: the flag is set only where the register can be read.
    if MAY_LACK_BLOCK.load(Relaxed) && unsafe { arch::thread_register() } == 0 {
        return true;
    }
    let native = MARK.load(Relaxed);
    c_library::mark_of_threads() != native && native != 0
}
