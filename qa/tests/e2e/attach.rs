//! `rtrace attach` and `detach`, on programs that were started bare.

use std::fs;

use qa::allocators::JEMALLOC;
use qa::attaches::{assert_right, attach, busy, survives, survives_kills};
use qa::puppet::{start_puppet, traced_puppet};
use qa::{LEAKS, Pmcd, Scratch, marked_line, procfs, require, wait_for};
use rustix::process::Signal;

macro_rules! scratch {
    () => {{
        require!(qa::is_root() || !procfs::has_yama(), "Yama forbids attaching");
        Scratch::with_install("stage")
    }};
}

#[test]
fn live_is_an_estimate_plus_the_exact_change_and_sites_hold_what_is_new() {
    let scratch = scratch!();
    let mut puppet = start_puppet(&scratch.program("puppet.c", &[]), &["leak 5000 1000"]);
    let (pid, pmcd) = (puppet.pid(), Pmcd::start(&scratch));
    let id = pid.to_string();
    scratch.rtrace(&["attach", &id, "--sample-bytes", "1", "--name", "late"]).succeed();
    puppet.order(&["free 1000", "leak 31 56"]);

    let stat = scratch.report(&["stat", "-p", &id], None);
    let changes = [("alloc.count", 31), ("alloc.bytes", 31 * 56), ("free.bytes", 1000 * 1000)];
    let process = stat
        .complete()
        .only()
        .has("memory", &changes)
        .has("file.fd", &[("live.count", procfs::descriptors(pid))]);
    assert!((5_000_000..5_100_000).contains(&process.metric("memory.inherited.bytes")), "{stat}");
    assert_eq!(stat.json["processes"][0]["attached"], true);
    let text = scratch.rtrace(&["stat", "-p", &id]).succeed().stdout;
    assert!(text.contains("estimate") && text.contains("hoard"), "{text}");
    assert_eq!(pmcd.of_process("rtrace.process.attached", pid), Some(1));
    assert_eq!(pmcd.number("rtrace.program.memory.alloc.count", "late"), Some(31));
    scratch.rtrace(&["snapshot", "-p", &id, "-o", "s"]).succeed();
    assert_eq!(scratch.report(&["report", "s"], None).json["processes"][0]["attached"], true);
    scratch.rtrace(&["attach", &id]).succeed().says("has the agent already");

    scratch.rtrace(&["detach", &id]).succeed().says("detached from");
    puppet.order(&["leak 7 56"]);
    assert_eq!(pmcd.of_process("rtrace.memory.alloc.count", pid), None);
    scratch.rtrace(&["stat", "-p", &id]).output().says("need `rtrace attach");
    scratch.rtrace(&["detach", &id]).succeed().says("is not being counted");

    let recorder = scratch.rtrace(&["record", "-p", &id, "--attach", "-o", "t"]).spawn();
    let is_traced = || pmcd.text("rtrace.process.level", &format!("{pid:06}"));
    wait_for("the recording", || is_traced().filter(|level| level == "trace"));
    puppet.order(&["leak 11 56", "free 40"]);
    assert!(puppet.finish().status.success() && recorder.finish().status.success());
    let report = scratch.report(&["report", "t"], None);
    report.only().has("memory", &[("alloc.count", 11), ("free.count", 40)]);
    assert_eq!(report.json["processes"][0]["attached"], true);
}

/// jemalloc does not touch these blocks, so the resident memory that the estimate goes by lacks them.
#[test]
#[ignore = "needs jemalloc"]
fn an_estimate_that_was_too_low_rises_as_older_blocks_are_released() {
    let scratch = scratch!();
    let program = scratch.program("puppet.c", &[]).env("LD_PRELOAD", JEMALLOC);
    let mut puppet = start_puppet(&program, &["leak 90000 1024"]);
    let id = puppet.pid().to_string();
    let metric = |name| scratch.report(&["stat", "-p", &id], None).only().metric(name);
    scratch.rtrace(&["attach", &id]).succeed();
    assert!(metric("memory.inherited.bytes") < 45_000 * 1024);

    // New blocks first, so that the fast path is open and knows the size.
    puppet.order(&["leak 10 1000", "leak 10 1024", "free 90020", "leak 3000 1024"]);
    let live = metric("memory.live.bytes");
    assert!((2900 * 1024..=3000 * 1024).contains(&live), "{live}");
    assert!(puppet.finish().status.success());
}

#[test]
fn a_preloaded_process_is_left_as_it_is() {
    let scratch = Scratch::new();
    let puppet = start_puppet(&traced_puppet(&scratch), &["leak 3 56"]);
    let id = puppet.pid().to_string();
    scratch.rtrace(&["attach", &id]).succeed().says("has the agent already");
    assert_eq!(
        scratch.rtrace(&["detach", &id]).output().says("started with").status.code(),
        Some(1)
    );
    let stat = scratch.stat_pid(puppet.pid());
    stat.only().has("memory", &[("live.count", 3)]);
    assert!(stat.json["processes"][0]["attached"].is_null());
}

#[test]
fn no_wait_fails_or_ends_early_and_registers_mask_and_errno_stay() {
    let scratch = scratch!();
    let modes = ["epoll", "sleep", "poll", "select", "socket", "signal", "semaphore", "futex"];
    modes.into_iter().chain(["registers"]).for_each(|mode| survives(&scratch, mode, 1, 2));
}

#[test]
fn loops_of_malloc_dlopen_fork_and_setuid_go_on() {
    let scratch = scratch!();
    ["heap", "dlopen", "fork", "setuid"]
        .into_iter()
        .for_each(|mode| survives(&scratch, mode, 2, 2));
}

#[test]
#[ignore = "needs real servers and runtimes"]
fn servers_and_runtimes_go_on() {
    let scratch = scratch!();
    for kind in ["redis", "nginx", "python", "node", "java"] {
        survives(&scratch, kind, 1, 2);
    }
}

#[test]
#[ignore = "needs strace"]
fn the_target_lives_if_rtrace_is_killed() {
    survives_kills(&scratch!(), 8);
}

#[test]
#[ignore = "needs python"]
fn python_frames_later_libraries_and_forked_children_are_counted() {
    let scratch = scratch!();
    let script = "import os, sys
print('ready', flush=True); input()
import sqlite3
def hoard(): return sqlite3.connect('db').execute('create table t(a)')
kept = hoard()
if os.fork() == 0: print(os.getpid(), flush=True); sys.stdin.read(); os._exit(0)
os.wait()";
    scratch.write("late.py", script);
    let mut python = scratch.command(qa::workload::PYTHON).arg("late.py").ready();
    attach(&scratch, python.pid());
    python.send_line("");
    let pid = python.read_line().parse().unwrap();
    let child = scratch.stat_pid(pid);
    assert_eq!(child.complete().json["processes"][0]["attached"], true);
    child.only().has("file.fd", &[("inherited.count", procfs::descriptors(pid))]);
    let text = scratch.rtrace(&["stat", "-p", &python.pid().to_string()]).succeed().stdout;
    assert!(text.contains("hoard") && text.contains("late.py:4"), "{text}");
    assert!(python.finish().status.success());
}

#[test]
#[ignore = "needs strace"]
fn what_cannot_be_attached_to_is_refused_untouched_and_doctor_knows() {
    let scratch = scratch!();
    let is_refused = |pid: u32, cause: &str| {
        let id = pid.to_string();
        assert_eq!(scratch.rtrace(&["attach", &id]).output().says(cause).status.code(), Some(1));
        let doctor = scratch.rtrace(&["doctor", &id]).output();
        assert!(doctor.stdout.contains(cause), "{doctor}");
        assert!(!fs::read_to_string(format!("/proc/{pid}/maps")).unwrap().contains("librtrace"));
    };
    let target = busy(&scratch, "poll").ready();
    let doctor = scratch.rtrace(&["doctor", &target.pid().to_string()]).output();
    assert!(doctor.stdout.contains("would count it"), "{doctor}");
    if qa::is_root() {
        let other = scratch.rtrace(&["attach", &target.pid().to_string()]).user(qa::NOBODY);
        other.output().says("no right to trace it").says("as root");
    }
    target.signal(Signal::STOP);
    procfs::wait_for_state(target.pid(), 'T');
    is_refused(target.pid(), "it is stopped");
    target.signal(Signal::CONT);
    let strace =
        scratch.command("strace").args(["-o", "log", "-p", &target.pid().to_string()]).spawn();
    let tracer = || procfs::number(target.pid(), "TracerPid");
    wait_for("strace", || (tracer() == u64::from(strace.pid())).then_some(()));
    is_refused(target.pid(), &format!("traced by process {}", strace.pid()));
    assert_right(target);

    let full = busy(&scratch, "registers").ready();
    let limit = procfs::descriptors(full.pid());
    scratch
        .command("prlimit")
        .args([format!("--nofile={limit}:"), format!("--pid={}", full.pid())])
        .succeed();
    is_refused(full.pid(), &format!("limit of {limit} descriptors"));
    assert_right(full);

    let fixed = scratch.command(scratch.compile("puppet.c", "fixed", &["-static"])).ready();
    is_refused(fixed.pid(), "statically linked");

    scratch.write(
        "allowed.h",
        "UNLESS(SYS_flock, 1), RETURN(SECCOMP_RET_KILL_PROCESS), RETURN(SECCOMP_RET_ALLOW),",
    );
    let confined = busy(&scratch, "poll").under(scratch.program("confine.c", &["-I."])).ready();
    is_refused(confined.pid(), "could kill it");
    assert_right(confined);

    let target = busy(&scratch, "callback").ready();
    let attempt = scratch.rtrace(&["attach", "--timeout", "100ms", &target.pid().to_string()]);
    attempt.output().says("no thread came to a safe point");
    assert_right(target);
}

/// Asserts that `leaks --attach` names the leak of `busy leak`.
#[track_caller]
pub fn names_the_leak(scratch: &Scratch, pid: u32) {
    let mut watch =
        scratch.rtrace(&["leaks", "-p", &pid.to_string(), "--attach", "--duration", "150"]).spawn();
    let line = marked_line("busy.c", "lose");
    while !watch.read_line().contains(&line) {}
    watch.signal(Signal::INT);
    assert_eq!(watch.finish().status.code(), Some(LEAKS));
}

#[test]
#[ignore = "takes half a minute"]
fn releases_of_older_blocks_do_not_hide_a_leak() {
    let scratch = scratch!();
    let target = busy(&scratch, "leak").ready();
    names_the_leak(&scratch, target.pid());
    assert_right(target);
}
