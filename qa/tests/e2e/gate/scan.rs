//! What the scan finds, where stale pointers would hide a leak and odd roots would fake one.

use qa::allocators::{JEMALLOC, mimalloc, preloads};
use qa::graphs::Graph;
use qa::{Scratch, marked_line, source};

use super::{LEAKS, RUNS, UNCHECKED, app, blames, blames_in, check, lost_by_valgrind};

const ENDS: [&str; 8] =
    ["return", "exit", "_exit", "quick_exit", "syscall", "daemon", "signal", "thread"];
const ROOTS: [&str; 19] = [
    "mmap",
    "sbrk",
    "result",
    "low-tags",
    "high-tags",
    "text",
    "first-thread",
    "fiber",
    "unguarded-fiber",
    "heap-fiber",
    "inner-fiber",
    "signal-stack",
    "own-stack",
    "in-libc",
    "argument",
    "epoll",
    "argp",
    "errx",
    "plain",
];

/// Each allocator, with how often to run a case on it.
fn allocators() -> impl Iterator<Item = (&'static str, usize)> {
    preloads().into_iter().map(|library| (library, if library.is_empty() { RUNS } else { 2 }))
}

#[test]
#[ignore = "needs other allocators"]
fn no_stale_pointer_hides_a_leak() {
    let scratch = Scratch::new();
    let program = app(&scratch, "stale.c", &[]);
    for (library, runs) in allocators() {
        for case in ["reuse", "grow", "reuse-large", "dangling", "idle", "result", "old-stack"] {
            let cmd = program.clone().args([case, "return"]).env("LD_PRELOAD", library);
            blames_in(
                if ["grow", "reuse-large"].contains(&case) { 1 } else { runs },
                &scratch,
                &[],
                &cmd,
                8,
            );
        }
    }
    // The cases are real: as the heap is, they hide leaks.
    for case in ["reuse", "dangling"] {
        let report =
            scratch.report(&["check", "--no-scrub"], Some(&program.clone().args([case, "return"])));
        assert!(report.only().metric("memory.lost.count") < 8, "{case}");
    }
}

#[test]
#[ignore = "needs other allocators"]
fn each_way_to_end_is_checked_and_leaves_no_dead_frame() {
    let scratch = Scratch::new();
    let program = app(&scratch, "stale.c", &[]);
    for end in ENDS {
        blames(&scratch, &[], &program.clone().args(["nothing", end]), 0);
        for (library, runs) in allocators() {
            blames_in(
                runs,
                &scratch,
                &[],
                &program.clone().args(["frames", end]).env("LD_PRELOAD", library),
                8,
            );
        }
    }
}

#[test]
fn a_small_number_is_no_pointer_in_a_program_that_is_not_position_independent() {
    let scratch = Scratch::unprivileged();
    let program = app(&scratch, "stale.c", &["-no-pie"]).args(["numbers", "return"]);
    blames(&scratch, &[], &program, 8);
    blames_in(1, &scratch, &["--no-scrub"], &program, 0);
}

#[test]
fn a_process_that_fails_to_become_a_daemon_is_scanned_at_its_true_end() {
    // Root is not bound by the limit that makes its fork fail.
    let scratch = Scratch::unprivileged();
    blames(&scratch, &[], &app(&scratch, "stale.c", &[]).args(["no-daemon", "return"]), 8);
}

#[test]
fn an_exit_by_an_inline_system_call_is_caught_where_ptrace_is_allowed() {
    let scratch = Scratch::unprivileged();
    let program = app(&scratch, "stale.c", &["-DINLINE_EXIT"]);
    for (case, end, blocks) in [
        ("nothing", "inline", 0),
        ("frames", "fork", 8),
        ("idle", "inline", 8),
        ("idle", "exit", 8),
    ] {
        blames(&scratch, &[], &program.clone().args([case, end]), blocks);
    }
    blames_in(2, &scratch, &[], &program.clone().args(["child", "inline"]), 0);
    let gate = program.args(["nothing", "inline"]).under(scratch.rtrace(&["check", "--"]));
    let output = gate.under(scratch.program("check/no_ptrace.c", &[])).output();
    assert_eq!(
        output.says("raw system call that ptrace could not catch").status.code(),
        Some(UNCHECKED)
    );
}

#[test]
#[ignore = "needs Go"]
fn a_go_program_is_scanned_and_keeps_its_status() {
    let scratch = Scratch::new();
    scratch.write("go.mod", "module app");
    scratch
        .command("cp")
        .args(["parser.c", "main.go"].map(|it| source("qa/programs/check/projects").join(it)))
        .arg(".")
        .succeed();
    super::recipes::with_go(&scratch, scratch.command("go").args(["build", "-o", "app"])).succeed();
    let program = scratch.command("./app");
    blames(&scratch, &[], &program, 0);
    let report = blames(&scratch, &[], &program.clone().env("SUITE_LEAKS", "1"), 20);
    assert_eq!(report.json["sites"][0]["name"], marked_line("check/projects/parser.c", "parse"));
    check(&scratch, &[], &program.clone().arg("fail"), 7);
    assert_eq!(check(&scratch, &[], &program.arg("exec"), 0).output.stdout, "replaced\n");
}

#[test]
fn idle_workers_of_a_pool_hide_nothing() {
    let scratch = Scratch::new();
    for level in ["-O0", "-O2"] {
        blames(&scratch, &[], &app(&scratch, "pool.cpp", &[level]), 8);
    }
}

#[test]
#[ignore = "needs GLib and Valgrind"]
fn glibs_slices_are_blocks_even_in_a_cleared_environment() {
    let scratch = Scratch::new();
    let flags = scratch.flags_for("gobject-2.0");
    let program = app(&scratch, "slices.c", &Vec::from_iter(flags.split_whitespace()));
    assert_eq!(lost_by_valgrind(&scratch, &program)[0], 600);
    blames(&scratch, &[], &program, 600);
    blames_in(1, &scratch, &[], &program.under(scratch.command("env").arg("-i")), 600);
}

#[test]
#[ignore = "slow"]
fn each_root_keeps_its_blocks_and_no_others() {
    let scratch = Scratch::new();
    let program = app(&scratch, "roots.c", &[]);
    for case in ROOTS {
        blames(&scratch, &[], &program.clone().arg(case), 0);
        blames_in(2, &scratch, &[], &program.clone().args([case, "lose"]), 1);
    }
}

#[test]
#[ignore = "needs other linkers and allocators"]
fn roots_do_not_depend_on_the_linker_the_allocator_or_randomisation() {
    let scratch = Scratch::new();
    let each_case = r#"for case in $CASES; do setarch -R "$0" $case lose; done"#;
    let linkers = [
        "-fuse-ld=bfd -no-pie",
        "-fuse-ld=gold -Wl,-z,norelro",
        "-fuse-ld=lld -Wl,-z,max-page-size=0x200000",
        "-fuse-ld=mold",
    ];
    for (flags, library) in linkers.into_iter().zip(preloads()) {
        let program = app(&scratch, "roots.c", &Vec::from_iter(flags.split(' ')));
        let all = scratch
            .shell(each_case)
            .arg(program.program())
            .env("CASES", ROOTS.join(" "))
            .env("LD_PRELOAD", library);
        let report = check(&scratch, &["--only", "app"], &all, LEAKS);
        let lost: Vec<_> =
            report.named("app").iter().map(|it| it.metric("memory.lost.requested")).collect();
        assert_eq!(lost, [77; ROOTS.len()], "{flags}: {}", report.output);
    }
}

#[test]
fn a_program_that_is_started_through_the_loader_has_its_own_lines() {
    let scratch = Scratch::new();
    let loader = scratch.command("/lib64/ld-linux-x86-64.so.2").args(["--library-path", "."]);
    let (program, line) = (
        app(&scratch, "roots.c", &[]).args(["plain", "lose"]).under(loader),
        marked_line("check/roots.c", "lose"),
    );
    let runs = program
        .under(scratch.shell(&format!(r#"for _ in {{1..{RUNS}}}; do "$@"; done"#)).arg("runs"));
    let report = check(&scratch, &[], &runs, LEAKS);
    let names: Vec<_> =
        report.json["sites"].as_array().unwrap().iter().map(|it| &it["name"]).collect();
    assert_eq!(names, [&line; RUNS]);
    let stat = scratch.report(&["stat", "--sample-bytes", "1"], Some(&program));
    assert!(stat.json["sites"].as_array().unwrap().iter().any(|it| it["name"] == line), "{stat}");
}

#[test]
#[ignore = "needs clang and other allocators"]
fn generated_programs_lose_exactly_what_they_do_by_construction() {
    let (scratch, graphs) = (Scratch::new(), Vec::from_iter((0..30).map(Graph::new)));
    assert!(graphs.iter().map(|graph| graph.lost.len()).sum::<usize>() > 300);
    for graph in graphs {
        let program = graph.build(&scratch, "graph", &[]);
        for library in preloads() {
            assert_eq!(
                graph.mistakes(&scratch, &program.clone().env("LD_PRELOAD", library)),
                None,
                "on {library:?}"
            );
        }
    }
}

#[test]
#[ignore = "needs other allocators"]
fn scrubbing_keeps_contents_faults_and_untouched_pages_as_they_are() {
    let scratch = Scratch::new();
    let program = app(&scratch, "scrubbed.c", &[]);
    for library in preloads() {
        check(&scratch, &[], &program.clone().arg("use").env("LD_PRELOAD", library), 0);
    }
    let destroy = |library| program.clone().arg("destroy").env("LD_PRELOAD", library);
    for library in [JEMALLOC, mimalloc()] {
        let output =
            check(&scratch, &["-l", "memory.lost.count=9999"], &destroy(library), UNCHECKED).output;
        assert!(
            !output.says("freed a whole heap").stderr.contains("failed:")
                && !output.stderr.contains("signal"),
            "{output}"
        );
    }
    let shim = scratch.compile("check/scrubbed.c", "shim.so", &["-DSHIM"]);
    check(&scratch, &[], &program.clone().arg("use").env("LD_PRELOAD", shim), 0);
    let twice = program.arg("free-twice").under(scratch.command("prlimit").arg("--core=0"));
    twice.output().says("double free");
    check(&scratch, &[], &twice, UNCHECKED).output.says("double free").says("signal 6");
}
