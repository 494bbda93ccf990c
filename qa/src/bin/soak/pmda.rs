//! The one PMDA that watches the loads, behind a real pmcd, and its memory.

use std::cell::RefCell;
use std::fs;
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use qa::{Pmcd, Scratch, procfs};

/// What it may gain once a load is under way: 13 bytes for each later short process.
const FLAT_KIB: u64 = 1024;

pub struct Pmda<'a> {
    /// Its ledgers are those of this scratch.
    pub scratch: &'a Scratch,
    pub pmcd: Pmcd<'a>,
    pid: u32,
    /// Its resident KiB after each round of each load.
    sizes: RefCell<Vec<u64>>,
}

impl<'a> Pmda<'a> {
    pub fn start(scratch: &'a Scratch) -> Self {
        let pmcd = Pmcd::start(scratch);
        assert_eq!(pmcd.single("rtrace.pmda.watching"), 1);
        Self { scratch, pid: find(scratch), pmcd, sizes: RefCell::default() }
    }

    /// A sum for the host, as in `memory.alloc.count`.
    pub fn total(&self, leaf: &str) -> u64 {
        self.pmcd.single(&format!("rtrace.total.{leaf}"))
    }

    /// Runs the rounds of a load while a client fetches every metric each second. The PMDA's memory
    /// must stay where the first two rounds left it.
    pub fn stays_flat(&self, rounds: u64, mut round: impl FnMut(u64)) {
        let fetch = self.pmcd.client("pminfo").args(["-f", "rtrace"]);
        let sizes: Vec<u64> = std::thread::scope(|scope| {
            let (_busy, done) = channel::<()>();
            scope.spawn(move || {
                while done.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
                    fetch.succeed();
                }
            });
            (0..rounds).map(|n| (round(n), procfs::number(self.pid, "VmRSS")).1).collect()
        });
        println!("the PMDA's resident KiB after each round: {sizes:?}");
        self.sizes.borrow_mut().extend(&sizes);
        assert!(sizes[sizes.len() - 1] <= sizes[0].max(sizes[1]) + FLAT_KIB, "the PMDA grows");
    }

    /// It must be the process that it was, and have found nothing wrong with any ledger.
    pub fn conclude(&self) {
        let sizes = self.sizes.borrow();
        if let [first, .., last] = sizes[..] {
            let most = sizes.iter().max().unwrap();
            println!("resident KiB: {first} first, {last} last, {most} at most");
        }
        println!("{} starts, {} readings of all ledgers", self.total("starts"), self.refreshes());
        assert_eq!(find(self.scratch), self.pid);
        let rejected = self.pmcd.client("pminfo").arg("rtrace.pmda.rejected").succeed().stdout;
        for metric in rejected.lines().chain(["rtrace.pmda.overflows", "rtrace.total.processes"]) {
            assert_eq!(self.pmcd.single(metric), 0, "{metric}");
        }
    }

    fn refreshes(&self) -> u64 {
        self.pmcd.single("rtrace.pmda.refresh.count")
    }
}

/// The PMDA among the descendants of this process.
fn find(scratch: &Scratch) -> u32 {
    let (program, mut family) = (scratch.pmda().canonicalize().unwrap(), vec![std::process::id()]);
    while let Some(pid) = family.pop() {
        if fs::read_link(format!("/proc/{pid}/exe")).is_ok_and(|exe| exe == program) {
            return pid;
        }
        family.extend(procfs::children(pid));
    }
    panic!("the PMDA is not running");
}
