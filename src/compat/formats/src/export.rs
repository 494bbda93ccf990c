//! From rtrace's event stream to sp-rtrace's calls, for one process image.

use foldhash::HashMap;
use resource::{Function, Modules, Resource, Rule, Value};
use trace::{Catalog, Ending, Event, Image, ImageId, Kind, LibraryId, Note, Sink, StackId, Trace};

use crate::listing::ORIGIN;
use crate::{
    Backtrace, Call, Consumer, Error, Frame, Listing, Mapping, Method, Resolver, Severity, Type,
};

/// The descriptions that scripts know the built-in resources by, in the order of their table.
const DESCRIPTIONS: [&str; 13] = [
    "memory allocation in bytes",
    "file descriptor",
    "file pointer",
    "posix shared memory object",
    "opened posix shared memory object",
    "posix shared memory mapping",
    "file mapping",
    "generic memory mapping",
    "shared memory segment",
    "shared memory attachments",
    "memory transfer operations in bytes",
    "GObject instance",
    "QObject instance",
];
const VERSION_1_0: u32 = 1 << 16;

/// The last program that a process ran.
pub fn last_image(catalog: &Catalog, pid: u32) -> Option<ImageId> {
    let index = catalog.images().iter().rposition(|image| image.start.pid == pid)?;
    Some(ImageId(index as u32))
}

/// Reads `chosen`, or else the last program of the first process.
pub fn read(
    trace: &Trace,
    chosen: Option<ImageId>,
    names: Option<&Resolver>,
    consumer: &mut impl Consumer,
) -> Result<Listing, Error> {
    let catalog = trace.catalog();
    let first = || last_image(catalog, catalog.images().first()?.start.pid);
    let id = chosen.or_else(first).ok_or(Error::Unreadable("the trace has no process".into()))?;
    let image = catalog.image(id);
    let mut listing = Listing::new();
    listing.header.set_start((trace.header().started / 1_000_000_000) as i64);
    declare(image, &mut listing);
    if chosen.is_none() && catalog.images().iter().any(|other| other.start.pid != image.start.pid) {
        let pid = image.start.pid;
        let text = format!("of several processes only {pid} is taken; --pid chooses another");
        listing.notice(Severity::Remark, text);
    }
    if image.lost > 0 {
        listing.notice(Severity::Remark, format_args!("the trace lacks {} events", image.lost));
    }
    match trace.ending() {
        Ending::Complete => {}
        Ending::CutShort => {
            listing.notice(Severity::CutShort, "the trace is cut short, or is still being written")
        }
        Ending::Damaged { offset, damage } => {
            listing.notice(Severity::Error, format_args!("offset {offset}: {damage}"))
        }
    }
    let (functions, backtraces, biases, kept, areas) = Default::default();
    let mut exporter = Exporter {
        catalog,
        id,
        names,
        listing,
        consumer,
        calls: 0,
        type_indexes: [None; Resource::LIMIT],
        functions,
        backtraces,
        biases,
        kept,
        areas,
    };
    for resource in resources(image) {
        exporter.type_index(resource);
    }
    trace.read(&mut exporter, &mut |_| {})?;
    let mut listing = exporter.listing;
    listing.header.depth =
        listing.backtraces.iter().map(|backtrace| backtrace.frames.len() as u32).max();
    Ok(listing)
}

/// Whether the text of a trace would name the type of each call.
pub fn has_several_types(catalog: &Catalog) -> bool {
    catalog.images().iter().any(|image| resources(image).count() > 1)
}

/// The names by which a filter selects the resources that the text of a trace would have.
pub fn type_names(catalog: &Catalog) -> Vec<String> {
    let original = Resource::built_in().take(Resource::ORIGINAL).map(|row| row.1.name);
    let has_customs = catalog.images().iter().any(|image| !image.resources.is_empty());
    let customs = has_customs.then(|| Resource::CUSTOM_PREFIX.trim_end_matches('.'));
    original.chain(customs).map(String::from).collect()
}

fn resources(image: &Image) -> impl Iterator<Item = Resource> {
    let original = Resource::all().take(Resource::ORIGINAL);
    original.filter(|&it| image.start.counts(it)).chain(image.resources.keys().copied())
}

fn declare(image: &Image, listing: &mut Listing) {
    let (header, start) = (&mut listing.header, &image.start);
    let program = start.command.split(|&byte| byte == 0).next().filter(|word| !word.is_empty());
    // A comma would end the value.
    let safe = |&byte: &u8| if byte == b',' { b'_' } else { byte };
    header.process = program.unwrap_or(&start.name).iter().map(safe).collect();
    (header.arch, header.pid, header.origin) =
        (std::env::consts::ARCH.into(), Some(start.pid), ORIGIN.into());
    listing.modules.push((0, b"main".into(), VERSION_1_0));
    for (bit, module) in Modules(start.modules.0 & Modules::ORIGINAL.0).iter().enumerate() {
        listing.modules.push((1 << bit, module.name().into(), VERSION_1_0));
    }
    listing.contexts.extend(image.contexts.iter().map(|(bit, name)| (1 << bit, name.clone())));
}

struct Exporter<'a, C> {
    catalog: &'a Catalog,
    id: ImageId,
    names: Option<&'a Resolver>,
    listing: Listing,
    consumer: &'a mut C,
    calls: u64,
    type_indexes: [Option<u8>; Resource::LIMIT],
    functions: HashMap<Function, u32>,
    backtraces: HashMap<StackId, u32>,
    biases: HashMap<LibraryId, u64>,
    /// The live ranges and counted objects, each with its number of references.
    kept: HashMap<(Resource, u64), (u64, Call)>,
    /// Those of the next page map.
    areas: Vec<trace::Area>,
}

impl<C: Consumer> Exporter<'_, C> {
    #[inline]
    fn type_index(&mut self, resource: Resource) -> u8 {
        *self.type_indexes[resource.index()].get_or_insert_with(|| {
            let image = self.catalog.image(self.id);
            let (name, description) = match (resource.info(), image.resources.get(&resource)) {
                (Some(info), _) => (
                    info.alias.into(),
                    (*DESCRIPTIONS.get(resource.index()).unwrap_or(&info.unit)).into(),
                ),
                (None, Some(custom)) => (custom.name.clone(), custom.description.clone()),
                (None, None) => (image.resource_name(resource), b"not declared".into()),
            };
            let is_refcounted = image.shape(resource).rule == Rule::Counted;
            let bit = 1 << self.listing.types.len();
            self.listing.add_type(Type { bit, name, description, is_refcounted }).unwrap_or(0)
        })
    }

    #[cold]
    fn add_backtrace(&mut self, stack: StackId) -> u32 {
        let mut frames = Vec::new();
        // These formats know a frame by its address, which one of Python's lacks.
        let has_address = |&frame: &_| self.catalog.frame(frame).kind != symbols::FrameKind::Python;
        for frame in self.catalog.frames(stack).filter(has_address) {
            let calls: Vec<_> = self.catalog.calls(frame).collect();
            let bias =
                self.catalog.frame(frame).library.and_then(|library| self.biases.get(&library));
            let address = calls[0].address.wrapping_add(*bias.unwrap_or(&0)).wrapping_add(1);
            let shown = match self.names.map(|names| names.method) {
                Some(Method::Inlined) => &calls[..],
                Some(Method::Symbols) => &calls[calls.len() - 1..],
                Some(Method::Lines) | None => &calls[..1],
            };
            frames.extend(shown.iter().map(|call| {
                let library = call.library.map(|library| &library.path[..]);
                let description =
                    self.names.map(|names| names.describe(Some(call.location), library));
                Frame { address, description: description.unwrap_or_default() }
            }));
        }
        self.listing.backtraces.push(Backtrace { frames, mappings: self.listing.mappings.len() });
        let number = self.listing.backtraces.len() as u32 - 1;
        self.backtraces.insert(stack, number);
        number
    }

    /// The event as an allocation.
    #[inline]
    fn call(&mut self, event: &Event, size: u64) -> Call {
        let image = self.catalog.image(self.id);
        let name = || self.listing.function(image.function_name(event.function));
        let function = *self.functions.entry(event.function).or_insert_with(name);
        let known = self.backtraces.get(&event.stack).copied();
        let text = |value| match value {
            Value::Int(value) => value.to_string().into(),
            Value::Hex(value) => format!("{value:#x}").into(),
            Value::Text(value) => Vec::from(value),
        };
        Call {
            index: 0,
            time: event.time.div_ceil(1_000_000),
            id: event.id,
            size,
            context: event.context,
            function,
            backtrace: known.unwrap_or_else(|| self.add_backtrace(event.stack)),
            resource: self.type_index(event.resource),
            is_release: false,
            args: event.args.iter().map(|arg| [arg.name.into(), text(arg.value)]).collect(),
        }
    }

    #[inline]
    fn emit(&mut self, call: Call) {
        self.calls += 1;
        self.consumer.call(Call { index: self.calls, ..call }, &self.listing);
    }

    #[inline]
    fn release(&mut self, event: &Event) {
        let call = self.call(event, 0);
        self.emit(Call { is_release: true, ..call });
    }

    /// The format knows only whole ranges, so what remains of one is allocated again.
    fn trim(&mut self, event: &Event, address: u64) {
        let Some((_, whole)) = self.kept.remove(&(event.resource, event.id)) else { return };
        self.release(event);
        let after = address.saturating_add(event.size);
        let end = whole.id.saturating_add(whole.size);
        for (id, end) in [(whole.id, address.min(end)), (after, end)] {
            if id < end {
                let part = Call {
                    id,
                    size: end - id,
                    time: event.time.div_ceil(1_000_000),
                    ..whole.clone()
                };
                self.kept.insert((event.resource, id), (1, part.clone()));
                self.emit(part);
            }
        }
    }
}

impl<C: Consumer> Sink for Exporter<'_, C> {
    #[inline]
    fn event(&mut self, event: &Event) {
        if event.image != self.id || event.resource.is_added() {
            return;
        }
        let (shape, key) =
            (self.catalog.image(self.id).shape(event.resource), (event.resource, event.id));
        let is_kept = matches!(shape.rule, Rule::Counted | Rule::Range);
        match event.kind {
            Kind::Acquire { requested } => {
                let call = self.call(event, if shape.sized { requested } else { 1 });
                if is_kept {
                    self.kept.insert(key, (1, call.clone()));
                }
                self.emit(call);
            }
            // An object ends in the old format when its references balance, and not before.
            Kind::Release => {
                let kept = is_kept.then(|| self.kept.remove(&key)).flatten();
                (0..kept.map_or(1, |kept| kept.0)).for_each(|_| self.release(event));
            }
            Kind::Ref if shape.rule == Rule::Counted => {
                if let Some((references, first)) = self.kept.get_mut(&key) {
                    *references += 1;
                    let size = first.size;
                    let call = self.call(event, size);
                    self.emit(call);
                }
            }
            Kind::Unref => {
                if let Some((references @ 2.., _)) = self.kept.get_mut(&key) {
                    *references -= 1;
                    self.release(event);
                }
            }
            Kind::Describe => {
                self.release(&Event { args: &[], stack: StackId::NONE, ..*event });
                let call = self.call(event, 0);
                self.emit(call);
            }
            Kind::Trim { address, .. } => self.trim(event, address),
            Kind::Ref | Kind::Fail { .. } => {}
        }
    }

    fn note(&mut self, image: ImageId, _: u64, note: &Note) {
        match note {
            _ if image != self.id => {}
            Note::Load(load) => {
                if self.biases.insert(load.library, load.bias).is_some_and(|old| old != load.bias) {
                    self.backtraces.clear();
                }
                let path = self.catalog.library(load.library).path.clone();
                let mapping = Mapping { path, start: load.start, end: load.end };
                if let Err(cause) = self.listing.add_mapping(mapping) {
                    self.listing.notice(Severity::Remark, format_args!("{cause}; one is left out"));
                }
            }
            Note::Area(area) => match self.areas.last_mut().filter(|last| last.start == area.start)
            {
                Some(last) => last.runs.extend(&area.runs),
                None => self.areas.push(area.clone()),
            },
            &Note::PageMap(map) => {
                let mut areas = std::mem::take(&mut self.areas);
                for run in areas.iter_mut().flat_map(|area| &mut area.runs) {
                    run.1 = crate::attachments::with_flags(run.1, map);
                }
                self.listing.pages = Some((map, areas));
            }
            _ => {}
        }
    }
}
