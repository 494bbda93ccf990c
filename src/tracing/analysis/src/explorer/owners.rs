//! The processes, threads and contexts by which a page can be filtered.

use indexmap::IndexMap;
use trace::ImageId;

use super::pooling::{Entry, Pooling};
use crate::{Change, Fold, Step, Weight};

const MAX_OWNERS: usize = 5000;

/// An image, a thread and the bits of some contexts.
pub(super) type Acquirer = (ImageId, u32, u32);

/// Who acquired something.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// Processes that were left out.
    Other,
    /// The threads of an image that were, or all of them in a snapshot.
    Image(ImageId),
    Thread {
        image: ImageId,
        thread: u32,
        context: u32,
    },
}

/// The fold that weighs the owners.
#[derive(Default)]
pub(super) struct Census {
    /// What each has acquired, and whether it has lost any of it.
    weights: IndexMap<Acquirer, (Weight, bool), foldhash::fast::RandomState>,
    latest: Option<(Acquirer, usize)>,
}

impl Fold for Census {
    const READS_SNAPSHOTS: bool = true;

    #[inline(always)]
    fn step(&mut self, step: &Step) {
        let Change::Acquired(block) = step.change else { return };
        let acquirer = (step.event.image, block.thread, block.context);
        let index = match self.latest {
            Some((latest, index)) if latest == acquirer => index,
            _ => {
                let entry = self.weights.entry(acquirer);
                let index = entry.index();
                entry.or_default();
                self.latest.insert((acquirer, index)).1
            }
        };
        let (weight, has_lost) = &mut self.weights[index];
        *weight += block.weight();
        *has_lost |= block.is_lost();
    }
}

/// The numbers of the owners.
pub(super) struct Owners {
    pub all: Vec<Owner>,
    pub pooling: Pooling,
    pub numbers: foldhash::HashMap<Acquirer, u32>,
}

impl Census {
    /// `whole_images` are those of a snapshot, whose sites count as those of thread 0.
    pub fn finish(mut self, whole_images: &[ImageId]) -> Owners {
        self.weights.extend(whole_images.iter().map(|&image| ((image, 0, 0), Default::default())));
        let mut total = Weight::default();
        self.weights.values().for_each(|it| total += it.0);
        let items = self.weights.iter().map(|(acquirer, &(weight, has_lost))| {
            let weight = super::share(weight, total);
            (acquirer.0.index(), if has_lost { Pooling::REQUIRED } else { weight })
        });
        let (mut pooling, entries, numbers) = Pooling::new(&items.collect::<Vec<_>>());
        pooling.limit(MAX_OWNERS);
        let acquirers: Vec<_> = self.weights.into_keys().collect();
        let all = entries.into_iter().map(|entry| match entry {
            Entry::Other => Owner::Other,
            Entry::Item(item) if whole_images.is_empty() => {
                let (image, thread, context) = acquirers[item];
                Owner::Thread { image, thread, context }
            }
            Entry::Item(item) | Entry::Pool(item) => Owner::Image(acquirers[item].0),
        });
        let all = all.collect();
        Owners { all, pooling, numbers: acquirers.into_iter().zip(numbers).collect() }
    }
}
