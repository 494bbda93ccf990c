//! What `rtrace mmaps` sees, against strace, `/proc` and known answers.

use std::collections::BTreeMap;
use std::fs;

use qa::workload::PYTHON;
use qa::{Cmd, Report, Scratch, source, wait_for};
use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

const PAGE: u64 = 4096;

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().unwrap().iter()
}

fn number(value: &Value) -> u64 {
    value.as_u64().unwrap()
}

/// Which arguments of a call are the same in every run.
fn steady(name: &str) -> &'static [usize] {
    match name {
        "mmap" => &[1, 2, 3, 4, 5],
        "munmap" => &[1],
        "mremap" => &[1, 2, 3],
        "mprotect" => &[1, 2],
        "shmat" => &[2],
        _ => &[],
    }
}

/// A call's name, steady arguments, descriptor's file, and whether it failed.
type Call = (String, Vec<i64>, Option<String>, bool);

fn strace_call(line: &str) -> Option<Call> {
    let (name, rest) = line.split_once('(').filter(|(name, _)| !name.contains(' '))?;
    let name = name.trim_end_matches('2');
    let words: Vec<&str> = rest.split_once(')')?.0.split(", ").collect();
    let integer = |text: &str| match text.strip_prefix("0x") {
        Some(digits) => i64::from_str_radix(digits, 16).unwrap(),
        None => i64::from_str_radix(text, if text.starts_with('0') { 8 } else { 10 }).unwrap(),
    };
    let value = |at: &usize| words[*at].split('<').next().unwrap().split('|').map(integer).sum();
    let path = words.get(4).and_then(|fd| Some(fd.split_once('<')?.1.strip_suffix('>')?.into()));
    Some((name.into(), steady(name).iter().map(value).collect(), path, line.contains("= -1 E")))
}

/// Asserts that each thread makes the calls that strace sees, in the same order.
fn same_as_strace(scratch: &Scratch, cmd: &Cmd) -> Report {
    let logs = Scratch::new();
    let calls = "trace=mmap,?mmap2,munmap,mremap,mprotect,brk,shmat,shmdt";
    let strace = scratch.command("strace").args(["-ff", "-qq", "-y", "-Xraw", "-e", calls, "-o"]);
    cmd.under(strace.arg(logs.path("log"))).succeed();
    let logs = fs::read_dir(logs.dir()).unwrap().map(|log| fs::read_to_string(log?.path()));
    let mut expected: Vec<Vec<Call>> =
        logs.map(|log| log.unwrap().lines().filter_map(strace_call).collect()).collect();
    expected.sort();
    assert!(expected.iter().all(|calls| calls.len() > 4), "{expected:?}");

    let reports = [&["mmaps", "--no-seccomp"][..], &["mmaps"]].map(|args| {
        let report = scratch.report(args, Some(cmd));
        let mut threads = BTreeMap::<u64, Vec<Call>>::new();
        for call in items(&report.complete().json["calls"]) {
            let name = call["name"].as_str().unwrap();
            let values = steady(name).iter().map(|&at| call["arguments"][at].as_i64().unwrap());
            let path = call["path"].as_str().filter(|_| call["fd"] != -1).map(String::from);
            let call_of_thread = (name.into(), values.collect(), path, call["errno"] != 0);
            threads.entry(number(&call["tid"])).or_default().push(call_of_thread);
        }
        let mut seen: Vec<_> = threads.into_values().collect();
        seen.sort();
        assert_eq!(seen, expected, "{args:?} {cmd}");
        report.only().has("mapping", &[("unexplained.bytes", 0)]);
        report
    });
    reports.into_iter().next_back().unwrap()
}

#[test]
#[ignore = "needs strace"]
fn date_and_python_make_the_calls_that_strace_sees() {
    let scratch = Scratch::new();
    // Python's own allocator makes other calls in each run, as its addresses fall.
    let python = scratch.command(PYTHON).args(["-S", "-c", "import mmap"]);
    same_as_strace(&scratch, &python.env("PYTHONMALLOC", "malloc").env("PYTHONHASHSEED", "0"));
    let date = same_as_strace(&scratch, &scratch.command("date").env("LC_ALL", "C.UTF-8"));
    let purposes = |file: &str| -> Vec<&str> {
        let of_file =
            |call: &&Value| call["path"].as_str().is_some_and(|path| path.ends_with(file));
        let maps = items(&date.json["calls"]).filter(|call| call["name"] == "mmap");
        maps.filter(of_file).map(|call| call["purpose"].as_str().unwrap()).collect()
    };
    let segments = ["library reservation", "code", "read-only data", "data", "bss"];
    assert_eq!(purposes("/libc.so.6"), segments);
    assert_eq!(purposes("/LC_CTYPE"), ["locale data"]);
}

#[test]
#[ignore = "needs strace"]
fn threaded_and_static_programs_make_the_calls_that_strace_sees() {
    let scratch = Scratch::unprivileged();
    for flags in [&[][..], &["-static"]] {
        let report = same_as_strace(&scratch, &scratch.program("mmaps/shapes.c", flags));
        let row = |key: &str, value: &str| {
            let mut rows = items(&report.only().0["summary"]);
            &rows.find(|row| row[key] == value).unwrap()["metrics"]
        };
        assert_eq!(row("purpose", "thread stack")["alloc.count"], 4);
        let file = row("path", scratch.path("pages").to_str().unwrap());
        let leaves = ["alloc.requested", "peak.bytes", "live.bytes", "resident.bytes"];
        assert_eq!(leaves.map(|leaf| number(&file[leaf]) / PAGE), [110, 100, 80, 7]);
        assert!(items(&report.json["threads"]).map(|thread| &thread["end"]).eq(["exit"; 5]));
    }
}

#[test]
#[ignore = "needs strace"]
fn a_32_bit_program_is_seen() {
    let scratch = Scratch::new();
    let flags = ["-m32", "-static", "-nostdlib", "-fno-pie", "-fno-stack-protector"];
    let program = scratch.program("mmaps/narrow.c", &flags).input(scratch.write("in", "text"));
    qa::require!(program.to_std().status().is_ok(), "the kernel runs no 32-bit programs");
    same_as_strace(&scratch, &program);
}

/// Ranges with their access and file, with like neighbours joined.
fn joined(list: impl Iterator<Item = (u64, u64, String)>) -> Vec<(u64, u64, String)> {
    let mut all: Vec<(u64, u64, String)> = Vec::new();
    for (start, end, kind) in list {
        match all.last_mut() {
            Some(last) if (last.1, &last.2) == (start, &kind) => last.1 = end,
            _ => all.push((start, end, kind)),
        }
    }
    all
}

#[test]
#[ignore = "needs real programs"]
fn the_final_address_space_is_that_in_proc() {
    let scratch = Scratch::new();
    let build = scratch.command("go").args(["build", "-o", "slices"]);
    let build =
        build.env("GOCACHE", qa::target_dir().join("go-cache")).env("GOPATH", scratch.path("go"));
    build.arg(source("qa/programs/mmaps/slices.go")).succeed();
    let script =
        "import os, sqlite3; print(os.getpid(), 'waiting', sep='\\n', flush=True); input()";
    for cmd in [
        scratch.command(PYTHON).args(["-c", script]),
        scratch.program("mmaps/shapes.c", &[]),
        scratch.command(scratch.compile("mmaps/shapes.c", "static", &["-static"])),
        scratch.command("./slices").env("GOGC", "off"),
    ] {
        let mut running = cmd.under(scratch.rtrace(&["mmaps", "--json", "out.json", "--"])).spawn();
        let pid: i32 = running.read_line().parse().unwrap();
        running.expect_line("waiting");
        wait_for("every thread to sleep", || {
            let mut threads = fs::read_dir(format!("/proc/{pid}/task")).unwrap().flatten();
            let stat = |thread: fs::DirEntry| fs::read_to_string(thread.path().join("stat"));
            threads.all(|thread| stat(thread).is_ok_and(|stat| stat.contains(") S "))).then_some(())
        });
        let maps = fs::read_to_string(format!("/proc/{pid}/maps")).unwrap();
        kill_process(Pid::from_raw(pid).unwrap(), Signal::KILL).unwrap();
        let report = Report::read(&scratch.path("out.json"), running.finish());

        let expected = joined(maps.lines().map(|line| {
            let hex = |text| u64::from_str_radix(text, 16).unwrap();
            let (span, rest) = line.split_once(' ').unwrap();
            let (start, end) = span.split_once('-').unwrap();
            let file = rest.find('/').map_or("", |at| &rest[at..]);
            (hex(start), hex(end), format!("{} {file}", &rest[..3]))
        }));
        let seen = joined(items(&report.only().0["at_end"]).map(|mapping| {
            let (start, path) = (number(&mapping["address"]), mapping["path"].as_str());
            let file = path.filter(|path| path.starts_with('/') && mapping["purpose"] != "bss");
            let kind =
                format!("{} {}", mapping["permissions"].as_str().unwrap(), file.unwrap_or(""));
            (start, start + number(&mapping["length"]), kind)
        }));
        assert_eq!(seen, expected, "{cmd}");
        let bytes: u64 = expected.iter().map(|(start, end, _)| end - start).sum();
        // With nothing unexplained, the calls alone gave that list.
        report.only().has("mapping", &[("live.bytes", bytes as i64), ("unexplained.bytes", 0)]);
    }
}

#[test]
fn each_child_has_the_address_space_that_it_was_made_with() {
    let scratch = Scratch::new();
    let report =
        scratch.report(&["mmaps"], Some(&scratch.program("mmaps/family.c", &[]).arg("true")));
    let processes = report.complete().processes();
    let names: Vec<_> = processes.iter().map(|process| process.name()).collect();
    assert_eq!(names, ["family", "family", "family", "true"]);
    assert_eq!(processes[3].pid(), processes[0].pid());
    let place = |length: u64| {
        number(
            &items(&report.json["calls"]).find(|call| call["length"] == length).unwrap()["image"],
        )
    };
    assert_eq!([1001, 1002, 1003].map(place), [1, 0, 2]);
}

#[test]
fn the_trace_gives_report_the_same_figures() {
    let scratch = Scratch::new();
    let program = scratch.program("mmaps/shapes.c", &["-static"]);
    let seen = scratch.report(&["mmaps", "-o", "out.rtrace"], Some(&program));
    let report = scratch.report(&["report", "out.rtrace"], None);
    let process = report.complete().only().has("mapping.shm", &[("live.bytes", 3 * PAGE as i64)]);
    let live =
        ["anon", "file", "shm"].map(|kind| process.metric(&format!("mapping.{kind}.live.bytes")));
    assert_eq!(live.iter().sum::<i64>(), seen.only().metric("mapping.live.bytes"));
    let mut callers =
        items(&report.json["sites"]).filter_map(|site| site["stack"][0]["function"].as_str());
    assert!(callers.any(|function| function.contains("mremap")), "{report}");

    let again = program.under(scratch.rtrace(&["mmaps", "-o", "out.rtrace"])).output();
    assert_eq!((again.says("--force").status.code(), &*again.stdout), (Some(1), ""));
}

#[test]
fn the_text_has_the_calls_and_the_summary() {
    let scratch = Scratch::new();
    let all = scratch.rtrace(&["mmaps", "--", "true"]).succeed();
    all.says("at exec: ").says("mmap(0, ").says("exits with status 0").says("sum of lengths");
    let summary = scratch.rtrace(&["mmaps", "--summary", "--", "true"]).succeed();
    assert!(!summary.says("library reservation").stderr.contains("mmap("), "{summary}");
}
