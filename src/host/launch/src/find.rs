//! Finding the ledger of a running process.

use std::path::{Path, PathBuf};

use ledgers::{Ledger, Watcher};
use processes::{HostPid, Mapping};
use text::base_name;

use crate::AGENT;

/// Why a running process's ledger cannot be read.
#[derive(Debug, thiserror::Error)]
pub enum NotFound {
    #[error("there is no process {0}")]
    Gone(HostPid),
    /// Its ledger is closed to this user.
    #[error("process {0} belongs to another user; only that user or root can reach its ledger")]
    OtherUser(HostPid),
    /// It was not started under rtrace.
    #[error("process {0} does not have the agent loaded; start it with `rtrace run`")]
    NoAgent(HostPid),
    #[error(
        "the ledger of process {0} was removed, as logind's RemoveIPC= does at logout; restart it, with that off or another RTRACE_DIR"
    )]
    Removed(HostPid),
    /// It has the agent, and another directory or none.
    #[error("process {0} has the agent but no ledger in {dir}; check its RTRACE_DIR", dir = .1.display())]
    Elsewhere(HostPid, PathBuf),
}

/// The ledger of the running process `pid`.
pub fn find<'a>(
    watcher: &'a mut Watcher,
    directory: &Path,
    pid: HostPid,
) -> Result<&'a mut Ledger, NotFound> {
    watcher.update();
    watcher.identify();
    let found = watcher.live_mut().find(|ledger| ledger.owner() == Some(pid));
    found.ok_or_else(|| {
        let Some(owner) = pid.owner() else { return NotFound::Gone(pid) };
        let user = rustix::process::geteuid();
        let is_agent = |mapping: &Mapping| base_name(mapping.path()) == AGENT.as_bytes();
        let maps = pid.maps().unwrap_or_default();
        if !user.is_root() && owner != user.as_raw() {
            NotFound::OtherUser(pid)
        } else if maps.iter().any(|it| it.is_deleted() && is_ledger(base_name(it.path()))) {
            NotFound::Removed(pid)
        } else if maps.iter().any(is_agent) {
            NotFound::Elsewhere(pid, directory.to_owned())
        } else {
            NotFound::NoAgent(pid)
        }
    })
}

/// Whether a file with this base name is a ledger.
pub fn is_ledger(name: &[u8]) -> bool {
    name.starts_with(b"rtrace-") && name.ends_with(b".ledger")
}
