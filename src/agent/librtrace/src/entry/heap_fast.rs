//! `malloc`, `calloc` and `free`, whose common case is most of what the agent costs a program.
//!
//! A block needs only counting if its size is at hand, the thread has a slot, no tracer is
//! attached to a probe, and no sample or flush is due. Each function here tests all that before it
//! counts, and otherwise leaves the whole event to [`heap`] by a tail call. Under a recorder it counts,
//! and then goes on to write the record.
//!
//! Each path is behind a [gate](current::Gates). Sizes come from glibc's chunk headers, from
//! [`page_sizes`] or, for a linked allocator that cannot be asked, from [`block_sizes`]. None of
//! the allocators that they serve passes a block from these functions on to another wrapper, so they
//! need no guard against counting it twice.

use core::mem::offset_of;

use ledger::layout::{LedgerMemory, Slot};
use preload::next::Failure;
use preload::{next, register};
use resource::Resource;

use crate::arch;
use crate::arch::heap::{piece, probe_sites};
use crate::count::local::Local;
use crate::count::slots;
use crate::count::thread_counters::{ThreadCounters, offsets};
use crate::event::heap;
use crate::event::sample_and_trace::{trace_acquisition, trace_release};
use crate::image::current;
use crate::image::types::function;
use crate::store::entries::Entry;
use crate::store::heaps::{Heap, Shared};
use crate::store::live::heap_sizes::{self, Block, Request};
use crate::store::live::{block_sizes, page_sizes};
use crate::store::sites::samples;

/// Where a slot would lie before the first.
const SLOTS: usize = offset_of!(LedgerMemory, slots) - size_of::<Slot>();

macro_rules! fast_path {
    ($function:ident, $($operands:tt)*) => {
        arch::heap::fast_path!(
            $function,
            gates = sym current::CURRENT,
            ledger = sym current::MAPPED,
            recorder = const offset_of!(LedgerMemory, header.control.recorder),
            slot_alloc = const SLOTS + offset_of!(Slot, alloc),
            slot_free = const SLOTS + offset_of!(Slot, free),
            slot_peak = const SLOTS + offset_of!(Slot, peak),
            armed = const offset_of!(Local, armed),
            slots = sym slots::ALL,
            counters = const offset_of!(slots::Slots, counters),
            scale = const size_of::<ThreadCounters>() / size_of::<Slot>(),
            one = const offsets::ONE,
            one_in_chunk = const offsets::ONE_IN_CHUNK,
            alloc = const offsets::ALLOC,
            free = const offsets::FREE,
            due = const offsets::DUE,
            free_due = const offsets::FREE_DUE,
            others = const offsets::OTHERS,
            ceiling = const offsets::CEILING,
            granted = sym heap_sizes::GRANTED,
            requests = const heap_sizes::SMALL_REQUESTS,
            page_sizes = sym page_sizes::TABLE,
            page_bias = const page_sizes::BIAS,
            max_page_size = const page_sizes::MAX_SIZE,
            filter = sym samples::FILTER,
            filter_shift = const samples::FILTER_SHIFT,
            $($operands)*
        )
    };
}

register!(malloc, Failure::Null);
register!(calloc, Failure::Null);
register!(free, Failure::Null);

#[cfg_attr(panic = "abort", unsafe(no_mangle))]
#[allow(dead_code)]
#[unsafe(naked)]
unsafe extern "C" fn malloc(size: usize) -> Block {
    fast_path!(malloc, next = sym heap_sizes::MALLOC, general = sym general_malloc, late = sym after_malloc, recorded = sym record_malloc,)
}

#[cfg_attr(panic = "abort", unsafe(no_mangle))]
#[allow(dead_code)]
#[unsafe(naked)]
unsafe extern "C" fn calloc(count: usize, size: usize) -> Block {
    fast_path!(calloc, next = sym heap_sizes::CALLOC, general = sym general_calloc, late = sym after_calloc, recorded = sym record_calloc,)
}

#[cfg_attr(panic = "abort", unsafe(no_mangle))]
#[allow(dead_code)]
#[unsafe(naked)]
unsafe extern "C" fn free(block: Block) {
    fast_path!(free, next = sym heap_sizes::FREE, general = sym general_free, recorded = sym record_free,)
}

const fn gate<H: Heap>() -> usize {
    if H::IS_LINKED {
        offset_of!(current::Gates, linked)
    } else {
        offset_of!(current::Gates, paged)
    }
}

/// Counts what a request with no alignment has given, if the path of pages can.
#[unsafe(naked)]
pub extern "C" fn try_acquire<H: Heap>(block: Block, requested: usize) -> bool {
    fast_path!(try_acquire, gate = const gate::<H>(),)
}

/// Defines a [shim](arch::entry) that counts a plain event by itself, and else goes on to the usual one.
macro_rules! own_shim {
    ($name:ident $($operands:tt)*) => {
        #[unsafe(naked)]
        pub unsafe extern "C" fn $name<H: Heap>() {
            fast_path!(
                $name,
                gate = const gate::<H>(),
                own_slot = const offset_of!(Local, slot_end),
                general = sym arch::entry::shim,
                $($operands)*
            )
        }
    };
}

own_shim!(own_acquire late = sym after_entry::<H>,);
own_shim!(own_release);
own_shim!(
    own_acquire_kept late = sym after_entry::<H>, kept = sym block_sizes::TOP, long = const block_sizes::LONG,
    leaf_bits = const block_sizes::LEAF_BITS, branch_bits = const block_sizes::BRANCH_BITS,
);
own_shim!(
    own_release_kept kept = sym block_sizes::TOP, long = const block_sizes::LONG,
    leaf_bits = const block_sizes::LEAF_BITS, branch_bits = const block_sizes::BRANCH_BITS,
);

unsafe extern "C" fn after_entry<H: Heap>(block: Block, requested: usize, entry: &Entry) -> Block {
    // SAFETY: the entry's function has just returned the block.
    unsafe { heap::count_late::<H>(entry.point.function, Request::Plain, requested, block) }
}

unsafe extern "C" fn general_malloc(size: usize) -> Block {
    // SAFETY: this is the function's prototype, and the argument is the program's.
    unsafe {
        let call = move || next!(malloc: unsafe extern "C" fn(usize) -> Block)(size);
        heap::allocate::<Shared>(function!("malloc"), Request::Plain, size, call)
    }
}

unsafe extern "C" fn general_calloc(count: usize, size: usize) -> Block {
    // SAFETY: this is the function's prototype, and the arguments are the program's.
    unsafe {
        let call = move || next!(calloc: unsafe extern "C" fn(usize, usize) -> Block)(count, size);
        heap::allocate::<Shared>(
            function!("calloc"),
            Request::Zeroed,
            count.saturating_mul(size),
            call,
        )
    }
}

unsafe extern "C" fn general_free(block: Block) {
    // SAFETY: this is the function's prototype, and the argument is the program's.
    unsafe {
        heap::deallocate::<Shared>(function!("free"), block, true, |it| {
            next!(free: unsafe extern "C" fn(Block))(it)
        });
    }
}

unsafe extern "C" fn after_malloc(block: Block, requested: usize) -> Block {
    // SAFETY: `malloc` has just returned the block.
    unsafe {
        heap::count_unless_nested::<Shared>(function!("malloc"), Request::Plain, requested, block)
    }
}

unsafe extern "C" fn after_calloc(block: Block, requested: usize) -> Block {
    // SAFETY: `calloc` has just returned the block.
    unsafe {
        heap::count_unless_nested::<Shared>(function!("calloc"), Request::Zeroed, requested, block)
    }
}

extern "C" fn record_malloc(block: u64, requested: u64, size: u64) -> u64 {
    trace_acquisition(block, requested, size, function!("malloc"), Resource::MEMORY)
}

extern "C" fn record_calloc(block: u64, requested: u64, size: u64) -> u64 {
    trace_acquisition(block, requested, size, function!("calloc"), Resource::MEMORY)
}

unsafe extern "C" fn record_free(block: Block, size: u64) {
    trace_release(function!("free"), block as u64, size);
    // SAFETY: this is the function's prototype, and the argument is the program's.
    unsafe { next!(free: unsafe extern "C" fn(Block))(block) }
}
