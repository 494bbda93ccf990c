//! `rtrace stat`.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use launch::NotFound;
use naming::Grouping;
use processes::HostPid;
use stat::{StatReport, View, Wanted, inventory};
use summary::Process;

use crate::flags;
use crate::output::{self, Output};

/// Show the counts of each process when a command ends, or of a running or killed process
///
/// The table goes to standard error for a command, and else to standard output.
#[derive(clap::Args)]
#[command(
    override_usage = "rtrace stat [OPTIONS] -- <COMMAND>...\n       rtrace stat [OPTIONS] -p <PID>\n       rtrace stat [OPTIONS] --dead [-p <PID>]"
)]
#[command(group = clap::ArgGroup::new("subject").required(true).multiple(true))]
pub struct Args {
    #[command(flatten)]
    agent: flags::Agent,
    /// Write JSON to FILE in place of the table; - is standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// How many sites of each resource to show [default: 3, or 100 in JSON]
    #[arg(short = 'n', long, value_name = "N")]
    top: Option<usize>,
    /// Show every process of a large tree, not only those of each program that hold most
    #[arg(short, long)]
    all: bool,
    /// A running or killed process. Without the agent, it is shown as /proc knows it
    #[arg(short, long, group = "subject", conflicts_with_all = ["command", "modules", "level", "sample_bytes", "linked_allocator", "no_python_frames"])]
    pid: Option<u32>,
    /// List the killed processes; with -p, show that one even if another has its pid now
    #[arg(long, group = "subject", conflicts_with_all = ["command", "modules", "level", "sample_bytes", "linked_allocator", "no_python_frames"])]
    dead: bool,
    /// The command and its arguments
    #[arg(value_name = "COMMAND", group = "subject", trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    sites: flags::Sites,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let json = args.json.as_deref().map(Output::create).transpose()?;
    let wanted = Wanted {
        top: args.top.unwrap_or(if json.is_some() { 100 } else { 3 }),
        grouping: Grouping::or_default(args.sites.group, json.is_some()),
    };
    let (ending, mut report) = match args.pid {
        pid if args.dead => (None, StatReport::of_dead(pid.map(HostPid::new), wanted)?),
        Some(pid) => match StatReport::of_process(HostPid::new(pid), wanted) {
            Err(NotFound::NoAgent(_)) => return without_agent(pid, json),
            report => (None, report?),
        },
        None => {
            let prepared = args
                .agent
                .setup()
                .for_measurement()
                .prepare(&args.command[0], &args.command[1..])?;
            let (ending, report) = StatReport::of_command(prepared, wanted)?;
            (Some(ending), report)
        }
    };
    if json.is_none() && !args.all && !args.dead {
        report.abridge();
    }
    let naming = args.sites.marks.naming();
    // Someone is waiting for a table.
    report.name_sites(&naming, Duration::from_secs(if json.is_some() { 30 } else { 10 }));
    if json.is_none() {
        report.drop_empty_sites();
    }
    let view = View { report: &report, naming: &naming };
    if let Some(json) = json {
        json.write(|out| view.write_json(out))?;
        report.tree.all_warnings().for_each(output::say);
    } else {
        match ending {
            // The command's status matters more than a table that nobody can read.
            Some(_) => _ = view.write_text(&mut io::BufWriter::new(io::stderr())),
            None if args.pid.is_none() => view.write_list(&mut io::stdout())?,
            None => view.write_text(&mut io::stdout())?,
        }
        report.tree.warnings.iter().for_each(output::say);
    }
    report.remarks().for_each(output::say);
    Ok(ending.map_or(ExitCode::SUCCESS, launch::Ending::exit_like_child))
}

/// Shows what the kernel knows of a process.
fn without_agent(pid: u32, json: Option<Output>) -> anyhow::Result<ExitCode> {
    if launch::Killed::with_pid(&ledgers::directory_from_env(), HostPid::new(pid)).is_some() {
        output::say(format_args!(
            "a killed process had that pid; `rtrace stat --dead -p {pid}` shows it"
        ));
    }
    let doctor::Inventory { ppid, name, descriptors, resident } =
        doctor::Inventory::of(pid).with_context(|| format!("cannot inspect process {pid}"))?;
    let process = Process { pid, ppid, name, ..Process::default() };
    let view = inventory::View { process, descriptors: &descriptors, resident: &resident };
    match json {
        Some(json) => json.write(|out| view.write_json(out))?,
        None => view.write_text(&mut io::stdout())?,
    }
    output::say(view.warning());
    Ok(ExitCode::SUCCESS)
}
