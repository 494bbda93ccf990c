//! `rtrace plot`, on a trace with known answers.

use std::fs::{self, File};

use qa::{Scratch, workload};
use resource::{Arg, Function, Resource};
use symbols::Location;
use trace::{Event, Frame, Header, Kind, Note, StackId, Start, Writer};

const KINDS: [&str; 7] =
    ["totals", "activity", "lifetime", "histogram-count", "histogram-size", "calltree", "flame"];
const HOSTILE: &[u8] = b"=\"'</script><b id=x>&lt;\n\xff";
const HOSTILE_TEXT: &str = r#"="'</script><b id=x>&lt;\x0a\xff"#;

/// Writes `t`. Under main, `load` leaks 3 blocks of 2040 bytes and a descriptor, and a recursive
/// function with a hostile name leaks one of 1016. Then `work` holds 10240 bytes for 0.1 s, twice.
fn record(has_events: bool, has_stacks: bool) -> Scratch {
    let scratch = Scratch::new();
    let mut writer = Writer::new(File::create(scratch.path("t")).unwrap(), Header::now()).unwrap();
    let image = writer.start(0, Start { pid: 42, name: HOSTILE.into(), ..Start::default() });
    let mut call = |callers, function: &[u8], line: u32| {
        let frame = writer.frame(Frame::native(None, line.into()));
        writer.name(
            frame,
            vec![Location { function: function.into(), file: b"/s/a.c".into(), line }],
        );
        if has_stacks { writer.stack(callers, frame) } else { StackId::NONE }
    };
    let main = call(StackId::NONE, b"main", 1);
    let (load, work, outer) =
        (call(main, b"load(int)", 2), call(main, b"work", 3), call(main, HOSTILE, 4));
    let hostile = call(outer, HOSTILE, 4);
    let take = |tenths: u64, stack, id, requested| Event {
        time: tenths * 100_000_000,
        stack,
        function: Function::named("malloc"),
        ..Event::new(image, Resource::MEMORY, Kind::Acquire { requested }, id, requested)
    };
    let give = |tenths| Event { kind: Kind::Release, ..take(tenths, work, 9, 10240) };
    let args = &[Arg::text("path", HOSTILE)];
    let open = Event {
        resource: Resource::FD,
        function: Function::named("open"),
        args,
        ..take(0, load, 3, 0)
    };
    let leaks = [
        open,
        take(0, load, 1, 2040),
        take(0, load, 2, 2040),
        take(0, load, 3, 2040),
        take(1, hostile, 4, 1016),
    ];
    let churn = [take(2, work, 9, 10240), give(3), take(4, work, 9, 10240), give(5)];
    leaks.iter().chain(&churn).filter(|_| has_events).for_each(|event| writer.event(event));
    writer.note(image, 0, &Note::Resident(20_000));
    writer.note(image, 1_000_000_000, &Note::Resident(30_000));
    writer.finish().unwrap();
    scratch
}

/// Fails unless an XML parser finds each of `texts` in the picture.
#[track_caller]
fn shows(scratch: &Scratch, args: &[&str], texts: &[&str]) {
    scratch.rtrace(&["plot"]).args(args).args(["t", "-o", "p.svg"]).succeed();
    let script = "import xml.etree.ElementTree as x; print(*x.parse('p.svg').getroot().itertext())";
    let found =
        scratch.command(workload::PYTHON).args(["-X", "utf8", "-c", script]).succeed().stdout;
    texts.iter().for_each(|text| assert!(found.contains(text), "{args:?}: no {text:?} in {found}"));
}

#[test]
fn charts_show_the_known_answers() {
    let scratch = record(true, true);
    let peak = "Peak: 17.0 KiB in 5 allocations at 0.200 s";
    let leaked = "Never released: 7.0 KiB in 4 allocations";
    shows(&scratch, &["totals"], &[peak, leaked, "resident size", "file.fd: live", HOSTILE_TEXT]);
    shows(&scratch, &["totals", "--by", "site"], &[peak, "load a.c:2", "work a.c:3"]);
    shows(
        &scratch,
        &["activity", "--window", "100ms"],
        &["allocated, at most 30/s", "released, at most 100 KiB/s"],
    );
    shows(
        &scratch,
        &["lifetime"],
        &["10,240 B: 2 lived up to 134 ms", "2,040 B: 3 never released"],
    );
    for kind in ["histogram-count", "histogram-size"] {
        shows(
            &scratch,
            &[kind],
            &["2,040 B: 3 never released, 6,120 B", "10,240 B: 2 released, 20,480 B"],
        );
    }
    shows(
        &scratch,
        &["flame"],
        &["load(int): 6.0 KiB (85.8%)", &format!("{HOSTILE_TEXT}: 1016 B")],
    );
    shows(&scratch, &["flame", "--by", "peak"], &["work: 10.0 KiB (58.9%)"]);
    shows(&scratch, &["flame", "--by", "allocated"], &["work: 20.0 KiB (74.2%)"]);
    shows(&scratch, &["flame", "--by", "count"], &["work: 2 allocations (33.3%)"]);
    shows(&scratch, &["calltree"], &["load()\nat a.c:2\n85% (6KB / 3)", HOSTILE_TEXT]);
}

#[test]
#[ignore = "needs Graphviz"]
fn graphviz_reads_the_call_tree() {
    let scratch = record(true, true);
    let read = |args: &[&str], reader: &[&str]| {
        scratch.rtrace(&["plot", "calltree", "t", "-o", "t.dot"]).args(args).succeed();
        scratch.command(reader[0]).args(&reader[1..]).arg("t.dot").succeed().stdout
    };
    let labels = |args: &[&str]| {
        read(args, &["gvpr", r#"N{printf("%s %s %s\n", $.label, $.color, $.shape)}"#])
    };
    for (args, line) in [
        (&[][..], r"main()\nat a.c:1\n100% (7KB / 4) red diamond"),
        (&[], r"at a.c:4\n14% (1KB / 1)"),
        (&["--limit", "20"], r"a function\n14% (1KB / 1)"),
        (&["--by", "count", "--released"], r"work()\nat a.c:3\n33% (2)"),
        (&["--by", "topmost", "-n", "1"], r"a function\n85% (6KB / 3)"),
        (&["--include-only", "load"], r"malloc\n100% (6KB / 3)"),
        (&["--hot", "10"], r"at a.c:4\n14% (1KB / 1) red"),
        (&["--ignore", "main"], r"at a.c:2\n85% (6KB / 3) red diamond"),
        (&["--stop", "load"], r"main()\nat a.c:1\n14% (1KB / 1)"),
        (&["--join", "a.c"], r"a.c\n100% (7KB / 4)"),
        (&["--no-lines"], r"load()\n85% (6KB / 3)"),
        (&["--ignore-preset", "libc"], r"at a.c:2\n85% (6KB / 3) red diamond"),
    ] {
        assert!(labels(args).contains(line), "{args:?}: no {line} in {}", labels(args));
    }
    let edges = |args: &[&str]| {
        read(args, &["gvpr", r#"E{printf("%.4s>%.4s ", $.tail.label, $.head.label)}"#])
    };
    assert!(edges(&[]).contains("main>load") && edges(&["--reverse"]).contains("load>main"));
    assert!(edges(&["--compact"]).contains("main>mall") && !edges(&[]).contains("main>mall"));
    let drawn = read(&["-r", "fd", "--args"], &["dot", "-Tsvg"]);
    let name = r"open&lt;=&quot;&#39;&lt;/script&gt;&lt;b id=x&gt;&amp;lt;\x0a\xff&gt;";
    assert!(drawn.contains(name), "{drawn}");
}

#[test]
fn png_has_the_size_asked_for_and_other_formats_are_refused() {
    let scratch = record(true, true);
    for kind in KINDS {
        scratch
            .rtrace(&["plot", kind, "t", "-o", "p.png", "--width", "600", "--scale", "150"])
            .succeed();
        let png = fs::read(scratch.path("p.png")).unwrap();
        assert_eq!((&png[1..4], &png[16..20]), (&b"PNG"[..], &900_u32.to_be_bytes()[..]));
    }
    scratch.rtrace(&["plot", "flame", "t", "-o", "p.jpg"]).output().says("cannot tell the format");
    scratch.rtrace(&["plot", "flame", "t", "-o", "p.dot"]).output().says("only a call tree");
    scratch.rtrace(&["stat", "--json", "p.jpg", "absent"]).output().says("command not found");
    assert!(!scratch.path("p.jpg").exists());
}

#[test]
#[ignore = "needs Ghostscript"]
fn ghostscript_draws_the_eps() {
    let scratch = record(true, true);
    scratch.rtrace(&["plot", "flame", "t", "-o", "p.eps", "--width", "600"]).succeed();
    let flags = "-q -dSAFER -dEPSCrop -sDEVICE=pgm -o - p.eps";
    let picture = scratch.command("gs").args(flags.split(' ')).succeed().stdout;
    let lines = picture.lines().filter(|line| !line.starts_with('#'));
    let words: Vec<_> = lines.flat_map(str::split_whitespace).collect();
    assert_eq!(words[..2], ["P2", "600"]);
    let inked = words[4..].iter().filter(|&&grey| grey != "255").count();
    assert!((words.len() / 10..words.len() * 9 / 10).contains(&inked), "{inked}");
}

#[test]
fn real_traces_are_split_by_process_and_joined_by_library() {
    let scratch = Scratch::new();
    scratch.compile("old_habits.c", "one", &[]);
    let script = "cp one two; ./one; exec ./two";
    scratch.rtrace(&["record", "-o", "t", "--", "sh", "-c", script]).succeed();
    shows(&scratch, &["totals", "--by", "process"], &["one (pid ", "two (pid ", "inherited"]);
    let tree = ["plot", "calltree", "t", "--format", "dot", "-o", "-", "--join", "libc.so.6"];
    let tree = scratch.rtrace(&tree).succeed().stdout;
    assert!(tree.contains(r"libc.so.6\n") && !tree.contains("__libc_start"), "{tree}");
}

#[test]
fn every_picture_takes_a_trace_of_mmaps() {
    let scratch = Scratch::new();
    let program = scratch.program("mmaps/shapes.c", &["-static"]);
    program.under(scratch.rtrace(&["mmaps", "-o", "t"])).succeed();
    KINDS.iter().for_each(|kind| shows(&scratch, &[kind, "-r", "mapping.shm"], &["mapping.shm: "]));
    shows(&scratch, &["totals", "-r", "mapping.shm"], &["Never released: 12.0 KiB"]);
}

#[test]
fn what_cannot_be_drawn_is_said() {
    let (empty, flat) = (record(false, true), record(true, false));
    for kind in KINDS {
        shows(&empty, &[kind], &["the trace has no events"]);
        shows(&flat, &[kind, "--size", "7"], &["no event matches the filters"]);
    }
    for kind in ["calltree", "flame"] {
        shows(&flat, &[kind], &["have no stacks", "malloc"]);
        flat.rtrace(&["plot", kind, "t", "-o", "-"]).succeed().says("have no stacks");
    }
    let page = empty.rtrace(&["report", "--html", "-", "t"]).succeed();
    assert!(page.says("no events").stdout.contains(">the trace has no events<"));
}

#[test]
fn a_picture_names_its_filter_and_does_not_call_later_releases_never() {
    let scratch = record(true, true);
    for kind in KINDS {
        let flags = [kind, "--until", "250ms", "--function", "work"];
        shows(&scratch, &flags, &["under a function with 'work'; until 0.250 s"]);
        let picture = fs::read_to_string(scratch.path("p.svg")).unwrap();
        assert!(!picture.to_lowercase().contains("never released"), "{picture}");
    }
    shows(&scratch, &["totals", "--until", "250ms"], &["Still held: 17.0 KiB in 5 allocations"]);
}

#[test]
fn children_that_run_in_turn_count_in_turn() {
    let scratch = Scratch::new();
    let program = scratch.program("answers/forks_in_turn.c", &[]);
    scratch.recorded(&["-q"], &program).succeed();
    let texts = ["Peak: 20.0 MiB in 3 allocations", "Never released: 0 B in 0 allocations"];
    shows(&scratch, &["totals", "-r", "memory"], &texts);
}

#[test]
fn a_peak_just_below_a_unit_is_rounded_as_in_the_text() {
    let scratch = Scratch::new();
    let script = "import mmap; mmap.mmap(-1, 1048575)";
    let python = scratch.command(workload::PYTHON).args(["-c", script]);
    scratch.recorded(&["-q"], &python).succeed();
    shows(&scratch, &["totals", "--size", "1048575"], &["Peak: 1.0 MiB", "peak 1 MiB"]);
}
