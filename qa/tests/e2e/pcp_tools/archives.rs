//! Archives, which outlast both the process and the PMDA.

use std::fs;

use qa::workload::PYTHON;
use qa::{Pmcd, Scratch, wait_for};
use rustix::process::Signal;

use super::views::{YELLOW, draws, held_to};
use super::{drip, leaking_site, pmlogger};

const LINE: &str = "rtrace.leak.line";

/// Waits until the archive, after its last gap, has a wanted line among a metric's values,
/// and gives the time of its last record as for `-O`.
fn wait_until_logged(
    scratch: &Scratch,
    metric: &str,
    gaps: usize,
    wanted: impl Fn(&str) -> bool,
) -> String {
    let dump = scratch.command("pmdumplog").args(["-M", "leak", metric]);
    wait_for(metric, || {
        let text = dump.output().stdout;
        let parts: Vec<_> = text.split("<mark>").collect();
        let last = parts.get(gaps..)?.last().filter(|it| it.lines().any(&wanted))?;
        let record = last.lines().rfind(|line| line.ends_with(" 1 metric"))?;
        Some(format!("@{}", record.split(' ').next()?))
    })
}

#[test]
#[ignore = "needs pmchart"]
fn an_archive_names_the_leak_after_the_process_and_a_pmda_have_gone() {
    let scratch = Scratch::new();
    let (leak, pmcd) = (drip(&scratch, "leak"), Pmcd::start(&scratch));
    // The restart forgets this one, so the sums' counters fall.
    scratch.traced(&scratch.program("leak.c", &[]).arg("5000")).succeed();
    let logger = pmlogger(&scratch, &pmcd, "leak").spawn();
    let site = leaking_site();
    let names_it = |line: &str| line.ends_with(&format!("value \"{}\"", site.trim()));
    wait_until_logged(&scratch, LINE, 0, names_it);

    let daemon = pmcd.single("pmcd.pid");
    scratch.shell(&format!("kill -KILL $(pgrep -P {daemon})")).succeed();
    let revive = format!("kill -HUP {daemon}; pminfo -f rtrace.total.processes | grep 'value 1'");
    let revive = pmcd.client("sh").args(["-c", &revive]);
    revive.until_success();
    // A chart needs several samples.
    let last = || wait_until_logged(&scratch, LINE, 1, names_it);
    let time = (0..6)
        .fold(last(), |before, _| wait_for("a sample", || Some(last()).filter(|it| *it != before)));
    leak.finish();
    wait_until_logged(&scratch, "rtrace.total.processes", 1, |line| line.ends_with(" value 0"));
    logger.signal(Signal::TERM);
    logger.finish();
    drop(pmcd);

    let log = fs::read_to_string(scratch.path("pmlogger.log")).unwrap();
    assert!(!log.contains("Unknown metric"), "{log}");
    let check = scratch.command("pmlogcheck").arg("leak").succeed();
    assert_eq!(check.stdout + &check.stderr, "");
    let stacks = ["-a", "leak", "-O", &time, "-f", "rtrace.leak.stack"];
    let stacks = scratch.command("pminfo").args(stacks).succeed().stdout;
    assert!(
        stacks.lines().any(|it| it.contains("cache_reply") && it.contains("main at")),
        "{stacks}"
    );

    let pmrep = scratch.command("pmrep").env("PCP_PYTHON_PROG", PYTHON);
    let pmrep = pmrep.arg("-c").arg(scratch.installed("etc/pcp/pmrep"));
    let table = pmrep.args(["-a", "leak", "-u", ":rtrace-leaks"]).succeed().stdout;
    let has_figures = |line: &str| line.contains("leak/memory/") && !line.contains("N/A");
    assert!(table.lines().any(has_figures), "{table}");

    let view = held_to(&scratch, "rtrace.leaks", "leak.live.bytes", "/memory/");
    let pmchart = scratch.command("pmchart").args(["-a", "leak", "-O", &time, "-t", "0.25"]);
    let pmchart = pmchart.args(["-v", "4", "-c"]).arg(view);
    draws(&scratch, pmchart, YELLOW, "leaks");
}
