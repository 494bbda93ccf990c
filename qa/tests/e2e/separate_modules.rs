//! The memtransfer, gobject and qobject modules, alone and with all the others.

use qa::workload::PYTHON;
use qa::{Cmd, Pmcd, Scratch, follow, source};

const PYGOBJECT: &str = "import sys
from gi.repository import GObject
class Own(GObject.Object): pass
kept = [Own() for _ in range(int(sys.argv[1]))]
del kept[:3]
print(len(kept), flush=True)
import os; os._exit(0)";

/// `rtrace run -e MODULES -- CMD`.
pub fn with_modules(scratch: &Scratch, modules: &str, cmd: &Cmd) -> Cmd {
    cmd.under(scratch.rtrace(&["run", "-e", modules, "--"]))
}

/// Compiles a file of `qa/programs/modules` against a pkg-config package. An `output` that ends
/// in `.so` gives a program that lacks the package, and loads this as a private plugin.
pub fn against(scratch: &Scratch, package: &str, file: &str, output: &str) -> Cmd {
    let flags = scratch.flags_for(package);
    let flags: Vec<&str> = flags.split_whitespace().chain(["-fPIC", "-O0"]).collect();
    let built = scratch.compile(&format!("modules/{file}"), output, &flags);
    match output.ends_with(".so") {
        true => scratch.program("host.c", &[]).arg(built),
        false => scratch.command(built),
    }
}

/// Checks a known-answer program through `rtrace stat`, and pmcd's figures at its last step.
pub fn check(scratch: &Scratch, modules: &str, cmd: &Cmd, resources: &[&str], last: &str) {
    let pmcd = Pmcd::start(scratch);
    let steps =
        follow(scratch, &with_modules(scratch, modules, cmd), resources, |step, process| {
            for resource in resources.iter().filter(|_| step.starts_with(last)) {
                let served = match resource.strip_prefix("custom.") {
                    Some(name) => pmcd.number(
                        "rtrace.custom.alloc.count",
                        &format!("{:06}/{name}", process.pid()),
                    ),
                    None => {
                        pmcd.of_process(&format!("rtrace.{resource}.alloc.count"), process.pid())
                    }
                };
                assert_eq!(served, Some(process.metric(&format!("{resource}.alloc.count")) as u64));
            }
        });
    assert!(steps.last().unwrap().starts_with(last), "{steps:?}");
}

#[test]
fn every_copy_and_fill_counts_its_bytes() {
    let scratch = Scratch::new();
    let program = scratch.program("modules/transfers.c", &["-U_FORTIFY_SOURCE"]);
    check(&scratch, "all", &program, &["memtransfer"], "old_memcpy");
}

#[test]
fn a_copy_before_the_modules_constructor_counts_and_rtraces_own_do_not() {
    let scratch = Scratch::new();
    let library = scratch.compile("modules/early_copy.c", "libearly.so", &["-U_FORTIFY_SOURCE"]);
    let program = scratch.program("leak.c", &["-Wl,--no-as-needed", library.to_str().unwrap()]);
    let stat = scratch.report(&["stat", "-e", "all"], Some(&program.arg("4")));
    stat.complete().only().has("memtransfer", &[("alloc.count", 1), ("alloc.bytes", 11)]);
}

#[test]
fn memcpy_is_not_wrapped_without_its_module() {
    let scratch = Scratch::new();
    let bindings = |modules| {
        let program = scratch.program("modules/copies.c", &["-U_FORTIFY_SOURCE"]).arg("1");
        let cmd = program.under(scratch.command("env").arg("LD_DEBUG=bindings"));
        let log = with_modules(&scratch, modules, &cmd).succeed().stderr;
        log.lines()
            .find(|line| line.contains("/copies [0] to") && line.contains("`memcpy'"))
            .unwrap()
            .to_owned()
    };
    assert!(bindings("default,gobject,qobject").contains("/libc.so.6 [0]:"));
    assert!(bindings("memtransfer").contains("/librtrace-memtransfer.so [0]:"));
}

#[test]
#[ignore = "needs GLib"]
fn each_gobject_counts_once_whether_glib_is_linked_or_loaded_later() {
    for output in ["linked", "plugin.so"] {
        let scratch = Scratch::new();
        let program = against(&scratch, "gio-2.0", "gobjects.c", output);
        check(&scratch, "all", &program, &["gobject"], "freed inside");
    }
}

#[test]
#[ignore = "needs GLib"]
fn glib_builds_objects_as_it_does_untraced() {
    let scratch = Scratch::new();
    let program = against(&scratch, "gobject-2.0", "defaults.c", "defaults");
    let stat = scratch.report(&["stat", "-n", "0", "-e", "gobject"], Some(&program));
    stat.complete().only().has("gobject", &[("alloc.count", 1), ("free.count", 1)]);
    assert_eq!(stat.output.stdout, program.succeed().stdout);
}

#[test]
#[ignore = "needs GLib"]
fn pygobjects_instances_are_counted() {
    let scratch = Scratch::new();
    let python = scratch.command(PYTHON).args(["-c", PYGOBJECT, "10"]);
    let stat = scratch.report(&["stat", "-e", "gobject"], Some(&python));
    // One more is the repository of introspection data.
    stat.complete().only().has("gobject", &[("alloc.count", 11), ("live.count", 8)]);
}

#[test]
#[ignore = "needs Qt"]
fn each_qobject_counts_once_on_qt_5() {
    qobjects("Qt5Core");
}

#[test]
#[ignore = "needs Qt"]
fn each_qobject_counts_once_on_qt_6() {
    qobjects("Qt6Core");
}

fn qobjects(package: &str) {
    for output in ["linked", "plugin.so"] {
        let scratch = Scratch::new();
        let program = against(&scratch, package, "qobjects.cpp", output);
        check(&scratch, "all", &program, &["qobject"], "with its children");
    }
}

#[test]
fn the_object_modules_export_nothing_of_their_libraries() {
    let scratch = Scratch::new();
    for module in ["gobject", "qobject"] {
        let library = scratch.installed(&format!("usr/lib/rtrace/librtrace-{module}.so"));
        let nm = scratch.command("nm").args(["-D", "--defined-only", "--format=just-symbols"]);
        assert_eq!(nm.arg(library).succeed().stdout, "__gmon_start__\n");
    }
}

/// Programs whose counts are the same on every run.
fn real_programs(scratch: &Scratch) -> [Cmd; 4] {
    let sql = "create table t(a); insert into t values (1), (2); select sum(a) from t";
    [
        scratch.command("sqlite3").args([":memory:", sql]),
        scratch.command("tar").args(["-cvf", "out.tar", "-C"]).arg(source("qa")).arg("packages"),
        scratch.command("sed").arg("s/build/make/").arg(source("Makefile")),
        against(scratch, "gio-2.0", "gobjects.c", "gobjects").input("/dev/null"),
    ]
}

#[test]
#[ignore = "needs GLib and Qt"]
fn no_module_shows_in_anothers_counts_in_any_order() {
    let scratch = Scratch::new();
    crate::own_modules::build_starter(&scratch, "sqlite3");
    let separate = ["memtransfer", "gobject", "qobject", "sqlite3"];
    let library = |name: &str| match name {
        "" => scratch.agent(),
        "sqlite3" => scratch.path("librtrace-sqlite3.so"),
        _ => scratch.installed(&format!("usr/lib/rtrace/librtrace-{name}.so")),
    };
    let orders = [
        ["", "memtransfer", "gobject", "qobject", "sqlite3"],
        ["sqlite3", "qobject", "gobject", "memtransfer", ""],
        ["gobject", "memtransfer", "", "sqlite3", "qobject"],
    ];
    for program in real_programs(&scratch) {
        let bare = program.succeed();
        // `env` sets the libraries, since `-e` always puts the agent first.
        let counts = |names: &[&str]| {
            let preload = std::env::join_paths(names.iter().map(|name| library(name))).unwrap();
            let env = scratch.command("env").arg(format!("LD_PRELOAD={}", preload.display()));
            let stat = scratch.stat(&program.under(env));
            assert_eq!(stat.complete().output, bare, "`{program}` with {names:?}");
            stat.processes().last().unwrap().0["metrics"].as_object().unwrap().clone()
        };
        let mut alone = counts(&[""]);
        for name in separate {
            let own = counts(&["", name]).into_iter().filter(|(key, _)| key.contains(name));
            alone.extend(own);
        }
        assert!(alone["memtransfer.alloc.count"] != 0 && alone["memory.alloc.count"] != 0);
        for order in orders {
            assert_eq!(counts(&order), alone, "`{program}` with {order:?}");
        }
        let no_agent = std::env::join_paths(separate.map(library)).unwrap();
        assert_eq!(program.clone().env("LD_PRELOAD", no_agent).output(), bare);
    }
}

#[test]
#[ignore = "needs real programs"]
fn all_modules_leave_larger_programs_as_they_were() {
    let scratch = Scratch::new();
    let python = scratch.command(PYTHON).args(["-c", PYGOBJECT, "1000"]);
    let programs = [
        python.clone().env("LD_PRELOAD", "libjemalloc.so.2"),
        python.env("LD_PRELOAD", "libtcmalloc_minimal.so.4"),
        scratch.shell("seq 1000 | sort -r | gzip | gunzip | sha1sum"),
        scratch.command("node").args(["-p", "JSON.stringify([...Array(9).keys()])"]),
    ];
    for program in programs {
        assert_eq!(with_modules(&scratch, "all", &program).output(), program.succeed());
    }
}
