//! `rtrace attach` and `rtrace detach`.

use std::ffi::OsString;
use std::process::ExitCode;
use std::time::Duration;

use attach::Done;
use launch::Setup;
use processes::HostPid;
use text::ProcessName;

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
}

impl Target {
    fn get(&self) -> (HostPid, Duration) {
        (HostPid::new(self.pid), self.timeout.map_or(attach::DEFAULT_TIMEOUT, Duration::from_nanos))
    }
}

fn name_of(pid: HostPid) -> ProcessName {
    ProcessName::new(&pid.name(), pid.get())
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Args { target, counting, name, no_python_frames } = args;
    let ((pid, timeout), setup) =
        (target.get(), Setup { name, no_python_frames, ..counting.setup() });
    if !ensure(pid, &setup, timeout)? {
        output::say(format_args!("{} has the agent already, and keeps its settings", name_of(pid)));
    }
    Ok(ExitCode::SUCCESS)
}

/// Attaches unless the process counts already, and tells whether it did.
pub fn ensure(pid: HostPid, setup: &Setup, timeout: Duration) -> anyhow::Result<bool> {
    let name = name_of(pid);
    match attach::attach(pid, setup, timeout)? {
        Done::Changed(pause) => {
            let pause = pause.as_secs_f64() * 1e3;
            output::say(format_args!(
                "attached to {name}; one thread paused for {pause:.1} ms; `rtrace detach {pid}` stops the counting"
            ));
            Ok(true)
        }
        Done::Already => Ok(false),
        Done::Idle => anyhow::bail!(
            "{name} was started with the agent, which does not count there; `rtrace doctor {pid}` says why"
        ),
    }
}

pub fn detach(args: Detach) -> anyhow::Result<ExitCode> {
    let (pid, timeout) = args.target.get();
    let name = name_of(pid);
    match attach::detach(pid, timeout)? {
        Done::Changed(_) => output::say(format_args!("detached from {name}")),
        Done::Already | Done::Idle => output::say(format_args!("{name} is not being counted")),
    }
    Ok(ExitCode::SUCCESS)
}
