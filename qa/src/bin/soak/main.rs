//! The soak test: other people's test suites with and without the agent, and loads too long for
//! `make test`.
//!
//! `soak [SECTION...]` runs the named sections, or all, and prints what it measured. A section
//! fails by a panic; the others still run, and the exit status is 1.

#![forbid(unsafe_code)]

mod attach;
mod cpython;
mod gate;
mod glib;
mod graphs;
mod oldest_rust;
mod pmda;
mod processes;
mod servers;
mod suite;
mod switching;
mod tables;
mod threads;
mod verdicts;
mod witness;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::ExitCode;
use std::time::Instant;

use pmda::Pmda;
use qa::Scratch;

/// What a section needs.
enum Work {
    Alone(fn()),
    /// These all share one PMDA.
    Watched(fn(&Pmda)),
}

/// A name to select it by, a heading, and the work.
const SECTIONS: &[(&str, &str, Work)] = &[
    ("rust", "A build with the oldest Rust", Work::Alone(oldest_rust::build)),
    ("cpython", "CPython's regression tests", Work::Alone(cpython::compare)),
    (
        "frames",
        "CPython's tests of frames, with a sample every 256 bytes",
        Work::Alone(cpython::compare_frames),
    ),
    ("pythons", "Python's stacks on every version", Work::Alone(cpython::versions)),
    ("glib", "GLib's installed tests", Work::Alone(glib::compare)),
    ("gate", "The leak gate on three real test suites", Work::Alone(gate::on_suites)),
    ("graphs", "The leak gate on 1,000 generated programs", Work::Alone(graphs::compare)),
    ("attach", "Attaches to programs at work", Work::Alone(attach::to_each)),
    ("kills", "rtrace killed at 200 points of an attach", Work::Alone(attach::killed)),
    ("unread", "100,000 short processes and no reader", Work::Alone(processes::unread)),
    (
        "tables",
        "A million stacks and ten thousand plug-ins",
        Work::Alone(tables::after_a_long_life),
    ),
    (
        "verdicts",
        "Real servers, healthy and with a planted leak",
        Work::Alone(verdicts::on_servers),
    ),
    ("read", "100,000 short processes and a PMDA", Work::Watched(processes::read)),
    ("threads", "2,000 threads", Work::Watched(threads::at_each_level)),
    ("switch", "Tracing switched on and off 1,000 times", Work::Watched(switching::windows)),
];

fn main() -> ExitCode {
    let names: Vec<String> = std::env::args().skip(1).collect();
    if let Some(name) = names.iter().find(|name| SECTIONS.iter().all(|known| known.0 != *name)) {
        eprintln!("soak: there is no section {name:?}\nusage: soak [SECTION...]");
        SECTIONS.iter().for_each(|(name, heading, _)| eprintln!("  {name:8} {heading}"));
        return ExitCode::from(2);
    }

    let (scratch, mut pmda, mut failed) = (Scratch::new(), None, Vec::new());
    let mut attempt = |name: &'static str, heading: &str, work: &mut dyn FnMut()| {
        println!("{heading} ({name})");
        let start = Instant::now();
        let passed = catch_unwind(AssertUnwindSafe(work)).is_ok();
        println!(
            "{} in {} s\n",
            if passed { "passed" } else { "FAILED" },
            start.elapsed().as_secs()
        );
        failed.extend((!passed).then_some(name));
    };
    for (name, heading, work) in SECTIONS {
        if names.is_empty() || names.iter().any(|chosen| chosen == name) {
            attempt(name, heading, &mut || match work {
                Work::Alone(run) => run(),
                Work::Watched(run) => run(pmda.get_or_insert_with(|| Pmda::start(&scratch))),
            });
        }
    }
    if let Some(pmda) = pmda {
        attempt("pmda", "The PMDA through it all", &mut || pmda.conclude());
    }

    if failed.is_empty() {
        return ExitCode::SUCCESS;
    }
    eprintln!("soak: failed: {}", failed.join(" "));
    ExitCode::FAILURE
}
