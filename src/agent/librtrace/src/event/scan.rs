//! What the agent does for a scan: it gives hints, and removes stale pointers.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ledger::private::Allocator;
use ledger::record::{Hint, Kind};
use preload::c_library;
use resource::{Function, Resource};

use super::sample_and_trace;
use crate::arch;
use crate::base::zero;
use crate::count::local::local;
use crate::image::scan_mode;
use crate::image::types::Event;
use crate::lifecycle;
use crate::store::heaps::Heap;
use crate::store::live::heap_sizes::{self, Block};
use crate::store::quarantine;

/// How far down the stack a recorded call leaves pointers. Each can use this much anyway.
#[derive(Clone, Copy)]
pub enum Depth {
    Release = 256,
    Acquisition = 1024,
    Resize = 1536,
}

/// The same for any acquisition, if the allocator's own frames go deeper.
static ALLOCATORS_DEPTH: AtomicUsize = AtomicUsize::new(0);

pub fn expect_allocator(allocator: Allocator) {
    ALLOCATORS_DEPTH.fetch_max(if allocator == Allocator::Jemalloc { 3584 } else { 0 }, Relaxed);
}

pub fn hint(hint: Hint, start: usize, size: usize) {
    if let Some(ledger) = scan_mode::is_on().then(lifecycle::ledger).flatten() {
        let (function, id, size) = (Function(hint as u16), start as u64, size as u64);
        let event = Event { resource: Resource::MEMORY, function, id, size };
        sample_and_trace::trace(ledger, Kind::Hint, &event, 0, &[]);
    }
}

/// Takes a block that has just been reported. Its first `kept` bytes are the program's.
///
/// # Safety
/// The block must have `size` bytes, and the program must not have it yet.
#[inline(always)]
pub unsafe fn after_acquisition<H: Heap>(block: Block, kept: usize, size: usize) {
    // SAFETY: the rest of the block holds nothing, and glibc's blocks have headers.
    unsafe {
        if scan_mode::scrubs() && !(H::is_glibc() && c_library::is_mapped_chunk(block)) {
            zero::clear(block.addr().wrapping_add(kept)..block.addr().wrapping_add(size));
        }
    }
    if local().unchecked.get() != 0 {
        hint(Hint::Ignore, block.addr(), 0);
    }
}

/// Frees a block that has been reported, or another in its place.
///
/// # Safety
/// `call` must free the block, which has `size` bytes.
#[inline(always)]
pub unsafe fn release<H: Heap>(
    block: Block,
    size: usize,
    may_hold: bool,
    call: impl FnOnce(Block),
) {
    if !may_hold {
        return call(block);
    }
    // SAFETY: the block is of this heap, as are those that its quarantine gives back.
    unsafe {
        let [first, second] = quarantine::admit(H::quarantine(), block.addr(), size);
        if second != 0 {
            H::free(second as Block);
        }
        match first {
            0 => {}
            _ if first == block.addr() => call(block),
            _ => H::free(first as Block),
        }
    }
}

/// Zeroes the dead stack in which the call that has just returned `block` has left pointers.
#[inline(always)]
pub fn wipe_after(depth: Depth, block: Block) -> Block {
    let bytes = match depth {
        _ if !scan_mode::scrubs() => return block,
        Depth::Release => depth as usize,
        _ => ALLOCATORS_DEPTH.load(Relaxed).max(depth as usize),
    };
    // SAFETY: each size is a multiple of 128, and no more than the call may have needed.
    unsafe { arch::wipe_stack(block as usize, bytes) as Block }
}

/// Notes the caller of the function that this is inlined into.
#[inline(always)]
pub fn note_caller() {
    // Otherwise the thread may have no storage of libc's.
    if heap_sizes::are_unguarded() {
        // SAFETY: a scan runs only in the agent's library.
        local().caller.set(unsafe { arch::return_address() });
    }
}

/// Makes a call in a frame that [`wipe_after`] reaches. What the closure captures lies in the caller's.
#[inline(never)]
pub fn in_own_frame(call: impl FnOnce() -> Block) -> Block {
    call()
}
