//! The leak gate beside Valgrind's Memcheck and LeakSanitizer, and its scan of a large heap.

use qa::workload;

use crate::Bench;
use crate::compare::verdict;
use crate::rounds::interleave;

const ROUNDS: usize = 3;
/// How many times faster than Memcheck it must be on a real program. Churn, which does nothing but
/// allocate, is there to show the worst case.
const FACTOR: f64 = 15.0;
const BLOCKS: i64 = 10_000_000;
const SECONDS: f64 = 5.0;

/// The `check` section.
pub fn check(bench: &Bench) {
    let scratch = &bench.scratch;
    let rtrace = scratch.rtrace(&["check", "--"]);
    let memcheck = scratch.command("valgrind").args(["-q", "--leak-check=full"]);
    println!("workload  bare ms  rtrace ms  Memcheck ms  factor  target  LeakSanitizer ms");
    // A build with the sanitizer is a program that is linked with its library. sqlite3 cannot start
    // behind that.
    let runtime = scratch.command("gcc").arg("-print-file-name=liblsan.so").succeed().stdout;
    let python = workload::python(scratch, 10);
    let churn = |name, flags| {
        scratch.command(scratch.compile("churn.c", name, flags)).args(["1", "2000000"])
    };
    let workloads = [
        ("python", python.clone(), Some(python.env("LD_PRELOAD", runtime.trim()))),
        ("sqlite", workload::sqlite(scratch, 200_000), None),
        ("churn", churn("plain", &[]), Some(churn("sanitized", &["-fsanitize=leak"]))),
    ];
    for (name, cmd, sanitized) in workloads {
        let mut commands =
            vec![cmd.clone(), cmd.under(rtrace.clone()), cmd.under(memcheck.clone())];
        commands.extend(sanitized.map(|it| it.env("LSAN_OPTIONS", "exitcode=0")));
        let times = interleave(&commands, bench.rounds.unwrap_or(ROUNDS));
        let [bare, ours, theirs] = [0, 1, 2].map(|at| times[at].min * 1e3);
        let sanitized = times.get(3).map_or("-".into(), |time| format!("{:.0}", time.min * 1e3));
        let factor = theirs / ours;
        let target = match name {
            "churn" => "-".into(),
            _ => verdict(&format!("{FACTOR}"), factor >= FACTOR),
        };
        println!(
            "{name:8} {bare:8.0} {ours:10.0} {theirs:12.0} {factor:7.1}  {target:6}  {sanitized:>8}"
        );
    }

    let many = scratch.program("check/shapes.c", &[]).args(["many", &BLOCKS.to_string()]);
    let report = scratch.report(&["check"], Some(&many));
    let process = report.complete().only();
    assert_eq!(process.metric("memory.reachable.count"), BLOCKS);
    let seconds = process.0["scan"]["duration"].as_f64().expect("the scan's duration");
    let target = verdict(&format!("{SECONDS} s"), seconds < SECONDS);
    println!("A scan of {BLOCKS} blocks takes {seconds:.2} s  {target}");
}
