//! Choosing the processes, and copying their sites out.

use std::collections::BTreeSet;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use launch::{Killed, NotFound};
use ledgers::{Fault, Image, Ledger, Site, Watcher};
use listing::{Description, Reader};
use processes::HostPid;
use resource::{Amount, Function, Gaps};
use symbolizer::{Credentials, Symbolizer};
use text::{ProcessName, escape};
use trace::Header;

/// Which processes to take.
pub enum Subject {
    /// One, and those of its descendants that are of the same program. It may have been killed.
    Process(HostPid),
    /// The running processes of a program.
    Program(Vec<u8>),
    /// The latest killed process that had a pid, although another may have that now.
    KilledProcess(HostPid),
    /// The killed processes of a program.
    KilledProgram(Vec<u8>),
}

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    NotFound(#[from] NotFound),
    #[error("no running process that you may read is of the program '{}'{}", escape(.0), choices(.1))]
    NoProgram(Vec<u8>, BTreeSet<Vec<u8>>),
    #[error("no ledger of such a killed process is kept for you; `rtrace stat --dead` lists those")]
    NotKilled,
    #[error("cannot read the sites of {0}: {1}")]
    Unreadable(ProcessName, Fault),
}

fn choices(programs: &BTreeSet<Vec<u8>>) -> String {
    let names: Vec<_> = programs.iter().take(32).map(|name| escape(name)).collect();
    if names.is_empty() { String::new() } else { format!("; choose from {}", names.join(", ")) }
}

pub(crate) struct Process {
    pub pid: u32,
    pub ppid: u32,
    pub image: Image,
    pub command: Vec<u8>,
    pub age: Option<Duration>,
    /// The bits of its causes, if it was killed.
    pub death: Option<u64>,
    pub counts: Arc<ledgers::Snapshot>,
    pub functions: Vec<(Function, Vec<u8>)>,
    pub sites: Vec<(Site, Description)>,
    credentials: Credentials,
}

impl Process {
    /// `owner` is `None` for a process that is dead, or is in another pid namespace.
    fn read(ledger: &Ledger, owner: Option<HostPid>) -> Result<Self, Error> {
        let (image, pid) = (ledger.image().clone(), ledger.known_pid());
        let unreadable = |fault| Error::Unreadable(ProcessName::new(&image.command, pid), fault);
        let sites = ledger.sites().map_err(unreadable)?;
        let mut reader = Reader::new(ledger);
        let used = sites.into_iter().filter(|site| site.live.max(site.alloc) != Amount::ZERO);
        Ok(Self {
            sites: used.map(|site| (site, reader.describe(&site))).collect(),
            functions: ledger.functions().map_err(unreadable)?,
            ppid: owner.and_then(HostPid::stat).map_or(image.ppid.get(), |stat| stat.parent.get()),
            command: owner.map(HostPid::command_line).unwrap_or_default(),
            age: launch::age(ledger),
            death: None,
            counts: Arc::clone(ledger.snapshot()),
            credentials: owner
                .and_then(Credentials::of)
                .unwrap_or_else(|| Credentials::ended(ledger.uid())),
            pid,
            image,
        })
    }

    fn killed(killed: &Killed) -> Result<Self, Error> {
        let (age, death) = (killed.lifetime(), Some(killed.death.causes.bits()));
        Ok(Self { age, death, ..Self::read(&killed.ledger, None)? })
    }
}

pub struct Snapshot {
    pub(crate) header: Header,
    /// In the order in which they began.
    pub(crate) processes: Vec<Process>,
}

fn running(
    watcher: &mut Watcher,
    is_wanted: impl Fn(&Ledger) -> bool,
) -> Result<Vec<Process>, Error> {
    let each = watcher.live_mut().filter(|ledger| is_wanted(ledger)).map(|ledger| {
        ledger.refresh();
        Process::read(ledger, ledger.owner())
    });
    each.collect()
}

impl Snapshot {
    pub fn take(directory: &Path, subject: &Subject) -> Result<Self, Error> {
        let (header, mut watcher) = (Header::now(), Watcher::new(directory));
        if matches!(subject, Subject::Program(_)) {
            watcher = watcher.with_containers();
        }
        watcher.update();
        watcher.identify();
        let mut processes = match *subject {
            Subject::Process(pid) => match launch::find(&mut watcher, directory, pid) {
                Ok(ledger) => {
                    let (program, descendants) =
                        (ledger.image().program.clone(), pid.descendants());
                    let is_family = |owner| owner == pid || descendants.contains(&owner);
                    running(&mut watcher, |it| {
                        it.image().program == program && it.owner().is_some_and(is_family)
                    })?
                }
                Err(error) => vec![Process::killed(&Killed::instead(directory, pid, error)?)?],
            },
            Subject::Program(ref name) => {
                let processes = running(&mut watcher, |ledger| ledger.image().program == *name)?;
                if processes.is_empty() {
                    let known = watcher.live().map(|ledger| ledger.image().program.clone());
                    return Err(Error::NoProgram(name.clone(), known.collect()));
                }
                processes
            }
            Subject::KilledProcess(pid) => Killed::with_pid(directory, pid)
                .iter()
                .map(Process::killed)
                .collect::<Result<_, _>>()?,
            Subject::KilledProgram(ref name) => {
                let all = Killed::all(directory, |ledger| ledger.image().program == *name);
                all.iter().map(Process::killed).collect::<Result<_, _>>()?
            }
        };
        processes.sort_by_key(|process| process.image.began);
        match (processes.is_empty(), subject) {
            (false, _) => Ok(Self { header, processes }),
            (true, &Subject::Process(pid)) => Err(NotFound::Gone(pid).into()),
            (true, _) => Err(Error::NotKilled),
        }
    }

    /// Names the frames, and tells whether that was done within `timeout`.
    pub fn name(&mut self, timeout: Duration) -> bool {
        let mut stacks = Vec::new();
        for Process { sites, credentials, .. } in &mut self.processes {
            let own = sites.iter_mut().filter_map(|(_, site)| site.stack.as_mut());
            stacks.extend(own.map(|stack| (&*credentials, stack)));
        }
        Symbolizer::default().symbolize_all(&mut stacks, timeout);
        stacks.iter().all(|(_, stack)| stack.is_final())
    }

    pub fn processes(&self) -> usize {
        self.processes.len()
    }

    /// What keeps any of its processes from being counted whole.
    pub fn gaps(&self) -> Gaps {
        self.processes.iter().map(|process| process.counts.gaps).fold(Gaps(0), Gaps::union)
    }

    pub fn sites(&self) -> usize {
        self.processes.iter().map(|process| process.sites.len()).sum()
    }
}
