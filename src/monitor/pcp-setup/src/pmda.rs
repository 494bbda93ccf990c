//! Finding `pmdartrace`, and serving it from a private pmcd.

use std::ffi::OsString;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{env, io};

use pcp::pmcd::{self, Installation, Options, Pmcd};

const PROGRAM: &str = "pmdartrace";
/// Where `make install` puts it, from the top of the installed tree.
const INSTALLED: &str = "var/lib/pcp/pmdas/rtrace/pmdartrace";

/// Why rtrace's metrics cannot be served.
#[derive(Debug, thiserror::Error)]
pub enum PmdaError {
    /// The PMDA is not installed.
    #[error(
        "cannot find {PROGRAM} beside rtrace or in PCP's directory of PMDAs: `make install` \
             installs it, and so does `cargo install` of the package {PROGRAM}"
    )]
    NotFound,
    /// The PMDA is there but does not work.
    #[error("cannot run {}: {}", .0.display(), .1.trim_end())]
    Broken(PathBuf, String),
    /// PCP is missing, or pmcd failed.
    #[error(transparent)]
    Pmcd(#[from] pmcd::Error),
}

/// Starts a private pmcd that exports the ledgers of `$RTRACE_DIR`. With it comes the reason why
/// there can be none, if there is one. `suppressions` are absolute paths, separated by colons.
pub fn private_pmcd(
    port: Option<u16>,
    hostname: Option<String>,
    suppressions: OsString,
) -> Result<(Pmcd, Option<ledgers::Unusable>), PmdaError> {
    // First, since without PCP the PMDA would only fail to load.
    let pcp = Installation::find()?;
    let program = find().ok_or(PmdaError::NotFound)?;
    let namespace =
        namespace(&program).map_err(|cause| PmdaError::Broken(program.clone(), cause))?;
    // pmcd works in a directory of its own.
    let ledgers = ledgers::directory_from_env();
    let ledgers = path::absolute(&ledgers).unwrap_or(ledgers);
    let warning = ledgers::check_directory(&ledgers).err();
    let options = Options {
        name: "rtrace".to_owned(),
        program,
        environment: vec![
            (resource::env::DIR, ledgers.into()),
            (resource::env::SUPPRESSIONS, suppressions),
        ],
        domain: resource::PCP_DOMAIN,
        namespace,
        port,
        hostname,
    };
    Ok((Pmcd::start(&pcp, &options)?, warning))
}

/// Looks beside this program, in the tree that it was installed in, and in the system's PCP.
fn find() -> Option<PathBuf> {
    let own = env::current_exe().ok()?;
    let bin = own.parent()?;
    let trees = ["bin", "usr/bin", "usr/local/bin"].into_iter().filter(|end| bin.ends_with(end));
    let trees = trees.filter_map(|end| bin.ancestors().nth(end.split('/').count()));
    let system = pcp::config::path("PCP_PMDAS_DIR").map(|dir| dir.join("rtrace").join(PROGRAM));
    let beside = [bin.join(PROGRAM)].into_iter();
    beside.chain(trees.map(|tree| tree.join(INSTALLED))).chain(system).find(|path| path.is_file())
}

fn namespace(program: &Path) -> Result<String, String> {
    let text = |bytes: Vec<u8>| String::from_utf8_lossy(&bytes).into_owned();
    let output = Command::new(program).args(["--print", "pmns"]).output();
    let output = output.map_err(|cause: io::Error| cause.to_string())?;
    match output.status {
        status if status.success() => Ok(text(output.stdout)),
        status if output.stderr.is_empty() => Err(format!("it ended with {status}")),
        _ => Err(text(output.stderr)),
    }
}
