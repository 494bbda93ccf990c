//! Every process of a command's tree is seen, or is said to be missing.

use std::fs::{self, File, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::PathBuf;
use std::time::{Duration, SystemTime};

use qa::namespaces::unshared;
use qa::{Cmd, Pmcd, Report, Running, Scratch, UNCHECKED, procfs, require_namespaces, wait_for};
use rustix::process::{Pid, Resource, Rlimit, Signal, getrlimit, prlimit};

const STAT: &[&str] = &["stat", "-n", "0", "--json", "out.json", "--"];
const RECORD: &[&str] = &["record", "-f", "-o", "t", "--"];
const LENIENT_CHECK: &[&str] = &["check", "--allow-killed", "--json", "out.json", "--"];

pub fn tree(scratch: &Scratch) -> Cmd {
    scratch.program("tree.c", &[])
}

/// Returns once the process has stopped.
pub fn stop(running: &Running) {
    running.signal(Signal::STOP);
    procfs::wait_for_state(running.pid(), 'T');
}

fn open_ledgers(pid: u32) -> Vec<PathBuf> {
    let links = fs::read_dir(format!("/proc/{pid}/fd")).unwrap();
    let paths = links.filter_map(|link| fs::read_link(link.ok()?.path()).ok());
    paths.filter(|path| path.extension().is_some_and(|end| end == "ledger")).collect()
}

/// Starts `reader` on a program that waits, and gives the one ledger once the reader has it open.
fn start(scratch: &Scratch, reader: &[&str], program: &Cmd) -> (Running, PathBuf) {
    let running = program.under(scratch.rtrace(reader)).ready();
    let ledger = wait_for("the first ledger", || open_ledgers(running.pid()).pop());
    (running, ledger)
}

/// Waits for the reader, and gives what it says itself or, for a recorder, what its trace says.
fn finish(scratch: &Scratch, reader: &[&str], running: Running) -> Report {
    running.signal(Signal::CONT);
    let output = running.finish();
    if reader == RECORD {
        assert!(output.status.success(), "{output}");
        return scratch.report(&["report", "t"], None);
    }
    Report::read(&scratch.path("out.json"), output)
}

fn run(scratch: &Scratch, reader: &[&str], program: &Cmd) -> Report {
    finish(scratch, reader, program.under(scratch.rtrace(reader)).spawn())
}

/// Asserts that a report admits to missing this many processes.
#[track_caller]
fn assert_misses(report: &Report, reader: &[&str], count: usize) {
    let text =
        if reader == STAT { format!("{count} of the") } else { format!("lacks {count} pro") };
    let status = if reader[0] == "check" { UNCHECKED } else { 0 };
    assert_eq!(report.warns(&text).output.status.code(), Some(status), "{report}");
    assert_eq!(report.json["complete"], false);
}

#[test]
fn ordinary_trees_raise_no_alarm() {
    // Root is not bound by the limit that makes a fork fail.
    let scratch = Scratch::unprivileged();
    let program = tree(&scratch).arg("reaping");
    let script = "x=$(echo a | cat | cat); (true & wait) | cat; ./absent 2>&-; env true; exec true";
    let shells = ["sh", "bash"].map(|shell| scratch.command(shell).args(["-c", script]));
    scratch.write("Makefile", "a b c d e f g h:\n\t@true\n\t@echo | cat >/dev/null\n");
    let make = scratch.command("make").args(["-sj8", "a", "b", "c", "d", "e", "f", "g", "h"]);
    for reader in [STAT, RECORD] {
        assert_eq!(run(&scratch, reader, &program).complete().processes().len(), 15);
        for other in shells.iter().chain([&make]) {
            run(&scratch, reader, other).complete();
        }
    }
    // Whatever is excused and leaves no ledger gets a warning.
    let check = run(&scratch, LENIENT_CHECK, &program);
    let lengths = ["excused", "warnings"].map(|key| check.json[key].as_array().unwrap().len());
    assert_eq!(lengths, [0, 0], "{}", check.complete().output);
    // An orphan that nobody waits for may still run at the end, which a trace allows.
    let orphaning = scratch.command(program.program()).arg("ordinary");
    assert_eq!(run(&scratch, RECORD, &orphaning).complete().processes().len(), 15);
}

#[test]
fn sandboxes_whose_processes_share_pids_raise_no_alarm() {
    let scratch = Scratch::new();
    require_namespaces!(&scratch);
    let script = "for n in 1 2 3 4; do unshare -rpf sh -c 'env true; env true; :' & done; wait";
    for reader in [STAT, RECORD] {
        let report = run(&scratch, reader, &scratch.shell(script));
        assert_eq!(report.complete().named("true").len(), 8);
    }
}

#[test]
fn other_agents_leave_the_ledgers_of_a_stopped_reader() {
    let scratch = Scratch::new();
    let program = tree(&scratch);
    // So many ledgers, of this age, make agents take an ordinary reader for stalled.
    let brood = program.clone().args(["brood", "1100"]);
    let long_ago = SystemTime::now() - Duration::from_secs(60);
    for reader in [STAT, RECORD] {
        let (mut running, _) = start(&scratch, reader, &brood);
        stop(&running);
        running.order(&[""]);
        scratch.traced(&program.clone().args(["brood", "20"])).succeed();
        let strangers = scratch.ledgers().len() - 1101;
        for ledger in scratch.ledgers() {
            File::open(ledger).unwrap().set_modified(long_ago).unwrap();
        }
        // One start in 16 sweeps an eighth of the ledgers, so the strangers' show that some did.
        let before = scratch.ledgers();
        wait_for("a sweep", || {
            scratch.traced(&program.clone().args(["brood", "20"])).succeed();
            let swept = before.iter().filter(|ledger| !ledger.exists()).count();
            (2 * swept > strangers).then_some(())
        });
        assert_eq!(finish(&scratch, reader, running).complete().processes().len(), 1101);
    }
}

#[test]
#[ignore = "waits out the five seconds for which a PMDA leaves any dead ledger"]
fn the_pmda_leaves_the_ledgers_of_stopped_readers_until_they_have_done() {
    let scratch = Scratch::new();
    let (program, _pmcd) = (tree(&scratch), Pmcd::start(&scratch));
    let brood = program.clone().args(["brood", "20"]);
    let [stat, record, doomed] = [STAT, RECORD, &["stat", "--"]].map(|reader| {
        let (mut running, _) = start(&scratch, reader, &brood);
        stop(&running);
        running.order(&[""]);
        running
    });
    // The PMDA removes in order, so it has passed the others when this one's ledger goes.
    scratch.traced(&program).succeed();
    wait_for("the PMDA to sweep", || (scratch.ledgers().len() <= 63).then_some(()));
    for (reader, running) in [(STAT, stat), (RECORD, record)] {
        assert_eq!(finish(&scratch, reader, running).complete().processes().len(), 21);
    }
    drop(doomed);
    wait_for("the holds to lapse", || scratch.ledgers().is_empty().then_some(()));
}

#[test]
#[ignore = "waits out the five seconds for which a reader leaves any dead ledger"]
fn a_ledger_with_two_holders_goes_once_both_have_read_it() {
    let scratch = Scratch::new();
    let stat = tree(&scratch).args(["brood", "20"]).under(scratch.rtrace(STAT));
    let (mut running, _) = start(&scratch, RECORD, &stat);
    running.order(&[""]);
    wait_for("the children's ledgers to go", || (scratch.ledgers().len() == 2).then_some(()));
    assert_eq!(finish(&scratch, RECORD, running).complete().named("tree").len(), 21);
}

#[test]
fn a_hold_lapses_before_it_fills_the_file_system() {
    let scratch = Scratch::new();
    require_namespaces!(&scratch);
    // Agents leave the last 1,000 inodes alone, and holds lapse at 2,000.
    let script = r#"mount -t tmpfs -o nr_inodes=4000 none "$RTRACE_DIR"; exec "$@""#;
    let (program, stat) = (tree(&scratch), scratch.rtrace(STAT));
    let brood = program.clone().args(["brood", "2100"]).under(stat);
    let mut running = brood.under(unshared(&scratch, &[], script)).ready();
    stop(&running);
    running.order(&[""]);
    let directory = format!("/proc/{}/root{}", running.pid(), scratch.ledger_dir().display());
    // A reader that has more than 2,048 dead ledgers gives the oldest no grace.
    let mut watcher = ledgers::Watcher::new(directory.as_ref());
    let left = wait_for("a sweep", || {
        watcher.update();
        Some(fs::read_dir(&directory).unwrap().count()).filter(|&left| left <= 2049)
    });
    assert_misses(&finish(&scratch, STAT, running), STAT, 2101 - left);
}

#[test]
fn removed_and_unreadable_ledgers_are_missed() {
    let scratch = Scratch::unprivileged();
    let brood = tree(&scratch).args(["brood", "20"]);
    for reader in [STAT, RECORD, LENIENT_CHECK] {
        run(&scratch, reader, &brood).complete();
        let (mut running, root) = start(&scratch, reader, &brood);
        stop(&running);
        running.order(&[""]);
        let children: Vec<_> = scratch.ledgers().into_iter().filter(|path| *path != root).collect();
        children[..5].iter().for_each(|path| fs::remove_file(path).unwrap());
        let forbid = |path| fs::set_permissions(path, Permissions::from_mode(0o000)).unwrap();
        children[5..7].iter().for_each(forbid);
        let report = finish(&scratch, reader, running);
        assert_misses(&report, reader, 7);
        assert_eq!(report.processes().len(), 14);
        children[5..7].iter().for_each(|path| fs::remove_file(path).unwrap());
    }
}

#[test]
fn a_removed_ledger_is_missed_in_the_middle_of_a_chain_of_execs() {
    let scratch = Scratch::new();
    let relay = tree(&scratch).arg("relay");
    for reader in [STAT, RECORD, LENIENT_CHECK] {
        let (mut running, root) = start(&scratch, reader, &relay);
        stop(&running);
        running.order(&[""]);
        let is_dead = |path: &PathBuf| {
            let lock = rustix::fs::FlockOperation::NonBlockingLockShared;
            rustix::fs::flock(File::open(path).unwrap(), lock).is_ok()
        };
        let middle = scratch.ledgers().into_iter().find(|path| *path != root && is_dead(path));
        fs::remove_file(middle.unwrap()).unwrap();
        assert_misses(finish(&scratch, reader, running).warns("env"), reader, 1);
    }
}

#[test]
fn processes_that_never_had_a_ledger_are_missed() {
    let scratch = Scratch::new();
    scratch.compile("tree.c", "static", &["-static"]);
    let program = tree(&scratch);
    // The static program starts a dynamic one, which must not be taken for it.
    let spawning = program.clone().args(["spawn", "./static"]);
    for program in [&program.arg("stillborn"), &spawning] {
        for reader in [STAT, RECORD, &["check", "--json", "out.json", "--"]] {
            assert_misses(&run(&scratch, reader, program), reader, 1);
        }
        run(&scratch, LENIENT_CHECK, program).complete().warns("lacks 1 process");
    }
    scratch.report(&["check", "--only", "tree"], Some(&spawning)).complete();
    let report = scratch.report(&["check", "--only", "*t*"], Some(&spawning));
    assert_eq!(report.warns("of static").output.status.code(), Some(UNCHECKED));
}

fn limit_descriptors(pid: u32, current: Option<u64>) {
    let limit = Rlimit { current, ..getrlimit(Resource::Nofile) };
    prlimit(Pid::from_raw(pid as i32), Resource::Nofile, limit).unwrap();
}

/// Runs `action` while the process can open nothing, and lets the process try for a while.
fn starve<T>(pid: u32, action: impl FnOnce() -> T) -> T {
    limit_descriptors(pid, Some(3));
    let result = action();
    let sleeps = || procfs::number(pid, "voluntary_ctxt_switches");
    let before = sleeps();
    wait_for("the reader to try", || (sleeps() > before + 2).then_some(()));
    limit_descriptors(pid, getrlimit(Resource::Nofile).maximum);
    result
}

#[test]
fn a_reader_sees_what_began_while_it_had_no_descriptors_or_says_that_it_did_not() {
    let scratch = Scratch::new();
    let brood = tree(&scratch).args(["brood", "20"]);
    for reader in [STAT, RECORD] {
        let (mut running, _) = start(&scratch, reader, &brood);
        starve(running.pid(), || running.order(&[""]));
        assert_eq!(finish(&scratch, reader, running).complete().processes().len(), 21);

        let (mut running, _) = start(&scratch, reader, &brood);
        limit_descriptors(running.pid(), Some(3));
        running.order(&[""]);
        assert_misses(&finish(&scratch, reader, running), reader, 20);
        scratch.ledgers().iter().for_each(|path| fs::remove_file(path).unwrap());
    }
}

#[test]
fn the_pmda_sees_what_began_while_it_had_no_descriptors() {
    let scratch = Scratch::new();
    let (program, pmcd) = (scratch.traced(&tree(&scratch).arg("wait")), Pmcd::start(&scratch));
    let start = || {
        let mut running = program.spawn();
        running.expect_line("done");
        running
    };
    let is_shown = |running: &Running| {
        pmcd.of_process("rtrace.process.missed.events", running.pid()).map(drop)
    };
    let first = start();
    wait_for("the first process", || is_shown(&first));
    // The PMDA is the one process that has the first ledger open.
    let ledger = scratch.ledgers().remove(0);
    let has_it = |pid: &u32| {
        let mut links = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
        links.any(|link| fs::read_link(link.path()).is_ok_and(|path| path == ledger))
    };
    let names = fs::read_dir("/proc").unwrap().flatten().map(|entry| entry.file_name());
    let pmda = names.filter_map(|name| name.to_str()?.parse().ok()).find(has_it).unwrap();
    let second = starve(pmda, start);
    wait_for("the second process", || is_shown(&second));
}

#[test]
#[ignore = "forks 12,000 children, and waits twice until the recorder may forget them"]
fn a_recorder_forgets_the_processes_that_have_ended() {
    let scratch = Scratch::new();
    let mut running = tree(&scratch).args(["broods", "4000"]).under(scratch.rtrace(RECORD)).spawn();
    let sizes = [11, 11, 0].map(|seconds| {
        running.expect_line("done");
        // An ended process is remembered for ten seconds, in case a child of it appears.
        std::thread::sleep(Duration::from_secs(seconds));
        let kib = procfs::number(running.pid(), "RssAnon");
        running.send_line("");
        kib
    });
    assert_eq!(finish(&scratch, RECORD, running).complete().processes().len(), 12_001);
    // A record of 200 bytes for each process would add 1,560 KiB.
    assert!(sizes[2] < sizes[0] + 1000, "{sizes:?}");
}
