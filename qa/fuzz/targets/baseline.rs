//! Baselines, and the names that they are held against.
//!
//! The input is a file, and then the function and the library of a leak.

#![no_main]

use analysis::check::{KnownLeak, Rules};
use fuzz::{SEPARATOR, commands, leak, pieces};

fn seeds() -> impl Iterator<Item = Vec<u8>> {
    let text =
        "\u{feff}# why\r\nmemory | a.c:1 | load <- main | malloc | 8 | p = a | b;\nfile.fd|b.c|f\n";
    let wide = text.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let site = b"a::load_new<T>(int) const\xfe|/lib/liba.so";
    [text.into(), wide].into_iter().map(move |file: Vec<u8>| [&file, SEPARATOR, site].concat())
}

fn read(bytes: &[u8]) {
    let mut pieces = pieces(bytes);
    let Ok(baseline) = KnownLeak::parse("b", pieces.next().unwrap()) else { return };
    let [function, library] = std::array::from_fn(|_| pieces.next().unwrap_or_default().into());
    let trace = leak::trace([function, b"a.c".into(), library]);
    let check =
        |baseline| commands::check(&trace, &Rules { baseline, ..Rules::default() }).unwrap();
    // What `--write-baseline` gives must be read back, and cover the leak.
    let written = check(baseline).baseline;
    let blamed = check(KnownLeak::parse("written", &written).unwrap()).blamed;
    assert!(blamed == 0, "{} does not cover its leak", written.escape_ascii());
}

libfuzzer_sys::fuzz_target!(init: fuzz::sow(seeds()), |bytes: &[u8]| read(bytes));
