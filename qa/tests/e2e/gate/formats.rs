//! The files for CI, read by parsers that are not ours.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use qa::workload::PYTHON;
use qa::{Cmd, Output, Scratch, source};
use serde_json::{Value, json};

use super::{LEAKS, UNCHECKED};

const FILE: &str = "src/a b,c%41:<img src=x onerror=document.title=1>&\"]]>\u{fffe}\n::error::x.c";
const FUNCTION: &str = "b]]>{0}'";
const OUTPUTS: [&str; 6] = ["--junit", "leaks.xml", "--sarif", "leaks.sarif", "--html", "p.html"];

/// A program with hostile names, whose lines 2 and 4 lose blocks. The first is reached in two ways.
fn hostile(scratch: &Scratch) -> Cmd {
    let file: String = FILE.bytes().map(|byte| format!("\\{byte:03o}")).collect();
    let text = format!(
        "#include <stdlib.h>\n#line 1 \"{file}\"\nstatic void lose(void) __asm__(\"{FUNCTION}\");\n\
         static void lose(void) {{ (void)!malloc(100); }}\nint main(int argc, char **argv) {{ lose(); lose();\n\
         (void)!malloc(7); if (argc > 1) abort(); }}\n"
    );
    let path = scratch.write("hostile.c", text);
    let name = OsStr::from_bytes(b"./t\"<\x01>");
    scratch
        .command("clang")
        .args(["-gdwarf-4", "-fno-builtin", "-o"])
        .arg(name)
        .arg(path)
        .succeed();
    scratch.command(name)
}

fn gate(scratch: &Scratch, cmd: &Cmd) -> Output {
    cmd.under(scratch.rtrace(&["check"]).args(OUTPUTS).arg("--")).output()
}

fn read(scratch: &Scratch) -> Value {
    let reader = scratch.command(PYTHON).arg(source("qa/programs/check/read_reports.py"));
    serde_json::from_str(
        &reader
            .arg(qa::crate_directory(scratch, "serde-sarif").join("src/schema.json"))
            .succeed()
            .stdout,
    )
    .unwrap()
}

#[test]
fn a_program_passes_in_junit_only_if_each_of_its_processes_was_checked() {
    let scratch = Scratch::new();
    scratch.compile("leak.c", "leak", &[]);
    for (second, passes) in [("./leak 0", true), ("./leak 0 kill", false)] {
        gate(&scratch, &scratch.shell(&format!("./leak 0; {second}; true")));
        let junit = std::fs::read_to_string(scratch.path("leaks.xml")).unwrap();
        assert_eq!(junit.contains(r#"classname="leak""#), passes, "{junit}");
        assert_eq!(junit.contains("<error"), !passes, "{junit}");
    }
}

#[test]
#[ignore = "needs clang, parsers and Chromium"]
fn each_leaking_line_is_one_entry_whatever_its_names() {
    let scratch = Scratch::new();
    let program = hostile(&scratch);
    assert_eq!(gate(&scratch, &program).status.code(), Some(LEAKS));
    let (found, owner) = (read(&scratch), r#"t"<\x01>"#);
    let file = "a b,c%41:<img src=x onerror=document.title=1>&\"]]>\u{fffd}\\x0a::error::x.c";
    let cases = [format!("{FUNCTION} {file}:2"), format!("main {file}:4")]
        .map(|name| json!([owner, name, ["Failure"]]));
    assert_eq!(
        found,
        json!({"cases": cases, "places": [[FILE.as_bytes(), 2], [FILE.as_bytes(), 4]], "successful": true})
    );

    let user = r#"<script>document.body.textContent = [document.title, document.images.length,
        ...[...document.querySelectorAll(".leak summary")].map(it => it.textContent.slice(0, 40))].join("|")</script>"#;
    scratch.write("p.html", std::fs::read_to_string(scratch.path("p.html")).unwrap() + user);
    let page = page_in_chromium(&scratch);
    let expected = "check failed: 1 process scanned|0|memory lost: 200 B in 2 allocations from|memory lost: 7 B in 1 allocation from";
    assert!(page.contains(expected), "{page}");

    let killed = program.arg("abort").under(scratch.command("prlimit").arg("--core=0"));
    assert_eq!(gate(&scratch, &killed).status.code(), Some(UNCHECKED));
    let found = read(&scratch);
    assert_eq!([&found["cases"][0][2], &found["successful"]], [&json!(["Error"]), &json!(false)]);
    assert!(gate(&scratch, &scratch.command("true")).status.success());
    assert_eq!(
        read(&scratch),
        json!({"cases": [["true", "no leak", []]], "places": [], "successful": true})
    );
}

#[test]
#[ignore = "needs clang"]
fn github_gets_one_command_for_each_line_with_its_path_in_the_workspace() {
    let scratch = Scratch::new();
    let program = hostile(&scratch).env("GITHUB_WORKSPACE", scratch.dir().parent().unwrap());
    let commands = |value| {
        let output = gate(&scratch, &program.clone().env("GITHUB_ACTIONS", value));
        Vec::from_iter(
            output.stderr.lines().filter(|line| line.trim().starts_with("::")).map(String::from),
        )
    };
    assert_eq!(commands("false"), [""; 0]);
    let directory = scratch.dir().file_name().unwrap().display();
    let file = format!(
        "{directory}/src/a b%2Cc%2541%3A<img src=x onerror=document.title=1>&\"]]>\u{fffe}\\x0a%3A%3Aerror%3A%3Ax.c"
    );
    let [first, second] = &commands("true")[..] else { panic!("not two commands") };
    let start = format!(
        "::error file={file},line=2,title=memory lost%3A 200 B in 2 allocations::memory lost: 200 B"
    );
    assert!(
        first.starts_with(&start) && second.starts_with(&format!("::error file={file},line=4,")),
        "{first}"
    );
}

/// The document that `p.html` leaves once its scripts have run.
fn page_in_chromium(scratch: &Scratch) -> String {
    let flags = "--headless --disable-gpu --disable-quic --no-first-run --disable-background-networking \
                 --disable-component-update --disable-sync --user-data-dir=profile --dump-dom p.html";
    let browser = scratch.command("chromium").args(qa::is_root().then_some("--no-sandbox"));
    browser.args(flags.split_whitespace()).succeed().stdout
}
