//! What the agent adds to a program's time.

use qa::workload;

use crate::Bench;
use crate::compare::{Target, Way, Workload, verdict};

/// The `count` section.
pub fn count(bench: &Bench) {
    bench.columns();
    bench.compare(&churn(bench), &[at_level(bench, "count", Some(Target::Ratio(1.3)))]);
    bench.compare(&real(bench), &[at_level(bench, "count", Some(Target::Ratio(1.03)))]);
}

/// The `sample` section.
pub fn sample(bench: &Bench) {
    let way = |target| [at_level(bench, "sample", Some(target))];
    bench.columns();
    bench.compare(&churn(bench), &way(Target::Ratio(1.4)));
    bench.compare(&real(bench), &way(Target::Ratio(1.03)));
    bench.compare(&[repeat(bench, "open", 200_000)], &way(Target::Added(1e-6)));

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
    let count = at_level(bench, "count", Some(Target::Added(100e-9)));
    bench.compare(&[repeat(bench, "open", 200_000)], &[count]);
}

/// The `start` section.
pub fn start(bench: &Bench) {
    bench.columns();
    let workloads = [repeat(bench, "start", 200), repeat(bench, "fork", 500)];
    bench.compare(&workloads, &[at_level(bench, "count", None)]);
}

/// `rtrace run` at a level, once it is seen to count: an agent that did not load would look fast.
pub fn at_level(bench: &Bench, level: &'static str, target: Option<Target>) -> Way {
    let scratch = &bench.scratch;
    let report = scratch.report(&["stat", "--level", level], Some(&scratch.shell(":")));
    assert!(report.complete().only().metric("memory.alloc.count") > 0, "{report}");
    Way { name: level, launcher: scratch.rtrace(&["run", "--level", level, "--"]), target }
}

/// Nothing but `malloc` and `free`, on one thread and on two. An operation is a pair on each.
pub fn churn(bench: &Bench) -> [Workload; 2] {
    const PAIRS: u32 = 4_000_000;
    let program = bench.scratch.program("churn.c", &[]);
    [("churn, 1 thread", "1"), ("churn, 2 threads", "2")].map(|(name, threads)| Workload {
        name: name.into(),
        cmd: program.clone().args([threads, &PAIRS.to_string()]),
        rounds: 61,
        operations: Some(PAIRS),
    })
}

/// An interpreter, a database and a compiler.
pub fn real(bench: &Bench) -> [Workload; 3] {
    let scratch = &bench.scratch;
    [
        ("python", workload::python(scratch, 20), 31),
        ("sqlite", workload::sqlite(scratch, 200_000), 31),
        ("cc1plus", workload::cc1plus(scratch), 11),
    ]
    .map(|(name, cmd, rounds)| Workload { name: name.into(), cmd, rounds, operations: None })
}

/// One of the operations of `repeat.c`.
pub fn repeat(bench: &Bench, operation: &str, times: u32) -> Workload {
    let cmd = bench.scratch.program("repeat.c", &[]).args([operation, &times.to_string()]);
    Workload { name: operation.into(), cmd, rounds: 31, operations: Some(times) }
}
