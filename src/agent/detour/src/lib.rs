//! librtrace-detour.so: plans the jump that diverts a function, as [`ledger::detour`] describes.
//!
//! Its decoder is a third of the agent's size, and has paths that panic. So it is a library of its own,
//! which needs no other, and in which a panic is a refusal. The agent loads it only to patch an allocator.

#![cfg_attr(not(test), no_std)]
#![cfg_attr(not(panic = "abort"), allow(dead_code))]

mod arch;

use ledger::detour::{Detour, Request};

/// # Safety
/// `code` must have the function and its padding.
unsafe extern "C" fn plan(request: &Request, code: *const u8, detour: &mut Detour) {
    // SAFETY: that is the caller's promise.
    let code = unsafe { core::slice::from_raw_parts(code, request.size + request.padding) };
    if let Some(found) = arch::plan(request, code) {
        *detour = found;
    }
}
