//! Wraps a library's functions whenever that library is loaded.
//!
//! A module does not export the names of another library's functions. A program that lacks the
//! library would then think it there, a private copy's callers would be sent to another copy,
//! and `dlsym` on the library's handle would get past the wrapper. Instead the module waits for
//! the library ([`on_load`]), and points its symbols and the references to them at the wrappers.

#![no_std]

mod load;

use core::ffi::{CStr, c_char};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};

use ledger::layout::is_own_library;
pub use load::{LoaderLock, pass_on, when_loaded};
use preload::page;
use preload::patch::Patcher;

/// One wrapped function. Generated modules lay out the same in C.
#[repr(C)]
pub struct Hook {
    name: *const c_char,
    wrapper: *const (),
    real: AtomicUsize,
    /// Where the definition's symbol lies.
    symbol: AtomicUsize,
    /// The first and last address of the library, by which a wrapper knows its calls to itself.
    library: [AtomicUsize; 2],
    /// The symbol could not be changed, so each new library's references must be.
    by_name: AtomicBool,
}

// SAFETY: the two pointers are to constants.
unsafe impl Sync for Hook {}

impl Hook {
    /// Stands for `wrapper` in front of the function `name`.
    ///
    /// # Safety
    /// `wrapper` must have that function's prototype, and pass each call on to [`Self::real`].
    pub const unsafe fn new(name: &'static CStr, wrapper: *const ()) -> Self {
        let (real, symbol) = (AtomicUsize::new(0), AtomicUsize::new(0));
        let library = [const { AtomicUsize::new(0) }; 2];
        Self {
            name: name.as_ptr(),
            wrapper,
            real,
            symbol,
            library,
            by_name: AtomicBool::new(false),
        }
    }

    /// The address of the wrapped function, which is known before the wrapper can be called.
    #[inline(always)]
    pub fn real(&self) -> usize {
        self.real.load(Relaxed)
    }

    fn name(&self) -> &[u8] {
        // SAFETY: the name is a constant C string.
        unsafe { CStr::from_ptr(self.name) }.to_bytes()
    }

    /// Wraps the first definition, if that is new, and tells whether references need changing.
    fn attach(&self, loader: &LoaderLock, patcher: &mut Patcher) -> bool {
        let mut definitions = loader.objects().filter_map(|object| object.define(self.name()));
        let Some(found) = definitions.next() else {
            self.real.store(0, Relaxed);
            self.by_name.store(false, Relaxed);
            return false;
        };
        let address = found.address();
        let extent = load::extent(found.symbol().addr());
        // A library that is loaded again at its old place, rebuilt or not, has its own address in
        // the symbol again. Any other is a module's wrapper.
        let is_known = self.symbol.swap(found.symbol().addr(), Relaxed) == found.symbol().addr();
        let is_own = address == self.real() || (extent[0]..=extent[1]).contains(&address);
        if is_known && self.real() != 0 && !is_own {
            return false;
        }
        self.real.store(address, Relaxed);
        self.library.iter().zip(extent).for_each(|(end, address)| end.store(address, Relaxed));
        // SAFETY: `Hook::new` requires the wrapper to behave as the function, and the loader is locked.
        let changed = !found.is_indirect()
            && unsafe { patcher.point_symbol(found, self.wrapper.addr()) }.is_ok();
        // With a second definition, a reference that is not bound yet may be meant for that.
        self.by_name.store(!changed && definitions.next().is_none(), Relaxed);
        true
    }
}

/// Puts in place those of the hooks whose functions are loaded.
pub fn attach<'a>(loader: &'a LoaderLock, hooks: &[Hook]) {
    // SAFETY: the closure sets one page's protection and tells whether it could. The patcher
    // keeps each page readable, and changes none that holds code.
    let mut patcher = unsafe {
        Patcher::new(|start, protection| {
            libc::mprotect(start as *mut _, page::size(), protection) == 0
        })
    };
    if hooks.iter().filter(|hook| hook.attach(loader, &mut patcher)).count() == 0 {
        return;
    }
    let choose = |bound, name: &dyn Fn() -> &'a [u8]| {
        let may_be = |hook: &&Hook| hook.real() == bound || hook.by_name.load(Relaxed);
        let found = hooks.iter().filter(may_be).find(|hook| hook.name() == name());
        found.map(|hook| hook.wrapper.addr()).filter(|&wrapper| wrapper != bound)
    };
    // What rtrace's own libraries call is not the program's doing.
    for object in loader.objects().filter(|&object| !is_own_library(object.path().to_bytes())) {
        // SAFETY: `Hook::new` requires each wrapper to behave as its function. A reference that is
        // in a page of code, or not aligned, stays as it is.
        let _ = unsafe { patcher.point_references(object, choose) };
    }
}

/// Defines a table of hooks with their wrappers. In each, `$real` is the wrapped function.
///
/// ```ignore
/// hooks! { HOOKS:
///     fn g_object_ref(object: Instance) -> Instance = |real| counted(real(object));
/// }
/// ```
#[macro_export]
macro_rules! hooks {
    ($table:ident: $(fn $name:ident($($arg:ident: $type:ty),*) $(-> $result:ty)? = |$real:ident| $body:expr;)*) => {
        #[allow(non_camel_case_types)]
        enum Row { $($name),* }

        static $table: [$crate::Hook; [$(Row::$name),*].len()] = [$({
            #[allow(clippy::macro_metavars_in_unsafe)]
            unsafe extern "C" fn $name($($arg: $type),*) $(-> $result)? {
                type Real = unsafe extern "C" fn($($type),*) $(-> $result)?;
                // SAFETY: the wrapper has the prototype of the function that it stands in for, and
                // its caller keeps that function's contract, which is all that the body relies on.
                unsafe {
                    let $real = core::mem::transmute::<usize, Real>($table[Row::$name as usize].real());
                    $body
                }
            }
            let name = concat!(stringify!($name), "\0").as_bytes();
            // SAFETY: the name ends with its only NUL, and the wrapper passes each call on to `real`.
            unsafe { $crate::Hook::new(core::ffi::CStr::from_bytes_with_nul_unchecked(name), $name as *const ()) }
        }),*];
    };
}
