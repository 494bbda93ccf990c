//! The source around the lines of a page.

use std::collections::{BTreeMap, HashMap, HashSet};

use super::stacks::{Call, Stacks};
use crate::source;

/// How many lines are taken before and after each call.
const AROUND: usize = 8;
/// The most bytes of source in a page, and the most characters of a line.
const MAX_BYTES: usize = 1_000_000;
const MAX_LINE: usize = 400;

/// Parts of one file.
#[derive(Default)]
pub struct Excerpt {
    /// By number. There are none if the file cannot be read.
    pub lines: BTreeMap<usize, String>,
    /// Whether the file has changed since the trace began.
    pub is_newer: bool,
}

/// By path, what lies around the calls that are not folded away, for the first stacks as far as it fits.
/// `started` is when the trace began.
pub fn read<'a>(stacks: &Stacks<'a>, started: u64) -> BTreeMap<&'a [u8], Excerpt> {
    let (mut excerpts, mut files) = (BTreeMap::<_, Excerpt>::new(), HashMap::new());
    let (mut bytes, mut seen) = (0, HashSet::new());
    let named = stacks.stacks.iter().map(|stack| stack.line);
    for call in named.chain(stacks.nodes.iter().map(|node| node.1)) {
        let Call::Frame(frame, false) = stacks.calls[call as usize] else { continue };
        let (path, line) = (&frame.location.file[..], frame.location.line as usize);
        if bytes > MAX_BYTES || line == 0 || !seen.insert((path, line)) {
            continue;
        }
        let excerpt = excerpts.entry(path).or_insert_with(|| Excerpt {
            is_newer: source::is_newer(path, started),
            ..Excerpt::default()
        });
        let file = files.entry(path).or_insert_with(|| source::read(path));
        let first = line.saturating_sub(AROUND).max(1);
        for (number, text) in (first..=line + AROUND).zip(file.iter().skip(first - 1)) {
            excerpt.lines.entry(number).or_insert_with(|| {
                let text = text::shorten(text.clone(), MAX_LINE);
                bytes += text.len() + 10;
                text
            });
        }
    }
    excerpts
}
