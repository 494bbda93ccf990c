//! Which descriptors are live: one word for each, changed without a lock, as `open` and
//! `close` must stay async-signal-safe.

use core::ffi::c_int;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};
use core::sync::atomic::{AtomicPtr, AtomicU64, AtomicUsize};

use resource::Resource;

use crate::base::arena::{self, Zeroed};
use crate::base::strings;
use crate::base::sys::{self, Fd};

const PER_LEAF: usize = 256;
/// Enough for four million descriptors.
const LEAVES: usize = 1 << 14;
/// Without /proc, the inherited descriptors below this are found by asking for each.
const MAX_PROBED: c_int = 256;

type Leaf = [AtomicU64; PER_LEAF];

// SAFETY: these are integers.
unsafe impl Zeroed for Leaf {}

#[unsafe(link_section = ".bss.tables")]
static TABLE: [AtomicPtr<Leaf>; LEAVES] = [const { AtomicPtr::new(null_mut()) }; LEAVES];
/// One more than the highest leaf.
static EXTENT: AtomicUsize = AtomicUsize::new(0);

/// A descriptor can count as two resources. Each has half of its word: a site and a live bit.
pub const HALVES: [(Resource, u32); 2] = [(Resource::FD, 0), (Resource::SHM_FD, 32)];
pub const LIVE: u64 = 1 << 31;

/// The descriptor's word, unless its part of the table has never been used.
#[inline]
pub fn find(fd: c_int) -> Option<&'static AtomicU64> {
    let fd = usize::try_from(fd).ok()?;
    // SAFETY: a leaf is never freed.
    Some(&unsafe { TABLE.get(fd / PER_LEAF)?.load(Acquire).as_ref() }?[fd % PER_LEAF])
}

#[cold]
fn add_leaf(fd: c_int) -> Option<&'static AtomicU64> {
    let index = usize::try_from(fd).ok()? / PER_LEAF;
    let _ = TABLE.get(index)?.compare_exchange(null_mut(), arena::one::<Leaf>()?, AcqRel, Acquire);
    EXTENT.fetch_max(index + 1, Relaxed);
    find(fd)
}

#[inline]
pub fn find_or_add(fd: c_int) -> Option<&'static AtomicU64> {
    find(fd).or_else(|| add_leaf(fd))
}

/// A number that is above every descriptor in the table.
pub fn limit() -> usize {
    EXTENT.load(Relaxed) * PER_LEAF
}

/// Whether a descriptor came from `shm_open`.
pub fn is_shared_memory(fd: c_int) -> bool {
    find(fd).is_some_and(|entry| entry.load(Relaxed) >> HALVES[1].1 & LIVE != 0)
}

/// Visits the descriptors that the kernel lists.
fn list_open(visit: &mut dyn FnMut(c_int)) -> sys::Result<()> {
    let list = Fd::directory(c"/proc/self/fd")?;
    list.list(&mut |name| {
        let fd = strings::parse_number(name.to_bytes()).map(|fd| fd as c_int);
        fd.filter(|&fd| fd != list.number()).into_iter().for_each(&mut *visit);
        true
    })
}

/// How many descriptors the kernel lists.
pub fn count_open() -> Option<u64> {
    let mut count = 0;
    list_open(&mut |_| count += 1).ok().map(|()| count)
}

/// Takes in the descriptors that a program starts with, less the agent's `own`, and counts them.
pub fn inherit(own: Option<c_int>) -> u64 {
    let mut count = 0;
    let mut take = |fd| {
        if let Some(entry) = (Some(fd) != own).then(|| find_or_add(fd)).flatten() {
            count += u64::from(entry.swap(LIVE, Relaxed) == 0);
        }
    };
    if list_open(&mut take).is_err() {
        (0..MAX_PROBED).filter(|&fd| sys::is_open(fd)).for_each(take);
    }
    count
}

/// Forgets every descriptor.
pub fn forget_all() {
    (0..limit()).filter_map(|fd| find(fd as c_int)).for_each(|entry| entry.store(0, Relaxed));
}
