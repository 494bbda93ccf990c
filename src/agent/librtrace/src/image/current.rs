//! Which ledger is this process image's, and what else a forked child must forget at once.

use core::ptr::{NonNull, null_mut};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU16, AtomicUsize};

use ledger::layout::{LedgerMemory, SITES};
use preload::page;

use crate::arch::{OwnPage, heap};
use crate::base::sys;

/// What a fast path of the heap compares the probes' site with, and finds the ledger by: 0 if closed.
#[repr(transparent)]
pub struct Gate(AtomicUsize);

impl Gate {
    const fn closed() -> Self {
        Self(AtomicUsize::new(0))
    }

    /// The image must have its ledger.
    pub fn open(&self) {
        self.0.store(BIASED.load(Acquire).addr(), SeqCst);
    }

    pub fn close(&self) {
        self.0.store(0, SeqCst);
    }
}

#[repr(C)]
pub struct Gates {
    pub header: Gate,
    pub paged: Gate,
    /// The path of pages, for an allocator that is linked in.
    pub linked: Gate,
}

#[repr(C)]
pub struct Current {
    gates: Gates,
    ledger: AtomicPtr<LedgerMemory>,
    /// A thread has taken on the job of making the ledger.
    is_claimed: AtomicBool,
    entries: [AtomicU16; SITES],
}

/// A raw `clone` runs no fork handler. The kernel zeroes these pages in any forked child
/// (`MADV_WIPEONFORK`), so that the child's first event finds no ledger and makes one.
#[unsafe(link_section = ".bss.tables")]
pub static CURRENT: OwnPage<Current> = OwnPage(Current {
    ledger: AtomicPtr::new(null_mut()),
    is_claimed: AtomicBool::new(false),
    gates: Gates { header: Gate::closed(), paged: Gate::closed(), linked: Gate::closed() },
    entries: [const { AtomicU16::new(0) }; SITES],
});
static IS_WIPED_ON_FORK: AtomicBool = AtomicBool::new(false);
/// The agent was loaded into a running process, and is not attached just now.
static IS_DORMANT: AtomicBool = AtomicBool::new(false);
/// The ledger's address plus [`heap::LEDGER_BIAS`], or null. It stays the same across forks.
pub static BIASED: AtomicPtr<LedgerMemory> = AtomicPtr::new(null_mut());

/// The ledger, if this process image already has one.
#[inline(always)]
pub fn ledger() -> Option<&'static LedgerMemory> {
    // SAFETY: the pointer is null or a ledger's, and a ledger is never unmapped.
    unsafe { CURRENT.0.ledger.load(Acquire).as_ref() }
}

pub fn gates() -> &'static Gates {
    &CURRENT.0.gates
}

/// For each site, one more than the index of its entry in the ledger, or 0.
#[inline(always)]
pub fn entries() -> &'static [AtomicU16; SITES] {
    &CURRENT.0.entries
}

/// In a forked child that has no ledger yet, the parent's.
pub fn inherited() -> Option<&'static LedgerMemory> {
    let biased = NonNull::new(BIASED.load(Acquire))?;
    // SAFETY: the pointer lies that far within a ledger, which is never unmapped.
    Some(unsafe { biased.byte_sub(heap::LEDGER_BIAS).as_ref() })
}

/// Whether the caller is the first in this process image to ask, and so must make the ledger.
pub fn claim() -> bool {
    !CURRENT.0.is_claimed.swap(true, Acquire)
}

pub fn is_claimed() -> bool {
    CURRENT.0.is_claimed.load(Relaxed)
}

/// Shows the ledger, and all that was set up with it, to the other threads.
pub fn set(ledger: &'static LedgerMemory) {
    let address = (&raw const *ledger).cast_mut();
    BIASED.store(address.wrapping_byte_add(heap::LEDGER_BIAS), Release);
    CURRENT.0.ledger.store(address, Release);
    IS_DORMANT.store(false, Release);
}

/// Has every wrapper only forward, here and in forked children, until [`set`] is called.
pub fn make_dormant() {
    IS_DORMANT.store(true, Release);
    claim();
    CURRENT.0.ledger.store(null_mut(), Release);
    close_gates();
}

pub fn is_dormant() -> bool {
    IS_DORMANT.load(Acquire)
}

fn close_gates() {
    let Gates { header, paged, linked } = gates();
    [header, paged, linked].into_iter().for_each(Gate::close);
}

/// Notes that the ledger has no entry for any site.
pub fn forget_entries() {
    CURRENT.0.entries.iter().for_each(|entry| entry.store(0, Relaxed));
}

/// Asks the kernel to make every forked child forget the ledger.
pub fn wipe_on_fork() {
    let (start, length) = ((&raw const CURRENT).addr(), size_of_val(&CURRENT));
    // SAFETY: the range is whole pages that hold `CURRENT` alone, for which all zeroes is valid.
    let is_wiped = length.is_multiple_of(page::size())
        && start.is_multiple_of(page::size())
        && !sys::ignores_advice()
        && unsafe { sys::advise(start, length, libc::MADV_WIPEONFORK) }.is_ok();
    IS_WIPED_ON_FORK.store(is_wiped, Relaxed);
}

pub fn is_wiped_on_fork() -> bool {
    IS_WIPED_ON_FORK.load(Relaxed)
}

/// In a child that has just been forked, forgets the parent's ledger if the kernel would not.
pub fn wipe() {
    if !is_wiped_on_fork() {
        close_gates();
        forget_entries();
        CURRENT.0.ledger.store(null_mut(), Relaxed);
        CURRENT.0.is_claimed.store(false, Relaxed);
    }
}

/// Notes that an event could not be counted.
#[cold]
pub fn miss() {
    if let Some(ledger) = ledger() {
        ledger.header.status.missed.add(1);
    }
}
