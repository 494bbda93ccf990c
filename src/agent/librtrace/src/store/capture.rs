//! Capturing stacks, in room that is not the program's stack.

use core::cell::Cell;
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicPtr, AtomicUsize, compiler_fence};

use ledger::layout::{LedgerMemory, SLOTS};
use ledger::rings::Pool;
use preload::arch::thread_pointer;
use unwind::{Capture, Here, StackCache};

use super::libraries::Captured;
use super::python::{PythonStack, interpreter};
use super::rings::ring::{Ring, Traced};
use crate::arch;
use crate::base::arena::{self, Zeroed};
use crate::base::jump::{Jump, Mark};
use crate::base::sys;
use crate::count::local::local;
use crate::count::slots;

/// How many spare states there can be.
const SPARES: usize = 256;
/// Only a busy thread is worth the memory of a stack cache.
const CAPTURES_BEFORE_CACHING: u64 = 1000;
/// A stack is cached when it comes twice in a row, or when the last one cached had a hit. Else one
/// in this many is: enough for the stacks that keep coming, and cheap if none does.
const CACHING_ODDS: u64 = 7;

/// What one thread needs in order to capture stacks and write records.
#[repr(C)]
pub struct CaptureState {
    pub ring: Ring,
    /// How many stacks have been walked for records.
    captures: u64,
    cache: Option<&'static mut StackCache>,
    /// The session of the ring in which the recorder learnt the cache's numbers.
    cache_session: u64,
    /// The last stack that went into the cache, and whether it has been found there.
    last_cached: usize,
    last_had_hit: bool,
    /// Absent until a thread that Python knows has had this state. From then on the recorder knows
    /// stacks by the numbers of this, since one native stack can have many Python ones.
    python: Option<&'static mut PythonStack>,
    /// Whether the last stack had Python frames.
    is_merged: bool,
    stack: unwind::Stack,
}

// SAFETY: the fields are integers, references whose null is `None`, and an `unwind::Stack`, whose
// initial state is all zeroes.
unsafe impl Zeroed for CaptureState {}
// SAFETY: a cache holds only integers, and all zeroes is an empty one.
unsafe impl Zeroed for StackCache {}

const _: () = assert!(unwind::STACK_CACHE_SIZE <= ledger::record::CACHED_STACKS);

impl CaptureState {
    /// Captures the stack of the function that this is inlined into.
    #[inline(always)]
    pub fn capture(&mut self) -> Captured<'_> {
        self.capture_with_ring().0
    }

    /// As [`Self::capture`], and gives the ring beside the stack.
    #[inline(always)]
    pub fn capture_with_ring(&mut self) -> (Captured<'_>, &mut Ring) {
        // SAFETY: the kernel answers the probe, and `take_slowly` resets the stack for each new
        // thread.
        let capture = unsafe { self.stack.capture(sys::is_readable) };
        let capture = self.complete(capture, false);
        self.last(capture)
    }

    /// Adds any Python frames to the native stack that has just been captured. `follows` tells that this is
    /// for a block, and that every block before it has had a stack.
    #[inline(always)]
    fn complete(&mut self, mut capture: Capture, follows: bool) -> Capture {
        if self.python.is_some() || interpreter::get().is_some() {
            capture = self.merge(capture, follows);
        }
        self.ring.keep_frames(capture.kept);
        capture
    }

    #[inline(never)]
    fn merge(&mut self, native: Capture, follows: bool) -> Capture {
        let asked = interpreter::get()
            .filter(|it| it.may_be_asked(self.stack.addresses(), native.truncated));
        if self.python.is_none() && asked.is_some_and(|it| it.thread_state() != 0) {
            self.python = arena::one();
        }
        let merge =
            |python: &mut PythonStack| python.merge(&self.stack, native, asked.is_some(), follows);
        let merged = self.python.as_deref_mut().and_then(merge);
        let was_merged = core::mem::replace(&mut self.is_merged, merged.is_some());
        merged.unwrap_or(Capture { kept: if was_merged { 0 } else { native.kept }, ..native })
    }

    /// The stack of the last capture, and the ring.
    #[inline(always)]
    fn last(&mut self, capture: Capture) -> (Captured<'_>, &mut Ring) {
        // SAFETY: the frames are the callers of the function that holds the guard.
        let stack = unsafe {
            match self.python.as_deref().filter(|_| self.is_merged) {
                Some(python) => Captured::merged(python, capture.truncated),
                None => Captured::new(self.stack.addresses(), capture.truncated),
            }
        };
        (stack, &mut self.ring)
    }

    /// The number by which the recorder knows the stack from a frame outwards.
    ///
    /// # Safety
    /// The frame must be one of this thread's callers.
    #[inline(always)]
    pub unsafe fn find(&mut self, frame: Here) -> Option<usize> {
        let cache = self.cache.as_deref_mut()?;
        if self.cache_session != self.ring.session() {
            return None;
        }
        // SAFETY: the frame is running, and the cache is this stack's alone.
        let mut number = unsafe { self.stack.find(frame, local().caller.get(), cache) }?;
        if let Some(python) = self.python.as_deref_mut() {
            number = python.find(number, cache.hash(number), self.ring.has_every_stack())?;
        }
        self.last_had_hit |= number == self.last_cached;
        Some(number)
    }

    /// That stack for a record, and whether to [cache](Self::cache_stack) it once that is written.
    ///
    /// # Safety
    /// The frame must be one of this thread's callers.
    #[inline(always)]
    pub unsafe fn capture_for_ring(
        &mut self,
        frame: Here,
        is_block: bool,
    ) -> (Traced<'_>, &mut Ring, bool) {
        // SAFETY: the frame is running.
        if let Some(number) = unsafe { self.find(frame) } {
            return (Traced::Known(number), &mut self.ring, false);
        }
        // SAFETY: the frame is running, and the kernel answers the probe. `take_slowly` resets the
        // stack for each new thread.
        let capture = unsafe { self.stack.capture_at(frame, sys::is_readable) };
        let capture = self.complete(capture, is_block && self.ring.has_every_stack());
        self.captures += 1;
        let (is_likely, is_busy) = (
            self.last_had_hit || self.captures.is_multiple_of(CACHING_ODDS),
            self.captures > CAPTURES_BEFORE_CACHING,
        );
        let (stack, ring) = self.last(capture);
        (Traced::New(stack), ring, is_busy && (is_likely || capture.kept == stack.depth()))
    }

    /// Forgets whatever an abandoned capture or record may have left half done.
    fn recover(&mut self) {
        self.stack.forget();
        self.ring.recover();
    }

    /// Caches the stack that was just written, and tells the recorder its number.
    #[inline(never)]
    pub fn cache_stack(&mut self, ledger: &LedgerMemory, pool: &'static Pool) {
        if self.cache.is_none() {
            self.cache = arena::one();
        }
        let Some(cache) = self.cache.as_deref_mut() else { return };
        let forget = |cache: &mut StackCache, python: Option<&mut PythonStack>| {
            cache.clear();
            python.map(PythonStack::forget_numbers)
        };
        if core::mem::replace(&mut self.cache_session, self.ring.session()) != self.ring.session() {
            forget(cache, self.python.as_deref_mut());
        }
        self.last_had_hit = false;
        let Some(native) = self.stack.add_to_cache(local().caller.get(), cache) else { return };
        let python = self.python.as_deref_mut();
        self.last_cached =
            python.map_or(native, |python| python.number(native, cache.hash(native)));
        if self.ring.number_stack(ledger, pool, self.last_cached).is_none() {
            forget(cache, self.python.as_deref_mut());
        }
    }
}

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
    // SAFETY: the fields are cells of an integer, of a `bool` and of a pointer whose null is `None`.
    fn thread_state() -> ThreadState = unsafe { "rtrace_capture_state" };
}

/// Whether the caller is a signal handler that interrupted the use of its thread's own state.
pub fn is_interrupted() -> bool {
    thread_state().in_use.is_set()
}

/// Parts the calling thread from the state of its slot, which it is about to lose.
pub fn leave_slot() {
    thread_state().state.set(None);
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
    pub fn take_own() -> Option<Self> {
        let local = thread_state();
        let state = local.state.get().filter(|_| local.try_use())?;
        compiler_fence(SeqCst);
        Some(Self { state, spare: None })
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
            local.state.set(Some(state));
        }
        let mut guard = Self { state, spare };
        guard.state().stack.forget();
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
