//! GLib's installed tests, which print their results as TAP.

use std::fs;

use qa::{Output, Scratch};

use crate::suite::{PASSED, Results, Suite, Unit};

const DESCRIPTIONS: &str = "/usr/share/installed-tests/glib";
/// They hardly move beside other work: their threads yield all the time, or they time themselves.
const ALONE: &[&str] =
    &["1bit-mutex", "atomic", "mutex", "performance", "qdata", "rec-mutex", "rwlock"];
/// They name a case after a random number.
const RANDOM: [&str; 2] = ["queue", "sequence"];
const SEED: &str = " --seed=R02S0123456789abcdef0123456789abcdef";

pub fn compare() {
    let mut units = Vec::new();
    for entry in fs::read_dir(DESCRIPTIONS).expect("GLib's installed tests") {
        let path = entry.unwrap().path();
        let description = fs::read_to_string(&path).unwrap();
        let command = description.lines().find_map(|line| line.strip_prefix("Exec="));
        let name = path.file_stem().unwrap().to_string_lossy().into_owned();
        // A test that has a preload of its own gets the agent too.
        let command = command.expect("a command").replace("LD_PRELOAD=", "LD_PRELOAD=$LD_PRELOAD:");
        let command = command + if RANDOM.contains(&&*name) { SEED } else { "" };
        units.push(Unit { alone: ALONE.contains(&&*name), name, command });
    }
    units.sort_by(|a, b| a.name.cmp(&b.name));
    Suite { units, results, stat_flags: &[] }.compare(&Scratch::unprivileged());
}

/// Reads lines such as `ok 7 /array/sort # SKIP reason`.
fn results(_: &Scratch, output: &Output) -> Results {
    let case = |line: &str| {
        let (verdict, rest) = line.split_once("ok ")?;
        let (number, rest) = rest.split_once(' ')?;
        number.parse::<u32>().ok()?;
        let (name, directive) = rest.split_once(" # ").unwrap_or((rest, ""));
        let result = match verdict {
            // Such a case has run without fault, and skips if chance never gave it both orders.
            "" if directive.starts_with("SKIP Failed to reproduce race") => PASSED,
            "" if directive.starts_with("SKIP") => "skipped",
            "" => PASSED,
            "not " => "failed",
            _ => return None,
        };
        Some((name.to_owned(), result.to_owned()))
    };
    output.stdout.lines().filter_map(case).collect()
}
