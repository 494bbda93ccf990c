//! 100,000 short processes, some of them killed, must not fill the directory of ledgers.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::time::Duration;

use qa::{Cmd, Scratch, wait_for};

use crate::pmda::Pmda;

const ROUNDS: u64 = 10;
const PARENTS: u64 = 4;
/// Of each parent in each round.
const CHILDREN: u64 = 2500;
/// What the directory may hold at any time.
const MAX_USAGE: Usage = Usage { files: 2048, kib: 32 << 10 };
/// And when all is quiet again: the kept ledgers, and 16 others, since only up to that many does
/// every sweep look at them all.
const FILES_LEFT: u64 = 16 + ledger::killed::MAX_PER_USER as u64;

/// What a directory holds.
#[derive(Clone, Copy, Default)]
struct Usage {
    files: u64,
    kib: u64,
}

impl Usage {
    fn of(scratch: &Scratch) -> Self {
        let entries = fs::read_dir(scratch.ledger_dir()).unwrap();
        let files = entries.filter_map(|entry| entry.unwrap().metadata().ok());
        files.fold(Self::default(), |sum, file| Self {
            files: sum.files + 1,
            kib: sum.kib + file.blocks() / 2,
        })
    }
}

/// The parents of `swarm.c`, and the sums of what they say that their children did.
struct Swarm<'a> {
    scratch: &'a Scratch,
    program: Cmd,
    peak: Usage,
    allocs: u64,
    frees: u64,
    killed: u64,
    /// The process images that certainly began, and those that a kill may have forestalled.
    images: u64,
    doubtful: u64,
}

impl<'a> Swarm<'a> {
    fn new(scratch: &'a Scratch) -> Self {
        let program = scratch.traced(&scratch.program("soak/swarm.c", &[]));
        let (program, peak) = (program.timeout(10 * qa::DEADLINE), Usage::default());
        Self { scratch, program, peak, allocs: 0, frees: 0, killed: 0, images: 0, doubtful: 0 }
    }

    fn round(&mut self, round: u64) {
        std::thread::scope(|scope| {
            let start = |parent: u64| {
                let words = [CHILDREN, round * PARENTS + parent + 1].map(|n| n.to_string());
                let cmd = self.program.clone().args(words);
                scope.spawn(move || cmd.succeed().stdout)
            };
            let parents: Vec<_> = (0..PARENTS).map(start).collect();
            while parents.iter().any(|parent| !parent.is_finished()) {
                let now = Usage::of(self.scratch);
                self.peak.files = self.peak.files.max(now.files);
                self.peak.kib = self.peak.kib.max(now.kib);
                std::thread::sleep(Duration::from_millis(50));
            }
            for parent in parents {
                let said = parent.join().unwrap();
                let Self { allocs, frees, killed, images, doubtful, .. } = self;
                let sums = [allocs, frees, killed, images, doubtful];
                for (sum, word) in sums.into_iter().zip(said.split_whitespace()) {
                    *sum += word.parse::<u64>().unwrap();
                }
            }
        });
    }

    /// Checks the peak, and that what is left goes while a few more processes come and go.
    fn conclude(&self) {
        let (Usage { files, kib }, left) = (self.peak, Usage::of(self.scratch).files);
        println!("{} processes, {} killed", ROUNDS * PARENTS * CHILDREN, self.killed);
        println!("the directory held at most {files} files and {kib} KiB, and {left} at the end");
        assert!(files <= MAX_USAGE.files && kib <= MAX_USAGE.kib, "the directory is not bounded");
        let later = self.scratch.traced(&self.scratch.command("true"));
        wait_for("the last ledgers to go", || {
            later.succeed();
            (Usage::of(self.scratch).files <= FILES_LEFT).then_some(())
        });
    }
}

pub fn unread() {
    let scratch = Scratch::new();
    let mut swarm = Swarm::new(&scratch);
    (0..ROUNDS).for_each(|round| swarm.round(round));
    swarm.conclude();
}

pub fn read(pmda: &Pmda) {
    let totals = || ["memory.alloc.count", "memory.free.count", "starts"].map(|it| pmda.total(it));
    let (mut swarm, before) = (Swarm::new(pmda.scratch), totals());
    pmda.stays_flat(ROUNDS, |round| swarm.round(round));
    let after = totals();
    let [allocs, frees, starts] = std::array::from_fn(|n| after[n] - before[n]);
    println!("the PMDA has {allocs} allocations, {frees} frees and {starts} starts");
    assert_eq!((allocs, frees), (swarm.allocs, swarm.frees));
    let possible = swarm.images..=swarm.images + swarm.doubtful;
    assert!(possible.contains(&starts), "the starts are not in {possible:?}");
    assert_eq!(pmda.total("memory.live.count"), 0);
    swarm.conclude();
}
