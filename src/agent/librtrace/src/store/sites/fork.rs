//! The sites of a forked child.
//!
//! A copy of every site would make the forks of an old process slow, and its workers would fill a
//! small file system. So the child's ledger starts with the few sites that hold most, and gains
//! any other when the child first acquires or releases there.

use core::ops::Range;

use resource::{Amount, Resource};

use super::private::{self, FIRST_OWN};
use super::{entries, examples};
use crate::base::lock::Lock;
use crate::image::types::Fork;

/// How many sites of each resource a child's ledger starts with.
const FIRST_ENTRIES: usize = 10;

/// The sites of one resource that hold most, the largest first and padded with 0, and what all hold.
#[derive(Clone, Copy)]
struct Leaders {
    sites: [u16; FIRST_ENTRIES],
    /// What a site must hold more than to be among them, as [`size`] gives it.
    floor: (u64, u64),
    total: Amount,
}

/// Too large for the stack of a thread that forks.
static LEADERS: Lock<[Leaders; Resource::LIMIT]> = Lock::new([Leaders::NONE; Resource::LIMIT]);

impl Leaders {
    const NONE: Self = Self { sites: [0; FIRST_ENTRIES], floor: (0, 0), total: Amount::ZERO };

    /// Takes in the first of `sites`, and those after it until one holds something of another
    /// resource, whose index it gives. There can be thousands, so the sums stay in registers.
    #[inline(never)]
    fn take_run(&mut self, fork: Fork<'_>, sites: Range<usize>) -> usize {
        let (resource, mut total) = (private::resource(sites.start), Amount::ZERO);
        let is_inherited = fork.inherits(resource);
        let end = sites.clone().find(|&site| {
            let live = private::live(site);
            if live.count == 0 {
                return false;
            } else if private::resource(site) != resource {
                return true;
            }
            if private::is_evicting(live) || !is_inherited {
                forget(fork, site);
                return false;
            }
            total += live;
            if size(live) > self.floor && site >= FIRST_OWN && private::hash(site) != 0 {
                self.offer(site as u16);
            }
            false
        });
        self.total += total;
        end.unwrap_or(sites.end)
    }

    #[cold]
    fn offer(&mut self, mut site: u16) {
        let size_of = |site: u16| if site == 0 { (0, 0) } else { size(private::live(site.into())) };
        for leader in &mut self.sites {
            if size_of(site) > size_of(*leader) {
                core::mem::swap(leader, &mut site);
            }
        }
        self.floor = size_of(self.sites[FIRST_ENTRIES - 1]);
    }
}

#[cold]
fn forget(fork: Fork<'_>, site: usize) {
    private::clear(site);
    examples::forget(fork.child, site);
}

/// Orders by bytes, and then by count.
fn size(live: Amount) -> (u64, u64) {
    (live.bytes, live.count)
}

/// The list of libraries must have been reset.
pub fn after_fork(fork: Fork<'_>) {
    private::free_lock_after_fork();
    LEADERS.after_fork();
    private::locked(|table| {
        entries::forget_all(table);
        let mut all = LEADERS.lock()?;
        all.fill(Leaders::NONE);
        let mut sites = 0..table.own_sites().end;
        while !sites.is_empty() {
            let leaders = &mut all[private::resource(sites.start).index()];
            sites.start = leaders.take_run(fork, sites.clone());
        }
        // Each overflow site starts with all that is inherited, and each leader takes its share out.
        for (overflow, leaders) in
            all.iter().enumerate().filter(|(_, all)| all.total != Amount::ZERO)
        {
            entries::get_or_add(fork.child, table, overflow)?.live.set(leaders.total);
        }
        for &site in all.iter().flat_map(|leaders| &leaders.sites).filter(|&&site| site != 0) {
            if entries::get_or_add(fork.child, table, site.into()).is_some() {
                examples::update(fork.child, site.into());
            }
        }
        Some(())
    });
}
