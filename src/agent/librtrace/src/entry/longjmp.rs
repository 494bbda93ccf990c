//! Noticing a jump out of a signal handler that has interrupted a wrapper.

use preload::arch::Call;
use preload::c_library::jump_target;
use preload::intercept;
use preload::next::Next;

use crate::base::jump::Jump;
use crate::event::abandon;

/// # Safety
/// The call's first argument must be a `jmp_buf`, and libc must define `next`.
unsafe fn prepare(call: &Call, next: &Next) -> usize {
    // SAFETY: the argument is a `jmp_buf`, and libc is never unloaded.
    let (to, real) = unsafe { (jump_target(call.arguments[0]), next.address()) };
    abandon::before_jump(Jump { from: (&raw const *call).addr(), to });
    real
}

intercept! {
    fn siglongjmp, fails Null = |call, next| prepare(call, next);
    fn longjmp, fails Null = |call, next| prepare(call, next);
    fn _longjmp, fails Null = |call, next| prepare(call, next);
    fn __longjmp_chk, fails Null = |call, next| prepare(call, next);
}
