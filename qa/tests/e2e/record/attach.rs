//! `rtrace record -p`.

use std::fs;
use std::os::unix::fs::MetadataExt;

use qa::{Cmd, NOBODY, Running, Scratch, procfs, require, wait_for};
use rustix::process::Signal;

use super::{functions, program, report, site};

fn recorder(scratch: &Scratch, pid: u32) -> Cmd {
    scratch.rtrace(&["record", "-f", "-o", "t", "-p", &pid.to_string()])
}

/// Starts a recorder, and waits until its trace shows the process.
pub fn attach(scratch: &Scratch, pid: u32) -> Running {
    let _ = fs::remove_file(scratch.path("t"));
    let recorder = recorder(scratch, pid).spawn();
    let report = scratch.rtrace(&["report", "--json", "-", "t"]);
    wait_for("the recording", || report.output().stdout.contains("\"attach\"").then_some(()));
    recorder
}

fn interrupt(recorder: Running) {
    recorder.signal(Signal::INT);
    assert!(recorder.finish().says("wrote t").status.success());
}

#[test]
fn an_idle_process_is_recorded_again_and_again() {
    let scratch = Scratch::new();
    let mut puppet = scratch.traced(&scratch.program("puppet.c", &[])).ready();
    let pid = puppet.pid();
    for round in 0..4 {
        puppet.order(&["leak 10 24"]);
        let recorder = attach(&scratch, pid);
        puppet.order(&["free 4", "leak 3 77"]);
        interrupt(recorder);
        let report = report(&scratch, &[]);
        let older = 10 + 9 * round;
        let counts = [("inherited.count", older), ("alloc.count", 3), ("free.count", 4)];
        let process = report.complete().only().has("memory", &counts);
        assert_eq!(process.has("memory", &[("live.count", older - 1)]).0["end"], "detach");
        assert_eq!(functions(&site(&scratch, 77))[0], "hoard");
    }
}

#[test]
fn a_busy_process_gives_finished_windows_and_keeps_its_signals_and_memory() {
    let scratch = Scratch::new();
    let busy = scratch.traced(&program(&scratch, "busy.c", "steady")).ready();
    let kibibytes = || scratch.ledgers()[0].metadata().unwrap().blocks() / 2;
    let before = kibibytes();
    let mut seen = 0;
    for _ in 0..10 {
        recorder(&scratch, busy.pid()).args(["--duration", "50ms"]).succeed();
        let window = report(&scratch, &["-s", "40"]);
        assert!(window.complete().only().metric("memory.live.count") <= 2, "{window}");
        seen += window.only().metric("memory.alloc.count");
    }
    assert!(seen > 0);
    // A recorder that stands still lets the pool grow to its limit.
    let recorder = attach(&scratch, busy.pid());
    recorder.signal(Signal::STOP);
    wait_for("a large pool", || (kibibytes() > before + 2048).then_some(()));
    recorder.signal(Signal::CONT);
    interrupt(recorder);
    assert!(kibibytes() < before + 512, "{} KiB after {before}", kibibytes());
    let length = scratch.path("t").metadata().unwrap().len();
    assert!(busy.finish().status.success());
    assert_eq!(scratch.path("t").metadata().unwrap().len(), length);
    assert!(report(&scratch, &[]).only().metric("memory.alloc.count") > 10_000);
}

#[test]
fn a_process_that_changed_its_user_and_root_is_recorded_to_its_end() {
    require!(qa::is_root(), "changing user takes root");
    let scratch = Scratch::new();
    let jailed = scratch.traced(&program(&scratch, "busy.c", "jailed")).ready();
    let recorder = attach(&scratch, jailed.pid());
    assert!(jailed.finish().status.success() && recorder.finish().status.success());
    let site = site(&scratch, 77);
    assert!(site["metrics"]["live.count"] == 7 && functions(&site).contains(&"main"), "{site}");
}

#[test]
fn a_second_recorder_is_refused_until_the_first_is_dead() {
    let scratch = Scratch::new();
    let busy = scratch.traced(&program(&scratch, "busy.c", "steady")).ready();
    let first = attach(&scratch, busy.pid());
    let second = scratch.rtrace(&["record", "-o", "u", "-p", &busy.pid().to_string()]).output();
    assert!(!second.says("already being recorded").status.success() && !scratch.path("u").exists());
    first.signal(Signal::KILL);
    first.finish();
    let third = attach(&scratch, busy.pid());
    wait_for("events", || (report(&scratch, &[]).json["events"] != 0).then_some(()));
    interrupt(third);
    report(&scratch, &[]).complete();
    assert!(busy.finish().status.success());
}

#[test]
fn a_process_without_the_agent_is_refused() {
    let scratch = Scratch::new();
    let bare = scratch.program("puppet.c", &[]).ready();
    let output = recorder(&scratch, bare.pid()).output();
    assert!(!output.says("is not counted").status.success() && !scratch.path("t").exists());
}

#[test]
fn another_users_process_is_refused() {
    require!(qa::is_root(), "changing user takes root");
    let scratch = Scratch::with_install("stage");
    let puppet = scratch.traced(&scratch.program("puppet.c", &[])).ready();
    assert!(
        !recorder(&scratch, puppet.pid())
            .user(NOBODY)
            .output()
            .says("another user")
            .status
            .success()
    );
}

/// Records the first events of `addresses.c`, and gives the KiB that it then has locked.
fn first_events(mode: &str) -> u64 {
    let scratch = Scratch::new();
    let mut running = scratch.traced(&program(&scratch, "addresses.c", mode)).ready();
    let recorder = attach(&scratch, running.pid());
    running.order(&[""]);
    interrupt(recorder);
    report(&scratch, &[]).complete().only().has("memory", &[("alloc.count", 100)]);
    procfs::number(running.pid(), "VmLck")
}

#[test]
fn the_rings_stay_out_of_a_hole_that_the_program_maps_over() {
    assert_eq!(first_events("hole"), 0);
}

#[test]
fn the_rings_of_a_process_that_locks_its_memory_are_not_locked() {
    require!(qa::is_root(), "locking all memory takes root");
    let locked = first_events("locked");
    assert!((1..20_000).contains(&locked), "{locked} KiB");
}
