//! `rtrace serve`, read by `go tool pprof` and curl.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::MetadataExt;
use std::os::unix::net::UnixListener;

use qa::shop::{BLOCK, Shop, line};
use qa::{Cmd, NOBODY, Running, Scratch, procfs, require, years};
use rustix::process::Signal;

struct Server<'a> {
    scratch: &'a Scratch,
    running: Running,
    /// With a slash at its end.
    url: String,
}

impl<'a> Server<'a> {
    fn start(scratch: &'a Scratch) -> Self {
        Self::of(scratch, scratch.rtrace(&["serve", "--listen", "0"]))
    }

    fn of(scratch: &'a Scratch, command: Cmd) -> Self {
        let mut running = command.spawn();
        Self { scratch, url: running.read_line(), running }
    }

    /// A report on a path, with single spaces.
    fn pprof(&self, flags: &str, path: &str) -> String {
        let pprof = self.scratch.command("go").args(["tool", "pprof"]).args(flags.split(' '));
        let pprof = pprof.env("PPROF_TMPDIR", self.scratch.dir()).env("no_proxy", "*");
        let text = pprof.arg(format!("{}{path}", self.url)).succeed().stdout;
        text.lines()
            .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ") + "\n")
            .collect()
    }

    /// The total of a figure, and the first row's own figure and name.
    fn top(&self, figure: &str, path: &str) -> (u64, u64, String) {
        let unit = if figure.ends_with("space") { "B" } else { "count" };
        let text = self.pprof(&format!("-top -lines -unit={unit} -sample_index={figure}"), path);
        let number = |word: &str| word.trim_end_matches(char::is_alphabetic).parse().expect(&text);
        let total = text.split_once(" total").expect(&text).0.rsplit(' ').next().unwrap();
        let row: Vec<_> =
            text.split_once("cum%\n").expect(&text).1.split_whitespace().take(7).collect();
        let place = row
            .get(6)
            .filter(|it| it.contains(':'))
            .map(|it| format!(" {}", it.rsplit('/').next().unwrap()));
        (number(total), number(row[0]), row[5].to_owned() + &place.unwrap_or_default())
    }

    fn connect(&self) -> TcpStream {
        let stream =
            TcpStream::connect(self.url.trim_start_matches("http://").trim_end_matches('/'))
                .unwrap();
        stream.set_read_timeout(Some(qa::DEADLINE)).unwrap();
        stream
    }

    /// The answer to these bytes.
    fn ask(&self, request: &str) -> String {
        let (mut stream, mut answer) = (self.connect(), Vec::new());
        stream.write_all(request.as_bytes()).unwrap();
        // A request that was not read to its end is followed by a reset.
        let _ = stream.read_to_end(&mut answer);
        String::from_utf8_lossy(&answer).into()
    }

    fn get(&self, path: &str) -> String {
        self.ask(&format!("GET {path} HTTP/1.1\r\nHost: localhost\r\n\r\n"))
    }
}

const HEAP: &str = "shop/debug/pprof/heap";

#[test]
#[ignore = "needs pprof"]
fn the_top_line_and_the_totals_are_those_of_stat() {
    for flags in [&["--sample-bytes", "1"][..], &[]] {
        let scratch = Scratch::new();
        let (server, mut shop) = (Server::start(&scratch), Shop::start(&scratch, flags));
        shop.run("order 100000, cache 30000, evict 10000, log 5");
        let stat = scratch.report(&["stat", "--group", "line", "-p", &shop.pid()], None);
        for (resource, path, figure, metric) in [
            ("memory", HEAP, "inuse_space", "live.bytes"),
            ("memory", HEAP, "inuse_objects", "live.count"),
            ("memory", "shop/debug/pprof/allocs", "alloc_space", "alloc.bytes"),
            ("file.fd", "shop/debug/pprof/file.fd", "inuse_objects", "live.count"),
        ] {
            let (sites, exact) = (
                years::sites(&stat, 0, resource),
                stat.only().metric(&format!("{resource}.{metric}")),
            );
            let (total, first, name) = server.top(figure, path);
            assert_eq!((total, &name[..]), (exact as u64, sites[0]["name"].as_str().unwrap()));
            let scale = (total as f64 / years::sum(&sites, metric) as f64).min(1.0);
            let expected = years::sum(&sites[..1], metric) as f64 * scale;
            assert!((first as f64 - expected).abs() <= 1.0 + expected / 1000.0, "{first}");
        }
        assert_eq!(server.top("inuse_space", HEAP).2, line("take_order"));
        assert!(
            server.top("inuse_space", &format!("{HEAP}?stacks=whole")).2.starts_with("xmalloc")
        );
        for (name, first) in
            [("heap", "inuse_space"), ("allocs", "alloc_space"), ("file.fd", "inuse_objects")]
        {
            let raw = server.pprof("-raw", &format!("shop/debug/pprof/{name}"));
            let types =
                "alloc_objects/count alloc_space/bytes inuse_objects/count inuse_space/bytes\n";
            assert!(
                raw.replace("[dflt]", "").contains(types)
                    && raw.contains("PeriodType: space bytes"),
                "{raw}"
            );
            assert!(
                raw.split_once("[dflt]")
                    .unwrap()
                    .0
                    .rsplit([' ', '\n'])
                    .next()
                    .unwrap()
                    .starts_with(first),
                "{raw}"
            );
        }
    }
}

#[test]
#[ignore = "needs pprof"]
fn what_workers_allocated_stays_when_they_end() {
    let scratch = Scratch::new();
    let (server, mut shop) = (Server::start(&scratch), Shop::exact(&scratch));
    let figures =
        || ["alloc_space", "inuse_space"].map(|figure| server.top(figure, HEAP).0 / BLOCK);
    shop.run("hire 100, hire 20");
    assert_eq!(figures(), [120, 120]);
    shop.run("retire 3");
    assert_eq!(figures(), [123, 100]);
    // No pull sees this one alive.
    shop.run("hire 1000, retire 0");
    assert_eq!(figures(), [1123, 100]);
    drop(shop);
    Shop::exact(&scratch).run("order 7");
    assert_eq!(server.top("alloc_objects", HEAP), (1130, 1130, line("take_order")));
}

#[test]
#[ignore = "needs pprof"]
fn the_total_of_many_sampled_workers_is_exact() {
    let scratch = Scratch::new();
    let (server, mut shop) = (Server::start(&scratch), Shop::start(&scratch, &[]));
    shop.run("order 1");
    for round in 0..=3 {
        assert_eq!(server.top("alloc_space", HEAP).0, (1 + round * 50 * 300) * BLOCK);
        (0..50).for_each(|_| shop.run("hire 300, retire 0"));
    }
}

#[test]
#[ignore = "needs pprof"]
fn no_total_falls_when_sites_are_reused() {
    let scratch = Scratch::new();
    let server = Server::start(&scratch);
    let steps = "stacks 3000 wait 0 stacks 9000 wait 0 stacks 500 wait 0 threads 6000 wait 0";
    let mut program = scratch.traced(&years::program(&scratch, steps)).spawn();
    let mut before = std::collections::HashMap::new();
    for expected in [3000, 12_000, 12_500, 36_500] {
        program.expect_line("ready");
        let traces = server
            .pprof("-traces -addresses -sample_index=alloc_objects", "years/debug/pprof/file.fd");
        let mut now = std::collections::HashMap::<String, u64>::new();
        for trace in traces.split("-----------+").skip(1) {
            let mut lines =
                trace.lines().skip_while(|line| !line.starts_with(|it: char| it.is_ascii_digit()));
            let Some((count, first)) = lines.next().and_then(|line| line.split_once(' ')) else {
                continue;
            };
            *now.entry(lines.fold(first.to_owned(), |all, line| all + line)).or_default() +=
                count.parse::<u64>().unwrap();
        }
        assert_eq!(now.values().sum::<u64>(), expected);
        assert!(now.len() >= 3000 && before.iter().all(|(stack, count)| now[stack] >= *count));
        before = now;
        program.send_line("");
    }
}

#[test]
#[ignore = "needs pprof"]
fn a_profile_over_some_seconds_has_only_what_changed() {
    let scratch = Scratch::new();
    let (server, mut shop) = (Server::start(&scratch), Shop::exact(&scratch));
    shop.run("cache 90000");
    let (total, _, name) = std::thread::scope(|scope| {
        let url = format!("{}{HEAP}?seconds=2", server.url);
        let curl = scratch.command("curl").args(["-fsS", "--noproxy", "*", "-o", "profile", &url]);
        let curl = scope.spawn(move || curl.succeed());
        while !curl.is_finished() {
            shop.run("order 1");
            std::thread::sleep(std::time::Duration::from_millis(10));
        }
        Server { url: String::new(), ..server }.top("inuse_objects", "profile")
    });
    assert!((1..9000).contains(&total) && name == line("take_order"), "{total} from {name}");
}

#[test]
fn each_request_that_cannot_be_served_gets_its_cause() {
    let scratch = Scratch::new();
    let server = Server::start(&scratch);
    assert!(server.url.starts_with("http://127.0.0.1:"), "{}", server.url);
    let mut shop = Shop::start(&scratch, &["--name", "a/<b> c"]);
    shop.run("order 1");
    let path = "/a%2F%3Cb%3E%20c/debug/pprof";
    for (answer, parts) in [
        (
            server.get("/"),
            ["200", "text/plain", &format!("\n{path}/file.fd\n{path}/heap\n{path}/allocs\n")],
        ),
        (server.get(&format!("{path}/heap?gc=1")), ["200", "octet-stream", "\r\n\r\n\x1f"]),
        (server.get(&format!("{path}/goroutine")), ["404", "nosniff", "counts no 'goroutine'"]),
        (server.get(&format!("{path}/heap?seconds=301")), ["400", "seconds", "up to 300"]),
        (server.get(&format!("{path}/heap?debug=1")), ["400", "no text", "rtrace stat"]),
        (server.get("/nobody/debug/pprof/heap"), ["404", "no process", "'nobody'"]),
        (server.get("/debug/pprof/heap"), ["404", "/PROGRAM/debug/pprof/heap", ""]),
        (server.get(&format!("/{}", "a".repeat(9000))), ["431", "", ""]),
        (
            server.ask("POST / HTTP/1.1\r\nContent-Length: 99999999\r\n\r\n"),
            ["405", "only GET", ""],
        ),
        (server.ask("GET / HTTP/1.1\r\nHost: pages.example\r\n\r\n"), ["403", "localhost", ""]),
        (server.ask("\x01\r\n\r\n"), ["400", "", ""]),
    ] {
        assert!(
            answer[9..].starts_with(parts[0]) && parts.iter().all(|it| answer.contains(it)),
            "{parts:?}: {answer}"
        );
    }
    let taken =
        scratch.rtrace(&["serve", "--listen", &server.url[7..server.url.len() - 1]]).output();
    taken.says("cannot listen on").says("in use");
}

#[test]
#[ignore = "slow"]
fn silent_clients_are_dropped_and_take_a_bounded_number_of_descriptors() {
    let scratch = Scratch::new();
    let server = Server::start(&scratch);
    let descriptors = || procfs::descriptors(server.running.pid());
    assert!(server.get("/").contains("200 OK"));
    let (before, mut most) = (descriptors(), 0);
    let mut silent: Vec<_> = (0..100).map(|_| server.connect()).collect();
    for _ in 0..50 {
        most = most.max(descriptors());
        std::thread::sleep(std::time::Duration::from_millis(10));
    }
    assert!(most <= before + 64, "{most} after {before}");
    assert!(server.get("/").contains("200 OK"));
    assert_eq!(silent[0].read(&mut [0]).unwrap(), 0);
}

#[test]
#[ignore = "needs curl and systemd"]
fn the_unit_serves_on_a_socket_that_only_its_group_can_use() {
    require!(qa::is_root(), "only root can act as other users");
    let scratch = Scratch::with_install("stage");
    let unit =
        fs::read_to_string(scratch.installed("usr/share/rtrace/systemd/rtrace-serve.service"))
            .unwrap();
    let unit = unit.replace("/usr/", scratch.installed("usr/").to_str().unwrap());
    let file = scratch.write("rtrace-serve.service", &unit);
    let verified =
        scratch.command("systemd-analyze").args(["verify", "--man=no"]).arg(file).succeed();
    assert!(!verified.stderr.contains("rtrace-serve"), "{verified}");
    let start = unit.lines().find_map(|line| line.strip_prefix("ExecStart=")).unwrap();
    let command = scratch.shell(&format!("exec {}", start.replace("/run/rtrace-serve/", "")));
    // An earlier server was killed.
    drop(UnixListener::bind(scratch.path("pprof.sock")).unwrap());
    let (server, _shop) = (Server::of(&scratch, command.clone()), Shop::exact(&scratch));
    assert_eq!(scratch.path("pprof.sock").metadata().unwrap().mode() & 0o777, 0o660);
    let curl =
        scratch.command("curl").args(["-fsS", "--unix-socket", "pprof.sock", "http://localhost/"]);
    assert!(curl.succeed().stdout.contains("/shop/debug/pprof/file.fd"));
    assert_eq!(curl.user(NOBODY).output().status.code(), Some(7));
    command.output().says("in use");
    server.running.signal(Signal::TERM);
    assert!(server.running.finish().status.success() && !scratch.path("pprof.sock").exists());

    scratch.write("pprof.sock", "notes");
    command.output().says("cannot listen on unix:pprof.sock");
    assert_eq!(fs::read(scratch.path("pprof.sock")).unwrap(), b"notes");
    let unprivileged =
        Server::of(&scratch, scratch.rtrace(&["serve", "--listen", "0"]).user(NOBODY));
    assert!(
        !unprivileged.get("/").contains("shop")
            && unprivileged.get(&format!("/{HEAP}")).contains("404")
    );
}
