//! The events of child processes.

use core::ffi::c_int;

use libc::pid_t;
use preload::c_library::errno;
use resource::{Arg, Function, Module, Resource};

use super::report;
use crate::base::sys;
use crate::count::shared;
use crate::image::types::{Event, Site, function};
use crate::lifecycle;
use crate::store::live::children::{self, Moment};

/// Whether the caller's children count. Those of a vfork child are not its parent's.
pub fn counts() -> bool {
    lifecycle::counts(Module::Child) && !lifecycle::in_vfork_child()
}

fn event(function: Function, pid: pid_t) -> Event {
    Event { resource: Resource::CHILD, function, id: pid as u64, size: 0 }
}

fn release(function: Function, pid: pid_t, site: Site) {
    report::release(event(function, pid), site, &[]);
}

/// Reports a child that a call started, which `began` then.
#[inline(never)]
pub fn started(function: Function, pid: pid_t, began: Moment, args: &[Arg<'_>]) {
    if pid <= 0 || !counts() {
        return;
    }
    let site = report::acquire(event(function, pid), 0, args);
    if let Some((site, function)) = children::add(pid, site, began) {
        release(function, pid, site);
    }
    // The kernel will reap it, with no word to anyone.
    if sys::ignores_children() {
        all_reaped(function!("sigaction"), Moment::now());
    }
}

#[cold]
pub fn failed(function: Function, error: c_int) {
    if counts() {
        report::fail(Resource::CHILD, function, 0, error);
    }
}

/// Reports the outcome of a call that returns as `fork` does.
#[inline(always)]
pub fn forked(function: Function, began: Moment, pid: pid_t) -> pid_t {
    match pid {
        1.. => started(function, pid, began, &[]),
        0 => {}
        _ => failed(function, errno()),
    }
    pid
}

#[inline(never)]
pub fn reaped(function: Function, pid: pid_t) {
    if counts() {
        children::remove(pid, function).inspect(|&site| release(function, pid, site));
    }
}

/// Reports that none of the children that there were at `moment` needs reaping.
#[inline(never)]
pub fn all_reaped(function: Function, moment: Moment) {
    if shared::live(Resource::CHILD).count != 0 && counts() {
        children::remove_all(moment, &mut |pid, site| release(function, pid, site));
    }
}
