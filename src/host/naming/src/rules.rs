//! The evidence of one call, and the user's say in it.

use std::num::NonZeroU16;

use symbols::{FrameKind, SourceFrame, fold};
use text::pattern;

use crate::managed;
use crate::origin::{self, Origin};
use crate::role::{self, Role};

/// Flags by which a user corrects whose code is whose. Each adds to a variable.
#[derive(Clone, Debug, Default, clap::Args)]
#[group(skip)]
#[command(next_help_heading = "Naming")]
pub struct Marks {
    /// Functions, source files or libraries that are your own code, beside those in RTRACE_MINE
    #[arg(long, value_name = "PATTERNS")]
    pub mine: Vec<String>,
    /// Those that are not, beside those in RTRACE_NOT_MINE
    #[arg(long, value_name = "PATTERNS")]
    pub not_mine: Vec<String>,
    /// More allocator wrappers after which no site is named, beside those in RTRACE_SHIMS
    #[arg(long, value_name = "FUNCTIONS")]
    pub shims: Vec<String>,
    /// Show CPython's own native frames among the Python ones, as RTRACE_INTERPRETER_FRAMES does
    #[arg(long)]
    pub interpreter_frames: bool,
}

/// What one call tells of whose code it is, whatever the rest of its stack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Evidence {
    pub(crate) origin: Origin,
    pub(crate) role: Role,
    /// Whether the user gave its origin, which nothing else on the stack then overrules.
    pub(crate) is_marked: bool,
    /// Whether text leaves it out if it turns out to be the interpreter's.
    pub(crate) may_hide: bool,
    /// Where in its file's path the name of an installed Python package begins.
    pub(crate) package: Option<NonZeroU16>,
}

/// How calls are judged.
#[derive(Clone, Debug, Default)]
pub struct Naming {
    shims: Vec<String>,
    /// Each pattern with what it stands for, the longest first.
    marks: Vec<(String, Origin)>,
    shows_interpreter: bool,
}

fn words(lists: &[String]) -> impl Iterator<Item = &str> {
    lists.iter().flat_map(|list| list.split(',')).map(str::trim).filter(|word| !word.is_empty())
}

impl Marks {
    /// The rules that these flags and the variables give.
    pub fn naming(&self) -> Naming {
        let with = |variable, lists: &[String]| {
            let value = std::env::var_os(variable).map(|value| value.to_string_lossy().into());
            value.into_iter().chain(lists.iter().cloned()).collect()
        };
        Naming::new(&Self {
            mine: with("RTRACE_MINE", &self.mine),
            not_mine: with("RTRACE_NOT_MINE", &self.not_mine),
            shims: with("RTRACE_SHIMS", &self.shims),
            interpreter_frames: self.interpreter_frames
                || std::env::var_os("RTRACE_INTERPRETER_FRAMES")
                    .is_some_and(|it| !it.is_empty() && it != "off"),
        })
    }
}

impl Naming {
    /// Those of the variables alone.
    pub fn from_env() -> Self {
        Marks::default().naming()
    }

    pub(crate) fn new(Marks { mine, not_mine, shims, interpreter_frames }: &Marks) -> Self {
        let shims = words(shims).map(|name| name.trim_start_matches('_'));
        let mine = words(mine).map(|pattern| (pattern.to_owned(), Origin::Own));
        let not_mine = words(not_mine).map(|pattern| (pattern.to_owned(), Origin::Library));
        let mut marks: Vec<_> = mine.chain(not_mine).collect();
        marks.sort_by_key(|(pattern, _)| std::cmp::Reverse(pattern.len()));
        Self {
            shims: shims.filter(|name| !name.is_empty()).map(String::from).collect(),
            marks,
            shows_interpreter: *interpreter_frames,
        }
    }

    pub fn judge(&self, call: &SourceFrame) -> Evidence {
        let (function, file) = (&call.location.function, &call.location.file);
        let is_native = call.kind == FrameKind::Native;
        let folded = fold::fold(function);
        let origin = if is_native { origin::of(call) } else { managed::origin_of(call) };
        // Template arguments and inlined headers would make `std::vector<app::Row>` a part of `app`.
        let mark = self.marks.iter().find(|(pattern, _)| {
            let fits = |name: &[u8]| pattern::matches(pattern.as_bytes(), name);
            fits(&folded)
                || fits(file)
                || call.library.is_some_and(|library| fits(&library.path))
                    && origin::of_source(call).is_none()
        });
        Evidence {
            origin: match mark {
                Some((_, Origin::Library)) if origin == Origin::Runtime => origin,
                _ => mark.map_or(origin, |mark| mark.1),
            },
            role: match role::of(function, &folded, &self.shims) {
                // The lists of names are those of native code.
                role if is_native || role == Role::Shim => role,
                _ => Role::Plain,
            },
            is_marked: mark.is_some(),
            may_hide: !self.shows_interpreter,
            package: managed::find_package(call),
        }
    }
}
