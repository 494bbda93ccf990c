//! Keeping a watch's history across a restart of the watcher.
//!
//! The file lies beside the ledgers, so it goes when they do, at a reboot. It is only a cache of
//! readings: one of another version, or one that is damaged, is dropped.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use rustix::fs::{Mode, OFlags};

use crate::watch::State;
use crate::{Watch, now};

/// Its last byte is the version, which changes with any type that is stored.
const MAGIC: &[u8; 16] = b"rtrace history\0\x03";
/// The most bytes, and the largest share of the room that its file system has left.
const MAX_BYTES: u64 = 64 << 20;
const MAX_SHARE: u64 = 8;

pub struct Store {
    directory: PathBuf,
    path: PathBuf,
    uid: u32,
}

impl Store {
    /// That of this user in the directory of the ledgers.
    pub fn new(directory: &Path) -> Self {
        let uid = rustix::process::geteuid().as_raw();
        Self {
            directory: directory.into(),
            path: directory.join(format!("rtrace-{uid}.history")),
            uid,
        }
    }

    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Gives a new watch what was saved. It is no error if nothing was.
    pub fn load(&self, watch: &mut Watch) -> io::Result<()> {
        let invalid = |cause: &str| io::Error::new(io::ErrorKind::InvalidData, cause);
        let flags = OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::CLOEXEC;
        let file = match rustix::fs::open(&self.path, flags, Mode::empty()) {
            Err(rustix::io::Errno::NOENT) => return Ok(()),
            opened => File::from(opened?),
        };
        // Every user can write to the directory.
        let metadata = file.metadata()?;
        if !metadata.is_file() || metadata.uid() != self.uid || metadata.nlink() != 1 {
            return Err(invalid("it is not a plain file of this user"));
        }
        let mut bytes = Vec::new();
        file.take(MAX_BYTES).read_to_end(&mut bytes)?;
        let body = bytes.strip_prefix(MAGIC).ok_or_else(|| invalid("it is of another version"))?;
        let checksum = crc::Crc::<u32>::new(&crc::CRC_32_ISCSI);
        let (saved, state): (f64, State) = postcard::from_bytes_crc32(body, checksum.digest())
            .map_err(|_| invalid("it is damaged"))?;
        // A directory on a disk outlasts a reboot, at which the clock starts again.
        if saved <= now() {
            watch.state = state;
            watch.state.programs.values_mut().for_each(|program| program.resume(now()));
        }
        Ok(())
    }

    /// Replaces the file, or removes it if no program is watched.
    pub fn save(&self, watch: &Watch) -> io::Result<()> {
        if watch.state.programs.is_empty() {
            let _ = fs::remove_file(&self.path);
            return Ok(());
        }
        let checksum = crc::Crc::<u32>::new(&crc::CRC_32_ISCSI);
        let body = postcard::to_stdvec_crc32(&(now(), &watch.state), checksum.digest());
        let body = body.map_err(io::Error::other)?;
        let room = rustix::fs::statvfs(&self.directory)?;
        if body.len() as u64 > MAX_BYTES.min(room.f_bavail.saturating_mul(room.f_bsize) / MAX_SHARE)
        {
            return Err(io::Error::other(format!(
                "there is no room for {}",
                text::size(body.len() as u64)
            )));
        }
        let mut file =
            tempfile::Builder::new().prefix(".rtrace-history").tempfile_in(&self.directory)?;
        file.write_all(MAGIC)?;
        file.write_all(&body)?;
        Ok(file.persist(&self.path).map(drop)?)
    }
}
