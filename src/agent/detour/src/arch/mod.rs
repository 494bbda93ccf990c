//! What depends on the processor, which is nearly all.

#[cfg(target_arch = "x86_64")]
mod x86_64;
#[cfg(all(target_arch = "x86_64", panic = "abort"))]
mod x86_64_runtime;

#[cfg(target_arch = "x86_64")]
pub use x86_64::*;
