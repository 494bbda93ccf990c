//! Pages that need no server and no network: the explorer, and the comparison of traces.
//!
//! Each is a shell with its figures as JSON and the scripts of `web/`, which draw the rest.

mod comparison;
mod explorer;
mod scripts;
mod stacks;

use std::io::{self, Write};

use serde::Serialize;

pub use self::comparison::write as write_comparison;
pub use self::explorer::write as write_explorer;
pub(crate) use self::explorer::write_with;
use crate::scene::markup;

/// What a page says with no script.
pub(crate) struct Shell {
    pub title: String,
    /// Lines under the title, such as the filter.
    pub notes: Vec<String>,
    pub warnings: Vec<String>,
    /// Markup that stands in for the script's own answer, if it is not empty.
    pub answer: String,
    /// What the command would have printed.
    pub text: String,
}

impl Shell {
    /// The most warnings that stand on the first screen.
    const OPEN_WARNINGS: usize = 4;

    fn write(&self, out: &mut dyn Write, data: &impl Serialize, script: &str) -> io::Result<()> {
        let (title, style) = (markup(&self.title), include_str!("../../web/page.css"));
        writeln!(out, "{}<title>rtrace: {title}</title>", include_str!("../../web/head.html"))?;
        writeln!(out, "<style>{style}</style>\n<header><h1>{title}</h1>")?;
        for note in &self.notes {
            writeln!(out, "<p class=\"note\">{}</p>", markup(note))?;
        }
        let more = self.warnings.len().saturating_sub(Self::OPEN_WARNINGS);
        for (index, warning) in self.warnings.iter().enumerate() {
            if index == Self::OPEN_WARNINGS {
                let more = text::counted(more as u64, "more warning");
                writeln!(out, "<details><summary>{more}</summary>")?;
            }
            writeln!(out, "<p class=\"warning\">{}</p>", markup(warning))?;
        }
        writeln!(out, "{}</header>", if more > 0 { "</details>" } else { "" })?;
        writeln!(out, "<section id=\"answer\">{}</section>\n<main></main>", self.answer)?;
        writeln!(
            out,
            "<noscript><p class=\"warning\">The views need JavaScript.</p></noscript>\n\
             <details id=\"text\"><summary>As text</summary><pre>{}</pre></details>",
            markup(&self.text)
        )?;
        // No `<` may stand in a script, where it could end the element or begin a comment.
        let data = serde_json::to_string(data)?.replace('<', "\\u003c");
        writeln!(out, "<script id=\"data\" type=\"application/json\">{data}</script>")?;
        writeln!(out, "<script type=\"module\">\n{script}</script></html>")
    }
}

/// What a writer of text writes.
fn text_of(write: impl FnOnce(&mut dyn Write) -> io::Result<()>) -> io::Result<String> {
    let mut text = Vec::new();
    write(&mut text)?;
    Ok(String::from_utf8_lossy(&text).into())
}
