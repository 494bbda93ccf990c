//! The sites of one image that count against its limits, as excuses are taken off.

use std::collections::BTreeMap;

use resource::Resource;
use suppressions::Suppression;
use trace::{Catalog, ImageId};

use super::limit::Stage;
use super::lost::LostBlocks;
use crate::Site;
use crate::filter::selects;
use crate::sites::{Scanned, SiteFigures};

/// What makes a site not count.
pub struct Excuse {
    pub site: Site,
    /// Whether it is for the site's direct blocks, and for its indirect ones.
    pub kinds: [bool; 2],
    /// The index of the counter of its uses.
    pub counter: usize,
}

#[derive(Clone)]
pub struct Suspects<'a> {
    pub image: ImageId,
    catalog: &'a Catalog,
    /// Each site that has lost blocks, or has live ones under a limit, and whether those still count.
    sites: BTreeMap<Site, (&'a SiteFigures, bool)>,
    lost: LostBlocks,
}

impl<'a> Suspects<'a> {
    /// `limited` has the resources of which what is live counts.
    pub fn new(
        catalog: &'a Catalog,
        image: ImageId,
        sites: &'a [SiteFigures],
        limited: &[Resource],
        lost: LostBlocks,
    ) -> Self {
        let all =
            sites.iter().map(|it| (it, it.live.count > 0 && limited.contains(&it.site.resource)));
        let sites = all
            .filter(|&(it, is_live)| is_live || it.scanned.lost.count > 0)
            .map(|it| (it.0.site, it));
        Self { image, catalog, sites: sites.collect(), lost }
    }

    /// The sites that have anything at a stage, with figures that leave out the blocks that are excused.
    pub fn at(&self, stage: Stage) -> impl Iterator<Item = SiteFigures> {
        self.sites.values().filter_map(move |&(figures, is_live)| {
            let scanned =
                Scanned { reachable: figures.scanned.reachable, ..self.lost.left(figures.site) };
            let counts = if stage == Stage::Lost { scanned.lost.count > 0 } else { is_live };
            counts.then(|| SiteFigures { scanned, ..figures.clone() })
        })
    }

    /// The sequence numbers of the lost blocks that are excused.
    pub fn covered(&self) -> impl Iterator<Item = u64> {
        self.lost.covered().map(|block| block.sequence)
    }

    pub fn matches(&self, suppression: &Suppression, site: Site) -> bool {
        let (catalog, image) = (self.catalog, self.catalog.image(site.image));
        let is_unloaded =
            |frame| catalog.frame(frame).library.is_none_or(|it| !self.lost.loaded.contains(&it));
        selects(suppression.resources(), catalog, image, site.resource)
            && (suppression
                .matches(image.function_name(site.function), catalog.source_stack(site.stack))
                || suppression.matches_unloaded() && catalog.frames(site.stack).any(is_unloaded))
    }

    /// What some suppressions excuse. Each comes with the index of its counter.
    pub fn suppressed_by<'s>(
        &self,
        suppressions: impl Iterator<Item = (&'s Suppression, usize)> + Clone,
    ) -> Vec<Excuse> {
        let mut excuses = Vec::new();
        for &site in self.sites.keys() {
            for (suppression, counter) in suppressions.clone().filter(|it| self.matches(it.0, site))
            {
                let kinds = suppression.covers_direct_and_indirect();
                excuses.push(Excuse { site, kinds, counter });
                if kinds == [true; 2] {
                    break;
                }
            }
        }
        excuses
    }

    /// Takes sites off, and with them all that their lost blocks lead to. What an excuse names
    /// itself is counted for it before any is followed, so that none seems unused.
    pub fn excuse(&mut self, excuses: Vec<Excuse>, uses: &mut [u64]) {
        let mut starts = Vec::new();
        for Excuse { site, kinds, counter } in excuses {
            let Some((figures, is_live)) = self.sites.get_mut(&site) else { continue };
            let blocks = self.lost.cover(site, kinds);
            let was_live = kinds == [true; 2] && std::mem::take(is_live);
            uses[counter] += if was_live { figures.live.count } else { blocks.len() as u64 };
            starts.push((counter, blocks));
        }
        for (counter, blocks) in starts {
            uses[counter] += self.lost.spread(self.catalog.image(self.image), blocks);
        }
    }
}
