//! The macros that define wrappers, and the table that lists them all.
//!
//! Each macro also defines a module with the wrapper's name, whose `NEXT` is the wrapped function,
//! and adds a row to the linker section `rtrace_wrappers`. The rows hold offsets and not pointers,
//! so the loader has nothing to relocate.
//!
//! A C++ exception or a thread's cancellation may unwind through a wrapper. So a wrapper must hold
//! no lock, and no value with a destructor, across the real call.
//!
//! A [foreign thread](crate::thread) goes straight to the wrapped function.

use core::ffi::CStr;

use crate::next::Next;

/// The distance from this field to something else in the library.
#[repr(transparent)]
struct Offset(i32);

impl Offset {
    fn target(&self) -> usize {
        (&raw const *self).addr().wrapping_add_signed(self.0 as isize)
    }
}

/// One row of the table. Only the linker makes these.
#[repr(C)]
pub struct Wrapper {
    name: Offset,
    function: Offset,
    next: Offset,
}

impl Wrapper {
    /// Every wrapper of this library.
    #[cfg(panic = "abort")]
    pub fn all() -> &'static [Self] {
        unsafe extern "C" {
            static __start_rtrace_wrappers: [Wrapper; 0];
            static __stop_rtrace_wrappers: [Wrapper; 0];
        }
        let start = (&raw const __start_rtrace_wrappers).expose_provenance();
        let count = ((&raw const __stop_rtrace_wrappers).addr() - start) / size_of::<Self>();
        // SAFETY: the linker puts these symbols at the ends of the section, which holds only rows.
        unsafe { core::slice::from_raw_parts(start as *const Self, count) }
    }

    /// Only the shared object has wrappers.
    #[cfg(not(panic = "abort"))]
    pub fn all() -> &'static [Self] {
        &[]
    }

    /// The symbol of the wrapped function.
    pub fn name(&self) -> &'static [u8] {
        // SAFETY: `wrapper_row!` points the field at a constant C string.
        unsafe { CStr::from_ptr(self.name.target() as *const _) }.to_bytes()
    }

    /// The wrapper's own address, whichever definition the program's references are bound to.
    pub fn address(&self) -> usize {
        self.function.target()
    }

    pub fn next(&self) -> &'static Next {
        // SAFETY: `wrapper_row!` points the field at a static of this type.
        unsafe { &*(self.next.target() as *const Next) }
    }
}

/// Defines `$name::NEXT`, and lists the function `$name` as its wrapper.
#[macro_export]
macro_rules! register {
    ($name:ident, $failure:expr) => {
        #[allow(dead_code, non_snake_case, unused_imports)]
        mod $name {
            use super::*;

            /// A namespace for the wrapper's helper functions.
            pub struct Hook;

            pub static NEXT: $crate::next::Next =
                $crate::next::Next::new(stringify!($name), $failure);
            $crate::wrapper_row!($name, super::$name, NEXT);
        }
    };
}

/// Defines exported wrappers. In each, `$real` calls the next definition of the same name.
/// `fails` names the function's [`Failure`](crate::next::Failure), if its type suggests another.
///
/// ```ignore
/// wrap! {
///     fn dup(fd: c_int) -> c_int = |real| opened(real(fd));
///     fn sbrk(change: isize) -> *mut c_void, fails MinusOne = |real| real(change);
/// }
/// ```
#[macro_export]
macro_rules! wrap {
    ($($wrappers:tt)*) => {
        $crate::wrap_unless! { $crate::thread::is_foreign(); $($wrappers)* }
    };
}

/// As [`wrap!`], with another condition under which a call is only forwarded.
#[macro_export]
macro_rules! wrap_unless {
    ($forwards:expr; $(fn $name:ident($($arg:ident: $type:ty),* $(,)?) $(-> $result:ty $(, fails $failure:ident)?)? = |$real:pat_param| $body:expr;)*) => {$(
        $crate::register!(
            $name,
            [$($($crate::next::Failure::$failure,)? <$result as $crate::next::Returned>::FAILURE,)? $crate::next::Failure::Null][0]
        );

        #[cfg_attr(panic = "abort", unsafe(no_mangle))]
        #[allow(dead_code, non_snake_case, unused_unsafe, clippy::macro_metavars_in_unsafe)]
        unsafe extern "C" fn $name($($arg: $type),*) $(-> $result)? {
            // SAFETY: the wrapper has the prototype of the libc function that it stands in for, and
            // its caller keeps that function's contract, which is all that the body relies on.
            unsafe {
                let forward = |$($arg: $type),*| {
                    $crate::next!($name: unsafe extern "C" fn($($type),*) $(-> $result)?)($($arg),*)
                };
                if $forwards {
                    return forward($($arg),*);
                }
                let $real = forward;
                $body
            }
        }
    )*};
}

/// The function behind the wrapper `$name`, as a pointer of this type. Needs an `unsafe` block.
#[macro_export]
macro_rules! next {
    ($name:ident: $type:ty) => {
        core::mem::transmute::<usize, $type>($name::NEXT.address())
    };
}

/// Defines exported wrappers that leave no frame on the stack, as a function needs that returns
/// twice (`vfork`) or looks at its caller (`dlopen`). The body gets the
/// [`Call`](crate::arch::Call) and the [`Next`], and gives the address to jump to.
#[macro_export]
macro_rules! intercept {
    ($(fn $name:ident, fails $failure:ident = |$call:pat_param, $next:pat_param| $body:expr;)*) => {$(
        $crate::register!($name, $crate::next::Failure::$failure);
        $crate::trampoline!($name, $name::Hook::run);

        impl $name::Hook {
            #[allow(dead_code, unused_unsafe, clippy::macro_metavars_in_unsafe)]
            unsafe extern "C" fn run($call: &$crate::arch::Call) -> usize {
                let $next = &$name::NEXT;
                // SAFETY: the call is the program's to the libc function of this name, and keeps
                // that function's contract, which is all that the body relies on.
                unsafe { if $crate::thread::is_foreign() { $name::NEXT.address() } else { $body } }
            }
        }
    )*};
}

#[cfg(test)]
mod tests {
    use core::ffi::c_void;

    use crate::c_library::{errno, set_errno};

    wrap! {
        fn no_such_malloc() -> *mut c_void = |real| real();
        fn no_such_open() -> i32 = |real| real();
        fn no_such_mmap() -> *mut c_void, fails MinusOne = |real| real();
        fn no_such_spawn() -> i32, fails ErrorNumber = |real| real();
    }

    #[test]
    fn a_missing_function_fails_as_its_callers_expect() {
        set_errno(0);
        // SAFETY: the functions take no arguments, and the test unloads no library.
        unsafe {
            assert_eq!((no_such_spawn(), errno()), (libc::ENOSYS, 0));
            assert_eq!((no_such_malloc(), errno()), (core::ptr::null_mut(), libc::ENOSYS));
            assert_eq!((no_such_open(), no_such_mmap()), (-1, libc::MAP_FAILED));
        }
    }
}
