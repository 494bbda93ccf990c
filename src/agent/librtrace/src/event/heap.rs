//! The events of the heap: making and counting calls to whichever allocator comes after the agent.

use preload::glibc::errno;
use preload::thread;
use resource::{Function, Resource};

use super::report;
use super::scan::{self, Depth};
use crate::count::local::local;
use crate::image::types::{Event, function};
use crate::image::{current, scan_mode};
use crate::lifecycle;
use crate::store::live::heap_sizes::{self, Block, Request, in_allocator};

/// Whether the heap is being counted.
pub fn is_seen() -> bool {
    lifecycle::ledger().is_some() && heap_sizes::are_known()
}

#[inline(always)]
fn block_event(function: Function, block: Block, size: usize) -> Event {
    Event { resource: Resource::MEMORY, function, id: block as u64, size: size as u64 }
}

/// Whether to just forward a call that did not take the fast path.
#[inline(always)]
pub fn is_unseen() -> bool {
    if heap_sizes::are_unguarded() {
        local().in_allocator.is_set() || lifecycle::ledger().is_none()
    } else {
        is_unseen_guarded()
    }
}

#[inline(never)]
fn is_unseen_guarded() -> bool {
    if !thread::is_foreign() {
        return local().in_allocator.is_set() || !is_seen();
    }
    if heap_sizes::are_known() {
        current::miss();
    }
    true
}

/// Counts the outcome of an allocation, and gives the block. It is left as the thread's last, so
/// that `operator new` does not count it too.
///
/// # Safety
/// `block` must be null, or just returned by `function`.
#[inline(always)]
unsafe fn count_allocation(
    function: Function,
    request: Request,
    requested: usize,
    block: Block,
) -> Block {
    if block.is_null() {
        count_failure(function, requested);
        return block;
    }
    // SAFETY: `function` has just returned the block.
    let Some(size) = (unsafe { heap_sizes::measure(function, request, requested, block) }) else {
        return block;
    };
    local().last_block.set((block as usize).wrapping_neg());
    let event = block_event(function, block, size);
    let block = report::acquire_per_thread(event, requested as u64) as Block;
    if scan_mode::is_on() {
        let kept = match request {
            Request::Zeroed => requested,
            Request::Resize(kept) => kept,
            Request::Plain | Request::Special => 0,
        };
        // SAFETY: the block has that size, and the program does not have it yet.
        unsafe { scan::after_acquisition(block, kept, size) };
    }
    block
}

/// Counts the outcome of a call that has been made. Returning the block spares the caller a copy.
///
/// # Safety
/// `block` must be null, or just returned by `function`.
#[inline(never)]
pub unsafe fn count_late(
    function: Function,
    request: Request,
    requested: usize,
    block: Block,
) -> Block {
    // SAFETY: that is the caller's promise.
    core::hint::black_box(unsafe { count_allocation(function, request, requested, block) })
}

/// As [`count_late`], for a call that the allocator itself may have made.
///
/// # Safety
/// As for that.
#[inline(always)]
pub unsafe fn count_unless_nested(
    function: Function,
    request: Request,
    requested: usize,
    block: Block,
) -> Block {
    if local().in_allocator.is_set() {
        return block;
    }
    // SAFETY: that is the caller's promise.
    unsafe { count_allocation(function, request, requested, block) }
}

#[cold]
fn count_failure(function: Function, requested: usize) {
    // An allocator may answer a request for nothing with null, but glibc never does.
    if requested != 0 || heap_sizes::allocator_is_glibc() {
        local().last_block.set(FAILED.wrapping_neg());
        report::fail(Resource::MEMORY, function, requested as u64, errno());
    }
}

/// What a thread's last block is after a failure.
pub const FAILED: usize = 1;

/// Makes and counts a call that gives a block or null.
///
/// # Safety
/// `call` must be such a call to the allocator, and must not throw.
#[inline(never)]
pub unsafe fn allocate(
    function: Function,
    request: Request,
    requested: usize,
    call: impl FnOnce() -> Block,
) -> Block {
    // SAFETY: `call` allocates, and does not throw.
    let allocate = move |call| unsafe { allocate_and_count(function, request, requested, call) };
    match scan_mode::is_on() {
        true => scan::wipe_after(Depth::Acquisition, scan::in_own_frame(move || allocate(call))),
        false => allocate(call),
    }
}

#[inline(always)]
unsafe fn allocate_and_count(
    function: Function,
    request: Request,
    requested: usize,
    call: impl FnOnce() -> Block,
) -> Block {
    if is_unseen() {
        return call();
    }
    // SAFETY: `call` has just returned the block.
    unsafe { count_late(function, request, requested, in_allocator(call)) }
}

/// Counts and makes a call that frees `block`.
///
/// # Safety
/// `call` must be such a call to the allocator, and must not throw.
#[inline(always)]
pub unsafe fn deallocate(function: Function, block: Block, call: impl FnOnce(Block)) {
    if block.is_null() || is_unseen() {
        return call(block);
    }
    if scan_mode::is_on() {
        // SAFETY: `call` frees the block, and does not throw.
        return unsafe { deallocate_for_scan(function, block, call) };
    }
    // SAFETY: the program is giving the block back, so it is a live one of the allocator's.
    unsafe { count_release(function, block) };
    in_allocator(|| call(block));
}

#[inline(never)]
unsafe fn deallocate_for_scan(function: Function, block: Block, call: impl FnOnce(Block)) {
    let nothing = scan::in_own_frame(move || {
        // SAFETY: the program is giving the block back, and `call` frees it.
        unsafe {
            let size = count_release(function, block).unwrap_or(0);
            in_allocator(|| scan::release(function, block, size, call));
        }
        core::ptr::null_mut()
    });
    scan::wipe_after(Depth::Release, nothing);
}

#[inline(always)]
unsafe fn count_release(function: Function, block: Block) -> Option<usize> {
    // SAFETY: the caller gives a live block of the allocator's.
    let size = unsafe { heap_sizes::take(block) };
    size.inspect(|&size| _ = report::release_block(function, block as u64, size as u64))
}

/// Makes and counts a call that resizes `old`: if it works, one release and one acquisition.
///
/// # Safety
/// `call` must be such a call to the allocator, and must not throw.
#[inline(always)]
pub unsafe fn reallocate(
    function: Function,
    old: Block,
    requested: usize,
    call: impl FnOnce() -> Block,
) -> Block {
    if old.is_null() {
        // SAFETY: resizing null is allocating.
        return unsafe { allocate(function, Request::Resize(0), requested, call) };
    }
    // SAFETY: `call` resizes the block, and does not throw.
    unsafe {
        match scan_mode::is_on() {
            true => {
                scan::wipe_after(Depth::Resize, resize_in_own_frame(function, old, requested, call))
            }
            false => resize_and_count(function, old, requested, call),
        }
    }
}

/// A closure would leave `old` in its caller's frame, and that is often the new block too.
#[inline(never)]
unsafe fn resize_in_own_frame(
    function: Function,
    old: Block,
    requested: usize,
    call: impl FnOnce() -> Block,
) -> Block {
    // SAFETY: `call` resizes the block, and does not throw.
    unsafe { resize_and_count(function, old, requested, call) }
}

#[inline(always)]
unsafe fn resize_and_count(
    function: Function,
    old: Block,
    requested: usize,
    call: impl FnOnce() -> Block,
) -> Block {
    if is_unseen() {
        return call();
    }
    // SAFETY: the program is giving the block back, so it is a live one of the allocator's.
    let size = unsafe { heap_sizes::take(old) };
    let pending = size.map(|size| report::begin_release(block_event(function, old, size)));
    let block = in_allocator(call);
    // Null for a size of zero means that the block was freed.
    let released = !block.is_null() || requested == 0;
    if let Some(pending) = pending {
        pending.finish(released);
    }
    if !released {
        heap_sizes::restore(old, size);
    }
    if !block.is_null() || requested != 0 {
        // `xallocx` is given the least that it must keep.
        let most = if function == function!("xallocx") { usize::MAX } else { requested };
        let kept = size.filter(|_| !heap_sizes::are_as_requested()).map_or(most, |it| it.min(most));
        // SAFETY: `call` has just returned the block.
        return unsafe { count_late(function, Request::Resize(kept), requested, block) };
    }
    block
}
