//! The frames of CPython, read straight from its structures.
//!
//! Only the thread's own frames are read, which cannot change while it is in the agent. So no lock of
//! the interpreter's is taken, nothing is allocated, and no Python code runs.

mod code;
mod frames;
pub mod interpreter;
pub mod memory;
mod previous;
mod stack;

pub use code::FunctionBuffer;
pub use stack::PythonStack;
