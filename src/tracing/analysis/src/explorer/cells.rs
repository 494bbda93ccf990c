//! Blocks summed by all that a page can select them by.

use foldhash::{HashMap, HashSet};
use resource::Rule;
use trace::ImageId;

use super::owners::{Acquirer, Owners};
use super::pooling::Pooling;
use crate::{Argument, Block, Change, Fold, HeldSite, Step, Weight, sizes};

/// The most cells of a page, unless what is lost needs more.
const MAX_CELLS: usize = 280_000;
/// The most examples of a site, which are its oldest and its newest, and of a page.
const SITE_EXAMPLES: usize = 200;
const MAX_EXAMPLES: usize = 4000;

/// What the blocks of a cell have in common.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Cell {
    /// The index of a [`ResourceType`](crate::resource_type::ResourceType).
    pub resource: u32,
    pub stack: u32,
    pub owner: u32,
    /// The slice of time in which they were acquired.
    pub acquired: u8,
    /// That in which they were released or their process ended, or [`Self::NEVER`].
    pub gone: u8,
    /// The [class](sizes::class) of their size.
    pub size: u8,
    /// The number of digits of their lifetime, in the trace's time steps.
    pub lifetime: u8,
    /// The figures in which they count.
    pub figures: u8,
}

impl Cell {
    pub const NEVER: u8 = u8::MAX;

    pub const ALLOCATED: u8 = 1;
    pub const LIVE: u8 = 2;
    pub const LOST: u8 = 4;
    pub const PEAK: u8 = 8;
    pub const TEMPORARY: u8 = 16;
}

/// The arguments of a block that was never released.
pub struct Example {
    pub cell: Cell,
    pub args: Vec<Argument>,
}

/// What a site's blocks share.
pub(super) struct Origin {
    pub image: ImageId,
    pub resource: u32,
    pub stack: u32,
    /// The place of its image and resource in [`Cells::peaks`].
    pub peak: usize,
    /// When its image ended, unless that was the last.
    pub end: Option<u64>,
}

pub(super) struct Peak {
    /// How often the figure reaches a new height in all.
    pub count: u64,
    /// The sequence number of the acquisition that made the last, once that has come.
    pub reached: Option<u64>,
}

/// Slices of time.
#[derive(Clone, Copy, Debug)]
pub struct Resolution {
    /// Nanoseconds in a slice, and in all.
    pub slice: u64,
    pub duration: u64,
    /// The precision of the trace's times.
    pub step: u64,
}

impl Resolution {
    const MAX_SLICES: u64 = 250;

    /// The finest whose slice is 1, 2 or 5 times a power of ten steps.
    pub(super) fn new(duration: u64, step: u64) -> Self {
        let decades = (0..20).map(|power| step.saturating_mul(10_u64.pow(power)));
        let mut slices = decades.flat_map(|it| [1, 2, 5].map(|factor| it.saturating_mul(factor)));
        let slice = slices.find(|&slice| duration.div_ceil(slice) <= Self::MAX_SLICES);
        Self { slice: slice.unwrap_or(u64::MAX), duration, step }
    }

    pub fn slices(self) -> usize {
        self.duration.div_ceil(self.slice) as usize
    }

    #[inline]
    pub fn at(self, time: u64) -> u8 {
        (time.min(self.duration - 1) / self.slice) as u8
    }
}

/// The fold that fills the cells. Where they become too many, it gives up some detail.
pub(super) struct Cells<'a> {
    /// By site.
    pub origins: Vec<Origin>,
    pub peaks: Vec<Peak>,
    pub stacks: Pooling,
    pub owners: Owners,
    pub resolution: Resolution,
    /// The sequence numbers of blocks that do not count as lost.
    pub covered: &'a HashSet<u64>,
    pub filled: Filled,
}

#[derive(Default)]
pub(super) struct Filled {
    sums: HashMap<Cell, Weight>,
    /// By site, the oldest first.
    examples: HashMap<usize, Vec<(u64, Example)>>,
    latest_owner: Option<(Acquirer, u32)>,
    /// Whether there is no detail left to give up.
    is_coarsest: bool,
}

impl Cells<'_> {
    #[inline(always)]
    fn cell(&mut self, block: &Block, gone: Option<u64>, figures: u8) -> Cell {
        let origin = &self.origins[block.site.index()];
        let acquirer = (origin.image, block.thread, block.context);
        let owner = match self.filled.latest_owner {
            Some((latest, owner)) if latest == acquirer => owner,
            _ => self.filled.latest_owner.insert((acquirer, self.owners.numbers[&acquirer])).1,
        };
        let gone = gone.map(|time| time.max(block.time));
        let lifetime = gone.filter(|_| figures & Cell::LIVE == 0).map(|time| time - block.time);
        let digits = lifetime.and_then(|it| (it / self.resolution.step).checked_ilog10());
        Cell {
            resource: origin.resource,
            stack: self.stacks.resolve(origin.stack),
            owner: self.owners.pooling.resolve(owner),
            acquired: self.resolution.at(block.time),
            gone: gone.map_or(Cell::NEVER, |time| self.resolution.at(time)),
            size: sizes::class(block.requested) as u8,
            lifetime: digits.map_or(0, |it| it as u8 + 1),
            figures,
        }
    }

    #[inline(always)]
    fn add(&mut self, cell: Cell, weight: Weight) {
        *self.filled.sums.entry(cell).or_default() += weight;
        if self.filled.sums.len() > 3 * MAX_CELLS {
            self.reduce(2 * MAX_CELLS);
        }
    }

    #[inline(always)]
    fn release(&mut self, block: &Block, time: u64, weight: Weight, mut figures: u8) {
        let peak = &self.peaks[self.origins[block.site.index()].peak];
        if peak.reached.is_some_and(|reached| block.sequence <= reached) {
            figures |= Cell::PEAK;
        }
        let cell = self.cell(block, Some(time), figures | Cell::ALLOCATED);
        self.add(cell, weight);
    }

    fn keep_example(&mut self, site: usize, sequence: u64, cell: Cell, args: &[Argument]) {
        if args.is_empty() {
            return;
        }
        let examples = self.filled.examples.entry(site).or_default();
        let place = examples.partition_point(|it| it.0 < sequence);
        examples.insert(place, (sequence, Example { cell, args: args.into() }));
        if examples.len() > SITE_EXAMPLES {
            examples.remove(SITE_EXAMPLES / 2);
        }
    }

    /// Gives up detail until at most `limit` cells remain: first the callers of small lines, then time
    /// and threads, and last the lines themselves.
    #[cold]
    fn reduce(&mut self, limit: usize) {
        while self.filled.sums.len() > limit && !self.filled.is_coarsest {
            let mut shift = 0;
            self.filled.is_coarsest =
                ![(25_000, 5000, 40), (4000, 200, 20), (0, 0, 1)].into_iter().any(|least| {
                    self.stacks.shrink(least.0) || self.owners.pooling.shrink(least.1) || {
                        shift = u8::from(self.resolution.slices() >= 2 * least.2);
                        shift > 0
                    }
                });
            self.resolution.slice = self.resolution.slice.saturating_mul(1 << shift);
            let coarser = |cell: Cell| Cell {
                stack: self.stacks.resolve(cell.stack),
                owner: self.owners.pooling.resolve(cell.owner),
                acquired: cell.acquired >> shift,
                gone: if cell.gone == Cell::NEVER { Cell::NEVER } else { cell.gone >> shift },
                ..cell
            };
            for (cell, weight) in std::mem::take(&mut self.filled.sums) {
                *self.filled.sums.entry(coarser(cell)).or_default() += weight;
            }
            let examples = self.filled.examples.values_mut().flatten();
            examples.for_each(|(_, example)| example.cell = coarser(example.cell));
        }
    }

    /// The cells in order, and the examples. Every site has its oldest and newest before any has more.
    pub fn finish(&mut self) -> (Vec<(Cell, Weight)>, Vec<Example>) {
        self.reduce(MAX_CELLS);
        let Filled { sums, examples, .. } = std::mem::take(&mut self.filled);
        let mut cells: Vec<_> = sums.into_iter().collect();
        cells.sort_unstable_by_key(|it| it.0);
        let from_ends = |site: Vec<_>| {
            let last = site.len() - 1;
            site.into_iter().enumerate().map(move |(place, it)| (place.min(last - place), it))
        };
        let mut examples: Vec<_> = examples.into_values().flat_map(from_ends).collect();
        examples
            .sort_by_key(|(place, (sequence, example))| (*place, example.cell.stack, *sequence));
        examples.truncate(MAX_EXAMPLES);
        examples.sort_by_key(|(_, (sequence, example))| (example.cell.stack, *sequence));
        (cells, examples.into_iter().map(|(_, it)| it.1).collect())
    }
}

impl Fold for Cells<'_> {
    const READS_SNAPSHOTS: bool = true;

    fn held(&mut self, site: &HeldSite) {
        let origin = &self.origins[site.id.index()];
        let cell = Cell {
            resource: origin.resource,
            stack: self.stacks.resolve(origin.stack),
            owner: self.owners.pooling.resolve(self.owners.numbers[&(origin.image, 0, 0)]),
            acquired: 0,
            gone: Cell::NEVER,
            size: 0,
            lifetime: 0,
            figures: Cell::LIVE,
        };
        if site.live.count > 0 && site.shape.rule != Rule::Flow {
            self.keep_example(site.id.index(), 0, cell, &site.example);
            self.add(cell, site.live);
        }
        let (stack, owner) = (cell.stack, cell.owner);
        let (stack, owner) = (self.stacks.resolve(stack), self.owners.pooling.resolve(owner));
        self.add(Cell { stack, owner, figures: Cell::ALLOCATED, ..cell }, site.alloc);
    }

    #[inline(always)]
    fn step(&mut self, step: &Step) {
        let time = step.event.time;
        match step.change {
            Change::Acquired(block) if step.shape.rule == Rule::Flow => {
                self.release(block, time, block.weight(), 0)
            }
            Change::Acquired(block) if step.is_peak => {
                let peak = &mut self.peaks[self.origins[block.site.index()].peak];
                if step.totals.peaks == peak.count {
                    peak.reached = Some(block.sequence);
                }
            }
            Change::Released { block, is_temporary } => {
                self.release(block, time, block.weight(), Cell::TEMPORARY * u8::from(is_temporary))
            }
            Change::Trimmed { block, gone, .. } => self.release(block, time, gone, 0),
            _ => {}
        }
    }

    fn unreleased(&mut self, _id: u64, block: &Block, args: &[Argument]) {
        let origin = &self.origins[block.site.index()];
        let peak = &self.peaks[origin.peak];
        // A block whose id was acquired again comes early, and is still held at a later peak.
        let is_at_peak = peak.count > 0 && peak.reached.is_none_or(|it| block.sequence <= it);
        let is_lost = block.is_lost() && !self.covered.contains(&block.sequence);
        let figures = Cell::ALLOCATED
            | Cell::LIVE
            | (Cell::PEAK * u8::from(is_at_peak))
            | (Cell::LOST * u8::from(is_lost));
        let cell = self.cell(block, origin.end, figures);
        self.keep_example(block.site.index(), block.sequence, cell, args);
        self.add(cell, block.weight());
    }
}
