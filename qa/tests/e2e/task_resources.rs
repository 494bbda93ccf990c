//! Threads, children and watches in each command, and beside own resources of the same names.

use std::collections::BTreeSet;
use std::fs;

use qa::{Cmd, LEAKS, Pmcd, Report, Scratch, Terminal, source};

use crate::own_modules::build_starter;

const RESOURCES: [&str; 3] = ["thread", "child", "inotify"];

/// It keeps three of each, and two converters.
fn program(scratch: &Scratch) -> Cmd {
    scratch.program("modules/namesake.c", &[])
}

fn record(scratch: &Scratch, modules: &str) {
    let recorder = scratch.rtrace(&["record", "-qf", "-e", modules, "-o", "a.rtrace", "--"]);
    program(scratch).under(recorder).succeed();
}

fn resources_of_sites(report: &Report) -> BTreeSet<&str> {
    let sites = report.json["sites"].as_array().unwrap();
    sites.iter().map(|site| site["resource"].as_str().unwrap()).collect()
}

#[test]
fn reports_plots_exports_and_limits_know_each() {
    let scratch = Scratch::new();
    record(&scratch, "default");
    for name in RESOURCES {
        let report = scratch.report(&["report", "-r", name, "a.rtrace"], None);
        report.complete().only().has(name, &[("live.count", 3)]);
        assert_eq!(resources_of_sites(&report), [name].into());
        for (args, holds) in [
            (["plot", "totals", "-o", "out.svg"], name),
            (["plot", "flame", "-o", "out.svg"], "main"),
            (["export", "--format=csv", "-o", "out.csv"], name),
            (["export", "--format=folded", "-o", "out.txt"], "main"),
        ] {
            scratch.rtrace(&args).args(["-r", name, "a.rtrace"]).succeed();
            let text = fs::read_to_string(scratch.path(args[3])).unwrap();
            assert!(text.contains(holds), "{args:?} of {name}: {text}");
            fs::remove_file(scratch.path(args[3])).unwrap();
        }
        scratch.write("known", format!("{name}:^main$\n"));
        for (most, suppressions, status) in
            [(2, "/dev/null", LEAKS), (3, "/dev/null", 0), (0, "known", 0)]
        {
            let limit = format!("{name}.live.count={most}");
            let check = ["check", "-l", &limit, "--suppressions", suppressions];
            let check = scratch.report(&check, Some(&program(&scratch)));
            assert_eq!(check.output.status.code(), Some(status), "{check}");
        }
    }
}

#[test]
fn pmlogconfs_groups_log_every_resource() {
    let scratch = Scratch::new();
    let pmcd = Pmcd::start(&scratch);
    for (group, scope) in [("programs", "rtrace.program"), ("processes", "rtrace")] {
        let group = source("pmda/config/pmlogconf/rtrace").join(group);
        let group = fs::read_to_string(group).unwrap();
        let names = group.lines().filter_map(|line| line.strip_prefix('\t'));
        let logged = pmcd.client("pminfo").args(names).succeed().stdout;
        for (_, info) in resource::Resource::built_in() {
            assert!(logged.contains(&format!("{scope}.{}.alloc.count\n", info.name)), "{info:?}");
        }
    }
}

#[test]
fn an_own_module_takes_the_place_of_the_built_in_one() {
    for (name, other) in [("thread", "child"), ("child", "thread")] {
        let scratch = Scratch::new();
        build_starter(&scratch, name);
        let (program, own) = (program(&scratch), format!("custom.{name}"));
        let listed = program.clone().env("RTRACE_MODULES", format!("{name},default"));
        let (by_name, by_path) = (format!("default,{name}"), format!("./librtrace-{name}.so,all"));
        for stat in [
            scratch.report(&["stat", "-e", &by_name], Some(&program)),
            scratch.report(&["stat", "-e", &by_path], Some(&program)),
            scratch.report(&["stat"], Some(&listed)),
        ] {
            let process = stat.complete().only();
            process.has(&own, &[("live.count", 2)]).has(other, &[("live.count", 3)]);
            assert_eq!(process.get(&format!("{name}.live.count")), None);
        }

        // It is loaded only when it is named, also by an rtrace that runs under another.
        let nested = scratch.report(&["stat", "-e", "default"], Some(&scratch.traced(&program)));
        for stat in [scratch.stat(&program), nested] {
            let process = stat.named("namesake")[0].has(name, &[("live.count", 3)]);
            assert_eq!(process.get(&format!("{own}.live.count")), None);
        }
    }
}

#[test]
fn an_own_module_can_wrap_what_the_agent_wraps() {
    let scratch = Scratch::new();
    let description = "module thread\ninclude <pthread.h>\nresource thread: threads
        int pthread_create(pthread_t *id, const pthread_attr_t *how, void *(*start)(void *), void *with);
            acquire thread(*id) if result == 0";
    scratch.write("thread.module", description);
    scratch.rtrace(&["module", "build", "thread.module"]).succeed();
    let stat = scratch.report(&["stat", "-e", "default,thread"], Some(&program(&scratch)));
    stat.complete().only().has("custom.thread", &[("live.count", 3)]);
}

#[test]
fn a_service_that_preloads_an_own_module_keeps_its_counts() {
    let scratch = Scratch::new();
    build_starter(&scratch, "thread");
    let preload = format!("LD_PRELOAD={}:./librtrace-thread.so", scratch.agent().display());
    for modules in ["", "memory", "memory,thread"] {
        let env = scratch.command("env").args([&preload, &format!("RTRACE_MODULES={modules}")]);
        let stat = scratch.stat(&program(&scratch).under(env));
        let service =
            stat.complete().named("namesake")[0].has("custom.thread", &[("live.count", 2)]);
        assert_eq!(service.get("thread.live.count"), None);
    }
}

#[test]
#[ignore = "slow"]
fn an_own_resource_wins_its_name_in_filters_limits_and_suppressions() {
    for name in RESOURCES {
        let scratch = Scratch::new();
        scratch.rtrace(&["module", "new", name]).succeed();
        let description = fs::read_to_string(scratch.path(format!("{name}.module"))).unwrap();
        scratch.write("m.module", description.replace(&format!("\nmodule {name}"), "\nmodule m"));
        scratch.rtrace(&["module", "build", "m.module"]).succeed();
        record(&scratch, "default,m");
        let own = format!("custom.{name}");
        for word in [name, &own] {
            let report = scratch.report(&["report", "-r", word, "a.rtrace"], None);
            assert_eq!(resources_of_sites(&report), [&*own].into());
            scratch.write("known", format!("{word}:^main$\n"));
            for (most, suppressions, status) in
                [(1, "/dev/null", LEAKS), (2, "/dev/null", 0), (0, "known", 0)]
            {
                let limit = format!("{word}.live.count={most}");
                let check =
                    ["check", "-e", "default,m", "-l", &limit, "--suppressions", suppressions];
                let check = scratch.report(&check, Some(&program(&scratch)));
                assert_eq!(check.output.status.code(), Some(status), "{check}");
            }
        }
    }
}

#[test]
fn a_trace_has_figures_only_for_what_its_agent_knew() {
    let scratch = Scratch::new();
    let old = source("src/tracing/trace/tests/version-1.rtrace");
    let old = scratch.report(&["report", old.to_str().unwrap()], None);
    assert!(old.processes().iter().any(|process| process.get("file.fp.live.count").is_some()));
    scratch.rtrace(&["record", "-q", "-o", "a.rtrace", "--", "true"]).succeed();
    let new = scratch.report(&["report", "a.rtrace"], None);
    for key in RESOURCES.map(|name| format!("{name}.live.count")) {
        assert!(old.processes().iter().all(|process| process.get(&key).is_none()), "{old}");
        assert_eq!(new.only().metric(&key), 0);
    }
}

#[test]
fn sp_rtraces_commands_have_none_of_them() {
    let scratch = Scratch::new();
    let old = |name: &str| scratch.command(scratch.installed("usr/bin").join(name));
    let listed = old("sp-rtrace").arg("-l").succeed().stdout;
    assert_eq!(listed, "memory\nfile\nshmposix\nshmsysv\nmemtransfer\ngobject\nqobject\npagemap\n");
    old("sp-rtrace").args(["-e", "thread", "-x", "true"]).output().says("no module `thread`");

    record(&scratch, "default");
    let text = old("sp-rtrace-postproc").args(["-i", "a.rtrace"]).succeed().stdout;
    let graph = old("rtrace-calltree").arg("a.rtrace").succeed().stdout;
    for (output, kept) in [(text, "inotify_init<fd>"), (graph, "malloc<memory>")] {
        assert!(output.contains(kept), "{output}");
        let theirs = ["thread", "child", "watches", "inotify_add_watch", "vfork"];
        let mut words = output.split(|c: char| !c.is_alphanumeric() && c != '_');
        assert_eq!(words.find(|word| theirs.contains(word)), None, "{output}");
    }

    for modules in [&[][..], &["-e", "all"]] {
        let scratch = Scratch::new();
        let tracer = scratch.command(scratch.installed("usr/bin/sp-rtrace")).args(modules);
        program(&scratch).under(tracer.args(["-s", "-x"])).succeed();
        scratch.shell("mv *-0.rtrace a.rtrace").succeed();
        let report = scratch.report(&["report", "a.rtrace"], None);
        let counted = ["file.fd", "thread", "child"]
            .map(|name| report.only().get(&format!("{name}.live.count")));
        assert!(matches!(counted, [Some(_), None, None]), "{report}");
    }
}

#[test]
fn a_type_in_sp_rtraces_text_stays_the_users_own() {
    let scratch = Scratch::new();
    let text = "version=2.0, process=app, pid=7\n<1> : thread (workers)\n1. spawn(40) = 0x10\n";
    scratch.write("a.txt", text);
    let report = scratch.report(&["report", "a.txt"], None);
    report.only().has("custom.thread", &[("live.count", 1), ("live.bytes", 40)]);
}

#[test]
#[ignore = "needs tmux"]
fn top_shows_the_sites_of_each() {
    let scratch = Scratch::new();
    let _running = scratch.traced(&program(&scratch)).ready();
    let terminal = Terminal::start(&scratch, &scratch.rtrace(&["top", "-d", "0.5"]));
    terminal.see(1..3, &["namesake"]);
    terminal.press(&["Enter"]);
    for name in RESOURCES {
        terminal.see(1..18, &[&format!("{name}    "), " 3 ", "main namesake.c:"]);
    }
}
