//! What the documented scrape and the default log groups cost for ten real programs.

use std::fs;

use qa::servers::{idle_nginx, redis};
use qa::workload::PYTHON;
use qa::{Cmd, Pmcd, Scratch, wait_for};

use super::pmlogger;
use super::servers::{Proxy, scraped_names};

/// Each waits for input. The other two are servers.
const PROGRAMS: [&[&str]; 8] = [
    &[PYTHON, "-c", "import asyncio, json, sqlite3, ssl; input()"],
    &["perl", "-e", "my %h = map { $_, 'x' x 100 } 1..50000; <STDIN>"],
    &["node", "-e", "process.stdin.resume()"],
    &["gdb", "-q", "-nx"],
    &["sqlite3"],
    &["xz", "-T2"],
    &["bash"],
    &["zsh", "-f"],
];

#[test]
#[ignore = "needs real programs"]
fn ten_programs_need_under_500_series_and_20_kb_a_sample() {
    const SAMPLES: u64 = 8;
    let scratch = Scratch::new();
    // Small samples give the sites that a long life would.
    let launcher = scratch.rtrace(&["run", "--sample-bytes", "4096", "--"]);
    let start = |command: Cmd| command.under(launcher.clone()).spawn();
    let _servers =
        [idle_nginx(&scratch, "daemon off; worker_processes 16;"), redis(&scratch)].map(start);
    let _others = PROGRAMS.map(|words| start(scratch.command(words[0]).args(&words[1..])));
    let pmcd = Pmcd::start(&scratch);
    let proxy = Proxy::start(&scratch, &pmcd);
    wait_for("all processes, and their sites", || {
        let sites = pmcd.values("rtrace.program.site.memory.live.bytes");
        (pmcd.single("rtrace.total.processes") >= 26 && sites.len() > 80).then_some(())
    });

    let metrics = proxy.scrape(&scraped_names(&scratch));
    let scraped = metrics.lines().filter(|it| !it.starts_with('#')).count();

    pmlogger(&scratch, &pmcd, "ten").args(["-s", &SAMPLES.to_string()]).succeed();
    let log = fs::read_to_string(scratch.path("pmlogger.log")).unwrap();
    assert!(!log.contains("Unknown metric"), "{log}");
    let size = |name| fs::metadata(scratch.path(name)).unwrap().len();
    let (sample, names) = (size("ten.0") / SAMPLES, size("ten.meta"));
    println!("{scraped} series; {sample} bytes a sample, and {names} of names and help");
    assert!((100..500).contains(&scraped), "{scraped} series");
    // The names count too, though a longer archive would hardly have more of them.
    assert!((2000..20_000).contains(&(sample + names / SAMPLES)), "{sample} and {names} bytes");
}
