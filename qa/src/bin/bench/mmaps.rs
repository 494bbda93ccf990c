//! `rtrace mmaps` beside strace on the same calls.

use qa::workload::PYTHON;

use crate::Bench;
use crate::compare::verdict;
use crate::rounds::interleave;

/// The `mmaps` section. Both tools write out every call.
pub fn mmaps(bench: &Bench) {
    let scratch = &bench.scratch;
    let calls = "trace=mmap,munmap,mremap,mprotect,pkey_mprotect,brk,shmat,shmdt";
    let strace = scratch.command("strace").args(["-f", "--seccomp-bpf", "-e", calls, "-o", "log"]);
    let rtrace = scratch.rtrace(&["mmaps", "--"]);
    let python = |script| scratch.command(PYTHON).args(["-c", script]);
    let maps = "import mmap\nfor _ in range(10000): mmap.mmap(-1, 4096).close()";
    let workloads = [
        ("date", scratch.command("date"), 51),
        ("python3 start", python("pass"), 21),
        ("20,000 calls", python(maps), 7),
        ("4 threads", scratch.program("mmaps/shapes.c", &[]), 11),
        ("100 processes", scratch.shell("for n in {1..100}; do /bin/true; done"), 7),
    ];
    println!(
        "{:18} {:>8} {:>10} {:>10} {:>8}  target",
        "workload", "bare ms", "strace ms", "rtrace ms", "ratio"
    );
    for (name, cmd, rounds) in workloads {
        let ways = [cmd.clone(), cmd.under(strace.clone()), cmd.under(rtrace.clone())];
        let times = interleave(&ways, bench.rounds.unwrap_or(rounds));
        let [bare, theirs, ours] = [0, 1, 2].map(|way| times[way].min * 1e3);
        let (ratio, target) = (ours / theirs, verdict("1.00x", ours <= theirs));
        println!("{name:18} {bare:8.1} {theirs:10.1} {ours:10.1} {ratio:7.2}x  {target}");
    }
}
