//! Redis and pmproxy, on the loopback address.

use std::fs;
use std::net::TcpStream;

use qa::servers::free_port;
use qa::{Pmcd, Running, Scratch, wait_for};

const SETTINGS: &str = "[pmproxy]\npcp.enabled = false\nhttp.enabled = true\n\
    redis.enabled = false\nsecure.enabled = false\n[redis]\nenabled = true\n\
    [discover]\nenabled = false\n[pmsearch]\nenabled = false\n[pmseries]\nenabled = true\n";

pub fn wait_for_port(port: &str) {
    wait_for("a server to listen", || TcpStream::connect(format!("127.0.0.1:{port}")).ok());
}

/// A Redis on the loopback address, and its port.
pub fn redis(scratch: &Scratch) -> (Running, String) {
    let port = free_port();
    let options = ["--bind", "127.0.0.1", "--port", &port, "--save", ""];
    let server = scratch.command("redis-server").args(options).spawn();
    wait_for_port(&port);
    scratch.write("proxy.conf", SETTINGS);
    (server, port)
}

/// The names that the installed configuration of Prometheus scrapes, separated by commas.
pub fn scraped_names(scratch: &Scratch) -> String {
    let path = scratch.installed("usr/share/rtrace/prometheus/prometheus.yml");
    let text = fs::read_to_string(path).unwrap();
    let names = text.split_once("names:").unwrap().1.split('"').nth(1).unwrap();
    names.replace(['\\', '\n', ' '], "")
}

/// A pmproxy in front of a pmcd.
pub struct Proxy<'a> {
    scratch: &'a Scratch,
    pub port: String,
    _servers: [Running; 2],
}

impl<'a> Proxy<'a> {
    pub fn start(scratch: &'a Scratch, pmcd: &Pmcd) -> Self {
        // pmproxy connects to a Redis whatever its settings, so it gets one of its own.
        let ((redis, redis_port), port) = (redis(scratch), free_port());
        let proxy = (pmcd.client(pcp::config::path("PCP_BINADM_DIR").unwrap().join("pmproxy")))
            .args(["-f", "-A", "-c", "proxy.conf", "-l", "proxy.log", "-h", "127.0.0.1"])
            .args(["-r", &redis_port, "-i", "127.0.0.1", "-p", &port, "-s"])
            .arg(scratch.path("proxy.socket"))
            .env("PCP_RUN_DIR", scratch.dir())
            .env("PCP_TMP_DIR", scratch.dir())
            .spawn();
        wait_for_port(&port);
        Self { scratch, port, _servers: [proxy, redis] }
    }

    /// Its `/metrics` for names that are separated by commas, which promtool must be able to parse.
    pub fn scrape(&self, names: &str) -> String {
        let url = format!("http://127.0.0.1:{}/metrics?names={names}", self.port);
        let curl = self.scratch.command("curl").args(["-fsS", "--noproxy", "*", &url]);
        let metrics = curl.succeed().stdout;
        // 3 is for remarks on style, and 1 for text that cannot be parsed.
        let check = self.scratch.command("promtool").args(["check", "metrics"]);
        let check = check.input(self.scratch.write("metrics", &metrics)).output();
        assert!(matches!(check.status.code(), Some(0 | 3)), "{check}");
        assert!(check.stderr.lines().all(|it| it.ends_with("\" suffix")), "{check}");
        metrics
    }
}
