//! The `file` module's calls that make and end descriptors, except for sockets and streams.
//!
//! libc's calls to itself pass no wrapper, so each function that makes or ends a descriptor
//! by such a call, `fopen` and `opendir` among them, reports that descriptor itself.
//!
//! A variadic function is declared with the most arguments that it takes; they travel in
//! the same registers either way.

use core::ffi::{c_char, c_int, c_uint, c_ulong, c_void};

use preload::wrap;
use resource::{Arg, Function, Resource};

use super::args::{hex, text};
use crate::event::children::forked;
use crate::event::descriptors::{closed_range, closing, duplicated, failed, opened, succeeded};
use crate::image::types::function;
use crate::store::live::children::Moment;

type Path = *const c_char;
type Any = *mut c_void;

/// Defines wrappers of functions that give one new descriptor, or -1.
///
/// A row has the prototype, the function's name in the table, the descriptor's kind, and
/// the arguments that tell of it. Those are evaluated only once the call has succeeded.
macro_rules! descriptor_openers {
    ($(fn $name:ident($($arg:ident: $type:ty),*) = $function:literal, $kind:literal $(, $detail:expr)*;)*) => {
        wrap! {$(
            fn $name($($arg: $type),*) -> c_int = |real| {
                let fd = real($($arg),*);
                if succeeded(function!($function), fd >= 0) {
                    let kind = Arg::text("type", $kind.as_bytes());
                    opened(function!($function), fd, &[$($detail,)* kind]);
                }
                fd
            };
        )*}
    };
}
pub(super) use descriptor_openers;

descriptor_openers! {
    fn open(path: Path, flags: c_int, mode: c_uint) = "open", "file", text("path", path), hex("flags", flags);
    fn open64(path: Path, flags: c_int, mode: c_uint) = "open", "file", text("path", path), hex("flags", flags);
    fn __open_2(path: Path, flags: c_int) = "open", "file", text("path", path), hex("flags", flags);
    fn __open64_2(path: Path, flags: c_int) = "open", "file", text("path", path), hex("flags", flags);
    fn openat(dir: c_int, path: Path, flags: c_int, mode: c_uint) = "openat", "file", text("path", path), hex("flags", flags);
    fn openat64(dir: c_int, path: Path, flags: c_int, mode: c_uint) = "openat", "file", text("path", path), hex("flags", flags);
    fn __openat_2(dir: c_int, path: Path, flags: c_int) = "openat", "file", text("path", path), hex("flags", flags);
    fn __openat64_2(dir: c_int, path: Path, flags: c_int) = "openat", "file", text("path", path), hex("flags", flags);
    fn openat2(dir: c_int, path: Path, how: Any, size: usize) = "openat2", "file", text("path", path);
    fn creat(path: Path, mode: c_uint) = "creat", "file", text("path", path), hex("mode", mode);
    fn creat64(path: Path, mode: c_uint) = "creat", "file", text("path", path), hex("mode", mode);
    fn open_by_handle_at(mount: c_int, handle: Any, flags: c_int) = "open_by_handle_at", "file", hex("flags", flags);

    fn mkstemp(path: Path) = "mkstemp", "file", text("path", path);
    fn mkstemp64(path: Path) = "mkstemp", "file", text("path", path);
    fn mkostemp(path: Path, flags: c_int) = "mkostemp", "file", text("path", path), hex("flags", flags);
    fn mkostemp64(path: Path, flags: c_int) = "mkostemp", "file", text("path", path), hex("flags", flags);
    fn mkstemps(path: Path, suffix: c_int) = "mkstemps", "file", text("path", path);
    fn mkstemps64(path: Path, suffix: c_int) = "mkstemps", "file", text("path", path);
    fn mkostemps(path: Path, suffix: c_int, flags: c_int) = "mkostemps", "file", text("path", path), hex("flags", flags);
    fn mkostemps64(path: Path, suffix: c_int, flags: c_int) = "mkostemps", "file", text("path", path), hex("flags", flags);

    fn epoll_create(size: c_int) = "epoll_create", "epoll";
    fn epoll_create1(flags: c_int) = "epoll_create1", "epoll", hex("flags", flags);
    fn eventfd(value: c_uint, flags: c_int) = "eventfd", "eventfd", hex("flags", flags);
    fn timerfd_create(clock: c_int, flags: c_int) = "timerfd_create", "timerfd", hex("flags", flags);
    fn fanotify_init(flags: c_uint, access: c_uint) = "fanotify_init", "fanotify", hex("flags", flags);
    fn memfd_create(name: Path, flags: c_uint) = "memfd_create", "memfd", text("name", name), hex("flags", flags);
    fn pidfd_open(pid: c_int, flags: c_uint) = "pidfd_open", "pidfd", Arg::int("pid", pid.into());
    fn pidfd_getfd(pidfd: c_int, fd: c_int, flags: c_uint) = "pidfd_getfd", "duplicate", Arg::int("oldfd", fd.into());
    fn posix_openpt(flags: c_int) = "posix_openpt", "pty", hex("flags", flags);
    fn getpt() = "getpt", "pty";
    fn mq_open(name: Path, flags: c_int, mode: c_uint, attributes: Any) = "mq_open", "queue", text("name", name), hex("flags", flags);
    fn __mq_open_2(name: Path, flags: c_int) = "mq_open", "queue", text("name", name), hex("flags", flags);
    fn fsopen(name: Path, flags: c_uint) = "fsopen", "mount", text("name", name);
    fn fsmount(fd: c_int, flags: c_uint, attributes: c_uint) = "fsmount", "mount";
    fn fspick(dir: c_int, path: Path, flags: c_uint) = "fspick", "mount", text("path", path);
    fn open_tree(dir: c_int, path: Path, flags: c_uint) = "open_tree", "mount", text("path", path);
}

const PTY: Arg<'_> = Arg::text("type", b"pty");

/// Reports the outcome of a call that writes two descriptors.
///
/// # Safety
/// The pointers must be valid if `result` is 0.
pub unsafe fn opened_two(
    function: Function,
    result: c_int,
    ends: [*mut c_int; 2],
    args: &[Arg<'_>],
) -> c_int {
    if succeeded(function, result == 0) {
        // SAFETY: the call succeeded, so it has written both descriptors.
        ends.into_iter().for_each(|end| opened(function, unsafe { *end }, args));
    }
    result
}

/// Reports and makes a call that closes `fd`.
#[inline(always)]
fn close_with(function: Function, fd: c_int, call: impl FnOnce() -> c_int) -> c_int {
    closing(function, fd);
    let result = call();
    if result < 0 {
        failed(Resource::FD, function);
    }
    result
}

fn controlled(fd: c_int, command: c_int, result: c_int) -> c_int {
    let copies = command == libc::F_DUPFD || command == libc::F_DUPFD_CLOEXEC;
    if copies { duplicated(function!("fcntl"), fd, result) } else { result }
}

/// A terminal has taken the place of the standard descriptors.
fn became_terminal(function: Function, except: c_int) {
    (0..3).filter(|&fd| fd != except).for_each(|fd| opened(function, fd, &[PTY]));
}

wrap! {
    fn close(fd: c_int) -> c_int = |real| close_with(function!("close"), fd, || real(fd));
    fn mq_close(fd: c_int) -> c_int = |real| close_with(function!("mq_close"), fd, || real(fd));
    fn close_range(first: c_uint, last: c_uint, flags: c_int) -> c_int = |real| {
        let result = real(first, last, flags);
        if succeeded(function!("close_range"), result == 0) {
            closed_range(function!("close_range"), first, last);
        }
        result
    };
    fn closefrom(first: c_int) = |real| {
        real(first);
        closed_range(function!("closefrom"), first.max(0) as u32, u32::MAX);
    };

    fn dup(old: c_int) -> c_int = |real| duplicated(function!("dup"), old, real(old));
    fn dup2(old: c_int, new: c_int) -> c_int = |real| duplicated(function!("dup2"), old, real(old, new));
    fn dup3(old: c_int, new: c_int, flags: c_int) -> c_int = |real| duplicated(function!("dup3"), old, real(old, new, flags));
    fn fcntl(fd: c_int, command: c_int, argument: usize) -> c_int = |real| controlled(fd, command, real(fd, command, argument));
    fn fcntl64(fd: c_int, command: c_int, argument: usize) -> c_int = |real| controlled(fd, command, real(fd, command, argument));

    fn pipe(ends: *mut c_int) -> c_int =
        |real| opened_two(function!("pipe"), real(ends), [ends, ends.wrapping_add(1)], &[Arg::text("type", b"pipe")]);
    fn pipe2(ends: *mut c_int, flags: c_int) -> c_int = |real| {
        let args = [hex("flags", flags), Arg::text("type", b"pipe")];
        opened_two(function!("pipe2"), real(ends, flags), [ends, ends.wrapping_add(1)], &args)
    };
    fn signalfd(fd: c_int, mask: Any, flags: c_int) -> c_int = |real| {
        let result = real(fd, mask, flags);
        if fd == -1 && succeeded(function!("signalfd"), result >= 0) {
            opened(function!("signalfd"), result, &[hex("flags", flags), Arg::text("type", b"signalfd")]);
        }
        result
    };

    fn opendir(path: Path) -> *mut libc::DIR = |real| {
        let directory = real(path);
        if succeeded(function!("opendir"), !directory.is_null()) {
            opened(function!("opendir"), libc::dirfd(directory), &[text("path", path), Arg::text("type", b"directory")]);
        }
        directory
    };
    fn closedir(directory: *mut libc::DIR) -> c_int = |real| {
        let fd = if directory.is_null() { -1 } else { libc::dirfd(directory) };
        close_with(function!("closedir"), fd, || real(directory))
    };

    fn openpty(master: *mut c_int, slave: *mut c_int, name: Any, modes: Any, size: Any) -> c_int =
        |real| opened_two(function!("openpty"), real(master, slave, name, modes, size), [master, slave], &[PTY]);
    fn forkpty(master: *mut c_int, name: Any, modes: Any, size: Any) -> c_int = |real| {
        let pid = forked(function!("forkpty"), Moment::now(), super::fork::counted(|| real(master, name, modes, size)));
        match succeeded(function!("forkpty"), pid >= 0) {
            true if pid == 0 => became_terminal(function!("forkpty"), -1),
            true => opened(function!("forkpty"), *master, &[PTY]),
            false => {}
        }
        pid
    };
    fn login_tty(fd: c_int) -> c_int = |real| {
        let result = real(fd);
        if succeeded(function!("login_tty"), result == 0) {
            became_terminal(function!("login_tty"), fd);
            closed_range(function!("login_tty"), fd as u32, fd as u32);
        }
        result
    };
    fn ioctl(fd: c_int, request: c_ulong, argument: usize) -> c_int = |real| {
        let result = real(fd, request, argument);
        if request as c_uint == libc::TIOCGPTPEER as c_uint && succeeded(function!("ioctl"), result >= 0) {
            opened(function!("ioctl"), result, &[PTY]);
        }
        result
    };
}
