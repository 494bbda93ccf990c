//! What programs do through libc's `syscall` that the agent must know of.

use core::ffi::{c_int, c_long};

use preload::{intercept, next};

use super::{exec, exit_pause, memory_lock, seccomp, wait};
use crate::base::strings::Strings;
use crate::event::descriptors::closing;
use crate::image::types::function;
use crate::image::{current, ending};

/// Reports a call that closes a descriptor, and tells whether the call needs [`wrapped`].
fn inspect([number, first, second, ..]: [usize; 6]) -> bool {
    match number as c_int as c_long {
        // libseccomp probes for the call by asking for strict mode with a flag, which always fails.
        libc::SYS_seccomp => matches!(
            (first as u32, second as u32),
            (libc::SECCOMP_SET_MODE_STRICT, 0) | (libc::SECCOMP_SET_MODE_FILTER, _)
        ),
        libc::SYS_prctl | libc::SYS_mlockall | libc::SYS_wait4 | libc::SYS_waitid => true,
        libc::SYS_execve | libc::SYS_execveat => true,
        libc::SYS_exit_group => {
            ending::mark();
            exit_pause::pause();
            false
        }
        libc::SYS_fork => !current::is_wiped_on_fork(),
        // A child with a stack of its own could not return through a wrapper.
        libc::SYS_clone => {
            first as c_int & libc::CLONE_VM == 0 && second == 0 && !current::is_wiped_on_fork()
        }
        // libuv closes this way, to avoid a cancellation point.
        libc::SYS_close => {
            closing(function!("close"), first as c_int);
            false
        }
        _ => false,
    }
}

/// Makes a call that [`inspect`] has chosen. None of those has a sixth argument.
unsafe extern "C" fn wrapped(
    number: c_long,
    first: usize,
    second: usize,
    third: usize,
    fourth: usize,
    fifth: usize,
) -> c_long {
    // SAFETY: this is `syscall`'s prototype, and the arguments are the program's.
    unsafe {
        let real = next!(syscall: unsafe extern "C" fn(c_long, ...) -> c_long);
        let call = || real(number, first, second, third, fourth, fifth, 0usize);
        match number as c_int as c_long {
            libc::SYS_seccomp => {
                let has_filter = first as u32 == libc::SECCOMP_SET_MODE_FILTER;
                seccomp::install(has_filter.then_some(third as *const _), call)
            }
            libc::SYS_prctl => seccomp::control(first as c_int, second, third, call),
            libc::SYS_execve => {
                let call = |environment: Strings| real(number, first, second, environment) as c_int;
                exec::replace(first as _, third as _, call).into()
            }
            libc::SYS_execveat => {
                let call = |environment: Strings| {
                    real(number, first, second, third, environment, fifth) as c_int
                };
                exec::replace(second as _, fourth as _, call).into()
            }
            libc::SYS_mlockall => {
                memory_lock::lock_all(first as c_int, &|flags| real(number, flags) as c_int).into()
            }
            libc::SYS_wait4 => {
                let call = |status: *mut c_int| real(number, first, status, third, fourth) as c_int;
                wait::with_status(function!("wait4"), first as _, second as _, third as _, call)
                    .into()
            }
            libc::SYS_waitid => {
                let call = |info: *mut libc::siginfo_t| {
                    real(number, first, second, info, fourth, fifth) as c_int
                };
                wait::with_info(first as _, second as _, third as _, fourth as _, call).into()
            }
            _ => {
                let pid = call();
                if pid == 0 {
                    current::wipe();
                }
                pid
            }
        }
    }
}

intercept! {
    fn syscall, fails MinusOne = |call, next|
        if inspect(call.arguments) { wrapped as *const () as usize } else { next.address() };
}
