//! Loads the agent into a running process, and has it start or stop counting.
//!
//! All that can be found out from outside is checked first (`target`, `confinement`). Then one thread
//! is stopped where it may call `dlopen` (`safe_point`), and makes a few calls (`borrowed`, `visit`).
//! It never depends on this process to get back to its own work.

#![deny(unsafe_code)]

#[cfg(target_arch = "x86_64")]
#[path = "x86_64.rs"]
mod arch;
mod borrowed;
mod confinement;
mod deadline;
mod error;
mod glibc;
mod memory;
mod objects;
mod safe_point;
mod target;
mod visit;

use std::sync::mpsc::channel;
use std::time::Duration;

use launch::Setup;
use ledger::attach::{ATTACH, DETACH, Outcome};
use processes::HostPid;
use resource::Module;

pub use error::{Error, Refusal};

use crate::deadline::Deadline;
use crate::safe_point::Search;
use crate::target::{Agent, Target};
use crate::visit::Order;

/// How long a safe point is looked for, unless the user says otherwise.
pub const DEFAULT_TIMEOUT: Duration = Duration::from_secs(10);
/// How long a thread may take over its calls.
const CALL_TIMEOUT: Duration = Duration::from_secs(30);

/// What came of an order.
pub enum Done {
    /// One thread was away from its work for this long.
    Changed(Duration),
    /// The process was as it was to become.
    Already,
    /// It was started with the agent, which does not count there.
    Idle,
}

/// Refuses the modules that must be there from a program's start.
pub fn check_modules(pid: HostPid, setup: &Setup) -> Result<(), Error> {
    let selection = setup.selection();
    let is_late = |module: &Module| module.is_separate() || *module == Module::Python;
    let module = selection.modules.iter().find(is_late).map(|it| it.name().to_owned());
    let Some(name) = module.or_else(|| Some(selection.own.first()?.display().to_string())) else {
        return Ok(());
    };
    Err(Error { process: pid.title().to_string(), refusal: Refusal::Module(name) })
}

/// Has a process count, with the [checked](check_modules) modules, level, mean, name and frames of `setup`.
pub fn attach(pid: HostPid, setup: &Setup, timeout: Duration) -> Result<Done, Error> {
    let setup = setup.clone();
    run(pid, timeout, move |pid, deadline| {
        if target::agent_in(pid)? == Agent::Counting {
            return Ok(Done::Already);
        }
        let target = Target::examine(pid)?;
        target.check_descriptors()?;
        let directory = target.directory()?;
        let mut variables = setup.agent_variables();
        variables.push((resource::env::DIR, directory.clone().into()));
        let order = Order::prepare(&target, ATTACH, &variables)?;
        match carry_out(&target, &order, deadline)? {
            (Outcome::NoLedger, _) => Err(Refusal::NoLedger(directory)),
            (Outcome::Done, pause) => Ok(Done::Changed(pause)),
            (Outcome::Preloaded, _) => Ok(Done::Idle),
            (Outcome::Unchanged | Outcome::Recorded, _) => Ok(Done::Already),
        }
    })
}

/// Has an attached process stop counting. The agent stays loaded.
pub fn detach(pid: HostPid, timeout: Duration) -> Result<Done, Error> {
    run(pid, timeout, |pid, deadline| {
        if target::agent_in(pid)? != Agent::Counting {
            return Ok(Done::Already);
        } else if launch::is_preloaded(pid) {
            return Err(Refusal::Preloaded);
        }
        let target = Target::examine(pid)?;
        match carry_out(&target, &Order::prepare(&target, DETACH, &[])?, deadline)? {
            (Outcome::Done, pause) => Ok(Done::Changed(pause)),
            (Outcome::Preloaded, _) => Err(Refusal::Preloaded),
            (Outcome::Recorded, _) => Err(Refusal::Recorded),
            (Outcome::Unchanged | Outcome::NoLedger, _) => Ok(Done::Already),
        }
    })
}

/// Makes every check that comes before an attach. A thread is stopped only to read its seccomp filter.
pub fn check(pid: HostPid) -> Result<(), Error> {
    run(pid, DEFAULT_TIMEOUT, |pid, deadline| {
        let target = Target::examine(pid)?;
        target.check_descriptors()?;
        target.directory()?;
        confinement::check(&target, deadline).map(drop)
    })
}

fn carry_out(
    target: &Target,
    order: &Order,
    deadline: Deadline,
) -> Result<(Outcome, Duration), Refusal> {
    let confinement = confinement::check(target, deadline)?;
    let mut search = Search::new(target, deadline);
    loop {
        let thread = search.next()?;
        let since = thread.since;
        if let Some(outcome) = visit::run(target, thread, confinement, order)? {
            return Ok((outcome, since.elapsed()));
        }
        search.note_busy_loader();
    }
}

/// Only the thread that has seized another can work on it, and no wait for a tracee has a timeout.
fn run<T: Send + 'static>(
    pid: HostPid,
    timeout: Duration,
    work: impl FnOnce(HostPid, Deadline) -> Result<T, Refusal> + Send + 'static,
) -> Result<T, Error> {
    let Some(process) = pid.status().map(|status| status.process) else {
        return Err(Error { process: pid.to_string(), refusal: Refusal::Gone });
    };
    let name = process.title().to_string();
    // No one waits a day, and a longer time could overflow the clock.
    let timeout = timeout.min(Duration::from_secs(86_400));
    let ((reply, answer), deadline) = (channel(), Deadline::after(timeout));
    let tracer =
        std::thread::Builder::new().spawn(move || drop(reply.send(work(process, deadline))));
    let result = tracer
        .map_err(Refusal::from)
        .and_then(|_| answer.recv_timeout(timeout + CALL_TIMEOUT).unwrap_or(Err(Refusal::Stuck)));
    let refusal = |refusal| match refusal {
        Refusal::Failed(_) | Refusal::UnknownLibc if process.live_thread().is_none() => {
            Refusal::Ended
        }
        other => other,
    };
    result.map_err(|it| Error { process: name, refusal: refusal(it) })
}
