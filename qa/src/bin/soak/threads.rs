//! 2,000 threads that allocate at once, and then free each other's blocks.

use qa::follow;

use crate::pmda::Pmda;

const THREADS: i64 = 2000;
const ROUNDS: u64 = 4;
/// Each thread of `threads.c` churns 2,000 blocks and keeps 100, of which half are freed. glibc
/// takes one for each thread, and the program begins with one pair.
const ALLOCS: i64 = THREADS * (2000 + 100 + 1) + 1;
const FREES: i64 = THREADS * (2000 + 50) + 1;

pub fn at_each_level(pmda: &Pmda) {
    let scratch = pmda.scratch;
    let program = scratch.program("threads.c", &[&format!("-DTHREADS={THREADS}")]);
    // With room for every stack in its cache, glibc frees nothing when a thread ends.
    let program = program.env("GLIBC_TUNABLES", "glibc.pthread.stack_cache_size=1000000000");
    let totals = || ["alloc", "free"].map(|it| pmda.total(&format!("memory.{it}.count")) as i64);
    pmda.stays_flat(ROUNDS, |_| {
        for level in ["count", "sample", "trace"] {
            let [allocs, frees] = totals();
            if level == "trace" {
                let record = scratch.rtrace(&["record", "-f", "-o", "t", "--"]);
                program.under(record).succeed();
                let figures = [("alloc.count", ALLOCS), ("free.count", FREES)];
                scratch.report(&["report", "t"], None).complete().only().has("memory", &figures);
            } else {
                let run = program.under(scratch.rtrace(&["run", "--level", level, "--"]));
                follow(scratch, &run, &["memory"], |_, _| {});
            }
            assert_eq!(totals(), [allocs + ALLOCS, frees + FREES], "the PMDA's sums at {level}");
        }
    });
    println!("{ALLOCS} allocations and {FREES} frees, exactly, {ROUNDS} times at each level");
}
