//! The forms that debug information takes.

use qa::Scratch;

use super::{WITH_LINES, assert_named, by_check, chain, host, libraries, run, with_sources};

const NAMES_ONLY: &str = "load_table < open_codec";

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
