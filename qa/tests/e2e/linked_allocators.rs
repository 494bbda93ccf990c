//! Allocators that are linked into a program: counted, or refused with the reason.

use qa::allocators::{Archive, rust_program};
use qa::graphs::Graph;
use qa::puppet::start_puppet;
use qa::{Cmd, Pmcd, Report, Scratch, Terminal, marked_line};

use crate::allocators::Allocator;

const LEAKS: Option<i32> = Some(qa::LEAKS);
const UNCHECKED: Option<i32> = Some(qa::UNCHECKED);

fn check(scratch: &Scratch, cmd: &Cmd) -> Report {
    scratch.report(&["check"], Some(cmd))
}

/// Asserts that the heap has no figure, that the reason is this gap, and that the gate stays shut.
#[track_caller]
fn is_refused(scratch: &Scratch, cmd: &Cmd, gap: &str) {
    let stat = scratch.stat(cmd);
    let process = *stat.incomplete().processes().last().unwrap();
    assert_eq!(
        (process.gaps(), process.get("memory.live.count")),
        (vec!["own-allocator", gap], None)
    );
    assert_eq!(
        check(scratch, cmd).output.says("an allocator is linked in").status.code(),
        UNCHECKED
    );
}

#[track_caller]
fn names_the_leak(scratch: &Scratch, cmd: &Cmd) {
    let report = check(scratch, cmd);
    let [site] = &report.json["sites"].as_array().unwrap()[..] else { panic!("{report}") };
    assert_eq!(site["name"], marked_line("strdup_leak.c", "copy"));
    assert_eq!(
        (site["metrics"]["lost.count"].as_i64(), report.output.status.code()),
        (Some(100), LEAKS)
    );
}

#[test]
#[ignore = "builds Rust programs"]
fn rust_programs_have_exact_counts_and_their_line_unless_they_are_stripped() {
    let scratch = Scratch::new();
    for (name, lto) in
        [("jemalloc", "false"), ("mimalloc", "false"), ("jemalloc", "true"), ("mimalloc", "true")]
    {
        let program = rust_program(&scratch, name, lto);
        let [none, some] =
            ["0000", "1000"].map(|rounds| scratch.stat(&program.clone().arg(rounds)));
        let added = ["memory.alloc.count", "memory.free.count", "memory.live.count"]
            .map(|name| some.complete().only().metric(name) - none.only().metric(name));
        assert_eq!(added, [6000, 4000, 2000], "{name}, LTO {lto}");

        assert!(check(&scratch, &program.clone().arg("0")).output.status.success());
        let (program, line) = (program.arg("1000"), marked_line("linked/src/rounds.rs", "lose"));
        program.under(scratch.rtrace(&["record", "-qfo", "t", "--scan", "--"])).succeed();
        for report in [check(&scratch, &program), scratch.report(&["report", "t"], None)] {
            let site = &report.json["sites"][0];
            assert!(site["name"].as_str().unwrap().contains(&line), "{report}");
            assert_eq!(report.only().metric("memory.lost.requested"), 1000 * 1024);
        }

        scratch.command("strip").arg(program.program()).succeed();
        is_refused(&scratch, &program, "allocator-stripped");
    }
}

#[test]
#[ignore = "needs other allocators"]
fn a_stripped_program_is_counted_with_its_debug_file() {
    let scratch = Scratch::new();
    for archive in Archive::ALL {
        let program = scratch.program("strdup_leak.c", &archive.flags(&scratch));
        names_the_leak(&scratch, &program);
        let split = r#"objcopy --only-keep-debug "$0" debug; objcopy --strip-all --add-gnu-debuglink=debug "$0""#;
        scratch.shell(split).arg(program.program()).succeed();
        names_the_leak(&scratch, &program);
        std::fs::remove_file(scratch.path("debug")).unwrap();
        // Exports serve too, where the linker has kept those of every entry point.
        if check(&scratch, &program).output.status.code() != LEAKS {
            is_refused(&scratch, &program, "allocator-stripped");
        }
    }
}

#[test]
#[ignore = "needs other allocators"]
fn left_on_it_is_patched_only_if_asked_and_every_reader_says_so() {
    let scratch = Scratch::new();
    let flags = Archive::Jemalloc.flags(&scratch);
    let program = scratch.program("puppet.c", &flags);
    let (pmcd, preloaded) =
        (Pmcd::start(&scratch), program.clone().env("LD_PRELOAD", scratch.agent()));

    let unpatched = start_puppet(&preloaded, &["leak 42 64"]);
    let (pid, instance) = (unpatched.pid().to_string(), format!("{:06}", unpatched.pid()));
    assert!(pmcd.text("rtrace.process.gaps", &instance).unwrap().contains("allocator-not-patched"));
    assert_eq!(pmcd.of_process("rtrace.memory.live.count", unpatched.pid()), None);
    for command in
        [&["stat", "-p", &pid][..], &["doctor", &pid], &["leaks", "--duration", "1", "-p", &pid]]
    {
        let output = scratch.rtrace(command).output();
        assert!(output.to_string().contains("--linked-allocator patch"), "{command:?}: {output}");
    }
    scratch.rtrace(&["snapshot", "-p", &pid]).succeed().says("--linked-allocator patch");
    let mut server = scratch.rtrace(&["serve", "--listen", "0"]).spawn();
    let url = format!("{}puppet/debug/pprof/heap", server.read_line());
    let answer = scratch.command("curl").args(["-s", "--noproxy", "*", &url]).succeed().stdout;
    assert!(answer.contains("--linked-allocator patch"), "{answer}");
    let tops =
        format!(r#""$0" top; echo next; read; "$0" top --host 127.0.0.1:{}; cat"#, pmcd.port);
    let terminal =
        Terminal::start(&scratch, &scratch.shell(&tops).arg(scratch.installed("usr/bin/rtrace")));
    terminal.see(1..4, &["not all seen"]);
    terminal.press(&["q"]);
    terminal.see(0..2, &["next"]);
    terminal.press(&["Enter"]);
    terminal.see(1..4, &["not all seen"]);
    scratch.traced(&program).succeed().says("--linked-allocator patch");

    let by_flag = program.under(scratch.rtrace(&["run", "--linked-allocator", "patch", "--"]));
    let by_variable =
        preloaded.under(scratch.shell(r#"exec "$0""#)).env("RTRACE_LINKED_ALLOCATOR", "patch");
    for cmd in [by_flag, by_variable] {
        let mut puppet = start_puppet(&cmd, &[]);
        let live = |pid| pmcd.of_process("rtrace.memory.live.bytes", pid).unwrap();
        let before = live(puppet.pid());
        puppet.order(&["leak 42 64"]);
        assert_eq!(live(puppet.pid()) - before, 42 * 64);
    }
}

#[test]
#[ignore = "needs other allocators"]
fn what_cannot_be_patched_whole_is_refused_with_the_reason() {
    let scratch = Scratch::with_install("stage");
    let merged =
        ["-flto", "-O3", "-fwhole-program", "-finline-limit=100000", "-w"].map(String::from);
    let flags = [&merged[..], &Archive::mimalloc_source(&scratch)].concat();
    let merged =
        scratch.program("leak.c", &Vec::from_iter(flags.iter().map(String::as_str))).arg("5");
    is_refused(&scratch, &merged, "allocator-inlined");

    let program = scratch.program("strdup_leak.c", &Archive::Jemalloc.flags(&scratch));
    scratch.write("allowed.h", "RETURN(SECCOMP_RET_ALLOW),");
    is_refused(&scratch, &program.under(scratch.program("confine.c", &["-I."])), "code-protected");
    std::fs::remove_file(scratch.installed("usr/lib/rtrace/librtrace-detour.so")).unwrap();
    is_refused(&scratch, &program, "no-detour");
}

#[test]
#[ignore = "needs clang and other allocators"]
fn generated_programs_lose_exactly_what_they_do_by_construction() {
    let scratch = Scratch::new();
    for (seed, archive) in (100..112).zip(Archive::ALL.into_iter().cycle()) {
        let (graph, flags) = (Graph::new(seed), archive.flags(&scratch));
        let program = graph.build(&scratch, "graph", &flags);
        assert_eq!(graph.mistakes(&scratch, &program), None, "on {archive:?}");
    }
}

#[test]
#[ignore = "needs other allocators"]
fn no_stale_pointer_hides_a_leak() {
    let scratch = Scratch::new();
    for archive in Archive::ALL {
        let flags = archive.flags(&scratch);
        let program = scratch.program("check/stale.c", &flags);
        for case in ["reuse", "dangling", "idle", "result", "frames"] {
            let report = check(&scratch, &program.clone().args([case, "exit"]));
            assert_eq!(
                report.only().metric("memory.lost.count"),
                8,
                "{case} on {archive:?}: {}",
                report.output
            );
        }
    }
}

#[test]
#[ignore = "needs real programs"]
fn a_runtimes_own_arenas_are_no_allocator() {
    let scratch = Scratch::new();
    for words in [
        &[qa::workload::PYTHON, "-c", "1"][..],
        &["java", "-version"],
        &["go", "version"],
        &["node", "-e", "1"],
    ] {
        let stat = scratch.stat(&scratch.command(words[0]).args(&words[1..]));
        assert!(!stat.processes().is_empty(), "{stat}");
        let mut gaps = stat.processes().into_iter().flat_map(|it| it.gaps());
        assert!(!gaps.any(|gap| gap.contains("allocator")), "{stat}");
    }
}

#[test]
#[ignore = "needs other allocators"]
fn an_allocators_own_functions_count_once() {
    for archive in [Archive::Tcmalloc, Archive::Mimalloc] {
        assert!(Allocator::BuiltIn(archive).check("own_entries.c", &[]).len() > 5);
    }
}

fn habits(scratch: &Scratch, flags: &[&[&str]], case: &str) -> Cmd {
    scratch.program("allocator_habits.c", &flags.concat()).arg(case)
}

/// A mimalloc that leaves `malloc` to libc.
fn mimalloc_beside_libc(scratch: &Scratch) -> [&'static str; 3] {
    let object = Archive::Mimalloc.flags(scratch)[1];
    scratch.command("objcopy").args(["-w", "-G", "mi_*", object, "beside.o"]).succeed();
    ["-DMIMALLOC", "beside.o", "-Wl,--gc-sections"]
}

#[test]
#[ignore = "needs jemalloc"]
fn threads_whose_first_heap_call_comes_after_their_destructors_leave_jemalloc_whole() {
    let scratch = Scratch::new();
    for link in [&Archive::Jemalloc.flags(&scratch)[..], &["-Wl,--no-as-needed", "-ljemalloc"]] {
        let program = habits(&scratch, &[link], "idle-threads");
        for command in [&["check"][..], &["stat"], &["check", "-e", "memory"]] {
            program.under(scratch.rtrace(command).arg("--")).succeed();
        }
    }
}

#[test]
#[ignore = "needs other allocators"]
fn a_program_keeps_its_own_functions_spare_room_and_heaps() {
    let scratch = Scratch::new();
    check(&scratch, &habits(&scratch, &[&Archive::Tcmalloc.flags(&scratch)], "same-name"))
        .complete();
    let mimalloc = mimalloc_beside_libc(&scratch);
    let heaps = scratch.stat(&habits(&scratch, &[&mimalloc], "heaps"));
    heaps.complete().only().has("memory", &[("alloc.count", 200), ("free.count", 200)]);
    let room = habits(&scratch, &[&mimalloc], "room");
    scratch.command("objcopy").args(["-N", "mi_usable_size"]).arg(room.program()).succeed();
    check(&scratch, &room).complete();
}

#[test]
#[ignore = "needs other allocators"]
fn the_gate_never_passes_an_allocator_that_serves_beside_another() {
    let scratch = Scratch::new();
    let beside = mimalloc_beside_libc(&scratch);
    let status = |cmd: &Cmd| check(&scratch, cmd).output.status.code();
    is_refused(
        &scratch,
        &habits(&scratch, &[&beside, &Archive::Jemalloc.flags(&scratch)], "lose"),
        "allocator-unsupported",
    );

    let fixed = habits(&scratch, &[&beside, &["-fno-pie", "-no-pie"]], "lose");
    assert_eq!(status(&fixed), LEAKS);
    assert_eq!(status(&fixed.env("RTRACE_LINKED_ALLOCATOR", "warn")), UNCHECKED);

    // As the dependency of a library, it comes after libc.
    let library =
        scratch.compile("allocator_habits.c", "user.so", &["-DMIMALLOC", "-DPLUGIN", "-lmimalloc"]);
    assert_eq!(
        status(&habits(&scratch, &[&["-Wl,--no-as-needed", library.to_str().unwrap()]], "lose")),
        LEAKS
    );

    let plugin =
        scratch.compile("allocator_habits.c", "plugin.so", &[&beside[..], &["-DPLUGIN"]].concat());
    for end in ["return", "dlclose", "_exit"] {
        assert_eq!(status(&habits(&scratch, &[], end).arg(&plugin)), UNCHECKED, "{end}");
    }
    let mut left_on = scratch.traced(&habits(&scratch, &[], "wait").arg(&plugin)).spawn();
    left_on.expect_line("loaded");
    let stat = scratch.report(&["stat", "-p", &left_on.pid().to_string()], None);
    assert_eq!(stat.only().gaps(), ["allocator-unsupported"]);

    // A library that calls `malloc` too has it as a pool, which is counted if it can be.
    let flags = [&beside[..], &["-DPLUGIN", "-DPOOL"]].concat();
    let pool = scratch.compile("allocator_habits.c", "pool.so", &flags);
    let user = habits(&scratch, &[&["-Wl,--no-as-needed", pool.to_str().unwrap()]], "lose");
    assert_eq!(check(&scratch, &user).only().metric("memory.lost.count"), 100);
}

#[test]
fn an_unknown_allocator_is_refused_in_a_stripped_file_too() {
    let scratch = Scratch::new();
    let rust = |flags: &[&str]| {
        let rustc = scratch.command("rustc").args(["-Cstrip=symbols", "-Awarnings", "-o", "rust"]);
        rustc.args(flags).arg(qa::source("qa/programs/linked/unknown.rs")).succeed();
        scratch.command(scratch.path("rust"))
    };
    for memory in ["mapped", "array", "raw"] {
        is_refused(&scratch, &rust(&["-O", "--cfg", memory]), "allocator-unsupported");
    }
    is_refused(&scratch, &scratch.program("linked/unknown.c", &["-s"]), "allocator-unsupported");
    for on_libc in ["plain", "counting"] {
        assert_eq!(check(&scratch, &rust(&["--cfg", on_libc])).output.status.code(), LEAKS);
    }
}

#[test]
#[ignore = "needs jemalloc"]
fn an_arena_that_is_freed_whole_is_a_gap() {
    let scratch = Scratch::new();
    for link in [&Archive::Jemalloc.flags(&scratch)[..], &["-Wl,--no-as-needed", "-ljemalloc"]] {
        let program = scratch.program("allocator_habits.c", link);
        for (order, gaps) in [
            ("destroy", &["allocator-entries"][..]),
            ("reset", &["allocator-entries"]),
            ("purge", &[]),
        ] {
            assert_eq!(scratch.stat(&program.clone().arg(order)).only().gaps(), gaps, "{order}");
        }
    }
}

#[test]
fn a_program_that_takes_the_address_of_malloc_still_uses_libcs() {
    let scratch = Scratch::new();
    let stat = scratch.stat(&scratch.program("hazards/own_pages.c", &["-s", "-DHEAP"]));
    stat.complete().only().has("memory", &[("live.count", 1)]);
}

#[test]
fn the_imports_of_an_unreadable_program_show_its_allocator() {
    qa::require!(qa::is_root(), "changing user takes root");
    let scratch = Scratch::new();
    let program = scratch.program("hazards/own_pages.c", &["-s"]);
    scratch.shell("chmod 711 own_pages").succeed();
    let stat = scratch.stat(&program.user(qa::NOBODY));
    assert!(stat.named("own_pages")[0].gaps().contains(&"own-allocator"), "{stat}");
}
