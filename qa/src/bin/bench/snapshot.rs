//! The time of a snapshot of 4,000 sites, beside that of one.

use qa::years;

use crate::Bench;
use crate::compare::verdict;
use crate::rounds::interleave;

pub fn snapshot(bench: &Bench) {
    let scratch = &bench.scratch;
    let running = ["hold 1 wait 0", "hold 4000 wait 0"]
        .map(|steps| scratch.traced(&years::program(scratch, steps)).ready());
    let take = |running: &qa::Running| {
        scratch.rtrace(&["snapshot", "-qfo", "s", "-p", &running.pid().to_string()])
    };
    let times = interleave(&running.each_ref().map(take), bench.rounds.unwrap_or(10));
    let (one, all) = (times[0].min, times[1].min);
    println!(
        "1 site {one:.3} s, 4,000 sites {all:.3} s with their symbols, {:.2}x  {}",
        all / one,
        verdict("1 s", all < 1.0)
    );
}
