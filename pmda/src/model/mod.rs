//! The traced processes of the host, and the sums over them.
//!
//! Between requests the model notes which ledgers come and go, and reads them in slow rounds for the
//! verdicts. It reads them afresh, and asks the kernel about their owners, when a client wants to know.
//!
//! Of `/proc`, this thread reads only what no process can hold up: `locks`, and a process's `status`,
//! `limits` and number of descriptors. It also reads a process's `cgroup` once, which waits only for
//! changes of control groups. All else goes through [`processes::background`].

mod eviction;
mod exported;
mod kernel;
mod kills;
mod leaders;
mod leaks;
pub mod names;
mod process;
mod rounds;
mod sites;
mod sums;
mod survey;

use std::cell::OnceCell;
use std::collections::HashMap;
use std::os::fd::BorrowedFd;
use std::path::{Path, PathBuf};
use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use ::sites::{HeapMeter, Status, Users};
use ledger::layout::Origin;
use ledgers::{Fault, Faults, Ledger, Watcher};
use naming::Naming;
use processes::{HostPid, NamespacePid};
use resource::{Counts, Resource};
use verdicts::Watch;

pub use self::exported::{ExportedSite, ExportedSites};
use self::kernel::Surveys;
pub use self::kernel::Topic;
pub use self::kills::Kill;
use self::kills::Kills;
use self::leaders::Holder;
pub use self::leaks::{Leak, Leaks};
use self::names::Ids;
pub use self::process::Process;
use self::rounds::Rounds;
use self::sites::Sites;
pub use self::sites::{Group, Owners};
use self::sums::Aggregates;
pub use self::sums::{Custom, Program, Sums};

/// How soon after the end of an image a new one with its pid is taken for its exec.
const EXEC_GAP: Duration = Duration::from_secs(5);
/// Any user can make bad ledgers, so they must not be able to fill the log.
const COMPLAINT_GAP: Duration = Duration::from_secs(60);

/// What a request needs to be up to date, beside the lists of processes and programs.
#[derive(Clone, Copy, Default)]
pub struct Needs {
    /// The figures of each process.
    pub counts: bool,
    pub sums: bool,
    /// What the kernel says of each process.
    pub status: bool,
    /// What its allocator retains, on which the parts of its status depend.
    pub heaps: bool,
    /// Whether to ask the kernel about each [`Topic`].
    pub topics: [bool; Topic::ALL.len()],
}

pub struct Model {
    directory: PathBuf,
    watcher: Watcher,
    /// The live images, in the order of their ledgers' serial numbers.
    images: Vec<(u64, Box<Process>)>,
    /// The pid and the index in `images` of each that is an instance, by pid. Set by `refresh`.
    visible: Vec<(i32, usize)>,
    /// By resource, for [`Self::counts`].
    counts: [OnceCell<Vec<(i32, Counts)>>; Resource::LIMIT],
    /// The serial number of the first ledger that has not been seen.
    unseen: u64,
    /// For the pid of each image that has just ended: when, and after how many execs.
    departed: HashMap<NamespacePid, (Instant, u64)>,
    aggregates: Aggregates,
    custom_ids: Ids,
    sites: Sites,
    leaks: Leaks,
    kills: Kills,
    heaps: HeapMeter,
    rounds: Rounds,
    surveys: Surveys,
    users: Users,
    /// When the last refresh began.
    refreshed: Instant,
    refreshes: (u64, Duration),
    /// The troubles that are in the log, and when to look for more.
    logged: (Faults, bool, Instant),
}

impl Model {
    pub fn new(directory: PathBuf, naming: Naming, watch: Watch) -> Self {
        Self {
            leaks: Leaks::new(watch, &directory),
            kills: Kills::default(),
            heaps: HeapMeter::default(),
            rounds: Rounds::new(),
            watcher: Watcher::new(&directory).with_containers(),
            directory,
            images: Vec::new(),
            visible: Vec::new(),
            counts: [const { OnceCell::new() }; Resource::LIMIT],
            unseen: 0,
            departed: HashMap::new(),
            aggregates: Aggregates::default(),
            custom_ids: Ids::default(),
            sites: Sites::new(naming),
            surveys: Surveys::default(),
            users: Users::default(),
            refreshed: Instant::now(),
            refreshes: (0, Duration::ZERO),
            logged: (Faults::default(), true, Instant::now()),
        }
    }

    pub fn naming(&self) -> &Naming {
        &self.sites.naming
    }

    /// Takes in the images that have begun, and folds those that have ended into the sums.
    fn update(&mut self) {
        let now = Instant::now();
        let ended = self.watcher.update();
        self.visible.clear();
        self.counts.fill_with(OnceCell::new);
        self.departed.retain(|_, (since, _)| now < *since + EXEC_GAP);
        self.kills.judge(&ended, &self.leaks.watch);
        // The ended come first, in the order they began, so an exec finds the image before it.
        for ledger in &ended {
            let mut process = match index_of(&self.images, ledger) {
                Some(index) => self.images.remove(index).1,
                None => begin(ledger, &mut self.departed, &mut self.aggregates, now),
            };
            process.customs.drain(..).for_each(|custom| self.custom_ids.release(custom.id));
            process.snapshot.clone_from(ledger.snapshot());
            process.add_to(&mut self.aggregates, false, now);
            self.leaks.watch.end(ledger);
            self.surveys.end(ledger.serial());
            self.heaps.end(ledger);
            self.sites.end(ledger, &process.summed_as);
            self.aggregates.end(
                &process.summed_as,
                process.snapshot.untraced_launches,
                ledger.was_killed(),
                now,
            );
            self.departed.insert(process.own_pid, (now, process.execs));
            pmda_probes::process_end(process.own_pid.get());
        }
        let mut new: Vec<_> =
            self.watcher.live().filter(|ledger| ledger.serial() >= self.unseen).collect();
        new.sort_by_key(|ledger| ledger.serial());
        for ledger in new {
            let process = begin(ledger, &mut self.departed, &mut self.aggregates, now);
            self.images.push((ledger.serial(), process));
            self.unseen = ledger.serial() + 1;
        }
        self.log_troubles(now);
    }

    /// Makes the model ready to answer a request.
    pub fn refresh(&mut self, needs: Needs) {
        let start = Instant::now();
        self.refreshed = start;
        self.update();
        self.watcher.identify();
        let read = needs.counts || needs.sums || needs.status || needs.topics.contains(&true);
        let mut ledgers = Vec::from_iter(self.watcher.live_mut());
        // What the kernel and this model keep of each lies in memory in about this order.
        ledgers.sort_by_cached_key(|ledger| ledger.serial());
        if read {
            reread(&mut ledgers);
        }
        let mut faulty = false;
        for ledger in ledgers {
            let Some(index) = index_of(&self.images, ledger) else { continue };
            let process = &mut self.images[index].1;
            process.pid = ledger.owner().map(|owner| owner.get().cast_signed());
            if read {
                process.read(ledger.snapshot(), &mut self.custom_ids);
            }
            faulty |= ledger.fault().is_some();
        }
        if faulty {
            self.update();
        }
        self.list_visible();
        if needs.sums {
            self.aggregates.clear_live();
            for (_, process) in &mut self.images {
                process.add_to(&mut self.aggregates, true, start);
            }
        }
        if needs.heaps {
            self.measure_heaps();
        }
        if needs.status {
            self.users = Users::read();
            for &(pid, index) in &self.visible {
                let process = &mut self.images[index].1;
                let pid = HostPid::new(pid.cast_unsigned());
                process.status = Status::read(pid, &process.snapshot, process.usage);
            }
        }
        for topic in Topic::ALL.into_iter().filter(|&topic| needs.topics[topic as usize]) {
            self.surveys.refresh(topic, &mut self.images);
        }
        if read {
            self.refreshes = (self.refreshes.0 + 1, self.refreshes.1 + start.elapsed());
        }
    }

    fn measure_heaps(&mut self) {
        self.watcher.live().for_each(|ledger| self.heaps.ask(ledger));
        self.heaps.collect();
        for ledger in self.watcher.live() {
            let Some(index) = index_of(&self.images, ledger) else { continue };
            self.images[index].1.usage = self.heaps.of(ledger);
        }
    }

    /// Brings some sites up to date, for the processes of the last refresh.
    pub fn refresh_sites(&mut self, groups: &[Group]) {
        let ledgers: HashMap<_, _> =
            self.watcher.live().map(|ledger| (ledger.serial(), ledger)).collect();
        let holders = self.visible.iter().filter_map(|&(pid, index)| {
            let (serial, process) = &self.images[index];
            Some(Holder { pid, program: &process.summed_as, ledger: ledgers.get(serial)? })
        });
        self.sites.refresh(&holders.collect::<Vec<_>>(), groups, self.refreshed);
    }

    /// Does what is due between requests.
    pub fn work(&mut self) {
        self.update();
        self.sites.collect();
        if self.leaks.watch.is_busy() {
            self.leaks.watch.work();
        }
        if !self.rounds.timeout().is_zero() {
            return;
        }
        let now = Instant::now();
        let is_complete = self.rounds.stretch(&mut self.watcher, |ledger| {
            ledger.refresh();
            self.leaks.watch.read(ledger, self.sites.observe(ledger, now));
        });
        if is_complete {
            self.judge();
        }
        self.rounds.rest();
        if is_complete {
            self.leaks.update();
        }
    }

    /// Ends a round.
    fn judge(&mut self) {
        self.kills.tick();
        self.leaks.watch.judge(&mut self.watcher);
        for ledger in self.watcher.live() {
            let Some(index) = index_of(&self.images, ledger) else { continue };
            let growth = self.leaks.watch.growth_of(ledger);
            self.sites.set_growing(ledger, growth.iter().map(|&(resource, _)| resource).collect());
            self.images[index].1.growth = growth;
        }
    }

    /// Keeps the history for the next PMDA.
    pub fn save(&mut self) {
        self.leaks.save();
    }

    pub fn leaks(&self) -> &Leaks {
        &self.leaks
    }

    pub fn kills(&self) -> &[Kill] {
        &self.kills.all
    }

    /// The ledger of a process of the last refresh.
    pub fn ledger(&self, pid: i32) -> Option<&Ledger> {
        let &(_, index) = self.visible.iter().find(|visible| visible.0 == pid)?;
        self.watcher.live().find(|ledger| ledger.serial() == self.images[index].0)
    }

    /// A pid is one instance. If it holds several ledgers, the newest stands for it.
    fn list_visible(&mut self) {
        let images = self.images.iter().enumerate().rev();
        self.visible.extend(images.filter_map(|(index, (_, process))| Some((process.pid?, index))));
        self.visible.sort_by_key(|&(pid, _)| pid);
        self.visible.dedup_by_key(|&mut (pid, _)| pid);
    }

    fn log_troubles(&mut self, now: Instant) {
        let (faults, watching, next) = &mut self.logged;
        let (problem, directory) = (self.watcher.problem(), self.directory.display());
        match (std::mem::replace(watching, problem.is_none()), problem) {
            (true, Some(problem)) => log::error!("cannot read {directory}: {problem}"),
            (false, None) => log::info!("{directory} can be read now"),
            _ => {}
        }
        if now < *next {
            return;
        }
        for fault in Fault::ALL {
            let new = self.watcher.faults().get(fault) - faults.get(fault);
            if new > 0 {
                log::warn!("set aside {new} of the ledgers in {directory}: {fault}");
                *next = now + COMPLAINT_GAP;
            }
        }
        *faults = self.watcher.faults();
    }

    /// A descriptor that is readable when an update is due.
    pub fn wakeup(&self) -> Option<BorrowedFd<'_>> {
        self.watcher.fd()
    }

    /// The longest wait before the next update.
    pub fn timeout(&self) -> Duration {
        let names = if self.leaks.watch.is_busy() { verdicts::POLL } else { Duration::MAX };
        self.watcher.timeout().min(self.sites.timeout()).min(self.rounds.timeout()).min(names)
    }

    /// The processes of the last refresh, by pid.
    pub fn processes(&self) -> impl Iterator<Item = (i32, &Process)> {
        self.visible.iter().map(|&(pid, index)| (pid, &*self.images[index].1))
    }

    /// The container of one of those.
    pub fn container(&self, pid: Option<i32>) -> Option<String> {
        let place = self.visible.binary_search_by_key(&pid?, |&(pid, _)| pid).ok()?;
        self.images[self.visible[place].1].1.container()
    }

    /// The pid and the figures of each of those that counts a resource. A fetch asks for one
    /// resource's metrics in a row, so the figures are gathered in one place once.
    pub fn counts(&self, resource: Resource) -> &[(i32, Counts)] {
        self.counts[resource.index()].get_or_init(|| {
            let counts = |(pid, it): (i32, &Process)| Some((pid, *it.snapshot.counts(resource)?));
            self.processes().filter_map(counts).collect()
        })
    }

    /// The programs, by name.
    pub fn programs(&self) -> impl Iterator<Item = (&str, &Program)> {
        self.aggregates.programs.iter().map(|(name, program)| (name.as_str(), program))
    }

    pub fn sites(&self) -> &Sites {
        &self.sites
    }

    /// As of the last refresh that needed the kernel's word.
    pub fn users(&self) -> &Users {
        &self.users
    }

    pub fn total(&self) -> &Sums {
        &self.aggregates.total
    }

    pub fn directory(&self) -> &Path {
        &self.directory
    }

    pub fn is_watching(&self) -> bool {
        self.watcher.problem().is_none()
    }

    pub fn unidentified(&self) -> u64 {
        (self.images.len() - self.visible.len()) as u64
    }

    pub fn overflows(&self) -> u64 {
        self.aggregates.overflows + self.leaks.watch.overflows
    }

    /// How often every ledger was read, and how long that took in all.
    pub fn refreshes(&self) -> (u64, Duration) {
        self.refreshes
    }

    pub fn rejected(&self, fault: Fault) -> u64 {
        self.watcher.faults().get(fault)
    }
}

/// Reads ledgers again. That is mostly waiting for memory, so a few threads share many.
fn reread(ledgers: &mut [&mut Ledger]) {
    const BATCH: usize = 64;
    const WORTH_A_THREAD: usize = 256;
    static CORES: LazyLock<usize> =
        LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from).min(4));
    let threads = (ledgers.len() / WORTH_A_THREAD).min(*CORES);
    let batches = Mutex::new(ledgers.chunks_mut(BATCH));
    let work = || {
        let own = std::iter::from_fn(|| batches.lock().ok()?.next());
        own.flatten().for_each(|ledger| _ = ledger.refresh());
    };
    std::thread::scope(|scope| {
        (1..threads).for_each(|_| _ = std::thread::Builder::new().spawn_scoped(scope, work));
        work();
    });
}

fn index_of(images: &[(u64, Box<Process>)], ledger: &Ledger) -> Option<usize> {
    images.binary_search_by_key(&ledger.serial(), |image| image.0).ok()
}

fn begin(
    ledger: &Ledger,
    departed: &mut HashMap<NamespacePid, (Instant, u64)>,
    aggregates: &mut Aggregates,
    now: Instant,
) -> Box<Process> {
    let image = ledger.image();
    let before = departed.remove(&image.pid).filter(|_| image.origin == Origin::Exec);
    pmda_probes::process_new(image.pid.get());
    let execs = before.map_or(0, |(_, execs)| execs + 1);
    Box::new(Process::new(ledger, execs, |program| aggregates.begin(program, ledger.uid(), now)))
}
