//! One leaking line, in the words that all the files for CI share.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;
use std::path::{Component, Path, PathBuf};

use analysis::check::{Finding, Stage};
use symbols::SourceFrame;
use text::escape;

use super::{View, state};
use crate::report;

/// The most tests, processes and calls that an entry lists.
const MAX_NAMES: usize = 5;
pub const MAX_CALLS: usize = 40;

pub struct Entry<'a> {
    /// Such as `memory-lost`.
    pub rule: String,
    /// What breaking that rule means.
    pub meaning: String,
    /// Whether it only follows from another entry.
    pub is_consequence: bool,
    /// Such as `load_row db.c:17`.
    pub name: String,
    /// The test, or else the program, that has most of it.
    pub owner: String,
    /// Such as `memory lost: 40 B in 1 allocation`.
    pub title: String,
    /// A sentence with the title, the name and the tests or processes.
    pub message: String,
    /// The command lines, and the heaviest stack.
    pub details: String,
    pub line: Option<SourceFrame<'a>>,
    pub stack: Vec<SourceFrame<'a>>,
}

fn listed(names: impl ExactSizeIterator<Item = String>) -> String {
    let more = names.len().saturating_sub(MAX_NAMES);
    let shown = names.take(MAX_NAMES).collect::<Vec<_>>().join(", ");
    if more > 0 { format!("{shown} and {more} more") } else { shown }
}

impl<'a> View<'a> {
    /// The worst first.
    pub(super) fn entries(&self) -> Vec<Entry<'a>> {
        self.check.findings(self.names).iter().map(|finding| self.entry(finding)).collect()
    }

    fn entry(&self, Finding { stage, pooled, tests }: &Finding) -> Entry<'a> {
        let (site, figures) = (pooled.heaviest.site, &pooled.total);
        let (image, calls) = (self.catalog.image(site.image), self.names.calls(site.stack));
        let resource = escape(&image.resource_name(site.resource));
        let amount = report::amount(stage.of(figures), image.shape(site.resource));
        let title = format!("{resource} {}: {amount}", state(*stage, figures));
        let name = calls.name().unwrap_or_else(|| escape(image.function_name(site.function)));
        let mut message = format!("{title} from {name}; in ");
        if !tests.is_empty() {
            message += &format!("{} of ", listed(tests.iter().cloned()));
        }
        message += &listed(pooled.images.iter().map(|&image| self.title(image)));
        let commands = pooled.images.iter().take(MAX_NAMES);
        let commands = commands.map(|&image| report::command_line(self.catalog.image(image)));
        let stack = calls.lines(MAX_CALLS, self.catalog.is_truncated(site.stack));
        let (rule, meaning) = match stage {
            Stage::Lost => ("lost", "Heap blocks that no pointer leads to".into()),
            Stage::Live => {
                ("live", format!("More {resource} is left unreleased than its limit allows"))
            }
            Stage::Peak => {
                ("peak", format!("More {resource} is held at once than its limit allows"))
            }
        };
        Entry {
            rule: format!("{resource}-{rule}"),
            meaning,
            is_consequence: *stage == Stage::Lost && figures.scanned.is_consequence(),
            owner: tests.first().cloned().unwrap_or_else(|| escape(&image.start.name)),
            details: commands
                .chain(stack.iter().map(|line| format!("  {line}")))
                .collect::<Vec<_>>()
                .join("\n"),
            line: calls.line(),
            stack: {
                let shown = calls.shown();
                shown.get(shown.excerpt(MAX_CALLS).shown).collect()
            },
            name,
            title,
            message,
        }
    }

    /// The source file of a call: relative to the root if it lies below that.
    pub(super) fn source_path(&self, call: &SourceFrame) -> Option<PathBuf> {
        let file =
            Path::new(OsStr::from_bytes(Some(&call.location.file).filter(|it| !it.is_empty())?));
        let mut path = PathBuf::new();
        for part in file.components() {
            match part {
                Component::ParentDir if path.file_name().is_some() => _ = path.pop(),
                Component::CurDir => {}
                _ => path.push(part),
            }
        }
        let real = path.is_absolute().then(|| path.canonicalize().ok()).flatten();
        let below = [Some(&path), real.as_ref()]
            .into_iter()
            .find_map(|it| it?.strip_prefix(self.root).ok());
        Some(below.unwrap_or(&path).into())
    }

    /// Why the check is incomplete.
    pub(super) fn doubts(&self) -> Vec<String> {
        self.check
            .doubts
            .iter()
            .map(|doubt| format!("could not check: {}", self.doubt(doubt)))
            .collect()
    }
}
