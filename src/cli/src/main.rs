//! The `rtrace` command: reads arguments and hands the work to the other crates.

#![forbid(unsafe_code)]

mod commands;
mod flags;
mod output;
mod traces;

use std::process::ExitCode;

use clap::Parser;

/// Find resource leaks in unmodified Linux programs.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn main() -> ExitCode {
    if let Some(status) = sites::helper::serve_if_asked() {
        return status;
    }
    Cli::parse().command.run().unwrap_or_else(|error| {
        if output::is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        output::say(format_args!("{error:#}"));
        ExitCode::from(error.downcast_ref().map_or(1, launch::StartError::status))
    })
}
