//! Reading ledgers from outside their process. Nothing in one is trusted.
//!
//! Bytes are copied out with `pread` and the file is never mapped, so an owner that truncates it
//! cannot raise SIGBUS in a reader.

#![deny(unsafe_code)]

mod bytes;
mod containers;
mod directory;
mod fault;
mod file;
mod handle;
mod holder;
mod killed;
mod names;
mod offsets;
mod owner;
mod pulse;
mod removal;
mod rings;
mod segments;
mod sites;
mod snapshot;
#[cfg(test)]
mod tests;
mod watcher;

pub use containers::private_directory;
pub use directory::{Unusable, check_directory, directory_from_env};
pub use fault::{Fault, Faults};
pub use file::{Forks, Ledger};
pub use killed::{Death, killed_in, ran_out_of_memory};
pub use names::Library;
pub use pulse::Pulse;
pub use rings::{
    ChunkSlice, Landmarks, PausedThread, Progress, Request, RingReader, Ticker, new_token,
};
pub use sites::{Example, Site};
pub use snapshot::{CustomResource, FullTable, HeapTables, Image, PythonLimit, Row, Snapshot};
pub use watcher::{Misses, Watcher};
