//! Times workloads in several ways of running them, and prints each way against the bare run.

use std::cell::LazyCell;
use std::ops::{Div, Sub};
use std::time::{Duration, Instant};

use qa::Cmd;

use crate::Bench;
use crate::rounds::{Figure, Times, interleave, interleave_slices};

/// A command to time.
pub struct Workload {
    pub name: String,
    pub cmd: Cmd,
    /// How often each way runs it.
    pub rounds: usize,
    /// How many operations one run makes, if the cost of one is of interest.
    pub operations: Option<u32>,
}

/// A way to run a workload.
pub struct Way {
    pub name: &'static str,
    /// The words that go before the workload's.
    pub launcher: Cmd,
    pub target: Option<Target>,
    /// Whether to count its instructions too, which takes ten times as long as a run.
    pub is_counted: bool,
}

impl Way {
    pub fn new(name: &'static str, launcher: Cmd) -> Self {
        Self { name, launcher, target: None, is_counted: false }
    }
}

/// The most that a way may cost.
#[derive(Clone, Copy)]
pub enum Target {
    /// A multiple of the bare run's time.
    Ratio(f64),
    /// Seconds added to each of the workload's operations.
    Added(f64),
}

impl Bench {
    /// Prints the names of the columns of [`Self::compare`].
    pub fn columns(&self) {
        row(["workload", "way", "bare ms", "min", "median", "cpu", "instr", "added/op", "target"]);
    }

    /// Prints a row for each workload and way, from whole runs. The fastest of those are judged, since
    /// they met the least noise.
    pub fn compare(&self, workloads: &[Workload], ways: &[Way]) {
        self.rows(workloads, ways, interleave, |times, bare, figure| figure(times.min, bare.min));
    }

    /// The same from runs in slices. The median round is judged, since all runs of one met the same noise.
    pub fn compare_in_slices(&self, workloads: &[Workload], ways: &[Way]) {
        self.rows(workloads, ways, interleave_slices, Times::median_by);
    }

    fn rows(
        &self,
        workloads: &[Workload],
        ways: &[Way],
        measure: fn(&[Cmd], usize) -> Vec<Times>,
        judged: fn(&Times, &Times, Figure) -> f64,
    ) {
        for workload in workloads {
            let mut commands = vec![workload.cmd.clone()];
            commands.extend(ways.iter().map(|way| workload.cmd.under(way.launcher.clone())));
            let times = measure(&commands, self.rounds.unwrap_or(workload.rounds));
            let bare = &times[0];
            let bare_count = LazyCell::new(|| self.instructions(&workload.cmd));
            for ((way, times), cmd) in ways.iter().zip(&times[1..]).zip(&commands[1..]) {
                let count = way.is_counted.then(|| self.instructions(cmd) / *bare_count);
                let ratio = judged(times, bare, f64::div);
                let added =
                    workload.operations.map(|n| judged(times, bare, f64::sub) / f64::from(n));
                let target = way.target.map(|target| match target {
                    Target::Ratio(most) => verdict(&format!("{most:.2}x"), ratio <= most),
                    Target::Added(most) => {
                        verdict(&duration(most), added.expect("a count of operations") <= most)
                    }
                });
                row([
                    &workload.name,
                    way.name,
                    &format!("{:.1}", bare.min * 1e3),
                    &format!("{:.3}x", times.min / bare.min),
                    &format!("{:.3}x", times.median_by(bare, f64::div)),
                    &format!("{:.2}x", times.cpu / bare.cpu),
                    &count.map(|ratio| format!("{ratio:.3}x")).unwrap_or_default(),
                    &added.map(duration).unwrap_or_default(),
                    &target.unwrap_or_default(),
                ]);
            }
        }
    }

    /// The instructions of a command and its children outside the kernel, which no other load on the
    /// machine changes. Cachegrind slows a program down, so the mean between samples is held at that
    /// of a busy one.
    pub fn instructions(&self, cmd: &Cmd) -> f64 {
        self.cachegrind(cmd, "--trace-children=yes")
    }

    /// The same without its children. Under Valgrind an agent cannot map its rings, so of a recording
    /// only the recorder can be counted.
    pub fn own_instructions(&self, cmd: &Cmd) -> f64 {
        self.cachegrind(cmd, "--trace-children=no")
    }

    fn cachegrind(&self, cmd: &Cmd, children: &str) -> f64 {
        let flags =
            ["--tool=cachegrind", "--cache-sim=no", children, "--cachegrind-out-file=/dev/null"];
        let mean = resource::env::DEFAULT_SAMPLE_BYTES.to_string();
        let counted = cmd
            .under(self.scratch.command("valgrind").args(flags))
            .env("RTRACE_SAMPLE_BYTES", mean);
        let log = counted.timeout(Duration::from_secs(600)).succeed().stderr;
        let counts = log
            .lines()
            .filter(|line| line.contains("refs:"))
            .filter_map(|line| line.rsplit(' ').next());
        let sum: f64 = counts.map(|count| count.replace(',', "").parse::<f64>().unwrap()).sum();
        assert!(sum > 0.0, "{log}");
        sum
    }
}

/// A target, and whether it was met.
pub fn verdict(target: &str, met: bool) -> String {
    format!("{target} {}", if met { "met" } else { "MISSED" })
}

fn row([workload, way, bare, min, median, cpu, count, added, target]: [&str; 9]) {
    let line = format!(
        "{workload:26} {way:10} {bare:>8} {min:>8} {median:>8} {cpu:>6} {count:>7} {added:>9}  {target}"
    );
    println!("{}", line.trim_end());
}

fn duration(seconds: f64) -> String {
    if seconds.abs() < 1e-6 {
        format!("{:.1} ns", seconds * 1e9)
    } else {
        format!("{:.1} us", seconds * 1e6)
    }
}

/// Runs a command, and gives its seconds, its most resident megabytes and its output.
pub fn time_and_size(bench: &Bench, cmd: &Cmd) -> (f64, f64, String) {
    let timed = cmd.under(bench.scratch.command("/usr/bin/time").args(["--format", "%M"]));
    let start = Instant::now();
    let output = timed.succeed();
    let kibibytes: f64 = output.stderr.trim().parse().unwrap();
    (start.elapsed().as_secs_f64(), kibibytes * 1024.0 / 1e6, output.stdout)
}
