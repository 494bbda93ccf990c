//! Stopping one thread where it may call `dlopen`.
//!
//! That takes the locks of the allocator and of the loader, so the thread must not be inside either,
//! nor in a signal handler that may have interrupted them, nor called back by libc.

use std::collections::HashMap;
use std::io::ErrorKind;
use std::time::{Duration, Instant};

use processes::ptrace::arch::{RED_ZONE, Registers};
use processes::ptrace::{Follow, Stop, Tracee};
use processes::{BlockedCall, HostPid, Mapping, Status};
use unwinder::Step;

use crate::deadline::Deadline;
use crate::memory::words_of;
use crate::objects::Role;
use crate::target::{Target, check_thread};
use crate::{Refusal, arch, glibc};

/// What the first frames take of a thread's own stack.
const STACK_BYTES: u64 = 16 << 10;
const MAX_FRAMES: usize = 4096;
/// How much of a stack that cannot be unwound is searched for a signal's frame.
const MAX_SEARCHED_BYTES: u64 = 1 << 20;
/// The pause between rounds varies up to this, so that it cannot keep step with a program's loop.
const MAX_PAUSE_MICROSECONDS: u32 = 700;
/// A stop ends these early if they have moved some bytes, and a program may not expect that.
const TRANSFERS: [i64; 9] = [
    libc::SYS_write,
    libc::SYS_writev,
    libc::SYS_sendto,
    libc::SYS_sendmsg,
    libc::SYS_sendmmsg,
    libc::SYS_sendfile,
    libc::SYS_splice,
    libc::SYS_recvmmsg,
    libc::SYS_close,
];

const IN_LIBC: &str = "each was inside libc, the allocator, the loader or a signal handler";
const NO_ROOM: &str = "they run on fibers, or have too little stack left";
const UNSTOPPABLE: &str = "they wait in calls that a stop would cut short, or for a disk";
const BUSY_LOADER: &str = "another thread stays inside dlopen or dlclose";

/// A thread that this one traces and has stopped. It goes on when this is dropped.
pub struct Stopped {
    pub tracee: Tracee,
    pub status: Status,
    pub registers: Registers,
    pub since: Instant,
}

impl Drop for Stopped {
    fn drop(&mut self) {
        self.tracee.release();
    }
}

fn is_cut_short(call: &BlockedCall) -> bool {
    let waits_for_all =
        |at: usize| call.arguments.get(at).is_some_and(|it| it & libc::MSG_WAITALL as u64 != 0);
    match call.number {
        libc::SYS_recvfrom => waits_for_all(3),
        libc::SYS_recvmsg => waits_for_all(2),
        number => TRANSFERS.contains(&number),
    }
}

impl Stopped {
    /// `None` if it has ended, or cannot be stopped just now without a trace.
    pub fn new(thread: HostPid) -> Result<Option<Self>, Refusal> {
        let Some(status) = thread.status() else { return Ok(None) };
        check_thread(&status)?;
        if !"RS".contains(status.state) || thread.blocked_call().as_ref().is_some_and(is_cut_short)
        {
            return Ok(None);
        }
        let (tracee, since) = (Tracee(thread), Instant::now());
        match tracee.seize(Follow::Nothing).and_then(|()| tracee.interrupt()) {
            Err(error) if error.kind() == ErrorKind::PermissionDenied && thread.is_running() => {
                thread.status().as_ref().map_or(Ok(()), check_thread)?;
                return Err(Refusal::NoRight);
            }
            Err(_) => return Ok(None),
            Ok(()) => {}
        }
        let Ok(stop) = tracee.wait() else { return Ok(None) };
        tracee.restart_interrupted_call();
        match (stop, tracee.registers()) {
            (Stop::Ready, Some(registers)) => Ok(Some(Self { tracee, status, registers, since })),
            _ => {
                tracee.detach();
                Ok(None)
            }
        }
    }
}

pub fn pause() {
    let now = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    std::thread::sleep(Duration::from_micros((now.tv_nsec as u32 % MAX_PAUSE_MICROSECONDS).into()));
}

pub struct Search<'a> {
    target: &'a Target,
    deadline: Deadline,
    /// The waits in which threads were found unsafe. Each stop would start a timeout afresh.
    unsafe_waits: HashMap<HostPid, BlockedCall>,
    obstacle: &'static str,
}

impl<'a> Search<'a> {
    pub fn new(target: &'a Target, deadline: Deadline) -> Self {
        // These are on every stack, and no thread should wait while they are read.
        let usual = target.objects.iter().filter(|it| it.is_program || it.role == Role::Libc);
        usual.for_each(|object| _ = object.tables(&target.memory));
        Self { target, deadline, unsafe_waits: HashMap::new(), obstacle: UNSTOPPABLE }
    }

    pub fn note_busy_loader(&mut self) {
        self.obstacle = BUSY_LOADER;
    }

    pub fn next(&mut self) -> Result<Stopped, Refusal> {
        loop {
            if self.deadline.has_passed() {
                return Err(Refusal::NoSafePoint(self.obstacle));
            }
            let live = self.target.pid.live_thread().ok_or(Refusal::Ended)?;
            let maps = live.maps()?;
            let threads = self.target.pid.threads().into_iter();
            let mut threads: Vec<_> = threads.map(|it| (it, it.blocked_call())).collect();
            // One that waits will not be missed.
            threads.sort_by_key(|(_, call)| call.is_none());
            for (thread, call) in threads {
                if call.is_some() && call.as_ref() == self.unsafe_waits.get(&thread) {
                    continue;
                }
                let Some(stopped) = Stopped::new(thread)? else { continue };
                match judge(self.target, &stopped, &maps) {
                    Ok(()) => return Ok(stopped),
                    Err(obstacle) if self.obstacle != BUSY_LOADER => self.obstacle = obstacle,
                    Err(_) => {}
                }
                let stack_pointer = stopped.registers.stack_pointer();
                let is_still = |call: &BlockedCall| {
                    call.stack_pointer == stack_pointer
                        && arch::interrupted_call(&stopped.registers).is_some()
                };
                self.unsafe_waits.extend(call.filter(is_still).map(|call| (thread, call)));
            }
            pause();
        }
    }
}

fn judge(target: &Target, thread: &Stopped, maps: &[Mapping]) -> Result<(), &'static str> {
    let registers = &thread.registers;
    let stack_end = own_stack_end(registers, maps).ok_or(NO_ROOM)?;
    let (roles, rest) = unwind(target, registers);
    let is_libcs = |role: &&Role| matches!(role, Role::Libc | Role::Agent);
    let (inner, mut outer) = roles.split_at(roles.iter().take_while(is_libcs).count());
    match rest {
        None => {
            // `_start` is the program's, or the loader's if that was run as a command.
            if outer.last() != Some(&Role::Libc) {
                outer.split_off_last();
            }
            let starts =
                outer.iter().rev().take(glibc::OUTER_FRAMES).take_while(|&&it| it == Role::Libc);
            outer = &outer[..outer.len() - starts.count()];
        }
        Some(rest) if may_be_in_handler(target, thread, rest..stack_end) => return Err(IN_LIBC),
        Some(_) => {}
    }
    let is_safe = outer.iter().all(|&role| role == Role::Other)
        // The walk must have got out of libc: a signal's frame ends it there.
        && (!outer.is_empty() || rest.is_none())
        && match inner.first() {
            None => !target.has_own_malloc(),
            Some(&role) => role == Role::Libc && is_plain_wait(target, registers, inner),
        }
        && target.libc.loaders_user(&target.memory) != Some(thread.status.namespace_pid.get())
        && !thread.tracee.is_in_restartable_sequence();
    is_safe.then_some(()).ok_or(IN_LIBC)
}

/// Where the stack that the thread began on ends, if it runs there and has room. Nothing tells the
/// bounds of a fiber's. libc puts a thread's control block at the top of its stack.
fn own_stack_end(registers: &Registers, maps: &[Mapping]) -> Option<u64> {
    let (sp, block) = (registers.stack_pointer(), registers.thread_pointer());
    let mapping = maps.iter().find(|it| it.span.contains(&sp) && it.is_writable())?;
    if mapping.name == b"[stack]" {
        return Some(mapping.span.end);
    }
    let has_room = sp - mapping.span.start >= STACK_BYTES + RED_ZONE;
    (has_room && (sp..mapping.span.end).contains(&block)).then_some(block)
}

/// Whose each frame is, from the innermost, and the stack pointer at which the walk ended if it did
/// not reach the first, as in generated code.
fn unwind(target: &Target, all: &Registers) -> (Vec<Role>, Option<u64>) {
    let (instruction_pointer, stack_pointer) = (all.instruction_pointer(), all.stack_pointer());
    let mut frame =
        unwinder::Registers { instruction_pointer, stack_pointer, saved: all.callee_saved() };
    let mut roles = Vec::new();
    while roles.len() < MAX_FRAMES {
        let address = frame.instruction_pointer.wrapping_sub((!roles.is_empty()).into());
        let object = target.object_at(address);
        roles.push(object.map_or(Role::Other, |it| it.role));
        let tables = object.and_then(|it| it.tables(&target.memory));
        match tables.and_then(|it| it.step(address, &frame, |at| target.memory.word(at))) {
            Some(Step::Caller(caller)) => frame = caller,
            Some(Step::Outermost) => return (roles, None),
            Some(Step::Unknown) | None => break,
        }
    }
    (roles, Some(frame.stack_pointer))
}

/// Whether a part of a stack has a signal's frame. One that is stale stays there too, but a handler
/// that runs blocks its own signal as a rule.
fn may_be_in_handler(target: &Target, thread: &Stopped, part: std::ops::Range<u64>) -> bool {
    let length = part.end.saturating_sub(part.start).min(MAX_SEARCHED_BYTES) as usize;
    let has_frame = |bytes: Vec<u8>| words_of(&bytes).contains(&target.libc.signal_return);
    thread.tracee.signal_mask().is_none_or(|mask| mask & thread.status.caught_signals != 0)
        && target.memory.read(part.start & !7, length).is_none_or(has_frame)
}

/// Whether it sleeps in a system call, other than for one of libc's own locks.
fn is_plain_wait(target: &Target, registers: &Registers, inner: &[Role]) -> bool {
    let Some((number, [_, operation])) = arch::interrupted_call(registers) else { return false };
    // A wait for a lock has a caller in libc, which `syscall` has not.
    let is_direct = inner.iter().filter(|&&role| role == Role::Libc).count() == 1;
    // Conditions, semaphores and joins wait with a set of bits, and locks do not.
    number != libc::SYS_futex
        || !target.has_own_malloc()
            && (is_direct || operation as i32 & libc::FUTEX_CMD_MASK == libc::FUTEX_WAIT_BITSET)
}
