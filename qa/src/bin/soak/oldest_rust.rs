//! The product under the oldest Rust that it claims.

use std::process::Command;

use qa::{Scratch, conda, source, target_dir};

const VERSION: &str = env!("CARGO_PKG_RUST_VERSION");

/// Checks the commands. Their build scripts build and link the agent.
pub fn build() {
    let name = format!("rust-{VERSION}");
    let prefix = conda::install(&Scratch::new(), &name, &[&format!("rust={VERSION}")]);
    let prefix = prefix.expect("it needs micromamba");
    let mut cargo = Command::new(prefix.join("bin/cargo"));
    cargo.current_dir(source("")).env("RUSTC", prefix.join("bin/rustc"));
    cargo.args(["check", "--quiet", "--locked", "-p", "rtrace", "-p", "pmdartrace"]);
    cargo.arg("--target-dir").arg(target_dir().join(format!("{name}-target")));
    assert!(cargo.status().unwrap().success(), "Rust {VERSION} does not build it");
    println!("Rust {VERSION} builds it");
}
