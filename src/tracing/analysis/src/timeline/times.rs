//! Summing the processes of a trace at each moment.

use std::cmp::Reverse;

use foldhash::HashMap;
use resource::{Resource, Shape};
use trace::{Catalog, ImageId, Note};

use super::groups::change;
use super::{BANDS, Ends, Groups, Level, MAX_SLICES, Timeline, Track};
use crate::resource_type::{ResourceType, ResourceTypes};
use crate::{Argument, Block, Change, Filter, Fold, Step, Weight};

/// A trace has a run of one process's events, and then one of the next over the same time. This many
/// are held back, to be put in order of time.
const HELD_BACK: usize = 1 << 17;

/// What an event does to a track.
#[derive(Clone, Copy)]
struct Movement {
    resource: Resource,
    shape: Shape,
    /// What its image holds afterwards.
    live: Weight,
    /// A band, or [`BANDS`], and what that gains.
    band: (usize, u64),
    acquired: Weight,
    released: Weight,
}

enum Happening {
    Event(Movement),
    Resident(u64),
}

/// The fold that gives a [`Timeline`].
pub struct Times<'a> {
    resource_types: ResourceTypes,
    timeline: Timeline,
    tracks: Vec<Track>,
    /// The track of each site.
    by_site: Vec<usize>,
    /// Each image's part of each level, until it has ended.
    parts: Vec<Option<Vec<Level>>>,
    groups: Option<(Groups<'a>, Vec<usize>)>,
    resident: HashMap<ImageId, u64>,
    /// Those to come, the latest first.
    ends: Vec<(u64, ImageId)>,
    pending: Vec<(u64, ImageId, Happening)>,
    /// The time of each image's latest event.
    clocks: Vec<u64>,
    slice: usize,
    slice_end: u64,
}

impl<'a> Times<'a> {
    /// The time that a timeline covers.
    pub fn duration(catalog: &Catalog, filter: &Filter) -> u64 {
        catalog.duration().min(filter.until.unwrap_or(u64::MAX)).max(1)
    }

    /// A fold with slices of `slice` nanoseconds, or longer ones if those would be too many.
    /// `groups` must have seen the same trace through the same filter.
    pub fn new(
        catalog: &Catalog,
        filter: &Filter,
        ends: &Ends,
        slice: u64,
        groups: Option<Groups<'a>>,
    ) -> Self {
        let (resource_types, duration) =
            (ResourceTypes::new(catalog), Self::duration(catalog, filter));
        let slice = slice.max(duration.div_ceil(MAX_SLICES));
        let mut tracks = vec![Track::default(); resource_types.count()];
        let groups = groups.map(|groups| {
            let mut order: Vec<_> = (0..groups.figures.len()).collect();
            order.sort_by_key(|&group| Reverse(groups.figures[group].1));
            let mut bands = vec![BANDS; order.len()];
            for group in order {
                let (resource_type, name) = &groups.names[group];
                let names = &mut tracks[*resource_type].bands;
                if names.len() < BANDS {
                    bands[group] = names.len();
                    names.push(name.clone());
                }
            }
            (groups, bands)
        });
        Self {
            resource_types,
            timeline: Timeline { slice, duration, tracks: Vec::new(), resident: Vec::new() },
            tracks,
            by_site: Vec::new(),
            parts: vec![Some(Vec::new()); catalog.images().len()],
            groups,
            resident: HashMap::default(),
            ends: ends.in_reverse(),
            pending: Vec::new(),
            clocks: vec![0; catalog.images().len()],
            slice: 0,
            slice_end: 0,
        }
    }

    /// The history of `chosen`.
    pub fn finish(mut self, chosen: &[ResourceType]) -> Timeline {
        self.flush(0);
        self.advance(u64::MAX, ImageId(0));
        for resource_type in chosen {
            let mut track = std::mem::take(&mut self.tracks[resource_type.index]);
            track.reach(self.slice);
            self.timeline.tracks.push((resource_type.clone(), track));
        }
        self.timeline
    }

    #[inline(always)]
    fn take(&mut self, time: u64, image: ImageId, happening: Happening) {
        if self.parts.len() == 1 {
            return self.apply(time, image, &happening);
        }
        self.pending.push((time, image, happening));
        if self.pending.len() == 2 * HELD_BACK {
            self.flush(HELD_BACK);
        }
    }

    /// Applies all but the latest `kept`.
    fn flush(&mut self, kept: usize) {
        let mut pending = std::mem::take(&mut self.pending);
        pending.sort_by_key(|&(time, image, _)| (time, image));
        for (time, image, happening) in pending.drain(..pending.len() - kept) {
            self.apply(time, image, &happening);
        }
        self.pending = pending;
    }

    /// Goes on to an event, past the ends before it. Time never runs backwards here.
    #[inline]
    fn advance(&mut self, time: u64, image: ImageId) {
        while let Some((time, ended)) = self.ends.pop_if(|end| *end < (time, image)) {
            self.enter_slice(time);
            self.end(ended);
        }
        self.enter_slice(time);
    }

    #[inline]
    fn enter_slice(&mut self, time: u64) {
        if time >= self.slice_end {
            let Timeline { slice, duration, .. } = self.timeline;
            let at = time.min(duration - 1) / slice;
            (self.slice, self.slice_end) = (at as usize, (at + 1).saturating_mul(slice));
        }
    }

    fn end(&mut self, image: ImageId) {
        self.resident.remove(&image);
        let parts = self.parts[image.index()].take().into_iter().flatten();
        for (part, resource) in parts.zip(Resource::all()) {
            let track = &mut self.tracks[self.resource_types.index(image, resource)];
            track.reach(self.slice);
            track.now.live -= part.live;
            for (band, part) in track.now.bands.iter_mut().zip(part.bands) {
                *band = band.wrapping_sub(part);
            }
        }
    }

    #[inline(always)]
    fn apply(&mut self, time: u64, image: ImageId, happening: &Happening) {
        self.advance(time, image);
        match *happening {
            Happening::Event(ref movement) => self.count(time, image, movement),
            Happening::Resident(bytes) => self.count_resident(time, image, bytes),
        }
    }

    #[inline(always)]
    fn count(&mut self, time: u64, image: ImageId, movement: &Movement) {
        let Movement { resource, shape, live, band: (band, gain), acquired, released } = *movement;
        let track = &mut self.tracks[self.resource_types.index(image, resource)];
        track.reach(self.slice);
        if let Some(parts) = &mut self.parts[image.index()] {
            if resource.index() >= parts.len() {
                parts.resize(resource.index() + 1, Level::default());
            }
            let part = &mut parts[resource.index()];
            track.now.live -= std::mem::replace(&mut part.live, live);
            track.now.live += live;
            if band < BANDS {
                part.bands[band] = part.bands[band].wrapping_add(gain);
                track.now.bands[band] = track.now.bands[band].wrapping_add(gain);
            }
        }
        let slice = &mut track.slices[self.slice];
        track.acquired += acquired;
        slice.acquired += acquired;
        slice.released += released;
        slice.so_far = track.acquired;
        let lead = track.now.live.lead(shape);
        if lead > slice.highest.live.lead(shape) {
            slice.highest = track.now;
            if lead > track.peak.lead(shape) {
                (track.peak, track.peak_time, track.acquired_at_peak) =
                    (track.now.live, time, track.acquired);
            }
        }
    }

    fn count_resident(&mut self, time: u64, image: ImageId, bytes: u64) {
        if self.parts[image.index()].is_none() {
            return;
        }
        self.resident.insert(image, bytes);
        let sum = self.resident.values().fold(0, |sum: u64, &bytes| sum.saturating_add(bytes));
        let Timeline { slice, ref mut resident, .. } = self.timeline;
        match resident.last_mut() {
            Some(last) if time / slice <= last.0 / slice => last.1 = last.1.max(sum),
            _ => resident.push((time, sum)),
        }
    }
}

impl Fold for Times<'_> {
    #[inline(always)]
    fn step(&mut self, step: &Step) {
        let (event, none) = (step.event, Weight::default());
        let (acquired, released) = match step.change {
            Change::Acquired(block) => {
                if block.site.index() == self.by_site.len() {
                    self.by_site.push(self.resource_types.index(event.image, event.resource));
                }
                (block.weight(), none)
            }
            Change::Released { block, .. } => (none, block.weight()),
            Change::Trimmed { gone, .. } => (none, gone),
            Change::Older => (none, Weight { count: 1, bytes: event.size, requested: event.size }),
            Change::Nothing => (none, none),
        };
        let band = self.groups.as_mut().and_then(|(groups, bands)| {
            let (block, gain) = change(step)?;
            Some((*bands.get(groups.of(step, block))?, gain))
        });
        let (resource, shape, live) = (event.resource, step.shape, step.totals.live());
        let movement = Movement {
            resource,
            shape,
            live,
            band: band.unwrap_or((BANDS, 0)),
            acquired,
            released,
        };
        // The times of different threads can run backwards, and one image's events keep their order.
        let clock = &mut self.clocks[event.image.index()];
        *clock = event.time.max(*clock);
        let time = *clock;
        self.take(time, event.image, Happening::Event(movement));
    }

    fn unreleased(&mut self, _id: u64, block: &Block, _args: &[Argument]) {
        self.tracks[self.by_site[block.site.index()]].unreleased += block.weight();
    }

    fn note(&mut self, image: ImageId, time: u64, note: &Note) {
        if let Note::Resident(bytes) = *note {
            self.take(time, image, Happening::Resident(bytes));
        }
    }
}
