//! The allocators' own entry points that lead to the agent. The table is filled as a program starts.

use core::mem::offset_of;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use allocators::entry_points::{EntryPoint, Shape};
use resource::Function;

use crate::arch;
use crate::base::once::Once;

/// mimalloc 3 has most: about 150.
pub const MAX_ENTRIES: usize = 256;

/// [`arch::entry`] says how a call gets from the shim to the handler.
#[repr(C)]
pub struct Entry {
    pub handler: usize,
    pub shim: AtomicUsize,
    /// Does what the function did.
    pub real: usize,
    pub point: EntryPoint,
}

const _: () = assert!(offset_of!(Entry, shim) == 8 && offset_of!(Entry, real) == 16);

/// For a function that is not the heap's.
pub const NO_POINT: EntryPoint =
    EntryPoint { shape: Shape::Release, takes_heap: false, function: Function::UNKNOWN };

#[unsafe(link_section = ".bss.tables")]
static ALL: Once<[Entry; MAX_ENTRIES]> = Once::new(
    [const { Entry { handler: 0, shim: AtomicUsize::new(0), real: 0, point: NO_POINT } };
        MAX_ENTRIES],
);
static USED: AtomicUsize = AtomicUsize::new(0);

arch::entry::stubs!(fn stubs = ALL, MAX_ENTRIES, size_of::<Entry>());

/// Adds an entry that only forwards its calls, and gives it with the address of its stub.
///
/// # Safety
/// No other thread may be running.
pub unsafe fn add(point: EntryPoint, real: usize) -> Option<(&'static mut Entry, usize)> {
    let index = USED.load(Relaxed);
    // SAFETY: no call goes through this entry yet, and no other thread can use the table.
    let entry = unsafe { ALL.get_mut() }.get_mut(index)?;
    *entry = Entry {
        handler: 0,
        shim: AtomicUsize::new(arch::entry::forward as *const () as usize),
        real,
        point,
    };
    USED.store(index + 1, Relaxed);
    Some((entry, stubs as *const () as usize + index * arch::entry::STUB_BYTES))
}

/// # Safety
/// No other thread may be running, and this one must not be in a handler.
pub unsafe fn used() -> &'static mut [Entry] {
    // SAFETY: only handlers refer to entries.
    unsafe { ALL.get_mut() }.get_mut(..USED.load(Relaxed)).unwrap_or_default()
}

/// The shim of each entry, which may be changed while calls go through it.
pub fn shims() -> impl Iterator<Item = (EntryPoint, &'static AtomicUsize)> {
    ALL.get().iter().take(USED.load(Relaxed)).map(|entry| (entry.point, &entry.shim))
}

/// Takes back every entry. No call may lead to any.
pub fn clear() {
    USED.store(0, Relaxed);
}
