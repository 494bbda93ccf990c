//! Putting a snapshot into a file.

use std::collections::HashSet;
use std::io::{self, Write};

use indexmap::IndexSet;
use ledger::layout::Origin;
use ledgers::CustomResource;
use resource::{Amount, Function, Level, Rule};
use symbolizer::Stack;
use symbols::{FrameKind, Location};
use trace::{Custom, Frame, FrameId, Moment, Note, SiteTotals, StackId, Start, Writer};

use crate::Snapshot;
use crate::take::Process;

/// Stands for the stack of a site that has none.
const OVERFLOW: Frame = Frame::native(None, 1);

struct Output<W> {
    writer: Writer<W>,
    named: HashSet<FrameId>,
    /// The names of the frames that are in no library.
    unplaced: IndexSet<Vec<Location>>,
}

impl<W: Write> Output<W> {
    /// A frame whose file was not found is left for the reader, who may have one with that build id.
    fn frame(&mut self, frame: Frame, locations: &[Location]) -> FrameId {
        let id = self.writer.frame(frame);
        if !locations.is_empty() && self.named.insert(id) {
            self.writer.name(id, locations.into());
        }
        id
    }

    fn stack(&mut self, stack: Option<&Stack>) -> StackId {
        let Some(stack) = stack else {
            let name = Location { function: listing::OVERFLOW.into(), ..Location::default() };
            let frame = self.frame(OVERFLOW, &[name]);
            return self.writer.stack(StackId::NONE, frame);
        };
        let root = if stack.truncated { StackId::TRUNCATED } else { StackId::NONE };
        stack.frames.iter().rfold(root, |callers, frame| {
            let (kind, locations) = (frame.kind, frame.locations());
            let place = match (kind, &frame.loaded) {
                (FrameKind::Native, Some(loaded)) => {
                    Frame::native(Some(self.writer.library(&loaded.library)), frame.address)
                }
                // A snapshot has no run-time address.
                _ => Frame {
                    kind,
                    library: None,
                    address: self.unplaced.insert_full(locations.into()).0 as u64,
                },
            };
            let frame = self.frame(place, locations);
            self.writer.stack(callers, frame)
        })
    }

    fn process(&mut self, process: &Process) {
        let counts = &process.counts;
        let start = Start {
            pid: process.pid,
            ppid: process.ppid,
            name: process.image.command.clone(),
            command: process.command.clone(),
            origin: match process.image.origin {
                Origin::Exec => trace::Origin::Exec,
                Origin::Fork => trace::Origin::Fork(None),
                Origin::Attach => trace::Origin::Attach,
            },
            modules: counts.modules,
            inherited: Vec::new(),
            resources: Some(counts.resources),
            is_attached: counts.is_attached,
        };
        let moment = Moment {
            age: process.age.map_or(0, |age| age.as_nanos() as u64),
            sample_bytes: if counts.level == Level::Count { 0 } else { counts.sample_bytes },
            overflows: counts.site_overflows,
            death: process.death,
            totals: counts.rows().map(|row| (row.resource, *row.counts)).collect(),
        };
        let mut notes = vec![Note::Moment(moment), Note::Gaps(counts.gaps)];
        for CustomResource { resource, name, description, shape, .. } in counts.customs.clone() {
            let (name, description) = (name.into(), description.into());
            notes.push(Note::Resource(Custom { resource, name, description, shape }));
        }
        notes.extend(process.functions.iter().map(|(id, name)| Note::Function(*id, name.clone())));
        for (site, description) in &process.sites {
            notes.push(Note::Site(SiteTotals {
                resource: site.resource,
                function: if site.is_overflow() { Function::UNKNOWN } else { site.function },
                stack: self.stack(description.stack.as_ref()),
                live: if description.shape.rule == Rule::Flow { Amount::ZERO } else { site.live },
                alloc: site.alloc,
                example: description.example_arguments(),
            }));
        }
        let image = self.writer.start(0, start);
        notes.iter().for_each(|note| self.writer.note(image, 0, note));
    }
}

impl Snapshot {
    /// Writes the file, and gives its length.
    pub fn write(&self, out: impl Write) -> io::Result<u64> {
        let mut output = Output {
            writer: Writer::new(out, self.header)?,
            named: HashSet::new(),
            unplaced: IndexSet::new(),
        };
        self.processes.iter().for_each(|process| output.process(process));
        output.writer.finish().map(|(_, length)| length)
    }
}
