//! Staying inside a seccomp filter that the program installs.
//!
//! A filter lists the program's own system calls, and may kill it for one of the agent's.
//! So the agent runs each new filter on its own calls, and makes no more if any is fatal.

use core::ffi::{c_int, c_long};

use libc::{sock_filter, sock_fprog};
use preload::x86_64::Call;
use preload::{Next, intercept, next, wrap};
use resource::Gap;

use crate::{arch, sys};

/// The kernel's limit on a filter's instructions.
const MOST_INSTRUCTIONS: usize = 4096;

/// Makes a call that installs `filter`, or strict mode for `None`.
///
/// # Safety
/// If `call` does not fail, the filter must be valid, as the kernel then found it.
unsafe fn install(filter: Option<*const sock_fprog>, call: impl FnOnce() -> c_long) -> c_long {
    super::ledger();
    sys::seal();
    let result = call();
    let is_harmless = |filter: *const sock_fprog| {
        // SAFETY: the caller's.
        let code = unsafe { core::slice::from_raw_parts((*filter).filter, (*filter).len.into()) };
        !sys::NUMBERS.iter().any(|&number| may_be_fatal(code, number as u32))
    };
    if result < 0 || filter.is_some_and(is_harmless) {
        sys::unseal();
    } else {
        super::flag(Gap::Sandboxed);
    }
    result
}

/// Whether the filter can do worse than refuse the call, for any arguments.
///
/// Jumps only go forward, so one pass follows every path. The accumulator is known only
/// while it holds the call's number or the architecture.
#[inline(never)]
fn may_be_fatal(code: &[sock_filter], number: u32) -> bool {
    const NUMBER: usize = 0;
    const ARCH: usize = 1;
    const OTHER: usize = 2;
    let mut reached = [[0u8; MOST_INSTRUCTIONS / 8]; 3];
    reached[OTHER][0] = 1;
    for (at, instruction) in code.iter().enumerate().take(MOST_INSTRUCTIONS) {
        for (held, value) in [(NUMBER, Some(number)), (ARCH, Some(arch::AUDIT_ARCH)), (OTHER, None)]
        {
            if reached[held % 3][at % MOST_INSTRUCTIONS / 8] >> (at % 8) & 1 == 0 {
                continue;
            }
            let mut go = |skip: u32, held: usize| {
                let to = (at + 1 + skip as usize) % MOST_INSTRUCTIONS;
                reached[held % 3][to / 8] |= 1 << (to % 8);
            };
            let (code, k) = (u32::from(instruction.code), instruction.k);
            match code & 7 {
                libc::BPF_RET => {
                    let action = k & libc::SECCOMP_RET_ACTION_FULL;
                    let mild =
                        [libc::SECCOMP_RET_ALLOW, libc::SECCOMP_RET_LOG, libc::SECCOMP_RET_ERRNO];
                    if code != libc::BPF_RET | libc::BPF_K || !mild.contains(&action) {
                        return true;
                    }
                }
                libc::BPF_JMP if code == libc::BPF_JMP | libc::BPF_JA => go(k, held),
                libc::BPF_JMP => {
                    let taken = value.and_then(|value| match code & !7 {
                        libc::BPF_JEQ => Some(value == k),
                        libc::BPF_JGT => Some(value > k),
                        libc::BPF_JGE => Some(value >= k),
                        libc::BPF_JSET => Some(value & k != 0),
                        _ => None,
                    });
                    for (branch, skip) in [(true, instruction.jt), (false, instruction.jf)] {
                        if taken != Some(!branch) {
                            go(skip.into(), held);
                        }
                    }
                }
                _ if code == libc::BPF_LD | libc::BPF_W | libc::BPF_ABS && k == 0 => go(0, NUMBER),
                _ if code == libc::BPF_LD | libc::BPF_W | libc::BPF_ABS && k == 4 => go(0, ARCH),
                _ => go(0, OTHER),
            }
        }
    }
    false
}

wrap! {
    fn prctl(option: c_int, mode: usize, filter: usize, fourth: usize, fifth: usize) -> c_int = |_| {
        let real = next!(prctl: unsafe extern "C" fn(c_int, ...) -> c_int);
        let call = || real(option, mode, filter, fourth, fifth);
        if option != libc::PR_SET_SECCOMP {
            return call();
        }
        let filter = (mode as u32 == libc::SECCOMP_MODE_FILTER).then_some(filter as *const _);
        install(filter, || call().into()) as c_int
    };
}

static SYSCALL: Next = Next::new("syscall");

extern "C" fn before_syscall(&Call { arguments: [number, operation, ..], .. }: &Call) -> usize {
    let installs = match number as c_int as c_long {
        libc::SYS_seccomp => operation as u32 <= libc::SECCOMP_SET_MODE_FILTER,
        libc::SYS_prctl => operation as c_int == libc::PR_SET_SECCOMP,
        // libuv closes this way, to avoid a cancellation point.
        libc::SYS_close => {
            crate::file::closing(crate::function!("close"), operation as c_int);
            false
        }
        _ => false,
    };
    if installs { install_by_syscall as *const () as usize } else { SYSCALL.address() }
}

/// `seccomp(operation, flags, filter)` or `prctl(PR_SET_SECCOMP, mode, filter)`.
unsafe extern "C" fn install_by_syscall(
    number: c_long,
    first: usize,
    second: usize,
    filter: usize,
) -> c_long {
    let has_filter = match number as c_int as c_long {
        libc::SYS_seccomp => first as u32 == libc::SECCOMP_SET_MODE_FILTER,
        _ => second as u32 == libc::SECCOMP_MODE_FILTER,
    };
    // SAFETY: this is `syscall`'s prototype, and the arguments are the program's.
    unsafe {
        let real: unsafe extern "C" fn(c_long, ...) -> c_long =
            core::mem::transmute(SYSCALL.address());
        install(has_filter.then_some(filter as *const _), || {
            real(number, first, second, filter, 0usize, 0usize)
        })
    }
}

intercept!(syscall, before_syscall);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_call_is_fatal_if_any_of_its_paths_is() {
        let op = |code: u32, k, jt, jf| sock_filter { code: code as u16, jt, jf, k };
        let load = |offset| op(libc::BPF_LD | libc::BPF_W | libc::BPF_ABS, offset, 0, 0);
        let equal = |k, jt, jf| op(libc::BPF_JMP | libc::BPF_JEQ, k, jt, jf);
        let give = |action| op(libc::BPF_RET, action, 0, 0);
        let filter = [
            load(4),
            equal(arch::AUDIT_ARCH, 0, 6),
            load(0),
            equal(1, 5, 0),
            equal(2, 5, 0),
            equal(3, 0, 2),
            load(16),
            equal(0, 1, 0),
            give(libc::SECCOMP_RET_KILL_PROCESS),
            give(libc::SECCOMP_RET_ALLOW),
            give(libc::SECCOMP_RET_ERRNO | 1),
        ];
        assert_eq!(
            [1, 2, 3, 4].map(|number| may_be_fatal(&filter, number)),
            [false, false, true, true]
        );
    }
}
