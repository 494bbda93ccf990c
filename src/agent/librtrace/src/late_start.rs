//! Beginning and ending the counts of a process that was already running.
//!
//! Its other threads run on meanwhile, and only forward their calls while there is no ledger. After
//! a detach, one that was in the middle of an event finishes it in private memory.

use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use ledger::layout::{LedgerMemory, Origin};
use resource::env::LinkedAllocator;
use resource::{Amount, Module, Resource};

use crate::base::sys;
use crate::count::{shared, slots};
use crate::image::draft::{self, Draft};
use crate::image::settings::Settings;
use crate::image::{current, directory, ending};
use crate::lifecycle;
use crate::store::live::children::{self, Moment};
use crate::store::live::{descriptors, ids, mappings, page_sizes, threads, watches};
use crate::store::rings::pool;
use crate::store::{libraries, python, sites};

/// Makes a ledger, in which the heap starts with `heap`.
///
/// # Safety
/// The agent must be dormant, and the caller must hold the loader's lock.
pub unsafe fn begin(settings: &Settings, heap: Amount) -> Option<&'static LedgerMemory> {
    static HAS_PREPARED: AtomicBool = AtomicBool::new(false);
    static HEAP_GAPS: AtomicU64 = AtomicU64::new(0);
    let earlier = current::inherited();
    // SAFETY: a dormant agent reads no path, and an earlier ledger came from `publish`.
    let draft = unsafe {
        directory::set_path(settings.directory);
        Draft::new(Origin::Attach, false, earlier)
    }?;
    if !draft.has_file() {
        draft.discard();
        return None;
    }
    if !HAS_PREPARED.swap(true, Relaxed) {
        // SAFETY: the loader's lock keeps out other callers and `dlclose`, and nothing is patched.
        unsafe {
            lifecycle::follow_process();
            HEAP_GAPS.store(lifecycle::begin_heap(LinkedAllocator::Warn).0, Relaxed);
        }
    }
    if sys::pid() == Ok(sys::thread_id().into()) {
        unwind::note_main_thread();
    }
    let (ledger, counts_heap) = (draft.file(), settings.modules.contains(Module::Memory));
    let status = &ledger.header.status;
    lifecycle::apply(settings, ledger);
    status.is_attached.set(1);
    status.gaps.set(settings.gaps.0 | if counts_heap { HEAP_GAPS.load(Relaxed) } else { 0 });
    // SAFETY: no thread counts while the agent is dormant.
    if earlier.is_some() && unsafe { forget_earlier(ledger) }.is_err() {
        earlier.inspect(|&ledger| draft::leave_file(ledger));
        draft::drop_lock();
        return None;
    }
    shared::inherit(ledger, Resource::MEMORY, if counts_heap { heap } else { Amount::ZERO });
    // SAFETY: the agent has been attached, and an earlier ledger came from `publish`.
    let ledger = unsafe {
        lifecycle::take_stock(settings, &draft);
        draft.publish(earlier)
    }?;
    Some(lifecycle::open(ledger, 0))
}

/// Forgets all that was live at the last detach, since its release may have gone unseen.
///
/// # Safety
/// No thread may be counting.
unsafe fn forget_earlier(ledger: &LedgerMemory) -> sys::Result<()> {
    pool::after_fork();
    libraries::restart(ledger);
    python::memory::unmapping(0, usize::MAX, || {});
    sites::restart::forget_all();
    page_sizes::forget_all();
    descriptors::forget_all();
    mappings::forget_all();
    threads::forget_all();
    watches::forget_all();
    children::remove_all(Moment::now(), &mut |_, _| {});
    ids::LIVE.retain(&mut |_, _, _| false);
    Resource::all().for_each(|resource| shared::inherit(ledger, resource, Amount::ZERO));
    // SAFETY: that is the caller's promise.
    unsafe { slots::restart(ledger) }
}

/// Ends the ledger as an exit would.
pub fn end(ledger: &'static LedgerMemory) {
    ending::mark();
    current::make_dormant();
    draft::leave_file(ledger);
    draft::drop_lock();
}
