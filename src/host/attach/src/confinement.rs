//! Whether the target's seccomp filters allow all that an attach and the agent will do.

use std::io;

use syscalls::filter::{Action, worst_action};

use crate::Refusal;
use crate::deadline::Deadline;
use crate::safe_point::{self, Stopped};
use crate::target::Target;

/// The calls of the attach itself, of the loader and of the allocators that serve it, beside the agent's.
const LOADING: [(i64, &str); 9] = [
    (libc::SYS_brk, "brk"),
    (libc::SYS_futex, "futex"),
    (libc::SYS_newfstatat, "newfstatat"),
    (libc::SYS_restart_syscall, "restart_syscall"),
    (libc::SYS_rt_sigreturn, "rt_sigreturn"),
    (libc::SYS_sched_getaffinity, "sched_getaffinity"),
    (libc::SYS_sched_yield, "sched_yield"),
    (libc::SYS_statx, "statx"),
    (libc::SYS_uname, "uname"),
];

/// What every thread may do, of the calls that can be done without.
#[derive(Clone, Copy)]
pub struct Confinement {
    pub may_signal: bool,
    pub may_make_memfd: bool,
}

/// Each thread can have filters of its own, and all will run the agent's code.
pub fn check(target: &Target, deadline: Deadline) -> Result<Confinement, Refusal> {
    let mut filters = Vec::new();
    for thread in target.pid.threads() {
        while thread.is_running() && thread.status().is_some_and(|it| it.has_seccomp_filter) {
            match Stopped::new(thread)? {
                Some(stopped) => {
                    filters.extend(stopped.tracee.filters().map_err(Refusal::UnreadFilter)?);
                    break;
                }
                None if deadline.has_passed() => {
                    return Err(Refusal::UnreadFilter(io::Error::other(
                        "a thread cannot be stopped",
                    )));
                }
                None => safe_point::pause(),
            }
        }
    }
    let action = |number: i64| {
        filters.iter().map(|code| worst_action(code, number as u32)).max().unwrap_or(Action::Allows)
    };
    let agents = syscalls::NUMBERS.iter().zip(syscalls::NAMES).enumerate();
    let agents = agents.filter(|(index, _)| syscalls::AT_START_ONLY >> index & 1 == 0);
    let mut all =
        agents.map(|(_, (&number, name))| (number, name.trim_start_matches("SYS_"))).chain(LOADING);
    if let Some((_, name)) = all.find(|&(number, _)| action(number) == Action::MayKill) {
        return Err(Refusal::Filter(name));
    }
    let may_make_memfd = action(libc::SYS_memfd_create) != Action::MayKill;
    if !may_make_memfd && target.agent().is_none() && target.visible_agent().is_none() {
        return Err(Refusal::Filter("memfd_create"));
    }
    Ok(Confinement { may_signal: action(libc::SYS_tgkill) == Action::Allows, may_make_memfd })
}
