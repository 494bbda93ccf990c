//! What a ledger said at one moment.

use std::fs::File;
use std::hash::BuildHasher;
use std::mem::offset_of;

use processes::{HostPid, NamespacePid};
use resource::{Counts, Gap, Gaps, Level, Module, Modules, Resource, Shape};

use crate::Fault;
use crate::bytes::{Bytes, field, read};
use crate::offsets::{self, Offsets};
use ledger::layout::{
    self, Custom, Header, Identity, Interpreter, NEAR_RESOURCES, Origin, Slot, Totals,
};
use ledger::private::Allocator;

/// How many slots are read along with the header.
const NEAR_SLOTS: usize = 8;
const NEAR_BYTES: usize = size_of::<Header>() + NEAR_SLOTS * size_of::<Slot>();

/// What a process image says of itself. Only [`crate::Ledger::owner`] is vouched for by the kernel.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Image {
    /// The random number in its ledger's name.
    pub id: u64,
    /// The id of the image that it was forked from, or 0.
    pub parent: u64,
    /// The value of `RTRACE_SESSION`, or 0.
    pub session: u64,
    pub pid: NamespacePid,
    pub ppid: NamespacePid,
    pub origin: Origin,
    /// When it began, in nanoseconds of the monotonic clock.
    pub began: u64,
    /// The base name of the file that was executed: any bytes.
    pub command: Vec<u8>,
    /// The name to count it under: any bytes.
    pub program: Vec<u8>,
    /// An agent that does not count the heap gives none, and nor does one of layout 1.
    pub heap: Option<HeapTables>,
}

/// Who serves a process's heap, and where in its memory the agent's [tables](ledger::private) begin.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct HeapTables {
    pub allocator: Allocator,
    pub samples: u64,
    pub mappings: u64,
    pub breaks: u64,
}

impl Image {
    pub(super) fn read(file: &File) -> Result<(Self, Offsets), Fault> {
        let mut buffer = [0; size_of::<Identity>()];
        offsets::version(read(file, 0, &mut buffer[..16])?)?;
        let bytes = read(file, 0, &mut buffer)?;
        let pid = |bytes: Bytes<'_>| {
            u32::try_from(bytes.word()).map(NamespacePid::new).map_err(|_| Fault::Garbage)
        };
        let image = Self {
            id: field!(bytes, Identity, id).word(),
            parent: field!(bytes, Identity, parent).word(),
            session: field!(bytes, Identity, session).word(),
            pid: pid(field!(bytes, Identity, pid))?,
            ppid: pid(field!(bytes, Identity, ppid))?,
            origin: match field!(bytes, Identity, origin).word() {
                0 => Origin::Exec,
                1 => Origin::Fork,
                2 => Origin::Attach,
                _ => return Err(Fault::Garbage),
            },
            began: field!(bytes, Identity, began).word(),
            command: field!(bytes, Identity, command).text(),
            program: field!(bytes, Identity, program).text(),
            heap: Allocator::from_number(field!(bytes, Identity, allocator).word()).map(
                |allocator| HeapTables {
                    allocator,
                    samples: field!(bytes, Identity, samples).word(),
                    mappings: field!(bytes, Identity, mappings).word(),
                    breaks: field!(bytes, Identity, breaks).word(),
                },
            ),
        };
        Ok((image, Offsets::of(bytes)?))
    }
}

/// A resource that a process declared.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct CustomResource {
    /// Its number in this process.
    pub resource: Resource,
    pub name: String,
    /// What it is.
    pub description: String,
    /// Which figures it has.
    pub shape: Shape,
    /// Its figures.
    pub counts: Counts,
}

/// The figures of one resource that a process counts.
#[derive(Clone, Copy, Debug)]
pub struct Row<'a> {
    /// Its number.
    pub resource: Resource,
    /// Its name in the table, or the one that it was declared with.
    pub name: &'a str,
    /// Which figures it has.
    pub shape: Shape,
    /// Its figures.
    pub counts: &'a Counts,
}

impl Row<'_> {
    /// Its name in JSON and filters: one from the table, or `custom.NAME`.
    pub fn full_name(&self) -> String {
        let prefix = if self.resource.info().is_some() { "" } else { Resource::CUSTOM_PREFIX };
        format!("{prefix}{}", self.name)
    }
}

/// A table of the agent's that had no room.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum FullTable {
    #[error(
        "the table of call sites or its file system has been full, so some acquisitions are \
         counted under the site `other`, with no name"
    )]
    Sites,
    #[error(
        "the table of libraries or of Python functions has been full, so some frames have no name"
    )]
    Libraries,
}

/// What the agent cannot see of a Python interpreter. Its other figures are whole.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum PythonLimit {
    #[error(
        "its Python is not a release of CPython 3.10 to 3.15, so its stacks have only native frames"
    )]
    Version,
    #[error(
        "the module python counts nothing: PYTHONMALLOC, development mode or a debug build has chosen \
         another allocator, or the interpreter was loaded after the start"
    )]
    Allocator,
}

/// The changing part of a ledger at one moment.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Snapshot {
    /// The level that the agent works at.
    pub level: Level,
    /// The token of the recorder that it hands its events to, or 0. That one may have died.
    pub recorder: u64,
    /// The mean number of bytes between samples now. A live sample may date from another mean.
    pub sample_bytes: u64,
    /// Whether the agent chooses that mean, because no user has fixed it.
    pub adapts: bool,
    /// The modules that count.
    pub modules: Modules,
    /// What it could not count.
    pub gaps: Gaps,
    /// Whether the agent was attached to it or to an ancestor, so that what it inherited is an estimate.
    pub is_attached: bool,
    /// The most threads that have counted at one time.
    pub slots: u64,
    /// Programs that it has started or become.
    pub launches: u64,
    /// Of those, the ones that could not load the agent, as far as it could tell.
    pub untraced_launches: u64,
    /// The base name of the last of the launches.
    pub last_launch: Vec<u8>,
    /// Forked children that could not make a ledger.
    pub uncounted_children: u64,
    /// Events that could not be counted.
    pub missed: u64,
    /// How often the table of sites was full of sites that hold something.
    pub site_overflows: u64,
    /// How often that of libraries was.
    pub library_overflows: u64,
    /// What it has found of Python.
    pub interpreter: Interpreter,
    /// At a normal exit, the descriptors that the kernel listed less those that were counted.
    pub untracked_at_exit: Option<i64>,
    /// Whether its agent marks an exit and an exec, and has seen neither.
    pub(super) is_unfinished: bool,
    /// The resources that it declared.
    pub customs: Vec<CustomResource>,
    /// How many rows of the resource table its agent knows.
    pub resources: usize,
    built_in: [Counts; Resource::BUILT_IN],
}

impl Snapshot {
    /// The figures of a resource, unless the process does not or cannot count it.
    #[inline]
    pub fn counts(&self, resource: Resource) -> Option<&Counts> {
        let Some(info) = resource.info() else {
            let custom = self.customs.iter().find(|custom| custom.resource == resource);
            return custom.map(|custom| &custom.counts);
        };
        let unseen = info.module == Module::Memory && self.gaps.contains(Gap::OwnAllocator);
        let is_known = resource.index() < self.resources;
        (is_known && self.modules.contains(info.module) && !unseen)
            .then(|| &self.built_in[resource.index()])
    }

    /// The descriptors that the kernel lists for the process, less those that are counted as
    /// live: the work of calls that bypass libc. `None` if either is not to be had.
    pub fn untracked_descriptors(&self, process: HostPid) -> Option<i64> {
        self.counts(Resource::FD)?;
        self.untracked(Resource::FD, process.descriptors().ok()?.len() as u64)
    }

    /// How many of a resource the kernel has `listed`, less those that are counted as live.
    pub fn untracked(&self, resource: Resource, listed: u64) -> Option<i64> {
        Some(listed.wrapping_sub(self.counts(resource)?.live().count).cast_signed())
    }

    /// The tables that have been full. Totals are exact all the same.
    pub fn full_tables(&self) -> impl Iterator<Item = FullTable> {
        let tables = [
            (FullTable::Sites, self.site_overflows),
            (FullTable::Libraries, self.library_overflows),
        ];
        tables.into_iter().filter(|&(_, overflows)| overflows > 0).map(|(table, _)| table)
    }

    pub fn python_limit(&self) -> Option<PythonLimit> {
        let counts_nothing = |counts: &Counts| counts.alloc.count | counts.inherited.count == 0;
        match self.interpreter {
            Interpreter::Absent => None,
            Interpreter::Unknown => Some(PythonLimit::Version),
            Interpreter::Known => self
                .counts(Resource::PYTHON)
                .is_some_and(counts_nothing)
                .then_some(PythonLimit::Allocator),
        }
    }

    /// Every resource that the process counts, by index.
    pub fn rows(&self) -> impl Iterator<Item = Row<'_>> {
        let built_in = Resource::built_in().filter_map(|(resource, info)| {
            let counts = self.counts(resource)?;
            Some(Row { resource, name: info.name, shape: info.shape, counts })
        });
        built_in.chain(self.customs.iter().map(|custom| Row {
            resource: custom.resource,
            name: &custom.name,
            shape: custom.shape,
            counts: &custom.counts,
        }))
    }

    /// `None` if the ledger is as it was when the last call left this `digest`. Most processes are
    /// idle at any moment, and that spares their readers half the work.
    pub(super) fn read(
        file: &File,
        offsets: &Offsets,
        digest: &mut Option<u64>,
    ) -> Result<Option<Self>, Fault> {
        let mut buffer = [0; NEAR_BYTES];
        let near = read(file, 0, &mut buffer)?;
        let last = std::mem::replace(digest, digest_of(near));
        if last.is_some() && last == *digest {
            return Ok(None);
        }
        let mut snapshot = Self::parse(near, file, offsets)?;
        if snapshot.counts_mut().any(|counts| counts.is_negative()) {
            // The copy is not atomic, so it can hold one thread's release without another's
            // earlier acquisition. Take the acquisitions from a second, later copy.
            let mut later = Self::parse(read(file, 0, &mut buffer)?, file, offsets)?;
            *digest = None;
            for (counts, later) in snapshot.counts_mut().zip(later.counts_mut()) {
                counts.alloc = later.alloc;
            }
        }
        let (mut negative, is_attached) = (false, snapshot.is_attached);
        for counts in snapshot.counts_mut() {
            if is_attached {
                // What was released beyond the estimate must have been there.
                counts.inherited = counts.inherited.max(counts.free.saturating_sub(counts.alloc));
            }
            negative |= counts.is_negative();
            counts.peak = counts.peak.max(counts.live());
        }
        let shown_by_figures = [
            (Gap::Negative, negative),
            (Gap::UntracedExec, snapshot.untraced_launches > 0),
            (Gap::UncountedChild, snapshot.uncounted_children > 0),
            (Gap::MissedEvents, snapshot.missed > 0),
        ];
        for (gap, _) in shown_by_figures.into_iter().filter(|&(_, shown)| shown) {
            snapshot.gaps = snapshot.gaps.with(gap);
        }
        Ok(Some(snapshot))
    }

    /// Holds every counter at or above its earlier value, whatever the file now says.
    pub(super) fn keep_up_with(&mut self, earlier: &Self) {
        let customs = earlier.customs.iter().map(|custom| &custom.counts);
        let is_attached = self.is_attached;
        for (now, earlier) in self.counts_mut().zip(earlier.built_in.iter().chain(customs)) {
            if is_attached {
                now.inherited = now.inherited.max(earlier.inherited);
            }
            now.alloc = now.alloc.max(earlier.alloc);
            now.free = now.free.max(earlier.free);
            now.peak = now.peak.max(earlier.peak);
            now.fails = now.fails.max(earlier.fails);
            now.refs = now.refs.max(earlier.refs);
            now.unrefs = now.unrefs.max(earlier.unrefs);
        }
    }

    fn counts_mut(&mut self) -> impl Iterator<Item = &mut Counts> {
        self.built_in.iter_mut().chain(self.customs.iter_mut().map(|custom| &mut custom.counts))
    }

    /// `near` is the start of the file.
    fn parse(near: Bytes<'_>, file: &File, offsets: &Offsets) -> Result<Self, Fault> {
        if offsets::version(near)? != offsets.version {
            return Err(Fault::Garbage);
        }
        let bounded = |bytes: Bytes<'_>, most: usize| {
            usize::try_from(bytes.word()).ok().filter(|&n| n <= most).ok_or(Fault::Garbage)
        };
        let slots = bounded(field!(near, Header, status.slots), layout::SLOTS)?;
        let customs = bounded(field!(near, Header, status.customs), Resource::MAX_CUSTOM)?;
        let far =
            offsets.resources.saturating_sub(NEAR_RESOURCES) * usize::from(has_far_totals(near));
        let mut far = vec![0; far * size_of::<Totals>()];
        let far = read(file, offsets.far_totals, &mut far)?.items::<Totals>();
        let totals = field!(near, Header, totals).items::<Totals>().chain(far);
        let mut totals = totals.take(offsets.resources).map(parse_totals);
        let level =
            Level::from_number(field!(near, Header, control.level).word()).ok_or(Fault::Garbage)?;
        let recorder = field!(near, Header, control.recorder).word();
        let fixed_mean = field!(near, Header, control.sample_bytes).word();
        let adapted_mean = field!(near, Header, control.adapted_sample_bytes).word();
        // Layout 1 reuses nothing and does not count overflows, so a full table stands for one.
        let overflows = |counter: Bytes<'_>, used: Bytes<'_>, capacity| match offsets.version {
            1 => u64::from(used.word() >= capacity),
            _ => counter.word(),
        };
        let mut snapshot = Self {
            level: if recorder == 0 { level } else { Level::Trace },
            recorder,
            sample_bytes: layout::mean_in_force(fixed_mean, adapted_mean),
            adapts: fixed_mean == 0,
            modules: Modules(field!(near, Header, control.modules).word()),
            gaps: Gaps(field!(near, Header, status.gaps).word()),
            is_attached: offsets.version > 1
                && field!(near, Header, status.is_attached).word() != 0,
            slots: slots as u64,
            launches: field!(near, Header, status.launches).word(),
            untraced_launches: field!(near, Header, status.untraced_launches).word(),
            last_launch: field!(near, Header, status.last_launch).text(),
            uncounted_children: field!(near, Header, status.uncounted_children).word(),
            missed: field!(near, Header, status.missed).word(),
            site_overflows: overflows(
                field!(near, Header, status.site_overflows),
                field!(near, Header, status.sites),
                4064,
            ),
            library_overflows: overflows(
                field!(near, Header, status.library_overflows),
                field!(near, Header, status.libraries),
                512,
            ),
            interpreter: Interpreter::from_number(field!(near, Header, status.interpreter).word()),
            untracked_at_exit: field!(near, Header, status.descriptors_at_exit)
                .word()
                .checked_sub(1)
                .map(|listed| {
                    listed
                        .wrapping_sub(field!(near, Header, status.counted_at_exit).word())
                        .cast_signed()
                }),
            is_unfinished: field!(near, Header, status.state).word() == ledger::killed::RUNNING,
            customs: read_customs(file, offsets.customs, customs)?,
            resources: offsets.resources,
            built_in: std::array::from_fn(|_| totals.next().unwrap_or_default()),
        };
        let (start, length) = (offset_of!(layout::LedgerMemory, slots), slots * size_of::<Slot>());
        if slots <= NEAR_SLOTS {
            snapshot.add_slots(near.part(start, length));
        } else {
            snapshot.add_slots(read(file, start, &mut vec![0; length])?);
        }
        let listed = bounded(field!(near, Header, status.segments), layout::SEGMENTS)?;
        let namespace = field!(near, Header, status.ipc_namespace).word();
        let segments = &mut snapshot.built_in[Resource::SEGMENT.index()];
        let destroyed = super::segments::destroyed(file, offsets.segments, listed, namespace)?;
        // The list is read after the counters, and may be ahead of them.
        segments.free += destroyed.saturating_sub(destroyed.saturating_sub(segments.live()));
        Ok(snapshot)
    }

    fn add_slots(&mut self, slots: Bytes<'_>) {
        for slot in slots.items::<Slot>() {
            let heap = &mut self.built_in[Resource::MEMORY.index()];
            heap.free += field!(slot, Slot, free).pair();
            heap.alloc += field!(slot, Slot, alloc).pair();
            heap.peak =
                heap.peak.max(field!(slot, Slot, peak).pair().saturating_sub(layout::PEAK_BIAS));
            self.built_in[Resource::TRANSFER.index()].alloc += field!(slot, Slot, transfer).pair();
        }
    }
}

fn has_far_totals(near: Bytes<'_>) -> bool {
    field!(near, Header, control.modules).word() & layout::far_modules().0 != 0
}

/// A hash of the start of a ledger, if a snapshot depends on nothing else.
fn digest_of(near: Bytes<'_>) -> Option<u64> {
    let lists = [field!(near, Header, status.customs), field!(near, Header, status.segments)];
    let is_all = lists.iter().all(|used| used.word() == 0)
        && !has_far_totals(near)
        && field!(near, Header, status.slots).word() <= NEAR_SLOTS as u64;
    is_all.then(|| foldhash::quality::FixedState::default().hash_one(near.all()))
}

fn parse_totals(bytes: Bytes<'_>) -> Counts {
    Counts {
        free: field!(bytes, Totals, free).pair(),
        alloc: field!(bytes, Totals, alloc).pair(),
        inherited: field!(bytes, Totals, inherited).pair(),
        peak: field!(bytes, Totals, peak).pair(),
        fails: field!(bytes, Totals, fails).word(),
        refs: field!(bytes, Totals, refs).word(),
        unrefs: field!(bytes, Totals, unrefs).word(),
    }
}

fn read_customs(file: &File, offset: usize, count: usize) -> Result<Vec<CustomResource>, Fault> {
    let mut buffer = vec![0; count * size_of::<Custom>()];
    let customs = read(file, offset, &mut buffer)?.items::<Custom>();
    let string = |bytes: Bytes<'_>| String::from_utf8_lossy(&bytes.text()).into_owned();
    let parsed = customs.zip(Resource::customs()).map(|(bytes, resource)| CustomResource {
        resource,
        name: string(field!(bytes, Custom, name)),
        description: string(field!(bytes, Custom, description)),
        shape: layout::decode_shape(field!(bytes, Custom, shape).word()),
        counts: parse_totals(field!(bytes, Custom, totals)),
    });
    Ok(parsed.collect())
}
