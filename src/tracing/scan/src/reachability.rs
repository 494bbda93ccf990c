//! One scan of a process whose threads are all paused.

use std::io::ErrorKind;

use trace::Obstacle;

use crate::mark::{Heap, Marks};
use crate::memory::Memory;
use crate::roots::{self, Process};
use crate::target::{Heartbeat, Target};
use crate::{hooks, objects};

/// What a scan finds.
#[derive(Default)]
pub struct Found {
    pub marks: Marks,
    /// The text of the program's own suppressions, if it has lost any block.
    pub suppressions: Vec<u8>,
}

pub fn reachability(
    target: Target,
    mut process: Process,
    heap: Heap,
    heartbeat: Heartbeat<'_>,
) -> Result<Found, Obstacle> {
    let mut memory = Memory::open(target, heartbeat).map_err(|error| match error.kind() {
        ErrorKind::PermissionDenied => Obstacle::Denied,
        _ => Obstacle::Gone,
    })?;
    let stack = process.threads.first().map_or(0, |thread| thread.registers.stack_pointer);
    memory.word(stack).ok_or_else(|| match target.maps() {
        Ok(maps) if !maps.is_empty() => Obstacle::Denied,
        _ => Obstacle::Gone,
    })?;
    // A mapping that holds heap blocks is an allocator's arena, and would keep all of them alive.
    process.mappings.retain(|mapping| !heap.has_own_block_in(mapping));
    let objects = objects::all(&memory, &process.landmarks);
    let roots = roots::find(&memory, &objects, &process);
    let mut found = Found { marks: heap.mark(&mut memory, roots), ..Found::default() };
    if found.marks.is_any_lost() {
        let known = process.landmarks.suppressions;
        found.suppressions = hooks::suppressions(&memory, target.thread, objects.first(), known);
    }
    // The memory of a process that was killed meanwhile reads as zeroes, so all would seem lost.
    memory.word(stack).map(|_| found).ok_or(Obstacle::Gone)
}
