//! The thread-local variables of the event path. They are one struct, so that `malloc` finds them
//! all with one load.

use core::cell::Cell;

use ledger::layout::Slot;

use super::sampler::Sampler;
use super::thread_counters::OwnCounters;
use crate::arch;
use crate::base::jump::Mark;

/// What [`Local::last_block`] holds from the start of `operator new` until it has a block.
pub const IN_NEW: usize = 2_usize.wrapping_neg();

#[repr(C)]
pub struct Local {
    /// [`Self::slot_end`], but 0 too while the thread must keep off the fast path. At the start of the
    /// struct, it needs no offset in an instruction.
    pub armed: Cell<usize>,
    /// The thread is inside the allocator, whose calls to itself are not the program's. The fast
    /// path does not set it.
    pub in_allocator: Mark,
    /// The thread's counters, once it has claimed a slot.
    counters: Cell<Option<OwnCounters>>,
    /// Then the offset of the next slot in their list, or else 0.
    pub slot_end: Cell<usize>,
    /// The stack pointer in the allocator's `operator new`, or 0. An exception leaves it set.
    in_new: Cell<usize>,
    pub sampler: Sampler,
    /// The last block that the thread allocated and counted. It is negated, so that no leak scan
    /// takes it for a pointer.
    pub last_block: Cell<usize>,
    /// The thread's id, once a trace has needed that.
    pub id: Cell<u32>,
    /// The mask of the contexts that the thread is in.
    pub context: Cell<u32>,
    /// The recorder awaits the outcome of a release, and the negated id of that block.
    pub announced: (Mark, Cell<u64>),
    /// How many calls of `__lsan_disable` the thread has not undone.
    pub unchecked: Cell<u32>,
    /// Under a scan, the code that made the latest heap call. There each stack begins with the same
    /// frames of the agent's, so this tells them apart in the cache. Any value is right.
    pub caller: Cell<u64>,
    /// The thread may not claim a slot: it is doing so, has failed to, or is ending.
    pub(super) is_barred: Cell<bool>,
}

const _: () = assert!(core::mem::offset_of!(Local, in_allocator) == arch::entry::MARK_OFFSET);

impl Local {
    #[inline(always)]
    pub fn counters(&self) -> Option<OwnCounters> {
        self.counters.get()
    }

    /// Gives the thread the slot with this index, or takes its slot away.
    pub(super) fn set_slot(&self, slot: Option<(usize, OwnCounters)>) {
        self.slot_end.set(slot.map_or(0, |(index, _)| (index + 1) * size_of::<Slot>()));
        self.counters.set(slot.map(|(_, counters)| counters));
        self.arm();
    }

    #[inline(always)]
    fn arm(&self) {
        let is_kept_off = self.in_allocator.is_set() || self.in_new.get() != 0;
        self.armed.set(if is_kept_off { 0 } else { self.slot_end.get() });
    }

    #[inline(always)]
    pub fn enter_allocator(&self) {
        self.in_allocator.set();
        self.armed.set(0);
    }

    #[inline(always)]
    pub fn leave_allocator(&self) {
        self.in_allocator.clear();
        self.arm();
    }

    /// Makes a call to `operator new` off the fast path, which does not keep [`Self::last_block`].
    /// The call may throw, and its handler may make another.
    #[inline(always)]
    pub fn in_new<T>(&self, call: impl FnOnce() -> T) -> T {
        let here = arch::stack_pointer();
        let earlier = self.in_new.replace(here);
        self.arm();
        let result = call();
        // One that is not further out on the stack has thrown.
        self.in_new.set(if earlier > here { earlier } else { 0 });
        self.arm();
        result
    }

    /// Whether memory that the thread takes from the kernel now is for the allocator.
    pub fn is_in_allocator(&self) -> bool {
        self.in_allocator.is_set() || self.last_block.get() == IN_NEW
    }
}

arch::initial_exec! {
    /// The calling thread's variables.
    // SAFETY: each field is a cell of an integer, a `bool` or a reference whose null is `None`.
    pub fn local() -> Local = unsafe { "rtrace_local" };
}

/// Makes a call during which the allocator's calls to itself do not count. It must not throw.
#[inline(always)]
pub fn in_allocator<T>(call: impl FnOnce() -> T) -> T {
    let local = local();
    local.enter_allocator();
    let result = call();
    local.leave_allocator();
    result
}

pub fn after_fork() {
    local().set_slot(None);
    local().id.set(0);
    local().sampler.reseed();
}
