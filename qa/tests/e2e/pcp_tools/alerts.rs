//! pmieconf's rules, in pmie.

use std::fs;
use std::time::Instant;

use qa::{DEADLINE, Pmcd, Running, Scratch, procfs, require, wait_for};
use rustix::process::Signal;

use super::{GROWTH, drip, leaking_site, wait_for_growth};
use crate::killed::SmallCgroup;

/// What pmieconf makes of rtrace's rules with these settings.
fn configure(scratch: &Scratch, pmcd: &Pmcd, settings: &[[&str; 3]]) -> String {
    let changes = settings.iter().map(|it| format!("modify {}\n", it.join(" ")));
    let script = "disable all\nenable rtrace\nmodify rtrace delta 0.25sec\n".to_owned()
        + &changes.collect::<String>();
    let script = scratch.write("script", script + "quit\n");
    let output = pmcd.client("pmieconf").args(["-f", "written"]).input(script).succeed();
    assert!(!output.to_string().contains("rror"), "{output}");
    let rules = fs::read_to_string(scratch.path("written")).unwrap();
    fs::remove_file(scratch.path("written")).unwrap();
    rules
}

/// pmie on rtrace's rules, printing what it would send to the system's log.
struct Pmie {
    running: Running,
    alerts: Vec<String>,
}

impl Pmie {
    fn start(scratch: &Scratch, pmcd: &Pmcd, settings: &[[&str; 3]]) -> Self {
        let rules = configure(scratch, pmcd, settings);
        let clock = "delta = 0.25sec; pmcd.pid > 0 -> print \"tick\";\n";
        scratch.write("rules", rules.replace("-> syslog", "-> print") + clock);
        // Its errors are left out, since on a loaded machine it has pages to say about being late.
        let running = pmcd.client("pmie").args(["-c", "rules"]).spawn();
        let mut pmie = Self { running, alerts: Vec::new() };
        pmie.run_for(3);
        assert_eq!(pmie.alerts, [""; 0]);
        pmie
    }

    fn run_for(&mut self, rounds: usize) {
        for _ in 0..rounds {
            let lines = std::iter::repeat_with(|| self.running.read_line());
            self.alerts.extend(lines.take_while(|line| !line.ends_with("tick")));
        }
    }

    #[track_caller]
    fn raises(&mut self, parts: &[&str]) {
        let start = Instant::now();
        while !self.alerts.iter().any(|it| parts.iter().all(|part| it.contains(part))) {
            assert!(start.elapsed() < DEADLINE, "no {parts:?} in {:#?}", self.alerts);
            self.run_for(1);
        }
    }
}

#[test]
#[ignore = "slow"]
fn each_leak_raises_one_alert_when_it_is_due_and_churn_raises_none() {
    let scratch = Scratch::new();
    let pmcd = Pmcd::start(&scratch);
    let mut settings = vec![
        ["rtrace", "holdoff", "0"],
        // The heap's alert comes by age alone, and that of descriptors by the time left alone.
        ["rtrace.memory_growth", "held", "2sec"],
        ["rtrace.memory_growth", "time_left", "0"],
        ["rtrace.file_fd_growth", "time_left", "1000hour"],
        // A stream is a by-product of its descriptor.
        ["rtrace.file_fp_growth", "held", "0"],
        // Both grow by about 2.5 a second.
        ["rtrace.mapping_anon_growth", "held", "0"],
        ["rtrace.mapping_anon_growth", "threshold", "0.1"],
        ["rtrace.shmsysv_segment_growth", "held", "0"],
    ];
    let too_slow = ["rtrace.shmsysv_segment_growth", "rtrace.shmsysv_address_growth"];
    settings.extend(too_slow.map(|rule| [rule, "threshold", "100"]));
    let mut pmie = Pmie::start(&scratch, &pmcd, &settings);

    let _running = ["churn", "leak", "twice"].map(|mode| drip(&scratch, mode));
    let site = leaking_site();
    let heap = ["leak leaks heap", "twice leaks heap", "iB/s from", &site, " queue_job drip.c:"];
    pmie.raises(&[&heap[..], &["Steady growth of heap"]].concat());
    let descriptors = ["leak leaks", "/s from open_log drip.c:", "meets its limit of"];
    pmie.raises(&[&descriptors[..], &["Steady growth of descriptors"]].concat());
    pmie.raises(&["Steady growth of anonymous mappings", " map_pages drip.c:"]);

    // The rest have verdicts too. That on sessions is young, and meets no limit.
    let quiet = ["leak/file.fp/", "leak/shmsysv.segment/", "leak/custom.session/"];
    wait_for("the other verdicts", || {
        let verdicts = pmcd.values(GROWTH);
        quiet.iter().all(|it| verdicts.keys().any(|name| name.starts_with(it))).then_some(())
    });
    pmie.run_for(4);
    let rules = ["of heap", "of descriptors", "of anonymous mappings"];
    let is_right =
        |it: &String| rules.iter().any(|rule| it.contains(rule)) && !it.contains("churn");
    assert!(pmie.alerts.iter().all(is_right), "{:#?}", pmie.alerts);
    let last = pmie.alerts.iter().rfind(|it| it.contains("of heap")).unwrap();
    assert_eq!(last.matches(" leaks ").count(), 3, "{last}");
}

#[test]
fn every_released_growth_rule_takes_its_threshold() {
    let scratch = Scratch::new();
    let pmcd = Pmcd::start(&scratch);
    let released = "custom file_fd file_fp gobject mapping_anon mapping_file mapping_shm memory \
                    qobject shmposix_object shmsysv_address shmsysv_segment thread child inotify python";
    let names: Vec<_> = released.split(' ').map(|it| format!("rtrace.{it}_growth")).collect();
    let settings: Vec<_> = names.iter().map(|name| [name, "threshold", "12345"]).collect();
    let rules = scratch.write("rules", configure(&scratch, &pmcd, &settings));
    assert_eq!(fs::read_to_string(&rules).unwrap().matches("> 12345").count(), names.len());
    assert_eq!(pmcd.client("pmie").arg("-C").arg(rules).succeed().stderr, "");
}

#[test]
#[ignore = "slow"]
fn a_name_reaches_no_shell_unless_the_user_asks_and_then_does_nothing_there() {
    let scratch = Scratch::new();
    let name = r#"Z$(touch a)`touch b`';touch c;'";touch d;""#;
    let program = scratch.program("drip.c", &[]).arg("leak");
    let _leak = program.under(scratch.rtrace(&["run", "--name", name, "--"])).spawn();
    let pmcd = Pmcd::start(&scratch);
    let actions = ["user_action", "email_action", "pcplog_action"];
    let mut settings = actions.map(|action| ["rtrace.custom_growth", action, "yes"]).to_vec();
    settings.push(["rtrace.custom_growth", "held", "0"]);
    let rules = configure(&scratch, &pmcd, &settings);
    let commands: Vec<_> =
        rules.split("shell ").skip(1).filter_map(|it| it.lines().next()).collect();
    assert_eq!(commands.len(), actions.len(), "{rules}");
    assert!(commands.iter().all(|it| !it.contains("%v") && !it.contains("%i")), "{rules}");

    let own = r#""echo %v; echo '%v'""#;
    let settings = [
        ["rtrace.custom_growth", "held", "0"],
        ["rtrace.custom_growth", "syslog_action", "no"],
        ["rtrace.custom_growth", "user_action", "yes"],
        ["rtrace.custom_growth", "user_command", own],
    ];
    let mut pmie = Pmie::start(&scratch, &pmcd, &settings);
    pmie.raises(&["Z%24%28touch a%29", "leaks session"]);
    pmie.run_for(2);
    assert!(["a", "b", "c", "d"].iter().all(|it| !scratch.path(it).exists()), "{:#?}", pmie.alerts);
}

#[test]
fn retained_memory_and_a_near_limit_name_their_processes() {
    let scratch = Scratch::new();
    let pmcd = Pmcd::start(&scratch);
    // This one has no descriptor metrics, which must not put the others out of step.
    let mut other = scratch.rtrace(&["run", "-e", "memory", "--", "cat"]).spawn();
    other.send_line("ready");
    other.expect_line("ready");
    let settings = [["rtrace.resident", "threshold", "50"]];
    let mut pmie = Pmie::start(&scratch, &pmcd, &settings);
    let hoard = drip(&scratch, "hoard");
    let crowded = scratch.traced(&scratch.command("./drip").arg("bypass"));
    let crowded = crowded.under(scratch.command("prlimit").arg("--nofile=64")).spawn();
    pmie.raises(&["far above the live heap", &format!("[{:06} drip]", hoard.pid())]);
    pmie.raises(&["near the limit", &format!("%[{:06} drip]", crowded.pid())]);
    let figure = |metric| pmcd.of_process(metric, crowded.pid()).unwrap();
    wait_for("the last descriptor", || (figure("rtrace.process.descriptors") >= 64).then_some(()));
    assert_eq!(figure("rtrace.process.limit.fd"), 64);
    assert!(figure("rtrace.file.fd.live.count") < 10);
    assert_eq!(pmie.alerts.concat().matches('[').count(), 2, "{:#?}", pmie.alerts);
}

#[test]
fn a_program_has_the_sum_of_its_resident_memory_and_the_share_of_its_fullest_process() {
    let scratch = Scratch::new();
    let start = |name, limit| {
        let script = scratch.shell(&format!("ulimit -Sn {limit}; echo ready; read"));
        script.under(scratch.rtrace(&["run", "--name", name, "--"])).ready()
    };
    let running = [start("b", 400), start("a", 200), start("b", 40), start("c", 100)];
    let pmcd = Pmcd::start(&scratch);
    let open = procfs::descriptors(running[0].pid()) as u64;
    for (name, limit) in [("a", 200), ("b", 40), ("c", 100)] {
        let used = pmcd.number("rtrace.program.limit_used.fd", name);
        assert_eq!(used, Some((100 * open).div_ceil(limit)), "{name}");
    }
    for part in ["heap.bytes", "other_anon.bytes"] {
        let metric = |scope| format!("rtrace.{scope}.resident.{part}");
        let each = running.each_ref().map(|it| pmcd.of_process(&metric("process"), it.pid()));
        let each = each.map(Option::unwrap);
        assert_eq!(pmcd.number(&metric("program"), "b"), Some(each[0] + each[2]));
        assert_eq!(pmcd.single(&metric("total")), each.iter().sum::<u64>());
    }
}

#[test]
fn losing_the_agent_raises_an_alert_and_merely_ending_does_not() {
    let scratch = Scratch::new();
    let pmcd = Pmcd::start(&scratch);
    let start = |name, script| {
        let script = scratch.shell(&format!("echo ready; read; {script}"));
        script.under(scratch.rtrace(&["run", "--name", name, "--"])).ready()
    };
    let (mut daemon, service) = (start("daemon", "exec -c cat"), start("web", ""));
    let job = start("web-job", "");
    let settings = [["rtrace.agent_lost", "services", "web"], ["rtrace", "holdoff", "0"]];
    let mut pmie = Pmie::start(&scratch, &pmcd, &settings);
    job.finish();
    pmie.run_for(4);
    assert_eq!(pmie.alerts, [""; 0]);
    daemon.send_line("upgrade");
    pmie.raises(&["no longer traced", "[daemon]"]);
    assert_eq!(pmcd.number("rtrace.program.missed.launches", "daemon"), Some(1));
    service.finish();
    pmie.raises(&["no longer traced", "[web]"]);
}

#[test]
#[ignore = "slow"]
fn a_kill_raises_an_alert_only_for_lack_of_memory_or_during_a_verdict() {
    let (scratch, group) = (Scratch::new(), SmallCgroup::new());
    require!(group.is_some(), "no cgroup with a limit on memory can be made here");
    let pmcd = Pmcd::start(&scratch);
    let mut pmie = Pmie::start(&scratch, &pmcd, &[["rtrace", "holdoff", "0"]]);
    let (churn, leak) = (drip(&scratch, "churn"), drip(&scratch, "leak"));
    wait_for_growth(&pmcd);
    churn.signal(Signal::KILL);
    wait_for("its end", || pmcd.number("rtrace.program.killed", "churn").filter(|&it| it == 1));

    let pid = group.unwrap().burst(&scratch, "job");
    let command = format!("rtrace stat -p {pid} --dead");
    pmie.raises(&[
        "was killed",
        &format!("job {pid} was killed for lack of memory, with 6"),
        &command,
    ]);
    leak.signal(Signal::TERM);
    pmie.raises(&[&format!("leak {} was killed while its program leaked", leak.pid())]);
    assert!(!pmie.alerts.concat().contains("churn"), "{:#?}", pmie.alerts);
    let text = scratch.rtrace(&["stat", "-p", &pid.to_string(), "--dead"]).succeed().stdout;
    assert!(text.contains("for lack of memory") && text.contains("load_batch ends.c:"), "{text}");
}
