//! When something is wrong the program runs on, and `rtrace` says what it cannot count.

use std::fs::{self, Permissions};
use std::os::unix::fs::{PermissionsExt, chown, symlink};

use qa::namespaces::unshared;
use qa::{Cmd, NOBODY, Report, Scratch, require, require_namespaces};

/// Asserts that under `launcher` a program runs on, and that `run` and `stat` both give `cause`.
#[track_caller]
fn runs_uncounted(scratch: &Scratch, launcher: &Cmd, program: &Cmd, cause: &str) {
    let run = scratch.traced(program).under(launcher.clone()).succeed();
    assert_eq!(run.says("rtrace: ").says(cause).stdout, "leaked\n");

    let stat = program.under(scratch.rtrace(&["stat", "--json", "stat.json", "--"]));
    let stat = Report::read(&scratch.path("stat.json"), stat.under(launcher.clone()).output());
    assert_eq!(stat.incomplete().warns(cause).output.stdout, "leaked\n");
    assert!(stat.processes().is_empty(), "{stat}");
}

/// As [`runs_uncounted`], and the agent alone keeps silent.
#[track_caller]
fn runs_without_a_ledger(scratch: &Scratch, launcher: &Cmd, cause: &str) {
    let program = scratch.program("leak.c", &[]).arg("100000");
    runs_uncounted(scratch, launcher, &program, cause);
    let preload = scratch.command("env").arg(format!("LD_PRELOAD={}", scratch.agent().display()));
    let forking = scratch.program("surroundings.c", &[]);
    let preloaded = forking.under(preload).under(launcher.clone());
    assert_eq!(preloaded.succeed(), forking.under(launcher.clone()).succeed());
}

#[test]
fn a_missing_directory() {
    let scratch = Scratch::new();
    fs::remove_dir(scratch.ledger_dir()).unwrap();
    runs_without_a_ledger(&scratch, &scratch.command("env"), "does not exist");
}

#[test]
fn a_forbidden_directory() {
    let scratch = Scratch::unprivileged();
    fs::set_permissions(scratch.ledger_dir(), Permissions::from_mode(0o555)).unwrap();
    runs_without_a_ledger(&scratch, &scratch.command("env"), "permission denied");
}

#[test]
fn a_read_only_directory() {
    let scratch = Scratch::new();
    require_namespaces!(&scratch);
    let script = "mount -t tmpfs -o ro none \"$RTRACE_DIR\"; exec \"$@\"";
    runs_without_a_ledger(&scratch, &unshared(&scratch, &[], script), "read-only file system");
}

#[test]
fn a_directory_without_shared_mappings_or_locks() {
    let scratch = Scratch::new();
    let odd = scratch.program("hazards/odd_fs.c", &[]);
    for (call, cause) in [("mmap", "a shared mmap: No such device"), ("flock", "flock: No locks")] {
        let directory = scratch.ledger_dir().display();
        let cause = format!("{directory} is on a file system that refuses {cause}");
        runs_without_a_ledger(&scratch, &odd.clone().arg(call), &cause);
    }
}

/// Mounts a small `RTRACE_DIR` that has `free` pages left.
fn nearly_full(scratch: &Scratch, free: u32) -> Cmd {
    let script = format!(
        "mount -t tmpfs -o nr_blocks={} none \"$RTRACE_DIR\"; echo > \"$RTRACE_DIR/filler\"
         exec \"$@\"",
        free + 1
    );
    unshared(scratch, &[], &script)
}

#[test]
fn a_full_directory() {
    let scratch = Scratch::new();
    require_namespaces!(&scratch);
    runs_without_a_ledger(&scratch, &nearly_full(&scratch, 0), "is full");
}

#[test]
fn a_directory_that_fills_up_as_threads_start() {
    let scratch = Scratch::new();
    require_namespaces!(&scratch);
    let program = scratch.traced(&scratch.program("threads.c", &[]));
    for free in [1, 2, 3, 4, 6, 8, 16] {
        let output = program.under(nearly_full(&scratch, free)).succeed();
        assert!(output.stdout.ends_with("end\n"), "{output}");
    }
}

#[test]
fn a_directory_that_is_full_at_a_fork_and_not_at_the_next() {
    let scratch = Scratch::new();
    require_namespaces!(&scratch);
    let program = scratch.program("hazards/double_fork.c", &[]);
    for pages in ["1", "2", "4", "80"] {
        scratch.traced(&program.clone().arg(pages)).under(nearly_full(&scratch, 200)).succeed();
    }
}

#[test]
fn a_handler_that_jumps_out_of_a_wrapper() {
    let scratch = Scratch::new();
    let stat = scratch.stat(&scratch.program("hazards/timeouts.c", &[]));
    let [live, inherited] =
        ["live", "inherited"].map(|it| stat.only().metric(&format!("file.fd.{it}.count")));
    // A jump from the few instructions between a count and its note is still off by one.
    assert!((1..40).contains(&(live - inherited)), "{stat}");
}

#[test]
fn a_file_size_limit_of_zero() {
    let scratch = Scratch::new();
    let limited = scratch.shell("ulimit -f 0; \"$0\"; exit");
    let program = scratch.program("surroundings.c", &[]);
    assert!(scratch.same_when_traced(&program.under(limited.clone())).status.success());
    scratch.stat(&program.under(limited)).incomplete();

    let launched = scratch.traced(&program).under(scratch.shell("ulimit -f 0; \"$@\"").arg("-"));
    launched.succeed().says("ulimit -f");
}

#[test]
fn a_umask_that_denies_everything() {
    let scratch = Scratch::unprivileged();
    let program = scratch.program("leak.c", &[]).arg("6");
    let stat = scratch.stat(&program.under(scratch.shell("umask 777; exec \"$0\" \"$@\"")));
    stat.complete().named("leak")[0].has("memory", &[("live.count", 6)]);
}

#[test]
fn a_static_program() {
    let scratch = Scratch::new();
    for flag in ["-static", "-static-pie"] {
        let program = scratch.program("leak.c", &[flag]).arg("5");
        runs_uncounted(&scratch, &scratch.command("env"), &program, "static");
    }
}

#[test]
fn a_setuid_program() {
    require!(qa::is_root(), "giving a file away takes root");
    let scratch = Scratch::new();
    let program = scratch.program("leak.c", &[]).arg("5");
    chown(program.program(), Some(NOBODY), None).unwrap();
    fs::set_permissions(program.program(), Permissions::from_mode(0o4755)).unwrap();
    runs_uncounted(&scratch, &scratch.command("env"), &program, "setuid");
}

#[test]
fn a_child_that_runs_without_the_agent() {
    let scratch = Scratch::new();
    scratch.compile("leak.c", "static", &["-static"]);
    scratch.compile("leak.c", "dynamic", &[]);
    for script in ["./static 5; :", "exec ./static 5", "env -i ./dynamic 5"] {
        let stat = scratch.stat(&scratch.shell(script));
        assert_eq!(stat.incomplete().output.stdout, "leaked\n");
    }
}

#[test]
fn a_setting_that_the_agent_does_not_know() {
    let scratch = Scratch::new();
    let program = scratch.program("leak.c", &[]).args(["5", "wait"]);
    let preloaded = program.env("LD_PRELOAD", scratch.agent()).env("RTRACE_LEVEL", "loud");
    let mut running = preloaded.spawn();
    running.expect_line("leaked");
    let stat = scratch.stat_pid(running.pid());
    assert_eq!(
        stat.incomplete().only().has("memory", &[("live.count", 5)]).gaps(),
        ["bad-setting"]
    );
}

#[test]
fn strangers_among_the_ledgers() {
    let scratch = Scratch::new();
    let name =
        |digit: &str| scratch.ledger_dir().join(format!("rtrace-{}.ledger", digit.repeat(16)));
    let precious = scratch.write("precious", "kept");
    let bystander = scratch.ledger_dir().join("bystander");
    fs::write(&bystander, "kept").unwrap();
    fs::write(name("1"), [0xff; 9000]).unwrap();
    fs::write(name("2"), "").unwrap();
    symlink(&precious, name("3")).unwrap();
    fs::create_dir(name("4")).unwrap();
    scratch.command("mkfifo").arg(name("5")).succeed();

    let program = scratch.program("leak.c", &[]).arg("5");
    scratch.stat(&program).only().has("memory", &[("live.count", 5)]);
    scratch.same_when_traced(&program);
    for file in [precious, bystander] {
        assert_eq!(fs::read_to_string(file).unwrap(), "kept");
    }
}
