//! What every library that rtrace preloads is built on: finding the function
//! that a wrapper stands in front of, and living without std.
//!
//! Such a library is an ordinary crate to cargo, and becomes a shared object only
//! under the `agent` profile. That profile alone aborts on panic, so
//! `cfg(panic = "abort")` guards whatever must not reach a test binary.
//!
//! A module imports only modules that are declared before it.

#![no_std]

pub mod arch;

pub mod musl;

pub mod c_library;
pub mod page;
pub mod thread;

pub mod object;

pub mod next;
pub mod patch;

pub mod wrapper;

/// A library must never panic inside another program. This handler calls a function that
/// does not exist, so the link fails unless the optimiser has removed every path to it.
#[cfg(panic = "abort")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn a_preloaded_library_must_have_no_path_that_panics() -> !;
    }
    a_preloaded_library_must_have_no_path_that_panics()
}

#[cfg(panic = "abort")]
#[link(name = "c")]
unsafe extern "C" {}
