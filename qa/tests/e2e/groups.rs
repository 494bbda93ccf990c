//! Stacks pooled by line, and JSON of a usable size. By construction `spread.c` holds 40,000 bytes
//! through each of 256 stacks of one line, and 1,000,000 from each of 12 other lines.

use qa::{Cmd, Pmcd, Scratch, Terminal, wait_for};
use serde_json::{Value, json};

use crate::names::{first, planted};

fn spread(scratch: &Scratch) -> Cmd {
    scratch.program("planted/spread.c", &["-O0"]).env("RTRACE_SAMPLE_BYTES", "1")
}

fn line() -> String {
    format!("spread {}", planted("spread.c", "LEAK"))
}

fn record(scratch: &Scratch, trace: &str, args: &[&str]) {
    spread(scratch)
        .args(args)
        .under(scratch.rtrace(&["record", "-q", "-o", trace, "--"]))
        .succeed();
}

fn sites(scratch: &Scratch, args: &[&str]) -> Vec<Value> {
    scratch.report(args, None).complete().json["sites"].as_array().unwrap().clone()
}

#[test]
fn text_shows_a_line_once_with_its_total_and_its_heaviest_stack() {
    let scratch = Scratch::new();
    record(&scratch, "t", &["1"]);
    let report = scratch.rtrace(&["report", "--by", "live", "t"]).succeed().stdout;
    let check = spread(&scratch).arg("1").under(scratch.rtrace(&["check", "--"])).output().stderr;
    for text in [&report, &check] {
        let head = first(text, " from ");
        assert!(head.contains("9.8 MiB in 256 allocations") && head.ends_with(&line()), "{text}");
        assert!(text.contains("256 stacks; the heaviest has 39.1 KiB in 1 allocation\n"), "{text}");
        assert_eq!(text.matches(&line()).count(), 1, "{text}");
    }
    assert!(check.contains("and 3 more sites"), "{check}");
    let stacks =
        scratch.rtrace(&["report", "--by", "live", "--group", "stack", "t"]).succeed().stdout;
    assert!(
        first(&stacks, " from ").contains(" singles ") && !stacks.contains(&line()),
        "{stacks}"
    );

    let stat = spread(&scratch).arg("1").under(scratch.rtrace(&["stat", "--"])).succeed().stderr;
    let rows: Vec<_> = stat.split_once("top sites").unwrap().1.lines().skip(1).collect();
    assert!(
        rows[0].contains("256") && rows[0].contains("9.8 MiB") && rows[0].contains(&line()),
        "{stat}"
    );
    assert!(rows[1].contains("256 stacks; the heaviest has ~39.1 KiB, under walk"), "{stat}");
    assert!(stat.lines().all(|line| line.len() <= 100), "{stat}");
}

#[test]
fn text_pools_processes_and_json_keeps_them_apart() {
    let scratch = Scratch::new();
    record(&scratch, "t", &["1", "3"]);
    let report = scratch.rtrace(&["report", "--by", "live", "t"]).succeed().stdout;
    let head = first(&report, " by malloc ");
    assert!(
        head.contains(" in 768 allocations (46.0%)") && head.ends_with(" in 3 processes"),
        "{report}"
    );
    let lines = sites(&scratch, &["report", "--group", "line", "t"]);
    let images: Vec<_> =
        lines.iter().filter(|site| site["name"] == line()).map(|site| &site["image"]).collect();
    assert_eq!(images, [0, 1, 2]);
}

#[test]
fn each_grouping_sums_its_own_stacks() {
    let scratch = Scratch::new();
    record(&scratch, "t", &["1"]);
    let program = spread(&scratch).arg("1");
    let file = qa::source("qa/programs/planted/spread.c").display().to_string();
    for (grouping, name, count) in [
        ("line", line(), 256),
        ("function", "singles".into(), 12),
        ("file", file, 268),
        ("library", program.program().display().to_string(), 268),
    ] {
        // The buffers of stdio come from `main`, and stay live.
        let buffers = if count == 268 { 2 } else { 0 };
        let report = scratch.report(&["report", "-r", "memory", "--group", grouping, "t"], None);
        let stat = scratch.report(&["stat", "--group", grouping], Some(&program));
        let check = scratch.report(&["check", "--group", grouping], Some(&program));
        for (report, count) in [(report, count + buffers), (stat, count + buffers), (check, count)]
        {
            let site = &report.json["sites"][0];
            let found = json!([site["name"], site["stacks"], site["metrics"]["live.count"]]);
            assert_eq!(found, json!([name, count, count]), "{grouping}");
        }
    }
    let stacks = sites(&scratch, &["report", "-r", "memory", "t"]);
    assert!(stacks.len() == 270 && stacks.iter().all(|site| site.get("stacks").is_none()));
}

#[test]
fn a_diff_pools_too() {
    let scratch = Scratch::new();
    record(&scratch, "a", &["1"]);
    record(&scratch, "b", &["3"]);
    let text = scratch.rtrace(&["diff", "a", "b"]).succeed().stdout;
    assert!(
        first(&text, " from ").ends_with(&format!("+19.5 MiB in +512 by malloc from {}", line())),
        "{text}"
    );
    assert!(text.contains("256 stacks") && !text.contains("  2. "), "{text}");
    let lines = sites(&scratch, &["diff", "--group", "line", "a", "b"]);
    assert_eq!(lines[0]["series"]["live.count"], json!([256, 768]));
    assert_eq!(sites(&scratch, &["diff", "a", "b"])[0]["series"]["live.count"], json!([1, 3]));
}

#[test]
fn the_pmda_exports_the_heaviest_of_many_small_stacks() {
    let scratch = Scratch::new();
    let _running = scratch.traced(&spread(&scratch).arg("1")).ready();
    let pmcd = Pmcd::start(&scratch);
    for owner in ["site", "program.site"] {
        let value = |leaf: &str| {
            let mut values = pmcd.values(&format!("rtrace.{owner}.memory.{leaf}")).into_iter();
            values.find(|(name, _)| name.ends_with(&line())).map(|(_, value)| value)
        };
        wait_for("the line", || value("line.stacks").filter(|stacks| stacks == "256"));
        assert_eq!([value("live.count"), value("line.count")].map(Option::unwrap), ["1", "256"]);
    }
}

#[test]
#[ignore = "needs tmux"]
fn top_pools_here_and_through_pmcd() {
    let scratch = Scratch::new();
    let _running = scratch.traced(&spread(&scratch).arg("1")).ready();
    let (pmcd, elsewhere) = (Pmcd::start(&scratch), Scratch::new());
    let remote = elsewhere.rtrace(&["top", "--host", &format!("127.0.0.1:{}", pmcd.port)]);
    for (scratch, top) in [(&scratch, scratch.rtrace(&["top"])), (&elsewhere, remote)] {
        let terminal = Terminal::start(scratch, &top);
        terminal.see(2..3, &["spread"]);
        terminal.press(&["Enter"]);
        terminal.see(2..3, &["256", "9.8 MiB", &line()]);
        terminal.see(.., &["the heaviest of 256 stacks"]);
    }
}

#[test]
fn brief_json_has_only_what_the_text_would() {
    let scratch = Scratch::new();
    record(&scratch, "t", &["1"]);
    let brief = |flags: &str| {
        let args = format!("report -r memory --brief {flags} t");
        sites(&scratch, &args.split(' ').collect::<Vec<_>>())
    };
    let [site] = &brief("--by live -n 1 -b 2 --group line")[..] else { panic!() };
    assert_eq!((&site["name"], &site["truncated"]), (&json!(line()), &json!(true)));
    assert_eq!(site["stack"].as_array().unwrap().len(), 2);
    assert_eq!(brief("--by live -n 7").len(), 7);
    assert_eq!(brief("--by live,peak -n 7").len(), 7);
    assert_eq!(brief("--by temporary").len(), 0);

    let [site] = &brief("--by live -n 1 -b 1 --group line --not-mine ^spread$,^walk$")[..] else {
        panic!()
    };
    assert_eq!(
        json!([site["stack"][0]["function"], site["skipped"], site["call"]]),
        json!(["main", 10, "walk"])
    );
    assert_eq!(scratch.rtrace(&["report", "--brief", "t"]).output().status.code(), Some(2));
}

#[test]
fn brief_is_suggested_before_very_much_json() {
    let scratch = Scratch::new();
    let years = qa::years::program(&scratch, "stacks 30000");
    scratch.recorded(&["-q"], &years).succeed();
    let size = |name| scratch.path(name).metadata().unwrap().len();
    let whole = scratch.rtrace(&["report", "--json", "whole", "t"]).succeed();
    let estimate = whole.says("--brief").stderr.split(' ').nth(3).unwrap().parse::<f64>().unwrap();
    assert!((0.8..1.25).contains(&(estimate / (size("whole") >> 20) as f64)), "{whole}");
    assert_eq!(scratch.rtrace(&["report", "--brief", "--json", "brief", "t"]).succeed().stderr, "");
    assert!(size("brief") < 50_000, "{}", size("brief"));
}

#[test]
fn asking_for_lost_blocks_without_a_scan_says_how_to_get_one() {
    let scratch = Scratch::new();
    record(&scratch, "t", &["1"]);
    scratch.report(&["report", "--by", "lost", "t"], None).warns("no scan").warns("record --scan");
    scratch.rtrace(&["report", "--by", "live,lost", "t"]).succeed().says("no scan");
    assert_eq!(scratch.rtrace(&["report", "t"]).succeed().stderr, "");
}
