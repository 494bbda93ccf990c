//! `rtrace report`.

use std::io::{self, BufWriter, Write};
use std::path::PathBuf;
use std::process::ExitCode;

use analysis::SiteNames;
use analysis::explorer::Explorer;
use analysis::plot::Source;
use analysis::ranking::Order;
use analysis::report::{Report, Warning};
use naming::Grouping;
use render::report::View;

use crate::flags::{self, choice};
use crate::output;
use crate::traces::{self, Filters};

/// From this many bytes of JSON on, `--brief` is suggested.
const LARGE_JSON: u64 = 50 << 20;

/// Show what a trace never released, what made its peak and what churns, and where
#[derive(clap::Args)]
pub struct Args {
    /// The trace or snapshot; - is standard input
    trace: PathBuf,
    /// Write JSON with every site to FILE in place of the text; - is standard output
    #[arg(long, value_name = "FILE")]
    json: Option<PathBuf>,
    /// Apply --by, -n and -b to the JSON too
    #[arg(long, requires = "json")]
    brief: bool,
    /// Write an explorer, as one page that loads nothing, to FILE in place of the text
    #[arg(long, value_name = "FILE")]
    html: Option<PathBuf>,
    /// Put the source around each line into the page
    #[arg(long, requires = "html")]
    source: bool,
    /// The lists of sites to show [default: all]
    #[arg(long, value_name = "ORDERS", value_delimiter = ',', value_parser = choice(Order::ALL, Order::name))]
    by: Vec<Order>,
    /// How many sites to show in each list
    #[arg(short = 'n', long, value_name = "N", default_value_t = 5)]
    top: usize,
    /// How many frames to show of each stack
    #[arg(short = 'b', long, value_name = "N", default_value_t = 8)]
    depth: usize,
    /// Show every process of a large tree, not only those of each program that hold most
    #[arg(short, long)]
    all: bool,
    #[command(flatten)]
    sites: flags::Sites,
    #[command(flatten)]
    filters: Filters,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let filter = args.filters.filter();
    let mut input = traces::open(&args.trace, &filter)?;
    let order = args.by.iter().find(|order| ![Order::Live, Order::Count].contains(order));
    input.require_events(order.map(|order| format!("--by {}", order.name())).as_deref())?;
    let json = args.json.map(|path| input.output(&path)).transpose()?;
    let html = args.html.map(|path| input.output(&path)).transpose()?;
    let naming = args.sites.marks.naming();
    let (mut warnings, catalog) = (std::mem::take(&mut input.warnings), input.trace.catalog());
    let names = SiteNames::new(catalog, &naming);
    let (mut report, explorer) = input.analyse(|trace, progress| {
        if html.is_none() {
            return Ok((Report::new(trace, &filter, progress)?, None));
        }
        let source = Source { trace, filter: &filter, every_subject: true, progress };
        let (report, explorer) = Explorer::new(source, &names, &Default::default(), args.source)?;
        Ok((report, Some(explorer)))
    })?;
    report.warnings.append(&mut warnings);
    let is_scanned = report.images.iter().any(|figures| catalog.image(figures.image).is_scanned());
    if args.by.contains(&Order::Lost) && !is_scanned {
        report.warnings.push(Warning::NoScan);
    }

    let view = View::new(&report, &names, Grouping::or_default(args.sites.group, json.is_some()));
    let orders = if args.by.is_empty() { &Order::ALL } else { &args.by[..] };
    let is_paged = html.is_some();
    if let Some((html, explorer)) = html.zip(explorer) {
        html.write(|out| render::html::write_explorer(out, &view, &explorer))?;
    }
    let written = match json {
        None if is_paged => Ok(()),
        Some(json) if args.brief => {
            let rankings = report.rankings(view.json_grouper(), orders, args.top);
            json.write(|out| view.write_brief_json(out, &rankings, args.depth))
        }
        Some(json) => {
            suggest_brief(&view);
            json.write(|out| view.write_json(out))
        }
        None => {
            let rankings = report.rankings(view.text_grouper(), orders, args.top);
            let mut out = BufWriter::new(io::stdout().lock());
            view.write_text(&mut out, &rankings, args.depth, args.all)
                .and_then(|()| out.flush())
                .map_err(Into::into)
        }
    };
    // Also when `head` has closed the pipe.
    view.warnings().iter().for_each(output::say);
    written.map(|()| input.status())
}

fn suggest_brief(view: &View) {
    let bytes = if view.grouping == Grouping::Stack { view.estimate_json_size() } else { 0 };
    if bytes >= LARGE_JSON {
        let sites = text::counted(view.report.sites.len() as u64, "site");
        output::say(format_args!(
            "writing about {} of JSON for {sites}; --brief keeps only the top ones, and --group \
             line pools them",
            text::size(bytes)
        ));
    }
}
