//! `rtrace record -e pagemap` and `rtrace pagemap`, on a heap that was fragmented on purpose.

use qa::{Output, Scratch, require, wait_for};
use rustix::process::Signal;
use serde_json::Value;

const PAGE: u64 = 4096;
/// Where the program lays out pages in known states.
const LAID_OUT: &str = "0x200000000000";

fn record(scratch: &Scratch, ending: &str) -> Output {
    let program = scratch.program("answers/fragments.c", &[]).arg(ending);
    let output = scratch.recorded(&["-q", "-e", "pagemap"], &program).output();
    assert_eq!(output.status.code(), Some(7), "{output}");
    output
}

fn pagemap(scratch: &Scratch, flags: &[&str]) -> Output {
    scratch.rtrace(&["pagemap", "t"]).args(flags).succeed()
}

/// The one mapping that `flags` choose, in each page map.
fn mappings(scratch: &Scratch, flags: &[&str]) -> Vec<Value> {
    let text = pagemap(scratch, &[flags, &["--json", "-"]].concat()).stdout;
    let document: Value = serde_json::from_str(&text).unwrap();
    let processes = document["processes"].as_array().unwrap();
    processes.iter().map(|process| process["mappings"][0].clone()).collect()
}

#[track_caller]
fn check_heap(scratch: &Scratch) {
    let [heap] = &mappings(scratch, &["-m", "[heap]"])[..] else { panic!("not one page map") };
    let metric = |name: &str| heap["metrics"][name].as_u64().unwrap();
    assert_eq!((metric("live.count"), metric("live.requested")), (513, 512 * 1016 + 40));
    // 512 pages keep a quarter each, and one keeps 48 bytes.
    assert_eq!(metric("wasted.between_blocks.bytes"), 512 * 3072 + PAGE - 48);
    // Up to three more pages lie below the blocks.
    assert!((512..=515).contains(&(metric("wasted.in_empty_pages.bytes") / PAGE)), "{heap}");
    let top = &heap["highest"][0];
    assert_eq!(top["stack"][0]["function"], "pin_the_top");
    assert_eq!(top["free_below"], 2051 * 1024);
}

#[test]
fn waste_and_the_block_that_pins_the_heap_are_exact_however_it_exits() {
    let scratch = Scratch::unprivileged();
    for ending in ["exit", "_exit", "_Exit", "vfork"] {
        assert_eq!(record(&scratch, ending).stderr, "");
        check_heap(&scratch);
    }
    let text = pagemap(&scratch, &[]).stdout;
    assert!(text.contains(&format!("|{}|", "2".repeat(48))), "{text}");
    assert!(text.contains("pin_the_top at "), "{text}");
    pagemap(&scratch, &["--flags"]).says("record as root");

    pagemap(&scratch, &["-o", "heap.svg"]);
    let picture = std::fs::read_to_string(scratch.path("heap.svg")).unwrap();
    assert!(picture.contains("in 513 live blocks") && picture.contains("from pin_the_top"));
    pagemap(&scratch, &["-o", "heap.png"]);
    assert!(std::fs::read(scratch.path("heap.png")).unwrap().starts_with(b"\x89PNG"));
}

fn check_states(scratch: &Scratch) {
    record(scratch, "exit");
    let metrics = &mappings(scratch, &["--address", LAID_OUT])[0]["metrics"];
    for (kind, pages) in [("size", 16), ("resident", 10), ("dirty", 8), ("zero", 5), ("wasted", 0)]
    {
        assert_eq!(metrics[format!("{kind}.bytes")], pages * PAGE, "{kind}");
    }
    let text = pagemap(scratch, &["--address", LAID_OUT]).stdout;
    assert!(text.contains("200000000000 |#####000oo      |"), "{text}");

    // The child ends first, and shares all with its parent.
    record(scratch, "fork");
    let text = pagemap(scratch, &["--address", LAID_OUT, "--chart", "sharing"]).stdout;
    let rows: Vec<_> = text.lines().filter_map(|line| line.split('|').nth(1)).collect();
    assert!(
        matches!(&rows[0][..8], "++++++++" | "22222222") && &rows[1][..8] == "11111111",
        "{text}"
    );
}

#[test]
fn page_states_need_no_root() {
    check_states(&Scratch::unprivileged());
}

#[test]
fn root_gets_the_kernels_flags_too() {
    require!(std::fs::File::open("/proc/kpageflags").is_ok(), "/proc/kpageflags cannot be read");
    let scratch = Scratch::new();
    check_states(&scratch);
    let text = pagemap(&scratch, &["--address", LAID_OUT, "--flags"]).stdout;
    assert!(text.contains("anonymous,swapbacked") && text.contains("zero_page"), "{text}");
}

#[test]
fn a_running_process_gives_its_map_when_tracing_ends_and_outlives_a_dead_recorder() {
    let scratch = Scratch::new();
    let program = scratch.program("answers/fragments.c", &[]).arg("wait");
    let mut running = program.env("LD_PRELOAD", scratch.agent()).ready();
    let pid = running.pid().to_string();
    let attach = |name| {
        let recorder = scratch.rtrace(&["record", "-e", "pagemap", "-o", name, "-p", &pid]).spawn();
        // More than the header is written only once tracing is on.
        wait_for("the trace", || scratch.path(name).metadata().ok().filter(|file| file.len() > 28));
        recorder
    };
    let recorder = attach("t");
    running.order(&[""]);
    recorder.signal(Signal::INT);
    assert!(recorder.finish().status.success());
    check_heap(&scratch);

    let recorder = attach("unfinished");
    recorder.signal(Signal::STOP);
    running.send_line("");
    let sleeps_in = format!("/proc/{pid}/wchan");
    wait_for("the hold", || {
        std::fs::read_to_string(&sleeps_in).ok().filter(|at| at.contains("nanosleep"))
    });
    recorder.signal(Signal::KILL);
    assert_eq!(running.finish().status.code(), Some(7));
}

#[test]
fn what_is_missing_is_said() {
    let scratch = Scratch::unprivileged();
    record(&scratch, "private").says("no page map: its memory may not be read");
    let output = scratch.rtrace(&["pagemap", "t"]).output();
    assert!(!output.says("has no page map; `rtrace record -e pagemap`").status.success());

    record(&scratch, "exit");
    pagemap(&scratch, &["-m", "absent"]).says("no writable mapping matches");
    pagemap(&scratch, &["--function", "absent"]).says("no event matches the filters");
    scratch
        .rtrace(&["pagemap", "t", "-o", "a.gif"])
        .output()
        .says("must end in .svg, .png or .eps");
    scratch.rtrace(&["record", "-fo", "t", "-b0", "-e", "pagemap:memory", "./fragments"]).succeed();
    pagemap(&scratch, &[]).says("the events have no stacks");
}
