//! Opening as many events as the kernel allows, and merging their records by time.

use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::time::Duration;

use processes::HostPid;
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::io::Errno;
use rustix::time::{ClockId, clock_gettime};

use crate::event::{Event, Request, Ring, processors};
use crate::record::{self, Record};
use crate::{Warning, describe_setting};

const PARANOID: &str = "perf_event_paranoid";
const MAX_RATE: &str = "perf_event_max_sample_rate";
/// A record is stamped before it is written. Records younger than this wait for
/// the next round, in case an older one is still on its way to another ring.
const REORDER_WINDOW_NS: u64 = 10_000_000;

/// What to sample.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// Every processor, or failing that every process that the user may watch.
    System,
    /// A running process, and what it starts from now on.
    Process(HostPid),
    /// The programs that the calling thread starts from now on, each from its exec.
    Commands,
}

/// Why nothing can be sampled.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no process {0}")]
    NoProcess(HostPid),
    #[error("process {0} is another user's or is not dumpable: profiling it takes root")]
    OtherUser(HostPid),
    #[error("cannot sample {0} times a second: {limit}", limit = describe_setting(MAX_RATE))]
    Frequency(u32),
    #[error(
        "cannot sample: {}, which forbids it; set it to 2 or less, or run as root",
        describe_setting(PARANOID)
    )]
    Paranoid,
    #[error(
        "cannot sample: perf_event_open is denied though {}; a seccomp filter, as containers \
         have, or a security module forbids it",
        describe_setting(PARANOID)
    )]
    Denied,
    #[error("cannot sample: this kernel has no perf events")]
    Unsupported,
    #[error("cannot map a buffer for samples: {0}; raise kernel.perf_event_mlock_kb or ulimit -l")]
    Buffer(Errno),
    #[error("cannot sample: it takes a descriptor for each thread and processor; raise ulimit -n")]
    Descriptors,
    #[error("cannot sample: perf_event_open: {0}")]
    Other(Errno),
}

impl From<Errno> for Error {
    fn from(error: Errno) -> Self {
        match error {
            Errno::ACCESS if processes::kernel_setting(PARANOID).is_some_and(|level| level > 2) => {
                Self::Paranoid
            }
            Errno::ACCESS | Errno::PERM => Self::Denied,
            Errno::NOSYS | Errno::NOENT => Self::Unsupported,
            Errno::MFILE => Self::Descriptors,
            other => Self::Other(other),
        }
    }
}

/// The events of one target.
pub struct Sampler {
    request: Request,
    /// For each processor, the first event that was opened on it.
    rings: Vec<Option<Ring>>,
    /// The events that write to those rings too.
    others: Vec<Event>,
    /// For each processor, whether its ring's own task has ended, so that poll would not wait.
    hung_up: Vec<bool>,
    unordered: Vec<(u64, Record)>,
    bytes: Vec<u8>,
    /// The processes that were attached one by one. `None` if all are sampled.
    pub attached: Option<Vec<HostPid>>,
    /// What the kernel's settings hide.
    pub warnings: Vec<Warning>,
}

impl Sampler {
    pub fn open(target: Target, frequency: u32) -> Result<Self, Error> {
        if !allows_frequency(frequency) {
            return Err(Error::Frequency(frequency));
        }
        let request = Request { from_exec: target == Target::Commands, ..allowed(frequency)? };
        let mut sampler = Self {
            request,
            rings: (0..processors()).map(|_| None).collect(),
            others: Vec::new(),
            hung_up: vec![false; processors()],
            unordered: Vec::new(),
            bytes: Vec::new(),
            attached: Some(Vec::new()),
            warnings: Vec::new(),
        };
        if !request.kernel {
            sampler
                .warnings
                .push(Warning::KernelTimeHidden { setting: describe_setting(PARANOID) });
        }
        match target {
            Target::Commands => sampler.attach(0)?,
            Target::Process(pid) => sampler.attach_process(pid)?,
            Target::System => match sampler.attach(-1) {
                Ok(()) => sampler.attached = None,
                Err(Error::Denied | Error::Paranoid) => sampler.attach_own_processes()?,
                Err(error) => return Err(error),
            },
        }
        Ok(sampler)
    }

    fn attach_own_processes(&mut self) -> Result<(), Error> {
        self.warnings.push(Warning::OtherUsersHidden { setting: describe_setting(PARANOID) });
        for pid in HostPid::all() {
            match self.attach_process(pid) {
                Ok(()) | Err(Error::NoProcess(_) | Error::OtherUser(_)) => {}
                Err(error) => return Err(error),
            }
        }
        Ok(())
    }

    /// The threads are listed once: a later one inherits its events, and would count twice.
    fn attach_process(&mut self, pid: HostPid) -> Result<(), Error> {
        processes::raise_descriptor_limit();
        let mut outcome = Err(Error::NoProcess(pid));
        for tid in pid.threads() {
            match self.attach(tid.get().cast_signed()) {
                Ok(()) => outcome = Ok(()),
                Err(Error::Other(Errno::SRCH)) => {}
                // `allowed` has shown that the settings permit the request itself.
                Err(Error::Denied | Error::Paranoid) => return Err(Error::OtherUser(pid)),
                Err(error) => return Err(error),
            }
        }
        outcome.map(|()| self.attached.get_or_insert_default().push(pid))
    }

    fn attach(&mut self, task: i32) -> Result<(), Error> {
        for (cpu, ring) in self.rings.iter_mut().enumerate() {
            let event = match Event::open(self.request, task, cpu) {
                Err(Errno::NODEV) => continue,
                result => result?,
            };
            match ring {
                Some(ring) => {
                    event.share(ring)?;
                    self.others.push(event);
                }
                None => *ring = Some(Ring::new(event).map_err(Error::Buffer)?),
            }
        }
        Ok(())
    }

    fn events(&self) -> impl Iterator<Item = &Event> {
        self.rings.iter().flatten().map(|ring| &ring.event).chain(&self.others)
    }

    /// Whether the kernel's code is sampled.
    pub fn sees_kernel(&self) -> bool {
        self.request.kernel
    }

    /// Waits for a ring to fill, for the time-out, or for one of `others` to be readable.
    /// Tells whether one of those is.
    pub fn wait(&mut self, others: &[BorrowedFd<'_>], timeout: Duration) -> io::Result<bool> {
        let rings = self.rings.iter().enumerate().filter(|&(cpu, _)| !self.hung_up[cpu]);
        let (cpus, fds): (Vec<_>, Vec<_>) =
            rings.filter_map(|(cpu, ring)| Some((cpu, ring.as_ref()?.as_fd()))).unzip();
        let mut polled: Vec<_> =
            fds.iter().chain(others).map(|fd| PollFd::new(fd, PollFlags::IN)).collect();
        let timeout = Timespec::try_from(timeout).map_err(io::Error::other)?;
        rustix::io::retry_on_intr(|| rustix::event::poll(&mut polled, Some(&timeout)))?;
        for (&cpu, fd) in cpus.iter().zip(&polled) {
            self.hung_up[cpu] = fd.revents().contains(PollFlags::HUP);
        }
        Ok(polled[cpus.len()..].iter().any(|fd| !fd.revents().is_empty()))
    }

    /// The records whose order is certain by now, oldest first.
    pub fn take(&mut self) -> Vec<(u64, Record)> {
        self.take_until(now().saturating_sub(REORDER_WINDOW_NS))
    }

    /// Ends sampling, and gives all remaining records.
    pub fn stop(&mut self) -> Vec<(u64, Record)> {
        self.events().for_each(Event::stop);
        self.take_until(u64::MAX)
    }

    fn take_until(&mut self, horizon: u64) -> Vec<(u64, Record)> {
        for ring in self.rings.iter_mut().flatten() {
            ring.take(&mut self.bytes);
            self.unordered.extend(record::parse(&self.bytes));
        }
        self.unordered.sort_by_key(|&(time, _)| time);
        let ordered = self.unordered.partition_point(|&(time, _)| time < horizon);
        self.unordered.drain(..ordered).collect()
    }

    /// The kernel's own count of lost records. Unlike [`Record::Lost`], which comes with the next
    /// record that has room, it includes the losses at the very end.
    pub fn lost(&self) -> u64 {
        self.events().map(Event::lost).sum()
    }
}

/// Whether the kernel takes samples this many times a second.
pub fn allows_frequency(frequency: u32) -> bool {
    frequency > 0
        && processes::kernel_setting(MAX_RATE).is_none_or(|max| i64::from(frequency) <= max)
}

/// The most that this kernel and its settings grant, found by trying on the calling thread.
fn allowed(frequency: u32) -> Result<Request, Error> {
    let mut request = Request { frequency, kernel: true, from_exec: true, recent: true };
    loop {
        match Event::open(request, 0, rustix::thread::sched_getcpu()) {
            Ok(_) => return Ok(request),
            Err(Errno::INVAL) if request.recent => request.recent = false,
            Err(Errno::ACCESS | Errno::PERM) if request.kernel => request.kernel = false,
            Err(error) => return Err(error.into()),
        }
    }
}

/// Nanoseconds on the clock that stamps the records.
pub fn now() -> u64 {
    let time = clock_gettime(ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}
