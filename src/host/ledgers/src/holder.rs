//! Opening a container's files with the rights of a process there.

use std::ffi::CStr;
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;

use processes::{HostPid, Inode, Rights};
use rustix::fs::OFlags;

use crate::Fault;
use crate::handle::{Opened, open_plain};

/// The process on whose behalf ledgers are opened.
#[derive(Debug)]
pub(crate) struct Holder {
    rights: Rights,
    /// The files that it has mapped for writing. A daemon keeps its ledger so when it gives up root.
    mapped: Vec<Inode>,
}

impl Holder {
    /// This can hang.
    pub fn of(process: HostPid) -> Option<Self> {
        let thread = process.live_thread()?;
        let maps = thread.maps().ok()?.into_iter();
        let writable = maps.filter(|it| it.is_shared && it.is_writable());
        Some(Self { rights: Rights::of(thread)?, mapped: writable.map(|it| it.file()).collect() })
    }

    /// As [`open_plain`]. A file that it has mapped and may no longer open is opened as its owner.
    pub fn open(&self, directory: &File, name: &CStr, access: OFlags) -> Opened {
        let open_as = |rights: &Rights| {
            rights.run(|| open_plain(directory, name, access)).map_err(|error| {
                if error.kind() == std::io::ErrorKind::WouldBlock {
                    Fault::Shortage
                } else {
                    Fault::Unreadable
                }
            })?
        };
        let is_mapped = |(_, file): &(File, Metadata)| {
            self.mapped.contains(&Inode { device: file.dev(), number: file.ino() })
        };
        match open_as(&self.rights) {
            Err(Fault::Unreadable) => {
                let found = open_plain(directory, name, OFlags::PATH)?;
                let (_, file) = found.filter(is_mapped).ok_or(Fault::Unreadable)?;
                Ok(open_as(&self.rights.of_user(file.uid()))?.filter(is_mapped))
            }
            other => other,
        }
    }
}
