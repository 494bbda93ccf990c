//! Suppression files, and the names that they are held against.
//!
//! The input is a file, and then the function, the source file and the library of a leak.

#![no_main]

use analysis::check::{Rules, Suppression};
use fuzz::{SEPARATOR, commands, pieces};
use resource::{Modules, Resource};
use trace::*;

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    let text =
        "\u{feff}# why\r\nleak:^load_*$\nleak:libfontconfig.so\nfile.fd:src/log.c\ncustom.a:*\n";
    let wide = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let site = b"a::load<T>(int) const\xfe|src/log.c\xfe|/lib/liba.so";
    let valgrinds = "{\nname\nMemcheck:Leak\nmatch-leak-kinds: all\nfun:_Zn*\n...\nfun:_ZN1a4load*\nobj:*\nsrc:log.c:1\n}\n";
    [text.into(), wide, valgrinds.into()]
        .into_iter()
        .map(move |file: Vec<u8>| [&file, SEPARATOR, site].concat())
}

/// A scanned trace in which one block is lost.
fn leak([function, file, path]: [Vec<u8>; 3]) -> Trace {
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

fn read(bytes: &[u8]) {
    let mut pieces = pieces(bytes);
    let Ok(mut suppressions) = Suppression::parse("s", pieces.next().unwrap()) else { return };
    let trace = leak(std::array::from_fn(|_| pieces.next().unwrap_or_default().into()));
    let uncovered = |suppressions: &[Suppression]| {
        let rules = Rules { suppressions: suppressions.into(), ..Rules::default() };
        commands::check(&trace, &rules).unwrap()
    };
    // What `--print-suppressions` gives must be read back, and leave nothing uncovered.
    let printed = uncovered(&suppressions);
    suppressions.extend(Suppression::parse("printed", &printed).unwrap());
    let left = Suppression::parse("left", &uncovered(&suppressions)).unwrap();
    assert!(left.is_empty(), "{} does not cover its leak", printed.escape_ascii());
}

libfuzzer_sys::fuzz_target!(init: fuzz::sow(seeds()), |bytes: &[u8]| read(bytes));
