//! The benchmark: what rtrace costs, as ratios from interleaved runs, beside each target.
//!
//! `bench [--rounds N] [SECTION...]` runs the named sections, or all. It measures and does not
//! judge: a missed target is marked, and the exit status stays 0.

#![forbid(unsafe_code)]

mod attach;
mod check;
mod compare;
mod explorer;
mod fetch;
mod mmaps;
mod overhead;
mod plot;
mod postproc;
mod profile;
mod python;
mod record;
mod redis;
mod report;
mod rounds;
mod slices;
mod snapshot;
mod transfer;

use std::process::ExitCode;

use qa::Scratch;

/// A name to select it by, a heading, and the function that measures and prints.
type Section = (&'static str, &'static str, fn(&Bench));

const SECTIONS: &[Section] = &[
    ("levels", "The cost of counting, and of the default level", overhead::levels),
    ("allocators", "The default level on other allocators", overhead::allocators),
    ("linked", "Allocators that are linked in", overhead::linked),
    ("redis", "The processor time of redis-server for a request", redis::redis),
    ("resident", "The memory that the default level takes", overhead::resident),
    ("open", "The cost of an open and close pair", overhead::open),
    ("memcpy", "The cost of counting a copy", transfer::memcpy),
    ("start", "The cost of a new process", overhead::start),
    ("attach", "The pause of an attach, and the cost afterwards", attach::attach),
    ("fetch", "A fetch of ten metrics through pmcd", fetch::fetch),
    ("stuck", "The slowest fetch beside a hung process and a huge one", fetch::stuck),
    ("snapshot", "A snapshot of 4,000 sites, beside one of a single site", snapshot::snapshot),
    ("record", "The cost of a full trace, beside heaptrack", record::record),
    ("recorder", "The recorder's processor time for an event", record::per_event),
    ("python", "Python frames and small objects, beside memray", python::beside_memray),
    ("massif", "The cost of a full trace, beside Valgrind's Massif", record::massif),
    ("analysis", "A report on the python trace, beside heaptrack's", report::beside_heaptrack),
    ("report", "Writing and reading a trace", report::synthetic),
    ("check", "The leak gate, beside Memcheck", check::check),
    ("plot", "Pictures of 30 million events", plot::charts),
    ("explorer", "The HTML page of real traces, in Chromium", explorer::pages),
    ("profile", "The cost of sampling the processor", profile::sampling),
    ("mmaps", "Following mapping calls, beside strace", mmaps::mmaps),
    ("postproc", "sp-rtrace-postproc -lc on a million events", postproc::leaks),
];

/// What a section works with.
struct Bench {
    scratch: Scratch,
    /// From `--rounds`: replaces each workload's own number of rounds.
    rounds: Option<usize>,
}

fn main() -> ExitCode {
    let mut rounds = None;
    let mut chosen = Vec::new();
    let mut words = std::env::args().skip(1);
    while let Some(word) = words.next() {
        if word == "--rounds" {
            rounds = words.next().and_then(|number| number.parse().ok()).filter(|&n| n > 0);
            if rounds.is_none() {
                return usage("--rounds takes a number above 0");
            }
        } else if let Some(section) = SECTIONS.iter().find(|section| section.0 == word) {
            chosen.push(section);
        } else {
            return usage(&format!("there is no section {word:?}"));
        }
    }
    if chosen.is_empty() {
        chosen.extend(SECTIONS);
    }

    println!("{}", machine());
    for (name, heading, measure) in chosen {
        println!("\n{heading} ({name})");
        measure(&Bench { scratch: Scratch::new(), rounds });
    }
    ExitCode::SUCCESS
}

fn usage(fault: &str) -> ExitCode {
    eprintln!("bench: {fault}\nusage: bench [--rounds N] [SECTION...]");
    for (name, heading, _) in SECTIONS {
        eprintln!("  {name:10} {heading}");
    }
    ExitCode::from(2)
}

/// The hardware and how busy it is, without which the figures mean little.
fn machine() -> String {
    let read = |path| std::fs::read_to_string(path).unwrap_or_default();
    let (cpus, load) = (read("/proc/cpuinfo"), read("/proc/loadavg"));
    let model = cpus.lines().find_map(|line| line.strip_prefix("model name\t: "));
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    let load = load.split(' ').next().unwrap_or_default();
    format!("{}, {cores} cores, load {load}", model.unwrap_or("unknown processor"))
}
