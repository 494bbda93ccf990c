//! System calls, private memory, locks and strings. Nothing here knows of events.

pub mod arena;
pub mod buffer;
pub mod jump;
pub mod lock;
pub mod maps;
pub mod once;
pub mod program_break;
pub mod strings;
pub mod sys;
pub mod syscall_policy;
pub mod time;
pub mod zero;
