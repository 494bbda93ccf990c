//! A stack whose own line has been found.

use std::ops::Range;

use symbols::{FrameKind, SourceFrame};
use text::{base_name, counted};

use crate::Evidence;
use crate::choice::{Judged, choose};
use crate::managed;
use crate::origin::Origin;
use crate::role::Role;
use crate::width::BEFORE_CALLEE;

/// With fewer callers of the user's line in view, the frames inside it give way.
const MIN_CALLERS: usize = 3;

/// The calls of a stack, innermost first.
#[derive(Clone, Debug)]
pub struct Calls<'a> {
    calls: Vec<Judged<'a>>,
    /// The index of the one after which it is named.
    line: usize,
}

/// The part of a stack that is shown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Excerpt {
    /// The indexes of its calls.
    pub shown: Range<usize>,
    /// How many follow them.
    pub outer: usize,
}

impl<'a> Calls<'a> {
    pub fn new(mut calls: Vec<(SourceFrame<'a>, Evidence)>) -> Self {
        managed::weigh(&mut calls);
        Self { line: choose(&calls), calls }
    }

    /// Those that text shows: all but the interpreter's own, unless the user has asked for those.
    pub fn shown(&self) -> Self {
        let is_shown = |&(index, (_, evidence)): &(usize, &Judged)| {
            index == self.line || !(evidence.origin == Origin::Interpreter && evidence.may_hide)
        };
        let shown = || self.calls.iter().enumerate().filter(is_shown);
        let line = shown().take_while(|&(index, _)| index < self.line).count();
        Self { calls: shown().map(|(_, judged)| *judged).collect(), line }
    }

    pub fn all(&self) -> impl DoubleEndedIterator<Item = SourceFrame<'a>> {
        self.calls.iter().map(|judged| judged.0)
    }

    /// Whether the Python interpreter made the innermost call.
    pub fn is_by_interpreter(&self) -> bool {
        self.calls.first().is_some_and(|(_, evidence)| evidence.origin == Origin::Interpreter)
    }

    pub fn get(&self, range: Range<usize>) -> impl Iterator<Item = SourceFrame<'a>> {
        self.calls[range].iter().map(|judged| judged.0)
    }

    /// The call after which the stack is named, unless it has none at all.
    pub fn line(&self) -> Option<SourceFrame<'a>> {
        self.calls.get(self.line).map(|judged| judged.0)
    }

    /// Whether an allocator's library made the innermost call, as when it maps more for the heap.
    /// The user's line is then only the one that happened to need a block.
    pub fn is_by_allocator(&self) -> bool {
        let library = self.calls.first().and_then(|(call, _)| call.library);
        let name = library.map(|library| base_name(&library.path)).unwrap_or_default();
        ["libjemalloc", "libtcmalloc", "libmimalloc"]
            .iter()
            .any(|it| name.starts_with(it.as_bytes()))
    }

    /// How many calls lie inside [`Self::line`].
    pub fn inner(&self) -> usize {
        self.line
    }

    /// How many calls, from the innermost, decide its name. Others could only if these turn out not
    /// to be the user's.
    pub fn decisive(&self) -> usize {
        match self.calls.get(self.line) {
            Some((_, evidence)) if evidence.origin == Origin::Own => self.line + 1,
            _ => self.calls.len(),
        }
    }

    /// The library function that [`Self::line`] called. A wrapper in the program's own code is none.
    pub fn callee(&self) -> Option<SourceFrame<'a>> {
        self.callee_index().map(|index| self.calls[index].0)
    }

    fn callee_index(&self) -> Option<usize> {
        let index =
            self.calls[..self.line].iter().rposition(|it| it.1.origin != Origin::Interpreter)?;
        let (call, evidence) = &self.calls[index];
        let is_wrapper = matches!(evidence.role, Role::Allocator | Role::Shim)
            || call.location.function.is_empty() && call.library == self.line()?.library;
        let is_library = matches!(evidence.origin, Origin::Library | Origin::Runtime);
        (is_library || !is_wrapper).then_some(index)
    }

    /// Each call, and whether it can be folded away: it starts the program, or is a library's or the
    /// interpreter's. [`Self::callee`] stays.
    pub fn foldable(&self) -> impl DoubleEndedIterator<Item = (SourceFrame<'a>, bool)> {
        let (end, callee) = (self.start_up(), self.callee_index());
        self.calls.iter().enumerate().map(move |(index, &(call, evidence))| {
            let is_foreign = match evidence.origin {
                Origin::Interpreter => evidence.may_hide,
                _ => self.is_between_own(index),
            };
            (call, index != self.line && Some(index) != callee && (is_foreign || index >= end))
        })
    }

    /// Its name for people, such as `load_rows db.cpp:17, in vector::push_back`.
    pub fn name(&self) -> Option<String> {
        let callee = self.callee().map(|call| format!("{BEFORE_CALLEE}{}", call.short_function()));
        Some(self.line()?.label() + &callee.unwrap_or_default())
    }

    /// Whether a call is in a library, and the stack has better.
    fn is_between_own(&self, index: usize) -> bool {
        let is_library = |index: usize| {
            matches!(
                self.calls[index].1.origin,
                Origin::Library | Origin::Runtime | Origin::Interpreter
            )
        };
        is_library(index) && !is_library(self.line)
    }

    /// The callers of [`Self::line`] that are the user's too.
    pub fn callers(&self) -> impl Iterator<Item = SourceFrame<'a>> {
        let own = (self.line + 1..self.start_up()).filter(|&index| !self.is_between_own(index));
        own.map(|index| self.calls[index].0)
    }

    /// Where the runtime's calls begin that lead to `main` or to a thread's first function.
    fn start_up(&self) -> usize {
        let first = self.calls.iter().position(|(_, evidence)| evidence.role == Role::StartUp);
        let calls = &self.calls[..first.unwrap_or(self.calls.len())];
        // Code in no file counts as the runtime's, and may be the only sign of a JIT compiler.
        let last = calls.iter().rposition(|(call, evidence)| {
            let is_shown_interpreter = evidence.origin == Origin::Interpreter && !evidence.may_hide;
            !matches!(evidence.origin, Origin::Runtime | Origin::Interpreter)
                || is_shown_interpreter
                || call.library.is_none() && call.kind != FrameKind::Python
        });
        last.map_or(self.calls.len(), |last| last.max(self.line) + 1)
    }

    /// At most `depth` calls, among them the user's line.
    pub fn excerpt(&self, depth: usize) -> Excerpt {
        self.cut(depth, self.calls.len())
    }

    /// At most `depth` calls for people, among them the user's line, and a line for each run that is
    /// left out. The start-up code always is. If the rest is too long, so are libraries' calls that
    /// lie between the user's own. `is_truncated` tells whether the stack lacks its outer calls.
    pub fn lines(&self, depth: usize, is_truncated: bool) -> Vec<String> {
        self.shown().all_lines(depth, is_truncated)
    }

    fn all_lines(&self, depth: usize, is_truncated: bool) -> Vec<String> {
        let end = self.start_up();
        let Excerpt { shown, outer } = self.cut(depth, end);
        let left_out = |count: usize, noun| format!("... {}", counted(count as u64, noun));
        let mut lines =
            Vec::from_iter((shown.start > 0).then(|| left_out(shown.start, "inner frame")));
        let (mut index, mut room) = (shown.start, depth);
        while index < end && room > 0 {
            let run = (index..end).take_while(|&index| self.is_between_own(index)).count();
            if outer > 0 && index > self.line && run > 1 && index + run < end {
                lines.push(left_out(run, "library frame"));
                index += run;
            }
            lines.push(self.calls[index].0.describe());
            (index, room) = (index + 1, room - 1);
        }
        lines.extend(match (end - index, is_truncated) {
            (0, false) => None,
            (0, true) => Some("... truncated".into()),
            (more, false) => Some(left_out(more, "more frame")),
            (more, true) => Some(left_out(more, "more frame") + ", then truncated"),
        });
        if depth > 0 { lines } else { Vec::new() }
    }

    fn cut(&self, depth: usize, length: usize) -> Excerpt {
        let start = match length.min(self.line + 1 + MIN_CALLERS) <= depth {
            true => 0,
            false => self.line.saturating_sub(usize::from(depth > 1)),
        };
        let end = length.min(start.saturating_add(depth));
        Excerpt { shown: start..end, outer: length - end }
    }
}
