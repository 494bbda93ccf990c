//! The `rtrace` command: reads arguments and hands the work to the other crates.

#![forbid(unsafe_code)]

mod commands;
mod flags;
mod overview;
mod traces;

use std::process::ExitCode;

use clap::{CommandFactory, FromArgMatches, Parser};
use frontend::output;

/// Find resource leaks in unmodified Linux programs.
#[derive(Parser)]
#[command(version)]
struct Cli {
    #[command(subcommand)]
    command: commands::Command,
}

fn parse() -> Cli {
    let command = Cli::command();
    let has_verb =
        std::env::args_os().nth(1).is_some_and(|word| command.find_subcommand(word).is_some());
    let mut matches =
        if has_verb { command } else { overview::group_by_job(command) }.get_matches();
    Cli::from_arg_matches_mut(&mut matches).unwrap_or_else(|error| error.exit())
}

fn main() -> ExitCode {
    if let Some(status) = symbolizer::helper::serve_if_asked() {
        return status;
    }
    sprtrace_commands::run().unwrap_or_else(|| output::exit_status(parse().command.run(), 1, 2))
}
