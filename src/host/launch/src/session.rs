//! Following a command's process tree through its ledgers.

use std::collections::HashSet;
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::time::{Duration, Instant};

use ledgers::{Fault, Image, Ledger, Misses, Watcher};
use processes::{HostPid, NamespacePid};
use resource::{Gaps, env};
use text::ProcessName;

use crate::census::{Census, Offspring};
use crate::{Child, Ending, Prepared, StartError, Warning};

/// How many warnings about single processes [`Session::follow_recorded`] keeps.
const MAX_PROCESS_WARNINGS: usize = 100;
/// How long a child or a program that is being started as the command ends is given to appear.
const LAUNCH_TIMEOUT: Duration = Duration::from_millis(250);
/// A process can be reaped before its ledger's lock is dropped: whoever is reading its memory keeps
/// its mappings. It would pass for one that outlives the command, so it is given this long to end.
const EXIT_TIMEOUT: Duration = Duration::from_millis(100);

/// Is called after each update of a session's watcher, with the ledgers that have just ended,
/// whoever started them. It tells how long the next call can wait.
pub type Observer<'a> = &'a mut dyn FnMut(&mut Watcher, &[Ledger]) -> Duration;

/// A command that runs while its ledgers are watched.
pub struct Session {
    id: u64,
    watcher: Watcher,
    child: Child,
    warnings: Vec<Warning>,
    census: Census,
    /// The serial numbers of the members that have not ended.
    running: HashSet<u64>,
    /// What the watcher had missed before the command began.
    misses_before: Misses,
    /// One more than the highest serial number of a ledger that has been seen.
    next_serial: u64,
}

/// One process image of a command, and the `details` that the caller copied out of its ledger.
#[derive(Clone, Debug)]
pub struct ProcessImage<T> {
    pub image: Image,
    pub gaps: Gaps,
    pub running: bool,
    pub details: T,
}

impl<T> ProcessImage<T> {
    pub fn new(ledger: &Ledger, running: bool, details: T) -> Self {
        Self { image: ledger.image().clone(), gaps: ledger.snapshot().gaps, running, details }
    }

    pub fn title(&self) -> ProcessName {
        title(&self.image)
    }
}

/// The process images of a command.
#[derive(Clone, Debug)]
pub struct Tree<T> {
    /// In the order of their start.
    pub members: Vec<ProcessImage<T>>,
    /// What is missing, apart from the members' gaps.
    pub warnings: Vec<Warning>,
}

impl<T> Tree<T> {
    /// The gaps of each member, and the other warnings.
    pub fn all_warnings(&self) -> impl Iterator<Item = Warning> {
        let gaps = self
            .members
            .iter()
            .flat_map(|member| member.gaps.iter().map(|gap| Warning::Gap(member.title(), gap)));
        gaps.chain(self.warnings.iter().cloned())
    }

    /// Whether nothing went uncounted.
    pub fn is_complete(&self) -> bool {
        self.all_warnings().next().is_none()
    }
}

impl Session {
    /// Starts the command. `watcher` watches the directory of its ledgers.
    pub fn start(prepared: Prepared, mut watcher: Watcher) -> Result<Self, StartError> {
        let Prepared { mut command, warnings, .. } = prepared;
        let id = ledgers::new_token();
        // Without the hold a ledger may be removed unread, which the census then reports.
        let _ = watcher.hold(id);
        watcher.update();
        let misses_before = watcher.misses();
        let child = Child::start(command.env(env::SESSION, id.to_string()))?;
        processes::raise_descriptor_limit();
        let name = text::base_name(command.get_program().as_bytes());
        let census = Census::new(NamespacePid::new(child.pid()), name, ancestors());
        Ok(Self {
            id,
            watcher,
            child,
            warnings,
            census,
            running: HashSet::new(),
            misses_before,
            next_serial: 0,
        })
    }

    pub fn pid(&self) -> u32 {
        self.child.pid()
    }

    /// The watcher, which has every ledger of the directory.
    pub fn watcher(&mut self) -> &mut Watcher {
        &mut self.watcher
    }

    /// Waits for the command to end. `details` is given each ledger of the tree, and whether its
    /// process still runs.
    pub fn follow<T>(
        &mut self,
        observer: Observer<'_>,
        details: impl Fn(&Ledger, bool) -> T,
    ) -> io::Result<(Ending, Tree<T>)> {
        let (id, mut members, mut warnings) = (self.id, Vec::new(), Vec::new());
        let ending = self.run(&mut Followers {
            is_member: &|ledger| ledger.image().session == id,
            observer,
            visit: &mut |ledger, running| {
                members.push(ProcessImage::new(ledger, running, details(ledger, running)));
                warnings.extend(warning_about(ledger, running));
            },
        })?;
        members.sort_by_key(|member| member.image.began);
        Ok((ending, Tree { members, warnings: self.conclude(warnings) }))
    }

    /// As [`Self::follow`], for the process images that hand their events to the recorder with this
    /// token. Nothing is kept of them but a bounded number of warnings, their gaps included.
    pub fn follow_recorded(
        &mut self,
        token: u64,
        observer: Observer<'_>,
    ) -> io::Result<(Ending, Vec<Warning>)> {
        let (mut warnings, mut more) = (Vec::new(), 0);
        let ending = self.run(&mut Followers {
            is_member: &|ledger| ledger.snapshot().recorder == token,
            observer,
            visit: &mut |ledger, running| {
                let gaps = ledger.snapshot().gaps.iter();
                let gaps = gaps.map(|gap| Warning::Gap(title(ledger.image()), gap));
                warnings.extend(gaps.chain(warning_about(ledger, running)));
                more += warnings.len().saturating_sub(MAX_PROCESS_WARNINGS) as u64;
                warnings.truncate(MAX_PROCESS_WARNINGS);
            },
        })?;
        warnings.extend((more > 0).then_some(Warning::More(more)));
        Ok((ending, self.conclude(warnings)))
    }

    fn run(&mut self, followers: &mut Followers<'_, '_>) -> io::Result<Ending> {
        let ending = loop {
            let pause = self.update(followers);
            match self.child.poll()? {
                Some(ending) => break ending,
                None => self.watcher.wait_at_most(self.child.fd(), pause),
            };
        };
        self.update(followers);
        let ended_at = Instant::now();
        loop {
            // What a running process has started is read first, so that the update finds all of it.
            let waited = ended_at.elapsed();
            for ledger in self.watcher.live_mut() {
                if self.running.contains(&ledger.serial()) {
                    ledger.refresh();
                    let offspring = offspring_of(ledger).unwrap_or_default();
                    self.census.expect(ledger.image().id, offspring);
                }
            }
            let pause = self.update(followers);
            let awaits_launch = waited <= LAUNCH_TIMEOUT && !self.census.missing().is_empty();
            let awaits_exit = waited <= EXIT_TIMEOUT && !self.running.is_empty();
            if !(awaits_launch || awaits_exit) || self.has_nothing_to_wait_for() {
                break;
            }
            self.watcher.rescan();
            std::thread::sleep(pause.min(Duration::from_millis(10)));
        }
        if !self.running.is_empty() {
            self.watcher.identify();
        }
        for ledger in
            self.watcher.live_mut().filter(|ledger| self.running.contains(&ledger.serial()))
        {
            ledger.refresh();
            (followers.visit)(ledger, true);
        }
        Ok(ending)
    }

    /// Whether the command itself made no ledger, as a static program does.
    fn has_nothing_to_wait_for(&self) -> bool {
        self.census.is_empty() && self.census.misses.unread == 0
    }

    /// Returns how long the next update can wait.
    fn update(&mut self, followers: &mut Followers<'_, '_>) -> Duration {
        let ended = self.watcher.update();
        let (misses, before) = (self.watcher.misses(), self.misses_before);
        self.census.misses = Misses {
            vanished: misses.vanished.saturating_sub(before.vanished),
            unread: misses.unread.saturating_sub(before.unread),
            ..misses
        };
        let first_new = self.next_serial;
        let new = self.watcher.live().filter(|ledger| ledger.serial() >= first_new);
        let mut changed: Vec<_> = new.map(|ledger| (ledger, false)).collect();
        changed.extend(ended.iter().map(|ledger| (ledger, true)));
        changed.sort_by_key(|(ledger, _)| ledger.image().began);
        let mut ends = Vec::new();
        for (ledger, has_ended) in changed {
            self.watcher.beat();
            let image = ledger.image();
            self.next_serial = self.next_serial.max(ledger.serial() + 1);
            if ledger.serial() >= first_new && (followers.is_member)(ledger) {
                self.census.arrive(image);
                self.running.insert(ledger.serial());
            }
            if has_ended && self.running.remove(&ledger.serial()) {
                let offspring = offspring_of(ledger).inspect_err(|_| self.census.write_off(image));
                let offspring = offspring.unwrap_or_default();
                self.census.expect(image.id, offspring.clone());
                ends.push((image.id, offspring));
                (followers.visit)(ledger, false);
            }
        }
        // A subreaper began before the orphans that name it as their parent, and ended after them.
        ends.into_iter().for_each(|(id, offspring)| self.census.end(id, offspring));
        (followers.observer)(&mut self.watcher, &ended)
    }

    /// All the warnings, given those about single processes.
    fn conclude(&mut self, of_processes: Vec<Warning>) -> Vec<Warning> {
        let mut warnings = std::mem::take(&mut self.warnings);
        if !self.census.is_empty() {
            warnings.extend(self.census.missing().into_iter().map(Warning::Missing));
        } else if warnings.is_empty() {
            warnings.push(Warning::NoLedger);
        }
        warnings.extend(of_processes);
        warnings
    }
}

/// Those who are told what a session sees.
struct Followers<'a, 'b> {
    /// Is asked once, when a ledger is first seen.
    is_member: &'a dyn Fn(&Ledger) -> bool,
    observer: Observer<'b>,
    /// Is given each member once: as it ends, or with `true` if it outlives the command.
    visit: &'a mut dyn FnMut(&Ledger, bool),
}

fn title(image: &Image) -> ProcessName {
    ProcessName::new(&image.command, image.pid.get())
}

fn warning_about(ledger: &Ledger, running: bool) -> Option<Warning> {
    match ledger.fault() {
        Some(fault) => Some(Warning::BadLedger(title(ledger.image()), fault)),
        None => running.then(|| Warning::StillRunning(title(ledger.image()))),
    }
}

fn offspring_of(ledger: &Ledger) -> Result<Offspring, Fault> {
    let (snapshot, mut forks) = (ledger.snapshot(), ledger.forks()?);
    forks.made = forks.made.saturating_sub(snapshot.uncounted_children);
    let launches = snapshot.launches.saturating_sub(snapshot.untraced_launches);
    Ok(Offspring { forks, launches, last_launch: snapshot.last_launch.clone() })
}

/// Any of these may be a subreaper.
fn ancestors() -> Vec<NamespacePid> {
    let line = std::iter::successors(HostPid::caller(), |process| Some(process.stat()?.parent));
    line.filter_map(HostPid::namespace_pid).collect()
}
