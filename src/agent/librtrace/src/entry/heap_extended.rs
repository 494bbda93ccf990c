//! Counting the calls to an allocator's own entry points, each by its [`Shape`].

use core::ffi::c_int;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use allocators::entry_points::{EntryPoint, Shape, Size};
use preload::c_library::{errno, set_errno};
use resource::{Function, Gap};

use super::heap_fast;
use crate::base::strings;
use crate::count::local::{IN_NEW, in_allocator, local};
use crate::event::heap::{self, FAILED, Resize, allocate, reallocate};
use crate::event::scan::{self, Depth};
use crate::image::scan_mode;
use crate::lifecycle;
use crate::store::entries::Entry;
use crate::store::heaps::Heap;
use crate::store::live::heap_sizes::{Block, Request};

/// Each entry point takes at most six integer arguments, and a handler passes on all six.
type Arguments = [usize; 6];
type Handler = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize, &Entry) -> usize;

/// A request of more bits than this is bound to fail.
const HOPELESS_BITS: u32 = 47;

/// For the shared heap and the linked one, the address of mimalloc's test of a pointer, or 0.
static OWNS: [AtomicUsize; 2] = [const { AtomicUsize::new(0) }; 2];

pub fn set_test_of_pointers<H: Heap>(address: usize) {
    OWNS[usize::from(H::IS_LINKED)].store(address, Relaxed);
}

/// The address of the handler for an entry point. The busiest have their own, which need no arguments
/// in memory.
pub fn handler<H: Heap>(point: EntryPoint) -> usize {
    let handler: Handler = match point.shape {
        _ if point.takes_heap => any::<H>,
        Shape::Release | Shape::ReleaseWithFlags(_) => release::<H>,
        Shape::Allocate(Size::FIRST) | Shape::AllocateAligned(Size::FIRST) => acquire::<H>,
        Shape::New(Size::FIRST) => new::<H>,
        _ => any::<H>,
    };
    handler as usize
}

/// # Safety
/// The arguments must be valid for the entry's function.
#[inline(always)]
unsafe fn call(entry: &Entry, [a, b, c, d, e, f]: Arguments) -> usize {
    type Real = unsafe extern "C" fn(usize, usize, usize, usize, usize, usize) -> usize;
    // SAFETY: the function reads only the arguments that it has.
    unsafe { core::mem::transmute::<usize, Real>(entry.real)(a, b, c, d, e, f) }
}

unsafe extern "C" fn release<H: Heap>(
    block: usize,
    b: usize,
    c: usize,
    _: usize,
    _: usize,
    _: usize,
    entry: &Entry,
) -> usize {
    // SAFETY: the call frees the block, takes no more than three arguments, and does not throw.
    let free = move |block: Block| _ = unsafe { call(entry, [block as usize, b, c, 0, 0, 0]) };
    // Flags can name a cache, which the program may destroy. `mi_ufree` has a result to store.
    let may_hold = match entry.point.shape {
        Shape::ReleaseWithFlags(at) => (if at == 1 { b } else { c }) as c_int == 0,
        shape => shape == Shape::Release,
    };
    // SAFETY: the program is freeing the block, so that is null or live.
    unsafe { heap::deallocate::<H>(entry.point.function, block as Block, may_hold, free) };
    0
}

unsafe extern "C" fn acquire<H: Heap>(
    size: usize,
    b: usize,
    c: usize,
    _: usize,
    _: usize,
    _: usize,
    entry: &Entry,
) -> usize {
    let is_plain = matches!(entry.point.shape, Shape::Allocate(_));
    let request = if is_plain { Request::Plain } else { Request::Special };
    // SAFETY: the call gives a block or null, and takes no more than three arguments.
    unsafe {
        let call = move || call(entry, [size, b, c, 0, 0, 0]) as Block;
        heap::allocate_inline::<H>(entry.point.function, request, size, call) as usize
    }
}

unsafe extern "C" fn new<H: Heap>(
    size: usize,
    b: usize,
    _: usize,
    _: usize,
    _: usize,
    _: usize,
    entry: &Entry,
) -> usize {
    // SAFETY: the call is to such an operator, which takes no more than two arguments.
    unsafe {
        operator_new::<H>(entry.point.function, Request::Plain, size, move || {
            call(entry, [size, b, 0, 0, 0, 0])
        })
    }
}

unsafe extern "C" fn any<H: Heap>(
    a: usize,
    b: usize,
    c: usize,
    d: usize,
    e: usize,
    f: usize,
    entry: &Entry,
) -> usize {
    let EntryPoint { shape, takes_heap, function } = entry.point;
    let all = [a, b, c, d, e, f];
    let at =
        |index: u8| all.get(usize::from(index) + usize::from(takes_heap)).copied().unwrap_or(1);
    let bytes = |size: Size| at(size.each).saturating_mul(at(size.count));
    let resize = |always_releases| Resize { function, is_special: true, always_releases };
    // SAFETY: the arguments are the program's, and each shape says what its function does with them.
    unsafe {
        let call = move || call(entry, all);
        let for_block = move || call() as Block;
        let allocated =
            |request, size| allocate::<H>(function, request, bytes(size), for_block) as usize;
        match shape {
            Shape::ReleaseIfOwn if !owns::<H>(a) => call(),
            Shape::Release
            | Shape::ReleaseWithFlags(_)
            | Shape::ReleaseIfOwn
            | Shape::ReleaseAndTell => release::<H>(a, b, c, d, e, f, entry),
            Shape::Allocate(size) => allocated(Request::Plain, size),
            Shape::AllocateZeroed(size) => allocated(Request::Zeroed, size),
            Shape::AllocateAligned(size) => allocated(Request::Special, size),
            Shape::New(size) => operator_new::<H>(function, Request::Plain, bytes(size), call),
            Shape::NewAligned(size) => {
                operator_new::<H>(function, Request::Special, bytes(size), call)
            }
            // An exception would leave the thread marked as the allocator's.
            Shape::ResizeOrThrow(size) if bytes(size) >> HOPELESS_BITS != 0 => call(),
            Shape::Resize(size) | Shape::ResizeOrThrow(size) => {
                reallocate::<H>(resize(false), at(0) as Block, bytes(size), for_block) as usize
            }
            Shape::ResizeOrRelease(size) => {
                reallocate::<H>(resize(true), at(0) as Block, bytes(size), for_block) as usize
            }
            Shape::AllocateInto | Shape::ResizeInto if a == 0 => call(),
            Shape::AllocateInto => storing(
                a as *mut Block,
                || call() as c_int,
                |call| allocate::<H>(function, Request::Special, c, call),
            ) as usize,
            Shape::ResizeInto => storing(
                a as *mut Block,
                || call() as c_int,
                |call| {
                    reallocate::<H>(resize(false), *(a as *mut Block), b.saturating_mul(c), call)
                },
            ) as usize,
            Shape::ResizeInPlace => {
                let mut granted = 0;
                reallocate::<H>(resize(false), a as Block, b, || {
                    granted = call();
                    (if granted < b { 0 } else { a }) as Block
                });
                granted
            }
            Shape::CopyPath if at(1) != 0 => in_allocator(call),
            Shape::CopyPath => copy_text::<H>(function, 1, call, |result| result),
            Shape::CopyText(unit) => copy_text::<H>(function, unit, call, |result| result),
            Shape::CopyTextInto(unit) => copy_text::<H>(function, unit, call, |error| {
                if error as c_int == 0 { *(a as *const usize) } else { 0 }
            }),
            Shape::Control => {
                before_control::<H>(strings::bytes(a as *const _));
                call()
            }
            Shape::Private => in_allocator(call),
            // The heap is itself a block, which is not the program's to free.
            Shape::MakeHeap => {
                H::quarantine().close();
                in_allocator(call)
            }
            Shape::DestroyHeap => {
                lifecycle::flag(Gap::AllocatorEntries);
                in_allocator(call)
            }
        }
    }
}

/// Heeds the name that jemalloc's `mallctl` is given, or is asked for the numbers of.
fn before_control<H: Heap>(name: &[u8]) {
    if name == b"arenas.create" && scan_mode::scrubs() {
        H::quarantine().close();
    } else if name.starts_with(b"arena.")
        && (name.ends_with(b".destroy") || name.ends_with(b".reset"))
    {
        lifecycle::flag(Gap::AllocatorEntries);
    }
}

/// # Safety
/// The test that has been set must be mimalloc's.
unsafe fn owns<H: Heap>(block: usize) -> bool {
    let address = OWNS[usize::from(H::IS_LINKED)].load(Relaxed);
    // SAFETY: 0 is `None`, and the function takes any pointer.
    let test =
        unsafe { core::mem::transmute::<usize, Option<extern "C" fn(usize) -> bool>>(address) };
    test.is_none_or(|test| test(block))
}

/// Lets `count` make a call that stores its block in `place` and returns an error number, as if it
/// returned the block and set `errno`.
///
/// # Safety
/// `place` must be readable after a call that works.
#[inline(always)]
pub unsafe fn storing(
    place: *mut Block,
    call: impl Fn() -> c_int,
    count: impl FnOnce(&mut dyn FnMut() -> Block) -> Block,
) -> c_int {
    let (mut error, mut after) = (0, 0);
    count(&mut || {
        error = call();
        after = errno();
        set_errno(error);
        // SAFETY: the call has worked.
        if error == 0 { unsafe { *place } } else { core::ptr::null_mut() }
    });
    set_errno(after);
    error
}

/// Makes and counts a call that may make a string, which `find` gives from its result. It can
/// also give none for a reason that has nothing to do with the heap.
///
/// # Safety
/// The string must be a new block, with characters of `unit` bytes, of which the last is 0.
unsafe fn copy_text<H: Heap>(
    function: Function,
    unit: u8,
    call: impl FnOnce() -> usize,
    find: impl FnOnce(usize) -> usize,
) -> usize {
    if heap::is_unseen::<H>() {
        return call();
    }
    let result = in_allocator(call);
    let text = find(result);
    if text != 0 {
        // SAFETY: that is the caller's promise.
        unsafe {
            let length = match unit {
                1 => strings::bytes(text as *const _).len(),
                2 => (0..).take_while(|&index| *(text as *const u16).add(index) != 0).count(),
                _ => (0..).take_while(|&index| *(text as *const u32).add(index) != 0).count(),
            };
            let size = (length + 1) * usize::from(unit);
            heap::count_late::<H>(function, Request::Resize(size), size, text as Block);
        }
    }
    scan::wipe_after(Depth::Acquisition, result as Block) as usize
}

/// `operator new` may throw, and may run a handler whose calls count, so it is not marked as the
/// allocator's. If it got the block from a wrapped function, that has counted the block and left it
/// as the thread's last.
///
/// # Safety
/// `call` must give null, or a new block of the allocator's.
#[inline(always)]
unsafe fn operator_new<H: Heap>(
    function: Function,
    request: Request,
    size: usize,
    call: impl FnOnce() -> usize,
) -> usize {
    if heap::is_unseen::<H>() {
        return call();
    }
    let local = local();
    local.last_block.set(IN_NEW);
    let block = local.in_new(call);
    if local.last_block.get().wrapping_neg() == block.max(FAILED) {
        return block;
    }
    if request == Request::Plain && heap_fast::try_acquire::<H>(block as Block, size) {
        local.last_block.set(block.wrapping_neg());
        return block;
    }
    // SAFETY: the allocator has just made the block.
    let block = unsafe { heap::count_late::<H>(function, request, size, block as Block) };
    scan::wipe_after(Depth::Acquisition, block) as usize
}
