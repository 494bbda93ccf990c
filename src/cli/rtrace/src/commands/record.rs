//! `rtrace record`.

use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Duration, Instant};

use anyhow::{Context, anyhow};
use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use launch::{Setup, Signals};
use processes::HostPid;
use record::{Options, Outcome, Progress, Recording, Until};
use text::{counted, size};

use crate::flags::{Enabled, for_scan};
use crate::output::{self, require};

/// Write a trace of every event, with stacks
///
/// Records a command and all that it starts, or turns tracing on in a process that has
/// the agent, and off again on Ctrl-C. Read the trace with `rtrace report`.
#[derive(clap::Args)]
#[command(
    override_usage = "rtrace record [OPTIONS] -- <COMMAND>...\n       rtrace record [OPTIONS] -p <PID> [--attach]"
)]
#[command(group = clap::ArgGroup::new("subject").required(true))]
pub struct Args {
    /// The modules that count, separated by commas or colons [default: memory,file,shmposix,shmsysv,thread,child]
    ///
    /// `pagemap` adds a page map for `rtrace pagemap`. No other goes with -p, unless --attach is given.
    #[arg(short = 'e', long, value_name = "MODULES", value_parser = Enabled::parse)]
    modules: Option<Enabled>,
    /// The most frames that a stack keeps; 0 for no stacks
    #[arg(short = 'b', long, value_name = "N", default_value_t = 128, value_parser = clap::value_parser!(u16).range(..=record::MAX_DEPTH as i64))]
    depth: u16,
    /// Take stacks only for these requested sizes, such as 24,40
    #[arg(short = 'M', long, value_name = "SIZES", value_delimiter = ',', value_parser = text::range::size)]
    sizes: Vec<u64>,
    /// Take stacks for releases too
    #[arg(short = 'A', long)]
    release_stacks: bool,
    /// Scan each process as it exits, to tell lost heap blocks from those still reachable
    #[arg(long, conflicts_with_all = ["pid", "sizes"])]
    scan: bool,
    /// With --scan, do not clear new blocks, delay frees or turn pools off; stale pointers may then hide leaks
    #[arg(long, requires = "scan")]
    no_scrub: bool,
    #[command(flatten)]
    program: crate::flags::Program,
    /// The trace to write [default: NAME.rtrace, with a number if that exists]
    #[arg(short, long, value_name = "TRACE")]
    output: Option<PathBuf>,
    /// Overwrite the trace if it exists
    #[arg(short, long, requires = "output")]
    force: bool,
    /// Say nothing unless something is wrong
    #[arg(short, long)]
    quiet: bool,
    /// A process that has the agent
    #[arg(short, long, group = "subject", conflicts_with_all = ["linked_allocator", "no_python_frames"])]
    pid: Option<u32>,
    /// With -p, attach first if the process has no agent; it goes on counting afterwards
    #[arg(long, requires = "pid", conflicts_with = "command")]
    attach: bool,
    /// With -p, stop after this long: seconds, or a time such as 500ms
    #[arg(long, value_name = "TIME", conflicts_with = "command", value_parser = text::range::time)]
    duration: Option<u64>,
    /// The command and its arguments
    #[arg(value_name = "COMMAND", group = "subject", trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let Enabled { selection, page_map } = args.modules.clone().unwrap_or_default();
    require(
        args.pid.is_none() || args.attach || selection.is_none(),
        "-e cannot be used with -p, except for pagemap: a process keeps the modules that it started with",
    )?;
    require(
        args.sizes.len() <= record::MAX_SIZES,
        format_args!("-M takes at most {} sizes", record::MAX_SIZES),
    )?;
    require(!args.scan || args.depth > 0, "--scan needs stacks, so -b cannot be 0")?;
    let options = Options {
        depth: args.depth.into(),
        sizes: args.sizes.clone(),
        release_stacks: args.release_stacks,
        page_map,
        scan: args.scan,
        // A page map must show the heap as it is.
        scrub: args.scan && !args.no_scrub && !page_map,
        names_only_leaks: false,
    };
    let bar = ProgressBar::with_draw_target(
        None,
        if args.quiet { ProgressDrawTarget::hidden() } else { ProgressDrawTarget::stderr() },
    );
    bar.set_style(ProgressStyle::with_template("rtrace: recording for {elapsed}: {msg}")?);
    let mut next = Duration::from_millis(if args.pid.is_some() { 0 } else { 500 });
    let mut show = |progress: Progress| {
        if bar.elapsed() >= next {
            next = bar.elapsed() + Duration::from_millis(250);
            bar.set_message(describe(progress));
        }
    };

    let mut path = PathBuf::new();
    let recorded = if let Some(pid) = args.pid {
        let setup = Setup { selection, ..Setup::default() };
        if args.attach && !super::attach::ensure(HostPid::new(pid), &setup, args.quiet)? {
            return Ok(ExitCode::FAILURE);
        }
        let create = || create(&args, pid.to_string().as_ref(), &mut path);
        let signals = Signals::interrupts()?;
        let recording = Recording::attach(HostPid::new(pid), &options, create)?;
        let (began, duration) = (Instant::now(), args.duration.map(Duration::from_nanos));
        let or = &mut || duration.is_some_and(|duration| began.elapsed() >= duration);
        recording
            .run(Until::ProcessEnds { pid: HostPid::new(pid), signals: &signals, or }, &mut show)
    } else {
        let selection = if args.scan { selection.map(for_scan) } else { selection };
        let setup =
            Setup { selection, scan: args.scan, no_pools: options.scrub, ..args.program.setup() };
        let prepared = setup.for_measurement().prepare(&args.command[0], &args.command[1..])?;
        let name = Path::new(&args.command[0]).file_name().unwrap_or("trace".as_ref());
        let file = create(&args, name, &mut path).context("cannot write the trace")?;
        Recording::for_command(&prepared, &options, file)?
            .run(Until::CommandEnds(prepared.into()), &mut show)
    };
    bar.finish_and_clear();
    let outcome = recorded.map_err(|error| match error {
        record::Error::Start(error) => {
            output::remove_trace(&path);
            anyhow!(error)
        }
        other => anyhow!(other),
    })?;
    print_outcome(&outcome, &path, args.quiet);
    Ok(match outcome.ending {
        Some(ending) if outcome.failure.is_none() || !ending.0.success() => {
            ending.exit_like_child()
        }
        _ => ExitCode::from(u8::from(outcome.failure.is_some())),
    })
}

fn describe(progress: Progress) -> String {
    format!("{}, {}", counted(progress.events, "event"), size(progress.bytes))
}

fn print_outcome(outcome: &Outcome, path: &Path, quiet: bool) {
    outcome.warnings.iter().for_each(output::say);
    let path = path.display();
    match &outcome.failure {
        Some(error) => output::say(format_args!(
            "cannot write {path}: {error}; the trace is incomplete, and opens as far as it was written"
        )),
        None if quiet => {}
        None => output::say(format_args!(
            "wrote {path}: {}, {}",
            describe(outcome.written),
            counted(outcome.images as u64, "process")
        )),
    }
}

/// Creates the trace, and leaves its name in `path`.
fn create(args: &Args, name: &std::ffi::OsStr, path: &mut PathBuf) -> io::Result<File> {
    output::create_numbered(args.output.as_deref(), args.force, (name, "rtrace"), path)
}
