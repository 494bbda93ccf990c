//! A copy of /proc/profile, and then the kernel's map.

#![no_main]

use std::fs;

use fuzz::{Discard, SEPARATOR, pieces, scratch};
use profile::classic::Histogram;
use profile::view;

const COUNTERS: [u32; 5] = [4, 1, 0, 7, 2];
const MAP: &[u8] = b"10 T _stext\n14 t load\n18 W save\n18 t in_module\t[xfs]\n20 T _etext\n";

fn read(bytes: &[u8]) {
    let mut pieces = pieces(bytes);
    let [counters, map] = ["counters", "map"].map(|name| scratch().join(name));
    for path in [&counters, &map] {
        fs::write(path, pieces.next().unwrap_or_default()).unwrap();
    }
    let Ok(profile) = Histogram::read(&counters).and_then(|it| it.profile(Some(&map), true)) else {
        return;
    };
    view::write_text(&mut Discard, &profile, true).unwrap();
    view::write_json(&mut Discard, &profile).unwrap();
}

fn seed() -> Vec<u8> {
    [COUNTERS.map(u32::to_le_bytes).as_flattened(), SEPARATOR, MAP].concat()
}

libfuzzer_sys::fuzz_target!(init: fuzz::sow([seed()]), |bytes: &[u8]| read(bytes));
