//! A cache of the names of frames, filled in the background by [`crate::helper`] processes.
//!
//! A monitor runs for months, so it uses helpers even for its own user's files: a helper has
//! bounded memory, and can be killed.

use std::collections::HashMap;
use std::sync::mpsc::{Receiver, Sender, channel};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use processes::background::{Background, Limits};
use processes::{HostPid, Rights};
use symbols::{Library, Options, Symbol};

use crate::Credentials;
use crate::library_file::Access;
use crate::stack::{FrameNames, Loaded, Stack};

/// A user can stop a helper, or lead it to a hung file system.
const HELPERS: Limits = Limits {
    active: 4,
    stall_timeout: Duration::from_secs(2),
    per_user: 8,
    total: 32,
    is_paced: false,
};
/// A hung root directory holds up every library below it, and must leave helpers to its user's
/// other processes.
const MAX_HELPERS_PER_RIGHTS: usize = 4;
/// How often a wait looks for room for the jobs that this holds back.
const POLL_INTERVAL: Duration = Duration::from_millis(5);
/// With this many frames no more are asked for, until the cache is trimmed.
const MAX_FRAMES: usize = 1 << 17;
/// How many of them may wait for one user's helpers.
const MAX_UNFINISHED_FRAMES: usize = MAX_FRAMES / 8;

/// What the frames that share names have in common.
#[derive(Clone, PartialEq, Eq, Hash)]
struct FileKey {
    library: Library,
    /// With no build id, a path may mean another file in each process, and for each load.
    load: Option<(HostPid, u64)>,
}

impl FileKey {
    fn of(credentials: &Credentials, Loaded { library, start, .. }: &Loaded) -> Self {
        let pid = credentials.pid.filter(|_| library.build_id.is_empty());
        Self { library: library.clone(), load: pid.map(|pid| (pid, *start)) }
    }
}

/// The frames that one helper is to name. It has one library, so a slow one holds up no other.
struct Job {
    credentials: Credentials,
    loaded: Arc<Loaded>,
    addresses: Vec<u64>,
}

/// The jobs that have not begun. All that is asked of a library with the same rights joins one.
#[derive(Default)]
struct Waiting(Mutex<HashMap<(Rights, FileKey), Job>>);

impl Waiting {
    fn lock(&self) -> MutexGuard<'_, HashMap<(Rights, FileKey), Job>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// What a job's thread reports.
struct Report {
    job: Arc<Job>,
    /// One for each of the job's addresses, or `None` if the helper failed.
    symbols: Option<Vec<Symbol>>,
    /// Whether the job has ended.
    is_final: bool,
}

impl Job {
    /// Reports first from the symbol table, which is quick, and then from DWARF.
    fn run(self: Arc<Self>, reports: &Sender<Report>) {
        let source =
            Access::ledger_source(&self.credentials, &self.loaded.library, self.loaded.start);
        let access = Access::pin_for_helper(&self.credentials.rights, source, &Options::default());
        for lines in [false, true] {
            let helper = access.start_helper(&Options { lines, ..Options::default() }, true);
            let symbols = helper.and_then(|(mut helper, _)| helper.symbolize(&self.addresses));
            let is_final = lines || symbols.is_none();
            let _ = reports.send(Report { job: Arc::clone(&self), symbols, is_final });
            if is_final {
                return;
            }
        }
    }
}

/// Names frames without ever waiting for a file: [`Self::fill`] gives what is known and notes
/// what is not, and [`Self::work`] has that looked up.
pub struct Symbolizer {
    cache: HashMap<Rights, HashMap<FileKey, HashMap<u64, Arc<FrameNames>>>>,
    frames: usize,
    /// For each user, the frames that are asked for and not final.
    unfinished: HashMap<u32, usize>,
    waiting: Arc<Waiting>,
    /// The waiting jobs that `helpers` has not been given.
    unsubmitted: Vec<(Rights, FileKey)>,
    /// Keyed by a serial number.
    helpers: Background<u64, Rights>,
    /// How many unfinished jobs `helpers` has for each.
    jobs_by_rights: HashMap<Rights, usize>,
    submitted: u64,
    sender: Sender<Report>,
    receiver: Receiver<Report>,
    asked: Instant,
}

impl Default for Symbolizer {
    fn default() -> Self {
        let (sender, receiver) = channel();
        Self {
            cache: HashMap::new(),
            frames: 0,
            unfinished: HashMap::new(),
            waiting: Arc::default(),
            unsubmitted: Vec::new(),
            helpers: Background::new(HELPERS),
            jobs_by_rights: HashMap::new(),
            submitted: 0,
            sender,
            receiver,
            asked: Instant::now(),
        }
    }
}

impl Symbolizer {
    /// Gives a stack of `credentials` the names that are known, and asks for the rest.
    pub fn fill(&mut self, credentials: &Credentials, stack: &mut Stack) {
        let libraries = self.cache.entry(credentials.rights.clone()).or_default();
        for frame in
            stack.frames.iter_mut().chain(&mut stack.start).filter(|frame| !frame.names.is_final)
        {
            let Some(loaded) = &frame.loaded else { continue };
            let file = FileKey::of(credentials, loaded);
            if let Some(known) = libraries.get(&file).and_then(|all| all.get(&frame.address)) {
                frame.names = Arc::clone(known);
                continue;
            }
            let unfinished = self.unfinished.entry(credentials.uid()).or_default();
            if self.frames > MAX_FRAMES || *unfinished >= MAX_UNFINISHED_FRAMES {
                continue;
            }
            *unfinished += 1;
            libraries.entry(file.clone()).or_default().insert(frame.address, Arc::default());
            let mut waiting = self.waiting.lock();
            let job = waiting.entry((credentials.rights.clone(), file));
            let job = job.or_insert_with_key(|key| {
                self.unsubmitted.push(key.clone());
                let (credentials, loaded) = (credentials.clone(), Arc::clone(loaded));
                Job { credentials, loaded, addresses: Vec::new() }
            });
            job.addresses.push(frame.address);
            (self.frames, self.asked) = (self.frames + 1, Instant::now());
        }
    }

    /// Whether any look-up is unfinished.
    pub fn is_busy(&self) -> bool {
        !self.unsubmitted.is_empty() || self.helpers.is_busy()
    }

    /// When a frame was last asked for that was new.
    pub fn last_asked(&self) -> Instant {
        self.asked
    }

    /// Starts helpers and takes in their answers, until all is done or `deadline` has come.
    pub fn work(&mut self, deadline: Instant) {
        loop {
            self.collect();
            self.submit();
            let now = Instant::now();
            if !self.is_busy() || now >= deadline {
                return;
            }
            let soon = deadline.min(now + POLL_INTERVAL);
            self.helpers.wait_for_all(if self.unsubmitted.is_empty() { deadline } else { soon });
        }
    }

    /// Forgets the final names if there are too many. Stacks keep those that they were given.
    pub fn trim(&mut self) {
        if self.frames <= MAX_FRAMES {
            return;
        }
        self.cache.retain(|_, libraries| {
            libraries.retain(|_, frames| {
                frames.retain(|_, known| !known.is_final);
                !frames.is_empty()
            });
            !libraries.is_empty()
        });
        self.unfinished.retain(|_, frames| *frames > 0);
        self.frames = self.unfinished.values().sum();
    }

    /// Names stacks as far as can be done in `timeout`.
    pub fn symbolize_all(&mut self, stacks: &mut [(&Credentials, &mut Stack)], timeout: Duration) {
        let deadline = Instant::now() + timeout;
        loop {
            for (credentials, stack) in stacks.iter_mut() {
                self.fill(credentials, stack);
            }
            if !self.is_busy() || Instant::now() >= deadline {
                return;
            }
            self.work(deadline);
        }
    }

    fn submit(&mut self) {
        let has_room = |(rights, _): &mut (Rights, FileKey)| {
            let jobs = self.jobs_by_rights.entry(rights.clone()).or_default();
            (*jobs < MAX_HELPERS_PER_RIGHTS).then(|| *jobs += 1).is_some()
        };
        for key in self.unsubmitted.extract_if(.., has_room) {
            let (waiting, reports) = (Arc::clone(&self.waiting), self.sender.clone());
            self.submitted += 1;
            self.helpers.submit(key.0.uid, self.submitted, move || {
                let job = waiting.lock().remove(&key);
                job.into_iter().for_each(|job| Arc::new(job).run(&reports));
                key.0
            });
        }
    }

    /// A job reports before it ends, so in this order no report is left once no helper is busy.
    fn collect(&mut self) {
        for (_, rights) in self.helpers.collect() {
            self.jobs_by_rights.entry(rights).and_modify(|jobs| *jobs -= 1);
        }
        self.jobs_by_rights.retain(|_, jobs| *jobs > 0);
        while let Ok(report) = self.receiver.try_recv() {
            self.store(report);
        }
    }

    /// If a helper failed, the names that its job has reported so far stand.
    fn store(&mut self, Report { job, symbols, is_final }: Report) {
        if is_final {
            *self.unfinished.entry(job.credentials.uid()).or_default() -= job.addresses.len();
        }
        let libraries = self.cache.entry(job.credentials.rights.clone()).or_default();
        let frames = libraries.entry(FileKey::of(&job.credentials, &job.loaded)).or_default();
        let mut symbols = symbols.into_iter().flatten();
        for &address in &job.addresses {
            let known = frames.entry(address).or_default();
            let locations =
                symbols.next().map_or_else(|| known.locations.clone(), |it| it.locations);
            *known = Arc::new(FrameNames { locations, is_final, ..FrameNames::default() });
        }
    }
}
