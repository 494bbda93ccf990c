//! Writing one thread's records.

use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::{Relaxed, Release};

use ledger::layout::{File, Word};
use ledger::rings::{
    CHUNK_HEAD, CHUNK_WORDS, CHUNKS, Change, Kind, Pool, RECORD_HEAD, State, Tag, argument, flags,
};
use preload::Next;
use resource::{Arg, Value};

use super::pool;
use crate::event::Event;
use crate::stacks::{self, Captured};
use crate::{arch, sys};

/// With the deepest stack, the longest record then fits in a chunk.
const MOST_ARGS: usize = 8;
const LONGEST_NAME: usize = 64;
const LONGEST_TEXT: usize = 1024;

unsafe extern "C" {
    /// glibc clears this when the first thread is made.
    safe static __libc_single_threaded: AtomicU8;
}

/// One event, as it goes into a ring.
pub struct Record<'a> {
    pub kind: Kind,
    pub event: &'a Event,
    pub extra: u64,
    pub stack: Option<Captured<'a>>,
    pub args: &'a [Arg<'a>],
}

/// The writing end of a ring. All zeroes is one that has not been used.
pub struct Ring {
    /// The recorder, and the generation of the pool, that the rest is for.
    token: u64,
    generation: u64,
    number: u64,
    /// How many chunks it has given this recorder.
    sequence: u64,
    /// Its chunk, the words that are left in it, and its last stored state, which is 0 if it has none.
    chunk: usize,
    left: usize,
    state: u64,
    /// The thread and the contexts that the recorder knows it by.
    thread: u64,
    /// How many frames of the last capture the recorder has.
    sent: usize,
}

impl Ring {
    /// Tells it that a capture has changed all but `kept` outer frames.
    #[inline(always)]
    pub fn keep_frames(&mut self, kept: usize) {
        self.sent = self.sent.min(kept);
    }

    /// Makes it a ring of the present recorder's, and gives the pool.
    #[inline(always)]
    pub fn join(&mut self, ledger: &File) -> Option<&'static Pool> {
        let token = ledger.header.control.recorder.get();
        if self.token == token && self.generation == pool::generation() {
            pool::current()
        } else {
            self.rejoin(ledger, token)
        }
    }

    #[cold]
    fn rejoin(&mut self, ledger: &File, token: u64) -> Option<&'static Pool> {
        let pool = pool::map(ledger).filter(|_| token != 0)?;
        if self.generation == pool::generation() {
            self.close(pool);
        } else {
            (self.generation, self.number) = (pool::generation(), pool::add_ring());
        }
        *self = Self {
            token,
            sequence: 0,
            chunk: 0,
            left: 0,
            state: 0,
            thread: u64::MAX,
            sent: 0,
            ..*self
        };
        Some(pool)
    }

    fn close(&mut self, pool: &Pool) {
        if self.state != 0 {
            let closed = State { closed: true, ..State::decode(self.state) };
            pool.entries[self.chunk % CHUNKS].state.0.store(closed.encode(), Release);
        }
        (self.state, self.left) = (0, 0);
    }

    #[cold]
    #[inline(never)]
    fn next_chunk(&mut self, ledger: &File, pool: &Pool) -> Option<()> {
        self.close(pool);
        let (chunk, serial) = pool::take(ledger, pool, self.token)?;
        let head: [u64; CHUNK_HEAD] = [self.token, self.number, self.sequence];
        pool.chunks.get(chunk)?.iter().zip(head).for_each(|(word, value)| word.set(value));
        (self.chunk, self.left) = (chunk, CHUNK_WORDS - CHUNK_HEAD);
        self.state = State { serial, closed: false, used: CHUNK_HEAD }.encode();
        self.sequence += 1;
        Some(())
    }

    /// Room for a record, which [`Self::publish`] then shows to the recorder.
    #[inline(always)]
    fn room<'a>(&mut self, ledger: &File, pool: &'a Pool, length: usize) -> Option<&'a [Word]> {
        if self.left < length {
            self.next_chunk(ledger, pool)?;
        }
        pool.chunks.get(self.chunk)?.get(CHUNK_WORDS.wrapping_sub(self.left)..)?.get(..length)
    }

    #[inline(always)]
    fn publish(&mut self, pool: &Pool, length: usize) {
        self.left -= length;
        self.state += length as u64;
        if let Some(entry) = pool.entries.get(self.chunk) {
            entry.state.0.store(self.state, Release);
        }
    }

    #[cold]
    fn introduce(&mut self, ledger: &File, pool: &Pool) -> Option<()> {
        let local = arch::local();
        // A vfork child must not leave its id behind in its parent's variables.
        if local.id.get() == 0 && !crate::process::is_borrowed() {
            local.id.set(sys::thread_id());
        }
        let tag =
            Tag { kind: Kind::Thread, resource: 0, function: 0, length: RECORD_HEAD, stack: None };
        let words = self.room(ledger, pool, RECORD_HEAD)?;
        let values = [tag.encode(), now(pool), local.id.get().into(), local.context.get().into()];
        words.iter().zip(values).for_each(|(word, value)| word.set(value));
        self.publish(pool, RECORD_HEAD);
        self.thread = thread_and_context();
        Some(())
    }

    /// Appends a record, unless there is no room to be had.
    #[inline(always)]
    pub fn write(&mut self, ledger: &File, pool: &Pool, record: Record<'_>) -> Option<()> {
        let Record { kind, event, extra, stack, args } = record;
        if self.thread != thread_and_context() {
            self.introduce(ledger, pool)?;
        }
        let added = stack.and_then(|stack| stack.addresses.get(self.sent..)).unwrap_or_default();
        let fixed = RECORD_HEAD + usize::from(kind.has_extra());
        let length = fixed + added.len() + if args.is_empty() { 0 } else { put_args(args, &[]) };
        let (head, rest) = self.room(ledger, pool, length)?.split_at_checked(fixed)?;
        let change = stack.map(|stack| Change {
            kept: self.sent,
            added: added.len(),
            truncated: stack.truncated,
        });
        let tag = Tag {
            kind,
            resource: event.resource.number(),
            function: event.function.0,
            length,
            stack: change,
        };
        for (word, value) in head.iter().zip([tag.encode(), now(pool), event.id, event.size, extra])
        {
            word.set(value);
        }
        for (word, &address) in rest.iter().zip(added) {
            word.set(stacks::place(ledger, address).frame.0);
        }
        if !args.is_empty() {
            put_args(args, rest.get(added.len()..)?);
        }
        self.sent += added.len();
        self.publish(pool, length);
        Some(())
    }
}

#[inline(always)]
fn thread_and_context() -> u64 {
    let local = arch::local();
    u64::from(local.id.get()) << 32 | u64::from(local.context.get())
}

/// Writes as much of the arguments as `words` holds, and gives the number that they need.
#[inline(never)]
fn put_args(args: &[Arg<'_>], words: &[Word]) -> usize {
    let mut count = 0;
    let mut put = |value: u64| {
        words.get(count).inspect(|word| word.set(value));
        count += 1;
    };
    for arg in args.iter().take(MOST_ARGS) {
        let (kind, number, text) = match arg.value {
            Value::Int(number) => (argument::INT, number.to_ne_bytes(), None),
            Value::Hex(number) => (argument::HEX, number.to_ne_bytes(), None),
            Value::Text(text) => {
                (argument::TEXT, [0; 8], Some(text.get(..LONGEST_TEXT).unwrap_or(text)))
            }
        };
        let (name, value) =
            (arg.name.get(..LONGEST_NAME).unwrap_or(arg.name), text.unwrap_or(&number));
        put(kind | (name.len() as u64) << 16 | (value.len() as u64) << 32);
        for bytes in name.chunks(8).chain(value.chunks(8)) {
            put(u64::from_ne_bytes(core::array::from_fn(|index| {
                bytes.get(index).copied().unwrap_or(0)
            })));
        }
    }
    count
}

/// The time by which the recorder merges the rings. With several threads it must not be read
/// before the loads by which this thread learnt of another's work.
#[inline(always)]
fn now(pool: &Pool) -> u64 {
    if pool.head.flags.get() & flags::CYCLES != 0 {
        arch::cycles(__libc_single_threaded.load(Relaxed) == 0)
    } else {
        monotonic()
    }
}

/// The monotonic clock through libc's own function, which needs no system call. A preloaded
/// one, such as libfaketime's, may lie.
#[inline(never)]
fn monotonic() -> u64 {
    static CLOCK: Next = Next::new("__clock_gettime");
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: this is the function's prototype, and `time` is writable.
    unsafe {
        let clock: unsafe extern "C" fn(libc::clockid_t, *mut libc::timespec) -> i32 =
            core::mem::transmute(CLOCK.address());
        clock(libc::CLOCK_MONOTONIC, &raw mut time);
    }
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
