//! librtrace-lsan.so: the functions with which a program tells LeakSanitizer what is no leak.
//!
//! A program that finds them defined takes itself to be under a sanitizer. So they are not in the
//! agent, and this library is preloaded only for a scan.

#![no_std]
#![cfg_attr(not(panic = "abort"), allow(dead_code))]

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ledger::record::Hint;
use module_api::scan::{disable, hint};
use preload::next::{Failure, Next};
use preload::object::Definition;

preload::private_mem_functions!();
module_api::constructor!(find_runtime);

/// Each function takes up to two words. A later definition, such as a real sanitizer's, gets the call too.
macro_rules! functions {
    ($($name:ident($($arg:ident),*) $body:block)*) => {
        const NAMES: &[&str] = &[$(stringify!($name)),*];

        #[allow(non_camel_case_types)]
        enum Index { $($name),* }

        $(
            #[cfg_attr(panic = "abort", unsafe(no_mangle))]
            extern "C" fn $name(first: usize, second: usize) -> usize {
                let [$($arg,)* ..] = [first, second];
                $body;
                real(Index::$name as usize).map_or(0, |real| real(first, second))
            }
        )*
    };
}

functions! {
    __lsan_ignore_object(object) { hint(Hint::Ignore as u16, object, 0) }
    __lsan_register_root_region(start, size) { hint(Hint::AddRoot as u16, start, size) }
    __lsan_unregister_root_region(start, size) { hint(Hint::RemoveRoot as u16, start, size) }
    __lsan_disable() { disable(1) }
    __lsan_enable() { disable(-1) }
    // A program that finds one function may call any. These do nothing: the only scan is at exit.
    __lsan_do_leak_check() {}
    __lsan_do_recoverable_leak_check() {}
}

/// For each function, the address of the later definition, or one of the two values below.
static REAL: [AtomicUsize; NAMES.len()] = [const { AtomicUsize::new(UNKNOWN) }; NAMES.len()];
const UNKNOWN: usize = 0;
const NONE: usize = 1;

fn real(index: usize) -> Option<extern "C" fn(usize, usize) -> usize> {
    let (name, known) = NAMES.get(index).zip(REAL.get(index))?;
    if known.load(Relaxed) == UNKNOWN {
        // SAFETY: this library's constructor has not ended, so the loader unloads nothing.
        let found = unsafe { Next::new(name, Failure::Null).find() };
        known.store(found.map_or(NONE, Definition::address), Relaxed);
    }
    let address = Some(known.load(Relaxed)).filter(|&address| address != NONE)?;
    // SAFETY: the sanitizer's function takes no more than two words.
    Some(unsafe { core::mem::transmute::<usize, extern "C" fn(usize, usize) -> usize>(address) })
}

/// Other constructors may have called a function before this one runs.
extern "C" fn find_runtime() {
    (0..NAMES.len()).for_each(|index| _ = real(index));
}
