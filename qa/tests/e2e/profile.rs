//! `rtrace profile` as a sampler, against perf and against programs that spend known times.

use std::collections::BTreeMap;

use qa::{Pmcd, Report, Scratch, is_root, require, wait_for};
use rustix::process::Signal;
use serde_json::Value;

const ROOT: &str = "sampling is sure to be allowed only for root";

fn busy(scratch: &Scratch) -> qa::Cmd {
    scratch.program("profile/busy.c", &[])
}

/// The member of `parent[list]` that has this name, or null.
pub fn named<'a>(parent: &'a Value, list: &str, name: &str) -> &'a Value {
    let mut members = parent[list].as_array().into_iter().flatten();
    members.find(|member| member["name"] == name).unwrap_or(&Value::Null)
}

/// The ticks of a function, or of the whole module if `function` is empty.
pub fn ticks(profile: &Value, module: &str, function: &str) -> u64 {
    let module = named(profile, "modules", module);
    let part = if function.is_empty() { module } else { named(module, "functions", function) };
    part["ticks"].as_u64().unwrap_or(0)
}

/// Asserts that `found` ticks are about `expected`. A virtual machine's clock runs on while the
/// host has taken the processor away, and a timer that fires late gives one tick for several.
#[track_caller]
fn about(found: u64, expected: u64, report: &Report) {
    assert!(
        found > expected * 2 / 3 && found < expected * 3 / 2,
        "{found} of {expected}: {report}"
    );
}

/// Percentages by the columns of `perf report --sort KEYS`, for the program `busy`.
/// perf leaves out the column of the command, since there is only one.
fn perf_shares(scratch: &Scratch, keys: &str) -> BTreeMap<Vec<String>, f64> {
    let flags =
        ["report", "--stdio", "-q", "-t", "\t", "--comms", "busy", "--percentage", "relative"];
    let text =
        scratch.command("perf").args(flags).args(["-i", "theirs", "--sort", keys]).succeed().stdout;
    let row = |line: &str| {
        let mut cells = line.split('\t').map(str::trim);
        let share = cells.next()?.strip_suffix('%')?.parse().ok()?;
        let name = |cell: &str| match cell {
            "[kernel.kallsyms]" => "kernel".to_owned(),
            _ => cell.trim_start_matches("[k] ").trim_start_matches("[.] ").to_owned(),
        };
        Some((cells.map(name).collect(), share))
    };
    text.lines().filter_map(row).collect()
}

/// Both tools watch the same run, so that other load on the machine is the same for both.
/// With 10,000 samples each, three points are four standard deviations: one run in some thousands
/// exceeds them by chance, and every run if the profile is wrong. So a second run must confirm it.
fn agrees_with_perf(place: &str, module: &str) {
    require!(is_root(), ROOT);
    let first = differences_from_perf(place, module);
    let again = if first.is_empty() { Vec::new() } else { differences_from_perf(place, module) };
    assert!(again.is_empty(), "{first:#?} and then {again:#?}");
}

fn differences_from_perf(place: &str, module: &str) -> Vec<String> {
    let mut differences = Vec::new();
    let mut compare = |key: &[String], found: f64, theirs: f64| {
        let is_near = (found - theirs).abs() < 3.0;
        differences.extend((!is_near).then(|| format!("{key:?}: {found} against perf's {theirs}")));
    };
    let scratch = Scratch::new();
    let job = busy(&scratch).args([place, "3000"]);
    let job = job.under(scratch.rtrace(&["profile", "-F", "3989", "--json", "ours", "--"]));
    let flags =
        ["record", "-qNBo", "theirs", "--no-bpf-event", "-e", "cpu-clock", "-F", "3517", "--"];
    let output = job.under(scratch.command("perf").args(flags)).succeed();
    let report = Report::read(&scratch.path("ours"), output);
    let ours = &report.json;
    let share = |ticks: u64| 100.0 * ticks as f64 / ours["ticks"].as_f64().unwrap();

    let modules = perf_shares(&scratch, "comm,dso");
    assert!(modules.iter().any(|(key, &share)| key[0] == module && share > 60.0), "{modules:?}");
    for (key, theirs) in modules {
        let found = share(ticks(ours, &key[0], ""));
        compare(&key, found, theirs);
    }
    // The tools may prefer different names for one function, so ranks are compared in libraries.
    let mut theirs: Vec<_> = perf_shares(&scratch, "comm,dso,sym").into_iter().collect();
    theirs.retain(|(key, _)| key[0] == module && !key[1].starts_with("0x"));
    theirs.sort_by(|a, b| b.1.total_cmp(&a.1));
    let functions = named(ours, "modules", module)["functions"].as_array().unwrap();
    let functions = functions.iter().filter(|function| function["name"] != "*unknown*");
    assert!(theirs.len() >= 3 && functions.clone().count() >= 3, "{theirs:?} {report}");
    for ((key, theirs), ranked) in theirs.iter().zip(functions).take(5) {
        let by_rank = ranked["ticks"].as_u64().unwrap();
        let found = share(if module == "kernel" { ticks(ours, module, &key[1]) } else { by_rank });
        compare(key, found, *theirs);
    }
    differences
}

#[test]
#[ignore = "needs perf"]
fn a_kernel_bound_job_has_perfs_shares() {
    agrees_with_perf("kernel", "kernel");
}

#[test]
#[ignore = "needs perf"]
fn a_library_bound_job_has_perfs_shares() {
    agrees_with_perf("library", "libc.so.6");
}

#[test]
fn libraries_come_and_go_and_made_code_is_unknown() {
    require!(is_root(), ROOT);
    let scratch = Scratch::new();
    let _ = busy(&scratch);
    for name in ["first.so", "second.so"] {
        scratch.compile("profile/plugin.c", name, &[]);
    }
    let job = scratch.shell("./busy plugins 300; true");
    let report = scratch.report(&["profile", "-F", "1000"], Some(&job));
    for place in [("first.so", "plugin_loop"), ("second.so", "plugin_loop"), ("*unknown*", "")] {
        about(ticks(&report.complete().json, place.0, place.1), 300, &report);
    }
}

#[test]
fn the_table_has_ticks_per_byte_and_the_status_is_the_commands() {
    require!(is_root(), ROOT);
    let scratch = Scratch::new();
    scratch.compile("profile/busy.c", "busy", &["-no-pie"]);
    let script = "./busy own 200; echo out; exit 7";
    let output = scratch.rtrace(&["profile", "-v", "--", "sh", "-c", script]).output();
    assert_eq!((output.status.code(), output.stdout.as_str()), (Some(7), "out\n"));
    let words = |text: &str, name: &str| -> Vec<String> {
        let line = text.lines().find(|line| line.contains(name)).expect(text);
        line.split_whitespace().map(str::to_owned).collect()
    };
    let symbol = words(&scratch.command("nm").args(["-S", "busy"]).succeed().stdout, " own_loop");
    let line = words(&output.says("\ntotal:\n").stderr, "[busy]own_loop");
    let size = u32::from_str_radix(&symbol[1], 16).unwrap();
    let density = format!("{:.4}", line[2].parse::<f64>().unwrap() / f64::from(size));
    assert_eq!([&line[0], &line[3]], [&symbol[0], &density]);

    assert_eq!(scratch.rtrace(&["profile", "--", "./absent"]).output().status.code(), Some(127));
    scratch.rtrace(&["profile", "-p", "4194305"]).output().says("there is no process 4194305");
    scratch.rtrace(&["profile", "-F", "99999999"]).output().says("perf_event_max_sample_rate is");
}

/// Starts `rtrace profile`, and waits until it has read the subject's mappings and sleeps.
fn attach(scratch: &Scratch, flags: &[&str]) -> qa::Running {
    let profiler = scratch.rtrace(&["profile", "--json", "ours"]).args(flags).spawn();
    let read = |file| std::fs::read_to_string(format!("/proc/{}/{file}", profiler.pid())).unwrap();
    let polls = || ["7 ", "271 "].iter().any(|call| read("syscall").starts_with(call));
    wait_for("sampling", || (read("maps").contains("[perf_event]") && polls()).then_some(()));
    profiler
}

#[test]
fn a_process_is_sampled_in_old_and_new_threads_though_its_file_is_gone() {
    require!(is_root(), ROOT);
    let scratch = Scratch::new();
    let mut job = busy(&scratch).args(["threads", "400", "wait"]).ready();
    std::fs::remove_file(scratch.path("busy")).unwrap();
    let profiler = attach(&scratch, &["-F", "1000", "-p", &job.pid().to_string()]);
    job.send_line("");
    let report = Report::read(&scratch.path("ours"), profiler.finish());
    about(ticks(&report.complete().json, "busy", "own_loop"), 800, &report);
}

#[test]
fn the_system_is_sampled_until_an_interrupt() {
    require!(is_root(), ROOT);
    let scratch = Scratch::new();
    let [old, new] =
        ["old-job", "new-job"].map(|name| scratch.compile("profile/busy.c", name, &[]));
    let job = scratch.command(old).args(["own", "300", "wait"]).ready();
    let profiler = attach(&scratch, &["-F", "1000"]);
    job.finish();
    scratch.command(new).args(["own", "300"]).succeed();
    profiler.signal(Signal::INT);
    let report = Report::read(&scratch.path("ours"), profiler.finish());
    about(ticks(&report.json, "old-job", "own_loop"), 300, &report);
    about(ticks(&report.json, "new-job", "own_loop"), 300, &report);
}

#[test]
fn lost_samples_are_reported() {
    require!(is_root(), ROOT);
    let scratch = Scratch::new();
    let job = busy(&scratch).args(["own", "2500", "wait"]).ready();
    // On one processor, 12,500 samples meet a ring that holds 8,192.
    let cpu = rustix::thread::sched_getcpu().to_string();
    scratch.command("taskset").args(["-pc", &cpu, &job.pid().to_string()]).succeed();
    let profiler = attach(&scratch, &["-F", "5000", "-p", &job.pid().to_string()]);
    profiler.signal(Signal::STOP);
    job.finish();
    profiler.signal(Signal::CONT);
    let report = Report::read(&scratch.path("ours"), profiler.finish());
    let count = |key| report.json[key].as_u64().unwrap();
    report.incomplete().warns(&format!("{} samples were lost", count("lost")));
    about(count("ticks") + count("lost"), 12_500, &report);
}

#[test]
fn the_pmda_exports_ticks_once_root_turns_it_on() {
    require!(is_root(), ROOT);
    let scratch = Scratch::new();
    let job = scratch.compile("profile/busy.c", "a job", &[]);
    let pmcd = Pmcd::start(&scratch);
    let store = |value| pmcd.client("pmstore").args(["rtrace.profile.frequency", value]);
    let over_tcp = pmcd.client("pmstore").args(["-h", &format!("127.0.0.1:{}", pmcd.port)]);
    for refused in [store("99999999"), over_tcp.args(["rtrace.profile.frequency", "199"])] {
        assert!(!refused.output().status.success());
    }
    assert_eq!(pmcd.single("rtrace.profile.frequency"), 0);
    assert_eq!(pmcd.values("rtrace.profile.ticks").len(), 0);

    store("1000").succeed();
    let module = job.to_str().unwrap().replace(' ', "%20");
    wait_for("sampling", || pmcd.number("rtrace.profile.ticks", "%unknown"));
    scratch.command(&job).args(["own", "600"]).succeed();
    let own_loop = || pmcd.number("rtrace.profile.function.ticks", &format!("{module}/own_loop"));
    let found = wait_for("the job's ticks", || own_loop().filter(|&ticks| ticks > 400));
    let total = pmcd.number("rtrace.profile.ticks", &module).unwrap();
    assert!((found..900).contains(&total), "{found} of {total}");
    assert!(pmcd.number("rtrace.profile.ticks", "kernel") > Some(0));

    store("0").succeed();
    assert_eq!(pmcd.values("rtrace.profile.ticks").len(), 0);
}
