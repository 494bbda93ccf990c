//! A hash table of live ids, for what a release does not tell.

use core::mem::offset_of;
use core::ptr::{NonNull, null_mut};
use core::sync::atomic::AtomicPtr;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed};

use ledger::private::samples::{self, SHARDS};
use resource::Resource;

use crate::base::arena::{self, Zeroed};
use crate::base::lock::{Guard, Lock};
use crate::image::current;
use crate::image::types::Site;

const FIRST_BUCKETS: usize = 8;

/// What is known of one id.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct IdInfo {
    /// The size that the id was acquired with.
    pub size: u64,
    pub site: Site,
    /// Whatever else its module needs.
    pub note: u32,
}

/// The table could not be used: it was busy, or out of memory.
#[derive(Debug, PartialEq, Eq)]
pub struct Missed;

/// What a table gave, or else `None` and a missed event.
pub fn or_miss<T>(result: Result<T, Missed>) -> Option<T> {
    result.inspect_err(|_| current::miss()).ok()
}

type Link = Option<NonNull<Node>>;

#[repr(C)]
struct Node {
    next: Link,
    id: u64,
    resource: Resource,
    info: IdInfo,
}

// SAFETY: these are integers and pointers whose null is `None`.
unsafe impl Zeroed for Node {}
// SAFETY: null is `None`.
unsafe impl Zeroed for Link {}

/// A chained hash table. A node joins or leaves a chain in one store, so a fork in the
/// middle of a change finds it whole. Growing at that moment can lose nodes, and no more.
#[repr(C)]
struct Shard {
    buckets: Buckets,
    length: usize,
    spare: Link,
}

/// A slice of the arena, or null and 0. Rust does not say how its own slices lie in memory.
#[repr(C)]
struct Buckets {
    first: *mut Link,
    count: usize,
}

impl Buckets {
    fn get(&mut self) -> &mut [Link] {
        match NonNull::new(self.first) {
            // SAFETY: `set` was given this slice, which nothing else refers to.
            Some(first) => unsafe { NonNull::slice_from_raw_parts(first, self.count).as_mut() },
            None => &mut [],
        }
    }

    /// The array only grows, so a fork between the two stores finds a part of it.
    fn set(&mut self, links: &'static mut [Link]) {
        self.first = links.as_mut_ptr();
        core::sync::atomic::compiler_fence(core::sync::atomic::Ordering::Release);
        self.count = links.len();
    }
}

const _: () = {
    assert!(size_of::<Lock<Shard>>() == samples::SHARD_SIZE);
    assert!(Lock::<Shard>::VALUE + offset_of!(Shard, buckets) == samples::BUCKETS);
    assert!(size_of::<Node>() == samples::NODE_SIZE);
    assert!(offset_of!(Node, next) == samples::NEXT && offset_of!(Node, id) == samples::ADDRESS);
    assert!(offset_of!(Node, info.size) == samples::BYTES);
    assert!(offset_of!(Node, info.note) == samples::COUNT);
};

// SAFETY: the nodes lie in the arena, and only this shard points to them.
unsafe impl Send for Shard {}

/// A map from a resource and an id to an [`IdInfo`].
pub struct Table {
    /// Null until the first id, so that an unused table costs a fork no page fault.
    shards: AtomicPtr<Shards>,
}

type Shards = [Lock<Shard>; SHARDS];

// SAFETY: a free lock is zero, and so is an empty shard.
unsafe impl Zeroed for Shards {}

fn hash(id: u64) -> usize {
    (id.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 27) as usize
}

/// The node behind a link.
fn node(link: Link) -> Option<&'static mut Node> {
    // SAFETY: nodes come from the arena and never go away. They are reached only under their
    // shard's lock or once unlinked, by code in this file, which keeps no two references to one.
    link.map(|mut node| unsafe { node.as_mut() })
}

fn push(chain: &mut Link, node: &mut Node) {
    node.next = *chain;
    core::sync::atomic::compiler_fence(core::sync::atomic::Ordering::Release);
    *chain = Some(NonNull::from(node));
}

fn pop(chain: &mut Link) -> Option<&'static mut Node> {
    let first = node(*chain)?;
    *chain = first.next;
    core::sync::atomic::compiler_fence(core::sync::atomic::Ordering::Release);
    Some(first)
}

fn bucket(buckets: &mut [Link], id: u64) -> Option<&mut Link> {
    let index = (hash(id) / SHARDS) & buckets.len().wrapping_sub(1);
    buckets.get_mut(index)
}

impl Node {
    /// Gives the info as it was.
    fn change(&mut self, change: impl FnOnce(&mut IdInfo)) -> IdInfo {
        let before = self.info;
        change(&mut self.info);
        before
    }
}

impl Shard {
    /// Takes the chosen nodes out, as a chain that only the caller has.
    fn unlink(&mut self, is_chosen: &mut dyn FnMut(Resource, u64, IdInfo) -> bool) -> Link {
        let mut removed = None;
        for mut link in self.buckets.get() {
            while let Some(node) = node(*link) {
                if !is_chosen(node.resource, node.id, node.info) {
                    link = &mut node.next;
                } else if let Some(node) = pop(link) {
                    push(&mut removed, node);
                }
            }
        }
        removed
    }

    /// The link that points to the id's node.
    fn find(&mut self, resource: Resource, id: u64) -> Option<&mut Link> {
        let mut link = bucket(self.buckets.get(), id)?;
        loop {
            let node = node(*link)?;
            if node.id == id && node.resource == resource {
                return Some(link);
            }
            link = &mut node.next;
        }
    }

    fn add(&mut self, resource: Resource, id: u64, info: IdInfo) -> Option<()> {
        let buckets = self.buckets.count;
        if self.length >= buckets {
            self.grow((4 * buckets).max(FIRST_BUCKETS));
        }
        let chain = bucket(self.buckets.get(), id)?;
        let node = pop(&mut self.spare).or_else(arena::one)?;
        *node = Node { next: None, id, resource, info };
        push(chain, node);
        self.length += 1;
        Some(())
    }

    /// Without memory for more buckets, the chains just get longer.
    #[cold]
    fn grow(&mut self, count: usize) {
        let Some(larger) = arena::many::<Link>(count) else { return };
        for chain in self.buckets.get() {
            while let Some(node) = pop(chain) {
                if let Some(chain) = bucket(larger, node.id) {
                    push(chain, node);
                }
            }
        }
        self.buckets.set(larger);
    }

    fn recycle(&mut self, node: &mut Node) -> IdInfo {
        self.length = self.length.saturating_sub(1);
        push(&mut self.spare, node);
        node.info
    }
}

impl Table {
    pub const fn new() -> Self {
        Self { shards: AtomicPtr::new(null_mut()) }
    }

    /// Where a reader of the process's memory begins.
    pub fn address(&self) -> usize {
        self.shards.as_ptr().addr()
    }

    /// None while the table has never had an id.
    fn shards(&self) -> &'static [Lock<Shard>] {
        // SAFETY: the pointer is null or to the arena, which is never unmapped.
        unsafe { self.shards.load(Acquire).as_ref() }.map_or(&[], |shards| shards)
    }

    /// Stores the info of an id, and gives the one that it replaces.
    pub fn insert(
        &self,
        resource: Resource,
        id: u64,
        info: IdInfo,
    ) -> Result<Option<IdInfo>, Missed> {
        self.insert_or(resource, id, info, |known| *known = info)
    }

    /// Stores the info of a new id. For a known one it calls `change`, and gives the info as it was.
    pub fn insert_or(
        &self,
        resource: Resource,
        id: u64,
        info: IdInfo,
        change: impl FnOnce(&mut IdInfo),
    ) -> Result<Option<IdInfo>, Missed> {
        if self.shards().is_empty() {
            let new = arena::one::<Shards>().ok_or(Missed)?;
            let _ = self.shards.compare_exchange(null_mut(), new, AcqRel, Acquire);
        }
        let mut shard = self.shard_of(id)?.ok_or(Missed)?;
        match shard.find(resource, id).and_then(|link| node(*link)) {
            Some(known) => Ok(Some(known.change(change))),
            None => shard.add(resource, id, info).map(|()| None).ok_or(Missed),
        }
    }

    /// Changes the info of an id, and gives it as it was.
    pub fn update(
        &self,
        resource: Resource,
        id: u64,
        change: impl FnOnce(&mut IdInfo),
    ) -> Result<Option<IdInfo>, Missed> {
        let Some(mut shard) = self.shard_of(id)? else { return Ok(None) };
        Ok(shard.find(resource, id).and_then(|link| node(*link)).map(|node| node.change(change)))
    }

    /// Takes the info of an id out.
    pub fn remove(&self, resource: Resource, id: u64) -> Result<Option<IdInfo>, Missed> {
        let Some(mut shard) = self.shard_of(id)? else { return Ok(None) };
        Ok(shard.find(resource, id).and_then(pop).map(|node| shard.recycle(node)))
    }

    fn shard_of(&self, id: u64) -> Result<Option<Guard<'static, Shard>>, Missed> {
        self.shards().get(hash(id) % SHARDS).map(|shard| shard.lock().ok_or(Missed)).transpose()
    }

    /// Visits every id, and removes those for which `keep` gives false.
    /// `keep` must not use the table.
    pub fn retain(&self, keep: &mut dyn FnMut(Resource, u64, IdInfo) -> bool) {
        self.extract(&mut |resource, id, info| !keep(resource, id, info), &mut |_, _| {});
    }

    /// Removes the ids that `is_chosen`, which must not use the table, and hands each to `then`,
    /// which may.
    pub fn extract(
        &self,
        is_chosen: &mut dyn FnMut(Resource, u64, IdInfo) -> bool,
        then: &mut dyn FnMut(u64, IdInfo),
    ) {
        for lock in self.shards() {
            let mut removed =
                or_miss(lock.lock().ok_or(Missed)).and_then(|mut shard| shard.unlink(is_chosen));
            while let Some(node) = pop(&mut removed) {
                let (id, info) = (node.id, node.info);
                lock.lock().map(|mut shard| shard.recycle(node));
                then(id, info);
            }
        }
    }

    /// In a forked child, frees the locks of threads that did not survive. Tells whether one of
    /// those may have been growing its shard, and so have lost ids.
    pub fn after_fork(&self) -> bool {
        let was_growing = |lock: &&'static Lock<Shard>| {
            lock.after_fork();
            lock.lock().is_some_and(|shard| shard.length >= shard.buckets.count.max(1))
        };
        self.shards().iter().filter(|lock| lock.is_held()).filter(was_growing).count() != 0
    }

    /// In a forked child, forgets every id. Their memory is left untouched, so it stays shared.
    pub fn clear_after_fork(&self) {
        self.shards.store(null_mut(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn ids_survive_growth_and_are_kept_apart_by_resource() {
        let table: &Table = Box::leak(Box::new(Table::new()));
        let info = |size| IdInfo { size, ..IdInfo::default() };
        for id in 0..100_000 {
            assert_eq!(table.insert(Resource::MEMORY, id * 16, info(id)), Ok(None));
        }
        assert_eq!(table.insert(Resource::STREAM, 16, info(7)), Ok(None));
        assert_eq!(table.insert(Resource::STREAM, 16, info(8)), Ok(Some(info(7))));
        table.retain(&mut |_, _, info| info.size % 2 == 0);
        assert_eq!(table.update(Resource::STREAM, 16, |_| {}), Ok(Some(info(8))));
        for id in 0..100_000 {
            let expected = (id % 2 == 0).then(|| info(id));
            assert_eq!(table.remove(Resource::MEMORY, id * 16), Ok(expected));
        }
    }

    #[test]
    fn a_forked_child_has_every_id_or_is_told() {
        let table: &Table = Box::leak(Box::new(Table::new()));
        let added = core::sync::atomic::AtomicUsize::new(0);
        let is_right_in_child = || {
            let has = |id| table.update(Resource::MEMORY, id as u64 * 16, |_| {}) != Ok(None);
            table.after_fork() || (0..added.load(Acquire)).all(has)
        };
        std::thread::scope(|scope| {
            let adder = scope.spawn(|| {
                for id in 0..300_000 {
                    table.insert(Resource::MEMORY, id * 16, IdInfo::default()).unwrap();
                    added.fetch_add(1, AcqRel);
                }
            });
            let mut children = Vec::new();
            while !adder.is_finished() && children.len() < 200 {
                // SAFETY: the child calls nothing that another thread could have locked.
                match unsafe { libc::fork() } {
                    // SAFETY: it ends the child and runs nothing else.
                    0 => unsafe { libc::_exit(i32::from(!is_right_in_child())) },
                    child => children.push(child),
                }
            }
            for child in children {
                let mut status = -1;
                // SAFETY: `status` is an int.
                unsafe { libc::waitpid(child, &mut status, 0) };
                assert_eq!(status, 0);
            }
        });
    }
}
