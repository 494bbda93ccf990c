//! pmproxy's /metrics, and the scrape, rules and dashboard that read it.

use std::ffi::OsStr;
use std::fs;
use std::os::unix::ffi::OsStrExt;

use qa::servers::free_port;
use qa::{Pmcd, Running, Scratch, wait_for};
use serde_json::Value;

use super::servers::Proxy;

#[test]
#[ignore = "needs Prometheus"]
fn no_name_spoils_a_scrape() {
    let scratch = Scratch::new();
    let source = qa::source("qa/programs/drip.c");
    let file = format!("-fdebug-prefix-map={}=/\u{e9}\"\\\t.c", source.display());
    let program = scratch.compile("drip.c", "caf\u{e9}", &["-Dcache_reply=gr\u{f6}\u{df}e", &file]);
    let names = ["caf\u{e9}".as_bytes(), b"a \"b\"\\\n\xff", &"\u{1f980}".repeat(40).into_bytes()];
    let _running = names.map(|name| {
        let launcher = scratch.rtrace(&["run", "--name"]).arg(OsStr::from_bytes(name)).arg("--");
        scratch.command(&program).arg("leak").under(launcher).spawn()
    });
    let pmcd = Pmcd::start(&scratch);
    let proxy = Proxy::start(&scratch, &pmcd);
    let parts = ["instname=\"caf%C3%A9/", " gr%C3%B6%C3%9Fe %C3%A9", "program=\"caf%C3%A9\""];
    let is_site = |line: &str| parts.iter().all(|part| line.contains(part));
    let metrics =
        wait_for("the site", || Some(proxy.scrape("rtrace")).filter(|it| it.lines().any(is_site)));
    assert!(metrics.contains("program=\"a%20%22b%22%5C%0A%FF\""), "{metrics}");
    assert!(metrics.contains("program=\"%F0%9F%A6%80"), "{metrics}");

    let by_letters = ["-s", "1", "-i", "caf\u{e9}", "rtrace.program.processes"];
    let value = pmcd.client("pmval").args(by_letters).succeed().stdout;
    assert_eq!(value.split_whitespace().last(), Some("1"), "{value}");
}

#[test]
#[ignore = "needs Prometheus"]
fn the_rules_fire_when_they_should() {
    let cases = qa::source("qa/tests/e2e/pcp_tools/prometheus.test.yml");
    Scratch::new().command("promtool").args(["test", "rules"]).arg(cases).succeed();
}

/// A Prometheus with the installed configuration and rules, which scrapes a proxy.
///
/// A scrape may take no longer than its interval, so a shorter one would fail on a loaded machine.
struct Prometheus<'a> {
    scratch: &'a Scratch,
    port: String,
    _running: Running,
}

impl<'a> Prometheus<'a> {
    fn start(scratch: &'a Scratch, proxy: &Proxy) -> Self {
        let installed = |name| {
            fs::read_to_string(scratch.installed("usr/share/rtrace/prometheus").join(name)).unwrap()
        };
        scratch.write("rtrace.rules.yml", installed("rtrace.rules.yml"));
        let settings = installed("prometheus.yml");
        assert!(settings.contains("localhost:44322"));
        let settings = settings.replace("localhost:44322", &format!("127.0.0.1:{}", proxy.port));
        scratch.write(
            "prometheus.yml",
            settings + "global: {scrape_interval: 4s, evaluation_interval: 1s}\n",
        );
        let port = free_port();
        let running = (scratch.command("prometheus").arg("--config.file=prometheus.yml"))
            .args(["--storage.tsdb.path=data", &format!("--web.listen-address=127.0.0.1:{port}")])
            .spawn();
        Self { scratch, port, _running: running }
    }

    /// The list `key` in the answer of its API, which is empty until it is ready.
    fn list(&self, path: &str, query: &str, key: &str) -> Vec<Value> {
        let url = format!("http://127.0.0.1:{}/api/v1/{path}", self.port);
        let curl = self.scratch.command("curl").args(["-sG", "--noproxy", "*", &url]);
        let answer = curl.args(["--data-urlencode", &format!("query={query}")]).output().stdout;
        let answer: Value = serde_json::from_str(&answer).unwrap_or_default();
        assert_ne!(answer["status"], "error", "{query}: {answer}");
        answer["data"][key].as_array().cloned().unwrap_or_default()
    }
}

#[test]
#[ignore = "needs Prometheus"]
fn prometheus_raises_one_alert_for_a_leak_and_has_data_for_every_panel() {
    let scratch = Scratch::new();
    // The descriptors run out within two hours, however slowly the program runs.
    let launcher = scratch.command("prlimit").arg("--nofile=1024");
    let leak = scratch.traced(&scratch.program("drip.c", &[]).arg("leak"));
    let (leak, pmcd) = (leak.under(launcher).spawn(), Pmcd::start(&scratch));
    let proxy = Proxy::start(&scratch, &pmcd);
    let prometheus = Prometheus::start(&scratch, &proxy);

    let alerts = wait_for("one alert that names open_log", || {
        let alerts = prometheus.list("alerts", "", "alerts");
        let summary = |alert: &Value| alert["annotations"]["summary"].as_str().map(str::to_owned);
        let summaries: Vec<_> = alerts.iter().filter_map(summary).collect();
        summaries.iter().any(|it| it.contains("/s from open_log drip.c:")).then_some(summaries)
    });
    let of_the_line: Vec<_> = alerts.iter().filter(|it| it.contains("open_log")).collect();
    let [alert] = of_the_line[..] else { panic!("{alerts:#?}") };
    assert!(alert.starts_with("drip on ") && alert.ends_with("s left"), "{alert}");
    assert!(alert.contains(" leaks file.fd at "), "{alert}");

    let dashboard = fs::read_to_string(qa::source("pmda/grafana/rtrace.json")).unwrap();
    let dashboard: Value = serde_json::from_str(&dashboard).unwrap();
    let panels = dashboard["panels"].as_array().unwrap();
    for target in panels.iter().flat_map(|panel| panel["targets"].as_array().unwrap()) {
        let query = target["expr"].as_str().unwrap();
        let query = query.replace("$__rate_interval", "1m").replace("$host", ".+");
        wait_for(&query, || prometheus.list("query", &query, "result").pop());
    }
    let rules = fs::read_to_string(scratch.path("rtrace.rules.yml")).unwrap();
    let words = rules.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
    for name in words.filter(|it| it.starts_with("rtrace_") && !it.starts_with("rtrace_kill")) {
        wait_for(name, || prometheus.list("query", name, "result").pop());
    }

    let advice = format!("while it leaked; run rtrace stat -p {} --dead", leak.pid());
    drop(leak);
    wait_for("the alert for the kill", || {
        prometheus
            .list("alerts", "", "alerts")
            .into_iter()
            .find(|it| it.to_string().contains(&advice))
    });
}
