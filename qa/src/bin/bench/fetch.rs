//! How long a client waits for the metrics of many processes.

use std::time::Instant;

use pcp::client::Context;
use qa::Pmcd;

use crate::Bench;
use crate::compare::verdict;

const LEAVES: [&str; 5] = ["alloc", "free", "inherited", "live", "peak"];
/// Milliseconds for each thousand processes.
const TARGET: f64 = 4.0;
/// Milliseconds for any fetch at all.
const SLOWEST_TARGET: f64 = 1000.0;

pub fn fetch(bench: &Bench) {
    let crowd = bench.scratch.traced(&bench.scratch.program("crowd.c", &[]));
    println!("processes   first ms  median ms     p95 ms  target");
    for processes in [1000_u32, 10_000] {
        let pmcd = Pmcd::start(&bench.scratch);
        let running = crowd.clone().arg(processes.to_string()).ready();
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

/// The `stuck` section: of 1,000 processes, one has a hung root directory and one has 20,000
/// descriptors.
pub fn stuck(bench: &Bench) {
    let scratch = &bench.scratch;
    if !qa::is_root() || !std::path::Path::new("/dev/fuse").exists() {
        return println!("skipped: a mock file system needs root and /dev/fuse");
    }
    std::fs::create_dir(scratch.path("mock")).unwrap();
    let programs: [(_, &[_]); 3] = [
        ("hung_root.c", &["mock", "0"]),
        ("many_descriptors.c", &["1", "20000"]),
        ("crowd.c", &["998"]),
    ];
    let running = programs
        .map(|(source, args)| scratch.traced(&scratch.program(source, &[]).args(args)).ready());

    println!("metrics       fetches  slowest ms  target");
    // A new PMDA for each row, since its first fetches do the most.
    for (row, is_together) in [("each alone", false), ("all at once", true)] {
        let pmcd = Pmcd::start(scratch);
        let names = pmcd.client("pminfo").arg("rtrace").succeed().stdout;
        let context = Context::host(&format!("unix:{}", pmcd.socket)).unwrap();
        let metrics: Vec<_> = names.lines().map(|name| context.lookup(name).unwrap()).collect();
        let fetches: Vec<_> = match is_together {
            true => vec![(&metrics[..], ""); bench.rounds.unwrap_or(10)],
            false => metrics.chunks(1).zip(names.lines()).collect(),
        };
        let times = fetches.iter().map(|&(metrics, name)| {
            let start = Instant::now();
            context.fetch(metrics).unwrap();
            (start.elapsed(), name)
        });
        let (slowest, name) = times.max().unwrap();
        // A PMDA that pmcd had dropped would look fast.
        assert_eq!(pmcd.values("rtrace.process.untracked.fd").len(), 1000);
        assert_eq!(pmcd.values("rtrace.process.untracked.thread").len(), 1000);
        assert!(!pmcd.values("rtrace.site.memory.live.bytes").is_empty());
        let slowest = slowest.as_secs_f64() * 1e3;
        let target = verdict(&format!("{SLOWEST_TARGET} ms"), slowest < SLOWEST_TARGET);
        println!("{row:13} {:7} {slowest:11.0}  {target}  {name}", fetches.len());
    }
    running.into_iter().for_each(|running| drop(running.finish()));
}
