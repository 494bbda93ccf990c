//! Folds over the event stream of a trace. Nothing here prints.
//!
//! [`replay()`] applies a [`Filter`], pairs each release with its acquisition and keeps the totals.
//! An analysis is a [`Fold`] over what that finds. Memory follows the live resources and the
//! distinct stacks, never the number of events.

#![forbid(unsafe_code)]

mod block;
pub mod calltree;
pub mod check;
pub mod diff;
pub mod explorer;
mod filter;
pub mod flame;
pub mod groups;
pub mod history;
mod live_blocks;
mod names;
pub mod pages;
pub mod plot;
pub mod ranking;
mod replay;
pub mod report;
pub mod resource_type;
pub mod sites;
pub mod sizes;
mod snapshot;
mod source;
pub mod timeline;
mod totals;

pub use block::{Argument, ArgumentValue, Block, Site, SiteId};
pub use filter::{Filter, FilterError};
pub use names::SiteNames;
pub use replay::{Change, Fold, Replayed, Step, replay};
pub use snapshot::HeldSite;
pub use totals::{OVERHEAD, Totals, Weight};

/// Numbers values from 0 in the order of their first use.
type Interner<T> = indexmap::IndexSet<T, foldhash::fast::RandomState>;
