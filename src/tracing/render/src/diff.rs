//! The comparison of traces.

use std::io::{self, Write};

use analysis::diff::{Diff, Matched, Series, Trend};
use analysis::flame::Measure;
use analysis::{Filter, SiteNames, Weight};
use indexmap::IndexMap;
use naming::Grouping;
use serde::Serialize;
use summary::json::{self, Head, Metrics, Streamed};
use summary::{CallJson, NameJson};

use crate::{filter, report, stack};
use text::{Align, Table};
use text::{count, counted, duration, escape, seconds, signed, size};

/// A comparison and what is needed to put it into words.
pub struct View<'a> {
    /// The figures.
    pub diff: &'a Diff,
    /// Each trace's own name, and those of its sites.
    pub traces: &'a [(String, SiteNames<'a>)],
    pub grouping: Grouping,
    pub filter: &'a Filter,
    /// The nanoseconds from the start of the first to that of the last.
    pub span: u64,
}

fn change(value: i64, unsigned: fn(u64) -> String) -> String {
    format!("{}{}", if value < 0 { "" } else { "+" }, signed(value, unsigned))
}

fn mark(series: &Series) -> &'static str {
    if series.variance.is_some() { "~" } else { "" }
}

fn amounts(series: &Series) -> impl Iterator<Item = String> {
    series.figures.iter().map(|weight| match count(weight.count) {
        number if weight.count == 0 => number,
        number if series.sized => format!("{}{} in {number}", mark(series), size(weight.requested)),
        number => number,
    })
}

fn growth(series: &Series) -> String {
    let number = change(series.growth(|weight| weight.count), count);
    let bytes = change(series.growth(|weight| weight.requested), size);
    if series.sized { format!("{}{bytes} in {number}", mark(series)) } else { number }
}

fn has_changed(series: &Series) -> bool {
    series.trend != Trend::Steady
}

impl View<'_> {
    /// Writes the totals, then the first `top` sites and sizes that changed.
    pub fn write_text(&self, out: &mut dyn Write, top: usize, depth: usize) -> io::Result<()> {
        let Diff { by, totals, sites, sizes, .. } = self.diff;
        let unreleased = filter::unreleased(self.filter);
        filter::describe(self.filter).into_iter().try_for_each(|it| writeln!(out, "{it}"))?;
        if totals.is_empty() {
            let what = if *by == Measure::Live { unreleased } else { "acquired" };
            return writeln!(out, "No trace has anything that was {what}.");
        }
        match self.diff.is_of_snapshots {
            true if self.span < 10_000_000_000 => {
                writeln!(out, "Held, over {}", seconds(self.span))?
            }
            true => writeln!(out, "Held, over {}", duration(json::seconds(self.span)))?,
            false => {
                let headings =
                    [&filter::capital(unreleased), "At the peak", "Allocated", "Allocated"];
                writeln!(out, "{}", headings[*by as usize])?
            }
        }
        self.write_table(out, totals.iter().map(|series| (String::new(), series)))?;
        let processes = self.traces.iter().map(|(_, names)| names.catalog.images().len() as u64);
        let processes: Vec<_> = processes.map(count).collect();
        if self.diff.is_of_snapshots && processes.iter().any(|it| *it != processes[0]) {
            let processes = processes.join(" -> ");
            writeln!(out, "  Of {processes} processes, each with what it inherited.")?;
        }

        let changed = sites.iter().take_while(|matched| has_changed(&matched.series)).count();
        match changed {
            0 => writeln!(out, "\nNo site changed.")?,
            _ => writeln!(out, "\nBy {}, the most suspect first", self.grouping.noun())?,
        }
        for (matched, place) in sites[..changed].iter().take(top).zip(1..) {
            self.write_site(out, matched, place, depth)?;
        }
        report::write_more(out, changed.saturating_sub(top), self.grouping)?;
        let mut sizes = sizes.iter().filter(|entry| has_changed(&entry.1)).take(top).peekable();
        if sizes.peek().is_some() {
            writeln!(out, "\nBy requested size, the most suspect first")?;
            self.write_table(out, sizes.map(|entry| (entry.0.to_string(), &entry.1)))?;
        }
        if sites[..changed].iter().take(top).any(|matched| matched.series.variance.is_some()) {
            writeln!(
                out,
                "\n~ is an estimate, and an uncertain one has changed no more than chance may."
            )?;
        }
        Ok(())
    }

    fn write_table<'a>(
        &self,
        out: &mut dyn Write,
        rows: impl Iterator<Item = (String, &'a Series)>,
    ) -> io::Result<()> {
        let names = self.traces.iter().map(|trace| trace.0.as_str());
        let numbers = ["size"]
            .into_iter()
            .chain(names)
            .chain(["growth"])
            .map(|heading| (heading, Align::Right));
        let mut table = Table::new(
            [("resource", Align::Left)].into_iter().chain(numbers).chain([("trend", Align::Left)]),
        );
        for (size, series) in rows {
            let front = [escape(&series.resource), size].into_iter();
            table.push(
                front.chain(amounts(series)).chain([growth(series), series.trend.name().into()]),
            );
        }
        table.write(out, "  ")
    }

    fn write_site(
        &self,
        out: &mut dyn Write,
        matched: &Matched,
        place: usize,
        depth: usize,
    ) -> io::Result<()> {
        let (Matched { series, site, stacks, .. }, names) =
            (matched, &self.traces[matched.trace].1);
        let by = report::by(names.catalog, *site);
        write!(out, "{place:3}. {} {}{by}", escape(&series.resource), growth(series))?;
        let name = self.grouping.name(&names.calls(site.stack));
        writeln!(out, "{}", name.map_or(String::new(), |name| format!(" from {name}")))?;
        let live: Vec<_> = amounts(series).collect();
        write!(out, "     {}: {}", series.trend.name(), live.join(" -> "))?;
        if let Some(number) = self.diff.per_repeat(series, |weight| weight.count) {
            let bytes =
                self.diff.per_repeat(series, |weight| weight.requested).filter(|_| series.sized);
            let bytes = bytes.map_or(String::new(), |bytes| format!("{bytes:+.1} B in "));
            write!(out, "; {bytes}{number:+.2} for each repeat")?;
        }
        writeln!(out)?;
        if *stacks > 1 {
            let which = if depth > 0 { "; this one changed most" } else { "" };
            writeln!(out, "     {}{which}", counted(*stacks as u64, "stack"))?;
        }
        stack::write_text(out, names, site.stack, depth, "       ")
    }

    /// Writes the document with every resource, site and size.
    pub fn write_json(
        &self,
        out: &mut dyn Write,
        complete: bool,
        warnings: &[String],
    ) -> io::Result<()> {
        let Diff { by, totals, sites, sizes, repeats, is_of_snapshots } = self.diff;
        let size = |(size, series): &(u64, Series)| SizeJson {
            series: self.series_json(series),
            size: *size,
        };
        let document = Document {
            head: Head::new(complete, warnings),
            by: by.name(),
            traces: self.traces.iter().map(|(name, _)| name.as_str()).collect(),
            repeats: (!repeats.is_empty()).then_some(repeats),
            interval: is_of_snapshots.then(|| json::seconds(self.span)),
            resources: totals.iter().map(|series| self.series_json(series)).collect(),
            sizes: sizes.iter().map(size).collect(),
            sites: Streamed(|| sites.iter().map(|matched| self.site_json(matched))),
        };
        json::write_lines(out, &document)
    }

    fn site_json(&self, matched: &Matched) -> MatchedJson {
        let (site, names) = (matched.site, &self.traces[matched.trace].1);
        let (catalog, image) = (names.catalog, names.catalog.image(site.image));
        MatchedJson {
            series: self.series_json(&matched.series),
            pid: image.start.pid,
            function: escape(image.function_name(site.function)),
            name: NameJson::new(self.grouping, &names.calls(site.stack), matched.stacks),
            truncated: catalog.is_truncated(site.stack),
            stack: catalog.source_stack(site.stack).map(CallJson::new).collect(),
        }
    }
}

#[derive(Serialize)]
struct Document<'a, Sites> {
    #[serde(flatten)]
    head: Head,
    by: &'static str,
    traces: Vec<&'a str>,
    repeats: Option<&'a [u64]>,
    #[serde(skip_serializing_if = "Option::is_none")]
    interval: Option<f64>,
    resources: Vec<SeriesJson>,
    sizes: Vec<SizeJson>,
    sites: Sites,
}

#[derive(Serialize)]
struct SizeJson {
    #[serde(flatten)]
    series: SeriesJson,
    size: u64,
}

/// One site across the traces.
#[derive(Serialize)]
struct MatchedJson {
    #[serde(flatten)]
    series: SeriesJson,
    pid: u32,
    function: String,
    #[serde(flatten)]
    name: NameJson,
    truncated: bool,
    stack: Vec<CallJson>,
}

#[derive(Serialize)]
struct SeriesJson {
    resource: String,
    trend: &'static str,
    #[serde(skip_serializing_if = "Option::is_none")]
    sampled: Option<bool>,
    metrics: Metrics,
    /// Each figure in each trace.
    series: IndexMap<String, Vec<u64>>,
}

impl View<'_> {
    fn series_json(&self, series: &Series) -> SeriesJson {
        type Part = fn(&Weight) -> u64;
        let stage = ["live", "peak", "alloc", "alloc"][self.diff.by as usize];
        let figures: [(&str, Part); 3] = [
            ("count", |weight| weight.count),
            ("bytes", |weight| weight.bytes),
            ("requested", |weight| weight.requested),
        ];
        let (mut metrics, mut by_trace) = (Metrics::new(), IndexMap::new());
        let sizes = if self.diff.is_of_snapshots { 1 } else { 2 };
        for &(name, figure) in &figures[..1 + sizes * usize::from(series.sized)] {
            metrics
                .insert(format!("{stage}.{name}"), series.figures.last().map_or(0, figure).into());
            metrics.insert(format!("growth.{name}"), series.growth(figure).into());
            by_trace.insert(format!("{stage}.{name}"), series.figures.iter().map(figure).collect());
        }
        let (resource, trend) = (escape(&series.resource), series.trend.name());
        let sampled = self.diff.is_of_snapshots.then_some(series.variance.is_some());
        SeriesJson { resource, trend, sampled, metrics, series: by_trace }
    }
}
