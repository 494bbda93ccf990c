//! `rtrace stat`.

use std::ffi::OsString;
use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use launch::{Census, Member, Session};
use render::summary::{self, Process, Row};

use crate::flags;
use crate::output::{self, Output};

/// Show the counts of each process when a command ends, or of a running process now
///
/// The table goes to standard error for a command, and to standard output for -p.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("subject").required(true))]
pub struct Args {
    #[command(flatten)]
    agent: flags::Agent,
    /// Write JSON to FILE in place of the table; - is standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// A process that was started with `rtrace run`
    #[arg(short, long, group = "subject", conflicts_with_all = ["modules", "level"])]
    pid: Option<u32>,
    /// The command and its arguments
    #[arg(value_name = "COMMAND", group = "subject", trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let json = args.json.as_deref().map(Output::create).transpose()?;
    let (ending, census) = match args.pid {
        Some(pid) => (None, Census::of(pid)?),
        None => {
            let prepared = args.agent.setup().prepare(&args.command[0], &args.command[1..])?;
            let (ending, census) = Session::start(prepared)?.finish()?;
            (Some(ending), census)
        }
    };
    let processes: Vec<Process> = census.members.iter().map(process).collect();
    if let Some(json) = json {
        let gapless = processes.iter().all(|process| process.gaps.iter().next().is_none());
        let document =
            summary::to_json(&processes, gapless && census.warnings.is_empty(), &census.warnings);
        json.write(|out| render::json::write(out, &document))?;
        for process in &processes {
            process.gaps.iter().for_each(|gap| {
                output::say(format_args!("{}: {}", process.title(), gap.meaning()))
            });
        }
    } else if ending.is_some() {
        // The command's status matters more than a table that nobody can read.
        let _ = summary::write_text(&mut io::BufWriter::new(io::stderr()), &processes);
    } else {
        summary::write_text(&mut io::stdout(), &processes)?;
    }
    census.warnings.iter().for_each(output::say);
    Ok(ending.map_or(ExitCode::SUCCESS, launch::Ending::imitate))
}

fn process(member: &Member) -> Process {
    let rows = member.snapshot.rows().map(|row| {
        let prefix = if row.resource.info().is_some() { "" } else { "custom." };
        Row::new(format!("{prefix}{}", row.name), row.shape, *row.counts)
    });
    Process {
        pid: member.image.pid,
        ppid: member.image.ppid,
        name: member.image.command.clone(),
        gaps: member.snapshot.gaps,
        rows: rows.collect(),
        extra: member
            .untracked
            .map(|count| ("process.untracked.fd".to_owned(), count))
            .into_iter()
            .collect(),
    }
}
