//! The files from which frames are symbolized.
//!
//! Symbolizing waits for the end of the trace, so that each library's debug information is read
//! once. A file may be rebuilt or removed by then, so each is pinned when it is first seen. The
//! first few that stacks pass through are read, and most of their frames looked up, while the
//! program still runs.

use std::sync::Mutex;

use foldhash::HashMap;
use processes::HostPid;
use symbolizer::{Credentials, LibraryFile};
use trace::{FrameId, Library, Location};

use crate::writer::Writer;

/// Once pinned files hold this many, further files are found by their paths at the end.
const MAX_DESCRIPTORS: usize = 384;
const MAX_THREADS: usize = 8;
/// Files of up to this size take little memory, so this many are read ahead, such as Python's extensions.
const SMALL_BYTES: u64 = 2 << 20;
const MAX_SMALL: usize = 48;

/// The libraries of a trace.
pub struct Libraries {
    options: symbols::Options,
    entries: HashMap<Library, Entry>,
    descriptors: usize,
    read_ahead: usize,
    processors: usize,
}

struct Entry {
    file: LibraryFile,
    /// Whether a process that maps the file was running, so that another would add nothing.
    is_final: bool,
    /// How many of its frames are being looked up ahead.
    ahead: usize,
    /// Whether different files had its path and no build id. The trace cannot tell their frames apart.
    is_ambiguous: bool,
}

type Symbolized = Vec<(FrameId, Vec<Location>)>;

impl Libraries {
    pub fn new() -> Self {
        Self {
            options: symbols::Options::from_env(),
            entries: HashMap::default(),
            descriptors: 0,
            read_ahead: 0,
            processors: std::thread::available_parallelism().map_or(1, usize::from),
        }
    }

    /// Whether [`Self::pin`] has any use for this library.
    pub fn wants(&self, library: &Library) -> bool {
        !self
            .entries
            .get(library)
            .is_some_and(|entry| entry.is_final && !library.build_id.is_empty())
    }

    /// Pins libraries of one process, each with its start address. `owner` is that process, unless
    /// it has ended or was not found, and `uid` owns its ledger.
    pub fn pin(&mut self, mut libraries: Vec<(Library, u64)>, owner: Option<HostPid>, uid: u32) {
        let running = owner.and_then(Credentials::of);
        let is_final = running.is_some();
        // A build runs the same short program thousands of times, and each attempt reads `/proc`.
        libraries.retain(|(library, _)| is_final || !self.entries.contains_key(library));
        if libraries.is_empty() {
            return;
        }
        let credentials = running.unwrap_or_else(|| Credentials::ended(uid));
        for (library, start) in libraries {
            let mut file = LibraryFile::from_ledger(&credentials, &library, start, &self.options);
            match self.entries.get_mut(&library) {
                Some(entry) if entry.is_ambiguous || entry.file.conflicts_with(&file) => {
                    entry.is_ambiguous = true
                }
                Some(entry) if entry.file.covers(&file) => entry.is_final |= is_final,
                replaced => {
                    self.descriptors -= replaced.map_or(0, |entry| entry.file.descriptors());
                    if self.descriptors >= MAX_DESCRIPTORS {
                        file.unpin();
                    }
                    self.descriptors += file.descriptors();
                    let entry = Entry { file, is_final, ahead: 0, is_ambiguous: false };
                    self.entries.insert(library, entry);
                }
            }
        }
    }

    /// Begins to read the libraries that frames have been seen in. That leaves a processor to the program.
    pub fn read_ahead(&mut self, writer: &Writer) {
        let mut reading = self.entries.values().filter(|entry| entry.file.is_reading()).count();
        for (library, frames) in writer.unnamed() {
            if reading >= self.processors.max(2) - 1 {
                break;
            }
            let entry = self.entries.get_mut(library).filter(|entry| !entry.file.is_reading());
            let Some(entry) = entry else { continue };
            // A look-up passes over the whole table of symbols, so they come at growing intervals.
            let is_due = frames.len() > entry.ahead + entry.ahead / 16;
            let is_small =
                || entry.file.is_open() && entry.file.bytes().is_some_and(|it| it <= SMALL_BYTES);
            let has_room =
                || self.read_ahead < MAX_THREADS || self.read_ahead < MAX_SMALL && is_small();
            if is_due && (entry.ahead > 0 || has_room()) {
                self.read_ahead += usize::from(entry.ahead == 0);
                // A later line of a perf map can give an address another name.
                let is_final = !symbols::perf_map::is_path(&library.path);
                let new = frames[entry.ahead..].iter().map(|it| it.1).filter(|_| is_final);
                entry.file.read_ahead(new.collect());
                (entry.ahead, reading) = (frames.len(), reading + 1);
            }
        }
    }

    /// Writes the locations of all frames. Those of a library that cannot be read are left for a
    /// reader of the trace to try.
    pub fn symbolize(&self, writer: &mut Writer) {
        let jobs = writer.take_unnamed();
        let threads = self.processors.min(MAX_THREADS).min(jobs.len());
        let jobs = Mutex::new(jobs.into_iter());
        let work = || -> Symbolized {
            let jobs = std::iter::from_fn(|| jobs.lock().ok()?.next());
            let done =
                jobs.filter_map(|(library, frames)| self.symbolize_library(&library, &frames));
            done.flatten().collect()
        };
        let mut symbolized: Symbolized = std::thread::scope(|scope| {
            let spawn = |_| std::thread::Builder::new().spawn_scoped(scope, work).ok();
            let workers: Vec<_> = (1..threads).filter_map(spawn).collect();
            let own = work();
            workers
                .into_iter()
                .filter_map(|worker| worker.join().ok())
                .flatten()
                .chain(own)
                .collect()
        });
        symbolized.sort_unstable_by_key(|&(frame, _)| frame);
        symbolized.into_iter().for_each(|(frame, locations)| writer.name(frame, locations));
    }

    fn symbolize_library(
        &self,
        library: &Library,
        frames: &[(FrameId, u64)],
    ) -> Option<Symbolized> {
        let (ids, addresses): (Vec<_>, Vec<_>) = frames.iter().copied().unzip();
        let entry = self.entries.get(library).filter(|entry| !entry.is_ambiguous)?;
        let symbols = entry.file.symbolize(&addresses)?;
        Some(ids.into_iter().zip(symbols.into_iter().map(|symbol| symbol.locations)).collect())
    }
}
