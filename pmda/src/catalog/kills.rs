//! The metrics of the kills that deserve an alert.

use pcp::Units;

use super::{Entry, Measure, NUMBER, Scope, Source, TEXT, real, whole};

/// What a metric tells of a kill.
#[derive(Clone, Copy)]
pub enum Aspect {
    Age,
    OutOfMemory,
    Leaking,
    Heap,
    Summary,
    Alert,
}

/// An item's number, name, measure, aspect and two help texts.
#[rustfmt::skip]
const ROWS: [(u32, &str, Measure, Aspect, &str, &str); 6] = [
    (0, "age", real(Units::SECONDS), Aspect::Age,
        "time since each kill",
        "Since the PMDA noticed it, which is at once unless the PMDA was not running."),
    (1, "out_of_memory", NUMBER, Aspect::OutOfMemory,
        "1 for a kill by the kernel for lack of memory, or else 0",
        "On the host or in a cgroup, by the kernel's log. A PMDA that may not read that goes by a \
         rise of oom_kill in /proc/vmstat in the five seconds before."),
    (2, "leaking", NUMBER, Aspect::Leaking,
        "1 for a kill while a verdict held on the program, or else 0",
        "Any end with no exit counts, such as by SIGTERM."),
    (3, "heap.bytes", whole(Units::BYTES), Aspect::Heap,
        "live heap of each killed process at its end",
        "From its ledger, so it is right however fast the heap grew."),
    (16, "summary", TEXT, Aspect::Summary,
        "each kill in one line",
        "It ends with the command that shows what the process held. A traced program chooses part \
         of it, so keep it from a shell."),
    (17, "alert", TEXT, Aspect::Alert,
        "each kill in one line, for pmie",
        "rtrace.kill.summary with no character that a shell reads, since pmie does not quote."),
];

pub fn all() -> Vec<Entry> {
    let entry =
        |(item, name, measure, aspect, brief, full): (u32, &str, Measure, Aspect, &str, &str)| {
            let (name, brief, full) = (name.into(), brief.into(), full.into());
            Entry {
                scope: Scope::Kill,
                group: 0,
                item,
                name,
                measure,
                source: Source::Kill(aspect),
                brief,
                full,
            }
        };
    ROWS.map(entry).into()
}
