//! Stopping the other threads of a process with ptrace, for their registers.

use std::sync::mpsc::{Sender, channel};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use foldhash::HashSet;
use processes::HostPid;
use processes::ptrace::{Follow, Tracee, can_trace};

use crate::arch::{self, Activity, Registers, Thread};

/// A thread that waits for a disk or for a `vfork` child does not stop.
const STOP_TIMEOUT: Duration = Duration::from_secs(5);
const SETTLE_TIMEOUT: Duration = Duration::from_millis(50);
const POLL_INTERVAL: Duration = Duration::from_micros(200);

/// The threads of a process other than the one that exits. They resume when this is dropped.
#[derive(Default)]
pub struct OtherThreads {
    threads: Vec<Thread>,
    is_partial: bool,
    /// The tracing thread, which detaches once the sender is dropped.
    tracer: Option<(Sender<()>, JoinHandle<()>)>,
}

impl OtherThreads {
    /// Gives the threads that are at work a moment to come to a wait, in which they keep far fewer
    /// stale pointers.
    pub fn let_settle(exiting: HostPid) {
        let deadline = Instant::now() + SETTLE_TIMEOUT;
        for thread in running_siblings(exiting) {
            while thread.is_runnable() && Instant::now() < deadline {
                std::thread::sleep(POLL_INTERVAL);
            }
        }
    }

    pub fn stop(exiting: HostPid) -> Self {
        let mut others = Self::default();
        if running_siblings(exiting).is_empty() {
            return others;
        }
        // `PTRACE_DETACH` fails on a tracee that never stopped. The kernel detaches such tracees
        // when their tracer exits, so the tracer is a short-lived thread.
        let ((send_result, result), (resume, wait_for_resume)) = (channel(), channel());
        let tracer = std::thread::Builder::new().spawn(move || {
            let mut seized = Vec::new();
            let _ = send_result.send(stop_all(exiting, &mut seized));
            let _ = wait_for_resume.recv();
            seized.iter().copied().for_each(Tracee::restart_interrupted_call);
            seized.into_iter().for_each(Tracee::detach);
        });
        others.tracer = tracer.ok().map(|tracer| (resume, tracer));
        (others.threads, others.is_partial) = result.recv().unwrap_or((Vec::new(), true));
        others
    }

    /// Whether the exiting thread is the only one.
    pub fn is_empty(&self) -> bool {
        self.threads.is_empty() && !self.is_partial
    }

    /// Whether some thread could not be stopped, and so may hold pointers that a scan misses.
    pub fn is_partial(&self) -> bool {
        self.is_partial
    }

    pub fn threads(&self) -> &[Thread] {
        &self.threads
    }
}

impl Drop for OtherThreads {
    fn drop(&mut self) {
        if let Some((resume, tracer)) = self.tracer.take() {
            drop(resume);
            let _ = tracer.join();
        }
    }
}

fn running_siblings(exiting: HostPid) -> Vec<HostPid> {
    let threads = exiting.threads().into_iter();
    threads.filter(|&thread| thread != exiting && thread.is_running()).collect()
}

/// Returns the state of each thread, and whether any could not be stopped.
fn stop_all(exiting: HostPid, seized: &mut Vec<Tracee>) -> (Vec<Thread>, bool) {
    let (mut threads, mut is_partial) = (Vec::new(), false);
    let (mut seen, deadline) = (HashSet::default(), Instant::now() + STOP_TIMEOUT);
    let can_trace = can_trace();
    let seize = |tracee: Tracee| {
        can_trace && tracee.seize(Follow::Nothing).and_then(|()| tracee.interrupt()).is_ok()
    };
    // A thread can start another until it has stopped, so list them until none is new.
    loop {
        let new = running_siblings(exiting).into_iter().filter(|&id| seen.insert(id));
        let new: Vec<_> = new.map(Tracee).collect();
        if new.is_empty() || is_partial {
            return (threads, is_partial);
        }
        let results: Vec<bool> = new.iter().copied().map(seize).collect();
        for (tracee, is_seized) in new.into_iter().zip(results) {
            seized.extend(is_seized.then_some(tracee));
            let thread = is_seized.then(|| wait_for_stop(tracee, deadline)).flatten();
            is_partial |= thread.is_none() && tracee.0.is_running();
            threads.extend(thread.or_else(|| blocked_thread(tracee.0)));
        }
    }
}

/// `waitpid` could consume the exit status of the recorded command, so this polls the registers.
fn wait_for_stop(tracee: Tracee, deadline: Instant) -> Option<Thread> {
    loop {
        let thread = arch::stopped_thread(tracee);
        if thread.is_some() || !tracee.0.is_running() || Instant::now() >= deadline {
            return thread;
        }
        std::thread::sleep(POLL_INTERVAL);
    }
}

/// What the kernel shows of a sleeping thread without ptrace: its stack pointer, and the arguments
/// of its system call.
fn blocked_thread(id: HostPid) -> Option<Thread> {
    let call = id.blocked_call()?;
    let (instruction_pointer, stack_pointer) = (call.instruction_pointer, call.stack_pointer);
    let registers = Registers { instruction_pointer, stack_pointer, ..Registers::default() };
    Some(Thread {
        activity: Activity::Running,
        registers,
        scratch: call.arguments,
        thread_pointer: 0,
    })
}
