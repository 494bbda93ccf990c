//! The recorder's end of a process's rings.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::io;
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::sync::{Arc, Weak};

use rustix::fs::{FallocateFlags, OFlags, fallocate};

use crate::bytes::{field, read, read_list};
use crate::directory::lock_byte;
use crate::handle::Handle;
use crate::{Fault, Ledger};
use ledger::layout::{Header, Status, Word};
use ledger::rings::{
    CHUNK_HEAD, CHUNK_WORDS, CHUNKS, Entry, ExitPause, Head, MAX_SIZES, Pool, SAVED_REGISTERS,
    State,
};

const WORD: usize = size_of::<Word>();
const RECORDER: usize = offset_of!(Header, control.recorder);

/// A random number that can stand for a recorder or a session.
pub fn new_token() -> u64 {
    (RandomState::new().hash_one(std::process::id()) >> 2).max(1)
}

/// What a recorder asks of the agents.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Request {
    /// The recorder's own number: see [`crate::Watcher::announce_recorder`].
    pub token: u64,
    /// The bits of [`ledger::rings::flags`].
    pub flags: u64,
    /// If there are any, only events of these sizes get a stack. At most [`MAX_SIZES`] count.
    pub sizes: Vec<u64>,
}

impl Request {
    /// As the value of `RTRACE_RECORDER`.
    pub fn to_variable(&self) -> String {
        let numbers = [self.token, self.flags].into_iter().chain(self.sizes.iter().copied());
        numbers.map(|number| number.to_string()).collect::<Vec<_>>().join(",")
    }
}

/// The figures by which a recorder knows that there is something new to read.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Progress {
    /// Events that found no room, under any recorder.
    pub lost: u64,
    /// Grows when the list of libraries changes.
    pub library_changes: u64,
    /// How often it has begun to call `fork` or `daemon`.
    pub forks: u64,
}

/// A thread that waits at the exit of its process, with the fields of [`ExitPause`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PausedThread {
    pub thread: u32,
    pub stack_pointer: u64,
    pub thread_pointer: u64,
    pub is_in_handler: bool,
    /// An agent of layout 1 gives 0.
    pub instruction_pointer: u64,
    pub registers: [u64; SAVED_REGISTERS],
}

/// The fields of [`ExitPause`] that describe a whole process. An agent of layout 1 gives zeroes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Landmarks {
    pub objects: u64,
    pub program_headers_offset: u64,
    pub first_stack_pointer: u64,
    pub first_thread_pointer: u64,
    pub tls_bytes: u64,
    pub control_block_bytes: u64,
    pub allocator_tls_offset: u64,
    pub allocator_tls_bytes: u64,
    pub allocator_variables: u64,
    pub suppressions: u64,
}

/// New words of one ring.
#[derive(Clone, Copy, Debug)]
pub struct ChunkSlice {
    /// The ring's number.
    pub ring: u64,
    index: usize,
    sequence: u64,
    state: State,
}

/// What has been read of one use of a chunk.
#[derive(Clone, Copy, Default)]
struct Cursor {
    serial: u64,
    /// Its ring and its place in that, unless it was written for an earlier recorder.
    place: Option<(u64, u64)>,
    read: usize,
}

/// Copies the records out of one process's pool.
pub struct RingReader {
    handle: Arc<Handle>,
    /// Where the pool begins in the file.
    pool: usize,
    token: u64,
    cursors: Vec<Cursor>,
    /// For each ring, the place of the chunk that is being read.
    sequences: HashMap<u64, u64>,
}

/// Changes the tick of one process, for as long as its [`RingReader`] exists.
pub struct Ticker {
    handle: Weak<Handle>,
    offset: usize,
}

impl Ticker {
    /// As [`RingReader::tick`].
    pub fn tick(&self, stamp: u64) {
        self.handle.upgrade().inspect(|handle| _ = put(handle, self.offset, stamp));
    }

    /// Whether its reader still exists.
    pub fn is_open(&self) -> bool {
        self.handle.strong_count() > 0
    }
}

fn put(handle: &Handle, offset: usize, word: u64) -> io::Result<()> {
    handle.file().map_err(io::Error::other)?.write_all_at(&word.to_ne_bytes(), offset as u64)
}

impl Ledger {
    /// Opens the rings of a process that began under the recorder with this token.
    pub fn rings(&self, token: u64) -> Result<RingReader, Fault> {
        // The name of a ledger that has ended may be gone, and then nothing needs to be written.
        let (access, file) = match self.handle.reopen(OFlags::RDWR) {
            Ok(file) => (OFlags::RDWR, Arc::new(file)),
            Err(Fault::Shortage) => return Err(Fault::Shortage),
            Err(_) => (OFlags::RDONLY, self.file()?),
        };
        Ok(RingReader {
            handle: Arc::new(Handle { access, kept: Some(file), ..self.handle.clone() }),
            pool: self.offsets.pool,
            token,
            cursors: Vec::new(),
            sequences: Default::default(),
        })
    }
}

impl RingReader {
    fn head(&self) -> usize {
        self.pool + offset_of!(Pool, head)
    }

    fn entry(&self, index: usize) -> usize {
        self.pool + offset_of!(Pool, entries) + index * size_of::<Entry>()
    }

    fn chunk(&self, index: usize) -> usize {
        self.pool + offset_of!(Pool, chunks) + index * CHUNK_WORDS * WORD
    }

    fn put(&self, offset: usize, word: u64) -> io::Result<()> {
        put(&self.handle, offset, word)
    }

    /// Gives up the descriptor, and opens the file for each use. That also ends a [`Self::claim`].
    pub fn without_descriptor(self) -> Self {
        Self { handle: Arc::new(Handle { kept: None, ..Handle::clone(&self.handle) }), ..self }
    }

    fn word(&self, offset: usize) -> Result<u64, Fault> {
        Ok(read(&*self.handle.file()?, offset, &mut [0; WORD])?.word())
    }

    /// Keeps other recorders from attaching, unless one already does that.
    pub fn claim(&self) -> bool {
        self.handle.file().is_ok_and(|file| lock_byte(&file, 0, libc::F_WRLCK).is_ok())
    }

    /// Turns tracing on in a running process. The request's token must be this reader's.
    pub fn attach(&self, request: &Request) -> io::Result<()> {
        let length = (self.pool + size_of::<Pool>()) as u64;
        let file = self.handle.file().map_err(io::Error::other)?;
        if file.metadata()?.len() < length {
            file.set_len(length)?;
        }
        let sizes = &request.sizes[..request.sizes.len().min(MAX_SIZES)];
        for (index, &size) in sizes.iter().enumerate() {
            self.put(self.head() + offset_of!(Head, sizes) + index * WORD, size)?;
        }
        self.put(self.head() + offset_of!(Head, size_count), sizes.len() as u64)?;
        self.put(self.head() + offset_of!(Head, flags), request.flags)?;
        self.put(RECORDER, self.token)
    }

    /// Turns tracing off, and tells whether it was still on. What is in the rings can still be read.
    pub fn detach(&self) -> bool {
        self.word(RECORDER) == Ok(self.token) && self.put(RECORDER, 0).is_ok()
    }

    /// After [`Self::detach`] and the last reading, frees the memory of the returned chunks.
    pub fn free_chunks(&self) {
        let (Ok(file), Ok(entries)) = (self.handle.file(), self.entries()) else { return };
        for (index, _) in
            entries.iter().enumerate().filter(|(_, (state, returned))| state.serial == *returned)
        {
            let hole = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
            let _ = fallocate(&file, hole, self.chunk(index) as u64, (CHUNK_WORDS * WORD) as u64);
        }
    }

    /// The command line of a program that was recorded from its start, a zero after each word.
    pub fn command(&self) -> Result<Vec<u8>, Fault> {
        let mut buffer = [0; size_of::<Head>()];
        let head = read(&*self.handle.file()?, self.head(), &mut buffer)?;
        let length = field!(head, Head, command_length).word() as usize;
        Ok(field!(head, Head, command).all().iter().take(length).copied().collect())
    }

    /// Has the threads read the time afresh.
    pub fn tick(&self, stamp: u64) {
        let _ = self.put(self.head() + offset_of!(Head, tick), stamp);
    }

    pub fn ticker(&self) -> Ticker {
        Ticker {
            handle: Arc::downgrade(&self.handle),
            offset: self.head() + offset_of!(Head, tick),
        }
    }

    /// The thread that waits for this recorder, if one does and has not been released.
    pub fn paused(&self) -> Result<Option<PausedThread>, Fault> {
        if self.word(self.head() + offset_of!(Head, exit_pause.waiting))? != self.token {
            return Ok(None);
        }
        let mut buffer = [0; size_of::<ExitPause>()];
        let exit_pause =
            read(&*self.handle.file()?, self.head() + offset_of!(Head, exit_pause), &mut buffer)?;
        let mut registers =
            field!(exit_pause, ExitPause, registers).items::<Word>().map(|word| word.word());
        let is_waiting = field!(exit_pause, ExitPause, waiting).word() == self.token
            && field!(exit_pause, ExitPause, answer).word() != self.token;
        Ok(is_waiting.then(|| PausedThread {
            thread: field!(exit_pause, ExitPause, thread).word() as u32,
            stack_pointer: field!(exit_pause, ExitPause, stack_pointer).word(),
            thread_pointer: field!(exit_pause, ExitPause, thread_pointer).word(),
            is_in_handler: field!(exit_pause, ExitPause, exit).word() != 0,
            instruction_pointer: field!(exit_pause, ExitPause, instruction_pointer).word(),
            registers: std::array::from_fn(|_| registers.next().unwrap_or(0)),
        }))
    }

    /// Those of a process that is paused, or has asked to be watched.
    pub fn landmarks(&self) -> Result<Landmarks, Fault> {
        let mut buffer = [0; size_of::<ExitPause>()];
        let all =
            read(&*self.handle.file()?, self.head() + offset_of!(Head, exit_pause), &mut buffer)?;
        Ok(Landmarks {
            allocator_variables: field!(all, ExitPause, allocator_variables).word(),
            objects: field!(all, ExitPause, objects).word(),
            program_headers_offset: field!(all, ExitPause, program_headers_offset).word(),
            first_stack_pointer: field!(all, ExitPause, first_stack_pointer).word(),
            first_thread_pointer: field!(all, ExitPause, first_thread_pointer).word(),
            tls_bytes: field!(all, ExitPause, tls_bytes).word(),
            control_block_bytes: field!(all, ExitPause, control_block_bytes).word(),
            allocator_tls_offset: field!(all, ExitPause, allocator_tls_offset).word(),
            allocator_tls_bytes: field!(all, ExitPause, allocator_tls_bytes).word(),
            suppressions: field!(all, ExitPause, suppressions).word(),
        })
    }

    /// Lets a process that has asked to be watched go on.
    pub fn confirm_watch(&self) {
        let _ = self.put(self.head() + offset_of!(Head, exit_pause.watched), self.token);
    }

    /// Lets a held process end. If this fails, it does so when its wait times out.
    pub fn release(&self) {
        let _ = self.put(self.head() + offset_of!(Head, exit_pause.answer), self.token);
    }

    /// The inode of the ledger, by which its mappings can be known.
    pub fn inode(&self) -> u64 {
        self.handle.inode
    }

    /// How far the process has come.
    pub fn progress(&self) -> Result<Progress, Fault> {
        let mut buffer = [0; size_of::<Status>()];
        let status = read(&*self.handle.file()?, offset_of!(Header, status), &mut buffer)?;
        Ok(Progress {
            lost: field!(status, Status, lost).word(),
            library_changes: field!(status, Status, library_changes).word(),
            forks: field!(status, Status, forks).word(),
        })
    }

    fn entries(&self) -> Result<Vec<(State, u64)>, Fault> {
        read_list::<Entry, _>(
            &*self.handle.file()?,
            (offset_of!(Header, status.chunks), self.entry(0)),
            CHUNKS,
            |entry| {
                (
                    State::decode(field!(entry, Entry, state).word()),
                    field!(entry, Entry, returned).word(),
                )
            },
        )
    }

    /// If this fails, the chunk stays out of use, and the agent counts what it loses by that.
    fn give_back(&self, index: usize, serial: u64) {
        let _ = self.put(self.entry(index) + offset_of!(Entry, returned), serial);
    }

    /// Everything that was published before this call and has not been read, each ring's
    /// pieces in their order.
    pub fn slices(&mut self) -> Result<Vec<ChunkSlice>, Fault> {
        let entries = self.entries()?;
        self.cursors.resize(entries.len(), Cursor::default());
        let mut slices = Vec::new();
        for (index, (state, _)) in entries
            .into_iter()
            .enumerate()
            .filter(|(_, (state, returned))| state.serial != *returned)
        {
            if self.cursors[index].serial != state.serial {
                let mut buffer = [0; CHUNK_HEAD * WORD];
                let mut head = read(&*self.handle.file()?, self.chunk(index), &mut buffer)?
                    .items::<Word>()
                    .map(|word| word.word());
                let [token, ring, sequence] = std::array::from_fn(|_| head.next().unwrap_or(0));
                let place = (token == self.token).then_some((ring, sequence));
                self.cursors[index] = Cursor { serial: state.serial, place, read: CHUNK_HEAD };
            }
            match self.cursors[index] {
                Cursor { place: Some((ring, sequence)), read, .. }
                    if state.closed || state.used > read =>
                {
                    slices.push(ChunkSlice { ring, index, sequence, state });
                }
                Cursor { place: None, .. } if state.closed => self.give_back(index, state.serial),
                _ => {}
            }
        }
        // The table is not copied atomically, so it can show a ring's next chunk while the one
        // before still looks open. Take a chunk only after its predecessor was seen closed.
        slices.sort_unstable_by_key(|slice| (slice.ring, slice.sequence));
        slices.retain(|slice| {
            let next = self.sequences.entry(slice.ring).or_default();
            let is_next = slice.sequence == *next;
            *next += u64::from(is_next && slice.state.closed);
            is_next
        });
        Ok(slices)
    }

    /// How many bytes a piece has.
    pub fn length(&self, slice: &ChunkSlice) -> usize {
        slice.state.used.saturating_sub(self.cursors[slice.index].read) * WORD
    }

    /// Copies a piece into a buffer of its [length](Self::length), and returns its chunk if that is full.
    pub fn copy(&mut self, slice: &ChunkSlice, buffer: &mut [u8]) -> Result<(), Fault> {
        let start = self.chunk(slice.index);
        let cursor = &mut self.cursors[slice.index];
        read(&*self.handle.file()?, start + cursor.read * WORD, buffer)?;
        cursor.read += buffer.len() / WORD;
        if slice.state.closed {
            self.give_back(slice.index, slice.state.serial);
            self.cursors[slice.index].place = None;
        }
        Ok(())
    }
}
