//! The ledgers of killed processes: noting how they ended, keeping them, and finding them again.

use std::cmp::Reverse;
use std::collections::HashSet;
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::mem::offset_of;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use ledger::killed::{self, Causes, Kept, Pruner};
use ledger::layout::{self, Header};
use ledger::name;
use processes::{HostPid, OomKills, Suspect};
use resource::Resource;
use rustix::fs::{AtFlags, FileType, OFlags, renameat, statat, unlinkat};

use crate::Ledger;
use crate::bytes::{field, read};
use crate::directory::{names, space};
use crate::handle::open_plain;

/// What is known of the end of a killed process. The owner of its ledger can write any of it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Death {
    /// When it ended, if a reader was watching.
    pub time: Option<SystemTime>,
    /// When it was found dead at the latest.
    pub found: SystemTime,
    /// Its pid outside its container, if a reader had learnt that.
    pub pid: Option<HostPid>,
    pub causes: Causes,
}

/// In milliseconds since 1970.
fn now() -> u64 {
    SystemTime::now().duration_since(UNIX_EPOCH).unwrap_or_default().as_millis() as u64
}

impl Ledger {
    /// For a ledger that has ended, whether that was with no exit and no exec.
    pub fn was_killed(&self) -> bool {
        self.fault.is_none() && self.snapshot().is_unfinished
    }

    /// How it ended, if it [was killed](Self::was_killed).
    pub fn death(&self) -> Option<Death> {
        let (file, mut buffer) = (self.file().ok()?, [0; size_of::<layout::Death>()]);
        let bytes = read(&file, offset_of!(Header, status.death), &mut buffer).ok()?;
        let seen = Some(field!(bytes, layout::Death, time).word()).filter(|&time| time != 0);
        let kept = Kept::parse(self.handle.name.to_bytes()).map(|kept| kept.time);
        let at = |time: u64| UNIX_EPOCH + Duration::from_millis(time.min(now()));
        let pid = u32::try_from(field!(bytes, layout::Death, pid).word()).ok();
        self.was_killed().then(|| Death {
            time: seen.map(at),
            found: at(seen.or(kept).unwrap_or(u64::MAX)),
            pid: pid.filter(|&pid| pid != 0).map(HostPid::new),
            causes: Causes::from_bits(field!(bytes, layout::Death, causes).word()),
        })
    }

    /// The pid by which the user of this host knows its process, as far as that can be told.
    pub fn known_pid(&self) -> u32 {
        self.host_pid().map_or(self.image().pid.get(), HostPid::get)
    }

    fn host_pid(&self) -> Option<HostPid> {
        self.owner.or_else(|| self.death()?.pid)
    }

    /// Writes down why a kill deserves a look, which also keeps the ledger before others.
    pub fn note_causes(&self, causes: Causes) -> io::Result<()> {
        self.put(offset_of!(Header, status.death.causes), causes.bits())
    }

    /// Writes down what only a reader knows that has seen the process alive.
    pub(super) fn note_death(&self) {
        let Some(death) = self.death() else { return };
        if death.time.is_none() {
            let _ = self.put(offset_of!(Header, status.death.time), now());
        }
        if let (None, Some(owner)) = (death.pid, self.owner) {
            let _ = self.put(offset_of!(Header, status.death.pid), owner.get().into());
        }
    }
}

/// Tells for each ledger of a killed process whether that was for lack of memory.
pub fn ran_out_of_memory(ledgers: &[&Ledger], kills: &mut OomKills) -> Vec<bool> {
    let heap =
        |ledger: &Ledger| ledger.snapshot().counts(Resource::MEMORY).map(|it| it.live().bytes);
    let mut order: Vec<_> = (0..ledgers.len()).collect();
    order.sort_by_key(|&index| Reverse(heap(ledgers[index])));
    let suspect = |&index: &usize| Suspect {
        pid: ledgers[index].known_pid(),
        is_host_pid: ledgers[index].host_pid().is_some(),
        command: &ledgers[index].image().command,
    };
    let mut answers: Vec<_> =
        order.iter().zip(kills.explain(&order.iter().map(suspect).collect::<Vec<_>>())).collect();
    answers.sort_unstable();
    answers.into_iter().map(|(_, answer)| answer).collect()
}

/// Gives the ledger of a killed process its kept name, and tells whether it did.
pub(crate) fn keep(directory: &File, name: &CStr) -> bool {
    let Ok(Some((file, _))) = open_plain(directory, name, OFlags::RDONLY) else { return false };
    let word_at = |offset| read(&file, offset, &mut [0; 8]).map_or(0, |bytes| bytes.word());
    let kept = Kept::of(&word_at, &now);
    kept.is_some_and(|kept| renameat(directory, name, directory, file_name(kept)).is_ok())
}

fn file_name(kept: Kept) -> CString {
    CStr::from_bytes_until_nul(&kept.name()).unwrap_or_default().into()
}

/// Removes a file if it is a kept ledger that is too old.
pub(crate) fn expire(directory: &File, name: &CStr) {
    if Kept::parse(name.to_bytes()).is_some_and(|kept| kept.has_expired(now())) {
        let _ = unlinkat(directory, name, AtFlags::empty());
    }
}

/// Applies the bounds to the kept ledgers that this user can remove.
pub(crate) fn prune(directory: &File) {
    let (mut pruner, (bytes, inodes)) = (Pruner::EMPTY, space(directory));
    let user = rustix::process::geteuid();
    pruner.start(bytes, inodes);
    for name in names(directory).unwrap_or_default() {
        if let Some(kept) = Kept::parse(name.to_bytes())
            && let Ok(status) = statat(directory, &name, AtFlags::SYMLINK_NOFOLLOW)
            && FileType::from_raw_mode(status.st_mode).is_file()
            && (user.is_root() || user.as_raw() == status.st_uid)
        {
            let bytes = (status.st_blocks as u64).saturating_mul(512);
            pruner.add(killed::File { kept, uid: status.st_uid, bytes }, &mut |gone| {
                let _ = unlinkat(directory, file_name(gone), AtFlags::empty());
            });
        }
    }
}

/// The ledgers of killed processes that this user may read, in no order. Each has a descriptor.
pub fn killed_in(path: &Path) -> io::Result<impl Iterator<Item = Ledger>> {
    let directory = Arc::new(File::open(path.join("."))?);
    let is_kept = |name: &[u8]| Kept::parse(name).is_some_and(|kept| !kept.has_expired(now()));
    // One that is renamed meanwhile is in the second listing.
    let kinds: [fn(&[u8]) -> bool; 2] = [name::is_published, is_kept];
    let ledgers = kinds.into_iter().flat_map(move |is_of_kind| {
        let (names, directory) = (names(&directory).unwrap_or_default(), Arc::clone(&directory));
        let names = names.into_iter().filter(move |name| is_of_kind(name.to_bytes()));
        names.filter_map(move |name| Ledger::open(&directory, None, &name, 0, true).ok().flatten())
    });
    let mut seen = HashSet::new();
    Ok(ledgers.filter_map(move |mut ledger| {
        // It may have run on, and even exited, since it was opened.
        let is_killed = !ledger.is_alive() && ledger.try_refresh() && ledger.was_killed();
        (is_killed && seen.insert(ledger.handle.inode)).then_some(ledger)
    }))
}
