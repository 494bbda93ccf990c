//! The `thread` module: POSIX and C11 threads. C++ and Rust start theirs through the first.

use core::ffi::{c_int, c_void};
use core::mem::MaybeUninit;
use core::ptr::null;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};

use libc::{pthread_attr_t, pthread_t};
use preload::wrap;
use resource::{Function, Module};

use crate::arch::Continuation;
use crate::event::threads::{Request, create, create_uncounted, let_go};
use crate::image::types::function;
use crate::lifecycle;
use crate::store::live::threads::Step::{Detached, Joined};

type Any = *mut c_void;

/// `thrd_create`'s result when there is no memory.
const THRD_NOMEM: c_int = 3;

unsafe extern "C" {
    fn pthread_attr_getdetachstate(attributes: *const pthread_attr_t, state: *mut c_int) -> c_int;
}

/// `pthread_getattr_default_np` would tell, but can call the program's allocator.
static IS_DEFAULT_DETACHED: AtomicBool = AtomicBool::new(false);

/// # Safety
/// `attributes` must have been initialised.
unsafe fn is_detached(attributes: *const pthread_attr_t) -> bool {
    let mut state = 0;
    // SAFETY: the attributes are initialised, and the call writes a local variable.
    unsafe { pthread_attr_getdetachstate(attributes, &raw mut state) };
    state == libc::PTHREAD_CREATE_DETACHED
}

/// # Safety
/// `attributes` must be null, or have been initialised.
unsafe fn request(
    function: Function,
    result: *mut pthread_t,
    attributes: *const pthread_attr_t,
    start: Continuation,
) -> Request {
    let (mut size, mut fresh) = (0, MaybeUninit::uninit());
    // SAFETY: each call gets attributes that are initialised. Fresh ones give the default size of a
    // stack, and own no memory.
    let is_detached = unsafe {
        if attributes.is_null() {
            libc::pthread_attr_init(fresh.as_mut_ptr());
            libc::pthread_attr_getstacksize(fresh.as_ptr(), &raw mut size);
            IS_DEFAULT_DETACHED.load(Relaxed)
        } else {
            libc::pthread_attr_getstacksize(attributes, &raw mut size);
            is_detached(attributes)
        }
    };
    Request { function, start, result, stack_size: size as u64, is_detached }
}

wrap! {
    fn pthread_create(result: *mut pthread_t, attributes: *const pthread_attr_t, function: usize, argument: usize) -> c_int, fails ErrorNumber = |real| {
        if !lifecycle::counts(Module::Thread) {
            return create_uncounted(Continuation { function, argument }, |start| real(result, attributes, start.function, start.argument));
        }
        let request = request(function!("pthread_create"), result, attributes, Continuation { function, argument });
        create(request, |result, start| real(result, attributes, start.function, start.argument), |error| error)
    };
    fn thrd_create(result: *mut pthread_t, function: usize, argument: usize) -> c_int = |real| {
        if !lifecycle::counts(Module::Thread) {
            return create_uncounted(Continuation { function, argument }, |start| real(result, start.function, start.argument));
        }
        let request = request(function!("thrd_create"), result, null(), Continuation { function, argument });
        let errno_of = |status| if status == THRD_NOMEM { libc::ENOMEM } else { libc::EAGAIN };
        create(request, |result, start| real(result, start.function, start.argument), errno_of)
    };
    fn pthread_setattr_default_np(attributes: *const pthread_attr_t) -> c_int, fails ErrorNumber = |real| {
        let status = real(attributes);
        if status == 0 {
            IS_DEFAULT_DETACHED.store(is_detached(attributes), Relaxed);
        }
        status
    };

    fn pthread_join(thread: pthread_t, value: Any) -> c_int, fails ErrorNumber =
        |real| let_go(function!("pthread_join"), Joined, thread, || real(thread, value));
    fn pthread_tryjoin_np(thread: pthread_t, value: Any) -> c_int, fails ErrorNumber =
        |real| let_go(function!("pthread_join"), Joined, thread, || real(thread, value));
    fn pthread_timedjoin_np(thread: pthread_t, value: Any, end: Any) -> c_int, fails ErrorNumber =
        |real| let_go(function!("pthread_join"), Joined, thread, || real(thread, value, end));
    fn pthread_clockjoin_np(thread: pthread_t, value: Any, clock: c_int, end: Any) -> c_int, fails ErrorNumber =
        |real| let_go(function!("pthread_join"), Joined, thread, || real(thread, value, clock, end));
    fn thrd_join(thread: pthread_t, value: Any) -> c_int =
        |real| let_go(function!("thrd_join"), Joined, thread, || real(thread, value));

    fn pthread_detach(thread: pthread_t) -> c_int, fails ErrorNumber =
        |real| let_go(function!("pthread_detach"), Detached, thread, || real(thread));
    fn thrd_detach(thread: pthread_t) -> c_int =
        |real| let_go(function!("thrd_detach"), Detached, thread, || real(thread));
}
