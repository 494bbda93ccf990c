//! rtrace left on: in hardened services, through upgrades and PCP's restarts.

use std::collections::BTreeSet;
use std::fs;
use std::os::unix::process::ExitStatusExt;

use qa::puppet::{start_puppet, traced_puppet};
use qa::servers::{idle_nginx, redis, start_redis};
use qa::{Cmd, Pmcd, Scratch, procfs, wait_for};
use rustix::process::{Pid, Signal, kill_process};

fn signal(pid: u32, signal: Signal) -> rustix::io::Result<()> {
    kill_process(Pid::from_raw(pid.cast_signed()).unwrap(), signal)
}

/// The values of a key in an installed drop-in, with `/usr` moved to the staged tree.
pub fn drop_in(scratch: &Scratch, name: &str, key: &str) -> Vec<String> {
    let text = fs::read_to_string(scratch.installed("usr/share/rtrace/systemd").join(name));
    let text = text.unwrap().replace("/usr/", scratch.installed("usr/").to_str().unwrap());
    text.lines().filter_map(|line| Some(line.strip_prefix(key)?.to_owned())).collect()
}

/// The system calls that a name stands for, by systemd's word.
fn expand(scratch: &Scratch, name: &str) -> BTreeSet<String> {
    if !name.starts_with('@') {
        return [name.to_owned()].into();
    }
    let listing = scratch.command("systemd-analyze").args(["syscall-filter", name]).succeed();
    let members = listing.stdout.lines().skip(1).map(str::trim);
    let members = members.filter(|line| !line.is_empty() && !line.starts_with('#'));
    members.flat_map(|member| expand(scratch, member)).collect()
}

/// A launcher that installs the filter of a unit whose first filter line is an allow list.
fn confinement(scratch: &Scratch, unit: &str) -> Cmd {
    let (unit, mut allowed) = (fs::read_to_string(unit).unwrap(), BTreeSet::new());
    for line in unit.lines().filter_map(|line| line.strip_prefix("SystemCallFilter=")) {
        let names = line.trim_start_matches('~').split_whitespace();
        let calls: BTreeSet<_> = names.flat_map(|name| expand(scratch, name)).collect();
        allowed = if line.starts_with('~') { &allowed - &calls } else { &allowed | &calls };
    }
    let rule = |call: &String| format!("#ifdef __NR_{call}\nALLOW(__NR_{call})\n#endif\n");
    scratch.write("allowed.h", allowed.iter().map(rule).collect::<String>());
    scratch.program("confine.c", &["-I."])
}

#[test]
#[ignore = "needs real servers and containers"]
fn redis_runs_at_every_level_under_the_filter_of_its_unit() {
    let scratch = Scratch::new();
    let confine = confinement(&scratch, "/lib/systemd/system/redis-server.service");
    let forbidden = confine.clone().args(["prlimit", "--core=0", "nice", "true"]).output();
    assert_eq!(forbidden.status.signal(), Some(Signal::SYS.as_raw()), "{forbidden}");
    let variables = drop_in(&scratch, "service.conf", "Environment=");
    let service = confine.arg("env").args(variables.iter().map(|it| it.replace("%p", "cache")));
    let pmcd = Pmcd::start(&scratch);

    for level in ["count", "sample", "trace"] {
        let first = format!("RTRACE_LEVEL={}", level.replace("trace", "sample"));
        let command = redis(&scratch).under(service.clone().arg(first));
        let (server, client) = start_redis(&scratch, &command);
        let ask = |words: &[&str]| client.clone().args(words).succeed().stdout;
        let pid = format!("{:06}", server.pid());
        let recorder = (level == "trace").then(|| crate::record::attach(&scratch, server.pid()));

        ask(&["eval", "for n = 1, 20000 do redis.call('set', 'key' .. n, 'value' .. n) end", "0"]);
        assert_eq!(ask(&["get", "key777"]), "value777\n");
        assert_eq!(pmcd.text("rtrace.process.level", &pid).unwrap(), level);
        assert_eq!(pmcd.text("rtrace.process.gaps", &pid).unwrap(), "");
        assert!(pmcd.number("rtrace.program.memory.live.count", "cache").unwrap() > 20_000);
        // Saving in the background forks.
        ask(&["bgsave"]);
        wait_for("the save", || fs::remove_file(scratch.path("dump.rdb")).ok());
        ask(&["shutdown", "nosave"]);
        assert!(server.finish().status.success());
        if let Some(recorder) = recorder {
            assert!(recorder.finish().status.success());
            let report = scratch.report(&["report", "t"], None);
            assert!(report.processes()[0].metric("memory.alloc.count") > 20_000, "{report}");
        }
    }
}

#[test]
#[ignore = "boots a guest"]
fn a_hardened_unit_counts_with_the_drop_in_and_after_an_attach() {
    let scratch = Scratch::with_install("stage");
    scratch.compile("puppet.c", "puppet", &[]);
    scratch.compile("busy.c", "busy", &[]);
    let guest =
        scratch.command(qa::source("qa/guest")).arg("run").arg(qa::source("qa/systemd-scenario"));
    let output = guest.timeout(3 * qa::DEADLINE).succeed();
    assert!(
        fs::read_to_string(scratch.path("status")).unwrap().contains("Seccomp:\t2"),
        "{output}"
    );
    let stat = qa::Report::read(&scratch.path("stat.json"), output);
    let service =
        stat.complete().only().has("memory", &[("live.count", 31), ("live.bytes", 31 * 56)]);
    assert_eq!(service.name(), "puppet");
    let verdict = fs::read_to_string(scratch.path("verdict")).unwrap();
    assert!(verdict.contains(&qa::marked_line("busy.c", "lose")), "{verdict}");
}

/// An nginx master, which has left the test's process group and is ended on drop.
struct Master(u32);

impl Master {
    /// The one in the pid file, once that is not `old` and has started its worker.
    fn after(scratch: &Scratch, old: u32) -> Self {
        let read = || fs::read_to_string(scratch.path("nginx.pid")).ok()?.trim().parse().ok();
        let master = Self(wait_for("nginx's pid", || read().filter(|&pid| pid != old)));
        wait_for("a worker", || procfs::children(master.0).pop_first());
        master
    }
}

impl Drop for Master {
    fn drop(&mut self) {
        let _ = signal(self.0, Signal::TERM);
    }
}

#[test]
#[ignore = "needs real servers and containers"]
fn an_upgrade_of_nginx_loses_the_agent_unless_it_is_kept() {
    for is_kept in [false, true] {
        let scratch = Scratch::with_install("stage");
        let pmcd = Pmcd::start(&scratch);
        // nginx refuses an upgrade unless it is a daemon.
        let daemon = idle_nginx(&scratch, "error_log error.log;")
            .under(scratch.shell("\"$@\" 2>log; cat").arg("sh"));
        let stat = scratch.rtrace(&["stat", "-n", "0", "--json", "stat.json", "--"]);
        let run = scratch.rtrace(&["run"]).args(is_kept.then_some("--keep")).arg("--");
        let stat = daemon.under(run).under(stat).spawn();
        let old = Master::after(&scratch, 0);
        signal(old.0, Signal::USR2).unwrap();
        let new = Master::after(&scratch, old.0);

        assert_eq!(pmcd.of_process("rtrace.memory.live.bytes", new.0).is_some(), is_kept);
        let doctor = scratch.rtrace(&["doctor", &new.0.to_string()]);
        let output = doctor.env("PMCD_SOCKET", &pmcd.socket).output();
        assert_eq!(output.stdout.contains("lost the agent"), !is_kept, "{output}");

        let stat = qa::Report::read(&scratch.path("stat.json"), stat.finish());
        let gaps: Vec<_> = stat.named("nginx").iter().flat_map(|image| image.gaps()).collect();
        assert_eq!(gaps, Vec::from_iter((!is_kept).then_some("untraced-exec")), "{stat}");
    }
}

#[test]
#[ignore = "needs real servers and containers"]
fn killing_the_pmda_or_pmcd_disturbs_nothing_and_the_counts_return_at_once() {
    const LIVE: &str = "rtrace.total.memory.live.count";
    let scratch = Scratch::new();
    let (pmcd, command) = (Pmcd::start(&scratch), traced_puppet(&scratch));
    let mut stays = start_puppet(&command, &["leak 100 56"]);
    let ends = start_puppet(&command, &["leak 7 56"]);
    assert_eq!(pmcd.single(LIVE), 107);

    let server = pmcd.single("pmcd.pid") as u32;
    signal(procfs::only_child(server), Signal::KILL).unwrap();
    stays.order(&["free 30"]);
    assert!(ends.finish().status.success());
    // The first answer must be right.
    let answer = wait_for("the PMDA to be restarted", || {
        let output = pmcd.client("pmprobe").args(["-v", LIVE]).output().stdout;
        let value = output.strip_prefix(&format!("{LIVE} 1 ")).map(str::to_owned);
        value.or_else(|| signal(server, Signal::HUP).map(|()| None).unwrap())
    });
    assert_eq!(answer, "70\n");

    signal(server, Signal::KILL).unwrap();
    stays.order(&["leak 5 56"]);
    let late = start_puppet(&command, &["leak 11 56"]);
    let pmcd = Pmcd::start(&scratch);
    assert_eq!(pmcd.single(LIVE), 86);
    assert_eq!(pmcd.of_process("rtrace.memory.live.bytes", stays.pid()), Some(75 * 56));
    for output in [stays.finish(), late.finish()] {
        assert!(output.status.success() && output.stderr.is_empty(), "{output}");
    }
}
