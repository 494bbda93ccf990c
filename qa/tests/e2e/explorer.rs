//! The HTML pages in real browsers. The traces are made here, and the checks are in `qa/browser`.

use std::fs;

use qa::shop::Shop;
use qa::{Cmd, Scratch, browser, source, synthetic};

const EXPLORED: &str = "answers/explored.cpp";

fn build(scratch: &Scratch, file: &str, output: &str) -> Cmd {
    let include = format!("-I{}", scratch.installed("usr/include").display());
    scratch.command(scratch.compile(file, output, &[&include, "-O1"]))
}

fn record(scratch: &Scratch, program: &Cmd, trace: &str) {
    program.under(scratch.rtrace(&["record", "--scan", "-qo", trace])).succeed();
}

fn explore_in(browser: &str) {
    let scratch = Scratch::new();
    record(&scratch, &build(&scratch, EXPLORED, "explored"), "t");
    browser::script(&scratch, "explorer.test.js", browser).succeed();
}

#[test]
#[ignore = "needs Chromium"]
fn every_view_has_the_figures_of_the_report_in_chromium() {
    explore_in("chromium");
}

#[test]
#[ignore = "needs Firefox"]
fn every_view_has_the_figures_of_the_report_in_firefox() {
    explore_in("firefox-esr");
}

#[test]
#[ignore = "needs Chromium"]
fn checks_snapshots_large_traces_and_two_builds_have_pages() {
    let scratch = Scratch::new();
    let old = build(&scratch, EXPLORED, "explored");
    record(&scratch, &old, "old");
    let trace = fs::read(scratch.path("old")).unwrap();
    scratch.write("cut", &trace[..trace.len() - 1]);
    scratch.write("known", "leak:lose_one_of\n");
    let check = scratch.rtrace(&["check", "--suppressions=known", "--html=check.html", "--source"]);
    old.under(check).output().says("check failed");

    let text = fs::read_to_string(source("qa/programs").join(EXPLORED)).unwrap();
    let text = text.replace("30000", "40000").replace("step == 8", "step < 0");
    let edited = scratch.write("2/explored.cpp", format!("// One more line.\n{text}"));
    record(&scratch, &build(&scratch, edited.to_str().unwrap(), "2/explored"), "new");

    record(&scratch, &build(&scratch, "answers/many_stacks.c", "many"), "large");
    record(&scratch, &build(&scratch, "answers/workers.c", "parent"), "workers");
    synthetic::slowly_scanned(&scratch.path("scanned"));
    let mut shop = Shop::start(&scratch, &["--sample-bytes", "4096"]);
    shop.run("order 2000, cache 500");
    scratch.rtrace(&["snapshot", "-p", &shop.pid(), "-o", "snapshot"]).succeed();
    browser::script(&scratch, "pages.test.js", "chromium").succeed();
}
