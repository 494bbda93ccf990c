//! What users write to excuse leaks: LeakSanitizer's suppressions, with lines for other resources
//! too; Valgrind's; and baselines.

#![forbid(unsafe_code)]

pub mod baseline;
mod lines;
mod mangled;
mod respell;
mod valgrind;

use std::path::{Path, PathBuf};

use bstr::ByteSlice;
use resource::Resource;
use symbols::{FrameKind, SourceFrame, fold};
use text::pattern::matches;
use text::{escape, file};

use crate::baseline::Leak;
pub use crate::lines::{Fault, ReadError};
use crate::lines::{Line, quote};
use crate::respell::{bare_name, respell};

/// The type of a line that is about the heap.
pub const LEAK: &str = "leak";
/// What begins a comment that narrows the next line to one known leak.
pub const ONLY: &str = "only:";
/// What LeakSanitizer calls a library that has been unloaded.
const UNKNOWN_MODULE: &[u8] = b"<unknown module>";

/// One line of a file, or one of Valgrind's entries.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Suppression {
    pub file: String,
    /// From 1.
    pub line: usize,
    /// `leak`, or the name of a resource or of a family of them.
    kind: String,
    rule: Rule,
    /// The one leak that it is for, if a comment says so.
    pub only: Option<Leak>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
enum Rule {
    /// What a function, source file or library on the stack must match.
    Anywhere {
        pattern: Vec<u8>,
        respelled: Option<Vec<u8>>,
    },
    Valgrind(valgrind::Entry),
}

/// The files that `RTRACE_SUPPRESSIONS` names.
pub fn paths_from_env() -> Vec<PathBuf> {
    let list = std::env::var_os(resource::env::SUPPRESSIONS).unwrap_or_default();
    std::env::split_paths(&list).filter(|path| !path.as_os_str().is_empty()).collect()
}

/// As [`matches`], for a pattern from a file. Reading made the spaces in the pattern plain, so a
/// name with other spaces needs the same.
fn matches_name(pattern: &[u8], name: &[u8]) -> bool {
    let is_plain = name.iter().all(|byte| (b' '..=b'~').contains(byte));
    match is_plain {
        true => matches(pattern, name),
        false => matches(pattern, file::plain_spaces(&name.to_str_lossy()).as_bytes()),
    }
}

fn parse_line(text: &str) -> Result<(String, Vec<u8>), String> {
    let Some((kind, pattern)) = text.split_once(':') else {
        return Err(format!("{} has no type; write leak:PATTERN or RESOURCE:PATTERN", quote(text)));
    };
    let (given, pattern) = (kind.trim(), pattern.trim());
    let kind = lines::resource_name(given);
    if kind != LEAK && !Resource::could_be_named(&kind) {
        Err(format!("{} is not a type; write leak, or a resource such as file.fd", quote(given)))
    } else if pattern.is_empty() {
        Err(format!("no pattern follows {}", quote(given)))
    } else {
        Ok((kind, pattern.into()))
    }
}

impl Suppression {
    /// Reads some files.
    pub fn read_all(paths: &[impl AsRef<Path>]) -> Result<Vec<Self>, ReadError> {
        lines::read_all(paths, Self::parse)
    }

    /// Reads the contents of a file, which may mix the two formats.
    pub fn parse(file: &str, bytes: &[u8]) -> Result<Vec<Self>, Fault> {
        let text = lines::decode(file, bytes)?;
        let (mut lines, mut all, mut only) = (lines::split(file, &text), Vec::new(), None);
        while let Some(line) = lines.next() {
            let (kind, rule) = if let Some(comment) = line.text.strip_prefix('#') {
                // A comment that merely begins with the word is an ordinary one.
                let entry =
                    comment.trim().strip_prefix(ONLY).filter(|text| text.matches('|').count() >= 4);
                only = entry.map(|text| Leak::parse(Line { text, ..line })).transpose()?;
                continue;
            } else if line.text.starts_with('{') {
                let Some(entry) = valgrind::Entry::parse(line, &mut lines)? else {
                    only = None;
                    continue;
                };
                (LEAK.into(), Rule::Valgrind(entry))
            } else {
                line.check()?;
                let (kind, pattern) = parse_line(line.text).map_err(|cause| line.fault(cause))?;
                (kind, Rule::Anywhere { respelled: respell(&pattern), pattern })
            };
            all.push(Self { file: file.into(), line: line.number, kind, rule, only: only.take() });
        }
        Ok(all)
    }

    pub fn is_valgrinds(&self) -> bool {
        matches!(self.rule, Rule::Valgrind(_))
    }

    /// Enough of it to know it by.
    pub fn text(&self) -> String {
        match &self.rule {
            Rule::Anywhere { pattern, .. } => format!("{}:{}", self.kind, escape(pattern)),
            Rule::Valgrind(entry) => format!("{{ {} }}", escape(entry.name.as_bytes())),
        }
    }

    /// Whether it is about the blocks that head what is lost, and about those lost through others.
    pub fn covers_direct_and_indirect(&self) -> [bool; 2] {
        match &self.rule {
            Rule::Anywhere { .. } => [true; 2],
            Rule::Valgrind(entry) => [entry.covers_direct, entry.covers_indirect],
        }
    }

    /// Whether it matches any call whose code is no longer loaded.
    pub fn matches_unloaded(&self) -> bool {
        matches!(&self.rule, Rule::Anywhere { pattern, .. } if pattern.contains_str("unknown") && matches(pattern, UNKNOWN_MODULE))
    }

    /// The resources that it is about, as [`Resource::is_named`] takes them.
    pub fn resources(&self) -> &str {
        if self.kind == LEAK { "memory" } else { &self.kind }
    }

    /// Whether it matches a wrapped function, or one of the calls that led to that.
    pub fn matches<'a>(
        &self,
        wrapped: &'a [u8],
        mut calls: impl Iterator<Item = SourceFrame<'a>>,
    ) -> bool {
        let patterns = match &self.rule {
            Rule::Anywhere { pattern, respelled } => move || [pattern].into_iter().chain(respelled),
            // It lists the frames that Valgrind sees, one after another.
            Rule::Valgrind(entry) => {
                return entry.matches(wrapped, calls.filter(|call| call.kind != FrameKind::Python));
            }
        };
        let fits = |name: &[u8]| patterns().any(|pattern| matches_name(pattern, name));
        fits(wrapped)
            || calls.any(|call| {
                let function = &call.location.function;
                let folded = fold::fold(function);
                fits(function)
                    || fits(symbols::without_parameters(function))
                    || fits(&folded)
                    || fits(fold::short(&folded))
                    || fits(bare_name(
                        function,
                        call.inlined && !call.location.file.ends_with(b".rs"),
                    ))
                    || fits(&call.location.file)
                    || call.library.is_some_and(|library| fits(&library.path))
            })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn untidy_files_read_like_a_clean_one() {
        let read = |bytes: &[u8]| -> Vec<_> {
            let all = Suppression::parse("s", bytes).unwrap().into_iter();
            all.map(|line| line.text()).collect()
        };
        let clean = ["leak:a::b(int, int)", "fd:c"];
        let untidy = "\u{feff}# why\r\n\r\n \tLeak : a::b(int, int)\u{a0}\rfd:\x1b[31mc\x1b[m ";
        assert_eq!(read(untidy.as_bytes()), clean);
        assert_eq!(
            read(&untidy.encode_utf16().flat_map(u16::to_le_bytes).collect::<Vec<_>>()),
            clean
        );
        assert_eq!(read(b"# caf\xe9\r\nleak:a::b(int, int)\r\nfd:c\r\n\x1a"), clean);
        assert_eq!(read("leak:\u{a0}a::b(int,\u{a0}int)\nfd:\u{200b}c\x1a".as_bytes()), clean);
    }

    #[test]
    fn a_narrowing_comment_goes_with_the_entry_that_is_skipped() {
        let only = "# only: memory | a.c:1 | f | malloc | 1\n";
        for (between, is_narrowed) in [("", true), ("{\nn\nMemcheck:Cond\nfun:f\n}\n", false)] {
            let read = Suppression::parse("s", format!("{only}{between}leak:a").as_bytes());
            assert_eq!(read.unwrap()[0].only.is_some(), is_narrowed);
        }
    }

    #[test]
    fn a_name_with_odd_spaces_matches_its_own_pattern() {
        let name = "src/a\u{3000}b\u{a0}é.c";
        let read = Suppression::parse("s", format!("leak:^{name}$").as_bytes()).unwrap();
        assert!(read[0].matches(name.as_bytes(), [].into_iter()));
        assert!(!read[0].matches("src/ab é.c".as_bytes(), [].into_iter()));
    }

    #[test]
    fn a_stray_byte_in_a_pattern_is_refused_with_its_line() {
        for (bytes, start) in [
            (&b"leak:a\nleak:caf\xe9\n"[..], "s:2: this is not UTF-8"),
            (b"leak:a\nleak:b\xa0\n", "s:2: this is not UTF-8"),
            (b"leak:a\nleak:b\xc2\x92\n", "s:2: there is a stray control character"),
            (b"l\0e\0a\0k\0:\0a\0", "s:1: there is a NUL byte, as in UTF-16 with no byte-order"),
        ] {
            let error = Suppression::parse("s", bytes).unwrap_err().to_string();
            assert!(error.starts_with(start), "{error}");
        }
    }

    #[test]
    fn a_faulty_line_gets_its_number_and_cause() {
        for (line, cause) in [
            ("main", "no type"),
            ("laek:a", "not a type"),
            ("leak: ", "no pattern"),
            ("{\nname\nMemcheck:Leak\nfun:malloc", "not closed"),
            ("{\nname\nMemcheck:Leak\n...\n}", "has no frame"),
            ("{\nname\n}", "needs a name"),
            ("# only: memory | a.c:1 | f | malloc | many", "not a number"),
            (&"x".repeat(9000), &format!(": \"{}\"... has no type", "x".repeat(80))),
        ] {
            let error = Suppression::parse("s", format!("leak:a\r\n\r\n{line}").as_bytes());
            let error = error.unwrap_err().to_string();
            assert!(error.starts_with("s:3: ") && error.contains(cause), "{error}");
        }
    }
}
