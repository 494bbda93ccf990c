//! The events of inotify watches.
//!
//! The kernel drops a watch when its file goes. It tells the program so by an event, which the agent
//! sees if the program reads it through libc. For other programs the kernel's list is checked
//! where that is safe.

use core::ffi::c_int;

use preload::c_library::{self, errno};
use resource::{Arg, Function, Module, Resource};

use super::report;
use crate::base::buffer::Buffer;
use crate::base::strings::c_string;
use crate::base::sys::{Fd, SignalsBlocked};
use crate::image::types::{Event, Site, function};
use crate::lifecycle;
use crate::store::live::watches::{self, Instance, may_have};

fn counts() -> bool {
    lifecycle::counts(Module::File) && !lifecycle::in_vfork_child()
}

fn release(function: Function) -> impl FnMut(u64, Site) {
    move |id, site| {
        report::release(Event { resource: Resource::WATCH, function, id, size: 0 }, site, &[])
    }
}

/// The instance of a descriptor, if it has one that counts.
fn instance(fd: c_int) -> Option<Instance> {
    (may_have(fd) && counts()).then(|| Instance::of(fd))?
}

/// Notes a new instance, whose descriptor may be copied before it has a watch.
pub fn created(fd: c_int) {
    if counts() {
        Instance::of_or_new(fd);
    }
}

pub fn duplicated(old: c_int, new: c_int) {
    instance(old).and_then(|instance| instance.hold_by(new));
}

/// Reports the watches that end with a descriptor.
#[inline(always)]
pub fn closing(function: Function, fd: c_int) {
    #[cold]
    #[inline(never)]
    fn close(function: Function, fd: c_int) {
        if counts() {
            watches::close(fd, &mut release(function));
        }
    }
    if may_have(fd) {
        close(function, fd);
    }
}

/// Reports the outcome of `inotify_add_watch`, which gives the same number for the same file.
pub fn added<'a>(fd: c_int, watch: c_int, args: impl FnOnce() -> [Arg<'a>; 2]) {
    let function = function!("inotify_add_watch");
    if !counts() {
        return;
    } else if watch < 0 {
        return report::fail(Resource::WATCH, function, 0, errno());
    }
    let Some(instance) = Instance::of_or_new(fd) else { return };
    let Some(is_check_due) = instance.add(watch) else { return };
    let id = instance.id(watch);
    let site =
        report::acquire(Event { resource: Resource::WATCH, function, id, size: 0 }, 0, &args());
    if !instance.reported(watch, site) {
        release(function)(id, site);
    }
    // The check holds a descriptor, whose number another thread could expect or `dup2` over.
    if is_check_due && c_library::is_single_threaded() {
        check(instance, fd);
    }
}

pub fn removed(fd: c_int, watch: c_int) {
    instance(fd)
        .inspect(|instance| instance.remove(watch, &mut release(function!("inotify_rm_watch"))));
}

/// Reports the watches whose end is among the events that were read from a descriptor.
#[inline(never)]
pub fn read(fd: c_int, mut events: &[u8]) {
    let Some(instance) = instance(fd) else { return };
    // A `struct inotify_event` is a watch, a mask, a cookie and the length of the name that follows.
    while let Some((head, rest)) = events.split_first_chunk::<16>() {
        let (&[watch, mask, _, length], _) = head.as_chunks::<4>() else { return };
        if u32::from_ne_bytes(mask) & libc::IN_IGNORED != 0 {
            instance.remove(c_int::from_ne_bytes(watch), &mut release(function!("read")));
        }
        events = rest.get(u32::from_ne_bytes(length) as usize..).unwrap_or_default();
    }
}

fn check(instance: Instance, fd: c_int) {
    let _blocked = SignalsBlocked::new();
    instance.check(|visit| list(fd, visit), &mut release(Function::UNKNOWN));
}

/// Reports every watch that the kernel has dropped.
pub fn check_all() {
    let next = |&fd: &c_int| watches::next_descriptor(fd.checked_add(1)?);
    for fd in core::iter::successors(watches::next_descriptor(0), next) {
        instance(fd).inspect(|&instance| check(instance, fd));
    }
}

/// Visits the watches in a descriptor's `fdinfo`, which has a line for each.
#[inline(never)]
fn list(fd: c_int, visit: &mut dyn FnMut(c_int)) -> Option<()> {
    const PREFIX: &[u8] = b"\ninotify wd:";
    let mut path = Buffer::<40>::new();
    path.text(b"/proc/thread-self/fdinfo/").number::<10>(fd as u32).text(b"\0");
    let (file, mut buffer) = (Fd::path(c_string(path.bytes()), 0).ok()?, [0; 512]);
    // How much of the prefix has been seen, and the number after it so far.
    let (mut matched, mut watch) = (0, 0u32);
    loop {
        let bytes = file.read(&mut buffer).ok()?;
        if bytes.is_empty() {
            return Some(());
        }
        for &byte in bytes {
            match (PREFIX.get(matched), char::from(byte).to_digit(16)) {
                (Some(&expected), _) if byte == expected => (matched, watch) = (matched + 1, 0),
                (Some(_), _) => matched = usize::from(byte == b'\n'),
                (None, Some(digit)) => watch = watch << 4 | digit,
                (None, None) => {
                    visit(watch as c_int);
                    matched = 0;
                }
            }
        }
    }
}
