//! How many threads, children, inotify watches and descriptors the kernel allows a process.

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use crate::system::setting;
use crate::{CgroupLimit, HostPid, Status};

const CAP_SYS_ADMIN: u64 = 1 << 21;
const CAP_SYS_RESOURCE: u64 = 1 << 24;
/// A thread's stack and its guard, which stay until it is joined.
const MAPPINGS_PER_THREAD: u64 = 2;

/// Lets the caller keep as many descriptors open as it may. A command that is started later would
/// inherit the limit.
pub fn raise_descriptor_limit() {
    let maximum = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum });
}

/// The least limit on each. All but that on mappings are shared with other processes, so a process
/// can be refused sooner.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Limits {
    pub threads: Option<u64>,
    pub children: Option<u64>,
    pub watches: Option<u64>,
}

/// What the limits of all processes have in common, read once.
pub struct HostLimits {
    /// Threads and processes together.
    tasks: Option<u64>,
    mappings: Option<u64>,
    watches: Option<u64>,
    cgroup_tasks: CgroupLimit,
    /// Whether the caller's user 0 is the kernel's, as it is not in a rootless container.
    sees_real_root: bool,
}

impl HostLimits {
    pub fn read() -> Self {
        let number = |name| u64::try_from(setting(name)?).ok();
        Self {
            tasks: least([number("kernel.threads-max"), number("kernel.pid_max")]),
            mappings: number("vm.max_map_count"),
            watches: number("fs.inotify.max_user_watches"),
            cgroup_tasks: CgroupLimit::new("pids", "pids.max"),
            sees_real_root: HostPid::caller().is_none_or(|caller| maps_users(caller, &["0", "0"])),
        }
    }

    /// `None` if the process has gone.
    pub fn of(&self, process: HostPid) -> Option<Limits> {
        let is_exempt = self.is_exempt(process, &process.status()?);
        let of_user = if is_exempt { None } else { process.process_limit() };
        // Version 1 shows an exited main thread in the top group.
        let of_group = self.cgroup_tasks.of(process.live_thread()?);
        let tasks = least([self.tasks, of_user, of_group]);
        Some(Limits {
            threads: least([tasks, self.mappings.map(|most| most / MAPPINGS_PER_THREAD)]),
            children: tasks,
            watches: self.watches,
        })
    }

    /// Whether `RLIMIT_NPROC` does not bind it. Only the first user namespace's capabilities count.
    fn is_exempt(&self, process: HostPid, status: &Status) -> bool {
        let is_capable = status.effective_capabilities & (CAP_SYS_ADMIN | CAP_SYS_RESOURCE) != 0;
        (status.uid.real == 0 && self.sees_real_root)
            || (is_capable && maps_users(process, &["0", "0", "4294967295"]))
    }
}

/// Whether its `uid_map` begins with these words. A kernel without user namespaces has none.
fn maps_users(process: HostPid, words: &[&str]) -> bool {
    let begins = |map: &str| map.split_whitespace().take(words.len()).eq(words.iter().copied());
    process.uid_map().is_none_or(|map| begins(&String::from_utf8_lossy(&map)))
}

fn least<const N: usize>(limits: [Option<u64>; N]) -> Option<u64> {
    limits.into_iter().flatten().min()
}
