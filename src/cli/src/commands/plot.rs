//! `rtrace plot`.

use std::path::PathBuf;
use std::process::ExitCode;

use analysis::calltree::{self, Preset};
use analysis::flame;
use analysis::plot::{Plot, Source};
use analysis::report::Warning;
use analysis::timeline::Split;
use analysis::{Filter, range};
use anyhow::ensure;
use render::chart::{self, Sheet};
use render::scene::{Format, Type};
use symbols::Shims;

use crate::flags::{choice, percent};
use crate::output::{self, Output, require};
use crate::traces::{Filters, Input};

/// Draw a chart, a call tree or a flame graph of a trace
#[derive(clap::Args)]
pub struct Args {
    #[command(subcommand)]
    kind: Kind,
}

#[derive(clap::Subcommand)]
enum Kind {
    /// What was live over time, with the peak, the allocator's overhead and the resident size
    Totals {
        /// Stack the largest sites, contexts or processes
        #[arg(long, value_name = "PART", value_parser = choice([Split::Site, Split::Context, Split::Process], |at| ["site", "context", "process"][at as usize]))]
        by: Option<Split>,
        /// Add the running count of allocations
        #[arg(long)]
        cumulative: bool,
        /// Leave out the resident size, which can dwarf the heap
        #[arg(long)]
        no_resident: bool,
        #[command(flatten)]
        common: Common,
    },
    /// The rates of allocation and release
    Activity {
        /// The window in which a rate is taken, such as 200ms [default: 1% of the trace]
        #[arg(long, value_name = "TIME", value_parser = range::time)]
        window: Option<u64>,
        #[command(flatten)]
        common: Common,
    },
    /// How long resources lived, by size
    Lifetime(Common),
    /// How many of each size were released, and how many never were
    HistogramCount(Common),
    /// How many bytes of each size were released, and how many never were
    HistogramSize(Common),
    /// Totals carried up to the callers; also as DOT
    Calltree {
        #[command(flatten)]
        tree: Tree,
        #[command(flatten)]
        common: Common,
    },
    /// All stacks, each as wide as its figure
    Flame {
        /// What gives a frame its width
        #[arg(long, value_name = "MEASURE", default_value = "live", value_parser = choice(flame::Measure::ALL, flame::Measure::name))]
        by: flame::Measure,
        #[command(flatten)]
        common: Common,
    },
}

#[derive(clap::Args)]
struct Common {
    /// The trace; - is standard input
    trace: PathBuf,
    /// The file to write; - is standard output
    #[arg(short, long, value_name = "FILE")]
    output: PathBuf,
    /// The file's format [default: from its name; svg for -]
    #[arg(long, value_parser = ["svg", "png", "eps", "dot"])]
    format: Option<String>,
    /// The picture's width
    #[arg(long, value_name = "PIXELS", default_value_t = Sheet::SIZE.0 as u16, value_parser = clap::value_parser!(u16).range(400..=20000))]
    width: u16,
    /// The height of a chart's plotting area
    #[arg(long, value_name = "PIXELS", default_value_t = Sheet::SIZE.1 as u16, value_parser = clap::value_parser!(u16).range(200..=20000))]
    height: u16,
    /// Magnify everything, the words too
    #[arg(long, value_name = "PERCENT", default_value_t = 100, value_parser = clap::value_parser!(u16).range(10..=1000))]
    scale: u16,
    #[command(flatten)]
    filters: Filters,
}

#[derive(clap::Args)]
struct Tree {
    /// What decides which calls are shown
    #[arg(long, value_name = "MEASURE", default_value = "size", value_parser = ["size", "count", "topmost"])]
    by: String,
    /// For topmost: how many stacks with the highest addresses
    #[arg(short = 'n', long, value_name = "N", default_value_t = 3)]
    top: usize,
    /// Count what was released too
    #[arg(long)]
    released: bool,
    /// Show calls with at least this share
    #[arg(long, value_name = "PERCENT", default_value_t = 10.0, value_parser = percent)]
    limit: f64,
    /// Mark calls with at least this share in red
    #[arg(long, value_name = "PERCENT", default_value_t = 60.0, value_parser = percent)]
    hot: f64,
    /// Take calls whose name starts with TEXT out of the stacks; may be repeated
    #[arg(long, value_name = "TEXT")]
    ignore: Vec<String>,
    /// Take the insides of these libraries out of the stacks
    #[arg(long, value_name = "NAMES", value_delimiter = ',', value_parser = choice(Preset::ALL, Preset::name))]
    ignore_preset: Vec<Preset>,
    /// Only stacks with a call whose name starts with TEXT; may be repeated
    #[arg(long, value_name = "TEXT")]
    include_only: Vec<String>,
    /// Drop the callers of a call whose name starts with TEXT; may be repeated
    #[arg(long, value_name = "TEXT")]
    stop: Vec<String>,
    /// Make one node of this function, source file or library; may be repeated
    #[arg(long, value_name = "NAME")]
    join: Vec<String>,
    /// Make nodes of arguments, such as file names
    #[arg(long)]
    args: bool,
    /// Make a node for each function, not for each calling line
    #[arg(long)]
    no_lines: bool,
    /// Leave out calls with just one caller and one callee
    #[arg(long)]
    compact: bool,
    /// Draw from the callees to the callers
    #[arg(long)]
    reverse: bool,
}

impl Tree {
    fn options(self) -> calltree::Options {
        let mut options = calltree::Options {
            measure: match &self.by[..] {
                "count" => calltree::Measure::Count,
                "topmost" => calltree::Measure::Topmost(self.top),
                _ => calltree::Measure::Size,
            },
            with_released: self.released,
            limit: self.limit,
            hot_limit: self.hot,
            ignore: self.ignore,
            include_only: self.include_only,
            stop: self.stop,
            join: self.join,
            show_args: self.args,
            keep_lines: !self.no_lines,
            intermediate: !self.compact,
            reversed: self.reverse,
            keep_addresses: true,
            ..calltree::Options::default()
        };
        self.ignore_preset.into_iter().for_each(|preset| options.ignore_preset(preset));
        options
    }
}

/// One picture in the making.
struct Job {
    input: Input,
    filter: Filter,
    output: Output,
    /// `None` for DOT.
    format: Option<Format>,
    sheet: Sheet,
    scale: f64,
    every_subject: bool,
    needs_stacks: bool,
    /// The lines under the picture.
    captions: Vec<String>,
}

impl Job {
    fn new(common: Common, may_be_dot: bool) -> anyhow::Result<Self> {
        let path = &common.output;
        let extension = path.extension().map(|at| at.to_string_lossy().to_lowercase());
        let name = common.format.or(extension).or((path.as_os_str() == "-").then(|| "svg".into()));
        let (name, shown) = (name.unwrap_or_default(), path.display());
        let (format, is_dot) = (Format::named(&name), ["dot", "gv"].contains(&&*name));
        require(
            format.is_some() || is_dot,
            format_args!(
                "cannot tell the format of {shown}: end it in .svg, .png or .eps, or give --format"
            ),
        )?;
        require(!is_dot || may_be_dot, "only a call tree can be written as DOT")?;
        let filter = common.filters.filter();
        let input = Input::open(&common.trace, &filter)?;
        Ok(Self {
            output: input.output(path)?,
            sheet: Sheet::new((common.width.into(), common.height.into())),
            scale: f64::from(common.scale) / 100.0,
            every_subject: !filter.resources.is_empty(),
            needs_stacks: false,
            captions: Vec::new(),
            input,
            filter,
            format,
        })
    }

    /// Runs the analysis and gives its warnings.
    fn analyse<T>(
        &mut self,
        pass: impl FnOnce(Source) -> Result<Plot<T>, trace::Error>,
    ) -> anyhow::Result<Plot<T>> {
        let (filter, every_subject) = (&self.filter, self.every_subject);
        let mut plot = self
            .input
            .analyse(|trace, progress| pass(Source { trace, filter, every_subject, progress }))?;
        let catalog = self.input.trace.catalog();
        self.captions.push(chart::caption(catalog, &plot.report));
        plot.report.warnings.append(&mut self.input.warnings);
        for warning in &plot.report.warnings {
            let words = render::warning::describe(warning, catalog);
            match warning {
                Warning::NoStacks | Warning::Unnamed(..) if !self.needs_stacks => continue,
                Warning::NoEvents | Warning::NoMatch | Warning::NoStacks => {
                    self.captions.push(words.clone())
                }
                _ => {}
            }
            output::say(words);
        }
        if plot.subjects.is_empty() {
            self.remark("nothing was acquired, so there is nothing to draw");
        } else if !plot.left_out.is_empty() {
            let (drawn, others) = (chart::names(&plot.subjects), chart::names(&plot.left_out));
            output::say(format_args!(
                "drew {drawn}; --resource chooses among the others: {others}"
            ));
        }
        Ok(plot)
    }

    fn remark(&mut self, words: &str) {
        output::say(words);
        self.captions.push(words.into());
    }

    fn finish(mut self) -> anyhow::Result<ExitCode> {
        self.captions.iter().for_each(|caption| self.sheet.line(caption, Type::SMALL));
        self.output.write(|out| {
            self.sheet.scene.write(out, self.format.unwrap_or(Format::Svg), self.scale)
        })?;
        Ok(self.input.status())
    }
}

fn by_size(
    common: Common,
    draw: impl Fn(&mut Sheet, &analysis::sizes::Distribution, u64),
) -> anyhow::Result<ExitCode> {
    let mut job = Job::new(common, false)?;
    for distribution in job.analyse(|source| source.sizes())?.figures {
        draw(&mut job.sheet, &distribution, job.input.trace.header().time_step.into());
    }
    job.finish()
}

fn call_tree(tree: Tree, common: Common) -> anyhow::Result<ExitCode> {
    let mut job = Job { needs_stacks: true, ..Job::new(common, true)? };
    let Plot { figures: tree, subjects, .. } =
        job.analyse(|source| source.call_tree(tree.options()))?;
    if !subjects.is_empty() && tree.nodes.is_empty() {
        job.remark(match (tree.total.count, tree.options.with_released) {
            (0, false) => "nothing that matches is live; --released counts what was released too",
            (0, true) => "no stack matches --include-only",
            _ => "no call is left to show; try a lower --limit, or ignore less",
        });
    }
    let name = chart::names(&subjects);
    if job.format.is_none() {
        let title =
            [&[name, render::calltree::describe(&tree).join("; ")], &job.captions[..]].concat();
        job.output.write(|out| render::calltree::write_dot(out, &tree, &title))?;
        return Ok(job.input.status());
    }
    let nodes = tree.nodes.len();
    ensure!(nodes <= 2000, "{nodes} nodes are too many for a picture: raise --limit, or write DOT");
    if nodes > 0 {
        render::calltree::draw(&mut job.sheet, &tree, &name);
    }
    job.finish()
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    match args.kind {
        Kind::Totals { by, cumulative, no_resident, common } => {
            let (slices, shims) = (common.width.min(4000) / 2, Shims::from_env());
            let mut job = Job {
                every_subject: true,
                needs_stacks: by == Some(Split::Site),
                ..Job::new(common, false)?
            };
            let mut plot = job.analyse(|source| {
                let slice = source.slice(slices.into());
                source.timeline(slice, by.map(|by| (by, &shims)))
            })?;
            if no_resident {
                plot.figures.resident.clear();
            }
            chart::totals(&mut job.sheet, &plot.figures, cumulative);
            job.finish()
        }
        Kind::Activity { window, common } => {
            let mut job = Job::new(common, false)?;
            let plot = job.analyse(|source| {
                let slice = window.map_or(source.slice(200), |window| window / 2);
                source.timeline(slice, None)
            })?;
            chart::activity(&mut job.sheet, &plot.figures);
            job.finish()
        }
        Kind::Lifetime(common) => by_size(common, chart::lifetime),
        Kind::HistogramCount(common) => {
            by_size(common, |sheet, sizes, _| chart::histogram(sheet, sizes, false))
        }
        Kind::HistogramSize(common) => {
            by_size(common, |sheet, sizes, _| chart::histogram(sheet, sizes, true))
        }
        Kind::Calltree { tree, common } => call_tree(tree, common),
        Kind::Flame { by, common } => {
            let mut job = Job { needs_stacks: true, ..Job::new(common, false)? };
            let plot = job.analyse(|source| source.flame(by))?;
            if plot.figures.total > 0 {
                chart::flame(&mut job.sheet, &plot.figures, &chart::names(&plot.subjects));
            } else if !plot.subjects.is_empty() {
                job.remark(&format!(
                    "every stack has a {} figure of 0; try another --by",
                    by.name()
                ));
            }
            job.finish()
        }
    }
}
