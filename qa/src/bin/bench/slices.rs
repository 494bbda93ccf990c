//! Times commands that take turns at the processor, a twentieth of a second each.
//!
//! A shared machine changes speed several times in one run of a workload, so whole runs in turn cannot
//! resolve a percent. In slices, every command meets the same changes.

use std::os::fd::OwnedFd;
use std::process::{Child, Stdio};
use std::time::Instant;

use qa::Cmd;
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{
    Pid, PidfdFlags, Signal, WaitId, WaitIdOptions, kill_process, pidfd_open, waitid,
};

use crate::rounds::{Run, children_seconds};

/// Each turn costs python about 1 ms. That falls on the bare run too, so shorter slices would lower the ratios.
const SLICE: Timespec = Timespec { tv_sec: 0, tv_nsec: 50_000_000 };

/// Runs the commands to their ends, in this order in each turn. Each must be one process that never
/// waits: a child or a timer would go on while it is stopped.
pub fn run(commands: &[&Cmd]) -> Vec<Run> {
    let mut runs = vec![Run::default(); commands.len()];
    let mut processes: Vec<Option<Process>> = Vec::new();
    while processes.is_empty() || processes.iter().any(Option::is_some) {
        for (at, (cmd, run)) in commands.iter().zip(&mut runs).enumerate() {
            let start = Instant::now();
            if at == processes.len() {
                processes.push(Some(Process::start(cmd)));
            }
            let Some(process) = &processes[at] else { continue };
            let has_ended = process.take_turn();
            run.seconds += start.elapsed().as_secs_f64();
            if let Some(mut process) = processes[at].take_if(|_| has_ended) {
                let before = children_seconds();
                let status = process.child.wait().unwrap();
                assert!(status.success(), "`{cmd}` failed: {status}");
                run.cpu = children_seconds() - before;
            }
        }
    }
    runs
}

struct Process {
    child: Child,
    /// Readable once it has ended.
    end: OwnedFd,
}

impl Process {
    fn start(cmd: &Cmd) -> Self {
        let child = cmd.to_std().stdout(Stdio::null()).spawn();
        let child = child.unwrap_or_else(|error| panic!("cannot start `{cmd}`: {error}"));
        let end = pidfd_open(Pid::from_child(&child), PidfdFlags::empty()).unwrap();
        Self { child, end }
    }

    /// Lets it run for a slice, and tells whether it has ended.
    fn take_turn(&self) -> bool {
        let pid = Pid::from_child(&self.child);
        kill_process(pid, Signal::CONT).unwrap();
        poll(&mut [PollFd::new(&self.end, PollFlags::IN)], Some(&SLICE)).unwrap();
        kill_process(pid, Signal::STOP).unwrap();
        let options = WaitIdOptions::STOPPED | WaitIdOptions::EXITED | WaitIdOptions::NOWAIT;
        !waitid(WaitId::Pid(pid), options).unwrap().is_some_and(|status| status.stopped())
    }
}

/// If one command fails, the others would stay stopped for ever.
impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.child.kill();
    }
}
