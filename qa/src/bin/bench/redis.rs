//! What the agent adds to a server's processor time for a request.

use qa::{Cmd, Running, servers};
use rustix::process::Signal;

use crate::Bench;
use crate::compare::verdict;
use crate::overhead::at_level;
use crate::rounds::{median, turns};

const ROUNDS: usize = 100;
/// Of each of the two commands, in a round.
const REQUESTS: u32 = 5000;
const TARGET: f64 = 1.02;

struct Server {
    running: Running,
    load: Cmd,
}

impl Server {
    fn start(bench: &Bench, socket: &str, launcher: Cmd) -> Self {
        let scratch = &bench.scratch;
        let server =
            servers::redis(scratch).args(["--unixsocket", socket, "--logfile", "/dev/null"]);
        let running = server.under(launcher).spawn();
        scratch.command("redis-cli").args(["-s", socket, "ping"]).until_success();
        let load = scratch.command("redis-benchmark").args(["-s", socket, "-q", "-t", "set,get"]);
        Self {
            running,
            load: load.args(["-r", "100000", "-d", "100", "-n", &REQUESTS.to_string()]),
        }
    }

    /// That of its first thread, which serves the requests.
    fn nanoseconds(&self) -> f64 {
        let times = std::fs::read_to_string(format!("/proc/{}/schedstat", self.running.pid()));
        times.unwrap().split(' ').next().unwrap().parse().unwrap()
    }

    /// Nanoseconds for each request of one round.
    fn round(&self) -> f64 {
        let before = self.nanoseconds();
        self.load.succeed();
        (self.nanoseconds() - before) / f64::from(2 * REQUESTS)
    }
}

/// The `redis` section. A second bare server shows how much is noise.
pub fn redis(bench: &Bench) {
    let bare = || bench.scratch.command("env");
    let ways =
        [("bare", bare()), ("sample", at_level(bench, "sample", None).launcher), ("env", bare())];
    let servers = ways.map(|(name, launcher)| (name, Server::start(bench, name, launcher)));
    let rounds = Vec::from_iter((0..bench.rounds.unwrap_or(ROUNDS)).map(|round| {
        let mut times = [0.0; 3];
        for index in turns(round, servers.len()) {
            times[index] = servers[index].1.round();
        }
        times
    }));
    let stat = bench.scratch.report(&["stat", "-p", &servers[1].1.running.pid().to_string()], None);
    assert!(stat.only().metric("memory.alloc.count") > i64::from(REQUESTS), "{stat}");

    println!("way     us a request  median of ratios  target");
    for (index, (name, server)) in servers.into_iter().enumerate() {
        let each = median(rounds.iter().map(|times| times[index] / 1e3).collect());
        let ratio = median(rounds.iter().map(|times| times[index] / times[0]).collect());
        let target = (name == "sample").then(|| verdict(&format!("{TARGET}x"), ratio <= TARGET));
        println!("{name:7} {each:12.2} {ratio:16.3}x  {}", target.unwrap_or_default());
        server.running.signal(Signal::TERM);
        server.running.finish();
    }
}
