//! The events that a signal handler abandons with `siglongjmp`.

use ledger::record::Kind;
use resource::Resource;

use super::sample_and_trace;
use crate::base::jump::Jump;
use crate::base::lock;
use crate::count::local::local;
use crate::image::types::{Event, function};
use crate::image::{current, vfork};
use crate::store::capture;
use crate::store::sites::examples;

/// Gives back all that the frames which a jump is about to abandon hold, and counts their event as
/// missed. Otherwise the thread's later events would all seem to interrupt that one.
pub fn before_jump(jump: Jump) {
    let local = local();
    let (announced, id) = &local.announced;
    let (in_allocator, is_awaited) =
        (local.in_allocator.is_left_by(jump), announced.is_left_by(jump));
    let is_vfork_left = vfork::after_jump(jump, current::ledger());
    let was_held = lock::after_jump(jump) | capture::after_jump(jump) | examples::after_jump(jump);
    if !(in_allocator | is_awaited | is_vfork_left | was_held) {
        return;
    }
    if in_allocator {
        local.leave_allocator();
    }
    let Some(ledger) = current::ledger() else { return };
    current::miss();
    sample_and_trace::count_lost(ledger);
    // The recorder would hold all later events back for the outcome. The release was not counted.
    if is_awaited {
        announced.clear();
        let (function, id) = (function!("realloc"), id.get().wrapping_neg());
        let failure = Event { resource: Resource::MEMORY, function, id, size: 0 };
        sample_and_trace::trace(ledger, Kind::Outcome, &failure, 0, &[]);
    }
}
