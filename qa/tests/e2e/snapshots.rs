//! `rtrace snapshot`, and the commands that open one.

use std::fs;

use qa::shop::{BLOCK, Shop, line};
use qa::{Output, Report, Scratch, years};
use serde_json::{Value, json};

fn take(scratch: &Scratch, flags: &[&str], file: &str) {
    assert_eq!(scratch.rtrace(&["snapshot", "-qfo", file]).args(flags).succeed().stderr, "");
}

fn run(scratch: &Scratch, words: &str) -> Output {
    scratch.rtrace(&[]).args(words.split(' ')).output()
}

fn site<'a>(report: &'a Report, function: &str) -> &'a Value {
    let mut sites = report.json["sites"].as_array().unwrap().iter();
    sites
        .find(|site| site["name"] == line(function))
        .unwrap_or_else(|| panic!("{function}: {report}"))
}

/// One of a shop with known figures, in the file `s`, and with nothing left of the program.
fn known() -> Scratch {
    let scratch = Scratch::new();
    let mut shop = Shop::exact(&scratch);
    shop.run("order 300, cache 50, evict 20, log 4");
    take(&scratch, &["-p", &shop.pid()], "s");
    shop.run("order 1");
    shop.0.finish();
    fs::remove_file(scratch.path("shop")).unwrap();
    scratch
}

fn has_known_figures(scratch: &Scratch, file: &str, lines: [String; 3]) {
    let report = scratch.report(&["report", file], None);
    report.complete().only().has("memory", &[("live.count", 330), ("free.count", 20)]);
    let sites = report.json["sites"].as_array().unwrap().iter();
    let sites: Vec<_> =
        sites.map(|site| json!([site["name"], site["sampled"], site["metrics"]])).collect();
    let heap = |alloc, live| json!({"alloc.count": alloc, "alloc.bytes": alloc * BLOCK, "live.count": live, "live.bytes": live * BLOCK});
    let expected = [
        json!([lines[0], true, heap(300, 300)]),
        json!([lines[1], true, heap(50, 30)]),
        json!([lines[2], false, {"alloc.count": 4, "live.count": 4}]),
    ];
    assert_eq!(sites, expected);
    assert_eq!(report.json["sites"][2]["example"]["path"], "/dev/full");
}

#[test]
fn a_snapshot_has_each_sites_figures_and_names_with_no_program_at_hand() {
    let scratch = known();
    has_known_figures(&scratch, "s", ["take_order", "fill_cache", "open_log"].map(line));
    let text = run(&scratch, "report s").stdout;
    let first = format!(
        "memory: held\n  1. ~293.0 KiB in 300 allocations (90.9%) by malloc from {}",
        line("take_order")
    );
    assert!(text.starts_with("Snapshot at 20") && text.contains(&first), "{text}");
    assert!(text.contains("  1. 4 allocations") && text.contains("~ is an estimate"), "{text}");
    assert!(!text.contains("peak\n") && !text.contains("temporary"), "{text}");
    let filtered = scratch.report(&["report", "s", "--function", "fill_cache"], None);
    assert_eq!(filtered.json["sites"].as_array().unwrap().len(), 1);
}

#[test]
fn the_first_snapshots_still_open() {
    let fixture = qa::source("src/tracing/trace/tests/version-1.snapshot");
    let lines = ["take_order shop.c:27", "fill_cache shop.c:32", "open_log shop.c:37"];
    has_known_figures(&Scratch::new(), fixture.to_str().unwrap(), lines.map(String::from));
}

#[test]
fn pictures_and_exports_have_the_figures_and_mark_the_estimates() {
    let scratch = known();
    for (words, parts) in [
        ("plot flame s -o -", &["memory: held, by stack", "take_order: about 293.0 KiB"][..]),
        ("plot flame s -o - --by allocated", &["fill_cache: about 48.8 KiB"]),
        ("plot calltree s -o - --format dot", &["take_order", "sites are estimates"]),
        ("export s --format folded", &["take_order;xmalloc;malloc 300000", "are estimates"]),
        ("export s --format folded -r file.fd", &["open_log;open 4"]),
        (
            "export s --format csv",
            &["stack,sampled\r", ",50,50000,,30,30000,,,,,,\"fill_cache", "\",false\r"],
        ),
    ] {
        let output = run(&scratch, words);
        let text = format!("{}{}", output.stdout, output.stderr);
        assert!(
            output.status.success() && parts.iter().all(|part| text.contains(part)),
            "{words}: {text}"
        );
    }
}

#[test]
fn what_needs_events_is_refused_with_the_reason() {
    let scratch = known();
    let record = scratch.rtrace(&["record", "-qo", "t", "--", "true"]);
    record.succeed();
    let plots =
        ["totals", "activity", "lifetime", "histogram-count", "flame --by peak", "calltree --args"];
    let plots = plots.map(|kind| format!("plot {kind} s -o x.svg"));
    let filters = ["-t 1", "-c none", "-s 8", "--time 1-", "--until 1", "--verdict lost"];
    let reports = ["--by peak", "--by temporary"]
        .iter()
        .chain(&filters)
        .map(|flag| format!("report s {flag}"));
    let others =
        ["export s --format massif", "export s --format sp-rtrace", "pagemap s", "diff s s -s 8"];
    for words in plots.into_iter().chain(reports).chain(others.map(String::from)) {
        let output = run(&scratch, &words);
        assert_eq!((output.status.code(), &*output.stdout), (Some(1), ""), "{words}");
        output.says("is a snapshot").says("rtrace record -p");
    }
    assert!(!scratch.path("x.svg").exists());
    run(&scratch, "diff s t").says("a snapshot cannot be compared with a trace");
    run(&scratch, "report t --json s").says("it is a trace");
}

#[test]
#[ignore = "needs pprof"]
fn pprof_shows_only_what_a_snapshot_has() {
    let scratch = known();
    assert!(run(&scratch, "export s --format pprof -o heap").status.success());
    let raw = scratch.shell("go tool pprof -raw heap").succeed().stdout;
    assert!(raw.contains("inuse_space/bytes[dflt]\n") && raw.contains("are estimates"), "{raw}");
}

#[test]
fn a_diff_puts_first_what_gained_most_and_has_exact_totals() {
    let scratch = Scratch::new();
    let mut shop = Shop::start(&scratch, &["--sample-bytes", "65536"]);
    shop.run("order 100000");
    take(&scratch, &["-p", &shop.pid()], "a");
    // The cache grows by a greater share, and the orders by more.
    shop.run("order 20000, cache 5000, log 3");
    take(&scratch, &["-p", &shop.pid()], "b");
    shop.run("evict 5000, cache 5000");
    take(&scratch, &["-p", &shop.pid()], "c");

    let diff = scratch.report(&["diff", "a", "b", "--group", "line"], None);
    let names: Vec<_> =
        diff.json["sites"].as_array().unwrap().iter().map(|it| it["name"].clone()).collect();
    assert_eq!(names, ["take_order", "fill_cache", "open_log"].map(line));
    let growth = site(&diff, "take_order")["metrics"]["growth.bytes"].as_u64().unwrap();
    assert!(growth.abs_diff(20_000 * BLOCK) < 6_000 * BLOCK, "{diff}");
    assert_eq!(diff.json["resources"][0]["metrics"]["growth.bytes"], 25_000 * BLOCK);
    assert_eq!(site(&diff, "open_log")["series"]["live.count"], json!([0, 3]));
    assert!(run(&scratch, "diff a b").stdout.contains("  1. memory ~+"));
    run(&scratch, "diff b a").says("not in order of time");

    // A cache of the same size has other samples, which pass for a change in one diff of twenty.
    let mut sure = 0;
    for _ in 0..10 {
        fs::rename(scratch.path("c"), scratch.path("b")).unwrap();
        shop.run("evict 5000, cache 5000");
        take(&scratch, &["-p", &shop.pid()], "c");
        let diff = scratch.report(&["diff", "b", "c"], None);
        assert_eq!(site(&diff, "take_order")["trend"], "steady");
        let trend = site(&diff, "fill_cache")["trend"].clone();
        sure += usize::from(trend != "uncertain" && trend != "steady");
    }
    assert!(sure <= 5, "{sure}");
}

#[test]
fn what_a_new_worker_inherited_has_not_grown() {
    let scratch = Scratch::new();
    let mut shop = Shop::exact(&scratch);
    shop.run("cache 1000");
    take(&scratch, &["-p", &shop.pid()], "a");
    shop.run("hire 10, hire 10, hire 10");
    take(&scratch, &["-p", &shop.pid()], "b");
    let diff = scratch.report(&["diff", "a", "b", "--group", "line"], None);
    assert_eq!(diff.json["sites"][0]["name"], line("take_order"));
    assert_eq!(site(&diff, "take_order")["metrics"]["growth.count"], 30);
    assert_eq!(site(&diff, "fill_cache")["metrics"]["growth.count"], 0);
    assert!(run(&scratch, "diff a b").stdout.contains("Of 1 -> 4 processes"));
}

#[test]
fn a_process_comes_with_its_workers_and_a_program_with_all_its_processes() {
    let scratch = Scratch::new();
    let (mut shop, _other) = (Shop::exact(&scratch), Shop::exact(&scratch));
    shop.run("hire 10, hire 20, helper 0");
    let count = |flags: &[&str]| {
        take(&scratch, flags, "s");
        let report = scratch.report(&["report", "s"], None);
        report.processes().iter().map(|it| it.metric("memory.alloc.count")).collect::<Vec<_>>()
    };
    assert_eq!(count(&["--program", "shop"]), [0, 0, 10, 20]);
    assert_eq!(count(&["-p", &shop.pid()]), [0, 10, 20]);
    let text = run(&scratch, "report s").stdout;
    assert!(
        text.contains(&format!(
            "30 allocations (100.0%) by malloc from {} in 2 processes",
            line("take_order")
        )),
        "{text}"
    );
    run(&scratch, "snapshot --program shoo").says("choose from cat, shop");
    run(&scratch, "snapshot --program shop --dead").says("rtrace stat --dead");
    run(&scratch, "snapshot -p 1").says("process 1");
    run(&scratch, "snapshot --program shop -o s").says("--force");
    ["shop.snapshot", "shop.1.snapshot"]
        .iter()
        .for_each(|name| _ = run(&scratch, "snapshot --program shop").says(name));
    let piped = scratch.shell(r#""$0" snapshot --program shop -o - | "$0" report -"#);
    assert!(piped.arg(scratch.installed("usr/bin/rtrace")).succeed().stdout.contains("take_order"));
}

#[test]
fn a_full_table_and_the_level_count_are_said() {
    let scratch = Scratch::new();
    let _full = scratch.traced(&years::program(&scratch, "hold 5000 wait 0")).ready();
    take(&scratch, &["--program", "years"], "s");
    let report = scratch.report(&["report", "s"], None);
    let sites = years::sites(report.warns("has been full"), 0, "mapping.anon");
    assert_eq!((years::sum(&sites, "live.count"), &sites[0]["name"]), (5000, &json!("other")));
    assert!(sites.len() > 4000);

    let mut shop = Shop::start(&scratch, &["--level", "count"]);
    shop.run("order 7");
    take(&scratch, &["-p", &shop.pid()], "s");
    scratch
        .report(&["report", "s"], None)
        .warns("level count")
        .only()
        .has("memory", &[("live.count", 7)]);
}
