//! The report on a trace.

mod json;
mod moment;

use std::io::{self, Write};

use analysis::groups::{Grouper, Pooled};
use analysis::ranking::{Order, Ranked, Ranking};
use analysis::report::{ImageFigures, Report};
use analysis::sites::SiteFigures;
use analysis::{Argument, ArgumentValue, Site, SiteNames, Weight};
use naming::{Grouping, width};
use resource::{Function, Gaps, Shape};
use summary::{Process, Row};
use text::{count, counted, escape, seconds, shorten, size};
use trace::{Catalog, End, Image, Origin};

use crate::{filter, scan, stack, warning};

/// The columns that a heading tries to keep to.
const WIDTH: usize = 100;

/// A report and what is needed to put it into words.
pub struct View<'a> {
    /// The figures.
    pub report: &'a Report,
    pub catalog: &'a Catalog,
    pub names: &'a SiteNames<'a>,
    pub grouping: Grouping,
}

impl<'a> View<'a> {
    pub fn new(report: &'a Report, names: &'a SiteNames<'a>, grouping: Grouping) -> Self {
        Self { report, catalog: names.catalog, names, grouping }
    }

    /// Text shows each line once, however many processes have it.
    pub fn text_grouper(&self) -> Grouper<'a> {
        Grouper { names: self.names, grouping: self.grouping, across_images: true }
    }

    /// A member of `sites` belongs to one process image.
    pub fn json_grouper(&self) -> Grouper<'a> {
        Grouper { across_images: false, ..self.text_grouper() }
    }

    /// The report's warnings.
    pub fn warnings(&self) -> Vec<String> {
        self.report
            .warnings
            .iter()
            .map(|warning| warning::describe(warning, self.catalog))
            .collect()
    }

    /// Writes the summary of each process, then `rankings` with `depth` calls of each stack.
    pub fn write_text(
        &self,
        out: &mut dyn Write,
        rankings: &[Ranking],
        depth: usize,
        every_process: bool,
    ) -> io::Result<()> {
        let (events, duration) = (self.catalog.events(), self.catalog.duration());
        let state = if self.report.is_complete() { "" } else { " (incomplete)" };
        match self.catalog.is_snapshot() {
            true => writeln!(out, "Snapshot at {}{state}", moment::time(self.catalog))?,
            false => writeln!(
                out,
                "Trace of {} in {}{state}",
                counted(events, "event"),
                seconds(duration)
            )?,
        }
        filter::describe(&self.report.filter)
            .into_iter()
            .try_for_each(|it| writeln!(out, "{it}"))?;
        let processes: Vec<_> =
            self.report.images.iter().map(|figures| self.process(figures)).collect();
        let (shown, mut left_out) = (summary::shown(&processes), 0);
        for ((figures, process), is_shown) in self.report.images.iter().zip(processes).zip(shown) {
            if !is_shown && !every_process {
                left_out += 1;
                continue;
            }
            let image = self.catalog.image(figures.image);
            writeln!(out, "\n{}: {}", process.title(), self.life(image))?;
            if !image.start.command.is_empty() {
                writeln!(out, "  {}", command_line(image))?;
            }
            // The gaps are among the warnings.
            Process { gaps: Gaps::default(), ..process }.write_figures(out)?;
            match image.scan.map(|scan| scan.obstacle) {
                Some(Some(obstacle)) => writeln!(out, "  no scan: {}", scan::obstacle(obstacle))?,
                Some(None) => {
                    let found = scan::describe(&figures.scanned);
                    writeln!(out, "  scan: {}", found.as_deref().unwrap_or("no blocks"))?
                }
                None => {}
            }
        }
        summary::write_left_out(out, left_out)?;
        rankings.iter().try_for_each(|ranking| self.write_ranking(out, ranking, depth))?;
        moment::write_footnote(out, self.catalog, self.report)
    }

    fn life(&self, image: &Image) -> String {
        if let Some(moment) = &image.moment {
            return moment::life(moment);
        }
        let origin = match image.start.origin {
            Origin::Exec => String::new(),
            Origin::Attach => "already running, ".into(),
            Origin::Fork(None) => format!("forked from {}, ", image.start.ppid),
            Origin::Fork(Some(parent)) => {
                format!("forked from {}, ", self.catalog.image(parent).start.pid)
            }
        };
        let Some((time, end)) = image.end else {
            return origin + "still running where the trace ends";
        };
        let end = match end {
            End::Unknown => "ended".into(),
            End::Exit(status) => format!("exited with status {status}"),
            End::Signal(signal) => format!("killed by signal {signal}"),
            End::Exec => "replaced by exec".into(),
            End::Detach => "left running".into(),
        };
        format!("{origin}{end} at {}", seconds(time))
    }

    fn write_ranking(
        &self,
        out: &mut dyn Write,
        ranking: &Ranking,
        depth: usize,
    ) -> io::Result<()> {
        let heading = match ranking.order {
            Order::Lost => "lost",
            Order::Live if self.catalog.is_snapshot() => "held",
            Order::Live => filter::unreleased(&self.report.filter),
            Order::Peak => "held at the peak",
            Order::Count => "most allocations",
            Order::Temporary => "most temporary allocations",
        };
        writeln!(out, "\n{}: {heading}", escape(&ranking.resource))?;
        let is_estimate =
            ranking.top.iter().any(|it| it.pooled.total.site.is_estimated(self.catalog));
        let amount = |weight| {
            ["", "~"][usize::from(is_estimate)].to_owned() + &amount(weight, ranking.shape)
        };
        let figure = |figures: &SiteFigures| match ranking.order {
            Order::Lost => amount(figures.scanned.lost),
            Order::Live => amount(figures.live),
            Order::Peak => amount(figures.peak),
            Order::Count => amount(figures.alloc),
            Order::Temporary => {
                let all = counted(figures.alloc.count, "allocation");
                format!("{} of {all}", count(figures.temporary))
            }
        };
        for (Ranked { pooled, share, .. }, place) in ranking.top.iter().zip(1..) {
            let start = format!("{place:3}. {} ({:.1}%)", figure(&pooled.total), share * 100.0);
            self.write_group(out, &start, pooled, &figure, ranking.order == Order::Live, depth)?;
        }
        write_more(out, ranking.more, self.grouping)
    }

    /// Writes a line of `start` and the name of a group, and adds its heaviest stack.
    pub(crate) fn write_group(
        &self,
        out: &mut dyn Write,
        start: &str,
        pooled: &Pooled,
        figure: &dyn Fn(&SiteFigures) -> String,
        with_example: bool,
        depth: usize,
    ) -> io::Result<()> {
        let SiteFigures { site, example, .. } = pooled.heaviest;
        let (image, calls) = (self.catalog.image(site.image), self.names.calls(site.stack));
        let (by, name) = (by(self.catalog, *site), self.grouping.name(&calls));
        let room = WIDTH.saturating_sub(start.len() + " from ".len());
        // The library call says more than the wrapped function does.
        let is_crowded = calls.callee().is_some()
            && name.as_ref().is_some_and(|name| by.len() + name.len() > room);
        write!(out, "{start}{}", if is_crowded { "" } else { &by })?;
        if let Some(name) = &name {
            write!(
                out,
                " from {}",
                width::abbreviate(name, room - if is_crowded { 0 } else { by.len().min(room) })
            )?;
        }
        let comma =
            if name.is_some_and(|name| naming::without_callee(&name) != name) { "," } else { "" };
        match pooled.images.len() as u64 {
            2.. => write!(out, "{comma} in {}", counted(pooled.images.len() as u64, "process"))?,
            _ if self.report.images.len() > 1 => write!(out, "{comma} in {}", image.title())?,
            _ => {}
        }
        writeln!(out)?;
        if with_example && !example.is_empty() {
            writeln!(out, "     such as: {}", arguments(example))?;
        }
        if pooled.stacks > 1 {
            let (stacks, figure) =
                (counted(pooled.stacks as u64, "stack"), figure(pooled.heaviest));
            let whose = (pooled.images.len() > 1).then(|| format!(", in {},", image.title()));
            writeln!(out, "     {stacks}; the heaviest{} has {figure}", whose.unwrap_or_default())?;
        } else if pooled.images.len() > 1 {
            writeln!(out, "     {} has the most, {}", image.title(), figure(pooled.heaviest))?;
        }
        stack::write_text(out, self.names, site.stack, depth, "       ")
    }

    fn process(&self, figures: &ImageFigures) -> Process {
        let image = self.catalog.image(figures.image);
        let rows = figures.resources.iter().map(|(&resource, totals)| Row {
            requested: image.moment.is_none().then_some(totals.requested),
            ..Row::new(image.resource_name(resource), image.shape(resource), totals.counts)
        });
        let (pid, ppid, name) = (image.start.pid, image.start.ppid, image.start.name.clone());
        let (gaps, is_attached) = (image.gaps, image.start.is_attached);
        Process { pid, ppid, name, gaps, is_attached, rows: rows.collect(), ..Process::default() }
    }
}

/// Such as ` by malloc`. The site of a snapshot that takes a table's overflow has no function.
pub(crate) fn by(catalog: &Catalog, site: Site) -> String {
    match catalog.is_snapshot() && site.function == Function::UNKNOWN {
        true => String::new(),
        false => format!(" by {}", escape(catalog.image(site.image).function_name(site.function))),
    }
}

/// Says how many groups a list leaves out, if any.
pub(crate) fn write_more(out: &mut dyn Write, more: usize, grouping: Grouping) -> io::Result<()> {
    match more as u64 {
        0 => Ok(()),
        more => writeln!(out, "     and {}", counted(more, &format!("more {}", grouping.noun()))),
    }
}

/// Such as `96 B in 3 allocations`.
pub(crate) fn amount(weight: Weight, shape: Shape) -> String {
    let number = counted(weight.count, "allocation");
    if shape.sized { format!("{} in {number}", size(weight.requested)) } else { number }
}

fn command(image: &Image) -> impl Iterator<Item = String> {
    let words = image.start.command.split_inclusive(|&byte| byte == 0);
    words.map(|word| escape(word.strip_suffix(&[0]).unwrap_or(word)))
}

/// Such as `command: make -j4`, cut if it is long.
pub(crate) fn command_line(image: &Image) -> String {
    let words: Vec<_> = command(image).collect();
    format!("command: {}", shorten(words.join(" "), 400))
}

/// Such as `path=/etc/hosts, flags=0x0`.
pub(crate) fn arguments(args: &[Argument]) -> String {
    args.iter().map(argument).collect::<Vec<_>>().join(", ")
}

fn argument(arg: &Argument) -> String {
    let value = match &arg.value {
        ArgumentValue::Int(value) => value.to_string(),
        ArgumentValue::Hex(value) => format!("{value:#x}"),
        ArgumentValue::Text(value) => escape(value),
    };
    format!("{}={value}", escape(&arg.name))
}
