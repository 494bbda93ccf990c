//! The `python` module: wrappers around CPython's allocator, set by its own `PyMem_SetAllocator`.
//!
//! pymalloc serves up to 512 bytes, and passes larger requests on to `malloc`, where they count as the
//! heap's. The mimalloc of a free-threaded build serves every size.

use core::ffi::{c_int, c_void};
use core::mem::{MaybeUninit, transmute};
use core::sync::atomic::Ordering::Relaxed;

use resource::{Function, Module};

use crate::base::once::Once;
use crate::event::python;
use crate::image::types::function;
use crate::lifecycle::counting;
use crate::store::live::linked_heap;
use crate::store::python::interpreter;

const PYMALLOC_LIMIT: usize = 512;
const PYMALLOC_UNIT: usize = 16;
const MIMALLOC_UNIT: usize = 8;

/// A `PyMemAllocatorEx`, whose context is a `T`.
#[repr(C)]
#[derive(Clone, Copy)]
struct Allocator<T> {
    context: T,
    malloc: unsafe extern "C" fn(T, usize) -> usize,
    calloc: unsafe extern "C" fn(T, usize, usize) -> usize,
    realloc: unsafe extern "C" fn(T, usize, usize) -> usize,
    free: unsafe extern "C" fn(T, usize),
}

/// One of CPython's two families of functions.
struct Domain {
    real: Allocator<usize>,
    /// Its `malloc`, `calloc`, `realloc` and `free`.
    functions: [Function; 4],
    /// The most that it serves itself, and what it rounds a size up to.
    limit: usize,
    unit: usize,
}

#[unsafe(link_section = ".bss.tables")]
static DOMAINS: Once<[MaybeUninit<Domain>; 2]> = Once::new([const { MaybeUninit::zeroed() }; 2]);

impl Domain {
    /// # Safety
    /// `block` must be null, or what the real allocator has just given for this request.
    #[inline(always)]
    unsafe fn count(&self, function: Function, requested: usize, block: usize) -> usize {
        // pymalloc leaves a request for nothing to `malloc` too.
        let is_own = requested <= self.limit && (requested != 0 || self.limit != PYMALLOC_LIMIT);
        if let Some(ledger) = counting(Module::Python).filter(|_| is_own && block != 0) {
            let size =
                (requested.max(1).wrapping_sub(1) | self.unit.wrapping_sub(1)).wrapping_add(1);
            // SAFETY: the allocator rounds the size up at least as far.
            unsafe { python::acquire(ledger, function, block, size, requested) };
        }
        block
    }
}

unsafe extern "C" fn malloc(domain: &Domain, size: usize) -> usize {
    // SAFETY: the arguments are the interpreter's.
    unsafe {
        domain.count(domain.functions[0], size, (domain.real.malloc)(domain.real.context, size))
    }
}

unsafe extern "C" fn calloc(domain: &Domain, count: usize, size: usize) -> usize {
    // SAFETY: the arguments are the interpreter's.
    unsafe {
        let block = (domain.real.calloc)(domain.real.context, count, size);
        domain.count(domain.functions[1], count.saturating_mul(size), block)
    }
}

unsafe extern "C" fn realloc(domain: &Domain, old: usize, size: usize) -> usize {
    let function = domain.functions[2];
    // SAFETY: the arguments are the interpreter's, and a block that could not be resized is still its.
    unsafe {
        let held =
            counting(Module::Python).and_then(|ledger| python::release(ledger, function, old));
        match ((domain.real.realloc)(domain.real.context, old, size), held) {
            (0, Some(held)) => {
                domain.count(function, held, old);
                0
            }
            // A block of `malloc`'s stays one, however small it becomes.
            (block, None) if old != 0 => block,
            (block, _) => domain.count(function, size, block),
        }
    }
}

unsafe extern "C" fn free(domain: &Domain, block: usize) {
    // SAFETY: the arguments are the interpreter's.
    unsafe {
        counting(Module::Python)
            .and_then(|ledger| python::release(ledger, domain.functions[3], block));
        (domain.real.free)(domain.real.context, block);
    }
}

/// Wraps the allocator of an interpreter that was loaded with the program.
///
/// # Safety
/// No code of the program's may have run.
#[inline(never)]
pub unsafe fn start() -> Option<()> {
    // Both would keep the size of a large block in the same place.
    if linked_heap::keeps_sizes() {
        return None;
    }
    // SAFETY: no library has been loaded since the start.
    let object = unsafe { interpreter::at_start() }.filter(|&it| interpreter::is_known(it))?;
    let address = |name: &[u8]| object.define(name).map(|it| it.address());
    let (limit, unit) = match interpreter::is_free_threaded(object) {
        true => (usize::MAX, MIMALLOC_UNIT),
        false => (PYMALLOC_LIMIT, PYMALLOC_UNIT),
    };
    python::HAS_ONE_GIL.store(interpreter::has_one_gil(object), Relaxed);
    // SAFETY: the two functions have this type in each known version, and may be called before the
    // interpreter is initialized. No other thread can use the domains yet.
    unsafe {
        type Access = unsafe extern "C" fn(c_int, *mut c_void);
        let get = transmute::<usize, Access>(address(b"PyMem_GetAllocator")?);
        let set = transmute::<usize, Access>(address(b"PyMem_SetAllocator")?);
        let [raw, memory, objects] = [0, 1, 2].map(|domain| {
            let mut real = MaybeUninit::<Allocator<usize>>::uninit();
            get(domain, real.as_mut_ptr().cast());
            real.assume_init()
        });
        // A debug build has a layer with a context, and one without pymalloc uses `malloc` throughout.
        if objects.context != 0 || objects.malloc as usize == raw.malloc as usize {
            return None;
        }
        let families = [
            [
                function!("PyMem_Malloc"),
                function!("PyMem_Calloc"),
                function!("PyMem_Realloc"),
                function!("PyMem_Free"),
            ],
            [
                function!("PyObject_Malloc"),
                function!("PyObject_Calloc"),
                function!("PyObject_Realloc"),
                function!("PyObject_Free"),
            ],
        ];
        let domains = [(1, memory), (2, objects)].into_iter().zip(families);
        for (((number, real), functions), place) in domains.zip(DOMAINS.get_mut()) {
            let context = &*place.write(Domain { real, functions, limit, unit });
            let mut wrappers = Allocator { context, malloc, calloc, realloc, free };
            set(number, (&raw mut wrappers).cast());
        }
    }
    Some(())
}
