//! The result of the leak gate as JUnit's XML.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;

use text::escape;

use super::View;
use crate::scene::markup;

impl View<'_> {
    /// Writes a failed case for each leaking line, one with an error for each thing that could not
    /// be checked, and one that has passed for each program that has neither.
    pub fn write_junit(&self, out: &mut dyn Write) -> io::Result<()> {
        let (entries, doubts) = (self.entries(), self.doubts());
        let name = |image| &self.catalog.image(image).start.name;
        let images = || self.check.report.images.iter().map(|it| it.image);
        let unchecked =
            images().filter(|&it| self.check.doubts.iter().any(|doubt| doubt.concerns(it)));
        let failed = self.check.excesses.iter().map(|excess| excess.image);
        let others: BTreeSet<_> = failed.chain(unchecked).map(name).collect();
        let scanned = images().filter(|&it| self.catalog.image(it).is_scanned());
        let passed: BTreeSet<_> = scanned.map(name).filter(|it| !others.contains(it)).collect();
        let totals = format!(
            r#"name="rtrace check" tests="{}" failures="{}" errors="{}" time="{:.3}""#,
            entries.len() + doubts.len() + passed.len(),
            entries.len(),
            doubts.len(),
            self.catalog.duration() as f64 / 1e9
        );
        writeln!(
            out,
            "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n<testsuites {totals}>\n<testsuite {totals} skipped=\"0\">"
        )?;
        for entry in &entries {
            let [owner, name, rule, message, details] =
                [&entry.owner, &entry.name, &entry.rule, &entry.message, &entry.details]
                    .map(|it| markup(it));
            write!(out, r#"<testcase classname="{owner}" name="{name}""#)?;
            if let Some((path, call)) =
                entry.line.and_then(|call| Some((self.source_path(&call)?, call)))
            {
                let file = markup(&escape(path.as_os_str().as_bytes()));
                write!(out, r#" file="{file}" line="{}""#, call.location.line)?;
            }
            writeln!(
                out,
                r#"><failure type="{rule}" message="{message}">{message}{}{details}</failure></testcase>"#,
                '\n'
            )?;
        }
        for doubt in doubts.iter().map(|doubt| markup(doubt)) {
            writeln!(
                out,
                r#"<testcase classname="rtrace" name="{doubt}"><error type="unchecked" message="{doubt}"/></testcase>"#
            )?;
        }
        for program in passed {
            writeln!(
                out,
                r#"<testcase classname="{}" name="no leak"/>"#,
                markup(&escape(program))
            )?;
        }
        writeln!(out, "</testsuite>\n</testsuites>")
    }
}
