//! Programs that install a seccomp filter which allows most of the agent's calls.

use qa::{Cmd, Scratch};

fn sandbox(scratch: &Scratch, mode: &str) -> Cmd {
    scratch.program("hazards/sandbox.c", &[]).arg(mode)
}

#[test]
fn what_they_start_survives_and_keeps_its_other_preloads() {
    let scratch = Scratch::new();
    let program = sandbox(&scratch, "launch").env("LD_PRELOAD", "libanl.so.1");
    assert!(scratch.same_when_traced(&program).status.success());
}

#[test]
fn their_counts_stay_exact() {
    let scratch = Scratch::new();
    let stat = scratch.stat(&sandbox(&scratch, "count"));
    let process = stat.only().has("file.fd", &[("alloc.count", 10), ("free.count", 0)]);
    process.has("shmsysv.segment", &[("alloc.count", 1), ("live.count", 0)]);
    process.has("mapping.anon", &[("alloc.count", 2000), ("live.count", 0)]);
    assert_eq!(process.gaps(), ["sandboxed"]);
}

#[test]
fn the_filter_of_a_vfork_child_does_not_bind_its_parent() {
    let scratch = Scratch::new();
    let stat = scratch.stat(&sandbox(&scratch, "vfork"));
    assert!(stat.output.status.success(), "{stat}");
    assert_eq!(stat.named("sandbox")[0].gaps(), ["untraced-exec"]);
    assert_eq!([stat.named("true").len(), stat.named("echo").len()], [0, 1]);
}
