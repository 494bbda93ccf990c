//! The live ids of every resource that has no table of its own.

use resource::{Amount, Resource};

use crate::count::shared;
use crate::image::types::Fork;
use crate::store::table::Table;

pub static LIVE: Table = Table::new();

/// Drops the ids that a child does not inherit. The totals must still be the parent's.
pub fn after_fork(fork: Fork<'_>) {
    if LIVE.after_fork() {
        fork.child.header.status.missed.add(1);
    }
    if shared::live(Resource::SHM_OBJECT) + shared::live(Resource::SEGMENT) != Amount::ZERO {
        LIVE.retain(&mut |resource, _, _| fork.inherits(resource));
    }
}
