//! The names that a JIT compiler writes for `perf`.

#![no_main]

use symbols::{Options, perf_map};

const SEED: &[u8] = b"1000 20 JS:*load /app/db.js:17:5\n0x1010 0x8 void a.B.c(int)\n\
    0 10 La/B;::c\n20 ffffffffffffffdf LazyCompile:~get size file:///a b.js:1:2\n";
const ADDRESSES: [u64; 6] = [0x1010, 0, 0x1000, 0x20, u64::MAX, 0];

fn read(map: &[u8]) {
    let symbols = perf_map::resolve(map, &ADDRESSES, &Options::default());
    assert_eq!(symbols.len(), ADDRESSES.len());
    assert_eq!(symbols[1].locations, symbols[5].locations);
}

libfuzzer_sys::fuzz_target!(init: fuzz::sow([SEED.to_vec()].into_iter()), |bytes: &[u8]| read(bytes));
