//! Programs that take away what the agent relies on: its thread's variables, the clock, its system
//! calls, the return from a wrapper, the kernel's help at a fork, or room under a limit.

use std::collections::BTreeSet;

use qa::{Cmd, Output, Scratch};

const RUN: &[&str] = &["run"];
const COUNT: &[&str] = &["run", "--level", "count"];
const RECORD: &[&str] = &["record", "-q", "--force", "-o", "harmless.rtrace"];

fn under(scratch: &Scratch, words: &[&str], cmd: &Cmd) -> Cmd {
    cmd.under(scratch.rtrace(words).arg("--"))
}

/// Asserts that `cmd` has the same status and standard output under each command as bare.
#[track_caller]
fn unchanged(scratch: &Scratch, commands: &[&[&str]], cmd: &Cmd) -> Output {
    let bare = cmd.output();
    for words in commands {
        let traced = under(scratch, words, cmd).output();
        let is_same = (traced.status, &traced.stdout) == (bare.status, &bare.stdout);
        assert!(is_same, "`{cmd}` differs under {words:?}\nbare: {bare}\ntraced: {traced}");
    }
    bare
}

#[test]
fn a_child_with_a_foreign_control_block_survives_the_wrappers() {
    let scratch = Scratch::new();
    let program = scratch.program("hazards/foreign_tls.c", &["-fno-stack-protector", "-Wl,-z,now"]);
    for block in ["zeroed", "own", "null", "heap"] {
        let cmd = program.clone().arg(block);
        let bare = unchanged(&scratch, &[RUN, RECORD], &cmd);
        assert!(bare.status.success(), "{bare}");
        assert_eq!(under(&scratch, &["check"], &cmd).output().stdout, bare.stdout);
        let stat = scratch.stat(&cmd);
        let parent = stat.named("foreign_tls")[0].has("memory", &[("live.count", 7)]);
        assert_eq!(parent.gaps().contains(&"missed-events"), block == "heap", "{stat}");
    }
}

#[test]
fn recording_goes_on_without_the_time_stamp_counter() {
    let scratch = Scratch::new();
    let program = scratch.program("hazards/no_counter.c", &[]);
    for mode in ["strict", "tsc"] {
        for way in ["prctl", "syscall"] {
            let bare = unchanged(&scratch, &[RUN, RECORD], &program.clone().args([mode, way]));
            assert_eq!(bare.stdout, "survived\n");
            let report = scratch.report(&["report", "harmless.rtrace"], None);
            let frees = if mode == "strict" { 80 } else { 120 };
            report.processes()[0].has("memory", &[("free.count", frees)]);
        }
    }
}

#[test]
fn an_unseen_filter_does_not_kill_at_exit() {
    let scratch = Scratch::new();
    let program = scratch.program("hazards/inline_filter.c", &[]);
    let stat = &["stat", "-n", "0"][..];
    for (way, commands) in [("inline", &[RUN, COUNT][..]), ("libc", &[RUN, COUNT, stat, RECORD])] {
        assert!(unchanged(&scratch, commands, &program.clone().arg(way)).status.success());
    }
}

#[test]
fn the_commands_that_read_ledgers_leave_none() {
    let scratch = Scratch::new();
    let program = scratch.program("leak.c", &[]).arg("0");
    for words in [&["stat"][..], RECORD, &["check"]] {
        under(&scratch, words, &program).succeed();
        assert_eq!(scratch.ledgers().len(), 0, "{words:?}");
    }
}

fn counts_exactly_after_jumps(fineness: &str) {
    let scratch = Scratch::new();
    let program = scratch.program("hazards/jumps.c", &[]).arg(fineness);
    // Every block is sampled, so that the jumps also come from under the table's locks.
    let mut running = under(&scratch, &["run", "--sample-bytes", "1"], &program).spawn();
    let [before, after] = ["jumped", "leaked"].map(|checkpoint| {
        running.expect_line(checkpoint);
        let stat = scratch.stat_pid(running.pid());
        assert!(stat.only().gaps().contains(&"missed-events"), "{stat}");
        running.send_line("");
        ["memory.alloc", "memory.free", "mapping.anon.alloc", "file.fd.alloc"]
            .map(|figure| stat.only().metric(&format!("{figure}.count")))
    });
    assert_eq!([0, 1, 2, 3].map(|index| after[index] - before[index]), [200, 100, 100, 100]);
    assert!(running.finish().status.success());

    under(&scratch, RECORD, &program).succeed();
    let report = scratch.report(&["report", "harmless.rtrace"], None);
    let sites = report.json["sites"].as_array().unwrap().iter();
    let later = sites.filter(|site| site["stack"].to_string().contains("leak_afterwards"));
    let holding = later.filter(|site| site["metrics"]["live.count"] == 100);
    let resources: BTreeSet<_> = holding.filter_map(|site| site["resource"].as_str()).collect();
    assert_eq!(resources, ["file.fd", "mapping.anon", "memory"].into(), "{report}");
}

#[test]
fn a_jump_out_of_a_wrapper_costs_only_that_event() {
    counts_exactly_after_jumps("2");
}

#[test]
#[ignore = "steps through the agent for several seconds"]
fn so_does_a_jump_from_any_part_of_one() {
    counts_exactly_after_jumps("12");
}

#[test]
fn a_sanitized_child_keeps_its_own_options() {
    let scratch = Scratch::unprivileged();
    for (flags, status) in [
        (&["-fsanitize=address"][..], 42),
        (&["-fsanitize=address", "-static-libasan"], 42),
        (&["-fsanitize=leak"], 42),
        (&["-fsanitize=thread"], 0),
    ] {
        // ThreadSanitizer fails at random where the kernel spreads addresses widely.
        let script = scratch.shell("setarch -R \"$@\"; echo $?").arg("-");
        let cmd = scratch.program("hazards/sanitized.c", flags).under(script);
        let bare =
            unchanged(&scratch, &[RUN], &cmd.env("ASAN_OPTIONS", "verify_asan_link_order=1"));
        assert_eq!(bare.stdout, format!("ran\n{status}\n"), "{flags:?}");
    }
}

#[test]
#[ignore = "needs qemu-user"]
fn a_child_under_an_emulator_has_its_own_ledger() {
    let scratch = Scratch::new();
    let program = scratch.program("hazards/forks.c", &[]);
    for way in ["fork", "_Fork", "clone", "syscall"] {
        let stat = scratch.stat(&program.clone().arg(way).under(scratch.command("qemu-x86_64")));
        let [parent, child] = stat.named("forks")[..] else { panic!("{way}: {stat}") };
        parent.has("memory", &[("alloc.count", 3)]);
        child.has("memory", &[("inherited.count", 3), ("alloc.count", 100)]);
    }
}

#[test]
fn mlockall_does_what_it_does_bare_under_the_usual_limit() {
    let scratch = Scratch::unprivileged();
    let limited = scratch.shell("ulimit -l 8192 && exec \"$0\"");
    let cmd = scratch.program("hazards/lock_all.c", &[]).under(limited);
    let bare = unchanged(&scratch, &[RUN, RECORD], &cmd);
    assert!(bare.stdout.contains("both: error 0, resident 1, locked 1, later 1\n"), "{bare}");
    assert!(bare.status.success(), "{bare}");
}

#[test]
fn a_page_of_a_cached_stack_may_become_a_guard() {
    let scratch = Scratch::new();
    assert!(
        unchanged(&scratch, &[RUN, RECORD], &scratch.program("hazards/carved_stacks.c", &[]))
            .status
            .success()
    );
}

#[test]
fn a_later_library_may_define_mmap_by_mmap64() {
    let scratch = Scratch::new();
    let shim = scratch.compile("hazards/mmap_shim.c", "shim.so", &["-DSHIM"]);
    let program = scratch.program("hazards/mmap_shim.c", &[]).env("LD_PRELOAD", shim);
    assert_eq!(unchanged(&scratch, &[RUN], &program).stdout, "2\n");
}

#[test]
fn a_filter_against_prctl_neither_stops_a_scan_nor_kills_a_later_program() {
    let scratch = Scratch::new();
    let program = scratch.program("hazards/no_prctl.c", &[]);
    scratch.report(&["check"], Some(&program)).only().has("memory", &[("lost.count", 3)]);
    let then_low = program.arg(scratch.compile("leak.c", "low", &["-no-pie"])).arg("9");
    scratch.stat(&then_low).complete().named("low")[0].has("memory", &[("live.count", 9)]);
    assert_eq!(under(&scratch, &["check"], &then_low).output().stdout, then_low.succeed().stdout);
}
