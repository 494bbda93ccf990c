//! The drop-ins for pmrep, pcp dstat and pcp htop, and how they are all delivered.

use std::fs;

use qa::servers::free_port;
use qa::workload::PYTHON;
use qa::{Pmcd, Running, Scratch, procfs, wait_for};

use super::{drip, leaking_site};

/// A traced shell with some fifty descriptors, and their number by the kernel's word.
fn holder(scratch: &Scratch) -> (Running, String) {
    let script = "for n in {3..46}; do eval \"exec $n</dev/null\"; done; echo ready; read";
    let running = scratch.traced(&scratch.shell(script)).ready();
    let count = procfs::descriptors(running.pid());
    (running, count.to_string())
}

#[test]
fn what_is_installed_is_also_carried_beside_pcps_own_files() {
    let scratch = Scratch::new();
    let script = r#"set -e
        same() { all=$(cd "$1"; find . -type f); test "$all"; for f in $all; do cmp "$1/$f" "$2/$f"; done; }
        same "$0/config" "$1/var/lib/pcp/config"; same "$1/var/lib/pcp/config" "$PCP_VAR_DIR/config"
        same "$0/etc" "$1/etc/pcp"; same "$0/etc" "$PCP_SYSCONF_DIR"
        for dir in grafana prometheus; do same "$0/$dir" "$1/usr/share/rtrace/$dir"; done
        test -f "$PCP_VAR_DIR/config/pmchart/CPU"; test -f "$PCP_SYSCONF_DIR/dstat/cpu""#;
    let check = scratch.rtrace(&["pcp", "--", "sh", "-c", script]);
    check.args([qa::source("pmda"), qa::stage()]).succeed();
}

#[test]
fn pmrep_and_dstat_report() {
    let scratch = Scratch::new();
    let ((_holder, count), pmcd) = (holder(&scratch), Pmcd::start(&scratch));
    // PCP's Python modules belong to the system's interpreter.
    let client = |name| pmcd.client(name).env("PCP_PYTHON_PROG", PYTHON);
    let pmrep = |set| client("pmrep").args(["-s", "1", set]);
    let dstat = client("pcp").args(["dstat", "--rtrace-heap", "--rtrace", "1", "1"]);
    for report in [pmrep(":rtrace"), pmrep(":rtrace-programs"), pmrep(":rtrace-processes"), dstat] {
        let text = report.succeed().stdout;
        assert!(text.contains("fds") && text.split_whitespace().any(|it| it == count), "{text}");
    }
    let _leak = drip(&scratch, "leak");
    let sites = pmrep(":rtrace-sites");
    wait_for("the site", || sites.output().stdout.contains(&leaking_site()).then_some(()));
}

/// A pmcd that has the kernel's metrics too, since htop lists processes by those.
const FULL_PMCD: &str = r#"set -e; . /etc/pcp.env; mkdir -p tmp/pmlogger tmp/pmie
    { echo 'root { rtrace }'; "$0" --print pmns; } > root_rtrace
    "$PCP_BINADM_DIR/pmnsmerge" "$PCP_VAR_DIR"/pmns/root_{pmcd,linux,proc} root_rtrace root
    ln -s "$0" pmda
    cat > pmcd.conf <<END
pmcd 2 dso pmcd_init $PCP_PMDAS_DIR/pmcd/pmda_pmcd.so
proc 3 pipe binary $PCP_PMDAS_DIR/proc/pmdaproc -d 3 -U $(id -un)
linux 60 pipe binary $PCP_PMDAS_DIR/linux/pmdalinux -U $(id -un)
rtrace 484 pipe binary ./pmda -d 484
END
    export PCP_RUN_DIR=$PWD PCP_LOG_DIR=$PWD PCP_TMP_DIR=$PWD/tmp PMCD_ROOT_AGENT=0
    exec "$PCP_BINADM_DIR/pmcd" -f -A -q 30 -t 60 -c pmcd.conf -n root -l pmcd.log \
        -i 127.0.0.1 -p "$1" -s "$PWD/pmcd.socket""#;

#[test]
fn htop_shows_the_columns_and_the_meter() {
    let scratch = Scratch::new();
    let ((holder, count), port) = (holder(&scratch), free_port());
    let _pmcd = scratch.shell(FULL_PMCD).arg(scratch.pmda()).arg(&port).spawn();
    let client = |name| {
        let client = scratch.command(name).env("PMCD_SOCKET", scratch.path("pmcd.socket"));
        client.env("PMCD_PORT", &port)
    };
    let probe = client("pminfo").args(["-f", "rtrace.total.processes"]);
    wait_for("pmcd", || probe.output().stdout.contains("value 1").then_some(()));

    let settings = "fields=0 Dynamic(rtrace_heap) Dynamic(rtrace_blocks) Dynamic(rtrace_fds)\n\
        left_meters=Dynamic(rtrace)\nleft_meter_modes=2\n\
        right_meters=Uptime\nright_meter_modes=2\n";
    let htop = format!("stty cols 120 rows 20; pcp htop -C -p {}", holder.pid());
    let _htop = (client("script").args(["-qfc", &htop, "screen"]).env("TERM", "vt100"))
        .env("HTOPRC", scratch.write("htoprc", settings))
        .env("PCP_SYSCONF_DIR", scratch.installed("etc/pcp"))
        .spawn();
    wait_for("the descriptors in htop's meter and column", || {
        let screen = fs::read(scratch.path("screen")).ok()?;
        let screen = String::from_utf8_lossy(&screen);
        let (meters, columns) = screen.split_once("Traced")?.1.split_once("BLOCKS")?;
        (meters.contains(&count) && columns.contains(&format!(" {count} "))).then_some(())
    });
}
