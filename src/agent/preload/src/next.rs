//! The function that a wrapper stands in front of.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::c_library::set_errno;
use crate::object::{Definition, Object};

/// How a function reports a failure. If no library defines the function, a stand-in reports
/// `ENOSYS` in this way.
#[derive(Clone, Copy)]
pub enum Failure {
    /// It sets `errno` and returns null or 0.
    Null,
    /// It sets `errno` and returns -1, or `MAP_FAILED`.
    MinusOne,
    /// It returns the error number.
    ErrorNumber,
}

/// A C return type, with the way in which most functions of that type fail.
pub trait Returned {
    const FAILURE: Failure = Failure::MinusOne;
}

impl Returned for () {}
impl Returned for i32 {}
impl Returned for isize {}
impl<T> Returned for *mut T {
    const FAILURE: Failure = Failure::Null;
}

/// The first definition of a name after this library, found when it is first needed. An attached
/// library stands just after the program, as a preloaded one does.
pub struct Next {
    name: &'static str,
    prefers_old: bool,
    failure: Failure,
    address: AtomicUsize,
}

impl Next {
    pub const fn new(name: &'static str, failure: Failure) -> Self {
        Self { name, prefers_old: false, failure, address: AtomicUsize::new(0) }
    }

    /// As [`Self::new`], preferring the symbol version that only old programs bind to.
    pub const fn old(name: &'static str, failure: Failure) -> Self {
        Self { prefers_old: true, ..Self::new(name, failure) }
    }

    /// Looks the definition up afresh.
    ///
    /// # Safety
    /// The search must not race with `dlclose`, and the result must not outlive its library.
    /// Both hold if a library that was loaded with the program defines the name.
    pub unsafe fn find<'a>(&self) -> Option<Definition<'a>> {
        let own: Object<'a> = Object::own()?;
        let define = |it: Object<'a>, name| it.define_version(name, self.prefers_old);
        let find = |name| match Object::is_own_attached() {
            true => Object::lasting().skip(1).find_map(|it| define(it, name)),
            // SAFETY: the walk ends at the first match, and nothing up to there is being unloaded.
            false => unsafe { own.following() }.find_map(|it| define(it, name)),
        };
        // musl's loader gives a program that asks for `open64` and its kin the plain function.
        let name = self.name.as_bytes();
        find(name).or_else(|| find(name.strip_suffix(b"64")?))
    }

    /// Whether a library before libc defines it.
    ///
    /// # Safety
    /// As for [`Self::find`].
    pub unsafe fn is_interposed(&self) -> bool {
        // SAFETY: the contracts are the same.
        unsafe { self.find() }.is_some_and(|found| !found.object().is_libc())
    }

    /// The address of the function or, if nothing defines it, of its stand-in.
    ///
    /// # Safety
    /// The first call must meet the conditions of [`Self::find`].
    #[inline(always)]
    pub unsafe fn address(&self) -> usize {
        match self.address.load(Relaxed) {
            // SAFETY: `resolve` has this function's conditions.
            0 => unsafe { self.resolve() },
            address => address,
        }
    }

    /// Has the wrapper go on to a function that no symbol names.
    ///
    /// # Safety
    /// That must behave as the wrapped function does, and stay for good.
    pub unsafe fn set(&self, address: usize) {
        self.address.store(address, Relaxed);
    }

    /// # Safety
    /// As for [`Self::find`].
    #[cold]
    #[inline(never)]
    unsafe fn resolve(&self) -> usize {
        let stand_in: extern "C" fn() -> isize = match self.failure {
            Failure::Null => fail_with::<0>,
            Failure::MinusOne => fail_with::<-1>,
            Failure::ErrorNumber => return_enosys,
        };
        // SAFETY: `address` asks its caller for the conditions of `find`.
        let address = unsafe { self.find() }.map_or(stand_in as usize, Definition::address);
        self.address.store(address, Relaxed);
        address
    }
}

extern "C" fn fail_with<const RESULT: isize>() -> isize {
    set_errno(libc::ENOSYS);
    RESULT
}

extern "C" fn return_enosys() -> isize {
    libc::ENOSYS as isize
}
