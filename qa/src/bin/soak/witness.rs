//! Proof that a test suite really ran under the agent and its modules, and that they kept up.

use std::path::Path;

use qa::{Output, Report};
use resource::Resource;
use trace::{Ending, Event, Sink, Trace};

/// The programs that only start a unit.
const LAUNCHERS: [&str; 2] = ["sh", "env"];
const UNSEEN: &str = "no copy was seen";

/// How many process images `rtrace stat` saw, or what is wrong with its counts.
pub fn counted_images(json: &Path, output: &Output) -> Result<usize, String> {
    if !json.metadata().is_ok_and(|file| file.len() > 0) {
        return Err("no counts".into());
    }
    let report = Report::read(json, output.clone());
    let images = report.processes();
    let mut gaps = images.iter().flat_map(|image| image.gaps());
    if let Some(gap) = gaps.find(|gap| ["negative", "missed-events"].contains(gap)) {
        return Err(gap.into());
    }
    let mut tests = images.iter().filter(|image| !LAUNCHERS.contains(&image.name()));
    let is_seen = tests.any(|image| image.get("memtransfer.alloc.count") > Some(0));
    is_seen.then_some(images.len()).ok_or(UNSEEN.into())
}

/// Likewise for a trace, all of which is read.
pub fn traced_images(path: &Path) -> Result<usize, String> {
    /// Whether each image made a copy.
    struct Copies(Vec<bool>);
    impl Sink for Copies {
        fn event(&mut self, event: &Event) {
            self.0[event.image.index()] |= event.resource == Resource::TRANSFER;
        }
    }
    let trace = Trace::open(path).map_err(|error| error.to_string())?;
    let images = trace.catalog().images();
    let mut copies = Copies(vec![false; images.len()]);
    trace.read(&mut copies, &mut |_| {}).map_err(|error| error.to_string())?;
    if trace.ending() != Ending::Complete {
        return Err(format!("{:?}", trace.ending()));
    }
    if images.iter().any(|image| image.lost > 0) {
        return Err("events were lost".into());
    }
    let is_test = |name: &[u8]| LAUNCHERS.iter().all(|launcher| launcher.as_bytes() != name);
    let is_seen = images.iter().zip(copies.0).any(|(it, copied)| copied && is_test(&it.start.name));
    is_seen.then_some(images.len()).ok_or(UNSEEN.into())
}
