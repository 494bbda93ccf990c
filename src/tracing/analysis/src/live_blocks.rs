//! The live blocks of one resource in one image, and what each kind of event does to them.

use std::mem;

use foldhash::HashMap;
use resource::{Arg, Resource, Rule, Shape};
use trace::{Event, Image, ImageId, Kind, LiveTable, Run, Series, Verdict};

use crate::filter::Selector;
use crate::{Argument, Block, Change, Filter, Fold, Site, SiteId, Step, Totals, Weight};

/// What all the tables of a replay use.
pub struct Shared<'a, F> {
    pub selector: Selector<'a>,
    pub sites: Vec<Site>,
    /// The number of the current event.
    pub sequence: u64,
    pub fold: &'a mut F,
}

const RECENT_SITES: usize = 512;

pub struct LiveBlocks {
    pub key: (ImageId, Resource),
    pub totals: Totals,
    shape: Shape,
    context_mask: u32,
    live: LiveTable<Block>,
    /// The arguments of those live blocks that have any, by id.
    args: HashMap<u64, Vec<Argument>>,
    /// By function and stack; `None` where the filter refuses them.
    sites: HashMap<u64, Option<SiteId>>,
    /// Some entries of that, each in the place that its stack gives.
    recent_sites: Vec<(u64, Option<SiteId>)>,
    latest: LatestByThread,
    /// The verdicts on the acquisitions to come, last first, and how many have been.
    verdicts: Vec<Run>,
    acquisitions: u64,
}

impl LiveBlocks {
    pub fn new(id: ImageId, image: &Image, resource: Resource, filter: &Filter) -> Self {
        Self {
            key: (id, resource),
            totals: Totals::at_start(image, resource, filter),
            shape: image.shape(resource),
            context_mask: filter.context_mask(image),
            live: LiveTable::default(),
            args: HashMap::default(),
            sites: HashMap::default(),
            recent_sites: Vec::new(),
            latest: LatestByThread::default(),
            verdicts: image
                .verdicts
                .iter()
                .rev()
                .filter(|_| resource == Resource::MEMORY)
                .copied()
                .collect(),
            acquisitions: 0,
        }
    }

    #[inline(always)]
    pub fn apply(&mut self, event: &Event, shared: &mut Shared<impl Fold>) {
        match event.kind {
            Kind::Acquire { requested } => self.acquire(event, requested, shared),
            Kind::Release => self.release(event, shared),
            Kind::Trim { address, splits } => self.trim(event, address, splits, shared),
            Kind::Ref | Kind::Unref | Kind::Fail { .. } => self.count(event, shared),
            Kind::Describe => self.describe(event),
        }
    }

    #[inline(never)]
    pub fn apply_series(&mut self, series: Series, shared: &mut Shared<impl Fold>) {
        for event in series.events() {
            shared.sequence += 1;
            self.apply(&event, shared);
        }
    }

    pub fn live(&self) -> impl Iterator<Item = (u64, &Block)> {
        self.live.iter()
    }

    /// Hands over what is still live, and frees the tables.
    pub fn close(&mut self, fold: &mut impl Fold) {
        for (id, block) in mem::take(&mut self.live).iter() {
            fold.unreleased(id, block, &self.take_args(id));
        }
        (self.args, self.sites, self.recent_sites, self.latest) = Default::default();
    }

    #[inline(always)]
    fn acquire(&mut self, event: &Event, requested: u64, shared: &mut Shared<impl Fold>) {
        self.latest.set(event.thread, shared.sequence);
        let verdict = self.next_verdict();
        let selector = &shared.selector;
        let is_selected = (!selector.is_narrow
            || selector.has_event(event, requested, self.context_mask))
            && selector.has_verdict(verdict);
        let Some(site) = is_selected.then(|| self.site(event, shared)).flatten() else {
            if let Some(old) = self.live.remove(event.id) {
                self.supersede(event.id, old, shared.fold);
            }
            return;
        };
        let Event { size, time, thread, context, .. } = *event;
        let block = Block {
            size,
            requested,
            time,
            sequence: shared.sequence,
            site,
            thread,
            context,
            verdict,
        };
        if self.shape.rule != Rule::Flow {
            self.keep(event.id, block, shared.fold);
            if !event.args.is_empty() {
                self.keep_args(event.id, event.args);
            }
        }
        let is_peak = self.totals.acquire(block.weight(), self.shape);
        self.tell(event, Change::Acquired(&block), is_peak, shared);
    }

    #[inline(always)]
    fn next_verdict(&mut self) -> Option<Verdict> {
        let ordinal = self.acquisitions;
        self.acquisitions += 1;
        self.verdicts.pop_if(|run| run.end() <= ordinal);
        self.verdicts.last().filter(|run| run.first <= ordinal).map(|run| run.verdict)
    }

    #[inline(always)]
    fn site(&mut self, event: &Event, shared: &mut Shared<impl Fold>) -> Option<SiteId> {
        let key = u64::from(event.function.0) << 32 | u64::from(event.stack.0);
        let place = event.stack.0 as usize % RECENT_SITES;
        match self.recent_sites.get(place) {
            Some(&(known, site)) if known == key => site,
            _ => self.find_or_add_site(key, place, Site::of(event), shared),
        }
    }

    #[inline(never)]
    fn find_or_add_site(
        &mut self,
        key: u64,
        place: usize,
        site: Site,
        shared: &mut Shared<impl Fold>,
    ) -> Option<SiteId> {
        let id = *self.sites.entry(key).or_insert_with(|| {
            shared.selector.has_site(site).then(|| {
                shared.sites.push(site);
                SiteId(shared.sites.len() as u32 - 1)
            })
        });
        self.recent_sites.resize(RECENT_SITES, (u64::MAX, None));
        self.recent_sites[place] = (key, id);
        id
    }

    #[inline(always)]
    fn keep(&mut self, id: u64, block: Block, fold: &mut impl Fold) {
        if let Some(old) = self.live.insert(id, block) {
            self.supersede(id, old, fold);
        }
    }

    #[cold]
    fn supersede(&mut self, id: u64, old: Block, fold: &mut impl Fold) {
        self.totals.superseded += 1;
        fold.unreleased(id, &old, &self.take_args(id));
    }

    /// A later argument takes the place of an earlier one of its name.
    #[inline(never)]
    fn describe(&mut self, event: &Event) {
        if let Some(args) = self.args.get_mut(&event.id) {
            args.retain(|known| event.args.iter().all(|arg| arg.name != known.name));
            args.splice(..0, event.args.iter().map(Argument::from));
            args.truncate(Event::MAX_ARGS);
        }
    }

    #[inline(never)]
    fn keep_args(&mut self, id: u64, args: &[Arg]) {
        self.args.insert(id, args.iter().map(Argument::from).collect());
    }

    #[inline(never)]
    fn take_args(&mut self, id: u64) -> Vec<Argument> {
        self.args.remove(&id).unwrap_or_default()
    }

    #[inline(always)]
    fn release(&mut self, event: &Event, shared: &mut Shared<impl Fold>) {
        // The totals take the event's size, as the ledger does.
        let weight = |requested| Weight { count: 1, bytes: event.size, requested };
        if let Some(block) = self.live.remove(event.id) {
            if !self.args.is_empty() {
                self.take_args(event.id);
            }
            self.totals.release(weight(block.requested));
            let is_temporary = self.latest.get(block.thread) == Some(block.sequence);
            self.tell(event, Change::Released { block: &block, is_temporary }, false, shared);
        } else if !shared.selector.is_narrow {
            self.totals.release(weight(event.size));
            self.totals.older += 1;
            self.tell(event, Change::Older, false, shared);
        }
    }

    #[inline(never)]
    fn trim(&mut self, event: &Event, address: u64, splits: bool, shared: &mut Shared<impl Fold>) {
        let Some(block) = self.live.remove(event.id) else {
            if !shared.selector.is_narrow {
                let is_peak = self.count_trim(event, event.size, splits);
                self.tell(event, Change::Older, is_peak, shared);
            }
            return;
        };
        let args = self.take_args(event.id);
        let parts = block.around(address.wrapping_sub(event.id), event.size);
        let mut gone = block.weight();
        for (id, part) in [event.id, address.wrapping_add(event.size)].into_iter().zip(parts) {
            let Some(part) = part else { continue };
            gone -= part.weight();
            self.keep(id, part, shared.fold);
            if !args.is_empty() {
                self.args.insert(id, args.clone());
            }
        }
        if parts == [None, None] {
            self.totals.release(Weight { bytes: event.size, ..gone });
            return self.tell(
                event,
                Change::Released { block: &block, is_temporary: false },
                false,
                shared,
            );
        }
        let (gone, splits) = (Weight { count: 0, ..gone }, !parts.contains(&None));
        let is_peak = self.count_trim(event, gone.requested, splits);
        self.tell(event, Change::Trimmed { block: &block, gone, splits }, is_peak, shared);
    }

    /// Returns whether this makes a new peak, as a split can where only counts matter.
    fn count_trim(&mut self, event: &Event, requested: u64, splits: bool) -> bool {
        self.totals.release(Weight { count: 0, bytes: event.size, requested });
        splits && self.totals.acquire(Weight { count: 1, ..Weight::default() }, self.shape)
    }

    #[inline(never)]
    fn count(&mut self, event: &Event, shared: &mut Shared<impl Fold>) {
        let (selector, counts) = (&shared.selector, &mut self.totals.counts);
        let is_known = !selector.is_narrow || self.live.contains(event.id);
        let is_selected = || {
            selector.has_event(event, event.size, self.context_mask)
                && selector.has_site(Site::of(event))
        };
        match event.kind {
            Kind::Ref if is_known => counts.refs += 1,
            Kind::Unref if is_known => counts.unrefs += 1,
            Kind::Fail { .. } if is_selected() && selector.has_verdict(None) => counts.fails += 1,
            _ => return,
        }
        self.tell(event, Change::Nothing, false, shared);
    }

    #[inline(always)]
    fn tell(&self, event: &Event, change: Change, is_peak: bool, shared: &mut Shared<impl Fold>) {
        shared.fold.step(&Step { event, change, shape: self.shape, totals: &self.totals, is_peak });
    }
}

/// The number of each thread's latest acquisition. The current thread's needs no look-up.
#[derive(Default)]
struct LatestByThread {
    current: (u32, u64),
    others: HashMap<u32, u64>,
}

impl LatestByThread {
    #[inline]
    fn set(&mut self, thread: u32, sequence: u64) {
        let (before, its_latest) = mem::replace(&mut self.current, (thread, sequence));
        if before != thread {
            self.others.insert(before, its_latest);
        }
    }

    #[inline]
    fn get(&self, thread: u32) -> Option<u64> {
        if self.current.0 == thread {
            Some(self.current.1)
        } else {
            self.others.get(&thread).copied()
        }
    }
}
