//! Known leaks: the entries of a baseline, each of which stands for one line of code.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::fmt;
use std::path::Path;

use resource::Resource;
use text::{escape, file, shorten};

use crate::lines::{self, Fault, Line, ReadError, quote};

/// What a baseline begins with.
pub const BASELINE_HEADER: &str = "\
# The known leaks, for `rtrace check --baseline`. Each covers one line, also after that has moved.
# resource | file:line | function <- caller, if only for that | what it calls | bytes of each | source
";
const CALLED_BY: &str = "<-";
const MAX_SOURCE_LETTERS: usize = 120;

/// A line that leaks. An empty text or a 0 is not known.
#[derive(Clone, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Leak {
    /// The base name of the source file, or else of the library.
    pub file: String,
    pub line: u32,
    pub resource: String,
    pub function: String,
    /// If the function hands its blocks out, the one that has lost them.
    pub caller: String,
    pub callee: String,
    pub size: u64,
    pub source: String,
}

/// A name as it stands in a field. Reading a file changes nothing in it.
pub fn field(name: &[u8]) -> String {
    tidy(&escape(name)).replace('|', "\\x7c").replace(CALLED_BY, "<\\x2d")
}

fn tidy(text: &str) -> String {
    let plain = file::plain_spaces(text).replace(char::REPLACEMENT_CHARACTER, "?");
    plain.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// A line of code as it stands in the last field.
pub fn source_field(code: &str) -> String {
    shorten(tidy(&code.replace(|it: char| it.is_control(), " ")), MAX_SOURCE_LETTERS)
}

impl fmt::Display for Leak {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { file, line, resource, function, caller, callee, size, source } = self;
        let function =
            if caller.is_empty() { function } else { &format!("{function} {CALLED_BY} {caller}") };
        let whole =
            format!("{resource} | {file}:{line} | {function} | {callee} | {size} | {source}");
        f.write_str(whole.strip_suffix(" | ").filter(|_| source.is_empty()).unwrap_or(&whole))
    }
}

impl Leak {
    pub(crate) fn parse(line: Line) -> Result<Self, Fault> {
        line.check()?;
        let fields: Vec<_> = line.text.splitn(6, '|').map(tidy).collect();
        let [resource, place, function, rest @ ..] = &fields[..] else {
            let form = "RESOURCE | FILE:LINE | FUNCTION, as --write-baseline does";
            return Err(
                line.fault(format!("{} is not a known leak; write {form}", quote(line.text)))
            );
        };
        let resource = lines::resource_name(resource);
        if !Resource::could_be_named(&resource) {
            return Err(line.fault(format!(
                "{} is not a resource, such as memory or file.fd",
                quote(&resource)
            )));
        }
        let numbered = place
            .rsplit_once(':')
            .and_then(|(file, line)| Some((file.trim(), line.trim().parse().ok()?)));
        let (file, number) = numbered.unwrap_or((place, 0));
        let (function, caller) = function.split_once(CALLED_BY).unwrap_or((function, ""));
        let optional = |index: usize| rest.get(index).cloned().unwrap_or_default();
        let size = match &*optional(1) {
            "" => 0,
            size => size
                .parse()
                .map_err(|_| line.fault(format!("{} is not a number of bytes", quote(size))))?,
        };
        let file = file.rsplit('/').next().unwrap_or(file).into();
        Ok(Self {
            file,
            line: number,
            resource,
            function: tidy(function),
            caller: tidy(caller),
            callee: optional(0),
            size,
            source: optional(2),
        })
    }

    /// How well `found` passes for this one, unless it is another line of the same function.
    fn likeness(&self, found: &Self) -> Option<impl Ord + use<>> {
        let bare = |leak: &Self| leak.source.replace(' ', "");
        let has_sources = !self.source.is_empty() && !found.source.is_empty();
        let is_same_source = has_sources && bare(self) == bare(found);
        let (is_same_size, is_same_callee) = (self.size == found.size, self.callee == found.callee);
        let distance = self.line.abs_diff(found.line);
        let fits = match has_sources {
            true => is_same_size && distance == 0,
            false => is_same_size || is_same_callee || self.callee.is_empty(),
        };
        let is_alike = is_same_source || fits && self.file == found.file;
        (is_alike && Resource::is_named(&self.resource, found.resource.as_bytes())).then_some((
            is_same_source,
            is_same_size,
            is_same_callee,
            Reverse(distance),
        ))
    }
}

/// Gives each of the `known` leaks the index of at most one of those `found`, and no two the same.
/// `may_pair` can forbid a pair of indexes.
pub fn pair(
    known: &[&Leak],
    found: &[&Leak],
    may_pair: impl Fn(usize, usize) -> bool,
) -> Vec<Option<usize>> {
    let mut by_function = HashMap::<_, Vec<_>>::new();
    found
        .iter()
        .zip(0..)
        .for_each(|(leak, index)| by_function.entry(&leak.function).or_default().push(index));
    let mut pairs = Vec::new();
    for (old, leak) in known.iter().enumerate() {
        let candidates = by_function
            .get(&leak.function)
            .into_iter()
            .flatten()
            .filter(|&&new| may_pair(old, new));
        pairs.extend(
            candidates.filter_map(|&new| Some((Reverse(leak.likeness(found[new])?), old, new))),
        );
    }
    pairs.sort();
    let (mut partners, mut is_taken) = (vec![None; known.len()], vec![false; found.len()]);
    for (_, old, new) in pairs {
        if partners[old].is_none() && !std::mem::replace(&mut is_taken[new], true) {
            partners[old] = Some(new);
        }
    }
    partners
}

/// One entry of a baseline.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct KnownLeak {
    pub file: String,
    /// From 1.
    pub line: usize,
    pub leak: Leak,
}

impl KnownLeak {
    pub fn read_all(paths: &[impl AsRef<Path>]) -> Result<Vec<Self>, ReadError> {
        lines::read_all(paths, Self::parse)
    }

    /// Reads the contents of a file.
    pub fn parse(file: &str, bytes: &[u8]) -> Result<Vec<Self>, Fault> {
        let text = lines::decode(file, bytes)?;
        let entries = lines::split(file, &text).filter(|line| !line.is_comment());
        entries
            .map(|line| Ok(Self { file: file.into(), line: line.number, leak: Leak::parse(line)? }))
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn leaks(text: &str) -> Vec<Leak> {
        KnownLeak::parse("b", text.as_bytes()).unwrap().into_iter().map(|it| it.leak).collect()
    }

    #[test]
    fn an_entry_follows_its_line_and_no_other() {
        let known = "memory | db.c:17 | load | malloc | 40 | row = malloc(n);";
        for (found, partner) in [
            ("memory | db.c:30 | load | malloc | 99 | row  =  malloc( n );", Some(0)),
            ("memory | rows.c:3 | load | malloc | 40 | row = malloc(n);", Some(0)),
            ("memory | db.c:17 | load | malloc | 40 | rows = malloc(n);", Some(0)),
            ("memory | db.c:30 | load | malloc | 41", Some(0)),
            (
                "memory | db.c:17 | load | malloc | 8 | key = malloc(8);\nmemory | db.c:18 | load | malloc | 40 | row = malloc(n);",
                Some(1),
            ),
            (
                "memory | db.c:17 | load | malloc | 8\nmemory | db.c:18 | load | malloc | 40",
                Some(1),
            ),
            ("memory | db.c:18 | load | malloc | 40 | key = malloc(40);", None),
            ("memory | db.c:18 | load | strdup | 7", None),
            ("memory | db.c:17 | store | malloc | 40 | row = malloc(n);", None),
            ("file.fd | db.c:17 | load | malloc | 40 | row = malloc(n);", None),
        ] {
            let (old, new) = (leaks(known), leaks(found));
            assert_eq!(pair(&[&old[0]], &Vec::from_iter(&new), |_, _| true), [partner], "{found}");
        }
    }

    #[test]
    fn any_names_are_read_back() {
        let name = field("op<-|\t\u{a0}\u{fffd}\u{200b} \x1b[0m#".as_bytes());
        let [file, function, caller, callee] = [(); 4].map(|()| name.clone());
        let source = source_field("\tif (a || b) s = \"\x1b[0m\u{fffd}\"; |");
        let leak = Leak {
            file,
            line: 3,
            resource: "memory".into(),
            function,
            caller,
            callee,
            size: 9,
            source,
        };
        assert_eq!(leaks(&format!("{BASELINE_HEADER}{leak}")), [leak]);
    }

    #[test]
    fn a_faulty_line_gets_its_number_and_cause() {
        for (line, cause) in [
            ("leak:load", "is not a known leak"),
            ("<<<<<<< HEAD", "is not a known leak"),
            ("memroy | a.c:1 | f", "is not a resource"),
            ("memory | a.c:1 | f | malloc | many", "is not a number"),
        ] {
            let error =
                KnownLeak::parse("b", format!("\r\n{line}").as_bytes()).unwrap_err().to_string();
            assert!(error.starts_with("b:2: ") && error.contains(cause), "{error}");
        }
    }
}
