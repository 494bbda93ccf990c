//! What the kernel says of a process.

use std::collections::HashMap;
use std::fs;

pub struct Status {
    /// Its effective user.
    pub uid: u32,
    pub user: String,
    pub threads: u64,
    /// In bytes.
    pub resident: u64,
}

impl Status {
    /// Reads `/proc/PID/status`, which unlike `maps` waits for no lock of the process's.
    pub fn read(pid: i32, users: &Users) -> Option<Self> {
        let bytes = fs::read(format!("/proc/{pid}/status")).ok()?;
        let text = String::from_utf8_lossy(&bytes);
        let field = |name: &str, column: usize| -> Option<u64> {
            let line = text.lines().find_map(|line| line.strip_prefix(name))?;
            line.split_whitespace().nth(column)?.parse().ok()
        };
        let uid = field("Uid:", 1)?.try_into().ok()?;
        Some(Self {
            uid,
            user: users.0.get(&uid).cloned().unwrap_or_else(|| uid.to_string()),
            threads: field("Threads:", 0)?,
            resident: field("VmRSS:", 0).unwrap_or(0) * 1024,
        })
    }
}

/// The names in `/etc/passwd`. A name service could stall pmcd, so none is asked.
pub struct Users(HashMap<u32, String>);

impl Users {
    pub fn read() -> Self {
        let bytes = fs::read("/etc/passwd").unwrap_or_default();
        let user = |line: &str| {
            let mut fields = line.split(':');
            let name = fields.next()?;
            Some((fields.nth(1)?.parse().ok()?, name.to_owned()))
        };
        // Backwards, so that the first name of an id wins.
        Self(String::from_utf8_lossy(&bytes).lines().rev().filter_map(user).collect())
    }
}
