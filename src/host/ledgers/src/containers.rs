//! Finding the ledgers that containers keep in their own `/dev/shm`.
//!
//! A container decides what its paths lead to. So they are followed on [`Background`] threads, through
//! no link, and only to a tmpfs. A file there counts only if a process of that container holds its lock,
//! and is opened with that process's rights.

use std::collections::{HashMap, HashSet};
use std::ffi::{CStr, CString};
use std::fs::{File, Metadata};
use std::os::fd::AsFd;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ledger::name;
use processes::background::{Background, Limits, processor_time};
use processes::{FileHandle, Flocks, HostPid, Inode, Namespace};
use resource::env;
use rustix::fs::OFlags;

use crate::directory::names;
use crate::handle::open_plain;
use crate::holder::Holder;

/// The least time between two searches, and how many times as long as one took.
const INTERVAL: Duration = Duration::from_secs(2);
const REST: u32 = 500;
/// How long the first search is waited for.
const FIRST_WAIT: Duration = Duration::from_millis(300);
/// The most ledgers that are taken from one container.
const MAX_LEDGERS: usize = 1024;

/// What processes see the same files by: a mount namespace and a root directory.
type View = (u64, Inode);

/// A ledger of a running process in a container.
pub(crate) struct Found {
    pub directory: Arc<File>,
    pub holder: Arc<Holder>,
    pub name: CString,
    pub namespace: u64,
}

enum Answer {
    /// The processes of each view but the reader's, and what it cost to list them.
    Views(HashMap<View, Vec<HostPid>>, Duration),
    /// The names that a view still has, and its new ledgers.
    Ledgers(HashSet<CString>, Vec<Found>),
}

pub(crate) struct Containers {
    /// `None` is the key of the search for views.
    jobs: Background<Option<View>, Answer>,
    /// The ledgers that each view had last.
    known: HashMap<View, HashSet<CString>>,
    /// `None` before the first search.
    next: Option<Instant>,
}

impl Containers {
    /// `None` if the environment says not to look into containers.
    pub fn from_env() -> Option<Self> {
        let is_off = std::env::var_os(env::CONTAINERS).is_some_and(|value| value == "off");
        let jobs = Background::new(Limits::QUICK);
        (!is_off).then(|| Self { jobs, known: HashMap::new(), next: None })
    }

    pub fn is_busy(&self) -> bool {
        self.jobs.is_busy()
    }

    /// Starts a search if one is due, and tells whether it did. Only the first is waited for.
    pub fn search(&mut self, now: Instant, found: &mut Vec<Found>) -> bool {
        let (is_first, is_due) = (self.next.is_none(), self.next.is_none_or(|next| now >= next));
        if is_due {
            self.next = Some(now + INTERVAL);
            self.jobs.submit(0, None, views);
        }
        self.collect(now, found);
        while is_first && self.is_busy() && now.elapsed() < FIRST_WAIT {
            self.jobs.wait_for_all(now + FIRST_WAIT);
            self.collect(now, found);
        }
        is_due
    }

    /// Has the next search give a ledger again.
    pub fn retry(&mut self, name: &CStr) {
        self.known.values_mut().for_each(|names| _ = names.remove(name));
    }

    fn collect(&mut self, now: Instant, found: &mut Vec<Found>) {
        for (view, answer) in self.jobs.collect() {
            match answer {
                Answer::Views(views, cost) => {
                    self.next = self.next.max(Some(now + cost * REST));
                    self.known.retain(|view, _| views.contains_key(view));
                    for (view, members) in views {
                        let known = self.known.get(&view).cloned().unwrap_or_default();
                        self.jobs.submit(members[0].owner().unwrap_or(0), Some(view), move || {
                            let (kept, new) = ledgers(view, &members, &known).unwrap_or_default();
                            Answer::Ledgers(kept, new)
                        });
                    }
                }
                Answer::Ledgers(kept, new) => {
                    let known = view.map(|view| self.known.entry(view).or_default());
                    if let Some(known) = known {
                        known.retain(|name| kept.contains(name));
                        found.extend(new.into_iter().filter(|it| known.insert(it.name.clone())));
                    }
                }
            }
        }
    }
}

fn view_of(process: HostPid) -> Option<View> {
    Some((process.namespace(Namespace::Mount)?, process.root()?))
}

fn views() -> Answer {
    let (start, own) = (processor_time(), HostPid::caller().and_then(view_of));
    let mut views: HashMap<View, Vec<HostPid>> = HashMap::new();
    for process in HostPid::all() {
        if let Some(view) = view_of(process).filter(|&view| Some(view) != own) {
            views.entry(view).or_default().push(process);
        }
    }
    Answer::Views(views, processor_time() - start)
}

fn ledgers(
    view: View,
    members: &[HostPid],
    known: &HashSet<CString>,
) -> Option<(HashSet<CString>, Vec<Found>)> {
    let first = members.iter().find(|&&process| view_of(process) == Some(view))?;
    let directory = Arc::new(File::open(private_directory(*first)?.link()).ok()?);
    let all = names(&directory).ok()?.into_iter().filter(|it| name::is_published(it.to_bytes()));
    let (kept, others): (HashSet<_>, _) = all.partition(|name| known.contains(name));
    let mut locks = None;
    let new = others.into_iter().filter_map(|name| {
        let (_, metadata) = open_plain(&directory, &name, OFlags::PATH).ok()??;
        let holder = locks.get_or_insert_with(|| Flocks::read(&|| ())).holder(&metadata, true);
        let holder = Arc::new(Holder::of(holder.filter(|it| members.contains(it))?)?);
        Some(Found { directory: Arc::clone(&directory), holder, name, namespace: view.0 })
    });
    let new = new.take(MAX_LEDGERS.saturating_sub(kept.len())).collect();
    Some((kept, new))
}

pub(crate) fn is_on_tmpfs(file: impl AsFd) -> bool {
    rustix::fs::fstatfs(file).is_ok_and(|it| it.f_type == libc::TMPFS_MAGIC)
}

/// A process's `/dev/shm`, if that is a tmpfs and not the host's. This can hang.
pub fn private_directory(process: HostPid) -> Option<FileHandle> {
    let path = Path::new(env::DEFAULT_DIR);
    let handle = FileHandle::at(&process.root_link())?.below(path).filter(|it| is_on_tmpfs(it))?;
    let key = |metadata: Metadata| (metadata.dev(), metadata.ino());
    let theirs = handle.metadata().filter(Metadata::is_dir).map(key)?;
    let hosts = [path.to_owned(), HostPid::new(1).reach(path)];
    hosts.iter().all(|it| it.metadata().ok().map(key) != Some(theirs)).then_some(handle)
}
