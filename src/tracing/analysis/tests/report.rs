//! Figures of small traces, worked out by hand or by a plain model.

use analysis::check::{Check, Rules, Suppression};
use analysis::groups::Grouper;
use analysis::ranking::Order;
use analysis::report::{Report, Warning};
use analysis::{ArgumentValue, Filter, Totals, Weight};
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use resource::{Amount, Arg, Function, Modules, Resource, Rule, Shape};
use trace::*;

const IMAGE: ImageId = ImageId(0);
const HEAP: Resource = Resource::MEMORY;
/// `main` calls each of these.
const FUNCTIONS: [&str; 3] = ["load_row", "parse", "log_line"];
const ROWS: Resource = Resource::from_number(16).unwrap();

fn stack(site: usize) -> StackId {
    StackId(3 + site as u32)
}

/// Each size is granted with 4 bytes to spare.
fn acquire(site: usize, id: u64, requested: u64) -> Event<'static> {
    let event = Event::new(IMAGE, HEAP, Kind::Acquire { requested }, id, requested + 4);
    Event { stack: stack(site), function: Function::named("malloc"), ..event }
}

fn release(id: u64, requested: u64) -> Event<'static> {
    Event::new(IMAGE, HEAP, Kind::Release, id, requested + 4)
}

/// Events one second apart, from 0, and all names after them.
fn trace(inherited: Amount, events: &[Event]) -> Trace {
    let mut writer = Writer::new(Vec::new(), Header::now()).unwrap();
    for pid in [42, 43] {
        let inherited = vec![(HEAP, inherited)];
        writer.start(0, Start { pid, inherited, modules: Modules::DEFAULT, ..Start::default() });
    }
    let frames = [0, 1, 2, 3].map(|address| writer.frame(Frame::native(None, address)));
    let main = writer.stack(StackId::NONE, frames[0]);
    for (site, &frame) in frames[1..].iter().enumerate() {
        assert_eq!(writer.stack(main, frame), stack(site));
    }
    for (event, second) in events.iter().zip(0..) {
        writer.event(&Event { time: second * 1_000_000_000, ..*event });
    }
    for (frame, function) in frames.into_iter().zip(["main"].into_iter().chain(FUNCTIONS)) {
        writer.name(frame, vec![Location { function: function.into(), ..Location::default() }]);
    }
    let shape = Shape { rule: Rule::Flow, sized: false };
    let rows = Custom { resource: ROWS, name: b"rows".into(), description: Vec::new(), shape };
    writer.note(IMAGE, 0, &Note::Resource(rows));
    writer.note(IMAGE, 0, &Note::Context(1, b"request".into()));
    writer.note(IMAGE, 0, &Note::End(End::Exit(0)));
    Trace::from_stream(&writer.finish().unwrap().0[..]).unwrap()
}

fn report(inherited: Amount, events: &[Event], filter: &Filter) -> Report {
    let trace = trace(inherited, events);
    filter.check(trace.catalog()).unwrap();
    Report::new(&trace, filter, &mut |_| {}).unwrap()
}

fn whole(events: &[Event]) -> Report {
    report(Amount::ZERO, events, &Filter::default())
}

fn totals(report: &Report, resource: Resource) -> Totals {
    report.images[0].resources[&resource]
}

fn weight(count: u64, bytes: u64, requested: u64) -> Weight {
    Weight { count, bytes, requested }
}

#[test]
fn each_order_has_its_own_first_site() {
    let mut events = vec![acquire(0, 1, 10), acquire(1, 2, 990), acquire(0, 3, 0), release(2, 990)];
    events.extend([acquire(2, 2, 5), release(2, 5)].repeat(3));
    let trace = trace(Amount::ZERO, &events);
    let report = Report::new(&trace, &Filter::default(), &mut |_| {}).unwrap();
    let naming = naming::Naming::default();
    let names = &analysis::SiteNames::new(trace.catalog(), &naming);
    let grouper = Grouper { names, grouping: naming::Grouping::Stack, across_images: true };
    let rankings = report.rankings(grouper, &Order::ALL, 1);
    let firsts: Vec<_> = rankings
        .iter()
        .map(|ranking| (ranking.top[0].pooled.total.site.stack, ranking.top[0].share, ranking.more))
        .collect();
    assert_eq!(
        firsts,
        [(stack(0), 1.0, 0), (stack(1), 0.99, 1), (stack(2), 0.5, 2), (stack(2), 0.5, 0)]
    );
    assert_eq!(totals(&report, HEAP).peak(), weight(3, 1012, 1000));
    assert_eq!(totals(&report, HEAP).live(), weight(2, 18, 10));
    assert!(report.warnings.is_empty());
}

#[test]
fn another_threads_acquisition_leaves_a_block_temporary() {
    let other = Event { thread: 7, ..acquire(1, 2, 8) };
    let report = whole(&[
        acquire(0, 1, 8),
        other,
        release(1, 8),
        acquire(0, 1, 8),
        acquire(2, 3, 8),
        release(1, 8),
    ]);
    assert_eq!(
        report.sites.iter().find(|figures| figures.site.stack == stack(0)).unwrap().temporary,
        1
    );
}

#[test]
fn older_blocks_count_in_the_totals_but_not_under_a_narrow_filter() {
    let (inherited, events) =
        (Amount { count: 2, bytes: 100 }, [release(9, 56), acquire(0, 1, 10)]);
    let all = totals(&report(inherited, &events, &Filter::default()), HEAP);
    assert_eq!((all.older, all.counts.free), (1, Amount::one(60)));
    assert_eq!((all.live(), all.peak()), (weight(2, 54, 50), weight(2, 100, 100)));
    let narrow = report(inherited, &events, &Filter { size: Some(0..=999), ..Filter::default() });
    assert_eq!(totals(&narrow, HEAP).live(), weight(1, 14, 10));
}

#[test]
fn a_missed_release_is_reported_and_the_example_is_the_oldest_unreleased() {
    let paths = [b"/a", b"/b", b"/c"].map(|path| [Arg::text("path", path)]);
    let open = |id, args| Event { args, ..acquire(0, id, 1) };
    let report =
        whole(&[open(1, &paths[0]), open(2, &paths[1]), release(1, 1), open(2, &paths[2])]);
    assert_eq!(report.sites[0].live.count, 2);
    assert_eq!(report.sites[0].example[0].value, ArgumentValue::Text(b"/b".into()));
    assert!(matches!(report.warnings[..], [Warning::Superseded(IMAGE, HEAP, 1)]));
}

#[test]
fn trims_shrink_move_and_split_a_range() {
    let map = |kind, id, size| Event::new(IMAGE, Resource::MAPPING_ANON, kind, id, size);
    let trim = |id, address, size, splits| map(Kind::Trim { address, splits }, id, size);
    let report = whole(&[
        map(Kind::Acquire { requested: 95 }, 1000, 100),
        trim(1000, 1000, 10, false), // leaves 1010 to 1100
        trim(1010, 1040, 20, true),  // leaves 1010 to 1040, and 1060 to 1100
        trim(1060, 1090, 10, false), // takes the 5 bytes that were not asked for, too
        map(Kind::Release, 1010, 30),
    ]);
    let totals = totals(&report, Resource::MAPPING_ANON);
    assert_eq!(
        (totals.counts.alloc, totals.counts.free),
        (Amount { count: 2, bytes: 100 }, Amount::one(70))
    );
    assert_eq!(
        (totals.live(), totals.peak(), totals.older),
        (weight(1, 30, 30), weight(2, 100, 95), 0)
    );
    assert_eq!(
        (report.sites[0].live, report.sites[0].alloc),
        (weight(1, 30, 30), weight(2, 100, 95))
    );

    let older = whole(&[trim(1000, 1040, 20, true)]).images[0].resources[&Resource::MAPPING_ANON];
    assert_eq!((older.counts.alloc.count, older.counts.free), (1, Amount { count: 0, bytes: 20 }));
}

#[test]
fn flows_are_never_live_and_references_and_failures_are_counted() {
    let row = Event { resource: ROWS, ..acquire(0, 1, 1) };
    let object = |kind| Event::new(IMAGE, Resource::GOBJECT, kind, 1, 0);
    let report = whole(&[
        row,
        row,
        object(Kind::Ref),
        object(Kind::Ref),
        object(Kind::Unref),
        object(Kind::Fail { errno: 12 }),
    ]);
    assert_eq!((report.sites[0].alloc.count, report.sites[0].live.count), (2, 0));
    let counts = totals(&report, Resource::GOBJECT).counts;
    assert_eq!((counts.refs, counts.unrefs, counts.fails), (2, 1, 1));
    assert!(report.warnings.is_empty());
}

#[test]
fn filters_select_acquisitions_and_releases_follow() {
    let events = [
        Event { context: 2, ..acquire(0, 1, 1) },
        Event { thread: 7, context: 3, ..acquire(1, 2, 2) },
        Event { image: ImageId(1), ..acquire(2, 3, 4) },
        Event { resource: ROWS, function: Function::UNKNOWN, ..acquire(2, 4, 8) },
        release(1, 1),
    ];
    // Sums of sizes tell which events were selected.
    let selected = |change: fn(&mut Filter)| {
        let mut filter = Filter::default();
        change(&mut filter);
        let sites = report(Amount::ZERO, &events, &filter).sites;
        sites.iter().fold((0, 0), |sum, figures| {
            (sum.0 + figures.alloc.requested, sum.1 + figures.live.requested)
        })
    };
    assert_eq!(selected(|_| {}), (15, 6));
    assert_eq!(selected(|filter| filter.contexts = vec!["request".into()]), (3, 2));
    assert_eq!(selected(|filter| filter.contexts = vec!["none".into()]), (12, 4));
    assert_eq!(selected(|filter| filter.threads = vec![7]), (2, 2));
    assert_eq!(selected(|filter| filter.pids = vec![43]), (4, 4));
    assert_eq!(selected(|filter| filter.resources = vec!["rows".into(), "file".into()]), (8, 0));
    assert_eq!(selected(|filter| filter.size = Some(2..=4)), (6, 6));
    assert_eq!(selected(|filter| filter.time = Some(0..=1_000_000_000)), (3, 2));
    assert_eq!(selected(|filter| filter.until = Some(1_000_000_000)), (3, 3));
    assert_eq!(selected(|filter| filter.functions = vec!["_row".into(), "parse".into()]), (3, 2));
    assert_eq!(selected(|filter| filter.functions = vec!["main".into()]), (15, 6));
    assert_eq!(selected(|filter| filter.functions = vec!["malloc".into()]), (7, 6));

    let none = report(Amount::ZERO, &events, &Filter { threads: vec![8], ..Filter::default() });
    assert!(matches!(none.warnings[..], [Warning::NoMatch]));
    let misspelt = Filter { resources: vec!["mem".into()], ..Filter::default() };
    assert_eq!(misspelt.check(trace(Amount::ZERO, &[]).catalog()).unwrap_err().name, "mem");
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn shares_of_the_peak_equal_a_full_copy_at_each_peak(
        steps in prop::collection::vec((0..12_usize, 0..3_usize, 1..9_u64), 1..80),
    ) {
        let (mut slots, mut events) = ([None; 12], Vec::new());
        let (mut live, mut peak) = ([0; 3], [0; 3]);
        for (id, site, size) in steps {
            if let Some((site, size)) = slots[id].take() {
                live[site] -= size;
                events.push(release(id as u64, size));
            } else {
                slots[id] = Some((site, size));
                live[site] += size;
                events.push(acquire(site, id as u64, size));
            }
            if live.iter().sum::<u64>() > peak.iter().sum() {
                peak = live;
            }
        }
        for figures in whole(&events).sites {
            let site = figures.site.stack.0 as usize - 3;
            prop_assert_eq!((figures.live.requested, figures.peak.requested), (live[site], peak[site]));
        }
    }
}

/// A scanned trace in which each size is lost at a site of its own, in a library with no names.
fn losing(library: &str, sizes: &[u64]) -> Trace {
    let mut writer = Writer::new(Vec::new(), Header::now()).unwrap();
    writer.start(0, Start { modules: Modules::DEFAULT, ..Start::default() });
    let library = Some(writer.library(&Library { path: library.into(), build_id: Vec::new() }));
    for (&size, address) in sizes.iter().zip(0..) {
        let frame = writer.frame(Frame::native(library, address));
        let stack = writer.stack(StackId::NONE, frame);
        writer.event(&Event { stack, ..acquire(0, address, size) });
    }
    let lost = Run { first: 0, length: sizes.len() as u64, verdict: Verdict::Direct };
    writer.scan(IMAGE, 0, Scan { obstacle: None, nanoseconds: 0 }, &[lost]);
    Trace::from_stream(&writer.finish().unwrap().0[..]).unwrap()
}

fn check(trace: &Trace, rules: &Rules) -> Check {
    let naming = naming::Naming::default();
    Check::new(trace, rules, &analysis::SiteNames::new(trace.catalog(), &naming), &mut |_| {})
        .unwrap()
}

#[test]
fn a_suggested_suppression_covers_a_library_with_any_path() {
    for (path, expected) in [("/lib/a.so", "/a.so$"), ("a.so", "^a.so$"), ("", "^malloc$")] {
        let trace = losing(path, &[8]);
        let line = check(&trace, &Rules::default()).blamed.remove(0).suppression;
        assert_eq!(line, format!("leak:{expected}"));
        let suppressions = Suppression::parse("s", line.as_bytes()).unwrap();
        assert!(check(&trace, &Rules { suppressions, ..Rules::default() }).excesses.is_empty());
    }
}

#[test]
fn lost_bytes_do_not_wrap_around_to_pass_a_limit() {
    let rules = Rules { limits: vec!["memory.lost.bytes=1k".parse().unwrap()], ..Rules::default() };
    assert_eq!(check(&losing("a.so", &[1 << 63; 2]), &rules).excesses[0].figure, u64::MAX);
}

#[test]
fn a_resource_keeps_its_latest_16_arguments() {
    struct Kept(Vec<u8>);
    impl analysis::Fold for Kept {
        fn step(&mut self, _: &analysis::Step) {}
        fn unreleased(&mut self, _: u64, _: &analysis::Block, args: &[analysis::Argument]) {
            self.0.extend(args.iter().flat_map(|arg| &arg.name));
        }
    }
    let args: Vec<_> =
        b"abcdefghijklmnopqrst".chunks(1).map(|name| Arg { name, ..Arg::int("", 0) }).collect();
    let mut events: Vec<_> =
        args.chunks(1).map(|args| Event { args, ..acquire(0, 16, 1) }).collect();
    events[1..].iter_mut().for_each(|event| event.kind = Kind::Describe);
    let mut kept = Kept(Vec::new());
    analysis::replay(&trace(Amount::ZERO, &events), &Filter::default(), &mut kept, &mut |_| {})
        .unwrap();
    assert_eq!(kept.0, b"tsrqponmlkjihgfe");
}
