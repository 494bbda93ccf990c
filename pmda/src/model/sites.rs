//! The call sites of the host.
//!
//! Growth needs a history, so sites are read in every round. Ranking and naming wait until a client asks.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use ledgers::{Ledger, Site};
use naming::Naming;
use processes::background::{Allowance, Background, Limits};
use resource::Resource;
use sites::{Lines, Namer, Namers, Tracker};
use symbolizer::{Credentials, Symbolizer};

use super::exported::ExportedSites;
use super::leaders::{Holder, Leaders};
use super::names::Ids;

/// How long after its start a request stops waiting for names. pmcd waits too.
const SYMBOLIZE_TIMEOUT: Duration = Duration::from_millis(700);
/// How much of that may go into reading the stacks of new sites, and how much into finding their
/// lines. The leaders' names get the rest.
const READ_TIMEOUT: Duration = Duration::from_millis(100);
const LINES_TIMEOUT: Duration = Duration::from_millis(400);
/// How often look-ups are attended to, and for how long after the last one was asked for. One that
/// takes longer may be hung, and is attended to with the background reading.
const POLL: Duration = Duration::from_millis(20);
const POLL_TIMEOUT: Duration = Duration::from_secs(10);

/// Whose sites.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owners {
    Processes,
    Programs,
}

/// The sites of one instance domain: those of a built-in resource, or of all custom ones.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Group {
    pub owners: Owners,
    pub resource: Option<Resource>,
}

impl Group {
    pub fn has(self, resource: Resource) -> bool {
        self.resource == resource.info().and(Some(resource))
    }
}

pub struct Sites {
    /// By the serial number of the ledger.
    trackers: HashMap<u64, Tracker>,
    processes: BTreeMap<u64, ExportedSites>,
    programs: BTreeMap<String, ExportedSites>,
    ids: Ids,
    lines: Lines,
    pub naming: Naming,
    symbolizer: Symbolizer,
    /// Finding a process's rights touches its root directory and its namespaces.
    credentials: Background<Namer, Option<Credentials>>,
    /// When rights were last asked for.
    asked: Instant,
    allowance: Allowance,
}

impl Sites {
    pub fn new(naming: Naming) -> Self {
        let now = Instant::now();
        Self {
            trackers: HashMap::new(),
            processes: BTreeMap::new(),
            programs: BTreeMap::new(),
            ids: Ids::default(),
            lines: Lines::default(),
            naming,
            symbolizer: Symbolizer::default(),
            credentials: Background::new(Limits::QUICK),
            asked: now,
            allowance: Allowance::new(SYMBOLIZE_TIMEOUT),
        }
    }

    /// The longest wait before [`Self::collect`].
    pub fn timeout(&self) -> Duration {
        let is_awaited = self.is_busy() && self.last_asked().elapsed() < POLL_TIMEOUT;
        if is_awaited { POLL } else { Duration::MAX }
    }

    fn is_busy(&self) -> bool {
        self.credentials.is_busy() || self.symbolizer.is_busy()
    }

    fn last_asked(&self) -> Instant {
        self.asked.max(self.symbolizer.last_asked())
    }

    /// Takes in the rights and names that have been found, and starts helpers.
    pub fn collect(&mut self) {
        // An image that has ended may have left its pid to a process with other rights.
        let accept = |(namer, found): (Namer, Option<Credentials>)| {
            let is_live = self.trackers.contains_key(&namer.serial);
            Some((namer, found.filter(|_| is_live)?))
        };
        let found: HashMap<_, _> =
            self.credentials.collect().into_iter().filter_map(accept).collect();
        if !found.is_empty() {
            self.lines.grant(&found, &mut self.symbolizer);
            for exported in self.processes.values_mut().chain(self.programs.values_mut()) {
                exported.grant(&found, &mut self.symbolizer);
            }
        }
        self.symbolizer.work(Instant::now());
    }

    /// Reads a ledger's sites for their history, and gives them.
    pub fn observe(&mut self, ledger: &Ledger, now: Instant) -> &[Site] {
        let tracker = self.trackers.entry(ledger.serial()).or_default();
        tracker.observe(ledger, now);
        tracker.sites()
    }

    /// See [`Tracker::set_growing`].
    pub fn set_growing(&mut self, ledger: &Ledger, resources: Vec<Resource>) {
        self.trackers.entry(ledger.serial()).or_default().set_growing(resources);
    }

    /// Drops the sites of an image that has ended. Its program's counters keep what it acquired.
    pub fn end(&mut self, ledger: &Ledger, program: &str) {
        let mut tracker = self.trackers.remove(&ledger.serial()).unwrap_or_default();
        let own = self.lines.namers().filter(|namer| namer.serial == ledger.serial());
        own.take(1).for_each(|namer| self.credentials.cancel(&namer));
        self.lines.end(ledger);
        if let Some(exported) = self.processes.remove(&ledger.serial()) {
            exported.namers().for_each(|namer| self.credentials.cancel(&namer));
            exported.release(&mut self.ids);
        }
        let Some(exported) = self.programs.get_mut(program) else { return };
        let own = exported.namers().filter(|namer| namer.serial == ledger.serial());
        own.for_each(|namer| self.credentials.cancel(&namer));
        tracker.observe(ledger, Instant::now());
        for entry in &mut exported.entries {
            let site = tracker.sites().iter().find(|site| site.hash == entry.hash);
            entry.carried += site.map(|site| site.alloc).unwrap_or_default();
        }
    }

    /// Reads the sites of `holders`, and brings the instances and figures of `groups` up to date,
    /// for a request that began at `now`.
    pub fn refresh(&mut self, holders: &[Holder], groups: &[Group], now: Instant) {
        let wanted = |owners, resource| {
            groups.iter().any(|group| group.owners == owners && group.has(resource))
        };
        let mut programs = BTreeMap::<_, Vec<_>>::new();
        for holder in holders {
            self.trackers.entry(holder.ledger.serial()).or_default().observe(holder.ledger, now);
            programs.entry(holder.program).or_default().push(holder);
        }
        let namers = self.find_lines(holders, groups, now);
        let mut leaders = Leaders { trackers: &self.trackers, lines: &self.lines, namers, now };
        if groups.iter().any(|group| group.owners == Owners::Processes) {
            for holder in holders {
                let exported = self.processes.entry(holder.ledger.serial());
                let exported = exported
                    .or_insert_with(|| ExportedSites::new(Some(holder.pid), holder.program));
                let wanted = |resource| wanted(Owners::Processes, resource);
                leaders.rank(exported, &[holder], wanted);
                exported.prune(now, &mut self.ids);
            }
        }
        if groups.iter().any(|group| group.owners == Owners::Programs) {
            for &name in programs.keys() {
                self.programs
                    .entry(name.to_owned())
                    .or_insert_with(|| ExportedSites::new(None, name));
            }
            self.programs.retain(|name, exported| {
                let members = programs.get(name.as_str()).map_or(&[][..], Vec::as_slice);
                let wanted = |resource| wanted(Owners::Programs, resource);
                leaders.rank(exported, members, wanted);
                exported.prune(now, &mut self.ids);
                !exported.entries.is_empty()
            });
        }
        self.name(now);
    }

    /// Finds the lines of the sites that are new, as far as there is time.
    fn find_lines(&mut self, holders: &[Holder], groups: &[Group], start: Instant) -> Namers {
        let sites = self.trackers.values().flat_map(Tracker::sites);
        self.lines.trim(sites.filter(|site| site.live.count > 0).map(|site| site.hash));
        let (mut namers, deadline) = (Namers::default(), Instant::now() + READ_TIMEOUT);
        for Holder { pid, ledger, .. } in holders {
            let sites = self.trackers[&ledger.serial()].sites().iter();
            let sites = sites.filter(|site| groups.iter().any(|group| group.has(site.resource)));
            self.lines.read(ledger, sites, || namers.of(ledger, *pid), deadline);
        }
        if self.lines.is_waiting() {
            self.symbolize(start + LINES_TIMEOUT);
        }
        namers
    }

    /// Gives new sites their names, after a short wait for them if need be.
    fn name(&mut self, start: Instant) {
        self.symbolize(start + SYMBOLIZE_TIMEOUT);
        let now = Instant::now();
        let overdue = |entered| now >= entered + SYMBOLIZE_TIMEOUT;
        for exported in self.processes.values_mut().chain(self.programs.values_mut()) {
            exported.publish(&self.naming, &mut self.ids, overdue);
        }
        self.symbolizer.trim();
    }

    /// Asks for the rights and names that are missing, and waits for them until `end` at most.
    fn symbolize(&mut self, end: Instant) {
        self.collect();
        let exports = self.processes.values().chain(self.programs.values());
        let namers: HashSet<_> =
            exports.flat_map(ExportedSites::namers).chain(self.lines.namers()).collect();
        for namer in namers.into_iter().filter(|namer| self.trackers.contains_key(&namer.serial)) {
            if self.credentials.submit(namer.uid, namer, move || namer.credentials()) {
                self.asked = Instant::now();
            }
        }
        self.ask();
        if self.is_busy() {
            let mut allowance = self.allowance;
            allowance.spend(|deadline| self.wait(deadline.min(end)));
            self.allowance = allowance;
            self.ask();
        }
    }

    fn ask(&mut self) {
        self.lines
            .ask(&mut self.symbolizer, |resource, site| site.line_key(resource, &self.naming));
        for exported in self.processes.values_mut().chain(self.programs.values_mut()) {
            exported.ask(&mut self.symbolizer);
        }
    }

    /// Waits for rights and names, unless all that are missing were asked for long ago.
    fn wait(&mut self, deadline: Instant) {
        loop {
            self.collect();
            let now = Instant::now();
            let deadline = deadline.min(self.last_asked() + SYMBOLIZE_TIMEOUT);
            if !self.is_busy() || now >= deadline {
                return;
            }
            match self.credentials.is_busy() {
                true => self.credentials.wait_for_all(deadline.min(now + POLL)),
                false => self.symbolizer.work(deadline),
            }
        }
    }

    pub fn exports(&self, owners: Owners) -> Vec<&ExportedSites> {
        match owners {
            Owners::Processes => self.processes.values().collect(),
            Owners::Programs => self.programs.values().collect(),
        }
    }
}
