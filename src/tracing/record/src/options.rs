//! What to record.

use ledger::rings::flags;
use ledgers::Request;

/// The largest [`Options::depth`].
pub const MAX_DEPTH: usize = 500;

#[derive(Clone, Debug)]
pub struct Options {
    /// The most frames that a stack keeps. With 0 there are no stacks.
    pub depth: usize,
    /// If there are any, only events of these sizes get a stack.
    pub sizes: Vec<u64>,
    /// Whether releases get a stack too.
    pub release_stacks: bool,
    /// Whether to take a page map of each process as it exits, or as its tracing ends.
    pub page_map: bool,
    /// Whether to scan each process for lost blocks as it exits. That needs every stack.
    pub scan: bool,
    /// Whether the agent may remove stale pointers for that scan.
    pub scrub: bool,
    /// Whether frames need no names if every process is scanned and has lost nothing.
    pub names_only_leaks: bool,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            depth: 128,
            sizes: Vec::new(),
            release_stacks: false,
            page_map: false,
            scan: false,
            scrub: false,
            names_only_leaks: false,
        }
    }
}

impl Options {
    /// Whether each process must pause at its exit, so that its memory can be read.
    pub(crate) fn pauses_at_exit(&self) -> bool {
        self.page_map || self.scan
    }

    /// What the agents are asked for.
    pub(crate) fn request(&self, token: u64, uses_cycles: bool, follows_forks: bool) -> Request {
        let wanted = [
            (flags::PAUSE_AT_EXIT, self.pauses_at_exit()),
            (flags::SCAN, self.scan),
            (flags::SCRUB, self.scan && self.scrub),
            (flags::STACKS, self.depth > 0),
            (flags::ALL_STACKS, self.depth > 0 && self.release_stacks),
            (flags::CYCLES, uses_cycles),
            (flags::FOLLOW, follows_forks),
        ];
        let flags = wanted.into_iter().filter_map(|(flag, is_wanted)| is_wanted.then_some(flag));
        Request { token, flags: flags.sum(), sizes: self.sizes.clone() }
    }
}
