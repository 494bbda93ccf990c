//! Noticing libraries that go, and those whose calls will not come to the agent.
//!
//! `dlopen` searches the `RUNPATH` of the object that calls it, which would be the agent's if the
//! wrapper made the call. So the wrappers jump to it, and leave no frame of their own.

use core::ffi::{c_int, c_void};

use preload::{intercept, wrap};
use resource::Gap;

use crate::store::rings::recording;
use crate::store::{libraries, sites};
use crate::{lifecycle, linked};

intercept! {
    fn dlopen, fails Null = |call, next| {
        let [_, flags, ..] = call.arguments;
        linked::later::before_load();
        if flags as c_int & libc::RTLD_DEEPBIND != 0 {
            lifecycle::flag(Gap::DeepBind);
        }
        next.address()
    };
    fn dlmopen, fails Null = |call, next| {
        let [namespace, _, flags, ..] = call.arguments;
        if namespace as libc::Lmid_t != libc::LM_ID_BASE || flags as c_int & libc::RTLD_DEEPBIND != 0 {
            lifecycle::flag(Gap::DeepBind);
        }
        next.address()
    };
}

wrap! {
    fn dlclose(handle: *mut c_void) -> c_int = |real| {
        let is_measured = lifecycle::ledger().is_some_and(|it| it.header.identity.session.get() != 0);
        if is_measured && linked::later::is_any_loaded() {
            lifecycle::flag(Gap::AllocatorUnsupported);
        }
        let result = real(handle);
        linked::later::after_unload();
        if let Some(ledger) = lifecycle::ledger() {
            libraries::forget_unloaded(ledger);
            // Records that wait in the rings name libraries by their entries.
            if !recording::is_on(ledger) {
                sites::directory::release_unloaded_libraries(ledger);
            }
        }
        result
    };
}
