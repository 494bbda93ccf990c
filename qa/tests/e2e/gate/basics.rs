//! `rtrace check`, against known answers and Valgrind.

use qa::{Cmd, Scratch, source, workload};

use super::{LEAKS, UNCHECKED, check, lost, lost_by_valgrind};
use crate::allocators::{Allocator, JEMALLOC, TCMALLOC};

fn shapes(scratch: &Scratch) -> Cmd {
    scratch.program("check/shapes.c", &[])
}

#[test]
#[ignore = "needs Valgrind and other allocators"]
fn lost_blocks_are_valgrinds_on_each_allocator() {
    let scratch = Scratch::new();
    let cases = [
        ("held", [0, 0, 0]),
        ("lost", [8, 256, 6]),
        ("list", [5, 160, 4]),
        ("last", [1, 1000, 0]),
        ("elsewhere", [0, 0, 0]),
        ("fork", [0, 0, 0]),
        ("fork-lost", [3, 96, 2]),
    ];
    let program = shapes(&scratch);
    for (case, answer) in cases {
        assert_eq!(lost_by_valgrind(&scratch, &program.clone().arg(case)), answer, "{case}");
    }
    for allocator in [Allocator::Glibc, Allocator::Linked(JEMALLOC), Allocator::Preloaded(TCMALLOC)]
    {
        let program = allocator.program(&scratch, "check/shapes.c", &[]);
        for (case, answer) in cases {
            let status = if answer[0] > 0 { LEAKS } else { 0 };
            let report = check(&scratch, &[], &program.clone().arg(case), status);
            assert_eq!(report.json["complete"], true, "{report}");
            assert_eq!(lost(&report), answer, "{case}: {}", report.output);
        }
    }
}

#[test]
fn a_thread_that_is_busy_in_realloc_loses_nothing() {
    let scratch = Scratch::new();
    let program = shapes(&scratch).arg("churn");
    (0..5).for_each(|_| drop(check(&scratch, &[], &program, 0)));
}

#[test]
#[ignore = "needs real programs"]
fn real_programs_raise_no_false_alarm() {
    let scratch = Scratch::new();
    scratch.command("rustc").arg("--edition=2021").arg(source("qa/programs/boxes.rs")).succeed();
    scratch.command("git").args(["init", "-q", "."]).succeed();
    let boxes = |count| scratch.command("./boxes").arg(count);
    let git = scratch.command("git").args(["hash-object", "-w", "boxes"]);
    for cmd in [scratch.shell("true"), git, workload::sqlite(&scratch, 200), boxes("0")] {
        assert_eq!(lost_by_valgrind(&scratch, &cmd), [0; 3], "{cmd}");
        check(&scratch, &[], &cmd, 0).output.says("check passed");
    }
    check(&scratch, &[], &scratch.shell("x=$(echo a); (y=$x; echo $y); /bin/true; echo $x"), 0);
    assert_eq!(lost(&check(&scratch, &[], &boxes("9"), LEAKS)), [9, 72, 0]);
}

#[test]
fn what_cannot_be_checked_never_passes() {
    let scratch = Scratch::unprivileged();
    let program = shapes(&scratch);
    let run = |flags, case, status| check(&scratch, flags, &program.clone().arg(case), status);
    for (flags, case, reason) in [
        (&[][..], "killed", "killed by signal 9"),
        (&["--allow-killed"], "killed", "killed by signal 9"),
        (&[], "fork-killed", "it was killed"),
        (&[], "undumpable", "its memory may not be read"),
        (&["--only", "other"], "held", "no program named \"other\""),
        (&["--limit", "gobject.live.count=0"], "held", "no process counts gobject"),
    ] {
        run(flags, case, UNCHECKED).warns(reason).output.says("could not check");
    }
    run(&["--allow-killed"], "fork-killed", 0);
    run(&[], "fail", 7);
}

#[test]
#[ignore = "needs strace"]
fn without_ptrace_it_works_or_says_that_it_could_not() {
    let scratch = Scratch::new();
    let program = shapes(&scratch);
    let strace = scratch.command("strace").args(["-f", "-o", "/dev/null", "-e", "trace=none"]);
    for launcher in [scratch.program("check/no_ptrace.c", &[]), strace] {
        for (case, status, text) in [
            ("fork", 0, "check passed"),
            ("list", LEAKS, "lose_list"),
            ("sleeper", UNCHECKED, "could not be stopped"),
        ] {
            let gate = program.clone().arg(case).under(scratch.rtrace(&["check", "--"]));
            let output = gate.under(launcher.clone()).output();
            assert_eq!(output.says(text).status.code(), Some(status), "{output}");
        }
    }
}

#[test]
fn limits_count_what_a_process_acquired_itself() {
    let scratch = Scratch::new();
    let program = shapes(&scratch);
    for (limit, case, status) in [
        ("file.fd.live.count=0", "fork", 0),
        ("file.fd.live.count=1", "open", LEAKS),
        ("file.fd.live.count=2", "open", 0),
        ("memory.lost.requested=159", "list", LEAKS),
        ("memory.lost.requested=160", "list", 0),
        ("memory.peak.requested=319", "many", LEAKS),
        ("memory.peak.requested=320", "many", 0),
        ("mapping.live.bytes=512k", "held", LEAKS),
    ] {
        check(&scratch, &["--limit", limit], &program.clone().args([case, "10"]), status);
    }
    let output = scratch.rtrace(&["check", "--limit", "memroy.live.count=0", "true"]).output();
    assert_eq!(output.says("no resource \"memroy\"").status.code(), Some(2));
}

#[test]
fn printed_suppressions_silence_what_was_found() {
    let scratch = Scratch::new();
    let program = shapes(&scratch);
    let (list, open) = (program.clone().arg("list"), program.arg("open"));
    for (cmd, name) in [(&list, "leak:^lose_list$\n"), (&open, "file.fd:^")] {
        check(&scratch, &["-l", "fd.live.count=0", "--print-suppressions=found"], cmd, LEAKS);
        assert!(std::fs::read_to_string(scratch.path("found")).unwrap().contains(name));
        check(&scratch, &["-l", "fd.live.count=0", "--suppressions", "found"], cmd, 0);
    }
    scratch.write("untidy", "\u{feff}# Known.\r\n\r\n leak : lose_l*t \r\nleak:absent\r\n");
    let report = check(&scratch, &["--suppressions", "untidy"], &list, 0);
    report.output.says("untidy:4: unused suppression leak:absent").says("5 allocations suppressed");
    check(&scratch, &["--suppressions", "found"], &list, LEAKS);

    scratch.write("faulty", "leak:a\n\nlose_list\n");
    let output = scratch.rtrace(&["check", "--suppressions", "faulty", "true"]).output();
    assert_eq!(output.says("faulty:3: \"lose_list\" has no type").status.code(), Some(UNCHECKED));
    let output = scratch.rtrace(&["check", "--suppressions", "/dev/zero", "true"]).output();
    assert_eq!(output.says("larger than the limit of 16 MiB").status.code(), Some(UNCHECKED));
}

#[test]
fn reports_and_pictures_filter_by_verdict() {
    let scratch = Scratch::new();
    let program = shapes(&scratch).arg("lost");
    program.under(scratch.rtrace(&["record", "--scan", "-o", "scanned", "--"])).succeed();
    for (verdict, count) in [("lost", 8), ("direct", 2), ("indirect", 6)] {
        let report = scratch.report(&["report", "--verdict", verdict, "scanned"], None);
        assert_eq!(report.only().metric("memory.live.count"), count);
    }
    let text = scratch.rtrace(&["report", "scanned"]).succeed().stdout;
    assert!(
        text.contains("scan: 256 B in 8 blocks lost") && text.contains("memory: lost"),
        "{text}"
    );
    let written = |args: &[&str]| {
        scratch.rtrace(args).succeed();
        std::fs::read_to_string(scratch.path(args.last().unwrap())).unwrap()
    };
    let flame = written(&["plot", "flame", "--verdict", "lost", "scanned", "-o", "lost.svg"]);
    assert!(flame.contains("lose_cycle") && !flame.contains("sleep_holding"));
    assert!(written(&["report", "scanned", "--html", "page.html"]).contains("memory: lost"));

    program.under(scratch.rtrace(&["record", "-o", "plain", "--"])).succeed();
    scratch.rtrace(&["report", "--verdict", "lost", "plain"]).output().says("record --scan");
}
