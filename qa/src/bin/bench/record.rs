//! What a full trace costs, beside heaptrack's raw recording and Massif's profile of the same run.

use std::fs;
use std::path::PathBuf;
use std::process::Stdio;

use qa::{Cmd, workload};
use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

use crate::Bench;
use crate::compare::{Way, Workload, verdict};
use crate::overhead::{churn, real};
use crate::rounds::{interleave, own_seconds};

const ROUNDS: usize = 11;
/// For each workload, the most added time, as a fraction of heaptrack's.
const TARGETS: [f64; 6] = [1.0 / 6.0, 1.0 / 8.0, 1.0 / 8.0, 1.0 / 6.0, 0.4, 1.0 / 8.0];
/// The recorder's processor time for an event.
const NANOSECONDS: f64 = 25.0;
/// The largest file, as a multiple of heaptrack's.
const SIZE: f64 = 1.0;

/// The words that record a command in `ours.rtrace`.
pub fn recorder(bench: &Bench) -> Cmd {
    bench.scratch.rtrace(&["record", "--quiet", "--force", "-o", "ours.rtrace", "--"])
}

fn heaptrack(bench: &Bench) -> Cmd {
    bench.scratch.command("heaptrack").args(["--raw", "-o", "theirs"])
}

/// The `record` section.
pub fn record(bench: &Bench) {
    let scratch = &bench.scratch;
    let (rtrace, heaptrack) = (recorder(bench), heaptrack(bench));
    println!("workload           figure        bare    rtrace  heaptrack  fraction  target");
    // heaptrack takes only the native frames.
    let cmd = workload::python(scratch, 20).env(resource::env::PYTHON_FRAMES, "off");
    let native = Workload { name: "python, native".into(), cmd, rounds: ROUNDS, operations: None };
    let workloads = churn(bench).into_iter().chain(real(bench)).chain([native]);
    for (workload, most_added) in workloads.zip(TARGETS) {
        let cmd = workload.cmd;
        let commands = [cmd.clone(), cmd.under(rtrace.clone()), cmd.under(heaptrack.clone())];
        let times = interleave(&commands, bench.rounds.unwrap_or(ROUNDS));
        let [bare, ours, theirs] = &times[..] else { unreachable!() };
        // A trace that lacks events would look cheap.
        let report = scratch.report(&["report", "ours.rtrace"], None);
        assert!(report.complete().only().metric("memory.alloc.count") > 1000, "{report}");

        let row =
            |figure: &str, [bare, ours, theirs]: [f64; 3], fraction: f64, most: Option<f64>| {
                let target = most.map(|most| verdict(&format!("{most:.3}"), fraction <= most));
                let line = format!(
                    "{:18} {figure:9} {bare:8.0} {ours:9.0} {theirs:10.0} {fraction:9.3}  {}",
                    workload.name,
                    target.unwrap_or_default()
                );
                println!("{}", line.trim_end());
            };
        let added = (ours.min - bare.min) / (theirs.min - bare.min);
        row("time ms", [bare, ours, theirs].map(|times| times.min * 1e3), added, Some(most_added));
        let cpu = [bare, ours, theirs].map(|times| times.cpu * 1e3);
        row("cpu ms", cpu, ours.cpu / theirs.cpu, None);
        let [ours, theirs] = ["ours.", "theirs."].map(|start| kilobytes(bench, start));
        row("file kB", [0.0, ours, theirs], ours / theirs, Some(SIZE));
    }
    println!("The fraction of time is of the time added. Processor time includes the recorder's.");
}

/// The `recorder` section.
pub fn per_event(bench: &Bench) {
    let churn = bench.scratch.program("churn.c", &[]).args(["1", "20000000"]);
    for (name, cmd) in [("churn", churn), ("python", workload::python(&bench.scratch, 20))] {
        let seconds = (0..bench.rounds.unwrap_or(ROUNDS))
            .map(|_| launcher_seconds(&cmd.under(recorder(bench))));
        let seconds = seconds.fold(f64::MAX, f64::min);
        let instructions = bench.own_instructions(&cmd.under(recorder(bench)));
        let report = bench.scratch.report(&["report", "ours.rtrace"], None);
        let process = report.complete().only();
        let events = process.metric("memory.alloc.count") + process.metric("memory.free.count");
        let each = seconds * 1e9 / events as f64;
        println!(
            "{name:8} {each:5.1} ns, {:.0} instructions  {}",
            instructions / events as f64,
            verdict(&format!("{NANOSECONDS} ns"), each <= NANOSECONDS)
        );
    }
}

/// The processor time of a command without that of its children, to the clock tick.
fn launcher_seconds(cmd: &Cmd) -> f64 {
    let mut child = cmd.to_std().stdout(Stdio::null()).spawn().unwrap();
    waitid(WaitId::Pid(Pid::from_child(&child)), WaitIdOptions::EXITED | WaitIdOptions::NOWAIT)
        .unwrap();
    let seconds = own_seconds(&child.id().to_string());
    assert!(child.wait().unwrap().success(), "`{cmd}` failed");
    seconds
}

/// The `massif` section.
pub fn massif(bench: &Bench) {
    let valgrind = bench.scratch.command("valgrind").args(["-q", "--tool=massif"]);
    let ways = [("record", recorder(bench)), ("Massif", valgrind)]
        .map(|(name, launcher)| Way::new(name, launcher));
    let workloads = churn(bench).into_iter().chain(real(bench));
    let once: Vec<_> = workloads.map(|workload| Workload { rounds: 1, ..workload }).collect();
    bench.columns();
    bench.compare(&once, &ways);
}

fn kilobytes(bench: &Bench, start: &str) -> f64 {
    recording(bench, start).metadata().unwrap().len() as f64 / 1e3
}

/// The file whose name has this start: heaptrack chooses the ending.
pub fn recording(bench: &Bench, start: &str) -> PathBuf {
    let mut files = fs::read_dir(bench.scratch.dir()).unwrap().map(Result::unwrap);
    let file = files.find(|file| file.file_name().to_string_lossy().starts_with(start));
    file.expect("a recording").path()
}
