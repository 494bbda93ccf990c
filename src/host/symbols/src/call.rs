//! The calls that a frame stands for, and the words for each.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use bstr::ByteSlice;
use text::{base_name, escape, shorten};

use crate::fold::{fold, short};
use crate::{FrameKind, Location};

/// Text shortens a function's name beyond this.
const MAX_NAME: usize = 120;

/// A program or a shared library.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Library {
    /// Where it was loaded from.
    pub path: Vec<u8>,
    /// Its GNU build id: empty if it has none.
    pub build_id: Vec<u8>,
}

impl Library {
    pub fn file(&self) -> &Path {
        Path::new(OsStr::from_bytes(&self.path))
    }
}

/// One call as the source has it. A frame holds several where calls were inlined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct SourceFrame<'a> {
    /// The function, file and line, as far as they are known.
    pub location: &'a Location,
    pub kind: FrameKind,
    /// The library that holds the code, if that is native.
    pub library: Option<&'a Library>,
    /// An address inside the call instruction: a link-time address if there is a library.
    pub address: u64,
    /// Whether this function was inlined into the next one.
    pub inlined: bool,
}

impl<'a> SourceFrame<'a> {
    /// The calls of one frame, innermost first: at least one, even if the frame has no name.
    pub fn all(
        locations: &'a [Location],
        kind: FrameKind,
        library: Option<&'a Library>,
        address: u64,
    ) -> impl Iterator<Item = Self> {
        static UNKNOWN: [Location; 1] =
            [Location { function: Vec::new(), file: Vec::new(), line: 0 }];
        let locations = if locations.is_empty() { &UNKNOWN } else { locations };
        locations.iter().enumerate().map(move |(index, location)| Self {
            location,
            kind,
            library: library.filter(|_| kind == FrameKind::Native),
            address,
            inlined: index + 1 < locations.len(),
        })
    }

    /// The function, or the library and offset if the function has no name.
    pub fn function(&self) -> Vec<u8> {
        let address = || format!("{:#x}", self.address).into_bytes();
        match (&self.location.function[..], self.library) {
            ([], Some(library)) => [base_name(&library.path), b"+", &address()].concat(),
            ([], None) if self.address == 0 && self.kind != FrameKind::Native => {
                Location::UNKNOWN.into()
            }
            ([], None) => address(),
            (name, _) => name.into(),
        }
    }

    /// That, [folded](fold) if it is a compiler's name.
    pub fn folded_function(&self) -> Vec<u8> {
        if self.kind == FrameKind::Native { fold(&self.function()) } else { self.function() }
    }

    /// [`Self::function`] for people: folded, escaped and of bounded length.
    pub fn function_text(&self) -> String {
        shorten(escape(&self.folded_function()), MAX_NAME)
    }

    /// Enough of it to know a library's function by, or the library if the function has no name.
    pub fn short_function(&self) -> String {
        match (&self.location.function[..], self.library) {
            ([], Some(library)) => escape(base_name(&library.path)),
            _ if self.kind != FrameKind::Native => self.function_text(),
            _ => shorten(escape(short(&self.folded_function())), MAX_NAME),
        }
    }

    /// The call in few words, such as `load_row db.c:17`.
    pub fn label(&self) -> String {
        self.with_line(self.function_text())
    }

    /// The same for programs, with the function's whole name.
    pub fn whole_label(&self) -> String {
        self.with_line(escape(&self.function()))
    }

    fn with_line(&self, function: String) -> String {
        match base_name(&self.location.file) {
            [] => function,
            file => format!("{function} {}", self.line_in(file)),
        }
    }

    /// The call with all that is needed to find it.
    pub fn describe(&self) -> String {
        let mut text = self.function_text();
        if !self.location.file.is_empty() {
            text += &format!(" at {}", self.line_in(without_hashes(&self.location.file)));
        } else if let Some(library) = self.library {
            text += &format!(" in {}", escape(&library.path));
            if self.location.function.is_empty() && !library.build_id.is_empty() {
                text += &format!(" (build id {})", crate::hex(&library.build_id));
            }
        }
        text + if self.inlined { " (inlined)" } else { "" }
    }

    fn line_in(&self, file: &[u8]) -> String {
        match self.location.line {
            0 => escape(file),
            line => format!("{}:{line}", escape(file)),
        }
    }
}

/// A path in Rust's standard library or registry, from after the directory that a hash names.
fn without_hashes(file: &[u8]) -> &[u8] {
    let registry = || file.split_once_str("/registry/src/").map(|(_, rest)| rest);
    let hashed = file.strip_prefix(b"/rustc/").or_else(registry);
    hashed.and_then(|rest| rest.split_once_str("/")).map_or(file, |(_, rest)| rest)
}

/// A function's name up to its list of parameters, if it has one.
pub fn without_parameters(name: &[u8]) -> &[u8] {
    let Some(close) = name.iter().rposition(|&byte| byte == b')') else { return name };
    // Brackets that more of the name follows are not the list: `(anonymous namespace)::f`.
    if !matches!(name.get(close + 1), None | Some(b' ')) || name[close..].contains(&b'>') {
        return name;
    }
    let mut depth = 0;
    let open = name[..=close].iter().rposition(|&byte| {
        depth += i32::from(byte == b')') - i32::from(byte == b'(');
        depth == 0
    });
    match open.map(|open| &name[..open]) {
        Some(front) if !front.is_empty() && !front.ends_with(b"::operator") => front,
        _ => name,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_last_list_of_parameters_goes() {
        for (name, short) in [
            ("main", "main"),
            ("f(int (*)(char)) const", "f"),
            ("a::operator()(int) [clone .cold]", "a::operator()"),
            ("a::operator()", "a::operator()"),
            ("(anonymous namespace)::f", "(anonymous namespace)::f"),
            ("call<void (int) const>", "call<void (int) const>"),
            ("f(int)::{lambda()#1}::g(long)", "f(int)::{lambda()#1}::g"),
        ] {
            assert_eq!(super::without_parameters(name.as_bytes()), short.as_bytes());
        }
    }
}
