//! `shop.c`, running under the agent.

use crate::{Running, Scratch};

/// The bytes that glibc grants for each of its blocks.
pub const BLOCK: u64 = 1000;

pub struct Shop(pub Running);

impl Shop {
    /// `flags` are those of `rtrace run`.
    #[track_caller]
    pub fn start(scratch: &Scratch, flags: &[&str]) -> Self {
        if !scratch.path("shop").exists() {
            scratch.compile("shop.c", "shop", &[]);
        }
        let launcher = scratch.rtrace(&["run"]).args(flags).arg("--");
        let mut shop = Self(scratch.command(scratch.path("shop")).under(launcher).spawn());
        shop.run("wait 0");
        shop
    }

    /// One in which every block is sampled, so that its sites are exact.
    #[track_caller]
    pub fn exact(scratch: &Scratch) -> Self {
        Self::start(scratch, &["--sample-bytes", "1"])
    }

    /// Has it do some steps, which are separated by commas.
    #[track_caller]
    pub fn run(&mut self, steps: &str) {
        self.0.order(&Vec::from_iter(steps.split(", ")));
    }

    pub fn pid(&self) -> String {
        self.0.pid().to_string()
    }
}

/// The name of the line that is marked with its function's name.
pub fn line(function: &str) -> String {
    crate::marked_line("shop.c", function)
}
