//! `rtrace top`.

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use suppressions::Suppression;
use verdicts::Watch;

/// Watch the leaks and traced processes of this host, and open one to see its call sites
#[derive(clap::Args)]
pub struct Args {
    /// The time between readings: seconds, or a time such as 500ms
    #[arg(short = 'd', long, value_name = "TIME", default_value = "1", value_parser = interval)]
    interval: Duration,
    /// Read the pmcd of this host, named as for pminfo -h
    #[arg(long, value_name = "HOST", conflicts_with = "archive")]
    host: Option<String>,
    /// Play this PCP archive, one record for each reading
    #[arg(long, value_name = "ARCHIVE")]
    archive: Option<String>,
    /// Give no verdict on the sites that match a line of FILE, such as leak:FUNCTION; may be repeated
    #[arg(long, value_name = "FILE", conflicts_with_all = ["host", "archive"])]
    suppressions: Vec<PathBuf>,
    #[command(flatten)]
    marks: naming::Marks,
}

fn interval(text: &str) -> anyhow::Result<Duration> {
    let time = Duration::from_nanos(text::range::time(text)?);
    anyhow::ensure!((100..=3_600_000).contains(&time.as_millis()), "give a time from 100ms to 1h");
    Ok(time)
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let naming::Marks { mine, not_mine, shims, interpreter_frames } = &args.marks;
    crate::output::require(
        args.host.is_none() && args.archive.is_none()
            || mine.len() + not_mine.len() + shims.len() == 0 && !interpreter_frames,
        "with --host and --archive the PMDA names the sites; give it --mine, --not-mine, --shims and --interpreter-frames",
    )?;
    let mut source: Box<dyn top::Source> = match (args.host, args.archive) {
        (Some(host), _) => Box::new(top::Remote::host(&host)?),
        (_, Some(archive)) => Box::new(top::Remote::archive(&archive)?),
        _ => {
            let naming = args.marks.naming();
            let watch = Watch::new(naming.clone(), Suppression::read_all(&args.suppressions)?);
            Box::new(top::Local::from_env(naming, watch))
        }
    };
    top::run(&mut *source, args.interval)?;
    Ok(ExitCode::SUCCESS)
}
