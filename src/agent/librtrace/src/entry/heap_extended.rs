//! The entry points that only some allocators have: C++'s operators, jemalloc's own family, and
//! C23's sized `free`.
//!
//! libstdc++'s operators and glibc's `free_sized` call `malloc` and `free`, and need no wrapper.
//! Those of jemalloc, tcmalloc and mimalloc do not. Exporting wrappers for them would harm every
//! other program: a plugin would lose its private `operator new`, and a weak reference to `mallocx`
//! or `free_sized` would no longer be null. So they are not exported. Where the allocator defines
//! such a function, its symbol and the references already bound to it are pointed at the wrapper,
//! once, at start-up.

use preload::next::Failure;
use preload::object::Object;
use preload::patch::{Patcher, Refused};
use preload::wrapper::Wrapper;
use resource::Function;

use super::heap_fast;
use crate::base::{strings, sys};
use crate::count::local::{IN_NEW, local};
use crate::event::heap::{self, FAILED, allocate, reallocate};
use crate::event::scan;
use crate::image::scan_mode;
use crate::image::types::function;
use crate::store::live::heap_sizes::{self, Block, Request, in_allocator};
use crate::store::quarantine;

/// All of these take at most four integer arguments, and a wrapper passes on all four.
type Real = unsafe extern "C" fn(usize, usize, usize, usize) -> usize;

/// A row has the symbol, the function below that counts its calls, and its name in the table.
macro_rules! unexported {
    ($($name:ident $count:ident $function:literal;)*) => {
        const UNEXPORTED: usize = [$($function),*].len();
        $(
            preload::register!($name, Failure::Null, exported: false);

            #[allow(non_snake_case)]
            unsafe extern "C" fn $name(a: usize, b: usize, c: usize, d: usize) -> usize {
                // SAFETY: the arguments are the program's, for the function that this wraps.
                unsafe {
                    let real = preload::next!($name: Real);
                    $count(function!($function), a, b, move || real(a, b, c, d))
                }
            }
        )*
    };
}

unexported! {
    _Znwm new "operator new";
    _ZnwmRKSt9nothrow_t new "operator new";
    _ZnwmSt11align_val_t new_aligned "operator new";
    _ZnwmSt11align_val_tRKSt9nothrow_t new_aligned "operator new";
    _Znam new "operator new[]";
    _ZnamRKSt9nothrow_t new "operator new[]";
    _ZnamSt11align_val_t new_aligned "operator new[]";
    _ZnamSt11align_val_tRKSt9nothrow_t new_aligned "operator new[]";
    _ZdlPv delete "operator delete";
    _ZdlPvm delete "operator delete";
    _ZdlPvRKSt9nothrow_t delete "operator delete";
    _ZdlPvSt11align_val_t delete "operator delete";
    _ZdlPvmSt11align_val_t delete "operator delete";
    _ZdlPvSt11align_val_tRKSt9nothrow_t delete "operator delete";
    _ZdaPv delete "operator delete[]";
    _ZdaPvm delete "operator delete[]";
    _ZdaPvRKSt9nothrow_t delete "operator delete[]";
    _ZdaPvSt11align_val_t delete "operator delete[]";
    _ZdaPvmSt11align_val_t delete "operator delete[]";
    _ZdaPvSt11align_val_tRKSt9nothrow_t delete "operator delete[]";
    mallocx alloc "mallocx";
    rallocx resize "rallocx";
    xallocx resize_in_place "xallocx";
    dallocx delete "dallocx";
    sdallocx delete "sdallocx";
    free_sized delete "free";
    free_aligned_sized delete "free";
}

/// A row has a function that may make a heap which the program can destroy whole, and the test of
/// its first argument. No block of such a heap may be held back. These are bound only for a scan.
macro_rules! heap_makers {
    ($($name:ident $makes_heap:expr;)*) => {
        const HEAP_MAKERS: &[&str] = &[$(stringify!($name)),*];
        $(
            preload::register!($name, Failure::Null, exported: false);

            unsafe extern "C" fn $name(a: usize, b: usize, c: usize, d: usize, e: usize) -> usize {
                // SAFETY: the arguments are the program's, for a function that takes at most five.
                unsafe {
                    if $makes_heap(a) {
                        quarantine::close();
                    }
                    preload::next!($name: unsafe extern "C" fn(usize, usize, usize, usize, usize) -> usize)(a, b, c, d, e)
                }
            }
        )*
    };
}

heap_makers! {
    mallctl creates_arena;
    mallctlnametomib creates_arena;
    mi_heap_new always;
    mi_heap_new_ex always;
    mi_heap_new_in_arena always;
}

/// # Safety
/// `name` must be a C string, or 0.
unsafe fn creates_arena(name: usize) -> bool {
    // SAFETY: that is the caller's promise.
    unsafe { strings::bytes(name as *const _) == b"arenas.create" }
}

fn always(_: usize) -> bool {
    true
}

/// `operator new` may throw, and may run a handler whose calls count, so it is not marked as the
/// allocator's. If it got the block from a wrapped function, that function has counted the block and left it as
/// the thread's last.
#[inline(always)]
unsafe fn operator_new(
    function: Function,
    request: Request,
    size: usize,
    call: impl FnOnce() -> usize,
) -> usize {
    if heap::is_unseen() {
        return call();
    }
    let local = local();
    local.last_block.set(IN_NEW);
    let block = local.in_new(call);
    if local.last_block.get().wrapping_neg() == block.max(FAILED) {
        return block;
    }
    if request == Request::Plain && heap_fast::try_acquire(block as Block, size) {
        local.last_block.set(block.wrapping_neg());
        return block;
    }
    // SAFETY: the allocator has just made the block.
    let block = unsafe { heap::count_late(function, request, size, block as Block) };
    scan::wipe_after(scan::Depth::Acquisition, block) as usize
}

unsafe fn new(function: Function, size: usize, _: usize, call: impl FnOnce() -> usize) -> usize {
    // SAFETY: the call is to such an operator.
    unsafe { operator_new(function, Request::Plain, size, call) }
}

unsafe fn new_aligned(
    function: Function,
    size: usize,
    _: usize,
    call: impl FnOnce() -> usize,
) -> usize {
    // SAFETY: the call is to such an operator.
    unsafe { operator_new(function, Request::Special, size, call) }
}

unsafe fn delete(
    function: Function,
    block: usize,
    _: usize,
    call: impl FnOnce() -> usize,
) -> usize {
    if heap_fast::try_release(block as Block) {
        local().last_block.set(0);
        in_allocator(call);
    } else {
        // SAFETY: the call frees the block, and does not throw.
        unsafe { heap::deallocate(function, block as Block, |_| _ = call()) };
    }
    0
}

unsafe fn alloc(function: Function, size: usize, _: usize, call: impl FnOnce() -> usize) -> usize {
    // SAFETY: the call gives a block or null.
    unsafe { allocate(function, Request::Special, size, || call() as Block) as usize }
}

unsafe fn resize(
    function: Function,
    block: usize,
    size: usize,
    call: impl FnOnce() -> usize,
) -> usize {
    // SAFETY: the call resizes the block.
    unsafe { reallocate(function, block as Block, size, || call() as Block) as usize }
}

/// `xallocx` gives the block's new size, which is less than was asked for if it failed.
unsafe fn resize_in_place(
    function: Function,
    block: usize,
    size: usize,
    call: impl FnOnce() -> usize,
) -> usize {
    let mut granted = 0;
    // SAFETY: the call resizes the block.
    unsafe {
        reallocate(function, block as Block, size, || {
            granted = call();
            (if granted < size { 0 } else { block }) as Block
        })
    };
    granted
}

/// Binds the wrappers that are not exported, wherever the allocator defines their functions.
///
/// # Safety
/// No other thread may be running.
pub unsafe fn rebind() -> Result<(), Refused> {
    let Some(allocator) =
        heap_sizes::allocator().filter(|object| heap::is_seen() && !object.is_libc())
    else {
        return Ok(());
    };
    // SAFETY: `sys::protect` sets one page's protection, and each wrapper passes its calls on.
    // With no other thread, no library is being loaded or unloaded.
    unsafe {
        let mut patcher = Patcher::new(|page, protection| sys::protect(page, protection).is_ok());
        let mut originals = [(0, None); UNEXPORTED + HEAP_MAKERS.len()];
        let wrappers = Wrapper::all().iter().filter(|wrapper| {
            let is_for_scan = || HEAP_MAKERS.iter().any(|name| name.as_bytes() == wrapper.name());
            !wrapper.is_exported() && (scan_mode::scrubs() || !is_for_scan())
        });
        for (wrapper, original) in wrappers.zip(&mut originals) {
            // Even behind the program's own operator, the allocator's may be reached by `dlsym`.
            if let Some(found) = wrapper.next().find().filter(|found| found.object() == allocator) {
                *original = (wrapper.next().address(), Some(wrapper));
                patcher.point_symbol(found, wrapper.address())?;
            }
        }
        let choose = |bound, name: &dyn Fn() -> &'static [u8]| {
            let same_address = originals.iter().filter(|&&(address, _)| address == bound);
            let mut wrappers = same_address.filter_map(|&(_, wrapper)| wrapper);
            wrappers.find(|wrapper| wrapper.name() == name()).map(Wrapper::address)
        };
        Object::all().try_for_each(|object| patcher.point_references(object, choose))
    }
}
