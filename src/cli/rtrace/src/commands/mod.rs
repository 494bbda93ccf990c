//! The verbs. Each has a module with its `Args` and a `run`, and keeps to [`overwrite`].

mod attach;
mod check;
mod diff;
mod doctor;
mod export;
mod leaks;
mod libraries;
mod links;
mod manual;
mod mmaps;
mod module;
mod overwrite;
mod pagemap;
mod pcp;
mod plot;
mod profile;
mod record;
mod report;
mod run;
mod serve;
mod snapshot;
mod stat;
mod top;

use std::process::ExitCode;

#[derive(clap::Subcommand)]
// Defining the flags of every verb would slow each `rtrace run` by half a millisecond.
#[command(defer = true)]
#[allow(clippy::large_enum_variant, reason = "there is only ever one")]
pub enum Command {
    Leaks(leaks::Args),
    Run(run::Args),
    Attach(attach::Args),
    Detach(attach::Detach),
    Stat(stat::Args),
    Top(top::Args),
    Snapshot(snapshot::Args),
    Serve(serve::Args),
    Record(record::Args),
    Report(report::Args),
    Plot(plot::Args),
    Profile(profile::Args),
    Mmaps(mmaps::Args),
    Pagemap(pagemap::Args),
    Diff(diff::Args),
    Check(check::Args),
    Export(export::Args),
    Pcp(pcp::Args),
    Module(module::Args),
    Links(links::Args),
    Doctor(doctor::Args),
    #[command(hide = true)]
    Manual(manual::Args),
    #[command(hide = true)]
    Libraries(libraries::Args),
}

impl Command {
    pub fn run(self) -> anyhow::Result<ExitCode> {
        crate::output::set_guard(match &self {
            Self::Export(args) => args.guard(),
            _ => overwrite::no_trace,
        });
        match self {
            Self::Leaks(args) => leaks::run(args),
            Self::Run(args) => run::run(args),
            Self::Attach(args) => attach::run(args),
            Self::Detach(args) => attach::detach(args),
            Self::Stat(args) => stat::run(args),
            Self::Top(args) => top::run(args),
            Self::Snapshot(args) => snapshot::run(args),
            Self::Serve(args) => serve::run(args),
            Self::Record(args) => record::run(args),
            Self::Report(args) => report::run(args),
            Self::Plot(args) => plot::run(args),
            Self::Profile(args) => profile::run(args),
            Self::Mmaps(args) => mmaps::run(args),
            Self::Pagemap(args) => pagemap::run(args),
            Self::Diff(args) => diff::run(args),
            Self::Check(args) => check::run(args),
            Self::Export(args) => export::run(args),
            Self::Pcp(args) => pcp::run(args),
            Self::Module(args) => module::run(args),
            Self::Links(args) => links::run(args),
            Self::Doctor(args) => doctor::run(args),
            Self::Manual(args) => manual::run(args),
            Self::Libraries(args) => libraries::run(args),
        }
    }
}
