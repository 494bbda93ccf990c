//! ptrace and wait, with types.
//!
//! A stopped thread can be killed at any moment, so every request may fail. Its death is then
//! the next thing that [`wait`] reports of it. Only the thread that seized a tracee can make
//! requests of it.

#[cfg(target_arch = "x86_64")]
#[path = "x86_64.rs"]
pub mod arch;

use std::io;
use std::mem::MaybeUninit;
use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use libc::{c_int, c_uint};

use crate::HostPid;

/// A thread that this process traces.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Tracee(pub HostPid);

/// What a tracee reports besides signals.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Follow {
    /// Nothing.
    Nothing,
    /// Each exec and exit. Its new threads are traced too.
    Threads,
    /// Each clone, exec and exit. Its new threads and children are traced too.
    Tree,
    /// As `Tree`, and each `SECCOMP_RET_TRACE`. Without a tracer such calls fail with `ENOSYS`,
    /// which no program expects, so the tracees are killed if the tracer dies.
    TreeAndSeccomp,
}

/// Why a thread has stopped, or that it has ended.
#[derive(Clone, Copy, Debug)]
pub enum Stop {
    /// It enters or leaves a system call.
    Syscall,
    /// It has made a thread or a process.
    Cloned,
    Exec,
    /// It is about to end, and still has its memory.
    Exiting,
    /// This signal is about to be delivered.
    Signal(c_int),
    /// Job control has stopped its process.
    Suspended,
    /// It is new, was continued or was interrupted.
    Ready,
    Gone(ExitStatus),
}

/// A system call that is about to be made.
#[derive(Clone, Copy)]
pub struct SyscallEntry {
    /// An `AUDIT_ARCH_` value.
    pub arch: u32,
    pub number: u64,
    pub args: [u64; 6],
    /// The address after the calling instruction.
    pub next_instruction: u64,
    /// The `SECCOMP_RET_DATA` of the filter that stopped it, if one did.
    pub seccomp_data: Option<u32>,
}

pub enum SyscallStop {
    Entry(SyscallEntry),
    /// The result, or the `errno`.
    Exit(Result<u64, i32>),
}

/// The kernel's `ptrace_syscall_info`, with its union as words.
#[repr(C)]
struct SyscallInfo {
    op: u8,
    arch: u32,
    instruction_pointer: u64,
    stack_pointer: u64,
    number_or_result: u64,
    args_or_is_error: [u64; 6],
    seccomp_data: u32,
}

/// If `/proc` is an outer pid namespace's, ptrace would take its ids for unrelated threads.
pub fn can_trace() -> bool {
    HostPid::caller().is_some_and(|caller| caller.get() == std::process::id())
}

/// Waits for any tracee or child. Gives `None` once there is none.
pub fn wait() -> Option<(Tracee, Stop)> {
    wait_for(-1).ok()
}

fn wait_for(which: libc::pid_t) -> io::Result<(Tracee, Stop)> {
    let mut status = 0;
    loop {
        // SAFETY: `status` is valid for the write.
        match u32::try_from(unsafe { libc::waitpid(which, &raw mut status, libc::__WALL) }) {
            Ok(tid) => return Ok((Tracee(HostPid::new(tid)), stop_of(status))),
            Err(_) if io::Error::last_os_error().kind() == io::ErrorKind::Interrupted => {}
            Err(_) => return Err(io::Error::last_os_error()),
        }
    }
}

/// The next stop of a tracee of the calling thread's, if there is one. No exit status is consumed.
pub fn next_stop() -> Option<(Tracee, Stop)> {
    let options = libc::WSTOPPED | libc::WNOHANG | libc::__WALL | libc::__WNOTHREAD;
    // SAFETY: `siginfo_t` is plain data, which the call fills in for a child or leaves zeroed.
    let (tid, cause) = unsafe {
        let mut info = MaybeUninit::<libc::siginfo_t>::zeroed().assume_init();
        libc::waitid(libc::P_ALL, 0, &raw mut info, options);
        (info.si_pid(), info.si_status())
    };
    (tid > 0).then(|| (Tracee(HostPid::new(tid as u32)), stop_of(libc::W_STOPCODE(cause))))
}

fn stop_of(status: c_int) -> Stop {
    match (status >> 16, libc::WSTOPSIG(status)) {
        _ if !libc::WIFSTOPPED(status) => Stop::Gone(ExitStatus::from_raw(status)),
        (0, signal) if signal != libc::SIGTRAP | 0x80 => Stop::Signal(signal),
        (0 | libc::PTRACE_EVENT_SECCOMP, _) => Stop::Syscall,
        (libc::PTRACE_EVENT_EXEC, _) => Stop::Exec,
        (libc::PTRACE_EVENT_EXIT, _) => Stop::Exiting,
        (libc::PTRACE_EVENT_STOP, libc::SIGTRAP) => Stop::Ready,
        (libc::PTRACE_EVENT_STOP, _) => Stop::Suspended,
        _ => Stop::Cloned,
    }
}

impl Tracee {
    /// # Safety
    /// If the request writes through `data`, that must be valid for the write.
    unsafe fn request(self, request: c_uint, address: u64, data: u64) -> io::Result<()> {
        // SAFETY: the contracts are the same.
        unsafe { self.count(request, address, data) }.map(drop)
    }

    /// The same, for a request that gives a number.
    unsafe fn count(self, request: c_uint, address: u64, data: u64) -> io::Result<usize> {
        let (request, tid) = (u64::from(request), u64::from(self.0.get()));
        // SAFETY: `address` is a size, an offset or an address in the tracee, so the kernel can
        // write to this process only through `data`, which the contract makes valid.
        match unsafe { libc::syscall(libc::SYS_ptrace, request, tid, address, data) } {
            -1 => Err(io::Error::last_os_error()),
            count => Ok(count as usize),
        }
    }

    /// # Safety
    /// The request must write no more than a `T`, and every bit pattern must be a valid `T`.
    unsafe fn fetch<T>(self, request: c_uint, address: u64) -> Option<T> {
        let mut value = MaybeUninit::<T>::zeroed();
        // SAFETY: `value` has room for a `T`. It starts zeroed, so a shorter write also leaves
        // every byte initialised.
        unsafe {
            self.request(request, address, value.as_mut_ptr() as u64).ok()?;
            Some(value.assume_init())
        }
    }

    /// Begins to trace it, without stopping it.
    pub fn seize(self, follow: Follow) -> io::Result<()> {
        let tree = libc::PTRACE_O_TRACESYSGOOD
            | libc::PTRACE_O_TRACECLONE
            | libc::PTRACE_O_TRACEFORK
            | libc::PTRACE_O_TRACEVFORK
            | libc::PTRACE_O_TRACEEXEC
            | libc::PTRACE_O_TRACEEXIT;
        let options = match follow {
            Follow::Nothing => libc::PTRACE_O_TRACESYSGOOD,
            Follow::Threads => tree & !(libc::PTRACE_O_TRACEFORK | libc::PTRACE_O_TRACEVFORK),
            Follow::Tree => tree,
            Follow::TreeAndSeccomp => tree | libc::PTRACE_O_TRACESECCOMP | libc::PTRACE_O_EXITKILL,
        };
        // SAFETY: `PTRACE_SEIZE` takes `data` as flags.
        unsafe { self.request(libc::PTRACE_SEIZE, 0, options as u64) }
    }

    /// Asks it to stop. [`Self::registers`] succeeds once it has. Polling so, unlike [`wait`],
    /// cannot consume the exit status of a child.
    pub fn interrupt(self) -> io::Result<()> {
        // SAFETY: `PTRACE_INTERRUPT` ignores `data`.
        unsafe { self.request(libc::PTRACE_INTERRUPT, 0, 0) }
    }

    /// Lets a stopped thread go on untraced, with the signal that it was about to take.
    pub fn detach(self) {
        // SAFETY: `PTRACE_GETSIGINFO` writes one `siginfo_t`, which is plain data.
        let cause: Option<libc::siginfo_t> = unsafe { self.fetch(libc::PTRACE_GETSIGINFO, 0) };
        let pending = cause.filter(|cause| cause.si_code >> 8 != libc::PTRACE_EVENT_STOP);
        let signal = pending.map_or(0, |cause| cause.si_signo);
        // SAFETY: `PTRACE_DETACH` takes `data` as a signal number.
        let _ = unsafe { self.request(libc::PTRACE_DETACH, 0, signal as u64) };
    }

    /// Lets a stopped thread go on untraced, with no signal.
    pub fn release(self) {
        // SAFETY: `PTRACE_DETACH` takes `data` as a signal number.
        let _ = unsafe { self.request(libc::PTRACE_DETACH, 0, 0) };
    }

    /// Waits for its next stop. It must not be a child of this process, whose status this would consume.
    pub fn wait(self) -> io::Result<Stop> {
        wait_for(self.0.get().cast_signed()).map(|(_, stop)| stop)
    }

    /// The signals that it blocks, apart from the mask that a call such as `ppoll` has put in force.
    pub fn signal_mask(self) -> Option<u64> {
        // SAFETY: `PTRACE_GETSIGMASK` writes as many bytes as it is told.
        unsafe { self.fetch(libc::PTRACE_GETSIGMASK, size_of::<u64>() as u64) }
    }

    pub fn set_signal_mask(self, mask: u64) -> io::Result<()> {
        // SAFETY: `PTRACE_SETSIGMASK` only reads through `data`.
        unsafe {
            self.request(libc::PTRACE_SETSIGMASK, size_of::<u64>() as u64, &raw const mask as u64)
        }
    }

    /// The programs of its seccomp filters. That takes `CAP_SYS_ADMIN`, and a caller with no filter.
    pub fn filters(self) -> io::Result<Vec<Vec<libc::sock_filter>>> {
        const PTRACE_SECCOMP_GET_FILTER: c_uint = 0x420c;
        let mut all = Vec::new();
        loop {
            let empty = libc::sock_filter { code: 0, jt: 0, jf: 0, k: 0 };
            let (mut code, index) = (vec![empty; libc::BPF_MAXINSNS as usize], all.len() as u64);
            // SAFETY: the kernel writes one filter, and none is longer than the buffer.
            match unsafe { self.count(PTRACE_SECCOMP_GET_FILTER, index, code.as_mut_ptr() as u64) }
            {
                Ok(length) => code.truncate(length),
                Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(all),
                Err(error) => return Err(error),
            }
            all.push(code);
        }
    }

    /// Whether it may be inside a restartable sequence, which the kernel aborts only if it resumes there.
    pub fn is_in_restartable_sequence(self) -> bool {
        const PTRACE_GET_RSEQ_CONFIGURATION: c_uint = 0x420f;
        // SAFETY: the kernel writes at most the 24 bytes that it is told. They begin with an address.
        let area: Option<[u64; 3]> = unsafe { self.fetch(PTRACE_GET_RSEQ_CONFIGURATION, 24) };
        let inside = |area: u64| {
            let sequence = self.peek(area.checked_add(8)?).filter(|&it| it != 0)?;
            let (start, length) =
                (self.peek(sequence.checked_add(8)?)?, self.peek(sequence.checked_add(16)?)?);
            Some(self.registers()?.instruction_pointer().wrapping_sub(start) < length)
        };
        area.and_then(|[area, ..]| inside(area)) == Some(true)
    }

    /// Lets it go on from `stop` as it would untraced. With `until_syscall` it stops at the next
    /// entry to or exit from a system call.
    pub fn resume(self, stop: Stop, until_syscall: bool) {
        let run = if until_syscall { libc::PTRACE_SYSCALL } else { libc::PTRACE_CONT };
        let (request, signal) = match stop {
            Stop::Gone(_) => return,
            Stop::Suspended => (libc::PTRACE_LISTEN, 0),
            Stop::Signal(signal) => (run, signal),
            _ => (run, 0),
        };
        // SAFETY: these three requests take `data` as a signal number.
        let _ = unsafe { self.request(request, 0, signal as u64) };
    }

    /// Where it is in a system call.
    pub fn syscall_stop(self) -> Option<SyscallStop> {
        let size = size_of::<SyscallInfo>() as u64;
        // SAFETY: the kernel writes at most `size` bytes, and the fields are integers.
        let info: SyscallInfo = unsafe { self.fetch(libc::PTRACE_GET_SYSCALL_INFO, size) }?;
        let (first, rest) = (info.number_or_result, info.args_or_is_error);
        Some(match info.op {
            libc::PTRACE_SYSCALL_INFO_NONE => return None,
            libc::PTRACE_SYSCALL_INFO_EXIT if rest[0] as u8 == 0 => SyscallStop::Exit(Ok(first)),
            libc::PTRACE_SYSCALL_INFO_EXIT => SyscallStop::Exit(Err(first.wrapping_neg() as i32)),
            op => SyscallStop::Entry(SyscallEntry {
                arch: info.arch,
                number: first,
                args: rest,
                next_instruction: info.instruction_pointer,
                seccomp_data: (op == libc::PTRACE_SYSCALL_INFO_SECCOMP)
                    .then_some(info.seccomp_data),
            }),
        })
    }

    /// At [`Stop::Cloned`] the new thread, and at [`Stop::Exec`] the id that this one had before.
    pub fn event_pid(self) -> Option<HostPid> {
        // SAFETY: `PTRACE_GETEVENTMSG` writes one word.
        let message: u64 = unsafe { self.fetch(libc::PTRACE_GETEVENTMSG, 0) }?;
        Some(HostPid::new(message as u32))
    }

    /// A word of its memory.
    pub fn peek(self, address: u64) -> Option<u64> {
        // SAFETY: the system call, unlike its wrapper in libc, writes one word through `data`.
        unsafe { self.fetch(libc::PTRACE_PEEKDATA, address) }
    }
}
