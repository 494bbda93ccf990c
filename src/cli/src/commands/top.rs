//! `rtrace top`.

use std::process::ExitCode;
use std::time::Duration;

/// Watch the traced processes of this host, and open one to see its call sites
#[derive(clap::Args)]
pub struct Args {
    /// Seconds between readings
    #[arg(short = 'd', long, value_name = "SECONDS", default_value = "1", value_parser = seconds)]
    interval: Duration,
    /// Read the pmcd of this host, named as for pminfo -h
    #[arg(long, value_name = "HOST", conflicts_with = "archive")]
    host: Option<String>,
    /// Play this PCP archive, one record for each reading
    #[arg(long, value_name = "ARCHIVE")]
    archive: Option<String>,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number from 0.1 to 3600")
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let mut source: Box<dyn top::Source> = match (args.host, args.archive) {
        (Some(host), _) => Box::new(top::Remote::host(&host)?),
        (_, Some(archive)) => Box::new(top::Remote::archive(&archive)?),
        _ => Box::new(top::Local::from_env()),
    };
    top::run(&mut *source, args.interval)?;
    Ok(ExitCode::SUCCESS)
}
