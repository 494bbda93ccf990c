//! The ledgers of processes that ended with no exit.

use std::fs;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use qa::namespaces::unshared;
use qa::shop::{Shop, line};
use qa::{Cmd, NOBODY, Pmcd, Scratch, marked_line, require, require_namespaces, wait_for, years};
use rustix::process::Signal;
use serde_json::{Value, json};

use crate::kernel_figures::own_cgroup;

const EXITS: [&str; 10] = [
    "return",
    "_exit",
    "_Exit",
    "quick_exit",
    "exit_group",
    "pthread_exit",
    "exec",
    "execl",
    "raw-exec",
    "daemon",
];
const KILLS: [&str; 9] = [
    "kill",
    "abort",
    "term",
    "inline-exit",
    "failed-exec",
    "spawn",
    "vfork-exec",
    "vfork-exit",
    "twin",
];

/// `ends.c` with these arguments, under the agent as the program `name`.
pub fn ends(scratch: &Scratch, name: &str, words: &str) -> Cmd {
    if !scratch.path("ends").exists() {
        scratch.compile("ends.c", "ends", &[]);
    }
    let program = scratch.command(scratch.path("ends")).args(words.split(' '));
    program.under(scratch.rtrace(&["run", "--name", name, "--"]))
}

fn dead(scratch: &Scratch) -> Vec<Value> {
    scratch.report(&["stat", "--dead"], None).json["processes"].as_array().unwrap().clone()
}

fn kept(scratch: &Scratch) -> Vec<PathBuf> {
    let paths = fs::read_dir(scratch.ledger_dir()).unwrap().map(|entry| entry.unwrap().path());
    paths.filter(|path| path.extension().is_some_and(|end| end == "killed")).collect()
}

/// A cgroup in which a process runs out of memory at 64 MiB.
pub struct SmallCgroup(PathBuf);

impl SmallCgroup {
    pub fn new() -> Option<Self> {
        let group = Self(tempfile::tempdir_in(own_cgroup("memory")?).ok()?.keep());
        let set = |file, value| {
            group.0.join(file).exists() && fs::write(group.0.join(file), value).is_ok()
        };
        let _ = set("memory.swappiness", "0") | set("memory.swap.max", "0");
        (set("memory.limit_in_bytes", "64M") || set("memory.max", "64M")).then_some(group)
    }

    /// One whose kills can be read in the kernel's log.
    fn with_log() -> Option<Self> {
        fs::File::open("/dev/kmsg").ok().and_then(|_| Self::new())
    }

    /// Has the kernel kill the program `name` there, and gives its pid.
    pub fn burst(&self, scratch: &Scratch, name: &str) -> u32 {
        self.run(ends(scratch, name, "burst 1000"))
    }

    fn run(&self, burst: Cmd) -> u32 {
        let burst = burst.ready();
        let pid = burst.pid();
        fs::write(self.0.join("cgroup.procs"), pid.to_string()).unwrap();
        burst.finish();
        pid
    }
}

impl Drop for SmallCgroup {
    fn drop(&mut self) {
        let _ = fs::remove_dir(&self.0);
    }
}

#[test]
fn only_an_end_with_no_exit_and_no_exec_is_kept_and_counted() {
    for has_pmda in [false, true] {
        let scratch = Scratch::new();
        let pmcd = has_pmda.then(|| Pmcd::start(&scratch));
        // Other tests have the kernel kill an `ends`, and the PMDA would go by that name.
        let program = scratch.command(scratch.compile("ends.c", "ways", &[]));
        for way in EXITS.iter().chain(&KILLS) {
            let traced =
                program.clone().arg(way).under(scratch.rtrace(&["run", "--name", way, "--"]));
            traced.under(scratch.command("prlimit").arg("--core=0")).output();
        }
        let programs: Vec<_> =
            dead(&scratch).iter().rev().map(|it| it["program"].clone()).collect();
        assert_eq!(programs, KILLS);
        let Some(pmcd) = pmcd else { continue };
        wait_for("the last kill", || {
            (pmcd.single("rtrace.total.killed") == KILLS.len() as u64).then_some(())
        });
        for way in EXITS.iter().chain(&KILLS) {
            assert_eq!(
                pmcd.number("rtrace.program.killed", way),
                Some(KILLS.contains(way).into()),
                "{way}"
            );
        }
        assert_eq!(pmcd.values("rtrace.kill.summary").len(), 0);
        wait_for("the PMDA to set them aside", || scratch.ledgers().is_empty().then_some(()));
        assert_eq!(kept(&scratch).len(), KILLS.len());
        drop(pmcd);
        assert_eq!(Pmcd::start(&scratch).single("rtrace.total.starts"), 0);
    }
}

#[test]
fn stat_and_snapshot_name_the_line_of_a_burst_before_and_after_it_is_reaped() {
    let scratch = Scratch::unprivileged();
    let mut burst = ends(&scratch, "job", "burst 100").ready();
    burst.send_line("go");
    let (pid, name) = (burst.pid().to_string(), marked_line("ends.c", "load_batch"));
    let is_zombie = || fs::read_to_string(format!("/proc/{pid}/stat")).unwrap().contains(") Z ");
    wait_for("its end", || is_zombie().then_some(()));
    let shows_the_line = || {
        let text = scratch.rtrace(&["stat", "-p", &pid]).succeed().stdout;
        assert!(text.contains("ended with no exit") && text.contains(&name), "{text}");
        scratch.rtrace(&["snapshot", "-qfo", "s", "-p", &pid]).succeed();
        for report in
            [scratch.report(&["stat", "-p", &pid], None), scratch.report(&["report", "s"], None)]
        {
            report.complete().only().has("memory", &[("live.count", 1600)]);
            assert_eq!(report.json["sites"][0]["name"], name);
            assert_eq!(
                report.json["processes"][0]["killed"],
                json!({"out_of_memory": false, "leaking": false})
            );
        }
    };
    shows_the_line();
    burst.finish();
    (0..3).for_each(|_| _ = ends(&scratch, "later", "return").succeed());
    shows_the_line();
    let list = scratch.rtrace(&["stat", "--dead"]).succeed().stdout;
    assert!(
        [&*pid, "job", "100.0 MiB", &name].iter().all(|part| list
            .lines()
            .nth(1)
            .unwrap()
            .contains(part)),
        "{list}"
    );

    // A file that has gone gives no names, and a wrong one gives no wrong names.
    fs::remove_file(scratch.path("ends")).unwrap();
    scratch.compile("ends.c", "ends", &["-O0"]);
    let text = scratch.rtrace(&["stat", "--dead", "-p", &pid]).succeed().stdout;
    assert!(text.contains("ends+0x") && !text.contains("ends.c"), "{text}");
}

#[test]
fn a_dead_ledger_is_for_its_owner_and_root() {
    require!(qa::is_root(), "only root can act as other users");
    let scratch = Scratch::with_install("stage");
    scratch.compile("ends.c", "ends", &[]);
    let running = ends(&scratch, "job", "kill").user(NOBODY).spawn();
    let pid = running.pid().to_string();
    running.finish();
    for (user, may_read) in [(NOBODY - 1, false), (0, true), (NOBODY, true), (NOBODY - 1, false)] {
        for words in [&["stat", "-p", &pid][..], &["snapshot", "-o", "-", "--dead", "-p", &pid]] {
            let output = scratch.rtrace(words).user(user).output();
            assert_eq!(output.status.success(), may_read, "{user}: {output}");
        }
        let list = scratch.rtrace(&["stat", "--dead"]).user(user).succeed().stdout;
        assert_eq!(list.contains("job"), may_read, "{user}: {list}");
    }
}

#[test]
#[ignore = "slow"]
fn ten_thousand_kills_stay_within_the_bounds_and_leave_the_one_that_matters() {
    for has_pmda in [false, true] {
        let scratch = Scratch::new();
        let pmcd = has_pmda.then(|| Pmcd::start(&scratch));
        ends(&scratch, "job", "burst 50").output();
        ends(&scratch, "other", "term").output();
        ends(&scratch, "job", "crowd 10000").succeed();
        if let Some(pmcd) = &pmcd {
            wait_for("the PMDA", || {
                (scratch.ledgers().is_empty() && kept(&scratch).len() <= 64).then_some(())
            });
            assert_eq!(pmcd.number("rtrace.program.killed", "job"), Some(10_001));
        }
        // One child in eight clears up after its siblings, and so does any new program.
        assert!(scratch.ledgers().len() <= 9, "{:?}", scratch.ledgers());
        scratch.traced(&scratch.command("true")).succeed();
        assert!(
            kept(&scratch).len() == 64 && scratch.ledgers().len() <= 2,
            "{:?}",
            scratch.ledgers()
        );
        let all = dead(&scratch);
        assert_eq!(
            (&all[62]["program"], &all[63]["metrics"]["memory.live.count"]),
            (&json!("other"), &json!(800))
        );
    }
}

#[test]
fn large_ledgers_take_an_eighth_of_a_small_file_system() {
    let scratch = Scratch::new();
    require_namespaces!(&scratch);
    let script = r#"mount -t tmpfs -o size=64m none "$RTRACE_DIR"
        for _ in $(seq 20); do "$@" <>fifo >ready & read -r word <ready; kill -9 $!; wait $! || true; done
        LD_PRELOAD=$AGENT /bin/true; du -k "$RTRACE_DIR"/*.killed"#;
    scratch.shell("mkfifo fifo ready").succeed();
    let program = scratch.traced(&years::program(&scratch, "hold 4000 wait 0"));
    let sizes = program
        .under(unshared(&scratch, &[], script).env("AGENT", scratch.agent()))
        .succeed()
        .stdout;
    let sizes: Vec<u64> =
        sizes.lines().map(|line| line.split('\t').next().unwrap().parse().unwrap()).collect();
    assert!(sizes[0] > 500 && sizes.len() as u64 == 8192 / sizes[0], "{sizes:?}");
}

#[test]
fn a_ledger_goes_after_three_days() {
    for reader in ["run -- true", "stat --dead"] {
        let scratch = Scratch::new();
        for hours in [71, 73] {
            let before = kept(&scratch);
            ends(&scratch, "job", "kill").output();
            ends(&scratch, "later", "return").succeed();
            let path = kept(&scratch).into_iter().find(|path| !before.contains(path)).unwrap();
            assert_eq!(path.metadata().unwrap().mode() & 0o777, 0o600);
            let name = path.file_name().unwrap().to_str().unwrap();
            let time = name.split('-').nth(2).unwrap();
            let earlier =
                format!("{:012x}", u64::from_str_radix(time, 16).unwrap() - hours * 3_600_000);
            fs::rename(&path, path.with_file_name(name.replace(time, &earlier))).unwrap();
        }
        scratch.rtrace(&[]).args(reader.split(' ')).succeed();
        assert_eq!(kept(&scratch).len(), 1);
    }
}

#[test]
fn the_killed_process_of_a_measured_command_is_kept_too() {
    let scratch = Scratch::new();
    scratch.stat(&scratch.program("ends.c", &[]).arg("kill"));
    assert_eq!((kept(&scratch).len(), scratch.ledgers().len()), (1, 0));
}

#[test]
fn a_worker_is_ranked_with_the_heap_that_it_inherited() {
    let scratch = Scratch::new();
    ends(&scratch, "job", "worker 50").succeed();
    ends(&scratch, "job", "crowd 200").succeed();
    let all = dead(&scratch);
    assert_eq!((all.len(), &all[63]["metrics"]["memory.live.count"]), (64, &json!(800)));
}

#[test]
fn a_process_that_may_not_read_the_clock_removes_no_evidence() {
    let scratch = Scratch::new();
    ends(&scratch, "job", "kill").output();
    ends(&scratch, "later", "return").succeed();
    ends(&scratch, "sandbox", "clockless").succeed();
    let programs: Vec<_> = dead(&scratch).iter().map(|it| it["program"].clone()).collect();
    assert!(programs.contains(&json!("job")), "{programs:?}");
}

#[test]
fn the_kernels_log_tells_of_a_lack_of_memory_with_no_pmda() {
    let (scratch, group) = (Scratch::new(), SmallCgroup::with_log());
    require!(group.is_some(), "it needs a cgroup and the kernel's log");
    let pid = group.unwrap().burst(&scratch, "job");
    ends(&scratch, "job", "burst 1").output();
    let flags: Vec<_> =
        dead(&scratch).iter().map(|it| it["killed"]["out_of_memory"].clone()).collect();
    assert_eq!(flags, [false, true]);
    let text = scratch.rtrace(&["stat", "-p", &pid.to_string()]).succeed().stdout;
    assert!(text.contains("was killed for lack of memory"), "{text}");
}

#[test]
fn a_lack_of_memory_is_not_blamed_for_the_kill_of_a_namesake() {
    let (scratch, group) = (Scratch::new(), SmallCgroup::with_log());
    require!(group.is_some(), "it needs a cgroup and the kernel's log");
    let pmcd = Pmcd::start(&scratch);
    let program = scratch.command(scratch.compile("ends.c", "namesake", &[])).arg("burst");
    let sibling = scratch.traced(&program.clone().arg("1")).ready();
    wait_for("its instance", || pmcd.values("rtrace.process.command").into_keys().next());
    // The victim has no agent, so no ledger claims its kill.
    group.unwrap().run(program.arg("1000"));
    sibling.finish();
    wait_for("its end", || (pmcd.single("rtrace.total.killed") == 1).then_some(()));
    assert_eq!(pmcd.values("rtrace.kill.summary").len(), 0);
    assert_eq!(dead(&scratch)[0]["killed"]["out_of_memory"], false);
}

#[test]
fn a_process_of_a_container_is_found_by_its_host_pid() {
    let scratch = Scratch::new();
    require_namespaces!(&scratch);
    let pmcd = Pmcd::start(&scratch);
    let shop = scratch.traced(&scratch.program("shop.c", &[]));
    let mut shop =
        Shop(shop.under(unshared(&scratch, &["-pf", "--kill-child"], r#"exec "$@""#)).spawn());
    shop.run("log 2");
    let pid = wait_for("its instance", || pmcd.values("rtrace.process.command").into_keys().next());
    // The signal reaches it through `unshare`. With its input closed it could exit before that.
    shop.0.signal(Signal::KILL);
    wait_for("its end", || (pmcd.single("rtrace.total.killed") == 1).then_some(()));
    shop.0.finish();
    let pid = pid.split(' ').next().unwrap().trim_start_matches('0');
    for words in [&["stat", "-p", pid][..], &["stat", "--dead", "-p", "1"]] {
        let text = scratch.rtrace(words).succeed().stdout;
        assert!(
            text.starts_with(&format!("shop (pid {pid})")) && text.contains(&line("open_log")),
            "{text}"
        );
    }
    scratch.rtrace(&["stat", "-p", "1"]).output().says("rtrace stat --dead -p 1");
}
