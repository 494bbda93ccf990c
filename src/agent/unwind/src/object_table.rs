//! Which object holds an address, where the C library has no function that tells without a lock.
//!
//! The table is a copy of the loader's list. It is extended when an address is in no known object
//! and the list has grown. An object that was not there at the start may go at any time, and its entry
//! in the list is then freed, so nothing of it is read before the kernel has found that readable.

use core::ffi::c_void;
use core::ops::Range;
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use preload::object::Object;
use preload::{c_library, page};

/// All that is read of an entry of the loader's list lies within so many bytes.
const ENTRY_BYTES: usize = 1024;

struct Known {
    start: AtomicUsize,
    end: AtomicUsize,
    link_map: AtomicUsize,
    dynamic_section: AtomicUsize,
}

#[unsafe(link_section = ".bss.tables")]
static ALL: [Known; 1024] = [const {
    Known {
        start: AtomicUsize::new(0),
        end: AtomicUsize::new(0),
        link_map: AtomicUsize::new(0),
        dynamic_section: AtomicUsize::new(0),
    }
}; 1024];
static COUNT: AtomicUsize = AtomicUsize::new(0);
/// How many of the first were loaded with the program, and so stay.
static STAYING: AtomicUsize = AtomicUsize::new(0);
static PROBE: AtomicUsize = AtomicUsize::new(0);

/// Gives a function that says whether the page at an address can be read. Without one, only the
/// objects that the program started with are found.
///
/// # Safety
/// It must never approve an unreadable page.
pub unsafe fn set_probe(is_readable: fn(usize) -> Option<bool>) {
    PROBE.store(is_readable as usize, Relaxed);
}

/// Whether up to a page of bytes can be read.
fn is_readable(start: usize, length: usize) -> bool {
    // SAFETY: 0 is `None`, and anything else came from `set_probe`.
    let probe = unsafe {
        core::mem::transmute::<usize, Option<fn(usize) -> Option<bool>>>(PROBE.load(Relaxed))
    };
    let [first, last] = [start, start.wrapping_add(length.saturating_sub(1))].map(page::round_down);
    let is_page = |page| probe.and_then(|probe| probe(page)) == Some(true);
    length <= page::size() && is_page(first) && (last == first || is_page(last))
}

/// The object of an entry in the table, unless that is seen to have gone.
fn object_at(index: usize) -> Option<Object<'static>> {
    let known = ALL.get(index)?;
    let link_map = known.link_map.load(Relaxed);
    (index < STAYING.load(Relaxed) || is_readable(link_map, ENTRY_BYTES)).then_some(())?;
    // SAFETY: the entry can be read, and is used further only if it still describes its object.
    let object = unsafe { Object::from_link_map(link_map as *const c_void) }?;
    (object.dynamic_section() == known.dynamic_section.load(Relaxed)).then_some(object)
}

fn extent(object: Object<'_>, is_trusted: bool) -> Option<Range<usize>> {
    let headers = object.program_headers()?;
    (is_trusted || is_readable(headers.as_ptr().addr(), size_of_val(headers))).then_some(())?;
    let segments = headers.iter().filter(|it| it.p_type == libc::PT_LOAD);
    let (start, end) = (
        segments.clone().map(|it| it.p_vaddr).min()?,
        segments.map(|it| it.p_vaddr.wrapping_add(it.p_memsz)).max()?,
    );
    Some(object.bias().wrapping_add(start as usize)..object.bias().wrapping_add(end as usize))
}

/// Threads that do this at once write the same, so it needs no lock.
fn append(index: usize, object: Object<'_>, is_trusted: bool) -> Option<()> {
    let (known, extent) = (ALL.get(index)?, extent(object, is_trusted).unwrap_or(0..0));
    known.start.store(extent.start, Relaxed);
    known.end.store(extent.end, Relaxed);
    known.link_map.store(object.links()[0].addr(), Relaxed);
    known.dynamic_section.store(object.dynamic_section(), Relaxed);
    let before = COUNT.compare_exchange(index, index + 1, Release, Relaxed);
    before.or_else(|count| if count > index { Ok(count) } else { Err(()) }).ok().map(drop)
}

/// # Safety
/// The program must not have loaded a library yet, unless this one has been attached.
pub unsafe fn start() {
    // SAFETY: the objects were loaded with the program.
    let objects = unsafe { Object::all() }.take(Object::staying()).enumerate();
    STAYING
        .store(objects.map_while(|(index, object)| append(index, object, true)).count(), Relaxed);
}

/// Forgets the objects that may have gone.
pub fn forget_unloaded() {
    COUNT.fetch_min(STAYING.load(Relaxed), Release);
}

/// Adds the object that follows the last that is known.
fn extend_by_one() -> Option<()> {
    let count = COUNT.load(Acquire);
    let Some(last) = object_at(count.checked_sub(1)?) else {
        COUNT.fetch_min(STAYING.load(Relaxed), Release);
        return None;
    };
    let next = last.links()[1];
    (!next.is_null() && !c_library::is_list_changing() && is_readable(next.addr(), ENTRY_BYTES))
        .then_some(())?;
    // SAFETY: the entry can be read, and `append` trusts nothing in it.
    append(count, unsafe { Object::from_link_map(next) }?, false)
}

fn index_of(address: u64) -> Option<usize> {
    let holds =
        |it: &Known| (it.start.load(Relaxed)..it.end.load(Relaxed)).contains(&(address as usize));
    ALL.iter().take(COUNT.load(Acquire)).rposition(holds)
}

/// Whether an object that is known already holds `address`. Nothing of it is read.
pub fn has(address: u64) -> bool {
    index_of(address).is_some()
}

/// The start of the object that holds `address`, and its entry in the loader's list.
pub fn find(address: u64) -> Option<(u64, *const c_void)> {
    let known = || {
        let index = index_of(address)?;
        let (start, object) = (ALL.get(index)?.start.load(Relaxed), object_at(index)?);
        // libc unloads some libraries by itself, and the agent does not hear of that.
        let is_there = index < STAYING.load(Relaxed)
            || is_readable(start, 1) && is_readable(object.dynamic_section(), 1);
        is_there.then_some((start as u64, object.links()[0]))
    };
    known().or_else(|| {
        while extend_by_one().is_some() {}
        known()
    })
}
