//! `sp-rtrace` and `rtrace-start`. A toggle attaches a recorder, or asks the one that is there to
//! finish; the traced program gets no signal.

use std::ffi::OsString;
use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Command, ExitCode, Stdio};

use anyhow::{Context, anyhow, bail};
use frontend::output;
use launch::{Child, Ending, Prepared, Setup, Signals};
use processes::HostPid;
use record::{Outcome, Recording, Until};
use resource::{Module, Modules, env};
use sprtrace::Postproc;
use trace::ImageId;

use crate::postproc::{announce, convert};
use crate::settings::{Flags, Settings};
use crate::switch::Switch;
use crate::{create_numbered, open, print, report_notices, status};

/// Start a program for tracing, or switch its tracing on or off
#[derive(clap::Args)]
#[command(
    override_usage = "sp-rtrace [OPTIONS] -x <COMMAND>...\n       sp-rtrace [OPTIONS] -t <PID>\n       sp-rtrace -l"
)]
#[command(group = clap::ArgGroup::new("subject").required(true))]
pub struct Args {
    #[command(flatten)]
    flags: Flags,
    /// The program and its arguments: all that follows
    #[arg(short = 'x', long, value_name = "COMMAND", num_args = 1.., allow_hyphen_values = true, group = "subject")]
    execute: Vec<OsString>,
    /// Switch the tracing of a process on or off
    #[arg(short, long, value_name = "PID", group = "subject")]
    toggle: Option<u32>,
    /// With -t, switch its descendants too
    #[arg(short, long)]
    follow_forks: bool,
    /// List the modules
    #[arg(short, long, group = "subject")]
    list: bool,
    /// Hide warnings
    #[arg(short, long)]
    quiet: bool,
    /// Accepted; no signal is used
    #[arg(short = 'S', long, value_name = "SIGNAL")]
    toggle_signal: Option<String>,
    /// Accepted; no event is lost when the program is killed
    #[arg(short = 'B', long)]
    disable_packet_buffering: bool,
    /// Accepted; there is one unwinder
    #[arg(short = 'u', long)]
    libunwind: bool,
    #[arg(short = 'i', hide = true)]
    unused: Option<String>,
    /// The process that a recorder in the background is for
    #[arg(short = 'L', hide = true, group = "subject")]
    collect: Option<u32>,
    /// Start that recorder and exit, so that it is not a child of the traced program
    #[arg(long, hide = true)]
    detach: bool,
}

impl Args {
    pub fn run(self, becomes_program: bool) -> anyhow::Result<ExitCode> {
        let mut settings = Settings::from_env().with(&self.flags);
        if self.list {
            let names: Vec<_> = Modules::ORIGINAL.iter().map(Module::name).collect();
            print(|out| writeln!(out, "{}\npagemap", names.join("\n")))?;
        } else if let Some(pid) = self.collect.filter(|_| self.detach) {
            self.respawn(&["-L", &pid.to_string()])?.process_group(0).spawn()?;
        } else if let Some(pid) = self.collect {
            return self.collect(pid, &settings);
        } else if let Some(pid) = self.toggle {
            return self.toggle(pid);
        } else {
            settings.set("START_DIR", std::env::current_dir()?);
            if becomes_program {
                settings.set("MANAGE_PREPROC", "1");
            }
            return self.execute(&settings);
        }
        Ok(ExitCode::SUCCESS)
    }

    /// A new process of this command, with other arguments.
    fn respawn(&self, words: &[&str]) -> io::Result<Command> {
        let mut command = Command::new(std::env::current_exe()?);
        command.arg0("sp-rtrace").args(words).args(self.quiet.then_some("-q"));
        Ok(command)
    }

    fn warn(&self, warnings: &[impl std::fmt::Display]) {
        warnings.iter().filter(|_| !self.quiet).for_each(output::say);
    }

    fn execute(&self, settings: &Settings) -> anyhow::Result<ExitCode> {
        let (options, postproc) = (settings.options()?, settings.postproc()?);
        let setup = Setup {
            selection: Some(settings.modules()?),
            no_python_frames: true,
            ..Setup::default()
        };
        let Prepared { mut command, warnings, .. } =
            setup.prepare(&self.execute[0], &self.execute[1..])?;
        self.warn(&warnings);
        command.envs(settings.variables());
        if settings.is_on("MANAGE_PREPROC") {
            if settings.is_on("START") {
                command.env(env::RECORDER, self.start_collector(std::process::id(), settings)?);
            }
            return Err(launch::exec(&mut command).into());
        } else if !settings.is_on("START") {
            // It is left running when this command returns.
            Child::start(&mut command)?;
            return Ok(ExitCode::SUCCESS);
        }

        // The file is there before the program starts, and gets its name once that has a pid.
        let directory = settings.directory();
        let (file, draft) = create_numbered(&directory, std::process::id(), "rtrace.new")?;
        let started =
            Recording::expect(&options, file).map_err(anyhow::Error::from).and_then(|recording| {
                Ok((Child::start(command.env(env::RECORDER, recording.variable()))?, recording))
            });
        let (mut child, recording) = started.inspect_err(|_| drop(fs::remove_file(&draft)))?;
        let path = create_numbered(&directory, child.pid(), "rtrace")?.1;
        fs::rename(&draft, &path)?;
        let session = TraceSession::begin(recording, child.pid(), path, settings, postproc);
        session.announce();
        let (is_saved, ending) = session.record(self, |recording, or| {
            recording.run(Until::ChildEnds { child: &mut child, or }, &mut |_| {})
        })?;
        Ok(ending
            .filter(|ending| is_saved || !ending.0.success())
            .map_or(status(is_saved), |ending| ending.exit_like_child()))
    }

    fn toggle(&self, pid: u32) -> anyhow::Result<ExitCode> {
        let others = self.follow_forks.then(|| HostPid::new(pid).descendants());
        let others: Vec<u32> = others.into_iter().flatten().map(HostPid::get).collect();
        if Switch::turn_off(pid)? {
            others.into_iter().try_for_each(|other| Switch::turn_off(other).map(drop))?;
            return Ok(ExitCode::SUCCESS);
        }
        let mut settings = Settings::from_env().with_process(pid).with(&self.flags);
        settings.set("START", "0");
        let toggle = |other: &u32| {
            let mut command = self.respawn(&["-t", &other.to_string()])?;
            command.args(self.flags.arguments()).envs(settings.variables()).spawn()
        };
        let toggles = others.iter().map(toggle).collect::<io::Result<Vec<_>>>()?;
        let result = if settings.is_on("MANAGE_PREPROC") {
            self.start_collector(pid, &settings).map(|_| true)
        } else {
            let signals = Signals::interrupts()?;
            TraceSession::open(pid, &settings).and_then(|session| {
                session.announce();
                session.follow(&signals, self)
            })
        };
        toggles.into_iter().try_for_each(|mut toggle| toggle.wait().map(drop))?;
        result.map(status)
    }

    /// Starts a recorder in the background. Gives the variable by which a program finds it.
    fn start_collector(&self, pid: u32, settings: &Settings) -> anyhow::Result<String> {
        let (mut ours, theirs) = UnixStream::pair()?;
        let mut command = self.respawn(&["--detach", "-L", &pid.to_string()])?;
        command.envs(settings.variables()).stdin(OwnedFd::from(theirs));
        // A toggle returns at once, and whoever reads its output should not wait for the recorder.
        if !settings.is_on("START") && !settings.prints() {
            command.stdout(Stdio::null()).stderr(Stdio::null());
        }
        command.status()?;
        drop(command);
        let mut answer = String::new();
        ours.read_to_string(&mut answer)?;
        match answer.strip_prefix('+').and_then(|answer| answer.split_once(' ')) {
            Some((variable, path)) => {
                if !path.is_empty() {
                    announce("binary", path.as_ref());
                }
                Ok(variable.into())
            }
            None if answer.is_empty() => bail!("the recorder did not start"),
            None => Err(anyhow!(answer)),
        }
    }

    /// The recorder in the background, which answers on its standard input.
    fn collect(&self, pid: u32, settings: &Settings) -> anyhow::Result<ExitCode> {
        let mut starter = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        let (signals, session) = (Signals::interrupts()?, TraceSession::open(pid, settings));
        match &session {
            Ok(session) => {
                let path = session.postproc.is_none().then_some(session.path.as_path());
                write!(
                    starter,
                    "+{} {}",
                    session.recording.variable(),
                    path.unwrap_or("".as_ref()).display()
                )?;
            }
            Err(error) => write!(starter, "{error:#}")?,
        }
        starter.shutdown(std::net::Shutdown::Both)?;
        session.map_or(Ok(false), |session| session.follow(&signals, self)).map(status)
    }
}

/// One trace, from on to off.
struct TraceSession<'a> {
    recording: Recording,
    switch: Switch,
    pid: u32,
    path: PathBuf,
    settings: &'a Settings,
    postproc: Option<Postproc>,
}

impl<'a> TraceSession<'a> {
    fn begin(
        mut recording: Recording,
        pid: u32,
        path: PathBuf,
        settings: &'a Settings,
        postproc: Option<Postproc>,
    ) -> Self {
        recording.set_timed(!settings.is_on("DISABLE_TIMESTAMPS"));
        let switch = Switch::new(pid).unwrap_or_else(|error| {
            output::say(format_args!("a toggle will not find this recorder: {error}"));
            Switch::default()
        });
        Self { recording, switch, pid, path, settings, postproc }
    }

    /// Attaches to a process, or waits for it to become the program if tracing is on from the start.
    fn open(pid: u32, settings: &'a Settings) -> anyhow::Result<Self> {
        let (options, postproc, mut path) =
            (settings.options()?, settings.postproc()?, PathBuf::new());
        let mut create = || -> io::Result<File> {
            let file;
            (file, path) = create_numbered(&settings.directory(), pid, "rtrace")?;
            Ok(file)
        };
        let recording = match settings.is_on("START") {
            true => Recording::expect(&options, create()?)?,
            false => Recording::attach(HostPid::new(pid), &options, create)?,
        };
        Ok(Self::begin(recording, pid, path, settings, postproc))
    }

    fn announce(&self) {
        if self.postproc.is_none() {
            announce("binary", &self.path);
        }
    }

    fn follow(self, signals: &Signals, args: &Args) -> anyhow::Result<bool> {
        let pid = HostPid::new(self.pid);
        let (is_saved, _) = self.record(args, |recording, or| {
            recording.run(Until::ProcessEnds { pid, signals, or }, &mut |_| {})
        })?;
        Ok(is_saved)
    }

    /// Records through `run`, which is also given the test for a toggle, and saves the trace. Gives
    /// whether all of it was written. A toggle that ended it waits until then.
    fn record(
        self,
        args: &Args,
        run: impl FnOnce(Recording, &mut dyn FnMut() -> bool) -> Result<Outcome, record::Error>,
    ) -> anyhow::Result<(bool, Option<Ending>)> {
        let Self { recording, path, settings, postproc, mut switch, .. } = self;
        let outcome = run(recording, &mut || switch.is_off())?;
        let ending = outcome.ending;
        args.warn(&outcome.warnings);
        if let Some(error) = outcome.failure {
            return Err(error).with_context(|| format!("{} is incomplete", path.display()));
        }
        let (mut source, directory) = (open(&path)?, settings.directory());
        let Some(postproc) = postproc else {
            if settings.options()?.page_map {
                source.listing()?.write_attachments(&directory)?;
            }
            return Ok((true, ending));
        };
        let mut is_intact = true;
        for image in 0..outcome.images {
            source.choose_image(ImageId(image as u32));
            let listing =
                convert(postproc.clone(), &mut source, (!settings.prints()).then_some(&directory))
                    .with_context(|| format!("cannot convert {}, which is kept", path.display()))?;
            is_intact &= report_notices(&path, &listing, args.quiet);
        }
        fs::remove_file(&path)?;
        Ok((is_intact, ending))
    }
}
