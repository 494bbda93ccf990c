//! The size and speed of the explorer on real traces, in Chromium.

use qa::{browser, workload};
use serde_json::Value;

use crate::Bench;
use crate::compare::verdict;

pub fn pages(bench: &Bench) {
    let scratch = &bench.scratch;
    let programs =
        [("python", workload::python(scratch, 20)), ("cc1plus", workload::cc1plus(scratch))];
    for (name, program) in programs {
        scratch.recorded(&["--scan", "-q"], &program).succeed();
        scratch.rtrace(&["report", "t", "--html", "p.html", "--source"]).succeed();
        let events = scratch.report(&["report", "t"], None).json["events"].as_f64().unwrap() / 1e6;
        let megabytes = scratch.path("p.html").metadata().unwrap().len() as f64 / 1e6;
        let timing = browser::script(scratch, "timing.js", "chromium").arg("p.html");
        let round = |_| serde_json::from_str(&timing.succeed().stdout).unwrap();
        let rounds: Vec<Value> = (0..bench.rounds.unwrap_or(3)).map(round).collect();
        let [open, click] = ["open", "click"]
            .map(|key| rounds.iter().map(|it| it[key].as_f64().unwrap()).fold(f64::MAX, f64::min));
        println!(
            "{name:8} {events:4.1} million events  {megabytes:5.2} MB  {}  opens in {open:.2} s  {}  slowest click {:.0} ms  {}",
            verdict("10", megabytes < 10.0),
            verdict("2", open < 2.0),
            click * 1e3,
            verdict("200", click < 0.2),
        );
    }
}
