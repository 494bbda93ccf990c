//! The harness of the end-to-end tests, the benchmark and the soak test.
//!
//! All run the tree that `make stage` installs, as a user would. A test makes a [`Scratch`],
//! compiles programs from `qa/programs` in it, describes a [`Cmd`] and runs that bare or traced:
//!
//! ```text
//! let scratch = Scratch::new();
//! let program = scratch.program("leak.c", &[]).arg("10");
//! let stat = scratch.stat(&program);
//! assert_eq!(stat.complete().only().metric("memory.live.count"), 10);
//! ```
//!
//! Whatever goes wrong is a panic that shows the command and its output.

#![forbid(unsafe_code)]

pub mod allocators;
pub mod attaches;
pub mod browser;
mod command;
pub mod conda;
mod golden;
pub mod graphs;
pub mod growth;
pub mod memcheck;
pub mod namespaces;
mod pmcd;
pub mod procfs;
pub mod puppet;
pub mod python;
mod report;
mod running;
mod scratch;
pub mod servers;
pub mod shop;
mod steps;
pub mod synthetic;
mod terminal;
pub mod workload;
pub mod years;

use std::io::Write;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

pub use command::{Cmd, Output};
pub use golden::hold_golden;
pub use pmcd::Pmcd;
pub use report::{Process, Report};
pub use running::Running;
pub use scratch::{NOBODY, Scratch};
pub use steps::follow;
pub use terminal::Terminal;

/// How long anything may take before it is held to hang. Generous, for loaded machines.
pub const DEADLINE: Duration = Duration::from_secs(180);

/// The exit status of a command that has found leaks.
pub const LEAKS: i32 = 23;
/// That of `rtrace check` when it could not check.
pub const UNCHECKED: i32 = 125;

/// A path in the source tree, given from its top.
pub fn source(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).parent().unwrap().join(path)
}

/// The number of the first line of a file in `qa/programs` that holds `mark`. A mark that ends with
/// a newline must end the line.
#[track_caller]
pub fn line_of(file: &str, mark: &str) -> usize {
    let text = std::fs::read_to_string(source("qa/programs").join(file)).unwrap();
    text.split_once(mark).expect(mark).0.matches('\n').count() + 1
}

/// That line as rtrace gives it, such as `leak.c:7`.
#[track_caller]
pub fn place_of(file: &str, mark: &str) -> String {
    format!("{}:{}", file.rsplit('/').next().unwrap(), line_of(file, mark))
}

/// The name of the line that has its function's name in a comment.
#[track_caller]
pub fn marked_line(file: &str, function: &str) -> String {
    format!("{function} {}", place_of(file, &format!("/* {function} */")))
}

/// Where cargo has the source of a crate in `Cargo.lock`.
#[track_caller]
pub fn crate_directory(scratch: &Scratch, name: &str) -> PathBuf {
    crate_directory_in(scratch, "Cargo.toml", name)
}

#[track_caller]
fn crate_directory_in(scratch: &Scratch, manifest: &str, name: &str) -> PathBuf {
    let cargo = scratch.command(env!("CARGO")).args([
        "metadata",
        "--format-version=1",
        "--locked",
        "--manifest-path",
    ]);
    let all: serde_json::Value =
        serde_json::from_str(&cargo.arg(source(manifest)).succeed().stdout).unwrap();
    let package =
        all["packages"].as_array().unwrap().iter().find(|it| it["name"] == name).expect(name);
    Path::new(package["manifest_path"].as_str().unwrap()).parent().unwrap().into()
}

/// Cargo's target directory.
pub fn target_dir() -> PathBuf {
    source(&std::env::var("CARGO_TARGET_DIR").unwrap_or_else(|_| "target".into()))
}

/// The `DESTDIR` of the staged install, whose `PREFIX` is `/usr`.
pub fn stage() -> PathBuf {
    let stage = target_dir().join("stage");
    assert!(stage.join("usr/bin/rtrace").exists(), "nothing is staged: run `make stage`");
    stage
}

/// Whether this process runs as root.
pub fn is_root() -> bool {
    rustix::process::geteuid().is_root()
}

/// Polls until `probe` gives a value, or panics at the [`DEADLINE`] naming `what`.
#[track_caller]
pub fn wait_for<T>(what: &str, mut probe: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(value) = probe() {
            return value;
        }
        assert!(start.elapsed() < DEADLINE, "gave up waiting for {what}");
        let pause = start.elapsed() / 10;
        std::thread::sleep(pause.clamp(Duration::from_millis(1), Duration::from_millis(100)));
    }
}

/// Says why the calling test cannot run. Under `CI=true` that is a failure.
#[track_caller]
pub fn skip(reason: &str) {
    assert!(!std::env::var("CI").is_ok_and(|ci| ci == "true"), "cannot skip in CI: {reason}");
    // The test runner would swallow `eprintln!`.
    let test = std::thread::current();
    let _ = writeln!(std::io::stderr(), "skipped {}: {reason}", test.name().unwrap_or("a test"));
}

/// Leaves the test through [`skip`] unless the condition holds.
#[macro_export]
macro_rules! require {
    ($condition:expr, $reason:expr) => {
        if !$condition {
            return $crate::skip($reason);
        }
    };
}
