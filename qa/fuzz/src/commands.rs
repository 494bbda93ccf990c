//! What the commands do with a trace, but for looking up names in the files that it mentions.

use std::io;
use std::sync::LazyLock;

use analysis::SiteNames;
use analysis::check::{Check, Rules};
use analysis::diff::{Diff, Run};
use analysis::explorer::{Comparison, Explorer};
use analysis::flame::{Flame, Measure};
use analysis::history::History;
use analysis::pages::{Choice, Pages};
use analysis::plot::Source;
use analysis::ranking::Order;
use analysis::report::Report;
use analysis::timeline::Split;
use analysis::{Filter, calltree};
use naming::{Grouping, Naming};
use render::chart::{self, Sheet};
use render::export::{csv, folded, massif, pprof};
use render::pages::chart::Chart;
use render::scene::Format;
use trace::{Error, Trace, Verdict};

use crate::Discard;

type Command = fn(&Trace, &Filter, u8) -> Result<(), Error>;

const COMMANDS: [Command; 8] = [report, page, export, plot, call_tree, page_map, diff, gate];

/// Runs one command with one filter. Only damage to the trace can make it fail.
pub fn run(trace: &Trace, [command, variant]: [u8; 2]) -> Result<(), Error> {
    let (command, all) = (usize::from(command), Filter::default());
    let filter = match command / COMMANDS.len() {
        1 => Filter { size: Some(1..=1 << 40), until: Some(1 << 20), ..all },
        2 => Filter { contexts: vec!["none".into()], functions: vec!["a".into()], ..all },
        3 => Filter { resources: vec!["mapping".into(), "file.fd".into()], ..all },
        4 => Filter { verdicts: vec![Verdict::Direct], ..all },
        _ => all,
    };
    COMMANDS[command % COMMANDS.len()](trace, &filter, variant)
}

fn source<'a>(
    trace: &'a Trace,
    filter: &'a Filter,
    progress: &'a mut dyn FnMut(u64),
) -> Source<'a> {
    Source { trace, filter, every_subject: true, progress }
}

static NAMING: LazyLock<Naming> = LazyLock::new(Naming::default);

fn grouping(variant: u8) -> Grouping {
    use Grouping::*;
    [Line, Function, File, Library, Stack][usize::from(variant >> 1) % 5]
}

fn written(results: impl IntoIterator<Item = io::Result<()>>) -> Result<(), Error> {
    results.into_iter().for_each(Result::unwrap);
    Ok(())
}

fn report(trace: &Trace, filter: &Filter, variant: u8) -> Result<(), Error> {
    let (report, catalog) = (Report::new(trace, filter, &mut |_| {})?, trace.catalog());
    let names = SiteNames::new(catalog, &NAMING);
    let view = render::report::View::new(&report, &names, grouping(variant));
    view.warnings();
    let (rankings, all) = (report.rankings(view.text_grouper(), &Order::ALL, 5), variant & 1 != 0);
    written([
        view.write_text(&mut Discard, &rankings, 8, all),
        view.write_json(&mut Discard),
        view.write_brief_json(&mut Discard, &rankings, 2),
    ])
}

fn page(trace: &Trace, filter: &Filter, _: u8) -> Result<(), Error> {
    let (names, covered) = (SiteNames::new(trace.catalog(), &NAMING), Default::default());
    let (report, explorer) =
        Explorer::new(source(trace, filter, &mut |_| {}), &names, &covered, false)?;
    let view = render::report::View::new(&report, &names, Grouping::Stack);
    written([render::html::write_explorer(&mut Discard, &view, &explorer)])
}

fn export(trace: &Trace, filter: &Filter, variant: u8) -> Result<(), Error> {
    let (report, catalog) = (Report::new(trace, filter, &mut |_| {})?, trace.catalog());
    let (sites, out) = (report.sites.iter().collect::<Vec<_>>(), &mut Discard);
    written(match usize::from(variant % 8) {
        at @ ..4 => Some(folded::write(
            out,
            &Flame::new(&analysis::SiteNames::new(catalog, &NAMING), &sites, Measure::ALL[at]),
        )),
        4 => Some(pprof::write(out, trace, &sites)),
        5 => Some(csv::write(out, catalog, &report.sites, &NAMING)),
        _ => History::new(trace, filter, &report, &sites, &mut |_| {})?
            .map(|history| massif::write(out, catalog, &history)),
    })
}

fn plot(trace: &Trace, filter: &Filter, variant: u8) -> Result<(), Error> {
    let (mut sheet, progress) = (Sheet::new(Sheet::SIZE), &mut |_| {});
    let source = source(trace, filter, progress);
    let slice = source.slice(40);
    match usize::from(variant % 6) {
        at @ ..3 => {
            let split = [Split::Site, Split::Context, Split::Process][at];
            chart::totals(
                &mut sheet,
                &source.timeline(slice, Some((split, &NAMING)))?.figures,
                true,
            );
        }
        3 => chart::activity(&mut sheet, &source.timeline(slice, None)?.figures),
        4 => source.sizes()?.figures.iter().for_each(|sizes| {
            chart::lifetime(&mut sheet, sizes, trace.header().time_step.into());
            chart::histogram(&mut sheet, sizes, variant >= 128);
        }),
        _ => {
            let plot = source.flame(Measure::Live, &NAMING)?;
            let title = chart::caption(trace.catalog(), &plot.report);
            (plot.figures.total > 0).then(|| chart::flame(&mut sheet, &plot.figures, &title));
        }
    }
    written([sheet.scene.write(&mut Discard, Format::Svg, 1.0)])
}

fn call_tree(trace: &Trace, filter: &Filter, variant: u8) -> Result<(), Error> {
    use calltree::Measure::{Count, Size, Topmost};
    let [with_released, show_args, keep_lines, intermediate, reversed] =
        [4, 8, 16, 32, 64].map(|bit| variant & bit != 0);
    let options = calltree::Options {
        measure: [Size, Size, Count, Topmost(3)][usize::from(variant % 4)],
        with_released,
        show_args,
        keep_lines,
        intermediate,
        reversed,
        ..calltree::Options::default()
    };
    let tree = source(trace, filter, &mut |_| {}).call_tree(options)?.figures;
    let mut sheet = Sheet::new(Sheet::SIZE);
    (!tree.nodes.is_empty()).then(|| render::calltree::draw(&mut sheet, &tree, ""));
    written([render::calltree::write_dot(
        &mut Discard,
        &tree,
        &render::calltree::describe(&tree, sheet.unreleased),
    )])
}

fn page_map(trace: &Trace, filter: &Filter, variant: u8) -> Result<(), Error> {
    let choice = Choice { any_resource: variant & 4 != 0, ..Choice::default() };
    let view = render::pages::View {
        pages: &Pages::new(trace, filter, &choice, &mut |_| {})?,
        catalog: trace.catalog(),
        names: &SiteNames::new(trace.catalog(), &NAMING),
        every_mapping: variant & 8 != 0,
        charts: &Chart::ALL,
        flags: true,
        top: 3,
        bottom: 3,
        depth: 8,
    };
    view.warnings();
    written((!view.pages.snapshots.is_empty()).then(|| match variant % 4 {
        0 => view.picture().write(&mut Discard, Format::Svg, 1.0),
        1 => view.write_json(&mut Discard),
        _ => view.write_text(&mut Discard),
    }))
}

fn diff(trace: &Trace, filter: &Filter, variant: u8) -> Result<(), Error> {
    let run = |filter| Run::new(trace, filter, &mut |_| {});
    let (all, catalog) = (Filter::default(), trace.catalog());
    let repeats = if variant & 1 != 0 { &[1, 4][..] } else { &[] };
    let runs = [run(filter)?, run(&all)?];
    let traces = ["a", "b"].map(|name| (name.into(), SiteNames::new(catalog, &NAMING)));
    let grouping = grouping(variant);
    let diff = Diff::new(
        &runs.each_ref().map(|run| (&traces[0].1, run)),
        repeats,
        grouping,
        Measure::Live,
    );
    let view = render::diff::View { diff: &diff, traces: &traces, span: 0, grouping, filter };
    let comparison = Comparison::new(&diff, &[&traces[0].1; 2]);
    written([render::html::write_comparison(&mut Discard, &view, &comparison, &[])])?;
    written([view.write_text(&mut Discard, 10, 8), view.write_json(&mut Discard, true, &[])])
}

fn gate(trace: &Trace, _: &Filter, variant: u8) -> Result<(), Error> {
    let limits = ["memory.lost.bytes=1", "memory.live.bytes=1", "file.fd.peak.count=0"];
    let limits = limits[..usize::from(variant % 4)].iter().map(|limit| limit.parse().unwrap());
    check(trace, &Rules { limits: limits.collect(), ..Rules::default() }).map(drop)
}

/// The files that the leak gate would write, and how many lines fail it.
pub struct Checked {
    pub suppressions: Vec<u8>,
    pub baseline: Vec<u8>,
    pub blamed: usize,
}

pub fn check(trace: &Trace, rules: &Rules) -> Result<Checked, Error> {
    let names = &SiteNames::new(trace.catalog(), &NAMING);
    let (check, mut printed) = (Check::new(trace, rules, names, &mut |_| {})?, Vec::new());
    let (catalog, root) = (trace.catalog(), "/".as_ref());
    let view = render::check::View { check: &check, rules, catalog, names, grouping: None, root };
    view.remarks(10);
    written([view.write_sites(&mut Discard, 10, 8), view.write_json(&mut Discard)])?;
    written([view.write_junit(&mut Discard), view.write_sarif(&mut Discard)])?;
    let (all, progress) = (&Filter::default(), &mut |_| {});
    let explored = Explorer::new(source(trace, all, progress), names, &check.covered, false)?;
    written([view.write_html(&mut Discard, &explored), view.write_annotations(&mut Discard)])?;
    let mut baseline = Vec::new();
    view.write_baseline(&mut baseline).unwrap();
    analysis::check::KnownLeak::parse("written", &baseline).unwrap();
    view.write_suppressions(&mut printed).unwrap();
    Ok(Checked { suppressions: printed, baseline, blamed: check.blamed.len() })
}
