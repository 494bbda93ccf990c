//! `rtrace top`.

use std::process::ExitCode;
use std::time::Duration;

/// Watch the traced processes of this host, and open one to see its call sites
#[derive(clap::Args)]
pub struct Args {
    /// Seconds between readings
    #[arg(short = 'd', long, value_name = "SECONDS", default_value = "1", value_parser = seconds)]
    interval: Duration,
}

fn seconds(text: &str) -> Result<Duration, &'static str> {
    let seconds = text.parse().ok().filter(|seconds| (0.1..=3600.0).contains(seconds));
    seconds.map(Duration::from_secs_f64).ok_or("give a number from 0.1 to 3600")
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    top::run(&mut top::Local::from_env(), args.interval)?;
    Ok(ExitCode::SUCCESS)
}
