//! What users type after a flag: sizes, times, ranges, limits and patterns.

#![no_main]

use analysis::check::Limit;
use text::{pattern, range};

const SEEDS: [&str; 5] = ["1.5MiB", "200ms-2h", "16-4k", "file.fd.live.count=0", "^a*b$ aab"];

fn read(bytes: &[u8]) {
    let text = String::from_utf8_lossy(bytes);
    if let Ok(size) = range::size(&text) {
        assert_eq!(range::size(&size.to_string()), Ok(size));
    }
    for range in [range::sizes(&text), range::times(&text)].into_iter().flatten() {
        assert!(!range.is_empty());
    }
    if let Ok(limit) = text.parse::<Limit>() {
        assert_eq!(format!("{}.{}={}", limit.resource, limit.leaf(), limit.max).parse(), Ok(limit));
    }
    if let Some((pattern, name)) = text.split_once(' ') {
        pattern::matches(pattern.as_bytes(), name.as_bytes());
    }
}

libfuzzer_sys::fuzz_target!(init: fuzz::sow(SEEDS), |bytes: &[u8]| read(bytes));
