//! The sites of a process that is attached to again.

use super::{candidates, entries, private, samples};
use crate::image::current;

/// Makes every site hold nothing, and have no entry in the ledger. No thread may be counting.
pub fn forget_all() {
    samples::forget_all();
    private::locked(|table| {
        for site in 0..table.own_sites().end {
            private::clear(site);
            candidates::remove_all(site);
        }
        current::forget_entries();
        entries::forget_all(table);
        Some(())
    });
}
