//! The commands of sp-rtrace, as their users type them.

use std::fs;
use std::io::Write;
use std::path::PathBuf;

use qa::{Cmd, Scratch, source, wait_for};

/// A script that finds the installed commands.
fn typed(scratch: &Scratch, script: &str) -> Cmd {
    scratch.typed(&format!("set -o pipefail; {script}"))
}

#[track_caller]
fn says(scratch: &Scratch, script: &str, parts: &[&str]) -> String {
    let text = typed(scratch, script).succeed().stdout;
    let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
    parts
        .iter()
        .for_each(|part| assert!(words.contains(part), "`{script}` lacks {part:?}:\n{text}"));
    text
}

fn habits() -> Scratch {
    let scratch = Scratch::unprivileged();
    scratch.compile("old_habits.c", "app", &[]);
    scratch
}

const LEAKS: &str = "# 7 block(s) leaked with total size of 5160 bytes";

#[test]
fn fragmentation_is_studied_as_before() {
    let scratch = habits();
    says(
        &scratch,
        "sp-rtrace -s -e pagemap:memory -b 0 -x ./app",
        &["INFO: Created binary log file"],
    );
    says(
        &scratch,
        "sp-rtrace-postproc -clr < *.rtrace > app.txt; cat app.txt",
        &[LEAKS, "& maps : "],
    );
    says(&scratch, "ls *-pagemap-* | wc -l | grep -x 2", &[]);
    says(
        &scratch,
        "sp-rtrace-pagemap -i app.txt -p -s -N heap",
        &["[heap]", "|##", "dirty RAM", "flags pages"],
    );
    let density = says(
        &scratch,
        "sp-rtrace-pagemap -i app.txt -d -N heap -T 3",
        &["malloc(5000)", "malloc(40)"],
    );
    assert_eq!(density.matches("malloc(").count(), 3);
    says(&scratch, "sp-rtrace-pagemap -i app.txt -N heap -P D | grep -c malloc", &["7"]);
    says(&scratch, "rtrace pagemap app.txt", &["7 live blocks"]);
    says(&scratch, "rtrace-allocmap app.txt", &["2 pages of 4 KiB"]);
}

#[test]
fn lists_are_read_however_they_were_saved() {
    let scratch = Scratch::unprivileged();
    fs::copy(source("src/compat/formats/tests/shop.txt"), scratch.path("shop.txt")).unwrap();
    let indexes = "sp-rtrace-postproc -i shop.txt --include list | grep -o '^[0-9]*\\.' | xargs";
    let blocks = "# cafe\n0x1008 16\n0x5008 16\n";
    for (script, clean, expected) in [
        (indexes, "1. cafe\n3\n", "1. 3."),
        ("sp-rtrace-allocmap < list", blocks, "0x1000 1...1"),
        ("rtrace-allocmap-animate list", blocks, "0x1000 #...#"),
    ] {
        let windows = clean.replace('\n', "\r\n");
        let wide = |text: &str| text.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>();
        for bytes in [
            clean.into(),
            format!("\u{feff}{windows}\x1a").into(),
            wide(&format!("\u{feff}{windows}")),
            clean.replace(' ', "\u{a0}").replace('\n', "\u{a0}\n").into(),
            clean.bytes().map(|byte| if byte == b'e' { 0xe9 } else { byte }).collect(),
        ] {
            fs::write(scratch.path("list"), bytes).unwrap();
            says(&scratch, script, &[expected]);
        }
        fs::write(scratch.path("list"), wide(clean)).unwrap();
        let refused = format!("if ({script}) 2>&1; then exit 1; fi");
        says(&scratch, &refused, &["line 1: there is a NUL byte, as in UTF-16 with no byte-order"]);
    }
}

#[test]
fn graphs_are_drawn_as_before() {
    let scratch = habits();
    let record = "sp-rtrace -s -e memory -M 24,40 -b 32 -x ./app; mv *.rtrace binary.rtrace
        sp-rtrace-postproc -i binary.rtrace > ascii.rtrace.txt
        sp-rtrace-postproc -lc -i binary.rtrace | sp-rtrace-resolve > app.txt; cat app.txt";
    says(&scratch, record, &[LEAKS, "load() at old_habits.c:10", "name() at old_habits.c:13"]);
    says(&scratch, "rtrace-graphs-overview binary.rtrace ascii.rtrace.txt", &[]);
    for base in ["binary", "ascii"] {
        for end in ["timeline-totals.png", "timeline-histogram-count.png"] {
            assert!(
                fs::read(scratch.path(format!("overview/{base}-{end}")))
                    .unwrap()
                    .starts_with(b"\x89PNG")
            );
        }
        says(
            &scratch,
            &format!("cat overview/{base}-elf-callgraph.{{dot,svg}}"),
            &["digraph", "<svg"],
        );
        says(&scratch, &format!("cat {base}-elf-callgraph.rtrace.txt"), &["load() from /"]);
    }
    says(
        &scratch,
        "rtrace-graphs-function load 2 app.txt; cat load/app-elf-callgraph.dot",
        &["100% (0KB / 5)"],
    );
    says(
        &scratch,
        "rtrace-calltree --type=count app.txt",
        &[r"load()\nat old_habits.c:10\n71% (5)"],
    );
    says(&scratch, "sp-rtrace-timeline -i app.txt -o app -t --scalex=200 --filter-size=16-4k", &[]);
    assert_eq!(fs::read(scratch.path("app-totals.png")).unwrap()[16..20], 2048_u32.to_be_bytes());
    let charts = "rtrace-timeline -i binary.rtrace -o all -tlacs -e --filter-index=2- --filter-time=+0-+9; head -qc 4 all-*.eps";
    says(&scratch, charts, &[&"%!PS".repeat(5)]);
    let files = "sp-rtrace -s -e file -P '-l -r' -o stdout -x ./app > files.txt; rtrace-calltree --show-args=yes files.txt";
    says(&scratch, files, &["open</dev/null, 0x0"]);

    let by_address =
        "sp-rtrace-postproc -l -i binary.rtrace --call-address=$(rtrace-function-address app load)";
    says(&scratch, by_address, &["# 5 block(s) leaked with total size of 120 bytes"]);
    says(
        &scratch,
        "rtrace-from-function load < binary.rtrace",
        &["5 allocations of 120 bytes + 40 bytes"],
    );
    says(&scratch, "rtrace-alloc-sizes binary.rtrace 16", &["- 8 allocs - 5 kB"]);
    says(&scratch, "rtrace-sort binary.rtrace 1 | tail -1", &[" 5000"]);
    let export = "rtrace export --format sp-rtrace binary.rtrace | gzip | rtrace report -";
    says(&scratch, export, &["load", "old_habits.c:10"]);
}

#[test]
fn a_toggle_begins_and_ends_each_trace() {
    let scratch = Scratch::unprivileged();
    scratch.compile("puppet.c", "puppet", &[]);
    for (start, is_on) in [
        ("sp-rtrace -m", false),
        ("rtrace-start -s", true),
        ("sp-rtrace -s", true),
        ("sp-rtrace", false),
    ] {
        let script = format!(
            "mkdir -p out; rm -f out/*; exec {start} -S SIGUSR2 -T -o out -e memory -x sh -c 'echo pid $$; exec ./puppet'"
        );
        let mut program = typed(&scratch, &script).spawn();
        let mut next = |start: &str| {
            wait_for(start, || program.read_line().strip_prefix(start).map(String::from))
        };
        let pid = next("pid ");
        next("ready");
        let switch = scratch.ledger_dir().join(format!("rtrace-{pid}.switch"));
        wait_for("the recorder", || (switch.exists() == is_on).then_some(()));
        let toggle = typed(&scratch, &format!("sp-rtrace -t {pid}"));
        for (period, count) in [3, 5].into_iter().enumerate() {
            let file = format!("out/{pid}-{period}.rtrace");
            let recorder = (period > 0 || !is_on).then(|| {
                let mut recorder = toggle.spawn();
                assert!(recorder.read_line().ends_with(&file));
                recorder
            });
            program.send_line(&format!("leak {count} 77"));
            wait_for("done", || (program.read_line() == "done").then_some(()));
            toggle.succeed();
            assert!(recorder.is_none_or(|recorder| recorder.finish().status.success()));
            says(
                &scratch,
                &format!(
                    "sp-rtrace-postproc -l -i {file} | grep -c '^[0-9]*\\. malloc(77)' | grep -x {count}"
                ),
                &[],
            );
        }
        says(
            &scratch,
            &format!("cd out; rtrace-stats {pid}-0.rtrace {pid}-1.rtrace"),
            &["77 2 (3 -> 5)"],
        );
        says(
            &scratch,
            &format!("cd out; rtrace-rename {pid} run; ls"),
            &["run-0.rtrace run-1.rtrace"],
        );
        program.finish();
    }
}

#[test]
fn a_toggle_follows_forks() {
    let scratch = Scratch::new();
    scratch.compile("puppet.c", "puppet", &[]);
    let script = "mkdir old new; exec sp-rtrace -m -o old -e memory -x sh -c './puppet; true'";
    let mut shell = typed(&scratch, script).ready();
    let toggle = typed(&scratch, &format!("sp-rtrace -f -o new -t {}", shell.pid()));
    assert_eq!(toggle.succeed().stdout.matches("INFO: Created").count(), 2);
    shell.order(&["leak 3 77"]);
    toggle.succeed();
    let script = "cd new; for trace in *.rtrace; do sp-rtrace-postproc -l -o . -i $trace; done
        rtrace-rename --binary; cat puppet-*.rtrace.txt";
    says(&scratch, script, &["# 3 block(s) leaked with total size of 231 bytes"]);
    shell.finish();
}

#[test]
fn the_context_library_works_traced_and_untraced() {
    let scratch = Scratch::new();
    let [include, lib] =
        ["usr/include", "usr/lib"].map(|path| scratch.installed(path).display().to_string());
    let flags = ["-I", &include, "-L", &lib, &format!("-Wl,-rpath,{lib}"), "-lsp-rtrace1"];
    scratch.program("old_contexts.c", &flags).succeed();
    says(
        &scratch,
        "readelf -d old_contexts; sp-rtrace -s -e memory -x ./old_contexts",
        &["[libsp-rtrace1.so.1]"],
    );
    says(
        &scratch,
        "sp-rtrace-postproc -l -C1 < *.rtrace",
        &["@ 1 : first one", "total size of 3200 bytes"],
    );
    says(
        &scratch,
        "sp-rtrace-postproc -l -C2 < *.rtrace",
        &["@ 2 : second", "total size of 3000 bytes"],
    );
    says(&scratch, "rtrace plot totals --by context *.rtrace -o -", &[">first one + second<"]);
}

#[test]
fn a_generated_source_becomes_a_module() {
    let scratch = Scratch::new();
    let modules = source("qa/programs/modules");
    let library = scratch.compile("modules/pool.c", "libpool.so", &[]);
    scratch.compile("modules/pool.c", "user.so", &["-DUSER", library.to_str().unwrap()]);
    scratch.compile("modules/reload.c", "host", &[]);
    let script = format!(
        "rtrace-module-gen -c '{0}/pool.conf' -o made.c; rtrace module build made.c -- -I '{0}'
         sp-rtrace -s -e pool -P -l -o stdout -x ./host ./user.so",
        modules.display()
    );
    says(&scratch, &script, &["# 6 block(s) leaked with total size of 120 bytes"]);
}

#[test]
fn rtrace_reads_old_text_and_names_its_faults() {
    let scratch = Scratch::new();
    let shop = fs::read_to_string(source("src/compat/formats/tests/shop.txt")).unwrap();
    scratch.write("shop.txt", &shop);
    let report = scratch.report(&["report", "shop.txt"], None);
    let process = report.complete().only();
    process.has("memory", &[("alloc.count", 3), ("live.count", 2), ("live.bytes", (3 << 30) + 40)]);
    process.has("custom.ticket", &[("live.count", 1), ("ref.count", 1), ("unref.count", 1)]);
    scratch.write("bad.txt", shop.replace("(40)", "(4O)"));
    for command in
        ["rtrace report bad.txt", "sp-rtrace-postproc -q < bad.txt", "rtrace-calltree bad.txt"]
    {
        assert!(!typed(&scratch, command).output().says("line 28: a call is").status.success());
    }
    let list = "printf '# base=0x10000\\n# top=0x15000\\n0x11000 16\\n#\\n0x13010 8\\n' > list";
    says(&scratch, &format!("{list}; sp-rtrace-allocmap < list"), &["0x10000 11.2.T"]);
    says(&scratch, "rtrace-allocmap-animate list | sh", &["0x10000 ##.#.T"]);
}

/// Recordings of the original tools, which are not part of the project.
fn recordings() -> Option<PathBuf> {
    let found = Some(source("../shared/sp-rtrace")).filter(|path| path.join("compare").exists());
    if found.is_none() {
        let _ = writeln!(std::io::stderr(), "skipped: ../shared/sp-rtrace is not there");
    }
    found
}

#[test]
#[ignore = "needs Graphviz"]
fn the_recorded_outputs_are_reproduced() {
    let (scratch, Some(data)) = (Scratch::new(), recordings()) else { return };
    // Without it, every graph would compare as empty.
    says(&scratch, "echo 'digraph {a}' | gvpr 'N{print($.name)}'", &["a"]);
    for set in ["recorded", "upstream-postproc"] {
        says(&scratch, &format!("cd '{}'; python3 compare {set}", data.display()), &[" 0 failed"]);
    }
}

#[test]
fn reports_in_other_words_have_the_recorded_figures() {
    let (scratch, Some(data)) = (Scratch::new(), recordings()) else { return };
    let data = data.join("recorded");
    let cases = fs::read_to_string(data.join("cases.tsv")).unwrap();
    let cases = cases.lines().map(|line| line.split('\t').collect::<Vec<_>>());
    let cases: Vec<_> = cases.filter(|case| case[3] == "report").collect();
    assert!(!cases.is_empty());
    for case in cases {
        let ours = says(&scratch, &format!("cd '{}'; {}", data.display(), case[1]), &[]);
        let theirs = fs::read_to_string(data.join(case[2])).unwrap();
        let (ours, theirs) = (figures(&ours, case[1]), figures(&theirs, case[1]));
        assert!(!theirs.is_empty());
        assert_eq!(ours, theirs, "{}", case[1]);
    }
}

/// The cells of charts, and the numbers of each line that has some and is no legend or title.
fn figures(report: &str, command: &str) -> Vec<Vec<String>> {
    let is_chart = command.contains("pagemap");
    let start = if is_chart { report.find("\n1. ").unwrap() } else { 0 };
    let is_figure = |word: &&str| word.starts_with(|c: char| c.is_ascii_digit());
    let lines = report[start..].lines().filter_map(|line| {
        if line.ends_with('|') {
            return Some(vec![line.trim_start_matches('0').to_owned()]);
        }
        let words = line.split([' ', '\t', '(', ')']).filter(is_figure).map(String::from);
        Some(words.collect::<Vec<_>>()).filter(|words| !words.is_empty())
    });
    let mut lines: Vec<_> = lines.collect();
    // The table of flags has one more column here, with the size.
    if command.contains(" -s") {
        let rows = report
            .lines()
            .rev()
            .filter(|line| line.contains("Mab") || line.contains("....."))
            .count();
        lines.iter_mut().rev().take(rows).for_each(|row| row.truncate(1));
    }
    lines
}
