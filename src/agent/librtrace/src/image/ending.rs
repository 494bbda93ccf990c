//! Marking an exit or an exec in the ledger, so that a ledger with no mark is a killed process's.

use ledger::killed::RUNNING;
use preload::thread;

use super::{current, vfork};
use crate::base::syscall_policy;

/// A child in its parent's memory ends only itself. A filter that the agent has not seen may kill
/// for the system call that would tell.
fn set_state(state: u64) {
    let Some(ledger) = current::ledger().filter(|_| !thread::is_foreign()) else { return };
    let is_child = match syscall_policy::expects_filter() {
        true => vfork::running_call().mark.is_set(),
        false => vfork::in_child(Some(ledger)) || vfork::in_twin(ledger),
    };
    if !is_child {
        ledger.header.status.state.set(state);
    }
}

pub fn mark() {
    set_state(0);
}

/// Makes a call that ends the image, unless it returns.
#[inline(always)]
pub fn unless_it_returns<T>(call: impl FnOnce() -> T) -> T {
    mark();
    let result = call();
    set_state(RUNNING);
    result
}
