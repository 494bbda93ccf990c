//! The sampled blocks, of the heap and of Python's allocator.
//!
//! A sample is kept until its block is freed, at every level, so that a change of level leaves no
//! phantom at a site.

use core::sync::atomic::{AtomicU8, Ordering::Relaxed};

use ledger::layout::{LedgerMemory, Word};
use resource::{Amount, Resource};

use super::{mean, totals};
use crate::count::local::local;
use crate::count::sampler::Countdown;
use crate::count::thread_counters::OwnCounters;
use crate::image::types::Site;
use crate::store::table::{IdInfo, Table, or_miss};

const FILTER_SIZE: usize = 1 << 16;
/// Blocks that start within 64 bytes share a count.
pub const FILTER_SHIFT: u32 = 6;

/// The sampled heap blocks, with their weights.
static SAMPLES: Table = Table::new();
/// The same for Python's blocks.
static PYTHON: Table = Table::new();
/// How many there are in both.
static LIVE: Word = Word::new();
/// How many samples have each hash, so that `free` seldom needs to look one up.
#[unsafe(link_section = ".bss.tables")]
pub static FILTER: [AtomicU8; FILTER_SIZE] = [const { AtomicU8::new(0) }; FILTER_SIZE];

/// The weight of an acquisition that is to be sampled.
#[inline(always)]
pub fn draw(ledger: &LedgerMemory, countdown: Countdown<'_>, size: u64) -> Option<Amount> {
    if countdown.has_expired() { expire(ledger, &countdown, size) } else { None }
}

#[cold]
#[inline(never)]
fn expire(ledger: &LedgerMemory, countdown: &Countdown<'_>, size: u64) -> Option<Amount> {
    let drawn_with = Some(countdown.mean.get()).filter(|&mean| mean != 0);
    let mean = mean::reconsider(ledger, LIVE.get(), drawn_with);
    local().sampler.expire(countdown, size, mean, || seed(ledger)).filter(|_| totals::is_on(ledger))
}

/// Lets a thread whose heap has grown follow a lower mean. A slow leak would otherwise take minutes
/// to reach a sample point that was drawn with the first one.
#[cold]
#[inline(never)]
pub fn after_growth(ledger: &LedgerMemory, counters: OwnCounters) {
    let mean = mean::reconsider(ledger, LIVE.get(), None);
    if local().sampler.shorten(&counters.countdown(Resource::MEMORY), mean, || seed(ledger)) {
        counters.follow_sample_point();
    }
}

fn seed(ledger: &LedgerMemory) -> u64 {
    static THREADS: Word = Word::new();
    ledger.header.identity.id.get() ^ THREADS.add(1).wrapping_mul(0xd134_2543_de82_ef95)
}

/// Neighbouring blocks get neighbouring counts, so a small heap touches few cache lines.
#[inline(always)]
fn filter(id: u64) -> &'static AtomicU8 {
    &FILTER[(id >> FILTER_SHIFT) as usize % FILTER_SIZE]
}

/// Whether a heap block may have a sample.
#[inline(always)]
pub fn may_have(id: u64) -> bool {
    filter(id).load(Relaxed) != 0
}

/// Counts a sample in or out. A count in the filter that has reached its limit stays there.
fn count_live(id: u64, change: i8) {
    LIVE.add(i64::from(change).cast_unsigned());
    let _ = filter(id).fetch_update(Relaxed, Relaxed, |count| {
        (count != u8::MAX).then(|| count.saturating_add_signed(change))
    });
}

/// A sample as the table keeps it.
pub fn entry(site: Site, weight: Amount) -> IdInfo {
    IdInfo { size: weight.bytes, site, note: weight.count as u32 }
}

fn table(resource: Resource) -> &'static Table {
    if resource == Resource::PYTHON { &PYTHON } else { &SAMPLES }
}

/// Keeps the sample of a block.
#[cold]
pub fn keep(ledger: &LedgerMemory, resource: Resource, id: u64, sample: IdInfo) {
    match table(resource).insert(resource, id, sample) {
        Ok(None) => count_live(id, 1),
        // The block that had this address was freed unseen.
        Ok(Some(stale)) => release(ledger, stale),
        Err(_) => release(ledger, sample),
    }
}

/// Takes the sample of a block out, if it has one.
#[inline(always)]
pub fn take(resource: Resource, id: u64) -> Option<IdInfo> {
    #[cold]
    #[inline(never)]
    fn look_up(resource: Resource, id: u64) -> Option<IdInfo> {
        let sample = or_miss(table(resource).remove(resource, id))?;
        sample.inspect(|_| count_live(id, -1))
    }
    if may_have(id) { look_up(resource, id) } else { None }
}

/// Counts a sample as no longer live.
#[cold]
pub fn release(ledger: &LedgerMemory, sample: IdInfo) {
    totals::release(ledger, sample.site, Amount { count: sample.note.into(), bytes: sample.size });
}

pub fn table_address() -> usize {
    SAMPLES.address()
}

pub fn after_fork() {
    // Samples that a fork loses only make an estimate a little too high.
    SAMPLES.after_fork();
    PYTHON.after_fork();
}

/// Drops every sample of the heap, and leaves the sites as they are.
pub fn forget_all() {
    SAMPLES.extract(&mut |_, _, _| true, &mut |id, _| count_live(id, -1));
}
