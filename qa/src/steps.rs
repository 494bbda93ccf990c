//! The test's end of the known-answer protocol that `qa/programs/steps.h` describes.

use std::collections::HashMap;

use crate::{Cmd, Process, Scratch};

/// The figures that only ever grow.
const COUNTERS: [&str; 5] =
    ["alloc.count", "alloc.bytes", "free.count", "free.bytes", "fail.count"];

/// Runs `traced`, a command that becomes a traced program which uses `steps.h`, and checks each
/// of its steps against `rtrace stat -p` for the named `resources`. `also` sees the process at
/// every step, while it stands still. Returns the names of the steps.
#[track_caller]
pub fn follow(
    scratch: &Scratch,
    traced: &Cmd,
    resources: &[&str],
    mut also: impl FnMut(&str, Process),
) -> Vec<String> {
    let mut program = traced.spawn();
    program.expect_line("begin:");
    let mut before = scratch.stat_pid(program.pid());
    let (mut names, mut faults) = (Vec::new(), Vec::new());
    loop {
        program.send_line("");
        let line = program.read_line();
        if line == "end" {
            break;
        }
        let (name, changes) = line.rsplit_once(": ").expect("a step");
        let after = scratch.stat_pid(program.pid());
        for fault in differences(before.only(), after.only(), resources, changes) {
            faults.push(format!("{name}: {fault}"));
        }
        also(name, after.only());
        names.push(name.to_owned());
        before = after;
    }
    let output = program.finish();
    assert!(output.status.success(), "`{traced}` failed: {output}");
    assert!(faults.is_empty(), "`{traced}` is miscounted:\n{}", faults.join("\n"));
    assert!(!names.is_empty(), "`{traced}` took no step");
    names
}

/// How the change from `before` to `after` differs from the `changes` that a step announced.
fn differences(before: Process, after: Process, resources: &[&str], changes: &str) -> Vec<String> {
    let mut expected = HashMap::new();
    for resource in resources {
        // Every resource has this figure, so a misspelt or uncounted one stops here.
        after.metric(&format!("{resource}.alloc.count"));
        let counters = COUNTERS.iter().map(|leaf| format!("{resource}.{leaf}"));
        expected.extend(counters.filter(|name| after.get(name).is_some()).map(|name| (name, "0")));
    }
    for change in changes.split_whitespace() {
        let (name, amount) = change.split_once('=').expect("METRIC=CHANGE");
        expected.insert(name.to_owned(), amount);
    }

    let moved = |name: &str| after.metric(name) - before.metric(name);
    let mut faults: Vec<_> = (expected.iter())
        .filter(|&(name, &amount)| amount != "*" && amount != moved(name).to_string())
        .map(|(name, amount)| format!("{name} moved by {}, not {amount}", moved(name)))
        .collect();
    for resource in resources {
        for unit in ["count", "bytes"] {
            let [live, alloc, free] =
                ["live", "alloc", "free"].map(|stage| format!("{resource}.{stage}.{unit}"));
            if after.get(&live).is_some() && moved(&live) != moved(&alloc) - moved(&free) {
                faults.push(format!("{live} moved by {}, not by alloc less free", moved(&live)));
            }
        }
    }
    if !after.gaps().is_empty() {
        faults.push(format!("there are gaps: {:?}", after.gaps()));
    }
    faults.sort();
    faults
}
