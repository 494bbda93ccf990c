//! Why a process is not seen and what to change, and what the kernel alone knows of one.

#![forbid(unsafe_code)]

mod host;
mod inventory;
mod process;
mod runtimes;

use std::fmt;
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

pub use host::examine_host;
pub use inventory::Inventory;
pub use process::examine_process;

/// How much a finding matters.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Severity {
    Fine,
    /// It limits what is shown, and may be meant.
    Note,
    /// Something goes uncounted or unseen.
    Problem,
}

/// The result of one check. Names and paths in its texts are escaped.
#[derive(Clone, Debug)]
pub struct Finding {
    pub severity: Severity,
    pub fact: String,
    /// What to change, or nothing.
    pub remedy: String,
}

impl Finding {
    fn fine(fact: impl Into<String>) -> Self {
        Self { severity: Severity::Fine, fact: fact.into(), remedy: String::new() }
    }

    fn note(fact: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { severity: Severity::Note, fact: fact.into(), remedy: remedy.into() }
    }

    fn problem(fact: impl Into<String>, remedy: impl Into<String>) -> Self {
        Self { severity: Severity::Problem, ..Self::note(fact, remedy) }
    }
}

impl fmt::Display for Finding {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let label = match self.severity {
            Severity::Fine => "ok",
            Severity::Note => "note",
            Severity::Problem => "problem",
        };
        write!(f, "{label:<8} {}", self.fact)?;
        match self.remedy.as_str() {
            "" => Ok(()),
            remedy => write!(f, "\n{:<8} -> {remedy}", ""),
        }
    }
}

/// A process chooses its own paths, which must not be able to drive the terminal.
fn escape_path(path: &Path) -> String {
    text::escape(path.as_os_str().as_bytes())
}
