//! Real servers, each with a steady load that takes a small part of one processor.

use std::net::TcpStream;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use qa::{Cmd, DEADLINE, Scratch, servers, wait_for};
use rustix::process::Signal;

/// One kind of server.
pub struct Kind {
    pub name: &'static str,
    /// What a planted leak loses each time that the server wakes, for some 20 KB a second.
    pub planted_bytes: u32,
    /// The signal that shuts it down at once and in order.
    pub stop: Signal,
    /// Writes its files.
    pub prepare: fn(&Scratch) -> Server,
}

pub const KINDS: [Kind; 3] = [
    Kind { name: "redis", planted_bytes: 24, stop: Signal::TERM, prepare: redis },
    Kind { name: "postgres", planted_bytes: 56, stop: Signal::INT, prepare: postgres },
    Kind { name: "nginx", planted_bytes: 56, stop: Signal::TERM, prepare: nginx },
];

/// A server that is ready to be started.
pub struct Server {
    pub command: Cmd,
    /// Returns once the started server can take its load.
    pub await_start: Box<dyn Fn()>,
    /// Loads it for this long, and gives the number of requests that it served.
    pub load: Box<dyn Fn(Duration) -> u64>,
}

/// The number that follows `label` in a client's output.
#[track_caller]
fn number_after(label: &str, text: &str) -> u64 {
    let Some((_, rest)) = text.split_once(label) else { panic!("no {label:?} in {text}") };
    rest.trim_start().split(|c: char| !c.is_ascii_digit()).next().unwrap().parse().unwrap()
}

/// A cache of values of many sizes, which is full within a minute and then evicts.
fn redis(scratch: &Scratch) -> Server {
    let command =
        servers::redis(scratch).args(["--maxmemory", "16mb", "--maxmemory-policy", "allkeys-lru"]);
    let client = scratch.command("redis-cli").args(["-s", "redis.sock"]);
    let ping = client.clone().arg("ping");
    let burst = scratch
        .command("redis-benchmark")
        .args(["-s", "redis.sock", "-q", "-c", "4", "-n", "1000", "-r", "1000000"])
        .args(["-t", "set,get"]);
    let load = move |duration: Duration| {
        let start = Instant::now();
        // redis-benchmark has no limit on its rate, so it runs once a second.
        for (second, size) in (1..=duration.as_secs()).zip([40, 900, 200, 1500, 500].iter().cycle())
        {
            burst.clone().args(["-d", &size.to_string()]).succeed();
            std::thread::sleep(Duration::from_secs(second).saturating_sub(start.elapsed()));
        }
        let stats = client.clone().args(["info", "stats"]).succeed().stdout;
        assert!(number_after("evicted_keys:", &stats) > 0, "redis never reached its maxmemory");
        number_after("total_commands_processed:", &stats)
    };
    Server { command, await_start: Box::new(move || ping.until_success()), load: Box::new(load) }
}

/// Debian keeps the server's programs out of `PATH`.
fn postgres_program(name: &str) -> PathBuf {
    let versions = std::fs::read_dir("/usr/lib/postgresql").expect("PostgreSQL");
    versions.map(|version| version.unwrap().path().join("bin").join(name)).max().unwrap()
}

/// Four connections that make 50 of pgbench's transactions a second.
fn postgres(scratch: &Scratch) -> Server {
    let program = |name| scratch.command(postgres_program(name));
    program("initdb").args(["--no-sync", "-A", "trust", "-U", "soak", "cluster"]).succeed();
    let cluster = scratch.path("cluster");
    let command = program("postgres")
        .args(["-D", "cluster", "-c", "listen_addresses=", "-c", "fsync=off", "-p", "5432", "-k"])
        .arg(&cluster);
    let client = |name| program(name).args(["-U", "soak", "-p", "5432", "-h"]).arg(&cluster);
    let (ready, bench) = (client("pg_isready"), client("pgbench"));
    let fill = bench.clone().args(["-i", "-q", "postgres"]);
    let await_start = move || {
        ready.clone().args(["-d", "postgres"]).until_success();
        fill.succeed();
    };
    let load = move |duration: Duration| {
        let seconds = duration.as_secs().to_string();
        let run = bench.clone().args(["-c", "4", "-R", "50", "-T", &seconds, "postgres"]);
        number_after("actually processed:", &run.timeout(duration + DEADLINE).succeed().stdout)
    };
    Server { command, await_start: Box::new(await_start), load: Box::new(load) }
}

/// Four workers that compress a page from a proxied server, about 150 times a second.
fn nginx(scratch: &Scratch) -> Server {
    // wrk cannot use a unix socket.
    let address = format!("127.0.0.1:{}", servers::free_port());
    let back = scratch.path("back.sock");
    let back = back.display();
    scratch.write("page", (0..1000).map(|number| format!("{number}\n")).collect::<String>());
    scratch.write("pause.lua", "function delay() return 100 end");
    let http = format!(
        "gzip on; gzip_types *; server {{ listen unix:{back}; root .; }}
        server {{ listen {address} reuseport; location / {{ proxy_pass http://unix:{back}; }} }}"
    );
    let command = servers::nginx(scratch, "daemon off; worker_processes 4;", &http);
    let (url, pid_file) = (format!("http://{address}/page"), scratch.path("nginx.pid"));
    // nginx writes its pid only once the port is its own.
    let await_start = move || {
        wait_for("nginx to listen", || {
            pid_file.exists().then(|| TcpStream::connect(&address).ok())?
        });
    };
    let wrk = scratch
        .command("wrk")
        .args(["-t", "1", "-c", "16", "-s", "pause.lua", "-H", "Accept-Encoding: gzip"])
        .arg(url);
    let load = move |duration: Duration| {
        let run = wrk.clone().args(["-d", &duration.as_secs().to_string()]);
        let report = run.timeout(duration + DEADLINE).succeed().stdout;
        assert!(!report.contains("Non-2xx"), "{report}");
        number_after("", report.lines().find(|line| line.contains(" requests in ")).expect(&report))
    };
    Server { command, await_start: Box::new(await_start), load: Box::new(load) }
}
