//! Following all programs, and turning what their accounts find into verdicts.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::time::{Duration, Instant};

use ledgers::{Ledger, Site, Watcher};
use naming::Naming;
use processes::background::{Background, Limits};
use resource::Resource;
use rustix::time::{ClockId, clock_gettime};
use serde::{Deserialize, Serialize};
use suppressions::Suppression;

use crate::account::Context;
use crate::limits::{self, Part};
use crate::names::Names;
use crate::program::{Entry, Member};
use crate::{Deadline, Pair, Program, Subject, Verdict};

/// How soon [`Watch::work`] is due while the watch is busy.
pub const POLL: Duration = Duration::from_millis(100);
/// The most programs of one user that are watched, and of all users.
const MAX_PROGRAMS_PER_USER: usize = 1024;
const MAX_PROGRAMS: usize = 4096;
/// The seconds for which a new verdict waits for the words of its line.
const PLACE_SECONDS: f64 = 2.5;
/// How many of a program's processes are held against the limits, and the seconds until the next
/// time. A new verdict waits this long for the first answer.
const LIMIT_PARTS: usize = 1024;
const LIMIT_SECONDS: f64 = 5.0;
const LIMIT_TIMEOUT: Duration = Duration::from_millis(50);

/// The seconds since the host started. It is the same clock after a restart of the watcher.
pub fn now() -> f64 {
    Duration::try_from(clock_gettime(ClockId::Monotonic)).map_or(0.0, |time| time.as_secs_f64())
}

/// A program's user and name. Another user's process of the same name has no say in its verdicts.
type Key = (u32, Vec<u8>);

/// All that outlasts a restart.
#[derive(Default, Serialize, Deserialize)]
pub(crate) struct State {
    pub programs: BTreeMap<Key, Program>,
    /// The last number of a verdict, by the names of program and resource.
    numbers: BTreeMap<(Vec<u8>, String), u64>,
}

/// Give it each live ledger with [`Self::read`], then call [`Self::judge`], and so on in rounds.
pub struct Watch {
    pub(crate) state: State,
    names: Names,
    /// The serial numbers of the ledgers that have been read and have not ended.
    live: HashSet<u64>,
    /// Whether a process that has lasted has no known owner.
    needs_owners: bool,
    searches: Background<(Key, String), Option<Deadline>>,
    /// For each resource that has a verdict: when its limits were last asked for, and the answer.
    deadlines: HashMap<(Key, String), (f64, Option<Deadline>)>,
    /// The readings for which there was no room.
    pub overflows: u64,
}

fn key_of(ledger: &Ledger) -> Key {
    (ledger.uid(), ledger.image().program.clone())
}

/// The ledger of each running process of a program, by its number in the accounts.
fn ledgers_of<'a>(
    members: &foldhash::HashMap<u64, Member>,
    by_image: &HashMap<u64, &'a Ledger>,
    uid: u32,
) -> HashMap<u64, &'a Ledger> {
    let each =
        members.iter().filter_map(|(image, member)| Some((member.key, *by_image.get(image)?)));
    each.filter(|(_, ledger)| ledger.uid() == uid).collect()
}

impl Watch {
    pub fn new(naming: Naming, suppressions: Vec<Suppression>) -> Self {
        Self {
            state: State::default(),
            names: Names::new(naming, suppressions),
            live: HashSet::new(),
            needs_owners: false,
            searches: Background::new(Limits::QUICK),
            deadlines: HashMap::new(),
            overflows: 0,
        }
    }

    /// Takes a ledger that has just been refreshed, and its sites.
    pub fn read(&mut self, ledger: &Ledger, sites: &[Site]) {
        let (key, programs) = (key_of(ledger), &mut self.state.programs);
        let own = || programs.range((key.0, Vec::new())..).take_while(|it| it.0.0 == key.0).count();
        if !programs.contains_key(&key)
            && (programs.len() >= MAX_PROGRAMS || own() >= MAX_PROGRAMS_PER_USER)
        {
            self.overflows += 1;
            return;
        }
        self.needs_owners |= !self.live.insert(ledger.serial()) && ledger.owner().is_none();
        let program = programs.entry(key).or_insert_with(Program::new);
        program.read(ledger, sites, now());
        let rising = || program.accounts().map(|it| it.1).filter(|account| account.is_rising());
        if rising().next().is_some() {
            self.needs_owners |= ledger.owner().is_none();
            let is_needed = |site: &&Site| rising().any(|account| account.needs_line(site.hash));
            self.names.want(ledger, sites.iter().filter(is_needed));
        }
    }

    /// Takes a ledger that has ended.
    pub fn end(&mut self, ledger: &Ledger) {
        self.live.remove(&ledger.serial());
        self.names.end(ledger);
        if let Some(program) = self.state.programs.get_mut(&key_of(ledger)) {
            program.end(ledger);
        }
    }

    /// Whether [`Self::work`] should be called again soon.
    pub fn is_busy(&self) -> bool {
        self.names.is_busy()
    }

    /// Attends to the look-ups of names.
    pub fn work(&mut self) {
        self.names.work(|serial| self.live.contains(&serial));
    }

    /// Ends a round, and brings the verdicts up to date.
    pub fn judge(&mut self, watcher: &mut Watcher) {
        let known = |watcher: &Watcher| watcher.live().filter_map(Ledger::owner).count();
        let has_new_owners = std::mem::take(&mut self.needs_owners) && {
            let before = known(watcher);
            watcher.identify();
            known(watcher) > before
        };
        self.work();
        let (now, mut programs) = (now(), std::mem::take(&mut self.state.programs));
        let mut by_image = None;
        programs.retain(|key, program| {
            let Some(oldest) = program.close_round(now) else { return false };
            for entry in &mut program.entries {
                entry.account.judge(&Context {
                    now,
                    oldest,
                    line: &|hash| self.names.line(key.0, hash),
                    // The first look-ups are made in the round after a rise shows.
                    is_naming: self.names.is_busy() || has_new_owners || !entry.account.is_rising(),
                    has_suppressions: self.names.has_suppressions(&entry.subject.name),
                });
                if entry.account.findings().is_empty() {
                    entry.verdicts.clear();
                    continue;
                }
                let all = || watcher.live().map(|ledger| (ledger.image().id, ledger)).collect();
                let ledgers = ledgers_of(&program.members, by_image.get_or_insert_with(all), key.0);
                self.describe(key, entry, &ledgers, now);
            }
            mark_by_products(program);
            true
        });
        self.state.programs = programs;
        self.forget();
    }

    /// Makes a verdict of each finding that is not suppressed.
    fn describe(
        &mut self,
        key: &Key,
        entry: &mut Entry,
        ledgers: &HashMap<u64, &Ledger>,
        now: f64,
    ) {
        let Entry { subject, account, verdicts } = entry;
        let parts = account.parts().filter_map(|(process, live, growth)| {
            Some(Part { pid: ledgers.get(&process)?.owner()?, live, growth })
        });
        let mut parts: Vec<_> = parts.collect();
        let speed = |part: &Part| (part.growth.bytes, part.growth.count);
        parts.sort_by(|a, b| speed(b).partial_cmp(&speed(a)).unwrap_or(std::cmp::Ordering::Equal));
        parts.truncate(LIMIT_PARTS);
        let pid = parts.first().map(|part| part.pid.get());
        let deadline = self.deadline(key, subject, parts, account.growth(), now);

        let mut before: HashMap<_, _> = verdicts.drain(..).collect();
        for finding in account.findings() {
            // After a restart the suppressions may be others.
            let line = finding.sites.first().and_then(|&hash| self.names.line(key.0, hash));
            if line.or(finding.line).is_some_and(|line| line.is_suppressed) {
                continue;
            }
            let before = before.remove(&finding.serial);
            let holders = |&hash: &u64| {
                let holders = account.holders_of(hash).filter_map(|process| ledgers.get(&process));
                Some((holders.max_by_key(|ledger| self.names.has_rights(ledger))?, hash))
            };
            let site = finding.sites.iter().find_map(holders);
            let mut place = site.and_then(|(ledger, hash)| self.names.place(ledger, hash));
            let known = before.as_ref().and_then(|before| before.place.clone());
            // Its name stays, although another of the line's stacks may have gained most.
            if let (Some(place), Some(known)) = (&mut place, &known) {
                place.name.clone_from(&known.name);
            }
            let is_early = finding.line.is_some() && now < finding.began + PLACE_SECONDS;
            if before.is_none() && place.is_none() && is_early {
                continue;
            }
            let number = before.map(|before| before.number).unwrap_or_else(|| {
                let last =
                    self.state.numbers.entry((key.1.clone(), subject.name.clone())).or_default();
                *last += 1;
                *last
            });
            let live = account.live(finding);
            let mut verdict = Verdict {
                program: key.1.clone(),
                uid: key.0,
                resource: subject.clone(),
                number,
                began: finding.began,
                duration: now - finding.began,
                place: place.or(known),
                growth: finding.growth,
                processes: live.len().max(1) as u64,
                live: Pair::sum(live.into_iter()),
                pid,
                deadline: deadline.clone(),
                follows: None,
                advice: None,
            };
            verdict.advice =
                ledgers.values().find_map(|ledger| verdict.advice_for(ledger.snapshot()));
            verdicts.push((finding.serial, verdict));
        }
    }

    /// The last answer about the limits of a resource. It asks again if that is due.
    fn deadline(
        &mut self,
        key: &Key,
        subject: &Subject,
        parts: Vec<Part>,
        growth: Pair,
        now: f64,
    ) -> Option<Deadline> {
        let (resource, job) = (subject.built_in()?, (key.clone(), subject.name.clone()));
        let (asked, known) = self.deadlines.entry(job.clone()).or_insert((f64::MIN, None));
        if !parts.is_empty() && (now >= *asked + LIMIT_SECONDS || known.is_none()) {
            let is_first = std::mem::replace(asked, now) == f64::MIN;
            self.searches
                .submit(key.0, job.clone(), move || limits::nearest(resource, &parts, growth));
            if is_first {
                self.searches.wait_for_new(Instant::now() + LIMIT_TIMEOUT);
            }
        }
        for (job, found) in self.searches.collect() {
            self.deadlines.entry(job).and_modify(|known| known.1 = found.or(known.1.take()));
        }
        self.deadlines.get(&job)?.1.clone()
    }

    /// Gives back what no verdict needs.
    fn forget(&mut self) {
        let State { programs, numbers } = &mut self.state;
        self.deadlines.retain(|(key, resource), _| {
            let mut accounts = programs.get(key).into_iter().flat_map(Program::accounts);
            accounts.any(|(subject, account)| subject.name == *resource && account.is_rising())
        });
        if numbers.len() > MAX_PROGRAMS {
            let names: HashSet<_> = programs.keys().map(|key| &key.1).collect();
            numbers.retain(|(name, _), _| names.contains(name));
        }
        let accounts = programs.values().flat_map(Program::accounts);
        self.names.trim(accounts.flat_map(|(_, account)| account.hashes()));
    }

    /// A whole round, over the ledgers that `is_wanted`, for a caller that reads no sites itself.
    pub fn round(&mut self, watcher: &mut Watcher, mut is_wanted: impl FnMut(&Ledger) -> bool) {
        for ledger in watcher.live_mut().filter(|ledger| is_wanted(ledger)) {
            ledger.refresh();
            if let Ok(sites) = ledger.sites() {
                self.read(ledger, &sites);
            }
        }
        self.judge(watcher);
    }

    /// The verdicts that hold, first those that have least time left.
    pub fn verdicts(&self) -> Vec<&Verdict> {
        let entries = self.state.programs.values().flat_map(|program| &program.entries);
        let mut all: Vec<_> = entries.flat_map(|entry| &entry.verdicts).map(|it| &it.1).collect();
        all.sort_by(|a, b| a.time_left().total_cmp(&b.time_left()));
        all
    }

    /// Each program that runs, with its user and name.
    pub fn programs(&self) -> impl Iterator<Item = (u32, &[u8], &Program)> {
        self.state.programs.iter().map(|((uid, name), program)| (*uid, &name[..], program))
    }

    /// The verdict with least time left on the program of a process that has been read.
    pub fn verdict_on(&self, ledger: &Ledger) -> Option<&Verdict> {
        let program =
            self.state.programs.get(&key_of(ledger)).filter(|it| it.key_of(ledger).is_some())?;
        let all = program.entries.iter().flat_map(|entry| &entry.verdicts).map(|it| &it.1);
        all.filter(|it| it.follows.is_none()).min_by(|a, b| a.time_left().total_cmp(&b.time_left()))
    }

    /// The resources that grow in a process's program, each with that process's part of the growth.
    pub fn growth_of(&self, ledger: &Ledger) -> Vec<(Resource, Pair)> {
        let Some(program) = self.state.programs.get(&key_of(ledger)) else { return Vec::new() };
        let growing = program.accounts().filter(|(_, account)| !account.findings().is_empty());
        let own = growing.filter_map(|(subject, account)| {
            let row = ledger.snapshot().rows().find(|row| row.full_name() == subject.name)?;
            Some((row.resource, account.growth_of(program.key_of(ledger)?)))
        });
        own.collect()
    }
}

fn mark_by_products(program: &mut Program) {
    let all = program.entries.iter().flat_map(|entry| &entry.verdicts);
    let all: Vec<_> = all.map(|(_, verdict)| verdict.clone()).collect();
    let is_main = |verdict: &&Verdict| !all.iter().any(|other| verdict.may_follow(other));
    for (_, verdict) in program.entries.iter_mut().flat_map(|entry| &mut entry.verdicts) {
        let main = all.iter().filter(is_main).find(|other| verdict.may_follow(other));
        verdict.follows = main.map(|main| (main.resource.name.clone(), main.number));
    }
}
