//! Capturing stacks, in room that is not the program's stack.

mod state;

mod guard;

pub use guard::{CaptureGuard, after_fork, after_jump, is_interrupted, leave_slot};
pub use state::CaptureState;
