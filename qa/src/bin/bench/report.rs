//! The speed of the trace format and of `rtrace report`, on a synthetic trace.

use std::time::Instant;

use qa::synthetic;

use crate::Bench;
use crate::compare::verdict;

const PAIRS: u64 = 50_000_000;

pub fn synthetic(bench: &Bench) {
    let scratch = &bench.scratch;
    let events = (synthetic::LIVE + 2 * PAIRS) as f64;
    let report = scratch.rtrace(&["report", "churn.rtrace"]);
    let report = report.under(scratch.command("/usr/bin/time").args(["--format", "%M"]));
    let (mut write, mut read, mut bytes, mut kibibytes) = (f64::MAX, f64::MAX, 0, 0_u64);
    for _ in 0..bench.rounds.unwrap_or(3) {
        let start = Instant::now();
        bytes = synthetic::churn(&scratch.path("churn.rtrace"), PAIRS);
        write = write.min(start.elapsed().as_secs_f64());
        let start = Instant::now();
        let output = report.succeed();
        read = read.min(start.elapsed().as_secs_f64());
        kibibytes = kibibytes.max(output.stderr.trim().parse().unwrap());
    }
    let (rate, megabytes) = (events / read / 1e6, kibibytes as f64 * 1024.0 / 1e6);
    println!("{:.0} million events, {} blocks live", events / 1e6, synthetic::LIVE);
    println!("making and writing  {:6.1} ns an event", write / events * 1e9);
    println!("file                {:6.2} bytes an event", bytes as f64 / events);
    println!(
        "report              {rate:6.1} million events a second  {}",
        verdict("15", rate >= 15.0)
    );
    println!("report's memory     {megabytes:6.1} MB  {}", verdict("200", megabytes < 200.0));
}
