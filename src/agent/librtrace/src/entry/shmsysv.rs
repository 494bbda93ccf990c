//! The `shmsysv` module: System V segments and their attachments.
//!
//! A segment counts in the process that created it, until the kernel destroys it: once it is
//! both removed and detached everywhere. The agent asks after each of its own calls that could
//! do that, and lists the rest in the ledger for readers to ask about.

use core::ffi::{c_int, c_void};
use core::ops::Range;

use ledger::layout::{LedgerMemory, SEGMENTS};
use preload::c_library::errno;
use preload::wrap;
use resource::{Arg, Function, Module, Resource};

use super::args::hex;
use crate::base::sys;
use crate::count::shared;
use crate::event::{by_id, report};
use crate::image::current;
use crate::image::types::{Event, function};
use crate::lifecycle::counting;
use crate::store::live::segments;

/// Reports a segment if this call created it.
fn report_if_created(ledger: &LedgerMemory, id: c_int, key: c_int, size: usize, flags: c_int) {
    let is_ours =
        || sys::segment_status(id).is_ok_and(|status| Ok(status.shm_cpid as u64) == sys::pid());
    let is_new = key == libc::IPC_PRIVATE
        || (flags & libc::IPC_CREAT != 0
            && (flags & libc::IPC_EXCL != 0
                || (by_id::find(Resource::SEGMENT, id as u64).is_none() && is_ours())));
    if !is_new {
        return;
    }
    // A segment that another process destroyed may have had this id, or be taking up room.
    let is_full = segments::listed(ledger).count() == SEGMENTS;
    for old in segments::listed(ledger) {
        if old == id as u64 || is_full {
            release_if_gone(ledger, function!("shmget"), old as c_int, old == id as u64);
        }
    }
    if segments::add(ledger, id as u64, size as u64).is_none() {
        current::miss();
    }
    let event = Event {
        resource: Resource::SEGMENT,
        function: function!("shmget"),
        id: id as u64,
        size: size as u64,
    };
    by_id::acquire(event, 0, &[hex("key", key), hex("flags", flags)]);
}

/// Reports the end of a segment that this process created, if the segment is `known` to be gone or
/// the kernel says so.
fn release_if_gone(ledger: &LedgerMemory, function: Function, id: c_int, known: bool) {
    let is_gone = || matches!(sys::segment_status(id), Err(libc::EINVAL | libc::EIDRM));
    if by_id::find(Resource::SEGMENT, id as u64).is_some() && (known || is_gone()) {
        segments::remove(ledger, id as u64);
        by_id::release(Resource::SEGMENT, function, id as u64, &[]);
    }
}

/// `munmap` detaches too. Only a call that begins with an attachment, and takes all of it, is seen.
pub fn unmapped(pages: Range<u64>) {
    if shared::live(Resource::ATTACHMENT).count != 0
        && let Some(ledger) = counting(Module::ShmSysv)
        && let Some(attachment) = by_id::find(Resource::ATTACHMENT, pages.start)
        && attachment.size <= pages.end - pages.start
    {
        by_id::release(Resource::ATTACHMENT, function!("munmap"), pages.start, &[]);
        release_if_gone(ledger, function!("munmap"), attachment.note as c_int, false);
    }
}

wrap! {
    fn shmget(key: c_int, size: usize, flags: c_int) -> c_int = |real| {
        let id = real(key, size, flags);
        match counting(Module::ShmSysv) {
            Some(ledger) if id >= 0 => report_if_created(ledger, id, key, size, flags),
            Some(_) => report::fail(Resource::SEGMENT, function!("shmget"), size as u64, errno()),
            None => {}
        }
        id
    };

    fn shmctl(id: c_int, command: c_int, status: *mut c_void) -> c_int = |real| {
        let result = real(id, command, status);
        match counting(Module::ShmSysv).filter(|_| command == libc::IPC_RMID) {
            Some(ledger) if result == 0 => release_if_gone(ledger, function!("shmctl"), id, false),
            Some(_) => report::fail(Resource::SEGMENT, function!("shmctl"), 0, errno()),
            None => {}
        }
        result
    };

    fn shmat(id: c_int, hint: *const c_void, flags: c_int) -> *mut c_void, fails MinusOne = |real| {
        let (function, address) = (function!("shmat"), real(id, hint, flags));
        match counting(Module::ShmSysv) {
            Some(_) if address as isize == -1 => report::fail(Resource::ATTACHMENT, function, 0, errno()),
            Some(_) => {
                let (size, creator) = sys::segment_status(id).map_or((0, 0), |status| (status.shm_segsz, status.shm_cpid));
                let event = Event { resource: Resource::ATTACHMENT, function, id: address as u64, size: size as u64 };
                by_id::acquire(event, id as u32, &[hex("shmid", id), Arg::int("cpid", creator.into())]);
            }
            None => {}
        }
        address
    };

    // Detaching what is attached cannot fail, so that is reported first.
    fn shmdt(address: *const c_void) -> c_int = |real| {
        let function = function!("shmdt");
        let Some(ledger) = counting(Module::ShmSysv) else { return real(address) };
        let attachment = by_id::release(Resource::ATTACHMENT, function, address as u64, &[]);
        let result = real(address);
        match attachment {
            _ if result != 0 => report::fail(Resource::ATTACHMENT, function, 0, errno()),
            Some(attachment) => release_if_gone(ledger, function, attachment.note as c_int, false),
            None => {}
        }
        result
    };
}
