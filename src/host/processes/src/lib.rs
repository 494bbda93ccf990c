//! Other processes, through `/proc` and ptrace. No other crate outside the agent reads `/proc`.
//!
//! Every question about a process is a method of [`HostPid`]. Names and paths stay bytes, and a
//! process may end between any two calls.

#![deny(unsafe_code)]

pub mod background;
mod cgroup;
mod children;
mod descriptors;
mod identity;
mod limits;
mod locks;
mod mapped_file;
mod maps;
mod memory;
mod oom;
mod pid;
mod privilege;
#[allow(unsafe_code)]
pub mod ptrace;
mod rights;
mod room;
mod status;
pub mod system;
pub mod timeouts;
mod watches;

pub use cgroup::CgroupLimit;
pub use children::{ChildCounter, Children};
pub use identity::Namespace;
pub use limits::{HostLimits, Limits, raise_descriptor_limit};
pub use locks::Flocks;
pub use mapped_file::{FileHandle, FileVersion, Inode, MappedFile, OwnDescriptors};
pub use maps::{Mapping, without_deleted};
pub use memory::{PageEntry, PageFrames, Pagemap};
pub use oom::{OomKills, Suspect};
pub use pid::{HostPid, NamespacePid};
pub use privilege::is_setuid;
pub use rights::{NOBODY, Rights};
pub use room::{Limit, Room};
pub use status::{BlockedCall, Ids, Stat, Status};
pub use system::kernel_setting;
