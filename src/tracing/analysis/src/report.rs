//! What was never released, what made the peak and what churns.

use std::cmp::Reverse;
use std::collections::BTreeMap;

use resource::{Arg, Gap, Resource};
use trace::{Catalog, Ending, FrameId, Image, ImageId, Library, Missing, StackId, Trace};

use crate::sites::{Scanned, SiteFigures, Sites};
use crate::{Argument, ArgumentValue, Filter, Fold, Replayed, Totals, replay};

/// The figures of a trace.
#[derive(Debug, Default)]
pub struct Report {
    /// What selected its part of the trace.
    pub filter: Filter,
    /// The selected images, in the order in which they began.
    pub images: Vec<ImageFigures>,
    /// Every site of a selected acquisition, by image and resource, with the most live first.
    pub sites: Vec<SiteFigures>,
    /// What a reader should know.
    pub warnings: Vec<Warning>,
}

#[derive(Debug)]
pub struct ImageFigures {
    pub image: ImageId,
    /// Each selected resource that it could have used.
    pub resources: BTreeMap<Resource, Totals>,
    /// What its scan found.
    pub scanned: Scanned,
}

/// A reason to take figures with care, or why there are none.
#[derive(Debug)]
pub enum Warning {
    /// The trace does not end as it should.
    Ending(Ending),
    /// The agent could not count everything in an image.
    Gap(ImageId, Gap),
    /// This many events of an image are missing.
    Lost(ImageId, u64),
    /// Whole images are missing.
    Missing(Missing),
    /// This many ids of a resource were acquired again with no release between.
    Superseded(ImageId, Resource, u64),
    /// A library's frames have no names.
    Unnamed(Library, symbols::Error),
    /// The trace has no process: none could be recorded.
    NoProcess,
    /// The trace has no events.
    NoEvents,
    /// The filter selects none of them.
    NoMatch,
    /// No selected acquisition has a stack.
    NoStacks,
    /// Lost blocks were asked for, and no selected image was scanned.
    NoScan,
    /// An image of a snapshot was at a level that keeps no sites.
    NoSites(ImageId),
    /// Its table of sites had been full.
    FullTable(ImageId),
}

impl Report {
    /// Reads a trace. `progress` is as for [`Trace::read`].
    pub fn new(
        trace: &Trace,
        filter: &Filter,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self, trace::Error> {
        Self::along(trace, filter, (), progress).map(|(report, ..)| report)
    }

    /// As [`Self::new`], with another fold in the same pass.
    pub fn along<F: Fold>(
        trace: &Trace,
        filter: &Filter,
        fold: F,
        progress: &mut dyn FnMut(u64),
    ) -> Result<(Self, F, Replayed), trace::Error> {
        let mut folds = (Sites::default(), fold);
        let replayed = replay(trace, filter, &mut folds, progress)?;
        let (sites, fold) = folds;
        Ok((Self::of(trace, filter, sites.finish(&replayed), &replayed), fold, replayed))
    }

    /// The images and their warnings alone, with no site and every figure zero. It reads no event.
    pub(crate) fn without_events(trace: &Trace) -> Self {
        Self::of(trace, &Filter::default(), Vec::new(), &Replayed::default())
    }

    fn of(
        trace: &Trace,
        filter: &Filter,
        mut sites: Vec<SiteFigures>,
        replayed: &Replayed,
    ) -> Self {
        let catalog = trace.catalog();
        let threads = sites.iter_mut().filter(|figures| figures.site.resource == Resource::THREAD);
        threads.flat_map(|figures| &mut figures.example).for_each(|arg| name_start(catalog, arg));
        sites.sort_by_key(|figures| {
            (
                figures.site.image,
                figures.site.resource,
                Reverse((figures.live.requested, figures.live.count)),
            )
        });

        let selected =
            catalog.images().iter().zip(0..).filter(|(image, _)| filter.has_image(image));
        let images = selected.map(|(image, id)| {
            let resources = Resource::all().filter_map(|resource| {
                let is_idle =
                    could_use(image, resource) && filter.has_resource(catalog, image, resource);
                let idle = is_idle.then(|| Totals::at_start(image, resource, filter));
                Some((resource, replayed.totals.get(&(ImageId(id), resource)).copied().or(idle)?))
            });
            let scanned = Scanned::of(sites_of(&sites, ImageId(id)));
            ImageFigures { image: ImageId(id), resources: resources.collect(), scanned }
        });
        let mut report =
            Self { filter: filter.clone(), images: images.collect(), sites, warnings: Vec::new() };
        report.warnings = report.find_warnings(trace, filter);
        report
    }

    fn find_warnings(&self, trace: &Trace, filter: &Filter) -> Vec<Warning> {
        let mut warnings = Vec::new();
        if trace.ending() != Ending::Complete {
            warnings.push(Warning::Ending(trace.ending()));
        }
        warnings.extend(trace.catalog().missing().iter().cloned().map(Warning::Missing));
        for &ImageFigures { image, ref resources, .. } in &self.images {
            let Image { lost, gaps, ref moment, .. } = *trace.catalog().image(image);
            if let Some(moment) = moment {
                warnings.extend((moment.sample_bytes == 0).then_some(Warning::NoSites(image)));
                warnings.extend((moment.overflows > 0).then_some(Warning::FullTable(image)));
            }
            warnings.extend(gaps.iter().map(|gap| Warning::Gap(image, gap)));
            warnings.extend((lost > 0).then_some(Warning::Lost(image, lost)));
            let superseded = resources.iter().filter(|(_, totals)| totals.superseded > 0);
            warnings.extend(superseded.map(|(&resource, totals)| {
                Warning::Superseded(image, resource, totals.superseded)
            }));
        }
        let mut counts = self
            .images
            .iter()
            .flat_map(|image| image.resources.values())
            .map(|totals| totals.counts);
        let is_idle = counts.all(|counts| {
            counts.alloc.count | counts.free.count | counts.fails | counts.refs | counts.unrefs == 0
        });
        if trace.catalog().images().is_empty() {
            warnings.push(Warning::NoProcess);
        } else if trace.catalog().is_snapshot() {
            let is_missed = self.sites.is_empty() && *filter != Filter::default();
            warnings.extend(is_missed.then_some(Warning::NoMatch));
        } else if trace.catalog().events() == 0 {
            warnings.push(Warning::NoEvents);
        } else if is_idle && *filter != Filter::default() {
            warnings.push(Warning::NoMatch);
        } else if !self.sites.is_empty()
            && self.sites.iter().all(|figures| figures.site.stack == StackId::NONE)
        {
            warnings.push(Warning::NoStacks);
        }
        warnings
    }

    /// Whether the figures rest on every event that there was.
    pub fn is_complete(&self) -> bool {
        !self.warnings.iter().any(|warning| {
            matches!(
                warning,
                Warning::Ending(_)
                    | Warning::Gap(..)
                    | Warning::Lost(..)
                    | Warning::Missing(_)
                    | Warning::NoProcess
            )
        })
    }
}

/// Replaces the frame of a thread's start function by the function's name.
pub(crate) fn name_start(catalog: &Catalog, arg: &mut Argument) {
    if let ArgumentValue::Int(frame) = arg.value
        && arg.name == trace::START_FRAME.as_bytes()
        && (0..catalog.frame_count() as i64).contains(&frame)
        && let Some(call) = catalog.calls(FrameId(frame as u32)).last()
    {
        *arg = Argument { name: Arg::START.into(), value: ArgumentValue::Text(call.function()) };
    }
}

/// The sites of one image, from those of a report.
pub(crate) fn sites_of(sites: &[SiteFigures], image: ImageId) -> &[SiteFigures] {
    let rest = &sites[sites.partition_point(|figures| figures.site.image < image)..];
    &rest[..rest.partition_point(|figures| figures.site.image == image)]
}

fn could_use(image: &Image, resource: Resource) -> bool {
    image.start.counts(resource) && image.moment.is_none()
        || image.resources.contains_key(&resource)
        || image.inherited(resource).count > 0
}
