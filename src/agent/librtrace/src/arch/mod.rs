//! What depends on the processor, beyond that which [`preload::arch`] has for every library.

#[cfg(target_arch = "x86_64")]
mod x86_64;
#[cfg(target_arch = "x86_64")]
pub mod x86_64_entry;
#[cfg(target_arch = "x86_64")]
pub mod x86_64_heap;

#[cfg(target_arch = "x86_64")]
pub use x86_64::*;
#[cfg(target_arch = "x86_64")]
pub(crate) use x86_64_entry as entry;
#[cfg(target_arch = "x86_64")]
pub(crate) use x86_64_heap as heap;
