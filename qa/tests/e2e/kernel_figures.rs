//! The kernel's figures and limits for threads, children and watches, beside the agent's counts.

use std::collections::BTreeSet;
use std::fs;
use std::path::{Path, PathBuf};

use qa::servers::idle_nginx;
use qa::{Pmcd, Scratch, procfs, require, source, wait_for};
use rustix::process::Signal;

/// Asserts figures below `process` in `stat -p` and in the PMDA, whose answers can be late.
#[track_caller]
fn shows(scratch: &Scratch, pmcd: &Pmcd, pid: u32, figures: &[(&str, i64)]) {
    scratch.stat_pid(pid).only().has("process", figures);
    for (name, value) in figures {
        wait_for(&format!("{name} to be {value}"), || {
            let served = pmcd.text(&format!("rtrace.process.{name}"), &format!("{pid:06}"));
            served.filter(|served| *served == value.to_string())
        });
    }
}

#[test]
fn what_only_the_kernel_or_only_the_agent_knows_shows_as_a_difference() {
    let scratch = Scratch::new();
    let mut program = scratch.traced(&scratch.program("resources/unseen.c", &[])).spawn();
    let (pmcd, pid) = (Pmcd::start(&scratch), program.pid());
    let names = ["threads", "children", "zombies", "watches"];
    let names = names.iter().chain(&["untracked.thread", "untracked.child", "untracked.inotify"]);
    for (step, values, explained) in [
        ("nothing", [1, 0, 0, 0, 0, 0, 0], "process.threads 1 running"),
        ("raw thread", [3, 0, 0, 0, 1, 0, 0], "untracked.thread 1 threads that the agent did not"),
        ("unjoined", [3, 0, 0, 0, -2, 0, 0], "untracked.thread -2 threads that have ended"),
        ("children", [4, 5, 2, 0, -2, 1, 0], "process.zombies 2 children that have ended"),
        ("watches", [4, 5, 2, 7, -2, 1, 1], "untracked.inotify 1 watches that the agent did not"),
        ("dropped", [4, 5, 2, 5, -2, 1, -1], "untracked.inotify -1 watches that the kernel has"),
    ] {
        program.expect_line(step);
        let figures: Vec<_> = names.clone().copied().zip(values).collect();
        shows(&scratch, &pmcd, pid, &figures);
        let text = scratch.rtrace(&["stat", "-n", "0", "-p", &pid.to_string()]).succeed().stdout;
        let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(words.contains(explained) && !words.contains("process.limit"), "{text}");
        for (name, value) in figures {
            assert_eq!(words.contains(&format!("process.{name} ")), value != 0, "{name}: {text}");
        }
        program.send_line("");
    }
}

#[test]
fn a_resource_that_is_not_counted_has_the_kernels_figure_and_no_difference_or_limit() {
    let scratch = Scratch::new();
    let launcher = scratch.rtrace(&["run", "-e", "memory", "--"]);
    let program = scratch.shell("sleep 1000 & echo ready; read").under(launcher).ready();
    let (pmcd, pid) = (Pmcd::start(&scratch), program.pid());
    shows(&scratch, &pmcd, pid, &[("children", 1), ("watches", 0)]);
    let stat = scratch.stat_pid(pid);
    for resource in ["fd", "thread", "child", "inotify"] {
        for name in ["untracked", "limit"].map(|kind| format!("process.{kind}.{resource}")) {
            assert_eq!(stat.only().get(&name), None, "{name}");
            assert!(pmcd.values(&format!("rtrace.{name}")).is_empty(), "{name}");
        }
    }
}

fn setting(name: &str) -> i64 {
    fs::read_to_string(Path::new("/proc/sys").join(name)).unwrap().trim().parse().unwrap()
}

/// The directory of this process's group in the hierarchy of a controller.
pub fn own_cgroup(controller: &str) -> Option<PathBuf> {
    let groups = fs::read_to_string("/proc/self/cgroup").ok()?;
    let below = |(prefix, top): (&str, &str)| {
        let group = groups.lines().find_map(|line| Some(line.split_once(prefix)?.1))?;
        Some(Path::new(top).join(group))
    };
    below((&format!(":{controller}:/"), &format!("/sys/fs/cgroup/{controller}")))
        .or_else(|| below(("0::/", "/sys/fs/cgroup")))
}

/// The limit on tasks of whatever this process starts, apart from `RLIMIT_NPROC`.
fn surrounding_limit() -> i64 {
    let group = own_cgroup("pids").unwrap_or_default();
    let read = |group: &Path| fs::read_to_string(group.join("pids.max")).ok()?.trim().parse().ok();
    let host = ["kernel/threads-max", "kernel/pid_max"].map(setting);
    group.ancestors().filter_map(read).chain(host).min().unwrap()
}

/// Asserts the limits of a shell that has run `script`, given its limit on tasks.
#[track_caller]
fn has_limits(scratch: &Scratch, script: &str, tasks: i64) {
    let shell = scratch.shell(&format!("set -e; ulimit -Sn 77; {script}; echo ready; read"));
    let (pmcd, mut shell) = (Pmcd::start(scratch), scratch.traced(&shell).spawn());
    shell.expect_line("ready");
    let figures = [
        ("limit.fd", 77),
        ("limit.child", tasks),
        ("limit.thread", tasks.min(setting("vm/max_map_count") / 2)),
        ("limit.inotify", setting("fs/inotify/max_user_watches")),
    ];
    shows(scratch, &pmcd, shell.pid(), &figures);
}

#[test]
fn the_soft_limit_on_processes_binds_an_ordinary_user() {
    has_limits(&Scratch::unprivileged(), "ulimit -Su 321", surrounding_limit().min(321));
}

#[test]
fn the_soft_limit_on_processes_does_not_bind_root() {
    let is_real =
        fs::read_to_string("/proc/self/uid_map").is_ok_and(|map| map.contains("4294967295"));
    require!(qa::is_root() && is_real, "this needs the host's root");
    has_limits(&Scratch::new(), "ulimit -Su 1; (:)", surrounding_limit());
}

#[test]
fn a_cgroup_above_that_of_the_process_limits_it() {
    let group = own_cgroup("pids").and_then(|own| tempfile::tempdir_in(own).ok());
    let limited = group.filter(|group| {
        let file = group.path().join("pids.max");
        file.exists() && fs::write(file, "123").is_ok()
    });
    require!(limited.is_some(), "no cgroup with a limit on tasks can be made here");
    let outer = limited.unwrap();
    let inner = outer.path().join("inner");
    fs::create_dir(&inner).unwrap();
    let script = format!("echo $$ > '{}/cgroup.procs'", inner.display());
    has_limits(&Scratch::new(), &script, surrounding_limit().min(123));
    // A group goes with its files in it, which cannot be removed one by one.
    [inner, outer.keep()].iter().for_each(|group| fs::remove_dir(group).unwrap());
}

/// The threads other than the first, the children and the watches in `/proc`.
fn listed(pid: u32) -> [i64; 3] {
    let entries = |name| fs::read_dir(format!("/proc/{pid}/{name}")).unwrap().flatten();
    let infos = entries("fdinfo").filter_map(|entry| fs::read_to_string(entry.path()).ok());
    let watches = infos.map(|info| info.matches("inotify wd:").count()).sum();
    [entries("task").count() - 1, procfs::children(pid).len(), watches].map(|count| count as i64)
}

/// Waits until the agent's live counts are those of `/proc`, and gives them.
#[track_caller]
fn agreed(scratch: &Scratch, pid: u32) -> [i64; 3] {
    wait_for("the agent to agree with /proc", || {
        let (stat, listed) = (scratch.stat_pid(pid), listed(pid));
        let live = |name| stat.complete().only().metric(&format!("{name}.live.count"));
        let counted = ["thread", "child", "inotify"].map(live);
        eprintln!("counted {counted:?}, listed {listed:?}");
        (counted == listed).then_some(counted)
    })
}

#[test]
#[ignore = "needs nginx"]
fn nginx_agrees_with_proc_across_reloads() {
    let scratch = Scratch::unprivileged();
    let settings = "daemon off; worker_processes 3; thread_pool qa threads=4;";
    let master = scratch.traced(&idle_nginx(&scratch, settings)).spawn();
    let mut old = BTreeSet::new();
    for generation in 1..=5 {
        let workers = wait_for("three new workers with their threads", || {
            let pids = procfs::children(master.pid());
            let is_new = pids.len() == 3 && pids.is_disjoint(&old);
            (is_new && pids.iter().all(|&pid| listed(pid)[0] == 4)).then_some(pids)
        });
        assert_eq!(agreed(&scratch, master.pid()), [0, 3, 0]);
        scratch.stat_pid(master.pid()).only().has("child", &[("alloc.count", 3 * generation)]);
        workers.iter().for_each(|&pid| assert_eq!(agreed(&scratch, pid), [4, 0, 0]));
        old = workers;
        master.signal(Signal::HUP);
    }
}

#[test]
#[ignore = "needs real programs"]
fn a_jvm_agrees_with_proc() {
    let scratch = Scratch::new();
    let java = scratch.command("java").arg(source("qa/programs/Pools.java"));
    let java = scratch.traced(&java).ready();
    let [threads, children, watches] = agreed(&scratch, java.pid());
    assert!(threads > 20, "{threads}");
    assert_eq!((children, watches), (3, 5));
    let stat = scratch.stat_pid(java.pid());
    stat.only().has("child", &[("alloc.count", 23)]).has("inotify", &[("alloc.count", 9)]);
    assert!(stat.only().metric("thread.free.count") >= 200, "{stat}");
}

#[test]
#[ignore = "starts thousands of processes"]
fn bash_agrees_with_proc_after_a_thousand_pipelines() {
    let scratch = Scratch::new();
    let script = "sleep 1000 & sleep 1000 &
        for n in {1..1000}; do echo $n | cat | read -r; done; echo ready; read";
    let bash = scratch.traced(&scratch.shell(script)).ready();
    assert_eq!(agreed(&scratch, bash.pid()), [0, 2, 0]);
    let stat = scratch.stat_pid(bash.pid());
    stat.only().has("child", &[("alloc.count", 3002), ("free.count", 3000)]);
    stat.only().has("process", &[("children", 2), ("zombies", 0), ("untracked.child", 0)]);
}
