//! What grew from one trace to the next.

mod lines;
mod noise;
mod paths;

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::hash::Hash;

use naming::Grouping;
use resource::{Resource, Rule};
use trace::Trace;

use self::lines::Lines;
use self::noise::Reading;
use self::paths::{Paths, offset};
use crate::flame::Measure;
use crate::report::Report;
use crate::{Argument, Block, Filter, Fold, Interner, Site, SiteId, SiteNames, Step, Weight};

/// The figures of one trace.
#[derive(Debug)]
pub struct Run {
    pub report: Report,
    /// What was never released, by resource and requested size.
    sizes: BTreeMap<(Vec<u8>, u64), Weight>,
}

#[derive(Default)]
struct Sizes(foldhash::HashMap<(SiteId, u64), Weight>);

impl Fold for Sizes {
    const READS_SNAPSHOTS: bool = true;

    #[inline(always)]
    fn step(&mut self, _step: &Step) {}

    fn unreleased(&mut self, _id: u64, block: &Block, _args: &[Argument]) {
        *self.0.entry((block.site, block.requested)).or_default() += block.weight();
    }
}

impl Run {
    /// Reads a trace. `progress` is as for [`Trace::read`].
    pub fn new(
        trace: &Trace,
        filter: &Filter,
        progress: &mut dyn FnMut(u64),
    ) -> Result<Self, trace::Error> {
        let (report, by_site, replayed) = Report::along(trace, filter, Sizes::default(), progress)?;
        let mut sizes = BTreeMap::new();
        for ((site, size), weight) in by_site.0 {
            let Site { image, resource, .. } = replayed.sites[site.index()];
            let image = trace.catalog().image(image);
            if image.shape(resource).sized {
                *sizes.entry((image.resource_name(resource), size)).or_default() += weight;
            }
        }
        Ok(Self { report, sizes })
    }
}

/// How a figure moves through the traces, the most suspect first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Trend {
    /// It gains about the same with each repeat, whose numbers were given.
    Proportional,
    /// Each trace has more than the one before, and the last a quarter more than the first.
    Growing,
    /// Each has more, by less than that.
    Creeping,
    /// The last has more than the first, but not every step is up.
    Uneven,
    /// The last has less than the first.
    Shrinking,
    /// Between snapshots, an estimate has moved by under two standard errors.
    Uncertain,
    /// The last has as much as the first.
    Steady,
}

impl Trend {
    /// Its name in reports.
    pub fn name(self) -> &'static str {
        ["proportional", "growing", "creeping", "uneven", "shrinking", "uncertain", "steady"]
            [self as usize]
    }

    fn of(figures: &[u64], repeats: &[u64]) -> Self {
        let (Some(&first), Some(&last)) = (figures.first(), figures.last()) else {
            return Self::Steady;
        };
        let slope = |figures: &[u64], repeats: &[u64]| {
            let rise = |list: &[u64]| list[list.len() - 1] as f64 - list[0] as f64;
            rise(figures) / rise(repeats)
        };
        let is_straight = || {
            let mut steps = figures.windows(2).zip(repeats.windows(2));
            steps.all(|step| (slope(step.0, step.1) / slope(figures, repeats) - 1.0).abs() <= 0.25)
        };
        match () {
            () if last == first => Self::Steady,
            () if last < first => Self::Shrinking,
            () if !figures.is_sorted_by(|a, b| a < b) => Self::Uneven,
            () if repeats.len() > 2 && is_straight() => Self::Proportional,
            () if last - first >= first / 4 => Self::Growing,
            () => Self::Creeping,
        }
    }
}

/// The figure of one site, size or resource in each trace.
#[derive(Clone, Debug, PartialEq)]
pub struct Series {
    /// The resource's name.
    pub resource: Vec<u8>,
    /// Whether it has a size.
    pub sized: bool,
    /// A figure for each trace.
    pub figures: Vec<Weight>,
    /// The more suspect of the trends of the count and of the requested bytes.
    pub trend: Trend,
    /// If the figures come from samples, the variance of the growth in bytes.
    pub variance: Option<f64>,
    /// Whether it is an allocator's own mappings, which only follow the heap.
    is_by_product: bool,
}

impl Series {
    fn new(resource: &[u8], sized: bool, traces: usize) -> Self {
        let figures = vec![Weight::default(); traces];
        Self {
            resource: resource.into(),
            sized,
            figures,
            trend: Trend::Steady,
            variance: None,
            is_by_product: false,
        }
    }

    /// One figure of the last trace, less that of the first.
    pub fn growth(&self, figure: fn(&Weight) -> u64) -> i64 {
        let [first, last] =
            [self.figures.first(), self.figures.last()].map(|weight| weight.map_or(0, figure));
        last.wrapping_sub(first).cast_signed()
    }

    fn judge(&mut self, repeats: &[u64], by: Measure) {
        let trend = |figure: fn(&Weight) -> u64| {
            Trend::of(&self.figures.iter().map(figure).collect::<Vec<_>>(), repeats)
        };
        let growth = self.growth(|weight| weight.requested) as f64;
        self.trend = match self.variance {
            None if by == Measure::Count => trend(|weight| weight.count),
            None => trend(|weight| weight.count).min(trend(|weight| weight.requested)),
            Some(variance) if growth != 0.0 && growth * growth < 4.0 * variance => Trend::Uncertain,
            Some(_) => trend(|weight| weight.requested),
        };
    }

    /// Between moments of one life, or two builds, a line that had much already is no less suspect for that.
    fn rank(&self, is_of_snapshots: bool, by: Measure) -> impl Ord + use<> {
        let bytes = self.growth(|weight| weight.requested).unsigned_abs();
        let count = self.growth(|weight| weight.count).unsigned_abs();
        let is_by_change = is_of_snapshots || by != Measure::Live;
        let trend = if is_by_change { self.trend.max(Trend::Uneven) } else { self.trend };
        let change = if by == Measure::Count { (count, bytes) } else { (bytes, count) };
        (trend, self.is_by_product, Reverse(change))
    }
}

/// The sites of all traces and images that have the same resource, function and calls, or else a
/// group of those.
#[derive(Debug)]
pub struct Matched {
    /// Their figures.
    pub series: Series,
    /// The last trace that has one of them, by its place.
    pub trace: usize,
    /// That one. In a group it is that of the stack which changed most.
    pub site: Site,
    /// How many stacks the group has.
    pub stacks: usize,
    /// The number of the line that names it, which is the same in every build.
    pub(crate) line: Option<usize>,
}

/// The comparison of some traces. Each list has the most suspect first.
#[derive(Debug)]
pub struct Diff {
    pub by: Measure,
    /// The repeats of the use case in each trace, if they are known.
    pub repeats: Vec<u64>,
    /// Whether the traces are snapshots. Their sizes are the granted ones, and have no list.
    pub is_of_snapshots: bool,
    /// By resource.
    pub totals: Vec<Series>,
    /// Every site that has a part in the figure in any trace.
    pub sites: Vec<Matched>,
    /// By requested size, for what is live.
    pub sizes: Vec<(u64, Series)>,
}

impl Diff {
    /// Compares runs. `repeats` is empty, or rises and has a number for each. Either all are snapshots,
    /// which are compared by what is live, or none.
    pub fn new(
        runs: &[(&SiteNames, &Run)],
        repeats: &[u64],
        grouping: Grouping,
        by: Measure,
    ) -> Self {
        let (mut lines, mut paths, mut keys) =
            (Lines::default(), Paths::default(), Interner::default());
        let (mut totals, mut sites, mut sizes) = (BTreeMap::new(), Vec::new(), BTreeMap::new());
        let is_of_snapshots = runs.iter().any(|(names, _)| names.catalog.is_snapshot());
        // For each sampled site and process, its first and last readings.
        let mut readings = BTreeMap::<_, [Reading; 2]>::new();
        let pids = |(names, _): &(&SiteNames, _)| {
            names.catalog.images().iter().map(|image| image.start.pid).collect::<BTreeSet<_>>()
        };
        let pids: Vec<_> = runs.iter().map(pids).collect();
        for (trace, &(names, run)) in runs.iter().enumerate() {
            let catalog = names.catalog;
            let lines = lines.number(
                catalog,
                run.report
                    .sites
                    .iter()
                    .map(|it| (it.site, it.alloc.requested / it.alloc.count.max(1))),
            );
            let stacks = paths.number_stacks(catalog, &lines);
            for figures in
                run.report.sites.iter().filter(|it| by.weight(it).count > 0 || is_of_snapshots)
            {
                let (site, image) = (figures.site, catalog.image(figures.site.image));
                let (name, shape) =
                    (image.resource_name(site.resource), image.shape(site.resource));
                let empty = || Series::new(&name, shape.sized, runs.len());
                let function = image.function_name(site.function);
                let place = keys
                    .insert_full((
                        name.clone(),
                        function,
                        stacks[site.stack.0 as usize],
                        offset(catalog, site.stack),
                    ))
                    .0;
                if place == sites.len() {
                    let is_by_product = site.resource == Resource::MAPPING_ANON
                        && names.calls(site.stack).is_by_allocator();
                    sites.push(Matched {
                        series: Series { is_by_product, ..empty() },
                        trace,
                        site,
                        stacks: 1,
                        line: matches!(grouping, Grouping::Line | Grouping::Stack)
                            .then(|| naming_line(names, site, &lines))
                            .flatten(),
                    });
                }
                let matched = &mut sites[place];
                (matched.trace, matched.site) = (trace, site);
                // What a worker inherited did not grow when it came, nor shrink when it went.
                let is_passing =
                    is_of_snapshots && !pids.iter().all(|it| it.contains(&image.start.pid));
                let is_inherited = is_passing && figures.alloc.count < figures.live.count;
                let live = if is_inherited { figures.alloc } else { by.weight(figures) };
                matched.series.figures[trace] += live;
                if !is_of_snapshots {
                    totals.entry(name.clone()).or_insert_with(empty).figures[trace] += live;
                } else if site.is_estimated(catalog) {
                    let both = readings.entry((place, image.start.pid)).or_default();
                    if let Some(end) = [0, runs.len() - 1].iter().position(|&end| end == trace) {
                        both[end].live += live;
                        both[end].alloc += figures.alloc;
                    }
                }
            }
            // A snapshot's totals are exact, which the sums of its sites are not.
            for figures in run.report.images.iter().filter(|_| is_of_snapshots) {
                let image = catalog.image(figures.image);
                for (&resource, held) in &figures.resources {
                    let (name, shape) = (image.resource_name(resource), image.shape(resource));
                    if held.live().count > 0 && shape.rule != Rule::Flow {
                        let empty = || Series::new(&name, shape.sized, runs.len());
                        totals.entry(name.clone()).or_insert_with(empty).figures[trace] +=
                            held.live();
                    }
                }
            }
            for (key, &weight) in run.sizes.iter().filter(|_| by == Measure::Live) {
                let empty = || (key.1, Series::new(&key.0, true, runs.len()));
                sizes.entry(key).or_insert_with(empty).1.figures[trace] = weight;
            }
        }
        let images = runs.iter().flat_map(|(names, _)| names.catalog.images());
        let mean = images.flat_map(|image| &image.moment).map(|it| it.sample_bytes).max();
        for ((place, _), [first, last]) in readings {
            let variance = noise::variance(first, last, mean.unwrap_or(0));
            *sites[place].series.variance.get_or_insert(0.0) += variance;
        }
        sites.retain(|matched| matched.series.figures.iter().any(|weight| weight.count > 0));
        if grouping != Grouping::Stack {
            sites = pool(sites, by, |matched| {
                let call = || runs[matched.trace].0.calls(matched.site.stack).line();
                matched.line.ok_or_else(|| grouping.portable_key(call()))
            });
        }
        let (totals, sizes) = (totals.into_values().collect(), sizes.into_values().collect());
        let mut diff = Self { by, repeats: repeats.into(), is_of_snapshots, totals, sites, sizes };
        rank(&mut diff.totals, repeats, is_of_snapshots, by, |series| series);
        rank(&mut diff.sites, repeats, is_of_snapshots, by, |matched| &mut matched.series);
        rank(&mut diff.sizes, repeats, is_of_snapshots, by, |size| &mut size.1);
        diff
    }

    /// The growth of a figure for each repeat, if their numbers are known.
    pub fn per_repeat(&self, series: &Series, figure: fn(&Weight) -> u64) -> Option<f64> {
        let repeats = self.repeats.last()? - self.repeats.first()?;
        Some(series.growth(figure) as f64 / repeats as f64)
    }
}

/// Its number, from those of each frame's calls.
fn naming_line(names: &SiteNames, site: Site, lines: &[Vec<usize>]) -> Option<usize> {
    let wanted = names.calls(site.stack).line().filter(|call| call.location.line > 0)?;
    let numbers = names.catalog.frames(site.stack).flat_map(|frame| &lines[frame.0 as usize]);
    let mut calls = names.catalog.source_stack(site.stack).zip(numbers);
    calls.find(|(call, _)| call.location == wanted.location).map(|(_, &number)| number)
}

fn pool<K: Hash + Eq>(
    mut sites: Vec<Matched>,
    by: Measure,
    key: impl Fn(&Matched) -> K,
) -> Vec<Matched> {
    sites.sort_by_cached_key(|matched| matched.series.rank(false, by));
    let (mut keys, mut groups) = (Interner::default(), Vec::<Matched>::new());
    for matched in sites {
        let (index, _) = keys.insert_full((matched.series.resource.clone(), key(&matched)));
        let Some(group) = groups.get_mut(index) else {
            groups.push(matched);
            continue;
        };
        group.stacks += 1;
        group.series.variance =
            group.series.variance.zip(matched.series.variance).map(|(a, b)| a + b);
        group
            .series
            .figures
            .iter_mut()
            .zip(matched.series.figures)
            .for_each(|(sum, part)| *sum += part);
    }
    groups
}

fn rank<T>(
    list: &mut Vec<T>,
    repeats: &[u64],
    is_of_snapshots: bool,
    by: Measure,
    series: fn(&mut T) -> &mut Series,
) {
    let ranked = list.drain(..).map(|mut item| {
        series(&mut item).judge(repeats, by);
        (series(&mut item).rank(is_of_snapshots, by), item)
    });
    let mut ranked: Vec<_> = ranked.collect();
    ranked.sort_by(|a, b| a.0.cmp(&b.0));
    list.extend(ranked.into_iter().map(|item| item.1));
}

#[cfg(test)]
mod tests {
    use super::Trend;

    #[test]
    fn trends_tell_a_leak_from_a_cache() {
        for (figures, repeats, trend) in [
            ([1001, 1004, 1016], &[1, 4, 16][..], Trend::Proportional),
            ([10, 40, 41], &[1, 4, 16], Trend::Growing),
            ([1, 4, 16], &[], Trend::Growing),
            ([1001, 1004, 1016], &[], Trend::Creeping),
            ([10, 40, 40], &[], Trend::Uneven),
            ([10, 40, 9], &[], Trend::Shrinking),
            ([10, 40, 10], &[], Trend::Steady),
        ] {
            assert_eq!(Trend::of(&figures, repeats), trend, "{figures:?}");
        }
    }
}
