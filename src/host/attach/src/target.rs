//! What can be found out about a process without touching it.

use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use launch::Obstacle;
use processes::{FileHandle, HostPid, Mapping, Status, ptrace};
use resource::env;
use text::base_name;

use crate::Refusal;
use crate::glibc::Libc;
use crate::memory::Memory;
use crate::objects::{self, Object, Role};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Agent {
    Absent,
    /// It is loaded, and has no ledger.
    Idle,
    Counting,
}

/// A process that has passed every check but those of its filters and its threads.
pub struct Target {
    pub pid: HostPid,
    /// One of its threads that has not ended, through which to ask `/proc`.
    pub live: HostPid,
    pub status: Status,
    pub memory: Memory,
    pub objects: Vec<Object>,
    pub libc: Libc,
    root: FileHandle,
}

fn maps_of(pid: HostPid) -> Result<(HostPid, Vec<Mapping>), Refusal> {
    let live = pid.live_thread().ok_or(Refusal::Ended)?;
    match live.maps() {
        Err(error) if error.kind() == ErrorKind::PermissionDenied => Err(Refusal::NoRight),
        Ok(maps) if !maps.is_empty() => Ok((live, maps)),
        _ => Err(Refusal::Ended),
    }
}

pub fn agent_in(pid: HostPid) -> Result<Agent, Refusal> {
    let (_, maps) = maps_of(pid)?;
    Ok(match objects::starts(&maps).any(launch::is_agent) {
        true if launch::has_lock(&maps) => Agent::Counting,
        true => Agent::Idle,
        false => Agent::Absent,
    })
}

/// One that has just begun, or is in the middle of `exec`, has no libc yet.
fn why_no_glibc(live: HostPid, maps: &[Mapping]) -> Refusal {
    match launch::obstacle(live.program_link().as_os_str()) {
        Some((_, Obstacle::Foreign)) => Refusal::Foreign,
        Some((_, Obstacle::Static)) => Refusal::Static,
        _ if maps.iter().any(|it| is_musl(it.path())) => Refusal::Musl,
        _ => Refusal::UnknownLibc,
    }
}

fn is_musl(path: &[u8]) -> bool {
    base_name(path).starts_with(b"ld-musl") || base_name(path) == b"libc.so"
}

impl Target {
    pub fn examine(pid: HostPid) -> Result<Self, Refusal> {
        let (live, maps) = maps_of(pid)?;
        let memory = Memory(live.writable_memory().map_err(|error| match error.kind() {
            ErrorKind::PermissionDenied => Refusal::NoRight,
            _ => error.into(),
        })?);
        if !ptrace::can_trace() {
            return Err(Refusal::ForeignProc);
        }
        pid.threads()
            .into_iter()
            .filter_map(HostPid::status)
            .try_for_each(|it| check_thread(&it))?;
        let program = live.program().unwrap_or_default().into_os_string().into_encoded_bytes();
        let objects =
            objects::starts(&maps).filter_map(|it| Object::at(it, &memory, it.name == program));
        let objects: Vec<_> = objects.collect();
        let loaded = |role| objects.iter().find(|it| it.role == role).map(|it| &it.loaded);
        let Some((libc, loader)) = loaded(Role::Libc).zip(loaded(Role::Loader)) else {
            return Err(why_no_glibc(live, &maps));
        };
        let is_sanitizer = |it: &Object| {
            resource::SANITIZERS.iter().any(|name| it.loaded.definition(name).is_some())
        };
        if objects.iter().any(is_sanitizer) {
            return Err(Refusal::Sanitized);
        }
        let libc = Libc::find(libc, loader, &memory).ok_or(Refusal::UnknownLibc)?;
        let (status, root) =
            live.status().zip(FileHandle::at(&live.root_link())).ok_or(Refusal::Ended)?;
        let target = Self { pid, live, status, memory, objects, libc, root };
        match target.agent().is_some() || target.has_proc() || target.visible_agent().is_some() {
            true => Ok(target),
            false => Err(Refusal::NoWay),
        }
    }

    pub fn agent(&self) -> Option<&Object> {
        self.objects.iter().find(|it| it.role == Role::Agent)
    }

    pub fn object_at(&self, address: u64) -> Option<&Object> {
        self.objects.iter().find(|it| it.holds(address))
    }

    /// Whether the program defines `malloc` itself, so that no frame of the allocator's can be told.
    pub fn has_own_malloc(&self) -> bool {
        self.objects.iter().any(|it| it.is_program && it.loaded.definition("malloc").is_some())
    }

    /// Whether a path leads to the same file for it as for this process.
    fn shares(&self, path: &Path) -> bool {
        let theirs = self.root.inside(path).and_then(|it| it.metadata());
        theirs
            .zip(path.metadata().ok())
            .is_some_and(|(a, b)| (a.dev(), a.ino()) == (b.dev(), b.ino()))
    }

    pub fn has_proc(&self) -> bool {
        let kind = self.root.inside(Path::new("/proc")).and_then(|it| rustix::fs::fstatfs(it).ok());
        kind.is_some_and(|it| it.f_type == libc::PROC_SUPER_MAGIC)
    }

    /// The agent's file, if the process sees it. SystemTap and bpftrace find its probes only by a path.
    pub fn visible_agent(&self) -> Option<PathBuf> {
        Some(launch::library_directory().ok()?.join(launch::AGENT)).filter(|path| self.shares(path))
    }

    /// Whether it can open what an attach needs. One that leaks descriptors may not.
    pub fn check_descriptors(&self) -> Result<(), Refusal> {
        const NEEDED: u64 = 3;
        let open = self.live.descriptors().unwrap_or_default().len() as u64;
        let limit = self.live.descriptor_limit().filter(|&limit| open + NEEDED > limit);
        limit.map_or(Ok(()), |limit| Err(Refusal::NoDescriptor(limit)))
    }

    /// Where it is to make its ledger, as it names that: the reader's directory, or else its own `/dev/shm`.
    pub fn directory(&self) -> Result<PathBuf, Refusal> {
        let ours = std::path::absolute(ledgers::directory_from_env())?;
        let is_usable = |handle: FileHandle| {
            handle.metadata().is_some_and(|it| self.status.may_write(&it))
                && ledgers::check_directory(&handle.link()).is_ok()
        };
        if self.shares(&ours) && self.root.inside(&ours).is_some_and(is_usable) {
            Ok(ours)
        } else if ledgers::private_directory(self.live).is_some_and(is_usable) {
            Ok(env::DEFAULT_DIR.into())
        } else {
            Err(Refusal::NoLedger(ours))
        }
    }
}

pub fn check_thread(status: &Status) -> Result<(), Refusal> {
    match status {
        Status { tracer: Some(tracer), .. } => {
            Err(Refusal::Traced(tracer.status().map_or(*tracer, |it| it.process)))
        }
        Status { state: 'T', .. } => Err(Refusal::Stopped),
        Status { is_strictly_confined: true, .. } => Err(Refusal::Strict),
        Status { has_shadow_stack: true, .. } => Err(Refusal::ShadowStack),
        _ => Ok(()),
    }
}
