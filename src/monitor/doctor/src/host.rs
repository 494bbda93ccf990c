//! Checks of the installation, the ledger directory and the local pmcd.

use std::path::{Path, PathBuf};
use std::process::Command;

use processes::HostPid;

use crate::{Finding, escape_path};

/// Checks what every process needs in order to be seen.
pub fn examine_host() -> Vec<Finding> {
    let directory = ledgers::directory_from_env();
    let agent = match launch::library_directory() {
        Ok(dir) => Finding::fine(format!("the agent is {}", escape_path(&dir.join(launch::AGENT)))),
        Err(error) => Finding::problem(error.to_string(), ""),
    };
    let ledgers = match ledgers::check_directory(&directory) {
        Ok(()) => Finding::fine(format!("ledgers can be made in {}", escape_path(&directory))),
        Err(error) => Finding::problem(error.to_string(), ""),
    };
    vec![agent, ledgers, examine_pmcd(&directory, None)]
}

/// Checks that the local pmcd serves the ledgers of `directory`, and that of `pid` among them.
pub(crate) fn examine_pmcd(directory: &Path, pid: Option<HostPid>) -> Finding {
    // PCP's libraries bring its settings, and none of its programs.
    let has_pmcd = pcp::config::path("PCP_BINADM_DIR").is_some_and(|dir| dir.join("pmcd").exists());
    let Some(run) = pcp::config::path("PCP_RUN_DIR").filter(|_| has_pmcd) else {
        return Finding::note("PCP is not installed", "for metrics, install the package pcp");
    };
    let socket = pcp::config::path("PMCD_SOCKET").unwrap_or_else(|| run.join("pmcd.socket"));
    let fetch = |metric: &str| {
        let mut pminfo = Command::new("pminfo");
        pminfo.arg("-h").arg(format!("unix:{}", socket.display())).args(["-f", metric]);
        let output = pminfo.output().ok().filter(|output| output.status.success())?;
        Some(String::from_utf8_lossy(&output.stdout).into_owned())
    };
    if !socket.exists() || fetch("pmcd.version").is_none() {
        return Finding::note(
            format!("no pmcd answers at {}", escape_path(&socket)),
            "for metrics, start the service pmcd, or use `rtrace pcp -- CLIENT`",
        );
    }
    let pmdas = pcp::config::path("PCP_PMDAS_DIR").unwrap_or_default();
    let install = format!("as root, run `cd {} && ./Install`", escape_path(&pmdas.join("rtrace")));
    let watched = fetch("rtrace.pmda.directory")
        .and_then(|text| Some(PathBuf::from(text.split_once('"')?.1.rsplit_once('"')?.0)));
    let Some(watched) = watched else {
        return Finding::note("pmcd runs without the rtrace PMDA", install);
    };
    let listed = |pid| {
        fetch("rtrace.process.level").is_some_and(|text| text.contains(&format!("inst [{pid} or")))
    };
    let real = |path: &Path| path.canonicalize().unwrap_or_else(|_| path.into());
    match pid {
        Some(pid) if listed(pid) => Finding::fine(format!("pmcd has it as instance {pid:06}")),
        _ if real(&watched) != real(directory) => Finding::problem(
            format!("the PMDA watches {}, not {}", escape_path(&watched), escape_path(directory)),
            format!(
                "set RTRACE_DIR to match, or put `--directory {}` in \
                 /etc/pcp/rtrace/pmda.options and, {install}",
                escape_path(directory)
            ),
        ),
        Some(_) => Finding::problem(
            "the PMDA watches its directory, but does not list it",
            "run pmcd as root in the host's pid namespace, and see rtrace.pmda.rejected",
        ),
        None => Finding::fine(format!("pmcd serves the ledgers of {}", escape_path(&watched))),
    }
}
