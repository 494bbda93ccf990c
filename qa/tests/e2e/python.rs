//! Python's frames and small objects.

use std::collections::{BTreeMap, BTreeSet};

use qa::python::{
    VERSIONS, counts_as_python_does, from_conda, has_pythons_stacks, script, sites_of,
};
use qa::workload::PYTHON;
use qa::{Cmd, LEAKS, Pmcd, Report, Scratch, require, source, wait_for};
use rustix::process::Signal;

/// Such as `lose habits.py:17`, for the line that ends with the function's name in a comment.
fn line(file: &str, function: &str) -> String {
    format!("{function} {}", qa::place_of(&format!("python/{file}"), &format!("# {function}\n")))
}

fn habit(scratch: &Scratch, case: &str) -> Cmd {
    script(scratch, PYTHON, "habits.py").arg(case)
}

fn names<'a>(report: &'a Report, function: &'a str) -> Vec<&'a str> {
    sites_of(report, function).map(|site| site["name"].as_str().unwrap()).collect()
}

fn exactly(scratch: &Scratch, cmd: &Cmd) -> Report {
    scratch.report(&["stat", "-n", "9999", "--sample-bytes", "1"], Some(cmd))
}

#[test]
#[ignore = "needs Python"]
fn stacks_are_those_of_traceback_in_debians_python() {
    assert!(has_pythons_stacks(&Scratch::new(), PYTHON, 1, 20) > 20);
}

#[test]
#[ignore = "needs Python"]
fn code_that_another_thread_compiles_at_an_old_address_has_its_own_line() {
    let scratch = Scratch::new();
    let record = scratch.rtrace(&["record", "-q", "-o", "t", "--"]);
    script(&scratch, PYTHON, "handover.py").under(record).succeed();
    let report = scratch.report(&["report", "t"], None);
    let lines = names(&report, "valloc").into_iter().map(|it| it.split(", in ").next().unwrap());
    let expected = (1..=20).map(|line| format!("<module> job.py:{line}"));
    assert_eq!(BTreeSet::from_iter(lines.map(str::to_owned)), BTreeSet::from_iter(expected));
}

#[test]
#[ignore = "needs Python"]
fn each_of_thousands_of_busy_lines_keeps_its_own_blocks() {
    let scratch = Scratch::new();
    scratch.recorded(&["-q"], &script(&scratch, PYTHON, "revisit.py")).succeed();
    let by_line = |size| {
        let report = scratch.report(&["report", "t", "--size", size], None);
        let mut counts = BTreeMap::new();
        for site in report.complete().json["sites"].as_array().unwrap() {
            let name = site["name"].as_str().unwrap().split(", in ").next().unwrap();
            *counts.entry(name.to_owned()).or_default() +=
                site["metrics"]["alloc.count"].as_u64().unwrap();
        }
        counts
    };
    let jobs = (2..=4001).map(|line| (format!("<module> job.py:{line}"), 20));
    assert!(by_line("3001") == BTreeMap::from_iter(jobs));
    assert_eq!(by_line("3033"), BTreeMap::from([(line("revisit.py", "<module>"), 1600)]));
    let replaced = (1001..=1200).map(|line| (format!("twice revisit.py:{line}"), 1));
    assert_eq!(by_line("2001"), BTreeMap::from_iter(replaced));
}

#[test]
#[ignore = "fetches Python"]
fn stacks_are_those_of_traceback_in_the_newest_python() {
    let scratch = Scratch::new();
    let python = from_conda(&scratch, VERSIONS[VERSIONS.len() - 1], &[]);
    require!(python.is_some(), "micromamba is not installed");
    let python = python.unwrap();
    assert!(has_pythons_stacks(&scratch, &python, 3, 20) > 20);
    counts_as_python_does(&scratch, &python);

    // The numbers by which code objects differ begin anew in each subinterpreter.
    let stat = scratch.report(
        &["stat", "-e", "file"],
        Some(&script(&scratch, &python, "habits.py").arg("subinterpreters")),
    );
    let lines = sites_of(&stat, "fcntl").filter_map(|site| {
        site["stack"].as_array()?.iter().find(|it| it["kind"] == "python")?["line"].as_u64()
    });
    assert_eq!(BTreeSet::from_iter(lines), BTreeSet::from_iter(1..=6), "{stat}");
}

#[test]
#[ignore = "needs Python"]
fn python_and_native_frames_are_in_their_true_order_and_text_hides_the_interpreters() {
    let scratch = Scratch::new();
    scratch.recorded(&["-q"], &habit(&scratch, "order")).succeed();
    let report = scratch.report(&["report", "t", "--function", "valloc"], None);
    let stack = sites_of(&report, "valloc").next().unwrap()["stack"].as_array().unwrap();
    let known = ["lose", "order.<locals>.<lambda>", "qsort_r", "order", "<module>", "Py_BytesMain"];
    let functions = stack.iter().filter_map(|it| it["function"].as_str());
    let functions = functions.map(|it| it.trim_start_matches("__GI_").trim_start_matches("__"));
    assert_eq!(Vec::from_iter(functions.filter(|it| known.contains(it))), known);

    let text = |flags: &[&str]| {
        scratch
            .rtrace(&["report", "t", "-b", "99", "--function", "valloc"])
            .args(flags)
            .succeed()
            .stdout
    };
    let (plain, whole) = (text(&[]), text(&["--interpreter-frames"]));
    assert!(plain.contains(&format!("from {}", line("habits.py", "lose"))), "{plain}");
    assert!(
        plain.contains("<module> at ")
            && !plain.contains("EvalFrame")
            && whole.contains("EvalFrame"),
        "{plain}{whole}"
    );
}

#[test]
#[ignore = "needs Python"]
fn every_reader_has_the_line_and_suppressions_match_it() {
    let scratch = Scratch::new();
    let (program, socket) = (habit(&scratch, "resources"), line("habits.py", "resources"));
    let stat = exactly(&scratch, &program);
    assert_eq!(
        (names(&stat, "socket"), names(&stat, "valloc")),
        (vec![&*socket], vec![&*line("habits.py", "lose")])
    );
    let native = scratch.report(&["stat", "--no-python-frames"], Some(&program));
    assert!(!native.json.to_string().contains("habits.py\",\"line"), "{native}");

    let check =
        |flags: &[&str]| program.under(scratch.rtrace(&["check"]).args(flags).arg("--")).output();
    assert_eq!(check(&[]).says(&line("habits.py", "lose")).status.code(), Some(LEAKS));
    let valgrinds = "{\nfrom Valgrind\nMemcheck:Leak\n...\nfun:_PyObject_MakeTpCall\nfun:_PyEval_EvalFrameDefault\n}";
    for pattern in ["leak:^lose$", "leak:python/habits.py", valgrinds] {
        scratch.write("known", pattern);
        assert!(check(&["--suppressions", "known"]).status.success(), "{pattern}");
    }

    let waits = format!(
        "import runpy, sys; sys.argv[1:] = ['resources']; runpy.run_path('{}'); print('ready', flush=True); input()",
        source("qa/programs/python/habits.py").display()
    );
    let running = scratch.traced(&scratch.command(PYTHON).args(["-c", &waits])).ready();
    scratch.rtrace(&["snapshot", "-o", "s", "-p", &running.pid().to_string()]).succeed();
    assert_eq!(names(&scratch.report(&["report", "s"], None), "socket"), [&socket]);
    let folded =
        scratch.rtrace(&["export", "--format", "folded", "-r", "file.fd", "s"]).succeed().stdout;
    assert!(folded.contains(";<module>;resources;socket.__init__;socket "), "{folded}");
    scratch.rtrace(&["plot", "flame", "-r", "file.fd", "-o", "f.svg", "s"]).succeed();
    scratch.rtrace(&["export", "--format", "pprof", "-r", "file.fd", "-o", "p", "s"]).succeed();
    scratch.shell("grep -q socket.__init__ f.svg && zgrep -q python/habits.py p").succeed();
}

#[test]
#[ignore = "needs Python"]
fn small_objects_are_counted_as_python_counts_them() {
    let scratch = Scratch::new();
    let (stat, bytes) = counts_as_python_does(&scratch, PYTHON);
    // An object of 400 bytes has 33 more, and pymalloc rounds that up to 448.
    assert!((bytes - 4000 * 448).abs() < 4000 * 4, "{bytes}");
    // It has 219 samples, so this is five standard deviations.
    let site = &stat.json["sites"][0];
    assert_eq!(site["name"], line("habits.py", "objects"));
    assert!(site["metrics"]["live.count"].as_u64().unwrap().abs_diff(4000) < 1350, "{site}");

    let record = scratch.rtrace(&["record", "-q", "-e", "python", "-o", "t", "--"]);
    habit(&scratch, "objects").arg("4000").under(record).succeed();
    let report = scratch.report(&["report", "t", "-s", "433"], None);
    assert_eq!(report.json["sites"][0]["metrics"]["live.requested"], 4000 * 433);

    let traced = habit(&scratch, "traced");
    assert_eq!(
        traced.under(scratch.rtrace(&["run", "-e", "python", "--"])).succeed().stdout,
        traced.succeed().stdout
    );
    scratch
        .report(&["stat", "-e", "python"], Some(&traced.env("PYTHONMALLOC", "malloc")))
        .output
        .says("python counts nothing");
}

#[test]
#[ignore = "fetches Python"]
fn threads_lose_no_small_object_with_one_gil_or_with_two() {
    const EACH: i64 = 5_000_000;
    let scratch = Scratch::new();
    let newest = from_conda(&scratch, VERSIONS[VERSIONS.len() - 1], &[]);
    require!(newest.is_some(), "micromamba is not installed");
    for python in [PYTHON.into(), newest.unwrap()] {
        let [none, many] = [0, EACH].map(|count| {
            let program = script(&scratch, &python, "parallel.py").arg(count.to_string());
            scratch.report(&["stat", "-e", "python"], Some(&program))
        });
        for name in ["python.alloc.count", "python.free.count"] {
            let added = many.complete().only().metric(name) - none.only().metric(name);
            // What the threads' start takes depends on their order.
            assert!((added - 2 * EACH).abs() < 5000, "{name} is {added} in {python:?}");
        }
    }
}

#[test]
#[ignore = "needs Python"]
fn finalization_greenlets_subinterpreters_and_forks_come_to_no_harm() {
    let scratch = Scratch::new();
    let run = scratch.rtrace(&["run", "-e", "default,python", "--sample-bytes", "256", "--"]);
    let daemons =
        habit(&scratch, "daemons").arg(scratch.compile("python/churn.c", "churn.so", &[]));
    (0..5).for_each(|_| {
        _ = daemons.clone().env("MALLOC_PERTURB_", "165").under(run.clone()).succeed()
    });
    for (case, count) in [("greenlets", 20), ("subinterpreters", 1), ("forks", 1)] {
        habit(&scratch, case).under(run.clone()).succeed();
        // A greenlet frees memory while its stack is being switched.
        scratch.recorded(&["-qA"], &habit(&scratch, case)).succeed();
        let report =
            scratch.report(&["report", "t", "--function", "valloc", "--group", "line"], None);
        let site = &report.complete().json["sites"][0];
        assert_eq!(
            (site["name"].as_str(), site["metrics"]["alloc.count"].as_i64()),
            (Some(&*line("habits.py", "lose")), Some(count))
        );
    }
    // The child's ledger needs the names that it has from its parent.
    let stat = scratch.report(&["stat", "-e", "file"], Some(&habit(&scratch, "forks")));
    assert_eq!(names(&stat, "socket"), [line("habits.py", "forks")]);
    assert_eq!(names(&stat, "fcntl"), [line("habits.py", "inherit"), line("habits.py", "inherit")]);
}

#[test]
#[ignore = "needs Python"]
fn a_library_that_takes_anothers_place_has_its_own_frames() {
    let scratch = Scratch::new();
    for name in ["one", "two"] {
        scratch.compile("python/opener.c", &format!("{name}.so"), &[&format!("-DNAME={name}")]);
    }
    scratch.recorded(&["-q", "-e", "file"], &habit(&scratch, "plugins")).succeed();
    let report = scratch.report(&["report", "t", "--group", "function"], None);
    let mut all = names(&report, "dup");
    all.sort();
    assert_eq!(all, ["one", "two"]);
}

#[test]
#[ignore = "needs Python"]
fn the_names_of_functions_that_are_gone_give_way() {
    let scratch = Scratch::new();
    let stat = scratch.report(&["stat"], Some(&habit(&scratch, "snippets")));
    assert_eq!(names(stat.complete(), "socket"), [line("habits.py", "snippets")]);
    assert!(!stat.output.stderr.contains("has been full"), "{}", stat.output);
}

#[test]
#[ignore = "needs Python"]
fn an_interpreter_that_is_loaded_later_has_frames_and_an_unknown_one_a_warning() {
    let scratch = Scratch::new();
    let library = scratch
        .command(PYTHON)
        .args(["-c", "import sysconfig; print(sysconfig.get_config_var('INSTSONAME'))"]);
    let host = scratch.program("python/embed.c", &[]).arg(library.succeed().stdout.trim());
    let stat =
        scratch.report(&["stat"], Some(&host.arg("import os\ndef copy(): os.dup(0)\ncopy()")));
    let copies = sites_of(stat.complete(), "fcntl").chain(sites_of(&stat, "dup"));
    let copies = copies.filter(|site| {
        site["stack"]
            .to_string()
            .contains(r#""kind":"python","function":"copy","file":"<string>","line":2"#)
    });
    assert_eq!(
        copies.map(|site| site["metrics"]["live.count"].as_i64().unwrap()).sum::<i64>(),
        2,
        "{stat}"
    );

    let future = scratch.program("python/future.c", &["-rdynamic"]);
    for command in [&["stat", "-e", "all"][..], &["check"]] {
        future.under(scratch.rtrace(command).arg("--")).succeed().says("only native frames");
    }
}

#[test]
#[ignore = "takes half a minute"]
fn the_three_leaks_of_a_flask_service_are_named_and_its_healthy_twin_has_none() {
    let scratch = Scratch::new();
    let serve = |name: &str, modules, leak| {
        let gunicorn = scratch.command("/usr/bin/gunicorn").args([
            "-w",
            "2",
            "-b",
            &format!("unix:{name}.socket"),
            "--pythonpath",
        ]);
        let gunicorn = gunicorn
            .arg(source("qa/programs/python"))
            .arg("shop:app")
            .env("PYTHONDONTWRITEBYTECODE", "1");
        let running = gunicorn
            .env("LEAK", leak)
            .under(scratch.rtrace(&["run", "-e", modules, "--name", name, "--"]))
            .spawn();
        wait_for("gunicorn", || {
            scratch.path(format!("{name}.socket")).exists().then_some(running.pid())
        });
        running
    };
    let _servers = [
        serve("leaky", "default,python", "1"),
        serve("healthy", "default,python", "0"),
        serve("plain", "default", "1"),
    ];
    let mut load = script(&scratch, PYTHON, "shop.py")
        .args(["leaky.socket", "healthy.socket", "plain.socket"])
        .spawn();
    load.expect_line("warm");
    let (pmcd, mut watch) =
        (Pmcd::start(&scratch), scratch.rtrace(&["leaks", "--json", "out.json"]).spawn());

    let leaks = [("python", "remember"), ("memory", "render"), ("file.fd", "notify")];
    // Before 3.12 a comprehension is a function of its own.
    let place = |function| line("shop.py", function).split_once(' ').unwrap().1.to_owned();
    let is_named = |verdicts: &[String]| {
        leaks.iter().all(|(resource, function)| {
            verdicts.iter().any(|it| {
                it.starts_with(&format!("leaky/{resource}/")) && it.contains(&place(function))
            })
        })
    };
    let metrics = wait_for("the three lines", || {
        Some(Vec::from_iter(pmcd.values("rtrace.leak.duration").into_keys()))
            .filter(|it| is_named(it))
    });
    let mut text = String::new();
    while !(text.contains("leaky leaks Python objects") && text.contains("-e default,python")) {
        text += &(watch.read_line() + "\n");
    }
    std::thread::sleep(std::time::Duration::from_secs(3));
    watch.signal(Signal::INT);
    let report = Report::read(&scratch.path("out.json"), watch.finish());
    let all = report.json["verdicts"].as_array().unwrap().iter();
    let verdicts =
        Vec::from_iter(all.map(|it| {
            format!("{} {}", it["id"].as_str().unwrap(), it["name"].as_str().unwrap_or(""))
        }));
    assert!(is_named(&verdicts), "{text}{verdicts:#?}");
    assert!(
        !verdicts.iter().chain(&metrics).any(|it| it.starts_with("healthy/")),
        "{text}{metrics:#?}"
    );
}
