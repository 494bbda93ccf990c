//! Reading the interpreter's memory without ever faulting.
//!
//! No pointer is trusted: a greenlet that is being switched, or a signal, can catch the frames in any
//! state. So each page is proven readable first, and that proof lasts until the next `munmap`.
//!
//! Finalization frees the frames of daemon threads, which may be running C code. No read begins after
//! it has, and its calls of `munmap` wait for those that began before.

use core::cell::Cell;
use core::marker::PhantomData;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};

use super::interpreter::{self, Interpreter};
use crate::base::sys;

/// No kernel has smaller pages.
const PAGE: u64 = 4096;
const PROOFS: usize = 512;
/// No object that is read is longer.
const MAX_BYTES: usize = 16 << 20;
const PAUSE_MICROSECONDS: u32 = 200;
/// With the kernel's timer slack, about a second.
const MAX_PAUSES: u32 = 4000;

/// How many threads are reading.
static READERS: AtomicU32 = AtomicU32::new(0);
static UNMAPPINGS: AtomicU64 = AtomicU64::new(0);

/// Makes a call that may unmap the interpreter's memory.
#[inline(always)]
pub fn unmapping<T>(call: impl FnOnce() -> T) -> T {
    let Some(interpreter) = interpreter::get() else { return call() };
    if READERS.load(SeqCst) != 0 && interpreter.is_finalizing() {
        wait_for_readers();
    }
    let result = call();
    UNMAPPINGS.fetch_add(1, Release);
    result
}

#[cold]
fn wait_for_readers() {
    let waits = (0..MAX_PAUSES).take_while(|_| READERS.load(Acquire) != 0);
    // A reader that a signal handler has left by `siglongjmp` never ends.
    if waits.inspect(|_| sys::pause(PAUSE_MICROSECONDS)).count() == MAX_PAUSES as usize {
        READERS.store(0, Relaxed);
    }
}

pub fn after_fork() {
    if READERS.load(Relaxed) != 0 {
        READERS.store(0, Relaxed);
    }
}

/// The pages that one thread has found readable. All zeroes is none.
pub struct Proofs {
    unmappings: Cell<u64>,
    pages: [Cell<u64>; PROOFS],
}

/// The right to read, while the interpreter is not being finalized.
pub struct Memory<'a> {
    pub interpreter: &'static Interpreter,
    proofs: &'a Proofs,
}

/// Some bytes that can be read. They may change, so each read is of a copy.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub address: u64,
    length: usize,
    memory: PhantomData<&'a ()>,
}

impl<'a> Memory<'a> {
    #[inline(always)]
    pub fn enter(interpreter: &'static Interpreter, proofs: &'a Proofs) -> Option<Self> {
        READERS.fetch_add(1, SeqCst);
        let memory = Self { interpreter, proofs };
        let unmappings = UNMAPPINGS.load(Acquire);
        if proofs.unmappings.get() != unmappings {
            proofs.pages.iter().for_each(|page| page.set(0));
            proofs.unmappings.set(unmappings);
        }
        (!interpreter.is_finalizing()).then_some(memory)
    }

    #[inline(always)]
    fn is_proven(&self, page: u64) -> bool {
        self.proofs.pages[page as usize % PROOFS].get() == !page
    }

    #[cold]
    #[inline(never)]
    fn prove(&self, address: u64, length: usize) -> Option<()> {
        let last = address.checked_add(length as u64 - 1).filter(|_| length <= MAX_BYTES)?;
        for page in (address / PAGE..last / PAGE + 1).filter(|&page| !self.is_proven(page)) {
            sys::is_readable((page * PAGE) as usize).filter(|&is_readable| is_readable)?;
            // The complement is never 0, and no leak scan takes it for a pointer.
            self.proofs.pages[page as usize % PROOFS].set(!page);
        }
        Some(())
    }

    #[inline(always)]
    pub fn span(&self, address: u64, length: usize) -> Option<Span<'_>> {
        let is_in_one_page = length as u64 <= PAGE - address % PAGE;
        if !(is_in_one_page && self.is_proven(address / PAGE)) && length != 0 {
            self.prove(address, length)?;
        }
        Some(Span { address, length, memory: PhantomData })
    }

    /// The word at an offset from an address.
    #[inline(always)]
    pub fn word(&self, address: u64, offset: usize) -> Option<u64> {
        self.span(address.wrapping_add(offset as u64), size_of::<u64>()).map(|span| span.word(0))
    }
}

impl Drop for Memory<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        let _ = READERS.fetch_update(Release, Relaxed, |readers| readers.checked_sub(1));
    }
}

impl<'a> Span<'a> {
    /// Zeroes if they lie outside.
    #[inline(always)]
    fn read<const N: usize>(self, offset: usize) -> [u8; N] {
        if offset.saturating_add(N) > self.length {
            return [0; N];
        }
        // SAFETY: the bytes lie in pages that have been proven readable.
        unsafe { (self.address as *const u8).add(offset).cast::<[u8; N]>().read() }
    }

    #[inline(always)]
    pub fn word(self, offset: usize) -> u64 {
        u64::from_ne_bytes(self.read(offset))
    }

    #[inline(always)]
    pub fn int(self, offset: usize) -> i32 {
        i32::from_ne_bytes(self.read(offset))
    }

    #[inline(always)]
    pub fn byte(self, offset: usize) -> u8 {
        self.read::<1>(offset)[0]
    }

    /// For the content of an object that never changes.
    #[inline(always)]
    pub fn bytes(self) -> &'a [u8] {
        if self.length == 0 {
            return &[];
        }
        // SAFETY: the bytes lie in pages that have been proven readable, and so not at address 0.
        unsafe { core::slice::from_raw_parts(self.address as *const u8, self.length) }
    }
}
