//! Reading the chosen processes in rounds, until they end or the user has had enough.

use std::collections::HashMap;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Context;
use launch::{Child, Ending, Prepared, Signals};
use ledgers::{Ledger, Watcher};
use processes::HostPid;
use processes::background::processor_time;
use resource::env;
use rustix::process::{Pid, Signal, kill_process};
use verdicts::Watch;

use crate::{Event, Journal};

/// The least time between rounds, and how many times as long as one took.
const ROUND: Duration = Duration::from_secs(1);
const REST: u32 = 20;
/// A command that succeeds this soon may have put itself in the background, and its daemon has this
/// long to appear.
const DAEMON_START: Duration = Duration::from_secs(10);
const DAEMON_GRACE: Duration = Duration::from_millis(100);
/// How long a command has to end after SIGTERM.
const STOP_TIMEOUT: Duration = Duration::from_secs(10);

/// What to watch.
pub enum Subject {
    Everything,
    /// A process, and those that descend from it.
    Process(HostPid),
    Command(Box<Prepared>),
}

enum Running {
    Everything(Signals),
    Process(Signals, HostPid),
    /// With the number of its session.
    Command(Child, u64),
    /// What a command that has put itself in the background has left, and until when none may show.
    Daemon(Signals, u64, Instant),
}

impl Running {
    fn start(subject: Subject, watcher: &mut Watcher, directory: &Path) -> anyhow::Result<Self> {
        Ok(match subject {
            Subject::Everything => Self::Everything(Signals::interrupts()?),
            Subject::Process(pid) => {
                let signals = Signals::interrupts()?;
                launch::find(watcher, directory, pid)?;
                Self::Process(signals, pid)
            }
            Subject::Command(mut prepared) => {
                let session = ledgers::new_token();
                Self::Command(
                    Child::start(prepared.command.env(env::SESSION, session.to_string()))?,
                    session,
                )
            }
        })
    }

    fn fd(&self) -> BorrowedFd<'_> {
        match self {
            Self::Everything(signals) | Self::Process(signals, _) | Self::Daemon(signals, ..) => {
                signals.as_fd()
            }
            Self::Command(child, _) => child.fd(),
        }
    }

    /// `None` while that is not known.
    fn includes(&self, ledger: &Ledger) -> Option<bool> {
        Some(match self {
            Self::Everything(_) => true,
            Self::Process(_, root) => {
                let parent = |process: &HostPid| Some(process.stat()?.parent);
                std::iter::successors(Some(ledger.owner()?), parent).any(|process| process == *root)
            }
            Self::Command(_, session) | Self::Daemon(_, session, _) => {
                ledger.image().session == *session
            }
        })
    }
}

/// Watches until the subject ends, a signal comes or `duration` has passed, and `tell`s each event.
/// Gives the ending of a command that ended by itself. One that outlasts `duration` is stopped,
/// and a daemon that it has left is not.
pub fn follow(
    subject: Subject,
    mut watch: Watch,
    duration: Option<Duration>,
    tell: &mut dyn FnMut(&Journal, Event),
) -> anyhow::Result<(Journal, Option<Ending>)> {
    let directory = match &subject {
        Subject::Command(prepared) => prepared.directory.clone(),
        _ => ledgers::directory_from_env(),
    };
    let mut watcher = Watcher::new(&directory);
    if matches!(subject, Subject::Everything) {
        watcher = watcher.with_containers();
    }
    watcher.check()?;
    let mut running = Running::start(subject, &mut watcher, &directory)?;
    processes::raise_descriptor_limit();

    let (mut journal, mut included) = (Journal::new(), HashMap::new());
    let (mut due, mut is_interrupted) = (Instant::now(), false);
    let end = duration.and_then(|duration| due.checked_add(duration));
    let (start, mut ending, mut is_told) = (due, None, false);
    loop {
        for ledger in watcher.update() {
            watch.end(&ledger);
            journal.retentions.end(&ledger);
            if included.remove(&ledger.serial()).or_else(|| running.includes(&ledger)) == Some(true)
            {
                journal.note_gaps(&ledger);
            }
        }
        let now = Instant::now();
        let is_over = match &mut running {
            Running::Command(child, session) => {
                ending = child.poll()?;
                let may_be_daemon =
                    ending.is_some_and(|it| it.0.success()) && now < start + DAEMON_START;
                if may_be_daemon {
                    running = Running::Daemon(Signals::interrupts()?, *session, now + DAEMON_GRACE);
                    due = now + DAEMON_GRACE;
                }
                ending.is_some() && !may_be_daemon
            }
            &mut Running::Daemon(_, session, grace) => {
                let is_left = watcher.live().any(|ledger| ledger.image().session == session);
                if is_left && now >= grace && !std::mem::replace(&mut is_told, true) {
                    tell(&journal, Event::Daemon);
                }
                is_interrupted || now >= grace && !is_left
            }
            Running::Process(_, pid) => is_interrupted || !pid.is_running(),
            Running::Everything(_) => is_interrupted,
        };
        if is_over || end.is_some_and(|end| now >= end) {
            break;
        }
        if now >= due {
            let start = processor_time();
            // Any other subject needs owners only of the processes that last, which the watch finds.
            if matches!(running, Running::Process(..)) {
                watcher.identify();
            }
            watch.round(&mut watcher, |ledger| {
                let known =
                    included.get(&ledger.serial()).copied().or_else(|| running.includes(ledger));
                included.extend(known.map(|known| (ledger.serial(), known)));
                known == Some(true)
            });
            let own = watcher.live().filter(|ledger| included.get(&ledger.serial()) == Some(&true));
            let own: Vec<_> = own.collect();
            own.iter().for_each(|ledger| journal.note_gaps(ledger));
            journal.update(&watch).into_iter().for_each(|event| tell(&journal, event));
            journal.retentions.update(&own);
            due = now + ROUND.max((processor_time() - start) * REST);
        } else if watch.is_busy() {
            watch.work();
        }
        let wait = end.map_or(due, |end| end.min(due)).saturating_duration_since(Instant::now());
        let wait = if watch.is_busy() { wait.min(verdicts::POLL) } else { wait };
        is_interrupted = watcher.wait_at_most(running.fd(), wait);
    }
    journal.close();
    if let (Running::Command(child, _), None) = (&mut running, ending) {
        stop(child)?;
    }
    Ok((journal, ending))
}

fn stop(child: &mut Child) -> anyhow::Result<()> {
    let pid = Pid::from_raw(child.pid().cast_signed()).context("the command has no pid")?;
    for signal in [Signal::TERM, Signal::KILL] {
        kill_process(pid, signal).context("cannot stop the command")?;
        let deadline = Instant::now() + STOP_TIMEOUT;
        while Instant::now() < deadline {
            if child.poll()?.is_some() {
                return Ok(());
            }
            std::thread::sleep(Duration::from_millis(10));
        }
    }
    Ok(())
}
