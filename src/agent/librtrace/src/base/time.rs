//! The time without a system call, for the paths on which the agent makes none.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};

use preload::c_library;
use preload::next::{Failure, Next};
use syscalls::Call;

use super::syscall_policy;

static IS_UNREADABLE: AtomicBool = AtomicBool::new(false);

/// Whether a thread may have lost the time-stamp counter, so that reading the time would be a
/// `SIGSEGV`.
#[inline(always)]
pub fn is_unreadable() -> bool {
    IS_UNREADABLE.load(Relaxed)
}

pub fn set_unreadable() {
    IS_UNREADABLE.store(true, SeqCst);
}

/// The nanoseconds of the monotonic clock. The time must not be unreadable.
#[inline(always)]
pub fn monotonic() -> u64 {
    read(libc::CLOCK_MONOTONIC)
}

/// The monotonic clock as of the kernel's last tick, if reading it can do no harm. Linux's vDSO
/// gives this clock with neither the counter nor a system call, so even a filter that the agent has
/// not seen allows it. An emulator's vDSO may use either.
pub fn coarse() -> Option<u64> {
    let errno = c_library::errno();
    // SAFETY: `getauxval` has no preconditions.
    let has_vdso = unsafe { libc::getauxval(libc::AT_SYSINFO_EHDR) } != 0;
    c_library::set_errno(errno);
    let is_allowed = || syscall_policy::forbidden() & Call::ClockGettime.bit() == 0;
    (has_vdso && !is_unreadable() && is_allowed()).then(|| read(libc::CLOCK_MONOTONIC_COARSE))
}

/// Calls libc's own function. A preloaded one, such as libfaketime's, may lie.
#[inline(never)]
fn read(id: libc::clockid_t) -> u64 {
    static CLOCK: Next = Next::new(c_library::CLOCK_GETTIME, Failure::MinusOne);
    static ON_MUSL: Next = Next::new("clock_gettime", Failure::MinusOne);
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: libc defines the function with this prototype, and `time` is writable.
    unsafe {
        let clock: unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> i32 =
            core::mem::transmute(if c_library::is_musl() { &ON_MUSL } else { &CLOCK }.address());
        clock(id, &raw mut time);
    }
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
