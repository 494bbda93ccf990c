//! `rtrace run` and `rtrace stat` as commands: streams, status, signals and mistakes.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::ExitStatusExt;

use qa::{Cmd, Scratch};
use rustix::process::Signal;

/// `cmd` under each command that runs a program.
fn launched(scratch: &Scratch, cmd: &Cmd) -> [Cmd; 2] {
    ["run", "stat"].map(|verb| cmd.under(scratch.rtrace(&[verb, "--"])))
}

#[test]
fn streams_and_status_pass_through() {
    let scratch = Scratch::new();
    let script = scratch.shell("cat; echo aside >&2; exit 42").input(scratch.write("in", "text"));
    for cmd in launched(&scratch, &script) {
        let output = cmd.output();
        assert_eq!((output.status.code(), &*output.says("aside\n").stdout), (Some(42), "text"));
    }
}

#[test]
fn a_command_that_cannot_start_gives_the_shells_status() {
    let scratch = Scratch::new();
    scratch.write("text", "not a program");
    scratch.shell("echo '#!/absent' > script; chmod +x script").succeed();
    for (name, status, cause) in [
        ("./absent", 127, "command not found"),
        ("absent-from-path", 127, "command not found"),
        ("./script", 127, "its interpreter"),
        ("./text", 126, "Permission denied"),
    ] {
        for cmd in launched(&scratch, &scratch.command(name)) {
            assert_eq!(cmd.output().says(name).says(cause).status.code(), Some(status), "{cmd}");
        }
    }
}

#[test]
fn a_signal_to_the_launcher_reaches_the_program() {
    let scratch = Scratch::new();
    for cmd in launched(&scratch, &scratch.program("hazards/sigwait.c", &[])) {
        let mut running = cmd.spawn();
        running.expect_line("waiting");
        running.signal(Signal::TERM);
        running.expect_line("got 15");
        assert!(running.finish().status.success());
    }
}

#[test]
fn a_program_finds_itself_as_it_does_untraced() {
    let scratch = Scratch::new();
    let program = scratch.program("surroundings.c", &[]);
    for set_up in [":", "trap '' PIPE INT CHLD; umask 027; exec 7</dev/null", "exec <&-"] {
        let shell = scratch.shell(&format!("{set_up}; exec \"$@\"")).arg("-");
        let bare = program.under(shell.clone()).output();
        assert!(bare.stdout.contains("in a child"), "{bare}");
        for cmd in launched(&scratch, &program) {
            let traced = cmd.under(shell.clone()).output();
            assert_eq!(
                (traced.status, &traced.stdout),
                (bare.status, &bare.stdout),
                "{set_up}: {cmd}"
            );
        }
    }
}

#[test]
fn glibc_still_diagnoses_a_bad_free() {
    let scratch = Scratch::new();
    let program = scratch.program("misuse.c", &[]);
    for fault in ["double", "invalid"] {
        let output = scratch.same_when_traced(&program.clone().arg(fault));
        assert_eq!(output.says("free()").status.signal(), Some(Signal::ABORT.as_raw()));
    }
}

#[test]
fn a_ledger_is_private_and_the_next_process_removes_it() {
    let scratch = Scratch::new();
    let program = scratch.program("leak.c", &[]).args(["3", "wait"]);
    let mut running = scratch.traced(&program).spawn();
    running.expect_line("leaked");
    let [ledger] = &scratch.ledgers()[..] else { panic!("{:?}", scratch.ledgers()) };
    assert_eq!(ledger.metadata().unwrap().mode() & 0o7777, 0o600);
    let stat = scratch.stat_pid(running.pid());
    assert_eq!((stat.only().pid(), stat.only().name()), (running.pid(), "leak"));
    running.finish();
    scratch.traced(&scratch.command("true")).succeed();
    assert!(!ledger.exists());
}

#[test]
fn ledgers_of_short_processes_do_not_pile_up() {
    let scratch = Scratch::new();
    let script = scratch.shell("for n in {1..300}; do /bin/true; (kill -9 $BASHPID); done");
    scratch.traced(&script).output();
    assert!(scratch.ledgers().len() <= 3, "{:?}", scratch.ledgers());
    assert!(scratch.ledger_dir().read_dir().unwrap().count() > 3, "no killed process was kept");
    assert!(scratch.stat(&script).processes().len() > 600);
    assert!(scratch.ledgers().len() <= 3, "{:?}", scratch.ledgers());
}

#[test]
fn a_half_made_ledger_of_a_killed_process_goes_while_a_reader_watches() {
    let scratch = Scratch::new();
    let [old, young] =
        ["1", "2"].map(|id| scratch.ledger_dir().join(format!("rtrace-{id:0>16}.making")));
    let script =
        r#"touch -d '-1 hour' "$0"; touch -d '+1 hour' "$1"; for n in {1..300}; do (:); done"#;
    scratch.stat(&scratch.shell(script).args([&old, &young])).complete();
    assert!(!old.exists() && young.exists());
}

#[test]
fn two_commands_in_one_directory_each_see_their_own() {
    let scratch = Scratch::new();
    let program = scratch.program("leak.c", &[]);
    let first = scratch.rtrace(&["stat", "--json", "first.json", "--"]);
    let mut first = program.clone().args(["11", "wait"]).under(first).spawn();
    first.expect_line("leaked");
    scratch.stat(&program.arg("22")).complete().only().has("memory", &[("live.count", 22)]);
    let first = qa::Report::read(&scratch.path("first.json"), first.finish());
    first.complete().only().has("memory", &[("live.count", 11)]);
}

#[test]
fn stat_prints_a_table_or_json() {
    let scratch = Scratch::new();
    let program = scratch.program("leak.c", &[]).arg("789");
    let table = program.under(scratch.rtrace(&["stat", "--"])).succeed();
    assert_eq!(table.says("leak").says("memory").says("789").stdout, "leaked\n");

    let output = program.under(scratch.rtrace(&["stat", "--json", "-", "--"])).succeed();
    let json = output.stdout.strip_prefix("leaked\n").unwrap();
    let json: serde_json::Value = serde_json::from_str(json).unwrap();
    assert_eq!(json["processes"][0]["metrics"]["memory.live.count"], 789);
}

#[test]
fn mistakes_are_named_and_nothing_runs() {
    let scratch = Scratch::new();
    for (args, hint) in [
        (&["run", "-e", "memroy"][..], "shmsysv"),
        (&["run", "--level", "loud"], "count"),
        (&["stat", "--json", "absent/out.json"], "absent/out.json"),
    ] {
        let output = scratch.rtrace(args).args(["--", "echo", "ran"]).output();
        assert!(!output.says(hint).status.success() && output.stdout.is_empty(), "{output}");
    }
    let absent = scratch.rtrace(&["stat", "-p", "99999999"]).output();
    assert!(!absent.says("no process 99999999").status.success());
}

#[test]
fn keep_puts_the_agent_back_into_a_cleared_environment() {
    let scratch = Scratch::new();
    let program = scratch.program("leak.c", &[]).arg("9");
    let cleared = program.under(scratch.command("env").args(["-i", "LD_PRELOAD=libm.so.6"]));
    assert_eq!(scratch.stat(&cleared).incomplete().only().gaps(), ["untraced-exec"]);

    let kept = scratch.stat(&cleared.under(scratch.rtrace(&["run", "--keep", "--"])));
    kept.complete().named("leak")[0].has("memory", &[("live.count", 9)]);
    let env = scratch.rtrace(&["run", "--keep", "env", "-i", "A=b", "LD_PRELOAD=libm.so.6", "env"]);
    let shown = env.succeed().stdout;
    let others: Vec<&str> = shown.lines().filter(|line| !line.starts_with("RTRACE_")).collect();
    assert_eq!(others, [&format!("LD_PRELOAD={}:libm.so.6", scratch.agent().display()), "A=b"]);
}
