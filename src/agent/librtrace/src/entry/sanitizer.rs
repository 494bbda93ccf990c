//! Letting AddressSanitizer's runtime start behind the agent.
//!
//! That runtime ends the program unless it is the first library that `dl_iterate_phdr` lists. The
//! launcher leaves the agent out of such a command, but cannot see what a command starts. The
//! option that turns the check off is the program's to set, in `__asan_default_options` or in its
//! environment. So the runtime is given a `dl_iterate_phdr` that lists rtrace's libraries last.

use core::ffi::{c_int, c_void};

use ledger::layout::is_own_library;
use libc::dl_phdr_info;
use preload::object::Object;

use crate::base::strings;

type Visit = unsafe extern "C" fn(*mut dl_phdr_info, usize, *mut c_void) -> c_int;

/// One walk over the objects, which visits either rtrace's or all the others.
struct Pass {
    visit: Visit,
    data: *mut c_void,
    is_for_own: bool,
}

unsafe extern "C" fn visit_in_pass(
    info: *mut dl_phdr_info,
    size: usize,
    pass: *mut c_void,
) -> c_int {
    // SAFETY: the loader passes an object's description, and the `Pass` that it was given.
    unsafe {
        let pass = &*pass.cast::<Pass>();
        let is_due = is_own_library(strings::bytes((*info).dlpi_name)) == pass.is_for_own;
        if is_due { (pass.visit)(info, size, pass.data) } else { 0 }
    }
}

unsafe extern "C" fn iterate_own_last(visit: Visit, data: *mut c_void) -> c_int {
    let walk = |is_for_own| {
        let mut pass = Pass { visit, data, is_for_own };
        // SAFETY: the callback takes a `Pass`, and this one outlives the walk.
        unsafe { libc::dl_iterate_phdr(Some(visit_in_pass), (&raw mut pass).cast()) }
    };
    match walk(false) {
        0 => walk(true),
        answer => answer,
    }
}

/// Acts if the runtime is a library that comes after the agent. It starts from the program's
/// `.preinit_array`, which the loader runs after the agent's constructor.
///
/// # Safety
/// No other thread may be running.
pub unsafe fn let_runtime_start() {
    let Some(own) = Object::own() else { return };
    let choose = |_, name: &dyn Fn() -> &'static [u8]| {
        (name() == b"dl_iterate_phdr").then_some(iterate_own_last as *const () as usize)
    };
    // SAFETY: with no other thread, no library is being unloaded. The stand-in visits
    // the same objects as the original.
    unsafe {
        if let Some(runtime) =
            own.following().find(|object| object.define(b"__asan_init").is_some())
        {
            let mut patcher = super::rebind::patcher();
            let _ = patcher.point_references(runtime, choose);
        }
    }
}
