//! The files `stat`, `statm`, `status`, `limits` and `syscall`. None of them takes the process's
//! memory lock, as `maps` does.

use std::fs::Metadata;
use std::os::unix::fs::MetadataExt;
use std::str::FromStr;

use crate::{HostPid, NamespacePid};

/// Fields of `stat`.
#[derive(Clone, Copy, Debug)]
pub struct Stat {
    /// False for a zombie.
    pub is_running: bool,
    pub parent: HostPid,
    /// When it started, in clock ticks since boot.
    pub start_ticks: u64,
    /// Where the `brk` heap begins, or 0 if the reader may not know.
    pub start_brk: u64,
}

/// The four user ids, or group ids, of a process.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ids {
    pub real: u32,
    pub effective: u32,
    pub saved: u32,
    pub filesystem: u32,
}

impl Ids {
    pub fn contains(self, id: u32) -> bool {
        [self.real, self.effective, self.saved, self.filesystem].contains(&id)
    }
}

/// Fields of `status`.
#[derive(Clone, Debug)]
pub struct Status {
    /// The process that this thread belongs to.
    pub process: HostPid,
    /// 0 if the parent is outside the reader's pid namespace.
    pub parent: HostPid,
    pub tracer: Option<HostPid>,
    pub namespace_pid: NamespacePid,
    pub uid: Ids,
    pub gid: Ids,
    pub groups: Vec<u32>,
    pub effective_capabilities: u64,
    pub has_seccomp_filter: bool,
    /// Whether seccomp allows it only four calls.
    pub is_strictly_confined: bool,
    pub has_shadow_stack: bool,
    /// The letter of its state, such as `S` if it sleeps, or `T` if job control has stopped it.
    pub state: char,
    /// A bit for each signal that it has a handler for.
    pub caught_signals: u64,
    pub threads: u64,
    /// Whether all its threads have ended, so that it waits to be reaped.
    pub is_zombie: bool,
    /// In bytes, as are the next two.
    pub resident_anon: u64,
    pub resident_file: u64,
    pub resident_shared: u64,
}

impl Status {
    /// Whether it may make files in a directory: by the mode alone, for its file-system user and its groups.
    pub fn may_write(&self, directory: &Metadata) -> bool {
        let (uid, group) = (self.uid.filesystem, directory.gid());
        let is_member = self.gid.filesystem == group || self.groups.contains(&group);
        let shift = if uid == directory.uid() { 6 } else { 3 * u32::from(is_member) };
        uid == 0 || directory.mode() >> shift & 0o7 == 0o7
    }
}

/// What the kernel shows of a sleeping thread without stopping it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BlockedCall {
    /// That of its system call, or -1 if it is in none.
    pub number: i64,
    /// Those of that call.
    pub arguments: Vec<u64>,
    pub stack_pointer: u64,
    pub instruction_pointer: u64,
}

/// Lines that each begin with a label, such as `Uid:`.
pub(crate) struct Labelled(pub(crate) String);

impl Labelled {
    fn words(&self, label: &str) -> impl Iterator<Item = &str> {
        let line = self.0.lines().find_map(|line| line.strip_prefix(label));
        line.unwrap_or_default().split_whitespace()
    }

    pub(crate) fn first<T: FromStr>(&self, label: &str) -> Option<T> {
        self.words(label).next()?.parse().ok()
    }

    fn mask(&self, label: &str) -> Option<u64> {
        u64::from_str_radix(self.words(label).next()?, 16).ok()
    }

    fn numbers(&self, label: &str) -> Vec<u32> {
        self.words(label).filter_map(|word| word.parse().ok()).collect()
    }

    fn ids(&self, label: &str) -> Option<Ids> {
        let [real, effective, saved, filesystem] = self.numbers(label).try_into().ok()?;
        Some(Ids { real, effective, saved, filesystem })
    }
}

impl HostPid {
    pub fn stat(self) -> Option<Stat> {
        // The process's own `stat` sums over all its threads, which is slow when there are many.
        let line = self.read_text(&format!("task/{self}/stat"))?;
        let fields: Vec<&str> = line.rsplit(')').next()?.split_whitespace().collect();
        // Numbered as in proc(5), where the first after the name is 3.
        let field = |number: usize| fields.get(number - 3).copied();
        Some(Stat {
            is_running: !["Z", "X"].contains(&field(3)?),
            parent: field(4)?.parse().ok()?,
            start_ticks: field(22)?.parse().ok()?,
            start_brk: field(47).and_then(|word| word.parse().ok()).unwrap_or(0),
        })
    }

    pub fn status(self) -> Option<Status> {
        let lines = Labelled(self.read_text("status")?);
        let bytes = |label| lines.first(label).unwrap_or(0_u64) << 10;
        let threads = lines.first("Threads:")?;
        Some(Status {
            process: lines.first("Tgid:")?,
            parent: lines.first("PPid:")?,
            tracer: lines.first("TracerPid:").filter(|tracer: &Self| tracer.get() != 0),
            // A kernel without pid namespaces has no such line.
            namespace_pid: NamespacePid::new(lines.numbers("NSpid:").pop().unwrap_or(self.get())),
            uid: lines.ids("Uid:")?,
            gid: lines.ids("Gid:")?,
            groups: lines.numbers("Groups:"),
            effective_capabilities: lines.mask("CapEff:")?,
            has_seccomp_filter: lines.first("Seccomp:") == Some(libc::SECCOMP_MODE_FILTER),
            is_strictly_confined: lines.first("Seccomp:") == Some(libc::SECCOMP_MODE_STRICT),
            has_shadow_stack: lines.words("x86_Thread_features:").any(|word| word == "shstk"),
            state: lines.first("State:")?,
            caught_signals: lines.mask("SigCgt:").unwrap_or(0),
            threads,
            is_zombie: lines.first("State:") == Some('Z') && threads <= 1,
            resident_anon: bytes("RssAnon:"),
            resident_file: bytes("RssFile:"),
            resident_shared: bytes("RssShmem:"),
        })
    }

    /// Its resident size in bytes, which is 0 for a zombie.
    pub fn resident_bytes(self) -> Option<u64> {
        let pages: u64 = self.read_text("statm")?.split(' ').nth(1)?.parse().ok()?;
        Some(pages * rustix::param::page_size() as u64)
    }

    /// Its soft `RLIMIT_NOFILE`.
    pub fn descriptor_limit(self) -> Option<u64> {
        Labelled(self.read_text("limits")?).first("Max open files")
    }

    /// Its soft `RLIMIT_NPROC`, unless that is unlimited.
    pub fn process_limit(self) -> Option<u64> {
        Labelled(self.read_text("limits")?).first("Max processes")
    }

    /// Its soft `RLIMIT_FSIZE`, unless that is unlimited.
    pub fn file_size_limit(self) -> Option<u64> {
        Labelled(self.read_text("limits")?).first("Max file size")
    }

    /// `None` while the thread is on a processor.
    pub fn blocked_call(self) -> Option<BlockedCall> {
        let line = self.read_text("syscall")?;
        let hex = |word: &str| u64::from_str_radix(word.strip_prefix("0x")?, 16).ok();
        let mut arguments: Vec<u64> = line.split_whitespace().filter_map(hex).collect();
        let (instruction_pointer, stack_pointer) = (arguments.pop()?, arguments.pop()?);
        Some(BlockedCall {
            number: line.split(' ').next()?.parse().ok()?,
            arguments,
            stack_pointer,
            instruction_pointer,
        })
    }
}
