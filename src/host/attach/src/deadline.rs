//! When to stop looking for a thread.

use std::os::unix::process::parent_id;
use std::time::{Duration, Instant};

/// It also passes when this process's parent has gone, since then no one waits for the result.
#[derive(Clone, Copy)]
pub struct Deadline {
    end: Instant,
    parent: u32,
}

impl Deadline {
    pub fn after(timeout: Duration) -> Self {
        Self { end: Instant::now() + timeout, parent: parent_id() }
    }

    pub fn has_passed(self) -> bool {
        Instant::now() > self.end || parent_id() != self.parent
    }
}
