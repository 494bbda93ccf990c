//! The function that `rtrace attach` and `rtrace detach` call, as [`ledger::attach`] describes.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ledger::attach::{ATTACH, DETACH, MAX_COPIES, Outcome, Request};
use preload::object::Object;
use resource::{Amount, Gap, Gaps, Module};

use super::heap_binding;
use super::rebind::{self, Way};
use crate::base::strings::Strings;
use crate::base::sys;
use crate::image::settings::Settings;
use crate::image::{current, directory};
use crate::store::live::heap_sizes;
use crate::{late_start, lifecycle};

/// # Safety
/// The caller must hold the loader's lock, and the request must be valid.
#[cfg_attr(panic = "abort", unsafe(no_mangle))]
unsafe extern "C" fn rtrace_agent_attach(request: &mut Request) {
    // SAFETY: that is the caller's promise.
    let outcome = unsafe {
        match request.order {
            _ if !Object::is_own_attached() => Outcome::Preloaded,
            ATTACH => attach(request),
            DETACH => detach(request),
            _ => return,
        }
    };
    request.outcome = outcome as u64;
}

/// # Safety
/// The request must be valid.
unsafe fn copies(request: &Request) -> &[usize] {
    let count = (request.copy_count as usize).min(MAX_COPIES);
    // SAFETY: a valid request has a list of that length.
    unsafe { core::slice::from_raw_parts(request.copies as *const usize, count) }
}

/// # Safety
/// As for [`rtrace_agent_attach`].
unsafe fn attach(request: &Request) -> Outcome {
    static IS_BOUND: AtomicBool = AtomicBool::new(false);
    static LACKS_ENTRIES: AtomicBool = AtomicBool::new(false);
    if lifecycle::ledger().is_some() || !current::is_dormant() {
        return Outcome::Unchanged;
    }
    let heap = Amount { count: request.heap_count, bytes: request.heap_bytes };
    // SAFETY: the request is valid, the agent is dormant, and the caller holds the loader's lock.
    unsafe {
        let Some(settings) = Settings::read_from(request.environment as Strings, true) else {
            return Outcome::NoLedger;
        };
        sys::enable_mmap_hint();
        let Some(ledger) = late_start::begin(&settings, heap) else { return Outcome::NoLedger };
        // A child that is forked meanwhile keeps this gap, since no one finishes the work there.
        let (gaps, unfinished) = (&ledger.header.status.gaps.0, Gaps(0).with(Gap::Unwrapped).0);
        gaps.fetch_or(unfinished, Relaxed);
        // Once their symbols lead to the wrappers, these could no longer be found.
        heap_sizes::find_fast_functions();
        let counts_heap = settings.modules.contains(Module::Memory);
        if counts_heap && !IS_BOUND.swap(true, Relaxed) {
            LACKS_ENTRIES.store(heap_binding::bind_shared().is_err(), Relaxed);
        }
        if counts_heap && LACKS_ENTRIES.load(Relaxed) {
            lifecycle::flag(Gap::AllocatorEntries);
        }
        heap_binding::switch_shared(counts_heap);
        if rebind::all(Way::ToWrappers { counts_heap }, copies(request)).is_ok()
            && request.copy_count <= MAX_COPIES as u64
        {
            gaps.fetch_and(!unfinished, Relaxed);
        }
    }
    Outcome::Done
}

/// # Safety
/// As for [`rtrace_agent_attach`].
unsafe fn detach(request: &Request) -> Outcome {
    let Some(ledger) = lifecycle::ledger() else { return Outcome::Unchanged };
    if let token @ 1.. = ledger.header.control.recorder.get()
        && directory::is_recording(token)
    {
        return Outcome::Recorded;
    }
    late_start::end(ledger);
    // SAFETY: the caller holds the loader's lock. A call that still comes to the agent is forwarded.
    unsafe {
        heap_binding::switch_shared(false);
        let _ = rebind::all(Way::Back, copies(request));
    }
    Outcome::Done
}
