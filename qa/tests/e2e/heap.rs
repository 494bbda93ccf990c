//! Absolute heap figures on glibc, where a block of 24, 40 or 1000 bytes has exactly that size.

use std::fs;
use std::os::unix::fs::MetadataExt;

use qa::{Cmd, Scratch, procfs};

use crate::allocators::Allocator::Preloaded;
use crate::allocators::{JEMALLOC, TCMALLOC, mimalloc};

#[test]
fn the_agent_adds_nothing_of_its_own() {
    let scratch = Scratch::new();
    let stat = scratch.stat(&scratch.program("leak.c", &[]).arg("0"));
    stat.complete().only().has("memory", &[("alloc.count", 0), ("free.count", 0)]);
}

#[test]
fn an_unprivileged_user_gets_exact_counts() {
    let scratch = Scratch::unprivileged();
    let stat = scratch.stat(&scratch.program("leak.c", &[]).arg("1234"));
    stat.complete().only().has("memory", &[("live.count", 1234), ("live.bytes", 1234 * 24)]);
}

#[test]
fn counts_survive_sigkill() {
    let scratch = Scratch::new();
    let stat = scratch.stat(&scratch.program("leak.c", &[]).args(["77", "kill"]));
    assert!(!stat.output.status.success());
    stat.only().has("memory", &[("live.count", 77)]);
}

#[test]
fn fork_inherits_and_exec_starts_anew() {
    let scratch = Scratch::new();
    let stat = scratch.stat(&scratch.program("family.c", &[]));
    let [parent, child, image] = stat.complete().processes()[..] else { panic!("{stat}") };
    for (process, inherited, alloc, free) in
        [(parent, 0, 11, 1), (child, 9, 5, 3), (image, 0, 7, 0)]
    {
        let live = inherited + alloc - free;
        for (stage, blocks) in
            [("inherited", inherited), ("alloc", alloc), ("free", free), ("live", live)]
        {
            process.has(&format!("memory.{stage}"), &[("count", blocks), ("bytes", blocks * 24)]);
        }
        assert_eq!(process.name(), "family");
    }
    assert_eq!((child.ppid(), image.pid()), (parent.pid(), child.pid()));
}

#[test]
fn the_peak_of_one_thread_is_exact() {
    let scratch = Scratch::new();
    let stat = scratch.stat(&scratch.program("peak.c", &[]).arg("0"));
    let figures = [("peak.count", 1000), ("peak.bytes", 1_000_000), ("live.bytes", 0)];
    stat.complete().only().has("memory", &figures);
}

fn assert_peak_is_as_said(scratch: &Scratch, walk: &Cmd) {
    let stat = scratch.stat(walk);
    let mut own = stat.output.stdout.split_whitespace().map(|word| word.parse().unwrap());
    let figures = ["peak.count", "peak.bytes"].map(|name| (name, own.next().unwrap()));
    stat.complete().only().has("memory", &figures);
}

#[test]
fn a_peak_that_passes_an_earlier_one_by_a_block_is_exact() {
    let scratch = Scratch::new();
    let walk = scratch.program("peak_walk.c", &[]);
    for seed in 0..20 {
        assert_peak_is_as_said(&scratch, &walk.clone().arg(seed.to_string()));
    }
}

/// The fast path compares halves of the counters. The walk takes some 20 MB, and holds some 200 kB.
#[test]
fn the_peak_is_exact_while_the_counters_pass_2_and_4_gib() {
    let scratch = Scratch::new();
    let walk = scratch.program("peak_walk.c", &[]);
    for edge in [1_u64 << 31, 1 << 32] {
        for (released, held) in [(edge - 1_000_000, 8), (0, edge - 100_000), (0, edge + 16)] {
            let walk = walk.clone().args([1, released, held].map(|number| number.to_string()));
            assert_peak_is_as_said(&scratch, &walk);
            // Now even the largest block lies in the heap, with an ordinary header.
            assert_peak_is_as_said(&scratch, &walk.env("MALLOC_MMAP_MAX_", "0"));
        }
    }
}

/// Some of these load libstdc++, which holds a block from start to end.
#[test]
#[ignore = "needs jemalloc, tcmalloc and mimalloc"]
fn on_other_allocators_the_peak_lies_as_far_above_the_end_as_the_program_says() {
    let scratch = Scratch::new();
    for library in [JEMALLOC, TCMALLOC, mimalloc()] {
        let walk = Preloaded(library).program(&scratch, "peak_walk.c", &[]);
        for seed in 0..8 {
            let stat = scratch.stat(&walk.clone().arg(seed.to_string()));
            let words = stat.output.stdout.split_whitespace();
            let own: Vec<i64> = words.map(|word| word.parse().unwrap()).collect();
            let metric = |name: String| stat.complete().only().metric(&name);
            let above = ["count", "bytes"].map(|it| {
                metric(format!("memory.peak.{it}")) - metric(format!("memory.live.{it}"))
            });
            assert_eq!(above, [own[0] - own[2], own[1] - own[3]], "{library}, seed {seed}");
        }
    }
}

#[test]
fn a_block_at_a_multiple_of_4_gib_is_not_taken_for_null() {
    let scratch = Scratch::new();
    let stat = scratch.stat(&scratch.program("round_address.c", &[]));
    let figures = [("alloc.count", 101), ("free.count", 101), ("live.bytes", 0)];
    stat.complete().only().has("memory", &figures);
}

#[test]
fn a_peak_of_blocks_alone_or_of_bytes_alone_is_exact() {
    let scratch = Scratch::new();
    let stat = scratch.stat(&scratch.program("peak_again.c", &[]));
    stat.complete().only().has("memory", &[("peak.count", 3001), ("peak.bytes", 3_000_016)]);
}

#[test]
fn a_block_of_just_over_4_gib_makes_a_peak() {
    let scratch = Scratch::new();
    let stat = scratch.stat(&scratch.program("peak_giant.c", &[]));
    stat.complete().only().has("memory", &[("peak.count", 100), ("peak.bytes", (1 << 32) + 24)]);
}

#[test]
fn the_peak_of_threads_is_within_64_kib_for_each() {
    let scratch = Scratch::new();
    let stat = scratch.stat(&scratch.program("peak.c", &[]).arg("8"));
    let peak = stat.complete().only().metric("memory.peak.bytes");
    assert!((peak - 8_000_000).abs() <= 9 * 65536, "{peak}");
}

#[test]
fn what_a_waiting_thread_has_freed_is_no_part_of_anothers_peak() {
    let scratch = Scratch::new();
    let turns = scratch.program("peak_turns.c", &[]);
    for when in ["before", "after"] {
        let stat = scratch.stat(&turns.clone().arg(when));
        let peak = stat.complete().only().metric("memory.peak.bytes");
        assert!((peak - 3_000_000).abs() <= 2 * 65536, "{when}: {peak}");
    }
}

#[test]
fn threads_that_come_and_go_do_not_grow_the_agent() {
    let scratch = Scratch::new();
    // One arena that is large from the start: any growth of the address space is the agent's.
    let waves = scratch.program("waves.c", &[]).env("MALLOC_ARENA_MAX", "1");
    // At level `sample` the first sample, which comes at random, would add a call site.
    let waves = waves.env("RTRACE_LEVEL", "count");
    let mut program = scratch.traced(&waves.env("MALLOC_TOP_PAD_", "16777216")).spawn();
    let pid = program.pid();
    let measure = || {
        let mapped = procfs::number(pid, "VmSize");
        let ledger = fs::metadata(&scratch.ledgers()[0]).unwrap().blocks();
        ((mapped, ledger), scratch.stat_pid(pid).complete().only().metric("memory.live.count"))
    };
    program.expect_line("warm");
    let (warm_size, warm_live) = measure();
    program.order(&[""]);
    assert_eq!(measure(), (warm_size, warm_live + 4000));
}
