//! `rtrace attach` and `rtrace detach`.
//!
//! A stop makes calls such as `epoll_wait` fail, until the tracer has undone that. So the work is done
//! by a second process, which outlives a Ctrl-C or a kill of this one.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};
use std::time::Duration;

use anyhow::{Context, bail};
use attach::Done;
use launch::Setup;
use processes::HostPid;

use crate::{flags, output};

/// Start counting in a process that is running already
///
/// One thread loads the agent, at a point where that is safe, and goes back to its work. Call sites
/// hold what is acquired from then on. Children that it forks later are counted too.
#[derive(clap::Args)]
pub struct Args {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    counting: flags::Counting,
    /// Count under this program name, in place of the command's own
    #[arg(long)]
    name: Option<OsString>,
    /// Leave the frames of Python code out of stacks
    #[arg(long)]
    no_python_frames: bool,
}

/// Stop counting in a process that was attached to
///
/// The agent stays loaded and passes each call on. Its figures end as if the process had.
#[derive(clap::Args)]
pub struct Detach {
    #[command(flatten)]
    target: Target,
}

#[derive(clap::Args)]
#[group(skip)]
struct Target {
    /// The process, as this host numbers it
    pid: u32,
    /// How long to wait for a safe point: seconds, or a time such as 500ms [default: 10]
    #[arg(long, value_name = "TIME", value_parser = text::range::time)]
    timeout: Option<u64>,
    /// Be that second process
    #[arg(long, hide = true)]
    worker: bool,
}

impl Target {
    fn get(&self) -> (HostPid, Duration) {
        (HostPid::new(self.pid), self.timeout.map_or(attach::DEFAULT_TIMEOUT, Duration::from_nanos))
    }
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Args { target, counting, name, no_python_frames } = args;
    let ((pid, timeout), setup) =
        (target.get(), Setup { name, no_python_frames, ..counting.setup() });
    if !target.worker {
        attach::check_modules(pid, &setup)?;
        return by_worker("attach", pid, &setup, timeout, false);
    }
    let name = pid.title();
    match attach::attach(pid, &setup, timeout)? {
        Done::Changed(pause) => output::say(format_args!(
            "attached to {name}; one thread paused for {:.1} ms; `rtrace detach {pid}` stops the counting",
            pause.as_secs_f64() * 1e3
        )),
        Done::Already => {
            output::say(format_args!("{name} has the agent already, and keeps its settings"))
        }
        Done::Idle => bail!(
            "{name} was started with the agent, which does not count there; `rtrace doctor {pid}` says why"
        ),
    }
    Ok(ExitCode::SUCCESS)
}

/// For `--attach`: tells whether the process counts now. If not, the cause has been given.
pub fn ensure(pid: HostPid, setup: &Setup, is_quiet: bool) -> anyhow::Result<bool> {
    attach::check_modules(pid, setup)?;
    Ok(by_worker("attach", pid, setup, attach::DEFAULT_TIMEOUT, is_quiet)? == ExitCode::SUCCESS)
}

pub fn detach(args: Detach) -> anyhow::Result<ExitCode> {
    let (pid, timeout) = args.target.get();
    if !args.target.worker {
        return by_worker("detach", pid, &Setup::default(), timeout, false);
    }
    let name = pid.title();
    match attach::detach(pid, timeout)? {
        Done::Changed(_) => output::say(format_args!("detached from {name}")),
        Done::Already | Done::Idle => output::say(format_args!("{name} is not being counted")),
    }
    Ok(ExitCode::SUCCESS)
}

fn by_worker(
    verb: &str,
    pid: HostPid,
    setup: &Setup,
    timeout: Duration,
    is_quiet: bool,
) -> anyhow::Result<ExitCode> {
    let mut worker = Command::new(std::env::current_exe()?);
    worker.args([
        verb,
        "--worker",
        &pid.to_string(),
        &format!("--timeout={}ms", timeout.as_millis()),
    ]);
    worker.envs(setup.chosen_variables()).process_group(0);
    let output = worker.output().context("cannot start rtrace's second process")?;
    if !is_quiet || !output.status.success() {
        let _ = io::stderr().write_all(&output.stderr);
    }
    match output.status.code() {
        Some(0) => Ok(ExitCode::SUCCESS),
        Some(_) => Ok(ExitCode::FAILURE),
        None => bail!("rtrace's second process ended with {}", output.status),
    }
}
