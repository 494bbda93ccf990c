//! What a full trace costs, beside heaptrack's raw recording of the same run.

use std::fs;

use crate::Bench;
use crate::compare::{interleave, verdict};
use crate::overhead::{churn, real};

const ROUNDS: usize = 5;
/// For each workload, the most added time and processor time, as fractions of heaptrack's.
const TARGETS: [(Option<f64>, Option<f64>); 5] = [
    (Some(0.25), Some(0.5)),
    (Some(0.1), None),
    (Some(0.25), Some(0.5)),
    (Some(0.25), None),
    (None, None),
];
/// The largest file, as a multiple of heaptrack's.
const SIZE: f64 = 2.0;

/// The `record` section.
pub fn record(bench: &Bench) {
    let scratch = &bench.scratch;
    let rtrace = scratch.rtrace(&["record", "--quiet", "--force", "-o", "ours.rtrace", "--"]);
    let heaptrack = scratch.command("heaptrack").args(["--raw", "-o", "theirs"]);
    println!("workload           figure        bare    rtrace  heaptrack  fraction  target");
    let workloads = churn(bench).into_iter().chain(real(bench));
    for (workload, (most_added, most_cpu)) in workloads.zip(TARGETS) {
        let cmd = workload.cmd;
        let commands = [cmd.clone(), cmd.under(rtrace.clone()), cmd.under(heaptrack.clone())];
        let times = interleave(&commands, bench.rounds.unwrap_or(ROUNDS));
        let [bare, ours, theirs] = &times[..] else { unreachable!() };
        // A trace that lacks events would look cheap.
        let report = scratch.report(&["report", "ours.rtrace"], None);
        assert!(report.complete().only().metric("memory.alloc.count") > 1000, "{report}");

        let row =
            |figure: &str, [bare, ours, theirs]: [f64; 3], fraction: f64, most: Option<f64>| {
                let target = most.map(|most| verdict(&format!("{most:.2}"), fraction <= most));
                let line = format!(
                    "{:18} {figure:9} {bare:8.0} {ours:9.0} {theirs:10.0} {fraction:9.3}  {}",
                    workload.name,
                    target.unwrap_or_default()
                );
                println!("{}", line.trim_end());
            };
        let added = (ours.min - bare.min) / (theirs.min - bare.min);
        row("time ms", [bare, ours, theirs].map(|times| times.min * 1e3), added, most_added);
        let cpu = [bare, ours, theirs].map(|times| times.cpu * 1e3);
        row("cpu ms", cpu, ours.cpu / theirs.cpu, most_cpu);
        let [ours, theirs] = ["ours.", "theirs."].map(|start| kilobytes(bench, start));
        row("file kB", [0.0, ours, theirs], ours / theirs, Some(SIZE));
    }
    println!("The fraction of time is of the time added. Processor time includes the recorder's.");
}

/// The size of the file whose name has this start: heaptrack chooses the ending.
fn kilobytes(bench: &Bench, start: &str) -> f64 {
    let mut files = fs::read_dir(bench.scratch.dir()).unwrap().map(Result::unwrap);
    let file = files.find(|file| file.file_name().to_string_lossy().starts_with(start));
    file.expect("a recording").metadata().unwrap().len() as f64 / 1e3
}
