//! Ledgers of every layout: the fixtures in `qa/ledgers`, and the released agents that write them.
//!
//! `WRITE_FIXTURES=1` stores the ledger of each running agent as its layout's fixture.

use std::path::{Path, PathBuf};

use ledger::layout::{Origin, VERSION};
use ledger::record::{Kind, Record, decode_args};
use ledger::rings::flags;
use ledgers::{Ledger, Request, Watcher};
use qa::{Pmcd, Running, Scratch, require, wait_for};
use resource::{Amount, Arg, Level, Resource};

/// Each earlier layout, and a released commit whose agent writes it.
const RELEASES: [(u64, &str); 1] = [(1, "0a4c9d4")];
const TOKEN: u64 = 77;

fn fixture(layout: u64) -> PathBuf {
    qa::source(&format!("qa/ledgers/layout-{layout}.tar.gz"))
}

/// Asserts what `pinned.c` has done. glibc grants 1,000 bytes as asked.
fn assert_pinned(ledger: &Ledger, layout: u64) {
    let amount = |count, bytes| Amount { count, bytes };
    let (image, snapshot) = (ledger.image(), ledger.snapshot());
    assert_eq!((ledger.layout(), image.origin, image.session), (layout, Origin::Exec, 42));
    assert_eq!((&image.command[..], &image.program[..]), (&b"pinned"[..], &b"fixture"[..]));
    assert_eq!(
        (snapshot.level, snapshot.recorder, snapshot.sample_bytes),
        (Level::Trace, TOKEN, 1)
    );
    let counts = |resource| *snapshot.counts(resource).unwrap();
    let (heap, files) = (counts(Resource::MEMORY), counts(Resource::FD));
    assert_eq!([heap.alloc, heap.free, heap.peak], [5, 2, 4].map(|n| amount(n, n * 1000)));
    assert_eq!((files.inherited.count, files.alloc.count, files.fails), (3, 1, 1));
    assert_eq!(counts(Resource::MAPPING_ANON).live(), amount(1, 8192));
    assert_eq!(counts(Resource::SEGMENT).alloc, amount(1, 12288));
    assert_eq!(counts(Resource::ATTACHMENT).live(), amount(1, 12288));
    assert!(layout > 1 || snapshot.counts(Resource::WATCH).is_none());
    let [rows] = &snapshot.customs[..] else { panic!("{:?}", snapshot.customs) };
    assert_eq!((rows.resource.number(), &*rows.name), (16, "rows"));
    assert_eq!((&*rows.description, rows.counts.live()), ("rows of a table", amount(1, 70)));
    assert_eq!(ledger.contexts().unwrap(), [b"loading"]);
    assert_eq!(ledger.functions().unwrap()[0].1, b"fetch_row");

    let (sites, libraries) = (ledger.sites().unwrap(), ledger.libraries().unwrap());
    let site = |resource| sites.iter().find(|site| site.resource == resource).unwrap();
    let blocks = site(Resource::MEMORY);
    assert_eq!((blocks.alloc, blocks.live), (amount(5, 5000), amount(3, 3000)));
    assert_eq!(blocks.function.name(), Some("malloc"));
    let stack = ledger.stack(blocks).unwrap();
    let library = |depth: usize| &libraries[stack[depth].library().unwrap()];
    assert_eq!([0, 1].map(|depth| &library(depth).build_id[..]), [[0xfe, 0xed]; 2]);
    assert!(library(0).path.ends_with(b"/pinned") && library(2).path.ends_with(b"/libc.so.6"));
    let example = ledger.example(site(Resource::FD)).unwrap().unwrap();
    assert_eq!((&example.kind[..], &example.text[..]), (&b"file"[..], &b"/dev/null"[..]));
    assert_eq!(example.argument, if layout == 1 { &b""[..] } else { b"path" });
    assert_pinned_events(ledger);
}

fn assert_pinned_events(ledger: &Ledger) {
    let mut rings = ledger.rings(TOKEN).unwrap();
    assert_eq!(rings.command().unwrap(), b"./pinned\0");
    let [slice] = rings.slices().unwrap()[..] else { panic!("not one chunk") };
    let mut bytes = vec![0; rings.length(&slice)];
    rings.copy(&slice, &mut bytes).unwrap();
    let (mut words, mut records) = (bytes.as_chunks().0, Vec::new());
    while let Some(record) = Record::decode(words, 0) {
        words = &words[record.tag.length..];
        records.push(record);
    }
    let acquired = records.iter().filter(|record| record.tag.kind == Kind::Acquire);
    let acquired: Vec<_> = acquired.map(|record| (record.tag.resource, record.size)).collect();
    assert_eq!(acquired[..5], [(0, 1000); 5]);
    assert_eq!(acquired[5..], [(1, 0), (7, 8192), (8, 12288), (9, 12288), (16, 70)]);
    let mut files = records.iter().filter(|record| record.tag.resource == 1);
    let (opened, failed) = (files.next().unwrap(), files.next().unwrap());
    assert!(decode_args(opened.args).any(|arg| arg == Some(Arg::text("path", b"/dev/null"))));
    // 2 is ENOENT.
    assert_eq!((failed.tag.kind, failed.extra), (Kind::Fail, 2));
}

#[test]
fn the_fixture_of_each_layout_is_read_whole() {
    for layout in 1..=VERSION {
        let scratch = Scratch::new();
        let tar = scratch.command("tar").arg("-xf").arg(fixture(layout));
        tar.arg("-C").arg(scratch.ledger_dir()).succeed();
        let mut watcher = Watcher::new(scratch.ledger_dir());
        let [ledger] = &watcher.update()[..] else { panic!("layout {layout} is not read") };
        assert_pinned(ledger, layout);
    }
}

fn start_pinned(scratch: &Scratch, agent: &Path, recorder: &str) -> Running {
    scratch.compile("pinned.c", "pinned", &["-O0", "-Wl,--build-id=0xfeed"]);
    // A library's path goes into the ledger, so the agent is used from a neutral place.
    std::fs::copy(agent, scratch.path("librtrace.so")).unwrap();
    let script =
        r#"for fd in {3..255}; do exec {fd}>&-; done; LD_PRELOAD=$PWD/librtrace.so exec ./pinned"#;
    let command = scratch.shell(script).env("RTRACE_NAME", "fixture").env("RTRACE_SESSION", "42");
    command.env("RTRACE_SAMPLE_BYTES", "1").env("RTRACE_RECORDER", recorder).ready()
}

fn writes_what_the_fixture_holds(agent: &Path, layout: u64) {
    let scratch = Scratch::new();
    let mut watcher = Watcher::new(scratch.ledger_dir());
    watcher.announce_recorder(TOKEN).unwrap();
    let request = Request { token: TOKEN, flags: flags::STACKS, sizes: Vec::new() };
    let _running = start_pinned(&scratch, agent, &request.to_variable());
    watcher.update();
    assert_pinned(watcher.live().next().unwrap(), layout);
    if std::env::var_os("WRITE_FIXTURES").is_some() {
        let script = r#"cd "$RTRACE_DIR" && tar --sparse --numeric-owner -czf "$0" *.ledger"#;
        scratch.shell(script).arg(fixture(layout)).succeed();
    }
}

#[test]
fn this_agent_writes_the_latest_layout() {
    writes_what_the_fixture_holds(&Scratch::new().agent(), VERSION);
}

/// Builds the agent of a commit, once.
fn released_agent(scratch: &Scratch, commit: &str) -> PathBuf {
    let tree = qa::target_dir().join("releases").join(commit);
    let script = r#"set -e; mkdir -p "$1"; git -C "$0" archive "$2" | tar -x -C "$1"; cd "$1"
        "$3" rustc -q --locked --target-dir target -p agent --profile agent --crate-type cdylib -- \
            -Clink-arg=-fuse-ld=bfd -Clink-arg=-Wl,-z,defs,-z,now,-z,nodelete,-z,initfirst"#;
    scratch.shell(script).arg(qa::source("")).arg(&tree).args([commit, env!("CARGO")]).succeed();
    tree.join("target/agent/libagent.so")
}

#[test]
#[ignore = "builds earlier agents from git's history"]
fn a_process_with_a_released_agent_is_read_by_stat_the_pmda_and_record() {
    for (layout, commit) in RELEASES {
        let scratch = Scratch::new();
        let known =
            scratch.command("git").arg("-C").arg(qa::source("")).args(["cat-file", "-e", commit]);
        require!(known.output().status.success(), "this is not a whole clone");
        let agent = released_agent(&scratch, commit);
        writes_what_the_fixture_holds(&agent, layout);

        let (mut running, pmcd) = (start_pinned(&scratch, &agent, ""), Pmcd::start(&scratch));
        let pid = running.pid().to_string();
        let stat = scratch.report(&["stat", "-p", &pid], None);
        stat.complete().only().has("memory", &[("live.count", 3), ("live.bytes", 3000)]);
        assert_eq!(stat.json["sites"][0]["name"], "lose_blocks pinned.c:12");
        assert_eq!(stat.only().get("inotify.live.count"), None);
        assert_eq!(pmcd.of_process("rtrace.inotify.live.count", running.pid()), None);
        assert_eq!(pmcd.of_process("rtrace.memory.live.bytes", running.pid()), Some(3000));
        wait_for("the PMDA's site", || {
            let mut sites = pmcd.values("rtrace.site.memory.live.bytes").into_iter();
            sites
                .find(|(name, bytes)| name.ends_with(" lose_blocks pinned.c:12") && bytes == "3000")
        });

        let recorder = scratch.rtrace(&["record", "-q", "-o", "a.rtrace", "-p", &pid]).spawn();
        wait_for("the recorder", || {
            let level = pmcd.text("rtrace.process.level", &format!("{:06}", running.pid()));
            level.filter(|level| level == "trace")
        });
        running.send_line("");
        running.expect_line("again");
        running.finish();
        assert!(recorder.finish().status.success());
        let report = scratch.report(&["report", "a.rtrace"], None);
        report.complete().only().has("memory", &[("alloc.count", 5), ("free.count", 2)]);
        assert_eq!(report.json["sites"][0]["name"], "lose_blocks pinned.c:12");
        assert_eq!(report.only().get("inotify.live.count"), None);
    }
}
