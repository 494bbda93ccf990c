//! Running a seccomp filter's BPF program on the agent's own system calls.

use libc::sock_filter;

use super::syscall_table::{AT_START_ONLY, Call, Calls, NUMBERS};
use crate::arch;

/// The kernel's limit on a filter's instructions.
const MAX_INSTRUCTIONS: usize = 4096;

/// The calls for which the filter could kill or trap the process. If a running program needs any,
/// `openat` is included, since a file might not be closed or removed again.
pub fn fatal_calls(code: &[sock_filter]) -> Calls {
    let fatal = NUMBERS.iter().map(|&number| may_be_fatal(code, number as u32));
    let calls = fatal.rev().fold(0, |calls, is_fatal| calls << 1 | Calls::from(is_fatal));
    if calls & !AT_START_ONLY == 0 { calls } else { calls | Call::Openat.bit() }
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
    let mut reached = [[0u8; MAX_INSTRUCTIONS / 8]; 3];
    reached[OTHER][0] = 1;
    for (pc, instruction) in code.iter().enumerate().take(MAX_INSTRUCTIONS) {
        for (accumulator, value) in
            [(NUMBER, Some(number)), (ARCH, Some(arch::AUDIT_ARCH)), (OTHER, None)]
        {
            if reached[accumulator % 3][pc % MAX_INSTRUCTIONS / 8] >> (pc % 8) & 1 == 0 {
                continue;
            }
            let mut go = |skip: u32, accumulator: usize| {
                let to = (pc + 1 + skip as usize) % MAX_INSTRUCTIONS;
                reached[accumulator % 3][to / 8] |= 1 << (to % 8);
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
                libc::BPF_JMP if code == libc::BPF_JMP | libc::BPF_JA => go(k, accumulator),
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
                            go(skip.into(), accumulator);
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
