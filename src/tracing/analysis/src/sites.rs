//! The figures of each call site.

use resource::Rule;
use trace::Verdict;

use crate::{Argument, Block, Change, Fold, HeldSite, Replayed, Site, Step, Weight};

/// What one site did.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SiteFigures {
    pub site: Site,
    /// All that it acquired.
    pub alloc: Weight,
    /// What was never released.
    pub live: Weight,
    /// What it held when its resource first reached its peak in its image.
    pub peak: Weight,
    /// How many blocks were released before their thread acquired the next.
    pub temporary: u64,
    /// The arguments of the oldest block that has any and was never released.
    pub example: Vec<Argument>,
    /// What a scan found of the blocks that were never released.
    pub scanned: Scanned,
}

impl SiteFigures {
    /// Adds the figures of another site.
    pub(crate) fn add(&mut self, other: &Self) {
        self.alloc += other.alloc;
        self.live += other.live;
        self.peak += other.peak;
        self.temporary = self.temporary.wrapping_add(other.temporary);
        self.scanned = self.scanned.plus(other.scanned);
    }
}

/// Heap blocks by their verdicts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Scanned {
    /// Those that are lost, in either way.
    pub lost: Weight,
    /// The part of that which is lost through other lost blocks.
    pub indirect: Weight,
    /// Those that the program could still find.
    pub reachable: Weight,
}

impl Scanned {
    pub(crate) fn add(&mut self, verdict: Verdict, weight: Weight) {
        match verdict {
            Verdict::Reachable => self.reachable += weight,
            Verdict::Direct => self.lost += weight,
            Verdict::Indirect => {
                self.lost += weight;
                self.indirect += weight;
            }
        }
    }

    /// Whether all that is lost here is lost through other blocks.
    pub fn is_consequence(&self) -> bool {
        self.lost == self.indirect
    }

    fn plus(mut self, other: Self) -> Self {
        self.lost += other.lost;
        self.indirect += other.indirect;
        self.reachable += other.reachable;
        self
    }

    /// The sum over some sites.
    pub fn of(sites: &[SiteFigures]) -> Self {
        sites.iter().map(|figures| figures.scanned).fold(Self::default(), Self::plus)
    }
}

/// The fold that gives [`SiteFigures`].
#[derive(Debug, Default)]
pub struct Sites {
    by_site: Vec<Running>,
    examples: foldhash::HashMap<usize, (u64, Vec<Argument>)>,
    scanned: foldhash::HashMap<usize, Scanned>,
}

/// A new peak does not visit every site. Instead a site that is about to change looks whether there
/// has been one since it last changed: if so, what it holds now is what it held then.
#[derive(Clone, Debug, Default)]
struct Running {
    alloc: Weight,
    live: Weight,
    peak: Weight,
    peaks_seen: u64,
    temporary: u64,
}

impl Running {
    #[inline]
    fn catch_up(&mut self, peaks: u64) -> &mut Self {
        if self.peaks_seen != peaks {
            (self.peak, self.peaks_seen) = (self.live, peaks);
        }
        self
    }
}

impl Fold for Sites {
    const READS_SNAPSHOTS: bool = true;

    fn held(&mut self, site: &HeldSite) {
        let index = site.id.index();
        self.by_site.resize(self.by_site.len().max(index + 1), Running::default());
        self.by_site[index].alloc += site.alloc;
        self.by_site[index].live += site.live;
        self.examples.entry(index).or_insert_with(|| (0, site.example.clone()));
    }

    #[inline(always)]
    fn step(&mut self, step: &Step) {
        let peaks_before = step.totals.peaks - u64::from(step.is_peak);
        match step.change {
            Change::Acquired(block) => {
                if block.site.index() == self.by_site.len() {
                    self.by_site.push(Running::default());
                }
                let running = self.by_site[block.site.index()].catch_up(peaks_before);
                running.alloc += block.weight();
                if step.shape.rule != Rule::Flow {
                    running.live += block.weight();
                }
            }
            Change::Released { block, is_temporary } => {
                let running = self.by_site[block.site.index()].catch_up(peaks_before);
                running.live -= block.weight();
                running.temporary += u64::from(is_temporary);
            }
            Change::Trimmed { block, gone, splits } => {
                let running = self.by_site[block.site.index()].catch_up(peaks_before);
                running.live -= gone;
                running.live.count += u64::from(splits);
                running.alloc.count += u64::from(splits);
            }
            Change::Older | Change::Nothing => {}
        }
    }

    fn unreleased(&mut self, _id: u64, block: &Block, args: &[Argument]) {
        let site = block.site.index();
        if let Some(verdict) = block.verdict {
            self.scanned.entry(site).or_default().add(verdict, block.weight());
        }
        if !args.is_empty() && self.examples.get(&site).is_none_or(|old| block.sequence < old.0) {
            self.examples.insert(site, (block.sequence, args.into()));
        }
    }
}

impl Sites {
    /// The figures of each site of the replay that this fold took part in, by number.
    pub fn finish(mut self, replayed: &Replayed) -> Vec<SiteFigures> {
        let sites = replayed.sites.iter().zip(self.by_site).enumerate();
        let figures = sites.map(|(index, (&site, mut running))| {
            running.catch_up(replayed.totals[&(site.image, site.resource)].peaks);
            let Running { alloc, live, peak, temporary, .. } = running;
            let example = self.examples.remove(&index).unwrap_or_default().1;
            let scanned = self.scanned.remove(&index).unwrap_or_default();
            SiteFigures { site, alloc, live, peak, temporary, example, scanned }
        });
        figures.collect()
    }
}
