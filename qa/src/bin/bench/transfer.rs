//! What the memtransfer module adds to a copy.

use crate::Bench;
use crate::compare::{Target, Way, Workload};

/// The `memcpy` section.
pub fn memcpy(bench: &Bench) {
    const COPIES: u32 = 10_000_000;
    let scratch = &bench.scratch;
    let cmd = scratch.program("modules/copies.c", &["-U_FORTIFY_SOURCE"]).arg(COPIES.to_string());
    // A module that did not load would look fast.
    let report = scratch.report(&["stat", "-e", "memtransfer"], Some(&cmd));
    report.complete().only().has("memtransfer", &[("alloc.count", COPIES.into())]);

    let way = |name, modules, level, target| Way {
        is_counted: false,
        name,
        launcher: scratch.rtrace(&["run", "-e", modules, "--level", level, "--"]),
        target,
    };
    let ways = [
        way("no module", "default", "count", None),
        way("count", "memtransfer", "count", Some(Target::Added(3e-9))),
        way("sample", "memtransfer", "sample", None),
    ];
    bench.columns();
    let name = "memcpy, 32 bytes".into();
    bench.compare(&[Workload { name, cmd, rounds: 31, operations: Some(COPIES) }], &ways);
}
