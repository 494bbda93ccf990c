//! The PMDA's figures, through a real pmcd.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use qa::puppet::{start_puppet, traced_puppet};
use qa::servers::idle_nginx;
use qa::{NOBODY, Pmcd, Scratch, procfs, require, wait_for};
use rustix::process::Signal;

#[test]
fn an_unprivileged_user_sees_exact_counts_in_pminfo() {
    let scratch = Scratch::unprivileged();
    // glibc grants exactly 56 bytes for 56.
    let puppet = start_puppet(&traced_puppet(&scratch), &["leak 100 56", "free 40", "fail"]);
    let output = scratch.rtrace(&["pcp", "--", "pminfo", "-f", "rtrace.memory"]).succeed();
    let instance = format!("inst [{0} or \"{0:06} puppet\"]", puppet.pid());
    for (leaf, value) in [
        ("alloc.count", 100),
        ("alloc.bytes", 5600),
        ("free.count", 40),
        ("free.bytes", 2240),
        ("inherited.count", 0),
        ("live.count", 60),
        ("live.bytes", 3360),
        ("fail.count", 1),
    ] {
        let expected = format!("rtrace.memory.{leaf}\n    {instance} value {value}\n");
        assert!(output.stdout.contains(&expected), "no {expected:?} in {output}");
    }
}

#[test]
fn sums_keep_what_ended_processes_did_however_short() {
    let scratch = Scratch::new();
    let (pmcd, command) = (Pmcd::start(&scratch), traced_puppet(&scratch));
    let sums = |leaf: &str| {
        let total = pmcd.single(&format!("rtrace.total.{leaf}"));
        assert_eq!(pmcd.number(&format!("rtrace.program.{leaf}"), "puppet"), Some(total), "{leaf}");
        total
    };
    let mut killed = start_puppet(&command, &["leak 10 56"]);
    let _stays = start_puppet(&command, &["leak 5 56"]);
    assert_eq!((sums("memory.alloc.count"), sums("memory.live.bytes")), (15, 840));

    killed.order(&["leak 1 56"]);
    killed.signal(Signal::KILL);
    killed.finish();
    let short = command.clone().input(scratch.write("orders", "leak 3 56\nfree 1\n"));
    (0..200).for_each(|_| drop(short.succeed()));
    // With no fetch to prompt it, the PMDA has folded and removed them.
    wait_for("dead ledgers to go", || (scratch.ledgers().len() == 1).then_some(()));
    assert_eq!((sums("memory.alloc.count"), sums("memory.free.count")), (616, 200));
    assert_eq!((sums("memory.live.count"), sums("processes"), sums("starts")), (5, 1, 202));
}

#[test]
fn exec_keeps_the_pid_and_starts_the_counts_afresh() {
    let scratch = Scratch::new();
    let pmcd = Pmcd::start(&scratch);
    let mut puppet = start_puppet(&traced_puppet(&scratch), &["leak 9 56"]);
    fs::copy(scratch.path("puppet"), scratch.path("second")).unwrap();
    assert_eq!(pmcd.of_process("rtrace.process.execs", puppet.pid()), Some(0));
    for _ in 0..2 {
        puppet.send_line("exec ./second");
        puppet.expect_line("ready");
    }
    puppet.order(&["leak 2 56"]);
    let only = (format!("{:06} second", puppet.pid()), "2".to_owned());
    assert_eq!(pmcd.values("rtrace.memory.live.count"), [only].into());
    assert_eq!(pmcd.of_process("rtrace.process.execs", puppet.pid()), Some(2));
    assert_eq!(pmcd.number("rtrace.program.memory.alloc.count", "puppet"), Some(9));
    assert_eq!(pmcd.number("rtrace.program.memory.live.count", "puppet"), Some(0));
}

#[test]
fn a_process_has_values_only_for_its_modules_and_can_be_asked_for_alone() {
    let scratch = Scratch::new();
    let (pmcd, program) = (Pmcd::start(&scratch), scratch.program("puppet.c", &[]));
    let run = |modules| program.under(scratch.rtrace(&["run", "-e", modules, "--"]));
    let files = start_puppet(&run("file"), &[]);
    let [_, heap] = ["leak 1 8", "leak 77 8"].map(|line| start_puppet(&run("memory"), &[line]));
    assert_eq!(pmcd.of_process("rtrace.memory.live.count", files.pid()), None);
    assert_eq!(pmcd.values("rtrace.file.fd.live.count").len(), 1);
    assert_eq!(pmcd.single("rtrace.total.gobject.live.count"), 0);

    let name = format!("{:06}", heap.pid());
    assert_eq!(pmcd.text("rtrace.process.modules", &name).unwrap(), "memory");
    assert_eq!(pmcd.of_process("rtrace.process.threads", heap.pid()), Some(1));
    let status = fs::read_to_string(format!("/proc/{}/statm", heap.pid())).unwrap();
    let pages: u64 = status.split(' ').nth(1).unwrap().parse().unwrap();
    let resident = pmcd.of_process("rtrace.process.resident.bytes", heap.pid()).unwrap();
    assert!(resident.abs_diff(pages * 4096) < 1 << 19, "{resident} bytes, {pages} pages");
    let pmval = pmcd.client("pmval").args(["-s1", "-i", &name, "rtrace.memory.live.count"]);
    assert_eq!(pmval.succeed().stdout.lines().last().unwrap().trim(), "77");
}

#[test]
fn awkward_names_give_valid_instances_and_labels() {
    let scratch = Scratch::new();
    let pmcd = Pmcd::start(&scratch);
    let awkward = scratch.path(OsStr::from_bytes(b"a \"b\\\xff\n"));
    fs::rename(scratch.compile("puppet.c", "puppet", &[]), &awkward).unwrap();
    let plain = start_puppet(&scratch.traced(&scratch.command(&awkward)), &[]);
    let launcher = scratch.rtrace(&["run", "--name", "a \u{e9}", "--"]);
    let _named = start_puppet(&scratch.command(&awkward).under(launcher), &[]);

    let escaped = "a%20%22b%5C%FF%0A";
    assert!(pmcd.values("rtrace.program.processes").into_keys().eq([escaped, "a%20%C3%A9"]));
    let output = pmcd.client("pminfo").args(["-fl", "rtrace.memory.live.count"]).succeed().stdout;
    let labels = |start: &str| -> serde_json::Value {
        let line = output.lines().find(|line| line.contains(start)).expect(&output);
        serde_json::from_str(line.split_once("labels ").unwrap().1).unwrap()
    };
    let own = labels(&format!("\"{:06} {escaped}\"] labels", plain.pid()));
    assert_eq!((&own["pid"], &own["program"]), (&plain.pid().into(), &escaped.into()));
    assert_eq!((&own["agent"], &own["resource"]), (&"rtrace".into(), &"memory".into()));
    assert_eq!(labels("%C3%A9")["program"], "a%20%C3%A9");
}

#[test]
fn every_metric_has_help_and_can_be_fetched_and_logged() {
    let scratch = Scratch::new();
    let pmcd = Pmcd::start(&scratch);
    let puppet = start_puppet(&traced_puppet(&scratch), &["leak 12 56"]);
    let all = pmcd.client("pminfo").args(["-dflmtT", "rtrace"]).succeed();
    let count = |text: &str| all.stdout.matches(text).count();
    assert_eq!((count("Error"), all.stderr.as_str()), (0, ""), "{all}");
    assert!(count("PMID: 484.") > 200 && count("PMID: 484.") == count("\nHelp:\n"), "{all}");

    // PCP's own compiler takes the printed help against the printed namespace.
    let pmda = scratch.command(scratch.pmda()).arg("--print");
    let namespace = pmda.clone().arg("pmns").succeed().stdout;
    scratch.write("root", format!("root {{\n rtrace\n}}\n{namespace}"));
    scratch.write("help", pmda.arg("help").succeed().stdout);
    let newhelp = pcp::config::path("PCP_BINADM_DIR").unwrap().join("newhelp");
    assert_eq!(scratch.command(newhelp).args(["-n", "root", "help"]).succeed().stderr, "");

    scratch.write("log.conf", "log mandatory on 100 msec { rtrace }\n");
    let logger = ["pcp", "--", "pmlogger", "-c", "log.conf", "-l", "log", "-s", "2", "archive"];
    scratch.rtrace(&logger).succeed();
    assert_eq!(scratch.command("pmlogcheck").arg("archive").succeed().stderr, "");
    let logged =
        scratch.command("pminfo").args(["-a", "archive", "-f", "rtrace.memory.live.count"]);
    let line = format!("[{0} or \"{0:06} puppet\"] value 12\n", puppet.pid());
    assert!(logged.succeed().stdout.ends_with(&line));

    let store = pmcd.client("pmstore").args(["rtrace.total.starts", "0"]).output();
    assert!(format!("{store}").contains("No permission"), "{store}");
}

#[test]
#[ignore = "needs nginx"]
fn nginx_shows_every_worker_also_after_a_reload() {
    require!(qa::is_root(), "nginx drops root only if it has it");
    let scratch = Scratch::with_install("stage");
    let pmcd = Pmcd::start(&scratch);
    let settings = "daemon off; user nobody nogroup; worker_processes 3;";
    let master = scratch.traced(&idle_nginx(&scratch, settings)).spawn();

    let mut old = BTreeSet::new();
    for generation in 1..=2 {
        let workers = wait_for("three new workers", || {
            let pids = procfs::children(master.pid());
            let dropped = |&pid| pmcd.of_process("rtrace.process.uid", pid) == Some(NOBODY.into());
            (pids.len() == 3 && pids.is_disjoint(&old) && pids.iter().all(dropped)).then_some(pids)
        });
        let heaps = pmcd.values("rtrace.memory.live.bytes");
        let everyone = workers.iter().copied().chain([master.pid()]);
        let expected: BTreeSet<_> = everyone.map(|pid| format!("{pid:06} nginx")).collect();
        assert!(heaps.keys().eq(&expected) && heaps.values().all(|it| it != "0"), "{heaps:?}");
        let users = pmcd.values("rtrace.process.user");
        assert_eq!(users.values().filter(|user| *user == "nobody").count(), 3);
        assert_eq!(pmcd.number("rtrace.program.starts", "nginx"), Some(1 + 3 * generation));
        old = workers;
        master.signal(Signal::HUP);
    }
}
