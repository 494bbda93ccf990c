//! `sp-rtrace-timeline` and `rtrace-timeline`.

use std::ffi::{OsStr, OsString};
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use analysis::Filter;
use analysis::timeline::Split;
use anyhow::{Context, bail};
use pipeline::Input;
use pipeline::plot::{self, Kind};
use render::chart::Sheet;
use render::scene::Format;
use sprtrace::{Call, Consumer, DAY_MS, Imported, Listing, Selection};

use crate::convert::to_input;
use crate::{mask, open, print, status};

const DEFAULT_WINDOW_MS: u32 = 200;

/// Draw charts of a trace, each to PREFIX-NAME.png
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("charts").required(true).multiple(true))]
pub struct Args {
    /// The trace
    #[arg(short, long = "in", value_name = "FILE")]
    input: PathBuf,
    /// The start of the names of the charts
    #[arg(short, long, value_name = "PREFIX")]
    out: OsString,
    /// What is live over time
    #[arg(short, long, group = "charts")]
    totals: bool,
    /// How long resources live, by size
    #[arg(short, long, group = "charts")]
    lifetime: bool,
    /// The rates of allocation and release
    #[arg(short, long, group = "charts")]
    activity: bool,
    /// How many of each size are live and released
    #[arg(short = 'c', long, group = "charts")]
    histogram_count: bool,
    /// How many bytes of each size are
    #[arg(short = 's', long, group = "charts")]
    histogram_size: bool,
    /// The window of the activity chart, in milliseconds
    #[arg(short = 'S', long, value_name = "MS", default_value_t = DEFAULT_WINDOW_MS)]
    slice: u32,
    /// Write SVG
    #[arg(short = 'g', long)]
    svg: bool,
    /// Write Encapsulated PostScript
    #[arg(short, long, conflicts_with = "svg")]
    eps: bool,
    /// Open the charts in the desktop's viewer
    #[arg(short, long)]
    wxt: bool,
    /// The size, in percent
    #[arg(long, value_name = "PERCENT", default_value_t = 100)]
    scale: u16,
    /// The width, in percent
    #[arg(long, value_name = "PERCENT")]
    scalex: Option<u16>,
    /// The height, in percent
    #[arg(long, value_name = "PERCENT")]
    scaley: Option<u16>,
    /// Only these sizes, such as 16-4k
    #[arg(long, value_name = "MIN-MAX", value_parser = text::range::sizes, allow_hyphen_values = true)]
    filter_size: Option<RangeInclusive<u64>>,
    /// Only the events with these indexes, such as 1k-2k
    #[arg(long, value_name = "MIN-MAX", value_parser = indexes, allow_hyphen_values = true)]
    filter_index: Option<RangeInclusive<u64>>,
    /// Only the events at these times, each as [+][HH:][MM:]SS[.mmm]
    #[arg(long, value_name = "MIN-MAX", value_parser = times, allow_hyphen_values = true)]
    filter_time: Option<[Option<Time>; 2]>,
    /// Only the events of these contexts
    #[arg(long, value_name = "HEX", value_parser = mask)]
    filter_context: Option<u32>,
    /// Only this resource type
    #[arg(long, value_name = "TYPE")]
    filter_resource: Option<String>,
    /// Where a temporary file goes
    #[arg(short = 'W', long, value_name = "DIR")]
    working_dir: Option<PathBuf>,
    /// Accepted; the axis of sizes is always logarithmic
    #[arg(short = 'L', long, value_name = "BASE")]
    logscale_size: Option<u32>,
}

#[derive(Clone, Copy)]
struct Time {
    milliseconds: u64,
    is_relative: bool,
}

fn ends<T>(text: &str, what: &str, parse: fn(&str) -> Option<T>) -> Result<[Option<T>; 2], String> {
    let (from, to) = text.split_once('-').ok_or("a range is MIN-MAX, MIN- or -MAX")?;
    let end = |text: &str| {
        (!text.is_empty()).then(|| parse(text).ok_or(format!("'{text}' is not {what}"))).transpose()
    };
    Ok([end(from)?, end(to)?])
}

fn indexes(text: &str) -> Result<RangeInclusive<u64>, String> {
    let [from, to] = ends(text, "an index, such as 1500 or 2k", |text| {
        text.to_lowercase().replace('k', "000").replace('m', "000000").parse().ok()
    })?;
    Ok(from.unwrap_or(0)..=to.unwrap_or(u64::MAX))
}

fn times(text: &str) -> Result<[Option<Time>; 2], String> {
    ends(text, "a time of the form [+][HH:][MM:]SS[.mmm]", |text| {
        let mut parts = text.trim_start_matches('+').split(':');
        let milliseconds = parts.try_fold(0_u64, |sum, part| {
            sum.checked_mul(60)?.checked_add(text::range::time(part).ok()? / 1_000_000)
        })?;
        Some(Time { milliseconds, is_relative: text.starts_with('+') })
    })
}

/// Finds the times that a range with relative ends stands for.
struct Span {
    ends: [Option<Time>; 2],
    from: Option<u64>,
    to: Option<u64>,
}

impl Consumer for Span {
    fn call(&mut self, call: Call, _: &Listing) {
        let absolute = |end: Time| match end.is_relative {
            true => call.time.saturating_add(end.milliseconds),
            false => (call.time / DAY_MS * DAY_MS).saturating_add(end.milliseconds),
        };
        if call.time >= *self.from.get_or_insert(self.ends[0].map_or(0, absolute)) {
            self.to.get_or_insert(self.ends[1].map_or(u64::MAX, absolute));
        }
    }
}

#[derive(Clone, Copy)]
pub enum Chart {
    Totals,
    Lifetime,
    Activity,
    HistogramCount,
    HistogramSize,
}

impl Chart {
    fn name(self) -> &'static str {
        match self {
            Self::Totals => "totals",
            Self::Lifetime => "lifetime",
            Self::Activity => "activity",
            Self::HistogramCount => "histogram-count",
            Self::HistogramSize => "histogram-size",
        }
    }
}

/// The filters that `rtrace plot` lacks. They apply to releases too, so they act before pairing.
#[derive(Default)]
struct CallFilter {
    indexes: Option<RangeInclusive<u64>>,
    times: Option<[Option<Time>; 2]>,
    contexts: Option<u32>,
}

impl CallFilter {
    /// Imports the calls that pass, into a temporary file in `directory`.
    fn import(&self, path: &Path, directory: &Path) -> anyhow::Result<Imported> {
        let file = tempfile::tempfile_in(directory)
            .with_context(|| format!("cannot write in {}", directory.display()))?;
        let mut source = open(path)?;
        let span = self.times.map(|ends| source.read(|| Span { ends, from: None, to: None }));
        let times =
            span.transpose()?.map(|(_, span)| span.from.unwrap_or(0)..=span.to.unwrap_or(0));
        let selection = Selection { contexts: self.contexts, ..Selection::default() };
        Ok(sprtrace::import_to(file, &mut source, None, &|call, listing| {
            selection.has(call, listing)
                && self.indexes.as_ref().is_none_or(|range| range.contains(&call.index))
                && times.as_ref().is_none_or(|range| range.contains(&call.time))
        })?)
    }
}

/// A trace that is ready for charts.
pub struct Charts {
    input: Input,
    filter: Filter,
    format: Format,
    window_ms: u32,
}

impl Charts {
    /// For PNG charts of a whole trace.
    pub fn open(path: &Path) -> anyhow::Result<Self> {
        let imported = CallFilter::default().import(path, &std::env::temp_dir())?;
        Self::new(path, imported, Filter::default())
    }

    fn new(path: &Path, imported: Imported, filter: Filter) -> anyhow::Result<Self> {
        let (input, _) = to_input(path, imported, &filter)?;
        Ok(Self { input, filter, format: Format::Png, window_ms: DEFAULT_WINDOW_MS })
    }

    /// Draws `PREFIX-NAME.EXTENSION`, with its width and height in percent. Gives that path.
    pub fn draw(
        &mut self,
        chart: Chart,
        prefix: &OsStr,
        size: [u16; 2],
    ) -> anyhow::Result<PathBuf> {
        let images = self.input.trace.catalog().images();
        let by = images.iter().any(|image| !image.contexts.is_empty()).then_some(Split::Context);
        let window = Some(u64::from(self.window_ms.max(1)) * 1_000_000);
        let kind = match chart {
            Chart::Totals => Kind::Totals { by, cumulative: true, resident: true },
            Chart::Lifetime => Kind::Lifetime,
            Chart::Activity => Kind::Activity { window },
            Chart::HistogramCount => Kind::HistogramCount,
            Chart::HistogramSize => Kind::HistogramSize,
        };
        let extension = match self.format {
            Format::Svg => "svg",
            Format::Png => "png",
            Format::Eps => "eps",
        };
        let mut path = prefix.to_owned();
        path.push(format!("-{}.{extension}", chart.name()));
        let pixels = |usual: u32, percent: u16, min: u32| {
            (usual * u32::from(percent) / 100).clamp(min, 20_000) as u16
        };
        let request = plot::Request {
            kind,
            output: path.clone().into(),
            format: self.format,
            width: pixels(1024, size[0], 400),
            height: pixels(Sheet::SIZE.1 as u32, size[1], 200),
            scale: 1.0,
        };
        plot::draw(request, &mut self.input, &self.filter)?;
        print(|out| writeln!(out, "wrote {}", path.display()))?;
        Ok(path.into())
    }
}

impl Args {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let calls = CallFilter {
            indexes: self.filter_index,
            times: self.filter_time,
            contexts: self.filter_context,
        };
        let imported =
            calls.import(&self.input, &self.working_dir.unwrap_or_else(std::env::temp_dir))?;
        let resources = self.filter_resource.iter().flat_map(|names| names.split(','));
        let filter = Filter {
            resources: resources.map(String::from).collect(),
            size: self.filter_size,
            ..Filter::default()
        };
        let format = match (self.svg, self.eps) {
            (true, _) => Format::Svg,
            (_, true) => Format::Eps,
            _ => Format::Png,
        };
        let mut charts =
            Charts { format, window_ms: self.slice, ..Charts::new(&self.input, imported, filter)? };
        let size = [self.scalex, self.scaley].map(|percent| percent.unwrap_or(self.scale));
        let all = [
            (self.totals, Chart::Totals),
            (self.lifetime, Chart::Lifetime),
            (self.activity, Chart::Activity),
            (self.histogram_count, Chart::HistogramCount),
            (self.histogram_size, Chart::HistogramSize),
        ];
        for (_, chart) in all.into_iter().filter(|&(is_wanted, _)| is_wanted) {
            let path = charts.draw(chart, &self.out, size)?;
            if self.wxt {
                show(&path)?;
            }
        }
        Ok(status(!charts.input.is_damaged))
    }
}

/// Opens a picture in the desktop's viewer.
pub fn show(path: &Path) -> anyhow::Result<()> {
    if ["DISPLAY", "WAYLAND_DISPLAY"].iter().all(|name| std::env::var_os(name).is_none()) {
        bail!("there is no display to show {} on", path.display());
    }
    let viewer = std::process::Command::new("xdg-open").arg(Path::new(".").join(path)).spawn();
    viewer.map(drop).context("cannot run xdg-open")
}
