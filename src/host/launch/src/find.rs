//! Finding the ledger of a running process.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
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
    /// It was not started under rtrace, and is not attached to.
    #[error("process {0} is not counted; use `rtrace attach {0}`, or start it with `rtrace run`")]
    NoAgent(HostPid),
    #[error(
        "the ledger of process {0} was removed, as logind's RemoveIPC= does at logout; restart it, with that off or another RTRACE_DIR"
    )]
    Removed(HostPid),
    /// It has the agent, and another directory or none.
    #[error("process {0} has the agent but no ledger in {dir}; check its RTRACE_DIR", dir = .1.display())]
    Elsewhere(HostPid, PathBuf),
}

/// The ledger of the running process `pid`. If that is in its container's own `/dev/shm`, `watcher`
/// becomes one of that directory.
pub fn find<'a>(
    watcher: &'a mut Watcher,
    directory: &Path,
    pid: HostPid,
) -> Result<&'a mut Ledger, NotFound> {
    watcher.update();
    watcher.identify();
    if watcher.live().all(|ledger| ledger.owner() != Some(pid))
        && let Some(mut other) = Watcher::in_container_of(pid)
    {
        other.update();
        other.identify();
        if other.live().any(|ledger| ledger.owner() == Some(pid)) {
            *watcher = other;
        }
    }
    let found = watcher.live_mut().find(|ledger| ledger.owner() == Some(pid));
    found.ok_or_else(|| {
        let Some(owner) = pid.owner() else { return NotFound::Gone(pid) };
        let user = rustix::process::geteuid();
        let maps = pid.maps().unwrap_or_default();
        if !user.is_root() && owner != user.as_raw() {
            NotFound::OtherUser(pid)
        } else if has_lock(&maps)
            && maps.iter().any(|it| it.is_deleted() && is_ledger(base_name(it.path())))
        {
            NotFound::Removed(pid)
        } else if maps.iter().any(is_agent) && (is_preloaded(pid) || has_lock(&maps)) {
            NotFound::Elsewhere(pid, directory.to_owned())
        } else {
            NotFound::NoAgent(pid)
        }
    })
}

/// Whether a mapping is of the agent's file, or of the copy that an attach has made.
pub fn is_agent(mapping: &Mapping) -> bool {
    let name = base_name(mapping.path());
    name.strip_prefix(b"memfd:").unwrap_or(name) == AGENT.as_bytes()
}

/// The agent's path in a process's `LD_PRELOAD`.
pub fn preloaded_agent(pid: HostPid) -> Option<PathBuf> {
    let list = pid.variable("LD_PRELOAD")?;
    let mut paths = list.as_bytes().split(|byte| b" :".contains(byte));
    paths
        .find(|path| base_name(path) == AGENT.as_bytes())
        .map(|path| OsStr::from_bytes(path).into())
}

/// Whether a process was started with the agent, as far as its environment still tells.
pub fn is_preloaded(pid: HostPid) -> bool {
    preloaded_agent(pid).is_some()
        && pid
            .maps()
            .unwrap_or_default()
            .iter()
            .all(|it| !it.path().starts_with(b"/memfd:librtrace"))
}

/// Whether a process counts. Of a ledger's mappings, only the one that holds its lock is sure to go at a detach.
pub fn has_lock(maps: &[Mapping]) -> bool {
    maps.iter().any(|it| it.prot == libc::PROT_NONE && is_ledger(base_name(it.path())))
}

/// Whether a file with this base name is a ledger.
pub fn is_ledger(name: &[u8]) -> bool {
    name.starts_with(b"rtrace-") && name.ends_with(b".ledger")
}
