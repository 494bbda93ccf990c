//! What a process may read, and taking on no more than that.

use std::io;

use rustix::process::{self, DumpableBehavior, Gid, Uid};
use rustix::thread::{self, CapabilitySet, CapabilitySets};
use serde::{Deserialize, Serialize};

use crate::{HostPid, Inode, Namespace};

/// The only capabilities that help to read a file.
const READING: CapabilitySet = CapabilitySet::DAC_OVERRIDE.union(CapabilitySet::DAC_READ_SEARCH);

/// The user and group that own no file.
pub const NOBODY: u32 = 65534;

/// What decides where a process's paths lead.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
struct View {
    mount_namespace: u64,
    root: Inode,
}

impl View {
    fn of(pid: HostPid) -> Option<Self> {
        Some(Self { root: pid.root()?, mount_namespace: pid.namespace(Namespace::Mount)? })
    }

    fn own() -> Option<Self> {
        Self::of(HostPid::caller()?)
    }
}

/// All that decides which files a process can read. Names are shared only between equal rights,
/// so no process can learn or forge those of another user's files.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Rights {
    pub uid: u32,
    gid: u32,
    groups: Vec<u32>,
    capabilities: u64,
    view: Option<View>,
}

impl Rights {
    /// `None` once the thread has begun to exit.
    pub fn of(pid: HostPid) -> Option<Self> {
        let (status, caller) = (pid.status()?, HostPid::caller()?);
        Some(Self {
            uid: status.uid.filesystem,
            gid: status.gid.filesystem,
            groups: status.groups,
            // Capabilities in another user namespace do not apply to this namespace's files.
            capabilities: match pid.uid_map() == caller.uid_map() {
                true => status.effective_capabilities & READING.bits(),
                false => 0,
            },
            // Root without CAP_SYS_PTRACE may not follow the links, but may read the mount table.
            view: match View::of(pid) {
                None if pid.mount_table()? == caller.mount_table()? => View::own(),
                view => view,
            },
        })
    }

    pub fn own() -> Option<Self> {
        Self::of(HostPid::caller()?)
    }

    /// Those that every process has.
    pub fn anonymous() -> Self {
        Self { uid: NOBODY, gid: NOBODY, groups: Vec::new(), capabilities: 0, view: View::own() }
    }

    /// The same, as another user who has no capability.
    pub fn of_user(&self, uid: u32) -> Self {
        Self { uid, capabilities: 0, ..self.clone() }
    }

    pub fn are_callers(&self) -> bool {
        Self::own().is_some_and(|own| own == *self)
    }

    /// Whether the caller is privileged. An ordinary user has no other rights to take on.
    pub fn can_be_assumed() -> bool {
        let may_read_all = |sets: CapabilitySets| sets.effective.intersects(READING);
        process::geteuid().is_root() || thread::capabilities(None).is_ok_and(may_read_all)
    }

    /// Whether paths mean to the calling process what they mean to one with these rights.
    pub fn shares_view(&self) -> bool {
        self.view.is_some() && self.view == View::own()
    }

    /// Gives up, for good, all that goes beyond these rights. The caller must have one thread.
    pub fn assume(&self) -> io::Result<()> {
        thread::set_no_new_privs(true)?;
        self.give_to_thread(true)?;
        Ok(process::set_dumpable_behavior(DumpableBehavior::NotDumpable)?)
    }

    /// Has a thread with these rights do some work, if the caller is privileged.
    pub fn run<T: Send>(&self, work: impl FnOnce() -> T + Send) -> io::Result<T> {
        if !Self::can_be_assumed() {
            return Ok(work());
        }
        std::thread::scope(|scope| {
            // With the real ids too, that user could send the thread a signal.
            let work = || self.give_to_thread(false).map(|()| work());
            let worker = std::thread::Builder::new().spawn_scoped(scope, work)?;
            worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
        })
    }

    fn give_to_thread(&self, with_real_ids: bool) -> io::Result<()> {
        let (uid, gid) = (Uid::from_raw(self.uid), Gid::from_raw(self.gid));
        let groups: Vec<Gid> = self.groups.iter().map(|&group| Gid::from_raw(group)).collect();
        if process::getgroups()?.iter().any(|own| !groups.contains(own))
            || process::geteuid().is_root()
        {
            // A user namespace can forbid the call, which is harmless if it would change nothing.
            let same = process::getgroups()? == groups;
            thread::set_thread_groups(&groups).or_else(|error| same.then_some(()).ok_or(error))?;
        }
        let (real_uid, real_gid) = with_real_ids.then_some((uid, gid)).unzip();
        thread::set_thread_res_gid(real_gid, gid, real_gid)?;
        thread::set_thread_res_uid(real_uid, uid, real_uid)?;
        let kept = thread::capabilities(None)?.permitted
            & CapabilitySet::from_bits_retain(self.capabilities);
        let inheritable = CapabilitySet::empty();
        let sets = CapabilitySets { effective: kept, permitted: kept, inheritable };
        Ok(thread::set_capabilities(None, sets)?)
    }
}
