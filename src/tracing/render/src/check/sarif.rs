//! The result of the leak gate in SARIF 2.1.0.

use std::collections::BTreeMap;
use std::io::{self, Write};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_encode};
use serde_json::{Value, json};
use symbols::SourceFrame;
use text::escape;

use super::View;
use super::entry::Entry;

const ROOT: &str = "%SRCROOT%";

fn uri(path: &Path) -> String {
    const RESERVED: &AsciiSet =
        &NON_ALPHANUMERIC.remove(b'/').remove(b'.').remove(b'-').remove(b'_');
    let scheme = if path.is_absolute() { "file://" } else { "" };
    format!("{scheme}{}", percent_encode(path.as_os_str().as_bytes(), RESERVED))
}

/// In a message square brackets make a link, and braces a placeholder.
fn message(text: &str) -> Value {
    json!({"text": text.replace('[', "\\[").replace(']', "\\]").replace('{', "{{").replace('}', "}}")})
}

impl View<'_> {
    /// Code with no source is placed in its library, since some readers refuse a result with no file.
    fn sarif_location(&self, call: &SourceFrame) -> Value {
        let mut location = json!({"logicalLocations": [{"fullyQualifiedName": escape(&call.function()), "kind": "function"}]});
        let library =
            || call.library.map(|it| it.file().strip_prefix(self.root).unwrap_or(it.file()).into());
        if let Some(path) = self.source_path(call).or_else(library) {
            let physical = &mut location["physicalLocation"];
            physical["artifactLocation"]["uri"] = uri(&path).into();
            if path.is_relative() {
                physical["artifactLocation"]["uriBaseId"] = ROOT.into();
            }
            if call.location.line > 0 {
                physical["region"]["startLine"] = call.location.line.into();
            }
        }
        location
    }

    fn sarif_result(&self, entry: &Entry) -> Value {
        let frames: Vec<_> =
            entry.stack.iter().map(|call| json!({"location": self.sarif_location(call)})).collect();
        json!({
            "ruleId": entry.rule,
            "level": if entry.is_consequence { "note" } else { "error" },
            "message": message(&entry.message),
            "locations": Vec::from_iter(entry.line.map(|call| self.sarif_location(&call))),
            "stacks": [{"message": message(&entry.details), "frames": frames}],
        })
    }

    /// Writes a result for each leaking line.
    pub fn write_sarif(&self, out: &mut dyn Write) -> io::Result<()> {
        let (entries, doubts) = (self.entries(), self.doubts());
        let rules = BTreeMap::from_iter(entries.iter().map(|entry| (&entry.rule, &entry.meaning)))
            .into_iter()
            .map(|(rule, meaning)| json!({"id": rule, "shortDescription": message(meaning)}));
        let notifications =
            doubts.iter().map(|doubt| json!({"level": "error", "message": message(doubt)}));
        let run = json!({
            "tool": {"driver": {"name": "rtrace", "version": env!("CARGO_PKG_VERSION"), "rules": Vec::from_iter(rules)}},
            "originalUriBaseIds": {ROOT: {"uri": uri(&self.root.join(""))}},
            "invocations": [{"executionSuccessful": doubts.is_empty(), "toolExecutionNotifications": Vec::from_iter(notifications)}],
            "results": Vec::from_iter(entries.iter().map(|entry| self.sarif_result(entry))),
        });
        let schema = "https://json.schemastore.org/sarif-2.1.0.json";
        serde_json::to_writer_pretty(
            &mut *out,
            &json!({"$schema": schema, "version": "2.1.0", "runs": [run]}),
        )?;
        writeln!(out)
    }
}
