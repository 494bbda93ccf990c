//! The leak gate: whether each process of a scanned trace kept within limits.

mod constructors;
mod excuses;
mod limit;
mod lines;
mod lost;
mod rules;
mod runners;
mod suspects;

use std::cmp::Reverse;
use std::collections::BTreeSet;

use foldhash::HashSet;
use naming::Grouping;
use resource::{Gap, Resource, Rule};
pub use suppressions::Suppression;
pub use suppressions::baseline::{BASELINE_HEADER, KnownLeak};
use trace::{Catalog, End, Ending, ImageId, Obstacle, Trace};

pub use self::excuses::Uses;
pub use self::limit::{Limit, Stage};
pub use self::lines::LeakingLine;
use self::lines::leaking_lines;
pub use self::rules::Rules;
use self::rules::{is_death_test, is_named};
use self::suspects::Suspects;
use crate::filter::selects;
use crate::groups::{Group, Grouper, Pooled, size_first};
use crate::report::{ImageFigures, Report, Warning, sites_of};
use crate::sites::SiteFigures;
use crate::{Filter, SiteNames, Weight};

/// A limit that a process went over.
#[derive(Debug)]
pub struct Excess {
    pub image: ImageId,
    pub resource: Resource,
    pub limit: Limit,
    pub figure: u64,
}

/// Why a pass would mean nothing.
#[derive(Debug)]
pub enum Doubt {
    /// The trace is not whole.
    Trace(Warning),
    /// No program has this name.
    NoProgram(String),
    /// No process counts the resource of this limit.
    NotCounted(Limit),
    /// An image ended, or its tracing did, without a scan.
    NoExit(ImageId),
    /// Its scan failed.
    Obstacle(ImageId, Obstacle),
    /// The suppressions that its program carries cannot be read.
    Suppressions(ImageId, suppressions::Fault),
}

impl Doubt {
    /// Whether a leak of this image may have gone unseen for it.
    pub fn concerns(&self, image: ImageId) -> bool {
        match *self {
            Self::Trace(Warning::Gap(id, _) | Warning::Lost(id, _))
            | Self::NoExit(id)
            | Self::Obstacle(id, _)
            | Self::Suppressions(id, _) => id == image,
            Self::Trace(Warning::Ending(_)) => true,
            Self::Trace(_) | Self::NoProgram(_) | Self::NotCounted(_) => false,
        }
    }
}

/// What the gate says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outcome {
    /// Everything was checked, and is within the limits.
    Passed,
    /// A limit was exceeded.
    Failed,
    /// None was seen to be, but not everything could be checked.
    Unchecked,
}

/// The result of the gate.
#[derive(Debug)]
pub struct Check {
    /// The chosen images, and only the sites behind an excess, the worst first.
    pub report: Report,
    /// For each of those sites, what of it counts.
    pub stages: Vec<Stage>,
    /// The limits that were exceeded.
    pub excesses: Vec<Excess>,
    /// What could not be checked.
    pub doubts: Vec<Doubt>,
    /// How many images were scanned.
    pub scanned: usize,
    /// The images that were not, and need not be: death tests, or by [`Rules::allow_killed`].
    pub excused: Vec<ImageId>,
    pub uses: Uses,
    /// The [sequence numbers](crate::Block::sequence) of the lost blocks that those cover.
    pub covered: HashSet<u64>,
    /// The lines that leak and are not suppressed, whatever the limits and the baseline.
    pub found: Vec<LeakingLine>,
    /// Those that are not in the baseline either, and are behind an excess.
    pub blamed: Vec<LeakingLine>,
}

/// One line behind an excess.
pub struct Finding<'a> {
    pub stage: Stage,
    pub pooled: Pooled<'a>,
    /// The tests that are on its stacks.
    pub tests: BTreeSet<String>,
}

impl Stage {
    /// What a site has at this stage.
    pub fn of(self, site: &SiteFigures) -> Weight {
        match self {
            Self::Lost => site.scanned.lost,
            Self::Live => site.live,
            Self::Peak => site.peak,
        }
    }

    fn worst_first(self, figures: &SiteFigures) -> impl Ord + use<> {
        let is_consequence = self == Self::Lost && figures.scanned.is_consequence();
        (self as u8, is_consequence, Reverse(size_first(self.of(figures))))
    }
}

impl Check {
    /// Reads a trace. `progress` is as for [`Trace::read`].
    pub fn new(
        trace: &Trace,
        rules: &Rules,
        names: &SiteNames,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self, trace::Error> {
        let catalog = trace.catalog();
        let (Report { mut images, sites, warnings, .. }, mut lost) = if rules.needs_events(catalog)
        {
            // A filter on sizes leaves out what is inherited.
            let filter = Filter { size: Some(0..=u64::MAX), ..Filter::default() };
            let (report, lost, replayed) =
                Report::along(trace, &filter, lost::Collector::default(), progress)?;
            (report, lost.finish(&replayed))
        } else {
            (Report::without_events(trace), Default::default())
        };
        let is_chosen = |image| {
            let image = catalog.image(image);
            rules.only.is_empty() || rules.only.iter().any(|name| is_named(image, name))
        };
        images.retain(|figures| is_chosen(figures.image));
        let mut limits = rules.limits.clone();
        if limits.iter().all(|limit| limit.stage != Stage::Lost) {
            limits.insert(0, Limit::nothing_lost());
        }
        let mut check = Self {
            report: Report::default(),
            stages: Vec::new(),
            excesses: Vec::new(),
            doubts: Vec::new(),
            scanned: 0,
            excused: Vec::new(),
            uses: Uses::default(),
            covered: HashSet::default(),
            found: Vec::new(),
            blamed: Vec::new(),
        };
        for warning in warnings {
            match warning {
                Warning::Gap(image, _)
                | Warning::Lost(image, _)
                | Warning::Superseded(image, ..)
                    if !is_chosen(image) => {}
                Warning::NoMatch | Warning::NoEvents => {}
                Warning::Gap(_, Gap::Negative | Gap::BadSetting) | Warning::Superseded(..) => {
                    check.report.warnings.push(warning)
                }
                Warning::Missing(ref missing) if rules.excuses(missing) => {
                    check.report.warnings.push(warning)
                }
                Warning::Gap(..)
                | Warning::Lost(..)
                | Warning::Missing(_)
                | Warning::Ending(_)
                | Warning::NoProcess => check.doubts.push(Doubt::Trace(warning)),
                _ => check.report.warnings.push(warning),
            }
        }
        let is_absent =
            |name: &&String| !catalog.images().iter().any(|image| is_named(image, name));
        check.doubts.extend(rules.only.iter().filter(is_absent).cloned().map(Doubt::NoProgram));
        let is_uncounted = |limit: &&Limit| {
            !images.is_empty()
                && images.iter().all(|figures| limited(catalog, figures, limit).is_empty())
        };
        check.doubts.extend(limits.iter().filter(is_uncounted).cloned().map(Doubt::NotCounted));

        let (mut judged, mut suspects) = (Vec::new(), Vec::new());
        for figures in &images {
            let (id, image) = (figures.image, catalog.image(figures.image));
            let is_first = catalog.images()[0].start.pid == image.start.pid;
            match (image.scan.map(|scan| scan.obstacle), image.end) {
                (Some(None), _) => check.scanned += 1,
                (Some(Some(obstacle)), _) => check.doubts.push(Doubt::Obstacle(id, obstacle)),
                (None, Some((_, End::Exec))) => {}
                _ if !is_first && (rules.allow_killed || is_death_test(catalog, image, &sites)) => {
                    check.excused.push(id)
                }
                _ => check.doubts.push(Doubt::NoExit(id)),
            }
            // Where events are missing, a block may seem lost only because its release is.
            if image.lost == 0 && trace.ending() == Ending::Complete {
                let live = limits
                    .iter()
                    .filter(|limit| limit.stage == Stage::Live && image.scan.is_some());
                let live: Vec<_> =
                    live.flat_map(|limit| limited(catalog, figures, limit)).collect();
                let lost = lost.remove(&id).unwrap_or_default();
                suspects.push(Suspects::new(catalog, id, sites_of(&sites, id), &live, lost));
                judged.push(figures);
            }
        }
        let left = check.excuse(&mut suspects, rules, names);
        check.covered = suspects.iter().flat_map(Suspects::covered).collect();
        let mut blamed = Vec::new();
        for (figures, suspects) in judged.into_iter().zip(&suspects) {
            blamed.extend(check.apply(
                catalog,
                figures,
                sites_of(&sites, figures.image),
                suspects,
                &limits,
            ));
        }
        blamed.sort_by_key(|(stage, figures)| stage.worst_first(figures));
        let mut seen = BTreeSet::new();
        blamed.retain(|(_, figures)| seen.insert(figures.site));
        check.blamed =
            left.into_iter().filter(|line| line.sites().any(|it| seen.contains(&it))).collect();
        (check.stages, check.report.sites) = blamed.into_iter().unzip();
        check.report.images = images;
        Ok(check)
    }

    /// Applies the suppressions and the baseline, and gives the lines that are left.
    fn excuse(
        &mut self,
        suspects: &mut [Suspects],
        rules: &Rules,
        names: &SiteNames,
    ) -> Vec<LeakingLine> {
        let faults = excuses::suppress(suspects, rules, names, &mut self.uses);
        self.doubts
            .extend(faults.into_iter().map(|(image, fault)| Doubt::Suppressions(image, fault)));
        self.found = leaking_lines(suspects, names);
        let written: Vec<_> = self
            .found
            .iter()
            .filter(|_| rules.makes_baseline)
            .flat_map(LeakingLine::entries)
            .collect();
        let known: Vec<_> =
            rules.baseline.iter().map(|known| &known.leak).chain(&written).collect();
        excuses::accept(suspects, &self.found, &known, &mut self.uses);
        if known.is_empty() { self.found.clone() } else { leaking_lines(suspects, names) }
    }

    /// Holds one image to the limits, and gives the sites behind each that it exceeds.
    fn apply(
        &mut self,
        catalog: &Catalog,
        figures: &ImageFigures,
        sites: &[SiteFigures],
        suspects: &Suspects,
        limits: &[Limit],
    ) -> Vec<(Stage, SiteFigures)> {
        let mut blamed = Vec::new();
        // An `exec` or a fatal signal gives the image no chance to release what it holds.
        let has_exited = catalog.image(figures.image).scan.is_some();
        for limit in limits.iter().filter(|limit| has_exited || limit.stage == Stage::Peak) {
            for resource in limited(catalog, figures, limit) {
                let stage = limit.stage;
                let mut parts: Vec<_> = match stage {
                    Stage::Peak => sites.iter().filter(|it| it.peak.count > 0).cloned().collect(),
                    _ => suspects.at(stage).collect(),
                };
                parts.retain(|figures| figures.site.resource == resource);
                let figure = match stage {
                    Stage::Peak => limit.figure(figures.resources[&resource].peak()),
                    _ => parts
                        .iter()
                        .map(|it| limit.figure(stage.of(it)))
                        .fold(0, u64::saturating_add),
                };
                if figure > limit.max {
                    let (image, limit) = (figures.image, limit.clone());
                    self.excesses.push(Excess { image, resource, limit, figure });
                    blamed.extend(parts.into_iter().map(|figures| (stage, figures)));
                }
            }
        }
        blamed
    }

    /// The groups of the sites behind an excess, the worst first.
    fn groups(&self, grouper: Grouper) -> Vec<(Stage, Pooled<'_>, Group<'_>)> {
        let (mut pools, mut rest) = (Vec::new(), &self.report.sites[..]);
        for run in self.stages.chunk_by(|a, b| a == b) {
            let (stage, sites) = (run[0], rest.split_off(..run.len()).unwrap_or_default());
            let groups = grouper.groups(sites).into_iter();
            pools.extend(
                groups.map(|group| (stage, group.pooled(|site| size_first(stage.of(site))), group)),
            );
        }
        pools.sort_by_key(|(stage, pooled, _)| stage.worst_first(&pooled.total));
        pools
    }

    /// Their figures.
    pub fn pool(&self, grouper: Grouper) -> Vec<(Stage, Pooled<'_>)> {
        self.groups(grouper).into_iter().map(|(stage, pooled, _)| (stage, pooled)).collect()
    }

    /// The same by line, whatever the processes.
    pub fn findings(&self, names: &SiteNames) -> Vec<Finding<'_>> {
        let groups = self.groups(Grouper { names, grouping: Grouping::Line, across_images: true });
        let tests = |group: &Group| {
            group.sites().filter_map(|site| runners::test_of(names, site)).collect()
        };
        groups
            .into_iter()
            .map(|(stage, pooled, group)| Finding { stage, pooled, tests: tests(&group) })
            .collect()
    }

    /// What the gate says.
    pub fn outcome(&self) -> Outcome {
        match (self.excesses.is_empty(), self.doubts.is_empty()) {
            (false, _) => Outcome::Failed,
            (true, false) => Outcome::Unchecked,
            (true, true) => Outcome::Passed,
        }
    }
}

/// The resources of an image to which a limit applies.
fn limited(catalog: &Catalog, figures: &ImageFigures, limit: &Limit) -> Vec<Resource> {
    let image = catalog.image(figures.image);
    let applies = |&resource: &Resource| {
        let shape = image.shape(resource);
        selects(&limit.resource, catalog, image, resource)
            && shape.rule != Rule::Flow
            && (shape.sized || !limit.is_size())
    };
    figures.resources.keys().copied().filter(applies).collect()
}
