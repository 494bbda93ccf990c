//! The one pass over the events that every analysis shares.

use std::collections::BTreeMap;

use resource::{Resource, Shape};
use trace::{Catalog, Event, ImageId, Note, Series, Sink, Trace};

use crate::filter::Selector;
use crate::live_blocks::{LiveBlocks, Shared};
use crate::{Argument, Block, Filter, HeldSite, Site, Totals, Weight};

/// What an event did.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change<'a> {
    /// It acquired this block, which stays live unless its resource is a flow.
    Acquired(&'a Block),
    /// It released this block.
    Released {
        block: &'a Block,
        /// Whether the thread that acquired it has acquired nothing of the type since.
        is_temporary: bool,
    },
    /// It took part of a range away.
    Trimmed {
        /// The range as it was.
        block: &'a Block,
        /// The sizes that are gone, with a count of 0.
        gone: Weight,
        /// Whether two ranges remain.
        splits: bool,
    },
    /// It released or trimmed something that is older than the trace.
    Older,
    /// It failed, or took or dropped a reference.
    Nothing,
}

/// An event that passed the filter.
#[derive(Clone, Copy, Debug)]
pub struct Step<'a> {
    pub event: &'a Event<'a>,
    /// What it did.
    pub change: Change<'a>,
    /// The shape of its resource.
    pub shape: Shape,
    /// The figures of its resource and image, with this event counted.
    pub totals: &'a Totals,
    /// Whether more of that is live now than ever before.
    pub is_peak: bool,
}

/// An analysis. A pair of folds is a fold too, so that one pass can serve several.
pub trait Fold {
    /// Whether [`Self::held`] can stand in for the events. Any other fold fails on a snapshot.
    const READS_SNAPSHOTS: bool = false;

    /// Takes a site of a snapshot.
    fn held(&mut self, _site: &HeldSite) {}

    /// Takes the next event.
    fn step(&mut self, step: &Step);

    /// Takes a block that will never be released, with the arguments of its acquisition: when its
    /// image or the trace ends, or when its id is acquired again. The order is arbitrary.
    fn unreleased(&mut self, _id: u64, _block: &Block, _args: &[Argument]) {}

    /// Takes each live block of an image, just before the note that completes a page map of it.
    fn mapped(&mut self, _id: u64, _block: &Block) {}

    /// Takes a note about a selected image. An image's end comes after its unreleased blocks.
    fn note(&mut self, _image: ImageId, _time: u64, _note: &Note) {}
}

impl Fold for () {
    const READS_SNAPSHOTS: bool = true;

    #[inline(always)]
    fn step(&mut self, _step: &Step) {}
}

impl<A: Fold, B: Fold> Fold for (A, B) {
    const READS_SNAPSHOTS: bool = A::READS_SNAPSHOTS && B::READS_SNAPSHOTS;

    fn held(&mut self, site: &HeldSite) {
        self.0.held(site);
        self.1.held(site);
    }

    #[inline(always)]
    fn step(&mut self, step: &Step) {
        self.0.step(step);
        self.1.step(step);
    }

    fn unreleased(&mut self, id: u64, block: &Block, args: &[Argument]) {
        self.0.unreleased(id, block, args);
        self.1.unreleased(id, block, args);
    }

    fn mapped(&mut self, id: u64, block: &Block) {
        self.0.mapped(id, block);
        self.1.mapped(id, block);
    }

    fn note(&mut self, image: ImageId, time: u64, note: &Note) {
        self.0.note(image, time, note);
        self.1.note(image, time, note);
    }
}

/// What a replay leaves behind.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Replayed {
    /// Every site of a selected acquisition, by number.
    pub sites: Vec<Site>,
    /// The figures of each selected resource that has events.
    pub totals: BTreeMap<(ImageId, Resource), Totals>,
}

/// Gives `fold` what `filter` selects of `trace`. `progress` is as for [`Trace::read`].
pub fn replay<F: Fold>(
    trace: &Trace,
    filter: &Filter,
    fold: &mut F,
    progress: &mut dyn FnMut(u64),
) -> Result<Replayed, trace::Error> {
    let catalog = trace.catalog();
    if catalog.is_snapshot() && F::READS_SNAPSHOTS {
        return Ok(crate::snapshot::replay(catalog, filter, fold));
    }
    let mut replay = Replay {
        catalog,
        until: filter.until.unwrap_or(u64::MAX),
        indexes: vec![[UNSEEN; Resource::LIMIT]; catalog.images().len()],
        live_blocks: Vec::new(),
        shared: Shared {
            selector: Selector::new(filter, catalog),
            sites: Vec::new(),
            sequence: 0,
            fold,
        },
    };
    trace.read(&mut replay, progress)?;
    let Replay { mut live_blocks, shared, .. } = replay;
    live_blocks.iter_mut().for_each(|blocks| blocks.close(shared.fold));
    let totals = live_blocks.into_iter().map(|blocks| (blocks.key, blocks.totals)).collect();
    Ok(Replayed { sites: shared.sites, totals })
}

const UNSEEN: u32 = u32::MAX;
const LEFT_OUT: u32 = u32::MAX - 1;

struct Replay<'a, F> {
    catalog: &'a Catalog,
    until: u64,
    /// The place in `live_blocks` of each image and resource.
    indexes: Vec<[u32; Resource::LIMIT]>,
    live_blocks: Vec<LiveBlocks>,
    shared: Shared<'a, F>,
}

impl<F> Replay<'_, F> {
    /// The place in `live_blocks` for an event, or none that is there if it is left out.
    #[inline(always)]
    fn index_of(&mut self, image: ImageId, resource: Resource, time: u64) -> usize {
        let index = match self.indexes[image.index()][resource.index()] {
            _ if time > self.until => LEFT_OUT,
            UNSEEN => self.add_live_blocks(image, resource),
            index => index,
        };
        index as usize
    }

    #[cold]
    fn add_live_blocks(&mut self, id: ImageId, resource: Resource) -> u32 {
        let (filter, image) = (self.shared.selector.filter, self.catalog.image(id));
        let mut index = LEFT_OUT;
        if filter.has_image(image) && filter.has_resource(self.catalog, image, resource) {
            index = self.live_blocks.len() as u32;
            self.live_blocks.push(LiveBlocks::new(id, image, resource, filter));
        }
        self.indexes[id.index()][resource.index()] = index;
        index
    }
}

impl<F: Fold> Sink for Replay<'_, F> {
    #[inline(never)]
    fn event(&mut self, event: &Event) {
        self.shared.sequence += 1;
        let index = self.index_of(event.image, event.resource, event.time);
        if let Some(blocks) = self.live_blocks.get_mut(index) {
            blocks.apply(event, &mut self.shared);
        }
    }

    #[inline(always)]
    fn series(&mut self, series: Series) {
        let index = self.index_of(series.head.image, series.head.resource, series.head.time);
        match self.live_blocks.get_mut(index) {
            Some(blocks) => blocks.apply_series(series, &mut self.shared),
            None => self.shared.sequence += series.members.len() as u64,
        }
    }

    fn note(&mut self, image: ImageId, time: u64, note: &Note) {
        if matches!(note, Note::End(_)) {
            for index in self.indexes[image.index()] {
                if let Some(blocks) = self.live_blocks.get_mut(index as usize) {
                    blocks.close(self.shared.fold);
                }
            }
        }
        if time <= self.until && self.shared.selector.filter.has_image(self.catalog.image(image)) {
            if matches!(note, Note::PageMap(_)) {
                let live_blocks =
                    self.indexes[image.index()].map(|index| self.live_blocks.get(index as usize));
                for (id, block) in live_blocks.into_iter().flatten().flat_map(LiveBlocks::live) {
                    self.shared.fold.mapped(id, block);
                }
            }
            self.shared.fold.note(image, time, note);
        }
    }
}
