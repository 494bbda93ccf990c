//! Which pages of a running process are its allocator's, and how many of them hold nothing.
//!
//! It is all read from outside, and the process is not stopped. What the allocator retains is the
//! resident part of its [`ranges`], less the resident part of the live blocks. The agent's samples
//! tell how much of those was never touched.
//!
//! Any call can wait for the process's memory lock, so a monitor makes it in the background.

#![forbid(unsafe_code)]

mod estimate;
mod glibc;
mod pages;
mod tables;
mod usage;
mod words;

pub use estimate::{estimate, places_of};
pub use usage::{Usage, ranges, taken_by_program};
