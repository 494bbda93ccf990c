//! Newer and older systems: real ones from `qa/system`, and this one made to act like them.

use qa::{Cmd, Scratch, follow, marked_line, require, source};

fn on(scratch: &Scratch, system: &str) -> Cmd {
    scratch.command(source("qa/system")).arg(system)
}

/// Runs the tests of this program whose names hold one of the words, of which there must be `least`.
#[track_caller]
fn core_tests_pass(system: &Cmd, words: &str, least: usize) {
    let tests = system
        .clone()
        .arg(std::env::current_exe().unwrap())
        .arg("--include-ignored")
        .args(words.split_whitespace());
    let output = tests.timeout(4 * qa::DEADLINE).succeed();
    assert!(output.stdout.matches("... ok\n").count() >= least, "{output}");
}

const CORE: &str = "heap::the_agent_adds heap::fork_inherits heap::counts_survive descriptors::every_way \
    descriptors::children_leave shared_memory::mappings_of_each tasks::a_seeded_mix known::each_ known::libraries_that \
    glibc::c_entry glibc::many_threads glibc::fork";

#[test]
#[ignore = "fetches Debian 13"]
fn debian_13_passes_the_core_tests() {
    require!(qa::is_root(), "it takes root to enter another system");
    let scratch = Scratch::new();
    let debian = on(&scratch, "debian-13");
    assert!(debian.clone().args(["getconf", "GNU_LIBC_VERSION"]).succeed().stdout.contains("2.41"));
    core_tests_pass(
        &debian,
        &format!(
            "{CORE} allocator_exports:: glibc::cxx _preloaded::c_entry _preloaded::cxx_operators"
        ),
        25,
    );

    let inside = |cmd: Cmd| cmd.under(debian.clone());
    inside(
        scratch
            .command("gcc")
            .args(["-D_GNU_SOURCE", "-fno-builtin", "-g", "-o", "app"])
            .arg(source("qa/programs/newer_libc.c")),
    )
    .succeed();
    let check = inside(scratch.rtrace(&[
        "check",
        "--json",
        "json",
        "-l",
        "file.fd.live.count=0",
        "--",
        "./app",
        "spawn",
    ]));
    let report = qa::Report::read(&scratch.path("json"), check.output());
    let [parent, first, second] = report.processes()[..] else { panic!("{report}") };
    parent.has("file.fd", &[("alloc.count", 2)]);
    assert_eq!([first, second].map(|it| it.metric("memory.lost.count")), [3, 3]);
}

#[test]
#[ignore = "fetches glibc 2.34"]
fn glibc_2_34_passes_the_core_tests() {
    let scratch = Scratch::new();
    require!(qa::conda::has_micromamba(&scratch), "micromamba is not installed");
    let old = on(&scratch, "glibc-2.34");
    core_tests_pass(&old, CORE, 14);

    let compile = |file: &str| {
        old.clone()
            .args(["gcc", "-D_GNU_SOURCE", "-fno-builtin", "-g"])
            .arg(source("qa/programs").join(file))
    };
    compile("host.c").args(["-o", "host"]).succeed();
    compile("strdup_leak.c").args(["-shared", "-fPIC", "-o", "plugin.so"]).succeed();
    let host = scratch.command("./host").arg("./plugin.so");
    assert!(
        host.clone().env("LD_TRACE_LOADED_OBJECTS", "1").succeed().stdout.contains("glibc-2.34")
    );
    assert_eq!(
        scratch.report(&["check"], Some(&host)).json["sites"][0]["name"],
        marked_line("strdup_leak.c", "copy")
    );
    scratch.write("known", "leak:plugin.so\n");
    host.under(scratch.rtrace(&["check", "--suppressions", "known", "--"])).succeed();
}

#[test]
fn openat2_and_the_mapped_chunks_of_glibc_2_43_count() {
    let scratch = Scratch::new();
    let shim = scratch.compile("newer_libc.c", "shim.so", &["-DSHIM"]);
    let program = scratch.program("newer_libc.c", &[]).arg("steps").env("LD_PRELOAD", shim);
    follow(&scratch, &scratch.traced(&program), &["memory", "file.fd"], |_, _| ());
}

#[test]
fn a_block_in_the_frame_pointer_that_exit_saves_is_not_lost() {
    let scratch = Scratch::new();
    let shim = scratch.compile("check/rbp_at_exit.c", "shim.so", &["-DSHIM"]);
    let program = scratch.program("check/rbp_at_exit.c", &[]);
    for cmd in [program.clone(), program.env("LD_PRELOAD", shim)] {
        scratch
            .report(&["check"], Some(&cmd))
            .complete()
            .only()
            .has("memory", &[("live.count", 1), ("lost.count", 0)]);
    }
}

#[test]
fn a_weak_reference_to_a_function_that_libc_lacks_stays_null() {
    let scratch = Scratch::new();
    for flags in [&[][..], &["-Wl,-z,now"]] {
        let program = scratch.program("newer_libc.c", flags).arg("weak");
        assert!(scratch.same_when_traced(&program).status.success());
    }
}
