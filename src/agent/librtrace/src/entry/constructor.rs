//! What the loader calls: the library's constructor and destructor.

use ledger::layout::Header;
use ledger::rings::flags;
use preload::object::Object;
use preload::{c_library, thread};
use resource::{Gap, Module, Resource};

use super::{absent, exit_pause, heap_binding, python, sanitizer, scan_start};
use crate::base::strings::Strings;
use crate::base::{sys, syscall_policy};
use crate::count::shared;
use crate::event::watches;
use crate::image::{current, ending, scan_mode, settings, sweep};
use crate::store::libraries;
use crate::store::live::{descriptors, linked_heap};
use crate::store::rings::recording;
use crate::{lifecycle, linked};

/// The agent is linked with `-z initfirst`, so this runs before any other constructor.
///
/// # Safety
/// Only the loader may call this, as it starts the program or for `rtrace attach`.
unsafe extern "C" fn on_load(_: i32, _: Strings, environment: Strings) {
    thread::note_native();
    // SAFETY: the kernel answers the probe.
    unsafe { unwind::set_probe(sys::is_readable) };
    if Object::is_own_attached() {
        return current::make_dormant();
    }
    // SAFETY: the loader passes the environment, and no code has run that could start a thread.
    unsafe {
        // musl passes no arguments.
        if !c_library::is_musl() {
            settings::offer_environment(environment);
        }
        sanitizer::let_runtime_start();
        absent::hide();
        if let Some(ledger) = lifecycle::ledger().filter(|ledger| recording::is_on(ledger)) {
            libraries::name_all(ledger);
        }
        if linked_heap::allocator().is_some() {
            heap_binding::arm_linked();
        }
        if heap_binding::bind_shared().is_err() {
            lifecycle::flag(Gap::AllocatorEntries);
        }
        heap_binding::shorten_calls();
    }
    if lifecycle::counts(Module::Python) {
        // SAFETY: no code of the program's has run.
        unsafe { python::start() };
    }
    sys::enable_mmap_hint();
    exit_pause::start();
    if let Some(ledger) = current::ledger().filter(|_| scan_mode::is_on()) {
        // SAFETY: no code of the program's has run.
        unsafe { scan_start::prepare(ledger) };
    }
}

/// Counting goes on after this, in a file that may have no name.
///
/// A seccomp filter from an inline system call is unseen, and may kill the process for any call.
/// So none is made unless a command of rtrace's waits for the result.
extern "C" fn on_exit() {
    ending::mark();
    let Some(ledger) = current::ledger() else { return };
    let Header { identity, status, .. } = &ledger.header;
    let head = recording::is_on(ledger).then(|| recording::head(ledger)).flatten();
    let must_pause = head.is_some_and(|head| head.flags.get() & flags::PAUSE_AT_EXIT != 0);
    if !must_pause && (identity.session.get() == 0 || syscall_policy::expects_filter()) {
        return;
    }
    // A vfork child that calls `exit` gets here too.
    if sys::pid() == Ok(identity.pid.get()) {
        if linked::later::is_any_loaded() {
            lifecycle::flag(Gap::AllocatorUnsupported);
        }
        watches::check_all();
        let kept = !sweep::remove_own(identity.id.get());
        if kept
            && lifecycle::counts(Module::File)
            && let Some(listed) = descriptors::count_open()
        {
            status.counted_at_exit.set(shared::live(Resource::FD).count);
            status.descriptors_at_exit.set(listed + 1);
        }
        exit_pause::schedule();
    }
}

#[cfg_attr(panic = "abort", used, unsafe(link_section = ".init_array"))]
static ON_LOAD: unsafe extern "C" fn(i32, Strings, Strings) = on_load;

#[cfg_attr(panic = "abort", used, unsafe(link_section = ".fini_array"))]
static ON_EXIT: extern "C" fn() = on_exit;
