//! `mlockall`, for all but the agent's own memory.
//!
//! For `MCL_CURRENT` the kernel compares the size of the whole address space with
//! `RLIMIT_MEMLOCK`, and then makes all of it resident. The agent's tables and its pool are mostly
//! untouched, and far larger than the usual limit. So the wrapper makes that comparison without
//! them, and locks the program's mappings one by one.

use core::ffi::c_int;
use core::ops::Range;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use libc::{MCL_CURRENT, MCL_FUTURE, MCL_ONFAULT};
use preload::c_library::{errno, set_errno};
use preload::{page, wrap};

use crate::base::{maps, sys, syscall_policy};
use crate::image::{current, draft, settings};
use crate::store::rings::pool;

unsafe extern "C" {
    static __bss_start: u8;
    static _end: u8;
}

/// `MCL_FUTURE` may be in force.
static LOCKS_FUTURE: AtomicBool = AtomicBool::new(false);

/// The agent's zero-filled data, its ledger, its pool and its private memory. They may overlap.
fn own_ranges() -> [Range<usize>; 4] {
    let data = [&raw const __bss_start, &raw const _end].map(|bound| page::round_up(bound.addr()));
    let ledger = current::inherited().map(|ledger| (&raw const *ledger).addr());
    let ledger = ledger.map_or(0..0, |start| start..start + draft::length());
    [data[0]..data[1], ledger, pool::window(), sys::hinted_range()]
}

/// Visits every mapped range, and tells of each whether it is the agent's. The kernel merges
/// neighbouring mappings, so one line of its list may hold both kinds.
fn list(visit: &mut dyn FnMut(Range<usize>, bool)) -> sys::Result<()> {
    let own = own_ranges();
    maps::list(&mut |mut rest| {
        while !rest.is_empty() {
            let bounds = own.iter().flat_map(|range| [range.start, range.end]);
            let end = bounds.filter(|&bound| bound > rest.start).fold(rest.end, usize::min);
            visit(rest.start..end, own.iter().any(|range| range.contains(&rest.start)));
            rest.start = end;
        }
    })
}

/// Does what `mlockall(flags)` would do without the agent. `real` makes that call.
pub fn lock_all(flags: c_int, real: &dyn Fn(c_int) -> c_int) -> c_int {
    let result = lock_program(flags, real).unwrap_or_else(|| real(flags));
    if result == 0 {
        LOCKS_FUTURE.store(flags & MCL_FUTURE != 0, Relaxed);
    }
    result
}

/// `None` leaves the call to the kernel.
fn lock_program(flags: c_int, real: &dyn Fn(c_int) -> c_int) -> Option<c_int> {
    if flags & MCL_CURRENT == 0 || settings::is_off() || syscall_policy::is_sandboxed() {
        return None;
    }
    let limit = sys::soft_limit(libc::RLIMIT_MEMLOCK).ok()?;
    let (mut program_bytes, mut all_bytes) = (0, 0);
    list(&mut |range, is_own| {
        let bytes = (range.end - range.start) as u64;
        all_bytes += bytes;
        program_bytes += if is_own { 0 } else { bytes };
    })
    .ok()?;

    // This makes nothing resident, and has the kernel judge the flags and the privileges.
    let saved_errno = errno();
    let is_accepted = real(flags | MCL_ONFAULT) == 0;
    if !is_accepted {
        if errno() != libc::ENOMEM || program_bytes > limit {
            return Some(-1);
        }
        set_errno(saved_errno);
        // With `MCL_CURRENT` refused, only `munlockall` can end an earlier `MCL_FUTURE`.
        if flags & MCL_FUTURE == 0 && LOCKS_FUTURE.load(Relaxed) {
            sys::unlock_all_pages();
        }
    }
    if flags & MCL_FUTURE != 0 {
        real(flags & !MCL_CURRENT);
    }
    // Where no limit binds, the agent's pages stay locked once touched, as a real-time program needs.
    let is_unlimited = is_accepted && (limit == libc::RLIM_INFINITY || all_bytes > limit);
    if !is_unlimited {
        sys::unlock_new_mappings();
        let _ = list(&mut |range, is_own| _ = is_own.then(|| sys::unlock_pages(&range)));
    }
    let on_fault = flags & MCL_ONFAULT != 0;
    list(&mut |range, is_own| _ = (!is_own).then(|| sys::lock_pages(&range, on_fault))).ok()?;
    Some(0)
}

wrap! {
    // A sanitizer's `mlockall` does nothing, because locking its shadow would exhaust the memory.
    fn mlockall(flags: c_int) -> c_int = |real|
        if mlockall::NEXT.is_interposed() { real(flags) } else { lock_all(flags, &real) };
}
