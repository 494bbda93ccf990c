//! Starting other programs.
//!
//! The agent follows an exec by being preloaded again. These wrappers count the launches, so
//! that a program which comes up without the agent can be reported rather than overlooked.

use core::ffi::{c_char, c_int, c_void};
use core::ptr::null;

use preload::{Object, gather_arguments, wrap};

use super::settings::{self, Strings};
use crate::sys;

/// The most variables of an environment that can be extended on the stack.
const MOST_VARIABLES: usize = 512;

/// Counts a launch of `path`, and takes that back if `failed`. An exec that works never returns.
///
/// # Safety
/// `path` and `environment` must be valid, or null.
pub unsafe fn launch<T: Copy>(
    path: *const c_char,
    environment: Strings,
    call: impl FnOnce(Strings) -> T,
    failed: impl FnOnce(T) -> bool,
) -> T {
    let status = super::ledger().map(|ledger| &ledger.header.status);
    // SAFETY: the caller's.
    let untraced = u64::from(status.is_some() && !unsafe { will_count(environment) });
    if let Some(status) = status {
        status.launches.add(1);
        status.untraced_launches.add(untraced);
        // SAFETY: the caller's.
        status.last_launch.set(settings::base_name(unsafe { settings::bytes(path) }));
    }
    let result = if sys::is_sealed() {
        // SAFETY: the caller's.
        unsafe { with_agent_off(environment, call) }
    } else {
        call(environment)
    };
    if let Some(status) = status.filter(|_| failed(result)) {
        status.launches.add(1u64.wrapping_neg());
        status.untraced_launches.add(untraced.wrapping_neg());
    }
    result
}

/// Whether a new program can load the agent and make a ledger, after any change of user or root.
unsafe fn will_count(environment: Strings) -> bool {
    // SAFETY: the caller vouches for the environment.
    let asked = unsafe { settings::passes_agent_on(environment) };
    asked
        && Object::own().is_some_and(|agent| sys::may_access(agent.path(), libc::R_OK))
        && sys::may_access(settings::directory(), libc::W_OK)
}

/// A seccomp filter outlives exec, and the next agent would know nothing of it.
#[inline(never)]
unsafe fn with_agent_off<T>(environment: Strings, call: impl FnOnce(Strings) -> T) -> T {
    let mut extended = [null(); MOST_VARIABLES + 2];
    // SAFETY: the caller vouches for the environment.
    let mut members =
        [c"RTRACE_OFF=1".as_ptr()].into_iter().chain(unsafe { settings::members(environment) });
    extended
        .iter_mut()
        .take(MOST_VARIABLES + 1)
        .zip(&mut members)
        .for_each(|(to, from)| *to = from);
    // SAFETY: as above.
    let fits = members.next().is_none() && unsafe { settings::passes_agent_on(environment) };
    call(if fits { extended.as_ptr() } else { environment })
}

wrap! {
    fn execve(path: *const c_char, argv: Strings, envp: Strings) -> c_int =
        |real| launch(path, envp, |envp| real(path, argv, envp), |_| true);
    fn execvpe(file: *const c_char, argv: Strings, envp: Strings) -> c_int =
        |real| launch(file, envp, |envp| real(file, argv, envp), |_| true);
    fn execveat(dir: c_int, path: *const c_char, argv: Strings, envp: Strings, flags: c_int) -> c_int =
        |real| launch(path, envp, |envp| real(dir, path, argv, envp, flags), |_| true);
    fn fexecve(fd: c_int, argv: Strings, envp: Strings) -> c_int =
        |real| launch(null(), envp, |envp| real(fd, argv, envp), |_| true);
    fn execv(path: *const c_char, argv: Strings) -> c_int =
        |_| exec_path(path, argv);
    fn execvp(file: *const c_char, argv: Strings) -> c_int =
        |_| exec_search(file, argv);

    fn posix_spawn(pid: *mut c_void, path: *const c_char, actions: *const c_void, attributes: *const c_void, argv: Strings, envp: Strings) -> c_int =
        |real| launch(path, envp, |envp| real(pid, path, actions, attributes, argv, envp), |error| error != 0);
    fn posix_spawnp(pid: *mut c_void, file: *const c_char, actions: *const c_void, attributes: *const c_void, argv: Strings, envp: Strings) -> c_int =
        |real| launch(file, envp, |envp| real(pid, file, actions, attributes, argv, envp), |error| error != 0);
    fn system(command: *const c_char) -> c_int =
        |real| launch_shell(|| real(command), |status| status == -1);
}

/// Counts the shell that libc starts by itself for `system` and `popen`.
pub fn launch_shell<T: Copy>(call: impl FnOnce() -> T, failed: impl FnOnce(T) -> bool) -> T {
    // SAFETY: the name is a C string, and the environment is the process's own.
    unsafe { launch(c"sh".as_ptr(), settings::current_environment(), |_| call(), failed) }
}

// The forms without an environment go on to the next `execve` or `execvpe`, as they do in libc.

unsafe extern "C" fn exec_with(path: *const c_char, argv: Strings, envp: Strings) -> c_int {
    type Exec = unsafe extern "C" fn(*const c_char, Strings, Strings) -> c_int;
    // SAFETY: the arguments are the program's, for a function of this prototype.
    unsafe { launch(path, envp, |envp| preload::next!(execve: Exec)(path, argv, envp), |_| true) }
}

unsafe extern "C" fn exec_search(file: *const c_char, argv: Strings) -> c_int {
    type Exec = unsafe extern "C" fn(*const c_char, Strings, Strings) -> c_int;
    let envp = settings::current_environment();
    // SAFETY: as in `exec_with`.
    unsafe { launch(file, envp, |envp| preload::next!(execvpe: Exec)(file, argv, envp), |_| true) }
}

unsafe extern "C" fn exec_path(path: *const c_char, argv: Strings) -> c_int {
    // SAFETY: as in `exec_with`.
    unsafe { exec_with(path, argv, settings::current_environment()) }
}

unsafe extern "C" fn exec_listed_environment(path: *const c_char, argv: Strings) -> c_int {
    // SAFETY: `execle` has the environment after the null that ends the arguments.
    unsafe { exec_with(path, argv, (*argv.add(settings::members(argv).count() + 1)).cast()) }
}

gather_arguments!(execl, exec_path);
gather_arguments!(execlp, exec_search);
gather_arguments!(execle, exec_listed_environment);
