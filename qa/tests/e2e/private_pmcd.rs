//! `rtrace pcp`: its status, what it leaves behind, and what it says when something is missing.

use std::fs;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};

use qa::{Pmcd, Running, Scratch, wait_for};
use rustix::process::Signal;

/// Starts a client that waits, and gives the pmcd's directory and the `/proc` of it and its PMDA.
fn start(scratch: &Scratch) -> (Running, Vec<PathBuf>) {
    let script = r#"echo "${PMCD_SOCKET%/run/*}"
        pid=$(pmprobe -v pmcd.pid | cut -d' ' -f3); echo "/proc/$pid/cwd"
        echo "/proc/$(pgrep -P "$pid")/cwd"; exec cat"#;
    // Tests that were started in the background have SIGINT ignored.
    let interruptible = scratch.command("env").arg("--default-signal=INT");
    let mut running =
        scratch.rtrace(&["pcp", "--", "sh", "-c", script]).under(interruptible).spawn();
    let paths: Vec<PathBuf> = (0..3).map(|_| running.read_line().into()).collect();
    assert!(paths.iter().all(|path| path.join("pmcd.conf").exists()), "{paths:?}");
    (running, paths)
}

#[test]
fn it_is_gone_when_its_command_ends_however_that_ends() {
    let scratch = Scratch::new();
    for signal in [None, Some(Signal::TERM), Some(Signal::INT), Some(Signal::KILL)] {
        let (running, paths) = start(&scratch);
        if let Some(signal) = signal {
            running.signal(signal);
            wait_for("the clean-up", || (!paths[0].exists()).then_some(()));
        }
        assert_eq!(running.finish().status.signal(), signal.map(Signal::as_raw));
        assert!(!paths[0].exists());
        // Even a zombie has no `cwd`.
        let gone = |path: &PathBuf| fs::read_link(path).is_err();
        wait_for("pmcd and the PMDA to end", || paths[1..].iter().all(gone).then_some(()));
    }
    let status = |words: &[&str]| scratch.rtrace(&["pcp", "--"]).args(words).output().status.code();
    assert_eq!(status(&["sh", "-c", "exit 7"]), Some(7));
    assert_eq!(status(&["no-such-client"]), Some(127));
}

#[test]
fn it_listens_on_loopback_only_and_takes_no_stores_there() {
    let scratch = Scratch::new();
    let pmcd = Pmcd::start(&scratch);
    let port = format!(":{:04X}", pmcd.port.parse::<u16>().unwrap());
    let tables = ["tcp", "tcp6"].map(|name| fs::read_to_string(Path::new("/proc/net").join(name)));
    let tables = tables.map(Result::unwrap_or_default).concat();
    let rows = tables.lines().map(|line| line.split_whitespace().collect::<Vec<_>>());
    let listening = rows.filter(|row| row[1].ends_with(&port) && row[3] == "0A").map(|row| row[1]);
    assert_eq!(listening.collect::<Vec<_>>(), [format!("0100007F{port}")]);

    let over_tcp = |client| pmcd.client(client).args(["-h", &format!("127.0.0.1:{}", pmcd.port)]);
    let watching = over_tcp("pmprobe").args(["-v", "rtrace.pmda.watching"]).succeed();
    assert_eq!(watching.stdout, "rtrace.pmda.watching 1 1\n");
    let store = over_tcp("pmstore").args(["pmcd.control.timeout", "1"]).output();
    assert!(format!("{store}").contains("No permission"), "{store}");
    scratch.rtrace(&["pcp", "--port", &pmcd.port, "--", "true"]).output().says("already in use");
}

#[test]
fn it_finds_the_pmda_beside_it_and_follows_a_directory_that_comes_later() {
    let scratch = Scratch::new();
    let bin = scratch.path("cargo bin");
    fs::create_dir(&bin).unwrap();
    let programs = [scratch.installed("usr/bin/rtrace"), scratch.pmda()];
    scratch.command("cp").args(programs).arg(&bin).succeed();
    let script = "pmprobe -v pmcd.hostname rtrace.pmda.watching; mkdir later
        until pmprobe -v rtrace.pmda.watching | grep ' 1 1'; do sleep 0.1; done";
    let rtrace = scratch.command(bin.join("rtrace")).env("RTRACE_DIR", "later");
    let output = rtrace.args(["pcp", "--hostname", "alpha", "--", "sh", "-c", script]).succeed();
    assert_eq!(
        output.says("later does not exist").stdout,
        "pmcd.hostname 1 \"alpha\"\nrtrace.pmda.watching 1 0\nrtrace.pmda.watching 1 1\n"
    );
}

#[test]
fn what_is_missing_or_broken_is_named() {
    let scratch = Scratch::with_install("stage");
    let rtrace = scratch.rtrace(&["pcp", "--", "true"]);
    let without_pcp = rtrace.clone().env("PCP_CONF", scratch.path("absent")).output();
    assert_eq!(without_pcp.says("install the package `pcp`").status.code(), Some(1));
    let dynamic = scratch.command("readelf").arg("-d").arg(rtrace.program()).succeed().stdout;
    assert!(!dynamic.contains("libpcp"), "rtrace cannot start without PCP:\n{dynamic}");
    let dynamic = scratch.command("readelf").arg("-d").arg(scratch.pmda()).succeed().stdout;
    assert!(dynamic.contains("libpcp_pmda.so.3") && !dynamic.contains("libpcp.so"), "{dynamic}");

    let broken = "#!/bin/sh\n[ $1 = --print ] && exec printf 'rtrace {\\nx 484:0:0\\n}\\n'
        echo out of order >rtrace.log";
    scratch.shell("printf %s \"$1\" >\"$0\"").arg(scratch.pmda()).arg(broken).succeed();
    rtrace.output().says("pmdartrace did not start:\nout of order");
}
