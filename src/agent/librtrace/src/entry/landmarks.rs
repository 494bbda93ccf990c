//! What a scan must know of a process, and could only guess from outside.

use core::ffi::{c_int, c_void};

use ledger::layout::Word;
use ledger::rings::ExitPause;
use preload::arch::thread_pointer;
use preload::c_library;
use preload::object::Object;

use super::annotations;
use crate::store::live::{heap_sizes, linked_heap};

static FIRST_THREAD_POINTER: Word = Word::new();
/// The bytes of thread-local storage, below that pointer, of the objects that were loaded at start.
static FIRST_TLS_BYTES: Word = Word::new();
static ALLOCATOR_TLS_OFFSET: Word = Word::new();
static ALLOCATOR_TLS_BYTES: Word = Word::new();

/// As the program starts.
pub fn note() {
    unsafe extern "C" fn visit(info: *mut libc::dl_phdr_info, _: usize, _: *mut c_void) -> c_int {
        // SAFETY: the loader passes an object's description.
        let info = unsafe { &*info };
        if !info.dlpi_tls_data.is_null() {
            FIRST_TLS_BYTES
                .raise(thread_pointer().saturating_sub(info.dlpi_tls_data.addr()) as u64);
        }
        let is_it = |object: &Object| object.bias() as u64 == info.dlpi_addr && !object.is_libc();
        let headers = heap_sizes::allocator()
            .filter(is_it)
            .and_then(Object::program_headers)
            .unwrap_or_default();
        let shared =
            headers.iter().find(|it| it.p_type == libc::PT_TLS).map(|it| 0..it.p_memsz as usize);
        let linked = linked_heap::description().map(|it| it.thread_variable.clone());
        let linked =
            linked.filter(|(bias, part)| *bias as u64 == info.dlpi_addr && !part.is_empty());
        if let Some(part) =
            linked.map(|it| it.1).or(shared).filter(|_| !info.dlpi_tls_data.is_null())
        {
            let start = info.dlpi_tls_data.addr().wrapping_add(part.start);
            ALLOCATOR_TLS_OFFSET.set(start.wrapping_sub(thread_pointer()) as u64);
            ALLOCATOR_TLS_BYTES.set(part.len() as u64);
        }
        0
    }
    FIRST_THREAD_POINTER.set(thread_pointer() as u64);
    // SAFETY: the callback only reads what it is given.
    unsafe { libc::dl_iterate_phdr(Some(visit), core::ptr::null_mut()) };
}

/// The sizes of each thread's static TLS and of its control block.
fn thread_storage_bytes() -> Option<[usize; 2]> {
    if c_library::is_musl() {
        return Some([FIRST_TLS_BYTES.get() as usize, preload::musl::CONTROL_BLOCK_BYTES]);
    }
    let (mut both, mut alignment) = (0_usize, 0_usize);
    // SAFETY: the loader and libc define these names with these types, and they and all objects
    // before them stay loaded.
    unsafe {
        let info = Object::define_globally(c_library::STATIC_TLS_INFO)?.address();
        core::mem::transmute::<usize, extern "C" fn(&mut usize, &mut usize)>(info)(
            &mut both,
            &mut alignment,
        );
        let control_block = *(Object::define_globally(c_library::CONTROL_BLOCK_SIZE)?.address()
            as *const u32) as usize;
        Some([both.checked_sub(control_block)?, control_block])
    }
}

/// Fills in what is the same for every thread.
pub fn describe(paused: &ExitPause) {
    let [tls_bytes, control_block_bytes] = thread_storage_bytes().unwrap_or_default();
    paused.objects.set(c_library::list_of_objects() as u64);
    paused.program_headers_offset.set(c_library::program_headers_offset().unwrap_or(0) as u64);
    paused.first_stack_pointer.set(c_library::initial_stack_pointer().addr() as u64);
    paused.first_thread_pointer.set(FIRST_THREAD_POINTER.get());
    paused.tls_bytes.set(tls_bytes as u64);
    paused.control_block_bytes.set(control_block_bytes as u64);
    paused.allocator_tls_offset.set(ALLOCATOR_TLS_OFFSET.get());
    paused.allocator_tls_bytes.set(ALLOCATOR_TLS_BYTES.get());
    paused
        .allocator_variables
        .set(linked_heap::description().map_or(0, |it| it.variables.as_ptr() as u64));
    paused.suppressions.set(annotations::suppressions() as u64);
}
