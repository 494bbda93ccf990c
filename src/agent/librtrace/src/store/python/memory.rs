//! Reading the interpreter's memory without ever faulting.
//!
//! No pointer is trusted: a greenlet that is being switched, or a signal, can catch the frames in any
//! state. So each page is proven readable first, and that proof lasts until `munmap` or `mremap` takes
//! the page. libc gives pages back unseen, but only freed ones, to which no running frame leads.
//!
//! Finalization frees the frames of daemon threads, which may be running C code. No read begins after
//! it has, and its calls of `munmap` wait for those that began before.

use core::marker::PhantomData;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicU32, AtomicU64};

use preload::c_library;

use super::interpreter::{self, Interpreter};
use crate::base::sys;

/// No kernel has smaller pages.
const PAGE: u64 = 4096;
const PROOFS: usize = 1 << 15;
/// No object that is read is longer.
const MAX_BYTES: usize = 16 << 20;
const PAUSE_MICROSECONDS: u32 = 200;
/// With the kernel's timer slack, about a second.
const MAX_PAUSES: u32 = 4000;

/// How many threads are reading.
static READERS: AtomicU32 = AtomicU32::new(0);
static UNMAPPINGS: AtomicU64 = AtomicU64::new(0);
/// The complement of the number of each page that has been found readable. That is never 0.
#[unsafe(link_section = ".bss.tables")]
static PROVEN: [AtomicU64; PROOFS] = [const { AtomicU64::new(0) }; PROOFS];

#[inline(always)]
fn proof_of(page: u64) -> &'static AtomicU64 {
    &PROVEN[page as usize % PROOFS]
}

#[inline(always)]
fn is_proven(page: u64) -> bool {
    proof_of(page).load(Relaxed) == !page
}

/// Makes a call that may unmap the interpreter's memory.
#[inline(always)]
pub fn unmapping<T>(address: usize, length: usize, call: impl FnOnce() -> T) -> T {
    let Some(interpreter) = interpreter::get() else { return call() };
    if READERS.load(SeqCst) != 0 && interpreter.is_finalizing() {
        wait_for_readers();
    }
    let result = call();
    end_epoch();
    let (first, count) = (address as u64 / PAGE, (length as u64).div_ceil(PAGE));
    for proof in (0..count.min(PROOFS as u64)).map(|index| proof_of(first + index)) {
        if (!proof.load(SeqCst)).wrapping_sub(first) < count {
            proof.store(0, Relaxed);
        }
    }
    result
}

/// Keeps the words that have been seen so far from being read again without a proof.
pub fn end_epoch() {
    UNMAPPINGS.fetch_add(1, SeqCst);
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

/// The right to read, while the interpreter is not being finalized.
pub struct Memory {
    pub interpreter: &'static Interpreter,
    /// Changes whenever anything is unmapped, or a library is unloaded.
    pub epoch: u64,
    /// Whether it is among the [`READERS`]. The only thread of a process need not be.
    is_counted: bool,
}

/// A word that has been read.
#[derive(Clone, Copy)]
pub struct Seen {
    address: u64,
    pub value: u64,
}

/// Some bytes that can be read. They may change, so each read is of a copy.
#[derive(Clone, Copy)]
pub struct Span<'a> {
    pub address: u64,
    length: usize,
    memory: PhantomData<&'a ()>,
}

impl Memory {
    #[inline(always)]
    pub fn enter(interpreter: &'static Interpreter) -> Option<Self> {
        let is_counted = !c_library::is_single_threaded();
        if is_counted {
            READERS.fetch_add(1, SeqCst);
        }
        let memory = Self { interpreter, epoch: UNMAPPINGS.load(Acquire), is_counted };
        (!interpreter.is_finalizing()).then_some(memory)
    }

    /// Gives up the proof of the page at an address.
    pub fn forget(&self, address: u64) {
        proof_of(address / PAGE).store(0, Relaxed);
    }

    /// # Safety
    /// The words must have been seen in this [epoch](Self::epoch).
    #[inline(always)]
    pub unsafe fn still_has(&self, words: &[Seen]) -> bool {
        // SAFETY: that is the caller's promise.
        words.iter().all(|word| unsafe { self.word_again(word.address, 0) } == word.value)
    }

    /// The word at an offset from an address.
    ///
    /// # Safety
    /// It must have been seen in this [epoch](Self::epoch).
    #[inline(always)]
    pub unsafe fn word_again(&self, address: u64, offset: usize) -> u64 {
        // SAFETY: it lies in a page that has been proven readable, and nothing was unmapped since.
        unsafe { (address as *const u64).byte_add(offset).read_unaligned() }
    }

    #[cold]
    #[inline(never)]
    fn prove(&self, address: u64, length: usize) -> Option<()> {
        let last = address.checked_add(length as u64 - 1).filter(|_| length <= MAX_BYTES)?;
        for page in (address / PAGE..last / PAGE + 1).filter(|&page| !is_proven(page)) {
            sys::is_readable((page * PAGE) as usize).filter(|&is_readable| is_readable)?;
            proof_of(page).store(!page, SeqCst);
            // The page may have gone since the kernel was asked, and before the proof was there to clear.
            if UNMAPPINGS.load(SeqCst) != self.epoch {
                proof_of(page).store(0, Relaxed);
            }
        }
        Some(())
    }

    #[inline(always)]
    pub fn span(&self, address: u64, length: usize) -> Option<Span<'_>> {
        let is_in_one_page = length as u64 <= PAGE - address % PAGE;
        if !(is_in_one_page && is_proven(address / PAGE)) && length != 0 {
            self.prove(address, length)?;
        }
        Some(Span { address, length, memory: PhantomData })
    }

    /// The word at an offset from an address.
    #[inline(always)]
    pub fn word(&self, address: u64, offset: usize) -> Option<u64> {
        self.seen(address, offset).map(|word| word.value)
    }

    #[inline(always)]
    pub fn seen(&self, address: u64, offset: usize) -> Option<Seen> {
        self.span(address.wrapping_add(offset as u64), size_of::<u64>())?.seen(0)
    }
}

impl Drop for Memory {
    #[inline(always)]
    fn drop(&mut self) {
        if self.is_counted {
            let _ = READERS.fetch_update(Release, Relaxed, |readers| readers.checked_sub(1));
        }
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
    pub fn seen(self, offset: usize) -> Option<Seen> {
        let seen = || Seen { address: self.address + offset as u64, value: self.word(offset) };
        (offset.saturating_add(size_of::<u64>()) <= self.length).then(seen)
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
