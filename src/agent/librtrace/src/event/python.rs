//! The events of the blocks of CPython's own allocator. They are sampled, as the heap's are.

use core::sync::atomic::AtomicBool;
use core::sync::atomic::Ordering::Relaxed;

use ledger::layout::{LedgerMemory, Word};
use ledger::record::Kind;
use preload::c_library;
use resource::{Amount, Function, Resource};

use super::sample_and_trace;
use crate::arch;
use crate::count::local::local;
use crate::count::sampler::Countdown;
use crate::count::shared;
use crate::image::current;
use crate::image::types::Event;
use crate::store::live::block_sizes;
use crate::store::rings::recording;
use crate::store::sites::samples;

const RESOURCE: Resource = Resource::PYTHON;

/// Whether every caller of the allocator holds the same GIL.
pub static HAS_ONE_GIL: AtomicBool = AtomicBool::new(false);

arch::initial_exec! {
    /// The three words of the thread's [`Countdown`].
    // SAFETY: they are integers.
    fn stream() -> [Word; 3] = unsafe { "rtrace_python_stream" };
}

/// Whether no other thread can be in the allocator. Locked additions would be most of an event's time.
#[inline(always)]
fn is_exclusive() -> bool {
    HAS_ONE_GIL.load(Relaxed) || c_library::is_single_threaded()
}

/// # Safety
/// The allocator must have just given the caller this block, of at least this size.
#[inline(always)]
pub unsafe fn acquire(
    ledger: &'static LedgerMemory,
    function: Function,
    block: usize,
    size: usize,
    requested: usize,
) {
    // SAFETY: the block is the caller's alone.
    if unsafe { block_sizes::set(block, size) }.is_none() {
        return current::miss();
    }
    let (id, size) = (block as u64, size as u64);
    probes::agent::alloc(RESOURCE, id, size, function, local().context.get());
    match is_exclusive() {
        true => shared::acquire_exclusively(ledger, RESOURCE, Amount::one(size)),
        false => shared::acquire(ledger, RESOURCE, Amount::one(size)),
    }
    if recording::is_on(ledger) {
        sample_and_trace::trace_acquisition(id, requested as u64, size, function, RESOURCE);
    }
    let [position, due, mean] = stream();
    position.set(position.get().wrapping_add(size));
    if let Some(weight) =
        samples::draw(ledger, Countdown { position: position.get(), due, mean }, size)
    {
        sample_and_trace::sampled(ledger, Event { resource: RESOURCE, function, id, size }, weight);
    }
}

/// Gives the size of the block, unless it was never counted.
///
/// # Safety
/// The caller must be about to give the block back.
#[inline(always)]
pub unsafe fn release(
    ledger: &'static LedgerMemory,
    function: Function,
    block: usize,
) -> Option<usize> {
    // SAFETY: the block is the caller's alone.
    let (id, size) = (block as u64, unsafe { block_sizes::take(block) }? as u64);
    probes::agent::free(RESOURCE, id, size, function, local().context.get());
    match is_exclusive() {
        true => shared::release_exclusively(ledger, RESOURCE, Amount::one(size)),
        false => shared::release(ledger, RESOURCE, Amount::one(size)),
    }
    if let Some(sample) = samples::take(RESOURCE, id) {
        samples::release(ledger, sample);
    }
    sample_and_trace::trace(
        ledger,
        Kind::Release,
        &Event { resource: RESOURCE, function, id, size },
        0,
        &[],
    );
    Some(size as usize)
}
