//! Following the ledgers of a directory as they come and go.

use std::collections::{HashMap, HashSet};
use std::ffi::{CStr, CString};
use std::fs::File;
use std::io;
use std::mem::{self, MaybeUninit};
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};

use processes::{FileHandle, Flocks, HostPid};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::fs::inotify::{self, CreateFlags, ReadFlags, WatchFlags};
use rustix::process::{Resource, getrlimit};

use crate::containers::{Containers, Found, is_on_tmpfs, private_directory};
use crate::directory::{is_byte_locked, lock_byte, names, open_as_reader};
use crate::holder::Holder;
use crate::owner::{Search, may_own};
use crate::removal::Removal;
use crate::{Fault, Faults, Ledger, Pulse, killed};
use ledger::name;

/// How often the directory is listed and every lock tried, in case an event was missed.
const RESCAN: Duration = Duration::from_secs(10);
/// The pace of a watcher that has no inotify, or no directory yet.
const POLL: Duration = Duration::from_millis(250);
/// The kernel reports the close of a file just before it drops the file's lock, so a
/// ledger is tried again for this long.
const CLOSING: Duration = Duration::from_millis(100);
/// Descriptors that are left to the rest of the reader.
const SPARE_DESCRIPTORS: u64 = 256;

/// Signs that a watcher has not seen every ledger. They may be those of any process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Misses {
    /// Ledgers that were removed before they could be opened. An overflow of the queue of events,
    /// which could hide that, counts as one.
    pub vanished: u64,
    /// Files that were set aside, or are out of reach for now.
    pub unread: u64,
    /// Whether there are no events, so that a ledger can come and go without any sign.
    pub is_polling: bool,
}

/// The ledgers of one directory.
///
/// Call [`Self::update`] whenever [`Self::fd`] is readable or [`Self::timeout`] has passed,
/// and before using the figures. Dead ledgers stay for some seconds so that a watcher can read
/// them, and longer if it [holds](ledger::hold) them. It keeps a descriptor for each ledger as far
/// as the process's limit allows.
pub struct Watcher {
    path: PathBuf,
    /// For a container's directory: what `path` leads through, and the process that it is read for.
    pinned: Option<(FileHandle, Arc<Holder>)>,
    containers: Option<Containers>,
    directory: io::Result<Arc<File>>,
    inotify: Option<OwnedFd>,
    /// The number of its watch, and the descriptor once that is removed.
    watch: i32,
    unwatched: Option<OwnedFd>,
    live: HashMap<CString, Ledger>,
    /// Names that were ended or set aside, for as long as their files exist.
    done: HashSet<CString>,
    closing: HashMap<CString, Instant>,
    /// Names that could not be opened for a [`Fault::Shortage`].
    postponed: HashSet<CString>,
    removal: Removal,
    /// Those of the session and the recorder that this watcher works for.
    tokens: Vec<u64>,
    pulse: Option<Arc<Pulse>>,
    descriptors_per_ledger: u64,
    vanished: u64,
    ended: Vec<Ledger>,
    next_scan: Instant,
    next_serial: u64,
    faults: Faults,
}

impl Watcher {
    /// Starts to watch `path`, or to wait for it to exist.
    pub fn new(path: &Path) -> Self {
        let mut watcher = Self {
            path: path.to_owned(),
            pinned: None,
            containers: None,
            directory: Err(io::ErrorKind::NotFound.into()),
            inotify: None,
            watch: 0,
            unwatched: None,
            live: HashMap::new(),
            done: HashSet::new(),
            closing: HashMap::new(),
            postponed: HashSet::new(),
            removal: Removal::default(),
            tokens: Vec::new(),
            pulse: None,
            descriptors_per_ledger: 1,
            vanished: 0,
            ended: Vec::new(),
            next_scan: Instant::now(),
            next_serial: 0,
            faults: Faults::default(),
        };
        watcher.attach();
        watcher
    }

    /// Also takes in the ledgers that running processes have in their containers' own `/dev/shm`.
    /// Those are looked for every few seconds, and are never held or removed.
    pub fn with_containers(mut self) -> Self {
        self.containers = Containers::from_env();
        self
    }

    /// Watches the `/dev/shm` of a process, if it has its own, with its rights. Nothing is removed
    /// there. This can hang.
    pub fn in_container_of(process: HostPid) -> Option<Self> {
        let handle = private_directory(process.live_thread()?)?;
        let mut watcher = Self::new(&handle.link());
        watcher.pinned = Some((handle, Arc::new(Holder::of(process)?)));
        Some(watcher)
    }

    /// Whether it is one from [`Self::in_container_of`].
    pub fn is_in_container(&self) -> bool {
        self.pinned.is_some()
    }

    /// Why the directory cannot be read, if it cannot.
    pub fn problem(&self) -> Option<&io::Error> {
        self.directory.as_ref().err()
    }

    /// The same, for a command that cannot do without the directory.
    pub fn check(&self) -> io::Result<()> {
        let Some(problem) = self.problem() else { return Ok(()) };
        let path = self.path.display();
        let message =
            format!("cannot read the directory of the ledgers (RTRACE_DIR), {path}: {problem}");
        Err(io::Error::new(problem.kind(), message))
    }

    /// A descriptor that is readable when there is something to update. It can change.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.inotify.as_ref().map(AsFd::as_fd)
    }

    /// The longest wait before the next update.
    pub fn timeout(&self) -> Duration {
        let is_awaiting =
            !self.postponed.is_empty() || self.containers.as_ref().is_some_and(Containers::is_busy);
        match (self.closing.is_empty(), &self.inotify) {
            (false, _) => Duration::from_millis(5),
            (true, Some(_)) if !is_awaiting => Duration::from_secs(1),
            (true, _) => POLL,
        }
    }

    /// Waits until an update is due, `other` is readable or a signal arrives.
    /// Tells whether `other` is readable, or has been closed.
    pub fn wait(&self, other: BorrowedFd<'_>) -> bool {
        self.wait_at_most(other, Duration::MAX)
    }

    /// As [`Self::wait`], for a caller that has work of its own to come back to.
    pub fn wait_at_most(&self, other: BorrowedFd<'_>, longest: Duration) -> bool {
        let fds = [other].into_iter().chain(self.fd());
        let mut fds: Vec<_> = fds.map(|fd| PollFd::from_borrowed_fd(fd, PollFlags::IN)).collect();
        let _ = poll(&mut fds, Timespec::try_from(self.timeout().min(longest)).ok().as_ref());
        !fds[0].revents().is_empty()
    }

    /// Takes in new ledgers, and hands over, once, each that has ended, with its final counts.
    pub fn update(&mut self) -> Vec<Ledger> {
        let now = Instant::now();
        // This comes first, since the caller may have to open by name what it is handed now.
        self.remove_dead(now);
        mem::take(&mut self.postponed).iter().for_each(|name| self.admit(name));
        if !self.read_events(now) || now >= self.next_scan {
            self.next_scan = now + RESCAN;
            self.scan();
        }
        self.search_containers(now);
        for (name, since) in mem::take(&mut self.closing) {
            self.beat();
            if self.live.get(&name).is_some_and(|ledger| !ledger.is_alive()) {
                self.end(&name, true);
            } else if now < since + CLOSING && self.live.contains_key(&name) {
                self.closing.insert(name, since);
            } else if self.live.get(&name).is_some_and(|ledger| ledger.file().is_err()) {
                self.rescan_soon();
            }
        }
        self.end_where(|ledger| ledger.fault.is_some());
        self.ended.sort_by_key(|ledger| ledger.image().began);
        mem::take(&mut self.ended)
    }

    /// For a caller that is about to end, and has other work to do first. Closing an inotify descriptor
    /// waits some ten milliseconds for the kernel to let go of its watch, but not if that was removed a
    /// third of a millisecond before.
    pub fn stop_watching(&mut self) {
        if let Some(inotify) = self.inotify.take() {
            let _ = inotify::remove_watch(&inotify, self.watch);
            self.unwatched = Some(inotify);
        }
    }

    /// Has the next update list the directory and try every lock.
    pub fn rescan(&mut self) {
        self.next_scan = Instant::now();
    }

    /// Asks the kernel who owns each ledger whose owner is not yet known. That can take some
    /// milliseconds, and nothing if there is none. Impostors end at the next update.
    pub fn identify(&mut self) {
        let now = Instant::now();
        let beat = || self.pulse.iter().for_each(|pulse| pulse.beat());
        for _ in 0..Search::AT_ONCE {
            let is_sought = |ledger: &&mut Ledger| ledger.owner.is_none() && ledger.fault.is_none();
            let mut sought: Vec<_> = self.live.values_mut().filter(is_sought).collect();
            // A ledger whose process has just ended has no lock to find.
            if !sought.iter().any(|ledger| ledger.search.is_due(now) && ledger.is_alive()) {
                return;
            }
            let locks = Flocks::read(&beat);
            for ledger in &mut sought {
                beat();
                let holder = locks.holder(&ledger.metadata, is_on_tmpfs(&ledger.handle.directory));
                match holder.and_then(|holder| may_own(holder, &ledger.metadata)) {
                    Some(true) => ledger.owner = holder,
                    Some(false) => ledger.fault = Some(Fault::Impostor),
                    None => ledger.search.miss(now),
                }
            }
        }
    }

    /// The ledgers that have not ended, in no order.
    pub fn live(&self) -> impl ExactSizeIterator<Item = &Ledger> {
        self.live.values()
    }

    /// As [`Self::live`], in order to refresh them.
    pub fn live_mut(&mut self) -> impl ExactSizeIterator<Item = &mut Ledger> {
        self.live.values_mut()
    }

    /// Shows agents that the recorder with this token lives, for as long as the watcher does.
    /// Tokens come from [`crate::new_token`].
    pub fn announce_recorder(&mut self, token: u64) -> io::Result<()> {
        // A recorder opens each ledger once more, for writing.
        self.descriptors_per_ledger = 2;
        self.pulse = self.directory.as_ref().ok().map(|open| Arc::new(Pulse::new(open, token)));
        self.hold(token)
    }

    /// The pulse of the recorder that was announced. The watcher beats it during its own work.
    pub fn pulse(&self) -> Option<Arc<Pulse>> {
        self.pulse.clone()
    }

    /// Beats that pulse, if there is one.
    pub fn beat(&self) {
        self.pulse.iter().for_each(|pulse| pulse.beat());
    }

    /// Keeps others from removing the dead ledgers that name this token as their session or
    /// recorder, for as long as the watcher lives.
    pub fn hold(&mut self, token: u64) -> io::Result<()> {
        self.tokens.push(token);
        let directory = self.directory.as_ref().map_err(|error| io::Error::from(error.kind()))?;
        lock_byte(directory, token, libc::F_RDLCK)
    }

    /// Whether another recorder with this token lives.
    pub fn is_recording(&self, token: u64) -> bool {
        token != 0
            && self.directory.as_ref().is_ok_and(|directory| is_byte_locked(directory, token))
    }

    /// How many files have been set aside, by fault. Each counts once.
    pub fn faults(&self) -> Faults {
        self.faults
    }

    /// What it has missed so far.
    pub fn misses(&self) -> Misses {
        let set_aside: u64 = Fault::ALL.iter().map(|&fault| self.faults.get(fault)).sum();
        Misses {
            vanished: self.vanished,
            unread: set_aside + self.postponed.len() as u64,
            is_polling: self.inotify.is_none(),
        }
    }

    /// Opens the directory, unless the one that is open is still the one at the path.
    fn attach(&mut self) {
        let key = |metadata: std::fs::Metadata| (metadata.dev(), metadata.ino());
        let open = self.directory.as_ref().ok().and_then(|open| open.metadata().ok()).map(key);
        if open.is_some() && open == self.path.metadata().ok().map(key) {
            return;
        }
        self.directory = open_as_reader(&self.path).map(Arc::new);
        if let Ok(directory) = &self.directory {
            self.tokens.iter().for_each(|&token| _ = lock_byte(directory, token, libc::F_RDLCK));
        }
        let events =
            WatchFlags::CREATE | WatchFlags::MOVE | WatchFlags::DELETE | WatchFlags::CLOSE_WRITE;
        let inotify = inotify::init(CreateFlags::NONBLOCK | CreateFlags::CLOEXEC).ok();
        let watch = inotify.as_ref().and_then(|it| inotify::add_watch(it, &self.path, events).ok());
        (self.inotify, self.watch) = (watch.and(inotify), watch.unwrap_or(0));
    }

    /// Acts on the queued events, and tells whether they were all that happened.
    fn read_events(&mut self, now: Instant) -> bool {
        let Some(inotify) = self.inotify.take() else { return false };
        let mut buffer = [MaybeUninit::uninit(); 8192];
        let mut events = inotify::Reader::new(&inotify, &mut buffer);
        let mut whole = true;
        // A flood of events must not keep the caller from its other work.
        for _ in 0..1 << 16 {
            let Ok(event) = events.next() else { break };
            let kind = event.events();
            whole &= !kind.contains(ReadFlags::QUEUE_OVERFLOW);
            let Some(name) = event.file_name().filter(|name| name::is_published(name.to_bytes()))
            else {
                continue;
            };
            if kind.intersects(ReadFlags::CREATE | ReadFlags::MOVED_TO) {
                self.admit(name);
            } else if kind.contains(ReadFlags::CLOSE_WRITE) {
                self.closing.insert(name.to_owned(), now);
            } else {
                self.done.remove(name);
                self.removal.forget(name);
            }
        }
        self.inotify = Some(inotify);
        self.vanished += u64::from(!whole);
        whole
    }

    fn scan(&mut self) {
        self.attach();
        self.end_where(|ledger| !ledger.is_alive());
        let Ok(directory) = &self.directory else { return };
        // Listing takes a descriptor, which may be lacking for a moment.
        let Ok(listing) = names(directory) else { return self.rescan_soon() };
        let listing = listing.into_iter().inspect(|name| {
            if self.pinned.is_none() {
                killed::expire(directory, name)
            }
        });
        let names: HashSet<_> =
            listing.filter(|name| name::is_published(name.to_bytes())).collect();
        self.done.retain(|name| names.contains(name));
        names.iter().for_each(|name| self.admit(name));
    }

    fn search_containers(&mut self, now: Instant) {
        let mut found = Vec::new();
        if self.containers.as_mut().is_some_and(|it| it.search(now, &mut found)) {
            self.end_where(|ledger| ledger.namespace.is_some() && !ledger.is_alive());
        }
        for Found { directory, holder, name, namespace } in found {
            match self.open(&directory, Some(holder), &name) {
                Ok(Some(mut ledger)) if !self.live.contains_key(&name) => {
                    ledger.namespace = Some(namespace);
                    self.next_serial += 1;
                    self.live.insert(name, ledger);
                }
                Ok(_) => {}
                Err(Fault::Shortage) => self.containers.iter_mut().for_each(|it| it.retry(&name)),
                Err(fault) => self.faults.count(fault),
            }
        }
    }

    fn open(
        &self,
        directory: &Arc<File>,
        holder: Option<Arc<Holder>>,
        name: &CStr,
    ) -> Result<Option<Ledger>, Fault> {
        let limit = getrlimit(Resource::Nofile).current.unwrap_or(u64::MAX);
        let open = (self.live.len() + self.ended.len()) as u64 * self.descriptors_per_ledger;
        Ledger::open(directory, holder, name, self.next_serial, open + SPARE_DESCRIPTORS < limit)
    }

    fn admit(&mut self, name: &CStr) {
        self.beat();
        let Ok(directory) = &self.directory else { return };
        if self.live.contains_key(name) || self.done.contains(name) {
            return;
        }
        match self.open(directory, self.pinned.as_ref().map(|it| Arc::clone(&it.1)), name) {
            Ok(Some(ledger)) => {
                self.next_serial += 1;
                let alive = ledger.is_alive();
                self.live.insert(name.to_owned(), ledger);
                if !alive {
                    self.end(name, false);
                }
            }
            Ok(None) => self.vanished += 1,
            Err(Fault::Shortage) => _ = self.postponed.insert(name.to_owned()),
            Err(fault) => {
                self.faults.count(fault);
                self.done.insert(name.to_owned());
            }
        }
    }

    fn end_where(&mut self, condition: impl Fn(&Ledger) -> bool) {
        let ledgers =
            self.live.values().inspect(|_| self.beat()).filter(|ledger| condition(ledger));
        let names: Vec<CString> = ledgers.map(|ledger| ledger.handle.name.clone()).collect();
        names.iter().for_each(|name| self.end(name, true));
    }

    fn end(&mut self, name: &CStr, was_seen_alive: bool) {
        self.beat();
        // An earlier reading must not pass for the final counts.
        if self.live.get_mut(name).is_some_and(|ledger| !ledger.try_refresh()) {
            return self.rescan_soon();
        }
        let Some((name, ledger)) = self.live.remove_entry(name) else { return };
        if was_seen_alive && ledger.was_killed() {
            ledger.note_death();
        }
        match ledger.fault {
            Some(fault) => self.faults.count(fault),
            None if ledger.handle.holder.is_some() => {}
            None => self.removal.push(&ledger),
        }
        self.done.insert(name);
        self.ended.push(ledger);
    }

    fn rescan_soon(&mut self) {
        self.next_scan = self.next_scan.min(Instant::now() + POLL);
    }

    fn remove_dead(&mut self, now: Instant) {
        if let Ok(directory) = &self.directory {
            self.removal.run(directory, &self.tokens, now);
        }
    }
}

impl Drop for Watcher {
    fn drop(&mut self) {
        self.remove_dead(Instant::now());
    }
}
