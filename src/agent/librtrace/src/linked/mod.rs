//! An allocator that is linked into the program or a library, whose calls pass no wrapper.
//!
//! Every process looks for one, which for nearly all takes only a glance at their imports. Where it
//! is asked to, the agent then writes a jump into each entry point. It counts all or nothing.

mod divert;
mod elf;
mod files;
pub mod later;
mod planner;
mod signs;
mod survey;

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ledger::private::Allocator;
use preload::object::Object;
use resource::env::LinkedAllocator;
use resource::{Gap, Gaps};

use self::files::ObjectFile;
use self::signs::{
    Found, allocator_of, has_unknown_allocator, is_like_allocator, is_suspect_library,
    may_replace_rusts, takes_own_memory,
};
use self::survey::Survey;
use crate::store::live::linked_heap;

static TEST_OF_POINTERS: AtomicUsize = AtomicUsize::new(0);

#[derive(Default)]
pub struct Outcome {
    pub gaps: Gaps,
    /// The allocator after the agent is not to be counted: it serves nothing, or only such a small
    /// part that its figures would mislead.
    pub takes_malloc: bool,
}

/// # Safety
/// No library may be being unloaded, and to patch, no other thread may be running.
pub unsafe fn start(wanted: LinkedAllocator) -> Outcome {
    let mut outcome = Outcome::default();
    let staying = Object::staying();
    // SAFETY: no object is being unloaded.
    let objects = unsafe { Object::all() }.take_while(|_| wanted != LinkedAllocator::Ignore);
    for (index, object) in objects.enumerate() {
        later::begin_after(staying.min(index + 1));
        let is_suspect = match index {
            0 => {
                wanted == LinkedAllocator::Patch
                    || is_like_allocator(object)
                    || takes_own_memory(object)
                    || may_replace_rusts(object)
            }
            // SAFETY: no object is being unloaded.
            _ => unsafe { is_suspect_library(object) },
        };
        // SAFETY: no other thread is running, if there is to be a patch.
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

/// `None` if the object has no allocator that matters, and else whether that is now counted.
///
/// # Safety
/// To patch, no other thread may be running.
#[inline(never)]
unsafe fn examine(
    object: Object<'static>,
    is_program: bool,
    wanted: LinkedAllocator,
) -> Option<Result<(), Gap>> {
    let file = ObjectFile::of(object, is_program);
    // SAFETY: the contracts are the same.
    let count = |allocator| unsafe { count(object, allocator, file.as_ref(), wanted) };
    match allocator_of(object, is_program, file.as_ref()) {
        Some(Found::Heap(allocator)) => Some(count(allocator)),
        // One that cannot be counted shows as mappings, as any other pool does.
        Some(Found::Pool(allocator)) => count(allocator).ok().map(Ok),
        None => has_unknown_allocator(object, is_program, file.as_ref())
            .then_some(Err(Gap::AllocatorUnsupported)),
    }
}

/// # Safety
/// To patch, no other thread may be running.
unsafe fn count(
    object: Object<'static>,
    allocator: Allocator,
    file: Option<&ObjectFile>,
    wanted: LinkedAllocator,
) -> Result<(), Gap> {
    if allocator == Allocator::Other || linked_heap::allocator().is_some() {
        return Err(Gap::AllocatorUnsupported);
    } else if wanted != LinkedAllocator::Patch {
        return Err(Gap::AllocatorNotPatched);
    }
    let patch = |symbols: elf::Symbols<'_>| {
        let survey = Survey::of(object, allocator, symbols)?;
        TEST_OF_POINTERS.store(survey.owns, Relaxed);
        // SAFETY: a patch is wanted, so no other thread is running, and the survey is of this object.
        unsafe { divert::all(object, survey) }
    };
    file.and_then(|file| file.with_symbols(allocator, &patch))
        .unwrap_or(Err(Gap::AllocatorStripped))
}
