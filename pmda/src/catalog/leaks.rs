//! The metrics of verdicts, and of the trends behind them.

use pcp::Units;
use resource::Rule;

use super::counts::families;
use super::facts::BESIDE_RESOURCES;
use super::{Entry, Measure, NUMBER, Scope, Source, TEXT, real, whole};

/// What a metric tells of a verdict.
#[derive(Clone, Copy)]
pub enum Aspect {
    GrowthCount,
    GrowthBytes,
    LiveCount,
    LiveBytes,
    Duration,
    TimeLeft,
    Secondary,
    Limit,
    Line,
    Stack,
    Example,
    Summary,
    Alert,
}

/// An item's number, name, measure, aspect and two help texts.
#[rustfmt::skip]
const ROWS: [(u32, &str, Measure, Aspect, &str, &str); 13] = [
    (0, "growth.count", real(Units::COUNT_A_SECOND), Aspect::GrowthCount,
        "objects that each leak gains per second",
        "From the exact totals if the leak is all of their rise, and else from its line's sites."),
    (1, "growth.bytes", real(Units::BYTES_A_SECOND), Aspect::GrowthBytes,
        "bytes that each leak gains per second",
        "As rtrace.leak.growth.count. It is 0 for a resource that has no size."),
    (2, "live.count", whole(Units::COUNT), Aspect::LiveCount,
        "objects that the line of each leak holds",
        "In all running processes of its program; for the heap, an estimate. While the verdict \
         has no line, it is all that the program holds of the resource."),
    (3, "live.bytes", whole(Units::BYTES), Aspect::LiveBytes,
        "bytes that the line of each leak holds",
        "As rtrace.leak.live.count. It is 0 for a resource that has no size."),
    (4, "duration", real(Units::SECONDS), Aspect::Duration,
        "time for which each verdict has held",
        "A cache that is still filling has a verdict too, so an alert should wait for this."),
    (5, "time_left", real(Units::SECONDS), Aspect::TimeLeft,
        "time until each leak meets the nearest limit",
        "At the present growth of its resource in its program. It is infinite if no limit applies."),
    (6, "secondary", NUMBER, Aspect::Secondary,
        "1 for a verdict that is a by-product of another, or else 0",
        "A leaked fopen leaks a descriptor, a stream and a heap block. The verdict on the \
         descriptor has 0, so an alert that skips the others comes once."),
    (16, "limit", TEXT, Aspect::Limit,
        "limit that each leak will meet first",
        "The one of rtrace.leak.time_left, in words. Empty if none applies."),
    (17, "line", TEXT, Aspect::Line,
        "line of each leak",
        "As in its instance's name, and empty while it has none. An archive keeps the name that an \
         instance had at first, so read the line from here."),
    (18, "stack", TEXT, Aspect::Stack,
        "stack of each leak",
        "Of its line's stacks the one that has gained most, innermost call first and separated by \
         \" <- \". Empty while it has no line."),
    (19, "example", TEXT, Aspect::Example,
        "example of each leak",
        "The kind and the path, name or peer of one thing that its line holds, if that has any."),
    (20, "summary", TEXT, Aspect::Summary,
        "each verdict in one line",
        "Its program, resource, rate, line and time left. A traced program chooses part of it, so \
         keep it from a shell."),
    (21, "alert", TEXT, Aspect::Alert,
        "each verdict in one line, for pmie",
        "rtrace.leak.summary with no character that a shell reads, since pmie does not quote."),
];

pub fn all() -> Vec<Entry> {
    let verdicts = ROWS.into_iter().map(|(item, name, measure, aspect, brief, full)| Entry {
        scope: Scope::Leak,
        group: 0,
        item,
        name: name.into(),
        measure,
        source: Source::Leak(aspect),
        brief: brief.into(),
        full: full.into(),
    });
    let watched = Entry {
        scope: Scope::Program,
        group: BESIDE_RESOURCES,
        item: 3,
        name: "watched.time".into(),
        measure: real(Units::SECONDS),
        source: Source::Watched,
        brief: "time for which the verdicts have watched each program".into(),
        full: "It goes on across a restart of the PMDA, and is 0 once the program has no process. \
               The longer it is, the slower the leaks that would have shown."
            .into(),
    };
    verdicts.chain([watched]).chain(trends()).collect()
}

fn trends() -> Vec<Entry> {
    let mut entries = Vec::new();
    for family in families().into_iter().filter(|family| family.shape.rule != Rule::Flow) {
        for (scope, who, full) in [
            (
                Scope::Process,
                "process",
                "Its part of its program's growth, by what it gained lately.",
            ),
            (Scope::Program, "program", "From the exact totals of its processes."),
        ] {
            let figures =
                [(32, "count", Units::COUNT_A_SECOND), (33, "bytes", Units::BYTES_A_SECOND)];
            for (item, figure, units) in
                figures.into_iter().take(1 + usize::from(family.shape.sized))
            {
                let in_bytes = figure == "bytes";
                let of = if in_bytes { "bytes of " } else { "" };
                entries.push(Entry {
                    scope,
                    group: family.number(),
                    item,
                    name: format!("{}.growth.{figure}", family.name),
                    measure: real(units),
                    source: Source::Growth { scope, resource: family.resource, in_bytes },
                    brief: format!("{of}{} that each {who} gains per second", family.unit),
                    full: format!(
                        "{full} It is 0 unless the floor of the program's total keeps rising. A \
                         suppression does not change it."
                    ),
                });
            }
        }
    }
    entries
}
