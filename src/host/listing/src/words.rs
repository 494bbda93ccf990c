//! A site in words, as `stat`, `top` and the PMDA show it.

use std::hash::{BuildHasher, BuildHasherDefault, DefaultHasher};

use ledgers::Example;
use naming::{Calls, Grouping, Naming};
use resource::Resource;
use symbolizer::Stack;
use symbols::fold::fold;
use text::escape;

use crate::Description;

/// The name of the site that takes what found no room for a site of its own.
pub const OVERFLOW: &str = "other";

/// Is the same for the sites of one resource and group, unless each stack stands alone.
pub fn group_key(
    resource: Resource,
    stack: &Stack,
    grouping: Grouping,
    naming: &Naming,
) -> Option<u64> {
    let key = grouping.key(stack.judge(naming).line())?;
    Some(BuildHasherDefault::<DefaultHasher>::new().hash_one((resource, key)))
}

impl Description {
    /// Its calls. An overflow site has none.
    pub fn calls(&self, naming: &Naming) -> Calls<'_> {
        self.stack.as_ref().map_or_else(|| Calls::new(Vec::new()), |stack| stack.judge(naming))
    }

    /// A number that is the same for the sites of one resource and line, once that line is known.
    pub fn line_key(&self, resource: Resource, naming: &Naming) -> Option<u64> {
        let stack = self.stack.as_ref().filter(|stack| stack.is_named(naming))?;
        group_key(resource, stack, Grouping::Line, naming)
    }

    /// What it is called if its calls give no name.
    pub fn default_name(&self) -> String {
        if self.stack.is_some() { "[unknown]" } else { OVERFLOW }.into()
    }

    /// Its group in few words, such as `load_rows db.cpp:17, in vector::push_back`.
    pub fn name(&self, grouping: Grouping, naming: &Naming) -> String {
        grouping.name(&self.calls(naming)).unwrap_or_else(|| self.default_name())
    }

    /// A line for at most `depth` calls of its stack, among them the user's line.
    pub fn excerpt_lines(&self, depth: usize, naming: &Naming) -> Vec<String> {
        let calls = self.calls(naming);
        calls.lines(depth, self.stack.as_ref().is_some_and(|stack| stack.truncated))
    }

    /// A line for each call of its stack, innermost first.
    pub fn stack_lines(&self, naming: &Naming) -> Vec<String> {
        let Some(stack) = &self.stack else { return Vec::new() };
        let calls = stack.judge(naming).shown();
        let lines = calls.all().map(|call| call.describe());
        lines.chain(stack.truncated.then(|| "... truncated".into())).collect()
    }

    /// The kind and the path or peer of its example, as far as it has them.
    pub fn example_text(&self) -> String {
        let Example { kind, text, .. } = self.example();
        let is_function = self.stack.as_ref().is_some_and(|stack| stack.start.is_some());
        let text = if is_function { fold(&text) } else { text };
        let parts = [&kind, &text].into_iter().filter(|part| !part.is_empty());
        parts.map(|part| escape(part)).collect::<Vec<_>>().join(" ")
    }
}
