//! `rtrace stat`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use launch::{Census, Member, NotFound, Session};
use render::summary::{self, Process, Row};
use sites::{Extent, Namer, Subject};
use symbols::Shims;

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
    /// How many sites of each resource to show [default: 3, or 100 in JSON]
    #[arg(short = 'n', long, value_name = "N")]
    top: Option<usize>,
    /// A running process. Without the agent, it is shown as /proc knows it
    #[arg(short, long, group = "subject", conflicts_with_all = ["modules", "level", "sample_bytes"])]
    pid: Option<u32>,
    /// The command and its arguments
    #[arg(value_name = "COMMAND", group = "subject", trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let json = args.json.as_deref().map(Output::create).transpose()?;
    let most = args.top.unwrap_or(if json.is_some() { 100 } else { 3 });
    let (ending, mut census) = match args.pid {
        Some(pid) => match Census::of(pid, most) {
            Err(NotFound::NoAgent(_)) => return without_agent(pid, json),
            census => (None, census?),
        },
        None => {
            let prepared = args.agent.setup().prepare(&args.command[0], &args.command[1..])?;
            let (ending, census) = Session::start(prepared)?.keeping_sites(most).finish()?;
            (Some(ending), census)
        }
    };
    let shims = name_sites(&mut census.members, json.is_some());
    let processes: Vec<Process> = census.members.iter().map(process).collect();
    if let Some(json) = json {
        let gapless = processes.iter().all(|process| process.gaps.iter().next().is_none());
        let mut document =
            summary::to_json(&processes, gapless && census.warnings.is_empty(), &census.warnings);
        let sites = census.members.iter().enumerate().flat_map(|(image, member)| {
            let shims = &shims;
            member
                .sites
                .iter()
                .map(move |site| render::site::to_json(member.image.pid, image, site, shims))
        });
        document.insert("sites".into(), sites.collect());
        json.write(|out| render::json::write(out, &document))?;
        for process in &processes {
            process.gaps.iter().for_each(|gap| {
                output::say(format_args!("{}: {}", process.title(), gap.meaning()))
            });
        }
    } else if ending.is_some() {
        // The command's status matters more than a table that nobody can read.
        let _ = write_text(&mut io::BufWriter::new(io::stderr()), &census.members, &shims);
    } else {
        write_text(&mut io::stdout(), &census.members, &shims)?;
    }
    census.warnings.iter().for_each(output::say);
    Ok(ending.map_or(ExitCode::SUCCESS, launch::Ending::imitate))
}

/// A table needs only each site's name, and is not worth a long wait.
fn name_sites(members: &mut [Member], whole: bool) -> Shims {
    let (mut namer, caller) = (Namer::new(Shims::from_env()), Subject::caller());
    let mut stacks = Vec::new();
    for Member { sites, subject, .. } in members {
        let Some(subject) = subject.as_ref().or(caller.as_ref()) else { continue };
        stacks.extend(
            sites.iter_mut().filter_map(|it| Some((subject, it.description.stack.as_mut()?))),
        );
    }
    let (extent, seconds) = if whole { (Extent::Whole, 30) } else { (Extent::Name, 3) };
    namer.name_all(&mut stacks, extent, Duration::from_secs(seconds));
    namer.shims.clone()
}

fn write_text(out: &mut dyn Write, members: &[Member], shims: &Shims) -> io::Result<()> {
    for (index, member) in members.iter().enumerate() {
        if index > 0 {
            writeln!(out)?;
        }
        summary::write_text(out, &[process(member)])?;
        render::site::write_text(out, &member.sites, shims)?;
    }
    Ok(())
}

fn process(member: &Member) -> Process {
    let rows = member.snapshot.rows().map(|row| {
        let prefix = if row.resource.info().is_some() { "" } else { "custom." };
        Row::new(format!("{prefix}{}", row.name), row.shape, *row.counts)
    });
    let resident = member.resident.iter().flat_map(|resident| resident.metrics());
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
            .chain(resident.map(|(key, bytes)| (key.to_owned(), bytes.cast_signed())))
            .collect(),
    }
}

/// Shows what the kernel knows of a process.
fn without_agent(pid: u32, json: Option<Output>) -> anyhow::Result<ExitCode> {
    let doctor::Inventory { ppid, name, descriptors, resident } =
        doctor::Inventory::of(pid).with_context(|| format!("cannot inspect process {pid}"))?;
    let process = Process { pid, ppid, name, ..Process::default() };
    let warnings = [format!(
        "process {pid} does not have the agent, so this is what /proc knows; counts and call \
         sites need a restart under `rtrace run` (see `rtrace doctor {pid}`)"
    )];
    if let Some(json) = json {
        let mut document = summary::to_json(&[process], false, &warnings);
        document.extend(render::inventory::to_json(&descriptors, &resident));
        json.write(|out| render::json::write(out, &document))?;
    } else {
        writeln!(io::stdout(), "{}", process.title())?;
        render::inventory::write_text(&mut io::stdout(), &descriptors, &resident)?;
    }
    warnings.iter().for_each(output::say);
    Ok(ExitCode::SUCCESS)
}
