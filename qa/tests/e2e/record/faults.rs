//! Whatever happens to the recorder or its files, the program runs to its end.

use qa::namespaces::unshared;
use qa::{Running, Scratch, require_namespaces, wait_for};
use rustix::process::Signal;

use super::{program, report, site};

/// Records a program that stands still before 6 million events, until its first 7 are written.
fn paused(scratch: &Scratch) -> Running {
    let running = scratch.recorded(&[], &program(scratch, "busy.c", "paused")).ready();
    wait_for("the first events", || (report(scratch, &[]).json["events"] == 7).then_some(()));
    running
}

#[test]
fn a_killed_recorder_leaves_a_trace_that_opens() {
    let scratch = Scratch::new();
    let mut running = paused(&scratch);
    running.signal(Signal::KILL);
    running.order(&[""]);
    running.finish();
    report(&scratch, &[]).incomplete();
    assert_eq!(site(&scratch, 77)["metrics"]["live.count"], 7);
}

#[test]
#[ignore = "slow"]
fn a_stopped_recorder_counts_what_it_lost() {
    let scratch = Scratch::new();
    let mut running = paused(&scratch);
    running.signal(Signal::STOP);
    running.order(&[""]);
    running.signal(Signal::CONT);
    assert!(running.finish().says("events were lost").status.success());
    let report = report(&scratch, &[]);
    let lost = report.incomplete().only().0["missing_events"].as_u64().unwrap();
    assert_eq!(lost + report.json["events"].as_u64().unwrap(), 6_000_007);
}

#[test]
fn a_full_disk_leaves_a_trace_that_opens() {
    let scratch = Scratch::new();
    require_namespaces!(&scratch);
    let script =
        "mkdir disk; mount -t tmpfs -o size=1m none disk; \"$@\" || echo failed; cp disk/t t";
    let churn = scratch.program("churn.c", &[]);
    let cmd =
        scratch.command("sh").args(["-c", "\"$0\" 1 4000000 && echo done"]).arg(churn.program());
    let cmd = cmd.under(scratch.rtrace(&["record", "-o", "disk/t", "--"]));
    let output = cmd.under(unshared(&scratch, &[], script)).succeed();
    assert_eq!(output.says("disk/t: No space left").stdout, "done\nfailed\n");
    assert!(report(&scratch, &[]).incomplete().json["events"].as_u64().unwrap() > 0);
}

#[test]
#[ignore = "slow"]
fn a_full_or_read_only_ledger_directory_is_reported() {
    let scratch = Scratch::new();
    require_namespaces!(&scratch);
    let leak = scratch.program("leak.c", &[]).arg("9");
    for options in ["ro", "size=4k", "size=16k", "size=32k", "size=48k", "size=64k", "size=256k"] {
        let script = format!("mount -t tmpfs -o {options} none \"$RTRACE_DIR\"; exec \"$@\"");
        let output =
            scratch.recorded(&["-q"], &leak).under(unshared(&scratch, &[], &script)).succeed();
        assert_eq!(output.stdout, "leaked\n");
        let report = report(&scratch, &[]);
        if report.json["events"] != 9 {
            output.says("rtrace: ");
            assert_eq!(report.json["complete"], false, "{options}: {report}");
        }
    }
}

#[test]
fn an_unusual_file_system_gives_a_whole_trace_or_the_call_and_a_remedy() {
    let scratch = Scratch::new();
    let odd = scratch.program("hazards/odd_fs.c", &[]);
    let record = scratch.recorded(&[], &scratch.program("leak.c", &[]).arg("9"));
    record.under(odd.clone().arg("fallocate")).succeed();
    report(&scratch, &[]).complete().only().has("memory", &[("live.count", 9)]);

    let output = record.under(odd.arg("mmap")).succeed();
    assert_eq!(output.says("refuses a shared mmap").says("set RTRACE_DIR").stdout, "leaked\n");
    report(&scratch, &[]).incomplete();
}

#[test]
fn a_trace_can_go_to_a_slow_pipe_while_signals_arrive() {
    let scratch = Scratch::new();
    let alarms = program(&scratch, "busy.c", "alarms");
    let script = "set -o pipefail; \"$@\" | dd bs=16 of=t";
    let record = scratch.rtrace(&["record", "-o", "/dev/stdout", "--"]);
    alarms.under(record).under(scratch.shell(script).arg("bash")).succeed();
    report(&scratch, &[]).complete().only().has("memory", &[("free.count", 2_000_000)]);
}
