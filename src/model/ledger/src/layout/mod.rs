//! The ledger as it lies in memory.
//!
//! Every field is made of 64-bit words in the host's byte order, and all zeroes
//! is a valid state of each. The file is sparse: a page costs memory only once
//! the agent has reserved it. Nothing here depends on the size of a page.
//!
//! Agents outlive upgrades, so a released layout only gains fields in spare words. Any other
//! change takes a new [`VERSION`], and `ledgers` keeps a description of the old one.

mod python;
mod sites;
mod words;

use resource::{Amount, MAX_CONTEXTS, Modules, Resource, Rule, Shape};

pub use self::python::{FunctionText, Interpreter, PythonFunction};
pub use self::sites::{Example, Frame, FrameKind, FrameRun, Site, Source, is_own_library};
pub use self::words::{Pair, Text, Word};

/// The first word of every ledger.
pub const MAGIC: u64 = u64::from_le_bytes(*b"rtLEDGER");
/// The layout that this file describes.
pub const VERSION: u64 = 2;
/// How many threads can own a slot at once. Others count in [`Header::totals`].
pub const SLOTS: usize = 4096;

/// How many functions a process may declare.
pub const FUNCTIONS: usize = 512;
/// How many System V segments are listed: the kernel's default limit for the whole host.
pub const SEGMENTS: usize = 4096;

/// How many libraries can be named. A frame in any other is a bare address.
pub const LIBRARIES: usize = 512;
/// How many call sites there can be, with the one that takes each resource's overflow.
pub const SITES: usize = 4096;
/// How many frames a site can have.
pub const MAX_SITE_DEPTH: usize = 128;
/// How many frames the sites can have together.
pub const FRAMES: usize = SITES * MAX_SITE_DEPTH;
/// How many examples there can be: one for each site.
pub const EXAMPLES: usize = SITES;
/// How many Python functions the sites can have together.
pub const PYTHON_FUNCTIONS: usize = 8192;
/// How many built-in resources have their counters in the header, which one read fetches.
pub const NEAR_RESOURCES: usize = 16;
/// A site's counts are estimates, kept in this fraction of an object.
pub const COUNT_SCALE: u64 = 256;
/// What is added to the peak in a slot. The sums compare as floating-point numbers just as
/// they do as integers, which lets one instruction keep both maxima.
pub const PEAK_BIAS: Amount = Amount { count: 1 << 62, bytes: 1 << 62 };

/// The name of a context or a function.
pub type Name = Text<8>;

/// The smallest page of any kernel.
#[repr(align(4096))]
struct Unit;

/// The whole file, up to its pool.
#[repr(C)]
pub struct LedgerMemory {
    pub header: Header,
    /// One for each thread; the first 22 lie within 4 KiB of the start.
    pub slots: [Slot; SLOTS],
    /// The counters of the built-in resources that follow those of [`Header::totals`]. They have
    /// memory only while the module of one of them is on.
    pub far_totals: [Totals; Resource::MAX_BUILT_IN - NEAR_RESOURCES],
    /// The resources that the process declared.
    pub customs: [Custom; Resource::MAX_CUSTOM],
    /// The contexts that it created, by bit.
    pub contexts: [Name; MAX_CONTEXTS],
    /// The functions that it declared, from `Function::FIRST_CUSTOM` on.
    pub functions: [Name; FUNCTIONS],
    /// The System V segments that it created and has not seen destroyed.
    pub segments: [Segment; SEGMENTS],
    /// The lists that follow each fill whole units, so a short one takes one page and not two.
    start_of_unit: [Unit; 0],
    /// The programs and libraries that stacks have passed through.
    pub libraries: [Library; LIBRARIES],
    /// One thing that each of some sites holds.
    pub examples: [Example; EXAMPLES],
    /// Makes the next two lists meet within a unit. The first is filled from its end, so that a
    /// process with few sites takes one page for both.
    spare: [Word; 384],
    /// The sites' stacks, each a run of [`Frame`]s from the innermost outwards.
    pub frames: [Word; FRAMES],
    pub sites: [Site; SITES],
    /// The functions of the sites' Python frames. Some may be of sites that are gone.
    pub python_functions: [FunctionText; PYTHON_FUNCTIONS],
}

/// The start of the file.
#[repr(C)]
pub struct Header {
    /// Written once, before the file gets its public name.
    pub identity: Identity,
    /// Written by readers too.
    pub control: Control,
    /// What has happened to the agent.
    pub status: Status,
    /// The counters of the first built-in resources by index, less what is in the slots.
    pub totals: [Totals; NEAR_RESOURCES],
}

/// How a process image began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Origin {
    /// As a program that was just loaded.
    Exec = 0,
    /// As a copy of its parent.
    Fork = 1,
    /// In a process that was already running. What it held then is only estimated, and stands in
    /// [`Totals::inherited`].
    Attach = 2,
}

/// What a process image says of itself.
#[repr(C, align(64))]
pub struct Identity {
    pub magic: Word,
    pub version: Word,
    /// The random number in the file's name.
    pub id: Word,
    /// The id of the ledger that it was forked from, or 0.
    pub parent: Word,
    /// The value of `RTRACE_SESSION`, or 0.
    pub session: Word,
    /// Its pid, in its own namespace.
    pub pid: Word,
    /// Its parent's pid, likewise.
    pub ppid: Word,
    pub origin: Word,
    /// When it began, in nanoseconds of the monotonic clock.
    pub began: Word,
    /// The base name of the file that was executed.
    pub command: Text<8>,
    /// The name to count it under: `RTRACE_NAME`, or else the command.
    pub program: Text<8>,
    /// Where [`LedgerMemory`] ends and any pool begins: a multiple of the page size.
    pub length: Word,
    /// How many rows the agent's resource table has. It counts no later one.
    pub resources: Word,
    /// The number of the [`Allocator`](crate::private::Allocator) that serves the heap.
    pub allocator: Word,
    /// Where the [private](crate::private) tables of these names begin, or 0.
    pub samples: Word,
    pub mappings: Word,
    pub breaks: Word,
}

/// What the agent is asked to do. It has a cache line of its own, as every event reads it.
#[repr(C, align(64))]
pub struct Control {
    /// The number of the `Level` without a recorder.
    pub level: Word,
    /// The bits of the `Modules` that count.
    pub modules: Word,
    /// The mean number of bytes between samples that the user has fixed, or 0.
    pub sample_bytes: Word,
    /// The token of the recorder that takes the events, or 0. A recorder proves that it lives
    /// by a lock on the byte of the ledgers' directory that its token numbers.
    pub recorder: Word,
    /// The mean that the agent has chosen, or 0. It has a word of its own, so that the agent cannot
    /// overwrite what a user stores.
    pub adapted_sample_bytes: Word,
}

/// The mean in force, given [`Control::sample_bytes`] and [`Control::adapted_sample_bytes`].
pub fn mean_in_force(fixed: u64, adapted: u64) -> u64 {
    match (fixed, adapted) {
        (0, 0) => resource::env::DEFAULT_SAMPLE_BYTES,
        (0, mean) | (mean, _) => mean,
    }
}

/// What has happened to the agent.
#[repr(C, align(64))]
pub struct Status {
    /// The bits of its `Gaps`.
    pub gaps: Word,
    /// How many slots have ever been used.
    pub slots: Word,
    /// How many resources have been declared.
    pub customs: Word,
    /// Programs that it has started or become.
    pub launches: Word,
    /// Of those, the ones that could not load the agent, as far as it could tell.
    pub untraced_launches: Word,
    /// Forked children that could not make a ledger.
    pub uncounted_children: Word,
    /// Events that could not be counted.
    pub missed: Word,
    /// How many contexts have been created.
    pub contexts: Word,
    /// How many functions have been declared.
    pub functions: Word,
    /// How many entries of the segment list have ever been used.
    pub segments: Word,
    /// The inode of the IPC namespace that the segments are in, or 0 if that is unknown.
    pub ipc_namespace: Word,
    /// At a normal exit: one more than the descriptors that the kernel listed.
    pub descriptors_at_exit: Word,
    /// How many descriptors were counted as live at that moment.
    pub counted_at_exit: Word,
    /// How many entries of the library list have ever been used. Some may be empty.
    pub libraries: Word,
    /// How many entries of the site list have ever been used.
    pub sites: Word,
    /// How many chunks of the pool have ever been used.
    pub chunks: Word,
    /// Events that were counted but found no room in a ring.
    pub lost: Word,
    /// How many times a library has been named, moved or found unloaded.
    pub library_changes: Word,
    /// Acquisitions that were counted under an overflow site because no other was to be had.
    pub site_overflows: Word,
    /// Frames whose library or Python function could not be named, because every entry is needed.
    pub library_overflows: Word,
    /// Calls of `fork` and `daemon` that have not failed.
    pub forks: Word,
    /// Forked children that have made a ledger. Each counts itself, however it was forked.
    pub children: Word,
    /// Set by the session and by the recorder, in that order of words, once each has done with a
    /// dead ledger that the other [holds](crate::hold) too.
    pub released: [Word; 2],
    /// How many entries of the example list have been given to sites.
    pub examples: Word,
    /// [`RUNNING`](crate::killed::RUNNING), until the image exits or execs.
    pub state: Word,
    /// Written by readers, once the image was killed.
    pub death: Death,
    /// The number of its [`Interpreter`].
    pub interpreter: Word,
    /// How many entries of the list of Python functions have ever been used.
    pub python_functions: Word,
    /// Not 0 if the agent was attached to it or to an ancestor, so that the heap's
    /// [`Totals::inherited`] is an estimate. That rises when releases prove it too low.
    pub is_attached: Word,
    /// The base name of the last program that it started or became.
    pub last_launch: Text<8>,
}

/// What a reader saw of the end of a killed image. Each word is 0 if none saw that.
#[repr(C)]
pub struct Death {
    /// When it ended, in milliseconds since 1970.
    pub time: Word,
    /// Its pid in that reader's namespace.
    pub pid: Word,
    /// The bits of its [`Causes`](crate::killed::Causes).
    pub causes: Word,
}

/// The counters of one resource that all threads share.
#[derive(Default)]
#[repr(C, align(128))]
pub struct Totals {
    pub free: Pair,
    pub alloc: Pair,
    pub inherited: Pair,
    pub peak: Pair,
    pub fails: Word,
    pub refs: Word,
    pub unrefs: Word,
}

/// The counters of the two busy resources that one thread owns and writes with plain stores.
/// When the thread ends, the next one carries on from its figures.
#[repr(C, align(64))]
pub struct Slot {
    /// Heap blocks released.
    pub free: Pair,
    /// Heap blocks acquired.
    pub alloc: Pair,
    /// Copies and fills.
    pub transfer: Pair,
    /// The highest live heap of the whole process that its owners have seen, plus [`PEAK_BIAS`].
    pub peak: Pair,
}

/// A resource that the process declared.
#[repr(C)]
pub struct Custom {
    /// Its counters.
    pub totals: Totals,
    /// Its [`Shape`], as [`encode_shape`] gives it.
    pub shape: Word,
    pub name: Text<6>,
    /// What it is.
    pub description: Text<9>,
}

/// A System V segment. Another process can remove it unseen, so readers ask the kernel.
#[repr(C)]
pub struct Segment {
    /// One more than its id, or 0 for a free entry. It is set before the segment is counted,
    /// and cleared before its end is.
    pub id: Word,
    pub size: Word,
}

/// A program or a library. One that is loaded again keeps its entry, and gets new addresses.
/// The entry of an unloaded one is reused once no site has a frame in it, but never while a
/// recorder is attached.
#[repr(C)]
pub struct Library {
    /// Its first address, or 0 once it has been unloaded.
    pub start: Word,
    /// The address after its last.
    pub end: Word,
    /// What was added to the addresses in its file.
    pub bias: Word,
    pub build_id_length: Word,
    /// Its GNU build id.
    pub build_id: Text<4>,
    /// Its absolute path, as the process sees it.
    pub path: Text<56>,
}

/// The modules of the resources in [`LedgerMemory::far_totals`].
#[inline]
pub fn far_modules() -> Modules {
    Resource::built_in()
        .skip(NEAR_RESOURCES)
        .fold(Modules(0), |all, (_, info)| all.with(info.module))
}

const RULES: [Rule; 4] = [Rule::Plain, Rule::Counted, Rule::Range, Rule::Flow];

/// A shape as a word.
pub fn encode_shape(shape: Shape) -> u64 {
    let rule = RULES.iter().position(|&rule| rule == shape.rule).unwrap_or(0);
    (rule as u64) << 1 | u64::from(shape.sized)
}

/// The shape that a word stands for.
pub fn decode_shape(word: u64) -> Shape {
    Shape { rule: RULES[(word >> 1) as usize % RULES.len()], sized: word & 1 != 0 }
}

impl LedgerMemory {
    /// The shape of a built-in resource, or of one that has been declared.
    pub fn shape(&self, resource: Resource) -> Shape {
        let declared = || self.custom(resource).map_or(0, |custom| custom.shape.get());
        resource.info().map_or_else(|| decode_shape(declared()), |info| info.shape)
    }

    /// The shared counters of a resource.
    #[inline(always)]
    pub fn totals(&self, resource: Resource) -> &Totals {
        match (self.custom(resource), resource.index().checked_sub(NEAR_RESOURCES)) {
            (Some(custom), _) => &custom.totals,
            (None, Some(far)) => &self.far_totals[far % self.far_totals.len()],
            (None, None) => &self.header.totals[resource.index() % NEAR_RESOURCES],
        }
    }

    #[inline(always)]
    fn custom(&self, resource: Resource) -> Option<&Custom> {
        self.customs.get(resource.custom_index()?)
    }
}

/// How many threads' slots share the header's page.
pub(crate) const NEAR_SLOTS: usize = 22;

const _: () = assert!(size_of::<Header>() + NEAR_SLOTS * size_of::<Slot>() == 4096);
const _: () = assert!(size_of::<Custom>() == 256);
