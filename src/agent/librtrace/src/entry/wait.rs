//! The ways in which a child is reaped: the `wait` calls, and ignoring `SIGCHLD`.

use core::ffi::{c_int, c_void};
use core::mem::MaybeUninit;

use libc::{id_t, idtype_t, pid_t, siginfo_t};
use preload::c_library::errno;
use preload::{intercept, wrap};
use resource::Function;

use crate::event::children::{all_reaped, reaped};
use crate::image::types::function;
use crate::store::live::children::Moment;

const ANY: pid_t = -1;

/// A wait that fails with `ECHILD` proves that its children have gone, however they were reaped,
/// unless its options left some out.
fn failed(function: Function, target: pid_t, options: c_int, began: Moment) {
    let is_narrow = options & (libc::__WCLONE | libc::__WNOTHREAD) != 0;
    match target {
        _ if errno() != libc::ECHILD || is_narrow => {}
        ANY => all_reaped(function, began),
        1.. => reaped(function, target),
        _ => {}
    }
}

/// Waits as `waitpid` does. Only the status tells an end from a stop, so there always is one.
///
/// # Safety
/// `status` must be null, or valid if `call` succeeds.
#[inline(always)]
pub unsafe fn with_status(
    function: Function,
    target: pid_t,
    status: *mut c_int,
    options: c_int,
    call: impl FnOnce(*mut c_int) -> pid_t,
) -> pid_t {
    let (began, mut own) = (Moment::now(), 0);
    let status = if status.is_null() { &raw mut own } else { status };
    let pid = call(status);
    // SAFETY: the kernel has just written it.
    let has_ended = || unsafe {
        libc::WIFEXITED(status.read_unaligned()) || libc::WIFSIGNALED(status.read_unaligned())
    };
    match pid {
        1.. if has_ended() => reaped(function, pid),
        -1 => failed(function, target, options, began),
        _ => {}
    }
    pid
}

/// Waits as `waitid` does.
///
/// # Safety
/// `info` must be null, or valid if `call` succeeds.
#[inline(always)]
pub unsafe fn with_info(
    kind: idtype_t,
    id: id_t,
    info: *mut siginfo_t,
    options: c_int,
    call: impl FnOnce(*mut siginfo_t) -> c_int,
) -> c_int {
    let (function, began, mut own) = (function!("waitid"), Moment::now(), MaybeUninit::zeroed());
    let info = if info.is_null() { own.as_mut_ptr() } else { info };
    let result = call(info);
    if result == 0 {
        // SAFETY: the kernel has just written these two fields, with 0 if no child was ready.
        let (code, pid) = unsafe { ((*info).si_code, (*info).si_pid()) };
        let has_ended = matches!(code, libc::CLD_EXITED | libc::CLD_KILLED | libc::CLD_DUMPED);
        if has_ended && options & libc::WNOWAIT == 0 {
            reaped(function, pid);
        }
    } else if options & libc::WEXITED != 0 && [libc::P_ALL, libc::P_PID].contains(&kind) {
        failed(function, if kind == libc::P_ALL { ANY } else { id as pid_t }, options, began);
    }
    result
}

wrap! {
    fn wait(status: *mut c_int) -> pid_t =
        |real| with_status(function!("wait"), ANY, status, 0, real);
    fn waitpid(pid: pid_t, status: *mut c_int, options: c_int) -> pid_t =
        |real| with_status(function!("waitpid"), pid, status, options, |status| real(pid, status, options));
    fn wait3(status: *mut c_int, options: c_int, usage: *mut c_void) -> pid_t =
        |real| with_status(function!("wait3"), ANY, status, options, |status| real(status, options, usage));
    fn wait4(pid: pid_t, status: *mut c_int, options: c_int, usage: *mut c_void) -> pid_t =
        |real| with_status(function!("wait4"), pid, status, options, |status| real(pid, status, options, usage));
    fn waitid(kind: idtype_t, id: id_t, info: *mut siginfo_t, options: c_int) -> c_int =
        |real| with_info(kind, id, info, options, |info| real(kind, id, info, options));
}

/// The children that are running when a program begins to ignore `SIGCHLD` will never be waited for.
fn before_handler(signal: usize, is_ignored: impl FnOnce() -> bool) {
    if signal as c_int == libc::SIGCHLD && is_ignored() {
        all_reaped(function!("sigaction"), Moment::now());
    }
}

intercept! {
    fn sigaction, fails MinusOne = |call, next| {
        let [signal, action, ..] = call.arguments;
        let ignores = |action: &libc::sigaction| action.sa_sigaction == libc::SIG_IGN || action.sa_flags & libc::SA_NOCLDWAIT != 0;
        before_handler(signal, || (action as *const libc::sigaction).as_ref().is_some_and(ignores));
        next.address()
    };
    fn sigignore, fails MinusOne = |call, next| {
        before_handler(call.arguments[0], || true);
        next.address()
    };
}

/// Defines wrappers of functions that take a signal and its handler.
macro_rules! handler_setters {
    ($($name:ident),*) => {
        intercept! {$(
            fn $name, fails MinusOne = |call, next| {
                before_handler(call.arguments[0], || call.arguments[1] == libc::SIG_IGN);
                next.address()
            };
        )*}
    };
}

handler_setters!(signal, __sysv_signal, sysv_signal, bsd_signal, ssignal, sigset);
