//! The thread that reads the ledgers.
//!
//! A program is followed from its first pull on, so one that nobody asks for costs nothing.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::{self, Read, Write};
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::mpsc;
use std::time::{Duration, Instant};

use ledgers::{Ledger, Watcher};
use sites::Namer;
use symbolizer::{Credentials, Symbolizer};
use tokio::sync::oneshot;

use crate::totals::{Key, Reading, Totals};

/// How long a pull waits for names. Profilers commonly give up after ten seconds.
const NAMES_TIMEOUT: Duration = Duration::from_secs(8);
const POLL: Duration = Duration::from_millis(5);
/// A program is forgotten after this long with no pull, or to keep within the next two.
const MAX_IDLE: Duration = Duration::from_secs(24 * 3600);
const MAX_PROGRAMS: usize = 1024;
const MAX_FRAMES: usize = 1 << 22;

/// The resources that each running program has used.
pub type Programs = BTreeMap<Vec<u8>, BTreeSet<String>>;

/// Why there is no reading.
pub enum Missing {
    Program,
    /// With the gaps that may be the cause.
    Resource(resource::Gaps),
}

type Reply = oneshot::Sender<Result<Reading, Missing>>;

enum Request {
    Programs(oneshot::Sender<Programs>),
    Reading(Vec<u8>, String, Reply),
}

/// The way to ask the collector. An answer of `None` means that it has failed.
pub struct Handle {
    requests: mpsc::Sender<Request>,
    wakeup: UnixStream,
}

impl Handle {
    /// Also gives what is ready once the thread has ended.
    pub fn start(watcher: Watcher) -> io::Result<(Self, impl Future)> {
        let (running, ended) = oneshot::channel::<()>();
        let ((requests, receiver), (wakeup, alarm)) = (mpsc::channel(), UnixStream::pair()?);
        [&wakeup, &alarm].into_iter().try_for_each(|end| end.set_nonblocking(true))?;
        std::thread::Builder::new().name("collector".into()).spawn(move || {
            let _running = running;
            processes::timeouts::enable();
            let (symbolizer, programs, pulls) = Default::default();
            Collector { watcher, symbolizer, programs, pulls }.run(&receiver, &alarm);
        })?;
        Ok((Self { requests, wakeup }, ended))
    }

    async fn ask<T>(&self, request: impl FnOnce(oneshot::Sender<T>) -> Request) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.requests.send(request(reply)).ok()?;
        // If that would block, the collector has been woken already.
        let _ = (&self.wakeup).write(&[0]);
        answer.await.ok()
    }

    pub async fn programs(&self) -> Option<Programs> {
        self.ask(Request::Programs).await
    }

    pub async fn reading(
        &self,
        program: &[u8],
        resource: &str,
    ) -> Option<Result<Reading, Missing>> {
        self.ask(|reply| Request::Reading(program.into(), resource.into(), reply)).await
    }
}

/// A request that waits for names.
struct Pull {
    program: Vec<u8>,
    resource: String,
    /// The sites that lack them, with the rights that may find them.
    unnamed: Vec<(Credentials, Vec<Key>)>,
    deadline: Instant,
    reply: Reply,
}

struct Collector {
    watcher: Watcher,
    symbolizer: Symbolizer,
    /// Each with the time of its last pull.
    programs: HashMap<Vec<u8>, (Totals, Instant)>,
    pulls: Vec<Pull>,
}

/// Those of a running process, unless it has changed them or is slow to tell.
fn credentials(ledger: &Ledger) -> Option<Credentials> {
    let namer = Namer::of(ledger)?;
    ledger.owner()?.call()?.run(move || namer.credentials())?
}

impl Collector {
    fn run(mut self, requests: &mpsc::Receiver<Request>, mut alarm: &UnixStream) {
        while !matches!(alarm.read(&mut [0; 256]), Ok(0)) {
            self.update();
            for request in requests.try_iter() {
                // A process may have begun or ended since.
                self.update();
                match request {
                    Request::Programs(reply) => _ = reply.send(self.list()),
                    Request::Reading(program, resource, reply) => {
                        self.begin(program, resource, reply)
                    }
                }
            }
            self.answer();
            self.forget();
            let is_busy = !self.pulls.is_empty() || self.symbolizer.is_busy();
            self.watcher.wait_at_most(alarm.as_fd(), if is_busy { POLL } else { Duration::MAX });
        }
    }

    fn update(&mut self) {
        for ledger in self.watcher.update() {
            if let Some((totals, _)) = self.programs.get_mut(&ledger.image().program) {
                totals.end(&ledger);
            }
        }
    }

    fn list(&mut self) -> Programs {
        let mut programs = Programs::new();
        for ledger in self.watcher.live_mut() {
            let snapshot = ledger.refresh().clone();
            let used = snapshot.rows().filter(|row| *row.counts != Default::default());
            programs
                .entry(ledger.image().program.clone())
                .or_default()
                .extend(used.map(|it| it.full_name()));
        }
        programs
    }

    fn begin(&mut self, program: Vec<u8>, resource: String, reply: Reply) {
        let is_own = |ledger: &Ledger| ledger.image().program == program;
        if !self.programs.contains_key(&program) && !self.watcher.live().any(is_own) {
            return drop(reply.send(Err(Missing::Program)));
        }
        self.watcher.identify();
        let now = Instant::now();
        let (totals, pulled) =
            self.programs.entry(program.clone()).or_insert_with(|| (Totals::default(), now));
        *pulled = now;
        for ledger in self.watcher.live_mut().filter(|ledger| is_own(ledger)) {
            ledger.refresh();
            totals.read(ledger);
        }
        // Each site is named with the rights of a process that has it. One whose processes have all
        // ended gets those of another process of its user, or else no more than that user's.
        let (mut keys, mut unnamed) = (totals.unnamed(&resource), Vec::new());
        for is_orphan in [false, true] {
            for ledger in self.watcher.live().filter(|ledger| is_own(ledger)) {
                let fits =
                    |key: &Key| key.0 == ledger.uid() && (is_orphan || totals.has(ledger, *key));
                if let Some(rights) = keys.iter().any(fits).then(|| credentials(ledger)).flatten() {
                    unnamed.push((rights, keys.extract_if(.., |key| fits(key)).collect()));
                }
            }
        }
        keys.sort_unstable();
        let by_user = keys.chunk_by(|a, b| a.0 == b.0);
        unnamed.extend(by_user.map(|keys| (Credentials::ended(keys[0].0), keys.to_vec())));
        self.pulls.push(Pull { program, resource, unnamed, deadline: now + NAMES_TIMEOUT, reply });
    }

    /// Answers the pulls that have their names, or can wait no longer.
    fn answer(&mut self) {
        self.symbolizer.work(Instant::now());
        for mut pull in std::mem::take(&mut self.pulls) {
            let Some((totals, _)) = self.programs.get_mut(&pull.program) else { continue };
            for (rights, keys) in &mut pull.unnamed {
                keys.retain(|&key| {
                    totals.stack_mut(key).is_some_and(|stack| {
                        self.symbolizer.fill(rights, stack);
                        !stack.is_final()
                    })
                });
            }
            let is_waiting = pull.unnamed.iter().any(|(_, keys)| !keys.is_empty());
            match is_waiting && self.symbolizer.is_busy() && Instant::now() < pull.deadline {
                true => self.pulls.push(pull),
                false => {
                    _ = pull.reply.send(
                        totals.reading(&pull.resource).ok_or(Missing::Resource(totals.gaps())),
                    )
                }
            }
        }
        self.symbolizer.trim();
    }

    fn forget(&mut self) {
        self.programs.retain(|_, (_, pulled)| pulled.elapsed() < MAX_IDLE);
        while self.pulls.is_empty()
            && (self.programs.len() > MAX_PROGRAMS
                || self.programs.values().map(|it| it.0.frames()).sum::<usize>() > MAX_FRAMES)
            && let Some(stalest) =
                self.programs.iter().min_by_key(|it| it.1.1).map(|it| it.0.clone())
        {
            self.programs.remove(&stalest);
        }
    }
}
