//! The events of threads.

use core::ffi::c_int;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ledger::record::Hint;
use libc::pthread_t;
use preload::arch::thread_pointer;
use preload::{c_library, page};
use resource::{Arg, Function, Module, Resource};

use super::{report, scan};
use crate::arch::{self, Continuation};
use crate::count::slots;
use crate::image::types::{Event, function};
use crate::image::{current, scan_mode};
use crate::lifecycle;
use crate::store::live::threads::{Record, Released, Step, Ticket, own};
use crate::store::{heaps, libraries};

/// What a program asks of a new thread.
pub struct Request {
    pub function: Function,
    pub start: Continuation,
    /// Where it wants the `pthread_t`.
    pub result: *mut pthread_t,
    pub stack_size: u64,
    pub is_detached: bool,
}

fn report_release(released: Released) {
    if let Some((event, site, handle)) = released {
        hint_at_result(Hint::RemoveRoot, handle);
        report::release(event, site, &[]);
    }
}

/// Where a thread's control block has its result. It is 0 unless a scan needs it.
static RESULT_OFFSET: AtomicUsize = AtomicUsize::new(0);
/// How much of a stack that an earlier thread has used can still hold its pointers. libc gives the
/// rest back to the kernel.
const REUSED_STACK_BYTES: usize = 24 << 10;

/// The result of a thread that has ended is a root until that is joined.
fn hint_at_result(hint: Hint, handle: pthread_t) {
    if let offset @ 1.. = RESULT_OFFSET.load(Relaxed) {
        scan::hint(hint, (handle as usize).wrapping_add(offset), size_of::<usize>());
    }
}

fn hint_at_argument(hint: Hint, record: &Record) {
    scan::hint(hint, record.argument_address(), size_of::<usize>());
}

/// Removes what an earlier thread has left in the calling one's stack and control block.
#[inline(never)]
fn prepare_for_scan(record: &'static Record) {
    let start = [first_function as *const () as usize, (&raw const *record).addr()];
    // SAFETY: libc has made this thread, which has no result yet.
    unsafe {
        if let Some(offset) = c_library::thread_result_offset(thread_pointer(), start) {
            RESULT_OFFSET.store(offset, Relaxed);
            ((thread_pointer() + offset) as *mut usize).write(0);
        }
    }
    // The control block and a guard may each take a page of the stated size.
    let used =
        thread_pointer().wrapping_sub(arch::stack_pointer()).saturating_add(3 * page::size());
    let bytes = (record.stack_size() as usize).saturating_sub(used).min(REUSED_STACK_BYTES) & !127;
    if scan_mode::scrubs() && bytes > 0 {
        // SAFETY: the thread has just begun, so all that its stack has below this frame is free.
        unsafe { arch::wipe_stack(0, bytes) };
    }
}

arch::thread_trampoline!(fn first_function = begin);

/// Runs in a new thread, before the program's start function.
extern "C" fn begin(record: &'static Record) -> Continuation {
    // SAFETY: the creator is still in its call, or has named the thread itself.
    report_release(unsafe { record.name(c_library::handle_of(thread_pointer())) });
    own().at_end.set(Some(end));
    if slots::expect_exit().is_none() {
        current::miss();
    }
    heaps::meet_allocator();
    if scan_mode::is_on() {
        prepare_for_scan(record);
    }
    let start = record.begin();
    hint_at_argument(Hint::RemoveRoot, record);
    start
}

arch::thread_trampoline!(fn first_of_uncounted = begin_uncounted);

extern "C" fn begin_uncounted(record: &'static Record) -> Continuation {
    heaps::meet_allocator();
    let start = record.begin();
    hint_at_argument(Hint::RemoveRoot, record);
    own().record.take().inspect(|record| record.discard());
    start
}

/// Creates a thread that is not counted, by a `call` that gives 0 if it works.
#[inline(always)]
pub fn create_uncounted(start: Continuation, call: impl FnOnce(Continuation) -> c_int) -> c_int {
    let record =
        heaps::must_meet_threads().then(|| Record::new(start, core::ptr::null_mut(), 0, false));
    let Some((record, _)) = record.flatten() else { return call(start) };
    hint_at_argument(Hint::AddRoot, record);
    let status = call(Continuation {
        function: first_of_uncounted as *const () as usize,
        argument: (&raw const *record).expose_provenance(),
    });
    if status != 0 {
        hint_at_argument(Hint::RemoveRoot, record);
        record.discard();
    }
    status
}

fn end() {
    if let Some(record) = own().record.take() {
        hint_at_result(Hint::AddRoot, c_library::handle_of(thread_pointer()));
        report_release(record.step(Step::Ended, function!("pthread_exit")));
    }
}

/// Creates a thread by `call`, which takes a place for the `pthread_t` and a start, and gives 0 if
/// it works. `errno_of` gives the cause of a failure.
///
/// # Safety
/// The request must be the program's, and valid for the function that `call` calls.
#[inline(always)]
pub unsafe fn create(
    request: Request,
    call: impl FnOnce(*mut pthread_t, Continuation) -> c_int,
    errno_of: impl FnOnce(c_int) -> c_int,
) -> c_int {
    let Request { function, start, result, stack_size, is_detached } = request;
    let Some((record, id)) = Record::new(start, result, stack_size, is_detached) else {
        current::miss();
        return call(result, start);
    };
    // SAFETY: the program keeps the start function loaded until the thread has run it.
    let frame =
        report::wants_arguments().then(|| unsafe { libraries::frame_of(start.function as u64) });
    let mut handle = 0;
    let through_record = Continuation {
        function: first_function as *const () as usize,
        argument: (&raw const *record).expose_provenance(),
    };
    hint_at_argument(Hint::AddRoot, record);
    let status = call(&raw mut handle, through_record);
    if status != 0 {
        hint_at_argument(Hint::RemoveRoot, record);
        record.discard();
        report::fail(Resource::THREAD, function, stack_size, errno_of(status));
        return status;
    }
    // SAFETY: unless the thread has been named already, it has run none of the program's code.
    report_release(unsafe { record.name(handle) });
    let text = frame.filter(|frame| frame.library().is_some()).map(|frame| frame.to_text());
    frame.zip(current::ledger()).inspect(|&(frame, ledger)| libraries::publish_for(ledger, frame));
    let start = text.as_ref().map(|text| Arg::text(Arg::START, text));
    let event = Event { resource: Resource::THREAD, function, id, size: stack_size };
    let site = report::acquire(event, stack_size, start.as_slice());
    report_release(record.step(Step::Reported(site), function));
    status
}

/// Joins or detaches a thread by `call`, which gives 0 if it works. Another thread can get the
/// `pthread_t` as soon as it has, so the look-up comes first.
#[inline(always)]
pub fn let_go(
    function: Function,
    step: Step,
    handle: pthread_t,
    call: impl FnOnce() -> c_int,
) -> c_int {
    let ticket = lifecycle::counts(Module::Thread).then(|| Ticket::find(handle)).flatten();
    let status = call();
    // A signal handler may have forked meanwhile, and the child must have its own state first.
    if status == 0 && lifecycle::ledger().is_some() {
        report_release(ticket.and_then(|ticket| ticket.step(step, function)));
    }
    status
}
