//! `puppet.c`, which allocates and frees as it is ordered to.

use crate::{Cmd, Running, Scratch};

/// Starts a command that runs it, and has it obey some orders.
#[track_caller]
pub fn start_puppet(command: &Cmd, orders: &[&str]) -> Running {
    let mut puppet = command.ready();
    puppet.order(orders);
    puppet
}

pub fn traced_puppet(scratch: &Scratch) -> Cmd {
    scratch.traced(&scratch.program("puppet.c", &[]))
}
