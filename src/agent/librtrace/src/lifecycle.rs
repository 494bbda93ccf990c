//! The start of a process image, after exec, fork or an attach, and the end of a thread.

use core::ffi::c_void;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use ledger::layout::{Control, Header, Identity, LedgerMemory, Origin};
use preload::{c_library, thread};
use resource::env::LinkedAllocator;
use resource::{Amount, Gap, Gaps, Module, Modules, Resource};

use crate::base::sys::SignalsBlocked;
use crate::count::{local, shared, slots};
use crate::image::draft::{self, Draft};
use crate::image::settings::{self, Settings};
use crate::image::types::Fork;
use crate::image::{child_env, current, directory, scan_mode, sweep, vfork};
use crate::linked;
use crate::store::live::{
    breaks, children, declared, descriptors, heap_sizes, ids, linked_heap, mappings, segments,
    threads, watches,
};
use crate::store::rings::pool;
use crate::store::rings::recording::{self, Inherited, Request};
use crate::store::{capture, libraries, python, sites};

/// The gaps that describe the address space, which a child shares with its parent.
const HEREDITARY: Gaps = Gaps::OF_LINKED_ALLOCATOR
    .with(Gap::OwnAllocator)
    .with(Gap::AllocatorEntries)
    .with(Gap::DeepBind)
    .with(Gap::Unwrapped)
    .with(Gap::BadSetting);

/// Unlike the claim, this survives a fork.
static HAS_BEGUN: AtomicBool = AtomicBool::new(false);

/// The ledger, which the first call in a process image makes. `None` means not to count.
#[inline]
pub fn ledger() -> Option<&'static LedgerMemory> {
    current::ledger().or_else(begin)
}

/// Whether a module's events count.
#[inline]
pub fn counts(module: Module) -> bool {
    counting(module).is_some()
}

/// The ledger, if they do.
#[inline(always)]
pub fn counting(module: Module) -> Option<&'static LedgerMemory> {
    ledger().filter(|ledger| Modules(ledger.header.control.modules.get()).contains(module))
}

/// Whether the caller is a child that runs in its parent's memory.
#[inline]
pub fn in_vfork_child() -> bool {
    vfork::may_be_child() && vfork::in_child(ledger())
}

/// Notes something that cannot be counted.
#[cold]
pub fn flag(gap: Gap) {
    if let Some(ledger) = ledger() {
        ledger.header.status.gaps.0.fetch_or(Gaps::default().with(gap).0, Relaxed);
    }
}

#[cold]
#[inline(never)]
fn begin() -> Option<&'static LedgerMemory> {
    if current::is_claimed() { current::ledger() } else { claim_and_begin() }
}

#[inline(never)]
fn claim_and_begin() -> Option<&'static LedgerMemory> {
    if !current::claim() {
        return current::ledger();
    } else if current::is_dormant() {
        return stay_dormant();
    }
    let is_child = HAS_BEGUN.swap(true, Relaxed);
    // A handler that left by `siglongjmp` would leave the child claimed, and never counted.
    let _blocked = is_child.then(SignalsBlocked::new);
    let (ledger, elder_siblings) =
        if is_child { begin_child(current::inherited()?)? } else { (begin_program()?, 0) };
    Some(open(ledger, elder_siblings))
}

/// Has events counted in a new ledger.
pub fn open(ledger: &'static LedgerMemory, elder_siblings: u64) -> &'static LedgerMemory {
    current::set(ledger);
    heap_sizes::open_fast_path();
    linked_heap::open_fast_path();
    let id = ledger.header.identity.id.get();
    if sweep::is_due(id, elder_siblings) {
        sweep::remove_dead(id);
    }
    ledger
}

/// A child of a detached process counts nothing, but may be attached to later.
#[cold]
fn stay_dormant() -> Option<&'static LedgerMemory> {
    let ledger = current::inherited()?;
    // The fork may have come while the parent was being attached to or detached.
    draft::leave_file(ledger);
    draft::drop_parents_lock();
    after_fork(Fork { parent: ledger, child: ledger });
    None
}

/// Has the agent hear of forks and of the ends of threads.
///
/// # Safety
/// Only the one thread that begins the first image may call this.
pub unsafe fn follow_process() {
    HAS_BEGUN.store(true, Relaxed);
    // SAFETY: the agent is never unloaded.
    unsafe { c_library::on_fork_in_child(on_fork) };
    current::wipe_on_fork();
    slots::start(on_thread_exit);
}

/// Writes into a new ledger what the settings say.
pub fn apply(settings: &Settings, ledger: &LedgerMemory) {
    let header = &ledger.header;
    header.identity.session.set(settings.session);
    header.identity.command.set(settings.command);
    header.identity.program.set(settings.program);
    header.control.level.set(settings.level as u64);
    header.control.modules.set(settings.modules.0);
    draft::prepare_far_totals(ledger);
    header.control.sample_bytes.set(settings.sample_bytes.unwrap_or(0));
}

/// Finds the interpreter and the open descriptors.
///
/// # Safety
/// As for [`python::interpreter::start`].
pub unsafe fn take_stock(settings: &Settings, draft: &Draft) {
    // SAFETY: that is the caller's promise.
    unsafe { python::interpreter::start(draft.file(), settings.reads_python_frames) };
    if settings.modules.contains(Module::File) {
        let held = Amount { count: descriptors::inherit(draft.descriptor()), bytes: 0 };
        shared::inherit(draft.file(), Resource::FD, held);
    }
}

#[inline(never)]
fn begin_program() -> Option<&'static LedgerMemory> {
    // SAFETY: the program has not begun, so nothing changes the environment. Only the one thread
    // that has claimed the first image gets here.
    let settings = unsafe {
        let settings = Settings::read()?;
        directory::set_path(settings.directory);
        follow_process();
        settings
    };

    let request = settings
        .recorder
        .and_then(Request::parse)
        .filter(|request| directory::is_recording(request.token));
    request.iter().for_each(|request| scan_mode::start(request.flags));
    if settings.keep {
        // SAFETY: the program has not begun, so nothing changes the environment.
        unsafe { child_env::keep(settings.environment) };
    }
    // SAFETY: there is no parent to replace.
    let draft = unsafe { Draft::new(Origin::Exec, request.is_some(), None) }?;
    let header = &draft.file().header;
    apply(&settings, draft.file());
    header.identity.samples.set(sites::samples::table_address() as u64);
    header.identity.mappings.set(mappings::list_address() as u64);
    header.identity.breaks.set(breaks::table_address() as u64);
    if let Some(request) = request.filter(|_| draft.has_file()) {
        // SAFETY: the program has not begun, so it has not overwritten its arguments.
        recording::begin_program(draft.file(), &request, &mut unsafe { settings::arguments() });
    }
    let heap = if settings.modules.contains(Module::Memory) {
        // SAFETY: the program has not begun.
        unsafe { begin_heap(settings.linked_allocator) }
    } else {
        Gaps(0)
    };
    let allocator = linked_heap::allocator().or(heap_sizes::kind());
    header.identity.allocator.set(allocator.map_or(0, |it| it as u64));
    header.status.gaps.set(settings.gaps.union(heap).0);
    // SAFETY: the program has not begun.
    unsafe { take_stock(&settings, &draft) };
    // SAFETY: there is no parent to replace.
    unsafe { draft.publish(None) }
}

/// Finds the program's allocators, and gives what keeps their blocks from being counted.
///
/// # Safety
/// As for [`linked::start`]. No heap call may be being counted.
pub unsafe fn begin_heap(wanted: LinkedAllocator) -> Gaps {
    // SAFETY: that is the caller's promise.
    let linked = unsafe { linked::start(wanted) };
    let shared = if linked.takes_malloc { Gaps(0) } else { heap_sizes::start() };
    linked.gaps.union(shared)
}

/// Also gives the number of children that the parent has had before.
#[inline(never)]
fn begin_child(parent: &'static LedgerMemory) -> Option<(&'static LedgerMemory, u64)> {
    draft::drop_parents_lock();
    let recording = Inherited::of(parent);
    let Header { identity, control, status, .. } = &parent.header;
    let (parent_id, gaps) = (identity.id.get(), status.gaps.get() & HEREDITARY.0);
    let is_attached = status.is_attached.get();
    // SAFETY: both are made of words.
    let kept: (Identity, Control) = unsafe { core::mem::zeroed() };
    copy_settings((identity, control), (&kept.0, &kept.1));
    let elder_siblings = status.children.add(1);
    // Only declarations need both ledgers at once.
    let over = (status.customs.get() | status.contexts.get() | status.functions.get() == 0)
        .then_some(parent);
    // SAFETY: the parent's ledger came from `publish`, by way of `current`.
    let draft = unsafe { Draft::new(Origin::Fork, recording.is_some(), over) };
    if !draft.as_ref().is_some_and(Draft::has_file) && identity.id.get() == parent_id {
        status.children.add(1u64.wrapping_neg());
        status.uncounted_children.add(1);
    }
    let draft = draft?;
    let header = &draft.file().header;
    header.identity.parent.set(parent_id);
    header.status.gaps.set(gaps);
    header.status.is_attached.set(is_attached);
    copy_settings((&kept.0, &kept.1), (&header.identity, &header.control));
    draft::prepare_far_totals(draft.file());
    after_fork(Fork { parent, child: draft.file() });
    if let Some(recording) = recording.as_ref().filter(|_| draft.has_file()) {
        recording.begin(draft.file());
    }
    // SAFETY: the parent's ledger came from `publish`, by way of `current`.
    Some((unsafe { draft.publish(Some(parent)) }?, elder_siblings))
}

/// Copies what a child has just as its parent does.
fn copy_settings(
    (from, from_control): (&Identity, &Control),
    (to, to_control): (&Identity, &Control),
) {
    to.session.set(from.session.get());
    to.command.copy(&from.command);
    to.program.copy(&from.program);
    to.allocator.set(from.allocator.get());
    to.samples.set(from.samples.get());
    to.mappings.set(from.mappings.get());
    to.breaks.set(from.breaks.get());
    to_control.level.set(from_control.level.get());
    to_control.modules.set(from_control.modules.get());
    to_control.sample_bytes.set(from_control.sample_bytes.get());
}

/// Brings every piece of state into line with a forked child: frees the locks of threads that
/// did not survive, copies what the child inherits, and forgets the rest.
fn after_fork(fork: Fork<'_>) {
    child_env::after_fork();
    pool::after_fork();
    capture::after_fork();
    // Declarations come first, since without them no custom resource is counted at all.
    declared::after_fork(fork);
    libraries::after_fork();
    python::interpreter::after_fork(fork.child);
    python::memory::after_fork();
    sites::fork::after_fork(fork);
    sites::samples::after_fork();
    mappings::after_fork();
    segments::after_fork();
    threads::after_fork();
    children::after_fork();
    watches::after_fork(fork);
    // Each of these reads what the next one resets.
    ids::after_fork(fork);
    shared::after_fork(fork);
    // SAFETY: this is a forked child, in which no thread can claim a slot until there is a ledger.
    unsafe { slots::after_fork() };
    local::after_fork();
}

/// Makes a child's ledger at once, before it can change its user or its root.
extern "C" fn on_fork() {
    current::wipe();
    // Reading the wiped page before writing it would cost a second fault.
    if !thread::is_foreign() {
        claim_and_begin();
    }
}

extern "C" fn on_thread_exit(_: *mut c_void) {
    // After a fork that ran no handler, the thread still has its parent's slot and record. Asking
    // for the ledger makes the thread forget those.
    let is_counted = ledger().is_some();
    if let Some(at_end) = threads::own().at_end.take().filter(|_| is_counted) {
        at_end();
    }
    slots::bar();
    capture::leave_slot();
    if is_counted {
        slots::release();
    }
}
