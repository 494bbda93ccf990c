//! What one thread keeps in order to capture stacks and write records.

use ledger::layout::LedgerMemory;
use ledger::rings::Pool;
use unwind::{Capture, Here, StackCache};

use crate::base::arena::{self, Zeroed};
use crate::base::sys;
use crate::count::local::local;
use crate::store::libraries::Captured;
use crate::store::python::{PythonStack, interpreter};
use crate::store::rings::ring::{Ring, Traced};

/// Only a busy thread is worth the memory of a stack cache.
const CAPTURES_BEFORE_CACHING: u64 = 1000;
/// A stack is cached when it comes twice in a row, or when the last one cached had a hit. Else one
/// in this many is: enough for the stacks that keep coming, and cheap if none does.
const CACHING_ODDS: u64 = 7;

#[repr(C)]
pub struct CaptureState {
    pub ring: Ring,
    /// How many stacks have been walked for records.
    captures: u64,
    cache: Option<&'static mut StackCache>,
    /// The session of the ring in which the recorder learnt the cache's numbers.
    cache_session: u64,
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
// SAFETY: a cache holds only integers and `bool`s, and all zeroes is an empty one.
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
        // SAFETY: the kernel answers the probe, and the guard resets the stack for each new thread.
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

    /// Forgets the cached stacks that the recorder or the thread no longer has.
    #[inline(always)]
    pub(super) fn expire_cache(&mut self) {
        if self.cache_session != self.ring.session() {
            self.forget_numbers();
            self.cache_session = self.ring.session();
        }
        if let Some(cache) = self.cache.as_deref_mut() {
            self.stack.expire(cache);
        }
    }

    #[cold]
    fn forget_numbers(&mut self) {
        self.cache.as_deref_mut().map(StackCache::clear);
        self.python.as_deref_mut().map(PythonStack::forget_numbers);
    }

    /// The number by which the recorder knows the stack from a frame outwards. `follows` tells that
    /// every block has had a stack.
    ///
    /// # Safety
    /// The frame must be one of this thread's callers, and the state must be
    /// [ready](super::CaptureGuard::take_ready) or have just had [`Self::expire_cache`].
    #[inline(always)]
    pub unsafe fn find(&mut self, frame: Here, follows: bool) -> Option<usize> {
        let cache = self.cache.as_deref_mut()?;
        // SAFETY: the frame is running, and the cache is this stack's alone and has nothing stale.
        let native = unsafe { self.stack.find(frame, local().caller.get(), cache) }?;
        match self.python.as_deref_mut() {
            Some(python) => python.find(native, cache, follows),
            None => Some(native),
        }
    }

    /// Whether the last stack that went into the cache has been found there.
    fn has_found_newest(&self) -> bool {
        match &self.python {
            Some(python) => python.has_found_newest,
            None => self.cache.as_ref().is_some_and(|cache| cache.has_found_newest),
        }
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
        self.expire_cache();
        // SAFETY: the frame is running, and the cache has just been expired.
        if let Some(number) = unsafe { self.find(frame, self.ring.has_every_stack()) } {
            return (Traced::Known(number), &mut self.ring, false);
        }
        // SAFETY: the frame is running, and the kernel answers the probe. The guard resets the
        // stack for each new thread.
        let capture = unsafe { self.stack.capture_at(frame, sys::is_readable) };
        let capture = self.complete(capture, is_block && self.ring.has_every_stack());
        self.captures += 1;
        let (is_likely, is_busy) = (
            self.has_found_newest() || self.captures.is_multiple_of(CACHING_ODDS),
            self.captures > CAPTURES_BEFORE_CACHING,
        );
        let (stack, ring) = self.last(capture);
        (Traced::New(stack), ring, is_busy && (is_likely || capture.kept == stack.depth()))
    }

    /// Prepares the state for another thread.
    pub(super) fn forget_thread(&mut self) {
        self.stack.forget();
        self.python.as_deref_mut().map(PythonStack::forget_frames);
    }

    /// Forgets whatever an abandoned capture or record may have left half done.
    pub(super) fn recover(&mut self) {
        self.forget_thread();
        self.ring.recover();
    }

    /// Caches the stack that was just written, and tells the recorder its number.
    #[inline(never)]
    pub fn cache_stack(&mut self, ledger: &LedgerMemory, pool: &'static Pool) {
        if self.cache.is_none() {
            self.cache = arena::one();
        }
        let Some(cache) = self.cache.as_deref_mut() else { return };
        let native = self.stack.add_to_cache(local().caller.get(), cache);
        let number = match self.python.as_deref_mut() {
            Some(python) => python.number(native, cache),
            None => native,
        };
        if number.is_some_and(|number| self.ring.number_stack(ledger, pool, number).is_none()) {
            self.forget_numbers();
        }
    }
}
