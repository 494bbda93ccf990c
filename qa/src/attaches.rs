//! Attaching again and again to programs at work, which check their own results.

use std::process::Stdio;
use std::time::Duration;

use rustix::process::Signal;

use crate::{Cmd, Running, Scratch, procfs, servers, source, wait_for, workload};

const NODE: &str = "const zlib = require('zlib'), text = 'abc'.repeat(9999);
    const work = () => zlib.deflate(text, (_, packed) => {
        if (zlib.inflateSync(packed).toString() !== text) process.abort();
        work();
    });
    work(); console.log('ready');
    process.stdin.on('close', () => { console.log('right'); process.exit(); }).resume();";

/// `busy.c` in one of its modes, or `python`, `node` or `java`.
pub fn busy(scratch: &Scratch, mode: &str) -> Cmd {
    match mode {
        "python" => scratch.command(workload::PYTHON).arg(source("qa/workloads/busy.py")),
        "node" => scratch.command("node").args(["-e", NODE]),
        "java" => scratch.command("java").arg("-Xmx64m").arg(source("qa/programs/Busy.java")),
        _ if scratch.path("busy").exists() => scratch.command(scratch.path("busy")).arg(mode),
        _ => scratch.program("busy.c", &[]).arg(mode),
    }
}

#[track_caller]
pub fn assert_right(running: Running) {
    let output = running.finish();
    assert!(output.status.success() && output.stdout == "right\n", "{output}");
}

#[track_caller]
pub fn attach(scratch: &Scratch, pid: u32) {
    scratch.rtrace(&["attach", &pid.to_string()]).succeed().says("attached to");
}

/// Attaches this often, with a detach between each two.
#[track_caller]
fn repeat(scratch: &Scratch, pid: u32, times: usize) {
    attach(scratch, pid);
    for _ in 1..times {
        scratch.rtrace(&["detach", &pid.to_string()]).succeed().says("detached from");
        attach(scratch, pid);
    }
}

/// Starts `processes` of a kind, one after the other, and attaches to each `times`.
#[track_caller]
pub fn survives(scratch: &Scratch, kind: &str, processes: usize, times: usize) {
    for _ in 0..processes {
        match kind {
            "redis" => redis(scratch, times),
            "nginx" => nginx(scratch, times),
            _ => {
                let running = busy(scratch, kind).ready();
                repeat(scratch, running.pid(), times);
                assert_right(running);
            }
        }
    }
}

fn assert_counts_heap(scratch: &Scratch, pid: u32) {
    let allocations = || scratch.stat_pid(pid).complete().only().metric("memory.alloc.count");
    wait_for("an allocation", || (allocations() > 0).then_some(()));
}

fn redis(scratch: &Scratch, times: usize) {
    let (server, client) = servers::start_redis(scratch, &servers::redis(scratch));
    let ask = |words: &[&str]| client.clone().args(words).output().stdout;
    assert_eq!(ask(&["set", "known", "answer"]), "OK\n");
    let load = ["-s", "redis.sock", "-l", "-c", "8", "-r", "9999", "-d", "500", "-t", "set,get"];
    let load = scratch.command("redis-benchmark").args(load).arg("--csv").spawn();
    repeat(scratch, server.pid(), times);
    assert_counts_heap(scratch, server.pid());
    drop(load);
    assert_eq!(ask(&["get", "known"]), "answer\n");
    assert!(ask(&["info", "stats"]).contains("total_error_replies:0"));
    ask(&["shutdown", "nosave"]);
    assert!(server.finish().status.success());
}

fn nginx(scratch: &Scratch, times: usize) {
    // wrk cannot use a unix socket.
    let address = format!("127.0.0.1:{}", servers::free_port());
    let server = format!("server {{ listen {address}; root .; gzip on; gzip_types *; }}");
    scratch.write("page", "text ".repeat(1000));
    let master = servers::nginx(scratch, "daemon off;", &server).spawn();
    let worker = procfs::only_child(master.pid());
    let load = ["-t", "1", "-c", "8", "-d", "600", "-H", "Accept-Encoding: gzip"];
    let load = scratch.command("wrk").args(load).arg(format!("http://{address}/page")).spawn();
    repeat(scratch, worker, times);
    assert_counts_heap(scratch, worker);
    load.signal(Signal::INT);
    let report = load.finish().stdout;
    let has_errors = report.contains("Non-2xx") || report.contains("Socket errors");
    assert!(report.contains(" requests in ") && !has_errors, "{report}");
    assert_eq!(procfs::children(master.pid()), [worker].into());
    master.signal(Signal::TERM);
    let output = master.finish();
    assert!(output.status.success() && output.stderr.is_empty(), "{output}");
}

/// Kills `rtrace attach` and its worker by turns, each this often, and gives how many runs that took.
pub fn survives_kills(scratch: &Scratch, kills: usize) -> usize {
    let modes = ["registers", "heap", "poll", "dlopen", "sleep", "fork", "select", "futex"];
    let waits = ["epoll", "socket", "signal", "semaphore"];
    let (mut state, mut runs, mut done) = (1_u64, 0, 0);
    while done < 2 * kills {
        assert!(runs < 20 * kills, "the kills come too late");
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
        let (is_of_worker, seed) = (done % 2 == 0, state >> 33);
        let modes = if is_of_worker { &modes[..] } else { &waits };
        let target = busy(scratch, modes[done / 2 % modes.len()]).ready();
        let attach = scratch.rtrace(&["attach", &target.pid().to_string()]);
        let kill = if is_of_worker { kill_worker } else { kill_command };
        done += usize::from(kill(scratch, &attach, seed));
        runs += 1;
        attach.until_success();
        assert_right(target);
    }
    runs
}

/// strace kills it as it enters a call. The borrowed thread runs at a wait, and stands at the other.
fn kill_worker(scratch: &Scratch, attach: &Cmd, seed: u64) -> bool {
    let (call, most) = if seed.is_multiple_of(4) { ("/^wait", 30) } else { ("ptrace", 170) };
    let fault = format!("inject={call}:signal=KILL:when={}", 2 + seed / 4 % most);
    let strace = scratch.command("strace").args(["-fqo", "/dev/null", "-e", &fault]);
    attach.under(strace).output().stderr.contains("SIGKILL")
}

fn kill_command(_: &Scratch, attach: &Cmd, seed: u64) -> bool {
    let mut running = attach.to_std().stderr(Stdio::null()).spawn().unwrap();
    std::thread::sleep(Duration::from_micros(seed % 20_000));
    running.kill().unwrap();
    running.wait().unwrap().code().is_none()
}
