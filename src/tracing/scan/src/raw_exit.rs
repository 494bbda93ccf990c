//! Catching a process that ends by a system call of its own, as every Go program does.
//!
//! A traced thread stops once more as it ends, while the process still has its memory.

use std::sync::mpsc::{Receiver, RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use processes::HostPid;
use processes::ptrace::{self, Follow, Stop, Tracee, can_trace};

use crate::arch::{self, Activity, Thread};

/// A signal waits for the tracer, which cannot sleep in `wait` since it must be able to leave.
const MIN_PAUSE: Duration = Duration::from_micros(50);
const MAX_PAUSE: Duration = Duration::from_millis(1);
/// How long after the first thread's end the others may take. An `exec` also ends them, and waits.
const END_TIMEOUT: Duration = Duration::from_secs(1);

const EXIT: Activity = Activity::InSystemCall(libc::SYS_exit as u64);
const EXIT_GROUP: Activity = Activity::InSystemCall(libc::SYS_exit_group as u64);

/// A process that has exited, and is held.
pub struct RawExit {
    /// The thread that made the call.
    pub caller: HostPid,
    pub threads: Vec<Thread>,
}

/// The tracing of one process, which goes on untraced once this is dropped.
pub struct ExitWatch {
    news: Receiver<RawExit>,
    exit: Option<RawExit>,
    /// The tracing thread ends once the sender is dropped, and the kernel then detaches it.
    tracer: Option<(Sender<()>, HostPid)>,
}

impl ExitWatch {
    /// `None` if ptrace is denied or taken. The process must have one thread.
    pub fn start(process: HostPid) -> Option<Self> {
        let ((send_exit, news), (keep, is_kept), (send_id, id)) = (channel(), channel(), channel());
        let trace = move || {
            if can_trace() && Tracee(process).seize(Follow::Threads).is_ok() {
                let _ = send_id.send(HostPid::new(rustix::thread::gettid().as_raw_pid() as u32));
                if follow(process, &is_kept).is_some_and(|exit| send_exit.send(exit).is_ok()) {
                    let _ = is_kept.recv();
                }
            }
        };
        std::thread::Builder::new().spawn(trace).ok()?;
        Some(Self { news, exit: None, tracer: Some((keep, id.recv().ok()?)) })
    }

    pub fn has_exited(&mut self) -> bool {
        self.exit = self.take_exit();
        self.exit.is_some()
    }

    /// The process stays held until the watch is dropped.
    pub fn take_exit(&mut self) -> Option<RawExit> {
        self.exit.take().or_else(|| self.news.try_recv().ok())
    }
}

impl Drop for ExitWatch {
    /// A thread can be joined before the kernel has detached its tracees, so this waits for its id to go.
    fn drop(&mut self) {
        if let Some((keep, tracer)) = self.tracer.take() {
            drop(keep);
            let deadline = Instant::now() + END_TIMEOUT;
            while tracer.exists() && Instant::now() < deadline {
                std::thread::sleep(MIN_PAUSE);
            }
        }
    }
}

/// Lets a process run until it exits, or gives `None` if it ends in another way.
fn follow(process: HostPid, is_kept: &Receiver<()>) -> Option<RawExit> {
    let (mut held, mut deadline, mut pause) = (Vec::<(HostPid, Thread)>::new(), None, MIN_PAUSE);
    let running = || process.threads().into_iter().filter(|thread| thread.is_running());
    loop {
        while let Some((tracee, stop)) = ptrace::next_stop() {
            pause = MIN_PAUSE;
            match stop {
                Stop::Exec => {
                    tracee.detach();
                    return None;
                }
                // `clone` can also make a process that is followed.
                Stop::Ready if !process.threads().contains(&tracee.0) => tracee.detach(),
                Stop::Exiting => match arch::stopped_thread(tracee) {
                    Some(thread)
                        if thread.activity != EXIT || running().all(|it| it == tracee.0) =>
                    {
                        held.push((tracee.0, thread))
                    }
                    _ => tracee.detach(),
                },
                // A signal that is ignored wakes a thread only if that is traced.
                Stop::Signal(_) => {
                    tracee.restart_interrupted_call();
                    tracee.resume(stop, false);
                }
                _ => tracee.resume(stop, false),
            }
        }
        if !held.is_empty() {
            let caller = held.iter().position(|(_, it)| [EXIT, EXIT_GROUP].contains(&it.activity));
            if running().all(|thread| held.iter().any(|it| it.0 == thread)) {
                let (caller, exiting) = &mut held[caller?];
                exiting.activity = Activity::Exiting { is_in_handler: false };
                return Some(RawExit {
                    caller: *caller,
                    threads: held.into_iter().map(|it| it.1).collect(),
                });
            } else if caller.is_none()
                && (running().any(HostPid::is_in_exec)
                    || Instant::now() > *deadline.get_or_insert(Instant::now() + END_TIMEOUT))
            {
                return None;
            }
        }
        (is_kept.recv_timeout(pause) == Err(RecvTimeoutError::Timeout)).then_some(())?;
        pause = MAX_PAUSE.min(2 * pause);
    }
}
