//! Times workloads in several ways of running them, and prints each way against the bare run.

use std::process::Stdio;
use std::time::Instant;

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
    median: f64,
    /// The mean processor time of the command and all that it waited for.
    pub cpu: f64,
}

impl Bench {
    /// Prints the names of the columns of [`Self::compare`].
    pub fn columns(&self) {
        row(["workload", "way", "bare ms", "min", "median", "cpu", "added/op", "target"]);
    }

    /// Prints a row for each workload and way.
    pub fn compare(&self, workloads: &[Workload], ways: &[Way]) {
        for workload in workloads {
            let mut commands = vec![workload.cmd.clone()];
            commands.extend(ways.iter().map(|way| workload.cmd.under(way.launcher.clone())));
            let times = interleave(&commands, self.rounds.unwrap_or(workload.rounds));
            let bare = &times[0];
            for (way, times) in ways.iter().zip(&times[1..]) {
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
                    &format!("{:.3}x", times.median / bare.median),
                    &format!("{:.2}x", times.cpu / bare.cpu),
                    &added.map(duration).unwrap_or_default(),
                    &target.unwrap_or_default(),
                ]);
            }
        }
    }
}

/// A target, and whether it was met.
pub fn verdict(target: &str, met: bool) -> String {
    format!("{target} {}", if met { "met" } else { "MISSED" })
}

fn row([workload, way, bare, min, median, cpu, added, target]: [&str; 8]) {
    let line = format!(
        "{workload:18} {way:10} {bare:>8} {min:>8} {median:>8} {cpu:>6} {added:>9}  {target}"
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

/// Runs every command once in each round, so that a slow spell of the machine falls on all alike.
pub fn interleave(commands: &[Cmd], rounds: usize) -> Vec<Times> {
    let mut samples = vec![(Vec::new(), 0.0); commands.len()];
    for round in 0..rounds {
        // Each takes its turn at going first.
        for index in (0..commands.len()).map(|turn| (turn + round) % commands.len()) {
            let before = children_cpu();
            samples[index].0.push(time(&commands[index]));
            samples[index].1 += children_cpu() - before;
        }
    }
    let summary = |(mut walls, cpu): (Vec<f64>, f64)| {
        walls.sort_by(f64::total_cmp);
        Times { min: walls[0], median: walls[rounds / 2], cpu: cpu / rounds as f64 }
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

/// Processor seconds of all reaped children, to the clock tick.
fn children_cpu() -> f64 {
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap();
    let after_name = stat.rsplit_once(") ").unwrap().1.split(' ');
    let cutime_and_cstime = after_name.skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap());
    cutime_and_cstime.sum::<f64>() / rustix::param::clock_ticks_per_second() as f64
}
