//! The system calls that the agent can make, and what a seccomp filter would do with them.
//!
//! The agent asks of a filter that its program installs, and `rtrace attach` of one that is in force.

#![no_std]
#![forbid(unsafe_code)]

#[cfg(target_arch = "x86_64")]
#[path = "x86_64.rs"]
mod arch;
pub mod filter;
mod table;

pub use table::{AT_START_ONLY, Call, Calls, DISPENSABLE, NAMES, NUMBERS};
