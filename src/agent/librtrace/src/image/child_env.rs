//! The environment that a launched program gets.
//!
//! It is the one that the program asked for, with two exceptions. With `RTRACE_KEEP`, the variables
//! that load and set up the agent are put back if they were taken out. And a seccomp filter
//! outlives exec, and could kill a new agent that knows nothing of it, so a sandboxed process turns
//! that agent off.

use core::ffi::{CStr, c_char};
use core::ptr::null;

use ledger::layout::is_own_library;
use resource::env;
use syscalls::AT_START_ONLY;

use super::{scan_mode, settings};
use crate::base::buffer::Buffer;
use crate::base::lock::Lock;
use crate::base::once::Once;
use crate::base::strings::{self, Strings};
use crate::base::syscall_policy;

/// Whether the agent must stay out of new programs, which cannot know of the filter that they inherit.
fn is_sandboxed() -> bool {
    syscall_policy::is_sandboxed()
        || scan_mode::scrubs() && syscall_policy::forbidden() & AT_START_ONLY != 0
}

/// A rewritten environment lies on the stack, so its length is limited. The limit is higher where a
/// seccomp filter would otherwise kill the program.
const MAX_VARIABLES: usize = 512;
const MAX_SANDBOXED_VARIABLES: usize = 8192;
const PRELOAD: &[u8] = b"LD_PRELOAD=";

/// With `RTRACE_KEEP`: rtrace's part of `LD_PRELOAD`, and then its variables, each with a NUL.
#[unsafe(link_section = ".bss.tables")]
static KEPT: Once<Buffer<8192>> = Once::new(Buffer::new());
/// `LD_PRELOAD` without rtrace's libraries, once the process's own environment points to it.
#[unsafe(link_section = ".bss.tables")]
static SHELL_PRELOAD: Lock<Buffer<2048>> = Lock::new(Buffer::new());

pub fn after_fork() {
    if is_sandboxed() {
        SHELL_PRELOAD.after_fork();
    }
}

/// Copies what is to be kept, since programs overwrite their environment.
///
/// # Safety
/// `environment` must be valid, and this must be the start of the program.
pub unsafe fn keep(environment: Strings) {
    // SAFETY: the environment is valid, and nothing reads `KEPT` before the program has begun.
    let (kept, entries) = unsafe {
        (KEPT.get_mut(), strings::members(environment).map(|entry| strings::bytes(entry)))
    };
    // SAFETY: the environment is valid during this call.
    let preloads = unsafe { strings::preloads(environment) };
    for path in preloads.filter(|path| is_own_library(path)) {
        let separator = if kept.bytes().is_empty() { PRELOAD } else { b":" };
        kept.text(separator).text(path);
    }
    kept.text(b"\0");
    entries
        .filter(|entry| {
            entry.starts_with(b"RTRACE_") || scan_mode::scrubs() && is_pool_switch(entry)
        })
        .for_each(|entry| _ = kept.text(entry).text(b"\0"));
}

fn is_pool_switch(entry: &[u8]) -> bool {
    let name = entry.split(|&byte| byte == b'=').next();
    env::POOL_SWITCHES.iter().any(|switch| name == Some(switch.0.as_bytes()))
}

/// The whole entries of [`KEPT`].
fn kept() -> impl Iterator<Item = &'static CStr> {
    KEPT.get().bytes().split_inclusive(|&byte| byte == 0).map(strings::c_string)
}

/// Gives `call` the environment for a program that is asked to start with `environment`.
///
/// # Safety
/// `environment` must be valid, or null.
#[inline(always)]
pub unsafe fn with_environment<T>(environment: Strings, call: impl FnOnce(Strings) -> T) -> T {
    // SAFETY: the environment is valid during this call.
    unsafe {
        let is_intact = || {
            settings::passes_agent_on(environment)
                && strings::variable(environment, env::KEEP.as_bytes()).is_some()
        };
        let restores = !KEPT.get().bytes().is_empty() && !is_intact();
        let is_sandboxed = is_sandboxed();
        if is_sandboxed && strings::members(environment).count() >= MAX_VARIABLES - 1 {
            with_rewritten::<MAX_SANDBOXED_VARIABLES, T>(environment, is_sandboxed, call)
        } else if is_sandboxed || restores {
            with_rewritten::<MAX_VARIABLES, T>(environment, is_sandboxed, call)
        } else {
            call(environment)
        }
    }
}

/// Keeps the agent out of a program, such as the shell of `system`, if this process is sandboxed.
/// That is given the process's own environment, so rtrace's libraries are removed from the
/// process's `LD_PRELOAD` for good.
pub fn unpreload() {
    let Some(mut entry) = is_sandboxed().then(|| SHELL_PRELOAD.lock()).flatten() else { return };
    let environment = settings::current_environment();
    // SAFETY: the list is the process's own, and is written to as `putenv` would.
    unsafe {
        let is_preload = |member| strings::bytes(member).starts_with(PRELOAD);
        let Some(index) = strings::members(environment).position(is_preload) else { return };
        if !strings::preloads(environment).any(is_own_library) {
            return;
        }
        entry.clear().text(PRELOAD);
        let others = strings::preloads(environment).filter(|path| !is_own_library(path));
        others.for_each(|path| _ = entry.text(path).text(b":"));
        let whole = strings::c_string(entry.text(b"\0").bytes());
        if !whole.is_empty() {
            environment.add(index).cast_mut().write(whole.as_ptr());
        }
    }
}

/// # Safety
/// `environment` must be valid, or null.
#[inline(never)]
unsafe fn with_rewritten<const CAPACITY: usize, T>(
    environment: Strings,
    is_sandboxed: bool,
    call: impl FnOnce(Strings) -> T,
) -> T {
    let mut list = [null(); CAPACITY];
    let mut preload = Buffer::<2048>::new();
    // SAFETY: the environment is valid during this call.
    let fits = unsafe { rewrite(environment, is_sandboxed, &mut list, &mut preload) };
    call(if fits { list.as_ptr() } else { environment })
}

/// Fills `list` in, and tells whether it is complete and to be used.
///
/// # Safety
/// `environment` must be valid, or null.
#[inline(never)]
unsafe fn rewrite(
    environment: Strings,
    is_sandboxed: bool,
    list: &mut [*const c_char],
    preload: &mut Buffer<2048>,
) -> bool {
    // SAFETY: the environment is valid during this call.
    let (has_agent, mut entries) =
        unsafe { (settings::passes_agent_on(environment), strings::members(environment)) };
    // SAFETY: the environment is valid during this call.
    let value = |name: &[u8]| unsafe { strings::variable(environment, name) };
    // The last pointer stays null.
    let mut pointers = list.split_last_mut().into_iter().flat_map(|(_, pointers)| pointers);
    let mut put = |entry: *const c_char| pointers.next().map(|pointer| *pointer = entry).is_some();
    if is_sandboxed {
        return has_agent && put(c"RTRACE_OFF=1".as_ptr()) && entries.all(put);
    }
    let mut kept = kept();
    if let Some(ours) = kept.next().filter(|ours| !has_agent && !ours.is_empty()) {
        preload.text(ours.to_bytes());
        value(b"LD_PRELOAD").into_iter().for_each(|theirs| _ = preload.text(b":").text(theirs));
        let entry = strings::c_string(preload.text(b"\0").bytes());
        if entry.is_empty() || !put(entry.as_ptr()) {
            return false;
        }
    }
    let is_missing = |entry: &&CStr| {
        entry
            .to_bytes()
            .split(|&byte| byte == b'=')
            .next()
            .is_some_and(|name| !name.is_empty() && value(name).is_none())
    };
    let stays = |&entry: &*const c_char| {
        // SAFETY: each entry of a valid environment is a C string.
        has_agent || !unsafe { strings::bytes(entry) }.starts_with(PRELOAD)
    };
    kept.filter(is_missing).map(CStr::as_ptr).chain(entries.filter(stays)).all(put)
}
