//! From code addresses to functions, files and lines.
//!
//! An address is relative to the file's link-time addresses (the run-time address less the load
//! bias) and is looked up as it stands: a caller that holds a return address subtracts one first.
//! Pass all the addresses of a library at once, since each call reads the files anew.
//!
//! Files are read, never mapped, so one that is truncated meanwhile cannot raise SIGBUS.

#![forbid(unsafe_code)]

mod call;
mod debuginfod;
mod demangle;
mod dwarf;
mod elf;
mod exports;
pub mod fold;
mod headers;
mod locate;
pub mod perf_map;
mod scopes;
mod sources;
mod split;
mod table;

use std::fs::File;
use std::io;
use std::path::{Path, PathBuf};
use std::time::Duration;

pub use call::{Library, SourceFrame, without_parameters};
pub use debuginfod::Debuginfod;
pub use demangle::demangle;
use elf::Elf;
pub use exports::{Loaded, exports, loaded, segments_at};
pub use headers::{
    DynamicSymbol, ELF_MAGIC, Executable, ProgramHeader, dynamic_symbols, native_program_headers,
    program_headers,
};
pub use ledger::layout::FrameKind;
pub use locate::Files;
use locate::Search;
use serde::{Deserialize, Serialize};
use sources::Sources;

const MEMORY_LIMIT: u64 = 1 << 30;

/// A position in the source. What is unknown is empty, or line 0.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Location {
    /// The function's demangled name.
    pub function: Vec<u8>,
    pub file: Vec<u8>,
    /// The line, counted from 1.
    pub line: u32,
}

impl Location {
    /// The function of a frame that has no file to find a name in.
    pub const UNKNOWN: &[u8] = b"[unknown]";

    /// A line of a Python function, whose text the agent may have been unable to keep.
    pub fn in_python(function: Option<&[u8]>, line: u32) -> Self {
        match function.and_then(|text| ledger::layout::PythonFunction(text).name_and_file()) {
            Some((name, file)) => Self { function: name.into(), file: file.into(), line },
            None => Self { function: Self::UNKNOWN.into(), ..Self::default() },
        }
    }
}

/// The machine code of one function.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Extent {
    /// A link-time address.
    pub start: u64,
    pub size: u64,
}

/// A part of a file that the loader maps.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    /// Its link-time addresses.
    pub addresses: std::ops::Range<u64>,
    /// The part of the file that it shows.
    pub offsets: std::ops::Range<u64>,
    pub is_code: bool,
}

impl Segment {
    /// The link-time address of an offset in the file, if the segment covers that offset.
    pub fn address_of(&self, offset: u64) -> Option<u64> {
        let Self { addresses, offsets, .. } = self;
        offsets.contains(&offset).then(|| addresses.start.wrapping_add(offset - offsets.start))
    }
}

/// What is known of one address.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Symbol {
    /// The innermost inlined function first, and last the one that holds the code.
    /// Empty when nothing is known.
    pub locations: Vec<Location>,
    /// The function that holds the code, if a symbol table has it.
    pub extent: Option<Extent>,
}

/// Where to look for debug information, and how much effort one library is worth.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Options {
    /// Directories of separate debug files.
    pub debug_dirs: Vec<PathBuf>,
    /// Servers to ask for debug files that are not on this machine.
    #[serde(skip)]
    pub debuginfod: Option<Debuginfod>,
    /// Whether to read DWARF, for lines and inlined calls, or symbol tables alone.
    pub lines: bool,
    /// The most bytes to load from one file, or from all of a library's split DWARF. What is larger
    /// is passed over for the next source.
    pub memory_limit: u64,
    /// After this long, the remaining addresses get only what the symbol table has.
    pub time_limit: Duration,
}

impl Default for Options {
    /// Looks on this machine only.
    fn default() -> Self {
        Self {
            debug_dirs: vec!["/usr/lib/debug".into()],
            debuginfod: None,
            lines: true,
            memory_limit: MEMORY_LIMIT,
            time_limit: Duration::from_secs(30),
        }
    }
}

impl Options {
    /// The defaults, and the servers in `DEBUGINFOD_URLS`.
    pub fn from_env() -> Self {
        Self { debuginfod: Debuginfod::from_env(), ..Self::default() }
    }
}

/// Why a file gave no names.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    /// It could not be opened or read.
    #[error(transparent)]
    Io(#[from] io::Error),
    /// It is something else than a program or a library.
    #[error("it is not a 64-bit ELF file")]
    NotElf,
    /// Its headers or sections make no sense.
    #[error("it is damaged")]
    Damaged,
    /// It needs more than [`Options::memory_limit`].
    #[error("it is too large")]
    TooLarge,
    /// It is not the file that the addresses belong to.
    #[error("it is another build than the one that ran")]
    OtherBuild,
    /// Nothing shows that it is the file that the addresses belong to.
    #[error("it had no build id, so the file that is there now may be another build")]
    NoBuildId,
}

/// Looks up `addresses` in the library at `path`, giving one symbol for each, in order.
///
/// No file whose build id differs from `build_id` is used; an empty `build_id` accepts the file as
/// it is. If the library is gone or was replaced, a debug file with that id can still serve.
pub fn resolve(
    path: &Path,
    build_id: &[u8],
    addresses: &[u64],
    options: &Options,
) -> Result<Vec<Symbol>, Error> {
    let search = Search { paths: &both_paths(path), options, files: options };
    let library = elf::open_regular(path).and_then(|file| Elf::new(file, options.memory_limit));
    Ok(Sources::load(library, build_id, search)?.with_resolver(|resolve| resolve(addresses)))
}

fn both_paths(path: &Path) -> Vec<PathBuf> {
    path.canonicalize().into_iter().chain([path.into()]).collect()
}

/// Looks up addresses in a library that has been read.
pub type Resolver<'a> = &'a dyn Fn(&[u64]) -> Vec<Symbol>;

/// Reads a library once, and lets `then` look up addresses in it. Without `file`, a debug file
/// with that build id can still serve. Debug files are looked for beside each of `paths`, of which
/// the first has no symbolic links.
pub fn with_resolver<T>(
    file: Option<File>,
    paths: &[PathBuf],
    build_id: &[u8],
    options: &Options,
    files: &dyn Files,
    then: impl FnOnce(Resolver<'_>) -> T,
) -> Result<T, Error> {
    let file = file.ok_or(Error::Io(io::ErrorKind::NotFound.into()));
    let library = file.and_then(|file| Elf::new(file, options.memory_limit));
    Ok(Sources::load(library, build_id, Search { paths, options, files })?.with_resolver(then))
}

/// The build id of a library: empty if it has none.
pub fn build_id(path: &Path) -> Result<Vec<u8>, Error> {
    Ok(Elf::open(path)?.build_id)
}

/// As [`build_id`], for a library that is open already.
pub fn build_id_of_file(file: &File) -> Result<Vec<u8>, Error> {
    Ok(Elf::new(file.try_clone()?, MEMORY_LIMIT)?.build_id)
}

/// The section of a file that has its texts and other constants: empty if it has none.
pub fn constants(path: &Path) -> Result<Vec<u8>, Error> {
    Elf::open(path)?.named(".rodata")
}

/// The segments of a library, in ascending order.
pub fn segments(path: &Path) -> Result<Vec<Segment>, Error> {
    Elf::open(path)?.segments()
}

/// As [`segments`], for a library that is open already.
pub fn segments_of_file(file: &File) -> Result<Vec<Segment>, Error> {
    Elf::new(file.try_clone()?, MEMORY_LIMIT)?.segments()
}

/// The function of a library that has this name, or else the first whose name holds it.
pub fn find_function(path: &Path, name: &[u8]) -> Result<Option<Extent>, Error> {
    let options = &Options { lines: false, ..Options::default() };
    let search = Search { paths: &both_paths(path), options, files: options };
    table::find(&Sources::load(Elf::open(path), &[], search)?.tables, name)
}

/// A build id as tools print it.
pub fn hex(build_id: &[u8]) -> String {
    build_id.iter().map(|byte| format!("{byte:02x}")).collect()
}
