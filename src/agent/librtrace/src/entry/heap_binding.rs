//! Leading the calls of allocators' own entry points to their handlers, as a program starts.
//!
//! libstdc++'s operators and glibc's `strdup` call `malloc`, and need no wrapper. Those of jemalloc,
//! tcmalloc and mimalloc do not. Exporting wrappers for them would harm every other program: a plugin
//! would lose its private `operator new`, and a weak reference to `mallocx` would no longer be null.
//! So where the allocator defines such a function, its symbol and the references that are already
//! bound to it are pointed at a stub. Under those allocators the calls of `malloc` and its kin are
//! [shortened](shorten_calls) too.

use core::sync::atomic::Ordering::Relaxed;

use allocators::entry_points::{
    EntryPoint, JEMALLOC, MIMALLOC_PREFIXES, NO_PREFIX, Prefix, Shape, Size, TCMALLOC_PREFIXES,
};
use ledger::private::Allocator;
use preload::object::{Definition, Object};
use preload::patch::Refused;

use super::heap_extended::{handler, set_test_of_pointers};
use super::heap_fast::{
    own_acquire, own_acquire_kept, own_release, own_release_kept, paged_versions,
};
use crate::arch::entry::{forward, scrubbing_shim, shim};
use crate::base::buffer::Buffer;
use crate::image::{scan_mode, settings};
use crate::linked;
use crate::store::entries::{self, Entry, MAX_ENTRIES, NO_POINT};
use crate::store::heaps::{Heap, Linked, Shared};
use crate::store::live::{heap_sizes, linked_heap};

fn arm<H: Heap>(entry: &mut Entry) {
    entry.handler = handler::<H>(entry.point);
    *entry.shim.get_mut() = shim_for::<H>(entry.point);
}

fn shim_for<H: Heap>(point: EntryPoint) -> usize {
    let keeps_sizes = H::IS_LINKED && linked_heap::keeps_sizes();
    let shim: unsafe extern "C" fn() = match point.shape {
        _ if scan_mode::scrubs() => scrubbing_shim,
        _ if point.takes_heap => shim,
        Shape::Release | Shape::ReleaseWithFlags(_) if keeps_sizes => own_release_kept::<H>,
        Shape::Release | Shape::ReleaseWithFlags(_) => own_release::<H>,
        Shape::Allocate(Size::FIRST) | Shape::AllocateAligned(Size::FIRST) if keeps_sizes => {
            own_acquire_kept::<H>
        }
        Shape::Allocate(Size::FIRST) => own_acquire::<H>,
        _ => shim,
    };
    shim as usize
}

/// Begins to count the allocator that is linked in, if one has been patched.
///
/// # Safety
/// No other thread may be running. This must come before [`bind_shared`].
pub unsafe fn arm_linked() {
    set_test_of_pointers::<Linked>(linked::test_of_pointers());
    // SAFETY: no handler has been set, so none is running.
    let all = unsafe { entries::used() }.iter_mut();
    all.filter(|entry| entry.point != NO_POINT).for_each(arm::<Linked>);
}

/// A function of the allocator's that has been given a stub.
#[derive(Clone, Copy)]
struct Bound {
    name: &'static [u8],
    real: usize,
    stub: usize,
    /// The allocator's calls to it are to stay as they are.
    is_private: bool,
}

/// Visits each entry point that the allocator defines, and the agent does not export.
fn visit_entry_points(
    allocator: Object<'static>,
    visit: &mut dyn FnMut(Definition<'static>, EntryPoint) -> Result<(), Refused>,
) -> Result<(), Refused> {
    let own: &[Prefix] = match heap_sizes::kind() {
        Some(Allocator::Tcmalloc) => &TCMALLOC_PREFIXES,
        Some(Allocator::Mimalloc) => &MIMALLOC_PREFIXES,
        _ => &[],
    };
    // Other allocators have taken up jemalloc's functions too.
    let [standard, underscores] = NO_PREFIX;
    let unprefixed = Prefix { family: standard.family | JEMALLOC, ..standard };
    let (agent, mut name) = (Object::own().ok_or(Refused)?, Buffer::<64>::new());
    for prefix in [unprefixed, underscores].iter().chain(own) {
        for (stem, point) in prefix.stems() {
            let name = name.clear().text(prefix.text).text(stem).bytes();
            if let Some(found) = allocator.define(name).filter(|_| agent.define(name).is_none()) {
                visit(found, point)?;
            }
        }
    }
    Ok(())
}

/// Binds the entry points of the allocator that comes after the agent, unless that is libc's.
///
/// # Safety
/// No other thread may be running, or else the caller must hold the loader's lock. It may call this once.
#[inline(always)]
pub unsafe fn bind_shared() -> Result<(), Refused> {
    let other =
        heap_sizes::kind().filter(|kind| !matches!(kind, Allocator::Glibc | Allocator::Musl));
    // SAFETY: that is the caller's promise.
    other.and_then(|_| heap_sizes::allocator()).map_or(Ok(()), |it| unsafe { bind(it) })
}

/// Where sizes come from pages, leads the PLT's calls straight to the functions for that. Each exported
/// one begins with glibc's path, and the jump past it is a tenth of what counting costs. A call that
/// is left as it is counts the same, so a refusal is no gap.
///
/// # Safety
/// The agent must have been preloaded, and no other thread may be running.
pub unsafe fn shorten_calls() {
    if !heap_sizes::are_paged() {
        return;
    }
    // SAFETY: no library is being loaded or unloaded, and each version behaves as the function that
    // the call is bound to, or would be.
    unsafe {
        let versions = paged_versions().map(|(name, paged)| {
            let first =
                Object::define_globally(name).filter(|it| Some(it.object()) == Object::own());
            first.map(|it| (name, it.address(), paged.addr()))
        });
        // An auditor may bind a call as it likes. A loader that is run as a program can be given one too.
        let is_audited = settings::has_variable(b"LD_AUDIT") || libc::getauxval(libc::AT_BASE) == 0;
        let mut patcher = super::rebind::patcher();
        for (index, object) in Object::all().enumerate() {
            // A library may have a scope of its own, but the program's lookups are the global ones.
            let may_bind = index == 0 && !is_audited && !object.has_auditor();
            let _ = patcher.point_calls(object, |address, name| {
                let is_unbound = || object.code().any(|it| it.contains(&address));
                versions.into_iter().flatten().find_map(|(own, exported, paged)| {
                    (address == exported || may_bind && own == name() && is_unbound())
                        .then_some(paged)
                })
            });
        }
    }
}

/// Has the bound entry points count again, or only forward.
///
/// # Safety
/// They must be of the allocator that comes after the agent, and the caller must hold the loader's lock.
pub unsafe fn switch_shared(counts: bool) {
    for (point, shim) in entries::shims() {
        let new = if counts { shim_for::<Shared>(point) } else { forward as *const () as usize };
        shim.store(new, Relaxed);
    }
}

/// # Safety
/// As for [`bind_shared`].
#[inline(never)]
unsafe fn bind(allocator: Object<'static>) -> Result<(), Refused> {
    set_test_of_pointers::<Shared>(
        allocator.define(b"mi_is_in_heap_region").map_or(0, Definition::address),
    );
    let mut bound = [None; MAX_ENTRIES];
    let mut places = bound.iter_mut();
    // SAFETY: `sys::protect` sets one page's protection, and each stub leads to the function that it
    // stands for. No library is being loaded or unloaded.
    unsafe {
        let mut patcher = super::rebind::patcher();
        visit_entry_points(allocator, &mut |found, point| {
            let (name, real) = (found.name(), found.address());
            let (entry, stub) = entries::add(point, real).ok_or(Refused)?;
            arm::<Shared>(entry);
            // mimalloc's `malloc` calls such functions by their symbols, where the fast path has not
            // marked the thread. What tcmalloc's own code gets from the operators does count.
            let is_private = !name.starts_with(b"_Z")
                && Object::define_globally(name).is_some_and(|first| first.object() == allocator);
            *places.next().ok_or(Refused)? = Some(Bound { name, real, stub, is_private });
            // Even behind the program's own operator, the allocator's may be reached by `dlsym`.
            // The loader would call the stub of an indirect function as its resolver.
            if found.is_indirect() { Ok(()) } else { patcher.point_symbol(found, stub) }
        })?;
        let all = || bound.iter().map_while(Option::as_ref);
        let reals = || all().map(|it| it.real);
        let reach = reals().min().unwrap_or(1)..=reals().max().unwrap_or(0);
        let to_stub = |address, name: &dyn Fn() -> &'static [u8]| {
            let mut same_address =
                reach.contains(&address).then(all)?.filter(|it| it.real == address);
            same_address.find(|it| it.name == name()).map(|it| it.stub)
        };
        let within = |address, name: &dyn Fn() -> &'static [u8]| {
            let own = name();
            match all().find(|it| it.name == own) {
                Some(it) if it.is_private => Some(it.real).filter(|&real| real != address),
                _ => to_stub(address, name),
            }
        };
        // One object that cannot be patched is no reason to lose the calls of the others.
        let mut result = Ok(());
        for object in Object::all() {
            result = result.and(match object == allocator {
                true => patcher.point_references(object, within),
                false => patcher.point_references(object, to_stub),
            });
        }
        result
    }
}
