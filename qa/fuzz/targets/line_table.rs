//! The tables of lines of CPython's code objects. The input is an instruction's offset, and a table.

#![no_main]

use cpython::lines::{in_entries, in_pairs};

const SEEDS: [&[u8]; 2] = [
    &[6, 0, 4, 1, 0, 127, 2, 0x80, 6, 0xfe],
    &[8, 0, 0x81, 0x11, 0xd8, 4, 9, 0xe8, 72, 3, 0xf0, 7],
];

fn read(bytes: &[u8]) {
    let Some((&offset, table)) = bytes.split_first_chunk() else { return };
    let offset = u16::from_le_bytes(offset).into();
    for find in [in_pairs, in_entries] {
        // The agent caches a line by the bytes that are said to decide it.
        let place = find(table, offset);
        assert_eq!(find(&table[..place.read], offset), place);
    }
}

libfuzzer_sys::fuzz_target!(init: fuzz::sow(SEEDS.into_iter().map(Vec::from)), |bytes: &[u8]| read(bytes));
