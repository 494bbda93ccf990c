//! A command that starts a pid namespace, in which its processes have the pids of others.

use qa::{Cmd, LEAKS, Scratch, require_namespaces, wait_for};
use trace::Note;

use super::{program, replay};

const MIB: u64 = 1 << 20;

fn as_pid_one(scratch: &Scratch, cmd: &Cmd) -> Cmd {
    cmd.under(scratch.command("unshare").arg("-rpf"))
}

#[test]
fn a_trace_has_the_resident_size_of_the_process_itself() {
    let scratch = Scratch::new();
    require_namespaces!(&scratch);
    let program = as_pid_one(&scratch, &program(&scratch, "resident.c", "97"));
    let mut running = scratch.recorded(&[], &program).spawn();
    running.expect_line("touched");
    let largest = wait_for("a resident size of 97 MiB", || {
        let sizes = replay(&scratch, |_, _| ()).into_iter().filter_map(|note| match note {
            Note::Resident(bytes) => Some(bytes),
            _ => None,
        });
        sizes.max().filter(|&bytes| bytes >= 97 * MIB)
    });
    running.send_line("");
    assert!(running.finish().status.success());
    // The rest is libc, the agent and the ledger.
    assert!(largest < 105 * MIB, "{largest}");
}

#[test]
fn a_scan_reads_the_process_itself() {
    let scratch = Scratch::new();
    require_namespaces!(&scratch);
    // The known answers of the program: two cases with other threads, and a forked child.
    for (case, lost) in [("lost", 8), ("held", 0), ("fork-lost", 3)] {
        let program = as_pid_one(&scratch, &scratch.program("check/shapes.c", &[]).arg(case));
        let report = scratch.report(&["check", "--only", "shapes"], Some(&program));
        let status = if lost > 0 { LEAKS } else { 0 };
        assert_eq!(report.output.status.code(), Some(status), "{case}: {}", report.output);
        let processes = report.named("shapes");
        let counts = processes.iter().filter_map(|process| process.get("memory.lost.count"));
        assert_eq!(counts.sum::<i64>(), lost, "{case}: {}", report.output);
    }
}
