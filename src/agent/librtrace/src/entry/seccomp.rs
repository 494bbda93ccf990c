//! Staying inside a seccomp filter that the program installs.
//!
//! A filter lists the program's own system calls, and may kill it for one of the agent's.
//! So the agent runs each new filter on its own calls, and no longer makes those that are fatal.

use core::ffi::{c_int, c_long};

use libc::sock_fprog;
use preload::{next, wrap};
use resource::Gap;
use syscalls::Calls;
use syscalls::filter::fatal_calls;

use crate::base::syscall_policy;
use crate::image::vfork;
use crate::lifecycle;
use crate::store::rings::clock;

/// Makes a call that installs `filter`, or strict mode for `None`.
///
/// # Safety
/// If `call` does not fail, the filter must be valid, as the kernel then found it.
pub unsafe fn install(filter: Option<*const sock_fprog>, call: impl FnOnce() -> c_long) -> c_long {
    let ledger = lifecycle::ledger();
    // Strict mode also takes the time-stamp counter away.
    if filter.is_none() {
        clock::stop_reading();
    }
    let mut result = 0;
    let is_sandboxed = syscall_policy::install(vfork::suspending_child(ledger), || {
        result = call();
        match filter {
            _ if result < 0 => 0,
            None => Calls::MAX,
            Some(filter) => {
                // SAFETY: the call succeeded, so the kernel has just read the same program.
                fatal_calls(unsafe {
                    core::slice::from_raw_parts((*filter).filter, (*filter).len.into())
                })
            }
        }
    });
    if result >= 0 {
        syscall_policy::set_expects_filter(false);
    }
    if is_sandboxed {
        lifecycle::flag(Gap::Sandboxed);
    }
    result
}

/// Makes a call of `prctl` with these first three arguments.
///
/// # Safety
/// `call` must pass them to the kernel.
pub unsafe fn control(
    option: c_int,
    mode: usize,
    filter: usize,
    call: impl FnOnce() -> c_long,
) -> c_long {
    match option {
        libc::PR_SET_SECCOMP if mode as u32 != libc::SECCOMP_MODE_DISABLED => {
            let filter = (mode as u32 == libc::SECCOMP_MODE_FILTER).then_some(filter as *const _);
            // SAFETY: the kernel reads this filter, and refuses an invalid one.
            return unsafe { install(filter, call) };
        }
        libc::PR_SET_TSC if mode as c_int == libc::PR_TSC_SIGSEGV => clock::stop_reading(),
        libc::PR_SET_NO_NEW_PRIVS
            if !syscall_policy::is_sandboxed() && !lifecycle::in_vfork_child() =>
        {
            syscall_policy::set_expects_filter(true);
        }
        _ => {}
    }
    call()
}

wrap! {
    fn prctl(option: c_int, mode: usize, filter: usize, fourth: usize, fifth: usize) -> c_int = |_| {
        let real = next!(prctl: unsafe extern "C" fn(c_int, ...) -> c_int);
        control(option, mode, filter, || real(option, mode, filter, fourth, fifth).into()) as c_int
    };
}
