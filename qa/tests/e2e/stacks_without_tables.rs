//! Stacks through code that has no unwind table: whole, or else marked as truncated.

use qa::years::sites;
use qa::{Cmd, Report, Scratch, source};
use serde_json::Value;

const NO_TABLE: &str = "-fno-asynchronous-unwind-tables";
const KEEP: &str = "-fno-omit-frame-pointer";
/// What a truncated stack ends with here.
const CUT: &str = "...";

/// The functions of a site's stack, from the innermost to `main` or the thread's own.
fn functions(site: &Value) -> String {
    let calls = site["stack"].as_array().unwrap().iter();
    let mut names: Vec<_> =
        calls.map(|call| call["function"].as_str().unwrap_or("[unknown]")).collect();
    match site["truncated"] == true {
        true => names.push(CUT),
        false => names.truncate(
            1 + names.iter().position(|name| ["main", "on_thread"].contains(name)).unwrap(),
        ),
    }
    names.join(" ")
}

fn recorded(scratch: &Scratch, cmd: &Cmd) -> Report {
    scratch.recorded(&["-q"], cmd).succeed();
    scratch.report(&["report", "t"], None)
}

/// The one stack that has lost descriptors, which `stat` and a trace must agree on.
#[track_caller]
fn stack(scratch: &Scratch, program: &Cmd, args: &str) -> String {
    let cmd = program.clone().args(args.split(' '));
    let [in_stat, in_trace] =
        [scratch.report(&["stat"], Some(&cmd)), recorded(scratch, &cmd)].map(|report| {
            let [site] = sites(report.complete(), 0, "file.fd")[..] else {
                panic!("{args}: {report}")
            };
            functions(site)
        });
    assert_eq!(in_stat, in_trace, "{args}");
    in_stat
}

/// `no_table.c` with `flags`, and `relay.c` with its own, as an object file or a library.
fn program(scratch: &Scratch, flags: &[&str], relay: &str, relay_flags: &[&str]) -> Cmd {
    let only_compile: &[&str] = if relay.ends_with(".o") { &["-c"] } else { &[] };
    let relay = scratch.compile("stacks/relay.c", relay, &[relay_flags, only_compile].concat());
    scratch.program("stacks/no_table.c", &[flags, &[relay.to_str().unwrap()]].concat())
}

#[test]
fn compiled_code_is_passed_by_its_frame_pointers() {
    let scratch = Scratch::new();
    for level in ["-O0", "-O1", "-O2", "-Os"] {
        let without = [level, NO_TABLE, KEEP, "-fstack-protector-all", "-fcf-protection"];
        for (flags, relay) in [(&[][..], "relay.o"), (&[], "relay.so"), (&without, "relay.o")] {
            let program = program(&scratch, flags, relay, &without);
            assert_eq!(stack(&scratch, &program, "compiled"), "lose relay_inner relay outer main");
        }
    }
    let relay = source("qa/programs/stacks/relay.c");
    let flags = [NO_TABLE, KEEP, "-no-pie", "-Wl,--no-eh-frame-hdr", relay.to_str().unwrap()];
    let program = scratch.program("stacks/no_table.c", &flags);
    assert_eq!(
        stack(&scratch, &program, "compiled thread"),
        "lose relay_inner relay outer on_thread"
    );
    let signal = stack(&scratch, &program, "signal thread");
    assert!(
        signal.starts_with("lose on_signal ") && signal.ends_with(" interrupted outer on_thread"),
        "{signal}"
    );
}

#[test]
fn assembly_and_generated_code_are_passed_by_their_frame_pointers() {
    let scratch = Scratch::new();
    for flags in [&[][..], &[KEEP]] {
        let program = program(&scratch, flags, "relay.o", &[]);
        for (args, expected) in [
            ("assembly", "lose framed outer main"),
            ("assembly thread", "lose framed outer on_thread"),
            ("generated", "lose [unknown] outer main"),
            ("generated-across-pages", "lose [unknown] outer main"),
            ("generated-winding", "lose [unknown] outer main"),
            ("generated-twice", "lose [unknown] [unknown] outer main"),
        ] {
            assert_eq!(stack(&scratch, &program, args), expected, "{flags:?} {args}");
        }
        let stat = scratch.report(&["stat"], Some(&program.arg("generated")));
        let generated = sites(&stat, 0, "file.fd")[0]["stack"][1].as_object().unwrap().clone();
        assert!(generated.values().all(|value| value.as_u64().unwrap_or(0) == 0), "{generated:?}");
    }
}

/// The register then has the frame pointer of `outer`, which would lead past it to `main`.
#[test]
fn code_that_keeps_no_frame_pointer_ends_the_stack_and_hides_no_caller() {
    let scratch = Scratch::new();
    for relay in ["relay.o", "relay.so"] {
        let program = program(&scratch, &[KEEP], relay, &[NO_TABLE, "-DFIXED_FRAME"]);
        assert_eq!(stack(&scratch, &program, "compiled"), "lose relay_inner ...");
        assert_eq!(stack(&scratch, &program, "frameless"), "lose frameless ...");
        assert_eq!(stack(&scratch, &program, "generated-frameless"), "lose [unknown] ...");
    }
}

#[test]
fn garbage_in_the_frame_pointer_ends_the_stack() {
    let scratch = Scratch::new();
    let program = program(&scratch, &[], "relay.o", &[]);
    assert_eq!(stack(&scratch, &program, "spoiled garbage"), "lose spoiled ...");
    assert_eq!(stack(&scratch, &program, "generated-spoiled garbage"), "lose [unknown] ...");
}

/// Enough turns for the recorder's cache of whole stacks.
#[test]
fn callers_that_take_turns_behind_the_same_frames_are_told_apart() {
    let scratch = Scratch::new();
    let program = program(&scratch, &[], "relay.so", &[NO_TABLE, KEEP]);
    for (way, between) in [("compiled", "relay_inner relay"), ("generated", "[unknown]")] {
        let report = recorded(&scratch, &program.clone().args([way, "turns"]));
        let found = sites(report.complete(), 0, "memory").into_iter();
        let found: Vec<_> = found
            .map(|site| format!("{} {}", site["metrics"]["live.count"], functions(site)))
            .collect();
        let expected = [(6000, "left"), (3000, "right")];
        assert_eq!(
            found,
            expected.map(|(count, caller)| format!("{count} lose_block {between} {caller} main"))
        );
    }
}
