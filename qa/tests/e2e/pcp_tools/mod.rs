//! The views, drop-ins, rules and dashboard of `pmda/`, each in the real tool that reads it.

mod alerts;
mod archives;
mod budget;
mod drop_ins;
mod fleet;
mod prometheus;
mod servers;
mod top;
mod views;

use qa::{Cmd, Pmcd, Running, Scratch, wait_for};

/// A traced `drip.c` that counts as the program `mode`.
fn drip(scratch: &Scratch, mode: &str) -> Running {
    if !scratch.path("drip").exists() {
        scratch.compile("drip.c", "drip", &[]);
    }
    let launcher = scratch.rtrace(&["run", "--name", mode, "--sample-bytes", "65536", "--"]);
    scratch.command(scratch.path("drip")).arg(mode).under(launcher).ready()
}

/// How the name of the site that leaks heap in `drip.c` ends.
fn leaking_site() -> String {
    format!(" cache_reply {}", qa::place_of("drip.c", "reply = malloc"))
}

const GROWTH: &str = "rtrace.leak.growth.bytes";

/// Waits for the verdict on that site.
fn wait_for_growth(pmcd: &Pmcd) {
    let site = leaking_site();
    wait_for("a verdict", || pmcd.values(GROWTH).into_keys().find(|name| name.ends_with(&site)));
}

/// pmlogger, writing the archive `name` with the groups that pmlogconf picks by default.
fn pmlogger(scratch: &Scratch, pmcd: &Pmcd, name: &str) -> Cmd {
    let groups = scratch.installed("var/lib/pcp/config/pmlogconf");
    pmcd.client("pmlogconf").args(["-c", "-d"]).arg(groups).arg("log.conf").succeed();
    pmcd.client("pmlogger").args(["-c", "log.conf", "-l", "pmlogger.log", "-t", "0.25", name])
}
