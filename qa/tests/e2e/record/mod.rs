//! `rtrace record`, and what its tests share.

pub mod attach;
mod faults;
mod hazards;
mod known;
mod mappings;
mod namespaces;
mod totals;

use std::collections::HashSet;

pub use attach::attach;
use qa::{Cmd, Report, Scratch};
use resource::Resource;
use serde_json::Value;
use trace::{Event, ImageId, Kind, Note, Sink, Trace};

fn report(scratch: &Scratch, flags: &[&str]) -> Report {
    scratch.report(&[&["report", "t"], flags].concat(), None)
}

/// Records a command that must succeed, and reports on a trace that must be complete.
#[track_caller]
fn record(scratch: &Scratch, flags: &[&str], cmd: &Cmd) -> Report {
    scratch.recorded(flags, cmd).succeed();
    let report = report(scratch, &[]);
    report.complete();
    report
}

/// The one site of the heap blocks of this size.
#[track_caller]
fn site(scratch: &Scratch, size: u32) -> Value {
    let report = report(scratch, &["-r", "memory", "-s", &size.to_string()]);
    let [site] = &report.json["sites"].as_array().unwrap()[..] else { panic!("{report}") };
    site.clone()
}

/// The functions of a site's stack, innermost first.
fn functions(site: &Value) -> Vec<&str> {
    let calls = site["stack"].as_array().unwrap().iter();
    calls.map(|call| call["function"].as_str().unwrap_or("?")).collect()
}

fn program(scratch: &Scratch, name: &str, way: &str) -> Cmd {
    scratch.program(&format!("record/{name}"), &[]).arg(way)
}

/// Shows every event of the trace `t` to `see`, and gives the notes.
fn replay(scratch: &Scratch, see: impl FnMut(&Trace, &Event)) -> Vec<Note> {
    struct Replay<'a, F>(&'a Trace, F, Vec<Note>);
    impl<F: FnMut(&Trace, &Event)> Sink for Replay<'_, F> {
        fn event(&mut self, event: &Event) {
            self.1(self.0, event);
        }
        fn note(&mut self, _: ImageId, _: u64, note: &Note) {
            self.2.push(note.clone());
        }
    }
    let trace = Trace::open(&scratch.path("t")).unwrap();
    let mut replay = Replay(&trace, see, Vec::new());
    trace.read(&mut replay, &mut |_| {}).unwrap();
    replay.2
}

/// Asserts that no live block is acquired again, and no other block released.
#[track_caller]
fn assert_in_order(scratch: &Scratch) {
    let (mut live, mut events) = (HashSet::new(), 0);
    replay(scratch, |_, event| {
        let is_possible = match event.kind {
            _ if event.resource != Resource::MEMORY => return,
            Kind::Acquire { .. } => live.insert((event.image, event.id)),
            Kind::Release => live.remove(&(event.image, event.id)),
            _ => true,
        };
        events += 1;
        assert!(is_possible, "event {events} is out of order: {event:?}");
    });
    assert!(events > 0);
}
