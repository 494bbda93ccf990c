//! All that a trace says apart from its events.

use std::collections::{BTreeMap, BTreeSet};

use resource::{Amount, Function, Gaps, Resource, Shape};
use symbols::{FrameKind, Library, Location, SourceFrame};
use text::ProcessName;

use crate::chunk::{Chunk, Column};
use crate::definition::Definition;
use crate::limits::{Budget, MAX_FRAMES};
use crate::wire::Cursor;
use crate::{
    Custom, Damage, End, Frame, FrameId, Header, ImageId, LibraryId, Link, Missing, Moment, Note,
    Run, Scan, SiteTotals, StackId, Start,
};

/// One process image, with all that was noted about it.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Image {
    /// What was known when its tracing began.
    pub start: Start,
    /// When that was.
    pub started: u64,
    /// When and how its tracing ended, unless the trace was cut short before.
    pub end: Option<(u64, End)>,
    /// What could not be counted.
    pub gaps: Gaps,
    /// How many of its events are missing.
    pub lost: u64,
    /// The resource types that it declared.
    pub resources: BTreeMap<Resource, Custom>,
    /// The functions that it declared.
    pub functions: BTreeMap<Function, Vec<u8>>,
    /// The names of its contexts, by bit number.
    pub contexts: BTreeMap<u8, Vec<u8>>,
    /// How its scan went, if it had one.
    pub scan: Option<Scan>,
    /// When its first began. The program had done its work by then.
    pub scan_began: Option<u64>,
    /// What that found of its heap blocks, in the order of their acquisition.
    pub verdicts: Vec<Run>,
    /// The pointers between those that are lost.
    pub links: Vec<Link>,
    /// The suppressions that its program carries, if it has lost any.
    pub suppressions: Vec<u8>,
    /// Its state and its sites, if the file is a snapshot.
    pub moment: Option<Moment>,
    pub sites: Vec<SiteTotals>,
}

impl Image {
    pub fn title(&self) -> ProcessName {
        ProcessName::new(&self.start.name, self.start.pid)
    }

    /// Whether it had a scan that gave verdicts.
    pub fn is_scanned(&self) -> bool {
        self.scan.is_some_and(|scan| scan.obstacle.is_none())
    }

    /// A resource's name in JSON and filters: one from the table, or `custom.NAME`.
    pub fn resource_name(&self, resource: Resource) -> Vec<u8> {
        match (resource.info(), self.resources.get(&resource)) {
            (Some(info), _) => info.name.into(),
            (None, Some(custom)) => [Resource::CUSTOM_PREFIX.as_bytes(), &custom.name].concat(),
            (None, None) => format!("{}{}", Resource::CUSTOM_PREFIX, resource.number()).into(),
        }
    }

    /// A resource's shape. One whose declaration is missing has every figure.
    pub fn shape(&self, resource: Resource) -> Shape {
        let declared = || self.resources.get(&resource).map(|custom| custom.shape);
        resource.info().map(|info| info.shape).or_else(declared).unwrap_or(Shape::FULL)
    }

    /// A wrapped function's name.
    pub fn function_name(&self, function: Function) -> &[u8] {
        let declared = self.functions.get(&function).map(Vec::as_slice);
        declared.unwrap_or(function.name().unwrap_or("unknown").as_bytes())
    }

    /// How much of a resource it held when its tracing began.
    pub fn inherited(&self, resource: Resource) -> Amount {
        self.start.inherited.iter().find(|row| row.0 == resource).map_or(Amount::ZERO, |row| row.1)
    }
}

/// The images, stacks and names of a trace.
///
/// Its methods panic on a number that is not from this trace; those from its events are checked.
#[derive(Debug, Default)]
pub struct Catalog {
    images: Vec<Image>,
    missing: Vec<Missing>,
    shadowed: BTreeSet<Resource>,
    libraries: Vec<Library>,
    /// Each frame, and its names once they were looked up.
    frames: Vec<(Frame, Option<Vec<Location>>)>,
    nodes: Vec<(StackId, FrameId)>,
    /// How many frames the stack of each node has.
    depths: Vec<u16>,
    budget: Budget,
    events: u64,
    duration: u64,
    is_snapshot: bool,
    started: u64,
    pub(crate) is_finished: bool,
}

impl Catalog {
    pub(crate) fn new(header: Header) -> Self {
        Self { started: header.started, ..Self::default() }
    }

    /// When the trace began, in nanoseconds since 1970.
    pub fn started(&self) -> u64 {
        self.started
    }

    /// Every image, by number.
    pub fn images(&self) -> &[Image] {
        &self.images
    }

    /// Whether it has the totals of each site at one moment, in place of events.
    pub fn is_snapshot(&self) -> bool {
        self.is_snapshot
    }

    /// The images that the recorder knew of, and never saw.
    pub fn missing(&self) -> &[Missing] {
        &self.missing
    }

    /// Whether a built-in resource has lost its name to one that some image declared.
    pub fn is_shadowed(&self, resource: Resource) -> bool {
        self.shadowed.contains(&resource)
    }

    pub fn image(&self, image: ImageId) -> &Image {
        &self.images[image.index()]
    }

    pub fn library(&self, library: LibraryId) -> &Library {
        &self.libraries[library.0 as usize]
    }

    pub fn frame(&self, frame: FrameId) -> Frame {
        self.frames[frame.0 as usize].0
    }

    /// How many events the trace has.
    pub fn events(&self) -> u64 {
        self.events
    }

    /// The time of its latest event or note, in nanoseconds.
    pub fn duration(&self) -> u64 {
        self.duration
    }

    /// One more than the highest frame number.
    pub fn frame_count(&self) -> usize {
        self.frames.len()
    }

    /// One more than the highest stack number. A stack's number is higher than its callers'.
    pub fn stack_count(&self) -> usize {
        StackId::FIRST as usize + self.nodes.len()
    }

    /// The stack of callers and the innermost frame, unless `stack` is a root.
    pub fn node(&self, stack: StackId) -> Option<(StackId, FrameId)> {
        stack.0.checked_sub(StackId::FIRST).map(|index| self.nodes[index as usize])
    }

    /// The frames of a stack, innermost first.
    pub fn frames(&self, stack: StackId) -> impl Iterator<Item = FrameId> {
        self.nodes_from(stack).map(|node| node.1)
    }

    /// Whether the outermost frames of a stack are missing.
    pub fn is_truncated(&self, stack: StackId) -> bool {
        self.nodes_from(stack).last().map_or(stack, |node| node.0) == StackId::TRUNCATED
    }

    fn nodes_from(&self, stack: StackId) -> impl Iterator<Item = (StackId, FrameId)> {
        std::iter::successors(self.node(stack), |node| self.node(node.0))
    }

    /// The calls in one frame, innermost first: at least one, even if it has no name.
    pub fn calls(&self, frame: FrameId) -> impl Iterator<Item = SourceFrame<'_>> {
        let (frame, names) = &self.frames[frame.0 as usize];
        let library = frame.library.map(|library| self.library(library));
        let has_address = frame.kind == FrameKind::Native || library.is_some();
        let address = if has_address { frame.address } else { 0 };
        SourceFrame::all(names.as_deref().unwrap_or_default(), frame.kind, library, address)
    }

    /// The calls of a whole stack, innermost first.
    pub fn source_stack(&self, stack: StackId) -> impl Iterator<Item = SourceFrame<'_>> {
        self.frames(stack).flat_map(|frame| self.calls(frame))
    }

    pub(crate) fn name_frames(
        &mut self,
        options: &symbols::Options,
    ) -> Vec<(Library, symbols::Error)> {
        let mut unnamed = BTreeMap::<_, Vec<_>>::new();
        for ((frame, names), id) in self.frames.iter().zip(0..) {
            if let (FrameKind::Native, Some(library), None) = (frame.kind, frame.library, names) {
                unnamed.entry(library).or_default().push((FrameId(id), frame.address));
            }
        }
        let mut failures = Vec::new();
        for (library, frames) in unnamed {
            let library = &self.libraries[library.0 as usize];
            let found = match library.build_id[..] {
                [] => Err(symbols::Error::NoBuildId),
                _ => crate::symbolize(library, &frames, options),
            };
            match found {
                Ok(found) => {
                    for (frame, names) in found {
                        self.frames[frame.0 as usize].1 = Some(names);
                    }
                }
                Err(error) => failures.push((library.clone(), error)),
            }
        }
        failures
    }

    /// Takes in the chunk that ends at the offset `end`.
    pub(crate) fn absorb(&mut self, chunk: &Chunk, end: u64) -> Result<(), Damage> {
        self.budget.earn(end);
        self.budget.spend(chunk.catalog_len())?;
        self.events = self.events.saturating_add(chunk.events);
        self.duration = self.duration.max(chunk.latest);
        let mut definitions = Cursor(&chunk[Column::Definitions]);
        while !definitions.is_empty() {
            if let Some(definition) = Definition::decode(&mut definitions)? {
                self.budget.spend(definition.weight())?;
                self.define(definition).ok_or(Damage::Undefined)?;
            }
        }
        let mut nodes = Cursor(&chunk[Column::Nodes]);
        while !nodes.is_empty() {
            let (distance, frame) = (nodes.small::<u32>()?, nodes.small::<u32>()?);
            let id = u32::try_from(self.stack_count()).map_err(|_| Damage::Value)?;
            if !(1..=id).contains(&distance) || frame as usize >= self.frames.len() {
                return Err(Damage::Undefined);
            }
            let callers = (id - distance).checked_sub(StackId::FIRST);
            let depth = 1 + callers.map_or(0, |node| self.depths[node as usize]);
            if usize::from(depth) > MAX_FRAMES {
                return Err(Damage::Deep);
            }
            self.budget.spend(size_of::<(StackId, FrameId)>() + size_of_val(&depth))?;
            self.nodes.push((StackId(id - distance), FrameId(frame)));
            self.depths.push(depth);
        }
        let mut notes = Cursor(&chunk[Column::Notes]);
        while !notes.is_empty() {
            if let Some((image, time, note)) = Note::decode(&mut notes)? {
                self.budget.spend(note.weight())?;
                self.duration = self.duration.max(time);
                self.note(image, time, note).ok_or(Damage::Undefined)?;
            }
        }
        Ok(())
    }

    /// Gives `None` if the definition refers to something undefined.
    fn define(&mut self, definition: Definition) -> Option<()> {
        match definition {
            Definition::Library(library) => self.libraries.push(library),
            Definition::Frame(frame) => {
                if let Some(library) = frame.library {
                    self.libraries.get(library.0 as usize)?;
                }
                self.frames.push((frame, None));
            }
            Definition::Names(frame, names) => {
                self.frames.get_mut(frame.0 as usize)?.1 = Some(names)
            }
            Definition::Missing(missing) => self.missing.push(missing),
            Definition::Finish => self.is_finished = true,
        }
        Some(())
    }

    /// Gives `None` if the note refers to something undefined.
    fn note(&mut self, id: ImageId, time: u64, note: Note) -> Option<()> {
        if matches!(note, Note::Start(_)) && id.index() == self.images.len() {
            self.images.push(Image::default());
        }
        let stacks = self.stack_count();
        let image = self.images.get_mut(id.index())?;
        match note {
            Note::Start(Start { origin: crate::Origin::Fork(Some(parent)), .. })
                if parent >= id =>
            {
                return None;
            }
            Note::Start(start) => (image.start, image.started) = (start, time),
            Note::Resource(custom) => {
                let namesake = str::from_utf8(&custom.name).ok().and_then(Resource::from_name);
                self.shadowed.extend(namesake.filter(|resource| resource.is_added()));
                image.resources.insert(custom.resource, custom);
            }
            Note::Function(function, name) => drop(image.functions.insert(function, name)),
            Note::Context(bit, name) => drop(image.contexts.insert(bit, name)),
            Note::Load(load) => return self.libraries.get(load.library.0 as usize).map(drop),
            Note::Unload(_) | Note::Resident(_) => {}
            Note::Area(_) | Note::Heap(_) | Note::PageMap(_) => {}
            Note::Moment(moment) => (image.moment, self.is_snapshot) = (Some(moment), true),
            Note::Site(site) if image.moment.is_none() || site.stack.0 as usize >= stacks => {
                return None;
            }
            Note::Site(site) => image.sites.push(site),
            Note::Verdicts(runs) => image.verdicts.extend(runs),
            Note::Links(links) => image.links.extend(links),
            Note::Suppressions(text) => image.suppressions = text,
            Note::Scan(scan) => {
                if scan.obstacle.is_some() {
                    (image.verdicts, image.links) = Default::default();
                }
                image.scan = Some(scan);
                image.scan_began.get_or_insert(time.saturating_sub(scan.nanoseconds));
            }
            Note::Gaps(gaps) => image.gaps = image.gaps.union(gaps),
            Note::Lost(events) => image.lost = image.lost.saturating_add(events),
            Note::End(end) => image.end = Some((time, end)),
        }
        Some(())
    }
}
