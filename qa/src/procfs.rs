//! What `/proc` says.

use std::collections::BTreeSet;
use std::fs;

/// A field of a process's status, such as `State`, unless the process is gone.
pub fn status(pid: u32, field: &str) -> Option<String> {
    let text = fs::read_to_string(format!("/proc/{pid}/status")).ok()?;
    Some(text.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':'))?.trim().into())
}

/// Such a field as a number. Sizes are in KiB.
#[track_caller]
pub fn number(pid: u32, field: &str) -> u64 {
    status(pid, field).expect("a running process").trim_end_matches(" kB").parse().unwrap()
}

/// Waits until a process is in the state with this letter. One that is gone counts as `Z`.
#[track_caller]
pub fn wait_for_state(pid: u32, letter: char) {
    let state = || status(pid, "State").unwrap_or("Z".into());
    crate::wait_for(&format!("state {letter}"), || state().starts_with(letter).then_some(()));
}

/// How many descriptors a process has open.
pub fn descriptors(pid: u32) -> i64 {
    fs::read_dir(format!("/proc/{pid}/fd")).unwrap().count() as i64
}

pub fn children(parent: u32) -> BTreeSet<u32> {
    let entries = fs::read_dir("/proc").unwrap().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    pids.filter(|&pid| status(pid, "PPid") == Some(parent.to_string())).collect()
}

/// Waits until a process has exactly one child.
#[track_caller]
pub fn only_child(parent: u32) -> u32 {
    crate::wait_for("one child", || Some(children(parent)).filter(|it| it.len() == 1)?.pop_first())
}

/// Whether Yama keeps a process that is not root's from tracing its sibling.
pub fn has_yama() -> bool {
    fs::read("/proc/sys/kernel/yama/ptrace_scope").is_ok_and(|scope| scope != b"0\n")
}
