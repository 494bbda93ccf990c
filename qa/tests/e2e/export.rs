//! `rtrace export`, read by the tools whose formats it writes.

use std::fs::File;

use qa::{Output, Scratch};
use resource::{Function, Resource};
use serde_json::{Value, json};
use trace::{Event, Frame, Header, Kind, Location, StackId, Start, Writer};

const FORMATS: [&str; 4] = ["pprof", "folded", "massif", "csv"];
/// What three requests leave: the cache, the pool and the leak.
const LIVE: u64 = 4_000_000 + 150_000 + 72;

fn recorded() -> Scratch {
    let scratch = Scratch::new();
    scratch.recorded(&["-q"], &scratch.program("answers/server.c", &[]).arg("3")).succeed();
    scratch
}

fn export(scratch: &Scratch, format: &str, flags: &[&str]) -> Output {
    scratch.rtrace(&["export", "t", "--format", format, "-o", format]).args(flags).output()
}

/// The output of a consumer, with single spaces and no thousands separators.
fn consume(scratch: &Scratch, script: &str) -> String {
    let text = scratch.shell(script).succeed().stdout.replace(',', "");
    text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n").collect()
}

fn pprof(scratch: &Scratch, flags: &str) -> String {
    consume(scratch, &format!("go tool pprof -top -nodefraction=0 {flags} pprof"))
}

fn flame_graph(scratch: &Scratch) -> String {
    consume(scratch, "perl /usr/share/perl5/Devel/NYTProf/flamegraph.pl folded")
}

fn rows(scratch: &Scratch) -> Value {
    let script = "import csv, json; print(json.dumps(list(csv.DictReader(open('csv', newline='', encoding='utf-8')))))";
    serde_json::from_str(&scratch.command("python3").args(["-c", script]).succeed().stdout).unwrap()
}

#[track_caller]
fn has_line(text: &str, start: &str, end: &str) {
    assert!(
        text.lines().any(|line| line.starts_with(start) && line.ends_with(end)),
        "{start}..{end}\n{text}"
    );
}

#[test]
#[ignore = "needs the readers of the formats"]
fn pprof_reads_the_known_figures() {
    let scratch = recorded();
    assert!(export(&scratch, "pprof", &[]).status.success());
    let top = pprof(&scratch, "-unit=B -lines");
    has_line(&top, "Showing nodes", &format!("of {LIVE}B total"));
    has_line(&top, "72B ", "server.c:20");
    has_line(&pprof(&scratch, "-sample_index=alloc_objects"), "300 ", "parse");
    has_line(
        &pprof(&scratch, "-unit=B -sample_index=peak_space"),
        "Showing nodes",
        "of 5000000B total",
    );
    export(&scratch, "pprof", &["-r", "file"]);
    has_line(&pprof(&scratch, ""), "3 100%", "read_settings");
}

#[test]
#[ignore = "needs the readers of the formats"]
fn a_flame_graph_has_the_known_figures() {
    let scratch = recorded();
    export(&scratch, "folded", &[]);
    let picture = flame_graph(&scratch);
    assert!(
        picture.contains(&format!("all ({LIVE} samples"))
            && picture.contains("grow_pool (150000 samples"),
        "{picture}"
    );
    export(&scratch, "folded", &["--by", "count"]);
    assert!(flame_graph(&scratch).contains("parse (300 samples"));
}

#[test]
#[ignore = "needs Valgrind"]
fn ms_print_finds_the_peak_that_massif_does() {
    let scratch = recorded();
    export(&scratch, "massif", &[]);
    let massif = "valgrind -q --tool=massif --peak-inaccuracy=0 --massif-out-file=own ./server 3";
    for text in [
        consume(&scratch, "ms_print massif"),
        consume(&scratch, &format!("{massif} && ms_print own")),
    ] {
        assert!(text.contains("(peak)") && text.contains("(5000000B) (heap allocation"), "{text}");
        assert!(
            text.lines()
                .any(|at| at.contains("(4000000B)") && at.ends_with("fill_cache (server.c:11)")),
            "{text}"
        );
    }
    assert!(consume(&scratch, "ms_print massif").contains(&format!("({LIVE}B) (heap allocation")));
}

#[test]
fn csv_has_a_row_for_each_site_of_each_resource() {
    let scratch = recorded();
    export(&scratch, "csv", &[]);
    let rows = rows(&scratch);
    let row = |name: &str| {
        let row = rows
            .as_array()
            .unwrap()
            .iter()
            .find(|row| row["name"].as_str().unwrap().starts_with(name));
        json!(
            ["resource", "alloc.count", "live.count", "live.requested"]
                .map(|key| &row.unwrap()[key])
        )
    };
    assert_eq!(row("remember_client"), json!(["memory", "3", "3", "72"]));
    assert_eq!(row("parse"), json!(["memory", "300", "0", "0"]));
    assert_eq!(row("read_settings"), json!(["file.fd", "3", "3", "0"]));
}

/// Writes a trace with a block of 100 bytes for each name. An empty name stands for no stack.
fn write(scratch: &Scratch, names: &[&[u8]]) {
    let mut writer = Writer::new(File::create(scratch.path("t")).unwrap(), Header::now()).unwrap();
    let (name, command) = (b"=app\n".into(), b"app\n#\xff".into());
    let image = writer.start(0, Start { pid: 1, name, command, ..Start::default() });
    for (name, id) in names.iter().zip(1..) {
        let frame = writer.frame(Frame::native(None, id));
        writer.name(frame, vec![Location { function: name.to_vec(), file: Vec::new(), line: 0 }]);
        let stack =
            if name.is_empty() { StackId::NONE } else { writer.stack(StackId::NONE, frame) };
        let event =
            Event::new(image, Resource::MEMORY, Kind::Acquire { requested: 100 }, id * 128, 104);
        writer.event(&Event { stack, function: Function::named("malloc"), ..event });
    }
    writer.finish().unwrap();
}

#[test]
#[ignore = "needs the readers of the formats"]
fn hostile_names_stay_text() {
    let scratch = Scratch::new();
    write(&scratch, &[b"=1+\"a\";#<b>\n\xff 7"]);
    FORMATS.iter().for_each(|format| assert!(export(&scratch, format, &[]).status.success()));
    let row = &rows(&scratch)[0];
    assert_eq!([&row["program"], &row["name"]], [r"'=app\x0a", r#"'=1+"a";#<b>\x0a\xff 7"#]);
    has_line(&pprof(&scratch, "-symbolize=none"), "100B 100%", r#"=1+"a";#<b>\x0a\xff 7"#);
    has_line(&consume(&scratch, "ms_print massif"), "->", r#"=1+"a";\x23<b>\x0a\xff 7"#);
    assert!(flame_graph(&scratch).contains(r"\x3b#(b)\x0a\xff 7 (100 samples"));
}

#[test]
#[ignore = "needs the readers of the formats"]
fn an_empty_trace_one_without_stacks_and_an_idle_filter_are_said() {
    let scratch = Scratch::new();
    let all_say = |flags: &[&str], text| {
        for format in FORMATS {
            export(&scratch, format, flags).says(text);
        }
        scratch.rtrace(&["diff", "t", "t"]).args(flags).succeed().says(text);
    };
    write(&scratch, &[]);
    all_say(&[], "the trace has no events");
    write(&scratch, &[b""]);
    all_say(&["-s", "7"], "no event matches the filters");
    all_say(&[], "the events have no stacks");
    has_line(&pprof(&scratch, ""), "100B 100%", "malloc");
    assert!(consume(&scratch, "ms_print massif").contains("(100B) 0x0: ???"));
}
