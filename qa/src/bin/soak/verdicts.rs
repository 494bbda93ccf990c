//! `rtrace leaks` on real servers: no verdict on a healthy one, and the right one on a planted leak.

use std::fmt::Write;
use std::time::Duration;

use qa::{DEADLINE, LEAKS, Report, Scratch};
use serde_json::Value;

use crate::servers::{KINDS, Kind};

const HEALTHY_SECONDS: u64 = 20 * 60;
const PLANTED_SECONDS: u64 = 8 * 60;
/// A warm-up is a real rise, so it may get a verdict. That must begin within these seconds,
const WARM_UP: f64 = 120.0;
/// and have ended after these.
const SETTLED: f64 = 300.0;
const PLANTED: &str = "soak/planted.c";

pub fn on_servers() {
    let seconds = std::env::var("SOAK_SECONDS")
        .map_or(HEALTHY_SECONDS, |text| text.parse().expect("a number in SOAK_SECONDS"));
    let passed = std::thread::scope(|scope| {
        let start = |kind| {
            [(false, seconds), (true, seconds.min(PLANTED_SECONDS))].map(|(is_planted, seconds)| {
                scope.spawn(move || judge(kind, is_planted, Duration::from_secs(seconds)))
            })
        };
        let runs: Vec<_> = KINDS.iter().flat_map(start).collect();
        runs.into_iter().map(|run| run.join().is_ok()).collect::<Vec<_>>()
    });
    assert!(!passed.contains(&false), "a server's verdicts are wrong, or it did not run");
}

/// Runs one server, prints its verdicts, and panics if they are wrong.
fn judge(kind: &Kind, is_planted: bool, duration: Duration) {
    let title = format!("{}, {}", kind.name, if is_planted { "planted" } else { "healthy" });
    let (requests, report) = watch(kind, is_planted, duration);
    let watched = report.json["watched"].as_f64().expect("watched");
    let verdicts = report.json["verdicts"].as_array().expect("verdicts");
    let line = qa::marked_line(PLANTED, "note_work");
    let (right, others): (Vec<_>, Vec<_>) =
        verdicts.iter().partition(|verdict| is_planted && verdict["name"] == line);

    let mut text = format!("{title}: {requests} requests, watched for {watched:.0} s\n");
    verdicts.iter().for_each(|verdict| _ = writeln!(text, "  {}", describe(verdict)));
    match right.first() {
        Some(verdict) => {
            _ = writeln!(text, "  the leak was named after {}", time(&verdict["named"]))
        }
        None if verdicts.is_empty() => text.push_str("  no verdict\n"),
        None => {}
    }
    print!("{text}");

    // A watch that ended early, or saw nothing, would have no verdict either.
    let programs = report.json["programs"].as_array().expect("programs");
    assert!(watched >= 0.9 * duration.as_secs_f64() && !programs.is_empty(), "{title}: {report}");
    assert!(requests > 0, "{title}: no request was served");
    let is_warm_up = |verdict: &&Value| {
        verdict["began"].as_f64().expect("began") <= WARM_UP
            && verdict["ended"].as_f64().is_some_and(|ended| ended <= SETTLED)
    };
    assert!(others.iter().all(is_warm_up), "{title}: a false verdict: {report}");
    if is_planted {
        let is_right = matches!(right[..], [verdict] if verdict["holds"] == true);
        assert!(is_right, "{title}: not one lasting verdict on {line}: {report}");
    }
    let holds = verdicts.iter().any(|verdict| verdict["holds"] == true);
    assert_eq!(
        report.output.status.code(),
        Some(if holds { LEAKS } else { 0 }),
        "{title}: {report}"
    );
}

/// Gives the number of requests that the server served, and what `rtrace leaks` made of it.
fn watch(kind: &Kind, is_planted: bool, duration: Duration) -> (u64, Report) {
    let scratch = Scratch::unprivileged();
    let server = (kind.prepare)(&scratch);
    let mut launcher = scratch.command("env");
    if is_planted {
        let size = format!("-DBYTES={}", kind.planted_bytes);
        let library = scratch.compile(PLANTED, "planted.so", &[&size]);
        launcher = launcher.arg(format!("LD_PRELOAD={}", library.display()));
    }
    // The server ends even if this program is killed.
    let lifetime = (duration + 3 * DEADLINE).as_secs().to_string();
    let bound = scratch.command("timeout").args(["--foreground", &lifetime]);
    let running = scratch.traced(&server.command).under(launcher).under(bound).spawn();
    (server.await_start)();

    let (seconds, file) = (duration.as_secs().to_string(), scratch.path("leaks.json"));
    let leaks = scratch.rtrace(&["leaks", "--duration", &seconds, "--json"]).arg(&file).spawn();
    let requests = (server.load)(duration);
    let report = Report::read(&file, leaks.finish());
    running.signal(kind.stop);
    let output = running.finish();
    assert!(output.status.success(), "{} failed: {output}", kind.name);
    (requests, report)
}

fn time(seconds: &Value) -> String {
    seconds.as_f64().map_or("never".into(), |seconds| format!("{seconds:.0} s"))
}

fn describe(verdict: &Value) -> String {
    let growth = |unit: &str| verdict["growth"][unit].as_f64().unwrap_or(0.0);
    format!(
        "{} {}: began {}, named {}, ended {}; {:.1} and {:.0} bytes a second",
        verdict["id"].as_str().expect("id"),
        verdict["name"].as_str().unwrap_or("with no line"),
        time(&verdict["began"]),
        time(&verdict["named"]),
        time(&verdict["ended"]),
        growth("count"),
        growth("bytes"),
    )
}
