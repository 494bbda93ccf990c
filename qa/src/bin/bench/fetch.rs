//! How long a client waits for ten metrics of many processes.

use std::time::Instant;

use pcp::client::Context;
use qa::Pmcd;

use crate::Bench;
use crate::compare::verdict;

const LEAVES: [&str; 5] = ["alloc", "free", "inherited", "live", "peak"];
/// Milliseconds for each thousand processes.
const TARGET: f64 = 5.0;

pub fn fetch(bench: &Bench) {
    let crowd = bench.scratch.traced(&bench.scratch.program("crowd.c", &[]));
    println!("processes   first ms  median ms     p95 ms  target");
    for processes in [1000_u32, 10_000] {
        let pmcd = Pmcd::start(&bench.scratch);
        let mut running = crowd.clone().arg(processes.to_string()).spawn();
        running.expect_line("ready");
        let context = Context::host(&format!("unix:{}", pmcd.socket)).unwrap();
        let metrics: Vec<_> = LEAVES
            .iter()
            .flat_map(|leaf| ["count", "bytes"].map(|unit| format!("rtrace.memory.{leaf}.{unit}")))
            .map(|name| context.lookup(&name).unwrap())
            .collect();
        let time_one = |_| {
            let start = Instant::now();
            let sample = context.fetch(&metrics).unwrap();
            let taken = start.elapsed().as_secs_f64() * 1e3;
            assert!(sample.values.iter().all(|values| values.len() == processes as usize));
            taken
        };
        // The first fetch also finds out who owns each ledger.
        let first = time_one(0);
        let mut times: Vec<f64> = (0..bench.rounds.unwrap_or(200)).map(time_one).collect();
        times.sort_by(f64::total_cmp);
        let (median, p95) = (times[times.len() / 2], times[times.len() * 95 / 100]);
        let most = TARGET * f64::from(processes) / 1000.0;
        let target = verdict(&format!("{most} ms"), median < most);
        println!("{processes:9} {first:10.1} {median:10.2} {p95:10.2}  {target}");
        running.finish();
    }
}
