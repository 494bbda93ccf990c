//! Reaching a ledger's file, with or without a descriptor that stays open.

use std::ffi::{CStr, CString};
use std::fs::{File, Metadata};
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use rustix::fs::{Mode, OFlags, ResolveFlags, openat, openat2};
use rustix::io::Errno;

use crate::Fault;
use crate::holder::Holder;

/// `None` if the name is gone.
pub(crate) type Opened = Result<Option<(File, Metadata)>, Fault>;

#[derive(Clone, Debug)]
pub(crate) struct Handle {
    pub directory: Arc<File>,
    /// If the directory is a container's.
    pub holder: Option<Arc<Holder>>,
    pub name: CString,
    pub inode: u64,
    pub access: OFlags,
    /// Absent when the reader is short of descriptors; then each use opens the file anew.
    pub kept: Option<Arc<File>>,
}

impl Handle {
    pub fn file(&self) -> Result<Arc<File>, Fault> {
        self.kept.clone().map_or_else(|| self.reopen(self.access).map(Arc::new), Ok)
    }

    /// Unlike [`Self::file`], this writes to no memory that another thread has used.
    pub fn with_file<T>(&self, work: impl FnOnce(&File) -> Result<T, Fault>) -> Result<T, Fault> {
        match &self.kept {
            Some(file) => work(file),
            None => work(&self.reopen(self.access)?),
        }
    }

    pub fn reopen(&self, access: OFlags) -> Result<File, Fault> {
        match open_for(self.holder.as_deref(), &self.directory, &self.name, access)? {
            Some((file, metadata)) if metadata.ino() == self.inode => Ok(file),
            _ => Err(Fault::Unreadable),
        }
    }
}

/// Opens a file with a holder's rights, or else with the reader's.
pub(crate) fn open_for(
    holder: Option<&Holder>,
    directory: &File,
    name: &CStr,
    access: OFlags,
) -> Opened {
    match holder {
        Some(holder) => holder.open(directory, name, access),
        None => open_plain(directory, name, access),
    }
}

/// Opens a regular file without following a link or a mount, or waiting on a FIFO or a lease.
pub(crate) fn open_plain(directory: &File, name: &CStr, access: OFlags) -> Opened {
    let mut flags = access | OFlags::NOFOLLOW | OFlags::CLOEXEC;
    flags.set(OFlags::NONBLOCK | OFlags::NOCTTY, access != OFlags::PATH);
    let opened = match openat2(directory, name, flags, Mode::empty(), ResolveFlags::NO_XDEV) {
        // Before Linux 5.6, or under a filter of that age. No container is looked into then.
        Err(Errno::NOSYS | Errno::PERM) => openat(directory, name, flags, Mode::empty()),
        other => other,
    };
    let file = match opened {
        Ok(fd) => File::from(fd),
        Err(Errno::NOENT) => return Ok(None),
        Err(Errno::LOOP | Errno::NXIO | Errno::XDEV) => return Err(Fault::NotAFile),
        Err(Errno::MFILE | Errno::NFILE | Errno::NOMEM) => return Err(Fault::Shortage),
        Err(_) => return Err(Fault::Unreadable),
    };
    match file.metadata() {
        Ok(metadata) if metadata.is_file() && metadata.nlink() <= 1 => Ok(Some((file, metadata))),
        _ => Err(Fault::NotAFile),
    }
}
