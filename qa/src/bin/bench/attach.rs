//! What an attach takes from a program, and what the program costs afterwards.

use qa::{Cmd, workload};

use crate::Bench;
use crate::compare::verdict;
use crate::rounds::turns;

/// How far apart two runs of one program are, as a rule.
const NOISE: f64 = 1.02;

/// The `attach` section.
pub fn attach(bench: &Bench) {
    let scratch = &bench.scratch;
    let library = scratch.compile("before_main.c", "before_main.so", &[]);
    let rtrace = scratch.installed("usr/bin/rtrace");
    let workloads = [
        ("churn", scratch.program("churn.c", &[]).args(["1", "8000000"])),
        ("python", workload::python(scratch, 5)),
        ("sqlite", workload::sqlite(scratch, 100_000)),
    ];
    for (name, cmd) in workloads {
        let way = |preload: String, command: &str| {
            let variables = [format!("LD_PRELOAD={preload}"), format!("BEFORE_MAIN={command}")];
            cmd.under(scratch.command("env").args(variables))
        };
        let attached =
            way(library.display().to_string(), &format!("{} attach $PPID", rtrace.display()));
        let preloaded = way(format!("{}:{}", scratch.agent().display(), library.display()), "true");
        let run = |cmd: &Cmd| {
            let said = cmd.succeed().stderr;
            let pause = said.split("paused for ").nth(1).and_then(|it| it.split(' ').next());
            let times = std::fs::read_to_string(scratch.path("times")).unwrap();
            let times: Vec<f64> =
                times.split(' ').chain(pause).map(|it| it.parse().unwrap()).collect();
            times
        };
        let (ways, mut times) = ([attached, preloaded], [Vec::new(), Vec::new()]);
        for index in (0..bench.rounds.unwrap_or(15)).flat_map(|round| turns(round, ways.len())) {
            times[index].push(run(&ways[index]));
        }
        let [attached, preloaded] = times;
        let most = |at: usize| attached.iter().map(|it| it[at]).fold(0.0, f64::max);
        let least = |all: &[Vec<f64>]| all.iter().map(|it| it[1]).fold(f64::MAX, f64::min);
        let (borrowed, ratio) = (most(0) * 1e3, least(&attached) / least(&preloaded));
        println!(
            "{name:7} longest pause {:4.1} ms, {borrowed:4.1} ms of the thread's time  {}   attached/preloaded {ratio:.3}x  {}",
            most(2),
            verdict("25 ms", borrowed <= 25.0),
            verdict("1.00x and noise", ratio <= NOISE),
        );
    }
}
