//! Stack capture inside the traced program, from `.eh_frame` or else by frame pointers.
//!
//! A capture allocates nothing, takes no lock, makes no system call of its own and cannot
//! panic, so it may run in a signal handler and in a forked child. It is fast for two reasons:
//! each code address's row of the unwind table is reduced once to a rule of one word
//! (`rule_cache`), and the outer frames of the thread's previous stack are checked rather than
//! unwound again (`previous`). A thread that captures all the time can also cache whole stacks,
//! which are then only recognised (`stack_guess`, `stack_cache`).
//!
//! The caller gives each thread a [`Stack`], keeps a signal handler from using one that is in
//! use, and calls [`forget_rules`] when a library has been unloaded.
//!
//! Code with no unwind table in a loaded object (tables that are registered at run time are not
//! read) is passed by its frame pointer (`frame_pointer`). A stack ends as truncated where that
//! fails a check, at a row that no rule expresses, and at memory that is not known to be readable.
//!
//! A module imports only modules that are declared before it.

#![cfg_attr(not(test), no_std)]

mod bytes;
mod eh_frame;
mod row;

mod arch;

mod cfi;
mod memory;
mod previous;
mod rule_cache;

mod object_table;
mod segments;
mod stack_guess;

mod stack_cache;

mod loader;

mod frame_pointer;

mod stack;

pub use loader::{is_loaded, library, object};
pub use memory::note_main_thread;
pub use object_table::set_probe;
pub use previous::{Capture, MAX_FRAMES};
pub use segments::Library;
pub use stack::{Here, Stack, forget_rules};
pub use stack_cache::{Hashes, STACK_CACHE_SIZE, StackCache};
