//! An allocator that is linked into the program or a library, whose calls pass no wrapper.
//!
//! Every process looks for one, which for nearly all takes only a glance at their imports. Where it
//! is asked to, the agent then writes a jump into each entry point. It counts all or nothing.

mod divert;
mod elf;
mod files;
mod planner;
mod survey;

use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use allocators::entry_points::{self, MIMALLOC_PREFIXES, TCMALLOC_PREFIXES};
use allocators::signature;
use allocators::symbols::OTHER_ALLOCATORS;
use ledger::layout::is_own_library;
use ledger::private::Allocator;
use preload::object::Object;
use resource::env::LinkedAllocator;
use resource::{Gap, Gaps};

use self::files::ObjectFile;
use self::survey::Survey;
use crate::store::live::{heap_sizes, linked_heap};

/// How many objects were examined as the program started, or 0 if none is to be.
static EXAMINED: AtomicUsize = AtomicUsize::new(0);
static TEST_OF_POINTERS: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
pub struct Outcome {
    pub gaps: Gaps,
    /// The allocator after the agent is not to be counted: it serves nothing, or only such a small
    /// part that its figures would mislead.
    pub takes_malloc: bool,
}

/// # Safety
/// No other thread may be running, and no library may have been loaded but at the start.
pub unsafe fn start(wanted: LinkedAllocator) -> Outcome {
    let mut outcome = Outcome::default();
    // SAFETY: the objects were loaded with the program.
    let objects = unsafe { Object::all() }.take_while(|_| wanted != LinkedAllocator::Ignore);
    for (index, object) in objects.enumerate() {
        EXAMINED.store(index + 1, Relaxed);
        let is_suspect = match index {
            0 => {
                wanted == LinkedAllocator::Patch
                    || is_like_allocator(object)
                    || takes_own_memory(object)
            }
            _ => is_suspect_library(object),
        };
        // SAFETY: no other thread is running.
        match is_suspect.then(|| unsafe { examine(object, index == 0, wanted) }).flatten() {
            Some(Ok(())) => {
                outcome.takes_malloc |= index == 0 && object.define(b"malloc").is_some()
            }
            Some(Err(gap)) if index == 0 => {
                return Outcome {
                    gaps: Gaps(0).with(Gap::OwnAllocator).with(gap),
                    takes_malloc: true,
                };
            }
            Some(Err(gap)) => outcome.gaps = outcome.gaps.with(gap),
            None => {}
        }
    }
    outcome
}

/// The address of the linked mimalloc's test of a pointer, or 0.
pub fn test_of_pointers() -> usize {
    TEST_OF_POINTERS.load(Relaxed)
}

/// Each of the known ones has a cache for each thread, and gives pages back.
fn is_like_allocator(object: Object<'_>) -> bool {
    object.program_headers().unwrap_or_default().iter().any(|it| it.p_type == libc::PT_TLS)
        && object.imports(c"madvise")
}

fn takes_own_memory(object: Object<'_>) -> bool {
    !object.imports(c"malloc")
        && [c"mmap", c"mmap64", c"sbrk"].into_iter().any(|name| object.imports(name))
}

fn is_suspect_library(object: Object<'_>) -> bool {
    !is_own_library(object.path().to_bytes())
        && is_like_allocator(object)
        && (object.define(b"malloc").is_none() || is_called_beside_malloc(object))
}

/// Whether a library that has lost `malloc` to an earlier one is still called by its other names.
fn is_called_beside_malloc(library: Object<'_>) -> bool {
    let is_its_own = |name: &[u8]| {
        let is_entry = [&MIMALLOC_PREFIXES[..], &TCMALLOC_PREFIXES]
            .iter()
            .any(|it| entry_points::find(name, it).is_some());
        // SAFETY: as for `Object::all` in the callers.
        (is_entry || [&b"mallocx"[..], b"_Znwm"].contains(&name))
            && unsafe { Object::define_globally(name) }.is_some_and(|it| it.object() == library)
    };
    // SAFETY: the callers see to it that no library is being unloaded.
    let mut all = unsafe { Object::all() };
    // SAFETY: the same.
    let is_first =
        unsafe { Object::define_globally(b"malloc") }.is_some_and(|it| it.object() == library);
    !is_first
        && Some(library) != heap_sizes::allocator()
        && all.any(|object| object.imports_any(&is_its_own))
}

fn search(bytes: &[u8], text: &[u8]) -> Option<usize> {
    // SAFETY: `memmem` reads only within the two slices.
    let found = unsafe {
        libc::memmem(bytes.as_ptr().cast(), bytes.len(), text.as_ptr().cast(), text.len())
    };
    found.addr().checked_sub(bytes.as_ptr().addr())
}

/// The allocator that takes the place of `malloc` in an object. What a library of C or C++ has beside
/// `malloc` is a pool of its own.
fn allocator_of(
    object: Object<'_>,
    is_program: bool,
    file: Option<&ObjectFile>,
) -> Option<Allocator> {
    let judge = |constants| {
        let found = signature::allocator_in(constants, &mut search)?;
        let is_pool =
            !is_program && object.imports(c"malloc") && !signature::is_rust(constants, &mut search);
        (!is_pool).then_some(found)
    };
    match file.and_then(|file| file.elf().named(b".rodata")) {
        Some(constants) => judge(constants),
        None => files::constants_in_memory(object).find_map(judge),
    }
}

/// `None` if the object has no allocator, and else whether that is now counted.
///
/// # Safety
/// No other thread may be running.
#[inline(never)]
unsafe fn examine(
    object: Object<'static>,
    is_program: bool,
    wanted: LinkedAllocator,
) -> Option<Result<(), Gap>> {
    let file = ObjectFile::of(object, is_program);
    let Some(allocator) = allocator_of(object, is_program, file.as_ref()) else {
        return has_unknown_allocator(object, &file?).then_some(Err(Gap::AllocatorUnsupported));
    };
    if allocator == Allocator::Other || linked_heap::allocator().is_some() {
        return Some(Err(Gap::AllocatorUnsupported));
    } else if wanted != LinkedAllocator::Patch {
        return Some(Err(Gap::AllocatorNotPatched));
    }
    let patch = |symbols: elf::Symbols<'_>| {
        let survey = Survey::of(object, allocator, symbols)?;
        TEST_OF_POINTERS.store(survey.owns, Relaxed);
        // SAFETY: no other thread is running, and the survey is of this object.
        unsafe { divert::all(object, survey) }
    };
    Some(
        file.and_then(|file| file.with_symbols(allocator, &patch))
            .unwrap_or(Err(Gap::AllocatorStripped)),
    )
}

/// One that is exported has a gap already. A function may only be called `malloc` beside libc's.
fn has_unknown_allocator(object: Object<'_>, file: &ObjectFile) -> bool {
    let (is_exported, is_imported) =
        (object.define(b"malloc").is_some(), object.imports(c"malloc"));
    let mut symbols = file.elf().symbols(elf::SHT_SYMTAB).into_iter().flat_map(|it| it.iter());
    !is_exported
        && symbols.any(|symbol| {
            symbol.is_function()
                && OTHER_ALLOCATORS
                    .iter()
                    .skip(is_imported.into())
                    .any(|name| symbol.is_named(name))
        })
}

/// Whether a library that was loaded after the start has an allocator. Its code may have been
/// running ever since, so it is not patched.
///
/// # Safety
/// No other thread may be unloading a library.
#[inline(never)]
pub unsafe fn is_in_later_library_now() -> bool {
    // SAFETY: that is the caller's promise.
    let later = unsafe { Object::all() }.skip(EXAMINED.load(Relaxed));
    let has_one =
        |object| allocator_of(object, false, ObjectFile::of(object, false).as_ref()).is_some();
    EXAMINED.load(Relaxed) != 0 && later.filter(|&object| is_suspect_library(object)).any(has_one)
}

/// The same, under the loader's lock.
pub fn is_in_later_library() -> bool {
    unsafe extern "C" fn visit(_: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        // SAFETY: the loader holds its lock during this call.
        if unsafe { is_in_later_library_now() } { 1 } else { -1 }
    }
    // SAFETY: the callback uses none of its arguments, and ends the walk at once.
    unsafe { libc::dl_iterate_phdr(Some(visit), core::ptr::null_mut()) == 1 }
}
