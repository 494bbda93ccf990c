//! Ways in which preloaded tools have broken programs or miscounted them. Each program in
//! `qa/programs/hazards` provokes one.

use std::ffi::OsString;
use std::fs;

use qa::namespaces::unshared;
use qa::{Cmd, Scratch, require};
use rustix::process::Signal;

use crate::allocators::{Allocator, JEMALLOC, TCMALLOC};

fn hazard(scratch: &Scratch, name: &str) -> Cmd {
    scratch.program(&format!("hazards/{name}.c"), &[])
}

#[test]
fn blocks_from_before_start_up_can_be_resized_and_freed() {
    let scratch = Scratch::new();
    let source = "hazards/bootstrap.c";
    let early = scratch.compile(source, "early.so", &["-DEARLY"]);
    let early = early.to_str().unwrap();
    let wrapper = scratch.compile(source, "wrapper.so", &["-DWRAPPER", early]);
    let stat = scratch.stat(&scratch.program(source, &[early]).env("LD_PRELOAD", wrapper));
    let process = stat.complete().only().has("memory", &[("live.count", 0), ("live.bytes", 0)]);
    assert!(process.metric("memory.alloc.count") >= 3, "{stat}");
}

#[test]
fn calloc_can_be_the_first_call_of_a_process_and_a_thread() {
    let scratch = Scratch::new();
    let stat = scratch.stat(&hazard(&scratch, "calloc_first"));
    // The third block is glibc's table of the thread's TLS.
    stat.complete().only().has("memory", &[("alloc.count", 3)]);
}

#[test]
fn libraries_with_thread_locals_come_and_go() {
    let scratch = Scratch::new();
    let plugin = scratch.compile("hazards/dynamic_tls.c", "plugin.so", &["-DPLUGIN"]);
    let copies = (0..40).map(|n| scratch.write(&format!("{n}.so"), fs::read(&plugin).unwrap()));
    let stat = scratch.stat(&hazard(&scratch, "dynamic_tls").args(copies));
    assert!(stat.complete().only().metric("memory.alloc.count") > 200);
}

#[test]
fn hooks_use_at_most_2_kib_of_stack() {
    let scratch = Scratch::new();
    let program = scratch.program("hazards/small_stack.c", &["-Wl,-z,now"]);
    let depth = |cmd: &Cmd| cmd.succeed().stdout.trim().parse::<i64>().unwrap();
    let added = ["thread", "handler", "fork", "_Fork"].map(|place| {
        let cmd = program.clone().arg(place);
        let recorded = cmd.under(scratch.rtrace(&["record", "-A", "--"]));
        (place, [scratch.traced(&cmd), recorded].map(|traced| depth(&traced) - depth(&cmd)))
    });
    println!("bytes of stack added when sampling and tracing: {added:?}");
    assert!(added.iter().flat_map(|(_, bytes)| bytes).all(|&bytes| bytes <= 2048));
}

#[test]
fn every_child_of_a_threaded_parent_finishes_with_its_own_counts() {
    let scratch = Scratch::new();
    let stat = scratch.stat(&hazard(&scratch, "fork_storm"));
    let processes = stat.complete().processes();
    assert_eq!(processes.len(), 1001);
    for child in &processes[1..] {
        // 50 leaks and 3 TLS tables, and each of the 3 threads may be holding a block.
        let inherited = child.metric("memory.inherited.count");
        assert!((53..=56).contains(&inherited), "{}", child.0);
        child
            .has("memory", &[("alloc.count", 3), ("free.count", 1), ("live.count", inherited + 2)]);
    }
}

#[test]
fn shell_scripts_are_unchanged() {
    let scratch = Scratch::new();
    // ldd rightly lists every preload, and in order of loading. Its addresses are random.
    let ldd = "set -o pipefail; ldd /bin/ls | grep -v librtrace | sed 's/(0x.*//' | sort";
    assert!(scratch.same_when_traced(&scratch.shell(ldd)).stdout.contains("libc.so.6"));
    let script = "(echo a; (echo b >&2; exit 4); echo $?) | tr a-z A-Z; yes | head -1; exit 5";
    for shell in ["sh", "bash"] {
        let output = scratch.same_when_traced(&scratch.command(shell).args(["-c", script]));
        assert_eq!((output.status.code(), &*output.stdout), (Some(5), "A\n4\ny\n"));
    }
}

#[test]
fn vfork_leaves_the_parent_unharmed() {
    let scratch = Scratch::new();
    let stat = scratch.stat(&hazard(&scratch, "vfork_loop"));
    let [parent] = stat.complete().named("vfork_loop")[..] else { panic!("{stat}") };
    parent.has("memory", &[("live.count", 40), ("free.count", 0)]);
    assert_eq!(stat.named("true").len(), 20);
}

#[test]
fn dlopen_searches_its_callers_runpath() {
    let scratch = Scratch::new();
    fs::create_dir_all(scratch.path("lib/private")).unwrap();
    let runpath = "-Wl,--enable-new-dtags,-rpath,$ORIGIN/private";
    let plugin = scratch.compile("hazards/runpath.c", "lib/plugin.so", &[runpath]);
    fs::copy(&plugin, scratch.path("lib/private/libsibling.so")).unwrap();
    let host = scratch.program("host.c", &[]).arg(plugin);
    assert_eq!(scratch.stat(&host).complete().output.stdout, "found\n");
}

#[test]
fn deep_binding_is_kept_and_reported() {
    let scratch = Scratch::new();
    scratch.compile("hazards/deep_bind.c", "private.so", &["-DPRIVATE"]);
    scratch.compile("hazards/deep_bind.c", "sharing.so", &["-DSHARING"]);
    let stat = scratch.stat(&hazard(&scratch, "deep_bind"));
    assert!(stat.incomplete().only().gaps().contains(&"deep-bind"), "{stat}");
    // The host frees 200 of the plug-in's blocks, and the plug-in only 100 of the host's.
    assert!(stat.only().gaps().contains(&"negative"), "{stat}");
    stat.only().has("memory", &[("live.count", 0)]);
    stat.output.says("RTLD_DEEPBIND");
}

#[test]
fn realloc_to_zero_frees_and_a_failed_one_does_not() {
    let scratch = Scratch::new();
    let program = hazard(&scratch, "resize");
    let stat = scratch.stat(&program.clone().arg("zero"));
    stat.complete()
        .only()
        .has("memory", &[("free.count", 1), ("live.bytes", 0), ("fail.count", 0)]);
    let stat = scratch.stat(&program.arg("impossible"));
    stat.complete()
        .only()
        .has("memory", &[("free.count", 0), ("live.bytes", 40), ("fail.count", 1)]);
}

#[test]
fn realloc_of_null_allocates() {
    let scratch = Scratch::new();
    let stat = scratch.stat(&hazard(&scratch, "resize").arg("null"));
    stat.complete()
        .only()
        .has("memory", &[("live.count", 1), ("live.bytes", 40), ("free.count", 0)]);
}

#[test]
fn aligned_allocation_matches_libc() {
    let scratch = Scratch::new();
    let program = hazard(&scratch, "aligned");
    let output = scratch.same_when_traced(&program);
    let (good, bad) = output.stdout.lines().last().unwrap().split_once(' ').unwrap();
    let figures = [("alloc.count", good.parse().unwrap()), ("fail.count", bad.parse().unwrap())];
    scratch.stat(&program).complete().only().has("memory", &figures);
}

/// Debian's mimalloc is built as C, and aborts where the others throw.
#[test]
#[ignore = "needs other allocators"]
fn bad_alloc_reaches_the_caller() {
    for allocator in [Allocator::Glibc, Allocator::Linked(JEMALLOC), Allocator::Linked(TCMALLOC)] {
        let scratch = Scratch::new();
        let program = allocator.program(&scratch, "hazards/bad_alloc.cpp", &[]);
        allocator.follow(&scratch, &scratch.traced(&program));
    }
}

#[test]
fn usable_sizes_are_the_untraced_ones() {
    let scratch = Scratch::new();
    assert!(scratch.same_when_traced(&hazard(&scratch, "usable_size")).status.success());
}

fn reports_a_built_in_allocator(beside: Allocator) {
    let scratch = Scratch::new();
    let program = beside.program(&scratch, "hazards/own_malloc.c", &[]);
    let stat = scratch.stat(&program);
    assert_eq!(stat.incomplete().only().gaps(), ["own-allocator"]);
    assert_eq!(stat.only().get("memory.alloc.count"), None);
    assert_eq!(stat.output.says("own allocator").stdout, "mine\n");
    assert_eq!(scratch.traced(&program).succeed().says("malloc").stdout, "mine\n");
}

#[test]
fn a_built_in_allocator_is_reported() {
    reports_a_built_in_allocator(Allocator::Glibc);
}

#[test]
#[ignore = "needs other allocators"]
fn a_built_in_allocator_is_reported_beside_a_preloaded_one() {
    reports_a_built_in_allocator(Allocator::Preloaded(JEMALLOC));
}

#[test]
#[ignore = "needs other allocators"]
fn a_second_allocator_serves_the_program_before_or_after_the_agent() {
    for flags in [&["-fpie", "-pie"], &["-fno-pie", "-no-pie"]] {
        Allocator::Glibc.check("entries.c", flags);
        Allocator::Preloaded(JEMALLOC).check("entries.c", flags);

        let scratch = Scratch::new();
        let program = Allocator::Preloaded(JEMALLOC).program(&scratch, "entries.c", flags);
        let mut agent_last = OsString::from(format!("{JEMALLOC}:"));
        agent_last.push(scratch.agent());
        let behind = program.clone().env("LD_PRELOAD", agent_last);
        assert_eq!(behind.succeed(), program.succeed());
        let mut running = behind.spawn();
        running.expect_line("begin:");
        assert_eq!(scratch.stat_pid(running.pid()).incomplete().only().gaps(), ["own-allocator"]);
    }
}

#[test]
fn counting_goes_on_under_a_fatal_seccomp_filter() {
    let scratch = Scratch::new();
    let program = hazard(&scratch, "seccomp");
    for (way, gaps) in [("prctl", &["sandboxed"][..]), ("syscall", &["sandboxed"]), ("raw", &[])] {
        let cmd = program.clone().arg(way);
        // A new site takes a system call, which only a filter that the agent sees can stop.
        let level = if way == "raw" { "count" } else { "sample" };
        let run = cmd.under(scratch.rtrace(&["run", "--level", level, "--"]));
        assert_eq!(run.succeed().stdout, "survived\n");
        let stat = scratch.report(&["stat", "--level", level], Some(&cmd));
        stat.only().has("memory", &[("alloc.count", 200_000), ("live.count", 100_000)]);
        assert_eq!(stat.only().gaps(), gaps, "{way}");
    }
}

#[test]
fn a_daemon_that_drops_root_is_followed() {
    require!(qa::is_root(), "changing user takes root");
    let scratch = Scratch::with_install("stage");
    let child = scratch.compile("leak.c", "leak", &[]);
    let stat = scratch.stat(&hazard(&scratch, "daemon").arg("/").arg(child).arg("8"));
    let processes = stat.complete().processes();
    let live: Vec<_> = processes.iter().map(|image| image.metric("memory.live.count")).collect();
    assert_eq!(live, [3, 7, 8]);
}

#[test]
fn a_child_in_an_empty_root_runs_and_is_reported() {
    require!(qa::is_root(), "changing user takes root");
    let scratch = Scratch::new();
    scratch.compile("leak.c", "leak", &["-static"]);
    let stat = scratch.stat(&hazard(&scratch, "daemon").args([".", "/leak", "8"]));
    assert_eq!(stat.incomplete().output.stdout, "leaked\n");
    assert!(stat.only().gaps().contains(&"uncounted-child"), "{stat}");
    stat.only().has("memory", &[("live.count", 3)]);
}

#[test]
fn the_ledger_of_a_killed_process_with_the_same_pid_is_cleaned_up() {
    let scratch = Scratch::new();
    qa::require_namespaces!(&scratch);
    let program = scratch.program("leak.c", &[]).arg("5");
    // Each runs as the second process of a new pid namespace, as in a restarted container.
    let contained = |then: &str| {
        let init = unshared(&scratch, &["--pid", "--fork", "--mount-proc"], "\"$@\"; exit");
        scratch.traced(&program.clone().arg(then)).under(init)
    };
    assert_eq!(contained("kill").output().status.code(), Some(137));
    let [stale] = &scratch.ledgers()[..] else { panic!("{:?}", scratch.ledgers()) };

    let mut second = contained("wait").spawn();
    second.expect_line("leaked");
    assert!(!stale.exists());
    assert_eq!(scratch.ledgers().len(), 1);
    assert!(second.finish().status.success());
}

#[test]
fn the_agent_has_no_thread_to_take_a_signal() {
    let scratch = Scratch::new();
    let mut program = scratch.traced(&hazard(&scratch, "sigwait")).spawn();
    program.expect_line("waiting");
    scratch.stat_pid(program.pid()).complete().only().has("memory", &[("live.count", 1)]);
    assert_eq!(fs::read_dir(format!("/proc/{}/task", program.pid())).unwrap().count(), 1);
    program.signal(Signal::TERM);
    program.expect_line("got 15");
    assert!(program.finish().status.success());
}

#[test]
fn frees_in_exit_handlers_and_destructors_count() {
    let scratch = Scratch::new();
    let library = scratch.compile("hazards/exit_order.c", "library.so", &["-DLIBRARY"]);
    let link = ["-Wl,--no-as-needed", library.to_str().unwrap()];
    let program = scratch.program("hazards/exit_order.c", &link);
    let output = scratch.same_when_traced(&program);
    assert_eq!(output.stdout, "the program frees its block\nthe library frees its block\n");
    let stat = scratch.stat(&program);
    let process = stat.complete().only().has("memory", &[("live.count", 0)]);
    assert!(process.metric("memory.free.count") >= 4);

    // libc is not made to free its own blocks, and they are no leaks.
    let check = scratch.report(&["check"], Some(&program.arg("stdio")));
    assert!(
        check.output.status.success() && check.output.stdout.ends_with("flushed last\n"),
        "{check}"
    );
    check.only().has("memory", &[("live.count", 1), ("lost.count", 0)]);
}

#[test]
fn an_install_under_a_space_or_a_colon_traces() {
    for name in ["with space", "with:colon"] {
        let scratch = Scratch::with_install(name);
        let stat = scratch.stat(&scratch.program("leak.c", &[]).arg("9"));
        stat.complete().only().has("memory", &[("live.count", 9)]);
    }
}

#[test]
fn two_threads_lose_no_count() {
    let scratch = Scratch::new();
    let program = hazard(&scratch, "two_leakers");
    let live = |count: &str| {
        scratch.stat(&program.clone().arg(count)).complete().only().metric("memory.live.count")
    };
    assert_eq!(live("100000") - live("0"), 200_000);
}

#[test]
fn a_raw_fork_leaves_the_parents_counts_alone() {
    let scratch = Scratch::new();
    let program = hazard(&scratch, "raw_fork");
    for way in ["_Fork", "clone"] {
        let stat = scratch.stat(&program.clone().arg(way));
        let [parent, child] = stat.complete().processes()[..] else { panic!("{way}: {stat}") };
        parent.has("memory", &[("alloc.count", 5)]);
        child.has("memory", &[("inherited.count", 3), ("alloc.count", 100)]);
    }
}

#[test]
fn a_sanitized_program_that_a_script_starts_runs_and_is_reported() {
    let scratch = Scratch::new();
    for flag in ["-fsanitize=address", "-fsanitize=thread", "-fsanitize=leak"] {
        let program = scratch.program("leak.c", &[flag]).arg("0");
        // ThreadSanitizer fails at random where the kernel spreads addresses widely.
        let script = scratch.shell("setarch -R \"$@\" && echo survived").arg("-");
        let stat = scratch.stat(&program.under(script));
        assert!(stat.output.stdout.contains("survived"), "{flag}: {}", stat.output);
        assert_eq!(stat.incomplete().named("leak")[0].gaps(), ["own-allocator"]);
    }
}

#[test]
fn each_caller_gets_the_version_of_a_function_that_it_was_linked_against() {
    let scratch = Scratch::new();
    scratch.shell("echo 'exit 0' >script && chmod +x script").succeed();
    let [old, new] = [("old", &["-DOLD"][..]), ("new", &[])].map(|(name, flags)| {
        let program = scratch.command(scratch.compile("hazards/versions.c", name, flags));
        scratch.stat(&program).named(name)[0].has("file.fp", &[("alloc.count", 1)]);
        scratch.same_when_traced(&program).stdout
    });
    assert_eq!([old, new], ["end 8, spawn 0\n", "end 3, spawn 8\n"]);
}

#[test]
fn the_launcher_explains_address_sanitizer() {
    let scratch = Scratch::new();
    let program = scratch.program("leak.c", &["-fsanitize=address"]).arg("0");
    let output = scratch.traced(&program).output();
    let explains = |line: &str| line.starts_with("rtrace: ") && line.contains("AddressSanitizer");
    assert!(output.stderr.lines().any(explains), "{output}");
}

#[test]
fn a_library_that_defines_a_form_of_exec_gets_its_calls() {
    let scratch = Scratch::new();
    let library = scratch.compile("hazards/own_exec.c", "own_exec.so", &["-DLIBRARY"]);
    let program = scratch.program("hazards/own_exec.c", &[library.to_str().unwrap()]);
    let output = scratch.same_when_traced(&program);
    assert!(output.status.success() && output.stdout.lines().count() == 5, "{output}");
}
