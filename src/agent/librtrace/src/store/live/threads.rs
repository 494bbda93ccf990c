//! The threads that are live, and how far each has got.
//!
//! A thread can end, be joined and leave its `pthread_t` to another before its creator has come
//! back to report it. So each has a record that collects these steps in any order, and whoever
//! takes the last one reports the release.

use core::cell::Cell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};

use libc::pthread_t;
use resource::{Function, Resource};

use crate::arch::{self, Continuation};
use crate::base::arena::{self, Zeroed};
use crate::base::lock::Lock;
use crate::image::current;
use crate::image::types::{Event, Site, function};
use crate::store::table::{IdInfo, Table, or_miss};

/// A step in a thread's life.
#[derive(Clone, Copy)]
pub enum Step {
    /// Its creator has reported it.
    Reported(Site),
    Detached,
    Ended,
    Joined,
}

#[derive(Clone, Copy, Default)]
struct Life {
    /// Its id in events, which unlike its `pthread_t` is never used again.
    serial: u64,
    stack_size: u64,
    handle: pthread_t,
    site: Site,
    is_reported: bool,
    is_detached: bool,
    has_ended: bool,
    is_joined: bool,
    /// The number of the function that took its last step, apart from the report.
    last: u16,
}

/// All but `is_named` is used under [`SPARE`]'s lock, or written before the thread is created and
/// only read afterwards.
pub struct Record {
    life: Cell<Life>,
    start: Cell<usize>,
    argument: Cell<usize>,
    /// Where the program wants the `pthread_t`.
    result: Cell<*mut pthread_t>,
    is_named: AtomicBool,
    next_spare: Cell<Option<&'static Record>>,
}

// SAFETY: the fields are integers, flags and pointers whose null is `None`.
unsafe impl Zeroed for Record {}
// SAFETY: the lock, or the creation of the thread, orders every use of the cells.
unsafe impl Sync for Record {}

/// What a thread knows of itself.
pub struct Own {
    pub record: Cell<Option<&'static Record>>,
    /// Called among the thread's destructors.
    pub at_end: Cell<Option<fn()>>,
    /// libc keeps a thread's argument where a scan finds it, but was given the record instead.
    argument: Cell<usize>,
}

arch::initial_exec! {
    // SAFETY: the fields are cells of an integer and of pointers whose null is `None`.
    pub fn own() -> Own = unsafe { "rtrace_own_thread" };
}

/// The records that are free. Its lock also guards those that are not, and [`BY_HANDLE`].
static SPARE: Lock<Option<&'static Record>> = Lock::new(None);
/// The address of each record, as a size, by its `pthread_t`.
static BY_HANDLE: Table = Table::new();
static LAST_SERIAL: AtomicU64 = AtomicU64::new(0);
/// The threads up to this one were counted in an earlier ledger.
static LAST_FORGOTTEN: AtomicU64 = AtomicU64::new(0);

/// A thread whose release is to be reported.
pub type Released = Option<(Event, Site, pthread_t)>;

/// One life of a `pthread_t`. Unlike a record, it can be kept across a call that may never return.
#[derive(Clone, Copy)]
pub struct Ticket {
    handle: pthread_t,
    serial: u64,
}

fn locked<T>(work: impl FnOnce(&mut Option<&'static Record>) -> Option<T>) -> Option<T> {
    let Some(mut spare) = SPARE.lock() else {
        current::miss();
        return None;
    };
    work(&mut spare)
}

fn record_at(info: IdInfo) -> Option<&'static Record> {
    // SAFETY: `BY_HANDLE` holds addresses of records, which lie in the arena for good.
    unsafe { (info.size as *const Record).as_ref() }
}

fn look_up(handle: pthread_t) -> Option<&'static Record> {
    record_at(BY_HANDLE.update(Resource::THREAD, handle, |_| {}).ok()??)
}

impl Record {
    /// One for a thread that is about to be created, with its id.
    pub fn new(
        start: Continuation,
        result: *mut pthread_t,
        stack_size: u64,
        is_detached: bool,
    ) -> Option<(&'static Self, u64)> {
        let serial = LAST_SERIAL.fetch_add(1, Relaxed).wrapping_add(1);
        locked(|spare| {
            let reused = spare.inspect(|record| *spare = record.next_spare.get());
            let record = reused.or_else(|| arena::one::<Self>().map(|record| &*record))?;
            record.life.set(Life { serial, stack_size, is_detached, ..Life::default() });
            record.start.set(start.function);
            record.argument.set(start.argument);
            record.result.set(result);
            record.is_named.store(false, Relaxed);
            Some((record, serial))
        })
    }

    /// Gives back the record of a thread that could not be created.
    pub fn discard(&'static self) {
        locked(|spare| self.next_spare.replace(spare.replace(self)));
    }

    /// Makes it the calling thread's, and gives the program's start function.
    pub fn begin(&'static self) -> Continuation {
        own().record.set(Some(self));
        own().argument.set(self.argument.get());
        Continuation { function: self.start.get(), argument: self.argument.get() }
    }

    /// Gives the thread's `pthread_t` to the program and to [`Ticket::find`]. Both the creator and
    /// the thread call this, since either may run first. Gives the thread that had it before, if
    /// that has not been released.
    ///
    /// # Safety
    /// The pointer that [`Self::new`] got must be writable until the first call. It is not used
    /// later, when the thread may have freed it.
    pub unsafe fn name(&'static self, handle: pthread_t) -> Released {
        if self.is_named.load(Acquire) {
            return None;
        }
        let mut spare = SPARE.lock();
        if self.is_named.load(Acquire) {
            return None;
        }
        // SAFETY: this is the first call.
        unsafe { self.result.get().write(handle) };
        let info = IdInfo { size: (&raw const *self).addr() as u64, ..IdInfo::default() };
        let earlier = spare.as_mut().and_then(|spare| {
            self.life.update(|life| Life { handle, ..life });
            let earlier = or_miss(BY_HANDLE.insert(Resource::THREAD, handle, info))??;
            record_at(earlier)?.advance(spare, Step::Joined, function!("pthread_join"))
        });
        self.is_named.store(true, Release);
        earlier
    }

    /// Where it has the thread's argument, which nothing else may have until the thread begins.
    pub fn argument_address(&self) -> usize {
        self.argument.as_ptr().addr()
    }

    pub fn stack_size(&self) -> u64 {
        locked(|_| Some(self.life.get().stack_size)).unwrap_or(0)
    }

    pub fn step(&'static self, step: Step, function: Function) -> Released {
        locked(|spare| self.advance(spare, step, function))
    }

    fn advance(
        &'static self,
        spare: &mut Option<&'static Self>,
        step: Step,
        function: Function,
    ) -> Released {
        let mut life = self.life.get();
        match step {
            Step::Reported(site) => (life.site, life.is_reported) = (site, true),
            Step::Detached => (life.is_detached, life.last) = (true, function.0),
            Step::Ended => (life.has_ended, life.last) = (true, function.0),
            Step::Joined => (life.is_joined, life.last) = (true, function.0),
        }
        self.life.set(life);
        if !(life.is_reported && (life.is_joined || life.is_detached && life.has_ended)) {
            return None;
        }
        if look_up(life.handle).is_some_and(|record| core::ptr::eq(record, self)) {
            let _ = BY_HANDLE.remove(Resource::THREAD, life.handle);
        }
        self.next_spare.set(spare.replace(self));
        let (function, id, size) = (Function(life.last), life.serial, life.stack_size);
        let event = Event { resource: Resource::THREAD, function, id, size };
        (id > LAST_FORGOTTEN.load(Relaxed)).then_some((event, life.site, life.handle))
    }
}

impl Ticket {
    pub fn find(handle: pthread_t) -> Option<Self> {
        locked(|_| Some(Self { handle, serial: look_up(handle)?.life.get().serial }))
    }

    /// Does nothing if the `pthread_t` has passed to another thread, which released this one.
    pub fn step(self, step: Step, function: Function) -> Released {
        locked(|spare| {
            let record =
                look_up(self.handle).filter(|record| record.life.get().serial == self.serial)?;
            record.advance(spare, step, function)
        })
    }
}

/// The thread that forked is the child's first, and no other survives.
pub fn after_fork() {
    SPARE.after_fork();
    if LAST_SERIAL.load(Relaxed) != 0 {
        own().record.take();
        own().at_end.take();
        SPARE.lock().map(|mut spare| spare.take());
        BY_HANDLE.clear_after_fork();
    }
}

/// Reports the release of none that there is now. Their records stay, since they may still use them.
pub fn forget_all() {
    LAST_FORGOTTEN.store(LAST_SERIAL.load(Relaxed), Relaxed);
}
