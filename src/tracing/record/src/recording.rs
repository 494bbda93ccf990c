//! The way to record: begin a [`Recording`], and [run](Recording::run) it.

use std::fs::File;
use std::io;
use std::os::fd::AsFd;
use std::time::Duration;

use launch::{Child, Ending, Prepared, Session, Signals};
use ledgers::{Ledger, Watcher};
use processes::HostPid;
use resource::env;
use trace::End;

use crate::options::Options;
use crate::outcome::{Error, Outcome, Progress, Warning};
use crate::recorder::Recorder;

/// A trace that is being written.
pub struct Recording {
    recorder: Recorder,
    watcher: Watcher,
    is_attached: bool,
}

/// When a recording ends. `or` is asked after each round, at most 5 ms apart, and ends it early.
pub enum Until<'a> {
    /// This command is started, and ends. The outcome also warns of whatever in the command's
    /// process tree was not counted.
    CommandEnds(Box<Prepared>),
    /// A child that the caller has started with [`Recording::variable`] ends.
    ChildEnds { child: &'a mut Child, or: &'a mut dyn FnMut() -> bool },
    /// No image is left, or one of `signals` arrives. Unless the recording is attached, it also
    /// lasts while `pid` runs, since that process may yet `exec` with [`Recording::variable`].
    ProcessEnds { pid: HostPid, signals: &'a Signals, or: &'a mut dyn FnMut() -> bool },
}

impl Recording {
    /// Records the programs that will be started with [`Self::variable`], and all that they start.
    pub fn expect(options: &Options, file: File) -> Result<Self, Error> {
        let (mut watcher, token) =
            (Watcher::new(&ledgers::directory_from_env()), ledgers::new_token());
        watcher.announce_recorder(token).map_err(Error::Directory)?;
        Self::following_forks(watcher, token, options, file)
    }

    /// As [`Self::expect`], for a command that must run even if it cannot be recorded.
    pub fn for_command(command: &Prepared, options: &Options, file: File) -> Result<Self, Error> {
        let (mut watcher, token) = (Watcher::new(&command.directory), ledgers::new_token());
        // `command` already has a warning for a directory that cannot be opened.
        let error = watcher.announce_recorder(token).err().filter(|_| watcher.problem().is_none());
        let mut recording = Self::following_forks(watcher, token, options, file)?;
        let warning = error.map(|error| Warning::Directory(command.directory.clone(), error));
        recording.recorder.warnings.extend(warning);
        Ok(recording)
    }

    fn following_forks(
        watcher: Watcher,
        token: u64,
        options: &Options,
        file: File,
    ) -> Result<Self, Error> {
        let recorder = Recorder::new(options, &watcher, token, true, file).map_err(Error::Write)?;
        Ok(Self { recorder, watcher, is_attached: false })
    }

    /// Turns tracing on in a running process. The file is created only once the process is known to
    /// be available.
    pub fn attach(
        pid: HostPid,
        options: &Options,
        create: impl FnOnce() -> io::Result<File>,
    ) -> Result<Self, Error> {
        let directory = ledgers::directory_from_env();
        let mut watcher = Watcher::new(&directory);
        let cannot_attach = |error| Error::Attach(pid, error);

        let ledger = launch::find(&mut watcher, &directory, pid)?;
        let token = ledgers::new_token();
        let rings = ledger.rings(token).map_err(|fault| cannot_attach(io::Error::other(fault)))?;
        let (is_free, other_token) = (rings.claim(), ledger.refresh().recorder);
        if !is_free || watcher.is_recording(other_token) {
            return Err(Error::Taken(pid));
        }
        watcher.announce_recorder(token).map_err(cannot_attach)?;
        let mut recorder = create()
            .and_then(|file| Recorder::new(options, &watcher, token, false, file))
            .map_err(Error::Write)?;
        let ledger = launch::find(&mut watcher, &directory, pid)?;
        recorder.attach(ledger, pid, rings).map_err(cannot_attach)?;
        Ok(Self { recorder, watcher, is_attached: true })
    }

    /// The value of `RTRACE_RECORDER` that leads a program's agent to this recording.
    pub fn variable(&self) -> String {
        self.recorder.request.to_variable()
    }

    /// With `false`, every event gets the time 0.
    pub fn set_timed(&mut self, is_timed: bool) {
        self.recorder.set_timed(is_timed);
    }

    /// Records, calling `show` after each round, and completes the file.
    pub fn run(
        mut self,
        until: Until<'_>,
        show: &mut dyn FnMut(Progress),
    ) -> Result<Outcome, Error> {
        let ending = match until {
            Until::CommandEnds(command) => return self.run_command(*command, show),
            Until::ChildEnds { child, or } => self.follow(Subject::Child(child), or, show)?,
            Until::ProcessEnds { pid, signals, or } => {
                self.follow(Subject::Process(pid, signals), or, show)?
            }
        };
        Ok(Outcome { ending, ..self.finish(ending.map_or(End::Unknown, |it| it.0.into())) })
    }

    /// The launcher's session must see every ledger that ends, so its loop calls the rounds.
    fn run_command(
        self,
        mut command: Prepared,
        show: &mut dyn FnMut(Progress),
    ) -> Result<Outcome, Error> {
        command.command.env(env::RECORDER, self.variable());
        let Self { mut recorder, watcher, .. } = self;
        let mut session = Session::start(command, watcher)?;
        recorder.set_root(session.pid());
        let token = recorder.request.token;
        let mut round = |watcher: &mut Watcher, ended: &[Ledger]| {
            let pause = recorder.step(watcher, ended);
            show(recorder.progress());
            pause
        };
        let (ending, warnings) = session.follow_recorded(token, &mut round)?;
        for warning in &warnings {
            if let launch::Warning::Missing(missing) = warning {
                recorder.note_missing(missing);
            }
        }
        let mut outcome = recorder.finish(session.watcher(), ending.0.into());
        outcome.warnings.extend(warnings.into_iter().map(Warning::Launch));
        Ok(Outcome { ending: Some(ending), ..outcome })
    }

    fn follow(
        &mut self,
        mut subject: Subject<'_>,
        should_stop: &mut dyn FnMut() -> bool,
        show: &mut dyn FnMut(Progress),
    ) -> io::Result<Option<Ending>> {
        self.recorder.set_root(match &subject {
            Subject::Child(child) => child.pid(),
            Subject::Process(pid, _) => pid.get(),
        });
        loop {
            // A subject can make a ledger and end between two rounds. So it is asked first, and
            // the round that follows its end still takes that ledger in.
            let ending = match &mut subject {
                Subject::Child(child) => child.poll()?,
                Subject::Process(..) => None,
            };
            let was_idle = matches!(subject, Subject::Process(pid, _)
                if !self.recorder.is_busy() && (self.is_attached || !pid.is_running()));
            let pause = self.step();
            show(self.recorder.progress());
            if ending.is_some() || was_idle && !self.recorder.is_busy() || should_stop() {
                return Ok(ending);
            }
            match &subject {
                Subject::Child(child) => _ = self.watcher.wait_at_most(child.fd(), pause),
                Subject::Process(_, signals) => {
                    if self.watcher.wait_at_most(signals.as_fd(), pause) {
                        return Ok(None);
                    }
                }
            }
        }
    }

    /// One round of [`Self::run`], for a caller that writes the ledgers itself, as a fuzzer does.
    /// Returns how long the next round can wait.
    pub fn step(&mut self) -> Duration {
        let ended = self.watcher.update();
        self.recorder.step(&mut self.watcher, &ended)
    }

    /// After the last [`Self::step`], turns tracing off in what still runs and completes the file.
    pub fn finish(mut self, end: End) -> Outcome {
        self.recorder.finish(&mut self.watcher, end)
    }
}

enum Subject<'a> {
    Child(&'a mut Child),
    Process(HostPid, &'a Signals),
}
