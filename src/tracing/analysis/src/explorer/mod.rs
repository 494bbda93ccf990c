//! The figures of the explorer, bounded however large a trace is.
//!
//! The page filters and sums [`Cell`]s. What does not fit is summed under its line, its process or
//! "other", so the totals stay exact. A stack or a thread that has lost a block always fits.

mod cells;
mod comparison;
mod excerpts;
mod owners;
mod pooling;
mod stacks;

use std::collections::BTreeMap;

use foldhash::{HashMap, HashSet};
use resource::Resource;
use trace::{ImageId, Note};

pub use self::cells::{Cell, Example, Resolution};
use self::cells::{Cells, Filled, Origin, Peak};
pub use self::comparison::Comparison;
pub use self::excerpts::Excerpt;
use self::owners::Census;
pub use self::owners::Owner;
use self::pooling::Pooling;
pub use self::stacks::{Call, Stacks};
use crate::plot::Source;
use crate::report::{self, Report};
use crate::resource_type::{ResourceType, ResourceTypes};
use crate::sites::SiteFigures;
use crate::timeline::{Ends, Timeline, Times};
use crate::{Fold, Interner, Replayed, SiteNames, Step, Weight, replay};

/// A resource that the page has.
pub struct Subject {
    pub resource_type: ResourceType,
    /// Whether its figures come from samples.
    pub is_estimate: bool,
    /// All that is live at the end, also what has no site, as the exact totals have it.
    pub live: Weight,
    /// The most that was live in each slice, with what was inherited. A snapshot has none.
    pub highest: Vec<u64>,
}

/// The highest resident size in each slice that has a reading.
pub type Resident = BTreeMap<u8, u64>;

pub struct Explorer<'a> {
    pub subjects: Vec<Subject>,
    pub stacks: Stacks<'a>,
    pub owners: Vec<Owner>,
    pub cells: Vec<(Cell, Weight)>,
    pub examples: Vec<Example>,
    pub resolution: Resolution,
    /// Of all processes together, and of each by its pid.
    pub resident: (Resident, BTreeMap<u32, Resident>),
    /// By path, if it was asked for.
    pub source: Option<BTreeMap<&'a [u8], Excerpt>>,
}

/// The greater of a part's shares of the count and of the bytes.
fn share(part: Weight, whole: Weight) -> f64 {
    let share = |part: u64, whole: u64| part as f64 / whole.max(1) as f64;
    share(part.count, whole.count).max(share(part.requested, whole.requested))
}

/// The fold that keeps each reading of a resident size.
#[derive(Default)]
struct Readings(Vec<(ImageId, u64, u64)>);

impl Fold for Readings {
    #[inline(always)]
    fn step(&mut self, _step: &Step) {}

    fn note(&mut self, image: ImageId, time: u64, note: &Note) {
        if let Note::Resident(bytes) = *note {
            self.0.push((image, time, bytes));
        }
    }
}

impl<'a> Explorer<'a> {
    /// Reads a trace two or three times, and gives its report too. `covered` has the sequence numbers
    /// of the blocks that are not to count as lost.
    pub fn new(
        Source { trace, filter, progress, .. }: Source,
        names: &'a SiteNames<'a>,
        covered: &HashSet<u64>,
        with_source: bool,
    ) -> Result<(Report, Self), trace::Error> {
        let (catalog, types) = (names.catalog, ResourceTypes::new(names.catalog));
        let (report, census, replayed) = Report::along(trace, filter, Census::default(), progress)?;
        let (mut stacks, pooling, numbers) = Stacks::new(&weigh(&report, names, &types));
        let ends = Ends::new(trace, filter, progress)?;
        let (origins, peaks) = origins(&report, &replayed, &numbers, &types, &ends);
        let images = report.images.iter().map(|it| it.image).filter(|_| catalog.is_snapshot());
        let owners = census.finish(&images.collect::<Vec<_>>());
        let step = u64::from(trace.header().time_step).max(1);
        let resolution = Resolution::new(Times::duration(catalog, filter), step);
        let filled = Filled::default();
        let mut sums =
            Cells { origins, peaks, stacks: pooling, owners, resolution, covered, filled };

        let chosen = types.acquired(&replayed);
        let times = Times::new(catalog, filter, &ends, resolution.slice, None);
        let mut history = (times, Readings::default());
        if catalog.is_snapshot() {
            replay(trace, filter, &mut sums, progress)?;
        } else {
            let mut folds = (sums, history);
            replay(trace, filter, &mut folds, progress)?;
            (sums, history) = folds;
        }
        let (timeline, readings) = (history.0.finish(&chosen), history.1.0);
        let (cells, mut examples) = sums.finish();
        let threads =
            examples.iter_mut().filter(|it| it.cell.resource as usize == Resource::THREAD.index());
        threads.flat_map(|it| &mut it.args).for_each(|arg| report::name_start(catalog, arg));
        let Cells { resolution, owners: owners::Owners { all: mut owners, pooling, .. }, .. } =
            sums;
        stacks.truncate(sums.stacks.kept);
        owners.truncate(pooling.kept);

        let mut resident = (Resident::new(), BTreeMap::<_, Resident>::new());
        let note = |resident: &mut Resident, time, bytes: u64| {
            let highest = resident.entry(resolution.at(time)).or_default();
            *highest = bytes.max(*highest);
        };
        timeline.resident.iter().for_each(|&(time, bytes)| note(&mut resident.0, time, bytes));
        for (image, time, bytes) in readings {
            note(resident.1.entry(catalog.image(image).start.pid).or_default(), time, bytes);
        }
        let subjects = subjects(timeline, resolution, &report, names, &types);
        let source = with_source.then(|| excerpts::read(&stacks, catalog.started()));
        Ok((
            report,
            Self { subjects, stacks, owners, cells, examples, resolution, resident, source },
        ))
    }
}

/// A site matters by its greatest share of any figure of its resource.
fn weigh<'a>(
    report: &Report,
    names: &'a SiteNames<'a>,
    types: &ResourceTypes,
) -> Vec<stacks::Weighed<'a>> {
    let figures = |it: &SiteFigures| {
        [it.live, it.peak, it.alloc, Weight { count: it.temporary, ..Weight::default() }]
    };
    let index = |it: &SiteFigures| types.index(it.site.image, it.site.resource);
    let mut totals = vec![[Weight::default(); 4]; types.count()];
    for site in &report.sites {
        totals[index(site)].iter_mut().zip(figures(site)).for_each(|(sum, part)| *sum += part);
    }
    let weighed = report.sites.iter().map(|site| {
        let shares = figures(site).into_iter().zip(totals[index(site)]).map(|it| share(it.0, it.1));
        let is_lost = site.scanned.lost.count > 0;
        (names, site.site, if is_lost { Pooling::REQUIRED } else { shares.fold(0.0, f64::max) })
    });
    weighed.collect()
}

/// `stacks` has the number of each site of the report.
fn origins(
    report: &Report,
    replayed: &Replayed,
    stacks: &[u32],
    types: &ResourceTypes,
    ends: &Ends,
) -> (Vec<Origin>, Vec<Peak>) {
    let stacks: HashMap<_, _> = report.sites.iter().map(|it| it.site).zip(stacks).collect();
    let mut books = Interner::default();
    let origins = replayed.sites.iter().map(|site| Origin {
        image: site.image,
        resource: types.index(site.image, site.resource) as u32,
        stack: *stacks[site],
        peak: books.insert_full((site.image, site.resource)).0,
        end: ends.of(site.image),
    });
    let origins = origins.collect();
    let peak = |book| Peak { count: replayed.totals[book].peaks, reached: None };
    (origins, books.iter().map(peak).collect())
}

fn subjects(
    timeline: Timeline,
    resolution: Resolution,
    report: &Report,
    names: &SiteNames,
    types: &ResourceTypes,
) -> Vec<Subject> {
    let sites = report.sites.iter().map(|it| it.site).filter(|it| it.is_estimated(names.catalog));
    let estimated: HashSet<_> = sites.map(|it| types.index(it.image, it.resource)).collect();
    let mut live = vec![Weight::default(); types.count()];
    for figures in &report.images {
        for (&resource, totals) in &figures.resources {
            live[types.index(figures.image, resource)] += totals.live();
        }
    }
    let merged = (resolution.slice / timeline.slice).max(1) as usize;
    let subjects = timeline.tracks.into_iter().map(|(resource_type, track)| {
        let highest = track.slices.chunks(merged).filter_map(|slices| {
            slices.iter().map(|slice| slice.highest.live.lead(resource_type.shape)).max()
        });
        let (highest, is_estimate) = (highest.collect(), estimated.contains(&resource_type.index));
        Subject { live: live[resource_type.index], resource_type, is_estimate, highest }
    });
    subjects.collect()
}
