//! The `sample` level: live and cumulative totals for each call site.
//!
//! Heap blocks and transfers are sampled, and everything else is exact.
//!
//! The table itself is in [`private`] memory, which a fork shares at no cost. The ledger has an
//! [entry](entries) for each site that this process image has used. A site that holds nothing
//! gives way to a new one when the table is full, and what it had acquired moves to its resource's
//! overflow site, so the sums stay whole.

mod candidates;
pub mod directory;
mod entries;
pub mod examples;
pub mod fork;
mod functions;
mod index;
mod mean;
mod private;
pub mod restart;
mod runs;
pub mod samples;
pub mod totals;
