//! Both readers, on traces whose content is known and on damaged ones.

mod packets;

use std::alloc::{GlobalAlloc, Layout, System};
use std::cell::Cell;
use std::io::Write;

use packets::binary;
use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use sprtrace::{Error, Notice, Order, Postproc, Severity, Source};

const SHOP: &str = include_str!("shop.txt");

thread_local!(static REQUESTED: Cell<usize> = const { Cell::new(0) });

/// Sums what each thread asks for.
struct Counting;

// SAFETY: every call is passed on to the system's allocator.
unsafe impl GlobalAlloc for Counting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        REQUESTED.set(REQUESTED.get().saturating_add(layout.size()));
        // SAFETY: the caller's.
        unsafe { System.alloc(layout) }
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: the caller's.
        unsafe { System.dealloc(block, layout) }
    }
}

#[global_allocator]
static ALLOCATOR: Counting = Counting;

fn convert(job: &Postproc, bytes: &[u8]) -> Result<(String, Vec<Notice>), Error> {
    let mut text = Vec::new();
    let listing = job.run(&mut Source::from_stream(bytes)?, |_| Ok(&mut text))?;
    Ok((String::from_utf8_lossy(&text).into(), listing.notices))
}

fn plain(bytes: impl AsRef<[u8]>) -> (String, Vec<Notice>) {
    convert(&Postproc::default(), bytes.as_ref()).unwrap()
}

fn leaks() -> Postproc {
    Postproc { only_leaks: true, groups: Some(Order::default()), ..Postproc::default() }
}

#[test]
fn every_binary_layout_gives_the_same_text() {
    let expected = "<1> : memory (heap)\n: /bin/shop => 0x1000-0x2000\n\
        1. [00:00:01.500] malloc(3221225472) = 0x10\n\t$why = a b\n\t0x1234\n\t0x1240\n\n\
        2. @1 calloc(7) = 0x20\n\n3. free(0x20)\n\n";
    for layout in 0..8 {
        let (text, notices) = plain(binary(1 + (layout & 1), layout & 2 != 0, 4 << (layout >> 2)));
        let (header, rest) = text.split_once('\n').unwrap();
        assert!(header.contains("process=shop, pid=77, backtrace depth=4, "), "{header}");
        assert_eq!((rest, notices), (expected, vec![]));
    }
}

#[test]
fn untidy_text_reads_as_clean_text() {
    let mut gzip = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    gzip.write_all(SHOP.as_bytes()).unwrap();
    let long_comment = format!("\n# {}\n3. ", "x".repeat(1 << 20));
    for untidy in [
        SHOP.into(),
        SHOP.replace('\n', "\r\n").into(),
        format!("\u{feff}{SHOP}").into(),
        SHOP.replace('\n', " \t \n").into(),
        format!("\n{}", SHOP.replace('\n', "\n\n")).into(),
        SHOP.replace('\t', "    ").into(),
        SHOP.replace("\n3. ", &long_comment).into(),
        SHOP.replace("3221225472", "-1073741824").into(),
        gzip.finish().unwrap(),
        zstd::encode_all(SHOP.as_bytes(), 0).unwrap(),
    ] {
        assert_eq!(plain(untidy), (SHOP.into(), vec![]));
    }
    let long_name = SHOP.replace("add_item", &"n".repeat(300_000));
    assert!(plain(&long_name).0 == long_name);
}

#[test]
fn each_type_has_its_own_leaks_and_grouping_can_be_undone() {
    let (text, _) = convert(&leaks(), SHOP.as_bytes()).unwrap();
    let summary: Vec<_> = text.lines().filter(|line| line.contains("leaked")).collect();
    let line = |count, size| format!("# {count} block(s) leaked with total size of {size} bytes");
    assert_eq!(summary, [line(2, (3_u64 << 30) + 40), line(1, 1), line(1, 8)]);

    let (grouped, _) =
        convert(&Postproc { only_leaks: false, ..leaks() }, SHOP.as_bytes()).unwrap();
    assert_eq!(plain(&grouped).0, SHOP);
    assert_eq!(plain(grouped.replace('\n', "\n\n")).0, SHOP);
}

#[test]
fn a_cut_gives_what_came_before_and_a_fault_gives_its_place() {
    let said = |(text, notices): (String, Vec<Notice>), severity, words: &str| {
        assert!(notices[0].severity == severity && notices[0].text.contains(words), "{notices:?}");
        text
    };
    let cut = SHOP.find("open<fd>").unwrap();
    assert_eq!(
        said(plain(&SHOP[..cut]), Severity::CutShort, "line 18"),
        SHOP[..SHOP.find("4. [").unwrap()]
    );
    said(plain(SHOP.replace("(40)", "(4O)")), Severity::Fault, "line 28: a call");
    said(plain(SHOP.repeat(2)), Severity::Fault, "line 32: a second trace");

    let whole = binary(2, false, 8);
    assert!(
        said(plain(&whole[..whole.len() - 3]), Severity::CutShort, "offset").contains("free(0x20)")
    );
    let place = format!("offset {}: ", whole.len());
    said(plain([&whole[..], b"WHAT\0\0\0\0"].concat()), Severity::Fault, &place);
    said(
        plain([&whole[..], b"BTRC\xff\xff\xff\xff"].concat()),
        Severity::Fault,
        "impossible length",
    );
}

/// Reads `bytes` with `edits` in every way, and gives how many bytes that asked for.
fn read_damaged(mut bytes: Vec<u8>, edits: &[(usize, u8, u8)]) -> usize {
    for &(at, byte, how) in edits {
        let at = at % (bytes.len() + 1);
        let near = at..bytes.len().min(at + 4);
        match how % 8 {
            0 => bytes.truncate(at),
            1 => drop(bytes.splice(at..at, *b"99999999999999999")),
            2 => bytes[near].fill(0xff),
            3 => drop(bytes.drain(near)),
            _ => bytes[near].iter_mut().take(1).for_each(|old| *old = byte),
        }
    }
    REQUESTED.set(0);
    if convert(&leaks(), &bytes).is_ok() {
        plain(&bytes);
        let mut source = Source::from_stream(&bytes[..]).unwrap();
        let imported = sprtrace::import(&mut source, None, &|_, _| true).unwrap();
        assert_eq!(imported.trace.catalog().images().len(), 1);
    }
    REQUESTED.get()
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 1500, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn damaged_text_is_read_in_bounded_memory(edits in prop::collection::vec(any::<(usize, u8, u8)>(), 1..6)) {
        prop_assert!(read_damaged(SHOP.into(), &edits) < 8 << 20);
    }

    #[test]
    fn damaged_packets_are_read_in_bounded_memory(layout in 0..8_u8, edits in prop::collection::vec(any::<(usize, u8, u8)>(), 1..4)) {
        prop_assert!(read_damaged(binary(1 + (layout & 1), layout & 2 != 0, 4 << (layout >> 2)), &edits) < 8 << 20);
    }
}
