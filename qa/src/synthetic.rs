//! Traces that need no recorder, with known totals.

use std::fs::File;
use std::path::Path;

use resource::{Function, Resource};
use trace::{End, Event, Frame, Header, Kind, Note, Run, Scan, StackId, Start, Verdict, Writer};

/// How many blocks are live at the end of [`churn`].
pub const LIVE: u64 = 1024;

/// Writes [`LIVE`] acquisitions, and then `pairs` times replaces a random block with one of a random
/// size, from 256 stacks. Addresses are reused as an allocator would. Returns the file's length.
pub fn churn(path: &Path, pairs: u64) -> u64 {
    let mut writer = Writer::new(File::create(path).unwrap(), Header::now()).unwrap();
    let image = writer.start(0, Start { pid: 1, name: b"churn".into(), ..Start::default() });
    let stacks: [_; 256] = std::array::from_fn(|path| {
        (0..20).fold(StackId::NONE, |callers, depth| {
            let frame = writer.frame(Frame::native(None, 2 * depth + (path as u64 >> depth & 1)));
            writer.stack(callers, frame)
        })
    });

    let (malloc, free) = (Function::named("malloc"), Function::named("free"));
    let mut blocks = [(0, 0); LIVE as usize];
    let mut released: [Vec<u64>; 17] = Default::default();
    let (mut random, mut top, mut stack) = (0x2545_f491_4f6c_dd1d_u64, 0x5555_0000_0000, stacks[0]);
    for step in 0..LIVE + pairs {
        random ^= random << 13;
        random ^= random >> 7;
        random ^= random << 17;
        if step % 8 == 0 {
            stack = stacks[(random >> 16) as usize % stacks.len()];
        }
        let event = |function, kind, (id, size)| Event {
            time: step * 80,
            function,
            ..Event::new(image, Resource::MEMORY, kind, id, size)
        };
        let block = &mut blocks[(if step < LIVE { step } else { random % LIVE }) as usize];
        if step >= LIVE {
            writer.event(&event(free, Kind::Release, *block));
            released[block.1 as usize / 16].push(block.0);
        }
        let requested = 16 + (random >> 32) % 240;
        let size = (requested + 8).next_multiple_of(16) - 8;
        let id = released[size as usize / 16].pop().unwrap_or_else(|| {
            top += size + 8;
            top
        });
        *block = (id, size);
        writer.event(&Event { stack, ..event(malloc, Kind::Acquire { requested }, *block) });
    }
    writer.note(image, (LIVE + pairs) * 80, &Note::End(End::Exit(0)));
    writer.finish().unwrap().1
}

/// Writes a process that keeps 40 blocks at even steps, and then has a scan of five times as long.
pub fn slowly_scanned(path: &Path) {
    const STEP: u64 = 5_000_000;
    let mut writer = Writer::new(File::create(path).unwrap(), Header::now()).unwrap();
    let image = writer.start(0, Start { pid: 1, name: b"steady".into(), ..Start::default() });
    let frame = writer.frame(Frame::native(None, 0x1000));
    let (stack, function) = (writer.stack(StackId::NONE, frame), Function::named("malloc"));
    for step in 0..40 {
        let kind = Kind::Acquire { requested: 24 };
        let event = Event::new(image, Resource::MEMORY, kind, 0x2000 + 32 * step, 24);
        writer.event(&Event { time: step * STEP, function, stack, ..event });
    }
    let scan = Scan { obstacle: None, nanoseconds: 200 * STEP };
    let all = Run { first: 0, length: 40, verdict: Verdict::Reachable };
    writer.scan(image, 240 * STEP, scan, &[all]);
    writer.note(image, 240 * STEP, &Note::End(End::Exit(0)));
    writer.finish().unwrap();
}
