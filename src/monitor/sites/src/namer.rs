//! Whose rights name a site.

use std::collections::HashMap;

use ledgers::Ledger;
use processes::HostPid;
use symbolizer::Credentials;

/// A process image whose files can name a site.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Namer {
    /// Of its ledger.
    pub serial: u64,
    pid: HostPid,
    pub uid: u32,
    gid: u32,
    capabilities: u64,
}

impl Namer {
    fn new(serial: u64, pid: HostPid) -> Option<Self> {
        let status = pid.status()?;
        let (uid, gid) = (status.uid.filesystem, status.gid.filesystem);
        Some(Self { serial, pid, uid, gid, capabilities: status.effective_capabilities })
    }

    /// That of a ledger's process, if the process is known and still there.
    pub fn of(ledger: &Ledger) -> Option<Self> {
        Self::new(ledger.serial(), ledger.owner()?)
    }

    /// Can hang. By the time that it runs, the process may have executed a setuid program, whose
    /// rights must not be used for the paths of the image before.
    pub fn credentials(self) -> Option<Credentials> {
        Credentials::of(self.pid).filter(|_| Self::new(self.serial, self.pid) == Some(self))
    }
}

/// The namers of one request, by the serial number of the ledger.
#[derive(Default)]
pub struct Namers(HashMap<u64, Option<Namer>>);

impl Namers {
    pub fn of(&mut self, ledger: &Ledger, pid: i32) -> Option<Namer> {
        let (serial, pid) = (ledger.serial(), HostPid::new(pid.cast_unsigned()));
        *self.0.entry(serial).or_insert_with(|| Namer::new(serial, pid))
    }
}
