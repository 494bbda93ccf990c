//! Writing one thread's records.

use core::iter::empty;
use core::sync::atomic::Ordering::{Release, SeqCst};
use core::sync::atomic::compiler_fence;

use ledger::layout::{Frame, LedgerMemory, Word};
use ledger::record::{CACHED_STACKS, Change, Kind, RECORD_HEAD, Short, Stack, Tag, encode_args};
use ledger::rings::flags::{ALL_STACKS, STACKS};
use ledger::rings::{CHUNK_HEAD, CHUNK_WORDS, Pool, State};
use resource::{Arg, Resource};

use super::clock::Clock;
use super::pool;
use crate::arch;
use crate::base::sys;
use crate::count::local::local;
use crate::image::types::Event;
use crate::image::vfork;
use crate::store::libraries::Captured;
use crate::store::python::FunctionBuffer;

const PREFETCH_BYTES: usize = 512;

/// A stack for a record.
#[derive(Clone, Copy)]
pub enum Traced<'a> {
    None,
    New(Captured<'a>),
    /// The recorder knows the stack by this number.
    Known(usize),
}

/// One event, as it goes into a ring.
#[derive(Clone, Copy)]
pub struct Record<'a> {
    pub kind: Kind,
    pub event: &'a Event,
    pub extra: u64,
    pub stack: Traced<'a>,
    pub args: &'a [Arg<'a>],
}

impl Record<'_> {
    /// Its words as a [`Short`] with no delay, if it can be one.
    #[inline(always)]
    fn as_short(self) -> Option<[u64; Short::LENGTH]> {
        let Self { kind, event: &Event { resource, function, id, size }, extra, stack, args } =
            self;
        let stack = match stack {
            _ if resource != Resource::MEMORY || !args.is_empty() => return None,
            Traced::None => 0,
            Traced::Known(number) => number % CACHED_STACKS + 1,
            Traced::New(_) => return None,
        };
        let (is_release, slack) = match kind {
            Kind::Acquire => (false, size.wrapping_sub(extra)),
            Kind::Release => (true, 0),
            _ => return None,
        };
        Short { is_release, function: function.0, stack, size, slack, id, delay: 0 }.encode()
    }
}

/// The chunk that a ring is filling.
#[derive(Clone, Copy)]
struct Chunk {
    words: &'static [Word; CHUNK_WORDS],
    /// Where the recorder reads its state.
    entry: &'static Word,
    pool: &'static Pool,
}

/// The writing end of a ring. All zeroes is one that has not been used.
#[derive(Default)]
pub struct Ring {
    /// The recorder, and the generation of the pool, that the rest is for.
    token: u64,
    generation: u64,
    number: u64,
    /// How many chunks the ring has given this recorder.
    sequence: u64,
    /// How many times the ring has joined a recorder.
    session: u64,
    pool: Option<&'static Pool>,
    chunk: Option<Chunk>,
    /// Its [`State`], as a word.
    state: u64,
    /// The thread and the contexts that the recorder knows the ring by.
    thread: u64,
    /// How many frames of the last capture the recorder has.
    sent: usize,
    clock: Clock,
    /// Whether all acquisitions have stacks, and nothing else has.
    is_usual: bool,
    /// The fields are being changed together, and may disagree.
    is_changing: bool,
}

impl Ring {
    /// Notes that a capture has changed all but `kept` outer frames.
    #[inline(always)]
    pub fn keep_frames(&mut self, kept: usize) {
        self.sent = self.sent.min(kept);
    }

    /// Makes the ring usable again after a jump has abandoned a write. The recorder may not have been
    /// shown the last record, so the chunk is closed. The recorder may have missed frames, a thread or the
    /// number of a stack, so all are sent afresh.
    pub fn recover(&mut self) {
        if self.is_changing || self.generation != pool::generation() {
            // The next event joins as a new ring.
            *self = Self { session: self.session, ..Self::default() };
        }
        self.close();
        (self.sent, self.thread) = (0, u64::MAX);
        self.session += 1;
    }

    /// Makes a change that [`Self::recover`] must not find half done.
    fn change(&mut self, change: impl FnOnce(&mut Self)) {
        self.is_changing = true;
        compiler_fence(SeqCst);
        change(self);
        compiler_fence(SeqCst);
        self.is_changing = false;
    }

    /// Makes this a ring of the present recorder's, and gives the pool.
    #[inline(always)]
    pub fn join(&mut self, ledger: &LedgerMemory) -> Option<&'static Pool> {
        let token = ledger.header.control.recorder.get();
        if self.belongs_to(token) { self.pool } else { self.rejoin(ledger, token) }
    }

    /// Whether the ring has joined the recorder with this token, in this process.
    #[inline(always)]
    pub fn belongs_to(&self, token: u64) -> bool {
        self.token == token && self.generation == pool::generation()
    }

    /// Whether the ring has joined the recorder with this token, which knows the ring's thread.
    #[inline(always)]
    pub fn is_known_to(&self, token: u64) -> bool {
        self.token == token && self.thread == thread_and_context()
    }

    #[cold]
    fn rejoin(&mut self, ledger: &LedgerMemory, token: u64) -> Option<&'static Pool> {
        let pool = pool::map(ledger).filter(|_| token != 0)?;
        let (generation, session) = (pool::generation(), self.session + 1);
        let number = if self.generation == generation {
            self.close();
            self.number
        } else {
            pool::add_ring()
        };
        self.change(|ring| {
            *ring = Self {
                token,
                generation,
                number,
                session,
                pool: Some(pool),
                thread: u64::MAX,
                is_usual: pool.head.size_count.get() == 0
                    && pool.head.flags.get() & (STACKS | ALL_STACKS) == STACKS,
                is_changing: true,
                ..Self::default()
            };
        });
        self.pool
    }

    fn close(&mut self) {
        self.change(|ring| {
            if let Some(Chunk { entry, .. }) = ring.chunk.take() {
                entry
                    .0
                    .store(State { closed: true, ..State::decode(ring.state) }.encode(), Release);
            }
        });
    }

    #[cold]
    #[inline(never)]
    fn next_chunk(&mut self, ledger: &LedgerMemory, pool: &'static Pool) -> Option<()> {
        self.close();
        let (index, serial) = pool::take(ledger, pool, self.token)?;
        let (words, entry) = (pool.chunks.get(index)?, &pool.entries.get(index)?.state);
        let head: [u64; CHUNK_HEAD] = [self.token, self.number, self.sequence];
        words.iter().zip(head).for_each(|(word, value)| word.set(value));
        self.change(|ring| {
            ring.chunk = Some(Chunk { words, entry, pool });
            ring.state = State { serial, closed: false, used: CHUNK_HEAD }.encode();
            ring.sequence += 1;
        });
        Some(())
    }

    /// The next words of the chunk, if it has so many left.
    #[inline(always)]
    fn room_left(&self, length: usize) -> Option<&'static [Word]> {
        let used = State::used_of_open(self.state);
        self.chunk?.words.get(used..used.checked_add(length)?)
    }

    /// Room for a record, which [`Self::publish`] must then show to the recorder.
    #[inline(always)]
    fn room(
        &mut self,
        ledger: &LedgerMemory,
        pool: &'static Pool,
        length: usize,
    ) -> Option<&'static [Word]> {
        match self.room_left(length) {
            None => self.next_chunk(ledger, pool).and_then(|()| self.room_left(length)),
            room => room,
        }
    }

    #[inline(always)]
    fn publish(&mut self, length: usize) {
        let (chunk, state) = (self.chunk, self.state + length as u64);
        // After a jump the chunk is closed with this state, which must cover only whole records.
        compiler_fence(SeqCst);
        self.state = state;
        chunk.inspect(|chunk| chunk.entry.0.store(state, Release));
    }

    /// Whether every acquisition is written with its stack.
    pub fn has_every_stack(&self) -> bool {
        self.is_usual
    }

    /// Changes whenever the recorder's knowledge of the ring starts afresh.
    #[inline(always)]
    pub fn session(&self) -> u64 {
        self.session
    }

    /// Appends a record that is no event. It needs no time of its own.
    fn write_notice(
        &mut self,
        ledger: &LedgerMemory,
        pool: &'static Pool,
        kind: Kind,
        [id, size]: [u64; 2],
        args: &[Arg<'_>],
    ) -> Option<()> {
        let length = RECORD_HEAD + encode_args(args, &[]);
        let tag = Tag { kind, resource: 0, function: 0, length, stack: Stack::None };
        let words = self.room(ledger, pool, length)?;
        encode_args(args, words.get(RECORD_HEAD..)?);
        words
            .iter()
            .zip([tag.encode(), self.clock.last(), id, size])
            .for_each(|(word, value)| word.set(value));
        self.publish(length);
        Some(())
    }

    /// Tells the recorder the number of the last stack.
    pub fn number_stack(
        &mut self,
        ledger: &LedgerMemory,
        pool: &'static Pool,
        number: usize,
    ) -> Option<()> {
        self.write_notice(ledger, pool, Kind::CacheStack, [number as u64, 0], &[])
    }

    /// Tells the recorder the names of the Python functions that are new in a stack.
    #[inline(never)]
    pub fn name_functions(
        &mut self,
        ledger: &LedgerMemory,
        pool: &'static Pool,
        stack: Captured<'_>,
    ) -> Option<()> {
        let (python, mut buffer) = (stack.python?, FunctionBuffer::new());
        for (index, &word) in python.merged().iter().enumerate().skip(self.sent) {
            let Some((key, _)) = Frame(word).python_line() else { continue };
            python.send_once(key, self.session, || {
                // Once finalization has begun there is no name to be had.
                let Some(function) = python.function(index, &mut buffer) else { return Some(()) };
                self.write_notice(
                    ledger,
                    pool,
                    Kind::Function,
                    [0; 2],
                    &[Arg::text("", function.0)],
                )
            })?;
        }
        Some(())
    }

    #[cold]
    fn introduce(&mut self, ledger: &LedgerMemory, pool: &'static Pool) -> Option<()> {
        let local = local();
        // A vfork child must not leave its id behind in its parent's variables.
        if local.id.get() == 0 && !vfork::in_child(Some(ledger)) {
            local.id.set(sys::thread_id());
        }
        self.write_notice(
            ledger,
            pool,
            Kind::Thread,
            [local.id.get().into(), local.context.get().into()],
            &[],
        )?;
        self.thread = thread_and_context();
        Some(())
    }

    /// Waits for a chunk, if need be, so that the next [`Self::write`] of this stack and these
    /// arguments waits for nothing.
    pub fn make_room(
        &mut self,
        ledger: &LedgerMemory,
        pool: &'static Pool,
        stack: Option<Captured<'_>>,
        args: &[Arg<'_>],
    ) -> Option<()> {
        if let Some(stack) = stack.filter(|stack| stack.python.is_some()) {
            self.name_functions(ledger, pool, stack)?;
        }
        // Naming a new library takes a lock and system calls, so the frames are looked up now.
        let depth = stack.map_or(0, |stack| {
            stack.frames(self.sent..stack.depth()).fold(0, |depth, _| depth + 1)
        });
        // The record may need an introduction of its thread before it, and has an extra word.
        let length = 2 * RECORD_HEAD + 1 + depth + encode_args(args, &[]);
        self.room(ledger, pool, length).map(drop)
    }

    /// Appends a record, unless there is no room to be had.
    #[inline(always)]
    pub fn write(
        &mut self,
        ledger: &LedgerMemory,
        pool: &'static Pool,
        record: Record<'_>,
    ) -> Option<()> {
        if self.thread != thread_and_context() {
            self.introduce(ledger, pool)?;
        }
        self.try_short(record).or_else(|| self.write_long(ledger, pool, record))
    }

    /// Appends a [`Short`] record, if the event and the room that is left allow one. The recorder must
    /// know the ring's thread.
    #[inline(always)]
    pub fn try_short(&mut self, record: Record<'_>) -> Option<()> {
        let words = record.as_short()?;
        if self.clock.try_share(self.chunk?.pool) {
            self.append_short(words)
        } else {
            self.append_stamped(words[0], words[1])
        }
    }

    #[inline(never)]
    fn append_stamped(&mut self, first: u64, second: u64) -> Option<()> {
        // The clock must not move on for a record that is not written.
        self.room_left(Short::LENGTH)?;
        let delay = self.clock.try_advance(self.chunk?.pool, Short::MAX_DELAY)?;
        self.append_short(Short::delayed([first, second], delay))?;
        self.clock.published();
        Some(())
    }

    #[inline(always)]
    fn append_short(&mut self, words: [u64; Short::LENGTH]) -> Option<()> {
        let [first, second] = self.room_left(Short::LENGTH)? else { return None };
        // The recorder's processor had these cache lines last.
        arch::prefetch((&raw const *first).addr() + PREFETCH_BYTES);
        first.set(words[0]);
        second.set(words[1]);
        self.publish(Short::LENGTH);
        Some(())
    }

    #[inline(always)]
    fn write_long(
        &mut self,
        ledger: &LedgerMemory,
        pool: &'static Pool,
        record: Record<'_>,
    ) -> Option<()> {
        match record.stack {
            Traced::None => self.append(ledger, pool, record, Stack::None, empty()),
            Traced::Known(number) => {
                self.append(ledger, pool, record, Stack::Known(number), empty())
            }
            Traced::New(stack) => {
                // The innermost frame is the one that made the capture.
                let callers = stack.depth().saturating_sub(1);
                let kept = self.sent.min(callers);
                let change = Change { kept, added: callers - kept, truncated: stack.truncated };
                self.append(
                    ledger,
                    pool,
                    record,
                    Stack::Changed(change),
                    stack.frames(kept..callers),
                )?;
                self.sent = callers;
                Some(())
            }
        }
    }

    #[inline(always)]
    fn append(
        &mut self,
        ledger: &LedgerMemory,
        pool: &'static Pool,
        record: Record<'_>,
        stack: Stack,
        added: impl Iterator<Item = Frame>,
    ) -> Option<()> {
        let Record { kind, event, extra, args, .. } = record;
        let fixed = RECORD_HEAD + usize::from(kind.has_extra());
        let depth = if let Stack::Changed(change) = stack { change.added } else { 0 };
        let length = fixed + depth + if args.is_empty() { 0 } else { encode_args(args, &[]) };
        let (head, rest) = self.room(ledger, pool, length)?.split_at_checked(fixed)?;
        let tag = Tag {
            kind,
            resource: event.resource.number(),
            function: event.function.0,
            length,
            stack,
        };
        let stamp = self.clock.now(pool);
        for (word, value) in head.iter().zip([tag.encode(), stamp, event.id, event.size, extra]) {
            word.set(value);
        }
        for (word, frame) in rest.iter().zip(added) {
            word.set(frame.0);
        }
        if !args.is_empty() {
            encode_args(args, rest.get(depth..)?);
        }
        self.publish(length);
        self.clock.published();
        Some(())
    }
}

#[inline(always)]
fn thread_and_context() -> u64 {
    let local = local();
    u64::from(local.context.get()) << 32 | u64::from(local.id.get())
}
