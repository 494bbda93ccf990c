//! What a recording tells its caller.

use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::PathBuf;

use launch::{Ending, NotFound, StartError};
use ledgers::Fault;
use processes::HostPid;
use text::{ProcessName, escape};

/// How much has been written.
#[derive(Clone, Copy, Debug, Default)]
pub struct Progress {
    pub events: u64,
    pub bytes: u64,
}

#[derive(Debug)]
pub struct Outcome {
    pub written: Progress,
    /// How many process images the trace has.
    pub images: usize,
    pub warnings: Vec<Warning>,
    /// The write error that cut the trace short.
    pub failure: Option<io::Error>,
    /// How the command or child ended, if the recording lasted until then.
    pub ending: Option<Ending>,
}

/// What is missing from a trace.
#[derive(Debug, thiserror::Error)]
pub enum Warning {
    #[error(
        "nothing is recorded: cannot lock {}: {}; set RTRACE_DIR to a tmpfs",
        escape(.0.as_os_str().as_bytes()), .1
    )]
    Directory(PathBuf, io::Error),
    #[error("events of {0} are missing: its ledger is {1}")]
    BadLedger(ProcessName, Fault),
    #[error("{0} events were lost: the recorder was held up, or the ledger directory was full")]
    LostEvents(u64),
    #[error(
        "{0}: no page map: its memory may not be read, as it is not dumpable or has changed its user"
    )]
    PageMapDenied(ProcessName),
    #[error("{0}: no page map: {1}")]
    PageMapFailed(ProcessName, io::Error),
    #[error("{0}: {1}")]
    Python(ProcessName, ledgers::PythonLimit),
    #[error(transparent)]
    Launch(launch::Warning),
}

/// Why there is no recording.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Start(#[from] StartError),
    #[error(transparent)]
    NotFound(#[from] NotFound),
    #[error("process {0} is already being recorded")]
    Taken(HostPid),
    /// The ledger could not be extended or written.
    #[error("cannot turn tracing on in process {0}: {1}")]
    Attach(HostPid, io::Error),
    /// The trace's header could not be written.
    #[error("cannot write the trace: {0}")]
    Write(io::Error),
    /// Agents find a recorder by its lock on the directory.
    #[error("cannot lock the directory of the ledgers: {0}; set RTRACE_DIR to a tmpfs")]
    Directory(io::Error),
    #[error(transparent)]
    Wait(#[from] io::Error),
}
