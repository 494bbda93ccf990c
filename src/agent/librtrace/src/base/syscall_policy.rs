//! Which of the agent's system calls a seccomp filter could kill the process for.

use core::cell::Cell;
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering::SeqCst};

use syscalls::{Call, Calls, DISPENSABLE};

use crate::arch;

/// How many filters are being installed. A filter may forbid anything until it has been read.
static INSTALLING: AtomicU32 = AtomicU32::new(0);
static FORBIDDEN: AtomicU64 = AtomicU64::new(0);
static EXPECTS_FILTER: AtomicBool = AtomicBool::new(false);

/// What the filter of a vfork child forbids. The parent shares the child's memory, thread-local
/// variables included, but not its filter, so the child's pid is kept with the calls.
#[derive(Clone, Copy, Default)]
struct ChildPolicy {
    pid: u32,
    calls: Calls,
}

arch::initial_exec! {
    // SAFETY: two integers in a cell may be zeroed, and are not `Sync`.
    fn child_policy() -> Cell<ChildPolicy> = unsafe { "rtrace_child_policy" };
}

/// The calls that must not be made now.
#[inline(never)]
pub fn forbidden() -> Calls {
    if INSTALLING.load(SeqCst) != 0 {
        return Calls::MAX;
    }
    let (calls, child) = (FORBIDDEN.load(SeqCst), child_policy());
    if child.get().calls != 0 && calls & Call::Getpid.bit() == 0 {
        // SAFETY: `getpid` takes no arguments, and neither filter forbids it.
        if unsafe { arch::syscall(libc::SYS_getpid, [0; 6]) } as u32 != child.get().pid {
            child.take();
        }
    }
    calls | child.get().calls
}

/// Whether any call that the agent needs is forbidden.
pub fn is_sandboxed() -> bool {
    forbidden() & !DISPENSABLE != 0
}

/// Whether the program has prepared for a filter, and has installed none that the agent saw. An
/// inline system call may have installed one since.
pub fn expects_filter() -> bool {
    EXPECTS_FILTER.load(SeqCst)
}

pub fn set_expects_filter(expects: bool) {
    EXPECTS_FILTER.store(expects, SeqCst);
}

/// Forbids all calls while `install` runs, and afterwards the calls that it returns. If `child` is
/// the pid of a vfork child that may still call `getpid`, they are forbidden in that child alone.
/// Tells whether the process itself has lost any call.
pub fn install(child: Option<u32>, install: impl FnOnce() -> Calls) -> bool {
    INSTALLING.fetch_add(1, SeqCst);
    let calls = install();
    let (policy, child) = (child_policy(), child.filter(|_| calls & Call::Getpid.bit() == 0));
    match child {
        Some(pid) => policy.update(|earlier| ChildPolicy { pid, calls: earlier.calls | calls }),
        None => _ = FORBIDDEN.fetch_or(calls, SeqCst),
    }
    INSTALLING.fetch_sub(1, SeqCst);
    calls & !DISPENSABLE != 0 && child.is_none()
}
