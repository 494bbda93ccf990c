//! Reading ledgers from outside their process. Nothing in one is trusted.

mod bytes;
mod directory;
mod fault;
mod file;
mod owner;
mod segments;
mod snapshot;
#[cfg(test)]
mod tests;
mod watcher;

pub use directory::{Unusable, check_directory, directory_from_env};
pub use fault::{Fault, Faults};
pub use file::Ledger;
pub use owner::Owner;
pub use snapshot::{CustomResource, Image, Row, Snapshot};
pub use watcher::Watcher;
