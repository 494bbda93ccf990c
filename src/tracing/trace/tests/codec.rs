//! What is written comes back, and no cut or damaged file passes for a whole one.

use std::io::{self, Write};

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use resource::{Amount, Arg, Function, Gaps, Modules, Resource, Rule, Shape};
use trace::*;

const HEADER: Header = Header { started: 1_700_000_000_000_000_000, time_step: 100_000 };
const ARGS: [Arg; 3] =
    [Arg::text("path", b"/a\xff\n"), Arg::int("fd", -100), Arg::hex("flags", u64::MAX)];

#[derive(Clone, Debug, PartialEq)]
enum Item {
    Event(Event<'static>),
    Note(ImageId, u64, Note),
    Flush,
}

#[derive(Default)]
struct Items(Vec<Item>);

impl Sink for Items {
    fn event(&mut self, event: &Event) {
        let args = &ARGS[..event.args.len()];
        assert_eq!(event.args, args);
        let Event {
            image, thread, time, resource, function, context, kind, id, size, stack, ..
        } = *event;
        let event =
            Event { image, thread, time, resource, function, context, kind, id, size, stack, args };
        self.0.push(Item::Event(event));
    }

    fn note(&mut self, image: ImageId, time: u64, note: &Note) {
        if !matches!(note, Note::Start(_)) {
            self.0.push(Item::Note(image, time, note.clone()));
        }
    }
}

fn library() -> Library {
    Library { path: b"/nowhere/lib\xff.so".into(), build_id: vec![0xab, 0xcd] }
}

fn start(pid: u32, origin: Origin) -> Start {
    let inherited = vec![(Resource::FD, Amount { count: 3, bytes: 0 })];
    let (name, command) = (b"app".into(), b"app\0-v".into());
    Start {
        pid,
        ppid: 1,
        name,
        command,
        origin,
        // The fixture has the four that were the default.
        modules: Modules(0b1111),
        inherited,
        resources: None,
        is_attached: false,
    }
}

fn location(function: &str, line: u32) -> Location {
    Location { function: function.into(), file: b"db.c".into(), line }
}

/// Writes two images, stacks 2 to 4, and `items`. Returns the length and the count of items at each flush.
fn write(out: impl Write, items: &[Item]) -> io::Result<Vec<(u64, usize)>> {
    let mut writer = Writer::new(out, HEADER)?;
    let first = writer.start(0, start(42, Origin::Exec));
    writer.start(5, start(43, Origin::Fork(Some(first))));
    let library = Some(writer.library(&library()));
    let inner = writer.frame(Frame::native(library, 0x1234));
    let outer = writer.frame(Frame::native(None, u64::MAX));
    let callers = writer.stack(StackId::NONE, outer);
    writer.stack(callers, inner);
    writer.stack(StackId::TRUNCATED, inner);
    assert_eq!(writer.stack(StackId::NONE, outer), callers);
    let (mut flushes, mut written) = (Vec::new(), 0);
    for item in items {
        match item {
            Item::Event(event) => writer.event(event),
            Item::Note(image, time, note) => writer.note(*image, *time, note),
            Item::Flush => {
                writer.flush()?;
                flushes.push((writer.bytes(), written));
                continue;
            }
        }
        written += 1;
    }
    writer.name(inner, vec![location("grow", 7), location("load_row", 17)]);
    flushes.push((writer.finish()?.1, written));
    Ok(flushes)
}

fn file(items: &[Item]) -> Vec<u8> {
    let mut bytes = Vec::new();
    write(&mut bytes, items).unwrap();
    bytes
}

fn read(bytes: &[u8]) -> Result<(Trace, Vec<Item>), Error> {
    let (trace, mut items) = (Trace::from_stream(bytes)?, Items::default());
    trace.read(&mut items, &mut |_| {})?;
    Ok((trace, items.0))
}

/// `items` as a reader should give them.
fn stored(items: &[Item]) -> Vec<Item> {
    let round = |item: &Item| match *item {
        Item::Event(event) => {
            Item::Event(Event { time: event.time - event.time % 100_000, ..event })
        }
        _ => item.clone(),
    };
    items.iter().filter(|&item| *item != Item::Flush).map(round).collect()
}

fn notes() -> Vec<Note> {
    let resource = Resource::from_number(31).unwrap();
    let shape = Shape { rule: Rule::Range, sized: true };
    let ends = [End::Unknown, End::Signal(9), End::Exec, End::Detach, End::Exit(3)];
    let mut notes = vec![
        Note::Resource(Custom {
            resource,
            name: b"rows".into(),
            description: b"of a table".into(),
            shape,
        }),
        Note::Function(Function(1024), b"row_new".into()),
        Note::Context(31, b"request".into()),
        Note::Load(Load { library: LibraryId(0), start: 0x7000, end: 0x9000, bias: 0x6000 }),
        Note::Unload(0x7000),
        Note::Gaps(Gaps(5)),
        Note::Lost(12),
    ];
    notes.extend(ends.map(Note::End));
    notes
}

fn number() -> impl Strategy<Value = u64> {
    let heap = (0..12_u64).prop_map(|block| 0x5555_0000 + 32 * block);
    prop_oneof![0..40_u64, heap, any::<u64>(), any::<u64>().prop_map(|id| id << 4), Just(u64::MAX)]
}

fn item() -> impl Strategy<Value = Item> {
    let kind = prop_oneof![
        3 => number().prop_map(|requested| Kind::Acquire { requested }),
        3 => Just(Kind::Release),
        1 => prop_oneof![Just(Kind::Ref), Just(Kind::Unref), Just(Kind::Describe)],
        1 => any::<i32>().prop_map(|errno| Kind::Fail { errno }),
        1 => (number(), any::<bool>()).prop_map(|(address, splits)| Kind::Trim { address, splits }),
    ];
    let resource = (0..32_u8).prop_filter_map("unused number", Resource::from_number);
    let who = (0..2_u32, number(), number(), number());
    let event = (who, number(), resource, kind, number(), number(), 0..5_u32, 0..4_usize).prop_map(
        |((image, thread, function, context), time, resource, kind, id, size, stack, args)| {
            Item::Event(Event {
                thread: thread as u32,
                time,
                function: Function(function as u16),
                context: context as u32,
                stack: StackId(stack),
                args: &ARGS[..args],
                ..Event::new(ImageId(image), resource, kind, id, size)
            })
        },
    );
    let note = (0..2_u32, number(), prop::sample::select(notes()));
    let note = note.prop_map(|(image, time, note)| Item::Note(ImageId(image), time, note));
    prop_oneof![12 => event, 1 => note]
}

fn flushed_items() -> impl Strategy<Value = Vec<Item>> {
    prop::collection::vec(prop_oneof![6 => item(), 1 => Just(Item::Flush)], 0..24)
}

fn seeded(cases: u32) -> ProptestConfig {
    ProptestConfig {
        cases,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..Default::default()
    }
}

proptest! {
    #![proptest_config(seeded(200))]

    #[test]
    fn every_item_comes_back(items in prop::collection::vec(item(), 0..700)) {
        let (trace, found) = read(&file(&items)).unwrap();
        prop_assert_eq!(found, stored(&items));
        prop_assert_eq!(trace.ending(), Ending::Complete);
    }
}

/// Changes one part of an event, or none.
fn change(event: &mut Event, part: u8, value: u64) {
    match part {
        0 => event.image = ImageId(value as u32 % 2),
        1 => event.thread = value as u32,
        2 => event.context = value as u32,
        3 => event.resource = [Resource::MEMORY, Resource::FD][value as usize % 2],
        4 => event.time = value,
        5 => event.function = Function(value as u16),
        6 => event.size = [value, u32::MAX.into(), 1 << 32, 24][value as usize % 4],
        7 => event.args = &ARGS[..usize::from(value.is_multiple_of(4))],
        8 => event.kind = Kind::Ref,
        9..20 => (event.kind, event.stack) = (Kind::Release, StackId::NONE),
        20..30 => event.kind = Kind::Acquire { requested: event.size.wrapping_sub(value % 3) },
        30..40 => event.stack = StackId(value as u32 % 5),
        _ => event.id = value,
    }
}

proptest! {
    #![proptest_config(seeded(8))]

    /// A reader passes such events on in series, and those in batches.
    #[test]
    fn events_that_differ_little_come_back(
        changes in prop::collection::vec((0..60_u8, number()), 30_000),
    ) {
        let mut event = Event::new(ImageId(0), Resource::MEMORY, Kind::Release, 16, 24);
        let items = Vec::from_iter(changes.into_iter().map(|(part, value)| {
            change(&mut event, part, value);
            Item::Event(event)
        }));
        prop_assert!(read(&file(&items)).unwrap().1 == stored(&items));
    }

    #[test]
    fn a_file_cut_anywhere_gives_its_whole_chunks(items in flushed_items()) {
        let mut bytes = Vec::new();
        let flushes = write(&mut bytes, &items).unwrap();
        prop_assert!(matches!(read(&[]), Err(Error::Empty)));
        for length in 1..bytes.len() {
            let whole = flushes.iter().rfind(|flush| flush.0 <= length as u64).map_or(0, |flush| flush.1);
            match read(&bytes[..length]) {
                Err(Error::ShortHeader) => prop_assert!(length < 28),
                Err(error) => prop_assert!(false, "{error} at {length}"),
                Ok((trace, found)) => {
                    prop_assert_eq!(trace.ending(), Ending::CutShort);
                    prop_assert_eq!(&found[..], &stored(&items)[..whole]);
                }
            }
        }
    }

    #[test]
    fn a_flipped_bit_anywhere_is_noticed(items in flushed_items(), bit in 0..8_u8) {
        let bytes = file(&items);
        for at in 0..bytes.len() {
            let mut bytes = bytes.clone();
            bytes[at] ^= 1_u8 << bit;
            if let Ok((trace, found)) = read(&bytes) {
                prop_assert!(matches!(trace.ending(), Ending::Damaged { .. }), "at {}", at);
                prop_assert!(stored(&items).starts_with(&found));
            }
        }
    }
}

#[test]
fn a_long_run_of_reused_blocks_spans_chunks() {
    let events = (0..300_000_u64).map(|index| {
        let kind =
            if index / 11 % 2 == 0 { Kind::Acquire { requested: 20 } } else { Kind::Release };
        let id = 0x1000 + 32 * if kind == Kind::Release { 10 - index % 11 } else { index % 11 };
        Item::Event(Event {
            time: index * 50,
            ..Event::new(ImageId(0), Resource::MEMORY, kind, id, 24)
        })
    });
    let items: Vec<_> = events.collect();
    let (trace, found) = read(&file(&items)).unwrap();
    assert!(found == stored(&items));
    assert_eq!((trace.catalog().events(), trace.catalog().duration()), (300_000, 14_900_000));
}

#[test]
fn a_full_disk_is_an_error_that_leaves_the_whole_chunks() {
    let lost = |events| Item::Note(ImageId(0), 0, Note::Lost(events));
    let items = [lost(1), Item::Flush, lost(2), Item::Flush];
    let room = write(io::sink(), &items).unwrap()[1].0 - 1;
    let mut disk = vec![0; room as usize];
    assert_eq!(write(&mut disk[..], &items).unwrap_err().kind(), io::ErrorKind::WriteZero);
    let (trace, found) = read(&disk).unwrap();
    assert_eq!((trace.ending(), found), (Ending::CutShort, vec![lost(1)]));
}

#[test]
fn other_files_are_told_apart() {
    let message = |bytes: &[u8]| read(bytes).unwrap_err().to_string();
    assert_eq!(message(b"\x7fELF\x02\x01"), "it is not a trace, but a program or a library");
    assert_eq!(message(b"hello"), "it is not a trace");
    let mut newer = file(&[]);
    newer[8] = 2;
    assert!(message(&newer).starts_with("the trace has format version 2"));
    let (twice, _) = read(&file(&[]).repeat(2)).unwrap();
    assert!(matches!(twice.ending(), Ending::Damaged { damage: Damage::Trailing, .. }));
}

fn fixture_items() -> Vec<Item> {
    let acquire = Kind::Acquire { requested: 20 };
    let events = [
        (acquire, 0x1000),
        (acquire, 0x1020),
        (Kind::Release, 0x1000),
        (Kind::Release, 0x1020),
        (acquire, 0x1020),
        (acquire, 0x1000),
        (Kind::Ref, 7),
        (Kind::Unref, 7),
        (Kind::Fail { errno: 12 }, 0),
        (Kind::Trim { address: 0x1008, splits: true }, 0x1000),
        (Kind::Trim { address: 0x1000, splits: false }, 0x1000),
    ];
    let events = events.into_iter().zip(0..).map(|((kind, id), index): (_, u32)| {
        Item::Event(Event {
            thread: 42,
            time: u64::from(index) * 60_000,
            function: Function(1),
            context: index / 8,
            stack: StackId(index % 5),
            args: &ARGS[..if index == 8 { 3 } else { 0 }],
            ..Event::new(ImageId(0), Resource::MEMORY, kind, id, 24 + u64::from(index / 9))
        })
    });
    let notes = notes().into_iter().map(|note| Item::Note(ImageId(1), 1_000_000, note));
    events.chain([Item::Flush]).chain(notes).collect()
}

/// The fixture is never written again: files that users have must keep opening.
#[test]
fn a_file_of_version_1_still_reads() {
    let (trace, found) = read(&std::fs::read("tests/version-1.rtrace").unwrap()).unwrap();
    assert_eq!((trace.header(), trace.ending()), (HEADER, Ending::Complete));
    assert_eq!(found, stored(&fixture_items()));

    let catalog = trace.catalog();
    let child = catalog.image(ImageId(1));
    assert_eq!(child.start, start(43, Origin::Fork(Some(ImageId(0)))));
    assert!(child.start.counts(Resource::FD) && !child.start.counts(Resource::WATCH));
    assert_eq!((child.lost, child.end), (12, Some((1_000_000, End::Exit(3)))));
    assert_eq!(child.resource_name(Resource::from_number(31).unwrap()), b"custom.rows");
    assert_eq!(child.function_name(Function(1024)), b"row_new");
    let calls = catalog.source_stack(StackId(3));
    let calls: Vec<_> =
        calls.map(|call| (call.location.clone(), call.library.cloned(), call.inlined)).collect();
    let expected = [
        (location("grow", 7), Some(library()), true),
        (location("load_row", 17), Some(library()), false),
        (Location::default(), None, false),
    ];
    assert_eq!(calls, expected);
    let truncated = [0, 1, 2, 3, 4].map(|stack| catalog.is_truncated(StackId(stack)));
    assert_eq!(truncated, [false, true, false, false, true]);
}

struct AsTheyAre;

impl HeapFormat for AsTheyAre {
    type Stored = HeapEvent;

    fn read(event: &HeapEvent) -> HeapEvent {
        *event
    }
}

/// With more forms than a chunk can list, and every width of number.
#[test]
fn runs_of_heap_events_give_the_file_that_single_events_do() {
    let mut state = 1_u64;
    let mut draw = |limit: u64| {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        (state >> 33) % limit
    };
    let [mut in_runs, mut singly] = [0, 1].map(|_| Writer::new(Vec::new(), HEADER).unwrap());
    let stacks = [StackId::NONE, StackId(2), StackId(300), StackId(1 << 22)];
    let mut lanes = Vec::from_iter((0..40).map(|thread| Lane::new(ImageId(0), thread, thread % 3)));
    let (mut time, mut flushed) = (0, 0);
    while singly.events() < 400_000 {
        let thread = if draw(4) == 0 { draw(40) } else { 0 } as u32;
        let length = if draw(9) == 0 { draw(1500) } else { draw(4) };
        let run = Vec::from_iter((0..length).map(|_| HeapEvent {
            is_release: draw(2) == 0,
            function: Function([1, 1, 1, 63, 64][draw(5) as usize]),
            id: (8 * draw(64)) << [1, 1, 9, 30, 54][draw(5) as usize],
            size: ((8 * draw(40)) << (7 * draw(2)) | u64::from(draw(50) == 0)) as u16,
            slack: (draw(16) << (12 * draw(2))) as u16,
            stack: draw(4) as usize,
        }));
        time += draw(30_000);
        in_runs.heap_events::<AsTheyAre>(&mut lanes[thread as usize], time, &stacks, &run).unwrap();
        for HeapEvent { is_release, function, id, size, slack, stack } in run {
            let requested = u64::from(size).wrapping_sub(slack.into());
            let kind = if is_release { Kind::Release } else { Kind::Acquire { requested } };
            let plain = Event::new(ImageId(0), Resource::MEMORY, kind, id, size.into());
            let (context, stack) = (thread % 3, stacks[stack]);
            singly.event(&Event { time, thread, context, function, stack, ..plain });
        }
        // A chunk that a run fills can end some events later.
        if draw(300) == 0 || singly.events() - flushed > 100_000 {
            flushed = singly.events();
            [&mut in_runs, &mut singly].into_iter().for_each(|writer| writer.flush().unwrap());
        } else if draw(20) == 0 {
            for writer in [&mut in_runs, &mut singly] {
                writer.note(ImageId(0), time, &Note::Resident(time));
            }
        }
        assert_eq!(in_runs.events(), singly.events());
    }
    assert!(in_runs.finish().unwrap() == singly.finish().unwrap());

    let stray =
        HeapEvent { is_release: true, function: Function(1), id: 0, size: 8, slack: 0, stack: 4 };
    let mut writer = Writer::new(Vec::new(), HEADER).unwrap();
    assert_eq!(writer.heap_events::<AsTheyAre>(&mut lanes[0], 0, &stacks, &[stray]), None);
}
