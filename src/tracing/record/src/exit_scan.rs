//! Scanning a process that is paused at its exit, until the verdicts are certain.

use std::io::{self, ErrorKind};
use std::time::{Duration, Instant};

use ledgers::{Fault, Ledger, PausedThread};
use processes::NamespacePid;
use scan::{Found, Heap, OtherThreads, Process, RawExit, Target, Thread};
use trace::{Link, Note, Obstacle, Run, Scan, Verdict};

use crate::image::{Image, Output};

/// A thread that is stopped inside `realloc` hides a block. So where there are other threads, a
/// block is lost only if it is lost in this many passes, between which the threads run.
const MAX_PASSES: usize = 3;
const PASS_INTERVAL: Duration = Duration::from_millis(10);
/// How long a later pass tries to stop the threads at a moment when none is inside `realloc`.
const REALLOC_TIMEOUT: Duration = Duration::from_secs(2);

/// By ordinal.
type Verdicts = Vec<(u64, Verdict)>;

/// How a process is held at its end.
pub enum Exit {
    /// One thread waits in the agent, and the others run on.
    Paused(PausedThread),
    /// All have been stopped for good.
    Raw(RawExit),
}

/// The scan of one process.
pub struct ExitScan<'a> {
    pub image: &'a mut Image,
    pub ledger: &'a Ledger,
    pub exit: &'a Exit,
    pub output: &'a mut Output,
}

fn obstacle(error: io::Error) -> Obstacle {
    if error.kind() == ErrorKind::PermissionDenied { Obstacle::Denied } else { Obstacle::Gone }
}

impl ExitScan<'_> {
    /// Writes the verdicts, or the obstacle to them. `target` has the paused thread.
    pub fn run(mut self, target: io::Result<Target>) -> Result<(), Fault> {
        let began = self.output.clock.now();
        let result = match (target, self.exit) {
            (Ok(target), Exit::Paused(paused)) => self.all_passes(target, paused)?,
            (Ok(target), Exit::Raw(exit)) => self.only_pass(target, exit)?,
            (Err(error), _) => Err(obstacle(error)),
        };
        let (id, now, writer) = (self.image.id, self.output.clock.now(), &mut self.output.writer);
        let scan = Scan { obstacle: result.as_ref().err().copied(), nanoseconds: now - began };
        let Found { marks, suppressions } = result.unwrap_or_default();
        self.image.is_scanned = true;
        self.output.needs_names |= marks.is_any_lost();
        marks
            .links
            .chunks(Link::MAX)
            .for_each(|links| writer.note(id, now, &Note::Links(links.into())));
        if !suppressions.is_empty() {
            writer.note(id, now, &Note::Suppressions(suppressions));
        }
        writer.scan(id, now, scan, &runs(&marks.verdicts));
        Ok(())
    }

    fn only_pass(
        &mut self,
        target: Target,
        exit: &RawExit,
    ) -> Result<Result<Found, Obstacle>, Fault> {
        let is_drained =
            self.image.is_drained(exit.caller.namespace_pid().unwrap_or(self.image.pid));
        let found = self.one_pass(target, exit.threads.clone())?;
        Ok(found.and_then(|found| {
            (is_drained || !found.marks.is_any_lost()).then_some(found).ok_or(Obstacle::Threads)
        }))
    }

    fn all_passes(
        &mut self,
        target: Target,
        paused: &PausedThread,
    ) -> Result<Result<Found, Obstacle>, Fault> {
        let (mut pass, mut earlier, exiting) =
            (1, None::<Verdicts>, NamespacePid::new(paused.thread));
        OtherThreads::let_settle(target.thread);
        loop {
            // If the process was killed, its id may by now be that of another, which ptrace would stop.
            if let Err(error) = target.maps() {
                return Ok(Err(obstacle(error)));
            }
            let timeout = if pass == 1 { Duration::ZERO } else { REALLOC_TIMEOUT };
            let others = self.stop_threads(target, exiting, timeout)?;
            let mut found =
                match self.one_pass(target, [&[paused.into()], others.threads()].concat())? {
                    Ok(found) => found,
                    Err(obstacle) => return Ok(Err(obstacle)),
                };
            if let Some(earlier) = &earlier {
                keep_if_lost_before(&mut found.marks.verdicts, earlier);
            }
            if others.is_empty() || !found.marks.is_any_lost() {
                return Ok(Ok(found));
            } else if others.is_partial() || pass == MAX_PASSES && !self.image.is_drained(exiting) {
                return Ok(Err(Obstacle::Threads));
            } else if pass == MAX_PASSES {
                return Ok(Ok(found));
            }
            drop(others);
            (pass, earlier) = (pass + 1, Some(found.marks.verdicts));
            std::thread::sleep(PASS_INTERVAL);
        }
    }

    /// Stops the other threads and writes their events. Tries again, until `timeout`, while any
    /// of them is inside `realloc`.
    fn stop_threads(
        &mut self,
        target: Target,
        exiting: NamespacePid,
        timeout: Duration,
    ) -> Result<OtherThreads, Fault> {
        let deadline = Instant::now() + timeout;
        loop {
            let others = OtherThreads::stop(target.thread);
            self.image.drain(self.ledger, self.output)?;
            if self.image.is_drained(exiting) || others.is_partial() || Instant::now() >= deadline {
                return Ok(others);
            }
            drop(others);
            self.output.beat();
            std::thread::sleep(Duration::from_millis(1));
        }
    }

    fn one_pass(
        &mut self,
        target: Target,
        threads: Vec<Thread>,
    ) -> Result<Result<Found, Obstacle>, Fault> {
        let has_lost_leader =
            self.image.host_pid(&self.output.clock).is_some_and(|it| !it.is_running());
        let Some(holdings) = &self.image.holdings else { return Ok(Err(Obstacle::Untracked)) };
        let (holdings, landmarks) = (holdings.borrow(), self.image.rings.landmarks()?);
        let mut mappings = holdings.mappings();
        mappings.extend(
            self.ledger
                .image()
                .heap
                .into_iter()
                .flat_map(|it| heap::taken_by_program(target.thread, it)),
        );
        let process =
            Process { landmarks, threads, has_lost_leader, mappings, regions: holdings.regions() };
        let heap = Heap::new(holdings.own_blocks(), holdings.inherited_blocks());
        Ok(scan::reachability(target, process, heap, &|| self.output.beat()))
    }
}

/// Makes each block reachable that was not lost in the `earlier` pass too.
fn keep_if_lost_before(verdicts: &mut Verdicts, earlier: &Verdicts) {
    for (ordinal, verdict) in verdicts.iter_mut().filter(|(_, now)| *now != Verdict::Reachable) {
        let index = earlier.binary_search_by_key(ordinal, |&(ordinal, _)| ordinal);
        if !index.is_ok_and(|index| earlier[index].1 != Verdict::Reachable) {
            *verdict = Verdict::Reachable;
        }
    }
}

fn runs(verdicts: &[(u64, Verdict)]) -> Vec<Run> {
    let runs = verdicts.chunk_by(|&(ordinal, verdict), &next| (ordinal + 1, verdict) == next);
    let run = |blocks: &[(u64, Verdict)]| {
        let (first, verdict) = blocks[0];
        Run { first, length: blocks.len() as u64, verdict }
    };
    runs.map(run).collect()
}
