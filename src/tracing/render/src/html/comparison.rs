//! The page that compares traces. `web/comparison/data.js` has the same types.

use std::io::{self, Write};

use analysis::explorer::Comparison;
use analysis::flame::Measure;
use serde::Serialize;
use text::escape;

use super::stacks::StacksJson;
use super::{Shell, scripts, text_of};
use crate::diff::View;
use crate::filter;

#[derive(Serialize)]
struct Data<'a> {
    traces: Vec<&'a str>,
    /// What the figures are, such as `held at the peak`.
    state: &'a str,
    resources: Vec<ResourceJson<'a>>,
    stacks: StacksJson,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct ResourceJson<'a> {
    name: String,
    in_bytes: bool,
    is_estimate: bool,
    /// In each trace. Those of snapshots are exact, and have what no site has.
    totals: Vec<u64>,
    /// A stack, the number of its line in every build, the last trace that has it, and its figures.
    rows: Vec<(u32, Option<usize>, usize, &'a [u64])>,
}

/// Writes the page. `comparison` is of the same traces as `view`.
pub fn write(
    out: &mut dyn Write,
    view: &View,
    comparison: &Comparison,
    warnings: &[String],
) -> io::Result<()> {
    let diff = view.diff;
    let resources = diff.totals.iter().map(|total| {
        let rows = comparison.rows.iter().filter(|(row, _)| row.resource == total.resource);
        let mut series = diff.sites.iter().map(|matched| &matched.series);
        let totals = total.figures.iter().map(|&it| diff.by.figure(it, total.sized));
        ResourceJson {
            name: escape(&total.resource),
            in_bytes: diff.by.is_in_bytes(total.sized),
            totals: totals.collect(),
            is_estimate: series.any(|it| it.resource == total.resource && it.variance.is_some()),
            rows: rows.map(|(it, figures)| (it.stack, it.line, it.trace, &figures[..])).collect(),
        }
    });
    let data = Data {
        traces: view.traces.iter().map(|(name, _)| name.as_str()).collect(),
        state: match diff.by {
            Measure::Live if diff.is_of_snapshots => "held",
            Measure::Live => filter::unreleased(view.filter),
            Measure::Peak => "held at the peak",
            Measure::Allocated => "allocated",
            Measure::Count => "allocations",
        },
        resources: resources.filter(|it| !it.rows.is_empty()).collect(),
        stacks: StacksJson::new(&comparison.stacks),
    };
    let shell = Shell {
        title: data.traces.join(" \u{2192} "),
        notes: filter::describe(view.filter).into_iter().collect(),
        warnings: warnings.into(),
        answer: String::new(),
        text: text_of(|out| view.write_text(out, 10, 8))?,
    };
    shell.write(out, &data, &scripts::comparison())
}
