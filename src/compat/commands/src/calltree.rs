//! `rtrace-calltree`.

use std::path::{Path, PathBuf};
use std::process::ExitCode;

use analysis::Filter;
use analysis::calltree::{Label, Measure, Options, Preset};
use analysis::plot::{Plot, Source};
use anyhow::{Context, ensure};
use clap::ArgAction::Set;
use clap::builder::BoolishValueParser;
use frontend::flags::percent;
use frontend::output::{self, cannot_read};
use pipeline::Input;
use pipeline::plot::MAX_DRAWN_NODES;
use render::chart::{self, Sheet};
use render::scene::Format;
use text::range;
use trace::Opened;

/// Declares the flags that take `yes` or `no`.
macro_rules! switches {
    ($($(#[doc = $help:literal])* $name:ident = $default:literal,)*) => {
        #[derive(clap::Args)]
        struct Switches {$(
            $(#[doc = $help])*
            #[arg(long, action = Set, value_name = "yes|no", default_value = $default, num_args = 0..=1,
                  require_equals = true, default_missing_value = "yes", hide_possible_values = true,
                  value_parser = BoolishValueParser::new())]
            $name: bool,
        )*}
    };
}

switches! {
    /// Sum up the hidden callees of each node
    show_below_limit = "yes",
    /// Name the traced function with its arguments
    show_args = "no",
    /// Show nodes with just one caller and one callee
    intermediate = "yes",
    /// Show the unbranched chains at either end
    leafs = "yes",
    /// Show the parameter lists of C++
    keep_types = "no",
    /// Show directories
    keep_paths = "no",
    /// Show files and lines
    keep_filenames = "yes",
    /// Ignore the allocators of C and C++
    ignore_libc_allocs = "no",
    /// Ignore those of FreeType and Fontconfig
    ignore_font_allocs = "no",
    /// Ignore the insides of GTK
    ignore_gtk_internals = "no",
    /// Ignore the insides of GLib
    ignore_glib_internals = "no",
    /// Ignore the insides of Qt
    ignore_qt_internals = "no",
    /// List the edges of every node on standard error
    show_references = "no",
    /// Say on standard error how large the graph is
    verbose = "no",
    /// Accepted; a terminal shows progress anyway
    progress = "no",
}

/// Write a Graphviz call graph of every allocation in a trace
#[derive(clap::Args)]
pub struct Args {
    /// The trace; filter it with `sp-rtrace-postproc -l` to see only what is never released
    trace: PathBuf,
    /// What decides which nodes are shown
    #[arg(long = "type", default_value = "graph", value_parser = ["graph", "count", "topmost"])]
    measure: String,
    /// For topmost: how many backtraces with the highest addresses
    #[arg(long, value_name = "N", default_value_t = 3)]
    depth: usize,
    /// Show nodes with at least this share
    #[arg(long, value_name = "PERCENT", default_value_t = 10.0, value_parser = percent)]
    limit: f64,
    /// Mark nodes with at least this share in red
    #[arg(long, value_name = "PERCENT", default_value_t = 60.0, value_parser = percent)]
    emph_limit: f64,
    /// Fill those that have this many times the bytes of their callees
    #[arg(long, alias = "own-alloc-limit", value_name = "RATIO", default_value_t = 1.2)]
    own_alloc_emph_limit: f64,
    /// Only these sizes
    #[arg(long, value_name = "MIN-MAX", value_parser = range::sizes, allow_hyphen_values = true)]
    size_range: Option<std::ops::RangeInclusive<u64>>,
    /// Only paths with a node that starts with TEXT
    #[arg(long, value_name = "TEXT")]
    include_only: Vec<String>,
    /// Only allocations with an argument that holds TEXT
    #[arg(long, value_name = "TEXT")]
    include_only_args: Vec<String>,
    /// Take out the nodes that start with TEXT
    #[arg(long, value_name = "TEXT")]
    ignore: Vec<String>,
    /// Take out the nodes that hold TEXT
    #[arg(long, value_name = "TEXT")]
    ignore_middle: Vec<String>,
    /// Leave in the nodes that start with TEXT
    #[arg(long, value_name = "TEXT")]
    no_ignore: Vec<String>,
    /// Drop the callers of a node that starts with TEXT
    #[arg(long, value_name = "TEXT")]
    stop: Vec<String>,
    /// Make one node of this function, source file or library
    #[arg(long, value_name = "NAME")]
    join: Vec<String>,
    /// Draw the nodes of this library together
    #[arg(long, value_name = "NAME")]
    cluster: Vec<String>,
    /// List the edges of the nodes that start with TEXT on standard error
    #[arg(long, value_name = "TEXT")]
    node: Vec<String>,
    /// bt draws from the callees to the callers
    #[arg(long, default_value = "tb", value_parser = ["tb", "bt"])]
    direction: String,
    #[command(flatten)]
    switches: Switches,
}

impl Args {
    fn options(&self) -> Options {
        let is = &self.switches;
        let mut options = Options {
            measure: match &self.measure[..] {
                "count" => Measure::Count,
                "topmost" => Measure::Topmost(self.depth),
                _ => Measure::Size,
            },
            with_released: true,
            limit: self.limit,
            hot_limit: self.emph_limit,
            own_limit: self.own_alloc_emph_limit,
            summarise_hidden: is.show_below_limit,
            include_only: self.include_only.clone(),
            include_only_args: self.include_only_args.clone(),
            ignore: self.ignore.clone(),
            ignore_middle: self.ignore_middle.clone(),
            no_ignore: self.no_ignore.clone(),
            stop: self.stop.clone(),
            join: self.join.clone(),
            cluster: self.cluster.clone(),
            show_args: is.show_args,
            show_resource: false,
            intermediate: is.intermediate,
            leaves: is.leafs,
            reversed: self.direction == "bt",
            keep_types: is.keep_types,
            keep_paths: is.keep_paths,
            keep_lines: is.keep_filenames,
            keep_addresses: false,
        };
        let presets = [
            (Preset::Libc, is.ignore_libc_allocs),
            (Preset::Font, is.ignore_font_allocs),
            (Preset::Gtk, is.ignore_gtk_internals),
            (Preset::Glib, is.ignore_glib_internals),
            (Preset::Qt, is.ignore_qt_internals),
        ];
        presets
            .into_iter()
            .filter(|&(_, is_on)| is_on)
            .for_each(|(preset, _)| options.ignore_preset(preset));
        options
    }

    pub fn run(self) -> anyhow::Result<ExitCode> {
        let request = Request {
            options: self.options(),
            filter: Filter { size: self.size_range, ..Filter::default() },
            listed_nodes: if self.switches.show_references {
                vec![String::new()]
            } else {
                self.node
            },
            verbose: self.switches.verbose,
        };
        request.write(&self.trace, Path::new("-"), None)
    }
}

/// A call graph to write.
pub struct Request {
    pub options: Options,
    filter: Filter,
    /// The starts of the names of the nodes whose edges go to standard error.
    listed_nodes: Vec<String>,
    verbose: bool,
}

impl Request {
    /// What `rtrace-calltree` writes with only `--limit` and `--emph-limit`.
    pub fn new(limit: f64, hot_limit: f64) -> Self {
        let options = Options { with_released: true, limit, hot_limit, ..Options::default() };
        Self { options, filter: Filter::default(), listed_nodes: Vec::new(), verbose: false }
    }

    /// Writes the graph of a trace as DOT, and as an SVG picture too if that has a path.
    pub fn write(
        &self,
        path: &Path,
        dot: &Path,
        picture: Option<&Path>,
    ) -> anyhow::Result<ExitCode> {
        let mut filter = self.filter.clone();
        let (show_resource, input) = match Opened::open(path).with_context(|| cannot_read(path))? {
            Opened::Native(trace) => {
                filter.resources = sprtrace::type_names(trace.catalog());
                (sprtrace::has_several_types(trace.catalog()), Input::new(path, *trace, &filter)?)
            }
            Opened::Foreign(file) => {
                let (input, listing) = crate::import(path, file, &filter)?;
                (listing.types.len() > 1, input)
            }
        };
        let (catalog, options) =
            (input.trace.catalog(), Options { show_resource, ..self.options.clone() });
        let Plot { figures: tree, resource_types: subjects, report, .. } =
            input.analyse(|trace, progress| {
                Source { trace, filter: &filter, every_subject: true, progress }.call_tree(options)
            })?;
        for warning in report.warnings.iter().chain(&input.warnings) {
            output::say(render::warning::describe(warning, catalog));
        }
        let name = |node: usize| match &tree.nodes[node].label {
            Label::Call(name) => text::escape(&name.whole()),
            Label::Hidden(count) => format!("{count} hidden"),
        };
        for (from, to) in tree.edges.iter().map(|&(from, to)| (name(from), name(to))) {
            if self
                .listed_nodes
                .iter()
                .any(|start| from.starts_with(start) || to.starts_with(start))
            {
                output::say(format_args!("{from} -> {to}"));
            }
        }
        if self.verbose {
            output::say(format_args!(
                "{} allocations, {} nodes shown",
                tree.total.count,
                tree.nodes.len()
            ));
        }
        let title = [
            render::calltree::describe(&tree, render::filter::unreleased(&Default::default()))
                .join("; "),
            chart::caption(catalog, &report),
        ];
        input.output(dot)?.write(|out| render::calltree::write_dot(out, &tree, &title))?;
        if let Some(picture) = picture {
            ensure!(
                tree.nodes.len() <= MAX_DRAWN_NODES,
                "{} has too many nodes to draw; raise the limit",
                dot.display()
            );
            let mut sheet = Sheet::new(Sheet::SIZE);
            if !tree.nodes.is_empty() {
                render::calltree::draw(&mut sheet, &tree, &chart::names(&subjects));
            }
            input.output(picture)?.write(|out| sheet.scene.write(out, Format::Svg, 1.0))?;
        }
        Ok(input.status())
    }
}
