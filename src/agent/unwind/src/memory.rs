//! Reading a stack without ever faulting.
//!
//! A thread's own stack stays mapped while the thread lives, so the part of it that has been
//! proven readable is kept. Any other memory, such as a fiber's stack, may be gone by the
//! next capture, and is probed a page at a time in each.

use core::ops::Range;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use preload::arch::thread_pointer;
use preload::{c_library, page};

use crate::arch;

/// The kernel places nothing else this near the top of the main thread's stack.
const MAIN_STACK_GAP: u64 = 8 << 20;
/// How far below its proven part an address may lie and still be taken for the same stack.
const MAX_GROWTH: u64 = 8 << 20;
/// The largest frame with no unwind table on a stack whose bounds are not known.
const MAX_FOREIGN_FRAME: u64 = 1 << 20;

static MAIN_THREAD: AtomicU64 = AtomicU64::new(0);

fn page_of(address: u64) -> u64 {
    page::round_down(address as usize) as u64
}

/// Notes that the calling thread is the one that the process began with.
pub fn note_main_thread() {
    MAIN_THREAD.store(thread_pointer() as u64, Relaxed);
}

/// Whether a frame with this stack pointer is the first of the process. The loader's, from
/// which the constructors of libraries run, has no unwind table to say so.
pub fn is_first_frame(sp: u64) -> bool {
    (c_library::initial_stack_pointer() as u64).wrapping_sub(sp) <= 16
}

/// Says whether the page at an address is readable, or `None` if it cannot ask now.
pub type Probe<'a> = &'a dyn Fn(usize) -> Option<bool>;

/// What is known of a thread's own stack. All zeroes knows nothing.
#[derive(Default)]
pub struct StackBounds {
    /// The pages in `low..top` are readable.
    low: u64,
    top: u64,
    /// The page below `low` is not.
    is_complete: bool,
}

impl StackBounds {
    /// Finds the top of the stack of the calling thread, which is running at `sp`.
    #[cold]
    fn locate(&mut self, sp: u64) {
        let page_size = page::size() as u64;
        let end_of_page = |address: usize| page_of(address as u64).wrapping_add(page_size);
        let main_top = end_of_page(c_library::initial_stack_pointer().addr());
        if main_top.wrapping_sub(sp).wrapping_sub(1) < MAIN_STACK_GAP {
            *self = Self { low: page_of(sp), top: main_top, is_complete: false };
        } else if self.top == 0 {
            let is_main = thread_pointer() as u64 == MAIN_THREAD.load(Relaxed);
            let top = if is_main {
                main_top
            } else {
                end_of_page(c_library::thread_stack_top(thread_pointer()))
            };
            *self = Self { low: top.wrapping_sub(page_size), top, is_complete: false };
        }
    }

    /// Extends the proven part down to `page`, if readable pages lead there.
    fn grow(&mut self, page: u64, probe: Probe<'_>) {
        let page_size = page::size() as u64;
        while !self.is_complete && page < self.low && self.low - page <= MAX_GROWTH {
            match probe((self.low - page_size) as usize) {
                Some(true) => self.low -= page_size,
                Some(false) => self.is_complete = true,
                None => break,
            }
        }
    }

    /// Whether an address is in the part of the thread's own stack that is known to be readable.
    #[inline(always)]
    pub fn contains(&self, address: u64) -> bool {
        (self.low..self.top).contains(&address)
    }
}

/// What one capture knows beyond the proven range.
pub struct Pages<'a> {
    bounds: &'a mut StackBounds,
    probe: Probe<'a>,
    /// An address in the page last found readable.
    last: u64,
    /// The same, for generated code.
    last_code: u64,
}

impl<'a> Pages<'a> {
    /// # Safety
    /// `sp` must be the calling thread's stack pointer, `bounds` must have been used by no other
    /// thread, and `probe` must call no page readable that is not.
    #[inline(always)]
    pub unsafe fn new(bounds: &'a mut StackBounds, sp: u64, probe: Probe<'a>) -> Self {
        if !bounds.contains(sp) {
            bounds.locate(sp);
        }
        Self { bounds, probe, last: sp, last_code: 0 }
    }

    /// Whether a frame that starts at `sp` can have its frame pointer at `fp`.
    pub fn is_further_up(&self, sp: u64, fp: u64) -> bool {
        let is_near = || fp - sp <= MAX_FOREIGN_FRAME;
        fp >= sp
            && fp.is_multiple_of(8)
            && !is_first_frame(sp)
            && if self.bounds.contains(sp) { self.bounds.contains(fp) } else { is_near() }
    }

    /// At most a page of bytes that are taken for generated code, if they are readable and not
    /// on the stack.
    pub fn code(&mut self, range: Range<u64>) -> Option<&[u8]> {
        let length = range.end.checked_sub(range.start).filter(|&length| length > 0)? as usize;
        let mut is_readable = |page| {
            let is_readable = page != 0
                && !self.bounds.contains(page)
                && (page == self.last_code || (self.probe)(page as usize) == Some(true));
            self.last_code = if is_readable { page } else { 0 };
            is_readable
        };
        let ends = [range.start, range.end - 1].map(page_of);
        // SAFETY: the bytes lie in at most two pages, which were found readable in this capture.
        (length <= page::size() && ends.into_iter().all(&mut is_readable))
            .then(|| unsafe { core::slice::from_raw_parts(range.start as *const u8, length) })
    }

    #[cold]
    #[inline(never)]
    fn is_readable(&mut self, address: u64) -> bool {
        let page = page_of(address);
        self.bounds.grow(page, self.probe);
        let is_readable = address.is_multiple_of(8)
            && (page == page_of(self.last)
                || self.bounds.contains(page)
                || page != 0 && (self.probe)(page as usize) == Some(true));
        if is_readable {
            self.last = page;
        }
        is_readable
    }
}

/// Reads words for one capture. It copies the proven range, to have it in registers.
pub struct Reader<'a, 'b> {
    low: u64,
    /// How many addresses from `low` on begin a whole word.
    span: u64,
    pub pages: &'a mut Pages<'b>,
}

impl<'a, 'b> Reader<'a, 'b> {
    #[inline(always)]
    pub fn new(pages: &'a mut Pages<'b>) -> Self {
        let StackBounds { low, top, .. } = *pages.bounds;
        Self { low, span: top.wrapping_sub(low).saturating_sub(7), pages }
    }

    /// Reads in the proven range alone.
    #[inline(always)]
    pub fn proven(&self) -> impl Fn(u64) -> Option<u64> {
        let Self { low, span, .. } = *self;
        // SAFETY: the word lies in the thread's own stack.
        move |address| (address.wrapping_sub(low) < span).then(|| unsafe { arch::load(address) })
    }

    #[inline(always)]
    pub fn word(&mut self, address: u64) -> Option<u64> {
        let is_readable =
            address.wrapping_sub(self.low) < self.span || self.pages.is_readable(address);
        // SAFETY: the word lies in the thread's own stack or in a page just found readable.
        is_readable.then(|| unsafe { arch::load(address) })
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;

    #[test]
    fn the_proven_range_stops_for_good_at_a_bad_page_but_not_at_a_refusal() {
        let size = page::size() as u64;
        let mut bounds = StackBounds { low: 99 * size, top: 100 * size, is_complete: false };
        let probes = Cell::new(0);
        let guarded = |page| {
            probes.set(probes.get() + 1);
            Some(page as u64 != 90 * size)
        };
        bounds.grow(95 * size, &|_| None);
        assert_eq!(bounds.low, 99 * size);
        bounds.grow(95 * size, &guarded);
        assert_eq!((bounds.low, probes.get()), (95 * size, 4));
        bounds.grow(80 * size, &guarded);
        bounds.grow(80 * size, &guarded);
        assert_eq!((bounds.low, probes.get()), (91 * size, 9));
    }
}
