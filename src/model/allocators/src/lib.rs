//! What is known of jemalloc, tcmalloc and mimalloc: their entry points, and how to find one of
//! them in a file that it has been linked into.

#![cfg_attr(not(test), no_std)]
#![forbid(unsafe_code)]

pub mod entry_points;
pub mod signature;
pub mod symbols;
