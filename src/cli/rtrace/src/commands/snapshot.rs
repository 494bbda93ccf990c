//! `rtrace snapshot`.

use std::ffi::OsString;
use std::io::{self, IsTerminal, Write};
use std::os::unix::ffi::OsStringExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Context;
use processes::HostPid;
use snapshot::{Snapshot, Subject};
use text::{counted, size};

use crate::output::{self, require};

/// How long names are waited for. A large program's debug information can take most of a minute.
const NAMES_TIMEOUT: Duration = Duration::from_secs(120);

/// Write what each site of a running or killed process holds, without stopping it
///
/// The file has its names in it. `rtrace report`, `plot flame`, `plot calltree` and `export` open
/// it on any machine, and `rtrace diff` of two shows what grew between them.
#[derive(clap::Args)]
#[command(group = clap::ArgGroup::new("subject").required(true))]
pub struct Args {
    /// A traced process and its workers, which are its descendants of the same program
    #[arg(short, long, group = "subject")]
    pid: Option<u32>,
    /// Every process of a program, by the name that `rtrace leaks` and the alerts give
    #[arg(long, value_name = "NAME", group = "subject")]
    program: Option<OsString>,
    /// Take killed processes only, even if a running one has that pid or name
    #[arg(long)]
    dead: bool,
    /// The file to write; - is standard output [default: PID.snapshot or NAME.snapshot, with a number if that exists]
    #[arg(short, long, value_name = "FILE")]
    output: Option<PathBuf>,
    /// Overwrite the file if it exists
    #[arg(short, long, requires = "output")]
    force: bool,
    /// Say nothing unless something is wrong
    #[arg(short, long)]
    quiet: bool,
}

pub fn run(args: Args) -> anyhow::Result<ExitCode> {
    let is_piped = args.output.as_deref() == Some(Path::new("-"));
    require(
        !is_piped || !io::stdout().is_terminal(),
        "a snapshot is not text; name a file with -o",
    )?;
    let name = args.program.unwrap_or_default().into_vec();
    let stem =
        args.pid.map_or_else(|| text::escape(&name).replace('/', "_"), |pid| pid.to_string());
    let subject = match (args.pid.map(HostPid::new), args.dead) {
        (Some(pid), false) => Subject::Process(pid),
        (Some(pid), true) => Subject::KilledProcess(pid),
        (None, false) => Subject::Program(name),
        (None, true) => Subject::KilledProgram(name),
    };
    let mut snapshot = Snapshot::take(&ledgers::directory_from_env(), &subject)?;
    if !snapshot.name(NAMES_TIMEOUT) {
        output::say("some names were too slow to come; `rtrace report` looks for those again");
    }
    snapshot.gaps().iter().for_each(|gap| output::say(gap.meaning()));
    let mut path = PathBuf::from("-");
    let out: Box<dyn Write> = match is_piped {
        true => Box::new(io::stdout().lock()),
        false => {
            let default = (stem.as_ref(), "snapshot");
            let file =
                output::create_numbered(args.output.as_deref(), args.force, default, &mut path);
            Box::new(file.context("cannot write the snapshot")?)
        }
    };
    let length = snapshot.write(out).with_context(|| format!("cannot write {}", path.display()))?;
    if !args.quiet && !is_piped {
        output::say(format_args!(
            "wrote {}: {} of {}, {}",
            path.display(),
            counted(snapshot.sites() as u64, "site"),
            counted(snapshot.processes() as u64, "process"),
            size(length)
        ));
    }
    Ok(ExitCode::SUCCESS)
}
