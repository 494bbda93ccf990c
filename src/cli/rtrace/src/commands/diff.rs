//! `rtrace diff`.

use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;
use std::process::ExitCode;

use analysis::diff::{Diff, Run};
use analysis::explorer::Comparison;
use analysis::flame::Measure;
use analysis::{Filter, SiteNames};
use anyhow::{anyhow, ensure};
use naming::Grouping;
use pipeline::Input;
use render::diff::View;
use render::warning;

use crate::flags;
use crate::output::{self, Output, require};
use crate::traces::{self, Filters};

/// Show what grew from one trace to the next, by site and by size
///
/// To find a small leak, give traces of 1, 4 and 16 repeats of a use case. Two snapshots of a
/// running program show what grew between those moments. Traces of two builds show what a change costs.
#[derive(clap::Args)]
pub struct Args {
    /// The traces or snapshots, the earliest or shortest first
    #[arg(value_name = "TRACE", num_args = 2.., required = true)]
    traces: Vec<PathBuf>,
    /// What to compare: what was never released, held at the peak, or acquired, by size or by number
    #[arg(long, value_name = "MEASURE", default_value = "live", value_parser = flags::choice(Measure::ALL, Measure::name))]
    by: Measure,
    /// How often the use case ran in each trace, such as 1,4,16
    #[arg(long, value_name = "NUMBERS", value_delimiter = ',')]
    repeats: Vec<u64>,
    /// Write JSON with every site to FILE in place of the text; - is standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Write a page with a flame graph and a table of the changes to FILE in place of the text
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// How many sites and sizes to show
    #[arg(short = 'n', long, value_name = "N", default_value_t = 10)]
    top: usize,
    /// How many frames to show of each stack
    #[arg(short = 'b', long, value_name = "N", default_value_t = 8)]
    depth: usize,
    #[command(flatten)]
    sites: flags::Sites,
    #[command(flatten)]
    filters: Filters,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (paths, repeats) = (&args.traces, &args.repeats);
    require(
        repeats.is_empty() || repeats.len() == paths.len() && repeats.is_sorted_by(|a, b| a < b),
        format_args!("--repeats takes {} rising numbers, one for each trace", paths.len()),
    )?;
    let filter = args.filters.filter();
    let inputs = paths.iter().map(|path| traces::open(path, &Filter::default()));
    let mut inputs = inputs.collect::<Result<Vec<_>, _>>()?;
    let is_snapshot = |input: &Input| input.trace.catalog().is_snapshot();
    let is_of_snapshots = inputs.iter().any(is_snapshot);
    ensure!(
        inputs.iter().all(|input| is_snapshot(input) == is_of_snapshots),
        "a snapshot cannot be compared with a trace: it has estimates of granted sizes since the \
         process began, and a trace has the requested sizes of its own events"
    );
    ensure!(
        !is_of_snapshots || args.by == Measure::Live,
        "snapshots are compared by what they hold, so --by {} needs traces",
        args.by.name()
    );
    inputs[0].require_events(filter.needs_events())?;
    let times: Vec<_> = inputs.iter().map(|input| input.trace.header().started).collect();
    if is_of_snapshots && !times.is_sorted() {
        output::say("the snapshots are not in order of time, so growth may show as shrinking");
    }
    filter
        .check_among(inputs.iter().map(|input| input.trace.catalog()))
        .map_err(|error| anyhow!(warning::describe_filter(&error)))?;
    let open = |path: &PathBuf| {
        let outputs = inputs.iter().map(|input| input.output(path));
        outputs.reduce(|first, next| first.and(next)).expect("clap requires two traces")
    };
    let page = args.html.as_ref().map(open).transpose()?;
    let out = args.json.as_ref().map_or_else(|| Output::create("-".as_ref()), open)?;
    let mut runs = Vec::new();
    for input in &mut inputs {
        let mut run = input.analyse(|trace, progress| Run::new(trace, &filter, progress))?;
        run.report.warnings.append(&mut input.warnings);
        runs.push(run);
    }

    let naming = args.sites.marks.naming();
    let grouping = Grouping::or_default(args.sites.group, args.json.is_some());
    let names = inputs.iter().map(|input| SiteNames::new(input.trace.catalog(), &naming));
    let titles = paths.iter().map(|path| text::escape(path.as_os_str().as_bytes()));
    let traces: Vec<_> = titles.zip(names).collect();
    let named: Vec<_> = traces.iter().map(|(_, names)| names).zip(&runs).collect();
    let diff = Diff::new(&named, repeats, grouping, args.by);
    let warnings = traces.iter().zip(&runs).flat_map(|((name, SiteNames { catalog, .. }), run)| {
        run.report
            .warnings
            .iter()
            .map(move |cause| format!("{name}: {}", warning::describe(cause, catalog)))
    });
    let warnings: Vec<_> = warnings.collect();
    let view = View {
        diff: &diff,
        traces: &traces,
        grouping,
        filter: &filter,
        span: times[0].abs_diff(times[times.len() - 1]),
    };
    if let Some(page) = page {
        let by_stack = (grouping != Grouping::Stack)
            .then(|| Diff::new(&named, repeats, Grouping::Stack, args.by));
        let comparison = Comparison::new(
            by_stack.as_ref().unwrap_or(&diff),
            &Vec::from_iter(named.iter().map(|it| it.0)),
        );
        page.write(|out| render::html::write_comparison(out, &view, &comparison, &warnings))?;
    }
    let written = out.write(|out| match args.json {
        None if args.html.is_some() => Ok(()),
        Some(_) => view.write_json(out, runs.iter().all(|run| run.report.is_complete()), &warnings),
        None => view.write_text(out, args.top, args.depth),
    });
    warnings.iter().for_each(output::say);
    let failure = inputs.iter().map(Input::status).find(|&status| status != ExitCode::SUCCESS);
    written.map(|()| failure.unwrap_or(ExitCode::SUCCESS))
}
