//! CPython's regression tests of what the agent wraps or could disturb.

use qa::workload::PYTHON;
use qa::{Output, Scratch};

use crate::suite::{Results, Suite, Unit};

/// The slowest come first.
const MODULES: &[&str] = &[
    "test_subprocess",
    "test_signal",
    "test_socket",
    "test_threading",
    "test_os",
    "test_posix",
    "test_threadsignals",
    "test_fork1",
    "test_thread",
    "test_threading_local",
    "test_mmap",
];

/// Those of what the agent reads for Python's frames.
const OF_FRAMES: &[&str] = &[
    "test_threading",
    "test_gc",
    "test_frame",
    "test_generators",
    "test_yield_from",
    "test_genexps",
    "test_coroutines",
    "test_asyncgen",
    "test_contextlib_async",
    "test_finalization",
    "test_atexit",
    "test_code",
    "test_traceback",
    "test_sys_settrace",
    "test_tracemalloc",
    "test_thread",
    "test_threading_local",
];

pub fn compare() {
    compare_modules(MODULES, &[]);
}

pub fn compare_frames() {
    compare_modules(OF_FRAMES, &["--sample-bytes", "256"]);
}

/// The stacks of seeded programs on each version, against those of `traceback`.
pub fn versions() {
    let scratch = Scratch::new();
    for version in qa::python::VERSIONS {
        let python =
            qa::python::from_conda(&scratch, version, &[]).expect("micromamba is installed");
        // A free-threaded build has no other allocator than its own, which even seeds leave alone.
        let seeds = if version.ends_with('t') { [10, 12] } else { [10, 11] };
        let stacks: usize = seeds
            .map(|seed| qa::python::has_pythons_stacks(&scratch, &python, seed, 40))
            .iter()
            .sum();
        qa::python::counts_as_python_does(&scratch, &python);
        println!("{version:6} {stacks} stacks are the same, and so is the count of small objects");
    }
}

fn compare_modules(modules: &[&str], stat_flags: &'static [&'static str]) {
    let install = Scratch::unprivileged();
    let driver = install.write("cases.py", include_str!("../../../programs/soak/cases.py"));
    let unit = |name: &&str| Unit {
        name: name.to_string(),
        alone: false,
        command: format!("{PYTHON} '{}' {name} \"$HOME/results\"", driver.display()),
    };
    Suite { units: modules.iter().map(unit).collect(), results, stat_flags }.compare(&install);
}

fn results(scratch: &Scratch, _: &Output) -> Results {
    let text = std::fs::read_to_string(scratch.path("results")).unwrap_or_default();
    let cases = text.lines().filter_map(|line| line.rsplit_once(' '));
    cases.map(|(name, result)| (name.into(), result.into())).collect()
}
