//! Whether the program was started to be scanned for lost blocks. Its forked children are too.

use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use ledger::rings::flags;

static FLAGS: AtomicU8 = AtomicU8::new(0);

/// `flags` are those of the recorder's request.
pub fn start(flags: u64) {
    FLAGS.store((flags & (flags::SCAN | flags::SCRUB)) as u8, Relaxed);
    if scrubs() {
        crate::arch::prepare_wiping();
    }
}

#[inline(always)]
pub fn is_on() -> bool {
    FLAGS.load(Relaxed) != 0
}

/// Whether the agent may also remove stale pointers.
#[inline(always)]
pub fn scrubs() -> bool {
    u64::from(FLAGS.load(Relaxed)) & flags::SCRUB != 0
}
