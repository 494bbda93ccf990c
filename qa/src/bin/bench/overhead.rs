//! What the agent adds to a program's time.

use qa::allocators::{Archive, JEMALLOC, TCMALLOC, mimalloc};
use qa::workload;
use resource::env::{DEFAULT_SAMPLE_BYTES, SAMPLE_BYTES};

use crate::Bench;
use crate::compare::{Target, Way, Workload, verdict};
use crate::rounds::interleave;

/// The `levels` section.
pub fn levels(bench: &Bench) {
    bench.columns();
    // As it is usually run, with its own allocator for small objects.
    let cmd = workload::python(&bench.scratch, 20).env("PYTHONMALLOC", "pymalloc");
    let usual = Workload { name: "python, pymalloc".into(), cmd, rounds: 11, operations: None };
    let workloads = churn(bench).into_iter().chain(real(bench)).chain([usual]);
    for (workload, most) in
        workloads.zip([Some(1.22), Some(1.25), Some(1.07), Some(1.04), None, None])
    {
        // The same command behind a launcher that does nothing shows how much is noise.
        let control = Way::new("env", bench.scratch.command("env"));
        in_slices(
            bench,
            workload,
            &[at_level(bench, "count", None), left_on(bench, most), control],
        );
    }
}

/// The agent adapts its mean between samples by the clock, so it takes a program that is often stopped
/// for a quiet one. Run alone, all but the compiler are too short or too busy to leave the default mean.
fn in_slices(bench: &Bench, mut workload: Workload, ways: &[Way]) {
    if workload.name != "cc1plus" {
        workload.cmd = workload.cmd.env(SAMPLE_BYTES, DEFAULT_SAMPLE_BYTES.to_string());
    }
    bench.compare_in_slices(&[workload], ways);
}

fn left_on(bench: &Bench, most: Option<f64>) -> Way {
    Way { is_counted: true, ..at_level(bench, "sample", most.map(Target::Ratio)) }
}

/// The `resident` section.
pub fn resident(bench: &Bench) {
    let script = "import json; rows = [json.dumps([n] * 99) for n in range(99999)]; \
                  print(open('/proc/self/status').read())";
    let python = bench.scratch.command(workload::PYTHON).args(["-c", script]);
    let resident = |cmd: &qa::Cmd| {
        let kib = |_| {
            let status = cmd.succeed().stdout;
            let mut words = status.split_whitespace().skip_while(|&word| word != "VmRSS:");
            words.nth(1).unwrap().parse::<i64>().unwrap()
        };
        (0..9).map(kib).min().unwrap()
    };
    let added = resident(&bench.scratch.traced(&python)) - resident(&python);
    println!(
        "resident memory added to python: {added} KiB  {}",
        verdict("1024 KiB", added <= 1024)
    );
}

/// The `open` section.
pub fn open(bench: &Bench) {
    bench.columns();
    let ways = both(bench, [100e-9, 1e-6].map(Target::Added));
    bench.compare(&[repeat(bench, "open", 200_000)], &ways);
}

/// The `start` section.
pub fn start(bench: &Bench) {
    bench.columns();
    let workloads = [repeat(bench, "start", 200), repeat(bench, "fork", 500)];
    bench.compare(&workloads, &both(bench, [Target::Added(300e-6); 2]));
    // So many that the start of the process is a small part of each.
    bench.compare(&[repeat(bench, "thread", 20_000)], &both(bench, [Target::Added(2e-6); 2]));

    // Filling the tables is part of each run, and is charged to the forks.
    const FORKS: u32 = 4000;
    let old = [("fork, full of idle sites", "stacks"), ("fork, full of live sites", "hold")];
    let old = old.map(|(name, step)| Workload {
        name: name.into(),
        cmd: qa::years::program(&bench.scratch, &format!("{step} 5000 forks {FORKS}")),
        rounds: 7,
        operations: Some(FORKS),
    });
    bench.compare(&old, &[at_level(bench, "sample", Some(Target::Added(250e-6)))]);
}

/// The `allocators` section. The bare run is on the same allocator.
pub fn allocators(bench: &Bench) {
    let profiler = bench.scratch.command("env").arg("MALLOC_CONF=prof:true,prof_final:true");
    // It would look cheap if this jemalloc were built without it.
    let said = profiler.clone().arg("true").env("LD_PRELOAD", JEMALLOC).succeed().stderr;
    assert!(said.is_empty(), "{said}");

    let on = |name: &str, library: &str, workload: Workload| Workload {
        name: format!("{name}, {}", workload.name),
        cmd: workload.cmd.env("LD_PRELOAD", library),
        ..workload
    };
    bench.columns();
    let workloads = churn(bench).into_iter().chain(real(bench));
    for (workload, most) in workloads.zip([Some(1.4), None, Some(1.10), Some(1.04)]) {
        let ways = [left_on(bench, most), Way::new("profiler", profiler.clone())];
        in_slices(bench, on("jemalloc", JEMALLOC, workload), &ways);
    }
    for (name, library, most) in [("tcmalloc", TCMALLOC, 1.55), ("mimalloc", mimalloc(), 1.45)] {
        let [one_thread, _] = churn(bench);
        in_slices(bench, on(name, library, one_thread), &[left_on(bench, Some(most))]);
    }
}

/// The `linked` section: what counting adds to a pair, by where the allocator is.
pub fn linked(bench: &Bench) {
    const PAIRS: u32 = 8_000_000;
    let scratch = &bench.scratch;
    let agent = scratch.rtrace(&["run", "--linked-allocator", "patch", "--"]);
    for (name, archive, library, dropped) in [
        ("jemalloc", Archive::Jemalloc, JEMALLOC, None),
        (
            "jemalloc with no sizes, as in Rust",
            Archive::Jemalloc,
            JEMALLOC,
            Some("malloc_usable_size"),
        ),
        ("tcmalloc", Archive::Tcmalloc, TCMALLOC, None),
        ("mimalloc", Archive::Mimalloc, mimalloc(), None),
    ] {
        let shared = scratch.program("churn.c", &[]).env("LD_PRELOAD", library);
        let linked = scratch.command(scratch.compile("churn.c", "linked", &archive.flags(scratch)));
        if let Some(symbol) = dropped {
            scratch.command("objcopy").args(["-N", symbol, "linked"]).succeed();
        }
        let [shared, linked] = [shared, linked].map(|it| it.args(["1", &PAIRS.to_string()]));
        assert!(
            scratch.stat(&linked).complete().only().metric("memory.alloc.count") >= PAIRS.into()
        );
        let commands = [shared.under(agent.clone()), shared, linked.under(agent.clone()), linked];
        let times = interleave(&commands, bench.rounds.unwrap_or(21));
        let [shared, linked] =
            [0, 2].map(|at| (times[at].min - times[at + 1].min) * 1e9 / f64::from(PAIRS));
        let verdict = verdict("12 ns more", linked - shared <= 12.0);
        println!(
            "{name}: {shared:.1} ns added to a pair as a library, {linked:.1} ns linked in  {verdict}"
        );
    }
}

fn both(bench: &Bench, [count, sample]: [Target; 2]) -> [Way; 2] {
    [at_level(bench, "count", Some(count)), at_level(bench, "sample", Some(sample))]
}

/// `rtrace run` at a level, once it is seen to count: an agent that did not load would look fast.
pub fn at_level(bench: &Bench, level: &'static str, target: Option<Target>) -> Way {
    let scratch = &bench.scratch;
    let report = scratch.report(&["stat", "--level", level], Some(&scratch.shell(":")));
    assert!(report.complete().only().metric("memory.alloc.count") > 0, "{report}");
    Way { target, ..Way::new(level, scratch.rtrace(&["run", "--level", level, "--"])) }
}

/// Nothing but `malloc` and `free`, on one thread and on two. An operation is a pair on each.
pub fn churn(bench: &Bench) -> [Workload; 2] {
    const PAIRS: u32 = 8_000_000;
    let program = bench.scratch.program("churn.c", &[]);
    [("churn, 1 thread", "1"), ("churn, 2 threads", "2")].map(|(name, threads)| Workload {
        name: name.into(),
        cmd: program.clone().args([threads, &PAIRS.to_string()]),
        rounds: 31,
        operations: Some(PAIRS),
    })
}

/// An interpreter, a database and a compiler. The first two need many rounds to resolve half a percent.
pub fn real(bench: &Bench) -> [Workload; 3] {
    let scratch = &bench.scratch;
    [
        ("python", workload::python(scratch, 20), 81),
        ("sqlite", workload::sqlite(scratch, 200_000), 61),
        ("cc1plus", workload::cc1plus(scratch), 5),
    ]
    .map(|(name, cmd, rounds)| Workload { name: name.into(), cmd, rounds, operations: None })
}

/// One of the operations of `repeat.c`.
pub fn repeat(bench: &Bench, operation: &str, times: u32) -> Workload {
    let cmd = bench.scratch.program("repeat.c", &[]).args([operation, &times.to_string()]);
    Workload { name: operation.into(), cmd, rounds: 31, operations: Some(times) }
}
