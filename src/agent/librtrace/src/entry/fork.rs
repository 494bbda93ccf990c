//! The calls that fork, as the parent sees them.
//!
//! Forks are counted since a child that is killed before it has a ledger leaves no other sign. The
//! fork handlers cannot do this, since libc runs them for a fork that fails too. Those that run no
//! handlers are left out: their child makes no ledger until it needs one.

use core::ffi::c_int;
use core::sync::atomic::{Ordering::SeqCst, compiler_fence};

use preload::{intercept, wrap};

use super::exit_pause;
use crate::arch;
use crate::base::sys;
use crate::event::children::forked;
use crate::image::types::function;
use crate::image::vfork::{VforkState, calls, expect_child, running_call};
use crate::image::{current, ending};
use crate::lifecycle;
use crate::store::live::children::Moment;

/// The count comes before the call, since `daemon` never returns in the parent.
pub(super) fn counted(fork: impl FnOnce() -> c_int) -> c_int {
    let Some(header) = lifecycle::ledger().map(|ledger| &ledger.header) else { return fork() };
    let parent = header.identity.id.get();
    header.status.forks.add(1);
    let result = fork();
    // `daemon` can also fail in the child, whose own ledger has by then taken this address.
    if result == -1 && header.identity.id.get() == parent {
        header.status.forks.add(1u64.wrapping_neg());
    }
    result
}

wrap! {
    fn fork() -> c_int = |real| forked(function!("fork"), Moment::now(), counted(real));
    fn _Fork() -> c_int = |real| {
        let pid = forked(function!("fork"), Moment::now(), real());
        if pid == 0 {
            current::wipe();
        }
        pid
    };
    fn daemon(keeps_directory: c_int, keeps_streams: c_int) -> c_int = |real| {
        // The parent ends inside libc, past every wrapper.
        let parent = exit_pause::pause().then(sys::pid);
        let result = counted(|| ending::unless_it_returns(|| real(keeps_directory, keeps_streams)));
        if parent.is_some_and(|pid| pid == sys::pid()) {
            exit_pause::take_back();
        }
        result
    };
}

arch::vfork_trampoline!(fn reporting_vfork = real_vfork, return_address, after_vfork);

extern "C" fn real_vfork() -> usize {
    // SAFETY: libc defines `vfork`.
    unsafe { vfork::NEXT.address() }
}

extern "C" fn return_address() -> usize {
    running_call().return_address.get()
}

extern "C" fn after_vfork(pid: c_int) {
    if pid != 0 {
        let began = running_call().began.get();
        running_call().mark.clear();
        forked(function!("vfork"), Moment(began), pid);
    }
}

intercept! {
    fn vfork, fails MinusOne = |call, next| {
        // The child must not be the one to make this process's ledger. A vfork child takes no place
        // among its parent's calls, which it would keep if it were killed.
        if lifecycle::ledger().is_none() || lifecycle::in_vfork_child() {
            return next.address();
        }
        let Some(running) = calls().iter().find(|call| !call.mark.is_set()) else {
            current::miss();
            return next.address();
        };
        running.mark.set();
        compiler_fence(SeqCst);
        expect_child(VforkState::ParentSuspended);
        running.return_address.set(call.return_address);
        running.began.set(Moment::now().0);
        reporting_vfork as *const () as usize
    };
}
