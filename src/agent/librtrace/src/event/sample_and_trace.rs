//! What the levels above `count` add to an event: its stack, its site and its record.

use ledger::layout::LedgerMemory;
use ledger::record::Kind;
use ledger::rings::flags;
use preload::c_library;
use resource::{Amount, Arg, Function, Resource};
use unwind::Here;

use crate::count::local::local;
use crate::count::sampler::Countdown;
use crate::count::{shared, slots};
use crate::image::current;
use crate::image::types::{Event, Site};
use crate::store::capture::{self, CaptureGuard, CaptureState};
use crate::store::libraries::Captured;
use crate::store::rings::recording;
use crate::store::rings::ring::{Record, Traced};
use crate::store::sites::{directory, examples, samples, totals};

/// Does whichever is due for a heap block or a transfer: tracing, sampling, and flushing the peak.
/// Returns the id.
#[inline(never)]
pub fn acquire_slow_path(
    resource: Resource,
    function: Function,
    id: u64,
    size: u64,
    requested: u64,
) -> u64 {
    let Some(ledger) = current::ledger() else { return id };
    let counters = local().counters();
    if recording::is_on(ledger) {
        trace_acquisition(id, requested, size, function, resource);
    }
    let countdown = counters.map_or_else(
        || Countdown::without_slot(resource, size),
        |counters| counters.countdown(resource),
    );
    if let Some(weight) = samples::draw(ledger, countdown, size) {
        sampled(ledger, Event { resource, function, id, size }, weight);
    }
    // A copy may come from a signal handler, in the middle of a flush.
    if let Some(counters) = counters.filter(|_| resource == Resource::MEMORY)
        && counters.flush_after_acquire()
    {
        samples::after_growth(ledger, counters);
    }
    // If the compiler saw that the result is the argument, the wrapper would save the id in a
    // register across this call, and lose its tail call.
    core::hint::black_box(id)
}

/// Traces a block or a transfer that has been counted, and returns its id. All of them pass
/// through this one function, since a stack cache serves the captures of only one instruction.
#[inline(never)]
pub fn trace_acquisition(
    id: u64,
    requested: u64,
    size: u64,
    function: Function,
    resource: Resource,
) -> u64 {
    #[cold]
    #[inline(never)]
    unsafe fn any(frame: Here, event: Event, requested: u64) {
        // SAFETY: the frame is the caller's.
        current::ledger().inspect(|ledger| unsafe {
            record(ledger, frame, Kind::Acquire, &event, requested, &[])
        });
    }
    let event = || Event { resource, function, id, size };
    Here::with(
        #[inline(always)]
        |frame| {
            // SAFETY: the frame is this function's, and the state is ready.
            let find = |it: &mut CaptureState| unsafe { it.find(frame, true) }.map(Traced::Known);
            if try_usual(Kind::Acquire, event(), requested, find).is_none() {
                // SAFETY: the frame is this function's.
                unsafe { any(frame, event(), requested) };
            }
        },
    );
    core::hint::black_box(id)
}

/// Traces the release of a heap block that has been counted.
#[inline(always)]
pub fn trace_release(function: Function, id: u64, size: u64) {
    #[cold]
    #[inline(never)]
    fn any(function: Function, id: u64, size: u64) {
        let event = Event { resource: Resource::MEMORY, function, id, size };
        current::ledger().inspect(|ledger| trace(ledger, Kind::Release, &event, 0, &[]));
    }
    let event = Event { resource: Resource::MEMORY, function, id, size };
    if try_usual(Kind::Release, event, 0, |_| Some(Traced::None)).is_none() {
        any(function, id, size);
    }
}

/// Writes a short record, unless anything at all is out of the ordinary.
#[inline(always)]
fn try_usual(
    kind: Kind,
    event: Event,
    extra: u64,
    stack: impl FnOnce(&mut CaptureState) -> Option<Traced<'static>>,
) -> Option<()> {
    let ledger = current::ledger().filter(|_| event.resource == Resource::MEMORY)?;
    let mut guard = CaptureGuard::take_ready()?;
    let state = guard.state();
    state.ring.is_known_to(ledger.header.control.recorder.get()).then_some(())?;
    let stack = stack(state)?;
    state.ring.try_short(Record { kind, event: &event, extra, stack, args: &[] })
}

#[cold]
#[inline(never)]
pub fn sampled(ledger: &'static LedgerMemory, event: Event, weight: Amount) {
    let site = acquire_at_site(ledger, &event, weight);
    if event.resource != Resource::TRANSFER {
        samples::keep(ledger, event.resource, event.id, samples::entry(site, weight));
    }
}

/// Counts any other acquisition under its site, and traces it.
pub fn acquire_exactly(
    ledger: &'static LedgerMemory,
    event: &Event,
    requested: u64,
    args: &[Arg<'_>],
) -> Site {
    trace(ledger, Kind::Acquire, event, requested, args);
    if !totals::is_on(ledger) {
        return Site::NONE;
    }
    let site = acquire_at_site(ledger, event, totals::exactly(Amount::one(event.size)));
    examples::acquire(ledger, event.resource, site, args)
}

/// Counts a weight as acquired at the site of the calling thread's stack.
#[inline(always)]
pub fn acquire_at_site(ledger: &'static LedgerMemory, event: &Event, weight: Amount) -> Site {
    let mut guard = CaptureGuard::take(ledger);
    let stack = guard.as_mut().map(|guard| guard.state().capture());
    directory::acquire(ledger, event, stack, weight)
}

/// As [`acquire_slow_path`], for the release of a heap block.
#[inline(never)]
pub fn release_slow_path(function: Function, id: u64, size: u64) -> u64 {
    let Some(ledger) = current::ledger() else { return id };
    if local().counters().is_some_and(|counters| counters.flush_after_release()) {
        shared::correct_estimate(ledger);
    }
    if let Some(sample) = samples::take(Resource::MEMORY, id) {
        samples::release(ledger, sample);
    }
    if recording::is_on(ledger) {
        trace_release(function, id, size);
    }
    id
}

/// Traces a release that may still fail, and tells whether a record was attempted. A process with
/// one thread needs none, as no other thread can get the address. The outcome must follow in the
/// same ring, so a thread that has no ring of its own writes none either.
#[inline(never)]
pub fn announce(ledger: &'static LedgerMemory, event: &Event) -> bool {
    let announces = !c_library::is_single_threaded()
        && slots::counters(ledger).is_some()
        && !capture::is_interrupted();
    if announces {
        let (mark, id) = &local().announced;
        id.set(event.id.wrapping_neg());
        mark.set();
        trace_now(ledger, Kind::Releasing, event, 0, &[]);
    }
    announces
}

/// Traces an event, if a recorder is attached.
#[inline(always)]
pub fn trace(
    ledger: &'static LedgerMemory,
    kind: Kind,
    event: &Event,
    extra: u64,
    args: &[Arg<'_>],
) {
    if recording::is_on(ledger) {
        trace_now(ledger, kind, event, extra, args);
    }
}

#[inline(never)]
fn trace_now(
    ledger: &'static LedgerMemory,
    kind: Kind,
    event: &Event,
    extra: u64,
    args: &[Arg<'_>],
) {
    // SAFETY: the frame is this function's.
    Here::with(|frame| unsafe { record(ledger, frame, kind, event, extra, args) });
}

/// # Safety
/// `frame`, at which the stack begins, must be one of the callers.
#[inline(always)]
unsafe fn record(
    ledger: &'static LedgerMemory,
    frame: Here,
    kind: Kind,
    event: &Event,
    extra: u64,
    args: &[Arg<'_>],
) {
    if recording::is_on(ledger)
        // SAFETY: that is the caller's promise.
        && unsafe { try_record(ledger, frame, kind, event, extra, args) }.is_none()
    {
        count_lost(ledger);
    }
}

/// Counts an event that found no room in a ring. One that finds the recorder gone comes after the
/// trace, and is not missing from it.
#[inline(always)]
pub fn count_lost(ledger: &LedgerMemory) {
    ledger.header.status.lost.add(u64::from(recording::is_on(ledger)));
}

#[inline(always)]
unsafe fn try_record(
    ledger: &'static LedgerMemory,
    frame: Here,
    kind: Kind,
    event: &Event,
    extra: u64,
    args: &[Arg<'_>],
) -> Option<()> {
    let mut guard = CaptureGuard::take(ledger)?;
    let state = guard.state();
    let pool = state.ring.join(ledger)?;
    let size = if kind == Kind::Acquire { extra } else { event.size };
    let wants_stack = recording::wants_stack(pool, kind, size);
    let is_block = matches!(event.resource, Resource::MEMORY | Resource::PYTHON);
    let (stack, ring, is_worth_caching) = match wants_stack {
        // SAFETY: the frame is a caller's.
        true => unsafe { state.capture_for_ring(frame, is_block) },
        false => (Traced::None, &mut state.ring, false),
    };
    if let Traced::New(stack @ Captured { python: Some(_), .. }) = stack {
        ring.name_functions(ledger, pool, stack)?;
    }
    ring.write(ledger, pool, Record { kind, event, extra, stack, args })?;
    // The stack cache is valid for one capture instruction only. Reserve it for the busy resources.
    if is_worth_caching && kind == Kind::Acquire && event.resource.is_sampled() {
        state.cache_stack(ledger, pool);
    }
    guard.leave_ready();
    Some(())
}

/// Traces an event of this kind, with its extra word.
pub type Trace<'a> = &'a mut dyn FnMut(Kind, &Event, u64);

/// Calls `commit` with a function that traces one event and never waits, so that `commit` may hold
/// a lock. The stack is captured, and a chunk waited for, before that.
///
/// The event is a release or a trim or, if `acquisition` gives its requested size and its
/// arguments, may be that acquisition.
#[inline(never)]
pub fn with_room(
    ledger: &'static LedgerMemory,
    acquisition: Option<(u64, &[Arg<'_>])>,
    commit: &mut dyn FnMut(Trace<'_>),
) {
    // A recorder that attaches from now on comes after the event.
    if !recording::is_on(ledger) {
        return commit(&mut |_, _, _| {});
    }
    let args = acquisition.map_or(&[][..], |(_, args)| args);
    let mut guard = CaptureGuard::take(ledger);
    let mut room = guard.as_mut().and_then(|guard| {
        let state = guard.state();
        let pool = state.ring.join(ledger)?;
        // The size of a release is not known yet.
        let may_want_stack = pool.head.flags.get() & flags::ALL_STACKS != 0
            || acquisition
                .is_some_and(|(size, _)| recording::wants_stack(pool, Kind::Acquire, size));
        let (stack, ring) = if may_want_stack {
            let (stack, ring) = state.capture_with_ring();
            (Some(stack), ring)
        } else {
            (None, &mut state.ring)
        };
        ring.make_room(ledger, pool, stack, args).map(|()| (ring, pool, stack))
    });
    commit(&mut |kind, event, extra| {
        let written = room.take().and_then(|(ring, pool, stack)| {
            let (size, args) =
                if kind == Kind::Acquire { (extra, args) } else { (event.size, &[][..]) };
            let stack = stack.filter(|_| recording::wants_stack(pool, kind, size));
            let record =
                Record { kind, event, extra, stack: stack.map_or(Traced::None, Traced::New), args };
            // A recorder that has left meanwhile has freed the chunk's memory.
            ring.belongs_to(ledger.header.control.recorder.get())
                .then(|| ring.write(ledger, pool, record))?
        });
        if written.is_none() {
            count_lost(ledger);
        }
    });
}
