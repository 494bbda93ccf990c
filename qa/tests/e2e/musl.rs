//! Programs whose libc is musl, under the same agent.

use qa::{Cmd, LEAKS, Scratch, follow, marked_line, source};

fn program(scratch: &Scratch, file: &str, flags: &[&str]) -> Cmd {
    let compiler = scratch.command("musl-gcc").args([
        "-O2",
        "-g",
        "-fno-builtin",
        "-D_GNU_SOURCE",
        "-o",
        "app",
    ]);
    compiler.arg(source("qa/programs").join(file)).args(flags).succeed();
    scratch.command(scratch.path("app"))
}

#[test]
#[ignore = "needs musl"]
fn threads_have_exact_counts() {
    let scratch = Scratch::new();
    follow(
        &scratch,
        &scratch.traced(&program(&scratch, "threads.c", &[])),
        &["memory"],
        |_, process| {
            let maps = std::fs::read_to_string(format!("/proc/{}/maps", process.pid())).unwrap();
            assert!(maps.contains("musl") && !maps.contains("libc.so.6"), "{maps}");
        },
    );
}

#[test]
#[ignore = "needs musl"]
fn fork_inherits_and_exec_starts_anew_in_counts_and_in_a_trace() {
    let scratch = Scratch::new();
    let family = program(&scratch, "family.c", &[]);
    scratch.recorded(&["-q"], &family).succeed();
    for report in [scratch.stat(&family), scratch.report(&["report", "t"], None)] {
        let [parent, child, image] = report.complete().processes()[..] else { panic!("{report}") };
        parent.has("memory", &[("alloc.count", 11), ("live.count", 10)]);
        child.has("memory", &[("alloc.count", 5), ("free.count", 3), ("live.count", 11)]);
        image.has("memory", &[("live.count", 7)]);
    }
}

#[test]
#[ignore = "needs musl"]
fn a_leak_through_strdup_has_its_caller() {
    let scratch = Scratch::new();
    let (leaker, line) =
        (program(&scratch, "strdup_leak.c", &[]), marked_line("strdup_leak.c", "copy"));
    let check = scratch.report(&["check"], Some(&leaker));
    assert_eq!(
        (check.output.status.code(), check.only().metric("memory.lost.count")),
        (Some(LEAKS), 100),
        "{check}"
    );
    for report in [check, scratch.report(&["stat", "--sample-bytes", "1"], Some(&leaker))] {
        let site = &report.json["sites"][0];
        assert!(site["name"] == line && site["stack"].to_string().contains("\"main\""), "{report}");
    }
}

#[test]
#[ignore = "needs musl"]
fn the_gate_is_right_however_a_program_ends() {
    let scratch = Scratch::new();
    let stale = program(&scratch, "check/stale.c", &[]);
    for end in ["return", "exit", "_exit", "quick_exit", "thread"] {
        for (case, lost) in
            [("nothing", 0), ("frames", 8), ("reuse", 8), ("dangling", 8), ("idle", 8)]
        {
            let report = scratch.report(&["check"], Some(&stale.clone().args([case, end])));
            assert_eq!(
                report.only().get("memory.lost.count"),
                Some(lost),
                "{case}, {end}: {}",
                report.output
            );
        }
    }
}

#[test]
#[ignore = "needs musl"]
fn a_function_that_musl_lacks_is_not_found() {
    let scratch = Scratch::new();
    assert_eq!(
        scratch.same_when_traced(&program(&scratch, "allocator_habits.c", &[]).arg("dlsym")).stdout,
        "0\n"
    );
}

#[test]
#[ignore = "needs musl"]
fn a_module_wraps_a_linked_library() {
    let scratch = Scratch::new();
    crate::own_modules::build_pool(&scratch);
    let _ = program(&scratch, "modules/pool.c", &["-shared", "-fPIC"]);
    std::fs::rename(scratch.path("app"), scratch.path("libpool.so")).unwrap();
    let user = program(&scratch, "modules/pool.c", &["-DUSER", "./libpool.so"]);
    let stat = scratch.report(&["stat", "-e", "pool"], Some(&user));
    stat.complete().only().has("custom.block", &[("alloc.count", 3), ("live.count", 2)]);
}
