//! Sockets, their addresses, and the descriptors that arrive over them.

use core::ffi::{c_int, c_uint, c_void};

use libc::{msghdr, socklen_t};
use preload::c_library::errno;
use preload::wrap;
use resource::{Arg, Function};

use super::args::hex;
use super::descriptors::{descriptor_openers, opened_two};
use crate::base::buffer::Buffer;
use crate::event::descriptors::{describe, opened, succeeded};
use crate::event::report;
use crate::image::types::function;
use crate::lifecycle;

const SOCKET: Arg<'_> = Arg::text("type", b"socket");
/// A control message that holds a descriptor of the sender, since Linux 6.5.
const SCM_PIDFD: c_int = 4;

descriptor_openers! {
    fn socket(domain: c_int, kind: c_int, protocol: c_int) =
        "socket", "socket", hex("domain", domain), hex("flags", kind), hex("protocol", protocol);
}

/// A socket address as text, such as `10.0.0.1:80`.
fn address_text(address: &[u8]) -> Buffer<112> {
    let mut text = Buffer::new();
    let Some((&family, rest)) = address.split_first_chunk() else { return text };
    let number = |high, low| u32::from(u16::from_be_bytes([high, low]));
    match (c_int::from(u16::from_ne_bytes(family)), rest) {
        (libc::AF_UNIX, [0, name @ ..]) => text.text(b"@").text(name),
        (libc::AF_UNIX, path) => text.extend(path.iter().copied().take_while(|&byte| byte != 0)),
        (libc::AF_INET, &[high, low, a, b, c, d, ..]) => {
            for (part, separator) in [a, b, c, d].into_iter().zip(*b"...:") {
                text.number::<10>(part.into()).extend([separator]);
            }
            text.number::<10>(number(high, low))
        }
        (libc::AF_INET6, &[high, low, _, _, _, _, ref ip @ ..]) => {
            for (&[first, second], before) in ip.as_chunks().0.iter().zip(*b"[:::::::") {
                text.extend([before]).number::<16>(number(first, second));
            }
            text.text(b"]:").number::<10>(number(high, low))
        }
        (libc::AF_NETLINK, &[_, _, a, b, c, d, ..]) => {
            text.text(b"netlink:").number::<10>(u32::from_ne_bytes([a, b, c, d]))
        }
        (libc::AF_PACKET, &[high, low, a, b, c, d, ..]) => text
            .text(b"packet:")
            .number::<16>(number(high, low))
            .text(b":")
            .number::<10>(u32::from_ne_bytes([a, b, c, d])),
        (family, _) => text.text(b"family:").number::<10>(family as u32),
    };
    text
}

/// Gives `emit` an address as an argument, or none if it is unknown or nothing would keep it.
///
/// # Safety
/// `address` must be null or have `length` bytes.
#[inline(never)]
unsafe fn with_address(
    name: &str,
    address: *const u8,
    length: socklen_t,
    emit: &dyn Fn(Option<Arg<'_>>),
) {
    if address.is_null() || !report::wants_arguments() {
        return emit(None);
    }
    // SAFETY: an address that is not null has `length` bytes.
    let text = address_text(unsafe { core::slice::from_raw_parts(address, length as usize) });
    emit(Some(Arg::text(name, text.bytes())).filter(|_| !text.bytes().is_empty()));
}

/// # Safety
/// The arguments must be those of the `accept` that `call` makes.
#[inline(always)]
unsafe fn accept_with(
    function: Function,
    listener: c_int,
    peer: *mut u8,
    length: *mut socklen_t,
    call: impl FnOnce() -> c_int,
) -> c_int {
    // SAFETY: with an address, `accept` needs a length, which it reads first and then writes.
    let length_now = || if peer.is_null() || length.is_null() { 0 } else { unsafe { *length } };
    let room = length_now();
    let fd = call();
    if succeeded(function, fd >= 0) {
        let listener = Arg::int("sockfd", listener.into());
        let emit = |peer: Option<Arg<'_>>| match peer {
            Some(peer) => opened(function, fd, &[peer, listener, SOCKET]),
            None => opened(function, fd, &[listener, SOCKET]),
        };
        // SAFETY: the kernel wrote as much of the address as there was room for.
        unsafe { with_address("peer", peer, length_now().min(room), &emit) };
    }
    fd
}

/// # Safety
/// The kernel must have just read the address.
unsafe fn addressed(
    function: Function,
    name: &str,
    fd: c_int,
    address: *const u8,
    length: socklen_t,
) {
    // SAFETY: the kernel has just read `length` bytes there.
    unsafe {
        with_address(name, address, length, &|address| describe(function, fd, address.as_slice()))
    };
}

/// # Safety
/// The kernel must have just filled the message in.
unsafe fn received(function: Function, message: *const msghdr) {
    // SAFETY: the control messages are walked as cmsg(3) says.
    unsafe {
        let mut control = libc::CMSG_FIRSTHDR(message);
        while let Some(header) = control.as_ref() {
            let has_descriptors = matches!(header.cmsg_type, libc::SCM_RIGHTS | SCM_PIDFD);
            if header.cmsg_level == libc::SOL_SOCKET
                && has_descriptors
                && !lifecycle::in_vfork_child()
            {
                let count =
                    header.cmsg_len.saturating_sub(size_of::<libc::cmsghdr>()) / size_of::<c_int>();
                let fds = (0..count).map(|index| {
                    libc::CMSG_DATA(header).cast::<c_int>().add(index).read_unaligned()
                });
                fds.filter(|&fd| fd >= 0)
                    .for_each(|fd| opened(function, fd, &[Arg::text("type", b"received")]));
            }
            control = libc::CMSG_NXTHDR(message, header);
        }
    }
}

wrap! {
    fn socketpair(domain: c_int, kind: c_int, protocol: c_int, ends: *mut c_int) -> c_int = |real| {
        let args = [hex("domain", domain), hex("flags", kind), hex("protocol", protocol), SOCKET];
        opened_two(function!("socketpair"), real(domain, kind, protocol, ends), [ends, ends.wrapping_add(1)], &args)
    };
    fn accept(fd: c_int, peer: *mut u8, length: *mut socklen_t) -> c_int =
        |real| accept_with(function!("accept"), fd, peer, length, || real(fd, peer, length));
    fn accept4(fd: c_int, peer: *mut u8, length: *mut socklen_t, flags: c_int) -> c_int =
        |real| accept_with(function!("accept4"), fd, peer, length, || real(fd, peer, length, flags));

    fn bind(fd: c_int, address: *const u8, length: socklen_t) -> c_int = |real| {
        let result = real(fd, address, length);
        if result == 0 {
            addressed(function!("bind"), "address", fd, address, length);
        }
        result
    };
    fn connect(fd: c_int, address: *const u8, length: socklen_t) -> c_int = |real| {
        let result = real(fd, address, length);
        // A socket that is left open after a refusal is a common leak.
        if result == 0 || matches!(errno(), libc::EINPROGRESS | libc::ECONNREFUSED | libc::ENOENT) {
            addressed(function!("connect"), "peer", fd, address, length);
        }
        result
    };

    fn recvmsg(fd: c_int, message: *mut msghdr, flags: c_int) -> isize = |real| {
        let result = real(fd, message, flags);
        if result >= 0 {
            received(function!("recvmsg"), message);
        }
        result
    };
    fn recvmmsg(fd: c_int, messages: *mut libc::mmsghdr, count: c_uint, flags: c_int, timeout: *mut c_void) -> c_int = |real| {
        let result = real(fd, messages, count, flags, timeout);
        for index in 0..result {
            received(function!("recvmmsg"), &raw const (*messages.offset(index as isize)).msg_hdr);
        }
        result
    };
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn addresses_read_as_people_write_them() {
        let mut six = [0; 28];
        (six[0], six[3], six[8], six[9], six[23]) = (10, 80, 0xfe, 0x80, 1);
        let cases: [(&[u8], &str); 5] = [
            (&[2, 0, 0x1f, 0x90, 127, 0, 0, 10, 0], "127.0.0.10:8080"),
            (&six, "[fe80:0:0:0:0:0:0:1]:80"),
            (b"\x01\0/run/app\0junk", "/run/app"),
            (b"\x01\0\0bus", "@bus"),
            (&[2], ""),
        ];
        for (address, expected) in cases {
            assert_eq!(address_text(address).bytes(), expected.as_bytes());
        }
    }
}
