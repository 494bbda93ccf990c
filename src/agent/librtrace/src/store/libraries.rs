//! Which library an address is in.
//!
//! Stacks leave the process as a library's number and an address in its file. So they mean the
//! same after the library has gone, and in another run. A library is named in the ledger when
//! a stack first passes through it. The list itself is in private memory, which a fork shares at no
//! cost, and the ledger has a copy of each entry that this process image needs.

use core::ffi::CStr;
use core::ops::Range;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, fence};

use ledger::layout::{Frame, LIBRARIES, LedgerMemory, Library, is_own_library};
use preload::object::Object;

use super::python::{PythonStack, interpreter, memory};
use crate::base::arena::{self, Zeroed};
use crate::base::lock::Lock;
use crate::base::{buffer, maps, sys};
use crate::image::{current, reserve};

/// The cache's unit of addresses. No kernel has smaller pages, so a unit lies in one library.
const UNIT: u64 = 4096;
const CACHED_UNITS: usize = 2048;
const MAX_PATH: usize = 448;

/// Each is a unit's number, and in its low 16 bits its library's number.
#[unsafe(link_section = ".bss.tables")]
static CACHE: [AtomicU64; CACHED_UNITS] = [const { AtomicU64::new(0) }; CACHED_UNITS];
/// For each library, what to add to an address in it to get its [`Frame`].
#[unsafe(link_section = ".bss.tables")]
static SHIFTS: [AtomicU64; LIBRARIES] = [const { AtomicU64::new(0) }; LIBRARIES];
static CACHE_USED: AtomicBool = AtomicBool::new(false);
/// For each library, a hash of what makes it the same one in another process, or 0 if its entry is
/// free.
#[unsafe(link_section = ".bss.tables")]
static IDENTITIES: [AtomicU64; LIBRARIES] = [const { AtomicU64::new(0) }; LIBRARIES];
#[unsafe(link_section = ".bss.tables")]
static KNOWN: [AtomicPtr<Library>; LIBRARIES] = [const { AtomicPtr::new(null_mut()) }; LIBRARIES];
/// How many entries have ever been used.
static USED: AtomicUsize = AtomicUsize::new(0);
/// A bit for each entry that the ledger has.
static PUBLISHED: [AtomicU64; LIBRARIES / 64] = [const { AtomicU64::new(0) }; LIBRARIES / 64];
/// Guards the list, and holds the path that is being put together.
static NAMING: Lock<[u8; MAX_PATH]> = Lock::new([0; MAX_PATH]);

// SAFETY: a library is made of words.
unsafe impl Zeroed for Library {}

/// A stack of the calling thread that was just captured.
#[derive(Clone, Copy)]
pub struct Captured<'a> {
    /// A Python frame is there as a [`Frame`] already.
    addresses: &'a [u64],
    pub truncated: bool,
    /// Has the names of the Python frames, if there are any.
    pub python: Option<&'a PythonStack>,
}

impl<'a> Captured<'a> {
    /// # Safety
    /// The addresses, outermost first, must be of frames that keep running during `'a`.
    #[inline(always)]
    pub unsafe fn new(addresses: &'a [u64], truncated: bool) -> Self {
        Self { addresses, truncated, python: None }
    }

    /// # Safety
    /// The frames that were merged last must keep running during `'a`.
    #[inline(always)]
    pub unsafe fn merged(python: &'a PythonStack, truncated: bool) -> Self {
        Self { addresses: python.merged(), truncated, python: Some(python) }
    }

    #[inline(always)]
    pub fn depth(self) -> usize {
        self.addresses.len()
    }

    /// The frames with these indexes, where the outermost is 0.
    #[inline(always)]
    pub fn frames(self, range: Range<usize>) -> impl DoubleEndedIterator<Item = Frame> {
        let addresses = self.addresses.get(range).unwrap_or_default();
        // SAFETY: a library stays loaded while one of its frames is running.
        addresses.iter().map(|&address| unsafe { frame_of(address) })
    }
}

/// # Safety
/// The library that holds `address` must stay loaded during the call.
#[inline(always)]
pub unsafe fn frame_of(address: u64) -> Frame {
    let unit = address / UNIT;
    let cached = CACHE[unit as usize % CACHED_UNITS].load(Acquire);
    if cached >> 16 == unit && unit != 0 {
        Frame(address.wrapping_add(SHIFTS[cached as usize % LIBRARIES].load(Relaxed)))
    } else if Frame(address).python_line().is_some() {
        Frame(address)
    } else {
        // SAFETY: the library stays loaded.
        unsafe { uncached_frame_of(address) }
    }
}

#[cold]
#[inline(never)]
unsafe fn uncached_frame_of(address: u64) -> Frame {
    // SAFETY: `frame_of` requires that the library stays loaded.
    match current::ledger().and_then(|ledger| unsafe { look_up(ledger, address) }) {
        Some(number) => Frame(address.wrapping_add(SHIFTS[number % LIBRARIES].load(Relaxed))),
        None => Frame::new(None, address),
    }
}

/// A hash of what a frame has beside its address, which does not depend on the process.
pub fn identity(frame: Frame) -> u64 {
    frame
        .library()
        .map_or(frame.0 ^ frame.address(), |number| IDENTITIES[number % LIBRARIES].load(Relaxed))
}

fn is_published(number: usize) -> bool {
    PUBLISHED[number % LIBRARIES / 64].load(Acquire) >> (number % 64) & 1 != 0
}

fn known(number: usize) -> Option<&'static Library> {
    // SAFETY: the pointer is null or to the arena, which is never unmapped.
    unsafe { KNOWN.get(number)?.load(Acquire).as_ref() }
}

/// The entries that are in use, with their numbers.
fn named() -> impl Iterator<Item = (usize, &'static Library)> {
    let in_use = (0..USED.load(Acquire)).filter(|&number| !is_free(number));
    in_use.filter_map(|number| Some((number, known(number)?)))
}

fn is_free(number: usize) -> bool {
    IDENTITIES[number % LIBRARIES].load(Acquire) == 0
}

/// The number of the library that holds `address`, which is named and cached if need be.
///
/// # Safety
/// That library must stay loaded during the call.
#[cold]
#[inline(never)]
unsafe fn look_up(ledger: &LedgerMemory, address: u64) -> Option<usize> {
    // SAFETY: the library stays loaded, and nothing that refers to it is kept.
    let library = unsafe { unwind::library(address) }?;
    let is_same = |&(number, known): &(usize, &Library)| {
        known.start.0.load(Acquire) == library.start
            && has_build_id(known, library.build_id)
            && is_published(number)
    };
    let number = named().find(is_same).map(|(number, _)| number).or_else(|| name(ledger, &library));
    let Some(number) = number else {
        ledger.header.status.library_overflows.add(1);
        return None;
    };
    let unit = address / UNIT;
    let own = if is_own_library(library.path.to_bytes()) { Frame::OWN } else { 0 };
    SHIFTS[number % LIBRARIES]
        .store((Frame::new(Some(number), 0).0 | own).wrapping_sub(library.bias), Relaxed);
    CACHE_USED.store(true, Relaxed);
    CACHE[unit as usize % CACHED_UNITS].store(unit << 16 | number as u64, Release);
    Some(number)
}

fn has_build_id(known: &Library, build_id: &[u8]) -> bool {
    let length = known.build_id_length.get() as usize;
    known.build_id.padded().take(length).eq(build_id.iter().copied())
}

/// Writes a library's absolute path to `buffer`.
fn absolute<'a>(path: &[u8], buffer: &'a mut [u8]) -> &'a [u8] {
    let length = match path {
        [] => sys::program_path(buffer).unwrap_or(0),
        _ => {
            // The vDSO's name has no slash, and no file.
            let is_relative = path.contains(&b'/') && !path.starts_with(b"/");
            let start = if is_relative { sys::current_directory(buffer).unwrap_or(0) } else { 0 };
            let bytes = (start > 0).then_some(&b'/').into_iter().chain(path);
            start + buffer.iter_mut().skip(start).zip(bytes).map(|(to, &from)| *to = from).count()
        }
    };
    buffer.get(..length).unwrap_or_default()
}

/// Writes a path to `buffer` that leads to a library after the process has ended. The loader's may
/// rest on a descriptor, or on a working directory that has changed since.
fn lasting_path<'a>(library: &unwind::Library<'_>, buffer: &'a mut [u8]) -> &'a [u8] {
    let loaded = library.path.to_bytes();
    let is_stale = if loaded.contains(&b'/') && !loaded.starts_with(b"/") {
        let whole = absolute(library.path.to_bytes_with_nul(), buffer);
        !CStr::from_bytes_until_nul(whole).is_ok_and(|path| sys::may_access(path, libc::F_OK))
    } else {
        // The kernel takes the loader for the program if it was run as a command.
        // SAFETY: `getauxval` has no preconditions.
        loaded.is_empty() && unsafe { libc::getauxval(libc::AT_BASE) } == 0
            || loaded.starts_with(b"/proc/self/")
            || loaded.starts_with(b"/dev/fd/")
    };
    let found = if is_stale { maps::file_path(library.start..library.end, buffer) } else { None };
    let has_file =
        |&length: &usize| buffer.get(..length).is_some_and(|path| !path.ends_with(b" (deleted)"));
    match found.filter(has_file) {
        Some(length) => buffer.get(..length).unwrap_or_default(),
        None => absolute(loaded, buffer),
    }
}

fn name(ledger: &LedgerMemory, library: &unwind::Library<'_>) -> Option<usize> {
    // A signal handler that made a site would take the sites' lock after this one, in the wrong order.
    let _blocked = sys::SignalsBlocked::new();
    let mut buffer = NAMING.lock()?;
    let path = lasting_path(library, &mut *buffer);
    let is_reloaded = |(_, known): &(usize, &Library)| {
        [0, library.start].contains(&known.start.get())
            && known.path.is(path)
            && has_build_id(known, library.build_id)
    };
    let (number, entry) = named().find(is_reloaded).or_else(|| add(path, library.build_id))?;
    entry.bias.set(library.bias);
    entry.end.set(library.end);
    publish(ledger, number, library.start)?;
    entry.start.0.store(library.start, Release);
    // SAFETY: the library stays loaded for as long as its description is borrowed.
    if let Some(object) = unsafe { unwind::object(library.start) } {
        interpreter::notice(ledger, object);
    }
    Some(number)
}

fn add(path: &[u8], build_id: &[u8]) -> Option<(usize, &'static Library)> {
    let number = (0..LIBRARIES).find(|&number| is_free(number))?;
    if known(number).is_none() {
        KNOWN[number].store(arena::one::<Library>()?, Release);
    }
    let entry = known(number)?;
    entry.path.set(path);
    entry.build_id.set(build_id);
    entry.build_id_length.set(build_id.len() as u64);
    let identifying = if build_id.is_empty() { path } else { build_id };
    IDENTITIES[number].store(buffer::hash(identifying).max(1), Release);
    USED.fetch_max(number + 1, Release);
    Some((number, entry))
}

/// Copies an entry to the ledger, as loaded at `start`. The caller holds [`NAMING`].
fn publish(ledger: &LedgerMemory, number: usize, start: u64) -> Option<()> {
    let (from, to) = (known(number)?, ledger.libraries.get(number)?);
    // Reserving overwrites a word, which a reader of a published entry must not see.
    if !is_published(number) {
        reserve::all(core::slice::from_ref(to)).ok()?;
    }
    to.path.copy(&from.path);
    to.build_id.copy(&from.build_id);
    to.build_id_length.set(from.build_id_length.get());
    to.bias.set(from.bias.get());
    to.end.set(from.end.get());
    fence(Release);
    to.start.set(start);
    ledger.header.status.libraries.raise(number as u64 + 1);
    ledger.header.status.library_changes.add(1);
    PUBLISHED[number % LIBRARIES / 64].fetch_or(1 << (number % 64), Release);
    Some(())
}

/// Makes sure that the ledger names the library of a frame, which a forked child's may not.
pub fn publish_for(ledger: &LedgerMemory, frame: Frame) {
    let is_missing = |&number: &usize| !is_published(number);
    if let Some(number) = frame.library().filter(is_missing)
        && let _blocked = sys::SignalsBlocked::new()
        && let Some(_guard) = NAMING.lock()
        && let Some(library) = known(number)
    {
        publish(ledger, number, library.start.get());
    }
}

/// Names every loaded object.
///
/// # Safety
/// No other thread may unload a library meanwhile.
pub unsafe fn name_all(ledger: &LedgerMemory) {
    // SAFETY: every object stays loaded.
    unsafe {
        Object::all().for_each(|object| _ = look_up(ledger, object.dynamic_section() as u64))
    };
}

fn clear_cache() {
    CACHE.iter().filter(|entry| entry.load(Relaxed) != 0).for_each(|entry| entry.store(0, Relaxed));
}

/// Forgets what was known of the code that a `dlclose` may have taken away.
pub fn forget_unloaded(ledger: &LedgerMemory) {
    if !CACHE_USED.load(Relaxed) {
        return;
    }
    interpreter::after_unload();
    memory::end_epoch();
    unwind::forget_rules();
    clear_cache();
    for (number, library) in named() {
        if library.start.get() != 0 && !unwind::is_loaded(library.start.get()) {
            library.start.set(0);
            if is_published(number) {
                ledger.libraries[number % LIBRARIES].start.set(0);
                ledger.header.status.library_changes.add(1);
            }
        }
    }
}

/// A set of libraries.
#[derive(Clone, Copy)]
pub struct LibrarySet([u64; LIBRARIES / 64]);

impl LibrarySet {
    fn contains(&self, number: usize) -> bool {
        self.0.get(number / 64).is_some_and(|word| word >> (number % 64) & 1 != 0)
    }

    fn set(&mut self, number: usize, is_member: bool) {
        if let Some(word) = self.0.get_mut(number / 64) {
            *word = *word & !(1 << (number % 64)) | u64::from(is_member) << (number % 64);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.iter().all(|&word| word == 0)
    }

    /// Whether a frame is in one of them.
    pub fn holds(&self, frame: Frame) -> bool {
        frame.library().is_some_and(|number| self.contains(number))
    }

    /// Takes the library of a frame out.
    pub fn remove(&mut self, frame: Frame) {
        frame.library().inspect(|&number| self.set(number, false));
    }
}

/// Whether less than a quarter of the entries is free.
pub fn are_scarce() -> bool {
    named().count() > LIBRARIES * 3 / 4
}

pub fn unloaded() -> LibrarySet {
    let mut set = LibrarySet([0; LIBRARIES / 64]);
    named().for_each(|(number, library)| set.set(number, library.start.get() == 0));
    set
}

/// Frees the entries of those libraries that have not been loaded again meanwhile.
pub fn release(unneeded: &LibrarySet) -> Option<()> {
    let _guard = NAMING.lock()?;
    for (number, library) in named().filter(|&(number, _)| unneeded.contains(number)) {
        if library.start.get() == 0 {
            IDENTITIES[number % LIBRARIES].store(0, Release);
        }
    }
    // Another thread can load a library again just as `forget_unloaded` marks it as gone, and cache
    // its number.
    clear_cache();
    Some(())
}

/// Gives the ledger every loaded library that is known. Rings take frames straight from the cache,
/// so this must come before the first.
pub fn publish_all(ledger: &LedgerMemory) {
    let guard = NAMING.lock();
    let is_missing =
        |&(number, library): &(usize, &Library)| library.start.get() != 0 && !is_published(number);
    let publish =
        |(number, library): (usize, &Library)| publish(ledger, number, library.start.get());
    if guard.is_none() || !named().filter(is_missing).map(publish).all(|done| done.is_some()) {
        clear_cache();
    }
}

/// A forked child's ledger gains each library when a site or a recorder needs it.
pub fn after_fork() {
    NAMING.after_fork();
    PUBLISHED.iter().for_each(|bits| bits.store(0, Relaxed));
}

/// So does the new ledger of a process that has run unwatched, and may have unloaded some.
pub fn restart(ledger: &LedgerMemory) {
    after_fork();
    forget_unloaded(ledger);
}
