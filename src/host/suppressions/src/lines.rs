//! The lines of a file that a user has written, and what can be wrong with one.

use std::path::Path;

use resource::Resource;
use text::file;

/// The largest file to read.
pub const MAX_MEBIBYTES: u64 = 16;

/// A line that makes no sense.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{file}:{line}: {cause}")]
pub struct Fault {
    pub file: String,
    pub line: usize,
    pub cause: String,
}

/// Why a file cannot be used.
#[derive(Debug, thiserror::Error)]
pub enum ReadError {
    #[error("cannot read {0}: {1}")]
    File(String, std::io::Error),
    #[error(transparent)]
    Line(#[from] Fault),
}

/// A line that is not blank, without the space around it.
#[derive(Clone, Copy)]
pub struct Line<'a> {
    pub file: &'a str,
    /// From 1.
    pub number: usize,
    pub text: &'a str,
}

impl Line<'_> {
    pub fn is_comment(&self) -> bool {
        self.text.starts_with('#')
    }

    pub fn fault(&self, cause: impl Into<String>) -> Fault {
        Fault { file: self.file.into(), line: self.number, cause: cause.into() }
    }

    /// Refuses what no name can hold.
    pub fn check(&self) -> Result<(), Fault> {
        file::check_decoded(self.text).map_err(|cause| self.fault(cause))?;
        match self.text.chars().find(|letter| letter.is_control()) {
            Some(control) => Err(self.fault(format!(
                "there is a stray control character, {}",
                control.escape_unicode()
            ))),
            None => Ok(()),
        }
    }
}

/// Enough of a text to know it by, in quotes.
pub fn quote(text: &str) -> String {
    let cut = text.char_indices().nth(80).map(|(end, _)| &text[..end]);
    cut.map_or_else(|| format!("{text:?}"), |start| format!("{start:?}..."))
}

/// A resource's name as it was typed. Only that of a custom one keeps its case.
pub fn resource_name(given: &str) -> String {
    if given.starts_with(Resource::CUSTOM_PREFIX) { given.into() } else { given.to_lowercase() }
}

pub fn decode(file: &str, bytes: &[u8]) -> Result<String, Fault> {
    file::decode(bytes).map_err(|cause| Fault {
        file: file.into(),
        line: cause.line,
        cause: cause.to_string(),
    })
}

pub fn split<'a>(file: &'a str, text: &'a str) -> impl Iterator<Item = Line<'a>> {
    let lines =
        text.lines().zip(1..).map(move |(text, number)| Line { file, number, text: text.trim() });
    lines.filter(|line| !line.text.is_empty())
}

/// What `parse` makes of the name and the contents of each file.
pub fn read_all<T>(
    paths: &[impl AsRef<Path>],
    parse: fn(&str, &[u8]) -> Result<Vec<T>, Fault>,
) -> Result<Vec<T>, ReadError> {
    let mut all = Vec::new();
    for path in paths.iter().map(AsRef::as_ref) {
        let name = path.to_string_lossy();
        let bytes = file::read(path, MAX_MEBIBYTES)
            .map_err(|cause| ReadError::File(name.to_string(), cause))?;
        all.extend(parse(&name, &bytes)?);
    }
    Ok(all)
}
