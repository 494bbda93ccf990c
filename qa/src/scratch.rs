//! The private directories of one test, and the commands that run in them.

use std::ffi::OsStr;
use std::fs::{self, Permissions};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicU32, Ordering};

use tempfile::TempDir;

use crate::{Cmd, Output, Report};

/// The user and group id of `nobody`.
pub const NOBODY: u32 = 65534;

/// A working directory and an `RTRACE_DIR`, both removed on drop and open to every user.
pub struct Scratch {
    dir: TempDir,
    ledgers: TempDir,
    stage: PathBuf,
    user: Option<u32>,
    reports: AtomicU32,
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}

impl Scratch {
    /// One whose commands run the staged install as the present user.
    pub fn new() -> Self {
        Self {
            dir: shared_dir(&std::env::temp_dir()),
            ledgers: shared_dir(Path::new("/dev/shm")),
            stage: crate::stage(),
            user: None,
            reports: AtomicU32::new(0),
        }
    }

    /// One with its own copy of the install in the subdirectory `name`. Every user can read the
    /// copy, which may not be so of the source tree.
    pub fn with_install(name: &str) -> Self {
        let mut scratch = Self::new();
        let copy = scratch.path(name);
        scratch.command("cp").arg("-R").args([&scratch.stage, &copy]).succeed();
        scratch.command("chmod").args(["-R", "a+rX"]).arg(&copy).succeed();
        scratch.stage = copy;
        scratch
    }

    /// One whose commands never run as root: under root they run as [`NOBODY`].
    pub fn unprivileged() -> Self {
        Self { user: crate::is_root().then_some(NOBODY), ..Self::with_install("stage") }
    }

    /// The working directory of its commands.
    pub fn dir(&self) -> &Path {
        self.dir.path()
    }

    /// A path in the working directory.
    pub fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.dir().join(name)
    }

    /// Writes a file in the working directory.
    pub fn write(&self, name: &str, content: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, content).unwrap();
        path
    }

    /// A file of the install, as in `usr/bin/rtrace`.
    pub fn installed(&self, path: &str) -> PathBuf {
        self.stage.join(path)
    }

    /// The installed agent.
    pub fn agent(&self) -> PathBuf {
        self.installed("usr/lib/rtrace/librtrace.so")
    }

    /// The installed PMDA.
    pub fn pmda(&self) -> PathBuf {
        self.installed("var/lib/pcp/pmdas/rtrace/pmdartrace")
    }

    /// The `RTRACE_DIR` of its commands.
    pub fn ledger_dir(&self) -> &Path {
        self.ledgers.path()
    }

    /// The ledgers that are there now.
    pub fn ledgers(&self) -> Vec<PathBuf> {
        let paths = fs::read_dir(self.ledger_dir()).unwrap().map(|entry| entry.unwrap().path());
        paths.filter(|path| path.extension().is_some_and(|end| end == "ledger")).collect()
    }

    /// A command that runs in the working directory, with `RTRACE_DIR` set.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Cmd {
        let cmd = Cmd::new(program.as_ref(), self.dir())
            .env("RTRACE_DIR", self.ledger_dir())
            // Those of other tests are on this host too.
            .env("RTRACE_CONTAINERS", "off")
            .env("LC_ALL", "C");
        match self.user {
            Some(id) => cmd.user(id).env("HOME", self.dir()),
            None => cmd,
        }
    }

    /// A bash script.
    pub fn shell(&self, script: &str) -> Cmd {
        self.command("bash").args(["-c", script])
    }

    /// A bash script that ends at its first failure, with the installed commands first on `PATH`.
    pub fn typed(&self, script: &str) -> Cmd {
        self.shell(&format!(
            "set -e; PATH='{}':$PATH; {script}",
            self.installed("usr/bin").display()
        ))
    }

    /// The installed `rtrace` with these arguments.
    pub fn rtrace(&self, args: &[&str]) -> Cmd {
        self.command(self.installed("usr/bin/rtrace")).args(args)
    }

    /// `rtrace run -- CMD`.
    pub fn traced(&self, cmd: &Cmd) -> Cmd {
        cmd.under(self.rtrace(&["run", "--"]))
    }

    /// `rtrace record FLAGS -- CMD`, which writes the trace `t`.
    pub fn recorded(&self, flags: &[&str], cmd: &Cmd) -> Cmd {
        cmd.under(self.rtrace(&["record", "-f", "-o", "t"]).args(flags).arg("--"))
    }

    /// Runs `rtrace stat -- CMD`, without the sites, whose names take time.
    #[track_caller]
    pub fn stat(&self, cmd: &Cmd) -> Report {
        self.report(&["stat", "-n", "0"], Some(cmd))
    }

    /// Runs `rtrace stat -p PID`, likewise.
    #[track_caller]
    pub fn stat_pid(&self, pid: u32) -> Report {
        self.report(&["stat", "-n", "0", "-p", &pid.to_string()], None)
    }

    /// Runs `rtrace ARGS --json FILE [-- CMD]` and reads the file.
    #[track_caller]
    pub fn report(&self, args: &[&str], cmd: Option<&Cmd>) -> Report {
        let number = self.reports.fetch_add(1, Ordering::Relaxed);
        let file = self.path(format!("report-{number}.json"));
        let rtrace = self.rtrace(args).arg("--json").arg(&file);
        let whole = match cmd {
            Some(cmd) => cmd.under(rtrace.arg("--")),
            None => rtrace,
        };
        Report::read(&file, whole.output())
    }

    /// Asserts that `cmd` has the same output and status under `rtrace run` as bare.
    #[track_caller]
    pub fn same_when_traced(&self, cmd: &Cmd) -> Output {
        let bare = cmd.output();
        let traced = self.traced(cmd).output();
        assert!(bare == traced, "`{cmd}` differs\nbare: {bare}\ntraced: {traced}");
        traced
    }

    /// Compiles `source`, a C or C++ file in `qa/programs`, to `output` in the working directory.
    /// An `output` that ends in `.so` is a shared library. `flags` come last, so they may name
    /// libraries or override `-O2`.
    #[track_caller]
    pub fn compile(&self, source: &str, output: &str, flags: &[&str]) -> PathBuf {
        let compiler = if source.ends_with(".cpp") { "g++" } else { "gcc" };
        let shared: &[&str] = if output.ends_with(".so") { &["-shared", "-fPIC"] } else { &[] };
        // Without -fno-builtin the compiler removes the very calls that a test counts.
        Cmd::new(compiler.as_ref(), self.dir())
            .args(["-O2", "-g", "-Wall", "-fno-builtin", "-pthread", "-D_GNU_SOURCE", "-o", output])
            .args(shared)
            .arg(crate::source("qa/programs").join(source))
            .args(flags)
            .succeed();
        self.path(output)
    }

    /// What a compiler needs for these packages of pkg-config.
    #[track_caller]
    pub fn flags_for(&self, packages: &str) -> String {
        self.command("pkg-config").args(["--cflags", "--libs", packages]).succeed().stdout
    }

    /// Compiles `source` as [`Self::compile`] does, to a program named after it.
    #[track_caller]
    pub fn program(&self, source: &str, flags: &[&str]) -> Cmd {
        let name = Path::new(source).file_stem().unwrap().to_str().unwrap();
        self.command(self.compile(source, name, flags))
    }
}

fn shared_dir(parent: &Path) -> TempDir {
    let dir = tempfile::Builder::new().prefix("qa-").tempdir_in(parent).unwrap();
    fs::set_permissions(dir.path(), Permissions::from_mode(0o1777)).unwrap();
    dir
}
