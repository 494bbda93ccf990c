//! Capturing the calling thread's stack: joins the walk to the real process.

use core::ops::Range;
use core::sync::atomic::AtomicU64;
use core::sync::atomic::Ordering::{Acquire, Release};

use preload::arch::thread_pointer;

use preload::object::Object;

use crate::arch::{self, Registers, Rule};
use crate::memory::{self, Pages, Probe, Reader, StackBounds};
use crate::previous::{Capture, PreviousStack, Program};
use crate::rule_cache::RULES;
use crate::stack_cache::StackCache;
use crate::{frame_pointer, loader, object_table};

/// How many times the rules have been forgotten.
static GENERATION: AtomicU64 = AtomicU64::new(0);

#[used]
#[unsafe(link_section = ".init_array")]
static CONSTRUCTOR: extern "C" fn() = {
    extern "C" fn start() {
        if !Object::is_own_attached() {
            memory::note_main_thread();
        }
        loader::prepare();
    }
    start
};

/// Forgets all that is known of the program's code, and with it the frames of every [`Stack`].
/// To be called when a library has been unloaded, before other code can run in its place.
pub fn forget_rules() {
    object_table::forget_unloaded();
    RULES.clear();
    GENERATION.fetch_add(1, Release);
}

/// A frame whose function is running.
#[derive(Clone, Copy)]
pub struct Here(Registers);

impl Here {
    /// Calls `work` with the frame of the function that this is inlined into. That stays until
    /// `work` returns.
    #[inline(always)]
    pub fn with<T>(work: impl FnOnce(Self) -> T) -> T {
        let result = work(Self(Registers::here()));
        arch::prevent_tail_call();
        result
    }
}

/// One thread's last stack, and its room to capture the next.
///
/// It has no constructor: it is too large for a small stack, and all zeroes is its initial
/// state. A shallow stack touches two or three of its pages.
#[repr(C)]
pub struct Stack {
    /// The thread pointer of the thread that `bounds` and `previous` belong to.
    thread: usize,
    generation: u64,
    /// Changes whenever `previous` is cleared, which makes a [`StackCache`] stale too.
    epoch: u64,
    bounds: StackBounds,
    previous: PreviousStack,
}

const _: () = assert!(align_of::<Stack>() <= 16);

impl Stack {
    /// Captures the stack of the function that this is inlined into.
    ///
    /// `is_readable` says whether the page at an address can be read, or gives `None` if it
    /// cannot ask now. It is asked once about each page of a thread's own stack, and in each
    /// capture about the pages of any other.
    ///
    /// # Safety
    /// The capture reads any page that `is_readable` approves, so that must never approve an
    /// unreadable one. [`Self::forget`] must have been called if another thread had this `Stack`.
    #[inline(always)]
    pub unsafe fn capture(&mut self, is_readable: impl Fn(usize) -> Option<bool>) -> Capture {
        // SAFETY: the frame is running, and the rest is the caller's promise.
        Here::with(|here| unsafe { self.capture_at(here, is_readable) })
    }

    /// As [`Self::capture`], from a frame further out.
    ///
    /// # Safety
    /// The conditions of [`Self::capture`] apply, and the frame must be one of this thread's callers.
    #[inline(always)]
    pub unsafe fn capture_at(
        &mut self,
        Here(frame): Here,
        is_readable: impl Fn(usize) -> Option<bool>,
    ) -> Capture {
        // SAFETY: the registers are a running frame's, and the probe approves only readable pages.
        unsafe { self.capture_from(frame.pc, frame.sp, frame.fp, &is_readable) }
    }

    /// Empties `cache` unless its stacks are this thread's, and of the code that is loaded now.
    #[inline(always)]
    pub fn expire(&self, cache: &mut StackCache) {
        if cache.epoch != self.epoch || self.thread != thread_pointer() {
            cache.clear();
            cache.epoch = self.epoch;
        }
    }

    /// The number under which `cache` has the stack from a frame outwards.
    ///
    /// # Safety
    /// The frame must be one of this thread's callers. The addresses in `cache` are read without a
    /// probe, so only this `Stack` may have added to it, and this thread must have called
    /// [`Self::expire`] since the `Stack` last changed.
    #[inline(always)]
    pub unsafe fn find(
        &self,
        Here(frame): Here,
        hint: u64,
        cache: &mut StackCache,
    ) -> Option<usize> {
        if self.generation != GENERATION.load(Acquire) {
            return None;
        }
        let sp = frame.sp;
        // SAFETY: the first word is in the frame itself. Each other lies in a page that a walk from
        // there would read, and that was this thread's stack in this epoch.
        cache.find(
            frame,
            hint,
            #[inline(always)]
            move |offset| unsafe { arch::load_at(sp, offset) },
        )
    }

    /// Puts the last capture into `cache`, and gives its number there. Only a whole stack that lies
    /// within the thread's own is taken.
    pub fn add_to_cache(&self, hint: u64, cache: &mut StackCache) -> Option<usize> {
        self.expire(cache);
        cache.has_found_newest = false;
        let (frame, needs_fp, words) = self.previous.words_read()?;
        let is_own = |address: u64| {
            address >= frame.sp && address.is_multiple_of(8) && self.bounds.contains(address)
        };
        (is_own(frame.sp) && words.iter().all(|word| is_own(word.address)))
            .then(|| cache.insert(frame, hint, needs_fp, words))?
    }

    /// # Safety
    /// The registers must be those of a running frame of this thread, and `probe` must approve no
    /// unreadable page.
    #[inline(never)]
    unsafe fn capture_from(&mut self, pc: u64, sp: u64, fp: u64, probe: Probe<'_>) -> Capture {
        let (thread, generation) = (thread_pointer(), GENERATION.load(Acquire));
        if self.thread != thread {
            self.forget();
            self.thread = thread;
        }
        if self.generation != generation {
            self.previous.clear();
            self.generation = generation;
            self.epoch += 1;
        }
        // SAFETY: `sp` and `bounds` are this thread's, and the probe approves only readable pages.
        let mut pages = unsafe { Pages::new(&mut self.bounds, sp, probe) };
        let mut capture =
            self.previous.walk(Registers { pc, sp, fp }, &mut Reader::new(&mut pages));
        capture.truncated =
            capture.truncated && !memory::is_first_frame(self.previous.outermost_sp());
        capture
    }

    /// The last capture's frames, outermost first. Each address lies within the call that the
    /// frame is making, or is that of the instruction at which a signal interrupted it.
    #[inline]
    pub fn addresses(&self) -> &[u64] {
        self.previous.addresses()
    }

    /// The part of the stack that the frame of one of those takes. The outermost has none.
    #[inline]
    pub fn span(&self, index: usize) -> Range<u64> {
        self.previous.span(index)
    }

    /// Prepares the `Stack` for another thread. A capture notices a change of thread by itself, except
    /// where the new thread has the control block's address of one that has ended.
    pub fn forget(&mut self) {
        self.previous.clear();
        self.bounds = StackBounds::default();
        self.epoch += 1;
    }
}

impl Program for Reader<'_, '_> {
    #[inline(always)]
    fn rule(&mut self, address: u64) -> Rule {
        RULES.get(address).unwrap_or_else(|| read_rule(address))
    }

    #[inline(always)]
    fn word(&mut self, address: u64) -> Option<u64> {
        Reader::word(self, address)
    }

    #[inline(always)]
    fn quick_reader(&self) -> impl Fn(u64) -> Option<u64> {
        self.proven()
    }

    #[inline(always)]
    fn checked_step(&mut self, rule: Rule, frame: Registers) -> Option<Registers> {
        frame_pointer::step(rule, frame, self.pages)
    }
}

#[cold]
#[inline(never)]
fn read_rule(address: u64) -> Rule {
    // An address outside every object is not cached: a library may be loaded there.
    // SAFETY: the address is in a running frame of this thread, so its object stays loaded.
    let Some((segments, _)) = (unsafe { loader::find(address) }) else { return Rule::GENERATED };
    let rule = segments.rule(address).unwrap_or(Rule::UNKNOWN);
    RULES.insert(address, rule);
    rule
}
