//! A command in the background, which cannot hang a test or outlive it.

use std::io::{BufRead, BufReader, Read, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, Stdio};
use std::sync::mpsc::{Receiver, RecvTimeoutError, channel};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, WaitId, WaitIdOptions, kill_process, kill_process_group};

use crate::{Cmd, DEADLINE, Output};

/// A started command. Dropping it kills its whole process group.
pub struct Running {
    name: String,
    child: Child,
    stdout: Receiver<String>,
    stderr: Receiver<String>,
    timeout: Duration,
    reaped: bool,
}

impl Running {
    #[track_caller]
    pub(crate) fn start(cmd: &Cmd) -> Self {
        let mut command = cmd.to_std();
        command.stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let mut child = match command.spawn() {
            Ok(child) => child,
            Err(error) => panic!("cannot start `{cmd}`: {error}"),
        };
        let stdout = lines_of(child.stdout.take().unwrap());
        let stderr = lines_of(child.stderr.take().unwrap());
        Self { name: cmd.to_string(), child, stdout, stderr, timeout: cmd.timeout, reaped: false }
    }

    /// Its process id.
    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    /// The next line of its standard output, without the newline.
    #[track_caller]
    pub fn read_line(&mut self) -> String {
        match self.stdout.recv_timeout(DEADLINE) {
            Ok(line) => line.trim_end_matches('\n').into(),
            Err(error) => {
                let output = self.end();
                panic!("no line from `{}` ({error}): {output}", self.name)
            }
        }
    }

    /// Asserts that the next line of its standard output is `line`.
    #[track_caller]
    pub fn expect_line(&mut self, line: &str) {
        assert_eq!(self.read_line(), line, "from `{}`", self.name);
    }

    /// Writes a line to its standard input.
    #[track_caller]
    pub fn send_line(&mut self, line: &str) {
        writeln!(self.child.stdin.as_ref().expect("a piped input"), "{line}").unwrap();
    }

    /// Sends each line, and waits for the answer `done`.
    #[track_caller]
    pub fn order(&mut self, lines: &[&str]) {
        for line in lines {
            self.send_line(line);
            self.expect_line("done");
        }
    }

    /// Sends a signal to the process alone.
    #[track_caller]
    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Closes its standard input, then waits for it to end and for its output to be closed.
    #[track_caller]
    pub fn finish(mut self) -> Output {
        drop(self.child.stdin.take());
        let deadline = Instant::now() + self.timeout;
        let (mut stdout, mut stderr) = (String::new(), String::new());
        if !drain(&self.stdout, &mut stdout, deadline)
            || !drain(&self.stderr, &mut stderr, deadline)
        {
            let rest = self.end();
            panic!("`{}` hung after writing\n{stdout}{stderr}{rest}", self.name);
        }
        // Unreaped, it keeps its id, so the group that `end` kills is still its own.
        let peek = WaitIdOptions::EXITED | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT;
        let pid = Pid::from_child(&self.child);
        crate::wait_for(&self.name, || rustix::process::waitid(WaitId::Pid(pid), peek).unwrap());
        Output { status: self.end().status, stdout, stderr }
    }

    /// Kills what is left of the group and takes the output that has arrived.
    fn end(&mut self) -> Output {
        if !std::mem::replace(&mut self.reaped, true) {
            let _ = kill_process_group(Pid::from_child(&self.child), Signal::KILL);
            let _ = self.child.kill();
        }
        let status = self.child.wait().unwrap();
        let (mut stdout, mut stderr) = (String::new(), String::new());
        let soon = Instant::now() + DEADLINE / 100;
        drain(&self.stdout, &mut stdout, soon);
        drain(&self.stderr, &mut stderr, soon);
        Output { status, stdout, stderr }
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        if !self.reaped {
            let output = self.end();
            if std::thread::panicking() {
                eprintln!("`{}` was still in the background: {output}", self.name);
            }
        }
    }
}

fn lines_of(pipe: impl Read + Send + 'static) -> Receiver<String> {
    let (sender, receiver) = channel();
    std::thread::spawn(move || {
        let (mut pipe, mut line) = (BufReader::new(pipe), Vec::new());
        while pipe.read_until(b'\n', &mut line).is_ok_and(|length| length > 0) {
            let _ = sender.send(String::from_utf8_lossy(&line).into_owned());
            line.clear();
        }
    });
    receiver
}

/// Appends lines to `text`. Returns whether the stream ended before the deadline.
fn drain(lines: &Receiver<String>, text: &mut String, deadline: Instant) -> bool {
    while let Some(left) = deadline.checked_duration_since(Instant::now()) {
        match lines.recv_timeout(left) {
            Ok(line) => text.push_str(&line),
            Err(error) => return error == RecvTimeoutError::Disconnected,
        }
    }
    false
}
