//! What sampling at the default rate costs.

use crate::Bench;
use crate::compare::{Target, Way, Workload};

/// The `profile` section.
pub fn sampling(bench: &Bench) {
    let scratch = &bench.scratch;
    // Long enough that naming the ticks at the end does not hide what taking them costs.
    let cmd = qa::workload::sqlite(scratch, 1_500_000);
    let way = |name, frequency: &[&str], target| Way {
        is_counted: false,
        name,
        launcher: scratch.rtrace(&["profile"]).args(frequency).arg("--"),
        target,
    };
    let ways =
        [way("default", &[], Some(Target::Ratio(1.01))), way("4999 Hz", &["-F", "4999"], None)];
    bench.columns();
    bench.compare(&[Workload { name: "sqlite".into(), cmd, rounds: 7, operations: None }], &ways);
}
