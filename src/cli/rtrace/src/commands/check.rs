//! `rtrace check`.

use std::collections::HashSet;
use std::ffi::OsString;
use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use analysis::check::{Check, KnownLeak, Limit, Outcome, Rules, Suppression};
use analysis::explorer::Explorer;
use analysis::plot::Source;
use analysis::{Filter, SiteNames};
use anyhow::Context;
use launch::{Selection, Setup, StartError};
use record::{Recording, Until};
use render::check::View;
use trace::Trace;

use crate::flags::{self, for_scan};
use crate::output::{self, Output};

pub const LEAKS_STATUS: u8 = 23;
const UNCHECKED_STATUS: u8 = 125;

/// Run a command, and fail if it or anything that it starts loses memory
///
/// Each process is scanned as it exits, so that blocks which it merely holds do not count. Exits
/// with 23 for leaks, 125 if it could not check, and otherwise as the command did.
#[derive(clap::Args)]
pub struct Args {
    /// The most that a process may have, such as file.fd.live.count=0, memory.peak.bytes=64M or
    /// memory.lost.bytes=1k [default: memory.lost.count=0]
    #[arg(short, long, value_name = "METRIC=MOST", value_delimiter = ',')]
    limit: Vec<Limit>,
    /// Check only the programs of this name, in which * is anything; may be repeated
    #[arg(long, value_name = "PROGRAM")]
    only: Vec<String>,
    /// Pass although a process that the command starts is killed, left running or static
    #[arg(long)]
    allow_killed: bool,
    /// Leave out what matches FILE, in LeakSanitizer's format or Valgrind's; may be repeated
    #[arg(long, value_name = "FILE")]
    suppressions: Vec<PathBuf>,
    /// Print suppressions for what was found, to standard output or FILE
    #[arg(long, value_name = "FILE", num_args = 0..=1, require_equals = true, default_missing_value = "-")]
    print_suppressions: Option<PathBuf>,
    /// Fail only for the leaks that are not in FILE; may be repeated
    #[arg(long, value_name = "FILE")]
    baseline: Vec<PathBuf>,
    /// Write all that leaks to FILE as known leaks; without --baseline, none of them fails the check
    #[arg(long, value_name = "FILE")]
    write_baseline: Option<PathBuf>,
    /// Also write JSON to FILE; - is standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Also write JUnit's XML to FILE, with a failed case for each leaking line
    #[arg(long, value_name = "FILE")]
    junit: Option<PathBuf>,
    /// Also write SARIF to FILE, with a result for each leaking line
    #[arg(long, value_name = "FILE")]
    sarif: Option<PathBuf>,
    /// Also write a page to FILE, with an entry for each leaking line and an explorer
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Put the source around each line into the page
    #[arg(long, requires = "html")]
    source: bool,
    /// Do not clear new blocks, delay frees or turn pools off; stale pointers may then hide leaks
    #[arg(long)]
    no_scrub: bool,
    #[command(flatten)]
    program: flags::Program,
    /// Keep the trace in this file, for `rtrace report`
    #[arg(short, long, value_name = "TRACE")]
    output: Option<PathBuf>,
    /// Overwrite the trace if it exists
    #[arg(short, long, requires = "output")]
    force: bool,
    /// The modules that count, separated by commas or colons [default: memory,file,shmposix,shmsysv,thread,child]
    ///
    /// The scan needs memory, shmposix and thread, so those always do.
    #[arg(short = 'e', long, value_name = "MODULES")]
    modules: Option<Selection>,
    /// How many sites to show
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// How many frames to show of each stack
    #[arg(short = 'b', long, value_name = "N", default_value_t = 8)]
    depth: usize,
    /// The command and its arguments
    #[arg(value_name = "COMMAND", required = true, trailing_var_arg = true)]
    command: Vec<OsString>,
    #[command(flatten)]
    sites: flags::Sites,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    check(args).or_else(|error| {
        if error.is::<StartError>() {
            return Err(error);
        }
        output::say(format_args!("could not check: {error:#}"));
        Ok(ExitCode::from(UNCHECKED_STATUS))
    })
}

fn create_trace(path: Option<&Path>, force: bool) -> anyhow::Result<File> {
    let Some(path) = path else {
        return tempfile::tempfile().context("cannot make a temporary trace; set TMPDIR");
    };
    // `create_trace` opens the file only for writing, and the check reads the trace back.
    output::create_trace(path, force)
        .and_then(|_| File::options().read(true).write(true).open(path))
        .context("cannot write the trace")
}

/// The top of the source tree: GitHub's workspace, the repository that this runs in, or else here.
fn source_root() -> PathBuf {
    let here = std::env::current_dir().unwrap_or_else(|_| "/".into());
    let workspace =
        std::env::var_os("GITHUB_WORKSPACE").and_then(|it| Path::new(&it).canonicalize().ok());
    workspace.unwrap_or_else(|| {
        here.ancestors().find(|dir| dir.join(".git").exists()).unwrap_or(&here).into()
    })
}

type Format = fn(&View, &mut dyn io::Write) -> io::Result<()>;

/// Opens the files that the flags name, each with what goes into it.
fn open_outputs(args: &Args) -> anyhow::Result<Vec<(Output, Format)>> {
    let formats: [(_, Format); 4] = [
        (&args.print_suppressions, |view, out| view.write_suppressions(out)),
        (&args.json, |view, out| view.write_json(out)),
        (&args.junit, |view, out| view.write_junit(out)),
        (&args.sarif, |view, out| view.write_sarif(out)),
    ];
    let identity = |path: &PathBuf| path.canonicalize().or_else(|_| std::path::absolute(path)).ok();
    let mut taken: HashSet<_> = args.suppressions.iter().map(identity).collect();
    // A baseline alone may be read and then written anew.
    let outputs = formats.iter().flat_map(|it| it.0);
    let baselines = args
        .baseline
        .iter()
        .filter(|it| Some(identity(it)) != args.write_baseline.as_ref().map(identity));
    taken.extend(baselines.map(identity));
    let is_file = |path: &&PathBuf| path.is_file() || !path.exists() && *path != Path::new("-");
    if let Some(path) = outputs
        .chain(&args.html)
        .chain(&args.write_baseline)
        .filter(is_file)
        .find(|path| !taken.insert(identity(path)))
    {
        anyhow::bail!("cannot write {}: another flag names the same file", path.display());
    }
    let wanted = formats.into_iter().filter_map(|(path, format)| Some((path.as_ref()?, format)));
    wanted.map(|(path, format)| Ok((Output::create(path)?, format))).collect()
}

fn write_page(page: Output, view: &View, trace: &Trace, with_source: bool) -> anyhow::Result<()> {
    let images = view.check.report.images.iter().filter(|_| !view.rules.only.is_empty());
    let pids = images.map(|it| view.catalog.image(it.image).start.pid).collect();
    let (filter, progress) = (&Filter { pids, ..Filter::default() }, &mut |_| {});
    let source = Source { trace, filter, every_subject: true, progress };
    let explored = Explorer::new(source, view.names, &view.check.covered, with_source)?;
    page.write(|out| view.write_html(out, &explored))
}

fn check(args: Args) -> anyhow::Result<ExitCode> {
    let rules = Rules {
        limits: args.limit.clone(),
        suppressions: Suppression::read_all(&args.suppressions)?,
        baseline: KnownLeak::read_all(&args.baseline)?,
        makes_baseline: args.write_baseline.is_some() && args.baseline.is_empty(),
        only: args.only.clone(),
        allow_killed: args.allow_killed,
        is_brief: args.json.is_none() && args.html.is_none(),
    };
    let mut outputs = open_outputs(&args)?;
    let page = args.html.as_deref().map(Output::create).transpose()?;
    let new_baseline = args.write_baseline.as_deref().map(Output::create).transpose()?;
    let (selection, scrub) = (args.modules.map(for_scan), !args.no_scrub);
    let setup =
        Setup { selection, keep: true, scan: true, no_pools: scrub, ..args.program.setup() };
    let prepared = setup.for_measurement().prepare(&args.command[0], &args.command[1..])?;
    let file = create_trace(args.output.as_deref(), args.force)?;
    let names_only_leaks = rules.ask_only_for_leaks() && args.output.is_none();
    let options =
        record::Options { scan: true, scrub, names_only_leaks, ..record::Options::default() };
    let recording = Recording::for_command(&prepared, &options, file.try_clone()?)?;
    let recorded = match recording.run(Until::CommandEnds(prepared.into()), &mut |_| {}) {
        Err(record::Error::Start(error)) => {
            args.output.as_deref().inspect(|path| output::remove_trace(path));
            return Err(error.into());
        }
        result => result?,
    };
    let ending = recorded.ending.context("the command's status is unknown")?;
    recorded.warnings.iter().for_each(output::say);
    recorded.failure.map_or(Ok(()), Err).context("cannot write the trace")?;

    let trace = Trace::from_file(file)?;
    let (catalog, naming, root) = (trace.catalog(), args.sites.marks.naming(), &source_root());
    let names = &SiteNames::new(catalog, &naming);
    let check = Check::new(&trace, &rules, names, &mut |_| {})?;
    let view =
        View { check: &check, rules: &rules, catalog, names, grouping: args.sites.group, root };
    // A closed standard error must not change the exit status.
    let _ = view.write_sites(&mut io::BufWriter::new(io::stderr()), args.top, args.depth);
    if std::env::var_os("GITHUB_ACTIONS").is_some_and(|it| it == "true") {
        let _ = view.write_annotations(&mut io::BufWriter::new(io::stderr()));
    }
    match new_baseline {
        Some(_) if !check.doubts.is_empty() => {
            output::say("no baseline is written, since it could lack leaks")
        }
        Some(_)
            if !ending.0.success() && args.write_baseline.is_some_and(|path| path.is_file()) =>
        {
            output::say(
                "the old baseline stays, since the command failed; remove it to get a new one all the same",
            )
        }
        file => outputs
            .extend(file.map(|file| (file, (|view, out| view.write_baseline(out)) as Format))),
    }
    view.remarks(args.top).iter().for_each(output::say);
    let written = outputs.into_iter().map(|(file, format)| file.write(|out| format(&view, out)));
    let written = written.chain(page.map(|page| write_page(page, &view, &trace, args.source)));
    let errors = written.filter_map(Result::err).filter(|error| !output::is_closed_pipe(error));
    let errors: Vec<_> = errors.collect();
    errors.iter().for_each(|error| output::say(format_args!("{error:#}")));
    Ok(match check.outcome() {
        Outcome::Failed => ExitCode::from(LEAKS_STATUS),
        Outcome::Passed if errors.is_empty() => ending.exit_like_child(),
        Outcome::Passed | Outcome::Unchecked => ExitCode::from(UNCHECKED_STATUS),
    })
}
