//! Starting other programs.
//!
//! The agent follows an exec by being preloaded again. These wrappers count the launches, so
//! that a program which comes up without the agent can be reported rather than overlooked.

use core::ffi::{c_char, c_int, c_void};
use core::ptr::null;

use libc::pid_t;
use preload::next::Next;
use preload::object::Object;
use preload::{c_library, intercept, list_trampoline, wrap};
use resource::Arg;

use super::args::text;
use super::versions::wrap_versions;
use crate::base::buffer::Buffer;
use crate::base::strings::{self, Strings};
use crate::base::{sys, syscall_policy};
use crate::event::{children, descriptors};
use crate::image::child_env::{unpreload, with_environment};
use crate::image::types::function;
use crate::image::{current, directory, ending, settings};
use crate::lifecycle;
use crate::store::live::children::Moment;

/// Makes and counts a launch of `path`, with the environment that it is to have.
///
/// # Safety
/// `path` and `environment` must be valid, or null.
unsafe fn launch<T: Copy>(
    path: *const c_char,
    environment: Strings,
    call: impl FnOnce(Strings) -> T,
    failed: impl FnOnce(T) -> bool,
) -> T {
    // SAFETY: `path` is null or valid, and so is the environment, rewritten or not.
    unsafe {
        with_environment(environment, |environment| {
            count(path, environment, || call(environment), failed)
        })
    }
}

/// As [`launch`], for a call that replaces this image unless it fails.
///
/// # Safety
/// As for [`launch`].
pub unsafe fn replace(
    path: *const c_char,
    environment: Strings,
    call: impl FnOnce(Strings) -> c_int,
) -> c_int {
    let call = |environment| ending::unless_it_returns(|| call(environment));
    // SAFETY: the contracts are the same.
    unsafe { launch(path, environment, call, |_| true) }
}

/// Counts a launch, and takes that back if it `failed`. An exec that works never returns.
///
/// # Safety
/// As for [`launch`].
unsafe fn count<T: Copy>(
    path: *const c_char,
    environment: Strings,
    call: impl FnOnce() -> T,
    failed: impl FnOnce(T) -> bool,
) -> T {
    let Some(status) = lifecycle::ledger().map(|ledger| &ledger.header.status) else {
        return call();
    };
    // SAFETY: `launch` and `launch_shell` pass a path and an environment that are null or valid.
    let (untraced, path) = unsafe { (u64::from(!will_count(environment)), strings::bytes(path)) };
    status.launches.add(1);
    status.untraced_launches.add(untraced);
    status.last_launch.set(strings::base_name(path));
    let result = call();
    if failed(result) {
        status.launches.add(1u64.wrapping_neg());
        status.untraced_launches.add(untraced.wrapping_neg());
    }
    result
}

/// Whether a new program can load the agent and make a ledger, after any change of user or root.
///
/// # Safety
/// `environment` must be valid, or null.
unsafe fn will_count(environment: Strings) -> bool {
    // SAFETY: `count` passes an environment that is null or valid.
    let asked = unsafe { settings::passes_agent_on(environment) };
    asked
        && !syscall_policy::is_sandboxed()
        && Object::own().is_some_and(|agent| sys::may_access(agent.path(), libc::R_OK))
        && sys::may_access(directory::path(), libc::W_OK)
}

wrap! {
    fn execve(path: *const c_char, argv: Strings, envp: Strings) -> c_int =
        |real| replace(path, envp, |envp| real(path, argv, envp));
    fn execvpe(file: *const c_char, argv: Strings, envp: Strings) -> c_int =
        |real| replace(file, envp, |envp| real(file, argv, envp));
    fn execveat(dir: c_int, path: *const c_char, argv: Strings, envp: Strings, flags: c_int) -> c_int =
        |real| replace(path, envp, |envp| real(dir, path, argv, envp, flags));
    fn fexecve(fd: c_int, argv: Strings, envp: Strings) -> c_int =
        |real| replace(null(), envp, |envp| real(fd, argv, envp));
    fn execv(path: *const c_char, argv: Strings) -> c_int =
        |real| if execv::NEXT.is_interposed() { leave_to(|| real(path, argv)) } else { exec_path(path, argv) };
    fn execvp(file: *const c_char, argv: Strings) -> c_int =
        |real| if execvp::NEXT.is_interposed() { leave_to(|| real(file, argv)) } else { exec_search(file, argv) };

    fn system(command: *const c_char) -> c_int =
        |real| launch_shell(|| real(command), |status| status == -1);
}

/// # Safety
/// The arguments must be valid for `posix_spawn`.
unsafe fn spawn(
    pid: *mut pid_t,
    path: *const c_char,
    environment: Strings,
    call: impl FnOnce(*mut pid_t, Strings) -> c_int,
) -> c_int {
    let (function, began, mut own) = (function!("posix_spawn"), Moment::now(), 0);
    let pid = if pid.is_null() { &raw mut own } else { pid };
    // SAFETY: the path and the environment are valid, and a call that works writes the pid.
    unsafe {
        let error =
            launch(path, environment, |environment| call(pid, environment), |error| error != 0);
        match error {
            0 => children::started(function, pid.read(), began, &[text("path", path)]),
            _ => children::failed(function, error),
        }
        error
    }
}

/// As [`spawn`], for a call that gives a descriptor of the child in place of its pid.
///
/// # Safety
/// The arguments must be valid for `pidfd_spawn`.
unsafe fn spawn_with_descriptor(
    pidfd: *mut c_int,
    path: *const c_char,
    environment: Strings,
    call: impl FnOnce(Strings) -> c_int,
) -> c_int {
    let (function, began) = (function!("pidfd_spawn"), Moment::now());
    // SAFETY: the path and the environment are valid, and a call that works writes the descriptor.
    unsafe {
        let error = launch(path, environment, call, |error| error != 0);
        if error != 0 {
            children::failed(function, error);
            return error;
        }
        let (args, fd) =
            ([text("path", path), Arg::text("type", b"pidfd")], pidfd.as_ref().copied());
        fd.inspect(|&fd| descriptors::opened(function, fd, &args));
        match fd.filter(|_| children::counts()).and_then(pid_behind) {
            Some(pid) => children::started(function, pid, began, &args[..1]),
            None if children::counts() => current::miss(),
            None => {}
        }
    }
    0
}

/// The process that a descriptor stands for.
fn pid_behind(pidfd: c_int) -> Option<pid_t> {
    let (mut path, mut buffer) = (Buffer::<48>::new(), [0; 512]);
    path.text(b"/proc/thread-self/fdinfo/").number::<10>(pidfd as u32).text(b"\0");
    let file = sys::Fd::path(strings::c_string(path.bytes()), libc::O_RDONLY).ok()?;
    let mut lines = file.read(&mut buffer).ok()?.split(|&byte| byte == b'\n');
    strings::parse_number(lines.find_map(|line| line.strip_prefix(b"Pid:\t"))?)?.try_into().ok()
}

wrap! {
    fn pidfd_spawn(pidfd: *mut c_int, path: *const c_char, actions: *const c_void, attributes: *const c_void, argv: Strings, envp: Strings) -> c_int, fails ErrorNumber =
        |real| spawn_with_descriptor(pidfd, path, envp, |envp| real(pidfd, path, actions, attributes, argv, envp));
    fn pidfd_spawnp(pidfd: *mut c_int, file: *const c_char, actions: *const c_void, attributes: *const c_void, argv: Strings, envp: Strings) -> c_int, fails ErrorNumber =
        |real| spawn_with_descriptor(pidfd, file, envp, |envp| real(pidfd, file, actions, attributes, argv, envp));
}

wrap_versions! {
    fn posix_spawn(pid: *mut pid_t, path: *const c_char, actions: *const c_void, attributes: *const c_void, argv: Strings, envp: Strings) -> c_int, fails ErrorNumber, since c_library::POSIX_SPAWN_VERSION =
        |real| spawn(pid, path, envp, |pid, envp| real(pid, path, actions, attributes, argv, envp));
    fn posix_spawnp(pid: *mut pid_t, file: *const c_char, actions: *const c_void, attributes: *const c_void, argv: Strings, envp: Strings) -> c_int, fails ErrorNumber, since c_library::POSIX_SPAWN_VERSION =
        |real| spawn(pid, file, envp, |pid, envp| real(pid, file, actions, attributes, argv, envp));
}

/// Counts the shell that libc starts by itself for `system` and `popen`.
pub fn launch_shell<T: Copy>(call: impl FnOnce() -> T, failed: impl FnOnce(T) -> bool) -> T {
    unpreload();
    // SAFETY: the name is a C string, and the environment is the process's own.
    unsafe { count(c"sh".as_ptr(), settings::current_environment(), call, failed) }
}

// The forms without an environment go on to the next `execve` or `execvpe`, as they do in libc, unless
// another library defines them.

/// Makes a call of such a library's. It is not counted, since it may come back through `execve`.
fn leave_to(call: impl FnOnce() -> c_int) -> c_int {
    unpreload();
    ending::unless_it_returns(call)
}

/// Where a call with a list of arguments goes. The list's length is unknown, so that must be a jump.
///
/// # Safety
/// libc must define the name.
unsafe fn listed(next: &Next, own: unsafe extern "C" fn()) -> usize {
    // SAFETY: libc and all objects before it stay loaded.
    unsafe {
        if !next.is_interposed() {
            return own as usize;
        }
        unpreload();
        ending::mark();
        next.address()
    }
}

/// # Safety
/// The arguments must be valid for `execve`.
unsafe extern "C" fn exec_with(path: *const c_char, argv: Strings, envp: Strings) -> c_int {
    type Exec = unsafe extern "C" fn(*const c_char, Strings, Strings) -> c_int;
    // SAFETY: the arguments are the program's, for a function of this prototype.
    unsafe { replace(path, envp, |envp| preload::next!(execve: Exec)(path, argv, envp)) }
}

/// # Safety
/// The arguments must be valid for `execvp`.
unsafe extern "C" fn exec_search(file: *const c_char, argv: Strings) -> c_int {
    type Exec = unsafe extern "C" fn(*const c_char, Strings, Strings) -> c_int;
    let envp = settings::current_environment();
    // SAFETY: the arguments are the program's, and `execvpe` has this prototype.
    unsafe { replace(file, envp, |envp| preload::next!(execvpe: Exec)(file, argv, envp)) }
}

/// # Safety
/// The arguments must be valid for `execv`.
unsafe extern "C" fn exec_path(path: *const c_char, argv: Strings) -> c_int {
    // SAFETY: the arguments are the program's, and the environment is the process's own.
    unsafe { exec_with(path, argv, settings::current_environment()) }
}

/// # Safety
/// The arguments must be valid for `execle`.
unsafe extern "C" fn exec_listed_environment(path: *const c_char, argv: Strings) -> c_int {
    // SAFETY: `execle` has the environment after the null that ends the arguments.
    unsafe { exec_with(path, argv, (*argv.add(strings::members(argv).count() + 1)).cast()) }
}

list_trampoline!(own_execl, exec_path);
list_trampoline!(own_execlp, exec_search);
list_trampoline!(own_execle, exec_listed_environment);

intercept! {
    fn execl, fails MinusOne = |_, next| listed(next, own_execl);
    fn execlp, fails MinusOne = |_, next| listed(next, own_execlp);
    fn execle, fails MinusOne = |_, next| listed(next, own_execle);
}
