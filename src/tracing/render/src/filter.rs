//! The words for a filter, and for what it does to the meaning of a figure.

use std::fmt::Display;
use std::ops::RangeInclusive;

use analysis::Filter;
use text::{count, escape, seconds};
use trace::Verdict;

/// What is live at the end of what was read.
pub fn unreleased(filter: &Filter) -> &'static str {
    if filter.until.is_some() { "still held" } else { "never released" }
}

/// The same at the start of a sentence.
pub(crate) fn capital(words: &str) -> String {
    let mut letters = words.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

fn listed(start: &str, items: impl IntoIterator<Item = impl Display>) -> Option<String> {
    let items: Vec<_> = items.into_iter().map(|it| escape(it.to_string().as_bytes())).collect();
    (!items.is_empty()).then(|| format!("{start} {}", items.join(" or ")))
}

fn between(start: &str, range: &RangeInclusive<u64>, write: fn(u64) -> String) -> String {
    match (*range.start(), *range.end()) {
        (from, u64::MAX) => format!("{start} from {} on", write(from)),
        (from, to) if from == to => format!("{start} {}", write(from)),
        (from, to) => format!("{start} from {} to {}", write(from), write(to)),
    }
}

/// A sentence that names all that a filter selects by, unless it selects everything.
pub fn describe(filter: &Filter) -> Option<String> {
    let Filter { resources, pids, threads, contexts, functions, verdicts, size, time, until } =
        filter;
    let verdicts = verdicts.iter().map(|verdict| match verdict {
        Verdict::Direct => "lost directly",
        Verdict::Indirect => "lost through other blocks",
        Verdict::Reachable => "still reachable",
    });
    let parts = [
        listed("resource", resources),
        listed("process", pids),
        listed("thread", threads),
        listed("context", contexts),
        listed("under a function with", functions.iter().map(|it| format!("'{it}'"))),
        listed("blocks that are", verdicts),
        size.as_ref().map(|range| between("size", range, |bytes| count(bytes) + " B")),
        time.as_ref().map(|range| between("acquired", range, seconds)),
        until.map(|time| format!("until {}, with no later release counted", seconds(time))),
    ];
    let parts: Vec<_> = parts.into_iter().flatten().collect();
    (!parts.is_empty()).then(|| format!("Filtered: {}", parts.join("; ")))
}
