//! Merging the rings of one process into the true order of its events.
//!
//! If one event made another possible, as a release does the next acquisition of the same id,
//! the first was published before the second was stamped. So once the time is past a stamp,
//! all that the event depends on is in the rings, with an earlier stamp. The merge takes the
//! time, reads the rings, and passes on what is older. It never waits for a thread, except
//! briefly for one that is inside `realloc`.

mod queue;
#[cfg(test)]
mod tests;

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;
use ledger::record::{CopiedWord, Kind, Record, Short, decode_args};
use ledgers::Fault;
use resource::Arg;

use self::queue::{Queue, Source};
use crate::clock::MILLISECOND;

/// How long a `Releasing` waits for its `Outcome`. It is then presumed to have succeeded, as
/// nearly all do.
const OUTCOME_TIMEOUT: u64 = 200 * MILLISECOND;
/// Each ring has a chunk, so more rings than chunks mean a damaged pool.
const MAX_RINGS: usize = ledger::rings::CHUNKS;

/// How far to merge.
#[derive(Clone, Copy)]
pub enum Limit {
    /// Up to a stamp that was taken before the rings were read.
    Stamp(u64),
    /// Everything, since the rings will not be read again.
    End,
}

/// The words of a [`Short`] record.
pub type ShortWords = [CopiedWord; Short::LENGTH];

/// Short records that lie within so many units of a stamp get one time. That is at most 16 µs, and a
/// trace keeps times to 100.
const SAME_TIME: u64 = 1 << 14;
/// Runs are searched for their end in steps of so many records.
const GROUP: usize = 8;

/// Takes the merged records. A method returns `None` for a record that makes no sense.
pub trait Sink {
    /// What a ring's earlier records say about its later ones, such as their thread.
    type RingState: Default;

    /// In nanoseconds.
    fn time_of_stamp(&self, stamp: u64) -> u64;

    fn event(
        &mut self,
        ring: &mut Self::RingState,
        record: &Record<'_>,
        kind: trace::Kind,
        args: &[Arg<'_>],
    ) -> Option<()>;

    /// Whether [`Self::short_events`] can stand in for [`Self::event`].
    fn takes_shorts(&self, _: &Self::RingState) -> bool {
        false
    }

    /// Takes events that come one after another, of which the first has this stamp.
    fn short_events(
        &mut self,
        _: &mut Self::RingState,
        _stamp: u64,
        _: &[ShortWords],
    ) -> Option<()> {
        None
    }

    /// A record that is no event, such as the `Releasing` of a `realloc` that failed.
    fn other_record(&mut self, ring: &mut Self::RingState, record: &Record<'_>) -> Option<()>;
}

/// The rings of one process. `T` is the sink's [`Sink::RingState`].
pub struct Merge<S: Source, T> {
    rings: Vec<Ring<S, T>>,
    /// By a ring's number, its index in `rings`.
    indexes: HashMap<u64, usize>,
    /// The indexes of the rings that may have records.
    active: Vec<usize>,
    wrongly_presumed: u64,
}

struct Ring<S: Source, T> {
    queue: Queue<S>,
    state: T,
    /// The id of a release that was passed on before its `Outcome` came.
    presumed: Option<u64>,
}

/// Why a ring stopped giving records.
enum Stop {
    Empty,
    /// The next record has this stamp, which is too late.
    At(u64),
    AwaitsOutcome,
}

impl<S: Source, T: Default> Merge<S, T> {
    pub fn new() -> Self {
        let (rings, indexes, active) = Default::default();
        Self { rings, indexes, active, wrongly_presumed: 0 }
    }

    /// Queues what the rings have gained, and returns how many bytes that is. [`Self::run`] must
    /// follow before the next call.
    pub fn poll(&mut self, source: &mut S) -> Result<usize, Fault> {
        let mut bytes = 0;
        for slice in source.new_slices()? {
            let index = *self.indexes.entry(S::ring_of(&slice)).or_insert(self.rings.len());
            if index >= MAX_RINGS {
                return Err(Fault::Garbage);
            }
            if index == self.rings.len() {
                self.rings.push(Ring { queue: Queue::new(), state: T::default(), presumed: None });
            }
            bytes += source.bytes_in(&slice);
            self.rings[index].queue.push(slice);
            self.active.push(index);
        }
        self.active.sort_unstable();
        self.active.dedup();
        Ok(bytes)
    }

    /// Whether all that was polled has been passed on, and no `Outcome` is still to come.
    pub fn is_drained(&self) -> bool {
        self.active.is_empty() && self.rings.iter().all(|ring| ring.presumed.is_none())
    }

    /// How many releases were passed on after [`OUTCOME_TIMEOUT`], and then failed.
    pub fn wrongly_presumed(&self) -> u64 {
        self.wrongly_presumed
    }

    /// Passes the queued records on, as far as their order is certain.
    pub fn run(
        &mut self,
        source: &mut S,
        limit: Limit,
        sink: &mut impl Sink<RingState = T>,
    ) -> Result<(), Fault> {
        let last = match limit {
            Limit::Stamp(stamp) => stamp,
            Limit::End => u64::MAX,
        };
        let mut heads = BinaryHeap::new();
        for &index in &self.active {
            let stamp = self.rings[index].queue.next_stamp(source)?;
            heads.extend(stamp.map(|stamp| Reverse((stamp, index))));
        }
        let mut current = heads.pop();
        while let Some(Reverse((stamp, index))) = current
            && stamp <= last
        {
            let until = heads.peek().map_or(last, |&Reverse((next, _))| next.min(last));
            current = match self.run_ring(index, source, until, limit, sink)? {
                Stop::Empty => heads.pop(),
                Stop::AwaitsOutcome => break,
                Stop::At(stamp) => match heads.peek_mut() {
                    Some(mut next) if next.0.0 < stamp => {
                        Some(std::mem::replace(&mut *next, Reverse((stamp, index))))
                    }
                    _ => Some(Reverse((stamp, index))),
                },
            };
        }
        // Threads block when the pool is empty. So the records that must wait are copied out, which
        // returns their chunks.
        for &index in &self.active {
            while self.rings[index].queue.copy_next(source)? {}
        }
        self.active.retain(|&index| !self.rings[index].queue.words().is_empty());
        Ok(())
    }

    /// Passes on one ring's records up to the stamp `until`.
    #[inline(always)]
    fn run_ring(
        &mut self,
        index: usize,
        source: &mut S,
        until: u64,
        limit: Limit,
        sink: &mut impl Sink<RingState = T>,
    ) -> Result<Stop, Fault> {
        let ring = &mut self.rings[index];
        loop {
            ring.pass_plain_events(until, sink).ok_or(Fault::Garbage)?;
            match ring.queue.next_stamp(source)? {
                None => return Ok(Stop::Empty),
                Some(stamp) if stamp > until => return Ok(Stop::At(stamp)),
                Some(_) => {
                    if !ring.pass_any_record(source, limit, &mut self.wrongly_presumed, sink)? {
                        return Ok(Stop::AwaitsOutcome);
                    }
                }
            }
        }
    }
}

/// The short records that `words` begin with, up to the stamp `until`. `stamp` goes on from that of
/// the record before them to that of the last.
#[inline(always)]
fn short_run<'a>(words: &'a [CopiedWord], stamp: &mut u64, until: u64) -> &'a [ShortWords] {
    let records = words.as_chunks().0;
    let done = take_groups::<GROUP>(records, stamp, until);
    &records[..done + take_groups::<1>(&records[done..], stamp, until)]
}

/// How many records lie in the whole groups of `N` with which such a run begins. A group takes one branch.
#[inline(always)]
fn take_groups<const N: usize>(records: &[ShortWords], stamp: &mut u64, until: u64) -> usize {
    let groups = records.as_chunks::<N>().0.iter().map_while(|group| {
        let are_short = group.iter().fold(true, |all, it| all & Short::decode(it).is_some());
        let next = stamp.wrapping_add(group.iter().map(|it| Short::of(it).delay).sum());
        (are_short && next <= until).then(|| *stamp = next)
    });
    N * groups.count()
}

impl<S: Source, T> Ring<S, T> {
    /// The fast path, which takes nearly all of a trace: copied acquisitions and releases that
    /// have no arguments.
    #[inline(always)]
    fn pass_plain_events(&mut self, until: u64, sink: &mut impl Sink<RingState = T>) -> Option<()> {
        let Self { queue, state, .. } = self;
        let (mut words, mut stamp) = (queue.words(), queue.last_stamp());
        let before = words.len();
        let takes_shorts = sink.takes_shorts(state);
        loop {
            if takes_shorts && let Some(first) = Short::decode(words) {
                let first = stamp.wrapping_add(first.delay);
                let shorts =
                    short_run(words, &mut stamp, first.saturating_add(SAME_TIME).min(until));
                if shorts.is_empty() {
                    break;
                }
                sink.short_events(state, first, shorts)?;
                words = &words[shorts.as_flattened().len()..];
                continue;
            }
            let is_plain = |record: &Record| record.stamp <= until && record.args.is_empty();
            let Some(record) = Record::decode(words, stamp).filter(is_plain) else { break };
            // One call for each kind, so that the inlined encoder is specialised for it.
            match record.tag.kind {
                Kind::Acquire => {
                    let kind = trace::Kind::Acquire { requested: record.extra };
                    sink.event(state, &record, kind, &[])?
                }
                Kind::Release => sink.event(state, &record, trace::Kind::Release, &[])?,
                _ => break,
            }
            (words, stamp) = (&words[record.tag.length..], record.stamp);
        }
        queue.consume(before - words.len(), stamp);
        Some(())
    }

    /// Passes on the next record. Returns false if that record must wait for its `Outcome`.
    #[inline(never)]
    fn pass_any_record(
        &mut self,
        source: &mut S,
        limit: Limit,
        wrongly_presumed: &mut u64,
        sink: &mut impl Sink<RingState = T>,
    ) -> Result<bool, Fault> {
        let Record { tag, stamp, id, size, extra, .. } = self.queue.front()?;
        let kind = match tag.kind {
            Kind::Acquire => Some(trace::Kind::Acquire { requested: extra }),
            Kind::Release => Some(trace::Kind::Release),
            Kind::Trim | Kind::Split => {
                Some(trace::Kind::Trim { address: extra, splits: tag.kind == Kind::Split })
            }
            Kind::Ref => Some(trace::Kind::Ref),
            Kind::Unref => Some(trace::Kind::Unref),
            Kind::Fail => Some(trace::Kind::Fail { errno: extra as i32 }),
            Kind::Describe => Some(trace::Kind::Describe),
            Kind::Thread | Kind::CacheStack | Kind::Hint | Kind::Function => None,
            Kind::Outcome => {
                let was_presumed = self.presumed.take_if(|presumed| *presumed == id).is_some();
                *wrongly_presumed += u64::from(was_presumed && size == 0);
                None
            }
            Kind::Releasing => match (self.queue.find_outcome(source)?, limit) {
                (Some(succeeded), _) => succeeded.then_some(trace::Kind::Release),
                // The process ended inside `realloc`, before the agent counted the release.
                (None, Limit::End) => None,
                (None, Limit::Stamp(now)) => {
                    if sink.time_of_stamp(now) < sink.time_of_stamp(stamp) + OUTCOME_TIMEOUT {
                        return Ok(false);
                    }
                    self.presumed = Some(id);
                    Some(trace::Kind::Release)
                }
            },
        };
        // `find_outcome` may have moved the buffer.
        let record = self.queue.front()?;
        let passed = match kind {
            Some(kind) => decode_args(record.args)
                .collect::<Option<Vec<_>>>()
                .and_then(|args| sink.event(&mut self.state, &record, kind, &args)),
            None => sink.other_record(&mut self.state, &record),
        };
        self.queue.consume(tag.length, stamp);
        passed.map(|()| true).ok_or(Fault::Garbage)
    }
}
