//! Python frames and small objects on a Flask application, beside memray.

use qa::python::{from_conda, script};

use crate::Bench;
use crate::compare::{Target, Way, Workload, verdict};
use crate::rounds::interleave;

const REQUESTS: &str = "4000";
const ROUNDS: usize = 21;
/// The most time that a full trace may add, of what memray adds.
const SHARE: f64 = 1.0 / 3.0;

/// The `python` section.
pub fn beside_memray(bench: &Bench) {
    let scratch = &bench.scratch;
    let Some(python) = from_conda(scratch, "3.11", &["flask", "memray"]) else {
        return println!("skipped: micromamba is missing");
    };
    let cmd = script(scratch, &python, "shop.py").arg(REQUESTS);
    let way = |name, flags: &[&str], most| {
        let launcher = scratch.rtrace(&["run"]).args(flags).arg("--");
        Way { target: Some(Target::Ratio(most)), is_counted: true, ..Way::new(name, launcher) }
    };
    let ways = [way("frames", &[], 1.05), way("objects", &["-e", "default,python"], 1.3)];
    bench.columns();
    bench.compare(
        &[Workload { name: "flask".into(), cmd: cmd.clone(), rounds: ROUNDS, operations: None }],
        &ways,
    );

    let ours = scratch.recorded(&["-q"], &cmd);
    let theirs = scratch.command(&python).args(["-B", "-m", "memray", "run", "-qf", "-o", "m"]);
    let theirs = theirs.arg(qa::source("qa/programs/python/shop.py")).arg(REQUESTS);
    let theirs = theirs.env("PYTHONHASHSEED", "0");
    let times = interleave(&[cmd, ours, theirs], bench.rounds.unwrap_or(ROUNDS));
    let [ours, theirs] = [1, 2].map(|at| times[at].min / times[0].min);
    let report = scratch.rtrace(&["report", "t", "--by", "count", "-n", "99"]).succeed().stdout;
    assert!(report.contains("render shop.py"), "the trace has no Python line:\n{report}");
    let share = (ours - 1.0) / (theirs - 1.0);
    let target = verdict(&format!("{SHARE:.3}"), share <= SHARE);
    println!(
        "A full trace: rtrace {ours:.2}x, memray {theirs:.2}x, share of the added time {share:.3}  {target}"
    );
}
