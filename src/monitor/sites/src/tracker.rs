//! Following the sites of one ledger, and ranking them.

use std::cmp::Ordering;
use std::time::Instant;

use ledgers::{Ledger, Site};
use resource::{Amount, Leaf, Resource, Rule, Stage, env};

use crate::growth::{Growth, Point, Times, Trend};

/// The least seconds between two readings that are remembered.
const SPACING: f64 = 0.5;

/// The highest score of a site whose program does not grow.
const SUSPECT: f64 = 0.99;

/// The figures of a site, in one process or summed over several.
#[derive(Clone, Copy, Debug, Default)]
pub struct Figures {
    /// What it holds.
    pub live: Amount,
    /// What it has acquired.
    pub alloc: Amount,
    /// How fast what it holds grows.
    pub growth: Growth,
}

impl Figures {
    /// Those of one reading, which shows no growth.
    pub fn of(site: &Site) -> Self {
        let flows = site.resource.info().is_some_and(|info| info.shape.rule == Rule::Flow);
        let live = if flows { Amount::ZERO } else { site.live };
        Self { live, alloc: site.alloc, growth: Growth::default() }
    }

    /// A figure of the stage `alloc` or `live`.
    pub fn get(&self, leaf: Leaf) -> u64 {
        let amount = if leaf.stage() == Stage::Alloc { self.alloc } else { self.live };
        if leaf.in_bytes() { amount.bytes } else { amount.count }
    }

    /// Adds those of another site of its group, or of the same site in another process.
    pub fn add(&mut self, other: &Self) {
        self.live += other.live;
        self.alloc += other.alloc;
        self.growth.count += other.growth.count;
        self.growth.bytes += other.growth.bytes;
        self.growth.score = self.growth.score.max(other.growth.score);
    }

    /// Puts the one that holds more first, and then the one that has acquired more.
    pub fn by_size(&self, other: &Self) -> Ordering {
        let key = |figures: &Self| {
            (figures.live.bytes, figures.live.count, figures.alloc.bytes, figures.alloc.count)
        };
        key(other).cmp(&key(self))
    }

    /// Puts those that are held to grow first, the fastest before the others, and then the largest.
    pub fn by_interest(&self, other: &Self) -> Ordering {
        let grows = self.growth.score.max(other.growth.score) >= 1.0;
        if grows { self.by_growth(other) } else { self.by_size(other) }
    }

    /// Puts the one that grows faster first, and then the one that is likelier to grow.
    fn by_growth(&self, other: &Self) -> Ordering {
        let key =
            |figures: &Self| [figures.growth.bytes, figures.growth.count, figures.growth.score];
        key(other).partial_cmp(&key(self)).unwrap_or(Ordering::Equal)
    }
}

/// The indexes of the `count` fastest-growing and the `count` largest sites of each resource, and
/// of its overflow site.
pub fn leaders<'a>(sites: impl Iterator<Item = (&'a Site, Figures)>, count: usize) -> Vec<usize> {
    struct Candidate<'a> {
        index: usize,
        site: &'a Site,
        figures: Figures,
    }
    let is_used = |figures: &Figures| figures.live != Amount::ZERO || figures.alloc != Amount::ZERO;
    // Until there is a history, the newest sites that have released nothing are the best guess.
    let is_suspect = |&&Candidate { figures, .. }: &&Candidate| {
        figures.growth.score > 0.0 || figures.live.max(figures.alloc) == figures.live
    };
    let all = sites.enumerate().map(|(index, (site, figures))| Candidate { index, site, figures });
    let mut all: Vec<_> = all.filter(|candidate| is_used(&candidate.figures)).collect();
    all.sort_by_key(|candidate| candidate.site.resource);
    let mut indexes = Vec::new();
    for group in all.chunk_by_mut(|a, b| a.site.resource == b.site.resource) {
        let mut suspects: Vec<_> = group.iter().rev().filter(is_suspect).collect();
        suspects.sort_by(|a, b| a.figures.by_growth(&b.figures));
        indexes.extend(suspects.iter().take(count).map(|suspect| suspect.index));
        group.sort_by(|a, b| a.figures.by_size(&b.figures));
        let overflow = group.iter().find(|candidate| candidate.site.is_overflow());
        indexes.extend(group.iter().take(count).chain(overflow).map(|chosen| chosen.index));
    }
    indexes.sort_unstable();
    indexes.dedup();
    indexes
}

/// The sites of one ledger over time.
#[derive(Default)]
pub struct Tracker {
    start: Option<Instant>,
    times: Times,
    sites: Vec<Site>,
    /// For each site, unless it came after the last reading that is remembered.
    trends: Vec<Option<Trend>>,
    growing: Vec<Resource>,
}

/// A site is judged by its bytes if it has any.
fn measure(site: &Site, amount: Amount) -> f64 {
    let sized = site.resource.info().map_or(site.live.bytes > 0, |info| info.shape.sized);
    (if sized { amount.bytes } else { amount.count }) as f64
}

/// A site's reading after `before`, with what it has acquired since then sampled at this `mean`.
fn point(site: &Site, mut before: Point, mean: u64) -> Point {
    let live = measure(site, Figures::of(site).live);
    let (gained, object) = (live - before.live, live / site.live.count.max(1) as f64);
    let acquired = (measure(site, site.alloc) - before.live - before.released).max(gained).max(0.0);
    let mean = if site.resource.is_sampled() { mean as f64 } else { 0.0 };
    before.advance(gained, acquired, Point::grain(mean, object));
    before
}

impl Tracker {
    /// Reads the sites again. If the ledger has gone bad, the last reading stands.
    pub fn observe(&mut self, ledger: &Ledger, now: Instant) {
        let Ok(mut sites) = ledger.sites() else { return };
        // Both lists are in the order of their entries, and an entry can pass to another site.
        let mut before = self.sites.iter().zip(self.trends.drain(..)).peekable();
        let carry_over = |site: &mut Site| {
            while before.next_if(|(earlier, _)| earlier.entry < site.entry).is_some() {}
            let (earlier, trend) = before.next_if(|(earlier, _)| earlier.entry == site.entry)?;
            (earlier.hash == site.hash)
                .then(|| site.alloc = site.alloc.max(earlier.alloc))
                .and(trend)
        };
        let trends = sites.iter_mut().map(carry_over).collect();
        drop(before);
        (self.sites, self.trends) = (sites, trends);
        let time = now.duration_since(*self.start.get_or_insert(now)).as_secs_f64();
        let last = self.times.last();
        if last.is_some_and(|last| time < last + SPACING) {
            return;
        }
        let (mean, dropped) = (ledger.snapshot().sample_bytes, self.times.push(time));
        // What was there at first may have been sampled before the mean came down.
        let first = |site| match last {
            Some(_) => Point::default(),
            None => point(site, Point::default(), mean.max(env::DEFAULT_SAMPLE_BYTES)),
        };
        for (trend, site) in self.trends.iter_mut().zip(&self.sites) {
            let trend = trend.get_or_insert_with(|| Trend::new(first(site)));
            trend.push(point(site, trend.last(), mean), dropped);
        }
    }

    /// Tells which resources grow in the process's program. A site of any other only gains what
    /// another site loses, so it is given no growth.
    pub fn set_growing(&mut self, resources: Vec<Resource>) {
        self.growing = resources;
    }

    /// The sites of the last reading.
    pub fn sites(&self) -> &[Site] {
        &self.sites
    }

    /// Each site of the last reading, with its figures and growth.
    pub fn figures(&self) -> impl Iterator<Item = (&Site, Figures)> {
        self.sites.iter().enumerate().map(|(index, site)| (site, self.judge(index)))
    }

    pub fn judge(&self, index: usize) -> Figures {
        let site = &self.sites[index];
        let mut figures = Figures::of(site);
        let Some(trend) = self.trends[index].as_ref().filter(|_| figures.live.count > 0) else {
            return figures;
        };
        let (count, measured) = (site.live.count as f64, measure(site, site.live).max(1.0));
        let (rate, mut score) = trend.judge(&self.times, measured / count);
        if !self.growing.contains(&site.resource) {
            score = score.min(SUSPECT);
        }
        let share = if score >= 1.0 { rate / measured } else { 0.0 };
        figures.growth =
            Growth { count: share * count, bytes: share * site.live.bytes as f64, score };
        figures
    }
}
