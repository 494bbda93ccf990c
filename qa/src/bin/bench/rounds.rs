//! Times commands in rounds, in each of which every one runs once.

use std::process::Stdio;
use std::time::Instant;

use qa::Cmd;

use crate::slices;

/// One run of a command.
#[derive(Clone, Default)]
pub struct Run {
    pub seconds: f64,
    /// The processor time of the command and all that it waited for.
    pub cpu: f64,
}

/// Seconds that the rounds of one command took.
pub struct Times {
    pub min: f64,
    rounds: Vec<f64>,
    /// The mean processor time.
    pub cpu: f64,
}

/// Makes a figure of a time and the bare run's.
pub type Figure = fn(f64, f64) -> f64;

impl Times {
    /// The median of a figure that each round gives by itself.
    pub fn median_by(&self, bare: &Self, figure: Figure) -> f64 {
        let rounds = self.rounds.iter().zip(&bare.rounds);
        median(rounds.map(|(&time, &bare)| figure(time, bare)).collect())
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

/// Runs one command after the other, so that a long slow spell of the machine falls on all alike.
pub fn interleave(commands: &[Cmd], rounds: usize) -> Vec<Times> {
    in_rounds(commands, rounds, |commands| commands.iter().copied().map(run_whole).collect())
}

/// Runs the commands of a round in [`slices`], so that a short spell does too.
pub fn interleave_slices(commands: &[Cmd], rounds: usize) -> Vec<Times> {
    in_rounds(commands, rounds, slices::run)
}

fn in_rounds(commands: &[Cmd], rounds: usize, run: fn(&[&Cmd]) -> Vec<Run>) -> Vec<Times> {
    let mut samples = vec![Vec::new(); commands.len()];
    for round in 0..rounds {
        let order = || turns(round, commands.len());
        let runs = run(&order().map(|index| &commands[index]).collect::<Vec<_>>());
        order().zip(runs).for_each(|(index, run)| samples[index].push(run));
    }
    let summary = |runs: Vec<Run>| Times {
        min: runs.iter().map(|run| run.seconds).fold(f64::MAX, f64::min),
        rounds: runs.iter().map(|run| run.seconds).collect(),
        cpu: runs.iter().map(|run| run.cpu).sum::<f64>() / rounds as f64,
    };
    samples.into_iter().map(summary).collect()
}

fn run_whole(cmd: &Cmd) -> Run {
    let mut command = cmd.to_std();
    command.stdout(Stdio::null()).stderr(Stdio::piped());
    let (before, start) = (children_seconds(), Instant::now());
    let output = command.output().unwrap_or_else(|error| panic!("cannot start `{cmd}`: {error}"));
    let seconds = start.elapsed().as_secs_f64();
    let errors = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "`{cmd}` failed: {}\n{errors}", output.status);
    Run { seconds, cpu: children_seconds() - before }
}

/// The processor time of a process without that of its children.
pub fn own_seconds(pid: &str) -> f64 {
    processor_seconds(pid, 14)
}

/// The processor time of all the children that the benchmark has waited for.
pub fn children_seconds() -> f64 {
    processor_seconds("self", 16)
}

/// The sum of a user time, which has this number in `/proc/PID/stat`, and the system time after it.
/// Both are to the clock tick.
fn processor_seconds(pid: &str, field: usize) -> f64 {
    let stat = std::fs::read_to_string(format!("/proc/{pid}/stat")).unwrap();
    let after_name = stat.rsplit_once(") ").unwrap().1.split(' ');
    let ticks = after_name.skip(field - 3).take(2).map(|ticks| ticks.parse::<f64>().unwrap());
    ticks.sum::<f64>() / rustix::param::clock_ticks_per_second() as f64
}
