//! What counting needs to know of an allocator that is linked in, once it has been patched.

use core::ops::Range;
use core::sync::atomic::Ordering::Relaxed;
use core::sync::atomic::{AtomicBool, AtomicU8};

use ledger::private::Allocator;
use ledger::rings::ALLOCATOR_VARIABLES;

use super::block_sizes;
use super::heap_sizes::{self, Block, Request};
use crate::base::once::Once;
use crate::count::local::in_allocator;
use crate::image::{current, scan_mode};

pub const MAX_MAPPERS: usize = 16;

/// Functions are known by their addresses, where 0 is none. A pair is a start and an end.
pub struct Description {
    /// Without this function, the agent keeps the size that was requested for each block.
    pub usable_size: usize,
    /// Functions that free a block: by itself, and with its size and jemalloc's flags.
    pub free: usize,
    pub sized_free: usize,
    /// The code that takes memory from the kernel.
    pub mappers: [[usize; 2]; MAX_MAPPERS],
    /// The variables that list blocks, and that in thread-local storage with the bias of its object.
    pub variables: [[usize; 2]; ALLOCATOR_VARIABLES],
    pub thread_variable: (usize, Range<usize>),
}

impl Description {
    pub const NONE: Self = Self {
        usable_size: 0,
        free: 0,
        sized_free: 0,
        mappers: [[0; 2]; MAX_MAPPERS],
        variables: [[0; 2]; ALLOCATOR_VARIABLES],
        thread_variable: (0, 0..0),
    };
}

/// Whether the size of a block follows from its page.
static IS_PAGED: AtomicBool = AtomicBool::new(false);
static ALLOCATOR: AtomicU8 = AtomicU8::new(0);
#[unsafe(link_section = ".bss.tables")]
static DESCRIPTION: Once<Description> = Once::new(Description::NONE);

/// # Safety
/// No other thread may be running, and the description must be true.
pub unsafe fn start(allocator: Allocator, description: Description) {
    // SAFETY: nothing refers to it before there is an allocator.
    unsafe { *DESCRIPTION.get_mut() = description };
    ALLOCATOR.store(allocator as u8, Relaxed);
}

pub fn allocator() -> Option<Allocator> {
    Allocator::from_number(ALLOCATOR.load(Relaxed).into())
}

pub fn description() -> Option<&'static Description> {
    allocator().map(|_| DESCRIPTION.get())
}

/// Whether a call from this address takes memory for the allocator.
pub fn is_mapper(address: usize) -> bool {
    description()
        .is_some_and(|it| it.mappers.iter().any(|&[start, end]| (start..end).contains(&address)))
}

#[inline(always)]
fn usable_size() -> Option<unsafe extern "C" fn(Block, Block) -> usize> {
    // SAFETY: 0 is `None`, and anything else takes the block as one of these arguments.
    unsafe { core::mem::transmute(DESCRIPTION.get().usable_size) }
}

/// As [`heap_sizes::ask_about_null`].
pub fn ask_about_null() {
    let (ask, null) =
        (usable_size().filter(|_| allocator() == Some(Allocator::Jemalloc)), core::ptr::null_mut());
    // SAFETY: jemalloc takes null.
    ask.map(|ask| in_allocator(|| unsafe { ask(null, null) }));
}

/// Whether there is an allocator that cannot be asked for sizes.
pub fn keeps_sizes() -> bool {
    description().is_some_and(|it| it.usable_size == 0)
}

fn trusts_pages(is_rounded: bool) -> bool {
    if is_rounded && !IS_PAGED.load(Relaxed) {
        IS_PAGED.store(true, Relaxed);
        open_fast_path();
    }
    IS_PAGED.load(Relaxed)
}

/// Opens the fast path if sizes allow it. The image must have its ledger.
#[cold]
pub fn open_fast_path() {
    if IS_PAGED.load(Relaxed) || keeps_sizes() && !scan_mode::is_on() {
        current::gates().linked.open();
    }
}

/// The size of a new block, unless the block cannot be counted.
///
/// # Safety
/// The allocator must have just returned the block, for a request of that size.
#[inline(always)]
pub unsafe fn measure(block: Block, request: Request, requested: usize) -> Option<usize> {
    // SAFETY: the block is live, and the caller's alone. Giving its size calls no entry point.
    unsafe {
        match usable_size() {
            Some(ask) if scan_mode::is_on() || heap_sizes::are_paged() => Some(ask(block, block)),
            Some(ask) => Some(heap_sizes::note_paged(
                allocator(),
                request,
                requested,
                block,
                || ask(block, block),
                trusts_pages,
            )),
            None if block_sizes::set(block.addr(), requested).is_some() => Some(requested),
            None => {
                current::miss();
                None
            }
        }
    }
}

/// The size of a block that is about to be released, if it was counted.
///
/// # Safety
/// `block` must be a live block of the allocator's.
#[inline(always)]
pub unsafe fn take(block: Block) -> Option<usize> {
    // SAFETY: the block is live, and the caller's alone.
    unsafe {
        let Some(ask) = usable_size() else {
            let size = block_sizes::take(block.addr())?;
            // A block that is held back needs its size again.
            if scan_mode::scrubs() {
                block_sizes::set(block.addr(), size);
            }
            return Some(size);
        };
        Some(ask(block, block))
    }
}

/// Frees a block that has been held back.
///
/// # Safety
/// The block must be the allocator's, and may not be used again.
pub unsafe fn free(block: Block) {
    type Free = Option<unsafe extern "C" fn(Block, usize, i32)>;
    let Description { free, sized_free, .. } = *DESCRIPTION.get();
    // SAFETY: 0 is `None`, and the functions take no more than these arguments.
    unsafe {
        let size = if free == 0 { take(block) } else { Some(0) };
        let free = core::mem::transmute::<usize, Free>(if free == 0 { sized_free } else { free });
        free.zip(size).inspect(|&(free, size)| free(block, size, 0));
    }
}

/// Undoes [`take`] for a block that stays.
///
/// # Safety
/// The block must be the caller's alone, and have that size.
pub unsafe fn restore(block: Block, size: usize) {
    // SAFETY: that is the caller's promise.
    usable_size().is_none().then(|| unsafe { block_sizes::set(block.addr(), size) });
}
