//! Merging the rings of one process into the true order of its events.
//!
//! If one event made another possible, as a release does the next acquisition of the same id,
//! the first was published before the second was stamped. So once the time is past a stamp,
//! all that the event depends on is in the rings, with an earlier stamp. The merge takes the
//! time, reads the rings, and passes on what is older. It never waits for a thread, except
//! briefly for one that is inside `realloc`.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use foldhash::HashMap;
use ledger::rings::Kind;
use ledger::{Fault, Tap};
use resource::{Function, Resource};
use trace::{Event, ImageId, StackId};

use crate::Writer;
use crate::clock::Clock;
use crate::ring::{Record, Ring};
use crate::stacks::Stacks;

/// How many nanoseconds the merge waits for the outcome of a release. Nearly all succeed.
const PATIENCE: u64 = 200_000_000;
/// More rings than threads can have are a sign of a damaged pool.
const MOST_RINGS: usize = ledger::rings::CHUNKS;

/// How far to merge.
#[derive(Clone, Copy)]
pub enum Limit {
    /// Up to a stamp that was taken before the rings were read.
    Before(u64),
    /// All that is there, since no more will be read.
    End,
}

/// Where the events go.
pub struct Output<'a> {
    pub image: ImageId,
    pub writer: &'a mut Writer,
    pub clock: &'a Clock,
    pub stacks: &'a mut Stacks,
}

/// The rings of one process.
#[derive(Default)]
pub struct Merge {
    rings: Vec<Ring>,
    places: HashMap<u64, usize>,
    /// The rings that may have records.
    active: Vec<usize>,
    /// Releases that were taken to have happened, and had not.
    pub mistaken: u64,
}

impl Merge {
    /// Takes note of what the rings have gained, and tells how many bytes that is.
    pub fn gather(&mut self, tap: &mut Tap) -> Result<usize, Fault> {
        let mut bytes = 0;
        for piece in tap.pieces()? {
            let place = *self.places.entry(piece.ring).or_insert(self.rings.len());
            if place >= MOST_RINGS {
                return Err(Fault::Garbage);
            }
            self.rings.resize_with(self.places.len(), Ring::default);
            bytes += tap.length(&piece);
            self.rings[place].queue.push(piece);
            self.active.push(place);
        }
        self.active.sort_unstable();
        self.active.dedup();
        Ok(bytes)
    }

    /// Writes the gathered events, as far as their order is certain.
    pub fn run(&mut self, tap: &mut Tap, limit: Limit, out: &mut Output<'_>) -> Result<(), Fault> {
        let last = match limit {
            Limit::Before(stamp) => stamp,
            Limit::End => u64::MAX,
        };
        let mut heads = BinaryHeap::new();
        for &place in &self.active {
            heads.extend(
                self.rings[place].queue.next_stamp(tap)?.map(|stamp| Reverse((stamp, place))),
            );
        }
        let mut current = heads.pop();
        while let Some(Reverse((_, place))) = current.filter(|head| head.0.0 <= last) {
            let until = heads.peek().map_or(last, |next| next.0.0.min(last));
            current = match self.run_ring(place, tap, until, limit, out)? {
                Stop::Empty => heads.pop(),
                Stop::Waiting => break,
                Stop::At(stamp) => match heads.peek_mut() {
                    Some(mut next) if next.0.0 < stamp => {
                        Some(std::mem::replace(&mut *next, Reverse((stamp, place))))
                    }
                    _ => Some(Reverse((stamp, place))),
                },
            };
        }
        // What must wait is copied, so that its chunks can go back to the pool.
        for &place in &self.active {
            while self.rings[place].queue.fetch(tap)? {}
        }
        self.active.retain(|&place| !self.rings[place].queue.words().is_empty());
        Ok(())
    }

    /// Writes one ring's events up to a stamp.
    #[inline(always)]
    fn run_ring(
        &mut self,
        place: usize,
        tap: &mut Tap,
        until: u64,
        limit: Limit,
        out: &mut Output<'_>,
    ) -> Result<Stop, Fault> {
        let ring = &mut self.rings[place];
        while let Some(stamp) = ring.queue.next_stamp(tap)? {
            if stamp > until {
                return Ok(Stop::At(stamp));
            }
            let mut record = Record::parse(ring.queue.words()).ok_or(Fault::Garbage)?;
            let kind = match record.tag.kind {
                Kind::Acquire => Some(trace::Kind::Acquire { requested: record.extra }),
                Kind::Release => Some(trace::Kind::Release),
                Kind::Trim | Kind::Split => Some(trace::Kind::Trim {
                    address: record.extra,
                    splits: record.tag.kind == Kind::Split,
                }),
                Kind::Ref => Some(trace::Kind::Ref),
                Kind::Unref => Some(trace::Kind::Unref),
                Kind::Fail => Some(trace::Kind::Fail { errno: record.extra as i32 }),
                Kind::Describe => Some(trace::Kind::Describe),
                Kind::Thread => {
                    (ring.thread, ring.context) = (record.id as u32, record.size as u32);
                    None
                }
                Kind::Outcome => {
                    let was_presumed = ring.presumed.take_if(|id| *id == record.id).is_some();
                    self.mistaken += u64::from(was_presumed && record.size == 0);
                    None
                }
                Kind::Releasing => {
                    let id = record.id;
                    let happened = match (ring.queue.outcome(tap)?, limit) {
                        (Some(happened), _) => happened,
                        // The agent had not counted it either.
                        (None, Limit::End) => false,
                        (None, Limit::Before(now))
                            if out.clock.time(now) < out.clock.time(stamp) + PATIENCE =>
                        {
                            return Ok(Stop::Waiting);
                        }
                        (None, Limit::Before(_)) => {
                            ring.presumed = Some(id);
                            true
                        }
                    };
                    record = Record::parse(ring.queue.words()).ok_or(Fault::Garbage)?;
                    happened.then_some(trace::Kind::Release)
                }
            };
            let stack = match record.tag.stack {
                Some(change) => out
                    .stacks
                    .follow(&mut ring.path, change, record.frames, out.writer)
                    .ok_or(Fault::Garbage)?,
                None => StackId::NONE,
            };
            if let Some(kind) = kind {
                let event = Event {
                    image: out.image,
                    thread: ring.thread,
                    time: out.clock.time(stamp),
                    resource: Resource::from_number(record.tag.resource).ok_or(Fault::Garbage)?,
                    function: Function(record.tag.function),
                    context: ring.context,
                    kind,
                    id: record.id,
                    size: record.size,
                    stack,
                    args: &[],
                };
                if record.args.is_empty() {
                    out.writer.event(&event);
                } else {
                    write_with_args(&record, event, out.writer)?;
                }
            }
            let length = record.tag.length;
            ring.queue.consume(length);
        }
        Ok(Stop::Empty)
    }
}

#[inline(never)]
fn write_with_args(
    record: &Record<'_>,
    event: Event<'_>,
    writer: &mut Writer,
) -> Result<(), Fault> {
    writer.event(&Event { args: &record.parse_args().ok_or(Fault::Garbage)?, ..event });
    Ok(())
}

/// Why a ring gave way.
enum Stop {
    /// It has no more.
    Empty,
    /// Its next record has this later stamp.
    At(u64),
    /// Its next record is a release whose outcome is not known.
    Waiting,
}
