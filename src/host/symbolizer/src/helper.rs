//! The sandboxed process that opens and parses one file for one traced process.
//!
//! It is the calling program again, started with [`FLAG`] and a socket as standard input. It
//! enters the traced process's root directory, takes on its rights, and then answers queries until
//! the socket is closed.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitCode, Stdio};
use std::time::{Duration, Instant};

use processes::background::is_background_thread;
use processes::{FileHandle, OwnDescriptors, Rights};
use rustix::process::{self, Resource, Rlimit, Signal};
use serde::{Deserialize, Serialize};
use symbols::{Files, Location, Options, Symbol};

use crate::channel::Channel;
use crate::source::{Layout, Source};
use crate::tree::Tree;

/// The first argument of a helper.
pub const FLAG: &str = "--name-frames";

/// With [`Setup::abridge`], the most bytes of a name and the most calls at one address.
const MAX_NAME_BYTES: usize = 16 << 10;
const MAX_CALLS: usize = 64;
/// The largest reply, with and without [`Setup::abridge`].
const MAX_ABRIDGED_REPLY: u64 = 64 << 20;
const MAX_REPLY: u64 = 1 << 30;
/// A debug file, and the file that dwz shares between debug files.
const MAX_DOWNLOADS: usize = 2;
const MAX_BUILD_ID_BYTES: usize = 64;
/// How long a killed helper may take to end. One that waits for a hung file system never does.
const EXIT_TIMEOUT: Duration = Duration::from_secs(1);

/// The first message to a helper. The pinned file, if any, is attached.
#[derive(Serialize, Deserialize)]
pub(crate) struct Setup {
    pub rights: Rights,
    pub source: Source,
    pub options: Options,
    /// Whether to cut long names and deep inlining short.
    pub abridge: bool,
}

/// The second message. The process's root directory is attached, if it is not the caller's.
#[derive(Serialize, Deserialize)]
struct Root;

/// What a helper says while it loads the file.
#[derive(Serialize, Deserialize)]
enum Progress {
    /// The helper has neither the caller's environment nor the right to write to its cache, so
    /// the caller asks debuginfod. The answer is [`Downloaded`].
    NeedsDebugFile {
        build_id: Vec<u8>,
    },
    Loaded(Layout),
}

/// The debug file, if any, is attached.
#[derive(Serialize, Deserialize)]
struct Downloaded;

/// Answered with a [`Symbol`] for each address.
#[derive(Serialize, Deserialize)]
struct Query {
    addresses: Vec<u64>,
}

/// If this process was started as a helper, does that work and gives its status. A program that
/// uses this crate calls it first.
pub fn serve_if_asked() -> Option<ExitCode> {
    std::env::args_os().nth(1).filter(|word| word == FLAG)?;
    Some(serve().map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS))
}

fn serve() -> io::Result<()> {
    let socket = io::stdin().as_fd().try_clone_to_owned()?.into();
    let channel = Channel { socket, deadline: None, max_message: u64::MAX };
    let (Setup { rights, mut source, options, abridge }, pinned) = channel.receive()?;
    let (Root, root) = channel.receive()?;
    let (pinned, mut root) = (pinned.map(FileHandle::from), root.map(FileHandle::from));
    let descriptors = &OwnDescriptors::open()?;
    let mut includes_own = true;
    if !rights.shares_view() {
        // In the process's tree `/proc` is another namespace's, or is missing.
        source.pid = None;
        let enter =
            |root: &mut FileHandle| process::fchdir(root).and_then(|()| process::chroot("."));
        let has_entered = root.take_if(|root| enter(root).is_ok()).is_some();
        // Root must not open files that the process cannot see.
        includes_own = has_entered || !Rights::can_be_assumed();
    }
    confine(&rights)?;
    let download = &|build_id: &[u8]| {
        channel.send(&Progress::NeedsDebugFile { build_id: build_id.into() }, None).ok()?;
        channel.receive::<Downloaded>().ok()?.1.map(File::from)
    };
    let tree = Tree { descriptors, root: root.as_ref(), includes_own, download };
    let answered = source.parse(pinned.as_ref(), &tree, &options, |layout, resolve| {
        channel.send(&Progress::Loaded(layout), None)?;
        while let Ok((Query { addresses }, _)) = channel.receive() {
            let mut symbols = resolve(&addresses);
            if abridge {
                symbols.iter_mut().for_each(|symbol| cut_short(&mut symbol.locations));
            }
            channel.send(&symbols, None)?;
        }
        Ok(())
    });
    answered.unwrap_or(Ok(()))
}

fn confine(rights: &Rights) -> io::Result<()> {
    for (resource, max) in [(Resource::As, 4 << 30), (Resource::Cpu, 60), (Resource::Core, 0)] {
        let _ = process::setrlimit(resource, Rlimit { current: Some(max), maximum: Some(max) });
    }
    rights.assume()?;
    // A change of user clears this setting, so it comes last.
    Ok(process::set_parent_process_death_signal(Some(Signal::KILL))?)
}

fn cut_short(locations: &mut Vec<Location>) {
    // The user's line is among the outer calls.
    locations.drain(..locations.len().saturating_sub(MAX_CALLS));
    for Location { function, file, .. } in locations {
        if function.len() > MAX_NAME_BYTES {
            *function = symbols::fold::fold(function);
            function.truncate(MAX_NAME_BYTES);
        }
        file.drain(..file.len().saturating_sub(MAX_NAME_BYTES));
    }
}

/// The caller's end of a helper, which is killed when this is dropped or the starting thread ends.
pub(crate) struct Helper {
    child: Child,
    channel: Channel,
    /// How long the helper may take for each reply.
    timeout: Duration,
}

impl Helper {
    /// Starts one, and waits until it has loaded the file.
    pub fn load(
        setup: &Setup,
        pinned: Option<&FileHandle>,
        root: Option<&FileHandle>,
    ) -> io::Result<(Self, Layout)> {
        let mut helper = Self::spawn(setup)?;
        helper.restart_clock();
        helper.channel.send(setup, pinned.map(AsFd::as_fd))?;
        helper.channel.send(&Root, root.map(AsFd::as_fd))?;
        for _ in 0..=MAX_DOWNLOADS {
            match helper.channel.receive()?.0 {
                Progress::Loaded(layout) => return Ok((helper, layout)),
                Progress::NeedsDebugFile { build_id } => {
                    let is_plausible = (1..=MAX_BUILD_ID_BYTES).contains(&build_id.len());
                    let file = is_plausible.then(|| setup.options.download(&build_id)).flatten();
                    helper.restart_clock();
                    helper.channel.send(&Downloaded, file.as_ref().map(AsFd::as_fd))?;
                }
            }
        }
        Err(io::ErrorKind::InvalidData.into())
    }

    pub fn symbolize(&mut self, addresses: &[u64]) -> Option<Vec<Symbol>> {
        self.restart_clock();
        self.channel.send(&Query { addresses: addresses.into() }, None).ok()?;
        let (symbols, _) = self.channel.receive::<Vec<Symbol>>().ok()?;
        (symbols.len() == addresses.len()).then_some(symbols)
    }

    fn spawn(setup: &Setup) -> io::Result<Self> {
        let (socket, theirs) = UnixStream::pair()?;
        let mut command = Command::new(processes::system::OWN_PROGRAM);
        // In the caller's process group, the Ctrl-C that ends a recording would kill the helper.
        command.arg(FLAG).env_clear().current_dir("/").process_group(0);
        command.envs(std::env::var_os("LD_LIBRARY_PATH").map(|path| ("LD_LIBRARY_PATH", path)));
        command.stdin(OwnedFd::from(theirs)).stdout(Stdio::null()).stderr(Stdio::null());
        let max_message = if setup.abridge { MAX_ABRIDGED_REPLY } else { MAX_REPLY };
        Ok(Self {
            child: command.spawn()?,
            channel: Channel { socket, deadline: None, max_message },
            timeout: 2 * setup.options.time_limit,
        })
    }

    fn restart_clock(&mut self) {
        self.channel.deadline = Some(Instant::now() + self.timeout);
    }
}

impl Drop for Helper {
    fn drop(&mut self) {
        let deadline = Instant::now() + EXIT_TIMEOUT;
        // A caller that waits for any child may have reaped the helper, whose pid is then free.
        while matches!(self.child.try_wait(), Ok(None)) && Instant::now() < deadline {
            let _ = self.child.kill();
            std::thread::sleep(Duration::from_micros(200));
        }
        // Helpers that cannot end would pile up. While one holds its thread, it counts against
        // its user's limit.
        if is_background_thread() {
            let _ = self.child.wait();
        }
    }
}
