//! The figures of the HTML report, bounded however many sites a trace has.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use naming::Naming;

use crate::flame::{Flame, Measure};
use crate::plot::{Plot, Source};
use crate::resource_type::{ResourceType, ResourceTypes};
use crate::sizes::Distribution;
use crate::timeline::Timeline;

/// How many sites are kept of each subject for each figure.
const TOP: usize = 500;

/// A place in [`Report::sites`](crate::report::Report::sites).
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct SiteRow(pub usize);

/// The stacks of one subject.
pub struct Part {
    pub resource_type: ResourceType,
    /// A flame graph for each measure.
    pub flames: [Flame; 4],
    /// The sites that lead by any figure.
    pub sites: BTreeSet<SiteRow>,
    /// How many others there are.
    pub more_sites: usize,
}

/// Everything on the page. Its lists have a member for each subject.
pub struct Overview {
    /// A snapshot has none.
    pub charts: Option<(Timeline, Vec<Distribution>)>,
    pub parts: Vec<Part>,
}

impl Overview {
    /// Reads a trace twice.
    pub fn new(source: Source, naming: &Naming) -> Result<Plot<Self>, trace::Error> {
        let catalog = source.trace.catalog();
        let Plot { figures: charts, report, resource_types, left_out } = source.overview(naming)?;
        let (all, names) = (ResourceTypes::new(catalog), crate::SiteNames::new(catalog, naming));
        let parts = resource_types.iter().map(|resource_type| {
            let mut sites: Vec<_> = report.sites.iter().zip((0..).map(SiteRow)).collect();
            sites.retain(|(figures, _)| {
                all.index(figures.site.image, figures.site.resource) == resource_type.index
            });
            let figures: Vec<_> = sites.iter().map(|entry| entry.0).collect();
            let flames = Measure::ALL.map(|measure| {
                let mut flame = Flame::new(&names, &figures, measure);
                flame.prune(0.0, 8000);
                flame
            });
            let mut kept = BTreeSet::new();
            for column in 0..6 {
                sites.sort_by_key(|(figures, _)| {
                    let (live, alloc) = (figures.live, figures.alloc);
                    Reverse(
                        [
                            live.requested,
                            live.count,
                            figures.peak.requested,
                            alloc.requested,
                            alloc.count,
                            figures.temporary,
                        ][column],
                    )
                });
                kept.extend(sites.iter().take(TOP).map(|entry| entry.1));
            }
            Part {
                resource_type: resource_type.clone(),
                flames,
                more_sites: sites.len() - kept.len(),
                sites: kept,
            }
        });
        let figures = Self { charts, parts: parts.collect() };
        Ok(Plot { figures, report, resource_types, left_out })
    }
}
