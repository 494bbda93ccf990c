//! `rtrace check`.

mod baselines;
mod basics;
mod crowd;
mod formats;
mod recipes;
mod scan;
mod suppressions;

use qa::{Cmd, LEAKS, Report, Scratch, UNCHECKED, memcheck};

/// How often a case must give the same answer.
const RUNS: usize = 20;

#[track_caller]
fn check(scratch: &Scratch, flags: &[&str], cmd: &Cmd, status: i32) -> Report {
    let report = scratch.report(&[&["check"], flags].concat(), Some(cmd));
    assert_eq!(report.output.status.code(), Some(status), "`{cmd}`: {}", report.output);
    report
}

/// The blocks and bytes that are lost, and the blocks of those that are so through others.
fn lost(report: &Report) -> [i64; 3] {
    ["memory.lost.count", "memory.lost.requested", "memory.indirect.count"]
        .map(|name| report.processes().iter().filter_map(|process| process.get(name)).sum())
}

fn lost_by_valgrind(scratch: &Scratch, cmd: &Cmd) -> [i64; 3] {
    memcheck::lost(&cmd.under(memcheck::launcher(scratch)).succeed().stderr)
}

/// Asserts that in each of some runs of a command the gate blames this many blocks.
#[track_caller]
fn blames_in(runs: usize, scratch: &Scratch, flags: &[&str], cmd: &Cmd, blocks: u64) -> Report {
    // The pipe waits for a daemon.
    let script = format!(r#"set -eo pipefail; for _ in {{1..{runs}}}; do "$@" | cat; done"#);
    let flags = [&["--only", "app*"], flags].concat();
    let report = check(
        scratch,
        &flags,
        &cmd.under(scratch.shell(&script).arg("runs")),
        if blocks > 0 { LEAKS } else { 0 },
    );
    let exceeded: Vec<_> =
        report.json["exceeded"].as_array().unwrap().iter().map(|it| it["value"].clone()).collect();
    assert!(
        report.json["complete"] == true
            && exceeded == vec![blocks; if blocks > 0 { runs } else { 0 }],
        "`{cmd}`: {}",
        report.output
    );
    report
}

#[track_caller]
fn blames(scratch: &Scratch, flags: &[&str], cmd: &Cmd, blocks: u64) -> Report {
    blames_in(RUNS, scratch, flags, cmd, blocks)
}

/// A program of `qa/programs/check`, under the name that [`blames`] checks.
#[track_caller]
fn app(scratch: &Scratch, source: &str, flags: &[&str]) -> Cmd {
    scratch.command(scratch.compile(&format!("check/{source}"), "app", flags))
}
