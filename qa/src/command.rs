//! Commands as values, so that one can be run bare, traced or timed.

use std::ffi::{OsStr, OsString};
use std::fmt;
use std::fs::File;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus, Stdio};
use std::time::Duration;

use crate::{DEADLINE, Running};

/// A command line with its environment, directory, input and user. [`crate::Scratch`] makes them.
#[derive(Clone, Debug)]
#[must_use]
pub struct Cmd {
    words: Vec<OsString>,
    env: Vec<(OsString, OsString)>,
    dir: PathBuf,
    input: Option<PathBuf>,
    user: Option<u32>,
    pub(crate) timeout: Duration,
}

impl Cmd {
    pub(crate) fn new(program: &OsStr, dir: &Path) -> Self {
        Self {
            words: vec![program.into()],
            env: vec![],
            dir: dir.into(),
            input: None,
            user: None,
            timeout: DEADLINE,
        }
    }

    /// Adds an argument.
    pub fn arg(self, word: impl AsRef<OsStr>) -> Self {
        self.args([word])
    }

    /// Adds arguments.
    pub fn args(mut self, words: impl IntoIterator<Item = impl AsRef<OsStr>>) -> Self {
        self.words.extend(words.into_iter().map(|word| word.as_ref().into()));
        self
    }

    /// Sets a variable.
    pub fn env(mut self, name: &str, value: impl AsRef<OsStr>) -> Self {
        self.env.push((name.into(), value.as_ref().into()));
        self
    }

    /// Reads standard input from a file.
    pub fn input(self, file: impl Into<PathBuf>) -> Self {
        Self { input: Some(file.into()), ..self }
    }

    /// Runs with this user and group id, which takes root.
    pub fn user(self, id: u32) -> Self {
        Self { user: Some(id), ..self }
    }

    /// Lets it take this long to finish, in place of the [`DEADLINE`].
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// The words of `launcher` and then these, as in `valgrind CMD`, with the variables of both.
    pub fn under(&self, launcher: Self) -> Self {
        Self {
            words: [launcher.words, self.words.clone()].concat(),
            env: [launcher.env, self.env.clone()].concat(),
            ..self.clone()
        }
    }

    /// The first word.
    pub fn program(&self) -> &Path {
        Path::new(&self.words[0])
    }

    /// As the standard library's command. Standard input is the file given, or else a pipe.
    pub fn to_std(&self) -> Command {
        let mut command = Command::new(self.program());
        command.args(&self.words[1..]).current_dir(&self.dir);
        // Cargo sets LD_LIBRARY_PATH, and the user may be tracing things of their own.
        for (name, _) in std::env::vars_os() {
            if ["RTRACE_", "LD_"].iter().any(|start| name.to_string_lossy().starts_with(start)) {
                command.env_remove(name);
            }
        }
        command.envs(self.env.iter().cloned());
        match &self.input {
            Some(file) => command.stdin(File::open(file).expect("the input file")),
            None => command.stdin(Stdio::piped()),
        };
        if let Some(id) = self.user {
            command.uid(id).gid(id);
        }
        command
    }

    /// Starts it in the background.
    #[track_caller]
    pub fn spawn(&self) -> Running {
        Running::start(self)
    }

    /// Starts it in the background, and waits for its first line, which must be `ready`.
    #[track_caller]
    pub fn ready(&self) -> Running {
        let mut running = self.spawn();
        running.expect_line("ready");
        running
    }

    /// Runs it to its end, whatever its status.
    #[track_caller]
    pub fn output(&self) -> Output {
        self.spawn().finish()
    }

    /// Runs it to its end, which must be a success.
    #[track_caller]
    pub fn succeed(&self) -> Output {
        let output = self.output();
        assert!(output.status.success(), "`{self}` failed: {output}");
        output
    }

    /// Runs it again and again until it succeeds.
    #[track_caller]
    pub fn until_success(&self) {
        crate::wait_for(&self.to_string(), || self.output().status.success().then_some(()));
    }
}

impl fmt::Display for Cmd {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.words.join(OsStr::new(" ")).display())
    }
}

/// What a command left behind. Bytes that are not UTF-8 are replaced.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Output {
    /// How it ended.
    pub status: ExitStatus,
    /// Its standard output, less the lines taken by [`Running::read_line`].
    pub stdout: String,
    /// Its standard error.
    pub stderr: String,
}

impl Output {
    /// Asserts that standard error holds `text`.
    #[track_caller]
    pub fn says(&self, text: &str) -> &Self {
        assert!(self.stderr.contains(text), "no {text:?} on standard error: {self}");
        self
    }
}

impl fmt::Display for Output {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}\n--- stdout\n{}--- stderr\n{}---", self.status, self.stdout, self.stderr)
    }
}
