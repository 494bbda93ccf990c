//! What the processes of one program hold at each site, and have acquired there.
//!
//! A continuous profiler subtracts one profile from the next, so what was acquired must never fall.
//! It is therefore summed from each process's gains, and stays when a process or a site has gone.
//!
//! A profile's sum is the exact total. So a site is shown what it has acquired only as far as the
//! total has grown, and is owed the rest until a later profile has room.

use std::collections::{BTreeMap, HashMap};

use indexmap::IndexMap;
use ledgers::Ledger;
use resource::{Amount, Gaps, Resource, Rule, Shape};
use sites::{Description, Reader};

/// The most frames that the stacks of one program may have together.
const MAX_FRAMES: usize = 1 << 19;
/// The most resources of one program. Each process can declare its own.
const MAX_RESOURCES: usize = 128;

/// The user of a ledger, and a site's hash.
pub type Key = (u32, u64);

/// The figures of a site. One with no key and no description has what no site accounts for.
#[derive(Clone)]
pub struct Sample {
    pub key: Option<Key>,
    pub description: Option<Description>,
    pub alloc: Amount,
    pub live: Amount,
}

/// One resource of a program at one moment.
pub struct Reading {
    pub shape: Shape,
    /// The largest mean bytes between samples, if its sites are estimates.
    pub period: Option<u64>,
    pub samples: Vec<Sample>,
    pub gaps: Gaps,
}

struct Known {
    description: Description,
    alloc: Amount,
    /// How much of that the last profile had.
    shown: Amount,
}

/// What one resource has acquired.
struct Acquired {
    shape: Shape,
    exact: Amount,
    /// How much of that the last profile had at no site.
    rest: Amount,
}

/// The last reading of one process.
#[derive(Default)]
struct Member {
    uid: u32,
    sample_bytes: u64,
    gaps: Gaps,
    /// What each site had acquired and held, by its hash.
    sites: HashMap<u64, (Amount, Amount)>,
    /// The same of each resource, exactly.
    resources: BTreeMap<String, (Amount, Amount)>,
}

#[derive(Default)]
pub struct Totals {
    sites: IndexMap<Key, Known>,
    resources: BTreeMap<String, Acquired>,
    /// By the serial number of the ledger.
    members: HashMap<u64, Member>,
    frames: usize,
}

fn add(sum: &mut Amount, more: Amount) {
    *sum = Amount {
        count: sum.count.saturating_add(more.count),
        bytes: sum.bytes.saturating_add(more.bytes),
    };
}

/// Scales `parts` down where their sum is above `room`, and gives what is left of that.
fn fit(parts: &mut [Amount], mut room: Amount) -> Amount {
    let figures: [fn(&mut Amount) -> &mut u64; 2] = [|it| &mut it.count, |it| &mut it.bytes];
    for figure in figures {
        let mut wanted: u128 = parts.iter_mut().map(|part| u128::from(*figure(part))).sum();
        let room = figure(&mut room);
        for part in parts.iter_mut().map(figure) {
            let share = u128::from(*part) * u128::from(*room) / wanted.max(1);
            wanted -= u128::from(*part);
            *part = (*part).min(share as u64);
            *room -= *part;
        }
    }
    room
}

fn weight(description: &Description) -> usize {
    // What a site takes beside its frames.
    const SITE: usize = 16;
    SITE + description.stack.as_ref().map_or(0, |stack| stack.frames.len())
}

impl Totals {
    /// Takes a ledger that has just been refreshed.
    pub fn read(&mut self, ledger: &Ledger) {
        let Ok(sites) = ledger.sites() else { return };
        if self.frames >= MAX_FRAMES {
            self.forget_unused();
        }
        let (uid, snapshot, mut reader) = (ledger.uid(), ledger.snapshot(), Reader::new(ledger));
        let member = self.members.entry(ledger.serial()).or_default();
        (member.uid, member.sample_bytes, member.gaps) =
            (uid, snapshot.sample_bytes, snapshot.gaps);
        let before = std::mem::take(&mut member.sites);
        for site in
            sites.iter().filter(|it| !it.is_overflow() && it.live.max(it.alloc) != Amount::ZERO)
        {
            if !self.sites.contains_key(&(uid, site.hash)) && self.frames < MAX_FRAMES {
                let description = reader.describe(site);
                if reader.still_has(site) {
                    self.frames += weight(&description);
                    let known = Known { description, alloc: Amount::ZERO, shown: Amount::ZERO };
                    self.sites.insert((uid, site.hash), known);
                }
            }
            let Some(known) = self.sites.get_mut(&(uid, site.hash)) else { continue };
            // A site that was evicted and has come back begins again. What that hides goes to the rest.
            let gain =
                site.alloc.saturating_sub(before.get(&site.hash).map_or(Amount::ZERO, |it| it.0));
            let live =
                if known.description.shape.rule == Rule::Flow { Amount::ZERO } else { site.live };
            add(&mut known.alloc, gain);
            member.sites.insert(site.hash, (site.alloc, live));
        }
        for row in snapshot.rows() {
            let name = row.full_name();
            if !self.resources.contains_key(&name) && self.resources.len() >= MAX_RESOURCES {
                continue;
            }
            let (alloc, live) = member.resources.entry(name.clone()).or_default();
            let gain = row.counts.alloc.saturating_sub(*alloc);
            add(alloc, gain);
            *live = if row.shape.rule == Rule::Flow { Amount::ZERO } else { row.counts.live() };
            let none = Acquired { shape: row.shape, exact: Amount::ZERO, rest: Amount::ZERO };
            add(&mut self.resources.entry(name).or_insert(none).exact, gain);
        }
    }

    /// Takes a ledger that has ended.
    pub fn end(&mut self, ledger: &Ledger) {
        self.read(ledger);
        self.members.remove(&ledger.serial());
    }

    /// Moves the sites that no running process has to the rest, as after many deployments.
    fn forget_unused(&mut self) {
        self.sites.retain(|&(uid, hash), known| {
            let is_used =
                self.members.values().any(|it| it.uid == uid && it.sites.contains_key(&hash));
            if !is_used {
                self.frames -= weight(&known.description);
                let acquired = self.resources.get_mut(&known.description.resource);
                acquired.into_iter().for_each(|it| add(&mut it.rest, known.shown));
            }
            is_used
        });
    }

    pub fn frames(&self) -> usize {
        self.frames
    }

    /// Whether a running process has a site.
    pub fn has(&self, ledger: &Ledger, (uid, hash): Key) -> bool {
        let member = self.members.get(&ledger.serial());
        member.is_some_and(|member| member.uid == uid && member.sites.contains_key(&hash))
    }

    /// The sites of a resource whose names may yet change.
    pub fn unnamed(&self, resource: &str) -> Vec<Key> {
        let is_unnamed =
            |site: &Description| site.stack.as_ref().is_some_and(|stack| !stack.is_final());
        let all = self.sites.iter().filter(|(_, it)| it.description.resource == resource);
        all.filter(|(_, it)| is_unnamed(&it.description)).map(|(&key, _)| key).collect()
    }

    pub fn stack_mut(&mut self, key: Key) -> Option<&mut symbolizer::Stack> {
        self.sites.get_mut(&key)?.description.stack.as_mut()
    }

    /// Those of its running processes.
    pub fn gaps(&self) -> Gaps {
        self.members.values().map(|member| member.gaps).fold(Gaps(0), Gaps::union)
    }

    /// `None` if no process of the program has counted that resource.
    pub fn reading(&mut self, resource: &str) -> Option<Reading> {
        let gaps = self.gaps();
        let acquired = self.resources.get_mut(resource)?;
        let (mut by_site, mut live) = (HashMap::<Key, Amount>::new(), Amount::ZERO);
        for member in self.members.values() {
            for (&hash, &(_, live)) in &member.sites {
                add(by_site.entry((member.uid, hash)).or_default(), live);
            }
            member.resources.get(resource).into_iter().for_each(|it| add(&mut live, it.1));
        }
        let own = self.sites.iter_mut().filter(|(_, it)| it.description.resource == resource);
        let mut own: Vec<_> = own.collect();
        let mut lives: Vec<_> =
            own.iter().map(|(key, _)| by_site.get(key).copied().unwrap_or_default()).collect();
        let rest_live = fit(&mut lives, live);
        let mut owed: Vec<_> =
            own.iter().map(|(_, it)| it.alloc.saturating_sub(it.shown)).collect();
        let unshown = acquired.exact.saturating_sub(acquired.rest);
        let room = own.iter().fold(unshown, |room, (_, it)| room.saturating_sub(it.shown));
        add(&mut acquired.rest, fit(&mut owed, room));
        let samples = own.iter_mut().zip(owed).zip(lives).map(|(((key, known), paid), live)| {
            add(&mut known.shown, paid);
            let description = Some(known.description.clone());
            Sample { key: Some(**key), description, alloc: known.shown, live }
        });
        let rest = Sample { key: None, description: None, alloc: acquired.rest, live: rest_live };
        let mean = self.members.values().map(|member| member.sample_bytes).max();
        let is_sampled = Resource::from_name(resource).is_some_and(Resource::is_sampled);
        let period = is_sampled.then(|| mean.unwrap_or(resource::env::DEFAULT_SAMPLE_BYTES));
        Some(Reading {
            shape: acquired.shape,
            period,
            gaps,
            samples: samples.chain([rest]).collect(),
        })
    }
}

impl Reading {
    /// What has changed since an earlier one. What is live can fall, and then wraps.
    pub fn since(mut self, earlier: Self) -> Self {
        let mut earlier: HashMap<_, _> =
            earlier.samples.into_iter().map(|it| (it.key, it)).collect();
        let mut subtract = |sample: &mut Sample| {
            if let Some(before) = earlier.remove(&sample.key) {
                sample.alloc = sample.alloc.saturating_sub(before.alloc);
                sample.live = sample.live.wrapping_sub(before.live);
            }
        };
        self.samples.iter_mut().for_each(&mut subtract);
        // The sites that were forgotten meanwhile have passed to the rest, which is last.
        let last = self.samples.len() - 1;
        for before in earlier.into_values() {
            let rest = &mut self.samples[last];
            rest.alloc = rest.alloc.saturating_sub(before.alloc);
            rest.live = rest.live.wrapping_sub(before.live);
        }
        self
    }
}
