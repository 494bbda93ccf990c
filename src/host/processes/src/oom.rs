//! Which processes the kernel has killed for lack of memory, on the host or in a cgroup.
//!
//! Its log names each, for a reader who may open that. Anyone else has only their number.

use std::collections::VecDeque;
use std::fs::{self, File};
use std::io::{ErrorKind, Read};
use std::os::unix::fs::OpenOptionsExt;
use std::time::{Duration, Instant};

use bstr::{ByteSlice, ByteVec};

use crate::{HostPid, Namespace};

const MAX_KILLS: usize = 4096;
/// How long after its kill a process may end. Giving back a large memory takes seconds.
const SURE_DELAY: Duration = Duration::from_secs(600);
/// The same where only the name or the time fits.
const GUESSED_DELAY: Duration = Duration::from_secs(5);
/// The length of a `comm`.
const NAME_LENGTH: usize = 15;
/// The inode of the first pid namespace, whose pids the log gives. The kernel fixes it.
const FIRST_PID_NAMESPACE: u64 = 0xefff_fffc;

#[derive(Debug, PartialEq, Eq)]
struct Victim {
    /// In the first pid namespace.
    pid: u32,
    name: Vec<u8>,
}

struct Kill {
    /// `None` for one that was in the log from the start. The log's clock is not ours.
    noticed: Option<Instant>,
    victim: Option<Victim>,
}

/// A process that has ended with no exit.
#[derive(Clone, Copy, Debug)]
pub struct Suspect<'a> {
    pub pid: u32,
    /// Whether that is known to be its pid in the reader's namespace, and not only in its own.
    pub is_host_pid: bool,
    /// The base name of its program.
    pub command: &'a [u8],
}

pub struct OomKills {
    log: Option<File>,
    /// Whether the log's pids are the reader's.
    has_host_pids: bool,
    counted: u64,
    kills: VecDeque<Kill>,
}

fn count() -> Option<u64> {
    let text = fs::read_to_string("/proc/vmstat").ok()?;
    text.lines().find_map(|line| line.strip_prefix("oom_kill ")?.parse().ok())
}

/// From a record such as `3,901,77,-;Out of memory: Killed process 812 (db) total-vm:...`. What
/// programs write to the log has a priority of 8 or more.
fn victim(record: &[u8]) -> Option<Victim> {
    let (priority, rest) = record.split_once_str(",")?;
    let (_, rest) = rest.split_once_str(";").filter(|_| matches!(priority, [b'0'..=b'7']))?;
    let (pid, rest) = rest.split_once_str("Killed process ")?.1.split_once_str(" (")?;
    let name = rest.rsplit_once_str(") total-vm:")?.0;
    Some(Victim {
        pid: pid.to_str().ok()?.parse().ok()?,
        name: Vec::unescape_bytes(name.to_str().ok()?),
    })
}

impl Default for OomKills {
    /// Begins with those that are in the log.
    fn default() -> Self {
        let log = File::options().read(true).custom_flags(libc::O_NONBLOCK).open("/dev/kmsg");
        let namespace = HostPid::caller().and_then(|pid| pid.namespace(Namespace::Pid));
        let mut kills = Self {
            log: log.ok(),
            has_host_pids: namespace == Some(FIRST_PID_NAMESPACE),
            counted: count().unwrap_or(0),
            kills: VecDeque::new(),
        };
        if kills.counted > 0 {
            kills.read_log(None);
        }
        kills
    }
}

impl OomKills {
    /// Takes in new kills. Call it about once a second, and before [`Self::explain`].
    pub fn update(&mut self) {
        let (before, now) = (self.counted, Some(Instant::now()));
        self.counted = count().unwrap_or(before);
        if self.log.is_none() {
            let new = (before..self.counted).take(MAX_KILLS);
            new.for_each(|_| self.push(Kill { noticed: now, victim: None }));
        } else if self.counted > 0 {
            // The count rises before the record is written.
            self.read_log(now);
        }
    }

    fn read_log(&mut self, noticed: Option<Instant>) {
        let mut record = [0; 8192];
        while let Some(log) = &mut self.log {
            match log.read(&mut record) {
                Ok(length @ 1..) => {
                    if let Some(victim) = victim(&record[..length]) {
                        self.push(Kill { noticed, victim: Some(victim) });
                    }
                }
                // Some records were overwritten, and the next read gives the oldest.
                Err(error) if error.kind() == ErrorKind::BrokenPipe => {}
                Err(error) if error.kind() == ErrorKind::WouldBlock => return,
                // Containers put other things there, such as /dev/null.
                _ => self.log = None,
            }
        }
    }

    fn push(&mut self, kill: Kill) {
        self.kills.drain(..self.kills.len().saturating_sub(MAX_KILLS - 1));
        self.kills.push_back(kill);
    }

    /// Tells for each suspect whether a kill was its own. A kill explains one end: that of the
    /// process with its pid, or else the first that fits. So put the largest first.
    pub fn explain(&mut self, suspects: &[Suspect<'_>]) -> Vec<bool> {
        let mut explained = vec![false; suspects.len()];
        for is_guess in [false, true] {
            for (suspect, is_explained) in suspects.iter().zip(&mut explained).filter(|it| !*it.1) {
                let pid_decides = self.has_host_pids && suspect.is_host_pid;
                let found = self.kills.iter().rposition(|kill| match is_guess {
                    false => kill.names(suspect),
                    true => kill.may_be_of(suspect, pid_decides),
                });
                *is_explained = found.and_then(|index| self.kills.remove(index)).is_some();
            }
        }
        explained
    }
}

impl Suspect<'_> {
    fn is_called(&self, name: &[u8]) -> bool {
        self.command.get(..NAME_LENGTH).unwrap_or(self.command) == name
    }
}

impl Kill {
    fn is_within(&self, delay: Duration) -> bool {
        self.noticed.is_some_and(|noticed| noticed.elapsed() < delay)
    }

    fn names(&self, suspect: &Suspect<'_>) -> bool {
        self.victim.as_ref().is_some_and(|victim| {
            victim.pid == suspect.pid
                && (suspect.is_called(&victim.name) || self.is_within(SURE_DELAY))
        })
    }

    /// A pid in a container is not the log's, so unless the `pid_decides` a guess goes by the name.
    fn may_be_of(&self, suspect: &Suspect<'_>, pid_decides: bool) -> bool {
        self.is_within(GUESSED_DELAY)
            && self.victim.as_ref().is_none_or(|it| !pid_decides && suspect.is_called(&it.name))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_kernels_own_record_names_a_victim() {
        let text = r",901,77,-;Memory cgroup out of memory: Killed process 812 (a) \xc3\xa4) total-vm:9kB, UID:0";
        let expected = Victim { pid: 812, name: "a) \u{e4}".into() };
        assert_eq!(victim(format!("3{text}").as_bytes()), Some(expected));
        assert_eq!(victim(format!("11{text}").as_bytes()), None);
    }

    #[test]
    fn a_kill_explains_its_own_process_before_a_namesake() {
        let now = Some(Instant::now());
        let kill = |noticed, pid, name: &str| Kill {
            noticed,
            victim: Some(Victim { pid, name: name.into() }),
        };
        let kills =
            [kill(None, 5, "old"), kill(now, 7, "db"), kill(now, 8, "boxed"), kill(now, 9, "x")];
        let mut kills =
            OomKills { log: None, has_host_pids: true, counted: 0, kills: kills.into() };
        let seen_alive = Suspect { pid: 3, is_host_pid: true, command: b"boxed" };
        assert_eq!(kills.explain(&[seen_alive]), [false]);

        let suspects = [(6, "db"), (7, "db"), (1, "boxed"), (5, "new"), (4, "old"), (5, "old")];
        let suspects = suspects.map(|(pid, command)| Suspect {
            pid,
            is_host_pid: false,
            command: command.as_bytes(),
        });
        assert_eq!(kills.explain(&suspects), [false, true, true, false, false, true]);
    }
}
