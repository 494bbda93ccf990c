//! The events of the heap: making and counting calls to an allocator.

use preload::c_library::errno;
use preload::thread;
use resource::{Function, Resource};

use super::report::{self, Pending};
use super::scan::{self, Depth};
use crate::count::local::{in_allocator, local};
use crate::image::types::{Event, function};
use crate::image::{current, scan_mode};
use crate::lifecycle;
use crate::store::heaps::Heap;
use crate::store::live::heap_sizes::{self, Block, Request};

/// Whether the shared heap is being counted.
fn is_seen() -> bool {
    lifecycle::ledger().is_some() && heap_sizes::are_known()
}

#[inline(always)]
fn block_event(function: Function, block: Block, size: usize) -> Event {
    Event { resource: Resource::MEMORY, function, id: block as u64, size: size as u64 }
}

/// Whether to just forward a call that did not take the fast path.
#[inline(always)]
pub fn is_unseen<H: Heap>() -> bool {
    if H::IS_LINKED || heap_sizes::are_unguarded() {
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
unsafe fn count_allocation<H: Heap>(
    function: Function,
    request: Request,
    requested: usize,
    block: Block,
) -> Block {
    if block.is_null() {
        count_failure::<H>(function, requested);
        return block;
    }
    // SAFETY: `function` has just returned the block.
    let Some(size) = (unsafe { H::measure(function, request, requested, block) }) else {
        return block;
    };
    local().last_block.set((block as usize).wrapping_neg());
    let event = block_event(function, block, size);
    let block = report::acquire_per_thread(event, requested as u64) as Block;
    if scan_mode::is_on() {
        let kept = match request {
            Request::Zeroed => requested,
            Request::Resize(kept) | Request::SpecialResize(kept) => kept,
            Request::Plain | Request::Special => 0,
        };
        // SAFETY: the block has that size, and the program does not have it yet.
        unsafe { scan::after_acquisition::<H>(block, kept, size) };
    }
    block
}

/// Counts the outcome of a call that has been made. Returning the block spares the caller a copy.
///
/// # Safety
/// `block` must be null, or just returned by `function`.
#[inline(never)]
pub unsafe fn count_late<H: Heap>(
    function: Function,
    request: Request,
    requested: usize,
    block: Block,
) -> Block {
    // SAFETY: that is the caller's promise.
    core::hint::black_box(unsafe { count_allocation::<H>(function, request, requested, block) })
}

/// As [`count_late`], for a call that the allocator itself may have made.
///
/// # Safety
/// As for that.
#[inline(always)]
pub unsafe fn count_unless_nested<H: Heap>(
    function: Function,
    request: Request,
    requested: usize,
    block: Block,
) -> Block {
    if local().in_allocator.is_set() {
        return block;
    }
    // SAFETY: that is the caller's promise.
    unsafe { count_allocation::<H>(function, request, requested, block) }
}

#[cold]
fn count_failure<H: Heap>(function: Function, requested: usize) {
    // An allocator may answer a request for nothing with null, but glibc never does.
    if requested != 0 || H::is_glibc() {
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
pub unsafe fn allocate<H: Heap>(
    function: Function,
    request: Request,
    requested: usize,
    call: impl FnOnce() -> Block,
) -> Block {
    // SAFETY: `call` allocates, and does not throw.
    let allocate =
        move |call| unsafe { allocate_and_count::<H>(function, request, requested, call) };
    match scan_mode::is_on() {
        true => {
            scan::note_caller();
            scan::wipe_after(Depth::Acquisition, scan::in_own_frame(move || allocate(call)))
        }
        false => allocate(call),
    }
}

/// As [`allocate`], with no call between the wrapper and the count unless there is to be a scan.
///
/// # Safety
/// As for that.
#[inline(always)]
pub unsafe fn allocate_inline<H: Heap>(
    function: Function,
    request: Request,
    requested: usize,
    call: impl FnOnce() -> Block,
) -> Block {
    // SAFETY: `call` allocates, and does not throw.
    unsafe {
        if scan_mode::is_on() || is_unseen::<H>() {
            return allocate::<H>(function, request, requested, call);
        }
        count_allocation::<H>(function, request, requested, in_allocator(call))
    }
}

#[inline(always)]
unsafe fn allocate_and_count<H: Heap>(
    function: Function,
    request: Request,
    requested: usize,
    call: impl FnOnce() -> Block,
) -> Block {
    if is_unseen::<H>() {
        return call();
    }
    // SAFETY: `call` has just returned the block.
    unsafe { count_late::<H>(function, request, requested, in_allocator(call)) }
}

/// Counts and makes a call that frees `block`. If `may_hold`, a scan may have another function free
/// it later.
///
/// # Safety
/// `call` must be such a call to the allocator, and must not throw.
#[inline(always)]
pub unsafe fn deallocate<H: Heap>(
    function: Function,
    block: Block,
    may_hold: bool,
    call: impl FnOnce(Block),
) {
    if block.is_null() || is_unseen::<H>() {
        return call(block);
    }
    if scan_mode::is_on() {
        // SAFETY: `call` frees the block, and does not throw.
        return unsafe { deallocate_for_scan::<H>(function, block, may_hold, call) };
    }
    // SAFETY: the program is giving the block back, so it is a live one of the allocator's.
    unsafe { count_release::<H>(function, block) };
    in_allocator(|| call(block));
}

#[inline(never)]
unsafe fn deallocate_for_scan<H: Heap>(
    function: Function,
    block: Block,
    may_hold: bool,
    call: impl FnOnce(Block),
) {
    let nothing = scan::in_own_frame(move || {
        // SAFETY: the program is giving the block back, and `call` frees it.
        unsafe {
            let size = count_release::<H>(function, block).unwrap_or(0);
            in_allocator(|| scan::release::<H>(block, size, may_hold, call));
        }
        core::ptr::null_mut()
    });
    scan::wipe_after(Depth::Release, nothing);
}

#[inline(always)]
unsafe fn count_release<H: Heap>(function: Function, block: Block) -> Option<usize> {
    // SAFETY: the caller gives a live block of the allocator's.
    let size = unsafe { H::take(block) };
    size.inspect(|&size| _ = report::release_block(function, block as u64, size as u64))
}

/// How a function resizes a block.
#[derive(Clone, Copy)]
pub struct Resize {
    pub function: Function,
    /// Whether it may be given an alignment.
    pub is_special: bool,
    /// Whether it frees the old block even if it fails.
    pub always_releases: bool,
}

impl Resize {
    /// As `realloc` does.
    pub const fn plain(function: Function) -> Self {
        Self { function, is_special: false, always_releases: false }
    }

    #[inline(always)]
    fn request(self, kept: usize) -> Request {
        if self.is_special { Request::SpecialResize(kept) } else { Request::Resize(kept) }
    }
}

/// Makes and counts a call that resizes `old`: if it works, one release and one acquisition.
///
/// # Safety
/// `call` must be such a call to the allocator, and must not throw.
#[inline(always)]
pub unsafe fn reallocate<H: Heap>(
    how: Resize,
    old: Block,
    requested: usize,
    call: impl FnOnce() -> Block,
) -> Block {
    if old.is_null() {
        let request = if how.is_special { Request::Special } else { Request::Plain };
        // SAFETY: resizing null is allocating.
        return unsafe { allocate_inline::<H>(how.function, request, requested, call) };
    }
    // SAFETY: `call` resizes the block, and does not throw.
    unsafe {
        match scan_mode::is_on() {
            true => {
                scan::note_caller();
                scan::wipe_after(Depth::Resize, resize_in_own_frame::<H>(how, old, requested, call))
            }
            false => resize_and_count::<H>(how, old, requested, call),
        }
    }
}

/// A closure would leave `old` in its caller's frame, and that is often the new block too.
#[inline(never)]
unsafe fn resize_in_own_frame<H: Heap>(
    how: Resize,
    old: Block,
    requested: usize,
    call: impl FnOnce() -> Block,
) -> Block {
    // SAFETY: `call` resizes the block, and does not throw.
    unsafe { resize_and_count::<H>(how, old, requested, call) }
}

#[inline(always)]
unsafe fn resize_and_count<H: Heap>(
    how: Resize,
    old: Block,
    requested: usize,
    call: impl FnOnce() -> Block,
) -> Block {
    if is_unseen::<H>() {
        return call();
    }
    // SAFETY: the program is giving the block back, so it is a live one of the allocator's.
    let size = unsafe { H::take(old) };
    let pending = size.map(|size| report::begin_release(block_event(how.function, old, size)));
    // SAFETY: `call` resizes the old block.
    unsafe { finish_resize::<H>(how, old, pending, requested, in_allocator(call)) }
}

/// Counts the outcome of a call that was to resize `old`, which had this size and no sample.
/// The allocator itself may have made it.
///
/// # Safety
/// `block` must be what that call has just returned.
pub unsafe fn count_resize<H: Heap>(
    how: Resize,
    old: Block,
    size: usize,
    requested: usize,
    block: Block,
) -> Block {
    if local().in_allocator.is_set() {
        return block;
    }
    let pending = Pending::plain(block_event(how.function, old, size));
    // SAFETY: that is the caller's promise.
    unsafe { finish_resize::<H>(how, old, Some(pending), requested, block) }
}

#[inline(always)]
unsafe fn finish_resize<H: Heap>(
    how: Resize,
    old: Block,
    pending: Option<Pending>,
    requested: usize,
    block: Block,
) -> Block {
    let (function, size) = (how.function, pending.as_ref().map(|it| it.size() as usize));
    // Null for a size of zero means that the block was freed.
    let released = !block.is_null() || requested == 0 || how.always_releases;
    if let Some(pending) = pending {
        pending.finish(released);
    }
    if let Some(size) = size.filter(|_| !released) {
        // SAFETY: the block is still live.
        unsafe { H::restore(old, size) };
    }
    if !block.is_null() || requested != 0 {
        // `xallocx` is given the least that it must keep.
        let most = if function == function!("xallocx") { usize::MAX } else { requested };
        let kept = size.filter(|_| !H::has_hidden_room()).map_or(most, |it| it.min(most));
        // SAFETY: the call has just returned the block.
        return unsafe { count_late::<H>(function, how.request(kept), requested, block) };
    }
    block
}
