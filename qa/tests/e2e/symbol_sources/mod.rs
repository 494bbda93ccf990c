//! Symbols are found wherever gdb finds them, and a library is known by what is mapped.

mod formats;
mod places;

use qa::{Cmd, Report, Scratch, wait_for};
use serde_json::Value;

/// The callers of `take` in `codec.c`.
const WITH_LINES: &str = "add_row codec.c:9 < load_table codec.c:14 < open_codec codec.c:19";

#[track_caller]
fn run(scratch: &Scratch, script: &str) -> String {
    scratch.shell(&format!("set -e; {script}")).succeed().stdout
}

/// Copies in the sources, which another user may be unable to reach.
fn with_sources(scratch: Scratch) -> Scratch {
    for name in ["codec.c", "codec.cpp", "codec.rs", "codec_host.c"] {
        scratch.write(name, std::fs::read(qa::source("qa/programs").join(name)).unwrap());
    }
    run(&scratch, "gcc -D_GNU_SOURCE -o host codec_host.c");
    scratch
}

/// Builds `codec.so`, and `decoy.so`, which has other names at the same addresses.
fn libraries(flags: &str) -> String {
    let build = format!("gcc -O2 -g -shared -fPIC {flags} codec.c");
    format!(
        "rm -rf *.so *.debug image app; {build} -o codec.so; {build} -Dload_table=wrong_name -o decoy.so"
    )
}

/// `function file:line` of the three calls above `take`, up to the first that is in a `main`.
fn chain(calls: impl Iterator<Item = (String, Option<String>)>) -> String {
    let calls = calls.skip(1).take_while(|(name, _)| name.rsplit("::").next() != Some("main"));
    let words = calls.take(3).map(|(name, line)| match line {
        Some(line) => format!("{name} {}", line.rsplit('/').next().unwrap()),
        None => name,
    });
    words.collect::<Vec<_>>().join(" < ")
}

/// The chain of the site that holds 8 MiB.
fn leak_in(report: &Report) -> Option<String> {
    let is_leak = |site: &&Value| site["metrics"]["live.bytes"].as_u64() >= Some(8 << 20);
    let stack = report.json["sites"].as_array()?.iter().find(is_leak)?["stack"].as_array()?;
    Some(chain(stack.iter().map(|call| {
        let line = call["file"].as_str().map(|file| format!("{file}:{}", call["line"]));
        (call["function"].as_str().unwrap_or("?").into(), line)
    })))
}

#[track_caller]
fn by_check(scratch: &Scratch, program: &Cmd) -> String {
    let report = scratch.report(&["check"], Some(program));
    leak_in(&report).unwrap_or_else(|| panic!("no leak: {}", report.output))
}

/// Asserts what `stat -p`, `record` and `check` say of a `host` that has called its library.
/// `setup` runs before each.
#[track_caller]
fn assert_named(scratch: &Scratch, setup: &str, host: &Cmd, expected: &str) {
    let (host, context) = (host.clone().arg("call"), format!("`{host}` after `{setup}`"));
    let waiting = host.clone().arg("wait");
    let start = |command: Cmd| {
        run(scratch, setup);
        command.ready()
    };
    let running = start(scratch.traced(&waiting));
    let live = scratch.report(&["stat", "-p", &running.pid().to_string()], None);
    assert_eq!(leak_in(&live).as_deref(), Some(expected), "stat -p of {context}");
    drop(running);

    let mut running = start(waiting.under(scratch.rtrace(&["record", "-qf", "-o", "trace", "--"])));
    wait_for("the recorder to see the leak", || {
        scratch.rtrace(&["report", "trace"]).output().stdout.contains("8.0").then_some(())
    });
    running.send_line("");
    assert!(running.finish().status.success());
    let traced = scratch.report(&["report", "trace"], None);
    assert_eq!(leak_in(&traced).as_deref(), Some(expected), "record of {context}");

    run(scratch, &format!("rm trace; {setup}"));
    assert_eq!(by_check(scratch, &host), expected, "check of {context}");
}

fn host(scratch: &Scratch, steps: &str) -> Cmd {
    scratch
        .command("./host")
        .args(steps.replace("$PWD", scratch.dir().to_str().unwrap()).split(' '))
}
