//! Finding and parsing a mapped file with the rights that the calling process has now. The
//! helper and the in-process reader both run this code.

use std::ffi::OsStr;
use std::fs::File;
use std::iter::once_with;
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use processes::{FileHandle, HostPid, Inode, MappedFile};
use serde::{Deserialize, Serialize};
use symbols::{Options, Resolver, Segment, Symbol, perf_map};

use crate::tree::Tree;

/// What tells the mapped file from another at the same path.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum Identity {
    /// From a ledger. Empty for a file that has none.
    BuildId(Vec<u8>),
    /// From the kernel.
    Inode(Inode),
}

/// Where to look for a mapped file.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Source {
    /// The process, if it was running.
    pub pid: Option<HostPid>,
    pub path: Vec<u8>,
    /// Any address at which the process maps the file.
    pub address: u64,
    pub identity: Identity,
    /// What the kernel had at `address`, if it was asked.
    pub mapping: Option<KernelFile>,
    /// Whether the pinned file is a copy from memory, which any whole file is better than.
    pub is_partial: bool,
}

/// A mapped file as the kernel knows it. The loader's path may be relative, or stale.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct KernelFile {
    inode: Inode,
    /// Below the process's root directory.
    path: Vec<u8>,
    pub is_deleted: bool,
}

/// What turns offsets in a file into frames. Empty if only a debug file was found.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Layout {
    pub build_id: Vec<u8>,
    pub segments: Vec<Segment>,
}

impl Layout {
    /// The link-time address of an offset in the file.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        self.segments.iter().find_map(|segment| segment.address_of(offset))
    }
}

impl Source {
    pub fn new(pid: Option<HostPid>, path: &[u8], address: u64, identity: Identity) -> Self {
        Self { pid, path: path.into(), address, identity, mapping: None, is_partial: false }
    }

    pub fn path(&self) -> &Path {
        as_path(&self.path)
    }

    pub fn lacks_build_id(&self) -> bool {
        matches!(&self.identity, Identity::BuildId(id) if id.is_empty())
    }

    /// The loader's name for the vDSO is the only one with no slash.
    pub fn is_vdso(&self) -> bool {
        self.path.starts_with(b"linux-") && !self.path.contains(&b'/')
    }

    /// Asks the kernel which file a ledger's library is.
    pub fn ask_kernel(&mut self) {
        let (Some(pid), Identity::BuildId(_)) = (self.pid, &self.identity) else { return };
        self.mapping = pid.mapping_at(self.address).map(|mapping| {
            let path = as_path(mapping.path());
            let below = pid.root_path().and_then(|root| path.strip_prefix(root).ok());
            let path = Path::new("/").join(below.unwrap_or(path)).into_os_string().into_vec();
            KernelFile { inode: mapping.file(), path, is_deleted: mapping.is_deleted() }
        });
    }

    /// The file that the kernel has behind the mapping.
    pub fn mapped(&self) -> Option<FileHandle> {
        self.pid?.mapped_file(MappedFile { path: &self.path, address: self.address })
    }

    /// The kernel's path first.
    fn paths(&self) -> impl Iterator<Item = &Path> {
        self.mapping.iter().map(|mapping| as_path(&mapping.path)).chain([self.path()])
    }

    /// The first candidate that can be opened and is the right file.
    pub fn find(&self, pinned: Option<&FileHandle>, tree: &Tree) -> Option<File> {
        let accept = |handle: &FileHandle| match &self.identity {
            Identity::Inode(inode) => {
                handle.has_number_of(*inode).then(|| handle.open(tree.descriptors))?
            }
            Identity::BuildId(wanted) => handle
                .open(tree.descriptors)
                .filter(|file| symbols::build_id_of_file(file).is_ok_and(|found| found == *wanted)),
        };
        // With neither a build id nor an inode, nothing would show that an outer file is another.
        let is_checked = self.mapping.is_some() || !self.lacks_build_id();
        let in_tree = self.paths().flat_map(|path| tree.handles(path));
        let in_tree =
            in_tree.filter(|(_, root)| is_checked || root.is_some() == tree.root.is_some());
        // The program may have been renamed, but an empty build id would match any program.
        let program = self.pid.filter(|_| !self.lacks_build_id()).map(HostPid::program_link);
        let reached = self.pid.filter(|_| tree.root.is_some()).map(|pid| pid.reach(self.path()));
        let by_link =
            [reached, program].into_iter().flatten().filter_map(|path| FileHandle::at(&path));
        // Without a build id, only the inode tells the file from one that has taken its place.
        let inode =
            self.mapping.as_ref().filter(|_| self.lacks_build_id()).map(|mapping| mapping.inode);
        let by_path = in_tree
            .map(|(handle, _)| handle)
            .chain(by_link)
            .filter(|handle| inode.is_none_or(|inode| handle.has_number_of(inode)));
        let mut others = once_with(|| self.mapped()).flatten().chain(by_path);
        let whole = pinned.filter(|_| !self.is_partial).and_then(accept);
        whole.or_else(|| others.find_map(|handle| accept(&handle))).or_else(|| accept(pinned?))
    }

    /// Any user can write to its directory, so it must be the reader's own or root's.
    fn open_perf_map(&self, tree: &Tree) -> Option<File> {
        let (handle, _) =
            tree.handles(self.path()).find(|(_, root)| root.is_some() == tree.root.is_some())?;
        let owners = [0, rustix::process::geteuid().as_raw()];
        handle
            .open(tree.descriptors)
            .filter(|map| map.metadata().is_ok_and(|it| owners.contains(&it.uid())))
    }

    /// Parses the file, or failing that a debug file with the same build id, and calls `then`.
    pub fn parse<T>(
        &self,
        pinned: Option<&FileHandle>,
        tree: &Tree,
        options: &Options,
        then: impl FnOnce(Layout, Resolver) -> T,
    ) -> Option<T> {
        if perf_map::is_path(&self.path) {
            // It grows while the process runs, and a JVM writes it only as it ends.
            let resolve = |addresses: &[u64]| match self.open_perf_map(tree) {
                Some(map) => perf_map::resolve(map, addresses, options),
                None => vec![Symbol::default(); addresses.len()],
            };
            return Some(then(Layout::default(), &resolve));
        }
        let file = self.find(pinned, tree);
        let layout = file.as_ref().map_or_else(Layout::default, |file| Layout {
            build_id: symbols::build_id_of_file(file).unwrap_or_default(),
            segments: symbols::segments_of_file(file).unwrap_or_default(),
        });
        let build_id = match &self.identity {
            Identity::BuildId(build_id) => &build_id[..],
            Identity::Inode(_) => &[],
        };
        let real = tree.handles(self.path()).filter_map(|(file, root)| tree.real_path(&file, root));
        let kernels = self.mapping.iter().map(|mapping| as_path(&mapping.path).into());
        let paths: Vec<PathBuf> = kernels.chain(real).chain([self.path().into()]).collect();
        let then = |resolve: Resolver| then(layout, resolve);
        symbols::with_resolver(file, &paths, build_id, options, tree, then).ok()
    }
}

fn as_path(bytes: &[u8]) -> &Path {
    Path::new(OsStr::from_bytes(bytes))
}
