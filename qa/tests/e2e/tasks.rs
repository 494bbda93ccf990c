//! Threads, children and inotify watches.

use qa::{Cmd, Pmcd, Report, Scratch, source, wait_for};
use serde_json::{Value, json};

const LEAKS: [(&str, i64, &str); 3] = [
    ("thread", 100, "start_request"),
    ("child", 30, "start_job"),
    ("inotify", 300, "watch_project"),
];

/// Such as `spawn.rs:5`, for the line that a comment marks with the resource's name.
fn marked(file: &str, resource: &str) -> String {
    qa::place_of(&format!("resources/{file}"), &format!("// {resource}\n"))
}

/// The one site of a resource that holds anything.
#[track_caller]
fn holder<'a>(report: &'a Report, resource: &str) -> &'a Value {
    let sites = report.json["sites"].as_array().unwrap().iter();
    let mut sites =
        sites.filter(|site| site["resource"] == resource && site["metrics"]["live.count"] != 0);
    let (Some(site), None) = (sites.next(), sites.next()) else { panic!("{resource}: {report}") };
    site
}

/// What the counts say, and what a trace does.
fn both(scratch: &Scratch, program: &Cmd) -> [Report; 2] {
    let recorded = scratch.recorded(&["-q"], program).succeed();
    let mut report = scratch.report(&["report", "t"], None);
    report.output.stdout = recorded.stdout;
    [scratch.report(&["stat"], Some(program)), report]
}

fn hazard(scratch: &Scratch, name: &str) -> Cmd {
    scratch
        .program(
            "resources/task_hazards.c",
            &["-Wno-nonnull", "-Wno-deprecated-declarations", "-Wno-stringop-overread"],
        )
        .arg(name)
}

#[test]
fn each_leak_is_named_after_its_line_and_fails_a_limit() {
    let scratch = Scratch::new();
    let program = scratch.program("resources/task_leaks.c", &[]);
    let running = scratch.traced(&program).ready();
    let pmcd = Pmcd::start(&scratch);
    let live = scratch.report(&["stat", "-p", &running.pid().to_string()], None);
    let [_, trace] = both(&scratch, &program);
    for (resource, count, function) in LEAKS {
        let name = format!("{function} {}", marked("task_leaks.c", resource));
        for report in [&live, &trace] {
            let site = holder(report.complete(), resource);
            assert_eq!(json!([site["name"], site["metrics"]["live.count"]]), json!([name, count]));
        }
        let counts = || pmcd.values(&format!("rtrace.site.{resource}.live.count"));
        wait_for(&name, || {
            counts()
                .iter()
                .any(|it| it.0.ends_with(&name) && *it.1 == count.to_string())
                .then_some(())
        });
        let check = scratch.rtrace(&["check", "-l", &format!("{resource}.live.count=0"), "--"]);
        assert_eq!(
            program.under(check.clone()).output().says(&name).status.code(),
            Some(qa::LEAKS)
        );
        program.clone().arg("tidy").under(check).succeed();
    }
    for report in [&live, &trace] {
        assert_eq!(holder(report, "thread")["example"]["name"], "serve");
        assert!(
            holder(report, "inotify")["example"]["path"].as_str().unwrap().starts_with("project")
        );
    }
    wait_for("an example", || {
        pmcd.values("rtrace.site.thread.example").values().any(|it| it == "serve").then_some(())
    });
    let small = program.under(scratch.shell(r#"ulimit -s 2048; exec "$@""#).arg("bash"));
    scratch.stat(&small).named("task_leaks")[0].has("thread", &[("live.bytes", 200 << 20)]);
}

#[test]
fn a_seeded_mix_has_the_counts_that_it_tallies_itself() {
    let scratch = Scratch::new();
    let program = scratch.program("resources/tasks.c", &[]);
    for seed in ["1", "2", "3"] {
        for report in both(&scratch, &program.clone().args([seed, "300"])) {
            assert_eq!(
                (&report.json["warnings"], report.output.stdout.lines().count()),
                (&json!([]), 3),
                "{report}"
            );
            for line in report.output.stdout.lines() {
                let [resource, acquired, live] = line.split(' ').collect::<Vec<_>>()[..] else {
                    panic!()
                };
                let figures = [
                    ("alloc.count", acquired.parse().unwrap()),
                    ("live.count", live.parse().unwrap()),
                ];
                report.complete().processes()[0].has(resource, &figures);
            }
        }
    }
}

#[test]
fn the_threads_of_cpp_and_rust_are_named_after_the_users_line() {
    let scratch = Scratch::new();
    scratch
        .command("rustc")
        .args(["-g", "-o", "rust"])
        .arg(source("qa/programs/resources/spawn.rs"))
        .succeed();
    for (program, file, resources) in [
        (scratch.program("resources/spawn.cpp", &[]), "spawn.cpp", &["thread"][..]),
        (scratch.command(scratch.path("rust")), "spawn.rs", &["thread", "child"]),
    ] {
        let stat = scratch.report(&["stat"], Some(&program));
        for resource in resources {
            stat.processes()[0].has(resource, &[("alloc.count", 2), ("live.count", 1)]);
            let name = holder(&stat, resource)["name"].as_str().unwrap();
            assert!(name.ends_with(&marked(file, resource)), "{name}");
        }
    }
}

#[test]
fn a_child_that_a_handler_or_the_kernel_reaps_is_no_leak() {
    let scratch = Scratch::new();
    for (name, count) in [
        ("handler", 300),
        ("respawn", 600),
        ("ignored", 10),
        ("no_zombies", 10),
        ("old_ignore", 1),
        ("one_reaper", 641),
    ] {
        for report in both(&scratch, &hazard(&scratch, name)) {
            let parent = report.processes()[0];
            assert_eq!(parent.gaps(), [""; 0], "{name}");
            parent.has("child", &[("alloc.count", count), ("live.count", 0)]);
        }
    }
}

#[test]
fn a_stopped_child_is_live_and_any_wait_reaps_that_of_popen() {
    let scratch = Scratch::new();
    let running = scratch.traced(&hazard(&scratch, "stopped")).ready();
    scratch.stat_pid(running.pid()).only().has("child", &[("alloc.count", 2), ("live.count", 1)]);
    assert!(running.finish().status.success());
}

#[test]
fn a_handler_that_waits_does_not_make_a_vfork_child_count_as_its_parent() {
    let scratch = Scratch::new();
    let stat = scratch.stat(&hazard(&scratch, "interrupted_vfork"));
    stat.only().has("inotify", &[("live.count", 1)]).has("file.fd", &[("free.count", 0)]);
}

#[test]
fn adding_a_watch_takes_no_descriptor_that_another_thread_could_see() {
    let scratch = Scratch::new();
    assert!(scratch.same_when_traced(&hazard(&scratch, "lowest_number")).status.success());
}

#[test]
fn a_thread_may_be_detached_by_default() {
    let scratch = Scratch::new();
    let stat = scratch.stat(&hazard(&scratch, "detached_by_default"));
    stat.only().has("thread", &[("alloc.count", 1), ("live.count", 0)]);
}

#[test]
fn cancellation_passes_through() {
    let scratch = Scratch::new();
    for report in both(&scratch, &hazard(&scratch, "cancel")) {
        let parent = report.processes()[0].has("child", &[("alloc.count", 1), ("live.count", 0)]);
        parent.has("thread", &[("alloc.count", 3), ("live.count", 0)]);
    }
}

#[test]
fn a_program_sees_the_same_errno_frames_and_thread_ids() {
    let scratch = Scratch::new();
    let program = hazard(&scratch, "visible");
    let bare = scratch.same_when_traced(&program);
    assert!(bare.status.success() && bare.stdout.contains("own id 1"), "{bare}");
    for report in both(&scratch, &program) {
        assert_eq!(report.output.stdout, bare.stdout);
        let parent = report.processes()[0].has("thread", &[("alloc.count", 20), ("fail.count", 1)]);
        parent.has("inotify", &[("alloc.count", 1), ("live.count", 0), ("fail.count", 1)]);
    }
}

#[test]
fn the_argument_of_a_thread_is_not_lost() {
    let scratch = Scratch::new();
    let program = hazard(&scratch, "arguments").under(scratch.command("taskset").args(["-c", "0"]));
    for _ in 0..5 {
        program.under(scratch.rtrace(&["check", "--"])).succeed();
    }
}

#[test]
fn watches_of_short_lived_files_do_not_pile_up() {
    let scratch = Scratch::new();
    let program = hazard(&scratch, "short_lived");
    let running = scratch.traced(&program).ready();
    let stat = scratch.stat_pid(running.pid());
    assert!(stat.only().metric("inotify.peak.count") <= 2, "{stat}");
    for report in both(&scratch, &program) {
        report.only().has("inotify", &[("alloc.count", 1000), ("live.count", 0)]);
    }
}

#[test]
fn a_forked_child_has_the_watches_and_no_thread_or_child() {
    let scratch = Scratch::new();
    for report in both(&scratch, &hazard(&scratch, "forked")) {
        let [parent, child] = report.named("task_hazards")[..] else { panic!("{report}") };
        parent.has("thread", &[("live.count", 1)]).has("child", &[("live.count", 1)]);
        let nothing = [("live.count", 0), ("free.count", 0)];
        child
            .has("thread", &nothing)
            .has("child", &nothing)
            .has("inotify", &[("inherited.count", 1)]);
    }
}
