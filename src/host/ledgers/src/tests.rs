//! The watcher against ledgers that the tests write by hand.

use std::fs::{self, File};
use std::mem::offset_of;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::Duration;

use resource::{Amount, Gap, Modules, Resource};
use rustix::fs::{CWD, FileType, FlockOperation, Mode, flock, mknodat};

use crate::*;
use ledger::layout::{self, FrameKind, Header, Segment, Slot, Totals};
use ledger::rings::Pool;

struct Fake {
    file: File,
    path: PathBuf,
}

impl Fake {
    fn publish(dir: &Path, name: &str, words: &[(usize, u64)]) -> Self {
        let path = dir.join(format!("rtrace-{name}.ledger"));
        let fake = Self { file: File::create(dir.join("draft")).unwrap(), path };
        flock(&fake.file, FlockOperation::LockExclusive).unwrap();
        fake.file.set_len(size_of::<layout::LedgerMemory>() as u64).unwrap();
        fake.put(0, layout::MAGIC);
        fake.put(8, layout::VERSION);
        fake.put(offset_of!(Header, identity.length), size_of::<layout::LedgerMemory>() as u64);
        fake.put(offset_of!(Header, identity.resources), Resource::BUILT_IN as u64);
        fake.put(offset_of!(Header, control.modules), Modules::DEFAULT.0);
        words.iter().for_each(|&(offset, word)| fake.put(offset, word));
        fs::rename(dir.join("draft"), &fake.path).unwrap();
        fake
    }

    fn put(&self, offset: usize, word: u64) {
        self.file.write_all_at(&word.to_ne_bytes(), offset as u64).unwrap();
    }

    fn count(&self, slot: usize, alloc: u64, free: u64) {
        let start = offset_of!(layout::LedgerMemory, slots) + slot * size_of::<Slot>();
        self.put(start + offset_of!(Slot, alloc.count), alloc);
        self.put(start + offset_of!(Slot, free.count), free);
        self.put(offset_of!(Header, status.slots), 100);
    }
}

fn heap(ledger: &Ledger) -> resource::Counts {
    *ledger.snapshot().counts(Resource::MEMORY).unwrap()
}

#[test]
fn a_ledger_is_summed_identified_and_handed_over_once_when_it_dies() {
    let dir = tempfile::tempdir().unwrap();
    let mut watcher = Watcher::new(dir.path());
    let fake = Fake::publish(dir.path(), "a", &[(offset_of!(Header, identity.pid), 1)]);
    fake.count(0, 10, 1);
    fake.count(99, 5, 7);
    assert!(watcher.update().is_empty());
    watcher.identify();
    let ledger = watcher.live().next().unwrap();
    assert_eq!(ledger.owner(), Some(processes::HostPid::new(std::process::id())));
    assert_eq!(heap(ledger).live(), Amount { count: 7, bytes: 0 });

    fake.count(0, 11, 1);
    drop(fake.file);
    let ended = watcher.update();
    assert_eq!(ended.iter().map(|ledger| heap(ledger).alloc.count).collect::<Vec<_>>(), [16]);
    assert!(watcher.update().is_empty());
    assert!(!fake.path.exists());
}

#[test]
fn every_owner_is_found_while_other_locks_come_and_go() {
    let dir = tempfile::tempdir().unwrap();
    let fakes: Vec<_> = (0..150).map(|n| Fake::publish(dir.path(), &n.to_string(), &[])).collect();
    let others: Vec<_> = (0..3).map(|_| tempfile::tempfile().unwrap()).collect();
    let is_done = AtomicBool::new(false);
    let finds_all = |_: &usize| {
        let mut watcher = Watcher::new(dir.path());
        watcher.update();
        (0..1000).any(|pause| {
            std::thread::sleep(Duration::from_millis(pause.min(20)));
            watcher.identify();
            watcher.live().filter_map(Ledger::owner).count() == fakes.len()
        })
    };
    let successes = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(Relaxed) {
                for step in [FlockOperation::LockExclusive, FlockOperation::Unlock] {
                    others.iter().for_each(|file| flock(file, step).unwrap());
                }
            }
        });
        let successes = (0..40).take_while(finds_all).count();
        is_done.store(true, Relaxed);
        successes
    });
    assert_eq!(successes, 40);
}

#[test]
fn two_readers_both_fold_a_ledger_that_neither_saw_alive() {
    let dir = tempfile::tempdir().unwrap();
    let (mut first, mut second) = (Watcher::new(dir.path()), Watcher::new(dir.path()));
    let path = Fake::publish(dir.path(), "a", &[]).path;
    assert_eq!((first.update().len(), second.update().len()), (1, 1));
    drop(first);
    assert!(second.update().is_empty());
    assert!(!path.exists());
}

#[test]
fn counters_hold_when_the_file_goes_backwards_or_is_cut() {
    let dir = tempfile::tempdir().unwrap();
    let mut watcher = Watcher::new(dir.path());
    let fake = Fake::publish(dir.path(), "a", &[]);
    fake.count(0, 10, 12);
    watcher.update();
    let ledger = watcher.live_mut().next().unwrap();
    assert!(ledger.snapshot().gaps.contains(Gap::Negative));
    fake.count(0, 3, 0);
    ledger.refresh();
    fake.file.set_len(100).unwrap();
    ledger.refresh();
    assert_eq!(heap(&watcher.update()[0]).alloc.count, 10);
    assert_eq!(watcher.faults().get(Fault::Truncated), 1);
}

#[test]
fn each_bad_file_is_counted_once_under_its_fault() {
    let dir = tempfile::tempdir().unwrap();
    let at = |name: &str| dir.path().join(format!("rtrace-{name}.ledger"));
    fs::write(at("garbage"), [0x5a; 9000]).unwrap();
    fs::write(at("empty"), []).unwrap();
    File::create(at("huge")).unwrap().set_len(1 << 40).unwrap();
    mknodat(CWD, at("fifo"), FileType::Fifo, Mode::RWXU, 0).unwrap();
    std::os::unix::fs::symlink(at("garbage"), at("link")).unwrap();
    let _newer = Fake::publish(dir.path(), "newer", &[(8, 99)]);
    let _wild = Fake::publish(dir.path(), "wild", &[(offset_of!(Header, status.slots), 1 << 50)]);

    let mut watcher = Watcher::new(dir.path());
    assert_eq!(watcher.update().len() + watcher.update().len() + watcher.live().len(), 0);
    assert_eq!(Fault::ALL.map(|fault| watcher.faults().get(fault)), [2, 2, 1, 1, 1, 0, 0]);
}

#[test]
fn each_table_is_read_when_full_and_refused_when_it_claims_more() {
    type Length = fn(&Ledger) -> Result<usize, Fault>;
    let tables: [(usize, u64, Length); 6] = [
        (offset_of!(Header, status.slots), 4096, |ledger| Ok(ledger.snapshot().slots as usize)),
        (offset_of!(Header, status.customs), 16, |ledger| Ok(ledger.snapshot().customs.len())),
        (offset_of!(Header, status.sites), 4096, |ledger| Ok(ledger.sites()?.len())),
        (offset_of!(Header, status.libraries), 512, |ledger| Ok(ledger.libraries()?.len())),
        (offset_of!(Header, status.functions), 512, |ledger| Ok(ledger.functions()?.len())),
        (offset_of!(Header, status.contexts), 32, |ledger| Ok(ledger.contexts()?.len())),
    ];
    for (offset, most, length) in tables {
        let dir = tempfile::tempdir().unwrap();
        let mut watcher = Watcher::new(dir.path());
        let fake = Fake::publish(dir.path(), "a", &[(offset, most)]);
        let hashes = offset_of!(layout::LedgerMemory, sites) + offset_of!(layout::Site, hash);
        (0..layout::SITES)
            .for_each(|index| fake.put(hashes + index * size_of::<layout::Site>(), 1));
        watcher.update();
        let ledger = watcher.live_mut().next().unwrap();
        assert_eq!(length(ledger), Ok(most as usize));
        fake.put(offset, most + 1);
        ledger.refresh();
        assert_eq!(ledger.fault().or(length(ledger).err()), Some(Fault::Garbage), "{offset}");
    }
}

#[test]
fn the_last_segment_of_a_full_list_is_read_and_a_longer_list_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    let mut watcher = Watcher::new(dir.path());
    let totals = offset_of!(Header, totals) + Resource::SEGMENT.index() * size_of::<Totals>();
    let last = offset_of!(layout::LedgerMemory, segments) + 4095 * size_of::<Segment>();
    let words = [
        (offset_of!(Header, status.segments), 4096),
        (
            offset_of!(Header, status.ipc_namespace),
            fs::metadata("/proc/self/ns/ipc").unwrap().ino(),
        ),
        (totals + offset_of!(Totals, alloc.count), 2),
        (totals + offset_of!(Totals, alloc.bytes), 5000),
        // No segment has so high an id, so this one counts as destroyed.
        (last + offset_of!(Segment, id), 1 << 40),
        (last + offset_of!(Segment, size), 3000),
    ];
    let fake = Fake::publish(dir.path(), "a", &words);
    watcher.update();
    let ledger = watcher.live_mut().next().unwrap();
    let live = ledger.snapshot().counts(Resource::SEGMENT).unwrap().live();
    assert_eq!(live, Amount { count: 1, bytes: 2000 });
    fake.put(offset_of!(Header, status.segments), 4097);
    ledger.refresh();
    assert_eq!(ledger.fault(), Some(Fault::Garbage));
}

#[test]
fn sites_in_a_hole_of_the_file_are_not_kept() {
    let dir = tempfile::tempdir().unwrap();
    let _fake = Fake::publish(dir.path(), "a", &[(offset_of!(Header, status.sites), 4096)]);
    let mut watcher = Watcher::new(dir.path());
    watcher.update();
    assert_eq!(watcher.live().next().unwrap().sites(), Ok(Vec::new()));
}

/// A ledger such as a later agent may write on a kernel with pages of 64 KiB.
#[test]
fn layout_2_has_room_for_deep_sites_other_frames_attaching_and_large_pages() {
    let dir = tempfile::tempdir().unwrap();
    let (sites, frames) =
        (offset_of!(layout::LedgerMemory, sites), offset_of!(layout::LedgerMemory, frames));
    let first = 500_000;
    let length = size_of::<layout::LedgerMemory>().next_multiple_of(64 << 10);
    let words = [
        (offset_of!(Header, identity.length), length as u64),
        (offset_of!(Header, identity.origin), 2),
        (offset_of!(Header, identity.resources), 64),
        (offset_of!(Header, status.sites), 1),
        (sites + offset_of!(layout::Site, hash), 1),
        (sites + offset_of!(layout::Site, stack), 128 << 32 | first as u64),
        (frames + first * 8, 1 << 60 | 17),
        (frames + (first + 127) * 8, 2 << 60 | 99),
        (length + offset_of!(Pool, head.command_length), 2),
        (length + offset_of!(Pool, head.command), u64::from_le_bytes(*b"x\0\0\0\0\0\0\0")),
    ];
    let fake = Fake::publish(dir.path(), "a", &words);
    fake.file.set_len((length + size_of::<Pool>()) as u64).unwrap();
    let mut watcher = Watcher::new(dir.path());
    watcher.update();
    let ledger = watcher.live().next().unwrap();
    assert_eq!(ledger.image().origin, layout::Origin::Attach);
    let stack = ledger.stack(&ledger.sites().unwrap()[0]).unwrap();
    let ends = [stack[0], stack[127]].map(|frame| (frame.kind().unwrap(), frame.address()));
    assert_eq!((stack.len(), ends), (128, [(FrameKind::Python, 17), (FrameKind::Jit, 99)]));
    assert_eq!(ledger.rings(1).unwrap().command().unwrap(), b"x\0");
}

#[test]
fn a_resource_that_the_agent_does_not_know_is_not_shown_as_zero() {
    let dir = tempfile::tempdir().unwrap();
    let _fake = Fake::publish(dir.path(), "a", &[(offset_of!(Header, identity.resources), 2)]);
    let mut watcher = Watcher::new(dir.path());
    watcher.update();
    let snapshot = watcher.live().next().unwrap().snapshot();
    assert_eq!(snapshot.rows().map(|row| row.name).collect::<Vec<_>>(), ["memory", "file.fd"]);
}

#[test]
fn a_directory_that_appears_later_is_found() {
    let parent = tempfile::tempdir().unwrap();
    let dir = parent.path().join("later");
    let mut watcher = Watcher::new(&dir);
    assert!(watcher.problem().is_some());
    assert!(check_directory(&dir).unwrap_err().to_string().contains("does not exist"));
    fs::create_dir(&dir).unwrap();
    let _fake = Fake::publish(&dir, "a", &[]);
    watcher.update();
    assert_eq!(watcher.live().len(), 1);
}
