//! Finding the site of a stack, making new sites, and evicting those that hold nothing.

use ledger::hash::mix;
use ledger::layout::{Frame, LedgerMemory, MAX_SITE_DEPTH};
use resource::Amount;

use super::private::{self, Table};
use super::{entries, examples, index, totals};
use crate::base::arena;
use crate::image::types::{Event, Site};
use crate::store::libraries::{self, Captured};
use crate::store::python::FunctionBuffer;

/// The program's own frames of a stack, innermost first.
fn frames(stack: Captured<'_>) -> impl Iterator<Item = Frame> {
    stack.frames(0..stack.depth()).rev().filter(|frame| !frame.is_own())
}

/// Counts `weight` as acquired at the site of a stack. Without a stack, or without room, that is
/// the resource's overflow site.
#[inline(never)]
pub fn acquire(
    ledger: &LedgerMemory,
    event: &Event,
    stack: Option<Captured<'_>>,
    weight: Amount,
) -> Site {
    let own = stack.and_then(|stack| {
        let add = |hash, frame: Frame| {
            mix(hash, libraries::identity(frame).wrapping_add(frame.address()))
        };
        let hash =
            frames(stack).take(MAX_SITE_DEPTH).fold(entries::overflow_hash(event.resource), add);
        let hash = mix(hash, event.function.0.into()).max(1);
        let pin = |&site: &usize| {
            entries::get(ledger, site).is_some() && private::pin_if(site, hash, weight)
        };
        index::search(hash).filter(pin).or_else(|| pin_slowly(ledger, event, stack, hash, weight))
    });
    let overflow = || {
        let site = event.resource.index();
        entries::ensure(ledger, site).map(|_| private::pin(site, weight)).and(Some(site))
    };
    let Some(site) = own.or_else(overflow) else { return Site::NONE };
    totals::count_pinned(ledger, event.resource, site, weight);
    Site::from_index(site)
}

#[cold]
#[inline(never)]
fn pin_slowly(
    ledger: &LedgerMemory,
    event: &Event,
    stack: Captured<'_>,
    hash: u64,
    weight: Amount,
) -> Option<usize> {
    let find_or_insert = |table: &mut Table| {
        let site = match index::search(hash) {
            Some(site) => entries::get_or_add(ledger, table, site).and(Some(site)),
            None => insert(ledger, table, event, stack, hash),
        };
        site.inspect(|&site| private::pin(site, weight))
    };
    let may_fit = !private::is_full() || index::search(hash).is_some();
    let site = may_fit.then(|| private::locked(find_or_insert)).flatten();
    if site.is_none() {
        ledger.header.status.site_overflows.add(1);
    }
    site
}

fn unlist(ledger: &LedgerMemory, table: &mut Table, site: usize) {
    index::remove(site);
    entries::vacate(ledger, table, site);
    examples::forget(ledger, site);
    table.forget_stack(site);
}

fn insert(
    ledger: &LedgerMemory,
    table: &mut Table,
    event: &Event,
    stack: Captured<'_>,
    hash: u64,
) -> Option<usize> {
    if stack.python.is_some() {
        name_functions(ledger, table, stack);
    }
    // Without room for another entry, only a site that has one will do.
    let has_entry = |site| entries::get(ledger, site).is_some();
    let only = (!entries::have_room(ledger, table)).then_some(&has_entry as &dyn Fn(usize) -> bool);
    let site = table.vacancy(only, |table, site| unlist(ledger, table, site))?;
    let depth = frames(stack).take(MAX_SITE_DEPTH + 1).count();
    table.describe(site, event.function, frames(stack), depth, stack.truncated)?;
    private::set_resource(site, event.resource);
    entries::write(ledger, table, site, hash, Amount::ZERO)?;
    private::set_hash(site, hash);
    index::insert(site);
    Some(site)
}

/// Keeps the names of the Python functions that the site of a stack will have.
#[inline(never)]
fn name_functions(ledger: &LedgerMemory, table: &mut Table, stack: Captured<'_>) -> Option<()> {
    if table.functions.is_none() {
        table.functions = arena::one();
    }
    if table.functions.as_deref_mut()?.is_sweep_due() {
        release_functions(ledger, table);
    }
    let (python, functions) = (stack.python?, table.functions.as_deref_mut()?);
    let (depth, mut buffer) = (stack.depth(), FunctionBuffer::new());
    let all = (0..depth).rev().zip(stack.frames(0..depth).rev());
    for (index, frame) in all.filter(|(_, frame)| !frame.is_own()).take(MAX_SITE_DEPTH) {
        if functions.lacks(frame) && functions.add(python.function(index, &mut buffer)?).is_none() {
            ledger.header.status.library_overflows.add(1);
        }
    }
    Some(())
}

/// A name is needed while a site has a frame in its function, so the sites that hold nothing are evicted.
fn release_functions(ledger: &LedgerMemory, table: &mut Table) -> Option<()> {
    for site in table.own_sites().filter(|&site| private::hash(site) != 0) {
        if !table.evict(site, |table, site| unlist(ledger, table, site)) {
            for index in 0..table.description(site)?.stack.len() {
                let frame = *table.description(site)?.stack.get(index)?;
                table.functions.as_deref_mut()?.mark(frame);
            }
        }
    }
    table.functions.as_deref_mut().map(|functions| functions.sweep())
}

/// Frees the entries of unloaded libraries for new ones, if they are running out. An entry is
/// needed while a site has a frame in it, so such sites are evicted unless they hold something.
pub fn release_unloaded_libraries(ledger: &LedgerMemory) {
    if !libraries::are_scarce() || libraries::unloaded().is_empty() {
        return;
    }
    // Only a holder of this lock makes a site, so none can come to need an entry meanwhile.
    private::locked(|table| {
        let unloaded = libraries::unloaded();
        let mut unneeded = unloaded;
        for site in table.own_sites().filter(|&site| private::hash(site) != 0) {
            let stack = table.description(site)?.stack;
            if stack.iter().any(|&frame| unloaded.holds(frame))
                && !table.evict(site, |table, site| unlist(ledger, table, site))
            {
                table.description(site)?.stack.iter().for_each(|&frame| unneeded.remove(frame));
            }
        }
        libraries::release(&unneeded)
    });
}
