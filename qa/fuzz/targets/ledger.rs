//! A ledger that its process corrupts while a watcher and a recorder read it.
//!
//! The ledger begins valid, and the input is a script of changes and readings.

#![no_main]

use std::cell::Cell;
use std::fs::{self, File};
use std::mem::offset_of;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;

use fuzz::{Script, commands, scratch};
use ledger::layout::{self, Frame, Header, Library};
use ledger::record::{Change, RECORD_HEAD, Stack, Tag};
use ledger::rings::{self, Entry, Pool, State};
use ledgers::{Ledger, Watcher};
use record::{Options, Recording};
use resource::Modules;
use rustix::fs::{FlockOperation, flock};
use trace::{End, Ending, Trace};

const WORD: usize = 8;
const CHUNKS: usize = 3;
const LIBRARIES: usize = 2;
/// A recorder is slow to start, so each serves this many inputs.
const INPUTS_PER_RECORDING: u64 = 256;

const POOL_OFFSET: usize = size_of::<layout::LedgerMemory>().next_multiple_of(4096);

/// A process that writes its ledger.
struct Process {
    file: File,
    path: PathBuf,
    /// How many words each chunk has.
    used: [usize; CHUNKS],
}

fn chunk(index: usize) -> usize {
    POOL_OFFSET + offset_of!(Pool, chunks) + index * rings::CHUNK_WORDS * WORD
}

fn entry(index: usize) -> usize {
    POOL_OFFSET + offset_of!(Pool, entries) + index * size_of::<Entry>()
}

fn library(index: usize) -> usize {
    offset_of!(layout::LedgerMemory, libraries) + index * size_of::<Library>()
}

impl Process {
    fn start(number: u64, token: u64) -> Self {
        let (draft, path) =
            (scratch().join("draft"), scratch().join(format!("rtrace-{number}.ledger")));
        let file = File::create(&draft).unwrap();
        flock(&file, FlockOperation::LockExclusive).unwrap();
        file.set_len((POOL_OFFSET + size_of::<Pool>()) as u64).unwrap();
        let process = Self { file, path, used: [rings::CHUNK_HEAD; CHUNKS] };
        process.put(0, &[layout::MAGIC, layout::VERSION, number]);
        let rows = resource::Resource::BUILT_IN as u64;
        process.put(offset_of!(Header, identity.length), &[POOL_OFFSET as u64, rows]);
        process.put(offset_of!(Header, control.modules), &[Modules::ALL.0]);
        process.put(offset_of!(Header, control.recorder), &[token]);
        for (offset, count) in [
            (offset_of!(Header, status.slots), 2),
            (offset_of!(Header, status.sites), 2),
            (offset_of!(Header, status.libraries), LIBRARIES),
            (offset_of!(Header, status.library_changes), 1),
            (offset_of!(Header, status.chunks), CHUNKS),
        ] {
            process.put(offset, &[count as u64]);
        }
        for index in 0..CHUNKS {
            process.put(chunk(index), &[token, index as u64 % 2, index as u64 / 2]);
        }
        fs::rename(draft, &process.path).unwrap();
        process
    }

    fn put(&self, offset: usize, words: &[u64]) {
        let bytes: Vec<_> = words.iter().flat_map(|word| word.to_ne_bytes()).collect();
        self.file.write_all_at(&bytes, offset as u64).unwrap();
    }

    /// Changes any word but a path or the pid, which would lead the recorder to others' files.
    fn corrupt(&self, script: &mut Script) {
        let (start, words) = script.pick(&[
            (0, offset_of!(Header, identity.pid) / WORD),
            (offset_of!(Header, identity.ppid), 22),
            (offset_of!(Header, control), 4),
            (offset_of!(Header, status), 40),
            (offset_of!(Header, totals), 256),
            (offset_of!(layout::LedgerMemory, slots), 16),
            (offset_of!(layout::LedgerMemory, customs), 64),
            (offset_of!(layout::LedgerMemory, contexts), 16),
            (offset_of!(layout::LedgerMemory, functions), 16),
            (offset_of!(layout::LedgerMemory, segments), 4),
            (library(0), offset_of!(Library, path) / WORD),
            (library(1), offset_of!(Library, path) / WORD),
            (offset_of!(layout::LedgerMemory, sites), 16),
            (offset_of!(layout::LedgerMemory, frames), 8),
            (offset_of!(layout::LedgerMemory, examples), 32),
            (POOL_OFFSET, 40),
            (entry(0), 8 * CHUNKS),
            (chunk(0), 64),
            (chunk(1), 64),
        ]);
        self.put(start + usize::from(script.byte()) % words * WORD, &[script.number()]);
    }

    /// Appends a record whose parts fit together.
    fn emit(&mut self, script: &mut Script) {
        let index = usize::from(script.byte()) % CHUNKS;
        let Some(Tag { kind, .. }) = Tag::decode(script.byte().into()) else { return };
        let [kept, added] = [(); 2].map(|()| usize::from(script.byte() % 4));
        let changed = Stack::Changed(Change { kept, added, truncated: script.flag() });
        let stack = script.pick(&[Stack::None, changed, Stack::Known(kept)]);
        let fields = RECORD_HEAD + usize::from(kind.has_extra());
        let mut words: Vec<_> = (0..fields).map(|_| script.number()).collect();
        for _ in 0..if stack == changed { added } else { 0 } {
            let own = script.pick(&[0, 0, Frame::OWN]);
            words.push(Frame::new(script.pick(&[None, Some(0), Some(1)]), script.number()).0 | own);
        }
        if script.flag() {
            words.extend([8 << 32 | 1 << 16 | u64::from(script.byte() % 4), 97, script.number()]);
        }
        let (resource, function) = (script.byte() % 32, script.number() as u16);
        words[0] = Tag { kind, resource, function, length: words.len(), stack }.encode();
        self.put(chunk(index) + self.used[index] * WORD, &words);
        self.used[index] += words.len();
        let state = State { serial: 1, closed: script.byte() == u8::MAX, used: self.used[index] };
        self.put(entry(index), &[state.encode()]);
    }
}

/// Reads all that the PMDA and `rtrace top` do.
fn inspect(ledger: &Ledger) {
    for row in ledger.snapshot().rows() {
        row.shape.leaves().for_each(|leaf| _ = row.counts.get(leaf));
    }
    for site in ledger.sites().unwrap_or_default().iter().take(8) {
        let _ = (ledger.stack(site), ledger.example(site));
    }
    let _ = (ledger.libraries(), ledger.contexts(), ledger.functions());
}

struct Readers {
    watcher: Watcher,
    recording: Recording,
    trace: File,
    token: u64,
    served: u64,
}

impl Readers {
    fn new() -> Self {
        let trace = tempfile::tempfile().unwrap();
        let options = Options { depth: 4, ..Options::default() };
        let recording = Recording::expect(&options, trace.try_clone().unwrap()).unwrap();
        let token = recording.variable().split(',').next().unwrap().parse().unwrap();
        Self { watcher: Watcher::new(scratch()), recording, trace, token, served: 0 }
    }

    fn read(&mut self) {
        self.watcher.update().iter().for_each(inspect);
        for ledger in self.watcher.live_mut() {
            ledger.refresh();
            inspect(ledger);
        }
        self.recording.step();
    }

    fn follow(&mut self, mut script: Script) {
        self.served += 1;
        let mut process = Process::start(self.served, self.token);
        while let Some(step) = script.step() {
            match step {
                ..128 => process.emit(&mut script),
                128..240 => process.corrupt(&mut script),
                240..255 => self.read(),
                255 => process.file.set_len(script.number() % (2 << 30)).unwrap(),
            }
        }
        self.read();
        drop(process.file);
        self.read();
        let _ = fs::remove_file(process.path);
    }

    /// Whatever the ledgers said, the trace must be valid.
    fn finish(self) {
        self.recording.finish(End::Unknown).failure.inspect(|error| panic!("{error}"));
        let trace = Trace::from_file(self.trace).unwrap();
        assert_eq!(trace.ending(), Ending::Complete);
        commands::run(&trace, [0, 0]).unwrap();
    }
}

thread_local!(static READERS: Cell<Option<Readers>> = const { Cell::new(None) });

fn run(bytes: &[u8]) {
    let mut readers = READERS.take().unwrap_or_else(Readers::new);
    readers.follow(Script(bytes));
    // An input that is replayed alone has its trace checked too.
    if readers.served < INPUTS_PER_RECORDING && std::env::var_os("FUZZ_CORPUS").is_some() {
        READERS.set(Some(readers))
    } else {
        readers.finish()
    }
}

fn prepare() {
    // SAFETY: no other thread has started yet.
    unsafe { std::env::set_var(resource::env::DIR, scratch()) };
    fuzz::sow((0..8).map(fuzz::story::seed));
}

libfuzzer_sys::fuzz_target!(init: prepare(), |bytes: &[u8]| run(bytes));
