//! The figures for each kind of picture.

use naming::Naming;
use trace::Trace;

use crate::calltree::{self, CallTree, Calls};
use crate::flame::{self, Flame};
use crate::report::Report;
use crate::resource_type::{ResourceType, ResourceTypes};
use crate::sizes::{Distribution, Sizes};
use crate::timeline::{Ends, Groups, Split, Timeline, Times};
use crate::{Filter, Fold, Replayed, replay};

/// A trace, and which part of it to draw.
pub struct Source<'a> {
    pub trace: &'a Trace,
    /// Its selected part.
    pub filter: &'a Filter,
    /// Takes every selected resource that was acquired, not only the first.
    pub every_subject: bool,
    /// As for [`Trace::read`], in each pass.
    pub progress: &'a mut dyn FnMut(u64),
}

/// Figures, with the report of the same pass.
pub struct Plot<T> {
    pub figures: T,
    /// The report, which has the warnings.
    pub report: Report,
    /// What the figures are about.
    pub resource_types: Vec<ResourceType>,
    /// What else was acquired.
    pub left_out: Vec<ResourceType>,
}

type Outcome<T> = Result<Plot<T>, trace::Error>;

impl<'a> Source<'a> {
    fn run<F: Fold, T>(
        self,
        fold: F,
        finish: impl FnOnce(F, &[ResourceType], &Report, &Replayed) -> T,
    ) -> Outcome<T> {
        let (report, fold, replayed) = Report::along(self.trace, self.filter, fold, self.progress)?;
        let mut resource_types = ResourceTypes::new(self.trace.catalog()).acquired(&replayed);
        let drawn = if self.every_subject { usize::MAX } else { 1 };
        let left_out = resource_types.split_off(resource_types.len().min(drawn));
        Ok(Plot {
            figures: finish(fold, &resource_types, &report, &replayed),
            report,
            resource_types,
            left_out,
        })
    }

    fn times<'b>(
        &mut self,
        slice: u64,
        split: Option<(Split, &'b Naming)>,
    ) -> Result<Times<'b>, trace::Error>
    where
        'a: 'b,
    {
        let catalog = self.trace.catalog();
        let mut groups = split.map(|(split, naming)| Groups::new(catalog, split, naming));
        if let Some(groups) = &mut groups {
            replay(self.trace, self.filter, groups, self.progress)?;
        }
        let ends = Ends::new(self.trace, self.filter, self.progress)?;
        Ok(Times::new(catalog, self.filter, &ends, slice, groups))
    }

    /// The length of a slice that gives `number` of them, or the trace's time step if that is longer.
    pub fn slice(&self, number: u64) -> u64 {
        let step = u64::from(self.trace.header().time_step).max(1);
        Times::duration(self.trace.catalog(), self.filter)
            .div_ceil(number)
            .div_ceil(step)
            .saturating_mul(step)
    }

    /// The history in slices of `slice` nanoseconds. A split takes a second pass.
    pub fn timeline(mut self, slice: u64, split: Option<(Split, &Naming)>) -> Outcome<Timeline> {
        let times = self.times(slice, split)?;
        self.run(times, |times, chosen, _, _| times.finish(chosen))
    }

    /// The sizes and lifetimes.
    pub fn sizes(self) -> Outcome<Vec<Distribution>> {
        let sizes = Sizes::new(self.trace.catalog());
        self.run(sizes, |sizes, chosen, _, _| sizes.finish(chosen))
    }

    pub fn call_tree(self, options: calltree::Options) -> Outcome<CallTree> {
        let catalog = self.trace.catalog();
        let resource_types = ResourceTypes::new(catalog);
        self.run(Calls::new(options), |calls, chosen, _, replayed| {
            calls.finish(catalog, replayed, |site| {
                resource_types.is_among(site.image, site.resource, chosen)
            })
        })
    }

    /// The flame graph, without the frames that are too narrow to see.
    pub fn flame(self, measure: flame::Measure, naming: &Naming) -> Outcome<Flame> {
        let names = crate::SiteNames::new(self.trace.catalog(), naming);
        let resource_types = ResourceTypes::new(names.catalog);
        self.run((), |(), chosen, report, _| {
            let sites = report.sites.iter().filter(|figures| {
                resource_types.is_among(figures.site.image, figures.site.resource, chosen)
            });
            let mut flame = Flame::new(&names, &sites.collect::<Vec<_>>(), measure);
            flame.prune(0.001, 6000);
            flame
        })
    }
}
