//! Making calls in a stopped thread, so that it gets back to its own work even if this process dies.
//!
//! Its state goes into a signal frame on its stack, and each call returns to libc's `rt_sigreturn`.
//! Whatever must be undone is another frame, which makes a call and returns into the one before it.
//! Each change of the registers leaves the thread about to run through all of them. As long as this
//! process lives, it catches the thread before it does. No code is written.

use std::io;

use processes::ptrace::arch::{RED_ZONE, Registers};
use processes::ptrace::{Stop, SyscallStop};

use crate::arch::{self, Call};
use crate::glibc;
use crate::safe_point::Stopped;
use crate::target::Target;

/// The thread's own stack may be small, so the calls get another. Its top has their arguments.
const STACK_BYTES: u64 = 512 << 10;
const DATA_BYTES: u64 = 64 << 10;
/// A fault with its signal blocked would erase the program's handler.
const UNBLOCKED: [i32; 7] = [
    libc::SIGSEGV,
    libc::SIGBUS,
    libc::SIGILL,
    libc::SIGFPE,
    libc::SIGTRAP,
    libc::SIGSYS,
    glibc::SETXID_SIGNAL,
];
/// The thread sends this to itself at the end of a long call. With no tracer it does nothing.
const WAKING_SIGNAL: i32 = libc::SIGURG;

fn bit(signal: i32) -> u64 {
    1 << (signal - 1)
}

struct Frame {
    address: u64,
    /// `None` for the one that has the thread's own state.
    undo: Option<Call>,
}

pub struct Borrowed<'a> {
    target: &'a Target,
    thread: Stopped,
    own_mask: u64,
    extended_state: Vec<u8>,
    frames: Vec<Frame>,
    /// Where the next frame ends, and the room for arguments that is left.
    top: u64,
    data: std::ops::Range<u64>,
    may_signal: bool,
    /// Whether the registers have been changed.
    is_away: bool,
}

fn lost() -> io::Error {
    io::Error::other("the thread has ended")
}

impl<'a> Borrowed<'a> {
    pub fn new(target: &'a Target, thread: Stopped, may_signal: bool) -> io::Result<Self> {
        let (tracee, own) = (thread.tracee, thread.registers);
        let mut borrowed = Self {
            target,
            own_mask: tracee.signal_mask().ok_or_else(lost)?,
            extended_state: tracee.extended_state()?,
            thread,
            frames: Vec::new(),
            top: own.stack_pointer() - RED_ZONE,
            data: 0..0,
            // A real `rt_sigreturn` would make a sleep fail.
            may_signal: may_signal && !arch::has_restart_block(&own),
            is_away: false,
        };
        let resumed = arch::interrupted_call(&own).map_or(own, |(number, _)| {
            let code = target.memory.read(own.instruction_pointer() - 7, 7);
            let first = code
                .filter(|_| number == libc::SYS_restart_syscall)
                .and_then(|it| arch::loaded_number(&it));
            arch::restarting(own, first.unwrap_or(number))
        });
        let address =
            borrowed.write_frame(&resumed, Some(&borrowed.extended_state), borrowed.own_mask)?;
        borrowed.push(Frame { address, undo: None })?;
        tracee.set_signal_mask(borrowed.mask())?;

        let flags = (libc::MAP_PRIVATE | libc::MAP_ANONYMOUS) as u64;
        let access = (libc::PROT_READ | libc::PROT_WRITE) as u64;
        let stack =
            borrowed.system_call(libc::SYS_mmap, &[0, STACK_BYTES, access, flags, u64::MAX])?;
        borrowed.undo_later(borrowed.system(libc::SYS_munmap, &[stack, STACK_BYTES]))?;
        borrowed.data = stack + STACK_BYTES - DATA_BYTES..stack + STACK_BYTES;
        borrowed.top = borrowed.data.start;
        // A call runs below the latest frame, so this one leads to the new stack.
        borrowed.preserve(target.libc.errno, size_of::<i32>())?;
        Ok(borrowed)
    }

    pub fn id(&self) -> u32 {
        self.thread.status.namespace_pid.get()
    }

    pub fn host_id(&self) -> processes::HostPid {
        self.thread.tracee.0
    }

    /// The address of one of its thread-local variables.
    pub fn variable(&self, offset: u64) -> u64 {
        self.thread.registers.thread_pointer().wrapping_add(offset)
    }

    /// Has such a variable get its present value back at the end.
    pub fn preserve(&mut self, offset: u64, length: usize) -> io::Result<()> {
        let address = self.variable(offset);
        let mut value = self.target.memory.read(address, length).ok_or_else(lost)?;
        // `swab` exchanges each two bytes.
        value.chunks_mut(2).for_each(<[u8]>::reverse);
        let copy = self.put(&value)?;
        self.undo_later(function(self.target.libc.swab, &[copy, address, length as u64]))
    }

    /// Copies an argument into its memory.
    pub fn put(&mut self, bytes: &[u8]) -> io::Result<u64> {
        let address = self.data.start;
        self.data.start += bytes.len().next_multiple_of(16) as u64;
        if self.data.start > self.data.end {
            return Err(io::Error::other("the arguments are too long"));
        }
        self.target.memory.write(address, bytes).map(|()| address)
    }

    pub fn system(&self, number: i64, arguments: &[u64]) -> Call {
        Call { number, ..function(self.target.libc.system_call, arguments) }
    }

    /// Has a call made before the thread goes back, and before those that were noted earlier.
    pub fn undo_later(&mut self, undo: Call) -> io::Result<()> {
        let registers = arch::calling(self.thread.registers, undo, self.latest());
        let address = self.write_frame(&registers, None, self.mask())?;
        self.push(Frame { address, undo: Some(undo) })
    }

    /// Makes the call that was noted last.
    pub fn undo(&mut self) -> io::Result<()> {
        match self.frames.pop_if(|frame| frame.undo.is_some()).and_then(|frame| frame.undo) {
            Some(call) if call.address == self.target.libc.system_call => {
                self.step_through(call).map(drop)
            }
            Some(call) => self.call(call),
            None => Ok(()),
        }
    }

    pub fn system_call(&mut self, number: i64, arguments: &[u64]) -> io::Result<u64> {
        self.step_through(self.system(number, arguments))?.map_err(io::Error::from_raw_os_error)
    }

    fn step_through(&mut self, call: Call) -> io::Result<Result<u64, i32>> {
        self.begin(call, self.latest())?;
        self.until_exit(false)
    }

    /// Calls a function, and stops the thread at each of its system calls. Its result is lost.
    pub fn call(&mut self, call: Call) -> io::Result<()> {
        let (tracee, frame) = (self.thread.tracee, self.latest());
        self.begin(call, frame)?;
        self.run(true, |stop| {
            let is_at_frame = || {
                tracee
                    .registers()
                    .is_some_and(|it| it.stack_pointer() == arch::stack_pointer_at_return(frame))
            };
            let Stop::Syscall = stop else { return None };
            let SyscallStop::Entry(entry) = tracee.syscall_stop()? else { return None };
            (entry.number == libc::SYS_rt_sigreturn as u64 && is_at_frame()).then_some(())
        })?;
        // A filter may kill for a call that is skipped, so it becomes a harmless one.
        self.park(libc::SYS_getpid)?;
        self.until_exit(true).map(drop)
    }

    /// The same with only one stop, if that can be done. On a busy host each can take a time slice.
    pub fn long_call(&mut self, call: Call) -> io::Result<()> {
        if !self.may_signal {
            return self.call(call);
        }
        let (tracee, frame) = (self.thread.tracee, self.latest());
        let process = self.target.pid.namespace_pid().ok_or_else(lost)?.get();
        let wake = self
            .system(libc::SYS_tgkill, &[process.into(), self.id().into(), WAKING_SIGNAL as u64]);
        let registers = arch::calling(self.thread.registers, wake, frame);
        self.begin(call, self.write_frame(&registers, None, self.mask() & !bit(WAKING_SIGNAL))?)?;
        self.run(false, |stop| {
            let Stop::Signal(WAKING_SIGNAL) = stop else { return None };
            let now = tracee.registers()?;
            (now.stack_pointer() == frame
                && now.instruction_pointer() == wake.address + arch::SYSCALL_BYTES)
                .then_some(())
        })?;
        tracee.set_signal_mask(self.mask())
    }

    /// Undoes all, and gives the thread its own state back. The kernel then starts its call again.
    fn give_back(&mut self) -> io::Result<()> {
        while self.frames.len() > 1 {
            self.undo()?;
        }
        let tracee = self.thread.tracee;
        tracee.set_extended_state(&mut self.extended_state)?;
        tracee.set_signal_mask(self.own_mask)?;
        tracee.set_registers(&self.thread.registers)
    }

    fn mask(&self) -> u64 {
        self.own_mask | !UNBLOCKED.into_iter().map(bit).sum::<u64>()
    }

    fn latest(&self) -> u64 {
        self.frames.last().map_or(0, |frame| frame.address)
    }

    fn write_frame(
        &self,
        registers: &Registers,
        extended: Option<&[u8]>,
        mask: u64,
    ) -> io::Result<u64> {
        let (address, bytes) =
            arch::signal_frame(self.top, registers, extended, mask, self.target.libc.signal_return);
        self.target.memory.write(address, &bytes).map(|()| address)
    }

    fn push(&mut self, frame: Frame) -> io::Result<()> {
        self.top = frame.address;
        self.frames.push(frame);
        self.is_away = true;
        self.park(-1)
    }

    /// Leaves the thread about to take the latest frame.
    fn park(&self, instead: i64) -> io::Result<()> {
        let (own, code) = (self.thread.registers, self.target.libc.signal_return);
        self.thread.tracee.set_registers(&arch::returning(own, code, self.latest(), instead))
    }

    fn begin(&self, call: Call, frame: u64) -> io::Result<()> {
        self.thread.tracee.set_registers(&arch::calling(self.thread.registers, call, frame))
    }

    /// A handler that comes between makes its calls on another part of the stack. Its `rt_sigreturn`
    /// ends on this part, so a call is told by where it begins.
    fn until_exit(&self, has_entered: bool) -> io::Result<Result<u64, i32>> {
        let (tracee, mut is_own) = (self.thread.tracee, has_entered);
        let stack_pointer = || tracee.registers().map(|it| it.stack_pointer());
        let own = stack_pointer();
        self.run(true, |stop| match (stop, tracee.syscall_stop()?) {
            (Stop::Syscall, SyscallStop::Entry(_)) => {
                is_own = stack_pointer() == own;
                None
            }
            (Stop::Syscall, SyscallStop::Exit(result)) if is_own && !is_restart(result) => {
                Some(result)
            }
            _ => None,
        })
    }

    /// Lets the thread run until `is_end` gives something. Any other signal is the program's.
    fn run<T>(&self, steps: bool, mut is_end: impl FnMut(Stop) -> Option<T>) -> io::Result<T> {
        let mut stop = Stop::Ready;
        loop {
            self.thread.tracee.resume(stop, steps);
            stop = self.thread.tracee.wait()?;
            match (stop, is_end(stop)) {
                (Stop::Gone(_), _) => return Err(lost()),
                (_, Some(result)) => return Ok(result),
                (_, None) => {}
            }
        }
    }
}

fn is_restart(result: Result<u64, i32>) -> bool {
    result.is_err_and(|error| arch::RESTARTS.contains(&-i64::from(error)))
}

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        // If this fails, the thread has ended, or finds its own way back.
        if self.is_away {
            let _ = self.give_back();
        }
    }
}

/// A function can take up to three arguments, which are passed as a system call's are.
pub fn function(address: u64, given: &[u64]) -> Call {
    Call {
        address,
        number: 0,
        arguments: std::array::from_fn(|at| given.get(at).copied().unwrap_or(0)),
    }
}
