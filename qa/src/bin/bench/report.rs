//! The speed of the trace format and of `rtrace report`.

use std::time::Instant;

use qa::{conda, synthetic, workload};

use crate::Bench;
use crate::compare::{time_and_size, verdict};
use crate::record::{recorder, recording};
use crate::rounds::interleave;

const PAIRS: u64 = 50_000_000;

/// The `analysis` section. Debian's heaptrack 1.4 can run out of memory here, so it takes 1.5.
pub fn beside_heaptrack(bench: &Bench) {
    let scratch = &bench.scratch;
    let Some(prefix) = conda::install(scratch, "heaptrack", &["heaptrack=1.5"]) else {
        return println!("skipped: micromamba is missing");
    };
    let python = workload::python(scratch, 10);
    python.under(recorder(bench)).succeed();
    let heaptrack = scratch.command(prefix.join("bin/heaptrack")).args(["--raw", "-o", "theirs"]);
    python.under(heaptrack).succeed();

    let script = r#"zstd -dcf "$2" | "$1/lib/heaptrack/libexec/heaptrack_interpret" > interpreted &&
                    "$1/bin/heaptrack_print" interpreted"#;
    let theirs = scratch.shell(script).arg("sh").arg(&prefix).arg(recording(bench, "theirs."));
    let ours = scratch.rtrace(&["report", "ours.rtrace"]);
    // Each would look fast if it had read nothing.
    for (cmd, name) in [(&ours, "documents.py"), (&theirs, "PyEval_EvalFrameDefault")] {
        assert!(cmd.succeed().stdout.contains(name), "`{cmd}` names no frame");
    }
    let times = interleave(&[ours, theirs], bench.rounds.unwrap_or(21));
    let [ours, theirs] = [0, 1].map(|at| times[at].min * 1e3);
    let (fraction, most) = (ours / theirs, 0.15);
    let target = verdict(&format!("{most:.3}"), fraction <= most);
    println!("rtrace {ours:.0} ms, heaptrack {theirs:.0} ms, fraction {fraction:.3}  {target}");
}

/// The `report` section.
pub fn synthetic(bench: &Bench) {
    let scratch = &bench.scratch;
    let events = (synthetic::LIVE + 2 * PAIRS) as f64;
    let report = scratch.rtrace(&["report", "churn.rtrace"]);
    let (mut write, mut read, mut bytes, mut megabytes) = (f64::MAX, f64::MAX, 0, 0.0_f64);
    for _ in 0..bench.rounds.unwrap_or(3) {
        let start = Instant::now();
        bytes = synthetic::churn(&scratch.path("churn.rtrace"), PAIRS);
        write = write.min(start.elapsed().as_secs_f64());
        let (time, size, _) = time_and_size(bench, &report);
        (read, megabytes) = (read.min(time), megabytes.max(size));
    }
    let rate = events / read / 1e6;
    println!("{:.0} million events, {} blocks live", events / 1e6, synthetic::LIVE);
    println!("making and writing  {:6.1} ns an event", write / events * 1e9);
    println!("file                {:6.2} bytes an event", bytes as f64 / events);
    println!(
        "report              {rate:6.1} million events a second  {}",
        verdict("15", rate >= 15.0)
    );
    println!("report's memory     {megabytes:6.1} MB  {}", verdict("200", megabytes < 200.0));
}
