//! The PMDA beside processes that are hung, huge or many.

use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::time::{Duration, Instant};

use ledger::layout::Header;
use qa::namespaces::can_unshare;
use qa::puppet::{start_puppet, traced_puppet};
use qa::{Cmd, NOBODY, Pmcd, Scratch, Terminal, require, wait_for};

/// Less than a hung helper is given, so a name that comes in this time did not wait for one.
const NAME_TIMEOUT: Duration = Duration::from_secs(45);
const NEEDS_FUSE: &str = "a mock file system needs root, /dev/fuse and a mount namespace";

fn can_mount(scratch: &Scratch) -> bool {
    qa::is_root() && std::path::Path::new("/dev/fuse").exists() && can_unshare(scratch)
}

fn hung_root(scratch: &Scratch, uid: u32) -> Cmd {
    std::fs::create_dir_all(scratch.path("mock")).unwrap();
    scratch.traced(&scratch.program("hung_root.c", &[]).args(["mock", &uid.to_string()]))
}

#[track_caller]
fn wait_for_name(pmcd: &Pmcd, metric: &str, part: &str) {
    let began = Instant::now();
    wait_for(part, || pmcd.values(metric).into_keys().find(|name| name.contains(part)));
    assert!(began.elapsed() < NAME_TIMEOUT, "{part} took {:?}", began.elapsed());
}

#[test]
#[ignore = "needs FUSE, and takes several seconds"]
fn hung_processes_take_neither_the_history_nor_the_names_of_others() {
    let scratch = Scratch::new();
    require!(can_mount(&scratch), NEEDS_FUSE);
    let (pmcd, puppet) = (Pmcd::start(&scratch), traced_puppet(&scratch));
    (0..5).for_each(|_| drop(puppet.succeed()));
    // Each has a view of its own, so together they need more helpers than there are.
    let command = hung_root(&scratch, NOBODY);
    let hung: Vec<_> = (0..40).map(|_| command.ready()).collect();
    let unnamed = format!("{:06}/", hung[0].pid());
    wait_for_name(&pmcd, "rtrace.site.memory.live.bytes", &unnamed);
    let everything = pmcd.client("pminfo").args(["-f", "rtrace"]).succeed();
    assert!(!everything.stdout.contains("Error"), "{everything}");

    let _healthy = start_puppet(&puppet, &["leak 100 1000000"]);
    wait_for_name(&pmcd, "rtrace.site.memory.live.bytes", " hoard puppet.c:");
    assert_eq!(pmcd.single("rtrace.total.starts"), 46);
}

#[test]
#[ignore = "needs FUSE, and takes several seconds"]
fn a_hung_process_leaves_the_profile_of_others_going() {
    let scratch = Scratch::new();
    require!(can_mount(&scratch), NEEDS_FUSE);
    let (_hung, pmcd) = (hung_root(&scratch, NOBODY).arg("spin").ready(), Pmcd::start(&scratch));
    pmcd.client("pmstore").args(["rtrace.profile.frequency", "99"]).succeed();
    wait_for_name(&pmcd, "rtrace.profile.ticks", "/hung_root");
    let _busy = scratch.shell("while :; do :; done").spawn();
    wait_for_name(&pmcd, "rtrace.profile.function.ticks", "/bash/");
}

#[test]
#[ignore = "needs FUSE and tmux"]
fn top_opens_a_hung_process() {
    let scratch = Scratch::new();
    require!(can_mount(&scratch), NEEDS_FUSE);
    let _hung = hung_root(&scratch, 0).ready();
    let top = scratch
        .rtrace(&["top"])
        .under(scratch.shell(r#""$@"; echo left with $?; cat"#).arg("bash"));
    let terminal = Terminal::start(&scratch, &top);
    for (text, key) in [("hung_root", "Enter"), ("hung_root+0x", "q"), ("left with 0", "Enter")] {
        terminal.see(.., &[text]);
        terminal.press(&[key]);
    }
}

#[test]
#[ignore = "opens eight million descriptors"]
fn millions_of_descriptors_are_counted_exactly() {
    let scratch = Scratch::new();
    let program = scratch.program("many_descriptors.c", &[]).args(["500", "16000"]);
    let (pmcd, _crowd) = (Pmcd::start(&scratch), scratch.traced(&program).ready());
    scratch.traced(&scratch.command("true")).succeed();
    let values = wait_for("every process's value", || {
        Some(pmcd.values("rtrace.process.untracked.fd")).filter(|values| values.len() == 500)
    });
    assert!(values.values().all(|value| value == "3"), "{values:?}");
    assert_eq!(pmcd.single("rtrace.total.starts"), 501);
}

/// The kernel gives no count for such a process, as it gives none for any before Linux 6.2.
#[test]
fn descriptors_are_listed_for_a_process_whose_main_thread_has_exited() {
    let scratch = Scratch::new();
    let program = scratch.program("many_descriptors.c", &[]).args(["1", "100", "thread"]);
    let (pmcd, process) = (Pmcd::start(&scratch), scratch.traced(&program).ready());
    let value = || pmcd.text("rtrace.process.untracked.fd", &format!("{:06}", process.pid()));
    assert_eq!(wait_for("a listing", value), "3");
}

#[test]
#[ignore = "starts over a thousand programs"]
fn a_flood_of_programs_displaces_only_its_own() {
    require!(qa::is_root(), "a second user needs root");
    let scratch = Scratch::with_install("stage");
    let (pmcd, puppet) = (Pmcd::start(&scratch), scratch.program("puppet.c", &[]));
    let service = |name| puppet.under(scratch.rtrace(&["run", "--name", name, "--"]));
    start_puppet(&service("restarting"), &["leak 7 56"]).finish();

    let script = "for n in {1..1100}; do RTRACE_NAME=job$n LD_PRELOAD=$0 ./puppet <orders; done";
    scratch.write("orders", "leak 2 56\n");
    scratch.shell(script).arg(scratch.agent()).user(NOBODY).succeed();
    let _services = ["new", "restarting"].map(|name| start_puppet(&service(name), &["leak 1 56"]));
    wait_for("every start", || (pmcd.single("rtrace.total.starts") == 1103).then_some(()));

    let blocks = pmcd.values("rtrace.program.memory.alloc.count");
    assert_eq!([&blocks["new"], &blocks["restarting"], &blocks["job1100"]], ["1", "8", "2"]);
    let sum: u64 = blocks.values().map(|value| value.parse::<u64>().unwrap()).sum();
    assert_eq!((blocks.len(), sum), (1025, 2209));
    assert_eq!(pmcd.single("rtrace.total.memory.alloc.count"), 2209);
    assert_eq!(pmcd.single("rtrace.pmda.overflows"), 0);
}

#[test]
fn the_overflows_of_an_agents_tables_are_metrics() {
    let scratch = Scratch::new();
    let (pmcd, puppet) = (Pmcd::start(&scratch), traced_puppet(&scratch).ready());
    let overflows = || {
        ["sites", "libraries"]
            .map(|table| pmcd.of_process(&format!("rtrace.process.overflow.{table}"), puppet.pid()))
    };
    assert_eq!(overflows(), [Some(0); 2]);
    let ledger = std::fs::File::options().write(true).open(&scratch.ledgers()[0]).unwrap();
    let put =
        |offset, count: u64| ledger.write_all_at(&count.to_ne_bytes(), offset as u64).unwrap();
    put(offset_of!(Header, status.site_overflows), 5);
    put(offset_of!(Header, status.library_overflows), 2);
    assert_eq!(overflows(), [Some(5), Some(2)]);
}
