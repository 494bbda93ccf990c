//! The test that reads metrics through libpcp. It has a process to itself, since libpcp sets
//! variables in the environment, which the commands of other tests would inherit.

#![forbid(unsafe_code)]

use pcp::Value;
use pcp::client::Context;
use qa::{Pmcd, Scratch, wait_for};

const NAMES: [&str; 2] = ["rtrace.total.memory.alloc.count", "rtrace.program.memory.alloc.count"];
/// A hundred processes take 5,000 blocks each.
const ALL: u64 = 500_000;

#[test]
fn counters_never_go_backwards_and_reach_an_archive() {
    let scratch = Scratch::new();
    let pmcd = Pmcd::start(&scratch);
    let context = Context::host(&format!("unix:{}", pmcd.socket)).unwrap();
    let metrics = NAMES.map(|name| context.lookup(name).unwrap());
    assert!(context.lookup("rtrace.x").unwrap_err().to_string().contains("Unknown metric name"));

    scratch.write("orders", "leak 1000 24\nfree 1000\n".repeat(5));
    let script = r#"for _ in {1..50}; do "$@" <orders & "$@" <orders; wait; done >/dev/null"#;
    let puppet = scratch.traced(&scratch.program("puppet.c", &[]));
    let _load = puppet.under(scratch.shell(script).arg("bash")).spawn();
    let mut last = 0;
    wait_for("every allocation", || {
        for _ in 0..20 {
            let values = context.fetch(&metrics).unwrap().values;
            let [(_, Value::Unsigned(total))] = values[0][..] else { panic!("{values:?}") };
            assert!(values[1].iter().all(|it| it.1 == Value::Unsigned(total)), "{values:?}");
            assert!((last..=ALL).contains(&total), "{total} after {last}");
            last = total;
        }
        (last == ALL).then_some(())
    });

    scratch.write("log.conf", format!("log mandatory on 100 msec {{ {} }}\n", NAMES[1]));
    let logger = pmcd.client("pmlogger").env("PMLOGGER_LOCAL", "1");
    logger
        .env("PCP_TMP_DIR", scratch.dir())
        .args(["-c", "log.conf", "-s", "2", "archive"])
        .succeed();
    let archive = Context::archive(scratch.path("archive").to_str().unwrap()).unwrap();
    let logged = archive.lookup(NAMES[1]).unwrap();
    let sample = archive.fetch(&[logged]).unwrap();
    let [program] = &archive.instances(logged.indom).unwrap()[..] else { panic!("one program") };
    assert_eq!(program.name, "puppet");
    assert_eq!(sample.values, [[(program.id, Value::Unsigned(ALL))]]);
    assert!(sample.time.elapsed().unwrap() < qa::DEADLINE);
}
