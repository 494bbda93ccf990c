//! The rings through which a traced process hands its events to a recorder.
//!
//! While a process is recorded, its ledger's file goes on past `Identity::length` with a [`Pool`] of
//! chunks. A ring is the sequence of chunks that one thread fills. The agent takes a chunk,
//! appends records and closes it; the recorder copies it out and returns it. Each word has one
//! writer, so the recorder needs only `pread` and `pwrite`.

use crate::layout::{SLOTS, Text, Word};

/// The words of a chunk: 16 KiB.
pub const CHUNK_WORDS: usize = 2048;
/// How many chunks may wait for the recorder, beside the one that each ring is filling.
pub const BACKLOG: usize = 512;
/// How many chunks there can be.
pub const CHUNKS: usize = SLOTS + 2 * BACKLOG;
/// How many sizes can be chosen for stacks.
pub const MAX_SIZES: usize = 32;

/// The part of the file that follows the ledger. Only the chunks in use take memory.
#[repr(C)]
pub struct Pool {
    /// What to record.
    pub head: Head,
    /// The state of each chunk.
    pub entries: [Entry; CHUNKS],
    /// Each starts with the recorder's token, the ring's number and its own place in the ring.
    pub chunks: [[Word; CHUNK_WORDS]; CHUNKS],
}

/// The words before a chunk's first record.
pub const CHUNK_HEAD: usize = 3;

/// What to record. Whoever starts the recording writes it, before the token.
#[repr(C, align(4096))]
pub struct Head {
    /// The bits of [`flags`].
    pub flags: Word,
    /// The recorder changes this every few milliseconds, and a thread then reads the time afresh.
    pub tick: Word,
    /// How many of `sizes` there are. With none, every size gets a stack.
    pub size_count: Word,
    /// The requested sizes that get a stack.
    pub sizes: [Word; MAX_SIZES],
    /// The length of the command line, if the agent started the recording.
    pub command_length: Word,
    /// That command line, with a zero byte after each word.
    pub command: Text<448>,
    /// Used as the process exits.
    pub exit_pause: ExitPause,
    /// Written to reserve the page.
    pub spare: Word,
}

const _: () = assert!(size_of::<Head>() == 4096);

/// How many registers a call preserves: rbx, rbp and r12 to r15.
pub const SAVED_REGISTERS: usize = 6;

pub const ALLOCATOR_VARIABLES: usize = 4;

/// Under [`flags::PAUSE_AT_EXIT`], a process stands still after its last destructor, or in `_exit`.
///
/// The exiting thread fills this in, `waiting` last. It sleeps until the recorder answers, dies or
/// detaches, or shows no sign of work for 20 seconds. Other threads run on. A recorder that is at
/// work gives two signs about once a second: it lengthens its lock on the ledgers' directory, and
/// changes [`Head::tick`] in every process that it has found.
#[repr(C)]
pub struct ExitPause {
    /// The recorder's token, for as long as the thread waits.
    pub waiting: Word,
    /// The recorder writes its token here to let it go.
    pub answer: Word,
    /// The thread's id.
    pub thread: Word,
    /// Its stack pointer. All that its callers keep is at or above this, or in `registers`.
    pub stack_pointer: Word,
    pub thread_pointer: Word,
    /// Not 0 if the thread is in a handler of `exit` or `quick_exit`.
    pub exit: Word,
    /// The registers that a call preserves.
    pub registers: [Word; SAVED_REGISTERS],
    /// The head of the loader's list of objects, or 0.
    pub objects: Word,
    /// Where in an entry of that list the address of the program headers lies, or 0.
    pub program_headers_offset: Word,
    /// Where the thread was when it had that stack pointer and those registers, or 0.
    pub instruction_pointer: Word,
    /// The stack pointer and the thread pointer that the program began with, or 0.
    pub first_stack_pointer: Word,
    pub first_thread_pointer: Word,
    /// The sizes of each thread's static TLS and of its control block, or 0.
    pub tls_bytes: Word,
    pub control_block_bytes: Word,
    /// Where the TLS of an allocator other than libc's lies from the thread pointer, and its size.
    pub allocator_tls_offset: Word,
    pub allocator_tls_bytes: Word,
    /// The address of the suppressions that the program carries, as a C string, or 0.
    pub suppressions: Word,
    /// The recorder writes its token here in answer to [`Hint::Watch`](crate::record::Hint::Watch).
    /// All that describes the process, and not the thread, has been filled in before that hint.
    pub watched: Word,
    /// The address of [`ALLOCATOR_VARIABLES`] pairs of words, or 0. Each is the start and the end of
    /// a variable in which an allocator that is linked in lists its blocks.
    pub allocator_variables: Word,
}

/// The bits of [`Head::flags`].
pub mod flags {
    /// Acquisitions have stacks.
    pub const STACKS: u64 = 1;
    /// So do the other events.
    pub const ALL_STACKS: u64 = 2;
    /// Times are the processor's counter, which the kernel trusts, not the monotonic clock.
    pub const CYCLES: u64 = 4;
    /// Forked children are recorded too.
    pub const FOLLOW: u64 = 8;
    /// A process waits at its exit: see [`super::ExitPause`].
    pub const PAUSE_AT_EXIT: u64 = 16;
    /// It will then be scanned, and gives [hints](crate::record::Hint).
    pub const SCAN: u64 = 32;
    /// It removes stale pointers, which would hide leaks from the scan.
    pub const SCRUB: u64 = 64;
}

/// The state of one chunk, on a cache line of its own.
#[repr(C, align(64))]
pub struct Entry {
    /// A [`State`], which the agent stores after each record.
    pub state: Word,
    /// The serial number of the last use of the chunk that the recorder has done with.
    pub returned: Word,
}

/// How far a chunk has been filled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct State {
    /// Tells this use of the chunk from every other. 0 means never used.
    pub serial: u64,
    /// Whether the ring has moved on.
    pub closed: bool,
    /// How many words are written.
    pub used: usize,
}

impl State {
    /// As a word, in which `used` is the lowest part.
    pub fn encode(self) -> u64 {
        self.serial << 16 | u64::from(self.closed) << 15 | self.used as u64
    }

    /// [`Self::used`], from the word of a chunk that is not closed.
    #[inline(always)]
    pub fn used_of_open(word: u64) -> usize {
        usize::from(word as u16)
    }

    /// From any word.
    pub fn decode(word: u64) -> Self {
        Self {
            serial: word >> 16,
            closed: word >> 15 & 1 != 0,
            used: (word as usize & 0x7fff).min(CHUNK_WORDS),
        }
    }
}
