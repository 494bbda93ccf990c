//! `rtrace leaks`, on programs whose leaks are known.

use std::collections::BTreeSet;
use std::fs;

use qa::growth::{command, line, start};
use qa::{LEAKS, Running, Scratch, procfs};
use rustix::process::Signal;
use serde_json::Value;

/// Reads its output until each of `parts` has been in some line.
fn wait_for_all(watch: &mut Running, parts: &[String]) -> String {
    let mut text = String::new();
    while !parts.iter().all(|part| text.contains(part)) {
        text += &(watch.read_line() + "\n");
    }
    text
}

fn document(scratch: &Scratch) -> Value {
    serde_json::from_slice(&fs::read(scratch.path("out.json")).unwrap()).unwrap()
}

#[track_caller]
fn assert_near(value: &Value, truth: f64) {
    // On a loaded machine the programs fall behind their own pace.
    assert!((0.5..1.3).contains(&(value.as_f64().unwrap() / truth)), "{value} for {truth}");
}

#[test]
#[ignore = "takes half a minute"]
fn each_leak_gets_its_line_and_what_only_looks_like_one_gets_nothing() {
    let scratch = Scratch::new();
    let leaks = [
        ("spread", "memory", Some("lose"), "bytes", 1e6),
        ("array", "memory", Some("append"), "bytes", 1e6),
        ("leaking-workers", "memory", Some("lose"), "bytes", 1.6e6),
        ("streams", "file.fd", Some("open_log"), "count", 1.0),
        ("threads", "thread", Some("start_job"), "count", 1.0),
        ("reload", "file.fd", None, "count", 2.5),
    ];
    let modes = leaks.iter().map(|leak| leak.0).chain(["handover", "workers"]);
    let _running: Vec<_> = modes.map(|mode| start(&scratch, mode)).collect();
    let mut watch = scratch.rtrace(&["leaks", "--json", "out.json"]).spawn();
    let lines = ["append", "open_log", "start_job"].map(|it| format!("from {}, which", line(it)));
    let heads = ["spread leaks heap", "reload leaks file descriptors"].map(String::from);
    let text =
        wait_for_all(&mut watch, &[&lines[..], &heads, &["leaking-workers leaks".into()]].concat());
    // Every worker that there was at the verdict is replaced in this time.
    std::thread::sleep(std::time::Duration::from_secs(12));
    watch.signal(Signal::INT);
    let output = watch.finish();
    assert_eq!(output.status.code(), Some(LEAKS), "{text}{output}");
    assert!(output.stdout.contains("6 leaks after"), "{text}{output}");
    assert!(text.contains("such as file /dev/null"), "{text}");

    let document = document(&scratch);
    let all = document["verdicts"].as_array().unwrap();
    let main: Vec<_> = all.iter().filter(|it| it["follows"].is_null()).collect();
    assert_eq!(main.len(), leaks.len(), "{document:#}");
    for (mode, resource, function, figure, rate) in leaks {
        let verdict = main.iter().find(|it| it["id"] == format!("{mode}/{resource}/1")).unwrap();
        assert_eq!(verdict["name"].as_str().map(String::from), function.map(line), "{verdict:#}");
        assert_eq!(verdict["holds"], true, "{verdict:#}");
        assert_near(&verdict["growth"][figure], rate);
    }
    let stream = all.iter().find(|it| it["id"] == "streams/file.fp/1").unwrap();
    assert_eq!(stream["follows"], "streams/file.fd/1");
    let programs = document["programs"].as_array().unwrap();
    let handover = programs.iter().find(|it| it["name"] == "handover").unwrap();
    assert!(handover["smallest_leak"]["memory"].as_f64().unwrap() < 10_000.0, "{handover:#}");

    let mut keys = BTreeSet::new();
    crate::interface::add_keys("leaks ".into(), &document, &mut keys);
    // Which resources a program has used is up to its libraries.
    keys.retain(|key| !key.contains("smallest_leak") || key.ends_with(".memory"));
    qa::hold_golden("qa/golden/json-keys-of-leaks", keys);
}

#[test]
#[ignore = "takes twenty seconds"]
fn the_time_left_is_that_until_the_kernels_limit_also_where_libc_is_bypassed() {
    let scratch = Scratch::new();
    let limited = scratch.shell(r#"ulimit -n 100; exec "$@""#).arg("bash");
    let program = scratch.traced(&command(&scratch, "raw")).under(limited).spawn();
    let _bystander = start(&scratch, "spread");
    qa::wait_for("its ledger", || (scratch.ledgers().len() == 2).then_some(()));
    let pid = program.pid().to_string();
    let mut watch = scratch.rtrace(&["leaks", "-p", &pid, "--json", "out.json"]).spawn();
    wait_for_all(&mut watch, &["it meets its limit of 100 descriptors in".into()]);
    let open = procfs::descriptors(program.pid()) as f64;
    program.finish();
    assert_eq!(watch.finish().status.code(), Some(LEAKS));
    let document = document(&scratch);
    let [verdict] = &document["verdicts"].as_array().unwrap()[..] else { panic!("{document:#}") };
    let gain =
        verdict["time_left"].as_f64().unwrap() * verdict["growth"]["count"].as_f64().unwrap();
    assert!((gain - (100.0 - open)).abs() < 5.0, "{open} {verdict:#}");
}

#[test]
#[ignore = "takes half a minute"]
fn a_verdict_ends_with_the_growth_and_a_suppression_hides_only_its_own_line() {
    let scratch = Scratch::new();
    scratch.write("known", "# A cache.\r\nleak:^warm$\r\n");
    let mut program = start(&scratch, "filling");
    let mut watch =
        scratch.rtrace(&["leaks", "--suppressions", "known", "--json", "out.json"]).spawn();
    wait_for_all(&mut watch, &[format!("from {}, which", line("lose"))]);
    program.send_line("stop");
    wait_for_all(
        &mut watch,
        &[format!("filling no longer gains heap blocks from {}", line("lose"))],
    );
    watch.signal(Signal::TERM);
    let output = watch.finish();
    assert!(output.status.success() && output.stdout.contains("No leak after"), "{output}");
    let document = document(&scratch);
    assert_eq!(document["verdicts"].as_array().unwrap().len(), 1, "{document:#}");
}

#[test]
#[ignore = "takes twenty seconds"]
fn a_daemon_is_watched_and_its_leak_counts_although_it_dies() {
    let scratch = Scratch::new();
    // The shell outlives the program, until its own input closes.
    let daemon = scratch.shell(r#"exec 3<&0; (head -n 1 <&3 | "$@"; cat <&3) &"#).arg("bash");
    let watch =
        scratch.rtrace(&["leaks", "--"]).under(scratch.shell(r#"exec "$@" 2>&1"#).arg("bash"));
    let mut watch = command(&scratch, "spread").under(daemon).under(watch).spawn();
    wait_for_all(
        &mut watch,
        &["the command has ended".into(), format!("from {}, which", line("lose"))],
    );
    watch.send_line("");
    wait_for_all(&mut watch, &["growth has ended while it still gained heap blocks".into()]);
    let output = watch.finish();
    assert!(
        output.status.code() == Some(LEAKS) && output.stdout.contains("1 leak after"),
        "{output}"
    );
}

#[test]
fn a_watch_that_is_too_short_claims_nothing_and_keeps_the_commands_status() {
    let scratch = Scratch::new();
    let output = scratch
        .rtrace(&["leaks", "--json", "out.json", "--", "sh", "-c", "sleep 1.5; echo hi; exit 3"])
        .output();
    assert_eq!((output.status.code(), &*output.stdout), (Some(3), "hi\n"), "{output}");
    output.says("Nothing can be said").says("rtrace check");
    assert_eq!(document(&scratch)["complete"], false);
    let output = scratch.rtrace(&["leaks", "--duration", "0.2"]).succeed();
    assert!(output.stdout.contains("no traced process was seen"), "{output}");
    // The command is ended with the watch.
    scratch.rtrace(&["leaks", "--duration", "0.2", "--", "sleep", "1000"]).succeed();
}

#[test]
fn faulty_arguments_are_refused_with_their_cause() {
    let scratch = Scratch::new();
    scratch.write("bad", "leak:a\nmain\n");
    let own = std::process::id().to_string();
    for (args, status, cause) in [
        (&["leaks", "--suppressions", "bad", "--", "touch", "ran"][..], 1, "bad:2: "),
        (&["pcp", "--suppressions", "none", "--", "touch", "ran"], 1, "cannot read none"),
        (&["leaks", "-p", &own], 1, "is not counted"),
        (&["leaks", "--level", "count"], 2, "need a command"),
        (&["leaks", "--", "./absent"], 127, "absent"),
    ] {
        assert_eq!(scratch.rtrace(args).output().says(cause).status.code(), Some(status));
    }
    assert!(!scratch.path("ran").exists());
}
