//! The events of descriptors.

use core::ffi::c_int;
use core::sync::atomic::Ordering::Relaxed;

use preload::c_library::errno;
use resource::{Arg, Function, Module, Resource};

use super::{report, watches};
use crate::base::sys;
use crate::image::current;
use crate::image::types::{Event, Site};
use crate::lifecycle;
use crate::store::live::descriptors::{HALVES, LIVE, find, find_or_add, is_shared_memory, limit};

#[inline]
fn report_release(function: Function, fd: c_int, word: u64) {
    for (resource, shift) in HALVES.into_iter().filter(|(_, shift)| word >> shift & LIVE != 0) {
        let site = Site((word >> shift & !LIVE) as u32);
        report::release(Event { resource, function, id: fd as u64, size: 0 }, site, &[]);
    }
}

/// Counts a failure, and tells whether the call worked and the caller's descriptors count.
#[inline]
pub fn succeeded(function: Function, worked: bool) -> bool {
    if !worked {
        failed(Resource::FD, function);
    }
    worked && !lifecycle::in_vfork_child()
}

/// Counts a failed call of this module's.
#[cold]
pub fn failed(resource: Resource, function: Function) {
    if lifecycle::counts(Module::File) && !lifecycle::in_vfork_child() {
        report::fail(resource, function, 0, errno());
    }
}

/// Reports a new descriptor.
#[inline(never)]
pub fn opened(function: Function, fd: c_int, args: &[Arg<'_>]) {
    track(function, fd, false, args);
}

/// Reports a new descriptor of a POSIX shared memory object.
pub fn opened_shared_memory(function: Function, fd: c_int, args: &[Arg<'_>]) {
    if succeeded(function, fd >= 0) {
        track(function, fd, true, args);
    }
}

/// Reports the outcome of a call that copies `old`.
pub fn duplicated(function: Function, old: c_int, new: c_int) -> c_int {
    if succeeded(function, new >= 0) && new != old {
        let args = [Arg::int("oldfd", old.into()), Arg::text("type", b"duplicate")];
        track(function, new, is_shared_memory(old), &args);
        watches::duplicated(old, new);
    }
    new
}

#[inline(always)]
fn track(function: Function, fd: c_int, shared_memory: bool, args: &[Arg<'_>]) {
    let wanted =
        [lifecycle::counts(Module::File), shared_memory && lifecycle::counts(Module::ShmPosix)];
    // A live number was replaced by `dup2`, or closed by a call that passed no wrapper.
    closing(function, fd);
    if wanted == [false; 2] {
        return;
    }
    let Some(entry) = find_or_add(fd) else { return current::miss() };
    let mut word = 0;
    for ((resource, shift), _) in HALVES.into_iter().zip(wanted).filter(|&(_, wanted)| wanted) {
        let event = Event { resource, function, id: fd as u64, size: 0 };
        let site =
            report::acquire_noting(event, 0, args, || entry.store(word | LIVE << shift, Relaxed));
        word |= (LIVE | u64::from(site.0)) << shift;
    }
    entry.store(word, Relaxed);
}

/// Reports that a descriptor is about to be closed. Another thread can get the number as soon as
/// `close` has run, so the report comes first. Linux releases the number even if `close` fails.
#[inline(never)]
pub fn closing(function: Function, fd: c_int) {
    watches::closing(function, fd);
    if let Some(entry) = find(fd).filter(|entry| entry.load(Relaxed) != 0)
        && lifecycle::ledger().is_some()
        && !lifecycle::in_vfork_child()
    {
        report_release(function, fd, entry.swap(0, Relaxed));
    }
}

/// Reports the descriptors from `first` to `last` that a call has just closed.
pub fn closed_range(function: Function, first: u32, last: u32) {
    if lifecycle::ledger().is_none() || lifecycle::in_vfork_child() {
        return;
    }
    let end = limit().min(last as usize + 1);
    for fd in (first as usize..end).map(|fd| fd as c_int) {
        let Some(entry) = find(fd) else { continue };
        let word = entry.load(Relaxed);
        // It may be open again in another thread, or only have been marked close-on-exec.
        if word != 0
            && !sys::is_open(fd)
            && entry.compare_exchange(word, 0, Relaxed, Relaxed).is_ok()
        {
            watches::closing(function, fd);
            report_release(function, fd, word);
        }
    }
}

/// Reports more about a live descriptor.
pub fn describe(function: Function, fd: c_int, args: &[Arg<'_>]) {
    let word = find(fd).map_or(0, |entry| entry.load(Relaxed));
    if word & LIVE != 0 && !lifecycle::in_vfork_child() {
        let event = Event { resource: Resource::FD, function, id: fd as u64, size: 0 };
        report::describe(event, Site((word & !LIVE) as u32), args);
    }
}
