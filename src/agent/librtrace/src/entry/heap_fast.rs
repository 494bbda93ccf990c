//! `malloc`, `calloc`, `realloc` and `free`, whose common case is most of what the agent costs a program.
//!
//! A block needs only counting if its size is at hand, the thread has a slot, no tracer is
//! attached to a probe, and no sample or flush is due. Each function here tests all that before it
//! counts, and otherwise leaves the whole event to [`heap`] by a tail call. Under a recorder it counts,
//! and then goes on to write the record. `realloc` makes the tests for its release, and again for its
//! acquisition, and leaves the records of a resize to [`heap`].
//!
//! Each path is behind a [gate](current::Gates). Sizes come from glibc's chunk headers, from
//! [`page_sizes`] or, for a linked allocator that cannot be asked, from [`block_sizes`]. None of
//! the allocators that they serve passes a block from `malloc`, `calloc` or `free` on to another
//! wrapper, and nor does glibc from `realloc`. So only the `realloc` for pages has a guard against
//! counting a block twice.

use core::mem::offset_of;

use ledger::layout::{LedgerMemory, Slot};
use preload::next::Failure;
use preload::{next, register};
use resource::Resource;

use crate::arch;
use crate::arch::heap::{LEDGER_BIAS, piece, probe_site};
use crate::count::local::Local;
use crate::count::thread_counters::{SMALLEST, ThreadCounters, offsets};
use crate::count::{amounts, limits, slots};
use crate::event::heap::{self, Resize};
use crate::event::sample_and_trace::{trace_acquisition, trace_release};
use crate::image::current;
use crate::image::types::function;
use crate::store::entries::Entry;
use crate::store::heaps::{Heap, Shared};
use crate::store::live::heap_sizes::{self, Block, Request};
use crate::store::live::{block_sizes, page_sizes};
use crate::store::sites::samples;

/// Where a slot would lie before the first. This and the next are from the ledger's biased address.
const SLOTS: usize = offset_of!(LedgerMemory, slots) - size_of::<Slot>() - LEDGER_BIAS;
const RECORDER: isize =
    offset_of!(LedgerMemory, header.control.recorder).wrapping_sub(LEDGER_BIAS).cast_signed();

macro_rules! fast_path {
    ($($function:ident)+, $($operands:tt)*) => {
        arch::heap::fast_path!(
            $($function)+,
            gates = sym current::CURRENT,
            ledger = sym current::BIASED,
            recorder = const RECORDER,
            slot_alloc = const SLOTS + offset_of!(Slot, alloc),
            slot_free = const SLOTS + offset_of!(Slot, free),
            slot_peak = const SLOTS + offset_of!(Slot, peak),
            armed = const offset_of!(Local, armed),
            mark = const offset_of!(Local, in_allocator),
            own_slot = const offset_of!(Local, slot_end),
            slots = sym slots::ALL,
            counters = const offset_of!(slots::Slots, counters),
            scale = const size_of::<ThreadCounters>() / size_of::<Slot>(),
            amounts = sym amounts::TABLE,
            no_bytes = const amounts::NO_BYTES,
            listed = const amounts::LIMIT,
            alloc = const offsets::ALLOC,
            free = const offsets::FREE,
            due = const offsets::DUE,
            until_flush = const offsets::UNTIL_FLUSH,
            smallest = const SMALLEST,
            others = const offsets::OTHERS,
            limits = const offsets::LIMITS,
            limits_less_peak = const offsets::LIMITS_LESS_PEAK,
            due_signs = const limits::DUE_SIGNS,
            max_size = const limits::MAX_SIZE,
            granted = sym heap_sizes::GRANTED,
            requests = const heap_sizes::SMALL_REQUESTS,
            resizes = sym heap_sizes::SMALL_RESIZES,
            barred = const page_sizes::BARRED.cast_signed(),
            page_sizes = sym page_sizes::TABLE,
            page_bias = const page_sizes::BIAS,
            max_page_size = const page_sizes::MAX_SIZE,
            filter = sym samples::FILTER,
            filter_shift = const samples::FILTER_SHIFT,
            $($operands)*
        )
    };
}

/// Defines an exported function, which takes sizes from headers, and the one that it goes on to,
/// which takes them from pages.
macro_rules! by_header_or_page {
    ($name:ident, $by_page:ident, $general:ident, $arguments:tt $(-> $result:ty)?; $($operands:tt)*) => {
        register!($name, Failure::Null);

        #[cfg_attr(panic = "abort", unsafe(no_mangle))]
        #[allow(dead_code)]
        #[unsafe(naked)]
        unsafe extern "C" fn $name $arguments $(-> $result)? {
            fast_path!(
                $name header,
                gate = const offset_of!(current::Gates, header),
                closed = sym $by_page,
                general = sym $general,
                $($operands)*
            )
        }

        #[unsafe(naked)]
        unsafe extern "C" fn $by_page $arguments $(-> $result)? {
            fast_path!($name page, gate = const gate::<Shared>(), closed = sym $general, general = sym $general, $($operands)*)
        }
    };
}

by_header_or_page!(
    malloc, paged_malloc, general_malloc, (size: usize) -> Block;
    next = sym heap_sizes::MALLOC, late = sym after_malloc, recorded = sym record_malloc,
);
by_header_or_page!(
    calloc, paged_calloc, general_calloc, (count: usize, size: usize) -> Block;
    next = sym heap_sizes::CALLOC, late = sym after_calloc, recorded = sym record_calloc,
);
by_header_or_page!(
    realloc, paged_realloc, general_realloc, (block: Block, size: usize) -> Block;
    next = sym heap_sizes::REALLOC, late = sym after_realloc, recorded = sym record_realloc,
    unreleased = sym finish_realloc,
);
by_header_or_page!(
    free, paged_free, general_free, (block: Block);
    next = sym heap_sizes::FREE, recorded = sym record_free,
);

/// Where the exported function of each name goes on to for sizes from pages.
pub fn paged_versions() -> [(&'static [u8], *const ()); 4] {
    [
        (b"malloc", paged_malloc as _),
        (b"calloc", paged_calloc as _),
        (b"realloc", paged_realloc as _),
        (b"free", paged_free as _),
    ]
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

const REALLOC: Resize = Resize::plain(function!("realloc"));

/// # Safety
/// As for `realloc`.
#[inline(always)]
pub unsafe fn next_realloc(block: Block, size: usize) -> Block {
    // SAFETY: this is the function's prototype, and the caller keeps its contract.
    unsafe { next!(realloc: unsafe extern "C" fn(Block, usize) -> Block)(block, size) }
}

unsafe extern "C" fn general_realloc(block: Block, size: usize) -> Block {
    // SAFETY: the arguments are the program's.
    unsafe { heap::reallocate::<Shared>(REALLOC, block, size, move || next_realloc(block, size)) }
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

unsafe extern "C" fn finish_realloc(
    old: Block,
    requested: usize,
    size: usize,
    block: Block,
) -> Block {
    // SAFETY: `realloc` has just returned the block, and the old one had that size and no sample.
    unsafe { heap::count_resize::<Shared>(REALLOC, old, size, requested, block) }
}

unsafe extern "C" fn after_realloc(block: Block, requested: usize) -> Block {
    // SAFETY: `realloc` has just returned the block. Only a scan needs to know how much was kept.
    unsafe {
        heap::count_unless_nested::<Shared>(
            REALLOC.function,
            Request::Resize(requested),
            requested,
            block,
        )
    }
}

extern "C" fn record_malloc(block: u64, requested: u64, size: u64) -> u64 {
    trace_acquisition(block, requested, size, function!("malloc"), Resource::MEMORY)
}

extern "C" fn record_calloc(block: u64, requested: u64, size: u64) -> u64 {
    trace_acquisition(block, requested, size, function!("calloc"), Resource::MEMORY)
}

extern "C" fn record_realloc(block: u64, requested: u64, size: u64) -> u64 {
    trace_acquisition(block, requested, size, REALLOC.function, Resource::MEMORY)
}

unsafe extern "C" fn record_free(block: Block, size: u64) {
    trace_release(function!("free"), block as u64, size);
    // SAFETY: this is the function's prototype, and the argument is the program's.
    unsafe { next!(free: unsafe extern "C" fn(Block))(block) }
}
