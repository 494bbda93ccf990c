//! The mean between samples, which follows the process unless a user has fixed it.

use std::thread::sleep;
use std::time::Duration;

use ledgers::{Ledger, Watcher};
use qa::{Running, Scratch, wait_for};
use resource::Level;

const KIB: u64 = 1024;

/// A traced `tides.c`.
struct Tides {
    running: Running,
    /// The process that takes the commands.
    pid: u32,
    scratch: Scratch,
}

impl Tides {
    fn start(flags: &[&str]) -> Self {
        let scratch = Scratch::new();
        let launcher = scratch.rtrace(&["run"]).args(flags).arg("--");
        let running = scratch.program("tides.c", &[]).under(launcher).spawn();
        let mut tides = Self { pid: running.pid(), running, scratch };
        tides.tell("drip 1");
        tides
    }

    fn tell(&mut self, command: &str) {
        self.running.order(&[command]);
    }

    fn fork(&mut self) {
        self.running.send_line("fork");
        self.pid = self.running.read_line().parse().unwrap();
        self.running.expect_line("done");
    }

    /// Idles for more than a second, and then leaks 72 KB: far less than the first mean.
    fn be_quiet(&mut self) {
        sleep(Duration::from_millis(1100));
        self.tell("drip 1000");
    }

    fn with_ledger<T>(&self, then: impl FnOnce(&Ledger) -> T) -> T {
        let mut watcher = Watcher::new(self.scratch.ledger_dir());
        watcher.update();
        then(watcher.live().find(|ledger| ledger.image().pid.get() == self.pid).unwrap())
    }

    fn mean(&self) -> u64 {
        self.with_ledger(|ledger| ledger.snapshot().sample_bytes)
    }

    /// A figure of the site in a function, as a multiple of the truth.
    fn estimate(&self, function: &str, figure: &str, truth: u64) -> f64 {
        let report = self.scratch.report(&["stat", "-p", &self.pid.to_string()], None);
        let sites = report.json["sites"].as_array().unwrap().iter();
        let sites = sites.filter(|site| site["stack"][0]["function"] == function);
        sites.map(|site| site["metrics"][figure].as_f64().unwrap()).sum::<f64>() / truth as f64
    }
}

#[test]
#[ignore = "slow"]
fn a_quiet_program_is_sampled_finely_and_a_busy_one_is_not() {
    let mut tides = Tides::start(&[]);
    tides.be_quiet();
    assert_eq!(tides.mean(), 4 * KIB);

    // Each step is some 100 samples. All 1,000 have a standard deviation of 3%, where the first
    // mean would give 35%.
    for _ in 0..10 {
        sleep(Duration::from_millis(150));
        tides.tell("fill 400");
        tides.tell("fill 0");
    }
    tides.tell("fill 1");
    let estimate = tides.estimate("fill", "alloc.bytes", 4_001_000);
    assert!((0.82..1.18).contains(&estimate), "{estimate}");

    wait_for("the largest mean", || {
        tides.tell("rush 100000");
        (tides.mean() == 512 * KIB).then_some(())
    });
    wait_for("the smallest mean again", || {
        tides.be_quiet();
        (tides.mean() == 4 * KIB).then_some(())
    });
}

#[test]
#[ignore = "slow"]
fn live_samples_raise_the_mean_until_they_are_freed() {
    let mut tides = Tides::start(&[]);
    tides.be_quiet();
    // At 3 MB a second, 4 MB make 512 samples at 4 KiB, and some 230 at 8 KiB.
    for step in 1..=20 {
        sleep(Duration::from_millis(70));
        tides.tell(&format!("fill {}", step * 200));
    }
    tides.be_quiet();
    assert_eq!(tides.mean(), 8 * KIB);
    let estimate = tides.estimate("fill", "live.bytes", 4_000_000);
    assert!((0.8..1.2).contains(&estimate), "{estimate}");
    tides.tell("fill 0");
    tides.be_quiet();
    assert_eq!(tides.mean(), 4 * KIB);
}

#[test]
fn a_child_starts_afresh_and_adapts_by_itself() {
    let mut tides = Tides::start(&[]);
    tides.be_quiet();
    tides.fork();
    assert_eq!(tides.mean(), 512 * KIB);
    tides.be_quiet();
    assert_eq!(tides.mean(), 4 * KIB);
}

#[test]
fn a_mean_that_is_given_or_stored_stays_also_in_a_child() {
    let mut tides = Tides::start(&["--sample-bytes", "512k"]);
    tides.fork();
    tides.be_quiet();
    assert_eq!(tides.mean(), 512 * KIB);

    let mut tides = Tides::start(&[]);
    tides.be_quiet();
    tides.with_ledger(|ledger| ledger.set_sample_bytes(4 * KIB)).unwrap();
    tides.tell("rush 10000");
    assert_eq!(tides.mean(), 4 * KIB);
    tides.fork();
    tides.tell("rush 10000");
    assert_eq!(tides.mean(), 4 * KIB);
}

#[test]
fn the_mean_goes_back_at_level_count() {
    let mut tides = Tides::start(&[]);
    tides.be_quiet();
    tides.with_ledger(|ledger| ledger.set_level(Level::Count)).unwrap();
    tides.be_quiet();
    assert_eq!(tides.mean(), 512 * KIB);
}

#[test]
fn a_filter_against_the_clock_stops_adapting_and_an_unseen_one_kills_nothing() {
    for (call, mean) in [("prctl", 512 * KIB), ("inline", 4 * KIB)] {
        let mut tides = Tides::start(&[]);
        tides.tell(&format!("filter {call}"));
        tides.be_quiet();
        assert_eq!(tides.mean(), mean, "{call}");
    }
}
