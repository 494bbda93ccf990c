//! One ledger that a reader has found.

use std::ffi::CStr;
use std::fs::{File, Metadata};
use std::io;
use std::mem::offset_of;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;
use std::time::Instant;

use processes::HostPid;
use resource::Level;
use rustix::fs::{FlockOperation, OFlags, fcntl_setfl, flock};
use rustix::io::Errno;

use crate::bytes::{field, read};
use crate::handle::{Handle, open_for};
use crate::holder::Holder;
use crate::offsets::{MAX_FILE_BYTES, Offsets};
use crate::owner::Search;
use crate::{Fault, Image, Snapshot};
use ledger::layout::{Header, Status};

/// The children that a process image has forked.
#[derive(Clone, Copy, Debug, Default)]
pub struct Forks {
    /// As the parent counted them, which leaves out those of a raw system call.
    pub made: u64,
    /// Those that have made a ledger, as they counted themselves.
    pub with_ledger: u64,
}

/// A ledger that a [`crate::Watcher`] has found.
#[derive(Debug)]
pub struct Ledger {
    serial: u64,
    pub(super) handle: Handle,
    pub(super) metadata: Metadata,
    pub(super) offsets: Offsets,
    image: Image,
    snapshot: Arc<Snapshot>,
    /// For [`Snapshot::read`].
    digest: Option<u64>,
    pub(super) fault: Option<Fault>,
    pub(super) owner: Option<HostPid>,
    pub(super) search: Search,
    pub(super) namespace: Option<u64>,
}

impl Ledger {
    /// Opens a ledger, or gives `None` if the name is gone.
    pub(super) fn open(
        directory: &Arc<File>,
        holder: Option<Arc<Holder>>,
        name: &CStr,
        serial: u64,
        keep: bool,
    ) -> Result<Option<Self>, Fault> {
        let Some((file, metadata)) = open_for(holder.as_deref(), directory, name, OFlags::RDONLY)?
        else {
            return Ok(None);
        };
        // Only the owner and root may spare each read the update of the access time.
        let _ = fcntl_setfl(&file, OFlags::NOATIME | OFlags::NONBLOCK);
        if metadata.len() > MAX_FILE_BYTES {
            return Err(Fault::Oversized);
        }
        let (image, offsets) = Image::read(&file)?;
        let mut digest = None;
        let snapshot =
            Snapshot::read(&file, &offsets, &mut digest)?.expect("there is no digest to match");
        Ok(Some(Self {
            serial,
            offsets,
            image,
            snapshot: Arc::new(snapshot),
            digest,
            handle: Handle {
                directory: Arc::clone(directory),
                holder,
                name: name.to_owned(),
                inode: metadata.ino(),
                access: OFlags::RDONLY,
                kept: keep.then(|| Arc::new(file)),
            },
            metadata,
            fault: None,
            owner: None,
            namespace: None,
            search: Search::new(Instant::now()),
        }))
    }

    /// A number that its watcher gives to no other ledger. Later ledgers have higher ones.
    pub fn serial(&self) -> u64 {
        self.serial
    }

    /// The user who owns its file.
    pub fn uid(&self) -> u32 {
        self.metadata.uid()
    }

    /// The version of its layout.
    pub fn layout(&self) -> u64 {
        self.offsets.version
    }

    /// What the process says of itself.
    pub fn image(&self) -> &Image {
        &self.image
    }

    /// The process that holds it, once [`crate::Watcher::identify`] has found that out.
    /// A process outside the reader's pid namespace has none.
    pub fn owner(&self) -> Option<HostPid> {
        self.owner
    }

    /// The mount namespace in whose own `/dev/shm` it was found, if it is a container's.
    pub fn namespace(&self) -> Option<u64> {
        self.namespace
    }

    /// The last good reading. For a ledger that has ended, its final counts.
    pub fn snapshot(&self) -> &Arc<Snapshot> {
        &self.snapshot
    }

    /// Reads it again. No counter is ever below that of the reading before. If the file has
    /// gone bad, the last good reading stands, and the watcher's next update ends the ledger.
    pub fn refresh(&mut self) -> &Arc<Snapshot> {
        self.try_refresh();
        &self.snapshot
    }

    /// As [`Self::refresh`]. False if a [`Fault::Shortage`] has left the reading out of date.
    pub(super) fn try_refresh(&mut self) -> bool {
        if self.fault.is_none() {
            match self
                .handle
                .with_file(|file| Snapshot::read(file, &self.offsets, &mut self.digest))
            {
                Ok(None) => {}
                Ok(Some(mut snapshot)) => {
                    snapshot.keep_up_with(&self.snapshot);
                    self.snapshot = Arc::new(snapshot);
                }
                Err(Fault::Shortage) => return false,
                Err(fault) => self.fault = Some(fault),
            }
        }
        true
    }

    /// Reads how many children it has forked. An agent of layout 1 counts none.
    pub fn forks(&self) -> Result<Forks, Fault> {
        let mut buffer = [0; size_of::<Status>()];
        let status = read(&*self.file()?, offset_of!(Header, status), &mut buffer)?;
        Ok(Forks {
            made: field!(status, Status, forks).word(),
            with_ledger: field!(status, Status, children).word(),
        })
    }

    /// Whether the watcher has a descriptor to spare for it.
    pub fn is_kept_open(&self) -> bool {
        self.handle.kept.is_some()
    }

    /// What was wrong with it, if it was ended for a fault.
    pub fn fault(&self) -> Option<Fault> {
        self.fault
    }

    /// Moves the process to `count` or `sample`. Only a recorder turns `trace` on.
    pub fn set_level(&self, level: Level) -> io::Result<()> {
        self.put(offset_of!(Header, control.level), level.min(Level::Sample) as u64)
    }

    /// Fixes the mean number of bytes between samples. Each thread follows after its next one.
    pub fn set_sample_bytes(&self, mean: u64) -> io::Result<()> {
        self.put(
            offset_of!(Header, control.sample_bytes),
            mean.clamp(1, resource::env::MAX_SAMPLE_BYTES),
        )
    }

    pub(super) fn put(&self, offset: usize, word: u64) -> io::Result<()> {
        self.handle
            .reopen(OFlags::RDWR)
            .map_err(io::Error::other)?
            .write_all_at(&word.to_ne_bytes(), offset as u64)
    }

    /// Whether its owner still holds the lock, which ends at exit, SIGKILL or exec.
    pub(super) fn is_alive(&self) -> bool {
        self.file().map_or_else(|fault| fault == Fault::Shortage, |file| is_locked(&file))
    }

    pub(super) fn file(&self) -> Result<Arc<File>, Fault> {
        self.handle.file()
    }
}

pub(crate) fn is_locked(file: &File) -> bool {
    let taken = flock(file, FlockOperation::NonBlockingLockShared);
    if taken.is_ok() {
        let _ = flock(file, FlockOperation::Unlock);
    }
    taken == Err(Errno::WOULDBLOCK)
}
