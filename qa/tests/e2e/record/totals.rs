//! A trace has every event that the ledger counted, in an order that can have happened.

use std::os::unix::process::ExitStatusExt;

use qa::namespaces::unshared;
use qa::{Cmd, Report, Scratch, require_namespaces, workload};

use super::{assert_in_order, program, report, site};

/// Records `rtrace stat -- CMD` under a launcher, and compares the counts of all its images.
#[track_caller]
fn agrees_under(scratch: &Scratch, launcher: Cmd, cmd: &Cmd) {
    let stat = cmd.under(scratch.rtrace(&["stat", "-n", "0", "--json", "stat.json", "--"]));
    let output = scratch.recorded(&[], &stat).under(launcher).succeed();
    let (ledgers, trace) = (Report::read(&scratch.path("stat.json"), output), report(scratch, &[]));
    let traced = trace.complete().processes();
    for counted in ledgers.complete().processes() {
        let same =
            |image: &&qa::Process| (image.pid(), image.name()) == (counted.pid(), counted.name());
        let image = traced.iter().find(same).expect("every image");
        for (name, value) in counted.0["metrics"].as_object().unwrap() {
            // The ledger's peak is approximate with threads.
            if [".alloc.", ".free.", ".live.", ".fail."].iter().any(|part| name.contains(part)) {
                assert_eq!(&image.0["metrics"][name], value, "{name} of `{cmd}`");
            }
        }
    }
}

#[track_caller]
fn agrees(scratch: &Scratch, cmd: &Cmd) {
    agrees_under(scratch, scratch.command("env"), cmd);
}

/// Without glibc's caches, what one thread frees is at once another's.
fn passing(scratch: &Scratch) -> Cmd {
    let tunables = "glibc.malloc.tcache_count=0:glibc.malloc.arena_max=1";
    program(scratch, "busy.c", "pass").env("GLIBC_TUNABLES", tunables)
}

#[test]
fn threads_pass_addresses_by_free_and_realloc() {
    let scratch = Scratch::new();
    agrees(&scratch, &passing(&scratch));
    assert_in_order(&scratch);
}

#[test]
fn the_monotonic_clock_orders_them_too() {
    let scratch = Scratch::new();
    require_namespaces!(&scratch);
    let script = "echo hpet > source
        mount --bind source /sys/devices/system/clocksource/clocksource0/current_clocksource
        exec \"$@\"";
    agrees_under(&scratch, unshared(&scratch, &[], script), &passing(&scratch));
    assert_in_order(&scratch);
}

#[test]
fn signal_handlers_and_ending_threads_lose_nothing() {
    let scratch = Scratch::new();
    for way in ["alarms", "ending"] {
        agrees(&scratch, &program(&scratch, "busy.c", way));
        assert_in_order(&scratch);
    }
}

#[test]
fn two_thousand_threads_fit_in_64_mb() {
    let scratch = Scratch::new();
    require_namespaces!(&scratch);
    let small =
        unshared(&scratch, &[], "mount -t tmpfs -o size=64m none \"$RTRACE_DIR\"; exec \"$@\"");
    agrees_under(&scratch, small, &program(&scratch, "busy.c", "crowd"));
    assert_in_order(&scratch);
    report(&scratch, &["--function", "leak", "-s", "77"]).named("busy")[0]
        .has("memory", &[("live.count", 2000)]);
}

#[test]
fn two_thousand_threads_that_outrun_the_recorder_all_wait_for_it() {
    let scratch = Scratch::new();
    let program = scratch.program("threads.c", &["-DTHREADS=2000"]);
    // Each churns 2,000 blocks and keeps 100, and glibc takes one for it.
    super::record(&scratch, &[], &program)
        .only()
        .has("memory", &[("alloc.count", 2000 * 2101 + 1)]);
}

#[test]
fn a_sudden_death_loses_nothing() {
    let scratch = Scratch::new();
    for (way, code, signal) in
        [("kill", None, Some(9)), ("abort", None, Some(6)), ("_exit", Some(3), None)]
    {
        let status = scratch.recorded(&[], &program(&scratch, "busy.c", way)).output().status;
        assert_eq!((status.code(), status.signal()), (code, signal));
        let report = report(&scratch, &[]);
        let process = report.complete().only();
        process.has("memory", &[("alloc.count", 100_007), ("free.count", 100_000)]);
        assert_eq!(process.0["signal"].as_i64(), signal.map(i64::from));
        assert_eq!(site(&scratch, 77)["metrics"]["live.count"], 7);
    }
}

#[test]
#[ignore = "needs real programs"]
fn real_programs_lose_nothing() {
    let scratch = Scratch::new();
    for cmd in [workload::python(&scratch, 1), workload::sqlite(&scratch, 20_000)] {
        agrees(&scratch, &cmd);
        assert_in_order(&scratch);
    }
}

#[test]
#[ignore = "slow"]
fn the_hazards_of_the_core_lose_nothing() {
    let scratch = Scratch::new();
    let commands = "calloc_first; fork_storm; vfork_loop; resize zero; resize impossible; aligned; \
                    usable_size; raw_fork _Fork; raw_fork clone; two_leakers 100000";
    for command in commands.split("; ") {
        let mut words = command.split(' ');
        let program = scratch.program(&format!("hazards/{}.c", words.next().unwrap()), &[]);
        agrees(&scratch, &program.args(words));
    }
    report(&scratch, &["-s", "4"]).named("two_leakers")[0]
        .has("memory", &[("live.requested", 800_000)]);
}

#[test]
fn every_wrapper_of_a_resource_is_traced() {
    let scratch = Scratch::new();
    for name in ["descriptors", "streams", "mappings"] {
        agrees(&scratch, &scratch.program(&format!("resources/{name}.c"), &[]).input("/dev/null"));
    }
}

/// Of four segments, the creator does not see the end of the one that its child removes.
#[test]
fn segments_end_where_their_creator_sees_it() {
    let scratch = Scratch::new();
    let segments = scratch.program("resources/segments.c", &[]).input("/dev/null");
    super::record(&scratch, &[], &segments).processes()[0]
        .has("shmsysv.segment", &[("alloc.count", 4), ("free.count", 3)])
        .has("shmsysv.address", &[("alloc.count", 4), ("free.count", 4)]);
}
