//! Which thread has the use of which [`CaptureState`].

use core::cell::Cell;
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicUsize, compiler_fence};

use ledger::layout::{LedgerMemory, SLOTS};
use preload::arch::thread_pointer;

use super::state::CaptureState;
use crate::arch;
use crate::base::arena;
use crate::base::jump::{Jump, Mark};
use crate::count::slots;

/// How many spare states there can be.
const SPARES: usize = 256;

/// The state of each slot, which passes with the slot from thread to thread.
#[unsafe(link_section = ".bss.tables")]
static OWN: [AtomicPtr<CaptureState>; SLOTS] = [const { AtomicPtr::new(null_mut()) }; SLOTS];
/// For a signal handler that interrupted a capture, and for a thread that has no slot.
#[unsafe(link_section = ".bss.tables")]
static SPARE: [Spare; SPARES] = [const { Spare::new() }; SPARES];

struct Spare {
    /// The thread pointer of its user, or 0.
    user: AtomicUsize,
    /// The stack pointer with which the user took it, or 0.
    frame: AtomicUsize,
    state: AtomicPtr<CaptureState>,
}

impl Spare {
    const fn new() -> Self {
        Self {
            user: AtomicUsize::new(0),
            frame: AtomicUsize::new(0),
            state: AtomicPtr::new(null_mut()),
        }
    }

    fn try_take(&self) -> bool {
        thread_state().has_had_spare.set(true);
        let is_taken = self.user.compare_exchange(0, thread_pointer(), Acquire, Relaxed).is_ok();
        if is_taken {
            self.frame.store(arch::stack_pointer(), Relaxed);
        }
        is_taken
    }
}

struct ThreadState {
    /// The state of the thread's slot, once the thread has needed it.
    state: Cell<Option<NonNull<CaptureState>>>,
    /// The same, while it is [ready](CaptureGuard::take_ready).
    ready: Cell<Option<NonNull<CaptureState>>>,
    in_use: Mark,
    has_had_spare: Cell<bool>,
}

impl ThreadState {
    #[inline(always)]
    fn try_use(&self) -> bool {
        let is_free = !self.in_use.is_set();
        if is_free {
            self.in_use.set();
        }
        is_free
    }
}

arch::initial_exec! {
    // SAFETY: the fields are cells of an integer, of a `bool` and of pointers whose null is `None`.
    fn thread_state() -> ThreadState = unsafe { "rtrace_capture_state" };
}

/// Whether the caller is a signal handler that interrupted the use of its thread's own state.
pub fn is_interrupted() -> bool {
    thread_state().in_use.is_set()
}

/// Parts the calling thread from the state of its slot, which it is about to lose.
pub fn leave_slot() {
    thread_state().state.set(None);
    thread_state().ready.set(None);
}

pub fn after_fork() {
    leave_slot();
}

/// Frees the states whose guards a jump abandons, and tells whether there were any.
pub fn after_jump(jump: Jump) -> bool {
    let local = thread_state();
    let mut is_any_left = false;
    let mut recover = |state: Option<NonNull<CaptureState>>, spare| {
        match state {
            Some(state) => CaptureGuard { state, spare }.state().recover(),
            None => unlock(spare),
        }
        is_any_left = true;
    };
    if local.in_use.is_left_by(jump) {
        local.ready.set(None);
        recover(local.state.get(), None);
    }
    if local.has_had_spare.get() {
        let is_left = |spare: &&Spare| {
            spare.user.load(Relaxed) == thread_pointer() && jump.leaves(spare.frame.load(Relaxed))
        };
        for spare in SPARE.iter().filter(is_left) {
            recover(NonNull::new(spare.state.load(Relaxed)), Some(spare));
        }
    }
    is_any_left
}

/// The sole use of a [`CaptureState`], for one event.
pub struct CaptureGuard {
    state: NonNull<CaptureState>,
    spare: Option<&'static Spare>,
}

impl CaptureGuard {
    #[inline(always)]
    pub fn take(ledger: &'static LedgerMemory) -> Option<Self> {
        Self::take_own().or_else(|| Self::take_slowly(ledger))
    }

    /// The state that the thread has used before, unless this interrupts a use.
    #[inline(always)]
    fn take_own() -> Option<Self> {
        let local = thread_state();
        let state = local.state.get().filter(|_| local.try_use())?;
        compiler_fence(SeqCst);
        local.ready.set(None);
        Some(Self { state, spare: None })
    }

    /// The same, if its last use ended in [`Self::leave_ready`]. That stands for all the tests
    /// whose outcome only another kind of use can change, so this use must not capture or join.
    /// A new pool needs no test either: a fork ends the readiness, and an attach brings another token.
    #[inline(always)]
    pub fn take_ready() -> Option<Self> {
        let local = thread_state();
        local.try_use().then_some(())?;
        compiler_fence(SeqCst);
        let Some(state) = local.ready.get() else {
            unlock(None);
            return None;
        };
        Some(Self { state, spare: None })
    }

    /// Ends a use in which the ring has joined this process's recorder.
    #[inline(always)]
    pub fn leave_ready(mut self) {
        if self.spare.is_none() && self.state().ring.has_every_stack() {
            self.state().expire_cache();
            let local = thread_state();
            local.ready.set(Some(self.state));
            compiler_fence(SeqCst);
            // A signal handler may have forked, and the ring is then the parent's.
            if local.state.get() != Some(self.state) {
                local.ready.set(None);
            }
        }
    }

    #[cold]
    fn take_slowly(ledger: &'static LedgerMemory) -> Option<Self> {
        let local = thread_state();
        let (pointer, spare) = match slots::counters(ledger) {
            Some(counters) if local.try_use() => (&OWN[slots::index_of(counters)], None),
            _ => SPARE
                .iter()
                .find(|spare| spare.try_take())
                .map(|spare| (&spare.state, Some(spare)))?,
        };
        compiler_fence(SeqCst);
        let Some(state) =
            NonNull::new(pointer.load(Relaxed)).or_else(|| arena::one().map(NonNull::from))
        else {
            unlock(spare);
            return None;
        };
        pointer.store(state.as_ptr(), Relaxed);
        if spare.is_none() {
            local.ready.set(None);
            local.state.set(Some(state));
        }
        let mut guard = Self { state, spare };
        guard.state().forget_thread();
        Some(guard)
    }

    #[inline(always)]
    pub fn state(&mut self) -> &mut CaptureState {
        // SAFETY: the state lies in the arena, and the flag that this guard holds keeps others out.
        unsafe { self.state.as_mut() }
    }
}

#[inline(always)]
fn unlock(spare: Option<&Spare>) {
    compiler_fence(SeqCst);
    match spare {
        Some(spare) => {
            spare.frame.store(0, Relaxed);
            spare.user.store(0, Release);
        }
        None => thread_state().in_use.clear(),
    }
}

impl Drop for CaptureGuard {
    #[inline(always)]
    fn drop(&mut self) {
        unlock(self.spare);
    }
}
