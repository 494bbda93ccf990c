//! The lost blocks of each image, and the pointers between them.

use foldhash::{HashMap, HashSet};
use resource::Resource;
use trace::{Image, ImageId, LibraryId, Link, Note, Verdict};

use crate::sites::Scanned;
use crate::{Argument, Block, Change, Fold, Replayed, Site, Step};

/// The fold that gives each image's [`LostBlocks`]. It must see every heap acquisition.
#[derive(Default)]
pub struct Collector {
    /// By image, how many heap acquisitions it has made.
    acquisitions: Vec<u64>,
    /// By its sequence number, the ordinal of each block that a scan found lost.
    ordinals: HashMap<u64, u64>,
    blocks: Vec<(u64, Block)>,
    /// By image and start.
    loaded: HashMap<(ImageId, u64), LibraryId>,
}

impl Fold for Collector {
    #[inline(always)]
    fn step(&mut self, step: &Step) {
        if let Change::Acquired(block) = step.change
            && step.event.resource == Resource::MEMORY
        {
            let image = step.event.image.index();
            if image >= self.acquisitions.len() {
                self.acquisitions.resize(image + 1, 0);
            }
            if block.is_lost() {
                self.ordinals.insert(block.sequence, self.acquisitions[image]);
            }
            self.acquisitions[image] += 1;
        }
    }

    fn unreleased(&mut self, _id: u64, block: &Block, _args: &[Argument]) {
        self.blocks.extend(self.ordinals.remove(&block.sequence).map(|ordinal| (ordinal, *block)));
    }

    fn note(&mut self, image: ImageId, _time: u64, note: &Note) {
        match *note {
            Note::Load(load) => _ = self.loaded.insert((image, load.start), load.library),
            Note::Unload(start) => _ = self.loaded.remove(&(image, start)),
            _ => {}
        }
    }
}

impl Collector {
    pub fn finish(self, replayed: &Replayed) -> HashMap<ImageId, LostBlocks> {
        let mut all = HashMap::<_, LostBlocks>::default();
        for (ordinal, block) in self.blocks {
            let site = replayed.sites[block.site.index()];
            all.entry(site.image)
                .or_default()
                .by_site
                .entry(site)
                .or_default()
                .push((ordinal, block));
        }
        for ((image, _), library) in self.loaded {
            all.entry(image).or_default().loaded.insert(library);
        }
        all
    }
}

/// What one image has lost, and how much of that is excused so far.
#[derive(Clone, Default)]
pub struct LostBlocks {
    /// Each with its ordinal.
    by_site: HashMap<Site, Vec<(u64, Block)>>,
    covered: HashSet<u64>,
    /// The libraries that it had at its end.
    pub loaded: HashSet<LibraryId>,
}

impl LostBlocks {
    fn uncovered(&self, site: Site) -> impl Iterator<Item = &(u64, Block)> {
        self.by_site
            .get(&site)
            .into_iter()
            .flatten()
            .filter(|(ordinal, _)| !self.covered.contains(ordinal))
    }

    pub fn covered(&self) -> impl Iterator<Item = &Block> {
        let all = self.by_site.values().flatten();
        all.filter(|(ordinal, _)| self.covered.contains(ordinal)).map(|it| &it.1)
    }

    /// The figures of a site's blocks that are not covered.
    pub fn left(&self, site: Site) -> Scanned {
        let mut scanned = Scanned::default();
        self.uncovered(site).for_each(|(_, block)| {
            block.verdict.into_iter().for_each(|it| scanned.add(it, block.weight()))
        });
        scanned
    }

    /// Covers a site's direct blocks, its indirect ones or both. Gives the ordinals of those that
    /// were not covered before.
    pub fn cover(&mut self, site: Site, [direct, indirect]: [bool; 2]) -> Vec<u64> {
        let is_meant = |(_, block): &&(u64, Block)| {
            if block.verdict == Some(Verdict::Direct) { direct } else { indirect }
        };
        let ordinals: Vec<_> = self.uncovered(site).filter(is_meant).map(|it| it.0).collect();
        self.covered.extend(&ordinals);
        ordinals
    }

    /// Covers all that these blocks lead to, and tells how many more blocks that is.
    pub fn spread(&mut self, image: &Image, mut pending: Vec<u64>) -> u64 {
        let mut count = 0;
        while let Some(from) = pending.pop() {
            let links = &image.links[image.links.partition_point(|link| link.from < from)..];
            for &Link { to, .. } in links.iter().take_while(|link| link.from == from) {
                if self.covered.insert(to) {
                    count += u64::from(to < Link::INHERITED);
                    pending.push(to);
                }
            }
        }
        count
    }
}
