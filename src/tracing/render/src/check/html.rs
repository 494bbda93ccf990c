//! The result of the leak gate as one page that loads nothing.

use std::io::{self, Write};

use analysis::explorer::Explorer;
use analysis::report::Report;
use naming::Grouping;

use super::View;
use crate::html::{self, Shell};
use crate::report;
use crate::scene::markup;

impl View<'_> {
    /// Writes an entry for each leaking line, and under those the explorer of the whole trace.
    pub fn write_html(
        &self,
        out: &mut dyn Write,
        (whole, explorer): &(Report, Explorer),
    ) -> io::Result<()> {
        let entries = self.entries().into_iter().map(|entry| {
            let [message, details] = [&entry.message, &entry.details].map(|it| markup(it));
            format!("<li><details class=\"leak\"><summary>{message}</summary><pre>{details}</pre></details>\n")
        });
        let answer = match entries.collect::<String>() {
            list if list.is_empty() => "<p>No line fails the check.</p>".into(),
            list => format!("<ol class=\"entries\">{list}</ol>"),
        };
        let mut remarks = self.remarks(usize::MAX);
        let text = remarks.join("\n");
        let covered = text::counted(self.check.covered.len() as u64, "block");
        let covered = format!("Lost leaves out {covered} that suppressions or a baseline cover.");
        let shell = Shell {
            title: remarks.pop().unwrap_or_default(),
            notes: Vec::from_iter((!self.check.covered.is_empty()).then_some(covered)),
            warnings: self.doubts(),
            answer,
            text,
        };
        html::write_with(
            out,
            &shell,
            &report::View::new(whole, self.names, Grouping::Line),
            explorer,
        )
    }
}
