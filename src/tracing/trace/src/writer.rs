//! Writing a trace.

use std::collections::BTreeMap;
use std::io::{self, Write};

use foldhash::HashMap;
use symbols::Location;

use crate::chunk::{Chunk, Column, Packer};
use crate::definition::Definition;
use crate::event_codec::Encoder;
use crate::heap_codec::{Batch, HeapEvent, HeapFormat, Lane};
use crate::limits::LEAST_FRACTION;
use crate::wire::Put;
use crate::{
    Area, Event, Frame, FrameId, Header, ImageId, Library, LibraryId, Missing, Note, PageMap, Run,
    Scan, StackId, Start,
};

/// A chunk is written once it has this many events, or about this many bytes.
const CHUNK_EVENTS: u64 = 1 << 17;
const CHUNK_BYTES: usize = 4 << 20;

/// Writes a trace, one whole chunk at a time, so `out` needs no buffer.
///
/// Only [`flush`](Self::flush) and [`finish`](Self::finish) report errors. After one, such as a
/// full disk, nothing more is written: what `out` has is a trace that was cut short. A writer that
/// is dropped unfinished leaves such a trace too.
pub struct Writer<W> {
    out: W,
    chunk: Chunk,
    /// The chunk's latest events.
    batch: Batch,
    encoder: Encoder,
    packer: Packer,
    error: Option<io::Error>,
    events: u64,
    bytes: u64,
    images: u32,
    libraries: Vec<Library>,
    library_ids: HashMap<Library, LibraryId>,
    frames: HashMap<Frame, FrameId>,
    stacks: HashMap<(StackId, FrameId), StackId>,
    unnamed: BTreeMap<LibraryId, Vec<(FrameId, u64)>>,
}

impl<W: Write> Writer<W> {
    /// Writes the header.
    pub fn new(mut out: W, header: Header) -> io::Result<Self> {
        out.write_all(&header.encode())?;
        Ok(Self {
            out,
            chunk: Chunk::default(),
            batch: Batch::default(),
            encoder: Encoder::new(header.time_step),
            packer: Packer::new()?,
            error: None,
            events: 0,
            bytes: Header::SIZE as u64,
            images: 0,
            libraries: Vec::new(),
            library_ids: HashMap::default(),
            frames: HashMap::default(),
            stacks: HashMap::default(),
            unnamed: BTreeMap::new(),
        })
    }

    /// Begins an image, `time` nanoseconds into the trace.
    pub fn start(&mut self, time: u64, start: Start) -> ImageId {
        let image = ImageId(self.images);
        self.images += 1;
        self.note(image, time, &Note::Start(start));
        image
    }

    /// Adds a note, in order with the events.
    pub fn note(&mut self, image: ImageId, time: u64, note: &Note) {
        self.batch.drain(&mut self.chunk);
        self.encoder.note(image, time, note, &mut self.chunk);
        self.write_if_large();
    }

    /// Adds a page map, which belongs with the resources that are live at this place.
    pub fn page_map(&mut self, image: ImageId, time: u64, map: PageMap, areas: &[Area]) {
        for area in areas {
            let none = area.runs.is_empty().then_some(&[][..]);
            for runs in area.runs.chunks(Area::MAX_RUNS).chain(none) {
                let part = Area { line: area.line.clone(), runs: runs.into(), ..*area };
                self.note(image, time, &Note::Area(part));
            }
        }
        self.note(image, time, &Note::PageMap(map));
    }

    /// Adds the result of a scan, with its verdicts in order.
    pub fn scan(&mut self, image: ImageId, time: u64, scan: Scan, runs: &[Run]) {
        for runs in runs.chunks(Run::MAX) {
            self.note(image, time, &Note::Verdicts(runs.into()));
        }
        self.note(image, time, &Note::Scan(scan));
    }

    /// Says that some images of the recorded tree are not in the trace.
    pub fn missing(&mut self, missing: Missing) {
        self.define(&Definition::Missing(missing));
    }

    /// Adds an event.
    #[inline(always)]
    pub fn event(&mut self, event: &Event) {
        self.batch.drain(&mut self.chunk);
        self.encoder.event(event, &mut self.chunk);
        if self.chunk.events >= CHUNK_EVENTS {
            self.write_chunk();
        } else if !event.args.is_empty() {
            self.write_if_large();
        }
    }

    /// Adds events of one lane that all have one time, which is much faster than one by one.
    /// Fails at an event whose stack is not in `stacks`.
    #[inline(always)]
    pub fn heap_events<F: HeapFormat>(
        &mut self,
        lane: &mut Lane,
        time: u64,
        stacks: &[StackId],
        mut events: &[F::Stored],
    ) -> Option<()> {
        loop {
            if self.encoder.is_now(time) {
                events = &events[self.batch.fill::<F>(&mut self.encoder, lane, stacks, events)..];
            }
            let Some(event) = events.split_off_first().map(F::read) else { return Some(()) };
            self.slow_heap_event(lane, time, *stacks.get(event.stack)?, event);
        }
    }

    #[inline(never)]
    fn slow_heap_event(&mut self, lane: &mut Lane, time: u64, stack: StackId, event: HeapEvent) {
        self.event(&lane.event(event, time, stack));
        // Or else the event has ended its chunk, and its form is gone.
        if self.chunk.events != 0 {
            lane.learn(event, stack, &self.encoder);
        }
    }

    /// The number of a library, which is the same in every image that loads it.
    pub fn library(&mut self, library: &Library) -> LibraryId {
        if let Some(&id) = self.library_ids.get(library) {
            return id;
        }
        let id = LibraryId(self.libraries.len() as u32);
        self.library_ids.insert(library.clone(), id);
        self.libraries.push(library.clone());
        self.define(&Definition::Library(library.clone()));
        id
    }

    /// The number of a frame.
    pub fn frame(&mut self, frame: Frame) -> FrameId {
        let next = FrameId(self.frames.len() as u32);
        let id = *self.frames.entry(frame).or_insert(next);
        if id == next {
            self.define(&Definition::Frame(frame));
            if let Some(library) = frame.library {
                self.unnamed.entry(library).or_default().push((id, frame.address));
            }
        }
        id
    }

    /// The number of a frame that needs no file for its names, which are asked for if it is new.
    pub fn named_frame(&mut self, frame: Frame, names: impl FnOnce() -> Vec<Location>) -> FrameId {
        let (count, id) = (self.frames.len(), self.frame(frame));
        if self.frames.len() > count {
            self.name(id, names());
        }
        id
    }

    /// The stack in which `callers` called `frame`. Build a stack from its outermost frame inwards,
    /// starting at [`StackId::NONE`], or at [`StackId::TRUNCATED`] if outer frames are missing.
    /// Readers refuse one of more than [`crate::MAX_FRAMES`].
    #[inline]
    pub fn stack(&mut self, callers: StackId, frame: FrameId) -> StackId {
        let next = StackId(StackId::FIRST + self.stacks.len() as u32);
        let id = *self.stacks.entry((callers, frame)).or_insert(next);
        if id == next {
            self.chunk[Column::Nodes].number(id.0 - callers.0);
            self.chunk[Column::Nodes].number(frame.0);
            if self.chunk[Column::Nodes].len() >= CHUNK_BYTES {
                self.write_chunk();
            }
        }
        id
    }

    /// Names a frame, innermost inlined function first. No locations mean that it has no name.
    pub fn name(&mut self, frame: FrameId, locations: Vec<Location>) {
        self.define(&Definition::Names(frame, locations));
    }

    /// The frames that have no names, the oldest first, with their addresses, by library.
    pub fn unnamed(&self) -> impl Iterator<Item = (&Library, &[(FrameId, u64)])> {
        self.unnamed.iter().map(|(id, frames)| (&self.libraries[id.0 as usize], &frames[..]))
    }

    /// The frames that are new since the last call, with their addresses, by library.
    /// For a caller that looks up names in its own way or on another thread.
    pub fn take_unnamed(&mut self) -> Vec<(Library, Vec<(FrameId, u64)>)> {
        let unnamed = std::mem::take(&mut self.unnamed).into_iter();
        unnamed.map(|(id, frames)| (self.libraries[id.0 as usize].clone(), frames)).collect()
    }

    /// Names the frames that [`take_unnamed`](Self::take_unnamed) would give, from local files.
    /// Returns the libraries that could not be used; a reader will try those again.
    pub fn name_frames(&mut self, options: &symbols::Options) -> Vec<(Library, symbols::Error)> {
        let mut failures = Vec::new();
        for (library, frames) in self.take_unnamed() {
            match crate::symbolize(&library, &frames, options) {
                Ok(names) => names.into_iter().for_each(|(frame, names)| self.name(frame, names)),
                Err(error) => failures.push((library, error)),
            }
        }
        failures
    }

    /// How many images have begun.
    pub fn images(&self) -> usize {
        self.images as usize
    }

    /// How many events it was given.
    pub fn events(&self) -> u64 {
        self.events + self.chunk.events + self.batch.events() as u64
    }

    /// How many bytes of whole chunks it has written.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Whether a write has failed. [`flush`](Self::flush) tells why.
    pub fn has_failed(&self) -> bool {
        self.error.is_some()
    }

    /// Writes all that it was given, so that a reader finds it whatever happens next.
    pub fn flush(&mut self) -> io::Result<()> {
        self.write_chunk();
        match &self.error {
            Some(error) => Err(io::Error::new(error.kind(), error.to_string())),
            None => self.out.flush(),
        }
    }

    /// Marks the trace as whole. Returns the output and its length.
    pub fn finish(mut self) -> io::Result<(W, u64)> {
        self.define(&Definition::Finish);
        self.flush()?;
        Ok((self.out, self.bytes))
    }

    /// Leaves the trace as one that was cut short. Returns the output.
    pub fn abandon(mut self) -> io::Result<W> {
        self.flush()?;
        Ok(self.out)
    }

    fn define(&mut self, definition: &Definition) {
        definition.encode(&mut self.chunk[Column::Definitions]);
        self.write_if_large();
    }

    fn write_if_large(&mut self) {
        if self.chunk.len() >= CHUNK_BYTES {
            self.write_chunk();
        }
    }

    #[cold]
    fn write_chunk(&mut self) {
        self.batch.drain(&mut self.chunk);
        if self.chunk.len() == 0 {
            return;
        }
        if self.error.is_none() {
            let packed = self.packer.pack(&self.chunk, self.chunk.catalog_len() / LEAST_FRACTION);
            match packed.and_then(|bytes| self.out.write_all(bytes).map(|()| bytes.len())) {
                Ok(length) => self.bytes += length as u64,
                Err(error) => self.error = Some(error),
            }
        }
        self.events += self.chunk.events;
        self.chunk.clear();
        self.encoder.restart();
    }
}
