//! The leak gate beside Valgrind's Memcheck, and its scan of a large heap.

use qa::workload;

use crate::Bench;
use crate::compare::{interleave, verdict};

const ROUNDS: usize = 3;
/// How many times faster than Memcheck it must be.
const FACTOR: f64 = 10.0;
const BLOCKS: i64 = 10_000_000;
const SECONDS: f64 = 5.0;

/// The `check` section.
pub fn check(bench: &Bench) {
    let scratch = &bench.scratch;
    let rtrace = scratch.rtrace(&["check", "--"]);
    let memcheck = scratch.command("valgrind").args(["-q", "--leak-check=full"]);
    println!("workload  bare ms  rtrace ms  Memcheck ms  factor  target");
    let workloads =
        [("python", workload::python(scratch, 20)), ("sqlite", workload::sqlite(scratch, 200_000))];
    for (name, cmd) in workloads {
        let commands = [cmd.clone(), cmd.under(rtrace.clone()), cmd.under(memcheck.clone())];
        let times = interleave(&commands, bench.rounds.unwrap_or(ROUNDS));
        let [bare, ours, theirs] = [0, 1, 2].map(|at| times[at].min * 1e3);
        let factor = theirs / ours;
        let target = verdict(&format!("{FACTOR}"), factor >= FACTOR);
        println!("{name:8} {bare:8.0} {ours:10.0} {theirs:12.0} {factor:7.1}  {target}");
    }

    let many = scratch.program("check/shapes.c", &[]).args(["many", &BLOCKS.to_string()]);
    let report = scratch.report(&["check"], Some(&many));
    let process = report.complete().only();
    assert_eq!(process.metric("memory.reachable.count"), BLOCKS);
    let seconds = process.0["scan"]["duration"].as_f64().expect("the scan's duration");
    let target = verdict(&format!("{SECONDS} s"), seconds < SECONDS);
    println!("A scan of {BLOCKS} blocks takes {seconds:.2} s  {target}");
}
