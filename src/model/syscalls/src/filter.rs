//! Running a seccomp filter's BPF program on a system call.

use libc::sock_filter;

use crate::{AT_START_ONLY, Call, Calls, NUMBERS, arch};

/// The kernel's limit on a filter's instructions.
const MAX_INSTRUCTIONS: usize = 4096;

/// What a filter does with a call, from the mildest on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Action {
    Allows,
    /// The call fails.
    Refuses,
    /// It kills or traps the process, or leaves the choice to another.
    MayKill,
}

/// The agent's calls for which the filter could kill or trap the process. If a running program needs any,
/// `openat` is included, since a file might not be closed or removed again.
pub fn fatal_calls(code: &[sock_filter]) -> Calls {
    let fatal = NUMBERS.iter().map(|&number| worst_action(code, number as u32) == Action::MayKill);
    let calls = fatal.rev().fold(0, |calls, is_fatal| calls << 1 | Calls::from(is_fatal));
    if calls & !AT_START_ONLY == 0 { calls } else { calls | Call::Openat.bit() }
}

/// The worst that the filter does with a call, for any arguments.
///
/// Jumps only go forward, so one pass follows every path. The accumulator is known only
/// while it holds the call's number or the architecture.
#[inline(never)]
pub fn worst_action(code: &[sock_filter], number: u32) -> Action {
    const NUMBER: usize = 0;
    const ARCH: usize = 1;
    const OTHER: usize = 2;
    let mut reached = [[0u8; MAX_INSTRUCTIONS / 8]; 3];
    reached[OTHER][0] = 1;
    let mut worst = Action::Allows;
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
                libc::BPF_RET => match k & libc::SECCOMP_RET_ACTION_FULL {
                    _ if code != libc::BPF_RET | libc::BPF_K => return Action::MayKill,
                    libc::SECCOMP_RET_ALLOW | libc::SECCOMP_RET_LOG => {}
                    libc::SECCOMP_RET_ERRNO => worst = Action::Refuses,
                    _ => return Action::MayKill,
                },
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
    worst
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
            [1, 2, 3, 4].map(|number| worst_action(&filter, number)),
            [Action::Allows, Action::Refuses, Action::MayKill, Action::MayKill]
        );
    }
}
