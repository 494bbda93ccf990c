//! `rtrace-graphs-overview` and `rtrace-graphs-function`.

use std::fs;
use std::io::IsTerminal;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use analysis::calltree::Preset;
use anyhow::Context;
use frontend::flags::percent;
use sprtrace::{Method, Order, Postproc, Resolver};

use crate::calltree::Request;
use crate::timeline::{self, Chart, Charts};
use crate::{open, print, report_notices, status};

/// How the traces are prepared.
#[derive(clap::Args)]
struct Preparation {
    /// Name frames with files and lines
    #[arg(long)]
    bfd: bool,
    /// The directory that holds the traced system's files
    #[arg(long, value_name = "DIR")]
    root: Option<PathBuf>,
}

/// Draw the timelines and the call graph of each trace, into overview/
#[derive(clap::Args)]
pub struct Overview {
    #[command(flatten)]
    preparation: Preparation,
    /// The traces, in any format
    #[arg(required = true)]
    traces: Vec<String>,
}

/// Draw the call graph of the leaks under a function, into a directory of its name
#[derive(clap::Args)]
pub struct Function {
    #[command(flatten)]
    preparation: Preparation,
    /// The start of the function's name; empty for all
    prefix: String,
    /// The least share of a node that is shown, in percent
    #[arg(value_parser = percent)]
    limit: f64,
    /// The traces, in any format
    #[arg(required = true)]
    traces: Vec<String>,
}

fn print_line(words: std::fmt::Arguments) -> anyhow::Result<()> {
    print(|out| writeln!(out, "{words}"))
}

/// A trace's path without its extensions.
fn base(trace: &str) -> &str {
    let base = trace.strip_suffix(".gz").or(trace.strip_suffix(".zst")).unwrap_or(trace);
    let base = base.strip_suffix(".txt").unwrap_or(base);
    base.strip_suffix(".rtrace").unwrap_or(base)
}

fn file_name(path: &str) -> &str {
    path.rsplit('/').next().unwrap_or(path)
}

/// Writes `text` from a trace, unless it is newer. Gives whether the trace had no error.
fn prepare(trace: &str, job: &Postproc, text: &str) -> anyhow::Result<bool> {
    let time = |path| fs::metadata(path).and_then(|file| file.modified()).ok();
    if time(trace).is_some() && time(text) > time(trace) {
        return print_line(format_args!("using {text}")).map(|()| true);
    }
    // The next run would take a half-written file for up to date, so write a draft and rename it.
    let draft = format!("{text}.new");
    let listing = job.run(&mut open(trace.as_ref())?, |_| fs::File::create(&draft));
    let listing = listing.with_context(|| format!("cannot make {text}"))?;
    fs::rename(&draft, text)?;
    print_line(format_args!("wrote {text}"))?;
    let is_intact = report_notices(trace.as_ref(), &listing, false);
    // The next run must meet the damage too.
    if !is_intact {
        fs::File::open(text)?.set_modified(std::time::UNIX_EPOCH)?;
    }
    Ok(is_intact)
}

fn show_if_interactive(picture: &Path) {
    if std::io::stdout().is_terminal() {
        // Without a desktop the files are all there is.
        let _ = timeline::show(picture);
    }
}

impl Preparation {
    /// Draws `STEM-METHOD-callgraph.dot` and `.svg`. Gives whether the trace had no error.
    fn call_graph(&self, trace: &str, stem: &Path, graph: &Request) -> anyhow::Result<bool> {
        let (method, name) =
            if self.bfd { (Method::Lines, "bfd") } else { (Method::Symbols, "elf") };
        let resolver = Resolver {
            method,
            root: self.root.clone(),
            keeps_resolved: !self.bfd,
            ..Resolver::default()
        };
        let job = Postproc {
            only_leaks: true,
            groups: Some(Order::default()),
            resolver: Some(resolver),
            ..Postproc::default()
        };
        let text = format!("{}-{name}-callgraph.rtrace.txt", base(trace));
        let is_intact = prepare(trace, &job, &text)?;
        if open(text.as_ref())?.listing()?.header.depth.is_some_and(|depth| depth < 2) {
            return print_line(format_args!("{trace} has too few frames for a call graph"))
                .map(|()| is_intact);
        }
        let [dot, svg] =
            ["dot", "svg"].map(|end| format!("{}-{name}-callgraph.{end}", stem.display()));
        graph.write(text.as_ref(), dot.as_ref(), Some(svg.as_ref()))?;
        print_line(format_args!("wrote {dot}\nwrote {svg}"))?;
        show_if_interactive(svg.as_ref());
        Ok(is_intact)
    }
}

fn make_directory(path: &str) -> anyhow::Result<&Path> {
    fs::create_dir_all(path).with_context(|| format!("cannot make {path}"))?;
    Ok(Path::new(path))
}

impl Overview {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut graph = Request::new(5.0, 10.0);
        graph.options.ignore.push("lib".into());
        for preset in [Preset::Libc, Preset::Glib, Preset::Qt] {
            graph.options.ignore_preset(preset);
        }
        let mut is_intact = true;
        for trace in &self.traces {
            let has_only_leaks = open(trace.as_ref())?.listing()?.header.has_only_leaks;
            let stem = make_directory("overview")?.join(file_name(base(trace)));
            if has_only_leaks {
                print_line(format_args!("{trace} has no releases, so it gets no timelines"))?;
            } else {
                let text = format!("{}-timeline.rtrace.txt", base(trace));
                is_intact &=
                    prepare(trace, &Postproc { depth: Some(0), ..Postproc::default() }, &text)?;
                let prefix = format!("{}-timeline", stem.display());
                let mut charts = Charts::open(text.as_ref())?;
                for (chart, width) in [(Chart::Totals, 100), (Chart::HistogramCount, 500)] {
                    show_if_interactive(&charts.draw(chart, prefix.as_ref(), [width, 100])?);
                }
            }
            is_intact &= self.preparation.call_graph(trace, &stem, &graph)?;
        }
        Ok(status(is_intact))
    }
}

impl Function {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        let mut graph = Request::new(self.limit, 4.0);
        graph.options.include_only.extend((!self.prefix.is_empty()).then(|| self.prefix.clone()));
        graph.options.ignore_preset(Preset::Libc);
        let mut is_intact = true;
        for trace in &self.traces {
            let directory =
                make_directory(if self.prefix.is_empty() { "." } else { &self.prefix })?;
            let name = if trace.ends_with(".rtrace") { trace } else { base(trace) };
            is_intact &=
                self.preparation.call_graph(trace, &directory.join(file_name(name)), &graph)?;
        }
        Ok(status(is_intact))
    }
}
