//! The USDT probes of the agent. Those of the PMDA are in `pmda/` beside this crate's
//! sources, as a crate of their own, because they need `std` and the agent has none.
//!
//! Whatever holds a probe must be linked with GNU ld. With LLD's default layout,
//! SystemTap lists the probes and fires none.

#![no_std]

pub mod agent;
