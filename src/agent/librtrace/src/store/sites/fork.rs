//! The sites of a forked child.
//!
//! A copy of every site would make the forks of an old process slow, and its workers would fill a
//! small file system. So the child's ledger starts with the few sites that hold most, and gains
//! any other when the child first acquires or releases there.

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

    /// Takes in a site that may be a leader, or is not inherited. Gives what the child holds there.
    #[cold]
    #[inline(never)]
    fn consider(&mut self, fork: Fork<'_>, site: usize) -> Amount {
        let live = private::live(site);
        if private::is_evicting(live) || !fork.inherits(private::resource(site)) {
            private::clear(site);
            examples::forget(fork.child, site);
            return Amount::ZERO;
        }
        if site >= FIRST_OWN && private::hash(site) != 0 {
            self.offer(site as u16);
        }
        live
    }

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

/// There can be thousands, and most are only added up. A resource that is not inherited has no
/// leaders, so each of its sites is above the floor.
#[inline(never)]
fn take_all(fork: Fork<'_>, all: &mut [Leaders; Resource::LIMIT], sites: usize) {
    for (site, (resource, mut live)) in private::holdings().take(sites).enumerate() {
        if live.count != 0 {
            let leaders = &mut all[resource % Resource::LIMIT];
            if size(live) > leaders.floor || private::is_evicting(live) {
                live = leaders.consider(fork, site);
            }
            leaders.total += live;
        }
    }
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
        take_all(fork, &mut all, table.own_sites().end);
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
