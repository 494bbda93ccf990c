//! `rtrace check` on processes that all exit together.

use std::thread::sleep;
use std::time::Duration;

use qa::{Cmd, Running, Scratch, procfs};
use rustix::process::Signal;

use crate::missing_processes::{stop, tree};

/// The check of a program whose children exit when it is sent a line.
fn gathered(scratch: &Scratch, children: u32, launcher: Cmd) -> Running {
    let crowd = tree(scratch).arg("crowd").arg(children.to_string());
    let mut running = crowd.under(scratch.rtrace(&["check", "--"])).under(launcher).spawn();
    running.expect_line("gathered");
    running
}

#[track_caller]
fn assert_passes(running: Running, processes: &str) {
    let output = running.finish();
    assert!(output.says(&format!("check passed: {processes} processes scanned")).status.success());
}

#[test]
fn a_process_that_waits_for_its_scan_sleeps() {
    let scratch = Scratch::new();
    let mut running = gathered(&scratch, 1, scratch.command("env"));
    let waiting = procfs::only_child(procfs::only_child(running.pid()));
    stop(&running);
    running.send_line("");
    sleep(Duration::from_secs(2));
    let sleeps = procfs::number(waiting, "voluntary_ctxt_switches");
    assert!(sleeps < 100, "{sleeps}");
    running.signal(Signal::CONT);
    assert_passes(running, "2");
}

#[test]
fn a_crowd_may_be_larger_than_the_limit_on_descriptors() {
    let scratch = Scratch::new();
    let limited = scratch.shell(r#"ulimit -n 300; exec "$@""#).arg("bash");
    assert_passes(gathered(&scratch, 500, limited), "501");
}

#[test]
#[ignore = "outlasts the 20 seconds for which a process waits for an idle recorder"]
fn two_thousand_processes_wait_for_a_recorder_that_is_slow() {
    let scratch = Scratch::new();
    let late = scratch.shell(r#"echo ready; read; exec "$@""#).arg("bash");
    let crowd = tree(&scratch).args(["crowd", "2000"]).under(late);
    let mut running = crowd.under(scratch.rtrace(&["check", "--"])).ready();
    stop(&running);
    running.send_line("");
    running.expect_line("gathered");
    running.send_line("");
    // The recorder has found none of them yet, and these moments are too short to find them all.
    for _ in 0..24 {
        sleep(Duration::from_secs(1));
        running.signal(Signal::CONT);
        sleep(Duration::from_millis(10));
        stop(&running);
    }
    running.signal(Signal::CONT);
    assert_passes(running, "2,001");
}
