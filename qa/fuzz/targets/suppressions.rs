//! Suppression files, and the names that they are held against.
//!
//! The input is a file, and then the function, the source file and the library of a leak.

#![no_main]

use analysis::check::{Rules, Suppression};
use fuzz::{SEPARATOR, commands, leak, pieces};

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

fn read(bytes: &[u8]) {
    let mut pieces = pieces(bytes);
    let Ok(mut suppressions) = Suppression::parse("s", pieces.next().unwrap()) else { return };
    let trace = leak::trace(std::array::from_fn(|_| pieces.next().unwrap_or_default().into()));
    let check = |suppressions: &[Suppression]| {
        let rules = Rules { suppressions: suppressions.into(), ..Rules::default() };
        commands::check(&trace, &rules).unwrap()
    };
    // What `--print-suppressions` gives must be read back, and leave nothing uncovered.
    let printed = check(&suppressions).suppressions;
    suppressions.extend(Suppression::parse("printed", &printed).unwrap());
    assert!(check(&suppressions).blamed == 0, "{} does not cover its leak", printed.escape_ascii());
}

libfuzzer_sys::fuzz_target!(init: fuzz::sow(seeds()), |bytes: &[u8]| read(bytes));
