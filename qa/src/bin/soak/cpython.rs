//! CPython's regression tests of what the agent wraps or could disturb.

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

pub fn compare() {
    let install = Scratch::unprivileged();
    let driver = install.write("cases.py", include_str!("../../../programs/soak/cases.py"));
    let unit = |name: &&str| Unit {
        name: name.to_string(),
        alone: false,
        command: format!("/usr/bin/python3 '{}' {name} \"$HOME/results\"", driver.display()),
    };
    Suite { units: MODULES.iter().map(unit).collect(), results }.compare(&install);
}

fn results(scratch: &Scratch, _: &Output) -> Results {
    let text = std::fs::read_to_string(scratch.path("results")).unwrap_or_default();
    let cases = text.lines().filter_map(|line| line.rsplit_once(' '));
    cases.map(|(name, result)| (name.into(), result.into())).collect()
}
