//! Known answers.

use std::fs;

use qa::Scratch;
use serde_json::{Value, json};
use trace::{Kind, Note};

use super::{functions, program, record, replay, report, site};

/// The number of the line of known.c that has this comment.
fn line(comment: &str) -> usize {
    qa::line_of("record/known.c", &format!("/* {comment} */\n"))
}

#[test]
fn each_allocation_names_its_line_inline_chain_and_size() {
    let scratch = Scratch::new();
    record(&scratch, &[], &program(&scratch, "known.c", "lines"));
    for (size, function, comment) in [(101, "malloc", "first"), (102, "calloc", "second")] {
        let site = site(&scratch, size);
        let call =
            |n: usize| json!(["function", "line", "inlined"].map(|key| &site["stack"][n][key]));
        assert_eq!(call(0), json!(["inner", line(comment), true]));
        assert_eq!(call(1), json!(["outer", line("in outer"), true]));
        assert_eq!(call(2), json!(["lines", line("in lines"), null]));
        assert_eq!((&site["function"], &site["truncated"]), (&json!(function), &json!(false)));
        assert_eq!(site["metrics"]["live.requested"], size);
        assert_eq!(functions(&site).last(), Some(&"_start"));
    }
    let freed = site(&scratch, 103);
    assert_eq!(freed["stack"][0]["line"], line("third"));
    assert_eq!(freed["metrics"]["live.count"], 0);
}

#[test]
fn depth_limits_stacks_and_marks_them() {
    let scratch = Scratch::new();
    let deep = program(&scratch, "known.c", "deep").arg("200");
    for (flags, frames) in [(&["-b", "0"][..], 0), (&["-b", "3"], 3), (&[], 128)] {
        record(&scratch, flags, &deep);
        let site = site(&scratch, 104);
        assert_eq!(functions(&site), vec!["descend"; frames]);
        assert_eq!(site["truncated"], frames > 0);
    }
    record(&scratch, &["-b", "300"], &deep);
    let site = site(&scratch, 104);
    assert_eq!((functions(&site)[200], &site["truncated"]), ("main", &json!(false)));
}

#[test]
fn stacks_are_for_the_chosen_sizes_and_for_releases_on_request() {
    let scratch = Scratch::new();
    let lines = program(&scratch, "known.c", "lines");
    record(&scratch, &["-M", "101,103"], &lines);
    let has_stack = |size| !functions(&site(&scratch, size)).is_empty();
    assert_eq!([101, 102, 103].map(has_stack), [true, false, true]);

    for (flags, expected) in [(&[][..], None), (&["-A"], Some(true))] {
        record(&scratch, flags, &lines);
        let mut releases = Vec::new();
        replay(&scratch, |trace, event| {
            if event.kind == Kind::Release {
                let caller = trace.catalog().source_stack(event.stack).next();
                releases.push(caller.map(|call| call.location.function == b"let_go"));
            }
        });
        assert_eq!(releases, [expected]);
    }
}

#[test]
fn each_of_more_stacks_than_are_cached_is_its_own() {
    let scratch = Scratch::new();
    record(&scratch, &[], &scratch.program("record/routes.c", &[]));
    let mut blocks = 0;
    replay(&scratch, |trace, event| {
        if let Kind::Acquire { requested } = event.kind {
            let calls = trace.catalog().source_stack(event.stack);
            let route = calls.fold(1, |route, call| match &call.location.function[..] {
                b"zero" => 2 * route,
                b"one" => 2 * route + 1,
                _ => route,
            });
            assert_eq!(route, requested);
            blocks += 1;
        }
    });
    assert_eq!(blocks, 4 * 5 * 8192);
}

#[test]
fn events_keep_their_thread() {
    let scratch = Scratch::new();
    let output = scratch.recorded(&[], &program(&scratch, "known.c", "threads")).succeed();
    let [first, second] = output.stdout.lines().collect::<Vec<_>>()[..] else { panic!("{output}") };
    for (thread, bytes) in [(first, 3 * 105), (second, 3 * 106)] {
        report(&scratch, &["-t", thread]).only().has("memory", &[("live.requested", bytes)]);
    }
}

fn examples(scratch: &Scratch, resource: &str) -> String {
    let report = report(scratch, &["-r", resource]);
    let sites = report.json["sites"].as_array().unwrap().iter();
    sites.map(|site| site["example"].clone()).collect::<Value>().to_string()
}

#[test]
fn descriptors_keep_their_path_and_peer() {
    let scratch = Scratch::new();
    record(&scratch, &[], &program(&scratch, "known.c", "arguments"));
    let examples = examples(&scratch, "file.fd").to_lowercase();
    assert!(
        examples.contains(r"odd\\xff\\x0aname") && examples.contains("peer.sock"),
        "{examples}"
    );
}

#[test]
#[ignore = "needs GLib"]
fn gobjects_keep_their_type_and_stacks_have_no_frame_of_a_module() {
    let scratch = Scratch::new();
    let program = crate::separate_modules::against(&scratch, "gio-2.0", "gobjects.c", "gobjects");
    let report = record(&scratch, &["-e", "default,gobject"], &program.input("/dev/null"));
    assert!(examples(&scratch, "gobject").contains("\"GCancellable\""), "{report}");
    assert!(!report.json["sites"].to_string().contains("/librtrace"));
}

#[test]
fn custom_resources_functions_and_contexts_keep_their_names() {
    let scratch = Scratch::new();
    let include = scratch.installed("usr/include");
    let program = scratch.program("modules/api.c", &["-I", include.to_str().unwrap()]);
    let whole = record(&scratch, &[], &program);
    whole.only().has("custom.handle", &[("live.count", 2), ("live.bytes", 103), ("fail.count", 1)]);
    let taken = report(&scratch, &["-r", "handle", "--function", "take"]);
    assert_eq!(taken.json["sites"][0]["function"], "take");
    assert!(taken.json["sites"][0]["example"].to_string().contains("third"), "{taken}");
    // In the contexts it starts a thread, for which glibc allocates one block.
    let inside = report(&scratch, &["-c", "first"]);
    inside.only().has("memory", &[("alloc.count", 1)]).has("custom.handle", &[("alloc.count", 0)]);
}

#[test]
fn a_trimmed_mapping_keeps_what_is_left() {
    let scratch = Scratch::new();
    let report = record(&scratch, &[], &program(&scratch, "known.c", "trims"));
    report.only().has("mapping.anon", &[("live.count", 2), ("live.bytes", 4 * 4096)]);
}

#[test]
fn each_image_of_a_tree_has_its_own_stream() {
    let scratch = Scratch::new();
    scratch.compile("leak.c", "leak", &[]);
    let script = scratch.command("sh").args(["-c", "./leak 3; exec env sh -c './leak 5; exit 7'"]);
    assert_eq!(scratch.recorded(&[], &script).output().status.code(), Some(7));
    let report = report(&scratch, &[]);
    let leaks = report.complete().named("leak");
    assert_eq!(leaks.iter().map(|p| p.metric("memory.live.count")).collect::<Vec<_>>(), [3, 5]);
    assert_eq!(leaks[1].0["command"], json!(["./leak", "5"]));
    let all = report.processes();
    let root = all.iter().filter(|image| image.pid() == all[0].pid());
    let ends: Value = root.map(|p| json!([p.name(), p.0["end"], p.0["status"]])).collect();
    assert_eq!(ends, json!([["sh", "exec", null], ["env", "exec", null], ["sh", "exit", 7]]));

    let report = record(&scratch, &[], &scratch.shell("(:); :"));
    let [parent, child] = report.processes()[..] else { panic!("{report}") };
    assert_eq!((&child.0["origin"], child.ppid()), (&json!("fork"), parent.pid()));
}

#[test]
fn libraries_that_take_each_others_place_keep_their_names() {
    let scratch = Scratch::new();
    scratch.compile("record/plugin.c", "a.so", &["-DNAME=from_a"]);
    scratch.compile("record/plugin.c", "b.so", &["-DNAME=from_b"]);
    let host = program(&scratch, "known.c", "libraries").args(["./a.so", "./b.so", "./a.so"]);
    record(&scratch, &[], &host.input("/dev/null"));
    let names = [110, 111, 112].map(|size| site(&scratch, size)["name"].to_string());
    for (name, expected) in names.iter().zip(["from_a", "from_b", "from_a"]) {
        assert!(name.contains(expected), "{names:?}");
    }
}

#[test]
fn loads_and_unloads_are_noted_and_removed_files_still_named() {
    let scratch = Scratch::new();
    let library = scratch.compile("record/plugin.c", "a.so", &["-DNAME=from_a"]);
    let host = program(&scratch, "known.c", "libraries").arg(&library);
    let mut running = scratch.recorded(&[], &host).spawn();
    running.expect_line("loaded");
    qa::wait_for("the block", || {
        let report = scratch.rtrace(&["report", "t", "-s", "110"]).output();
        report.stdout.contains("from_a").then_some(())
    });
    fs::remove_file(library).and(fs::remove_file(host.program())).unwrap();
    assert!(running.finish().status.success());
    let site = site(&scratch, 110);
    assert!(functions(&site)[0] == "from_a" && functions(&site).contains(&"main"), "{site}");
    let notes = replay(&scratch, |_, _| {});
    let is_undone =
        |note: &Note| matches!(note, Note::Load(load) if notes.contains(&Note::Unload(load.start)));
    assert_eq!(notes.iter().filter(|note| is_undone(note)).count(), 1, "{notes:?}");
}

#[test]
fn no_file_is_overwritten_unasked() {
    let scratch = Scratch::new();
    let precious = scratch.write("true.rtrace", "precious");
    let refusal = scratch.rtrace(&["record", "-o", "true.rtrace", "--", "echo", "ran"]).output();
    assert!(!refusal.says("--force").status.success() && refusal.stdout.is_empty());
    scratch.rtrace(&["record", "--", "true"]).succeed().says("true.1.rtrace");
    assert_eq!(fs::read(precious).unwrap(), b"precious");
}
