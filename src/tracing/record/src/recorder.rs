//! One round of work on all the process images that hand their events to one recorder.

use std::cell::RefCell;
use std::collections::HashMap;
use std::fs::File;
use std::io;
use std::rc::Rc;
use std::time::Duration;

use ledger::layout;
use ledgers::{Fault, Ledger, Request, RingReader, Watcher};
use processes::{HostPid, NamespacePid};
use resource::Module;
use trace::{Absence, End, Header, Missing, Note, Origin};

use crate::clock::{Clock, MILLISECOND};
use crate::endings::Endings;
use crate::heartbeat::Heartbeat;
use crate::holdings::{Holdings, SharedHoldings};
use crate::image::{Image, Output};
use crate::inspect::{self, process_name};
use crate::libraries::Libraries;
use crate::options::Options;
use crate::outcome::{Outcome, Progress, Warning};
use crate::parents::{Parent, Parents, fork_window};
use crate::writer::Writer;

/// Bounds what is lost if the recorder is killed.
const FLUSH_INTERVAL: u64 = 250 * MILLISECOND;
/// Resident sizes are read this often, or less often if there are many images.
const RESIDENT_INTERVAL: u64 = 10 * MILLISECOND;
const RESIDENT_INTERVAL_PER_IMAGE: u64 = MILLISECOND / 4;
/// After a round that found this much, the next follows at once.
const BUSY_BYTES: usize = 2 << 20;
/// Otherwise the pause grows from 1 ms to the maximum while the rounds find nothing.
const IDLE_ROUNDS_PER_MILLISECOND: u32 = 16;
const MAX_PAUSE_MILLISECONDS: u32 = 5;
/// How long the scans of one round may take together. The processes that still run drop events if
/// their rings are not drained for seconds.
const MAX_INSPECTION: u64 = 250 * MILLISECOND;
/// A long recording can have a warning for each of its processes. Further ones are only counted.
const MAX_WARNINGS: usize = 100;
/// How long threads get to publish the records that they began before tracing was turned off.
const DETACH_GRACE: Duration = Duration::from_millis(5);

pub struct Recorder {
    pub request: Request,
    pub warnings: Vec<Warning>,
    more_warnings: u64,
    output: Output,
    /// By the serial numbers of their ledgers. `None` keeps an abandoned image from being admitted
    /// again.
    images: HashMap<u64, Option<Image>>,
    parents: Parents,
    endings: Endings,
    lost: u64,
    /// How many images could not be admitted.
    unread: u64,
    next_flush: u64,
    next_resident: u64,
    idle_rounds: u32,
}

impl Recorder {
    /// Writes the header of a trace. `watcher` has announced the `token`.
    pub fn new(
        options: &Options,
        watcher: &Watcher,
        token: u64,
        follows_forks: bool,
        file: File,
    ) -> io::Result<Self> {
        let (writer, clock) = (Writer::new(file, Header::now())?, Clock::start());
        let (options, libraries) = (options.clone(), Libraries::new());
        Ok(Self {
            request: options.request(token, clock.uses_cycles, follows_forks),
            warnings: Vec::new(),
            more_warnings: 0,
            output: Output {
                needs_names: !options.names_only_leaks,
                options,
                is_timed: true,
                writer,
                clock,
                libraries,
                heartbeat: Heartbeat::new(watcher.pulse()),
            },
            images: HashMap::new(),
            parents: Parents::default(),
            endings: Endings::default(),
            lost: 0,
            unread: 0,
            next_flush: 0,
            next_resident: 0,
            idle_rounds: 0,
        })
    }

    pub fn set_timed(&mut self, is_timed: bool) {
        self.output.is_timed = is_timed;
    }

    /// Names the process whose end [`Self::finish`] will be told. It shares this pid namespace.
    pub fn set_root(&mut self, pid: u32) {
        self.endings.root = Some(NamespacePid::new(pid));
    }

    pub fn progress(&self) -> Progress {
        Progress { events: self.output.writer.events(), bytes: self.output.writer.bytes() }
    }

    /// Whether any image is being recorded.
    pub fn is_busy(&self) -> bool {
        self.images.values().any(Option::is_some)
    }

    /// Turns tracing on in a running process.
    pub fn attach(
        &mut self,
        ledger: &mut Ledger,
        pid: HostPid,
        rings: RingReader,
    ) -> io::Result<()> {
        let lost_before = rings.progress().map_err(io::Error::other)?.lost;
        ledger.refresh();
        rings.attach(&self.request)?;
        let image = Image::attached(ledger, rings, pid, lost_before, &mut self.output);
        self.images.insert(ledger.serial(), Some(image));
        Ok(())
    }

    /// Does one round of work, and returns how long the next can wait. `ended` is the result of
    /// the watcher's latest update.
    pub fn step(&mut self, watcher: &mut Watcher, ended: &[Ledger]) -> Duration {
        self.more_warnings += self.warnings.len().saturating_sub(MAX_WARNINGS) as u64;
        self.warnings.truncate(MAX_WARNINGS);
        self.update_images(watcher, ended);
        self.search_for_owners(watcher);
        let bytes = self.drain(watcher);
        // A child's scan needs its parent's events, so all images are drained first.
        if self.output.options.pauses_at_exit() && !self.inspect_paused(watcher) {
            return Duration::ZERO;
        }
        self.idle_rounds = if bytes == 0 { self.idle_rounds.saturating_add(1) } else { 0 };
        let pause =
            (1 + self.idle_rounds / IDLE_ROUNDS_PER_MILLISECOND).min(MAX_PAUSE_MILLISECONDS);
        if bytes >= BUSY_BYTES { Duration::ZERO } else { Duration::from_millis(pause.into()) }
    }

    /// Serves the processes that are paused at their exit, and tells whether it got to them all.
    fn inspect_paused(&mut self, watcher: &Watcher) -> bool {
        let mut deadline = None;
        for ledger in watcher.live() {
            self.output.beat();
            let Some(Some(image)) = self.images.get_mut(&ledger.serial()) else { continue };
            if !inspect::is_waiting(image) {
                continue;
            }
            let now = self.output.clock.now();
            if now > *deadline.get_or_insert(now + MAX_INSPECTION) {
                return false;
            }
            match inspect::at_exit(image, ledger, &mut self.output) {
                Ok(warning) => self.warnings.extend(warning),
                Err(fault) => self.abandon(ledger, Some(fault)),
            }
        }
        true
    }

    fn is_new(&self, ledger: &Ledger) -> bool {
        ledger.snapshot().recorder == self.request.token
            && !self.images.contains_key(&ledger.serial())
    }

    /// Admits the images that are new, and closes those that have ended.
    fn update_images(&mut self, watcher: &Watcher, ended: &[Ledger]) {
        let is_new = |ledger: &&Ledger| self.is_new(ledger);
        // Parents come before their children. An image that has ended is closed before the next is
        // admitted, so that a backlog of thousands takes no more descriptors than one.
        let mut changed: Vec<_> = watcher.live().filter(is_new).map(|new| (new, false)).collect();
        changed.extend(ended.iter().map(|ledger| (ledger, true)));
        changed.sort_by_key(|(ledger, _)| ledger.image().began);
        let mut arrivals = Vec::new();
        for (ledger, has_ended) in changed {
            if self.is_new(ledger) && self.try_admit(ledger, !has_ended) {
                arrivals.push(ledger);
            }
            if has_ended {
                if let Some(image) = self.close(ledger) {
                    self.endings.push(image.ended(&self.output));
                }
                self.parents.mark_ended(ledger.image().id, self.output.clock.now());
            }
            self.output.beat();
        }
        let Output { writer, clock, .. } = &mut self.output;
        let arrivals = arrivals.into_iter().map(Ledger::image);
        for new in arrivals.filter(|new| new.origin == layout::Origin::Exec) {
            let pid = new.pid;
            let runs = self.images.values().flatten().any(|image| image.pid == pid);
            self.endings.resolve_exec(pid, clock.time_of_monotonic(new.began), runs, writer);
        }
        self.endings.expire(clock.now(), writer);
        self.parents.expire(clock.now());
    }

    /// False if the image is not admitted. If it `may_wait`, a shortage leaves it for a later round.
    fn try_admit(&mut self, ledger: &Ledger, may_wait: bool) -> bool {
        let image = match self.admit(ledger) {
            Ok(image) => Some(image),
            Err(Fault::Shortage) if may_wait => return false,
            Err(fault) => {
                self.warn(ledger, fault);
                self.unread += 1;
                None
            }
        };
        let is_admitted = image.is_some();
        self.images.insert(ledger.serial(), image);
        is_admitted
    }

    /// Begins the recording of an image that has been traced since its fork or `exec`.
    fn admit(&mut self, ledger: &Ledger) -> Result<Image, Fault> {
        let (identity, rings) = (ledger.image(), ledger.rings(self.request.token)?);
        let rings = if ledger.is_kept_open() { rings } else { rings.without_descriptor() };
        let (origin, command) = match (identity.origin, self.parents.get(identity.parent)) {
            (layout::Origin::Fork, Some(parent)) => {
                (Origin::Fork(Some(parent.image)), parent.command.clone())
            }
            (layout::Origin::Fork, None) => (Origin::Fork(None), Vec::new()),
            (layout::Origin::Attach, _) => (Origin::Attach, Vec::new()),
            (layout::Origin::Exec, _) => (Origin::Exec, rings.command().unwrap_or_default()),
        };
        let mut image =
            Image::since_start(ledger, rings, origin, command.clone(), &mut self.output);
        image.holdings = self.first_holdings(&mut image, ledger);
        let parent = Parent { image: image.id, command, holdings: image.holdings.clone() };
        self.parents.insert(identity.id, parent);
        Ok(image)
    }

    /// `None` if there is no scan, or the events will not tell all that the image holds.
    fn first_holdings(&self, image: &mut Image, ledger: &Ledger) -> Option<SharedHoldings> {
        let (Output { options, clock, .. }, modules) = (&self.output, ledger.snapshot().modules);
        if !(options.scan && modules.contains(Module::Memory) && modules.contains(Module::ShmPosix))
        {
            return None;
        }
        let holdings = match ledger.image().origin {
            layout::Origin::Exec => Holdings::default(),
            layout::Origin::Attach => return None,
            layout::Origin::Fork => {
                let parent = self.parents.get(ledger.image().parent)?.holdings.as_ref()?;
                let began = clock.time_of_monotonic(ledger.image().began);
                Holdings::forked(parent, fork_window(image.host_pid(clock), began, clock))
            }
        };
        Some(Rc::new(RefCell::new(holdings)))
    }

    fn search_for_owners(&mut self, watcher: &mut Watcher) {
        let now = self.output.clock.now();
        if self.images.values().flatten().any(|image| image.owner.is_search_due(now)) {
            self.identify(watcher);
        }
    }

    fn identify(&mut self, watcher: &mut Watcher) {
        watcher.identify();
        for ledger in watcher.live() {
            if let Some(Some(image)) = self.images.get_mut(&ledger.serial()) {
                image.owner.after_search(ledger, self.output.clock.now());
            }
        }
    }

    /// Writes each image's events, and the periodic notes. Returns how many bytes the rings had.
    fn drain(&mut self, watcher: &mut Watcher) -> usize {
        let now = self.output.clock.now();
        let (is_flush_due, is_resident_due) = (now >= self.next_flush, now >= self.next_resident);
        let mut bytes = 0;
        for ledger in watcher.live_mut() {
            let Some(Some(image)) = self.images.get_mut(&ledger.serial()) else { continue };
            self.output.beat();
            let mut result = image.drain(ledger, &mut self.output).map(|gained| bytes += gained);
            if is_resident_due {
                image.note_resident(&mut self.output);
            }
            if is_flush_due {
                ledger.refresh();
                result = result.and_then(|()| image.note_declarations(ledger, &mut self.output));
            }
            if result.is_err() || self.output.writer.has_failed() {
                self.abandon(ledger, result.err());
            }
        }
        if is_resident_due {
            if self.output.needs_names {
                self.output.libraries.read_ahead(&self.output.writer);
            }
            let interval = self.images.len() as u64 * RESIDENT_INTERVAL_PER_IMAGE;
            self.next_resident = now + interval.max(RESIDENT_INTERVAL);
        }
        if is_flush_due {
            // The writer keeps its error for `finish`.
            let _ = self.output.writer.flush();
            self.next_flush = now + FLUSH_INTERVAL;
        }
        bytes
    }

    fn warn(&mut self, ledger: &Ledger, fault: Fault) {
        self.warnings.push(Warning::BadLedger(process_name(ledger), fault));
    }

    /// Lets a process run on untraced, when its events cannot be read or written.
    fn abandon(&mut self, ledger: &Ledger, fault: Option<Fault>) {
        if let Some(mut image) = self.images.get_mut(&ledger.serial()).and_then(Option::take) {
            self.output.needs_names = true;
            image.rings.detach();
            image.pin_libraries(false, &mut self.output);
            image.note(Note::Lost(1), &mut self.output);
            image.note(Note::End(End::Detach), &mut self.output);
        }
        if let Some(fault) = fault {
            self.warn(ledger, fault);
        }
    }

    /// Writes the last events of an image and forgets it. Returns the image unless it was
    /// abandoned, so that the caller writes its end.
    fn close(&mut self, ledger: &Ledger) -> Option<Image> {
        if let Some(Some(image)) = self.images.get_mut(&ledger.serial())
            && let Some(fault) = image.drain_all(ledger, &mut self.output).err().or(ledger.fault())
        {
            self.abandon(ledger, Some(fault));
        }
        let image = self.images.remove(&ledger.serial())??;
        self.lost = self.lost.saturating_add(image.lost);
        let limit = ledger.snapshot().python_limit();
        self.warnings.extend(limit.map(|limit| Warning::Python(process_name(ledger), limit)));
        Some(image)
    }

    /// Turns tracing off in the processes that still run, and closes their images.
    fn detach_all(&mut self, watcher: &mut Watcher) {
        if self.images.values().flatten().filter(|image| image.rings.detach()).count() > 0 {
            std::thread::sleep(DETACH_GRACE);
        }
        let Output { options, clock, .. } = &self.output;
        let mut images = self.images.values_mut().flatten();
        if options.page_map && images.any(|image| image.host_pid(clock).is_none()) {
            self.identify(watcher);
        }
        for ledger in watcher.live_mut() {
            if self.images.contains_key(&ledger.serial()) {
                ledger.refresh();
            }
            let Some(mut image) = self.close(ledger) else { continue };
            let ended = image.ended(&self.output);
            self.output.needs_names = true;
            self.warnings.extend(inspect::at_detach(&mut image, ledger, &mut self.output));
            image.rings.free_chunks();
            ended.write(End::Detach, &mut self.output.writer);
        }
    }

    /// Notes in the trace that some images of the command's tree never arrived.
    pub fn note_missing(&mut self, missing: &launch::Missing) {
        let absence = match missing.absence {
            launch::Absence::Unread => Absence::Unread,
            launch::Absence::Forked => Absence::Forked,
            launch::Absence::Launched => Absence::Launched,
        };
        let (count, name) = (missing.count, missing.name.clone());
        self.output.writer.missing(Missing { absence, count, name });
    }

    /// Completes the file.
    pub fn finish(mut self, watcher: &mut Watcher, end_of_root: End) -> Outcome {
        watcher.stop_watching();
        for ledger in watcher.live() {
            if self.is_new(ledger) {
                self.try_admit(ledger, false);
            }
        }
        if self.unread > 0 {
            let (absence, count) = (Absence::Unread, self.unread);
            self.output.writer.missing(Missing { absence, count, name: Vec::new() });
        }
        self.detach_all(watcher);
        let needs_names = self.output.needs_names || self.endings.unscanned > 0;
        let Self { output: Output { mut writer, libraries, .. }, endings, mut warnings, .. } = self;
        endings.finish(end_of_root, &mut writer);
        let more = Warning::Launch(launch::Warning::More(self.more_warnings));
        warnings.extend((self.more_warnings > 0).then_some(more));
        warnings.extend((self.lost > 0).then_some(Warning::LostEvents(self.lost)));
        let images = writer.images();
        // Symbolizing can be slow and may be interrupted, so the events are written first.
        if writer.flush().is_ok() && needs_names {
            libraries.symbolize(&mut writer);
        }
        let mut written = Progress { events: writer.events(), bytes: writer.bytes() };
        let failure = writer.finish().map(|(_, bytes)| written.bytes = bytes).err();
        Outcome { written, images, warnings, failure, ending: None }
    }
}
