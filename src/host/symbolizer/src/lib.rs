//! Opens and symbolizes the files that a process has mapped, with that process's rights.
//!
//! A process chooses its own paths and the contents of its own files. So root must neither read a
//! file for a process that could not read it, nor parse that file as root. A [`LibraryFile`] is
//! read in the calling process only if that gives the target nothing; otherwise a sandboxed
//! [`helper`] reads it. [`Symbolizer`] is a cache over that for monitors, which must never wait.

#![forbid(unsafe_code)]

mod cache;
mod channel;
mod copies;
mod credentials;
pub mod helper;
mod library_file;
mod source;
mod stack;
mod tree;

pub use cache::Symbolizer;
pub use credentials::Credentials;
pub use library_file::LibraryFile;
pub use source::Layout;
pub use stack::{Frame, Loaded, Stack};
