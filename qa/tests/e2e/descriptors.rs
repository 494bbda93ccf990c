//! The `file` module: known answers, and agreement with the kernel's list of descriptors.

use std::fs;

use qa::servers::{redis, start_redis};
use qa::{Cmd, Process, Scratch, follow, procfs, wait_for, workload};

const FILES: &[&str] = &["file.fd", "file.fp"];

/// Asserts that a process which stands still has the descriptors that the kernel lists.
#[track_caller]
pub fn kernel_agrees(when: &str, process: Process) {
    let figures = ["file.fd.live.count", "process.untracked.fd"].map(|name| process.metric(name));
    assert_eq!(figures, [procfs::descriptors(process.pid()), 0], "live and untracked after {when}");
}

#[track_caller]
fn check(source: &str, flags: &[&str], resources: &[&str]) -> Scratch {
    let scratch = Scratch::new();
    let program = scratch.program(&format!("resources/{source}"), flags);
    follow(&scratch, &scratch.traced(&program), resources, kernel_agrees);
    scratch
}

#[test]
fn every_way_to_make_and_end_a_descriptor() {
    check("descriptors.c", &[], FILES);
}

#[test]
fn every_way_to_open_and_close_a_stream() {
    check("streams.c", &[], FILES);
}

#[test]
fn fortified_opens_count_once() {
    let scratch = check("fortified.c", &["-D_FORTIFY_SOURCE=2"], FILES);
    let imports = scratch.command("nm").args(["--dynamic", "fortified"]).succeed().stdout;
    for name in ["__open_2", "__open64_2", "__openat_2", "__openat64_2"] {
        assert!(imports.contains(name), "the program does not call {name}");
    }
}

#[test]
fn children_leave_their_parents_descriptors_alone() {
    check("children.c", &[], FILES);
}

#[test]
fn threads_and_signal_handlers_lose_no_count() {
    check("racing.c", &[], &["file.fd", "mapping.anon"]);
}

#[test]
fn descriptors_open_at_exec_are_inherited() {
    let scratch = Scratch::new();
    let program = scratch.program("leak.c", &[]).args(["0", "wait"]);
    let script = scratch.shell("exec 7</dev/null 900</dev/null; exec \"$0\" \"$@\"");
    let mut running = scratch.traced(&program.under(script)).spawn();
    running.expect_line("leaked");
    let open = procfs::descriptors(running.pid());
    assert!(open >= 5);
    let figures = [("inherited.count", open), ("live.count", open), ("alloc.count", 0)];
    scratch.stat_pid(running.pid()).only().has("file.fd", &figures);
}

#[test]
fn raw_system_calls_show_as_untracked() {
    let scratch = Scratch::new();
    let mut program = scratch.traced(&scratch.program("resources/raw_open.c", &[])).spawn();
    let pmcd = qa::Pmcd::start(&scratch);
    for (line, untracked) in [("opened", 2), ("closed", -1)] {
        program.expect_line(line);
        let served = pmcd.values("rtrace.process.untracked.fd").into_values();
        assert_eq!(served.collect::<Vec<_>>(), [untracked.to_string()]);
        scratch.stat_pid(program.pid()).only().has("process", &[("untracked.fd", untracked)]);
        program.send_line("");
    }
}

#[test]
fn cancellation_passes_through_accept_and_open() {
    let scratch = Scratch::new();
    // With -fexceptions the handlers are found by unwinding, and without it by longjmp.
    for flag in ["-fexceptions", "-fno-exceptions"] {
        let program = scratch.program("resources/cancel.c", &[flag]);
        let stat = scratch.stat(&program);
        assert_eq!(
            stat.complete().output.stdout,
            "cleaned up after accept\ncleaned up after open\n"
        );
        let inherited = stat.only().metric("file.fd.inherited.count");
        stat.only().has("file.fd", &[("live.count", inherited + 1)]);
    }
}

#[test]
fn tar_is_seen_to_open_every_file() {
    let scratch = Scratch::new();
    for n in 0..50 {
        scratch.write(&format!("tree/{}/{n}", n % 5), "content");
    }
    let tar = scratch.command("tar").args(["-cf", "tree.tar", "tree"]);
    let stat = scratch.stat(&tar);
    let process = stat.complete().only();
    // 50 files, 6 directories and the archive.
    assert!(process.metric("file.fd.alloc.count") >= 57, "{stat}");
    assert!(process.metric("file.fd.live.count") <= process.metric("file.fd.inherited.count"));

    // tar stands still in the action of a checkpoint, with the tree open.
    let pause = ["--checkpoint=3", "--checkpoint-action=exec=echo paused; read line || :"];
    let mut running = scratch.traced(&tar.args(pause)).spawn();
    running.expect_line("paused");
    kernel_agrees("a part of the tree", scratch.stat_pid(running.pid()).only());
}

/// Asserts that the kernel agrees at each line that `cmd` prints before it reads one.
#[track_caller]
fn agrees_at(scratch: &Scratch, cmd: &Cmd, lines: &[&str]) {
    let mut running = scratch.traced(cmd).spawn();
    for line in lines {
        running.expect_line(line);
        // A shell may still be undoing a redirection.
        let stat = format!("/proc/{}/stat", running.pid());
        wait_for("it to read", || fs::read_to_string(&stat).unwrap().find(") S "));
        kernel_agrees(line, scratch.stat_pid(running.pid()).complete().only());
        running.send_line("");
    }
    assert!(running.finish().status.success());
}

#[test]
fn the_kernel_agrees_on_bash() {
    let scratch = Scratch::new();
    let script = "
        exec 5>log {named}</dev/null 6< <(echo text); echo opened; read
        for n in 1 2 3; do x=$(echo $n | cat) 2>&5; cat <<<$x >/dev/null; echo * >&5; done
        exec 5>&- 6<&-; echo closed; read
    ";
    agrees_at(&scratch, &scratch.shell(script), &["opened", "closed"]);
}

#[test]
fn the_kernel_agrees_on_python() {
    let scratch = Scratch::new();
    let script = "
import asyncio, os, pty, selectors, socket, subprocess, tempfile
held = [open('/dev/null'), tempfile.TemporaryFile(), selectors.DefaultSelector(), os.scandir('/')]
held += socket.socketpair()
socket.send_fds(held[-1], [b'x'], [0, 1])
socket.recv_fds(held[-2], 1, 2)
pty.openpty()
input('opened\\n')
for _ in range(5):
    subprocess.run(['cat'], input=b'text', capture_output=True, check=True)
child = subprocess.Popen(['cat'], stdin=subprocess.PIPE, stdout=subprocess.PIPE)
asyncio.run(asyncio.sleep(0))
input('spawned\\n')
child.communicate()
for thing in held:
    thing.close()
input('closed\\n')
";
    let python = scratch.command(workload::PYTHON).args(["-c", script]);
    agrees_at(&scratch, &python, &["opened", "spawned", "closed"]);
}

#[test]
#[ignore = "needs redis"]
fn the_kernel_agrees_on_redis_under_load() {
    let scratch = Scratch::new();
    let (server, client) = start_redis(&scratch, &scratch.traced(&redis(&scratch)));
    let load = scratch.command("redis-benchmark").args(["-s", "redis.sock", "-t", "set", "-q"]);
    load.clone().args(["-n", "2000", "-k", "0"]).succeed();
    client.clone().args(["config", "set", "appendonly", "yes"]).succeed();
    let _steady = load.args(["-c", "20", "-n", "100000000"]).spawn();

    // Its descriptors stand still once all the clients are in and the rewrite has ended.
    wait_for("a steady load", || {
        let info = client.clone().arg("info").succeed().stdout;
        (info.contains("connected_clients:21") && info.contains("aof_rewrite_in_progress:0"))
            .then_some(())
    });
    let stat = wait_for("the counts to meet", || {
        let stat = scratch.stat_pid(server.pid());
        let live = stat.only().metric("file.fd.live.count");
        (live > 20 && live == procfs::descriptors(server.pid())).then_some(stat)
    });
    assert!(stat.complete().only().metric("file.fd.free.count") >= 2000);
}
