//! stdio streams. The three standard ones are libc's, and do not count; their descriptors do.

use core::ffi::{c_char, c_int, c_void};

use libc::FILE;
use preload::c_library::{self, errno, set_errno};
use preload::wrap;
use resource::{Arg, Function, Module, Resource};

use super::args::text;
use super::exec::launch_shell;
use super::versions::wrap_versions;
use crate::event::descriptors::{self, closing, failed};
use crate::event::{by_id, children};
use crate::image::types::{Event, function};
use crate::lifecycle;
use crate::store::live::children::{Moment, add_stream, remove_stream};

type Text = *const c_char;
type Any = *mut c_void;

/// `cookie_io_functions_t`, which is passed by value.
#[derive(Clone, Copy)]
#[repr(C)]
struct CookieFunctions([Any; 4]);

/// The descriptor of a stream, or -1.
///
/// # Safety
/// `stream` must be null or a stream.
unsafe fn descriptor(stream: *mut FILE) -> c_int {
    let saved = errno();
    // SAFETY: a pointer that is not null is an open stream.
    let fd = if stream.is_null() { -1 } else { unsafe { libc::fileno(stream) } };
    set_errno(saved);
    fd
}

fn acquire_stream(function: Function, stream: *mut FILE, args: &[Arg<'_>]) {
    if lifecycle::counts(Module::File) {
        let event = Event { resource: Resource::STREAM, function, id: stream as u64, size: 0 };
        by_id::acquire(event, 0, args);
    }
}

/// Reports a new stream and, if it has a `kind`, the descriptor that was made with it.
///
/// # Safety
/// `stream` must be a stream.
unsafe fn opened(function: Function, stream: *mut FILE, kind: &str, args: &[Arg<'_>]) {
    if !kind.is_empty() && !lifecycle::in_vfork_child() {
        let kind = Arg::text("type", kind.as_bytes());
        // SAFETY: the stream was just opened.
        let fd = unsafe { descriptor(stream) };
        match *args {
            [path, mode] => descriptors::opened(function, fd, &[path, mode, kind]),
            _ => descriptors::opened(function, fd, &[kind]),
        }
    }
    acquire_stream(function, stream, args);
}

/// Defines wrappers of functions that give a new stream, or null. Rows are as for descriptors;
/// an empty kind means that the call makes no descriptor.
macro_rules! stream_openers {
    ($(fn $name:ident($($arg:ident: $type:ty),*) = $function:literal, $kind:literal $(, $detail:expr)*;)*) => {
        wrap! {$(
            fn $name($($arg: $type),*) -> *mut FILE = |real| {
                let stream = real($($arg),*);
                if stream.is_null() {
                    failed(Resource::STREAM, function!($function));
                } else {
                    opened(function!($function), stream, $kind, &[$($detail),*]);
                }
                stream
            };
        )*}
    };
}

stream_openers! {
    fn fopen(path: Text, mode: Text) = "fopen", "file", text("path", path), text("mode", mode);
    fn fopen64(path: Text, mode: Text) = "fopen", "file", text("path", path), text("mode", mode);
    fn setmntent(path: Text, mode: Text) = "setmntent", "file", text("path", path), text("mode", mode);
    fn tmpfile() = "tmpfile", "file";
    fn tmpfile64() = "tmpfile", "file";
    fn fdopen(fd: c_int, mode: Text) = "fdopen", "", Arg::int("fd", fd.into()), text("mode", mode);
    fn open_memstream(buffer: Any, size: Any) = "open_memstream", "";
    fn open_wmemstream(buffer: Any, size: Any) = "open_wmemstream", "";
    fn fopencookie(cookie: Any, mode: Text, functions: CookieFunctions) = "fopencookie", "", text("mode", mode);
}

wrap_versions! {
    fn fmemopen(buffer: Any, size: usize, mode: Text) -> *mut FILE, fails Null, since c_library::FMEMOPEN_VERSION = |real| {
        let stream = real(buffer, size, mode);
        if stream.is_null() {
            failed(Resource::STREAM, function!("fmemopen"));
        } else {
            acquire_stream(function!("fmemopen"), stream, &[text("mode", mode)]);
        }
        stream
    };
}

/// Reports that a stream is about to be closed, which it is even if that fails.
/// Tells whether it was a counted one.
///
/// # Safety
/// `stream` must be null or a stream.
unsafe fn ending(function: Function, stream: *mut FILE) -> bool {
    // SAFETY: the stream is null, or still open.
    closing(function, unsafe { descriptor(stream) });
    lifecycle::counts(Module::File)
        && by_id::release(Resource::STREAM, function, stream as u64, &[]).is_some()
}

/// # Safety
/// The arguments must be those of the `freopen` that `call` makes.
#[inline(always)]
unsafe fn reopen(
    path: Text,
    mode: Text,
    stream: *mut FILE,
    call: impl FnOnce() -> *mut FILE,
) -> *mut FILE {
    let function = function!("freopen");
    // SAFETY: `stream` is open before the call and `result` after it, and `freopen` has accepted
    // the two strings.
    unsafe {
        let counted = ending(function, stream);
        let result = call();
        if result.is_null() {
            failed(Resource::STREAM, function);
        } else if counted {
            opened(function, result, "file", &[text("path", path), text("mode", mode)]);
        } else if !lifecycle::in_vfork_child() {
            let args = [text("path", path), text("mode", mode), Arg::text("type", b"file")];
            descriptors::opened(function, descriptor(result), &args);
        }
        result
    }
}

/// Closing a stream of `popen`'s waits for its child, whichever function does so.
///
/// # Safety
/// `stream` must be null or a stream.
#[inline(always)]
unsafe fn close(
    function: Function,
    stream: *mut FILE,
    call: impl FnOnce(*mut FILE) -> c_int,
) -> c_int {
    // SAFETY: the stream is null, or still open.
    unsafe { ending(function, stream) };
    let Some(pid) = remove_stream(stream.addr()) else { return call(stream) };
    let result = call(stream);
    children::reaped(function, pid);
    result
}

wrap! {
    fn popen(command: Text, mode: Text) -> *mut FILE = |real| {
        let began = Moment::now();
        let stream = launch_shell(|| real(command, mode), |stream| stream.is_null());
        if stream.is_null() {
            failed(Resource::STREAM, function!("popen"));
            children::failed(function!("popen"), errno());
        } else {
            if children::counts() {
                let pid = c_library::child_of_popen(stream);
                add_stream(stream.addr(), pid);
                children::started(function!("popen"), pid, began, &[text("path", command)]);
            }
            opened(function!("popen"), stream, "pipe", &[text("path", command), text("mode", mode)]);
        }
        stream
    };
    fn freopen(path: Text, mode: Text, stream: *mut FILE) -> *mut FILE =
        |real| reopen(path, mode, stream, || real(path, mode, stream));
    fn freopen64(path: Text, mode: Text, stream: *mut FILE) -> *mut FILE =
        |real| reopen(path, mode, stream, || real(path, mode, stream));

    fn fclose(stream: *mut FILE) -> c_int = |real| close(function!("fclose"), stream, real);
    fn pclose(stream: *mut FILE) -> c_int = |real| close(function!("pclose"), stream, real);
    fn endmntent(stream: *mut FILE) -> c_int = |real| {
        ending(function!("endmntent"), stream);
        real(stream)
    };
    // glibc flushes the streams, and leaves their descriptors open.
    fn fcloseall() -> c_int = |real| {
        if lifecycle::counts(Module::File) {
            by_id::release_all(Resource::STREAM, function!("fcloseall"));
        }
        real()
    };
}
