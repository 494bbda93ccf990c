//! Finding the interpreter, by what it exports.

use core::ffi::c_int;
use core::mem::MaybeUninit;
use core::ops::Range;
use core::ptr::null_mut;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8};

use cpython::layout::Layout;
use ledger::layout::{self, LedgerMemory};
use preload::c_library;
use preload::object::Object;
use resource::{Module, Modules};

use crate::base::arena::{self, Zeroed};
use crate::count::local::local;
use crate::store::live::heap_sizes;

/// Every version has it. It needs no GIL, and gives null for a thread that Python does not know.
const THREAD_STATE: &[u8] = b"PyGILState_GetThisThreadState";

static FOUND: AtomicPtr<Interpreter> = AtomicPtr::new(null_mut());
/// The number of a [`layout::Interpreter`].
static STATE: AtomicU8 = AtomicU8::new(0);
static ARE_FRAMES_OFF: AtomicBool = AtomicBool::new(false);

pub struct Interpreter {
    pub layout: Layout,
    /// The address of the type of code objects.
    pub code_type: u64,
    thread_state: extern "C" fn() -> u64,
    is_finalizing: extern "C" fn() -> c_int,
    code: Range<u64>,
    /// Its variables, among which is the main thread's state from 3.11 on.
    data: Range<u64>,
    /// Whether it was loaded with the program, and so is never unloaded.
    is_lasting: bool,
    /// The code from within which it is not asked. From 3.15 on a library keeps the thread's state
    /// behind `__tls_get_addr`, which may call `malloc`. The loader may be changing that storage just
    /// now, and an allocator may hold its lock.
    barred: [Range<u64>; 2],
}

// SAFETY: any bytes are a value, and the alignment is that of a word.
unsafe impl Zeroed for MaybeUninit<Interpreter> {}

/// The interpreter, if its frames are to be read.
#[inline(always)]
pub fn get() -> Option<&'static Interpreter> {
    // SAFETY: the pointer is null or to the arena, and its value was written before it was stored.
    unsafe { FOUND.load(Acquire).as_ref() }
}

/// The object that has an interpreter, among those that were loaded with the program.
///
/// # Safety
/// No library may have been loaded but at the start, unless the agent has been attached.
pub unsafe fn at_start() -> Option<Object<'static>> {
    match Object::is_own_attached() {
        true => Object::lasting().find(|object| object.define(THREAD_STATE).is_some()),
        // SAFETY: those objects are never unloaded.
        false => unsafe { Object::define_globally(THREAD_STATE) }.map(|found| found.object()),
    }
}

/// # Safety
/// As for [`at_start`].
pub unsafe fn start(ledger: &LedgerMemory, reads_frames: bool) {
    if !reads_frames {
        ARE_FRAMES_OFF.store(true, Relaxed);
    }
    // SAFETY: that is the caller's promise.
    if let Some(object) = unsafe { at_start() } {
        adopt(ledger, object, true);
    }
}

/// Takes in a library that a stack has passed through for the first time. Calls must not overlap.
pub fn notice(ledger: &LedgerMemory, library: Object<'_>) {
    if STATE.load(Relaxed) == 0 && library.define(THREAD_STATE).is_some() {
        adopt(ledger, library, false);
    }
}

pub fn after_unload() {
    if get().is_some_and(|it| !it.is_lasting && !unwind::is_loaded(it.code.start)) {
        FOUND.store(null_mut(), Release);
        STATE.store(0, Relaxed);
    }
}

pub fn after_fork(child: &LedgerMemory) {
    child.header.status.interpreter.set(STATE.load(Relaxed).into());
}

#[cold]
#[inline(never)]
fn adopt(ledger: &LedgerMemory, object: Object<'_>, is_lasting: bool) {
    let (is_off, found) = (ARE_FRAMES_OFF.load(Relaxed), Interpreter::of(object, is_lasting));
    let counts_objects = Modules(ledger.header.control.modules.get()).contains(Module::Python);
    let state = match found {
        Some(_) => layout::Interpreter::Known,
        // Nothing is asked of it, so there is nothing to warn of.
        None if is_off && !counts_objects => layout::Interpreter::Absent,
        None => layout::Interpreter::Unknown,
    };
    STATE.store(state as u8, Relaxed);
    ledger.header.status.interpreter.set(state as u64);
    if let Some(found) = found.filter(|_| !is_off)
        && let Some(place) = arena::one::<MaybeUninit<Interpreter>>()
    {
        FOUND.store(place.write(found), Release);
    }
}

/// The minor version of a release of Python 3, or of a candidate for one.
fn minor_version(object: Object<'_>) -> Option<u8> {
    const CANDIDATE: u8 = 0xc0;
    let Some(version) = object.define(b"Py_Version") else {
        // That constant came with 3.11, and this function with 3.10.
        return object.define(b"PyObject_GetAIter").map(|_| 10);
    };
    // SAFETY: the constant is an `unsigned long`, in an object that is loaded.
    let version = unsafe { *(version.address() as *const u64) };
    let [major, minor, _, level] = (version as u32).to_be_bytes();
    (major == 3 && level >= CANDIDATE).then_some(minor)
}

/// Whether an object's interpreter is of a known version.
pub fn is_known(object: Object<'_>) -> bool {
    Interpreter::of(object, true).is_some()
}

pub fn is_free_threaded(object: Object<'_>) -> bool {
    object.define(b"_Py_DecRefShared").is_some()
}

/// From 3.12 on, a subinterpreter may have a GIL of its own.
pub fn has_one_gil(object: Object<'_>) -> bool {
    minor_version(object).is_some_and(|minor| minor < 12)
}

fn code_of(object: Object<'_>) -> Range<u64> {
    let (first, last) = (object.code().next(), object.code().last());
    first.zip(last).map_or(0..0, |(first, last)| first.start as u64..last.end as u64)
}

impl Interpreter {
    fn of(object: Object<'_>, is_lasting: bool) -> Option<Self> {
        let minor = minor_version(object)?;
        let layout = Layout::of(minor, is_free_threaded(object))?;
        let finalizing =
            object.define(b"Py_IsFinalizing").or_else(|| object.define(b"_Py_IsFinalizing"))?;
        // SAFETY: the program is never unloaded.
        let program = unsafe { Object::all() }.next()?;
        // A program that is not position-independent has its own copy of each variable that it uses.
        let code_type = program.define(b"PyCode_Type").or_else(|| object.define(b"PyCode_Type"))?;
        let mut barred = [0..0, 0..0];
        if minor >= 15 && object != program && !c_library::is_musl() {
            // SAFETY: the loader was there at the start, and so were the objects before it.
            let loader = unsafe { Object::define_globally(b"__tls_get_addr") }?.object();
            let allocator = heap_sizes::allocator().filter(|it| !it.is_libc());
            barred = [code_of(loader), allocator.map_or(0..0, code_of)];
        }
        // SAFETY: both functions have these types in each known version.
        let (thread_state, is_finalizing) = unsafe {
            use core::mem::transmute;
            (
                transmute::<usize, extern "C" fn() -> u64>(object.define(THREAD_STATE)?.address()),
                transmute::<usize, extern "C" fn() -> c_int>(finalizing.address()),
            )
        };
        Some(Self {
            layout,
            code_type: code_type.address() as u64,
            thread_state,
            is_finalizing,
            code: code_of(object),
            data: object.data().last().map_or(0..0, |it| it.start as u64..it.end as u64),
            is_lasting,
            barred,
        })
    }

    /// Whether a thread with this native stack may call the interpreter's two functions. One that is
    /// not in the interpreter has no frames, and another thread may have freed its state.
    pub fn may_be_asked(&self, addresses: &[u64], is_cut: bool) -> bool {
        let passes =
            |code: &Range<u64>| !code.is_empty() && addresses.iter().any(|it| code.contains(it));
        let is_barred = || local().is_in_allocator() || self.barred.iter().any(passes);
        (passes(&self.code) || is_cut && self.is_lasting)
            && (self.barred[0].is_empty() || !is_barred())
    }

    /// The address of the calling thread's state, or 0.
    #[inline(always)]
    pub fn thread_state(&self) -> u64 {
        (self.thread_state)()
    }

    /// Whether an address is of a variable of the interpreter's that stays mapped for good.
    #[inline(always)]
    pub fn is_static(&self, address: u64) -> bool {
        self.is_lasting && self.data.contains(&address)
    }

    #[inline(always)]
    pub fn is_finalizing(&self) -> bool {
        (self.is_finalizing)() != 0
    }
}
