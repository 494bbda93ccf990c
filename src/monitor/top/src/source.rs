//! Where readings come from.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use ledgers::Watcher;
use naming::{Grouping, Naming};
use processes::background::{Background, Limits};
use resource::{Amount, Gap, Gaps, Resource, Shape};
use sites::{Figures, HeapMeter, Reader, Resident, SiteStat, Status, Tracker};
use symbolizer::{Credentials, Symbolizer};
use verdicts::Watch;

/// How many lines of each resource are shown.
const LEADERS: usize = 40;
/// How many calls of a stack are shown. The user's line is then among the first five.
const DEPTH: usize = 8;
/// The least time between two readings that verdicts rest on.
const MIN_ROUND: Duration = Duration::from_millis(950);
/// How long a keystroke may wait for names.
const SYMBOLIZE_TIMEOUT: Duration = Duration::from_millis(100);

/// One reading of a process.
pub struct Process {
    /// Its id.
    pub pid: u32,
    /// Its command, safe to print.
    pub command: String,
    /// When it was read, in seconds from any start.
    pub time: f64,
    /// Its live heap.
    pub heap: Amount,
    /// Whether it has an allocator that is not counted.
    pub hides_heap: bool,
    /// How many heap blocks it has acquired.
    pub allocations: u64,
    /// Its live descriptors.
    pub descriptors: u64,
    /// Its live mappings.
    pub mappings: u64,
    /// Its resident memory.
    pub resident: Resident,
}

pub fn hides_heap(gap: Gap) -> bool {
    Gaps::OF_LINKED_ALLOCATOR.with(Gap::OwnAllocator).contains(gap)
}

/// The call sites of one line, with texts that are safe to print.
pub struct Site {
    /// Tells it from the process's other sites.
    pub key: u64,
    /// Its resource's name.
    pub resource: String,
    /// Which figures it has.
    pub shape: Shape,
    pub figures: Figures,
    /// How many stacks hold something.
    pub stacks: usize,
    pub name: String,
    /// Empty if it has none.
    pub example: String,
    /// The calls of its heaviest stack, innermost first.
    pub stack: Vec<String>,
}

/// Something that knows traced processes.
pub trait Source {
    /// Takes the next reading.
    fn processes(&mut self) -> anyhow::Result<Vec<Process>>;

    /// A line for each leak at the last reading, the most urgent first.
    fn verdicts(&self) -> Vec<String>;

    /// The leading sites of a process in the last reading.
    fn sites(&mut self, pid: u32) -> Vec<Site>;
}

/// The ledgers of this host.
pub struct Local {
    watcher: Watcher,
    /// By the serial number of the ledger.
    trackers: HashMap<u64, Tracker>,
    watch: Watch,
    symbolizer: Symbolizer,
    naming: Naming,
    /// Finding a process's rights can hang. Keyed by the serial number of the ledger.
    credentials: Background<u64, Option<Credentials>>,
    heaps: HeapMeter,
    start: Instant,
    last_round: Option<Instant>,
}

impl Local {
    /// Watches the directory that `RTRACE_DIR` names.
    pub fn from_env(naming: Naming, watch: Watch) -> Self {
        Self {
            watcher: Watcher::new(&ledgers::directory_from_env()).with_containers(),
            trackers: HashMap::new(),
            watch,
            symbolizer: Symbolizer::default(),
            naming,
            credentials: Background::new(Limits::QUICK),
            heaps: HeapMeter::default(),
            start: Instant::now(),
            last_round: None,
        }
    }
}

impl Source for Local {
    fn processes(&mut self) -> anyhow::Result<Vec<Process>> {
        for ended in self.watcher.update() {
            self.watch.end(&ended);
            self.heaps.end(&ended);
            self.trackers.remove(&ended.serial());
        }
        self.watcher.check()?;
        self.watcher.identify();
        self.symbolizer.trim();
        for ledger in self.watcher.live_mut() {
            ledger.refresh();
            self.heaps.ask(ledger);
        }
        self.heaps.collect();
        let now = Instant::now();
        let is_round = self.last_round.is_none_or(|last| now >= last + MIN_ROUND);
        let processes = self.watcher.live_mut().filter_map(|ledger| {
            let pid = ledger.owner()?;
            ledger.refresh();
            let tracker = self.trackers.entry(ledger.serial()).or_default();
            tracker.observe(ledger, now);
            tracker.set_growing(self.watch.growth_of(ledger).into_iter().map(|it| it.0).collect());
            if is_round {
                self.watch.read(ledger, tracker.sites());
            }
            let counts = |resource| ledger.snapshot().counts(resource).copied().unwrap_or_default();
            let mappings = [Resource::MAPPING_ANON, Resource::MAPPING_FILE, Resource::MAPPING_SHM];
            Some(Process {
                pid: pid.get(),
                command: text::escape(&ledger.image().command),
                time: (now - self.start).as_secs_f64(),
                heap: counts(Resource::MEMORY).live(),
                hides_heap: ledger.snapshot().gaps.iter().any(hides_heap),
                allocations: counts(Resource::MEMORY).alloc.count,
                descriptors: counts(Resource::FD).live().count,
                mappings: mappings
                    .map(|resource| counts(resource).live().count)
                    .into_iter()
                    .fold(0, u64::saturating_add),
                resident: Status::read(pid, ledger.snapshot(), self.heaps.of(ledger))?.resident,
            })
        });
        let processes = processes.collect();
        if is_round {
            self.last_round = Some(now);
            self.watch.judge(&mut self.watcher);
        }
        Ok(processes)
    }

    fn verdicts(&self) -> Vec<String> {
        let main = self.watch.verdicts().into_iter().filter(|verdict| verdict.follows.is_none());
        main.map(|verdict| verdict.summary(true)).collect()
    }

    fn sites(&mut self, pid: u32) -> Vec<Site> {
        let pid = processes::HostPid::new(pid);
        let ledger = self.watcher.live().find(|ledger| ledger.owner() == Some(pid));
        let tracker = ledger.and_then(|ledger| self.trackers.get(&ledger.serial()));
        let (Some(ledger), Some(tracker)) = (ledger, tracker) else { return Vec::new() };
        self.credentials.submit(ledger.uid(), ledger.serial(), move || Credentials::of(pid));
        self.credentials.wait_for_new(Instant::now() + SYMBOLIZE_TIMEOUT);
        let found =
            self.credentials.collect().into_iter().rfind(|found| found.0 == ledger.serial());
        let credentials = found.and_then(|(_, credentials)| credentials);
        let mut reader = Reader::new(ledger);
        let used = tracker.figures().filter(|(site, _)| site.live.max(site.alloc) != Amount::ZERO);
        let mut all: Vec<_> =
            used.map(|(site, figures)| SiteStat::new(&mut reader, site, figures)).collect();
        let stacks = all.iter_mut().filter_map(|site| site.description.stack.as_mut());
        let mut stacks: Vec<_> =
            stacks.filter_map(|stack| Some((credentials.as_ref()?, stack))).collect();
        self.symbolizer.symbolize_all(&mut stacks, SYMBOLIZE_TIMEOUT);
        let mut lines = sites::pool(all, Grouping::Line, &self.naming);
        lines.sort_by(|a, b| a.figures.by_interest(&b.figures));
        sites::truncate(&mut lines, LEADERS);
        let line = |SiteStat { key, description, figures, stacks, .. }| {
            let name = description.name(Grouping::Line, &self.naming);
            Site {
                key,
                name,
                example: description.example_text(),
                stack: description.excerpt_lines(DEPTH, &self.naming),
                resource: text::escape(description.resource.as_bytes()),
                shape: description.shape,
                figures,
                stacks,
            }
        };
        lines.into_iter().map(line).collect()
    }
}
