//! On whose behalf files are read.

use processes::{HostPid, Rights};

/// A process, or a user.
#[derive(Clone, Debug)]
pub struct Credentials {
    pub(crate) pid: Option<HostPid>,
    pub(crate) rights: Rights,
}

impl Credentials {
    /// A running process, as it is now. One that hangs in `exec` makes this wait, so a monitor
    /// calls it in the [`processes::background`].
    pub fn of(pid: HostPid) -> Option<Self> {
        let pid = pid.live_thread()?;
        Some(Self { pid: Some(pid), rights: Rights::of(pid)? })
    }

    /// A process that has ended, of which only the user is known, such as the owner of its ledger.
    /// It has the caller's rights if that is the caller's user, and otherwise no group.
    pub fn ended(uid: u32) -> Self {
        let own = Rights::own().filter(|own| own.uid == uid);
        Self { pid: None, rights: own.unwrap_or_else(|| Rights::anonymous().of_user(uid)) }
    }

    pub fn uid(&self) -> u32 {
        self.rights.uid
    }
}
