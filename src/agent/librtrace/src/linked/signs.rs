//! The signs by which an object is known to have an allocator: its imports, texts and symbols.

use core::ffi::CStr;
use core::ops::Range;
use core::slice;

use allocators::entry_points::{self, MIMALLOC_PREFIXES, TCMALLOC_PREFIXES};
use allocators::signature;
use allocators::symbols::OTHER_ALLOCATORS;
use ledger::layout::is_own_library;
use ledger::private::Allocator;
use preload::object::Object;

use super::elf;
use super::files::{self, ObjectFile};
use crate::arch;
use crate::store::live::heap_sizes;

/// Each of the known ones has a cache for each thread, and gives pages back.
pub fn is_like_allocator(object: Object<'_>) -> bool {
    has_thread_locals(object) && object.imports(c"madvise")
}

fn has_thread_locals(object: Object<'_>) -> bool {
    object.program_headers().unwrap_or_default().iter().any(|it| it.p_type == libc::PT_TLS)
}

/// Whether it takes memory from the kernel, and lacks a function by which it would use libc's heap.
pub fn takes_own_memory(object: Object<'_>) -> bool {
    let imports_any = |names: &[&CStr]| names.iter().any(|name| object.imports(name));
    if object.imports(c"malloc") {
        // `mmap64` is no sign then, since every Rust program calls it.
        has_thread_locals(object) && !object.imports(c"calloc") && imports_any(&[c"mmap", c"sbrk"])
    } else {
        imports_any(&[c"mmap", c"mmap64", c"sbrk"])
    }
}

/// Whether its imports are those of Rust's standard library with another global allocator. That library
/// calls `mmap64` and `malloc` whatever the allocator, and `calloc` only for its default one.
pub fn may_replace_rusts(object: Object<'_>) -> bool {
    has_thread_locals(object) && object.imports(c"mmap64") && !object.imports(c"calloc")
}

/// Whether it has memory to serve from that no import shows: a large array, or its own system call.
fn has_hidden_memory(object: Object<'_>) -> bool {
    const LARGE_BYTES: u64 = 64 << 10;
    let mut segments = object.program_headers().unwrap_or_default().iter();
    // SAFETY: the segment is mapped, and the caller keeps its object loaded.
    let bytes = |code: Range<usize>| unsafe { slice::from_raw_parts(code.start as _, code.len()) };
    segments.any(|it| {
        it.p_type == libc::PT_LOAD && it.p_memsz.saturating_sub(it.p_filesz) >= LARGE_BYTES
    }) || object.code().any(|code| arch::has_system_call(bytes(code), libc::SYS_mmap, 48))
}

/// Whether a library's imports allow that it has an allocator.
pub fn may_have_allocator(library: Object<'_>) -> bool {
    has_thread_locals(library)
        && !is_own_library(library.path().to_bytes())
        && (is_like_allocator(library) || takes_own_memory(library) || may_replace_rusts(library))
}

/// # Safety
/// No library may be being unloaded.
pub unsafe fn is_suspect_library(object: Object<'_>) -> bool {
    may_have_allocator(object)
        // SAFETY: the contracts are the same.
        && (object.define(b"malloc").is_none() || unsafe { is_called_beside_malloc(object) })
}

/// Whether a library that has lost `malloc` to an earlier one is still called by its other names.
///
/// # Safety
/// No library may be being unloaded.
unsafe fn is_called_beside_malloc(library: Object<'_>) -> bool {
    let is_first_with = |name: &[u8]| {
        // SAFETY: no library is being unloaded.
        unsafe { Object::define_globally(name) }.is_some_and(|it| it.object() == library)
    };
    let is_its_own = |name: &[u8]| {
        let is_entry = [&MIMALLOC_PREFIXES[..], &TCMALLOC_PREFIXES]
            .iter()
            .any(|it| entry_points::find(name, it).is_some());
        (is_entry || [&b"mallocx"[..], b"_Znwm"].contains(&name)) && is_first_with(name)
    };
    // SAFETY: no library is being unloaded.
    let mut all = unsafe { Object::all() };
    !is_first_with(b"malloc")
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

/// An allocator in an object.
#[derive(Clone, Copy)]
pub enum Found {
    /// It takes the place of `malloc`.
    Heap(Allocator),
    /// A library of C or C++ has it beside `malloc`, for a part of its own work.
    Pool(Allocator),
}

pub fn allocator_of(
    object: Object<'_>,
    is_program: bool,
    file: Option<&ObjectFile>,
) -> Option<Found> {
    let judge = |constants| {
        let is_rust = || signature::is_rust(constants, &mut search);
        let Some(known) = signature::allocator_in(constants, &mut search) else {
            // A global allocator with no memory of its own can only pass its calls on to libc.
            let is_replaced = !object.imports(c"calloc")
                && is_rust()
                && (takes_own_memory(object)
                    || may_replace_rusts(object) && has_hidden_memory(object));
            return is_replaced.then_some(Found::Heap(Allocator::Other));
        };
        let is_pool = !is_program && object.imports(c"malloc") && !is_rust();
        Some(if is_pool { Found::Pool(known) } else { Found::Heap(known) })
    };
    match file.and_then(|file| file.elf().named(b".rodata")) {
        Some(constants) => judge(constants),
        None => files::constants_in_memory(object).find_map(judge),
    }
}

/// Whether an object has an allocator of no known kind. One that is exported has a gap already, and
/// beside libc's `malloc` a function of that name is no sign.
pub fn has_unknown_allocator(
    object: Object<'_>,
    is_program: bool,
    file: Option<&ObjectFile>,
) -> bool {
    if object.define(b"malloc").is_some() {
        return false;
    }
    let Some(symbols) = file.and_then(|file| file.elf().symbols(elf::SHT_SYMTAB)) else {
        // With no names, the sign is a program that manages pages for its threads and has no heap.
        let heap_functions =
            [c"malloc", c"calloc", c"realloc", c"posix_memalign", c"_Znwm", c"_Znam"];
        return is_program
            && is_like_allocator(object)
            && takes_own_memory(object)
            && !heap_functions.into_iter().any(|name| object.imports(name));
    };
    let names = OTHER_ALLOCATORS.iter().skip(object.imports(c"malloc").into());
    symbols.iter().any(|it| it.is_function() && names.clone().any(|name| it.is_named(name)))
}
