//! `--write-baseline` and `--baseline`.

use std::fs;

use qa::{Cmd, Scratch, source};

use super::{LEAKS, UNCHECKED, app, check};

/// `known.cpp`, changed and built in another directory.
fn rebuilt(
    scratch: &Scratch,
    directory: &str,
    level: &str,
    change: impl Fn(String) -> String,
) -> Cmd {
    let text = change(fs::read_to_string(source("qa/programs/check/known.cpp")).unwrap());
    let file = scratch.write(&format!("{directory}/known.cpp"), text);
    scratch.command(scratch.compile(file.to_str().unwrap(), &format!("{directory}/app"), &[level]))
}

#[test]
fn only_a_new_line_fails_after_moves_and_rebuilds() {
    let scratch = Scratch::new();
    let first = rebuilt(&scratch, "first", "-O0", |text| text);
    check(&scratch, &["--write-baseline", "b"], &first, 0)
        .output
        .says("1 allocation in the baseline");
    let text = fs::read_to_string(scratch.path("b")).unwrap();
    let entry = "memory | known.cpp:12 | db::Table::load | vector::vector | 40 | new (place) std::vector<int>(10); /* known */";
    assert_eq!(Vec::from_iter(text.lines().filter(|it| !it.starts_with('#'))), [entry]);

    // The new leak lands on the number of the old one.
    let moved = rebuilt(&scratch, "second", "-O2", |text| format!("\n{text}"));
    for has_source in [true, false] {
        check(&scratch, &["--baseline", "b"], &moved, 0);
        let report = check(&scratch, &["--baseline", "b"], &moved.clone().arg("worse"), LEAKS);
        let [site] = &report.json["sites"].as_array().unwrap()[..] else { panic!("{report}") };
        assert!(
            site["name"].as_str().unwrap().ends_with("known.cpp:12")
                && site["metrics"]["lost.count"] == 1000,
            "{report}"
        );
        assert_eq!(report.json["baseline"][0]["count"], 1);
        assert_eq!(fs::remove_file(scratch.path("second/known.cpp")).is_ok(), has_source);
    }

    // With the old leak fixed, its entry is no room for another.
    let fixed = rebuilt(&scratch, "third", "-O2", |text| {
        text.replace("new (place) std::vector<int>(10);", "")
    });
    check(&scratch, &["--baseline", "b"], &fixed, 0)
        .output
        .says("b:3: the known leak in db::Table::load was not found");
    check(&scratch, &["--baseline", "b"], &fixed.arg("worse"), LEAKS);
}

#[test]
fn a_baseline_of_version_1_covers_its_leak_and_no_other() {
    let scratch = Scratch::new();
    let (program, file) =
        (app(&scratch, "known.cpp", &[]), source("qa/programs/check/version-1.baseline"));
    let flags = ["--baseline", file.to_str().unwrap()];
    check(&scratch, &flags, &program, 0).output.says("1 allocation in the baseline");
    check(&scratch, &flags, &program.arg("worse"), LEAKS);
}

#[test]
fn a_baseline_reads_the_same_however_it_was_saved() {
    let scratch = Scratch::new();
    let program = app(&scratch, "known.cpp", &[]);
    check(&scratch, &["--write-baseline", "b"], &program, 0);
    let clean = fs::read_to_string(scratch.path("b")).unwrap();
    let windows = format!("\u{feff}{}", clean.replace('\n', "\r\n"));
    for text in [
        windows.encode_utf16().flat_map(u16::to_le_bytes).collect(),
        windows.into_bytes(),
        clean.replace(" | ", "\t|  ").replace("memory", "\n Memory").into_bytes(),
        b"memory | src/known.cpp | db::Table::load".to_vec(),
    ] {
        scratch.write("b", text);
        check(&scratch, &["--baseline", "b"], &program, 0);
        check(&scratch, &["--baseline", "b"], &program.clone().arg("worse"), LEAKS);
    }
    scratch.write("b", format!("{clean}=======\n"));
    let output = scratch.rtrace(&["check", "--baseline", "b", "true"]).output();
    assert_eq!(output.says("b:4: \"=======\" is not a known leak").status.code(), Some(UNCHECKED));
}

#[test]
fn it_covers_what_hangs_off_a_leak_other_resources_and_stripped_code() {
    let scratch = Scratch::new();
    for flags in [&[][..], &["-s"]] {
        let program = app(&scratch, "shapes.c", flags);
        for case in ["lost", "open"] {
            let cmd = program.clone().arg(case);
            check(&scratch, &["-l", "fd.live.count=0", "--write-baseline", "b"], &cmd, 0);
            check(&scratch, &["-l", "fd.live.count=0", "--baseline", "b"], &cmd, 0);
            check(&scratch, &["--baseline", "b"], &program.clone().arg("last"), LEAKS);
        }
    }
}

#[test]
fn a_check_that_is_incomplete_leaves_the_old_baseline() {
    let scratch = Scratch::new();
    let program = app(&scratch, "shapes.c", &[]);
    scratch.write("b", "# Old.\n");
    check(&scratch, &["--write-baseline", "b"], &program.clone().arg("killed"), UNCHECKED)
        .output
        .says("no baseline is written");
    assert_eq!(fs::read_to_string(scratch.path("b")).unwrap(), "# Old.\n");
    for status in [LEAKS, 0] {
        check(
            &scratch,
            &["--baseline", "b", "--write-baseline", "b"],
            &program.clone().arg("list"),
            status,
        );
    }
    let output =
        scratch.rtrace(&["check", "--write-baseline", "b", "--html", "./b", "true"]).output();
    assert_eq!(output.says("another flag names the same file").status.code(), Some(UNCHECKED));
    check(&scratch, &["--write-baseline", "b"], &program.arg("fail"), 7)
        .output
        .says("the old baseline stays");
    assert!(fs::read_to_string(scratch.path("b")).unwrap().contains("lose_list"));

    scratch.write("s", "leak:old");
    scratch
        .rtrace(&["check", "--suppressions", "s", "--print-suppressions=s", "true"])
        .output()
        .says("the same file");
    assert_eq!(fs::read(scratch.path("s")).unwrap(), b"leak:old");
}

#[test]
fn each_caller_of_a_constructor_has_a_leak_of_its_own() {
    let scratch = Scratch::new();
    let program = app(&scratch, "callers.c", &[]);
    for (write, read, status) in [
        ("--write-baseline=b", "--baseline=b", 0),
        ("--print-suppressions=s", "--suppressions=s", LEAKS),
    ] {
        check(&scratch, &[write], &program.clone().arg("start"), status);
        for (callers, lost) in [("start", 0), ("serve", 0), ("start serve", 2)] {
            let report = check(
                &scratch,
                &[read],
                &program.clone().args(callers.split(' ')),
                if lost > 0 { LEAKS } else { 0 },
            );
            let sites = report.json["sites"].as_array().unwrap();
            assert!(
                sites.len() == lost && sites.iter().all(|it| it["stack"][1]["function"] == "serve"),
                "{report}"
            );
        }
    }
}
