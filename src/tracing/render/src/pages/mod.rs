//! Page maps as text, as JSON and as a picture.

pub mod chart;
mod json;
mod picture;

use std::io::{self, Write};

use analysis::SiteNames;
use analysis::pages::{Figures, Mapping, Pages, Placed, Snapshot};
use trace::{Catalog, ImageId};

use self::chart::Chart;
use crate::{stack, warning};
use text::{Align, Table};
use text::{count, counted, escape, seconds, size};

/// Page maps, and how much to show of them.
pub struct View<'a> {
    /// The figures.
    pub pages: &'a Pages,
    pub catalog: &'a Catalog,
    pub names: &'a SiteNames<'a>,
    /// Whether mappings that have no live block are shown page by page too.
    pub every_mapping: bool,
    /// The charts of each mapping.
    pub charts: &'a [Chart],
    /// Whether to add the table of kernel flags.
    pub flags: bool,
    /// How many of each mapping's highest blocks to show.
    pub top: usize,
    /// How many of its lowest.
    pub bottom: usize,
    /// How many calls of their stacks.
    pub depth: usize,
}

fn name(mapping: &Mapping) -> String {
    match mapping.area.path() {
        [] => "[anonymous]".into(),
        path => escape(path),
    }
}

fn waste(figures: &Figures) -> String {
    format!(
        "{} in {}; {} wasted: {} in empty pages, {} between blocks",
        size(figures.live.requested),
        counted(figures.live.count, "live block"),
        size(figures.waste.total()),
        size(figures.waste.in_empty_pages),
        size(figures.waste.between_blocks),
    )
}

impl View<'_> {
    fn process(&self, image: ImageId) -> String {
        self.catalog.image(image).title().to_string()
    }

    fn heading(&self, snapshot: &Snapshot) -> String {
        format!("Pages of {} at {}", self.process(snapshot.image), seconds(snapshot.time))
    }

    fn detailed<'a>(&self, snapshot: &'a Snapshot) -> impl Iterator<Item = &'a Mapping> {
        let every = self.every_mapping;
        let is_heap =
            |mapping: &Mapping| !mapping.blocks.is_empty() || mapping.area.path() == b"[heap]";
        snapshot.mappings.iter().filter(move |mapping| every || is_heap(mapping))
    }

    /// What a reader should know.
    pub fn warnings(&self) -> Vec<String> {
        let Pages { snapshots, missing, report, .. } = self.pages;
        let mut warnings: Vec<_> =
            report.warnings.iter().map(|fault| warning::describe(fault, self.catalog)).collect();
        let those = |test: fn(&Snapshot) -> bool| {
            snapshots
                .iter()
                .filter(|snapshot| test(snapshot))
                .map(|snapshot| snapshot.image)
                .collect::<Vec<_>>()
        };
        for (images, words) in [
            (
                missing.clone(),
                "no page map was taken, as after a kill or where memory may not be read",
            ),
            (
                those(|snapshot| snapshot.older > 0),
                "blocks that are older than the tracing can count as wasted",
            ),
            (
                those(|snapshot| !snapshot.map.has_contents),
                "zero pages are not known, since the recorder was not allowed to read the \
                 contents (see kernel.yama.ptrace_scope)",
            ),
        ] {
            warnings.extend(images.first().map(|&first| match images.len() as u64 - 1 {
                0 => format!("{}: {words}", self.process(first)),
                more => format!("{} and {}: {words}", self.process(first), counted(more, "other")),
            }));
        }
        if snapshots.iter().all(|snapshot| snapshot.mappings.is_empty()) {
            warnings.push("no writable mapping matches the filters".into());
        } else if self.flags && !snapshots.iter().all(|snapshot| snapshot.map.has_kernel_flags) {
            warnings.push("the kernel's page flags are not known: record as root for them".into());
        }
        warnings
    }

    /// Writes each page map: a table of its mappings, then the blocks and charts of each.
    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        let shown = self.pages.snapshots.iter().filter(|snapshot| !snapshot.mappings.is_empty());
        for (at, snapshot) in shown.enumerate() {
            writeln!(out, "{}{}", if at > 0 { "\n" } else { "" }, self.heading(snapshot))?;
            writeln!(out, "  {}\n", waste(&snapshot.figures))?;
            write_table(out, snapshot)?;
            for mapping in self.detailed(snapshot) {
                self.write_mapping(out, mapping)?;
                if self.flags && snapshot.map.has_kernel_flags {
                    chart::write_flags(out, mapping, "  ")?;
                }
            }
        }
        Ok(())
    }

    fn write_mapping(&self, out: &mut dyn Write, mapping: &Mapping) -> io::Result<()> {
        let area = &mapping.area;
        writeln!(out, "\n{} {:x}-{:x}", name(mapping), area.start, area.end)?;
        writeln!(out, "  {}", waste(&mapping.figures))?;
        self.write_blocks(out, "highest", mapping.highest().take(self.top))?;
        self.write_blocks(out, "lowest", mapping.lowest().take(self.bottom))?;
        for chart in self.charts {
            writeln!(out, "  {}: {}", chart.name(), chart.legend())?;
            chart::write_rows(
                out,
                mapping,
                |span| chart.letter(span, mapping.page_size),
                3,
                "    ",
            )?;
        }
        Ok(())
    }

    /// Writes blocks with their stacks, under a heading that begins with `which`.
    fn write_blocks<'a>(
        &self,
        out: &mut dyn Write,
        which: &str,
        blocks: impl Iterator<Item = (&'a Placed, u64)>,
    ) -> io::Result<()> {
        for ((block, free), place) in blocks.zip(1..) {
            if place == 1 {
                writeln!(out, "  {which} blocks:")?;
            }
            let site = self.pages.sites[block.site.index()];
            let function = escape(self.catalog.image(site.image).function_name(site.function));
            write!(
                out,
                "  {place:3}. {} at {:#x} by {function}",
                size(block.requested),
                block.address
            )?;
            writeln!(out, ", above {} with no live block", size(free))?;
            stack::write_text(out, self.names, site.stack, self.depth, "         ")?;
        }
        Ok(())
    }
}

fn write_table(out: &mut dyn Write, snapshot: &Snapshot) -> io::Result<()> {
    let kinds = snapshot.figures.kinds().map(|kind| kind.0);
    let numbers = kinds
        .into_iter()
        .chain(["blocks", "live", "wasted"])
        .map(|heading| (heading, Align::Right));
    let mut table = Table::new(
        [("start", Align::Left)].into_iter().chain(numbers).chain([("mapping", Align::Left)]),
    );
    let mut push = |start: String, figures: &Figures, name: String| {
        let cell =
            |figure, words: fn(u64) -> String| if figure == 0 { "-".into() } else { words(figure) };
        let pages =
            figures.kinds().map(|kind| cell(kind.1.saturating_mul(snapshot.map.page_size), size));
        let Figures { live, waste, .. } = *figures;
        let rest =
            [cell(live.count, count), cell(live.requested, size), cell(waste.total(), size), name];
        table.push([start].into_iter().chain(pages).chain(rest));
    };
    for mapping in &snapshot.mappings {
        push(format!("{:x}", mapping.area.start), &mapping.figures, name(mapping));
    }
    push("total".into(), &snapshot.figures, String::new());
    table.write(out, "  ")
}
