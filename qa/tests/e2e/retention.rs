//! What an allocator retains, against the allocator's own figures and known answers.

use qa::{Cmd, Pmcd, Running, Scratch, procfs};

use crate::allocators::Allocator::{self, Glibc, Linked, Preloaded};
use crate::allocators::{JEMALLOC, TCMALLOC, mimalloc};

const MIB: u64 = 1 << 20;
/// What the step `holes` frees.
const FREED: u64 = 47_520 * 2000;

struct Program {
    _running: Running,
    pid: u32,
    /// What the allocator says that it retains.
    oracle: u64,
}

fn command(scratch: &Scratch, allocator: Allocator, steps: &str) -> Cmd {
    // With no decay, jemalloc's figure stays as it was printed.
    let program =
        allocator.program(scratch, "retention.c", &[]).env("MALLOC_CONF", "dirty_decay_ms:-1");
    program.args(steps.split(' '))
}

fn start(traced: &Cmd) -> Program {
    let mut running = traced.spawn();
    let line = running.read_line();
    running.expect_line("ready");
    let (pid, oracle) = line.split_once(' ').unwrap();
    Program { _running: running, pid: pid.parse().unwrap(), oracle: oracle.parse().unwrap() }
}

/// The retained bytes, the resident heap and the rest, by `stat -p`.
fn parts(scratch: &Scratch, pid: u32) -> [u64; 3] {
    let report = scratch.stat_pid(pid);
    let part = |name| report.only().metric(&format!("process.resident.{name}.bytes")) as u64;
    ["retained", "heap", "other_anon"].map(part)
}

#[track_caller]
fn near(found: u64, expected: u64, what: &str) {
    assert!(found.abs_diff(expected) <= expected / 10, "{what}: {found} for {expected}");
}

#[track_caller]
fn agrees(allocator: Allocator, cases: &[&str]) {
    let scratch = Scratch::unprivileged();
    for steps in cases {
        let program = start(&scratch.traced(&command(&scratch, allocator, steps)));
        assert!(program.oracle > 80 * MIB, "{steps}: {}", program.oracle);
        near(parts(&scratch, program.pid)[0], program.oracle, steps);
    }
}

#[test]
fn retained_bytes_are_glibcs_free_bytes() {
    agrees(
        Glibc,
        &[
            "holes",
            "arenas",
            "sbrk large own holes arenas",
            "untouched read holes",
            "holes arenas fork",
        ],
    );
}

#[test]
#[ignore = "needs other allocators"]
fn retained_bytes_are_jemallocs_resident_less_allocated() {
    agrees(Linked(JEMALLOC), &["holes", "arenas", "large own holes", "holes fork", "own new"]);
    agrees(Preloaded(JEMALLOC), &["own holes"]);
}

#[test]
#[ignore = "needs other allocators"]
fn each_allocator_is_named_with_its_remedy_and_retains_what_it_keeps_resident() {
    let scratch = Scratch::new();
    for (allocator, words) in [
        (Preloaded(JEMALLOC), ["jemalloc retains", "MALLOC_CONF="]),
        (Preloaded(TCMALLOC), ["tcmalloc retains", "TCMALLOC_"]),
        (Preloaded(mimalloc()), ["mimalloc retains", "MIMALLOC_"]),
    ] {
        let program = start(&scratch.traced(&command(&scratch, allocator, "untouched own holes")));
        let [retained, heap, _] = parts(&scratch, program.pid);
        // All that is neither the blocks nor the program's own mapping is the allocator's.
        let anonymous = procfs::number(program.pid, "RssAnon") << 10;
        near(retained, anonymous - heap - 64 * MIB, words[0]);
        assert!(retained > FREED / 4 && heap < 64 * MIB, "{}: {retained}, {heap}", words[0]);
        let text = scratch.rtrace(&["stat", "-p", &program.pid.to_string()]).succeed().stdout;
        assert!(words.iter().all(|words| text.contains(words)), "{text}");
    }
}

#[test]
fn what_was_given_back_or_is_live_is_not_retained() {
    let scratch = Scratch::new();
    for (steps, level) in
        [("holes trim", "sample"), ("large own sbrk", "sample"), ("large own", "count")]
    {
        let launcher = scratch.rtrace(&["run", "--level", level, "--"]);
        let program = start(&command(&scratch, Glibc, steps).under(launcher));
        assert!(parts(&scratch, program.pid)[0] < 4 * MIB, "{steps}");
        let text = scratch.rtrace(&["stat", "-p", &program.pid.to_string()]).succeed().stdout;
        assert!(!text.contains("no leak"), "{text}");
    }
}

#[test]
fn blocks_that_were_never_written_are_not_resident() {
    let scratch = Scratch::new();
    let pmcd = Pmcd::start(&scratch);
    for steps in ["own", "untouched own", "untouched read own"] {
        let program = start(&scratch.traced(&command(&scratch, Glibc, steps)));
        let metric =
            |name| pmcd.of_process(&format!("rtrace.process.resident.{name}.bytes"), program.pid);
        for [retained, heap, other] in [
            parts(&scratch, program.pid),
            ["retained", "heap", "other_anon"].map(|it| metric(it).unwrap()),
        ] {
            assert!(
                retained + heap < 8 * MIB && other >= 64 * MIB,
                "{steps}: {retained}, {heap}, {other}"
            );
        }
        let text = scratch.rtrace(&["stat", "-p", &program.pid.to_string()]).succeed().stdout;
        assert_eq!(text.contains("live heap is not resident"), steps != "own", "{text}");
    }
}

#[test]
#[ignore = "slow"]
fn the_metrics_stat_and_leaks_all_tell_of_the_arenas() {
    let scratch = Scratch::new();
    let traced = scratch.traced(&command(&scratch, Glibc, "arenas"));
    let (pmcd, program) = (Pmcd::start(&scratch), start(&traced));
    let metric = |scope| format!("rtrace.{scope}.resident.retained.bytes");
    near(
        qa::wait_for("a value", || pmcd.of_process(&metric("process"), program.pid)),
        program.oracle,
        "process",
    );
    near(pmcd.number(&metric("program"), "retention").unwrap(), program.oracle, "program");
    near(pmcd.single(&metric("total")), program.oracle, "total");
    let pid = program.pid.to_string();
    for words in [&["stat", "-p", &pid][..], &["leaks", "--duration", "5", "--json", "leaks.json"]]
    {
        let text = scratch.rtrace(words).succeed().stdout;
        let parts = ["is no leak", "glibc's malloc retains it in 7 arenas", "MALLOC_ARENA_MAX=2"];
        assert!(parts.iter().all(|part| text.contains(part)), "{text}");
    }
    let json: serde_json::Value =
        serde_json::from_slice(&std::fs::read(scratch.path("leaks.json")).unwrap()).unwrap();
    near(json["programs"][0]["retained"].as_u64().unwrap(), program.oracle, "JSON");
    let remedied = start(&traced.env("MALLOC_ARENA_MAX", "2"));
    assert!(parts(&scratch, remedied.pid)[0] < program.oracle / 2);
}

#[test]
#[ignore = "slow"]
fn free_space_that_a_leak_keeps_in_place_is_not_called_no_leak() {
    let scratch = Scratch::new();
    let leaks = scratch.rtrace(&["leaks", "--"]);
    let text = command(&scratch, Glibc, "aligned").under(leaks).output();
    let text = text.stdout + &text.stderr;
    assert!(text.contains("share its pages with the leak") && !text.contains("no leak"), "{text}");
}

#[test]
fn a_page_map_counts_every_arena() {
    let scratch = Scratch::new();
    let record = scratch.rtrace(&["record", "-qfo", "t", "-e", "pagemap", "--"]);
    let output = command(&scratch, Glibc, "own arenas").under(record).succeed().stdout;
    let oracle = output.split_whitespace().nth(1).unwrap().parse().unwrap();
    let report = scratch.report(&["pagemap", "t"], None);
    near(
        report.json["processes"][0]["metrics"]["wasted.bytes"].as_u64().unwrap(),
        oracle,
        "wasted",
    );
}
