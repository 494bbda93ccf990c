//! Resources of the user's own: `rtrace.h` and `rtrace module`.

use qa::{Scratch, source};

use crate::separate_modules::{against, check};

/// `rtrace module new NAME`, and `rtrace module build` of that.
pub fn build_starter(scratch: &Scratch, name: &str) {
    scratch.rtrace(&["module", "new", name]).succeed();
    let built = scratch.rtrace(&["module", "build", &format!("{name}.module")]).succeed();
    assert_eq!(built.stderr, format!("rtrace: wrote ./librtrace-{name}.so\n"));
}

/// Builds the module `pool`, for the library of `modules/pool.c`.
pub fn build_pool(scratch: &Scratch) {
    scratch.rtrace(&["module", "build"]).arg(source("qa/programs/modules/pool.conf")).succeed();
}

#[test]
fn the_header_works_with_and_without_the_agent_however_a_program_is_built() {
    let scratch = Scratch::new();
    let builds: [&[&str]; 6] = [
        &["gcc", "-std=c89", "-O2"],
        &["g++", "-std=c++98", "-xc++"],
        &["gcc", "-no-pie", "-fno-pic", "-O2"],
        &["gcc", "-no-pie", "-fno-pic", "-O2", "-flto", "-masm=intel"],
        &["gcc", "-static-pie"],
        &["gcc", "-static"],
    ];
    for build in builds {
        (scratch.command(build[0]).args(&build[1..]))
            .args(["-Wall", "-Wextra", "-pedantic", "-Werror", "-pthread", "-o", "api", "-I"])
            .args([scratch.installed("usr/include"), source("qa/programs/modules/api.c")])
            .succeed();
        let program = scratch.command("./api");
        assert_eq!(program.succeed().stdout, "agent=0 contexts=0,0 both=0 other=0 after=0\n");
        if build[1].starts_with("-static") {
            continue;
        }
        let stat = scratch.stat(&program);
        assert_eq!(
            stat.output.stdout, "agent=1 contexts=1,2 both=3 other=0 after=2\n",
            "{build:?}"
        );
        let process = stat.complete().only();
        process.has(
            "custom.handle",
            &[("alloc.count", 3), ("live.count", 2), ("live.bytes", 103), ("fail.count", 1)],
        );
        process.has("custom.shared", &[("live.count", 1), ("ref.count", 2), ("unref.count", 2)]);
        process.has("custom.sent", &[("alloc.count", 2), ("alloc.bytes", 9)]);
    }
}

#[test]
#[ignore = "needs SQLite"]
fn the_sqlite_example_counts_whether_sqlite_is_linked_or_loaded_later() {
    let resources = ["custom.sqlite3_connection", "custom.sqlite3_statement"];
    for output in ["linked", "plugin.so"] {
        let scratch = Scratch::new();
        build_starter(&scratch, "sqlite3");
        let program = against(&scratch, "sqlite3", "statements.c", output);
        check(&scratch, "gobject,sqlite3", &program, &resources, "close");
    }
}

#[test]
#[ignore = "needs SQLite"]
fn calls_through_dlsym_count_and_a_program_without_the_library_sees_none_of_it() {
    let scratch = Scratch::new();
    build_starter(&scratch, "sqlite3");
    let script = "import ctypes as c
assert not hasattr(c.CDLL(None), 'sqlite3_open')
c.CDLL('libsqlite3.so.0').sqlite3_open(b':memory:', c.byref(c.c_void_p()))";
    let python = scratch.command(qa::workload::PYTHON).args(["-c", script]);
    let stat = scratch.report(&["stat", "-e", "sqlite3"], Some(&python));
    stat.complete().only().has("custom.sqlite3_connection", &[("live.count", 1)]);
    assert_eq!(stat.only().get("memory.live.count"), None);
}

#[test]
fn the_template_builds_as_it_is_and_is_found_by_name_or_path() {
    let scratch = Scratch::new();
    scratch.rtrace(&["module", "new", "mine"]).succeed();
    scratch.rtrace(&["module", "new", "mine"]).output().says("File exists");
    scratch.rtrace(&["module", "build", "mine.module", "-o", "lib"]).succeed();
    let script = "import ctypes as c
for to in b'UTF-8', b'UTF-8', b'none': c.CDLL(None).iconv_open(to, b'ASCII')";
    let python = scratch.command(qa::workload::PYTHON).args(["-c", script]);
    let listed = python.clone().env("RTRACE_MODULE_PATH", "missing:lib");
    for (modules, cmd) in [("lib/librtrace-mine.so", &python), ("memory,mine,mine", &listed)] {
        let stat = scratch.report(&["stat", "-e", modules], Some(cmd));
        stat.complete().only().has("custom.mine", &[("live.count", 2), ("fail.count", 1)]);
    }
}

#[test]
fn sp_rtraces_configuration_builds_and_its_module_survives_reloading() {
    let scratch = Scratch::new();
    build_pool(&scratch);
    // Older linkers put the symbol table among the code, where it cannot be changed.
    for layout in ["-Wl,-z,separate-code", "-Wl,-z,noseparate-code"] {
        let library = scratch.compile("modules/pool.c", "libpool.so", &[layout]);
        let plugin =
            scratch.compile("modules/pool.c", "user.so", &["-DUSER", library.to_str().unwrap()]);
        let host = scratch.program("modules/reload.c", &[]).arg(plugin);
        let stat = scratch.report(&["stat", "-e", "pool"], Some(&host));
        stat.complete().only().has(
            "custom.block",
            &[("alloc.count", 9), ("live.count", 6), ("live.bytes", 120), ("fail.count", 3)],
        );
    }
}

#[test]
fn a_library_that_is_rebuilt_between_loads_is_wrapped_again() {
    let scratch = Scratch::new();
    build_pool(&scratch);
    let library = scratch.compile("modules/pool.c", "libpool.so", &[]);
    let rebuilt = scratch.compile("modules/pool.c", "new.so", &["-DMOVED"]);
    let plugin =
        scratch.compile("modules/pool.c", "user.so", &["-DUSER", library.to_str().unwrap()]);
    let host = scratch.program("modules/reload.c", &[]).args([plugin, rebuilt, library]);
    let stat = scratch.report(&["stat", "-e", "pool"], Some(&host));
    stat.complete().only().has("custom.block", &[("alloc.count", 9), ("live.count", 6)]);
}

#[test]
fn a_reference_that_cannot_be_changed_holds_up_no_other() {
    let scratch = Scratch::new();
    build_pool(&scratch);
    let library = scratch.compile("modules/pool.c", "libpool.so", &[]);
    let flags = ["-DUSER", "-DPACKED", "-Wl,-z,now", library.to_str().unwrap()];
    let user = scratch.program("modules/pool.c", &flags);
    let stat = scratch.report(&["stat", "-e", "pool"], Some(&user));
    stat.complete().only().has("custom.block", &[("alloc.count", 3), ("live.count", 2)]);
}

#[test]
fn a_faulty_description_gets_its_line_and_keeps_the_old_library() {
    let scratch = Scratch::new();
    build_starter(&scratch, "m");
    let library = std::fs::read(scratch.path("librtrace-m.so")).unwrap();
    for (rest, position, cause) in [
        ("int close(int fd);\n  release s(fd)", "m.module:5:", "no resource `s`"),
        ("int close(int fd);\n  release r(df)", "m.module:5:", "'df' undeclared"),
        ("int close(long fd);\n  release r(fd)", "m.module:4:", "conflicting types"),
    ] {
        scratch.write("m.module", format!("module m\ninclude <unistd.h>\nresource r\n{rest}"));
        let output = scratch.rtrace(&["module", "build", "m.module"]).output();
        assert_eq!(output.says(position).says(cause).status.code(), Some(1));
    }
    assert_eq!(std::fs::read(scratch.path("librtrace-m.so")).unwrap(), library);
    let build = scratch.rtrace(&["module", "build", "m.module"]).env("CC", "no-such-cc");
    build.output().says("cannot run the C compiler `no-such-cc`");
}

#[test]
fn what_cannot_be_a_module_is_refused_with_the_cause() {
    let scratch = Scratch::new();
    scratch.write("m.module", "module m");
    for name in ["libm.so", "a b/librtrace-m.so"] {
        scratch.write(name, b"\x7fELF");
    }
    for (word, cause) in [
        ("m", "the modules are memory, file"),
        ("./librtrace-m.so", "No such file"),
        ("m.module", "rtrace module build"),
        ("libm.so", "must be librtrace-NAME.so"),
        ("a b/librtrace-m.so", "a path with a space"),
    ] {
        let output = scratch.rtrace(&["run", "-e", word, "--", "true"]).output();
        assert!(!output.says(cause).status.success());
    }
}
