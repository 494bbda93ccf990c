//! Writing a trace's sites in the format of another tool.

use std::path::Path;

use analysis::Filter;
use analysis::flame::{Flame, Measure};
use analysis::history::History;
use analysis::report::Report;
use analysis::resource_type::ResourceTypes;
use anyhow::Context;
use frontend::output;
use naming::Naming;
use render::export::{csv, folded, massif, pprof};
use render::warning;

use crate::Input;

#[derive(Clone, Copy)]
pub enum Format {
    Pprof,
    Folded(Measure),
    Massif,
    Csv,
}

/// Writes the part of a trace that `filter` selects to `path`. CSV has every resource. The others
/// have those that the filter names, or else the first that was acquired.
pub fn write(format: Format, path: &Path, input: &Input, filter: &Filter) -> anyhow::Result<()> {
    input.require_events(match format {
        Format::Massif => Some("Massif's format"),
        Format::Folded(Measure::Peak) => Some("--by peak"),
        _ => None,
    })?;
    let (out, catalog) = (input.output(path)?, input.trace.catalog());
    let (report, (), replayed) =
        input.analyse(|trace, progress| Report::along(trace, filter, (), progress))?;
    for warning in report.warnings.iter().chain(&input.warnings) {
        output::say(warning::describe(warning, catalog));
    }

    let resource_types = ResourceTypes::new(catalog);
    let mut chosen = resource_types.acquired(&replayed);
    if filter.resources.is_empty() {
        chosen.truncate(1);
    }
    let sites = report
        .sites
        .iter()
        .filter(|row| resource_types.is_among(row.site.image, row.site.resource, &chosen));
    let sites: Vec<_> = sites.collect();
    match format {
        Format::Pprof => out.write(|out| pprof::write(out, &input.trace, &sites)),
        Format::Csv => {
            out.write(|out| csv::write(out, catalog, &report.sites, &Naming::from_env()))
        }
        Format::Folded(measure) => {
            let flame = Flame::new(
                &analysis::SiteNames::new(catalog, &Naming::from_env()),
                &sites,
                measure,
            );
            if flame.is_estimate {
                output::say(warning::ESTIMATES);
            }
            if flame.total == 0 && !sites.is_empty() {
                output::say(format_args!(
                    "no stack has a figure for --by {}",
                    flame.measure.name()
                ));
            }
            out.write(|out| folded::write(out, &flame))
        }
        Format::Massif => {
            let history = input
                .analyse(|trace, progress| History::new(trace, filter, &report, &sites, progress))?
                .context("nothing was ever held, and Massif's format cannot say so")?;
            if sites
                .iter()
                .any(|row| (row.site.image, row.site.resource) != (history.image, history.resource))
            {
                let image = catalog.image(history.image);
                output::say(format_args!(
                    "Massif's format holds one resource of one process: this is {} of {}, which has \
                     the highest peak; -r and -p choose another",
                    text::escape(&image.resource_name(history.resource)),
                    image.title()
                ));
            }
            out.write(|out| massif::write(out, catalog, &history))
        }
    }
}
