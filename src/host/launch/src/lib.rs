//! Runs a program under the agent, as if nothing stood between it and its caller.

mod census;
mod child;
mod find;
mod inspect;
mod killed;
mod libraries;
mod modules;
mod session;
mod setup;
mod signals;
mod warning;

pub use census::{Absence, Missing};
pub use child::{Child, Ending, StartError, exec};
pub use find::{NotFound, find, has_lock, is_agent, is_ledger, is_preloaded, preloaded_agent};
pub use inspect::{Obstacle, obstacle};
pub use killed::{Killed, age};
pub use libraries::{
    AGENT, LibraryError, MODULE_RUNTIME, agent_bytes, library_directory, write_libraries,
};
pub use modules::{ModuleError, Selection};
pub use session::{ProcessImage, Session, Tree};
pub use setup::{Prepared, Setup};
pub use signals::Signals;
pub use warning::Warning;
