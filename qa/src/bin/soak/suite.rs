//! Running somebody else's tests bare and at each level, and comparing the result of every case.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::time::{Duration, Instant};

use qa::{Cmd, Output, Scratch};

use crate::witness::{counted_images, traced_images};

/// The levels to compare with the bare run.
const LEVELS: [&str; 3] = ["count", "sample", "trace"];
/// How often a unit whose results differ is run again, both bare and traced.
const RETRIES: usize = 3;
/// A unit that takes longer is ended, which shows in its results.
const TIME_LIMIT: Duration = Duration::from_secs(1200);
/// The case that stands for a unit's exit status.
const STATUS: &str = "(exit status)";
/// The result of a case that passed.
pub const PASSED: &str = "passed";

/// The result of each case, by its name.
pub type Results = BTreeMap<String, String>;

/// A test suite.
pub struct Suite {
    pub units: Vec<Unit>,
    /// Finds the results in what a unit printed, or left in its directory.
    pub results: fn(&Scratch, &Output) -> Results,
    /// More flags for the two levels that are run under `rtrace stat`.
    pub stat_flags: &'static [&'static str],
}

/// The cases that one command runs.
pub struct Unit {
    pub name: String,
    /// A command line, for `sh`.
    pub command: String,
    /// Whether no other unit may run beside it.
    pub alone: bool,
}

/// What the comparisons at one level came to.
#[derive(Default)]
struct Tally {
    cases: usize,
    passed: usize,
    /// The units that fail bare before any case has passed.
    broken: usize,
    images: usize,
    flaky: usize,
    harmed: usize,
}

/// One run of a unit.
struct Run {
    results: Results,
    /// How many process images the agent counted, or what is wrong with its counts.
    images: Result<usize, String>,
    output: Output,
}

impl Suite {
    /// Prints each difference and a table, and panics if the agent changed a result.
    /// `$UNITS` narrows it to the units that it names. `install` has an install of its own, which the
    /// tests can read with whatever else is there.
    pub fn compare(&self, install: &Scratch) {
        let only = std::env::var("UNITS").unwrap_or_default();
        let chosen = |unit: &&Unit| only.is_empty() || only.split(' ').any(|it| it == unit.name);
        if !self.units.iter().any(|unit| chosen(&unit)) {
            return println!("skipped: UNITS names none of its programs");
        }
        let tallies = Mutex::default();
        // Most tests spend most of their time asleep.
        let crowd = 3 * std::thread::available_parallelism().map_or(1, usize::from);
        for (alone, workers) in [(false, crowd), (true, 1)] {
            let queue = Mutex::new(self.units.iter().filter(chosen).filter(|it| it.alone == alone));
            let next = || queue.lock().unwrap().next();
            let work = || {
                while let Some(unit) = next() {
                    let start = Instant::now();
                    self.compare_unit(install, unit, &tallies);
                    if start.elapsed() > Duration::from_secs(120) {
                        println!("{} took {} s", unit.name, start.elapsed().as_secs());
                    }
                }
            };
            std::thread::scope(|scope| (0..workers).for_each(|_| drop(scope.spawn(work))));
        }

        let tallies = tallies.into_inner().unwrap();
        println!("level    cases  pass bare  images  flaky  harmed");
        for (level, it) in LEVELS.iter().zip(&tallies) {
            let Tally { cases, passed, images, flaky, harmed, .. } = it;
            println!("{level:7}{cases:7}{passed:11}{images:8}{flaky:7}{harmed:8}");
        }
        assert!(tallies.iter().all(|it| it.harmed == 0), "the agent changed results");
        let Tally { cases, passed, broken, .. } = tallies[0];
        assert!(passed > cases / 2 && broken <= self.units.len() / 20, "the suite fails here");
    }

    fn compare_unit(&self, install: &Scratch, unit: &Unit, tallies: &Mutex<[Tally; 3]>) {
        let Run { results, output, .. } = self.run(install, unit, None);
        let passed = results.values().filter(|result| *result == PASSED).count();
        if !output.status.success() {
            println!("{} fails without the agent, with {passed} cases passed", unit.name);
        }
        let mut bare = vec![results];
        for (index, level) in LEVELS.into_iter().enumerate() {
            let mut traced = vec![self.run(install, unit, Some(level))];
            let first = traced[0].results.clone();
            let cases: BTreeSet<_> = bare[0].keys().chain(first.keys()).cloned().collect();
            let differs = |case: &&String| bare[0].get(*case) != first.get(*case);
            let mut suspects: Vec<_> = cases.iter().filter(differs).collect();
            let differing = suspects.len();
            let describe = |case: &str, bare: &Results, traced: &Results| {
                let [was, is] = [bare, traced].map(|it| it.get(case).map_or("absent", |it| it));
                format!("{} at {level}: {case}: {was} bare, {is} traced", unit.name)
            };
            for case in suspects.iter().take(4) {
                println!("to run again: {}", describe(case, &bare[0], &first));
            }

            // A case is flaky if some traced run gave it a result that some bare run did.
            for retry in 1..=RETRIES {
                if suspects.is_empty() {
                    break;
                }
                if bare.len() == retry {
                    bare.push(self.run(install, unit, None).results);
                }
                traced.push(self.run(install, unit, Some(level)));
                let agree = |case| {
                    traced.iter().any(|a| bare.iter().any(|b| a.results.get(case) == b.get(case)))
                };
                suspects.retain(|&case| !agree(case));
            }
            for case in &suspects {
                println!("HARMED: {}", describe(case, &bare[0], &first));
            }
            // No other run makes up for one whose counts are wrong.
            let shown = traced.iter().find(|run| run.images.is_err()).or(traced.last()).unwrap();
            if let Err(fault) = &shown.images {
                println!("HARMED: {} at {level}: {fault}", unit.name);
            }
            let harmed = suspects.len() + usize::from(shown.images.is_err());
            if harmed > 0 {
                let log = format!("soak-{}-{level}.log", unit.name.replace('/', "-"));
                let log = qa::target_dir().join(log);
                std::fs::write(&log, shown.output.to_string()).unwrap();
                println!("its output is in {}", log.display());
            }

            let tally = &mut tallies.lock().unwrap()[index];
            tally.cases += cases.len() - [STATUS].len();
            tally.passed += passed;
            tally.broken += usize::from(passed == 0 && !output.status.success());
            tally.images += shown.images.as_ref().unwrap_or(&0);
            tally.flaky += differing - suspects.len();
            tally.harmed += harmed;
        }
    }

    /// Runs a unit in a new directory, with the `rtrace` of `install`.
    fn run(&self, install: &Scratch, unit: &Unit, level: Option<&str>) -> Run {
        let scratch = Scratch::new();
        let rtrace = scratch.command(install.installed("usr/bin/rtrace"));
        let launcher = match level {
            None => scratch.command("env"),
            Some("trace") => rtrace.args(["record", "-q", "-e", "all", "-o", "t", "--"]),
            Some(level) => rtrace
                .args(["stat", "-n", "0", "-e", "all", "--level", level])
                .args(self.stat_flags)
                .args(["--json", "stat.json", "--"]),
        };
        let cmd = install.command("sh").args(["-c", &format!("exec {}", unit.command)]);
        let cmd = cmd.input("/dev/null").timeout(2 * TIME_LIMIT);
        let output = cmd.under(launcher).under(sandbox(install, &scratch)).output();
        let mut results = (self.results)(&scratch, &output);
        results.insert(STATUS.into(), output.status.to_string());

        let images = match level {
            None => Ok(0),
            Some("trace") => traced_images(&scratch.path("t")),
            Some(_) => counted_images(&scratch.path("stat.json"), &output),
        };
        Run { results, images, output }
    }
}

/// A launcher whose command has a network of loopback alone, sees no socket, device or process of
/// the host's, and can write only to `scratch` and to temporary directories of its own.
fn sandbox(install: &Scratch, scratch: &Scratch) -> Cmd {
    let mut bwrap = scratch.command("timeout").arg(TIME_LIMIT.as_secs().to_string());
    bwrap = bwrap.args(["bwrap", "--unshare-all", "--die-with-parent", "--clearenv"]);
    for path in ["/usr", "/etc", "/bin", "/sbin", "/lib", "/lib64", "/sys"] {
        bwrap = bwrap.args(["--ro-bind", path, path]);
    }
    let (home, installed) = (scratch.dir().to_str().unwrap(), install.dir().to_str().unwrap());
    bwrap
        .args(["--dev", "/dev", "--proc", "/proc", "--tmpfs", "/tmp", "--tmpfs", "/var/tmp"])
        .args(["--ro-bind", installed, installed, "--bind", home, home, "--chdir", home])
        .args(["--setenv", "HOME", home, "--setenv", "PATH", "/usr/bin:/bin"])
        .args(["--setenv", "LANG", "C.UTF-8", "--"])
}
