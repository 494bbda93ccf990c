//! Stacks through the code of JIT compilers, and their names from perf maps.

use std::path::PathBuf;

use qa::{Cmd, Report, Running, Scratch, source};

/// A runtime that has made its buffers. Its perf map lies outside the scratch directory.
struct Ready(Option<Running>, PathBuf);

impl Ready {
    fn new(scratch: &Scratch, cmd: &Cmd) -> Self {
        let running = scratch.traced(cmd).ready();
        let map = format!("/tmp/perf-{}.map", running.pid()).into();
        Self(Some(running), map)
    }

    fn pid(&self) -> String {
        self.0.as_ref().unwrap().pid().to_string()
    }
}

impl Drop for Ready {
    fn drop(&mut self) {
        self.0 = None;
        let _ = std::fs::remove_file(&self.1);
    }
}

/// The names of the generated frames of the stacks that hold the 50 buffers, and the name of the first.
#[track_caller]
fn buffers(report: &Report) -> (Vec<&str>, &str) {
    let is_buffer = |site: &&serde_json::Value| {
        let figure = |name| site["metrics"][name].as_u64().unwrap_or(0);
        site["resource"] == "memory"
            && figure("alloc.count") >= 20
            && figure("alloc.bytes") / figure("alloc.count") > 900_000
    };
    let site = report.json["sites"]
        .as_array()
        .unwrap()
        .iter()
        .find(is_buffer)
        .unwrap_or_else(|| panic!("{report}"));
    assert_eq!(site["truncated"], false, "{site:#}");
    let generated = site["stack"].as_array().unwrap().iter().filter(|it| it["kind"] == "jit");
    (generated.filter_map(|it| it["function"].as_str()).collect(), site["name"].as_str().unwrap())
}

fn recorded(scratch: &Scratch, cmd: &Cmd) -> Report {
    scratch.recorded(&["-q"], &cmd.clone().input("/dev/null")).succeed();
    let report = scratch.report(&["report", "t"], None);
    std::fs::remove_file(format!("/tmp/perf-{}.map", report.only().pid())).unwrap();
    report
}

#[test]
#[ignore = "needs node"]
fn nodes_buffers_have_their_functions_and_doctor_names_the_flags() {
    let scratch = Scratch::new();
    let node = |flags: &[&str]| {
        scratch.command("node").args(flags).arg(source("qa/programs/jit/buffers.js"))
    };
    let flags = ["--perf-basic-prof", "--interpreted-frames-native-stack"];
    let (with, without) = (Ready::new(&scratch, &node(&flags)), Ready::new(&scratch, &node(&[])));
    let stat = || scratch.report(&["stat", "-n", "9", "-p", &with.pid()], None);
    for report in [stat(), recorded(&scratch, &node(&flags))] {
        let (functions, name) = buffers(&report);
        assert!(functions.windows(2).any(|it| it == ["grab", "serve"]), "{functions:?}");
        assert_eq!(name, "grab buffers.js:4");
    }
    let doctor = |it: &Ready| scratch.rtrace(&["doctor", &it.pid()]).output().stdout;
    assert!(
        flags.iter().all(|flag| doctor(&without).contains(flag) && !doctor(&with).contains(flag))
    );

    // Any user can put a file there.
    if qa::is_root() {
        std::os::unix::fs::chown(&with.1, Some(qa::NOBODY), None).unwrap();
        assert!(!stat().json.to_string().contains("grab"));
    }
}

#[test]
#[ignore = "needs Java"]
fn javas_direct_buffers_have_their_methods_and_doctor_names_the_flags() {
    let scratch = Scratch::new();
    scratch
        .command("javac")
        .args(["-J-XX:TieredStopAtLevel=1", "-d", "."])
        .arg(source("qa/programs/jit/Buffers.java"))
        .succeed();
    let java = |flags: &[&str]| scratch.command("java").args(flags).arg("Buffers");
    let flags =
        ["-XX:+PreserveFramePointer", "-XX:+UnlockDiagnosticVMOptions", "-XX:+DumpPerfMapAtExit"];
    // Only compiled methods have names.
    let compiled = [
        "-Xcomp",
        "-XX:-Inline",
        "-XX:CompileCommand=quiet",
        "-XX:CompileCommand=compileonly,*Buffer*::*",
    ];
    let report = recorded(&scratch, &java(&[&flags[..], &compiled].concat()));
    let (methods, name) = buffers(&report);
    let expected = ["java.nio.ByteBuffer.allocateDirect", "Buffers.grab", "Buffers.main"];
    assert!(
        methods.windows(3).any(|it| it == expected) && name == "Buffers.grab",
        "{name}: {methods:?}"
    );

    let without = Ready::new(&scratch, &java(&[]));
    let doctor = scratch.rtrace(&["doctor", &without.pid()]).output().stdout;
    assert!(flags.iter().all(|flag| doctor.contains(flag)), "{doctor}");
}
