//! Running a command with the caller's streams and signals, and ending as it did.

use std::io;
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::process::{CommandExt, ExitStatusExt};
use std::process::{self, Command, ExitCode, ExitStatus};
use std::ptr::null_mut;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use libc::{c_int, sigset_t};
use rustix::event::{PollFd, PollFlags};
use rustix::process::{Pid, Resource, Rlimit, WaitId, WaitIdOptions, setrlimit, waitid};

use crate::signals::{Signals, signal_set};

/// The signals that are passed on. Job control reaches the whole process group by itself.
const RELAYED: [c_int; 8] = [
    libc::SIGHUP,
    libc::SIGINT,
    libc::SIGQUIT,
    libc::SIGTERM,
    libc::SIGUSR1,
    libc::SIGUSR2,
    libc::SIGALRM,
    libc::SIGWINCH,
];
/// Signals whose disposition this process changes for itself.
const CHANGED: [c_int; 2] = [libc::SIGPIPE, libc::SIGCHLD];

/// A bit for each of the standard descriptors that was closed when this process started.
static CLOSED_AT_START: AtomicU8 = AtomicU8::new(0);
/// A bit for each of [`CHANGED`] that was ignored when this process started.
static IGNORED_AT_START: AtomicU8 = AtomicU8::new(0);

/// Runs before Rust's runtime, which ignores SIGPIPE and opens any closed standard descriptor.
#[used]
#[unsafe(link_section = ".init_array")]
static SAVE_START_STATE: extern "C" fn() = {
    extern "C" fn save_start_state() {
        // SAFETY: `F_GETFD` and `sigaction` with no new action change nothing, and `action` is read only if the kernel wrote it.
        unsafe {
            for fd in (0..3).filter(|&fd| libc::fcntl(fd, libc::F_GETFD) < 0) {
                CLOSED_AT_START.fetch_or(1 << fd, Relaxed);
            }
            for (bit, signal) in CHANGED.into_iter().enumerate() {
                let mut action = MaybeUninit::<libc::sigaction>::uninit();
                let ignored = libc::sigaction(signal, null_mut(), action.as_mut_ptr()) == 0
                    && action.assume_init().sa_sigaction == libc::SIG_IGN;
                IGNORED_AT_START.fetch_or(u8::from(ignored) << bit, Relaxed);
            }
        }
    }
    save_start_state
};

/// Gives the command the closed descriptors, ignored signals and mask that this process began with.
fn restore_on_exec(command: &mut Command, mask: Option<sigset_t>) {
    let restore = move || {
        // SAFETY: these calls are async-signal-safe, and nothing runs after them but exec.
        unsafe {
            for fd in (0..3).filter(|fd| CLOSED_AT_START.load(Relaxed) >> fd & 1 != 0) {
                libc::fcntl(fd, libc::F_SETFD, libc::FD_CLOEXEC);
            }
            for (bit, signal) in CHANGED.into_iter().enumerate() {
                let ignored = IGNORED_AT_START.load(Relaxed) >> bit & 1 != 0;
                libc::signal(signal, if ignored { libc::SIG_IGN } else { libc::SIG_DFL });
            }
            if let Some(mask) = &mask {
                libc::sigprocmask(libc::SIG_SETMASK, mask, null_mut());
            }
        }
        Ok(())
    };
    // SAFETY: the closure is async-signal-safe.
    unsafe { command.pre_exec(restore) };
}

/// A command could not be started.
#[derive(Debug, thiserror::Error)]
#[error("cannot run {program}: {}", self.reason())]
pub struct StartError {
    program: String,
    exists: bool,
    cause: io::Error,
}

impl StartError {
    fn new(command: &Command, cause: io::Error) -> Self {
        let program = command.get_program();
        let exists = crate::inspect::search_path(program).is_some();
        Self { program: program.display().to_string(), exists, cause }
    }

    fn reason(&self) -> String {
        match self.cause.kind() {
            io::ErrorKind::NotFound if self.exists => {
                "its interpreter or loader is not found".into()
            }
            io::ErrorKind::NotFound => "command not found".into(),
            _ => self.cause.to_string(),
        }
    }

    /// The status that a shell would give: 127 if there is no such command, else 126.
    pub fn status(&self) -> u8 {
        if self.cause.kind() == io::ErrorKind::NotFound { 127 } else { 126 }
    }
}

/// Replaces this process by the command. Returns only if that fails.
pub fn exec(command: &mut Command) -> StartError {
    restore_on_exec(command, None);
    let cause = command.exec();
    StartError::new(command, cause)
}

/// A running command, to which this process's signals are passed on.
///
/// It blocks those signals in the calling thread for good, so start it before any other thread.
pub struct Child {
    process: process::Child,
    signals: Signals,
}

impl Child {
    pub fn start(command: &mut Command) -> Result<Self, StartError> {
        // If SIGCHLD were ignored, the kernel would discard the command's status.
        // SAFETY: `SIG_DFL` installs no handler.
        unsafe { libc::signal(libc::SIGCHLD, libc::SIG_DFL) };
        let watched = RELAYED.into_iter().chain([libc::SIGCHLD]);
        let signals = Signals::new(watched).map_err(|cause| StartError::new(command, cause))?;
        restore_on_exec(command, Some(signals.before));
        let process = command.spawn().map_err(|cause| StartError::new(command, cause))?;
        Ok(Self { process, signals })
    }

    pub fn pid(&self) -> u32 {
        self.process.id()
    }

    /// A descriptor that is readable when [`Self::poll`] has something to do.
    pub fn fd(&self) -> BorrowedFd<'_> {
        self.signals.as_fd()
    }

    /// Passes pending signals on, and tells how the command ended, if it has.
    pub fn poll(&mut self) -> io::Result<Option<Ending>> {
        if let Some(status) = self.try_wait()? {
            return Ok(Some(Ending(status)));
        }
        while let Some([signal, code]) = self.signals.take() {
            // The terminal (`SI_KERNEL`) signals the whole process group, the command included.
            if signal != libc::SIGCHLD && code != libc::SI_KERNEL {
                // SAFETY: the child has not been reaped, so the pid is still its own.
                unsafe { libc::kill(self.pid().cast_signed(), signal) };
            }
        }
        Ok(self.try_wait()?.map(Ending))
    }

    /// While a thread of this process traces the command, a wait would take its stops too.
    fn try_wait(&mut self) -> io::Result<Option<ExitStatus>> {
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        match waitid(WaitId::Pid(Pid::from_child(&self.process)), peek) {
            Ok(None) => Ok(None),
            Ok(Some(status)) if status.trapped() || status.stopped() => Ok(None),
            _ => self.process.try_wait(),
        }
    }

    /// Passes signals on until the command ends.
    pub fn wait(mut self) -> io::Result<Ending> {
        loop {
            if let Some(ending) = self.poll()? {
                return Ok(ending);
            }
            let mut signals = [PollFd::new(&self.signals, PollFlags::IN)];
            rustix::io::retry_on_intr(|| rustix::event::poll(&mut signals, None))?;
        }
    }
}

/// How a command ended.
#[derive(Clone, Copy, Debug)]
pub struct Ending(pub ExitStatus);

impl Ending {
    /// Ends this process as the command ended: by the same signal, or with the code to return.
    pub fn exit_like_child(self) -> ExitCode {
        let Some(signal) = self.0.signal() else {
            return ExitCode::from(self.0.code().unwrap_or(1) as u8);
        };
        // This process's core would be of no use, and could overwrite the command's.
        let _ = setrlimit(Resource::Core, Rlimit { current: Some(0), maximum: Some(0) });
        let _ =
            rustix::process::set_dumpable_behavior(rustix::process::DumpableBehavior::NotDumpable);
        // SAFETY: the set is valid, and the process is meant to die here.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::pthread_sigmask(libc::SIG_UNBLOCK, &signal_set([signal]), null_mut());
            libc::raise(signal);
        }
        ExitCode::from(128 + signal as u8)
    }
}
