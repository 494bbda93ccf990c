//! A call tree as DOT or as a picture.

mod dot;
mod layout;
mod picture;

use analysis::calltree::{CallTree, Label, Measure, Node};

pub use dot::write_dot;
pub use picture::draw;

use text::{counted, escape, shorten, size};

/// Graphviz refuses a quoted text of more than 16 KiB.
const MAX_LINE: usize = 1000;

/// What a tree shows, and then which of its nodes.
pub fn describe(tree: &CallTree, unreleased: &str) -> [String; 2] {
    let state = if tree.options.with_released { "acquired" } else { unreleased };
    let number = counted(tree.total.count, "allocation");
    let whole = match tree.in_bytes {
        true => format!("{} in {number} {state}", size(tree.total.requested)),
        false => format!("{number} {state}"),
    };
    let shown = match tree.options.measure {
        Measure::Topmost(_) => {
            format!(
                "calls on the {} with the highest addresses",
                counted(tree.topmost.len() as u64, "stack")
            )
        }
        _ => format!("calls with at least {}% of that", tree.options.limit),
    };
    [whole, shown]
}

/// A node's name, its place if it has one, and its figures.
fn lines(tree: &CallTree, node: &Node) -> Vec<String> {
    let mut lines = match &node.label {
        Label::Call(name) => [&name.function, &name.place]
            .into_iter()
            .filter(|part| !part.is_empty())
            .map(|part| shorten(escape(part), MAX_LINE))
            .collect(),
        Label::Hidden(1) => vec!["a function".into()],
        Label::Hidden(number) => vec![format!("{number} functions")],
    };
    let (percent, count) = (node.percent, node.weight.count);
    lines.push(match tree.in_bytes {
        true => {
            format!("{percent}% ({}KB / {count})", node.weight.requested.saturating_add(512) / 1024)
        }
        false => format!("{percent}% ({count})"),
    });
    lines
}
