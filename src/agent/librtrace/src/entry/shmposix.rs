//! The `shmposix` module: POSIX shared memory objects, their descriptors, and all mappings.

use core::ffi::{c_char, c_int, c_uint, c_void};
use core::ops::Range;

use ledger::layout::LedgerMemory;
use preload::c_library::errno;
use preload::page;
use preload::{intercept, next, wrap};
use resource::{Arg, Function, Module, Resource};

use super::args::{hex, text};
use crate::base::{buffer, strings};
use crate::count::local::{in_allocator, local};
use crate::event::descriptors::opened_shared_memory;
use crate::event::{by_id, mappings, report};
use crate::image::types::{Event, function};
use crate::lifecycle;
use crate::store::live::descriptors::is_shared_memory;
use crate::store::{heaps, python};

fn counts() -> bool {
    lifecycle::counts(Module::ShmPosix)
}

/// The ledger, if this module counts.
fn counting() -> Option<&'static LedgerMemory> {
    lifecycle::counting(Module::ShmPosix)
}

/// The whole pages that the kernel maps or unmaps for these arguments.
fn pages(address: *mut c_void, length: usize) -> Range<u64> {
    address as u64..(address as u64).saturating_add(page::round_up(length) as u64)
}

fn mapped(
    address: *mut c_void,
    length: usize,
    protection: c_int,
    flags: c_int,
    fd: c_int,
    offset: i64,
) -> *mut c_void {
    let Some(ledger) = counting() else { return address };
    let args = [
        hex("prot", protection),
        hex("flags", flags),
        Arg::int("fd", fd.into()),
        Arg::hex("offset", offset as u64),
    ];
    let (resource, args) = match flags & libc::MAP_ANONYMOUS {
        0 if is_shared_memory(fd) => (Resource::MAPPING_SHM, &args[..]),
        0 => (Resource::MAPPING_FILE, &args[..]),
        _ => (Resource::MAPPING_ANON, &args[..2]),
    };
    if address == libc::MAP_FAILED {
        report::fail(resource, function!("mmap"), length as u64, errno());
    } else {
        mappings::map(
            ledger,
            resource,
            function!("mmap"),
            pages(address, length),
            length as u64,
            args,
        );
    }
    address
}

/// Reports the failure of a call on the mapping at `address`.
fn refused(function: Function, address: *mut c_void, length: usize) {
    let resource = mappings::resource_at(address as u64).unwrap_or(Resource::MAPPING_ANON);
    report::fail(resource, function, length as u64, errno());
}

/// An object's id: a hash of its name, in which leading slashes make no difference.
fn object_id(name: &[u8]) -> u64 {
    let slashes = name.iter().take_while(|&&byte| byte == b'/').count();
    buffer::hash(name.get(slashes..).unwrap_or_default())
}

/// Stands in for `mmap` or `mmap64`. A library after the agent may define either by the other.
///
/// # Safety
/// The arguments must be valid for `mmap`.
unsafe extern "C" fn counted_mmap<const IS_64: bool, const IS_ALLOCATORS: bool>(
    hint: *mut c_void,
    length: usize,
    protection: c_int,
    flags: c_int,
    fd: c_int,
    offset: i64,
) -> *mut c_void {
    type Mmap = unsafe extern "C" fn(*mut c_void, usize, c_int, c_int, c_int, i64) -> *mut c_void;
    // SAFETY: this is the function's prototype, and the arguments are the program's.
    let address = unsafe {
        let real = if IS_64 { next!(mmap64: Mmap) } else { next!(mmap: Mmap) };
        real(hint, length, protection, flags, fd, offset)
    };
    let report = || mapped(address, length, protection, flags, fd, offset);
    if IS_ALLOCATORS { in_allocator(report) } else { report() }
}

fn mmap_for<const IS_64: bool>(caller: usize) -> usize {
    // SAFETY: the wrapper gives the return address of its own call.
    if unsafe { crate::linked::later::is_new_mapper(caller) } {
        lifecycle::flag(resource::Gap::AllocatorUnsupported);
    }
    match !local().in_allocator.is_set() && heaps::is_allocators_code(caller) {
        true => counted_mmap::<IS_64, true> as *const () as usize,
        false => counted_mmap::<IS_64, false> as *const () as usize,
    }
}

intercept! {
    fn mmap, fails MinusOne = |call, _| mmap_for::<false>(call.return_address);
    fn mmap64, fails MinusOne = |call, _| mmap_for::<true>(call.return_address);
}

wrap! {
    fn munmap(address: *mut c_void, length: usize) -> c_int = |real| {
        let arrival = mappings::next_arrival();
        let result = python::memory::unmapping(address.addr(), length, || real(address, length));
        match counting() {
            Some(ledger) if result == 0 => mappings::unmap(ledger, function!("munmap"), pages(address, length), arrival),
            Some(_) => refused(function!("munmap"), address, length),
            None => {}
        }
        if result == 0 {
            super::shmsysv::unmapped(pages(address, length));
        }
        result
    };

    fn mremap(old: *mut c_void, old_length: usize, length: usize, flags: c_int, target: *mut c_void) -> *mut c_void, fails MinusOne = |real| {
        let (function, arrival) = (function!("mremap"), mappings::next_arrival());
        let before = counting().map(|ledger| (ledger, mappings::resource_at(old as u64)));
        let new = python::memory::unmapping(old.addr(), old_length, || real(old, old_length, length, flags, target));
        match before {
            None => {}
            Some(_) if new == libc::MAP_FAILED => refused(function, old, length),
            Some((ledger, resource)) => {
                if flags & libc::MREMAP_DONTUNMAP == 0 {
                    mappings::unmap(ledger, function, pages(old, old_length), arrival);
                }
                // A mapping that was made unseen stays so, but may still have replaced one.
                match resource {
                    Some(resource) => mappings::map(ledger, resource, function, pages(new, length), length as u64, &[hex("flags", flags)]),
                    None => mappings::unmap(ledger, function, pages(new, length), u64::MAX),
                }
            }
        }
        new
    };

    fn shm_open(name: *const c_char, flags: c_int, mode: c_uint) -> c_int = |real| {
        let (function, fd) = (function!("shm_open"), real(name, flags, mode));
        let creates = flags & libc::O_CREAT != 0 && counts();
        if fd < 0 {
            if counts() {
                report::fail(if creates { Resource::SHM_OBJECT } else { Resource::SHM_FD }, function, 0, errno());
            }
            opened_shared_memory(function, fd, &[]);
            return fd;
        }
        let args = [text("name", name), hex("oflag", flags), hex("mode", mode), Arg::text("type", b"shm")];
        let event = Event { resource: Resource::SHM_OBJECT, function, id: object_id(strings::bytes(name)), size: 0 };
        if creates && (flags & libc::O_EXCL != 0 || by_id::find(event.resource, event.id).is_none()) {
            by_id::acquire(event, 0, &args[..3]);
        }
        opened_shared_memory(function, fd, &args);
        fd
    };

    fn shm_unlink(name: *const c_char) -> c_int = |real| {
        let (function, result) = (function!("shm_unlink"), real(name));
        match counts() {
            true if result == 0 => {
                let id = object_id(strings::bytes(name));
                by_id::release(Resource::SHM_OBJECT, function, id, &[text("name", name)]);
            }
            true => report::fail(Resource::SHM_OBJECT, function, 0, errno()),
            false => {}
        }
        result
    };
}
