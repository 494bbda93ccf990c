//! The names that a JIT compiler gives its code, in the text file that it writes for `perf`.
//!
//! Each line has a start and a size in hexadecimal, and a name. The file only grows, so of two lines for
//! one address the later holds.

use std::io::{BufRead, BufReader, Read};
use std::time::Instant;

use bstr::ByteSlice;

use crate::{Library, Location, Options, Symbol};

/// The rest of a longer line is passed over.
const MAX_LINE_BYTES: u64 = 4096;
const LINES_BETWEEN_CLOCKS: u32 = 4096;

/// The map of a process, as if it were a library whose addresses are those of run time. `pid` is the
/// one that the process knows itself by.
pub fn library(pid: u32) -> Library {
    Library { path: format!("/tmp/perf-{pid}.map").into(), build_id: Vec::new() }
}

pub fn is_path(path: &[u8]) -> bool {
    let pid = path.strip_prefix(b"/tmp/perf-").and_then(|rest| rest.strip_suffix(b".map"));
    pid.is_some_and(|pid| pid.iter().all(u8::is_ascii_digit))
}

/// A symbol for each address. It reads no more than the limits of `options` allow, and keeps only the
/// names that are asked for.
pub fn resolve(map: impl Read, addresses: &[u64], options: &Options) -> Vec<Symbol> {
    let (mut map, began) = (BufReader::new(map.take(options.memory_limit)), Instant::now());
    let mut sorted = addresses.to_vec();
    sorted.sort_unstable();
    sorted.dedup();
    let (mut names, mut line) = (vec![None::<std::rc::Rc<[u8]>>; sorted.len()], Vec::new());
    for count in 0.. {
        line.clear();
        let has_read =
            map.by_ref().take(MAX_LINE_BYTES).read_until(b'\n', &mut line).is_ok_and(|it| it > 0);
        // The last line may still be being written.
        let is_whole =
            has_read && (line.ends_with(b"\n") || map.skip_until(b'\n').is_ok_and(|it| it > 0));
        if !is_whole || count % LINES_BETWEEN_CLOCKS == 0 && began.elapsed() > options.time_limit {
            break;
        }
        if let Some((start, end, name)) = parse(&line) {
            let [first, last] = [start, end].map(|bound| sorted.partition_point(|&it| it < bound));
            if first < last {
                names[first..last].fill(Some(name.into()));
            }
        }
    }
    let name_of = |address| names[sorted.binary_search(address).ok()?].as_deref();
    let symbol =
        |address| Symbol { locations: Vec::from_iter(name_of(address).map(locate)), extent: None };
    addresses.iter().map(symbol).collect()
}

fn parse(line: &[u8]) -> Option<(u64, u64, &[u8])> {
    let mut fields = line.trim_ascii().splitn_str(3, " ");
    let mut number =
        || u64::from_str_radix(fields.next()?.to_str().ok()?.trim_start_matches("0x"), 16).ok();
    let (start, size) = (number()?, number()?);
    Some((start, start.checked_add(size)?, fields.next()?.trim_ascii_start()))
}

fn locate(name: &[u8]) -> Location {
    let plain =
        || Location { function: java_method(name).unwrap_or(name).into(), ..Location::default() };
    v8_function(name).unwrap_or_else(plain)
}

/// As in `JS:*load /app/db.js:17:5`, where the line is the function's first and the sign its tier.
fn v8_function(name: &[u8]) -> Option<Location> {
    let (kind, rest) = name.split_once_str(":")?;
    ["JS", "LazyCompile", "Function", "Script", "Eval", "InterpretedFunction"]
        .iter()
        .find(|it| it.as_bytes() == kind)?;
    let rest = rest.trim_start_with(|sign| "*~^+'".contains(sign));
    let [_, line, rest] = rest.rsplitn_str(3, ":").collect::<Vec<_>>()[..] else { return None };
    // Both a name, such as `get size`, and a path can have spaces.
    let space =
        [" /", " file:"].iter().filter_map(|it| rest.find(it)).min().or_else(|| rest.rfind(" "))?;
    let (function, file) = (&rest[..space], &rest[space + 1..]);
    Some(Location {
        function: if function.is_empty() { b"<anonymous>" } else { function }.into(),
        file: file.strip_prefix(b"file://").unwrap_or(file).into(),
        line: line.to_str().ok()?.parse().ok()?,
    })
}

/// As in `int shop.Cart.add(java.lang.String, int)`.
fn java_method(name: &[u8]) -> Option<&[u8]> {
    let (front, _) = name.strip_suffix(b")")?.split_once_str("(")?;
    front.split_once_str(" ").map(|(_, method)| method).filter(|it| it.contains(&b'.'))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn names(map: &[u8], addresses: &[u64], options: &Options) -> Vec<String> {
        let text =
            |it: &Location| format!("{}|{}|{}", it.function.as_bstr(), it.file.as_bstr(), it.line);
        resolve(map, addresses, options)
            .iter()
            .map(|it| it.locations.iter().map(text).collect())
            .collect()
    }

    #[test]
    fn each_runtimes_names_give_a_function_a_file_and_a_line() {
        let map = b"100 10 JS:*get size /my app/a.js:17:5\n110 10 JS:~ node:fs:3:1\r\n\
            0x0120 0x10 int shop.Cart.add(java.lang.String, int)\n130 10 StubRoutines (1)\n\
            junk\n140 ffffffffffffffff all\n140 8 old\n140 8 JS:^f file:///b.mjs:2:1\n150 8 half";
        assert_eq!(
            names(
                map,
                &[0x10f, 0x110, 0x120, 0x130, 0x147, 0x148, 0x150, 0x100],
                &Options::default()
            ),
            [
                "get size|/my app/a.js|17",
                "<anonymous>|node:fs|3",
                "shop.Cart.add||0",
                "StubRoutines (1)||0",
                "f|/b.mjs|2",
                "",
                "",
                "get size|/my app/a.js|17"
            ]
        );
    }

    #[test]
    fn a_long_line_is_cut_and_a_long_file_is_read_up_to_the_limit() {
        let map = format!("1 1 {}2 1 inside\n3 1 after\n4 1 beyond\n", "x".repeat(4092));
        let options = Options { memory_limit: map.len() as u64 - 1, ..Options::default() };
        let found = names(map.as_bytes(), &[1, 2, 3, 4], &options);
        assert_eq!(found, [&*("x".repeat(4092) + "||0"), "", "after||0", ""]);
    }
}
