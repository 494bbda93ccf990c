//! Times workloads in several ways of running them, and prints each way against the bare run.

use std::cell::LazyCell;
use std::process::Stdio;
use std::time::{Duration, Instant};

use qa::Cmd;

use crate::Bench;

/// A command to time.
pub struct Workload {
    pub name: String,
    pub cmd: Cmd,
    /// How often each way runs it. Short runs need more rounds to find a quiet moment.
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

/// The most that a way may cost, judged on the minima.
#[derive(Clone, Copy)]
pub enum Target {
    /// A multiple of the bare run's time.
    Ratio(f64),
    /// Seconds added to each of the workload's operations.
    Added(f64),
}

/// Seconds that the rounds of one way took.
pub struct Times {
    pub min: f64,
    rounds: Vec<f64>,
    /// The mean processor time of the command and all that it waited for.
    pub cpu: f64,
}

impl Times {
    /// The median of each round's own ratio, in which a slow spell of the machine cancels out.
    fn median_ratio(&self, bare: &Self) -> f64 {
        median(self.rounds.iter().zip(&bare.rounds).map(|(time, bare)| time / bare).collect())
    }
}

impl Bench {
    /// Prints the names of the columns of [`Self::compare`].
    pub fn columns(&self) {
        row(["workload", "way", "bare ms", "min", "median", "cpu", "instr", "added/op", "target"]);
    }

    /// Prints a row for each workload and way.
    pub fn compare(&self, workloads: &[Workload], ways: &[Way]) {
        for workload in workloads {
            let mut commands = vec![workload.cmd.clone()];
            commands.extend(ways.iter().map(|way| workload.cmd.under(way.launcher.clone())));
            let times = interleave(&commands, self.rounds.unwrap_or(workload.rounds));
            let bare = &times[0];
            let bare_count = LazyCell::new(|| self.instructions(&workload.cmd));
            for ((way, times), cmd) in ways.iter().zip(&times[1..]).zip(&commands[1..]) {
                let count = way.is_counted.then(|| self.instructions(cmd) / *bare_count);
                let ratio = times.min / bare.min;
                let added = workload.operations.map(|n| (times.min - bare.min) / f64::from(n));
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
                    &format!("{ratio:.3}x"),
                    &format!("{:.3}x", times.median_ratio(bare)),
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

/// The indices of `count` things in the order of one round. Each takes its turn at going first.
pub fn turns(round: usize, count: usize) -> impl Iterator<Item = usize> {
    (0..count).map(move |turn| (turn + round) % count)
}

pub fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

/// Runs a command, and gives its seconds, its most resident megabytes and its output.
pub fn time_and_size(bench: &Bench, cmd: &Cmd) -> (f64, f64, String) {
    let timed = cmd.under(bench.scratch.command("/usr/bin/time").args(["--format", "%M"]));
    let start = Instant::now();
    let output = timed.succeed();
    let kibibytes: f64 = output.stderr.trim().parse().unwrap();
    (start.elapsed().as_secs_f64(), kibibytes * 1024.0 / 1e6, output.stdout)
}

/// Runs every command once in each round, so that a slow spell of the machine falls on all alike.
pub fn interleave(commands: &[Cmd], rounds: usize) -> Vec<Times> {
    let mut samples = vec![(Vec::new(), 0.0); commands.len()];
    for round in 0..rounds {
        for index in turns(round, commands.len()) {
            let before = processor_seconds("self", CHILDRENS_TIME);
            samples[index].0.push(time(&commands[index]));
            samples[index].1 += processor_seconds("self", CHILDRENS_TIME) - before;
        }
    }
    let summary = |(walls, cpu): (Vec<f64>, f64)| {
        let min = walls.iter().copied().fold(f64::MAX, f64::min);
        Times { min, rounds: walls, cpu: cpu / rounds as f64 }
    };
    samples.into_iter().map(summary).collect()
}

fn time(cmd: &Cmd) -> f64 {
    let mut command = cmd.to_std();
    command.stdout(Stdio::null()).stderr(Stdio::piped());
    let start = Instant::now();
    let output = command.output().unwrap_or_else(|error| panic!("cannot start `{cmd}`: {error}"));
    let seconds = start.elapsed().as_secs_f64();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "`{cmd}` failed: {}\n{errors}", output.status);
    seconds
}

/// The numbers of the first of two fields of `/proc/PID/stat`: the user time, before the system time.
pub const OWN_TIME: usize = 14;
const CHILDRENS_TIME: usize = 16;

/// To the clock tick.
pub fn processor_seconds(pid: &str, field: usize) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let after_name = stat.rsplit_once(") ").unwrap().1.split(' ');
    let ticks = after_name.skip(field - 3).take(2).map(|ticks| ticks.parse::<f64>().unwrap());
    ticks.sum::<f64>() / rustix::param::clock_ticks_per_second() as f64
}
