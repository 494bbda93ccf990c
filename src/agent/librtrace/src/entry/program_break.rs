//! `sbrk` and `brk`. What the program takes with them lies in `[heap]`, and is not its allocator's.

use core::ffi::{c_int, c_void};

use preload::{intercept, next, wrap};

use crate::arch;
use crate::base::program_break;
use crate::count::local::local;
use crate::store::heaps;
use crate::store::live::breaks;

unsafe extern "C" fn noting_sbrk(change: isize) -> *mut c_void {
    // SAFETY: this is `sbrk`'s prototype, and the argument is the program's.
    let old = unsafe { next!(sbrk: unsafe extern "C" fn(isize) -> *mut c_void)(change) };
    if old.addr() != usize::MAX {
        breaks::moved(old.addr(), old.addr().wrapping_add_signed(change));
    }
    old
}

intercept! {
    fn sbrk, fails MinusOne = |call, next|
        if local().is_in_allocator() || heaps::is_allocators_code(call.return_address) { next.address() } else { noting_sbrk as *const () as usize };
}

wrap! {
    fn brk(end: *mut c_void) -> c_int = |real| {
        let old = noting_sbrk(0);
        let result = real(end);
        if result == 0 && old.addr() != usize::MAX && !local().is_in_allocator() {
            breaks::moved(old.addr(), end.addr());
        }
        result
    };
}

/// The heap of a program that is not position-independent lies below 4 GiB, where any number of 32
/// bits could pass for a pointer and hide a leak. This moves it, if it is still empty.
///
/// # Safety
/// No other thread may be running.
pub unsafe fn raise_if_low() {
    // SAFETY: these are the functions' prototypes. Neither call moves the break, and the second
    // has libc take the kernel's word for where it is.
    unsafe {
        let now = next!(sbrk: unsafe extern "C" fn(isize) -> *mut c_void)(0).addr();
        if u32::try_from(now).is_ok()
            && program_break::move_unused(now as u64, arch::HIGH_BREAK).is_some()
        {
            next!(brk: unsafe extern "C" fn(usize) -> c_int)(0);
        }
    }
}
