//! Writing the changes to each address space as a trace.

use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;

use processes::HostPid;
use rangemap::RangeMap;
use resource::{Amount, Arg, Function, Module, Modules, Resource};
use trace::{End, Event, Header, ImageId, Kind, Note, Origin};
use trace::{StackId, Start, Writer};

use crate::callers::Callers;
use crate::ranges::{Span, clip, length, overlapping};
use crate::space::{Change, Space};
use crate::{Call, Image, Label, Purpose, Request};

/// The causes of changes that the table of functions does not have.
const DECLARED: [&str; 3] = ["brk", "execve", "kernel"];

/// What changed an address space.
#[derive(Clone, Copy)]
pub enum Cause<'a> {
    /// This call, by the instruction at this address.
    Call(&'a Call, u64),
    Exec,
    /// The kernel, at some time before now.
    Kernel,
}

/// The mappings of an image as the trace has them, where `mprotect` splits none.
#[derive(Default)]
struct Blocks {
    /// Each has a serial number, since `RangeMap` would join equal neighbours.
    ranges: RangeMap<u64, (u64, Resource)>,
    inserted: u64,
}

impl Blocks {
    fn insert(&mut self, span: Span, resource: Resource) {
        self.inserted += 1;
        self.ranges.insert(span, (self.inserted, resource));
    }
}

pub struct Export {
    writer: Writer<File>,
    images: HashMap<usize, Blocks>,
    callers: Callers,
}

fn resource(label: &Label) -> Resource {
    match label.purpose {
        Purpose::SharedMemory if label.path.is_some() => Resource::MAPPING_SHM,
        _ if label.is_file() => Resource::MAPPING_FILE,
        _ => Resource::MAPPING_ANON,
    }
}

fn function(name: &str) -> Function {
    let declared = Function::FIRST_CUSTOM..;
    let found = declared.zip(DECLARED).find(|(_, declared)| *declared == name);
    let found = found.map(|(number, _)| Function(number));
    found.or(Function::find(name.as_bytes())).unwrap_or(Function::UNKNOWN)
}

/// Images begin in the trace in the order of their indexes.
fn id(index: usize) -> ImageId {
    ImageId(index as u32)
}

impl Export {
    pub fn new(file: File) -> io::Result<Self> {
        let writer = Writer::new(file, Header::now())?;
        Ok(Self { writer, images: HashMap::new(), callers: Callers::new() })
    }

    /// Begins an image. What a forked one has in `space` is inherited.
    pub fn start(
        &mut self,
        index: usize,
        time: u64,
        image: &Image,
        mut command: Vec<u8>,
        parent: Option<usize>,
        space: &Space,
    ) {
        let (mut blocks, mut inherited) = (Blocks::default(), BTreeMap::new());
        for mapping in if image.forked { space.mappings() } else { Vec::new() } {
            let amount = inherited.entry(resource(&mapping.label)).or_insert(Amount::ZERO);
            amount.count += 1;
            amount.bytes += length(&mapping.span);
            blocks.insert(mapping.span, resource(&mapping.label));
        }
        command.pop_if(|last| *last == 0);
        let start = Start {
            pid: image.pid,
            ppid: image.ppid,
            name: image.name.clone(),
            command,
            origin: if image.forked { Origin::Fork(parent.map(id)) } else { Origin::Exec },
            modules: Modules::default().with(Module::ShmPosix),
            inherited: inherited.into_iter().collect(),
            resources: None,
            is_attached: false,
        };
        let image = self.writer.start(time, start);
        for name in DECLARED {
            self.writer.note(image, time, &Note::Function(function(name), name.into()));
        }
        self.images.insert(index, blocks);
    }

    /// Writes the changes that `space` holds, or the failure of the call.
    pub fn changes(
        &mut self,
        index: usize,
        time: u64,
        thread: HostPid,
        cause: Cause,
        space: &Space,
    ) {
        let (name, stack) = match cause {
            Cause::Call(Call { request: Request::Mprotect { .. }, .. }, _) => return,
            Cause::Call(call, address) => (call.request.name(), self.stack(thread, address, space)),
            Cause::Exec => ("execve", StackId::NONE),
            Cause::Kernel => ("kernel", StackId::NONE),
        };
        let Some(blocks) = self.images.get_mut(&index) else { return };
        let function = function(name);
        let mut write = |resource, kind, start, size, args: &[Arg]| {
            let event = Event::new(id(index), resource, kind, start, size);
            self.writer.event(&Event {
                thread: thread.get(),
                time,
                function,
                stack,
                args,
                ..event
            });
        };
        if let Cause::Call(Call { result: Err(errno), label, length, .. }, _) = cause {
            let resource = label.as_ref().map_or(Resource::MAPPING_ANON, resource);
            write(resource, Kind::Fail { errno: *errno }, 0, *length, &[]);
        }
        for change in &space.changes {
            match change {
                Change::Mapped { span, requested, label } => {
                    let path = label.path.as_ref().map(|path| Arg::text("path", path));
                    let purpose = Arg::text("purpose", label.purpose.name().as_bytes());
                    let args: Vec<Arg> = path.into_iter().chain([purpose]).collect();
                    let kind = Kind::Acquire { requested: length(span).min(*requested) };
                    write(resource(label), kind, span.start, length(span), &args);
                    blocks.insert(span.clone(), resource(label));
                }
                Change::Unmapped(span) => {
                    for (whole, (_, resource)) in overlapping(&blocks.ranges, span) {
                        let part = clip(&whole, span);
                        let kind = match (whole.start < part.start, part.end < whole.end) {
                            (false, false) => Kind::Release,
                            (head, tail) => {
                                Kind::Trim { address: part.start, splits: head && tail }
                            }
                        };
                        write(resource, kind, whole.start, length(&part), &[]);
                        blocks.ranges.remove(part);
                    }
                }
            }
        }
    }

    pub fn end(&mut self, index: usize, time: u64, image: &Image, end: End) {
        if image.inspected {
            self.writer.note(id(index), time, &Note::Resident(image.total.resident));
        }
        self.writer.note(id(index), time, &Note::End(end));
        self.images.remove(&index);
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.callers.symbolize(&mut self.writer);
        self.writer.finish().map(drop)
    }

    /// The stack that has one frame, at `address`.
    fn stack(&mut self, thread: HostPid, address: u64, space: &Space) -> StackId {
        let frame = self.callers.frame(thread, address, space, &mut self.writer);
        let frame = self.writer.frame(frame);
        self.writer.stack(StackId::TRUNCATED, frame)
    }

    /// Whether [`Self::changes`] will read the maps of a thread that made a call at `address`.
    pub fn needs_maps(&self, request: Request, address: u64, space: &Space) -> bool {
        !matches!(request, Request::Mprotect { .. }) && !self.callers.knows(address, space)
    }
}
