//! The two heaps that a process can have, each as the events of its blocks need it.

use ledger::private::Allocator;
use preload::next::{Failure, Next};
use resource::Function;

use super::live::heap_sizes::{self, Block, Request};
use super::live::linked_heap;
use super::quarantine::{self, Quarantine};
use crate::count::local::local;

pub trait Heap {
    /// Whether its calls come by the patches in its code.
    const IS_LINKED: bool;

    fn quarantine() -> &'static Quarantine;

    fn is_glibc() -> bool;

    /// Whether the program may use more of a block than its known size.
    fn has_hidden_room() -> bool;

    /// The size of a new block, unless the block cannot be counted.
    ///
    /// # Safety
    /// `function` must have just returned `block`, which is not null.
    unsafe fn measure(
        function: Function,
        request: Request,
        requested: usize,
        block: Block,
    ) -> Option<usize>;

    /// The size of a block that is about to be released, if it was counted.
    ///
    /// # Safety
    /// `block` must be a live block of this heap.
    unsafe fn take(block: Block) -> Option<usize>;

    /// Undoes [`Self::take`] for a block that stays.
    ///
    /// # Safety
    /// That must have given this size for this block.
    unsafe fn restore(block: Block, size: usize);

    /// Frees a block that has been held back, whichever function the program had given it to.
    ///
    /// # Safety
    /// The block must be of this heap, and may not be used again.
    unsafe fn free(block: Block);
}

/// That of the allocator that comes after the agent.
pub struct Shared;

impl Heap for Shared {
    const IS_LINKED: bool = false;

    #[inline(always)]
    fn quarantine() -> &'static Quarantine {
        &quarantine::SHARED
    }

    #[inline(always)]
    fn is_glibc() -> bool {
        heap_sizes::allocator_is_glibc()
    }

    #[inline(always)]
    fn has_hidden_room() -> bool {
        heap_sizes::are_as_requested()
    }

    #[inline(always)]
    unsafe fn measure(
        function: Function,
        request: Request,
        requested: usize,
        block: Block,
    ) -> Option<usize> {
        // SAFETY: the contracts are the same.
        unsafe { heap_sizes::measure(function, request, requested, block) }
    }

    #[inline(always)]
    unsafe fn take(block: Block) -> Option<usize> {
        // SAFETY: the contracts are the same.
        unsafe { heap_sizes::take(block) }
    }

    unsafe fn restore(block: Block, size: usize) {
        heap_sizes::restore(block, size);
    }

    #[inline(always)]
    unsafe fn free(block: Block) {
        static FREE: Next = Next::new("free", Failure::Null);
        // SAFETY: this is `free`'s prototype. Each allocator for which the quarantine is open takes
        // the blocks of its other functions there too.
        unsafe { core::mem::transmute::<usize, unsafe extern "C" fn(Block)>(FREE.address())(block) }
    }
}

/// That of an allocator that is linked in.
pub struct Linked;

impl Heap for Linked {
    const IS_LINKED: bool = true;

    #[inline(always)]
    fn quarantine() -> &'static Quarantine {
        &quarantine::LINKED
    }

    #[inline(always)]
    fn is_glibc() -> bool {
        false
    }

    #[inline(always)]
    fn has_hidden_room() -> bool {
        linked_heap::keeps_sizes()
    }

    #[inline(always)]
    unsafe fn measure(
        _: Function,
        request: Request,
        requested: usize,
        block: Block,
    ) -> Option<usize> {
        // SAFETY: the block is new, and has at least the size that was requested.
        unsafe { linked_heap::measure(block, request, requested) }
    }

    #[inline(always)]
    unsafe fn take(block: Block) -> Option<usize> {
        local().last_block.set(0);
        // SAFETY: the contracts are the same.
        unsafe { linked_heap::take(block) }
    }

    unsafe fn restore(block: Block, size: usize) {
        // SAFETY: the block is still the caller's, and has that size.
        unsafe { linked_heap::restore(block, size) };
    }

    unsafe fn free(block: Block) {
        // SAFETY: the contracts are the same.
        unsafe { linked_heap::free(block) }
    }
}

/// Whether a call from this address is the allocator's. It takes memory from the kernel with no
/// mark on the thread as it starts, and under the fast path.
pub fn is_allocators_code(address: usize) -> bool {
    heap_sizes::allocator().is_some_and(|it| it.code().any(|code| code.contains(&address)))
        || linked_heap::is_mapper(address)
}

/// Whether each new thread must [meet the allocator](meet_allocator).
pub fn must_meet_threads() -> bool {
    [heap_sizes::kind(), linked_heap::allocator()].contains(&Some(Allocator::Jemalloc))
}

/// jemalloc enrols a thread that asks for a size, until that runs its destructors. libc can free a
/// block after those, and a thread that was enrolled only then would stay so when it has gone.
pub fn meet_allocator() {
    if must_meet_threads() {
        heap_sizes::ask_about_null();
        linked_heap::ask_about_null();
    }
}
