//! Processes as `/proc` shows them.

use std::fs;

/// A process's state and its parent.
fn status(pid: u32) -> Option<(u8, u32)> {
    let line = fs::read(format!("/proc/{pid}/stat")).ok()?;
    let after_name = line.rsplit(|&byte| byte == b')').next()?;
    let mut fields = str::from_utf8(after_name).ok()?.split_whitespace();
    Some((fields.next()?.bytes().next()?, fields.next()?.parse().ok()?))
}

/// Whether a process has not ended.
pub fn is_running(pid: u32) -> bool {
    status(pid).is_some_and(|(state, _)| !b"ZX".contains(&state))
}

/// The children of a process, theirs, and so on.
pub fn descendants(pid: u32) -> Vec<u32> {
    let entries = fs::read_dir("/proc").into_iter().flatten().flatten();
    let pids = entries.filter_map(|entry| entry.file_name().to_str()?.parse().ok());
    let mut others: Vec<(u32, u32)> = pids.filter_map(|pid| Some((pid, status(pid)?.1))).collect();
    let (mut family, mut next) = (vec![pid], 0);
    while let Some(&parent) = family.get(next) {
        family.extend(others.extract_if(.., |other| other.1 == parent).map(|child| child.0));
        next += 1;
    }
    family.split_off(1)
}
