//! Capturing stacks, in room that is not the program's stack.

mod libraries;

use core::ptr::{NonNull, null_mut};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, compiler_fence};

use ledger::layout::{File, SLOTS};

pub use libraries::{Place, begin_child, forget_unloaded, identity, name_all_libraries, place};

use crate::arena::{self, Zeroed};
use crate::rings::Ring;
use crate::{arch, sys, thread};

/// How many can be lent at once.
const SPARES: usize = 256;

/// What one thread needs in order to capture stacks and write records.
#[repr(C)]
pub struct Scratch {
    pub ring: Ring,
    stack: unwind::Stack,
}

// SAFETY: both parts start as all zeroes.
unsafe impl Zeroed for Scratch {}

/// A stack that was just captured.
#[derive(Clone, Copy)]
pub struct Captured<'a> {
    /// Outermost first.
    pub addresses: &'a [u64],
    pub truncated: bool,
}

impl Scratch {
    /// Captures the stack of the function that this is inlined into.
    #[inline(always)]
    pub fn capture(&mut self) -> Captured<'_> {
        self.capture_with_ring().0
    }

    /// The same, for a record.
    #[inline(always)]
    pub fn capture_for_ring(&mut self) -> (Option<Captured<'_>>, &mut Ring) {
        let (stack, ring) = self.capture_with_ring();
        (Some(stack), ring)
    }

    #[inline(always)]
    fn capture_with_ring(&mut self) -> (Captured<'_>, &mut Ring) {
        let capture = self.stack.capture(sys::is_readable);
        self.ring.keep_frames(capture.kept);
        (
            Captured { addresses: self.stack.addresses(), truncated: capture.truncated },
            &mut self.ring,
        )
    }
}

/// That of each slot, which passes with the slot from thread to thread.
static OWN: [AtomicPtr<Scratch>; SLOTS] = [const { AtomicPtr::new(null_mut()) }; SLOTS];
/// For a signal handler that interrupted a capture, and for a thread that has no slot.
static SPARE: [(AtomicBool, AtomicPtr<Scratch>); SPARES] =
    [const { (AtomicBool::new(false), AtomicPtr::new(null_mut())) }; SPARES];

/// The sole use of a [`Scratch`], for one event.
pub struct Lease {
    scratch: NonNull<Scratch>,
    /// The flag of a spare one.
    lent: Option<&'static AtomicBool>,
}

impl Lease {
    #[inline(always)]
    pub fn take(ledger: &'static File) -> Option<Self> {
        let local = arch::local();
        match local.scratch.get() {
            Some(scratch) if !local.in_scratch.replace(true) => {
                compiler_fence(SeqCst);
                Some(Self { scratch, lent: None })
            }
            _ => Self::take_slowly(ledger),
        }
    }

    #[cold]
    fn take_slowly(ledger: &'static File) -> Option<Self> {
        let local = arch::local();
        let (place, lent) = match thread::tally(ledger) {
            Some(tally) if !local.in_scratch.replace(true) => (&OWN[thread::slot_of(tally)], None),
            _ => SPARE
                .iter()
                .find(|(lent, _)| !lent.swap(true, Acquire))
                .map(|(lent, place)| (place, Some(lent)))?,
        };
        compiler_fence(SeqCst);
        let Some(scratch) =
            NonNull::new(place.load(Relaxed)).or_else(|| arena::one().map(NonNull::from))
        else {
            give_back(lent);
            return None;
        };
        place.store(scratch.as_ptr(), Relaxed);
        if lent.is_none() {
            local.scratch.set(Some(scratch));
        }
        let mut lease = Self { scratch, lent };
        lease.scratch().stack.forget();
        Some(lease)
    }

    #[inline(always)]
    pub fn scratch(&mut self) -> &mut Scratch {
        // SAFETY: it comes from the arena, and the flag that this lease holds keeps others out.
        unsafe { self.scratch.as_mut() }
    }
}

#[inline(always)]
fn give_back(lent: Option<&AtomicBool>) {
    compiler_fence(SeqCst);
    match lent {
        Some(lent) => lent.store(false, Release),
        None => arch::local().in_scratch.set(false),
    }
}

impl Drop for Lease {
    #[inline(always)]
    fn drop(&mut self) {
        give_back(self.lent);
    }
}
