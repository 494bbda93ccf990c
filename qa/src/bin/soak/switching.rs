//! A thousand recordings of one busy process.

use std::os::unix::fs::MetadataExt;

use qa::procfs;

use crate::pmda::Pmda;

const ROUNDS: u64 = 10;
const WINDOWS: u64 = 100;
/// The threads of `mill.c`, and the most blocks that each holds.
const THREADS: i64 = 3;
const HELD: i64 = 64;
/// What the program or its ledger may gain after the first round: 1 KiB for each later window.
const FLAT_KIB: u64 = 900;

pub fn windows(pmda: &Pmda) {
    let scratch = pmda.scratch;
    let flags = [format!("-DTHREADS={THREADS}"), format!("-DHELD={HELD}")];
    let mut mill = scratch.traced(&scratch.program("soak/mill.c", &[&flags[0], &flags[1]])).ready();
    let pid = mill.pid();
    let before = scratch.stat_pid(pid);
    let idle = before.complete().only().metric("memory.live.count");
    mill.send_line("");
    mill.expect_line("running");

    let record = scratch.rtrace(&["record", "-q", "-f", "-o", "t", "--duration", "10ms"]);
    let record = record.args(["-p", &pid.to_string()]);
    let (mut events, mut empty, mut sizes) = (0, 0, Vec::new());
    pmda.stays_flat(ROUNDS, |_| {
        for _ in 0..WINDOWS {
            record.succeed();
            let report = scratch.report(&["report", "t"], None);
            let window = report.complete().only();
            assert_eq!(window.0["end"], "detach");
            let seen = report.json["events"].as_u64().unwrap();
            (events, empty) = (events + seen, empty + u64::from(seen == 0));
            // Had events gone missing, one count would have run away from the other.
            let count = |leaf| window.get(&format!("memory.{leaf}.count")).unwrap_or(0);
            assert!((count("alloc") - count("free")).abs() <= THREADS * HELD, "{report}");
        }
        let ledgers = scratch.ledgers().into_iter().filter_map(|path| path.metadata().ok());
        sizes.push([procfs::number(pid, "VmRSS"), ledgers.map(|file| file.blocks() / 2).sum()]);
    });
    let (first, last) = (sizes[0], sizes[sizes.len() - 1]);
    println!("{} finished traces with {events} events, {empty} with none", ROUNDS * WINDOWS);
    println!("KiB of the program and its ledger: {first:?} first, {last:?} last");
    assert!(empty < ROUNDS * WINDOWS / 2, "the program was hardly busy");
    assert!((0..2).all(|n| last[n] <= first[n] + FLAT_KIB), "tracing leaves memory behind");

    mill.send_line("");
    let said = mill.read_line();
    let (blocks, files) = said.split_once(' ').expect("two counts");
    let after = scratch.stat_pid(pid);
    for (resource, count) in [("memory", blocks), ("file.fd", files)] {
        for metric in ["alloc", "free"].map(|leaf| format!("{resource}.{leaf}.count")) {
            let expected = before.only().metric(&metric) + count.parse::<i64>().unwrap();
            assert_eq!(after.complete().only().metric(&metric), expected, "{metric}");
            let fetched = pmda.pmcd.of_process(&format!("rtrace.{metric}"), pid);
            assert_eq!(fetched, Some(expected as u64), "rtrace.{metric}");
        }
    }
    after.only().has("memory", &[("live.count", idle)]);
    let output = mill.finish();
    assert!(output.status.success(), "{output}");
    println!("the program's own counts, {blocks} blocks and {files} descriptors, are rtrace's");
}
