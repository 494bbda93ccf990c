//! The time and size of each picture, on a synthetic trace.

use std::time::Instant;

use crate::Bench;
use crate::compare::verdict;

pub fn charts(bench: &Bench) {
    let scratch = &bench.scratch;
    qa::synthetic::churn(&scratch.path("t"), 15_000_000);
    let kinds = "totals,totals --by site,activity,lifetime,histogram-count,histogram-size,calltree --released,flame --by allocated";
    let plots = kinds
        .split(',')
        .flat_map(|kind| ["p.svg", "p.png"].map(|file| (format!("plot {kind} -o"), file)));
    for (words, file) in plots.chain([("report --html".into(), "p.html")]) {
        let command = scratch.rtrace(&[]).args(words.split(' ')).args([file, "t"]);
        let time = |_| {
            let start = Instant::now();
            command.succeed();
            start.elapsed().as_secs_f64()
        };
        let seconds = (0..bench.rounds.unwrap_or(2)).map(time).fold(f64::MAX, f64::min);
        let megabytes = scratch.path(file).metadata().unwrap().len() as f64 / 1e6;
        let (fast, small) = (verdict("5", seconds < 5.0), verdict("5", megabytes < 5.0));
        println!(
            "{:40} {seconds:5.2} s  {fast}  {megabytes:5.2} MB  {small}",
            format!("{words} {file}")
        );
    }
}
