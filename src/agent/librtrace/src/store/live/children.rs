//! The children that have not been reaped.
//!
//! Programs reap in a handler of `SIGCHLD`, which must never find a lock held by the code that it
//! interrupted. So signals wait during each use.

use core::sync::atomic::{AtomicU64, Ordering::SeqCst};

use libc::pid_t;
use resource::{Function, Resource};

use crate::base::lock::Lock;
use crate::base::sys::SignalsBlocked;
use crate::image::current;
use crate::image::types::Site;
use crate::store::table::{IdInfo, Missed, Table, or_miss};

/// By pid, with the [`Moment`] of its addition as its size.
const CHILD: Resource = Resource::CHILD;
/// A child can be reaped before the call that started it has returned its pid. So each one that was
/// not in the table is kept for a while, with its moment and the function that reaped it.
const REAPED: Resource = Resource::THREAD;
/// By the address of a stream of `popen`'s, with its child as its note.
const STREAM: Resource = Resource::STREAM;
/// Those that no start claims, such as a subreaper's, last for between one and two times this many.
const GENERATION: u32 = 4096;

/// It has all three, each under another resource as its kind of key.
static TABLE: Table = Table::new();
static CLOCK: AtomicU64 = AtomicU64::new(0);
/// Its lock makes a look for a child of one kind and an addition of the other one step.
static GENERATIONS: Lock<Generations> =
    Lock::new(Generations { younger: 0, older_end: Moment(0), forgotten_end: Moment(0) });

struct Generations {
    /// How many have been reaped since the older generation ended.
    younger: u32,
    older_end: Moment,
    forgotten_end: Moment,
}

/// A place in the order of additions and removals.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Moment(pub u64);

impl Moment {
    pub fn now() -> Self {
        Self(CLOCK.load(SeqCst))
    }

    fn next() -> Self {
        Self(CLOCK.fetch_add(1, SeqCst).wrapping_add(1))
    }
}

/// Adds a child whose start `began` then. Gives a site at which a child is to be released, and the
/// function that did so: this one if it has been reaped, or an earlier one with its pid.
pub fn add(pid: pid_t, site: Site, began: Moment) -> Option<(Site, Function)> {
    let _blocked = SignalsBlocked::new();
    let generations = or_miss(GENERATIONS.lock().ok_or(Missed))?;
    let reaped =
        (Moment::now() > began).then(|| or_miss(TABLE.remove(REAPED, pid as u64))?).flatten();
    if let Some(reaped) = reaped.filter(|reaped| reaped.size > began.0) {
        return Some((site, Function(reaped.note as u16)));
    } else if began < generations.forgotten_end {
        current::miss();
    }
    let info = IdInfo { size: Moment::next().0, site, note: 0 };
    or_miss(TABLE.insert(CHILD, pid as u64, info))?.map(|earlier| (earlier.site, Function::UNKNOWN))
}

/// Takes out a child that has been reaped, and gives its site.
pub fn remove(pid: pid_t, function: Function) -> Option<Site> {
    let _blocked = SignalsBlocked::new();
    let mut generations = or_miss(GENERATIONS.lock().ok_or(Missed))?;
    if let Some(Some(info)) = or_miss(TABLE.remove(CHILD, pid as u64)) {
        return Some(info.site);
    }
    let now = Moment::next();
    or_miss(TABLE.insert(
        REAPED,
        pid as u64,
        IdInfo { size: now.0, site: Site::NONE, note: function.0.into() },
    ));
    generations.younger += 1;
    if generations.younger == GENERATION {
        let forgotten_end = generations.older_end;
        *generations = Generations { younger: 0, older_end: now, forgotten_end };
        TABLE.retain(&mut |kind, _, info| kind != REAPED || info.size > forgotten_end.0);
    }
    None
}

/// Takes out the children that had been added by `moment`, and hands each to `then`.
pub fn remove_all(moment: Moment, then: &mut dyn FnMut(pid_t, Site)) {
    let _blocked = SignalsBlocked::new();
    let mut is_chosen = |resource, _, info: IdInfo| resource == CHILD && info.size <= moment.0;
    TABLE.extract(&mut is_chosen, &mut |pid, info| then(pid as pid_t, info.site));
}

/// How many of `popen`'s streams are open, which spares `fclose` a look.
static STREAMS: AtomicU64 = AtomicU64::new(0);

pub fn add_stream(stream: usize, pid: pid_t) {
    let (_blocked, info) =
        (SignalsBlocked::new(), IdInfo { note: pid as u32, ..IdInfo::default() });
    if or_miss(TABLE.insert(STREAM, stream as u64, info)) == Some(None) {
        STREAMS.fetch_add(1, SeqCst);
    }
}

/// Gives the child of a stream, if it has one.
pub fn remove_stream(stream: usize) -> Option<pid_t> {
    let _blocked = (STREAMS.load(SeqCst) != 0).then(SignalsBlocked::new)?;
    let info = or_miss(TABLE.remove(STREAM, stream as u64))??;
    STREAMS.fetch_sub(1, SeqCst);
    Some(info.note as pid_t)
}

/// A forked child has no children.
pub fn after_fork() {
    GENERATIONS.after_fork();
    TABLE.clear_after_fork();
    STREAMS.store(0, SeqCst);
}
