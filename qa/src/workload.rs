//! Real programs at work, at a size that the caller chooses.

use crate::{Cmd, Scratch, source};

/// Debian's Python. The one on `PATH` may be a version manager's script.
pub const PYTHON: &str = "/usr/bin/python3";

/// sqlite3 filling, indexing and summing a table.
pub fn sqlite(scratch: &Scratch, rows: u32) -> Cmd {
    let size = format!(".parameter set @rows {rows}");
    let sqlite = scratch.command("sqlite3").args(["-init", "/dev/null", "-cmd", &size, ":memory:"]);
    sqlite.input(source("qa/workloads/orders.sql"))
}

/// Python making and parsing JSON, with every object on the C heap.
pub fn python(scratch: &Scratch, rounds: u32) -> Cmd {
    let script = scratch.command(PYTHON).arg(source("qa/workloads/documents.py"));
    script.arg(rounds.to_string()).env("PYTHONMALLOC", "malloc").env("PYTHONHASHSEED", "0")
}

/// g++ with `flags` on a file of templates.
pub fn gxx(scratch: &Scratch, flags: &[&str]) -> Cmd {
    scratch.command("g++").args(flags).arg(source("qa/workloads/settings.cpp"))
}

/// The compiler proper, alone, on that file.
pub fn cc1plus(scratch: &Scratch) -> Cmd {
    gxx(scratch, &["-E", "-o", "settings.ii"]).succeed();
    let path = scratch.command("g++").arg("-print-prog-name=cc1plus").succeed().stdout;
    scratch.command(path.trim_end()).args(["-quiet", "-O1", "settings.ii", "-o", "settings.s"])
}
