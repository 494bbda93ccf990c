//! The files that mapping calls were made from, for the frames of a trace.

use std::collections::HashMap;
use std::fs::File;

use processes::{HostPid, MappedFile};
use symbolizer::{Layout, LibraryFile};
use trace::{Frame, Library, LibraryId, Writer};

use crate::Name;
use crate::space::Space;

/// Further files are found by their paths at the end.
const MAX_PINNED: usize = 256;

struct Caller {
    file: LibraryFile,
    layout: Layout,
    library: LibraryId,
}

pub struct Callers {
    /// By path. `None` for a file that cannot be read.
    files: HashMap<Name, Option<Caller>>,
    options: symbols::Options,
}

impl Callers {
    pub fn new() -> Self {
        Self { files: HashMap::new(), options: symbols::Options::from_env() }
    }

    /// Whether [`Self::frame`] can do without looking at the process.
    pub fn knows(&self, address: u64, space: &Space) -> bool {
        space.file_at(address).is_none_or(|(path, _)| self.files.contains_key(path))
    }

    /// The frame for the instruction at `address` in the thread `tid`.
    pub fn frame(
        &mut self,
        tid: HostPid,
        address: u64,
        space: &Space,
        writer: &mut Writer<File>,
    ) -> Frame {
        let in_file = space.file_at(address).and_then(|(path, offset)| {
            if !self.files.contains_key(path) {
                let mapping =
                    tid.maps().ok()?.into_iter().find(|mapping| mapping.span.contains(&address))?;
                let mapped = MappedFile { path: mapping.path(), address };
                let file = LibraryFile::from_kernel(tid, mapped, mapping.file(), &self.options);
                self.add(path, file, writer);
            }
            let caller = self.files.get(path)?.as_ref()?;
            Some(Frame::native(Some(caller.library), caller.layout.address_of(offset)?))
        });
        in_file.unwrap_or(Frame::native(None, address))
    }

    fn add(&mut self, path: &Name, mut file: LibraryFile, writer: &mut Writer<File>) {
        let caller = file.layout().map(|layout| {
            if self.files.len() >= MAX_PINNED {
                file.unpin();
            }
            let library = Library { path: path.to_vec(), build_id: layout.build_id.clone() };
            Caller { file, layout, library: writer.library(&library) }
        });
        self.files.insert(path.clone(), caller);
    }

    /// Writes the names of all frames. A file that gives none is left for the trace's reader.
    pub fn symbolize(&self, writer: &mut Writer<File>) {
        for (library, frames) in writer.take_unnamed() {
            let Some(Some(caller)) = self.files.get(&library.path[..]) else { continue };
            let addresses: Vec<u64> = frames.iter().map(|&(_, address)| address).collect();
            let symbols = caller.file.symbolize(&addresses).unwrap_or_default();
            for ((frame, _), symbol) in frames.into_iter().zip(symbols) {
                writer.name(frame, symbol.locations);
            }
        }
    }
}
