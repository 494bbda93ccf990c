//! Symbols are found wherever gdb finds them, and a library is known by what is mapped.

use qa::{Cmd, Pmcd, Report, Scratch, is_root, procfs, require, wait_for};
use serde_json::Value;

const ROOT: &str = "it takes root to read map_files and to mount";
/// The callers of `take` in `codec.c`.
const WITH_LINES: &str = "add_row codec.c:9 < load_table codec.c:14 < open_codec codec.c:19";
const NAMES_ONLY: &str = "load_table < open_codec";
const EXPORTS_ONLY: &str = "? < open_codec";
const BUILD_IDS: [&str; 2] = ["-Wl,--build-id", "-Wl,--build-id=none"];
const SPLIT_OFF: &str = "objcopy --only-keep-debug codec.so codec.debug
                         objcopy --strip-all --add-gnu-debuglink=codec.debug codec.so";

#[track_caller]
fn run(scratch: &Scratch, script: &str) -> String {
    scratch.shell(&format!("set -e; {script}")).succeed().stdout
}

/// Copies in the sources, which another user may be unable to reach.
fn with_sources(scratch: Scratch) -> Scratch {
    for name in ["codec.c", "codec.cpp", "codec.rs", "codec_host.c"] {
        scratch.write(name, std::fs::read(qa::source("qa/programs").join(name)).unwrap());
    }
    run(&scratch, "gcc -D_GNU_SOURCE -o host codec_host.c");
    scratch
}

/// Builds `codec.so`, and `decoy.so`, which has other names at the same addresses.
fn libraries(flags: &str) -> String {
    let build = format!("gcc -O2 -g -shared -fPIC {flags} codec.c");
    format!(
        "rm -rf *.so *.debug image app; {build} -o codec.so; {build} -Dload_table=wrong_name -o decoy.so"
    )
}

/// `function file:line` of the three calls above `take`, up to the first that is in a `main`.
fn chain(calls: impl Iterator<Item = (String, Option<String>)>) -> String {
    let calls = calls.skip(1).take_while(|(name, _)| name.rsplit("::").next() != Some("main"));
    let words = calls.take(3).map(|(name, line)| match line {
        Some(line) => format!("{name} {}", line.rsplit('/').next().unwrap()),
        None => name,
    });
    words.collect::<Vec<_>>().join(" < ")
}

/// The chain of the site that holds 8 MiB.
fn leak_in(report: &Report) -> Option<String> {
    let is_leak = |site: &&Value| site["metrics"]["live.bytes"].as_u64() >= Some(8 << 20);
    let stack = report.json["sites"].as_array()?.iter().find(is_leak)?["stack"].as_array()?;
    Some(chain(stack.iter().map(|call| {
        let line = call["file"].as_str().map(|file| format!("{file}:{}", call["line"]));
        (call["function"].as_str().unwrap_or("?").into(), line)
    })))
}

#[track_caller]
fn by_check(scratch: &Scratch, program: &Cmd) -> String {
    let report = scratch.report(&["check"], Some(program));
    leak_in(&report).unwrap_or_else(|| panic!("no leak: {}", report.output))
}

#[track_caller]
fn by_gdb(scratch: &Scratch) -> String {
    let script = "gdb -nx -batch -ex 'set print address off' -ex 'set language c' \
                  -ex 'break take' -ex run -ex 'set language auto' -ex bt ./app";
    let output = run(scratch, script);
    chain(output.lines().filter_map(|line| {
        let call = line.strip_prefix('#')?.split_once(' ')?.1.trim_start();
        Some((call.rsplit_once(" (")?.0.into(), call.split_once(" at ").map(|at| at.1.into())))
    }))
}

/// Asserts what `stat -p`, `record` and `check` say of a `host` that has called its library.
/// `setup` runs before each.
#[track_caller]
fn assert_named(scratch: &Scratch, setup: &str, host: &Cmd, expected: &str) {
    let (host, context) = (host.clone().arg("call"), format!("`{host}` after `{setup}`"));
    let waiting = host.clone().arg("wait");
    let start = |command: Cmd| {
        run(scratch, setup);
        command.ready()
    };
    let running = start(scratch.traced(&waiting));
    let live = scratch.report(&["stat", "-p", &running.pid().to_string()], None);
    assert_eq!(leak_in(&live).as_deref(), Some(expected), "stat -p of {context}");
    drop(running);

    let mut running = start(waiting.under(scratch.rtrace(&["record", "-qf", "-o", "trace", "--"])));
    wait_for("the recorder to see the leak", || {
        scratch.rtrace(&["report", "trace"]).output().stdout.contains("8.0").then_some(())
    });
    running.send_line("");
    assert!(running.finish().status.success());
    let traced = scratch.report(&["report", "trace"], None);
    assert_eq!(leak_in(&traced).as_deref(), Some(expected), "record of {context}");

    run(scratch, &format!("rm trace; {setup}"));
    assert_eq!(by_check(scratch, &host), expected, "check of {context}");
}

fn host(scratch: &Scratch, steps: &str) -> Cmd {
    scratch
        .command("./host")
        .args(steps.replace("$PWD", scratch.dir().to_str().unwrap()).split(' '))
}

/// Builds `app` in each way, and asks rtrace and gdb. A comment marks the builds that gdb 13 reads
/// differently or not at all.
#[track_caller]
fn assert_builds(builds: &[impl AsRef<str>], expected: &str) {
    for build in builds.iter().map(AsRef::as_ref) {
        let scratch = with_sources(Scratch::new());
        run(&scratch, &format!("C='-O2 -g -DPROGRAM codec.c'; {build}"));
        assert_eq!(by_check(&scratch, &scratch.command("./app")), expected, "{build}");
        if !build.contains("# beyond gdb") {
            assert_eq!(by_gdb(&scratch), expected, "gdb: {build}");
        }
    }
}

#[test]
#[ignore = "needs gdb and xz"]
fn a_stripped_program_is_named_from_its_mini_debug_info() {
    let packed = |options| {
        format!(
            "gcc $C -o app; objcopy --only-keep-debug app names; strip --strip-debug names
             xz {options} names; strip app; objcopy --add-section .gnu_debugdata=names.xz app"
        )
    };
    let options =
        ["", "-9e --check=sha256", "--check=crc32 --x86 --lzma2", "-T2 --block-size=1000"];
    assert_builds(&options.map(packed), NAMES_ONLY);
}

/// As Fedora packs it: with only the functions that are not exported.
#[test]
#[ignore = "needs xz"]
fn mini_debug_info_adds_to_the_dynamic_symbols() {
    let scratch = with_sources(Scratch::new());
    let setup = libraries("")
        + "; objcopy --only-keep-debug codec.so names; objcopy -S -K load_table names; xz -f names
           objcopy -S --add-section .gnu_debugdata=names.xz codec.so";
    assert_named(&scratch, &setup, &host(&scratch, "load ./codec.so"), NAMES_ONLY);
}

#[test]
#[ignore = "needs gdb, clang and llvm-dwp"]
fn split_dwarf_is_read_from_dwo_files_and_packages() {
    let mut builds = Vec::new();
    for (compiler, version, packer) in [
        ("gcc", 4, "dwp"),
        ("gcc", 5, "llvm-dwp"),
        ("clang", 4, "llvm-dwp"),
        ("clang", 5, "llvm-dwp"),
    ] {
        let build = format!(
            "mkdir obj; {compiler} $C -gdwarf-{version} -gsplit-dwarf -c -o obj/codec.o; gcc obj/codec.o -o app"
        );
        let beyond = if version == 5 { " # beyond gdb" } else { "" };
        builds.push(format!("{build}; {packer} -e app -o app.dwp; rm -r obj{beyond}"));
        builds.push(format!("{build}; mv obj/codec.dwo .; rm -r obj # beyond gdb"));
        builds.push(build + if compiler == "clang" { beyond } else { "" });
    }
    builds.extend(
        [
            "gcc $C -gsplit-dwarf -gz -o app",
            "gcc $C -gsplit-dwarf -ffile-prefix-map=$PWD=/gone -o app",
            "gcc $C -gsplit-dwarf -ffile-prefix-map=$PWD=. -o app",
            "gcc $C -gsplit-dwarf -o app; objcopy --only-keep-debug app app.debug
             objcopy -S --add-gnu-debuglink=app.debug app",
            "clang $C -gdwarf-4 -gsplit-dwarf=single -c; gcc codec.o -o app",
        ]
        .map(String::from),
    );
    assert_builds(&builds, WITH_LINES);
}

#[test]
#[ignore = "needs gdb"]
fn rustc_splits_dwarf_too() {
    let builds = [
        "off",
        "unpacked",
        "packed",
        "unpacked -C dwarf-version=5 # beyond gdb",
        "packed -C dwarf-version=5 # beyond gdb",
        "packed -C lto # beyond gdb",
    ];
    let builds =
        builds.map(|split| format!("rustc -O -g codec.rs -o app -C split-debuginfo={split}"));
    assert_builds(&builds, "codec::add_row codec.rs:18 < codec::load_table codec.rs:24");
}

#[test]
fn a_missing_stale_or_damaged_dwo_file_leaves_the_lines() {
    for harm in [
        "rm *.dwo",
        "gcc $C -gsplit-dwarf -Dadd_row=other -o other; mv other-*.dwo app-codec.dwo",
        "truncate -s 300 *.dwo",
    ] {
        let build = format!("gcc $C -gsplit-dwarf -o app; {harm} # beyond gdb");
        assert_builds(&[build], "load_table codec.c:9 < open_codec codec.c:19");
    }
}

/// gdb gives the same, but for the lambda, which it calls `operator()<int>`.
#[test]
#[ignore = "needs dwz"]
fn inlined_cpp_functions_with_internal_linkage_have_their_scopes() {
    let expected = "db::(anonymous namespace)::Table::add_row codec.cpp:15 < \
                    db::load_table codec.cpp:18 < main::{lambda}::operator()<int> codec.cpp:22";
    let flags = [
        "",
        "-flto",
        "-gsplit-dwarf",
        "-gsplit-dwarf -gdwarf-4",
        "-gsplit-dwarf -fdebug-types-section",
    ];
    let mut builds =
        flags.map(|flags| format!("g++ -O2 -g {flags} codec.cpp -o app # beyond gdb")).to_vec();
    builds.push(
        "g++ -O2 -g codec.cpp -o app; cp app twin; dwz -m shared app twin # beyond gdb".into(),
    );
    assert_builds(&builds, expected);
}

/// Steps of `host` after which the loader's path does not lead to the library, though it has one.
const MOVED: [&str; 4] = [
    "load ./codec.so chdir /",
    "load ./codec.so rename codec.so moved.so rename decoy.so codec.so",
    "open codec.so load-fd close open decoy.so",
    "open codec.so memfd load-fd",
];
/// Steps after which only the kernel has the file.
const GONE: [&str; 3] = [
    "load $PWD/codec.so unlink codec.so",
    "load $PWD/codec.so rename decoy.so codec.so",
    "open codec.so memfd load-fd close open decoy.so",
];

#[test]
#[ignore = "slow"]
fn root_names_a_library_that_has_no_path() {
    require!(is_root(), ROOT);
    let scratch = with_sources(Scratch::new());
    for flags in BUILD_IDS {
        for steps in GONE {
            assert_named(&scratch, &libraries(flags), &host(&scratch, steps), WITH_LINES);
        }
        let setup = format!("{}; {SPLIT_OFF}", libraries(flags));
        assert_named(&scratch, &setup, &host(&scratch, GONE[0]), WITH_LINES);
    }
}

#[test]
#[ignore = "slow"]
fn any_user_names_a_library_that_has_moved() {
    let scratch = with_sources(Scratch::unprivileged());
    for flags in BUILD_IDS {
        for steps in MOVED {
            assert_named(&scratch, &libraries(flags), &host(&scratch, steps), WITH_LINES);
        }
        let setup = format!("{}; {SPLIT_OFF}", libraries(flags));
        assert_named(&scratch, &setup, &host(&scratch, MOVED[0]), WITH_LINES);
    }
}

#[test]
fn any_user_gets_the_exports_of_a_library_that_is_gone() {
    require!(!procfs::has_yama(), "Yama keeps a user from reading another process's memory");
    let scratch = with_sources(Scratch::unprivileged());
    for flags in [BUILD_IDS[0], "-Wl,--build-id=none,--hash-style=sysv"] {
        for steps in GONE {
            assert_named(&scratch, &libraries(flags), &host(&scratch, steps), EXPORTS_ONLY);
        }
    }
}

#[test]
fn a_frame_in_the_vdso_is_named() {
    let scratch = Scratch::new();
    let program = scratch.program("vdso_fault.c", &[]);
    let running = scratch.traced(&program).ready();
    let live = scratch.report(&["stat", "-p", &running.pid().to_string()], None);
    for report in [live, scratch.report(&["check"], Some(&program))] {
        let chain = leak_in(&report).unwrap();
        assert!(chain.ends_with(" < time") || chain.ends_with(" < __vdso_time"), "{chain}");
    }
}

#[test]
fn a_process_that_has_changed_its_root_is_named() {
    require!(is_root(), ROOT);
    let scratch = with_sources(Scratch::new());
    for flags in BUILD_IDS {
        let setup = format!(
            "{}; {SPLIT_OFF}; mkdir -p image/lib; mv codec.so codec.debug image/lib",
            libraries(flags)
        );
        for steps in ["chroot image load /lib/codec.so", "load image/lib/codec.so chroot image"] {
            assert_named(&scratch, &setup, &host(&scratch, steps), WITH_LINES);
        }
    }
}

#[test]
fn a_relative_path_serves_after_the_process_has_ended() {
    let scratch = with_sources(Scratch::new());
    run(&scratch, &libraries(""));
    for steps in ["load ./codec.so chdir / call", "open codec.so load-fd close call"] {
        let report = scratch.report(&["stat"], Some(&host(&scratch, steps)));
        assert_eq!(leak_in(&report).as_deref(), Some(WITH_LINES), "{steps}");
    }
}

#[test]
fn two_files_with_one_path_and_no_build_id_do_not_lend_each_other_names() {
    let scratch = with_sources(Scratch::new());
    run(&scratch, &libraries(BUILD_IDS[1]));
    let start =
        || scratch.traced(&host(&scratch, "open codec.so load $PWD/codec.so call wait")).ready();
    let first = start();
    run(&scratch, "mv decoy.so codec.so");
    let (second, pmcd) = (start(), Pmcd::start(&scratch));
    wait_until_named(&pmcd, first.pid(), "load_table");
    wait_until_named(&pmcd, second.pid(), "wrong_name");
    drop((first, second, pmcd));

    run(&scratch, &libraries(BUILD_IDS[1]));
    let once = "sleep 1 | ./host load $PWD/codec.so call wait";
    let twice = scratch.shell(&format!("{once}; mv decoy.so codec.so; {once}"));
    twice.under(scratch.rtrace(&["record", "-qf", "-o", "trace", "--"])).succeed();
    let report = scratch.report(&["report", "trace"], None);
    assert_eq!(leak_in(&report).as_deref(), Some("? < ?"));
    report.warns("no build id");
}

#[track_caller]
fn wait_until_named(pmcd: &Pmcd, pid: u32, function: &str) {
    let stack = wait_for("lines in the PMDA", || {
        let mut stacks = pmcd.values("rtrace.site.memory.stack").into_iter();
        stacks.find(|(name, stack)| {
            name.starts_with(&format!("{pid:06}/")) && stack.contains("codec.c:14")
        })
    });
    assert!(stack.1.contains(&format!("{function} at ")), "{stack:?}");
}

/// Inside, `app` is what is `image` outside, and `/usr/lib/debug` is `image/debug`. Outside, `app`
/// has another library. Each placement moves `codec.debug` to where gdb looks.
fn containers(scratch: &Scratch, unshare: &[&str]) {
    let placements = [
        "mv codec.debug image",
        "mkdir image/.debug; mv codec.debug image/.debug",
        "mkdir -p image/debug$PWD/app; mv codec.debug image/debug$PWD/app",
        "id=$(readelf -n image/codec.so | sed -n 's/.*Build ID: //p'); dir=image/debug/.build-id/${id:0:2}
         mkdir -p $dir; mv codec.debug image/debug/real; ln -s /usr/lib/debug/real $dir/${id:2}.debug",
    ];
    let enter = "mount --bind image app && mount --bind image/debug /usr/lib/debug && exec \"$@\"";
    let launcher = scratch.command("unshare").args(unshare).args(["sh", "-c", enter, "sh"]);
    let inside = host(scratch, "load $PWD/app/codec.so").under(launcher);
    let install = "mkdir -p image/debug app; mv codec.so image; mv decoy.so app/codec.so";
    let mut setups = BUILD_IDS.map(|flags| format!("{}; {install}", libraries(flags))).to_vec();
    setups.push(format!("{}; {SPLIT_OFF}; {install}; {}", libraries(BUILD_IDS[1]), placements[0]));
    setups.push(format!("{}; {install}; mv codec*.dwo image", libraries("-gsplit-dwarf")));
    setups.extend(
        placements.map(|place| format!("{}; {SPLIT_OFF}; {install}; {place}", libraries(""))),
    );
    for setup in setups {
        assert_named(scratch, &setup, &inside, WITH_LINES);
    }
    let running = scratch.traced(&inside.args(["call", "wait"])).ready();
    if is_root() && unshare == ["-m"] {
        wait_until_named(&Pmcd::start(scratch), running.pid(), "load_table");
    }
}

#[test]
#[ignore = "needs mount, and gdb's /usr/lib/debug"]
fn debug_files_are_found_inside_a_container() {
    require!(is_root(), ROOT);
    containers(&with_sources(Scratch::new()), &["-m"]);
}

#[test]
#[ignore = "needs mount, and gdb's /usr/lib/debug"]
fn debug_files_are_found_inside_a_rootless_container() {
    let scratch = with_sources(Scratch::unprivileged());
    require!(scratch.shell("unshare -rm true").output().status.success(), "no user namespaces");
    containers(&scratch, &["-rm"]);
}
