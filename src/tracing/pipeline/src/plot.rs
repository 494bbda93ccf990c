//! Drawing one picture of a trace.

use std::path::PathBuf;

use analysis::plot::{Plot, Source};
use analysis::report::Warning;
use analysis::sizes::Distribution;
use analysis::timeline::Split;
use analysis::{Filter, calltree, flame};
use anyhow::ensure;
use frontend::output::{self, Output};
use naming::Naming;
use render::chart::{self, Sheet};
use render::scene::{Format, Type};

use crate::Input;

/// The largest call tree that is laid out as a picture.
pub const MAX_DRAWN_NODES: usize = 2000;

/// What a picture shows.
pub enum Kind {
    Totals {
        by: Option<Split>,
        cumulative: bool,
        resident: bool,
    },
    /// Rates, taken in a window of this many nanoseconds.
    Activity {
        window: Option<u64>,
    },
    Lifetime,
    HistogramCount,
    HistogramSize,
    CallTree {
        options: Box<calltree::Options>,
        /// Writes DOT in place of a picture.
        as_dot: bool,
    },
    Flame(flame::Measure),
}

impl Kind {
    /// What it shows that a snapshot lacks, if anything.
    fn needs_events(&self) -> Option<&'static str> {
        match self {
            Self::Totals { .. } | Self::Activity { .. } => Some("a chart over time"),
            Self::Lifetime => Some("a chart of lifetimes"),
            Self::HistogramCount | Self::HistogramSize => Some("a histogram of sizes"),
            Self::CallTree { options, .. } if options.show_args => Some("--args"),
            Self::CallTree { options, .. } => {
                matches!(options.measure, calltree::Measure::Topmost(_)).then_some("--by topmost")
            }
            Self::Flame(measure) => (*measure == flame::Measure::Peak).then_some("--by peak"),
        }
    }
}

/// A picture to draw.
pub struct Request {
    pub kind: Kind,
    /// `-` is standard output.
    pub output: PathBuf,
    pub format: Format,
    /// In pixels.
    pub width: u16,
    /// Of a chart's plotting area, in pixels.
    pub height: u16,
    /// The factor that magnifies the finished picture.
    pub scale: f64,
}

/// One picture in the making.
struct Job<'a> {
    input: &'a mut Input,
    filter: &'a Filter,
    output: Output,
    format: Format,
    sheet: Sheet,
    scale: f64,
    every_subject: bool,
    needs_stacks: bool,
    /// The lines under the picture.
    captions: Vec<String>,
}

impl Job<'_> {
    /// Runs the analysis and gives its warnings.
    fn analyse<T>(
        &mut self,
        pass: impl FnOnce(Source) -> Result<Plot<T>, trace::Error>,
    ) -> anyhow::Result<Plot<T>> {
        let (filter, every_subject) = (self.filter, self.every_subject);
        let mut plot = self
            .input
            .analyse(|trace, progress| pass(Source { trace, filter, every_subject, progress }))?;
        let catalog = self.input.trace.catalog();
        self.captions.push(chart::caption(catalog, &plot.report));
        self.captions.extend(render::filter::describe(filter));
        self.sheet.unreleased = render::filter::unreleased(filter);
        plot.report.warnings.append(&mut self.input.warnings);
        for warning in &plot.report.warnings {
            let message = render::warning::describe(warning, catalog);
            match warning {
                Warning::NoStacks | Warning::Unnamed(..) if !self.needs_stacks => continue,
                Warning::NoEvents | Warning::NoMatch | Warning::NoStacks => {
                    self.captions.push(message.clone())
                }
                _ => {}
            }
            output::say(message);
        }
        if plot.resource_types.is_empty() {
            self.remark("nothing was acquired, so there is nothing to draw");
        } else if !plot.left_out.is_empty() {
            let (drawn, others) =
                (chart::names(&plot.resource_types), chart::names(&plot.left_out));
            output::say(format_args!(
                "drew {drawn}; --resource chooses among the others: {others}"
            ));
        }
        Ok(plot)
    }

    fn remark(&mut self, message: &str) {
        output::say(message);
        self.captions.push(message.into());
    }

    fn finish(mut self) -> anyhow::Result<()> {
        self.captions.iter().for_each(|caption| self.sheet.line(caption, Type::SMALL));
        self.output.write(|out| self.sheet.scene.write(out, self.format, self.scale))
    }
}

fn by_size(mut job: Job, draw: impl Fn(&mut Sheet, &Distribution, u64)) -> anyhow::Result<()> {
    for distribution in job.analyse(|source| source.sizes())?.figures {
        draw(&mut job.sheet, &distribution, job.input.trace.header().time_step.into());
    }
    job.finish()
}

fn call_tree(mut job: Job, options: calltree::Options, as_dot: bool) -> anyhow::Result<()> {
    let Plot { figures: tree, resource_types, .. } =
        job.analyse(|source| source.call_tree(options))?;
    if !resource_types.is_empty() && tree.nodes.is_empty() {
        job.remark(match (tree.total.count, tree.options.with_released) {
            (0, false) => "nothing that matches is live; --released counts what was released too",
            (0, true) => "no stack matches --include-only",
            _ => "no call is left to show; try a lower --limit, or ignore less",
        });
    }
    let name = chart::names(&resource_types);
    if as_dot {
        let title = [
            &[name, render::calltree::describe(&tree, job.sheet.unreleased).join("; ")],
            &job.captions[..],
        ]
        .concat();
        return job.output.write(|out| render::calltree::write_dot(out, &tree, &title));
    }
    let nodes = tree.nodes.len();
    ensure!(
        nodes <= MAX_DRAWN_NODES,
        "{nodes} nodes are too many for a picture: raise --limit, or write DOT"
    );
    if nodes > 0 {
        render::calltree::draw(&mut job.sheet, &tree, &name);
    }
    job.finish()
}

/// Draws the part of a trace that `filter` selects.
pub fn draw(request: Request, input: &mut Input, filter: &Filter) -> anyhow::Result<()> {
    let Request { kind, output, format, width, height, scale } = request;
    input.require_events(kind.needs_events())?;
    let mut job = Job {
        output: input.output(&output)?,
        sheet: Sheet::new((width.into(), height.into())),
        every_subject: !filter.resources.is_empty() || matches!(kind, Kind::Totals { .. }),
        needs_stacks: matches!(
            kind,
            Kind::Totals { by: Some(Split::Site), .. } | Kind::CallTree { .. } | Kind::Flame(_)
        ),
        captions: Vec::new(),
        input,
        filter,
        format,
        scale,
    };
    match kind {
        Kind::Totals { by, cumulative, resident } => {
            let (slices, naming) = (width.min(4000) / 2, Naming::from_env());
            let mut plot = job.analyse(|source| {
                let slice = source.slice(slices.into());
                source.timeline(slice, by.map(|by| (by, &naming)))
            })?;
            if !resident {
                plot.figures.resident.clear();
            }
            chart::totals(&mut job.sheet, &plot.figures, cumulative);
            job.finish()
        }
        Kind::Activity { window } => {
            let plot = job.analyse(|source| {
                let slice = window.map_or(source.slice(200), |window| window / 2);
                source.timeline(slice, None)
            })?;
            chart::activity(&mut job.sheet, &plot.figures);
            job.finish()
        }
        Kind::Lifetime => by_size(job, chart::lifetime),
        Kind::HistogramCount => {
            by_size(job, |sheet, sizes, _| chart::histogram(sheet, sizes, false))
        }
        Kind::HistogramSize => by_size(job, |sheet, sizes, _| chart::histogram(sheet, sizes, true)),
        Kind::CallTree { options, as_dot } => call_tree(job, *options, as_dot),
        Kind::Flame(by) => {
            let plot = job.analyse(|source| source.flame(by, &Naming::from_env()))?;
            if plot.figures.total > 0 {
                chart::flame(&mut job.sheet, &plot.figures, &chart::names(&plot.resource_types));
            } else if !plot.resource_types.is_empty() {
                job.remark(&format!(
                    "every stack has a {} figure of 0; try another --by",
                    by.name()
                ));
            }
            job.finish()
        }
    }
}
