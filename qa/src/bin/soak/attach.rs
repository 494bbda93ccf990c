//! Attaches to programs at work.

use qa::Scratch;
use qa::attaches::{survives, survives_kills};

/// The first attach to a process loads the agent, so those that start quickly get no other.
pub fn to_each() {
    for (kind, processes, times) in [
        ("heap", 1000, 1),
        ("dlopen", 1000, 1),
        ("fork", 1000, 1),
        ("setuid", 200, 1),
        ("redis", 100, 10),
        ("nginx", 100, 10),
        ("python", 100, 10),
        ("node", 25, 2),
        ("java", 10, 5),
    ] {
        survives(&Scratch::new(), kind, processes, times);
        println!("{kind}: {} attaches to {processes} processes", processes * times);
    }
}

pub fn killed() {
    const KILLS: usize = 200;
    let runs = survives_kills(&Scratch::new(), KILLS);
    println!(
        "{KILLS} kills of rtrace and as many of its worker, in {runs} attaches: each target's results were right"
    );
}
