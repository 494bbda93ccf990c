//! Allocators in the libraries that are loaded after the start. Their code may have been running
//! ever since, so they are only noticed, and never patched.

use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use preload::object::Object;

use super::files::ObjectFile;
use super::signs::{Found, allocator_of, is_suspect_library, may_have_allocator};

/// How many objects were examined as the program started, or 0 if none is to be.
static EXAMINED: AtomicUsize = AtomicUsize::new(0);
static HAS_LOADED: AtomicBool = AtomicBool::new(false);
/// The dynamic sections of the objects that have called `mmap`, and have been examined for that.
#[unsafe(link_section = ".bss.tables")]
static MAPPERS: [AtomicUsize; 128] = [const { AtomicUsize::new(0) }; 128];

pub(super) fn begin_after(examined: usize) {
    EXAMINED.store(examined, Relaxed);
}

pub fn before_load() {
    HAS_LOADED.store(EXAMINED.load(Relaxed) != 0, Relaxed);
}

pub fn after_unload() {
    let is_gone = |place: usize| place != 0 && !unwind::is_loaded(place as u64);
    MAPPERS.iter().filter(|it| is_gone(it.load(Relaxed))).for_each(|it| it.store(0, Relaxed));
}

fn has_heap(library: Object<'_>) -> bool {
    let file = ObjectFile::of(library, false);
    matches!(allocator_of(library, false, file.as_ref()), Some(Found::Heap(_)))
}

/// Whether a call of `mmap` is the first from such a library. An allocator makes one before it
/// serves a block.
///
/// # Safety
/// `caller` must be the return address of a call that is running.
#[inline(always)]
pub unsafe fn is_new_mapper(caller: usize) -> bool {
    #[inline(never)]
    fn examine(library: Object<'_>) -> bool {
        let key = library.dynamic_section();
        let take = |place: &AtomicUsize| place.compare_exchange(0, key, Relaxed, Relaxed).is_ok();
        // SAFETY: these objects were loaded with the program.
        let mut first = unsafe { Object::all() }.take(EXAMINED.load(Relaxed));
        // Whether one that defines `malloc` is called at all takes the loader's lock to find out.
        MAPPERS.iter().all(|place| place.load(Relaxed) != key)
            && MAPPERS.iter().any(take)
            && first.all(|object| object != library)
            && may_have_allocator(library)
            && library.define(b"malloc").is_none()
            && has_heap(library)
    }
    // SAFETY: a library stays loaded while one of its frames is running.
    HAS_LOADED.load(Relaxed) && unsafe { unwind::object(caller as u64) }.is_some_and(examine)
}

/// Whether any such library is loaded.
///
/// # Safety
/// No other thread may be unloading a library.
#[inline(never)]
pub unsafe fn is_any_loaded_now() -> bool {
    // SAFETY: that is the caller's promise.
    let mut later = unsafe { Object::all() }.skip(EXAMINED.load(Relaxed));
    // SAFETY: no library is being unloaded.
    EXAMINED.load(Relaxed) != 0 && later.any(|it| unsafe { is_suspect_library(it) } && has_heap(it))
}

/// The same, under the loader's lock.
pub fn is_any_loaded() -> bool {
    unsafe extern "C" fn visit(_: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        // SAFETY: the loader holds its lock during this call.
        if unsafe { is_any_loaded_now() } { 1 } else { -1 }
    }
    // SAFETY: the callback uses none of its arguments, and ends the walk at once.
    unsafe { libc::dl_iterate_phdr(Some(visit), core::ptr::null_mut()) == 1 }
}
