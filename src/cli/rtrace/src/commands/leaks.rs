//! `rtrace leaks`.

use std::ffi::OsString;
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use leaks::Subject;
use processes::HostPid;
use suppressions::Suppression;
use verdicts::Watch;

use super::check::LEAKS_STATUS;
use crate::flags;
use crate::output::{self, Output};

/// Watch for leaks, and say what leaks, how fast, from which line and how long is left
///
/// With neither a command nor -p it watches every traced process. A leak shows after 13 seconds at
/// the soonest. The status is 23 if a verdict holds at the end, or else the command's.
#[derive(clap::Args)]
#[command(
    override_usage = "rtrace leaks [OPTIONS] -- <COMMAND>...\n       rtrace leaks [OPTIONS] [-p <PID> [--attach]]"
)]
pub struct Args {
    #[command(flatten)]
    agent: flags::Agent,
    /// Stop after this long, and end the command: seconds, or a time such as 5m [default: until Ctrl-C]
    #[arg(long, value_name = "TIME", value_parser = text::range::time)]
    duration: Option<u64>,
    /// Give no verdict on the sites that match a line of FILE, such as leak:FUNCTION; may be repeated
    #[arg(long, value_name = "FILE")]
    suppressions: Vec<PathBuf>,
    /// Also write JSON to FILE at the end; - is standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// A process that has the agent, with those that descend from it
    #[arg(short, long, conflicts_with = "command")]
    pid: Option<u32>,
    /// With -p, attach first if the process has no agent; it goes on counting afterwards
    #[arg(long, requires = "pid", conflicts_with_all = ["command", "linked_allocator"])]
    attach: bool,
    /// The command and its arguments
    #[arg(value_name = "COMMAND", trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    marks: naming::Marks,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let setup = args.agent.setup();
    let has_settings = setup.selection.is_some()
        || setup.level.is_some()
        || setup.sample_bytes.is_some()
        || setup.linked_allocator.is_some()
        || setup.no_python_frames;
    output::require(
        !has_settings || args.attach || !args.command.is_empty(),
        "-e, --level, --sample-bytes, --linked-allocator and --no-python-frames need a command or --attach: a process keeps the settings that it started with",
    )?;
    let watch = Watch::new(args.marks.naming(), Suppression::read_all(&args.suppressions)?);
    let json = args.json.as_deref().map(Output::create).transpose()?;
    let subject = match (args.command.split_first(), args.pid) {
        (Some((program, arguments)), _) => {
            let prepared = setup.prepare(program, arguments)?;
            prepared.warnings.iter().for_each(output::say);
            Subject::Command(prepared.into())
        }
        (None, Some(pid)) => {
            if args.attach && !super::attach::ensure(HostPid::new(pid), &setup, false)? {
                return Ok(ExitCode::FAILURE);
            }
            Subject::Process(HostPid::new(pid))
        }
        (None, None) => Subject::Everything,
    };
    let is_stdout_free = args.command.is_empty() && args.json.as_deref() != Some(Path::new("-"));
    let mut out: Box<dyn Write> =
        if is_stdout_free { Box::new(io::stdout()) } else { Box::new(io::stderr()) };
    if io::IsTerminal::is_terminal(&io::stderr()) {
        output::say("watching for leaks; each is shown as it is found, and Ctrl-C ends the watch");
    }
    // The status matters more than text that nobody can read. One write keeps a verdict in one piece.
    let mut print = |write: &dyn Fn(&mut dyn Write) -> io::Result<()>| {
        let mut text = Vec::new();
        let _ = write(&mut text).and_then(|()| out.write_all(&text));
    };
    let duration = args.duration.map(Duration::from_nanos);
    let (journal, ending) = leaks::follow(subject, watch, duration, &mut |journal, event| {
        print(&|out| leaks::write_event(out, journal, event));
    })?;
    print(&|out| journal.write_summary(out));
    journal.warnings().for_each(output::say);
    json.map(|json| json.write(|out| journal.write_json(out))).transpose()?;
    Ok(match journal.has_leaks() {
        true => ExitCode::from(LEAKS_STATUS),
        false => ending.map_or(ExitCode::SUCCESS, launch::Ending::exit_like_child),
    })
}
