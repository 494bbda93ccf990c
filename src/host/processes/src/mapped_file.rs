//! Opening the file that a process has mapped.
//!
//! Its path may have been replaced, may mean another file in the caller's mount namespace, and
//! may lead to a FIFO or a device, where `open` itself has effects. So a file is first found as an
//! `O_PATH` handle, which reads nothing, and is opened only if it is a regular file.
//!
//! The kernel checks the second step against the rights that the caller has at that time. Use the
//! `symbolizer` crate, which first takes on the rights of the process.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd, OwnedFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::{AtFlags, FileType, Mode, OFlags, ResolveFlags, StatxFlags};
use rustix::fs::{fstat, fstatfs, makedev, openat, openat2, readlinkat, statx};
use serde::{Deserialize, Serialize};

use crate::maps::without_deleted;
use crate::{HostPid, Mapping};

/// A file as a process has it mapped.
#[derive(Clone, Copy, Debug)]
pub struct MappedFile<'a> {
    /// In the process's mount namespace.
    pub path: &'a [u8],
    /// Any address at which the process maps it.
    pub address: u64,
}

/// A file as the kernel identifies it in `maps` and in perf events.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Inode {
    pub device: u64,
    pub number: u64,
}

/// A file, and what changes when it is written to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileVersion {
    inode: Inode,
    size: u64,
    modified: (i64, u32),
}

/// An `O_PATH` descriptor: it pins a file and gives no access to it.
#[derive(Debug)]
pub struct FileHandle(OwnedFd);

impl FileHandle {
    pub fn at(path: &Path) -> Option<Self> {
        rustix::fs::open(path, OFlags::PATH | OFlags::CLOEXEC, Mode::empty()).ok().map(Self)
    }

    /// The file at `path` in the tree below this directory, following no symbolic link. The paths
    /// that the kernel gives have none. Needs Linux 5.6.
    pub fn below(&self, path: &Path) -> Option<Self> {
        self.resolve(path, ResolveFlags::NO_SYMLINKS)
    }

    /// The file at `path` for a process that has this root directory. Needs Linux 5.6.
    pub fn inside(&self, path: &Path) -> Option<Self> {
        self.resolve(path, ResolveFlags::NO_MAGICLINKS)
    }

    fn resolve(&self, path: &Path, how: ResolveFlags) -> Option<Self> {
        let flags = OFlags::PATH | OFlags::CLOEXEC;
        openat2(self, path, flags, Mode::empty(), how | ResolveFlags::IN_ROOT).ok().map(Self)
    }

    /// Its path, free of symbolic links: from the caller's root directory if it is below that, and
    /// otherwise from the top of its mount namespace.
    pub fn path(&self, own: &OwnDescriptors) -> Option<PathBuf> {
        let path = readlinkat(&own.0, self.0.as_raw_fd().to_string(), []).ok()?;
        Some(OsStr::from_bytes(path.as_bytes()).into())
    }

    /// As the kernel has it cached, since a file system's server may be hung.
    pub fn version(&self) -> Option<FileVersion> {
        let flags = AtFlags::EMPTY_PATH | AtFlags::STATX_DONT_SYNC;
        let file = statx(self, "", flags, StatxFlags::BASIC_STATS).ok()?;
        let device = makedev(file.stx_dev_major, file.stx_dev_minor);
        Some(FileVersion {
            inode: Inode { device, number: file.stx_ino },
            size: file.stx_size,
            modified: (file.stx_mtime.tv_sec, file.stx_mtime.tv_nsec),
        })
    }

    pub fn metadata(&self) -> Option<fs::Metadata> {
        File::from(self.0.try_clone().ok()?).metadata().ok()
    }

    /// A path that leads to it for as long as this handle lasts.
    pub fn link(&self) -> PathBuf {
        format!("/proc/self/fd/{}", self.0.as_raw_fd()).into()
    }

    /// Whether it has this inode's number. Devices are not compared.
    pub fn has_number_of(&self, inode: Inode) -> bool {
        fstat(self).is_ok_and(|file| file.st_ino == inode.number)
    }

    /// Whether it is this inode. On btrfs and overlayfs, `stat` gives another device than `maps`
    /// does, so there the number alone decides.
    pub fn is(&self, inode: Inode) -> bool {
        let renumbering = [libc::BTRFS_SUPER_MAGIC, libc::OVERLAYFS_SUPER_MAGIC];
        self.has_number_of(inode)
            && (fstat(self).is_ok_and(|file| file.st_dev == inode.device)
                || fstatfs(self).is_ok_and(|mount| renumbering.contains(&mount.f_type)))
    }

    /// Opens it for reading, if it is a regular file that the caller may read.
    pub fn open(&self, own: &OwnDescriptors) -> Option<File> {
        FileType::from_raw_mode(fstat(&self.0).ok()?.st_mode).is_file().then_some(())?;
        // Without `NONBLOCK`, the holder of a lease on the file could make this wait.
        let flags = OFlags::RDONLY | OFlags::NONBLOCK | OFlags::CLOEXEC;
        openat(&own.0, self.0.as_raw_fd().to_string(), flags, Mode::empty()).ok().map(File::from)
    }
}

impl From<OwnedFd> for FileHandle {
    fn from(descriptor: OwnedFd) -> Self {
        Self(descriptor)
    }
}

impl AsFd for FileHandle {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

/// `/proc/self/fd`, held open so that handles can still be opened after a `chroot`.
pub struct OwnDescriptors(OwnedFd);

impl OwnDescriptors {
    pub fn open() -> io::Result<Self> {
        Ok(Self(rustix::fs::open("/proc/self/fd", OFlags::PATH | OFlags::CLOEXEC, Mode::empty())?))
    }
}

impl HostPid {
    /// The file behind one of its mappings, even if that has been replaced or removed. Without
    /// `CAP_SYS_ADMIN` or `CAP_CHECKPOINT_RESTORE`, only the program's own file is found so, and a
    /// removed file that the process still has open.
    pub fn mapped_file(self, file: MappedFile) -> Option<FileHandle> {
        let program = self.program()?;
        let program = program.as_os_str().as_bytes();
        if program == file.path || without_deleted(program) == file.path {
            return FileHandle::at(&self.program_link());
        }
        let mapping = self.mapping_at(file.address)?;
        if mapping.name == program {
            return FileHandle::at(&self.program_link());
        }
        let link = format!("map_files/{:x}-{:x}", mapping.span.start, mapping.span.end);
        FileHandle::at(&self.path(&link)).or_else(|| self.still_open(&mapping))
    }

    /// Its mapping of a file at an address.
    pub fn mapping_at(self, address: u64) -> Option<Mapping> {
        let mut mappings = self.maps().ok()?.into_iter();
        mappings.find(|mapping| mapping.span.contains(&address) && mapping.inode != 0)
    }

    /// The path of its root directory, written as the paths of its mappings are.
    pub fn root_path(self) -> Option<PathBuf> {
        fs::read_link(self.path("root")).ok()
    }

    /// Its mounts stay for as long as this handle does.
    pub fn mount_namespace(self) -> Option<FileHandle> {
        FileHandle::at(&self.path("ns/mnt"))
    }

    fn still_open(self, mapping: &Mapping) -> Option<FileHandle> {
        let name = mapping.is_deleted().then(|| OsStr::from_bytes(&mapping.name))?;
        let all = self.descriptors().ok()?.into_iter();
        let named =
            all.filter(|&fd| self.descriptor_target(fd).is_some_and(|target| target == name));
        let mut handles = named.filter_map(|fd| FileHandle::at(&self.path(&format!("fd/{fd}"))));
        handles.find(|handle| handle.is(mapping.file()))
    }
}
