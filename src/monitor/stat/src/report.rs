//! The counts and sites of some processes, copied out of their ledgers.

use std::cell::Cell;
use std::time::Duration;

use anyhow::Context;
use heap::Usage;
use launch::{Ending, Killed, NotFound, Prepared, ProcessImage, Session, Tree};
use ledgers::{FullTable, Ledger, Site, Snapshot, Watcher};
use naming::{Grouping, Naming};
use processes::{HostPid, NamespacePid};
use resource::Rule;
use sites::{Resident, SiteStat, Status, Users};
use summary::{KernelFigure, Process, Row};
use symbolizer::{Credentials, Symbolizer};
use text::ProcessName;

use crate::kernel;
use crate::killed::End;

/// Pooling needs every stack of a process, and names come only when its whole tree has ended. Once
/// this many frames are waiting, the stacks that hold nothing are left out.
const MAX_FRAMES: usize = 1 << 21;

/// Which sites to give.
#[derive(Clone, Copy, Debug)]
pub struct Wanted {
    /// How many of each resource of each process.
    pub top: usize,
    pub grouping: Grouping,
}

impl Wanted {
    fn read(self, ledger: &Ledger, frames: &Cell<usize>) -> Vec<SiteStat> {
        if self.grouping == Grouping::Stack || self.top == 0 {
            return sites::list(ledger, self.top, |_| true);
        }
        let is_flow =
            |site: &Site| site.resource.info().is_none_or(|info| info.shape.rule == Rule::Flow);
        let has_room = frames.get() < MAX_FRAMES;
        let sites = sites::list(ledger, usize::MAX, |site| {
            has_room || site.live.count > 0 || is_flow(site)
        });
        let stacks = sites.iter().filter_map(|site| site.description.stack.as_ref());
        frames.set(frames.get() + stacks.map(|stack| stack.frames.len()).sum::<usize>());
        sites
    }
}

/// The counts of one process image: the final ones, unless it is still running.
#[derive(Clone, Debug)]
pub struct ProcessStat {
    pub snapshot: Snapshot,
    /// What the kernel says of it, as far as that is known.
    pub kernel: Vec<KernelFigure>,
    /// Its largest call sites.
    pub sites: Vec<SiteStat>,
    /// Its resident memory, if it is running.
    pub resident: Option<Resident>,
    pub usage: Option<Usage>,
    /// How it ended, if it was read from a killed process's ledger.
    pub(crate) end: Option<End>,
    /// With whose rights to symbolize its sites, if it has any.
    credentials: Option<Credentials>,
}

fn credentials(ledger: &Ledger, pid: Option<HostPid>, sites: &[SiteStat]) -> Option<Credentials> {
    let ended = || Credentials::ended(ledger.uid());
    (!sites.is_empty()).then(|| pid.and_then(Credentials::of).unwrap_or_else(ended))
}

impl ProcessStat {
    fn read(ledger: &Ledger, running: bool, sites: Vec<SiteStat>) -> Self {
        let snapshot = Snapshot::clone(ledger.snapshot());
        let now = || snapshot.untracked_descriptors(ledger.owner()?);
        let untracked = if running { now() } else { snapshot.untracked_at_exit };
        let pid = ledger.owner().filter(|_| running);
        let usage =
            pid.zip(ledger.image().heap).and_then(|(pid, it)| Usage::measure(pid, it, &snapshot));
        Self {
            resident: pid.and_then(|pid| Some(Status::read(pid, &snapshot, usage)?.resident)),
            usage,
            end: None,
            credentials: credentials(ledger, pid, &sites),
            sites,
            snapshot,
            kernel: untracked.map(kernel::untracked_descriptors).into_iter().collect(),
        }
    }
}

/// What makes sites less exact than the totals.
#[derive(Debug, thiserror::Error)]
pub enum Remark {
    #[error("{0}: {1}")]
    FullTable(ProcessName, FullTable),
    #[error("{0}: {1}")]
    Python(ProcessName, ledgers::PythonLimit),
    #[error("some names were too slow to come, so a line may be missing or listed more than once")]
    SlowNames,
}

/// What was counted, and where.
#[derive(Clone, Debug)]
pub struct StatReport {
    pub tree: Tree<ProcessStat>,
    /// How many processes [`Self::abridge`] took out.
    pub left_out: usize,
    pub wanted: Wanted,
    /// Whether [`Self::name_sites`] gave up waiting.
    lacks_names: bool,
}

impl StatReport {
    /// Runs a command to its end.
    pub fn of_command(prepared: Prepared, wanted: Wanted) -> anyhow::Result<(Ending, Self)> {
        let watcher = Watcher::new(&prepared.directory);
        let frames = Cell::new(0);
        let read = |ledger: &Ledger, running| {
            ProcessStat::read(ledger, running, wanted.read(ledger, &frames))
        };
        let (ending, tree) =
            Session::start(prepared, watcher)?.follow(&mut |_, _| Duration::MAX, read)?;
        Ok((ending, Self { tree, left_out: 0, wanted, lacks_names: false }))
    }

    fn of(members: Vec<ProcessImage<ProcessStat>>, wanted: Wanted) -> Self {
        Self {
            tree: Tree { members, warnings: Vec::new() },
            left_out: 0,
            wanted,
            lacks_names: false,
        }
    }

    /// One process: as it is now, or as it was when it was killed.
    pub fn of_process(pid: HostPid, wanted: Wanted) -> Result<Self, NotFound> {
        let directory = ledgers::directory_from_env();
        let mut watcher = Watcher::new(&directory);
        let ledger = match launch::find(&mut watcher, &directory, pid) {
            Ok(ledger) => ledger,
            Err(error) => {
                return Ok(Self::of_killed(&[Killed::instead(&directory, pid, error)?], wanted));
            }
        };
        ledger.refresh();
        // Before the sites, which take time in which the process runs on.
        let figures = kernel::figures(pid, ledger.snapshot());
        let mut stat = ProcessStat::read(ledger, true, Vec::new());
        stat.sites = wanted.read(ledger, &Cell::new(0));
        stat.credentials = credentials(ledger, Some(pid), &stat.sites);
        stat.kernel.extend(figures);
        let mut member = ProcessImage::new(ledger, true, stat);
        // The user knows the process by the pid that they gave.
        member.image.pid = NamespacePid::new(pid.get());
        Ok(Self::of(vec![member], wanted))
    }

    /// The killed processes whose ledgers are kept, the latest first; or the latest with one pid.
    pub fn of_dead(pid: Option<HostPid>, wanted: Wanted) -> anyhow::Result<Self> {
        let directory = ledgers::directory_from_env();
        // This applies the bounds to those that nobody has come across yet.
        let mut watcher = Watcher::new(&directory);
        watcher.update();
        watcher.check()?;
        drop(watcher);
        let Some(pid) = pid else {
            return Ok(Self::of_killed(&Killed::all(&directory, |_| true), wanted));
        };
        let killed = Killed::with_pid(&directory, pid).with_context(|| {
            format!("no ledger of a killed process {pid} is kept for you; `rtrace stat --dead` lists those")
        })?;
        Ok(Self::of_killed(&[killed], wanted))
    }

    fn of_killed(all: &[Killed], wanted: Wanted) -> Self {
        let (frames, users) = (Cell::new(0), Users::read());
        let members = all.iter().map(|killed| {
            let ledger = &killed.ledger;
            let stat = ProcessStat::read(ledger, false, wanted.read(ledger, &frames));
            let stat = ProcessStat { end: Some(End::new(killed, &users)), ..stat };
            let mut member = ProcessImage::new(ledger, false, stat);
            member.image.pid = NamespacePid::new(ledger.known_pid());
            member
        });
        Self::of(members.collect(), wanted)
    }

    /// Totals are exact in spite of these, so the report stays complete.
    pub fn remarks(&self) -> impl Iterator<Item = Remark> {
        let full = self.tree.members.iter().flat_map(|member| {
            let tables = member.details.snapshot.full_tables();
            let python =
                member.details.snapshot.python_limit().map(|it| Remark::Python(member.title(), it));
            tables.map(|table| Remark::FullTable(member.title(), table)).chain(python)
        });
        full.chain(self.lacks_names.then_some(Remark::SlowNames))
    }

    /// Takes out the lesser processes of a large tree.
    pub fn abridge(&mut self) {
        let members = &mut self.tree.members;
        let processes: Vec<_> = members.iter().map(summarize).collect();
        let mut shown = summary::shown(&processes).into_iter();
        members.retain(|_| shown.next() == Some(true));
        self.left_out = processes.len() - members.len();
    }

    /// Takes out the sites that hold nothing.
    pub fn drop_empty_sites(&mut self) {
        for member in &mut self.tree.members {
            member.details.sites.retain(|site| {
                site.figures.live.count > 0 || site.description.shape.rule == Rule::Flow
            });
        }
    }

    /// Names the sites, as far as can be done before `timeout`, and keeps their largest groups.
    pub fn name_sites(&mut self, naming: &Naming, timeout: Duration) {
        let mut stacks = Vec::new();
        for member in &mut self.tree.members {
            let ProcessStat { sites, credentials, .. } = &mut member.details;
            let Some(credentials) = credentials else { continue };
            let own = sites.iter_mut().filter_map(|site| site.description.stack.as_mut());
            stacks.extend(own.map(|stack| (&*credentials, stack)));
        }
        Symbolizer::default().symbolize_all(&mut stacks, timeout);
        self.lacks_names = stacks.iter().any(|(_, stack)| !stack.is_named(naming));
        for ProcessImage { details: ProcessStat { sites, .. }, .. } in &mut self.tree.members {
            *sites = sites::pool(std::mem::take(sites), self.wanted.grouping, naming);
            sites::truncate(sites, self.wanted.top);
        }
    }
}

pub(crate) fn summarize(member: &ProcessImage<ProcessStat>) -> Process {
    let stat = &member.details;
    let rows = stat.snapshot.rows().map(|row| Row::new(row.full_name(), row.shape, *row.counts));
    let overflows = [
        ("process.overflow.sites", stat.snapshot.site_overflows),
        ("process.overflow.libraries", stat.snapshot.library_overflows),
    ];
    let resident = stat.resident.iter().flat_map(|resident| resident.metrics());
    let retained = stat.usage.map(|usage| ("process.resident.retained.bytes", usage.retained));
    let resident = resident
        .chain(retained)
        .chain(overflows)
        .map(|(key, value)| (key.to_owned(), value.cast_signed()));
    Process {
        pid: member.image.pid.get(),
        ppid: member.image.ppid.get(),
        name: member.image.command.clone(),
        gaps: stat.snapshot.gaps,
        is_attached: stat.snapshot.is_attached,
        rows: rows.collect(),
        extra: resident.collect(),
        kernel: stat.kernel.clone(),
    }
}
