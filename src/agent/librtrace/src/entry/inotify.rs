//! The `file` module's calls for inotify.

use core::ffi::{c_char, c_int, c_void};

use preload::c_library::errno;
use preload::wrap;
use resource::{Arg, Function};

use super::args::{hex, text};
use crate::event::descriptors::{opened, succeeded};
use crate::event::watches;
use crate::image::types::function;
use crate::store::live::watches::may_have;

fn created(function: Function, fd: c_int, args: &[Arg<'_>]) -> c_int {
    if succeeded(function, fd >= 0) {
        opened(function, fd, args);
        watches::created(fd);
    }
    fd
}

/// Any other descriptor's call is a jump, which leaves no frame.
///
/// # Safety
/// `call` must fill as many bytes of `buffer` as it says.
#[inline(always)]
unsafe fn read_events(fd: c_int, buffer: *mut c_void, call: impl FnOnce() -> isize) -> isize {
    if !may_have(fd) {
        return call();
    }
    let length = call();
    if length > 0 {
        // SAFETY: the kernel has just written these bytes.
        watches::read(fd, unsafe { core::slice::from_raw_parts(buffer.cast(), length as usize) });
    }
    length
}

const KIND: Arg = Arg::text("type", b"inotify");

wrap! {
    fn inotify_init() -> c_int = |real| created(function!("inotify_init"), real(), &[KIND]);
    fn inotify_init1(flags: c_int) -> c_int =
        |real| created(function!("inotify_init1"), real(flags), &[hex("flags", flags), KIND]);
    fn inotify_add_watch(fd: c_int, path: *const c_char, mask: u32) -> c_int = |real| {
        let watch = real(fd, path, mask);
        watches::added(fd, watch, || [text("path", path), hex("mask", mask)]);
        watch
    };
    fn inotify_rm_watch(fd: c_int, watch: c_int) -> c_int = |real| {
        let result = real(fd, watch);
        // The kernel refuses a watch that it has dropped.
        if result == 0 || errno() == libc::EINVAL {
            watches::removed(fd, watch);
        }
        result
    };
    fn read(fd: c_int, buffer: *mut c_void, size: usize) -> isize =
        |real| read_events(fd, buffer, || real(fd, buffer, size));
    fn __read_chk(fd: c_int, buffer: *mut c_void, size: usize, room: usize) -> isize =
        |real| read_events(fd, buffer, || real(fd, buffer, size, room));
}
