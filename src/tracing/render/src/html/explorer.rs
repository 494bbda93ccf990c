//! The explorer's page. `web/explorer/data.js` has the same types.

use std::collections::BTreeMap;
use std::io::{self, Write};

use analysis::Weight;
use analysis::explorer::{Cell, Explorer, Owner, Resident};
use analysis::ranking::Order;
use resource::Rule;
use serde::Serialize;
use text::{escape, shorten};
use trace::{Catalog, End, Origin};

use super::stacks::StacksJson;
use super::{Shell, scripts, text_of};
use crate::report::{self, View};
use crate::{chart, filter};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Data<'a> {
    is_snapshot: bool,
    is_complete: bool,
    is_filtered: bool,
    /// Whether a process was running before the trace began.
    has_older: bool,
    scanned: [usize; 2],
    unreleased: &'a str,
    /// In nanoseconds.
    slice: u64,
    duration: u64,
    step: u64,
    resident: &'a Resident,
    processes: Vec<ProcessJson<'a>>,
    owners: Vec<OwnerJson>,
    resources: Vec<ResourceJson<'a>>,
    stacks: StacksJson,
    source: Option<Vec<SourceJson<'a>>>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ProcessJson<'a> {
    pid: u32,
    /// Its programs, in turn.
    names: Vec<String>,
    /// The slice in which its scan began.
    scan_began: Option<u8>,
    resident: Option<&'a Resident>,
}

/// A pid, a thread and the names of contexts, as far as they are known.
type OwnerJson = (Option<u32>, Option<u32>, Option<Vec<String>>);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ResourceJson<'a> {
    name: String,
    is_heap: bool,
    is_sized: bool,
    is_flow: bool,
    is_estimate: bool,
    /// Its count and its bytes.
    live: [u64; 2],
    highest: &'a [u64],
    /// A stack, an owner and how many of the cells they have.
    rows: Vec<[usize; 3]>,
    /// Seven numbers for each.
    cells: Vec<u64>,
    /// A stack, an owner, the slice of the acquisition and the arguments.
    examples: Vec<(u32, u32, u8, String)>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct SourceJson<'a> {
    path: String,
    is_newer: bool,
    lines: &'a BTreeMap<usize, String>,
}

fn owner(catalog: &Catalog, owner: Owner) -> OwnerJson {
    match owner {
        Owner::Other => (None, None, None),
        Owner::Image(image) => (Some(catalog.image(image).start.pid), None, None),
        Owner::Thread { image, thread, context } => {
            let image = catalog.image(image);
            let bits = (0..32).filter(|bit| context >> bit & 1 == 1);
            let name = |bit: u8| image.contexts.get(&bit).map_or(bit.to_string(), |it| escape(it));
            (Some(image.start.pid), Some(thread), Some(bits.map(name).collect()))
        }
    }
}

fn processes<'a>(
    view: &View,
    explorer: &'a Explorer,
    owners: &[OwnerJson],
) -> Vec<ProcessJson<'a>> {
    let pids = owners.iter().filter_map(|owner| owner.0);
    let mut images: BTreeMap<_, _> = pids.map(|pid| (pid, Vec::new())).collect();
    for figures in &view.report.images {
        let image = view.catalog.image(figures.image);
        images.entry(image.start.pid).and_modify(|images| images.push(image));
    }
    let processes = images.into_iter().map(|(pid, images)| {
        let mut names: Vec<_> = images.iter().map(|it| escape(&it.start.name)).collect();
        names.dedup();
        let scan_began = images.last().and_then(|it| Some(explorer.resolution.at(it.scan_began?)));
        ProcessJson { pid, names, scan_began, resident: explorer.resident.1.get(&pid) }
    });
    processes.collect()
}

fn numbers(&(cell, weight): &(Cell, Weight)) -> [u64; 7] {
    let Cell { acquired, gone, size, lifetime, figures, .. } = cell;
    let [acquired, gone, size, lifetime, figures] =
        [acquired, gone, size, lifetime, figures].map(u64::from);
    [acquired, gone - acquired, size, lifetime, figures, weight.count, weight.requested]
}

fn resources<'a>(explorer: &'a Explorer) -> Vec<ResourceJson<'a>> {
    let resources = explorer.subjects.iter().map(|subject| {
        let (index, shape) = (subject.resource_type.index as u32, subject.resource_type.shape);
        let cells = &explorer.cells[explorer.cells.partition_point(|it| it.0.resource < index)..];
        let cells = &cells[..cells.partition_point(|it| it.0.resource == index)];
        let rows = cells.chunk_by(|a, b| (a.0.stack, a.0.owner) == (b.0.stack, b.0.owner));
        let examples = explorer.examples.iter().filter(|it| it.cell.resource == index).map(|it| {
            let text = shorten(report::arguments(&it.args), 300);
            (it.cell.stack, it.cell.owner, it.cell.acquired, text)
        });
        ResourceJson {
            name: escape(&subject.resource_type.name),
            is_heap: subject.resource_type.is_heap(),
            is_sized: shape.sized,
            is_flow: shape.rule == Rule::Flow,
            is_estimate: subject.is_estimate,
            live: [subject.live.count, subject.live.requested],
            highest: &subject.highest,
            rows: rows
                .map(|it| [it[0].0.stack as usize, it[0].0.owner as usize, it.len()])
                .collect(),
            cells: cells.iter().flat_map(numbers).collect(),
            examples: examples.collect(),
        }
    });
    resources.collect()
}

/// How many images were scanned, and how many ended in no `exec` and so could have been.
fn scanned(view: &View) -> [usize; 2] {
    let images = view.report.images.iter().map(|figures| view.catalog.image(figures.image));
    let images = images.filter(|it| !matches!(it.end, Some((_, End::Exec))));
    [images.clone().filter(|it| it.is_scanned()).count(), images.count()]
}

/// Writes the page of a report.
pub fn write(out: &mut dyn Write, view: &View, explorer: &Explorer) -> io::Result<()> {
    let rankings = view.report.rankings(view.text_grouper(), &Order::ALL, 3);
    let [scanned, all] = scanned(view);
    let unscanned = (1..all).contains(&scanned).then(|| {
        format!("only {scanned} of {all} processes had a scan, so the others may have lost more")
    });
    let shell = Shell {
        title: chart::caption(view.catalog, view.report),
        notes: filter::describe(&view.report.filter).into_iter().collect(),
        warnings: view.warnings().into_iter().chain(unscanned).collect(),
        answer: String::new(),
        text: text_of(|out| view.write_text(out, &rankings, 8, false))?,
    };
    write_with(out, &shell, view, explorer)
}

/// Writes the explorer in another command's shell.
pub(crate) fn write_with(
    out: &mut dyn Write,
    shell: &Shell,
    view: &View,
    explorer: &Explorer,
) -> io::Result<()> {
    let catalog = view.catalog;
    let owners: Vec<_> = explorer.owners.iter().map(|&it| owner(catalog, it)).collect();
    let (filter, mut images) = (&view.report.filter, view.report.images.iter());
    let source = explorer.source.as_ref().map(|files| {
        let files = files.iter().map(|(path, it)| SourceJson {
            path: escape(path),
            is_newer: it.is_newer,
            lines: &it.lines,
        });
        files.collect()
    });
    let data = Data {
        is_snapshot: catalog.is_snapshot(),
        is_complete: view.report.is_complete(),
        is_filtered: filter.is_narrow() || filter.until.is_some(),
        has_older: images.any(|it| catalog.image(it.image).start.origin == Origin::Attach),
        scanned: scanned(view),
        unreleased: if catalog.is_snapshot() { "held" } else { filter::unreleased(filter) },
        slice: explorer.resolution.slice,
        duration: explorer.resolution.duration,
        step: explorer.resolution.step,
        resident: &explorer.resident.0,
        processes: processes(view, explorer, &owners),
        owners,
        resources: resources(explorer),
        stacks: StacksJson::new(&explorer.stacks),
        source,
    };
    shell.write(out, &data, &scripts::explorer())
}
