//! `rtrace mmaps` leaves a command's signals, job control, status and survivors alone.

use std::fs;
use std::os::unix::process::ExitStatusExt;

use qa::{Running, Scratch, procfs, wait_for};
use rustix::process::{Pid, Signal, kill_process_group};

const BOTH_WAYS: [&[&str]; 2] = [&["mmaps", "--summary"], &["mmaps", "--summary", "--no-seccomp"]];

fn signal_job(job: &Running, signal: Signal) {
    kill_process_group(Pid::from_raw(job.pid() as i32).unwrap(), signal).unwrap();
}

#[test]
fn streams_status_and_signals_pass_through() {
    let scratch = Scratch::new();
    let waiter = scratch.program("hazards/sigwait.c", &[]);
    scratch.write("text", "not a program");
    for way in BOTH_WAYS {
        let run = |cmd: qa::Cmd| cmd.under(scratch.rtrace(way)).output();
        let script = scratch.shell("trap 'echo trap' TRAP; cat; kill -TRAP $$; exit 42");
        let output = run(script.input(scratch.path("text")));
        assert_eq!((output.status.code(), &*output.stdout), (Some(42), "not a programtrap\n"));
        assert_eq!(
            run(scratch.shell("kill -USR1 $$")).status.signal(),
            Some(Signal::USR1.as_raw())
        );
        for (name, code) in [("./absent", 127), ("./text", 126)] {
            assert_eq!(run(scratch.command(name)).says(name).status.code(), Some(code));
        }
        let mut running = waiter.under(scratch.rtrace(way)).spawn();
        running.expect_line("waiting");
        running.signal(Signal::TERM);
        running.expect_line("got 15");
        assert!(running.finish().status.success());
    }
}

#[test]
fn a_program_finds_itself_as_it_does_untraced() {
    let scratch = Scratch::unprivileged();
    let program = scratch.program("surroundings.c", &[]);
    let shell = scratch.shell("trap '' PIPE INT CHLD; exec 7</dev/null <&-; exec \"$@\"").arg("-");
    let bare = program.under(shell.clone()).output().stdout;
    let [filtered, stepped] = BOTH_WAYS
        .map(|way| program.under(scratch.rtrace(way)).under(shell.clone()).output().stdout);
    assert!(bare.contains("in a child"), "{bare}");
    assert_eq!(stepped, bare);
    assert_eq!(filtered, bare.replace("NoNewPrivs:\t0", "NoNewPrivs:\t1"));
}

#[test]
fn a_stopped_job_stays_stopped_until_it_is_continued() {
    let scratch = Scratch::new();
    for way in BOTH_WAYS {
        let script = scratch.shell("echo $$; read -r; : > ran; /bin/echo on");
        let mut job = script.under(scratch.rtrace(way)).spawn();
        let pid = job.read_line().parse().unwrap();
        procfs::wait_for_state(pid, 'S');
        signal_job(&job, Signal::TSTP);
        procfs::wait_for_state(job.pid(), 'T');
        procfs::wait_for_state(pid, 't');
        job.send_line("");
        // Time for a command that was wrongly let go to show it.
        std::thread::sleep(std::time::Duration::from_millis(200));
        assert!(!scratch.path("ran").exists());
        signal_job(&job, Signal::CONT);
        job.expect_line("on");
        assert!(job.finish().status.success());
        fs::remove_file(scratch.path("ran")).unwrap();
    }
}

#[test]
fn a_daemon_can_map_after_rtrace_has_ended() {
    for way in [&["mmaps"][..], &["mmaps", "--no-seccomp"]] {
        let scratch = Scratch::unprivileged();
        let report =
            scratch.report(way, Some(&scratch.program("mmaps/family.c", &[]).arg("daemon")));
        let daemon = report.incomplete().warns("outlives the command").processes()[1].pid();
        let tracer = procfs::number(daemon, "TracerPid") as u32;
        scratch.write("go", "");
        wait_for("the daemon's mapping", || scratch.path("done").exists().then_some(()));
        procfs::wait_for_state(tracer, 'Z');
    }
}

#[test]
fn a_command_can_map_after_rtrace_is_killed() {
    let scratch = Scratch::new();
    let script = scratch.shell("echo ready; read -r; /bin/echo mapped");
    let mut job = script.under(scratch.rtrace(BOTH_WAYS[0])).ready();
    job.signal(Signal::KILL);
    procfs::wait_for_state(job.pid(), 'Z');
    job.send_line("");
    job.expect_line("mapped");
    job.finish().says("address space of echo");
}

#[test]
#[ignore = "needs strace"]
fn a_denied_ptrace_is_explained_and_nothing_runs() {
    let scratch = Scratch::new();
    let cmd = scratch.rtrace(&["mmaps", "echo", "ran"]);
    for (launcher, reason) in [
        (scratch.program("mmaps/family.c", &[]).arg("deny-ptrace"), "under a seccomp filter"),
        (scratch.command("strace").args(["-f", "-o", "/dev/null"]), "traces it already"),
    ] {
        let output = cmd.under(launcher).output();
        output.says("ptrace is denied").says(reason);
        assert_eq!((output.status.code(), &*output.stdout), (Some(1), ""));
    }
    let no_filter = scratch.command("./family").arg("deny-seccomp");
    assert_eq!(cmd.under(no_filter).succeed().says("library reservation").stdout, "ran\n");
}

#[test]
fn a_setuid_program_is_said_to_lack_its_rights() {
    let scratch = Scratch::unprivileged();
    let report = scratch.report(&["mmaps"], Some(&scratch.command("/bin/mount").arg("--version")));
    report.incomplete().warns("ran without those rights");
}
