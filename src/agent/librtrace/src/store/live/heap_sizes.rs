//! Where the size of a heap block comes from.
//!
//! A release needs the block's size, and the allocator knows it, so as a rule the agent
//! keeps nothing for a block.

use core::ffi::c_void;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicU8, AtomicU16, AtomicU32, AtomicUsize};

use ledger::private::Allocator;
use preload::c_library::{self, size_in_chunk_header};
use preload::next::{Failure, Next};
use preload::object::{Definition, Object};
use resource::{Function, Gap, Gaps, Resource};

use super::{ids, page_sizes};
use crate::count::amounts;
use crate::count::local::{in_allocator, local};
use crate::image::{current, scan_mode};
use crate::store::table::{IdInfo, or_miss};

pub type Block = *mut c_void;

// Where sizes come from.
/// Nothing is counted, or not yet.
const NONE: u8 = 0;
/// As [`HEADER`], but off the fast path, which a foreign thread would not survive.
const GUARDED: u8 = 1;
/// glibc's chunk header. Unlike its `malloc_usable_size`, this reads nothing that `free` would
/// not, so an invalid `free` still gets glibc's own message.
const HEADER: u8 = 2;
/// The same, while it is being checked against `malloc_usable_size`.
const UNPROVEN: u8 = 3;
/// The allocator's `malloc_usable_size`.
const ASKED: u8 = 4;
/// A table of the requested sizes, for an allocator that has no such function.
const TABLE: u8 = 5;
/// As [`HEADER`], but off the fast path, which does nothing for a scan.
const SCANNED: u8 = 6;
/// As [`ASKED`], while [`page_sizes`] is kept up but not trusted. A debugging build of an allocator
/// gives each block the size that was requested, whatever its page.
const UNROUNDED: u8 = 7;
/// [`page_sizes`], or else as [`ASKED`].
const PAGED: u8 = 8;

/// How many blocks must agree with `malloc_usable_size` before the header is trusted.
const PROOFS: u32 = 8;
pub const SMALL_REQUESTS: usize = 4096;

static SIZES: AtomicU8 = AtomicU8::new(NONE);
static PROVEN: AtomicU32 = AtomicU32::new(0);
/// A bit for each function, by number, that the allocator lacks and so leaves to glibc.
static LEFT_TO_LIBC: AtomicUsize = AtomicUsize::new(0);
static KIND: AtomicU8 = AtomicU8::new(0);
static HAS_ALIASES: AtomicBool = AtomicBool::new(false);
/// Where sizes are [`PAGED`], the request alone decides them: what was granted for each, or 0. Each
/// size here is also in the table of [`amounts`].
#[unsafe(link_section = ".bss.tables")]
pub static GRANTED: [AtomicU16; SMALL_REQUESTS] = [const { AtomicU16::new(0) }; SMALL_REQUESTS];
/// The requests for which [`GRANTED`] holds in `realloc` too: [`SMALL_REQUESTS`], or none.
pub static SMALL_RESIZES: AtomicUsize = AtomicUsize::new(0);
/// The functions that the fast paths call. They are found before one opens.
pub static MALLOC: AtomicUsize = AtomicUsize::new(0);
pub static CALLOC: AtomicUsize = AtomicUsize::new(0);
pub static REALLOC: AtomicUsize = AtomicUsize::new(0);
pub static FREE: AtomicUsize = AtomicUsize::new(0);
static USABLE_SIZE: Next = Next::new("malloc_usable_size", Failure::Null);

/// The object whose `malloc` the agent's forwards to.
pub fn allocator() -> Option<Object<'static>> {
    // SAFETY: libc defines the name, and it and all objects before it stay loaded.
    unsafe { Next::new("malloc", Failure::Null).find() }.map(Definition::object)
}

/// Finds out which allocator serves the program, and whether it can be seen.
pub fn start() -> Gaps {
    let allocator = allocator();
    // SAFETY: libc defines the name, and it and all objects before it stay loaded.
    let first = unsafe { Object::define_globally(b"malloc") }.map(Definition::object);
    if first != if Object::is_own_attached() { allocator } else { Object::own() } {
        return Gaps(0).with(Gap::OwnAllocator);
    }
    let defines =
        |name: &str| allocator.is_some_and(|object| object.define(name.as_bytes()).is_some());
    if resource::SANITIZERS.into_iter().any(defines) {
        return Gaps(0).with(Gap::OwnAllocator);
    }
    let sizes = if defines(c_library::MARKER_OF_GLIBC) {
        UNPROVEN
    } else if defines("malloc_usable_size") {
        let optional = const {
            [
                Function::named("posix_memalign"),
                Function::named("aligned_alloc"),
                Function::named("memalign"),
                Function::named("valloc"),
                Function::named("pvalloc"),
            ]
        };
        let lacking = optional.iter().filter(|function| !function.name().is_some_and(defines));
        LEFT_TO_LIBC.store(lacking.fold(0, |bits, &function| bits | bit(function)), Relaxed);
        ASKED
    } else {
        TABLE
    };
    let kind = match () {
        () if sizes == UNPROVEN => Allocator::Glibc,
        () if allocator.is_some_and(Object::is_libc) => Allocator::Musl,
        () if defines("mallctl") => Allocator::Jemalloc,
        () if defines("tc_malloc") => Allocator::Tcmalloc,
        () if defines("mi_malloc") => Allocator::Mimalloc,
        () => Allocator::Other,
    };
    let has_pages = sizes == ASKED
        && !matches!(kind, Allocator::Other | Allocator::Musl)
        && !scan_mode::is_on();
    SIZES.store(if has_pages { UNROUNDED } else { sizes }, Relaxed);
    KIND.store(kind as u8, Relaxed);
    SMALL_RESIZES.store(if resizes_as_new(Some(kind)) { SMALL_REQUESTS } else { 0 }, Relaxed);
    HAS_ALIASES.store(defines(c_library::MALLOC_ALIAS), Relaxed);
    Gaps(0)
}

/// Which allocator that is, if it can be seen.
pub fn kind() -> Option<Allocator> {
    Allocator::from_number(KIND.load(Relaxed).into())
}

/// Whether the allocator also defines glibc's second names for `malloc` and its kin.
pub fn has_aliases() -> bool {
    HAS_ALIASES.load(Relaxed)
}

/// Whether there is a way to size blocks, so that the heap can be counted.
#[inline(always)]
pub fn are_known() -> bool {
    SIZES.load(Relaxed) != NONE
}

/// Opens a fast path if sizes allow one. The image must have its ledger.
#[cold]
pub fn open_fast_path() {
    let (sizes, gates) = (SIZES.load(SeqCst), current::gates());
    let gate = match sizes {
        HEADER => &gates.header,
        PAGED => &gates.paged,
        _ => return,
    };
    if find_fast_functions().is_none() {
        return;
    }
    gate.open();
    // Another thread may have begun to expect a foreign one.
    if SIZES.load(SeqCst) != sizes {
        gate.close();
    }
}

/// Finds the functions that the fast paths call. A forked child has them already.
pub fn find_fast_functions() -> Option<()> {
    let all = [(&MALLOC, "malloc"), (&CALLOC, "calloc"), (&REALLOC, "realloc"), (&FREE, "free")];
    for (address, name) in all {
        if address.load(Relaxed) == 0 {
            // SAFETY: libc defines the name, and it and all objects before it stay loaded.
            let next = unsafe { Next::new(name, Failure::Null).find() };
            // Another library's function may pass its block on to a wrapper, and so needs the guard.
            let next = next.filter(|next| Some(next.object()) == allocator())?;
            address.store(next.address(), Relaxed);
        }
    }
    Some(())
}

/// Whether a block may be larger than its known size.
pub fn are_as_requested() -> bool {
    SIZES.load(Relaxed) == TABLE
}

pub fn allocator_is_glibc() -> bool {
    matches!(SIZES.load(Relaxed), GUARDED | HEADER | UNPROVEN | SCANNED)
}

/// Takes the heap's wrappers off their fast path for good. Only glibc's allocator can serve a
/// foreign thread.
pub fn expect_foreign_thread() {
    if allocator_is_glibc() {
        SIZES.store(GUARDED, SeqCst);
        current::gates().header.close();
    }
}

/// Whether there is a way to size blocks, and no foreign thread is expected.
#[inline(always)]
pub fn are_unguarded() -> bool {
    SIZES.load(Relaxed) > GUARDED
}

fn bit(function: Function) -> usize {
    1usize.checked_shl(function.0.into()).unwrap_or(0)
}

/// # Safety
/// `block` must be a live block of the allocator's.
#[inline(always)]
unsafe fn ask(block: Block) -> usize {
    // SAFETY: this is the function's prototype, and the block is a live one of the allocator's.
    in_allocator(|| unsafe {
        core::mem::transmute::<usize, unsafe extern "C" fn(Block) -> usize>(USABLE_SIZE.address())(
            block,
        )
    })
}

/// Asks jemalloc for a size, to no other end.
pub fn ask_about_null() {
    // SAFETY: jemalloc takes null.
    (kind() == Some(Allocator::Jemalloc)).then(|| unsafe { ask(core::ptr::null_mut()) });
}

/// What a request for no alignment is known to be granted, or 0.
#[inline(always)]
fn granted(requested: usize) -> u16 {
    GRANTED.get(requested).map_or(0, |granted| granted.load(Relaxed))
}

/// Whether `realloc` grants what `malloc` would. The others keep a block that is somewhat too large.
fn resizes_as_new(allocator: Option<Allocator>) -> bool {
    allocator == Some(Allocator::Jemalloc)
}

/// How a block was asked for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Request {
    /// By its size alone.
    Plain,
    /// The same, and zeroed.
    Zeroed,
    /// With an alignment or other flags.
    Special,
    /// In the place of another, of which it keeps this many bytes.
    Resize(usize),
    /// The same, and perhaps with an alignment.
    SpecialResize(usize),
}

impl Request {
    fn may_be_aligned(self) -> bool {
        matches!(self, Self::Special | Self::SpecialResize(_))
    }
}

/// The size of a new block, unless the block cannot be counted.
///
/// # Safety
/// `function` must have just returned `block`, which is not null.
#[inline(always)]
pub unsafe fn measure(
    function: Function,
    request: Request,
    requested: usize,
    block: Block,
) -> Option<usize> {
    let is_own = || LEFT_TO_LIBC.load(Relaxed) & bit(function) == 0;
    // SAFETY: the block is live, and each source is used only for the allocator that it suits.
    unsafe {
        match SIZES.load(Relaxed) {
            ASKED if is_own() => Some(ask(block)),
            UNROUNDED | PAGED if is_own() => Some(measure_paged(request, requested, block)),
            UNPROVEN => Some(prove(block)),
            TABLE => insert(block, requested).map(|()| requested),
            ASKED | UNROUNDED | PAGED => Some(size_in_chunk_header(block)),
            _ => Some(size_in_glibc(block)),
        }
    }
}

/// # Safety
/// `block` must be a live block of glibc's.
#[inline(always)]
unsafe fn size_in_glibc(block: Block) -> usize {
    // SAFETY: the block has a header. For a mapped one, glibc too reads no more than that.
    unsafe {
        if c_library::is_mapped_chunk(block) { ask(block) } else { size_in_chunk_header(block) }
    }
}

/// # Safety
/// `block` must be a new block of the allocator's.
#[inline(never)]
unsafe fn measure_paged(request: Request, requested: usize, block: Block) -> usize {
    let trusts = |is_rounded| {
        if is_rounded && SIZES.compare_exchange(UNROUNDED, PAGED, SeqCst, Relaxed).is_ok() {
            open_fast_path();
        }
        SIZES.load(Relaxed) == PAGED
    };
    // SAFETY: the block is live.
    note_paged(kind(), request, requested, block, || unsafe { ask(block) }, trusts)
}

/// Whether the tables of sizes are in use for the allocator that comes after the agent.
pub fn are_paged() -> bool {
    matches!(SIZES.load(Relaxed), UNROUNDED | PAGED)
}

/// Gives the size of a new block, and brings the tables up to date. `trusts` is told whether the
/// allocator has rounded a request up, and answers whether it ever has.
#[inline(always)]
pub fn note_paged(
    allocator: Option<Allocator>,
    request: Request,
    requested: usize,
    block: Block,
    ask: impl FnOnce() -> usize,
    trusts: impl FnOnce(bool) -> bool,
) -> usize {
    let is_plain = match request {
        Request::Plain | Request::Zeroed => true,
        Request::Resize(_) => resizes_as_new(allocator),
        Request::Special | Request::SpecialResize(_) => false,
    };
    let known = if is_plain { usize::from(granted(requested)) } else { 0 };
    let size = if known != 0 { known } else { ask() };
    // mimalloc aligns a block by starting within a larger one, and then gives only the size of the rest.
    if request.may_be_aligned() && allocator == Some(Allocator::Mimalloc) {
        page_sizes::bar(block as u64);
    } else {
        page_sizes::note(block as u64, size as u64);
    }
    if is_plain
        && known == 0
        && trusts(requested >= size_of::<usize>() && size > requested)
        && amounts::has(size)
        && let Some(granted) = GRANTED.get(requested)
    {
        granted.store(size as u16, Relaxed);
    }
    size
}

fn insert(block: Block, size: usize) -> Option<()> {
    let info = IdInfo { size: size as u64, ..IdInfo::default() };
    ids::LIVE
        .insert(Resource::MEMORY, block as u64, info)
        .map(drop)
        .map_err(|_| current::miss())
        .ok()
}

/// Gives a block's size, and checks the chunk header against it.
///
/// # Safety
/// `block` must be a live block from libc's `malloc` and its kin.
#[cold]
unsafe fn prove(block: Block) -> usize {
    // SAFETY: the block is glibc's, or that of a tool such as Valgrind that replaces glibc's code.
    let (size, in_header) = unsafe { (ask(block), size_in_glibc(block)) };
    if size != in_header {
        SIZES.store(ASKED, Relaxed);
    } else if PROVEN.fetch_add(1, Relaxed) + 1 == PROOFS {
        let proven = if scan_mode::is_on() { SCANNED } else { HEADER };
        let _ = SIZES.compare_exchange(UNPROVEN, proven, SeqCst, Relaxed);
        open_fast_path();
    }
    size
}

/// The size of a block that is about to be released, if it was counted.
///
/// # Safety
/// `block` must be a live block of the allocator's.
#[inline(always)]
pub unsafe fn take(block: Block) -> Option<usize> {
    local().last_block.set(0);
    // SAFETY: the program is giving the block back, so it is the allocator's.
    unsafe {
        match SIZES.load(Relaxed) {
            ASKED | UNROUNDED => Some(ask(block)),
            PAGED => {
                Some(page_sizes::get(block as u64).map_or_else(|| ask(block), |it| it as usize))
            }
            TABLE => {
                let info = ids::LIVE.remove(Resource::MEMORY, block as u64);
                or_miss(info)?.map(|info| info.size as usize)
            }
            _ => Some(size_in_glibc(block)),
        }
    }
}

/// Undoes [`take`] for a block that stays.
#[cold]
pub fn restore(block: Block, size: usize) {
    if SIZES.load(Relaxed) == TABLE {
        insert(block, size);
    }
}
