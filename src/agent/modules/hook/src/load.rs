//! Learning that libraries have been loaded, before their constructors run.
//!
//! The start-up code that the compiler links into a library for glibc calls `__gmon_start__` if anyone
//! defines it. By then the loader has relocated all that it is loading. A wrapper of `dlopen`
//! would hear of a library only after its constructors, and would change whose search path is used.

use core::ffi::{c_int, c_void};
use core::marker::PhantomData;
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};

use preload::next::{Failure, Next};
use preload::object::Object;

/// Proof that this thread holds the loader's lock, so that no object can come or go, and no
/// other thread is scanning.
pub struct LoaderLock(PhantomData<*const ()>);

impl LoaderLock {
    pub fn objects(&self) -> impl Iterator<Item = Object<'_>> {
        // SAFETY: `dlclose` unmaps an object only under the lock, which outlasts the borrow.
        unsafe { Object::all() }
    }
}

/// Calls `scan` if libraries have been loaded since it last answered true.
pub fn when_loaded(mut scan: impl FnMut(&LoaderLock) -> bool) {
    // musl counts no load until the first `dlopen`.
    static SEEN: AtomicU64 = AtomicU64::new(u64::MAX);
    unsafe extern "C" fn visit(
        info: *mut libc::dl_phdr_info,
        _: usize,
        scan: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes an object's description, and the pointer made below.
        let (loads, scan) = unsafe {
            ((*info).dlpi_adds, &mut *scan.cast::<&mut dyn FnMut(&LoaderLock) -> bool>())
        };
        if SEEN.load(Relaxed) != loads && scan(&LoaderLock(PhantomData)) {
            SEEN.store(loads, Relaxed);
        }
        1
    }
    let mut scan: &mut dyn FnMut(&LoaderLock) -> bool = &mut scan;
    // SAFETY: the callback gets a pointer that outlives the call, and ends the walk at once.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut scan).cast()) };
}

/// The first and last address of the object that holds `address`.
pub(crate) fn extent(address: usize) -> [usize; 2] {
    unsafe extern "C" fn visit(
        info: *mut libc::dl_phdr_info,
        _: usize,
        range: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes an object's description, and the pointer made below.
        let (info, range) = unsafe { (&*info, &mut *range.cast::<[usize; 2]>()) };
        // SAFETY: the description has this many program headers.
        let headers =
            unsafe { core::slice::from_raw_parts(info.dlpi_phdr, info.dlpi_phnum.into()) };
        let (mut first, mut last) = (usize::MAX, 0);
        for segment in headers.iter().filter(|header| header.p_type == libc::PT_LOAD) {
            let start = info.dlpi_addr.wrapping_add(segment.p_vaddr) as usize;
            (first, last) = (first.min(start), last.max(start + segment.p_memsz as usize - 1));
        }
        let holds_address = (first..=last).contains(&range[0]);
        if holds_address {
            *range = [first, last];
        }
        holds_address.into()
    }
    let mut range = [address; 2];
    // SAFETY: the callback gets a pointer that outlives the call.
    unsafe { libc::dl_iterate_phdr(Some(visit), (&raw mut range).cast()) };
    range
}

/// Calls the next `__gmon_start__`, which is another module's.
pub fn pass_on() {
    const NONE: usize = 1;
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    if NEXT.load(Relaxed) == 0 {
        // SAFETY: the first call comes at start-up, before any thread could unload a library.
        let next = unsafe { Next::new("__gmon_start__", Failure::Null).find() };
        NEXT.store(next.map_or(NONE, |next| next.address()), Relaxed);
    }
    let next = NEXT.load(Relaxed);
    if next > NONE {
        // SAFETY: the first call comes at start-up, so this is in a library that stays loaded.
        unsafe { core::mem::transmute::<usize, extern "C" fn()>(next)() }
    }
}

/// Has [`when_loaded`] run `$scan` before each library's constructors. The module's own
/// constructor stands in where a program built with `-pg` has taken the name for itself.
#[macro_export]
macro_rules! on_load {
    ($scan:path) => {
        extern "C" fn scan_new_libraries() {
            $crate::when_loaded($scan);
        }

        module_api::constructor!(scan_new_libraries);

        #[cfg_attr(panic = "abort", unsafe(no_mangle))]
        extern "C" fn __gmon_start__() {
            scan_new_libraries();
            $crate::pass_on();
        }
    };
}
