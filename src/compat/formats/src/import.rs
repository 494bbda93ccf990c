//! From sp-rtrace's calls to rtrace's event stream.

use std::fs::File;

use foldhash::{HashMap, HashSet};
use resource::{Amount, Arg, Function, Modules, Resource, Rule, Shape, Value};
use trace::{Custom, End, Event, FrameId, ImageId, Kind, Library, Note, StackId, Start, Trace};

use crate::leaks::{Effect, Live};
use crate::listing::MAX_TYPES;
use crate::resolve::{self, Names};
use crate::{Backtrace, Call, Consumer, Error, Frame, Listing, Resolver, Severity, Source};

type Writer = trace::Writer<File>;

const MILLISECOND: u64 = 1_000_000;

/// A trace of sp-rtrace, as the analyses read it.
pub struct Imported {
    pub trace: Trace,
    /// What the file said, and what was wrong with it.
    pub listing: Listing,
}

/// What has to be known before the first event is written.
struct FirstPass<'a, F> {
    is_kept: &'a F,
    live: Live<()>,
    /// For each type, the releases of what is older than the trace.
    older: [u64; MAX_TYPES],
    first_time: Option<u64>,
    contexts: u32,
}

impl<F: Fn(&Call, &Listing) -> bool> Consumer for FirstPass<'_, F> {
    fn call(&mut self, call: Call, listing: &Listing) {
        self.first_time = self.first_time.or((call.time > 0).then_some(call.time));
        self.contexts |= call.context;
        if is_event(&call, listing)
            && (self.is_kept)(&call, listing)
            && let Effect::Unmatched = self.live.apply(&call, listing, |_| ())
        {
            self.older[usize::from(call.resource)] += 1;
        }
    }
}

/// `free(NULL)` is no event.
fn is_event(call: &Call, listing: &Listing) -> bool {
    !(call.is_release && call.id == 0 && listing.is_memory(call))
}

/// Converts the calls that `is_kept` accepts. Frames that have no description get the names that
/// `resolver` finds.
pub fn import(
    source: &mut Source,
    resolver: Option<&Resolver>,
    is_kept: &impl Fn(&Call, &Listing) -> bool,
) -> Result<Imported, Error> {
    import_to(tempfile::tempfile()?, source, resolver, is_kept)
}

/// As [`import()`], into an empty file that can be read and written.
pub fn import_to(
    file: File,
    source: &mut Source,
    resolver: Option<&Resolver>,
    is_kept: &impl Fn(&Call, &Listing) -> bool,
) -> Result<Imported, Error> {
    let (mut listing, first_pass) = source.read(|| {
        let (live, first_time, contexts) = Default::default();
        FirstPass { is_kept, live, older: [0; MAX_TYPES], first_time, contexts }
    })?;
    let FirstPass { older, first_time, contexts, .. } = first_pass;
    let names = resolver.map(|resolver| resolver.look_up(&mut listing, true)).unwrap_or_default();
    let started = listing.header.start().unwrap_or(0);
    let header = trace::Header { started, time_step: MILLISECOND as u32 };
    let mut writer = Writer::new(file, header)?;

    let (resources, customs) = resources(&mut listing);
    let image = writer.start(0, start(&listing, &resources, &older));
    customs.into_iter().for_each(|custom| writer.note(image, 0, &Note::Resource(custom)));
    for bit in 0..u32::BITS {
        let declared = listing.contexts.iter().find(|context| context.0 == 1 << bit);
        let undeclared =
            || (contexts >> bit & 1 != 0).then(|| format!("{:x}", 1_u32 << bit).into());
        if let Some(name) = declared.map(|context| context.1.clone()).or_else(undeclared) {
            writer.note(image, 0, &Note::Context(bit as u8, name));
        }
    }
    let functions = functions(&listing, image, &mut writer);
    let mut stacks =
        Stacks { listing: &listing, names, named: HashSet::default(), frames: HashMap::default() };
    let stacks: Vec<_> =
        listing.backtraces.iter().map(|backtrace| stacks.define(backtrace, &mut writer)).collect();

    let (mut live, mut time) = (Live::default(), 0);
    source.read_again(|call, listing| {
        let since = call.time.saturating_sub(first_time.unwrap_or(0));
        time = since.saturating_mul(MILLISECOND).max(time);
        let resource = resources[usize::from(call.resource)];
        let Some(resource) =
            resource.filter(|_| is_event(&call, listing) && is_kept(&call, listing))
        else {
            return;
        };
        let (kind, size) = match live.apply(&call, listing, |call| call.size) {
            Effect::Began(_) => (Kind::Acquire { requested: call.size }, call.size),
            Effect::Ended(size) => (Kind::Release, size),
            Effect::Unmatched => (Kind::Release, 0),
            Effect::Referred => (Kind::Ref, 0),
            Effect::Unreferred => (Kind::Unref, 0),
        };
        let args = call.args.iter().map(|[name, value]| Arg { name, value: Value::Text(value) });
        writer.event(&Event {
            thread: listing.header.pid.unwrap_or(0),
            time,
            function: functions[call.function as usize],
            context: call.context,
            stack: stacks[call.backtrace as usize],
            args: &args.collect::<Vec<_>>(),
            ..Event::new(image, resource, kind, call.id, size)
        });
    })?;
    listing.read_attachments(&source.directory);
    if let Some((map, areas)) = &listing.pages {
        writer.page_map(image, time, *map, areas);
    }
    let file = if listing.notices.iter().all(|notice| notice.severity == Severity::Remark) {
        writer.note(image, time, &Note::End(End::Unknown));
        writer.finish()?.0
    } else {
        writer.abandon()?
    };
    Ok(Imported { trace: Trace::from_file(file)?, listing })
}

fn start(listing: &Listing, resources: &[Option<Resource>], older: &[u64]) -> Start {
    let process = &listing.header.process;
    let inherited = resources.iter().zip(older).filter(|row| *row.1 > 0);
    let modules = resources.iter().filter_map(|&resource| Some(resource?.info()?.module));
    Start {
        pid: listing.header.pid.unwrap_or(0),
        name: text::base_name(process).into(),
        command: process.clone(),
        modules: modules.fold(Modules(0), Modules::with),
        inherited: inherited
            .filter_map(|(&resource, &count)| Some((resource?, Amount { count, bytes: 0 })))
            .collect(),
        ..Start::default()
    }
}

/// The resource of each type, and the declarations of those that are not built in.
fn resources(listing: &mut Listing) -> (Vec<Option<Resource>>, Vec<Custom>) {
    let (mut resources, mut customs) = (Vec::new(), Vec::new());
    for known in &listing.types {
        let built_in = Resource::built_in()
            .take(Resource::ORIGINAL)
            .find(|row| row.1.alias.as_bytes() == known.name);
        resources.push(built_in.map(|row| row.0).or_else(|| {
            let resource = Resource::customs().nth(customs.len())?;
            let rule = if known.is_refcounted { Rule::Counted } else { Rule::Plain };
            let (name, description) = (known.name.clone(), known.description.clone());
            customs.push(Custom {
                resource,
                name,
                description,
                shape: Shape { rule, sized: true },
            });
            Some(resource)
        }));
    }
    if resources.contains(&None) {
        let text =
            "only 16 resource types that are not built in can be read; the rest are left out";
        listing.notice(Severity::Error, text);
    } else if resources.is_empty() {
        resources.push(Some(Resource::MEMORY));
    }
    (resources, customs)
}

fn functions(listing: &Listing, image: ImageId, writer: &mut Writer) -> Vec<Function> {
    let mut numbers = (Function::FIRST_CUSTOM..=u16::MAX).map(Function);
    let mut declare = |name: &Vec<u8>| {
        numbers.next().inspect(|&new| writer.note(image, 0, &Note::Function(new, name.clone())))
    };
    let number = |name: &Vec<u8>| {
        Function::find(name).or_else(|| declare(name)).unwrap_or(Function::UNKNOWN)
    };
    listing.functions.iter().map(number).collect()
}

struct Stacks<'a> {
    listing: &'a Listing,
    names: Names,
    named: HashSet<FrameId>,
    /// By the address and the number of mappings before it.
    frames: HashMap<(u64, usize, &'a [u8]), FrameId>,
}

impl<'a> Stacks<'a> {
    fn define(&mut self, backtrace: &'a Backtrace, writer: &mut Writer) -> StackId {
        let (mut rest, mut frames) = (&backtrace.frames[..], Vec::new());
        while let [first, others @ ..] = rest
            && frames.len() < trace::MAX_FRAMES
        {
            // The callers of an inlined function repeat its address under other names.
            let is_caller = |frame: &&Frame| {
                frame.address == first.address && frame.description != first.description
            };
            let calls;
            (calls, rest) = rest.split_at(1 + others.iter().take_while(is_caller).count());
            let key = (first.address, backtrace.mappings, &first.description[..]);
            let known = self.frames.get(&key).copied();
            let frame = known.unwrap_or_else(|| self.frame(calls, backtrace.mappings, writer));
            self.frames.insert(key, frame);
            frames.push(frame);
        }
        let root = if rest.is_empty() { StackId::NONE } else { StackId::TRUNCATED };
        frames.into_iter().rev().fold(root, |callers, frame| writer.stack(callers, frame))
    }

    fn frame(&mut self, calls: &[Frame], before: usize, writer: &mut Writer) -> FrameId {
        let address = calls[0].address;
        let index = self.listing.mapping(address, before);
        let described = calls.iter().map(|call| resolve::parse(&call.description));
        let (locations, paths): (Vec<_>, Vec<_>) = described.unzip();
        let mapping =
            index.map(|index| &self.listing.mappings[index]).filter(|_| paths[0] != Some(b""));
        let found = index.and_then(|index| self.names.get(&(index, address)));
        let (address, locations) = match found.filter(|_| calls[0].description.is_empty()) {
            Some(found) => found.clone(),
            None => (
                address.wrapping_sub(mapping.map_or(0, |mapping| mapping.start)).wrapping_sub(1),
                locations,
            ),
        };
        let path =
            paths[0].filter(|path| !path.is_empty()).or(mapping.map(|mapping| &mapping.path[..]));
        let library =
            path.map(|path| writer.library(&Library { path: path.into(), build_id: Vec::new() }));
        let frame = writer.frame(trace::Frame::native(library, address));
        if self.named.insert(frame) {
            writer.name(frame, locations);
        }
        frame
    }
}
