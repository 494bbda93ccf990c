//! The contents of another process's memory, and the state of its pages.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;

use crate::HostPid;

impl HostPid {
    /// Its address space as a read-only file, in which an offset is an address. Reading an absent
    /// page faults it in.
    pub fn memory(self) -> io::Result<File> {
        File::open(self.path("mem"))
    }

    /// The same, also for writing. That takes the right to trace it.
    pub fn writable_memory(self) -> io::Result<File> {
        File::options().read(true).write(true).open(self.path("mem"))
    }

    /// The file behind one of its descriptors, opened anew for writing.
    pub fn reopen_descriptor(self, descriptor: u64) -> io::Result<File> {
        File::options().write(true).open(self.path(&format!("fd/{descriptor}")))
    }

    pub fn pagemap(self) -> io::Result<Pagemap> {
        File::open(self.path("pagemap")).map(Pagemap)
    }
}

/// An open `/proc/PID/pagemap`.
pub struct Pagemap(File);

impl Pagemap {
    /// The entries of `count` pages. A page's number is its address divided by the page size.
    pub fn entries(&self, first_page: u64, count: usize) -> io::Result<Vec<PageEntry>> {
        let mut bytes = vec![0; count * 8];
        self.0.read_exact_at(&mut bytes, first_page * 8)?;
        Ok(words(&bytes).map(PageEntry).collect())
    }
}

/// The state of one virtual page.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PageEntry(u64);

impl PageEntry {
    pub fn is_present(self) -> bool {
        self.0 & 1 << 63 != 0
    }

    /// A guard page, as glibc 2.42 puts below a thread's stack, has that bit too.
    pub fn is_swapped(self) -> bool {
        self.0 & (1 << 62 | 1 << 58) == 1 << 62
    }

    pub fn is_file_or_shared(self) -> bool {
        self.0 & 1 << 61 != 0
    }

    /// Whether nothing else maps it.
    pub fn is_exclusive(self) -> bool {
        self.0 & 1 << 56 != 0
    }

    /// Its physical frame, if it is present and the reader has `CAP_SYS_ADMIN`.
    pub fn frame(self) -> Option<u64> {
        Some(self.0 & ((1 << 55) - 1)).filter(|&frame| frame != 0 && self.is_present())
    }
}

/// `/proc/kpageflags` and `/proc/kpagecount`, which only root can open.
pub struct PageFrames {
    flags: File,
    counts: File,
}

impl PageFrames {
    pub fn open() -> io::Result<Self> {
        Ok(Self { flags: File::open("/proc/kpageflags")?, counts: File::open("/proc/kpagecount")? })
    }

    /// The flags of a physical frame, and how many times it is mapped.
    pub fn flags_and_count(&self, frame: u64) -> Option<(u64, u64)> {
        let word = |file: &File| {
            let mut bytes = [0; 8];
            file.read_exact_at(&mut bytes, frame * 8).ok().map(|()| u64::from_ne_bytes(bytes))
        };
        word(&self.flags).zip(word(&self.counts))
    }
}

pub(crate) fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|&word| u64::from_ne_bytes(word))
}
