//! `pmdartrace`: exports the ledgers of one directory to Performance Co-Pilot.
//!
//! [`catalog`] says which metrics there are, [`model`] follows the processes, and [`agent`]
//! answers pmcd from the two.

#![forbid(unsafe_code)]

mod agent;
mod catalog;
mod kills;
mod labels;
mod largest;
mod leaks;
mod logger;
mod model;
mod profile;
mod sites;

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use anyhow::{Context, bail};
use clap::{CommandFactory, Parser, ValueEnum};
use pcp::pmda::{Event, Transfer};
use suppressions::Suppression;
use verdicts::Watch;

use crate::agent::Rtrace;
use crate::catalog::Catalog;
use crate::model::Model;
use crate::profile::HostProfile;

/// Exports rtrace's counts to Performance Co-Pilot. pmcd starts it and talks to it on a pipe.
#[derive(Parser)]
#[command(version)]
struct Options {
    /// The PMDA's domain number
    #[arg(short, long, value_name = "NUMBER", default_value_t = resource::PCP_DOMAIN)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..=510))]
    domain: u32,
    /// The log, or - for standard error
    #[arg(short, long, value_name = "FILE", default_value = "rtrace.log")]
    log: PathBuf,
    /// Where the ledgers are [default: $RTRACE_DIR, or else /dev/shm]
    #[arg(long, value_name = "DIR")]
    directory: Option<PathBuf>,
    /// Show the names, stacks and examples of call sites only to their process's user and to
    /// root [default: if $RTRACE_PRIVATE_NAMES is not empty]
    #[arg(long)]
    private_names: bool,
    /// Give no verdict on the sites that match a line of FILE, such as leak:FUNCTION; may be
    /// repeated [default: the files in $RTRACE_SUPPRESSIONS, separated by colons]
    #[arg(long, value_name = "FILE")]
    suppressions: Vec<PathBuf>,
    /// Sample the processors from the start, this many times a second, for rtrace.profile
    #[arg(long, value_name = "HZ")]
    profile: Option<Option<u32>>,
    /// Print a description of the metrics, and exit
    #[arg(long, value_name = "WHAT")]
    print: Option<Listing>,
    /// Write the files that Install reads into a directory, and exit
    #[arg(long, value_name = "DIR", hide = true)]
    write_files: Option<PathBuf>,
    /// Write pmieconf's growth rules into PCP's config directory, and exit
    #[arg(long, value_name = "DIR", hide = true)]
    write_rules: Option<PathBuf>,
    #[command(flatten)]
    marks: naming::Marks,
}

#[derive(Clone, Copy, ValueEnum)]
enum Listing {
    /// The namespace below `rtrace`, in the syntax of pmns(5)
    Pmns,
    /// The help text, in the syntax of newhelp(1)
    Help,
    /// The manual page, in the syntax of man(7)
    Man,
}

fn main() -> ExitCode {
    if let Some(status) = ::symbolizer::helper::serve_if_asked() {
        return status;
    }
    let options = Options::parse();
    logger::install();
    match run(options) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            log::error!("{error:#}");
            ExitCode::FAILURE
        }
    }
}

fn run(options: Options) -> anyhow::Result<()> {
    let catalog = Catalog::new(options.domain);
    if let Some(directory) = options.write_files {
        return write_files(&directory, catalog.install_files());
    }
    if let Some(config) = options.write_rules {
        return write_files(&config.join(pcp_setup::RULES_DIRECTORY), pcp_setup::growth_rules());
    }
    if let Some(listing) = options.print {
        let text = match listing {
            Listing::Pmns => catalog.namespace(),
            Listing::Help => catalog.help_file(),
            Listing::Man => catalog.manual_page(&Options::command()),
        };
        return match io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() == io::ErrorKind::BrokenPipe => Ok(()),
            written => written.context("cannot write to standard output"),
        };
    }
    if io::stdin().is_terminal() {
        bail!("pmcd starts this program; to see its metrics, run `rtrace pcp -- pminfo -f rtrace`");
    }
    // Metrics matter more than their log.
    if let Err(error) = logger::redirect(&options.log) {
        log::warn!("cannot log to {}: {error}", options.log.display());
    }
    processes::raise_descriptor_limit();

    let directory = options.directory.unwrap_or_else(ledgers::directory_from_env);
    let version = env!("CARGO_PKG_VERSION");
    log::info!("version {version}, domain {}, watching {}", options.domain, directory.display());
    let naming = options.marks.naming();
    let private_names = options.private_names
        || std::env::var_os("RTRACE_PRIVATE_NAMES").is_some_and(|value| !value.is_empty());
    let mut profile = HostProfile::default();
    let frequency = options.profile.map_or(0, |hz| hz.unwrap_or(::profile::DEFAULT_FREQUENCY));
    if profile.set_frequency(frequency.into()).is_err() {
        log::warn!("{}", ::profile::Error::Frequency(frequency));
    }
    let watch = Watch::new(naming.clone(), read_suppressions(options.suppressions));
    let model = Model::new(directory, naming, watch);
    let mut agent = Rtrace { catalog, profile, model, private_names, largest: Default::default() };
    let served = pcp::pmda::serve(catalog::ROOT, options.domain, &mut agent, fire_probe);
    agent.model.save();
    served?;
    log::info!("pmcd has hung up");
    Ok(())
}

/// Metrics matter more than a file that is faulty, so that is left out.
fn read_suppressions(mut files: Vec<PathBuf>) -> Vec<Suppression> {
    if files.is_empty() {
        files = suppressions::paths_from_env();
    }
    let read = |file| {
        let read = Suppression::read_all(&[file]);
        read.inspect_err(|error| log::error!("{error}; the file suppresses nothing"))
    };
    files.into_iter().flat_map(read).flatten().collect()
}

fn write_files(
    directory: &Path,
    files: impl IntoIterator<Item = (impl AsRef<Path>, String)>,
) -> anyhow::Result<()> {
    files.into_iter().try_for_each(|(name, text)| {
        let path = directory.join(name);
        std::fs::write(&path, text).with_context(|| format!("cannot write {}", path.display()))
    })
}

fn fire_probe(event: Event) {
    let arguments = |Transfer { pdu, fd, client }| pmda_probes::Pdu {
        kind: pdu.kind,
        fd,
        length: pdu.length,
        client,
        details: pdu.details,
    };
    match event {
        Event::Received(transfer) => pmda_probes::pdu_recv(arguments(transfer)),
        Event::Sending(transfer) => pmda_probes::pdu_xmit(arguments(transfer)),
        Event::ClientNew(client) => pmda_probes::client_new(client),
        Event::ClientEnd(client) => pmda_probes::client_end(client),
    }
}
