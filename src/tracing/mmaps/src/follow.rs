//! The loops that answer each stop of the traced threads.

use std::panic::{AssertUnwindSafe, catch_unwind};

use processes::ptrace::{self, Stop, SyscallStop, Tracee};

use crate::arch;
use crate::tree::Tree;

/// Tells `tree` what happens until the process `command` has ended. Returns false, sooner, if
/// `tree` has panicked: a filtered program cannot run without a tracer, so the caller stays.
pub fn follow(command: Tracee, filtered: bool, tree: &mut Tree) -> bool {
    while let Some((tracee, stop)) = ptrace::wait() {
        let work = AssertUnwindSafe(|| answer(tracee, stop, tracee == command, filtered, tree));
        if catch_unwind(work).is_err() {
            tracee.resume(stop, false);
            return false;
        }
        if tracee == command && matches!(stop, Stop::Gone(_)) {
            break;
        }
    }
    true
}

fn answer(tracee: Tracee, stop: Stop, is_command: bool, filtered: bool, tree: &mut Tree) {
    let tid = tracee.0;
    match stop {
        Stop::Gone(status) => tree.gone(tid, status.into()),
        Stop::Syscall => match tracee.syscall_stop() {
            Some(SyscallStop::Entry(entry)) => {
                arch::fix_up(tracee, &entry);
                if let Some(request) = arch::request(tracee, &entry) {
                    tree.enter(tid, entry, request);
                }
            }
            Some(SyscallStop::Exit(result)) if tree.needs_stopped(tid) => tree.leave(tid, result),
            Some(SyscallStop::Exit(result)) => {
                // The thread need not wait while the call is recorded.
                tracee.resume(stop, !filtered);
                return tree.leave(tid, result);
            }
            None => {}
        },
        Stop::Cloned => {
            if let Some(child) = tracee.event_pid() {
                tree.cloned(tid, child, arch::clone_flags(tracee));
            }
        }
        Stop::Ready | Stop::Suspended if !is_command && !tree.knows(tid) => {
            tree.appeared(tid, arch::clone_flags(tracee))
        }
        Stop::Exec => tree.exec(tid, tracee.event_pid().unwrap_or(tid)),
        Stop::Exiting => tree.exiting(tid, arch::ends_alone(tracee)),
        Stop::Ready | Stop::Suspended | Stop::Signal(_) => {}
    }
    tracee.resume(stop, !filtered || tree.is_in_call(tid));
}

/// Lets every call through, until no traced thread is left.
pub fn pass_through() {
    while let Some((tracee, stop)) = ptrace::wait() {
        if let (Stop::Syscall, Some(SyscallStop::Entry(entry))) = (stop, tracee.syscall_stop()) {
            arch::fix_up(tracee, &entry);
        }
        tracee.resume(stop, false);
    }
}
