//! Children that run in their parent's memory.
//!
//! Such a child has the parent's agent and even its thread's variables, but descriptors of its
//! own. What it does to those must not count. Its heap blocks and mappings are the parent's.

use core::cell::Cell;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ledger::layout::LedgerMemory;

use crate::arch;
use crate::base::jump::{Jump, Mark};
use crate::base::sys;

/// Whether a child may be running with a thread's variables.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(u8)]
pub enum VforkState {
    NoChild = 0,
    /// `CLONE_VFORK`: there is a child until the parent is seen to run again.
    ParentSuspended,
    /// `CLONE_VM` alone: a child may run beside the parent at any time.
    ParentRunning,
}

arch::initial_exec! {
    // SAFETY: zero is `NoChild`, and a cell is not `Sync`.
    fn state() -> Cell<VforkState> = unsafe { "rtrace_vfork_state" };
}

/// A handler of `SIGCHLD` that starts the next child often interrupts the `vfork` of the last.
const MAX_CALLS: usize = 4;

/// What a call of `vfork` needs once it has returned, while the mark is set. The child overwrites
/// the stack.
pub struct RunningCall {
    pub mark: Mark,
    pub return_address: Cell<usize>,
    pub began: Cell<u64>,
}

arch::initial_exec! {
    // SAFETY: the fields are cells of integers.
    pub fn calls() -> [RunningCall; MAX_CALLS] = unsafe { "rtrace_running_vforks" };
}

/// The innermost call that is running.
pub fn running_call() -> &'static RunningCall {
    calls().iter().rfind(|call| call.mark.is_set()).unwrap_or(&calls()[0])
}

/// Forgets the calls that a jump abandons, and tells whether there were any. A child that jumps
/// leaves its parent's call as it is.
pub fn after_jump(jump: Jump, ledger: Option<&LedgerMemory>) -> bool {
    let left = calls().iter().filter(|call| call.mark.is_left_by(jump) && !in_child(ledger));
    left.map(|call| call.mark.clear()).count() != 0
}

/// Notes that the calling thread is about to make such a child.
pub fn expect_child(new: VforkState) {
    if state().get() != VforkState::ParentRunning {
        state().set(new);
    }
}

static HAS_TWIN: AtomicBool = AtomicBool::new(false);

/// Notes that there may be a process with both the memory and the descriptors of this one. All that
/// it does counts, but for its end.
pub fn expect_twin() {
    HAS_TWIN.store(true, Relaxed);
}

/// Whether the caller is such a process.
pub fn in_twin(ledger: &LedgerMemory) -> bool {
    HAS_TWIN.load(Relaxed) && sys::pid().is_ok_and(|pid| pid != ledger.header.identity.pid.get())
}

/// Whether the caller can be a child with descriptors of its own at all.
#[inline(always)]
pub fn may_be_child() -> bool {
    state().get() != VforkState::NoChild
}

/// Whether the caller is such a child. It costs a system call only just after one was made.
pub fn in_child(ledger: Option<&LedgerMemory>) -> bool {
    if !may_be_child() {
        return false;
    }
    let parent = ledger.map(|ledger| ledger.header.identity.pid.get());
    let is_child = sys::pid().is_ok_and(|pid| Some(pid) != parent);
    // A signal handler may be asking just before the child is made.
    let is_due = || calls().iter().any(|call| call.mark.is_set());
    if !is_child && state().get() == VforkState::ParentSuspended && !is_due() {
        state().set(VforkState::NoChild);
    }
    is_child
}

/// The caller's pid, if it is a child whose parent waits for its exec or exit.
pub fn suspending_child(ledger: Option<&LedgerMemory>) -> Option<u32> {
    let suspends = state().get() == VforkState::ParentSuspended && in_child(ledger);
    suspends.then(sys::pid)?.ok().map(|pid| pid as u32)
}
