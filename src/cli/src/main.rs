//! The `rtrace` command: reads arguments and hands the work to the other crates.

use std::process::ExitCode;

use clap::Parser;

/// Find resource leaks in unmodified Linux programs.
#[derive(Parser)]
#[command(version)]
struct Cli {}

fn main() -> ExitCode {
    Cli::parse();
    ExitCode::SUCCESS
}
