//! The freed blocks that are kept from the allocator for a while, under a scan.
//!
//! Programs leave pointers to what they have freed. If a block that is then lost had the same
//! address, such a pointer would hide it.

use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

use preload::c_library;

use crate::arch;
use crate::base::arena::{self, Zeroed};

/// For each queue, its largest block and its number of places, which is a power of two.
const QUEUES: [(usize, usize); 5] =
    [(128, 2048), (1024, 1024), (16 << 10, 1024), (128 << 10, 128), (1 << 20, 64)];
const PLACES: usize = QUEUES[0].1 + QUEUES[1].1 + QUEUES[2].1 + QUEUES[3].1 + QUEUES[4].1;
/// The first word of a block that is held is its address, xored with this.
const STAMP: usize = 0xd1ed_f4ee_0000_0000;
/// How many places ahead of its release a block is fetched into the cache.
const LOOK_AHEAD: usize = 4;

struct Queues {
    turns: [AtomicUsize; QUEUES.len()],
    places: [AtomicUsize; PLACES],
}

// SAFETY: the fields are integers.
unsafe impl Zeroed for Queues {}

/// The blocks that are held of one allocator's.
pub struct Quarantine(AtomicPtr<Queues>);

/// For the allocator that comes after the agent, and for one that is linked in.
pub static SHARED: Quarantine = Quarantine(AtomicPtr::new(core::ptr::null_mut()));
pub static LINKED: Quarantine = Quarantine(AtomicPtr::new(core::ptr::null_mut()));

impl Quarantine {
    /// Until this is called, no block is held.
    pub fn open(&self) {
        arena::one::<Queues>().into_iter().for_each(|queues| self.0.store(queues, Release));
    }

    /// No further block is held. Those that are stay so.
    pub fn close(&self) {
        self.0.store(core::ptr::null_mut(), Release);
    }
}

/// What to give back to the allocator now, of which either may be 0.
pub type Due = [usize; 2];

/// Takes a block that the program frees. One that is held already is due twice, so that the
/// allocator sees the program's fault.
///
/// # Safety
/// `block` must be a block of the allocator's, of `size` bytes.
#[inline(always)]
pub unsafe fn admit(quarantine: &Quarantine, block: usize, size: usize) -> Due {
    // SAFETY: the queues lie in the arena for good.
    let Some(Queues { turns, places }) = (unsafe { quarantine.0.load(Acquire).as_ref() }) else {
        return [block, 0];
    };
    let mut first = 0;
    for ((largest, length), turn) in QUEUES.into_iter().zip(turns) {
        if (size_of::<usize>()..=largest).contains(&size)
            && block.is_multiple_of(size_of::<usize>())
        {
            let place = |turn: usize| places.get(first + (turn & (length - 1)));
            // SAFETY: the block has an aligned first word, which the program has given up.
            let was_stamped =
                unsafe { (block as *mut usize).replace(block ^ STAMP) } == block ^ STAMP;
            if was_stamped && take_back(places, block) {
                return [block, block];
            }
            // Two threads may take one turn, and a block is then held for less long.
            let now = turn.load(Relaxed);
            turn.store(now.wrapping_add(1), Relaxed);
            place(now.wrapping_add(LOOK_AHEAD)).inspect(|next| arch::prefetch(next.load(Relaxed)));
            return [place(now).map_or(block, |place| exchange(place, block)), 0];
        }
        first += length;
    }
    [block, 0]
}

/// An atomic swap waits for every store before it, and a single thread needs none.
#[inline(always)]
fn exchange(place: &AtomicUsize, block: usize) -> usize {
    if !c_library::is_single_threaded() {
        return place.swap(block, AcqRel);
    }
    let old = place.load(Relaxed);
    place.store(block, Relaxed);
    old
}

#[cold]
fn take_back(places: &[AtomicUsize], block: usize) -> bool {
    places.iter().any(|place| place.compare_exchange(block, 0, AcqRel, Relaxed).is_ok())
}
