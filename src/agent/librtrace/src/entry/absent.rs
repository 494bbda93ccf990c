//! Wrappers of functions that this C library lacks, such as `pidfd_spawn` before glibc 2.39.

use preload::c_library;
use preload::object::Object;
use preload::wrapper::Wrapper;

/// Keeps a program that tests a weak reference from taking such a wrapper for the function.
///
/// # Safety
/// No code of the program's may have run.
#[inline(never)]
pub unsafe fn hide() {
    let Some((agent, code)) = Object::own().and_then(|it| Some((it, it.code().next()?))) else {
        return;
    };
    // SAFETY: no library is being loaded or unloaded.
    unsafe {
        let is_absent = |address| {
            Wrapper::all().iter().any(|it| it.address() == address && it.next().find().is_none())
        };
        let mut patcher = super::rebind::patcher();
        // Some of those that musl lacks cannot tell of a failure, so `dlsym` must not find them either.
        // The loader passes over a symbol whose value is 0.
        let lacking =
            Wrapper::all().iter().filter(|it| c_library::is_musl() && is_absent(it.address()));
        lacking
            .filter_map(|it| agent.define(it.name()))
            .for_each(|it| _ = patcher.point_symbol(it, agent.bias()));
        // Where this fails, a call gets `ENOSYS`.
        Object::all()
            .for_each(|object| _ = patcher.clear_weak_references(object, &code, is_absent));
    }
}
