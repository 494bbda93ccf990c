//! The site table, in private memory.
//!
//! A site's live count doubles as its reference count: it is raised before anything else is
//! counted there and lowered after, and a site is evicted only at zero.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU64, compiler_fence};

use ledger::layout::{FRAMES, Frame, FrameRun, Pair, SITES};
use resource::{Amount, Function, Resource};

use super::functions::Functions;
use super::runs::{BLOCK, Runs};
use crate::base::arena::{self, Zeroed};
use crate::base::lock::Lock;
use crate::base::sys::SignalsBlocked;

/// Frames get their memory this many at a time.
const CHUNK: usize = 16 * BLOCK;
/// The sites below this index take the overflow of the resource with the same index.
pub const FIRST_OWN: usize = Resource::LIMIT;
/// Added to a site's live count while the site is being evicted.
const EVICTING: u64 = 1 << 62;

/// The hash of each site, or 0 where there is none.
#[unsafe(link_section = ".bss.tables")]
static HASHES: [AtomicU64; SITES] = [const { AtomicU64::new(0) }; SITES];
#[unsafe(link_section = ".bss.tables")]
static LIVE: [Pair; SITES] = [const { Pair::new() }; SITES];
/// The index of each site's resource.
#[unsafe(link_section = ".bss.tables")]
static RESOURCES: [AtomicU8; SITES] = [const { AtomicU8::new(0) }; SITES];
/// Whether a site was found again since the clock's hand last passed it.
#[unsafe(link_section = ".bss.tables")]
static WAS_USED: [AtomicBool; SITES] = [const { AtomicBool::new(false) }; SITES];
/// Whether the last search for a site to evict failed, and whether any has emptied since it began.
static SEARCH_FAILED: AtomicBool = AtomicBool::new(false);
static HAS_EMPTIED: AtomicBool = AtomicBool::new(false);

/// What a site is, apart from its figures.
pub struct Description<'a> {
    pub function: Function,
    /// Innermost first.
    pub stack: &'a [Frame],
    pub truncated: bool,
}

#[derive(Clone, Copy)]
struct Stored {
    function: Function,
    run: FrameRun,
}

// SAFETY: a frame is an integer.
unsafe impl Zeroed for [Frame; CHUNK] {}

/// The part of the table that is used only under its lock. What a forked child needs comes first,
/// to share the lock's page.
#[repr(C)]
pub struct Table {
    /// How many sites from [`FIRST_OWN`] on have ever been used.
    pub used: usize,
    /// Where the search for a site to evict goes on.
    hand: usize,
    /// How many of the ledger's frames have their memory, and which are in use.
    pub reserved_frames: usize,
    /// How many forks lie behind this process image.
    pub forks: u32,
    /// Absent until a site has a Python frame.
    pub functions: Option<&'static mut Functions>,
    pub ledger_runs: Runs,
    /// Which of `frames` are in use.
    runs: Runs,
    frames: [Option<&'static mut [Frame; CHUNK]>; FRAMES / CHUNK],
    stored: [Stored; SITES],
}

#[unsafe(link_section = ".bss.tables")]
static TABLE: Lock<Table> = Lock::new(Table {
    used: 0,
    hand: 0,
    stored: [Stored {
        function: Function(0),
        run: FrameRun { first: 0, depth: 0, truncated: false },
    }; SITES],
    frames: [const { None }; FRAMES / CHUNK],
    runs: Runs::new(),
    ledger_runs: Runs::new(),
    reserved_frames: 0,
    forks: 0,
    functions: None,
});

/// Runs `work` under the table's lock. A signal handler that left it by `siglongjmp` would keep
/// the lock for good, so signals wait meanwhile.
pub fn locked<T>(work: impl FnOnce(&mut Table) -> Option<T>) -> Option<T> {
    let _blocked = SignalsBlocked::new();
    work(&mut *TABLE.lock()?)
}

pub fn free_lock_after_fork() {
    TABLE.after_fork();
}

#[inline]
pub fn hash(site: usize) -> u64 {
    HASHES[site % SITES].load(Acquire)
}

/// Makes a site that has been filled in one that [`pin_if`] accepts.
pub fn set_hash(site: usize, hash: u64) {
    HASHES[site % SITES].store(hash, Release);
}

pub fn resource(site: usize) -> Resource {
    let own = usize::from(RESOURCES[site % SITES].load(Relaxed));
    Resource::all().nth(if site < FIRST_OWN { site } else { own }).unwrap_or(Resource::MEMORY)
}

pub fn set_resource(site: usize, resource: Resource) {
    RESOURCES[site % SITES].store(resource.index() as u8, Relaxed);
}

pub fn live(site: usize) -> Amount {
    LIVE[site % SITES].get()
}

/// For each site in turn, the index of its resource and what it holds.
#[inline(always)]
pub fn holdings() -> impl Iterator<Item = (usize, Amount)> {
    let sites = RESOURCES.iter().zip(&LIVE).enumerate();
    sites.map(|(site, (own, live))| {
        (if site < FIRST_OWN { site } else { own.load(Relaxed).into() }, live.get())
    })
}

/// Forgets what a site holds. No other thread may be counting.
pub fn clear(site: usize) {
    LIVE[site % SITES].set(Amount::ZERO);
    HAS_EMPTIED.store(true, Relaxed);
}

/// Adds to what is live at a site that cannot be evicted meanwhile.
pub fn pin(site: usize, weight: Amount) {
    LIVE[site % SITES].add(weight);
}

/// As [`pin`], with no lock, unless the site no longer has the `expected` hash.
#[inline]
pub fn pin_if(site: usize, expected: u64, weight: Amount) -> bool {
    let live = &LIVE[site % SITES];
    if live.count.0.fetch_add(weight.count, Acquire) >= EVICTING || hash(site) != expected {
        unpin(site, Amount { bytes: 0, ..weight });
        return false;
    }
    live.add(Amount { count: 0, ..weight });
    // After a fork, a needless store would copy the page.
    if !WAS_USED[site % SITES].load(Relaxed) {
        WAS_USED[site % SITES].store(true, Relaxed);
    }
    true
}

/// Takes from what is live at a site, which may be evicted at once.
#[inline]
pub fn unpin(site: usize, weight: Amount) {
    let live = &LIVE[site % SITES];
    live.add(Amount { count: 0, bytes: weight.bytes.wrapping_neg() });
    // An overflow site is never evicted, so its emptying is no reason for another search.
    let has_emptied = live.count.0.fetch_sub(weight.count, Release) == weight.count;
    if has_emptied && site >= FIRST_OWN && !HAS_EMPTIED.load(Relaxed) {
        HAS_EMPTIED.store(true, Relaxed);
    }
}

/// Whether every site holds something. That can last, so asking takes no lock.
pub fn is_full() -> bool {
    SEARCH_FAILED.load(Relaxed) && !HAS_EMPTIED.load(Relaxed)
}

/// Whether this is what a site shows while a thread evicts it. After a fork that thread is gone.
pub fn is_evicting(live: Amount) -> bool {
    live.count >= EVICTING
}

impl Table {
    /// The indexes of all sites but those of the overflow.
    pub fn own_sites(&self) -> core::ops::Range<usize> {
        FIRST_OWN..(FIRST_OWN + self.used).min(SITES)
    }

    /// `None` for an overflow site.
    pub fn description(&self, site: usize) -> Option<Description<'_>> {
        let &Stored { function, run } = self.stored.get(site).filter(|_| site >= FIRST_OWN)?;
        let (first, depth) = (run.first as usize, usize::from(run.depth));
        let chunk = self.frames.get(first / CHUNK)?.as_deref();
        let stack = chunk.and_then(|chunk| chunk.get(first % CHUNK..)?.get(..depth));
        Some(Description { function, stack: stack.unwrap_or_default(), truncated: run.truncated })
    }

    /// Describes a vacant site. It keeps as many of `depth` frames as it may, innermost first.
    pub fn describe(
        &mut self,
        site: usize,
        function: Function,
        frames: impl Iterator<Item = Frame>,
        depth: usize,
        truncated: bool,
    ) -> Option<()> {
        self.forget_stack(site);
        let run = self.runs.take(depth, |first| {
            self.frames.get_mut(first / CHUNK).is_some_and(|chunk| {
                *chunk = chunk.take().or_else(arena::one);
                chunk.is_some()
            })
        });
        if let Some(chunk) = self.frames.get_mut(run.start / CHUNK)? {
            let kept = chunk.iter_mut().skip(run.start % CHUNK).take(run.len());
            kept.zip(frames).for_each(|(kept, frame)| *kept = frame);
        }
        let run = FrameRun::new(run.clone(), truncated || run.len() < depth);
        *self.stored.get_mut(site)? = Stored { function, run };
        Some(())
    }

    /// Gives back the room of a site's stack.
    pub fn forget_stack(&mut self, site: usize) {
        let run = &mut self.stored[site % SITES].run;
        let frames = run.frames();
        run.depth = 0;
        // A child that is forked just now may lose the room, but must not give it back twice.
        compiler_fence(Release);
        self.runs.give_back(frames);
    }

    /// Vacates a site unless it holds something. `unlist` is called while it still has its hash.
    pub fn evict(&mut self, site: usize, unlist: impl FnOnce(&mut Self, usize)) -> bool {
        let live = &LIVE[site % SITES];
        // The load spares a forked child the copy of a page that a failed exchange would write to.
        if live.count.get() != 0
            || live.count.0.compare_exchange(0, EVICTING, Acquire, Relaxed).is_err()
        {
            return false;
        }
        unlist(self, site);
        set_hash(site, 0);
        live.bytes.set(0);
        live.count.0.fetch_sub(EVICTING, Release);
        true
    }

    /// A vacant site: a new one, or one that holds nothing and has not been used lately. With
    /// `only`, it is one that `only` accepts.
    pub fn vacancy(
        &mut self,
        only: Option<&dyn Fn(usize) -> bool>,
        unlist: impl Fn(&mut Self, usize),
    ) -> Option<usize> {
        if only.is_none() && FIRST_OWN + self.used < SITES {
            self.used += 1;
            return Some(FIRST_OWN + self.used - 1);
        }
        HAS_EMPTIED.store(false, Relaxed);
        // The first round may only clear marks.
        let found = (0..2 * self.used).find_map(|_| {
            self.hand = if self.hand + 1 < self.used { self.hand + 1 } else { 0 };
            let site = Some((FIRST_OWN + self.hand) % SITES);
            let site = site.filter(|&site| only.is_none_or(|accepts| accepts(site)))?;
            let is_idle = || live(site).count == 0 && !WAS_USED[site % SITES].swap(false, Relaxed);
            (hash(site) == 0 || is_idle() && self.evict(site, &unlist)).then_some(site)
        });
        SEARCH_FAILED.store(found.is_none() && only.is_none(), Relaxed);
        found
    }
}
