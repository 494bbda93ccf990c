//! The recipes of docs/how-to/ci.md, run from their own text on a project that can be made to leak.

use qa::{Cmd, Output, Scratch, marked_line, require, source};

const PARSER: &str = "check/projects/parser.c";

pub(super) fn with_go(scratch: &Scratch, cmd: Cmd) -> Cmd {
    let cmd =
        cmd.env("GOCACHE", qa::target_dir().join("go-cache")).env("GOPATH", scratch.path("go"));
    cmd.env("GOFLAGS", "-buildvcs=false").env("GOPROXY", "off").env("CGO_ENABLED", "1")
}

/// A copy of a directory of `qa/programs/check`, with the parser.
fn project(directory: &str) -> Scratch {
    let (scratch, programs) = (Scratch::new(), source("qa/programs"));
    scratch
        .command("cp")
        .arg("-R")
        .arg(programs.join("check").join(directory).join("."))
        .arg(programs.join(PARSER))
        .arg(".")
        .succeed();
    scratch
}

/// Asserts that a recipe passes, and that with the leak it fails and names the line.
#[track_caller]
fn follow(scratch: &Scratch, heading: &str, line: &str) -> [Output; 2] {
    let page = std::fs::read_to_string(source("docs/how-to/ci.md")).unwrap();
    let section = page.split_once(&format!("## {heading}\n")).unwrap().1;
    let script = section.split_once("```sh\n").unwrap().1.split_once("```").unwrap().0;
    let first = if heading == "pytest" { "/usr/bin:" } else { "" };
    let path = format!("{first}{}", std::env::var("PATH").unwrap());
    let recipe = scratch.typed(&format!("exec 2>&1\n{script}")).env("PATH", path);
    let recipe = with_go(scratch, recipe).env("CARGO_TARGET_DIR", scratch.path("target"));
    let (passed, failed) = (recipe.succeed(), recipe.env("SUITE_LEAKS", "1").output());
    assert!(
        !failed.status.success() && failed.stdout.contains(&format!("from {line}")),
        "{failed}"
    );
    assert_eq!(failed.stdout.matches("2. memory lost").count(), 0, "{failed}");
    [passed, failed]
}

#[test]
#[ignore = "needs CMake and GoogleTest"]
fn ctest() {
    let scratch = project("suite");
    let line = qa::line_of("check/suite/suite.cpp", "// The leak.\n");
    let name = format!("Registry_Counts_Test::TestBody suite.cpp:{line}");
    let [passed, _] = follow(&scratch, "CTest", &name);
    assert!(
        passed.stdout.contains("0 tests failed out of 5") && passed.stdout.contains(", 2 excused"),
        "{passed}"
    );
    let junit = std::fs::read_to_string(scratch.path("leaks.xml")).unwrap();
    assert!(
        junit.contains(&format!(
            r#"classname="Registry.Counts" name="{name}, in operator new" file="suite.cpp" line="{line}""#
        )),
        "{junit}"
    );
}

#[test]
#[ignore = "needs Meson"]
fn meson() {
    follow(&project("projects/meson"), "Meson", &marked_line(PARSER, "parse"));
}

fn crate_with_a_cycle() -> (Scratch, String) {
    let scratch = project("projects/cargo");
    scratch.write(
        "Cargo.toml",
        "[package]\nname = 'rings'\nversion = '0.1.0'\nedition = '2021'\n[lib]\npath = 'lib.rs'\n",
    );
    (scratch, format!("rings::{}", marked_line("check/projects/cargo/lib.rs", "ring")))
}

#[test]
#[ignore = "needs cargo"]
fn cargo() {
    let (scratch, line) = crate_with_a_cycle();
    follow(&scratch, "cargo", &line);
    scratch.shell("cp $(find target/debug/deps -name 'rings-*' -executable) app").succeed();
    for threads in ["1", "2"] {
        let tests =
            scratch.command("./app").env("RUST_TEST_THREADS", threads).env("SUITE_LEAKS", "1");
        super::blames(&scratch, &["--junit", "leaks.xml"], &tests, 1);
        let junit = std::fs::read_to_string(scratch.path("leaks.xml")).unwrap();
        assert!(junit.contains(r#"classname="rings::a_ring_has_two_owners""#), "{junit}");
    }
}

#[test]
#[ignore = "needs nextest"]
fn nextest() {
    let (scratch, line) = crate_with_a_cycle();
    require!(
        scratch.shell("cargo nextest --version").output().status.success(),
        "cargo-nextest is not installed"
    );
    follow(&scratch, "nextest", &line);
}

#[test]
#[ignore = "needs pytest"]
fn pytest() {
    let scratch = project("projects/pytest");
    scratch.compile(PARSER, "libparser.so", &[]);
    follow(&scratch, "pytest", &marked_line(PARSER, "parse"));
}

#[test]
#[ignore = "needs Go"]
fn go_test() {
    follow(&project("projects/go"), "go test", &marked_line(PARSER, "parse"));
}
