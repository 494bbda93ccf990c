//! Random interleavings of threads and a recorder, against a log of what each thread did and when.

use std::collections::VecDeque;

use ledger::layout::Word;
use ledger::record::{RECORD_HEAD, Stack, Tag, encode_args};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;

use super::*;

const THREADS: usize = 4;

#[derive(Clone, Copy, Debug)]
enum Call {
    Malloc,
    Free,
    /// An acquisition with an argument, which takes the slow path.
    Open,
    Realloc {
        succeeds: bool,
    },
}

#[derive(Clone, Debug)]
enum Step {
    /// The thread stamps or publishes its next record. An idle thread first begins `call`. With
    /// `new_chunk`, a record that is published begins a chunk.
    Thread { thread: usize, call: Call, new_chunk: bool },
    /// The recorder takes the time, reads one ring, or merges: whichever comes next.
    Recorder,
    /// Nothing runs for `OUTCOME_TIMEOUT`.
    Stall,
}

fn step() -> impl Strategy<Value = Step> {
    let call = prop_oneof![
        Just(Call::Malloc),
        Just(Call::Free),
        Just(Call::Open),
        any::<bool>().prop_map(|succeeds| Call::Realloc { succeeds }),
    ];
    let thread = (0..THREADS, call, prop::bool::weighted(0.3))
        .prop_map(|(thread, call, new_chunk)| Step::Thread { thread, call, new_chunk });
    prop_oneof![40 => thread, 20 => Just(Step::Recorder), 1 => Just(Step::Stall)]
}

/// One record of the log. Its index there is its id.
#[derive(Clone, Copy, Debug)]
struct Logged {
    thread: usize,
    kind: Kind,
    has_args: bool,
    /// For a `Releasing` or an `Outcome`: the index of the former, and whether the call succeeds.
    realloc: Option<(usize, bool)>,
    stamped: Option<u64>,
    published: Option<u64>,
    /// Whether the recorder has read it.
    is_seen: bool,
    /// Whether it is a `Releasing` that the recorder had to pass on with no `Outcome`.
    timed_out: bool,
}

impl Logged {
    /// `previous` is the stamp of its ring's last record. One plain event in three is never short.
    fn words(&self, index: usize, previous: u64) -> Vec<u64> {
        if self.realloc.is_none() && !self.has_args && !index.is_multiple_of(3) {
            let (is_release, delay) =
                (self.kind == Kind::Release, self.stamped.unwrap() - previous);
            let short = Short {
                is_release,
                function: 0,
                stack: 0,
                size: 0,
                slack: 0,
                id: index as u64,
                delay,
            };
            if let Some(words) = short.encode() {
                return words.into();
            }
        }
        let (id, size) = self.realloc.unwrap_or((index, false));
        let mut words = vec![0, self.stamped.unwrap(), id as u64, size.into()];
        words.resize(RECORD_HEAD + usize::from(self.kind.has_extra()), 0);
        if self.has_args {
            let args = [const { Word::new() }; 3];
            encode_args(&[Arg::int("index", index as i64)], &args);
            words.extend(args.iter().map(Word::get));
        }
        let (kind, length) = (self.kind, words.len());
        words[0] = Tag { kind, resource: 0, function: 0, length, stack: Stack::None }.encode();
        words
    }
}

/// The slices that the recorder has read in this round, each with its ring.
#[derive(Default)]
struct Pool {
    slices: Vec<(usize, Vec<u64>)>,
    uncopied: usize,
}

impl Source for Pool {
    type Slice = (usize, Vec<u64>);

    fn new_slices(&mut self) -> Result<Vec<Self::Slice>, Fault> {
        self.uncopied += self.slices.len();
        Ok(std::mem::take(&mut self.slices))
    }

    fn ring_of((ring, _): &Self::Slice) -> u64 {
        *ring as u64
    }

    fn bytes_in(&self, (_, words): &Self::Slice) -> usize {
        words.len() * 8
    }

    fn copy_slice(&mut self, (_, words): &Self::Slice, buffer: &mut [u8]) -> Result<(), Fault> {
        buffer.copy_from_slice(&Vec::from_iter(words.iter().flat_map(|word| word.to_ne_bytes())));
        self.uncopied -= 1;
        Ok(())
    }
}

/// The index and kind of each event, and whether it had its argument.
impl Sink for Vec<(usize, trace::Kind, bool)> {
    type RingState = ();

    fn time_of_stamp(&self, stamp: u64) -> u64 {
        stamp
    }

    fn event(
        &mut self,
        (): &mut (),
        record: &Record,
        kind: trace::Kind,
        args: &[Arg],
    ) -> Option<()> {
        self.push((record.id as usize, kind, args == [Arg::int("index", record.id as i64)]));
        Some(())
    }

    /// Both ways for a short record get their turn.
    fn takes_shorts(&self, (): &()) -> bool {
        !self.len().is_multiple_of(4)
    }

    fn short_events(&mut self, (): &mut (), _: u64, shorts: &[ShortWords]) -> Option<()> {
        for Short { is_release, id, .. } in shorts.iter().map(Short::of) {
            let kind = if is_release {
                trace::Kind::Release
            } else {
                trace::Kind::Acquire { requested: 0 }
            };
            self.push((id as usize, kind, false));
        }
        Some(())
    }

    fn other_record(&mut self, (): &mut (), _: &Record) -> Option<()> {
        Some(())
    }
}

#[derive(Default)]
struct Thread {
    /// The indexes of the records of its present call that are not published yet.
    unpublished: VecDeque<usize>,
    /// The slices that the recorder has not read.
    slices: Vec<Vec<u64>>,
    /// That of the last record that it has published.
    stamp: u64,
}

struct World {
    now: u64,
    log: Vec<Logged>,
    threads: [Thread; THREADS],
    /// The stamp of the recorder's present round, and how many rings it has read in that.
    round: Option<(u64, usize)>,
    pool: Pool,
    merge: Merge<Pool, ()>,
    output: Vec<(usize, trace::Kind, bool)>,
}

impl World {
    fn begin_call(&mut self, thread: usize, call: Call) {
        let first = self.log.len();
        let (kinds, realloc): (&[Kind], _) = match call {
            Call::Malloc | Call::Open => (&[Kind::Acquire], None),
            Call::Free => (&[Kind::Release], None),
            Call::Realloc { succeeds } => {
                (&[Kind::Releasing, Kind::Outcome], Some((first, succeeds)))
            }
        };
        self.log.extend(kinds.iter().map(|&kind| Logged {
            thread,
            kind,
            has_args: matches!(call, Call::Open),
            realloc,
            stamped: None,
            published: None,
            is_seen: false,
            timed_out: false,
        }));
        self.threads[thread].unpublished.extend(first..self.log.len());
    }

    fn run_thread(&mut self, thread: usize, call: Call, new_chunk: bool) {
        if self.threads[thread].unpublished.is_empty() {
            self.begin_call(thread, call);
        }
        let Thread { unpublished, slices, stamp } = &mut self.threads[thread];
        let index = unpublished[0];
        let record = &mut self.log[index];
        if record.stamped.is_none() {
            record.stamped = Some(self.now);
            return;
        }
        record.published = Some(self.now);
        unpublished.pop_front();
        if new_chunk || slices.is_empty() {
            // A chunk that was closed after all its records were read gives an empty slice.
            slices.resize(slices.len().max(usize::from(new_chunk)) + 1, Vec::new());
        }
        slices
            .last_mut()
            .unwrap()
            .extend(record.words(index, std::mem::replace(stamp, record.stamped.unwrap())));
    }

    fn read_ring(&mut self, thread: usize) {
        self.pool.slices.extend(self.threads[thread].slices.drain(..).map(|words| (thread, words)));
        for record in self.log.iter_mut().filter(|record| record.thread == thread) {
            record.is_seen = record.published.is_some();
        }
    }

    fn merge(&mut self, limit: Limit) {
        self.merge.poll(&mut self.pool).unwrap();
        self.merge.run(&mut self.pool, limit, &mut self.output).unwrap();
        assert_eq!(self.pool.uncopied, 0, "a chunk was not returned");
    }

    fn run_recorder(&mut self) {
        self.round = match self.round {
            None => Some((self.now, 0)),
            Some((stamp, THREADS)) => {
                self.merge(Limit::Stamp(stamp));
                self.check_round(stamp);
                None
            }
            Some((stamp, ring)) => {
                self.read_ring(ring);
                Some((stamp, ring + 1))
            }
        };
    }

    /// Whether the record must be in the output, by what the recorder has seen.
    fn is_event(&self, index: usize) -> bool {
        let Logged { kind, realloc, is_seen, timed_out, .. } = self.log[index];
        match (kind, realloc) {
            (Kind::Releasing, Some((_, succeeds))) => {
                timed_out || succeeds && self.log[index + 1].is_seen
            }
            _ => is_seen && kind != Kind::Outcome,
        }
    }

    /// A round passes on all that is older than its stamp, up to a `Releasing` that must wait.
    fn check_round(&mut self, stamp: u64) {
        let mut horizon = stamp;
        for index in 0..self.log.len() {
            let Logged { kind, stamped, is_seen, .. } = self.log[index];
            if kind == Kind::Releasing && is_seen && !self.log[index + 1].is_seen {
                self.log[index].timed_out = stamp >= stamped.unwrap() + OUTCOME_TIMEOUT;
                if !self.log[index].timed_out {
                    horizon = horizon.min(stamped.unwrap());
                }
            }
        }
        let is_written = |index| self.output.iter().any(|&(written, ..)| written == index);
        for index in (0..self.log.len()).filter(|&index| self.is_event(index)) {
            assert!(
                self.log[index].stamped > Some(horizon - 1) || is_written(index),
                "{index} is late"
            );
            assert!(is_written(index) || !self.merge.is_drained(), "{index} is not drained");
        }
        let is_in_realloc = |pair: &[Logged]| {
            pair[0].kind == Kind::Releasing && pair[0].is_seen && !pair[1].is_seen
        };
        assert!(!(self.merge.is_drained() && self.log.windows(2).any(is_in_realloc)));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn each_event_comes_once_and_after_all_that_it_can_depend_on(steps in vec(step(), 0..250)) {
        let (log, threads, round, pool, output) = Default::default();
        let mut world = World { now: 1, log, threads, round, pool, merge: Merge::new(), output };
        for step in steps {
            world.now += 1;
            match step {
                Step::Thread { thread, call, new_chunk } => world.run_thread(thread, call, new_chunk),
                Step::Recorder => world.run_recorder(),
                Step::Stall => world.now += OUTCOME_TIMEOUT,
            }
        }
        // The process is killed, with its threads anywhere in their calls.
        (0..THREADS).for_each(|thread| world.read_ring(thread));
        world.merge(Limit::End);

        let World { log, output, .. } = &world;
        let event = |index: usize| match log[index].kind {
            Kind::Acquire => (index, trace::Kind::Acquire { requested: 0 }, log[index].has_args),
            _ => (index, trace::Kind::Release, false),
        };
        let expected: Vec<_> = (0..log.len()).filter(|&index| world.is_event(index)).map(event).collect();
        let mut sorted = output.clone();
        sorted.sort_by_key(|&(index, ..)| index);
        prop_assert_eq!(sorted, expected);

        for (position, &(first, ..)) in output.iter().enumerate() {
            for &(second, ..) in &output[position + 1..] {
                prop_assert!(log[second].published > log[first].stamped, "{} before {}", first, second);
            }
        }
        let was_wrong = |pair: &&[Logged]| {
            pair[0].timed_out && pair[1].is_seen && matches!(pair[1].realloc, Some((_, false)))
        };
        prop_assert_eq!(world.merge.wrongly_presumed(), log.windows(2).filter(was_wrong).count() as u64);
    }
}
