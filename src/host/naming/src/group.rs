//! Pooling the stacks that share a line, a function, a file or a library.

use symbols::SourceFrame;
use text::{base_name, escape};

use crate::Calls;

/// What the stacks of one group share. Each is that of the user's line.
#[derive(Clone, Copy, Debug, PartialEq, Eq, clap::ValueEnum)]
pub enum Grouping {
    Line,
    Function,
    File,
    Library,
    Stack,
}

/// Is equal for the stacks of one group.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct GroupKey {
    /// A source file, or else a library.
    path: Vec<u8>,
    function: Vec<u8>,
    line: u32,
}

fn library<'a>(call: &SourceFrame<'a>) -> &'a [u8] {
    call.library.map_or(&[], |library| &library.path)
}

fn file_or_library<'a>(call: &SourceFrame<'a>) -> &'a [u8] {
    if call.location.file.is_empty() { library(call) } else { &call.location.file }
}

impl Grouping {
    /// That of `--group`, or else the default of the output.
    pub fn or_default(flag: Option<Self>, is_json: bool) -> Self {
        flag.unwrap_or(if is_json { Self::Stack } else { Self::Line })
    }

    /// What a list of its groups counts.
    pub fn noun(self) -> &'static str {
        ["site", "function", "file", "library", "site"][self as usize]
    }

    /// The key of a stack that is named after `line`, or `None` if each stack stands alone.
    pub fn key(self, line: Option<SourceFrame>) -> Option<GroupKey> {
        let Some(call) = line else { return (self != Self::Stack).then(GroupKey::default) };
        let (path, line) = (file_or_library(&call).to_vec(), call.location.line);
        Some(match self {
            // One line can be in many functions: a template's instances, or a closure and its host.
            Self::Line if line > 0 => GroupKey { path, line, ..GroupKey::default() },
            Self::Line | Self::Function => {
                GroupKey { path, function: call.folded_function(), line: 0 }
            }
            Self::File => GroupKey { path, ..GroupKey::default() },
            Self::Library => GroupKey { path: library(&call).into(), ..GroupKey::default() },
            Self::Stack => return None,
        })
    }

    /// As [`Self::key`], and the same for a build in another directory.
    pub fn portable_key(self, line: Option<SourceFrame>) -> Option<GroupKey> {
        let mut key = self.key(line)?;
        key.path = base_name(&key.path).into();
        Some(key)
    }

    /// A group's name for people, from any of its stacks.
    pub fn name(self, calls: &Calls) -> Option<String> {
        match self {
            Self::Line | Self::Stack => calls.name(),
            Self::Function => calls.line().map(|call| call.function_text()),
            Self::File | Self::Library => self.whole_name(calls),
        }
    }

    /// A group's name for programs, with nothing folded away.
    pub fn whole_name(self, calls: &Calls) -> Option<String> {
        let call = calls.line()?;
        let path = |path: &[u8]| if path.is_empty() { call.function_text() } else { escape(path) };
        Some(match self {
            Self::Line | Self::Stack => call.whole_label(),
            Self::Function => escape(&call.function()),
            Self::File => path(file_or_library(&call)),
            Self::Library => path(library(&call)),
        })
    }
}
