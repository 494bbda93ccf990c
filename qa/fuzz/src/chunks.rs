//! Between a trace file and its bare columns, which a fuzzer can change with no checksum or
//! compression in its way. This follows `docs/internals/trace-format.md`, not the product's code.

use crate::{SEPARATOR, pieces};

const COLUMNS: usize = 11;
const HEADER: usize = 28;

fn put(out: &mut Vec<u8>, value: usize) {
    out.push(0);
    out.extend((value as u64).to_le_bytes());
}

fn take(bytes: &mut &[u8]) -> usize {
    let length = bytes[0].trailing_zeros() as usize + 1;
    let field = bytes.split_off(..length).unwrap();
    let word = field.iter().rev().fold(0, |word, &byte| word << 8 | u128::from(byte));
    (word >> length.min(8)) as usize
}

/// A file with one chunk for every 12 pieces: its count of events and its time, then its columns.
pub fn wrap(bytes: &[u8], time_step: u32) -> Vec<u8> {
    let checked = |bytes: Vec<u8>| [&bytes[..], &crc32fast::hash(&bytes).to_le_bytes()].concat();
    let mut file =
        checked([b"\x89rtrace\n\x01\0\0\0", &time_step.to_le_bytes()[..], &[1; 8]].concat());
    for chunk in pieces(bytes).collect::<Vec<_>>().chunks(1 + COLUMNS) {
        let mut body = chunk[0].to_vec();
        for place in 1..=COLUMNS {
            let column = chunk.get(place).copied().unwrap_or_default();
            put(&mut body, column.len());
            if !column.is_empty() {
                // A zstd frame of one block that is stored as it is.
                let block = (column.len() as u32) << 3 | 1;
                let frame = [b"\x28\xb5\x2f\xfd\0\x38", &block.to_le_bytes()[..3], column].concat();
                put(&mut body, frame.len());
                body.extend(frame);
            }
        }
        let head = [body.len() as u32, crc32fast::hash(&body)].map(u32::to_le_bytes);
        file.extend(checked(head.concat()));
        file.extend(body);
    }
    file
}

/// What [`wrap`] takes, from a whole file.
pub fn unwrap(file: &[u8]) -> Vec<u8> {
    let (mut rest, mut all) = (&file[HEADER..], Vec::new());
    while let Some(head) = rest.split_off(..12) {
        let length = u32::from_le_bytes(*head.first_chunk().unwrap());
        let whole = rest.split_off(..length as usize).unwrap();
        let mut body = whole;
        let _events_and_time = (take(&mut body), take(&mut body));
        all.push(whole[..whole.len() - body.len()].to_vec());
        for _ in 0..COLUMNS {
            let stored = if take(&mut body) > 0 { take(&mut body) } else { 0 };
            all.push(zstd::decode_all(body.split_off(..stored).unwrap()).unwrap_or_default());
        }
    }
    all.join(SEPARATOR)
}
