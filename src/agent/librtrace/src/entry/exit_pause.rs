//! Pausing at the very end of a process, so that a recorder can look at its memory.
//!
//! The protocol is described at [`ledger::rings::ExitPause`].

use core::ffi::{c_int, c_void};
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};

use ledger::layout::{LedgerMemory, Word};
use ledger::record::Hint;
use ledger::rings::{Head, flags};
use preload::arch::thread_pointer;
use preload::{c_library, intercept};
use resource::Gap;

use super::landmarks;
use super::versions::wrap_versions;
use crate::base::{sys, syscall_policy};
use crate::event::scan;
use crate::image::{current, directory, ending};
use crate::store::rings::recording;
use crate::{arch, lifecycle, linked};

/// How long to wait for a recorder that lives and shows no sign of work.
const IDLE_RECORDER_TIMEOUT_NANOSECONDS: u64 = 20_000_000_000;
/// After this long without such a sign, each pause ends with looking at the recorder's pulse.
const QUIET_NANOSECONDS: u64 = 30_000_000;
/// The recorder serves one process at a time, and a crowd that woke at a fixed rate would leave it
/// no processor. So each pause is this fraction of the wait so far, within the bounds below.
const PAUSE_DIVISOR: u64 = 4;
const MIN_PAUSE_MICROSECONDS: u64 = 500;
const MAX_PAUSE_MICROSECONDS: u64 = 900_000;

extern "C" fn handler(_: *mut c_void) {
    pause_in(true);
}

/// As the program starts, arranges the pause for after all that `quick_exit` runs.
pub fn start() {
    if wanted().is_some() {
        // SAFETY: the agent is never unloaded.
        unsafe { c_library::at_quick_exit(handler) };
    }
}

/// From a destructor, arranges the pause for after all the other destructors.
pub fn schedule() {
    if c_library::is_musl() {
        pause_in(true);
    } else if wanted().is_some() {
        // SAFETY: the agent is never unloaded.
        unsafe { c_library::after_destructors(handler) };
    }
}

fn wanted() -> Option<(&'static LedgerMemory, &'static Head)> {
    let ledger = current::ledger().filter(|ledger| recording::is_on(ledger))?;
    let head = recording::head(ledger)?;
    // Asking for the pid comes last, since a seccomp filter may kill for it. A vfork child has its
    // parent's ledger.
    let is_wanted = head.flags.get() & flags::PAUSE_AT_EXIT != 0
        && sys::pid() == Ok(ledger.header.identity.pid.get());
    is_wanted.then_some((ledger, head))
}

/// Stands still until the recorder has read the process, and tells whether that was wanted.
pub fn pause() -> bool {
    pause_in(false)
}

#[inline(never)]
fn pause_in(is_handler: bool) -> bool {
    let Some((ledger, head)) = wanted() else { return false };
    let paused = &head.exit_pause;
    // A second thread that exits meanwhile only waits.
    if paused.thread.0.compare_exchange(0, sys::thread_id().into(), AcqRel, Relaxed).is_ok() {
        // SAFETY: this holds unless another thread is in `dlclose` just now. Like `describe` it takes
        // that chance, since `_exit` may not wait for the loader's lock.
        if !is_handler && unsafe { linked::later::is_any_loaded_now() } {
            lifecycle::flag(Gap::AllocatorUnsupported);
        }
        landmarks::describe(paused);
        let (stack_pointer, instruction_pointer) = arch::save_registers(&paused.registers);
        paused.exit.set(is_handler.into());
        paused.stack_pointer.set(stack_pointer);
        paused.instruction_pointer.set(instruction_pointer);
        paused.thread_pointer.set(thread_pointer() as u64);
        paused.waiting.0.store(ledger.header.control.recorder.get(), Release);
    }
    wait_for(&paused.answer, ledger, head);
    paused.waiting.0.store(0, Release);
    true
}

/// The process goes on after all, and will pause again at its true end.
pub fn take_back() {
    if let Some((_, head)) = wanted() {
        scan::hint(Hint::Resume, 0, 0);
        head.exit_pause.answer.set(0);
        head.exit_pause.thread.0.store(0, Release);
    }
}

/// Has the recorder catch an exit that will pass no wrapper, and waits until it is ready to.
pub extern "C" fn ask_to_be_watched() {
    if let Some((ledger, head)) = wanted() {
        landmarks::describe(&head.exit_pause);
        scan::hint(Hint::Watch, 0, 0);
        wait_for(&head.exit_pause.watched, ledger, head);
    }
}

/// Sleeps until the recorder writes its token to a word, or gives no sign of life.
#[inline(never)]
fn wait_for(answer: &Word, ledger: &LedgerMemory, head: &Head) {
    let recorder = &ledger.header.control.recorder;
    let token = recorder.get();
    let began = sys::now(libc::CLOCK_MONOTONIC);
    let (mut tick, mut pulse, mut since) = (head.tick.get(), 0, began);
    while token != 0 && answer.0.load(Acquire) != token && recorder.get() == token {
        let now = sys::now(libc::CLOCK_MONOTONIC);
        if head.tick.get() != tick {
            (tick, since) = (head.tick.get(), now);
        }
        if syscall_policy::is_sandboxed() {
            break;
        }
        if now.wrapping_sub(since) > QUIET_NANOSECONDS {
            let Some(latest) = directory::recorders_pulse(token) else { break };
            if latest > pulse {
                (pulse, since) = (latest, now);
            }
        }
        if now.wrapping_sub(since) > IDLE_RECORDER_TIMEOUT_NANOSECONDS {
            break;
        }
        let microseconds = now.wrapping_sub(began) / 1000 / PAUSE_DIVISOR;
        sys::pause(microseconds.clamp(MIN_PAUSE_MICROSECONDS, MAX_PAUSE_MICROSECONDS) as u32);
    }
}

intercept! {
    fn _exit, fails Null = |_, next| {
        ending::mark();
        pause();
        next.address()
    };
    fn _Exit, fails Null = |_, next| {
        ending::mark();
        pause();
        next.address()
    };
}

wrap_versions! {
    fn quick_exit(status: c_int) -> (), fails Null, since c_library::QUICK_EXIT_VERSION = |real| {
        ending::mark();
        real(status)
    };
}
