//! What the agent stores beyond totals: call sites, rings, stacks, and the tables of what is live.
//!
//! Nothing here reports an event.

pub mod capture;
pub mod entries;
pub mod heaps;
pub mod libraries;
pub mod live;
pub mod python;
pub mod quarantine;
pub mod rings;
pub mod sites;
pub mod table;
