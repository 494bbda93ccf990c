//! The inotify watches that are live, and the descriptors that hold them.
//!
//! A watch belongs to an instance, which lasts until its last descriptor is closed. One table has
//! all three, each under another resource as its kind of key.

use core::ffi::c_int;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

use resource::Resource;

use crate::image::types::{Fork, Site};
use crate::store::table::{IdInfo, Table, or_miss};

/// By number, with the instance as its note.
const DESCRIPTOR: Resource = Resource::FD;
/// By number. Its note counts its descriptors. Its size counts its watches in units of
/// [`ONE_WATCH`], and below that the additions until the next check.
const INSTANCE: Resource = Resource::STREAM;
const ONE_WATCH: u64 = 1 << 32;
/// By id. Its note is the latest check at which it was known to exist.
const WATCH: Resource = Resource::WATCH;
/// The size of a watch that its adder has not reported yet. That one then reports its release too.
const UNREPORTED: u64 = 1;
/// A check reads a line for each watch, so it waits for additions of this fraction of them.
const CHECK_DIVISOR: u64 = 4;
const FILTER_SIZE: usize = 128;

static TABLE: Table = Table::new();
/// How many of the descriptors in the table have each remainder.
#[unsafe(link_section = ".bss.tables")]
static FILTER: [AtomicU32; FILTER_SIZE] = [const { AtomicU32::new(0) }; FILTER_SIZE];
static LAST_INSTANCE: AtomicU32 = AtomicU32::new(0);
static LAST_CHECK: AtomicU32 = AtomicU32::new(0);

/// Gets the id and the site of a watch that has been taken out.
pub type Release<'a> = &'a mut dyn FnMut(u64, Site);

#[derive(Clone, Copy)]
pub struct Instance(u32);

/// False for nearly every descriptor that is not an instance's.
#[inline(always)]
pub fn may_have(fd: c_int) -> bool {
    FILTER[fd as usize % FILTER_SIZE].load(Relaxed) != 0
}

/// The lowest descriptor of any instance, from `first` on.
pub fn next_descriptor(first: c_int) -> Option<c_int> {
    let mut lowest = None;
    TABLE.retain(&mut |kind, id, _| {
        let fd = id as c_int;
        if kind == DESCRIPTOR && fd >= first && lowest.is_none_or(|lowest| fd < lowest) {
            lowest = Some(fd);
        }
        true
    });
    lowest
}

/// Forgets a descriptor and, if it was the last of its instance, the watches.
pub fn close(fd: c_int, release: Release<'_>) -> Option<()> {
    let instance = Instance(or_miss(TABLE.remove(DESCRIPTOR, fd as u64))??.note);
    FILTER[fd as usize % FILTER_SIZE].fetch_sub(1, Relaxed);
    let less = |info: &mut IdInfo| info.note = info.note.wrapping_sub(1);
    if or_miss(TABLE.update(INSTANCE, instance.0.into(), less))??.note == 1 {
        or_miss(TABLE.remove(INSTANCE, instance.0.into()))?
            .filter(|info| info.size >= ONE_WATCH)?;
        instance.remove_if(|_| true, release);
    }
    Some(())
}

impl Instance {
    pub fn of(fd: c_int) -> Option<Self> {
        or_miss(TABLE.update(DESCRIPTOR, fd as u64, |_| {}))?.map(|info| Self(info.note))
    }

    /// The instance of a descriptor, which is a new one if it had none.
    pub fn of_or_new(fd: c_int) -> Option<Self> {
        Self::of(fd)
            .or_else(|| Self(LAST_INSTANCE.fetch_add(1, Relaxed).wrapping_add(1)).hold_by(fd))
    }

    /// Gives the instance that the descriptor has afterwards.
    pub fn hold_by(self, fd: c_int) -> Option<Self> {
        let info = |note| IdInfo { note, ..IdInfo::default() };
        let known = TABLE.insert_or(DESCRIPTOR, fd as u64, info(self.0), |_| {});
        if let Some(known) = or_miss(known)? {
            return Some(Self(known.note));
        }
        FILTER[fd as usize % FILTER_SIZE].fetch_add(1, Relaxed);
        let more = |info: &mut IdInfo| info.note = info.note.wrapping_add(1);
        or_miss(TABLE.insert_or(INSTANCE, self.0.into(), info(1), more));
        Some(self)
    }

    /// The id of a watch in events.
    pub fn id(self, watch: c_int) -> u64 {
        u64::from(self.0) << 32 | u64::from(watch as u32)
    }

    /// Changes its count of watches and additions, and gives that as it was.
    fn change(self, change: impl FnOnce(u64) -> u64) -> u64 {
        let before = TABLE.update(INSTANCE, self.0.into(), |info| info.size = change(info.size));
        or_miss(before).flatten().map_or(0, |info| info.size)
    }

    /// If the watch is new, tells whether it is time for [`Self::check`]. Then [`Self::reported`]
    /// must follow.
    pub fn add(self, watch: c_int) -> Option<bool> {
        let info = IdInfo { size: UNREPORTED, site: Site::NONE, note: LAST_CHECK.load(Relaxed) };
        let known = TABLE.insert_or(WATCH, self.id(watch), info, |_| {});
        or_miss(known)?.is_none().then(|| {
            let count = |size: u64| {
                size.wrapping_add(ONE_WATCH) - u64::from(!size.is_multiple_of(ONE_WATCH))
            };
            self.change(count).is_multiple_of(ONE_WATCH)
        })
    }

    /// Tells whether the watch is still there.
    pub fn reported(self, watch: c_int, site: Site) -> bool {
        or_miss(TABLE.update(WATCH, self.id(watch), |info| (info.size, info.site) = (0, site)))
            .flatten()
            .is_some()
    }

    pub fn remove(self, watch: c_int, release: Release<'_>) {
        if let Some(Some(info)) = or_miss(TABLE.remove(WATCH, self.id(watch))) {
            self.removed(self.id(watch), info, release);
        }
    }

    /// It looks at the watches of every instance.
    fn remove_if(self, is_chosen: impl Fn(IdInfo) -> bool, release: Release<'_>) {
        TABLE.extract(
            &mut |kind, id, info| kind == WATCH && id >> 32 == self.0.into() && is_chosen(info),
            &mut |id, info| self.removed(id, info, release),
        );
    }

    fn removed(self, id: u64, info: IdInfo, release: Release<'_>) {
        self.change(|size| size.wrapping_sub(ONE_WATCH));
        if info.size != UNREPORTED {
            release(id, info.site);
        }
    }

    /// Takes out the watches that the kernel has dropped. `list` visits those that it has, or fails.
    pub fn check(
        self,
        list: impl FnOnce(&mut dyn FnMut(c_int)) -> Option<()>,
        release: Release<'_>,
    ) {
        let check = LAST_CHECK.fetch_add(1, Relaxed).wrapping_add(1);
        let is_older = |info: IdInfo| check.wrapping_sub(info.note).cast_signed() > 0;
        let (mut found, mut is_whole) = (0, true);
        let done = list(&mut |watch| {
            let mark =
                |info: &mut IdInfo| info.note = if is_older(*info) { check } else { info.note };
            let known = TABLE.update(WATCH, self.id(watch), mark);
            found += u64::from(matches!(known, Ok(Some(_))));
            is_whole &= known.is_ok();
        });
        let live = self.change(|size| size - size % ONE_WATCH + found / CHECK_DIVISOR) / ONE_WATCH;
        if done.is_some() && is_whole && found < live {
            self.remove_if(is_older, release);
        }
    }
}

/// A forked child shares its parent's instances, and so starts with their watches.
pub fn after_fork(fork: Fork<'_>) {
    if TABLE.after_fork() {
        fork.child.header.status.missed.add(1);
    }
}

pub fn forget_all() {
    TABLE.retain(&mut |_, _, _| false);
    FILTER.iter().for_each(|count| count.store(0, Relaxed));
}
