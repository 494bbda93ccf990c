//! The trace that files which excuse a leak are held against.

use resource::{Modules, Resource};
use trace::*;

/// A scanned trace in which one block is lost.
pub fn trace([function, file, path]: [Vec<u8>; 3]) -> Trace {
    let mut writer = Writer::new(Vec::new(), Header { started: 0, time_step: 1 }).unwrap();
    let image = writer.start(0, Start { modules: Modules::DEFAULT, ..Start::default() });
    let library = Some(writer.library(&Library { path, build_id: Vec::new() }));
    let frame = writer.frame(Frame::native(library, 1));
    writer.name(frame, vec![Location { function, file, line: 1 }]);
    let stack = writer.stack(StackId::NONE, frame);
    let event = Event::new(image, Resource::MEMORY, Kind::Acquire { requested: 8 }, 16, 8);
    writer.event(&Event { stack, ..event });
    let lost = Run { first: 0, length: 1, verdict: Verdict::Direct };
    writer.scan(image, 0, Scan { obstacle: None, nanoseconds: 1 }, &[lost]);
    writer.note(image, 0, &Note::End(End::Exit(0)));
    Trace::from_stream(&writer.finish().unwrap().0[..]).unwrap()
}
