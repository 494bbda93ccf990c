//! Versions of Python, and the comparison of rtrace's stacks with theirs.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use serde_json::Value;

use crate::{Cmd, Report, Scratch, conda, source};

/// The builds on conda-forge, the newest last. A `t` marks a free-threaded one.
pub const VERSIONS: [&str; 8] = ["3.10", "3.11", "3.12", "3.13", "3.13t", "3.14", "3.14t", "3.15"];

/// One of [`VERSIONS`] with these other packages, which is fetched once. `None` without `micromamba`.
pub fn from_conda(scratch: &Scratch, version: &str, packages: &[&str]) -> Option<PathBuf> {
    let name = format!("pythons/{}", [&[version], packages].concat().join("-"));
    let build =
        format!("python={}=*_cp{}", version.trim_end_matches('t'), version.replace('.', ""));
    let build = if ["3.10", "3.11", "3.12"].contains(&version) {
        format!("python={version}")
    } else {
        build
    };
    Some(conda::install(scratch, &name, &[&[&*build], packages].concat())?.join("bin/python3"))
}

/// A file of `qa/programs/python`, run by this interpreter.
pub fn script(scratch: &Scratch, python: impl AsRef<Path>, name: &str) -> Cmd {
    let python = scratch.command(python.as_ref()).env("PYTHONDONTWRITEBYTECODE", "1");
    python.env("PYTHONHASHSEED", "0").arg(source("qa/programs/python").join(name))
}

/// The sites of one wrapped function.
pub fn sites_of<'a>(report: &'a Report, function: &'a str) -> impl Iterator<Item = &'a Value> {
    report.json["sites"].as_array().unwrap().iter().filter(move |site| site["function"] == function)
}

/// Each frame's file, line and unqualified name, innermost first.
type Stack = Vec<(String, u64, String)>;

fn python_frames(site: &Value) -> Stack {
    let frames = site["stack"].as_array().unwrap().iter().filter(|it| it["kind"] == "python");
    let text = |value: &Value| value.as_str().unwrap().to_owned();
    let name = |frame: &Value| text(&frame["function"]).rsplit('.').next().unwrap().to_owned();
    frames
        .map(|frame| (text(&frame["file"]), frame["line"].as_u64().unwrap(), name(frame)))
        .collect()
}

#[track_caller]
fn assert_same(report: &Report, function: &str, printed: &str) -> usize {
    let listed: Vec<(Stack, i64)> = serde_json::from_str(printed.lines().next().unwrap()).unwrap();
    let mut left: BTreeMap<_, _> = listed.into_iter().collect();
    let mut sites: Vec<_> = sites_of(report, function).collect();
    sites.sort_by_key(|site| site["truncated"] == true);
    for site in sites {
        let (ours, is_cut) = (python_frames(site), site["truncated"] == true);
        let outermost = site["stack"].as_array().unwrap().last().unwrap();
        assert!(is_cut || outermost["kind"] == "native", "{site:#}");
        assert!(!is_cut || site["stack"].as_array().unwrap().len() >= 128, "{site:#}");
        let mut count = site["metrics"]["alloc.count"].as_i64().unwrap();
        for (_, theirs) in
            left.iter_mut().filter(|(it, _)| **it == ours || is_cut && it.starts_with(&ours))
        {
            let shared = count.min(*theirs);
            (count, *theirs) = (count - shared, *theirs - shared);
        }
        assert_eq!(count, 0, "Python had this stack less often: {ours:#?}");
    }
    let missed = left.iter().find(|(_, count)| **count != 0);
    assert!(missed.is_none(), "Python had this stack more often: {missed:#?}");
    left.len()
}

/// Asserts that a trace, and the sites of a ledger, have each stack of a seeded program as often as
/// Python's `traceback` does. Gives how many there are.
#[track_caller]
pub fn has_pythons_stacks(
    scratch: &Scratch,
    python: impl AsRef<Path>,
    seed: u64,
    chains: u32,
) -> usize {
    let program =
        script(scratch, python, "stacks.py").args([seed, chains.into()].map(|it| it.to_string()));
    // Then nearly every object is an event, and the stack caches are at work.
    let busy =
        program.clone().env("PYTHONMALLOC", if seed % 2 == 1 { "malloc" } else { "default" });
    let printed = scratch.recorded(&["-q", "-b", "500"], &busy).succeed().stdout;
    assert_same(
        scratch.report(&["report", "t", "--function", "valloc"], None).complete(),
        "valloc",
        &printed,
    );
    let stat = scratch.report(&["stat", "-n", "9999", "-e", "file"], Some(&program));
    assert_same(stat.complete(), "eventfd", &stat.output.stdout)
}

/// Asserts that the module `python` counts as many more blocks as the interpreter does, when a program
/// keeps 4,000 more objects. Gives the report on that run, and how many more bytes it has.
#[track_caller]
pub fn counts_as_python_does(scratch: &Scratch, python: impl AsRef<Path>) -> (Report, i64) {
    let run = |count| {
        let program = script(scratch, &python, "habits.py").args(["objects", count]);
        scratch.report(&["stat", "-n", "3", "-e", "python", "--sample-bytes", "8k"], Some(&program))
    };
    let (none, some) = (run("0000"), run("4000"));
    let added = |name| some.complete().only().metric(name) - none.only().metric(name);
    let blocks = |report: &Report| report.output.stdout.trim().parse::<i64>().unwrap();
    assert_eq!(added("python.live.count"), blocks(&some) - blocks(&none));
    let bytes = added("python.live.bytes");
    (some, bytes)
}
