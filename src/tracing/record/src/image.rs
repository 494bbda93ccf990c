//! Recording one process image.

use foldhash::HashMap;
use ledger::layout::is_own_library;
use ledgers::{Fault, Ledger, RingReader};
use processes::{HostPid, NamespacePid};
use resource::{Amount, Rule};
use scan::{ExitWatch, Role};
use trace::{Custom, ImageId, LibraryId, Load, Note, Origin, Start};

use crate::clock::Clock;
use crate::endings::Ended;
use crate::events::{EventWriter, RingState};
use crate::heartbeat::Heartbeat;
use crate::holdings::SharedHoldings;
use crate::libraries::Libraries;
use crate::merge::{Limit, Merge};
use crate::options::Options;
use crate::owner::Owner;
use crate::stacks::Stacks;
use crate::writer::Writer;

/// What all the images of a trace are written with.
pub struct Output {
    pub options: Options,
    /// If false, every event has the time 0.
    pub is_timed: bool,
    pub writer: Writer,
    pub clock: Clock,
    pub libraries: Libraries,
    pub heartbeat: Heartbeat,
    /// Whether frames are known to need their names.
    pub needs_names: bool,
}

impl Output {
    /// To be called at least every few seconds of any work.
    pub fn beat(&self) {
        self.heartbeat.beat(&self.clock);
    }
}

/// What the trace has been told of one entry in the agent's list of libraries.
struct NotedLibrary {
    id: LibraryId,
    /// 0 while it is not loaded.
    start: u64,
}

/// A process image whose events are being written.
pub struct Image {
    pub id: ImageId,
    pub pid: NamespacePid,
    /// The owner of its ledger's file.
    uid: u32,
    pub owner: Owner,
    pub rings: RingReader,
    /// Kept only for a scan, and only if the events will tell all that the image holds.
    pub holdings: Option<SharedHoldings>,
    /// Whether it waits to be watched, since it may end by a system call of its own.
    pub wants_watch: bool,
    pub watch: Option<ExitWatch>,
    pub is_scanned: bool,
    /// The path of an attached process's program. After a `chroot` the agent cannot find that out.
    program: Vec<u8>,
    merge: Merge<RingReader, RingState>,
    /// Whether the last drain found any record.
    was_busy: bool,
    stacks: Stacks,
    /// By the agent's number for the library.
    libraries: HashMap<usize, NotedLibrary>,
    library_changes: u64,
    /// The libraries, with their start addresses, that wait for the owner to be found.
    unpinned: Vec<(trace::Library, u64)>,
    /// Whether its perf map has been among those.
    has_perf_map: bool,
    /// The agent's count of lost events before this recording.
    lost_before: u64,
    /// The lost events that have been noted.
    pub lost: u64,
    /// How many resources, functions and contexts have been noted.
    declared: [usize; 3],
    gaps: u64,
    resident: u64,
}

fn start_note(ledger: &Ledger, pid: u32, origin: Origin, mut command: Vec<u8>) -> Start {
    let (image, snapshot) = (ledger.image(), ledger.snapshot());
    let inherited = snapshot.rows().filter(|row| row.shape.rule != Rule::Flow).map(|row| {
        let amount =
            if origin == Origin::Attach { row.counts.live() } else { row.counts.inherited };
        (row.resource, amount)
    });
    command.truncate(command.iter().rposition(|&byte| byte != 0).map_or(0, |last| last + 1));
    Start {
        pid,
        ppid: image.ppid.get(),
        name: image.command.clone(),
        command,
        origin,
        modules: snapshot.modules,
        inherited: inherited.filter(|&(_, amount)| amount != Amount::ZERO).collect(),
        resources: Some(snapshot.resources),
        is_attached: snapshot.is_attached,
    }
}

impl Image {
    /// An image that has been traced since its fork or `exec`.
    pub fn since_start(
        ledger: &Ledger,
        rings: RingReader,
        origin: Origin,
        command: Vec<u8>,
        output: &mut Output,
    ) -> Self {
        let start = start_note(ledger, ledger.image().pid.get(), origin, command);
        let time = output.clock.time_of_monotonic(ledger.image().began);
        Self::new(output.writer.start(time, start), ledger, rings, output)
    }

    /// A running process in which tracing has just been turned on. The trace shows it under the
    /// `pid` that the user gave.
    pub fn attached(
        ledger: &Ledger,
        rings: RingReader,
        pid: HostPid,
        lost_before: u64,
        output: &mut Output,
    ) -> Self {
        let start = start_note(ledger, pid.get(), Origin::Attach, pid.command_line());
        Self {
            owner: Owner::Found(pid),
            program: pid.program().unwrap_or_default().into_os_string().into_encoded_bytes(),
            lost_before,
            ..Self::new(output.writer.start(0, start), ledger, rings, output)
        }
    }

    fn new(id: ImageId, ledger: &Ledger, rings: RingReader, output: &mut Output) -> Self {
        if output.options.pauses_at_exit() {
            output.heartbeat.add(&rings);
        }
        let pid = ledger.image().pid;
        Self {
            id,
            pid,
            uid: ledger.uid(),
            owner: Owner::Unchecked(pid),
            rings,
            holdings: None,
            wants_watch: false,
            watch: None,
            is_scanned: false,
            program: Vec::new(),
            merge: Merge::new(),
            was_busy: false,
            stacks: Stacks::new(output.options.depth, pid),
            libraries: HashMap::default(),
            library_changes: 0,
            unpinned: Vec::new(),
            has_perf_map: false,
            lost_before: 0,
            lost: 0,
            declared: [0; 3],
            gaps: 0,
            resident: 0,
        }
    }

    /// As of now.
    pub fn ended(&self, output: &Output) -> Ended {
        Ended {
            image: self.id,
            pid: self.pid,
            time: output.clock.now(),
            is_scanned: self.is_scanned,
        }
    }

    pub fn host_pid(&mut self, clock: &Clock) -> Option<HostPid> {
        self.owner.pid(&self.rings, clock.now())
    }

    pub fn note(&self, note: Note, output: &mut Output) {
        output.writer.note(self.id, output.clock.now(), &note);
    }

    /// Writes the events whose order is certain, and returns how many bytes the rings had gained.
    pub fn drain(&mut self, ledger: &Ledger, output: &mut Output) -> Result<usize, Fault> {
        self.drain_rings(false, ledger, output)
    }

    /// Writes all that is left, when the image has ended or is no longer traced.
    pub fn drain_all(&mut self, ledger: &Ledger, output: &mut Output) -> Result<(), Fault> {
        self.drain_rings(true, ledger, output)?;
        self.note_declarations(ledger, output)
    }

    fn drain_rings(
        &mut self,
        is_last: bool,
        ledger: &Ledger,
        output: &mut Output,
    ) -> Result<usize, Fault> {
        let stamp = output.clock.stamp();
        // A process that may not read a clock stamps its events after the last tick. So only a poll
        // that follows this tick is sure to find all that the events before `stamp` depend on. An
        // idle process is spared the write.
        let mut bytes = if self.was_busy { 0 } else { self.merge.poll(&mut self.rings)? };
        if self.was_busy || bytes > 0 {
            self.rings.tick(stamp);
            bytes += self.merge.poll(&mut self.rings)?;
        }
        self.was_busy = bytes > 0;
        // The agent lists a library before any record refers to it, so the list is read second.
        let progress = self.rings.progress()?;
        if progress.library_changes != self.library_changes {
            self.library_changes = progress.library_changes;
            self.note_libraries(ledger, output)?;
        }
        self.pin_libraries(!is_last, output);
        let mut holdings = self.holdings.as_ref().map(|holdings| holdings.borrow_mut());
        holdings
            .iter_mut()
            .filter(|_| progress.forks > 0)
            .for_each(|holdings| holdings.expect_children());
        let mut events = EventWriter {
            image: self.id,
            is_timed: output.is_timed,
            writer: &mut output.writer,
            clock: &output.clock,
            stacks: &mut self.stacks,
            holdings: holdings.as_deref_mut(),
            wants_watch: &mut self.wants_watch,
        };
        let limit = if is_last { Limit::End } else { Limit::Stamp(stamp) };
        self.merge.run(&mut self.rings, limit, &mut events)?;
        drop(holdings);
        if let Some(map) = self.stacks.perf_map().filter(|_| !self.has_perf_map) {
            self.has_perf_map = true;
            self.unpinned.push((map.clone(), 0));
            self.pin_libraries(!is_last, output);
        }
        let dropped = progress.lost.saturating_sub(self.lost_before);
        let lost = dropped.saturating_add(self.merge.wrongly_presumed());
        if lost > self.lost {
            self.note(Note::Lost(lost - self.lost), output);
            self.lost = lost;
        }
        Ok(bytes)
    }

    /// Whether the last drain wrote every event, and left no thread but `exiting` inside `realloc`.
    pub fn is_drained(&self, exiting: NamespacePid) -> bool {
        let is_reallocating =
            |holdings: &SharedHoldings| holdings.borrow().is_reallocating(exiting.get());
        self.merge.is_drained() && !self.holdings.as_ref().is_some_and(is_reallocating)
    }

    fn note_libraries(&mut self, ledger: &Ledger, output: &mut Output) -> Result<(), Fault> {
        for (number, listed) in ledger.libraries()?.into_iter().enumerate() {
            let ledgers::Library { path, build_id, start, end, bias } = listed;
            // A forked child's list has holes where its parent's had unloaded libraries.
            if end == 0 {
                continue;
            }
            let path = if path.is_empty() { self.program.clone() } else { path };
            let library = trace::Library { path, build_id };
            let id = output.writer.library(&library);
            let before = self.libraries.insert(number, NotedLibrary { id, start });
            // An entry that was free when the recording began can pass to another library.
            let is_new = before.as_ref().is_none_or(|before| before.id != id);
            if is_new {
                self.stacks.set_library(number, id, Role::of(&library.path));
                if !is_own_library(&library.path) && output.libraries.wants(&library) {
                    self.unpinned.push((library, start));
                }
            }
            let start_before = before.map_or(0, |before| before.start);
            if is_new || start_before != start {
                if start_before != 0 {
                    self.note(Note::Unload(start_before), output);
                }
                if start != 0 {
                    self.note(Note::Load(Load { library: id, start, end, bias }), output);
                }
            }
        }
        Ok(())
    }

    /// Only through its owner can a sandbox's files be reached. So if a later call will follow,
    /// this `may_wait` for the search for the owner.
    pub fn pin_libraries(&mut self, may_wait: bool, output: &mut Output) {
        if !self.unpinned.is_empty() {
            let owner = self.host_pid(&output.clock);
            if !(may_wait && self.owner.is_awaited()) {
                output.libraries.pin(std::mem::take(&mut self.unpinned), owner, self.uid);
            }
        }
    }

    /// Notes the resources, functions, contexts and gaps that are new since the last call.
    pub fn note_declarations(&mut self, ledger: &Ledger, output: &mut Output) -> Result<(), Fault> {
        let snapshot = ledger.snapshot();
        let resources = snapshot.customs.iter().map(|custom| {
            Note::Resource(Custom {
                resource: custom.resource,
                name: custom.name.clone().into(),
                description: custom.description.clone().into(),
                shape: custom.shape,
            })
        });
        let functions =
            ledger.functions()?.into_iter().map(|(function, name)| Note::Function(function, name));
        let contexts = (0..).zip(ledger.contexts()?).map(|(bit, name)| Note::Context(bit, name));
        let lists: [Vec<Note>; 3] = [resources.collect(), functions.collect(), contexts.collect()];
        for (index, list) in lists.into_iter().enumerate() {
            let noted = std::mem::replace(&mut self.declared[index], list.len());
            list.into_iter().skip(noted).for_each(|note| self.note(note, output));
        }
        if snapshot.gaps.0 & !self.gaps != 0 {
            self.gaps |= snapshot.gaps.0;
            self.note(Note::Gaps(snapshot.gaps), output);
        }
        Ok(())
    }

    /// Notes the process's resident size, if that has changed.
    pub fn note_resident(&mut self, output: &mut Output) {
        let bytes = self.host_pid(&output.clock).and_then(HostPid::resident_bytes).unwrap_or(0);
        if bytes != 0 && std::mem::replace(&mut self.resident, bytes) != bytes {
            self.note(Note::Resident(bytes), output);
        }
    }
}
