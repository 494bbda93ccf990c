//! `rtrace report`, on traces that the tests write themselves.

use std::fs::{self, File};
use std::os::unix::ffi::OsStrExt;

use qa::{Scratch, synthetic};
use resource::{Arg, Function, Modules, Resource};
use serde_json::{Value, json};
use trace::{End, Event, Frame, Header, Kind, Library, Note, StackId, Start, Writer};

/// Writes the trace `t` of sites.c. Line 15 leaks 3 blocks of 20 bytes and a descriptor; line 16
/// takes 1000 bytes and gives them back, twice. A trace that is not `finished` has no names.
fn record(scratch: &Scratch, finished: bool) {
    let program = scratch.program("sites.c", &["-g", "-pie", "-fPIE", "-Wl,--build-id"]);
    let mut writer = Writer::new(File::create(scratch.path("t")).unwrap(), Header::now()).unwrap();
    let (name, command) = (b"app\xff\n".into(), b"./app\0-v\0".into());
    let image = writer
        .start(0, Start { pid: 42, name, command, modules: Modules::DEFAULT, ..Start::default() });
    let path = program.program().as_os_str().as_bytes().into();
    let build_id = symbols::build_id(program.program()).unwrap();
    let library = Some(writer.library(&Library { path, build_id }));
    let returns = program.succeed().stdout;
    let stacks = returns.lines().zip([StackId::NONE, StackId::TRUNCATED]).map(|(line, root)| {
        let frame = writer.frame(Frame::native(library, line.parse::<u64>().unwrap() - 1));
        writer.stack(root, frame)
    });
    let [leak, churn] = stacks.collect::<Vec<_>>()[..] else { panic!("{returns}") };

    let acquire = |stack, id, requested| Event {
        stack,
        function: Function::named("malloc"),
        ..Event::new(image, Resource::MEMORY, Kind::Acquire { requested }, id, requested + 4)
    };
    for id in [16, 32, 48] {
        writer.event(&acquire(leak, id, 20));
    }
    for _ in 0..2 {
        writer.event(&acquire(churn, 64, 1000));
        writer.event(&Event::new(image, Resource::MEMORY, Kind::Release, 64, 1004));
    }
    let args = &[Arg::text("path", b"/etc/\xff")];
    writer.event(&Event { resource: Resource::FD, size: 0, args, ..acquire(leak, 3, 0) });
    writer.flush().unwrap();
    if finished {
        writer.note(image, 1_500_000_000, &Note::End(End::Signal(9)));
        assert!(writer.name_frames(&symbols::Options::default()).is_empty());
        writer.finish().unwrap();
    }
}

fn document(scratch: &Scratch, args: &[&str]) -> Value {
    serde_json::from_str(
        &scratch.rtrace(&["report", "--json", "-", "t"]).args(args).succeed().stdout,
    )
    .unwrap()
}

fn lines(site: &Value) -> Value {
    site["stack"]
        .as_array()
        .unwrap()
        .iter()
        .map(|call| json!([call["function"], call["line"]]))
        .collect()
}

#[test]
fn text_names_the_line_even_when_the_program_is_gone() {
    let scratch = Scratch::new();
    record(&scratch, true);
    fs::remove_file(scratch.path("sites")).unwrap();
    let piped = scratch.shell(r#"cat t | "$@""#).arg("piped");
    let output = scratch.rtrace(&["report", "--shims", "load_row", "-"]).under(piped).succeed();
    assert_eq!(output.stderr, "");
    for text in [
        "app\\xff\\x0a (pid 42): killed by signal 9 at 1.500 s\n  command: ./app -v\n",
        "memory: never released\n  1. 60 B in 3 allocations (100.0%) by malloc from main sites.c:15\n",
        "memory: held at the peak\n  1. 1000 B in 1 allocation (94.3%) by malloc from main sites.c:16\n",
        "memory: most allocations\n  1. 60 B in 3 allocations (60.0%)",
        "memory: most temporary allocations\n  1. 2 of 2 allocations (40.0%)",
        "sites.c:11 (inlined)\n",
        "sites.c:16\n       ... truncated\n",
        "such as: path=/etc/\\xff\n",
    ] {
        assert!(output.stdout.contains(text), "no {text:?} in {output}");
    }
}

#[test]
fn json_has_the_figures_of_processes_and_sites() {
    let scratch = Scratch::new();
    record(&scratch, true);
    let report = scratch.report(&["report", "t"], None);
    for (name, value) in
        [("live.count", 3), ("live.bytes", 72), ("live.requested", 60), ("peak.requested", 1060)]
    {
        assert_eq!(report.complete().only().metric(&format!("memory.{name}")), value);
    }
    assert_eq!(report.only().metric("mapping.anon.live.count"), 0);
    let sites = &document(&scratch, &[])["sites"];
    assert_eq!(lines(&sites[0]), json!([["load_row", 11], ["main", 15]]));
    assert_eq!(sites[0]["name"], "load_row sites.c:11");
    assert_eq!(
        (&sites[1]["truncated"], &sites[1]["metrics"]["temporary.count"]),
        (&json!(true), &json!(2))
    );
    assert_eq!(
        (&sites[2]["resource"], &sites[2]["example"]),
        (&json!("file.fd"), &json!({"path": "/etc/\\xff", "name": "/etc/\\xff"}))
    );
}

#[test]
fn filters_select_or_say_why_not() {
    let scratch = Scratch::new();
    record(&scratch, true);
    let count = |args| document(&scratch, args)["sites"].as_array().unwrap().len();
    assert_eq!(
        [count(&["-r", "fd"]), count(&["--size", "-1k", "-r", "memory", "--function", "load"])],
        [1, 2]
    );
    scratch.rtrace(&["report", "t", "--time", "1-"]).succeed().says("no event matches the filters");
    for (args, status, message) in [
        (["-r", "memroy"], 1, "no resource 'memroy'; choose from child, file.fd,"),
        (["-p", "7"], 1, "no process '7'; choose from 42"),
        (["--size", "4x"], 2, "'4x' is not a size"),
        (["--json", "./t"], 1, "it is the trace"),
    ] {
        let output = scratch.rtrace(&["report", "t"]).args(args).output();
        assert_eq!(output.says(message).status.code(), Some(status));
    }
}

#[test]
fn a_trace_that_was_cut_short_takes_names_only_from_the_same_build() {
    let scratch = Scratch::new();
    record(&scratch, false);
    scratch.report(&["report", "t"], None).incomplete().warns("the trace is incomplete");
    assert_eq!(
        lines(&document(&scratch, &[])["sites"][0]),
        json!([["load_row", 11], ["main", 15]])
    );
    scratch.compile("sites.c", "sites", &["-g", "-O0", "-Wl,--build-id"]);
    assert_eq!(lines(&document(&scratch, &[])["sites"][0]), json!([[null, null]]));
    let output = scratch.rtrace(&["report", "t"]).succeed();
    let text = &output.says("it is another build than the one that ran").stdout;
    assert!(text.contains("from sites+0x") && text.contains("(build id "), "{output}");
}

#[test]
fn damage_and_other_files_are_failures_that_name_the_cause() {
    let scratch = Scratch::new();
    record(&scratch, true);
    let mut bytes = fs::read(scratch.path("t")).unwrap();
    *bytes.last_mut().unwrap() ^= 1;
    scratch.write("damaged", &bytes);
    bytes[8] = 9;
    scratch.write("newer", &bytes);
    scratch.write("empty", "");
    for (file, message) in [
        ("damaged", "a checksum does not match"),
        ("newer", "format version 9"),
        ("empty", "the file is empty"),
        ("sites", "it is not a trace, but a program"),
        ("missing", "cannot read missing: No such file"),
        (".", "Is a directory"),
    ] {
        let output = scratch.rtrace(&["report", file]).output();
        assert_eq!(output.says(message).status.code(), Some(1));
        assert_eq!(output.stdout.contains("sites.c:15"), file == "damaged");
    }
}

#[test]
#[ignore = "is slow"]
fn a_hundred_million_events_fit_in_little_memory() {
    let scratch = Scratch::new();
    synthetic::churn(&scratch.path("t"), 50_000_000);
    let limited = scratch.shell(r#"ulimit -v 100000 && exec "$@""#).arg("limited");
    let output = scratch.rtrace(&["report", "--json", "-", "t"]).under(limited).succeed();
    let metrics =
        &serde_json::from_str::<Value>(&output.stdout).unwrap()["processes"][0]["metrics"];
    assert_eq!(metrics["memory.live.count"], synthetic::LIVE);
    assert_eq!(metrics["memory.free.count"], 50_000_000);
}
