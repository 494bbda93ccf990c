//! What happens to a process image, other than events.

use std::os::unix::process::ExitStatusExt;
use std::process::ExitStatus;

use std::ops::Range;

use resource::{Amount, Function, Gaps, MAX_CONTEXTS, Modules, Resource, Rule, Shape};

use crate::wire::{Cursor, Put, skip_record};
use crate::{Area, Damage, ImageId, LibraryId, Link, Moment, PageMap, Run, Scan, SiteTotals};

/// How an image came to be traced.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    /// It was traced from its `exec` on.
    #[default]
    Exec,
    /// It was forked: from this image, if that is in the trace.
    Fork(Option<ImageId>),
    /// It was running already.
    Attach,
}

/// What is known of an image when its tracing begins.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Start {
    /// Its process id.
    pub pid: u32,
    /// Its parent's process id.
    pub ppid: u32,
    /// The program's name.
    pub name: Vec<u8>,
    /// The command line, with a zero byte between words.
    pub command: Vec<u8>,
    /// How it began.
    pub origin: Origin,
    /// The modules that count in it.
    pub modules: Modules,
    /// What it held already.
    pub inherited: Vec<(Resource, Amount)>,
    /// How many rows of the resource table its agent knows. Without this, the original ones.
    pub resources: Option<usize>,
    /// Whether the agent came to a running process, so that `inherited` is an estimate. Needs `resources`.
    pub is_attached: bool,
}

/// A resource type that an image declared.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Custom {
    /// Its number in that image.
    pub resource: Resource,
    pub name: Vec<u8>,
    /// What it counts.
    pub description: Vec<u8>,
    /// Its rule, and whether it has a size.
    pub shape: Shape,
}

/// Where a library lies in an image.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Load {
    /// The file.
    pub library: LibraryId,
    /// Its first address.
    pub start: u64,
    /// The address after its last.
    pub end: u64,
    /// What was added to its link-time addresses.
    pub bias: u64,
}

/// How the tracing of an image ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    /// It is gone, and no more is known.
    Unknown,
    /// It exited with this status.
    Exit(u8),
    /// This signal killed it.
    Signal(u8),
    /// Another program took its place.
    Exec,
    /// It ran on, untraced.
    Detach,
}

impl From<ExitStatus> for End {
    fn from(status: ExitStatus) -> Self {
        match status.signal() {
            Some(signal) => Self::Signal(signal as u8),
            None => status.code().map_or(Self::Unknown, |code| Self::Exit(code as u8)),
        }
    }
}

/// Something that happens to an image. A declaration may follow the events that need it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Note {
    /// Its tracing begins. Only [`Writer::start`](crate::Writer::start) writes this.
    Start(Start),
    /// It declares a resource type.
    Resource(Custom),
    /// It names a function of its own.
    Function(Function, Vec<u8>),
    /// It names the context that has this bit number.
    Context(u8, Vec<u8>),
    /// It loads a library.
    Load(Load),
    /// It unloads the library that starts at this address.
    Unload(u64),
    /// It has these gaps, beside any noted before.
    Gaps(Gaps),
    /// This many more of its events are missing from the trace.
    Lost(u64),
    /// This many bytes of its memory are resident.
    Resident(u64),
    /// A mapping of its next page map, or more pages of one that has the same start.
    Area(Area),
    /// Some addresses of its next page map from which its allocator carves blocks.
    Heap(Range<u64>),
    /// Its areas since the last such note make a page map. See [`crate::Writer::page_map`].
    PageMap(PageMap),
    /// Verdicts on its heap blocks, which follow any that it has already.
    Verdicts(Vec<Run>),
    /// Pointers between its lost blocks, beside any noted before.
    Links(Vec<Link>),
    /// The text of the suppressions that its program carries.
    Suppressions(Vec<u8>),
    /// Its scan is over. See [`crate::Writer::scan`].
    Scan(Scan),
    /// It is in a snapshot, and has no events.
    Moment(Moment),
    /// One of its sites at that moment.
    Site(SiteTotals),
    /// Its tracing ends. No event follows.
    End(End),
}

const RULES: [Rule; 4] = [Rule::Plain, Rule::Counted, Rule::Range, Rule::Flow];

/// The key `end` of a process or thread in JSON, and `status` or `signal` where it has one.
#[derive(Clone, Copy, Debug, Default, serde::Serialize)]
pub struct EndJson {
    end: Option<&'static str>,
    #[serde(skip_serializing_if = "Option::is_none")]
    status: Option<u8>,
    #[serde(skip_serializing_if = "Option::is_none")]
    signal: Option<u8>,
}

impl From<Option<End>> for EndJson {
    fn from(end: Option<End>) -> Self {
        let named = |name| Self { end: Some(name), ..Self::default() };
        match end {
            None => Self::default(),
            Some(End::Unknown) => named("unknown"),
            Some(End::Exit(status)) => Self { status: Some(status), ..named("exit") },
            Some(End::Signal(signal)) => Self { signal: Some(signal), ..named("signal") },
            Some(End::Exec) => named("exec"),
            Some(End::Detach) => named("detach"),
        }
    }
}

impl Note {
    fn tag(&self) -> u64 {
        match self {
            Self::Start(_) => 1,
            Self::Resource(_) => 2,
            Self::Function(..) => 3,
            Self::Context(..) => 4,
            Self::Load(_) => 5,
            Self::Unload(_) => 6,
            Self::Gaps(_) => 7,
            Self::Lost(_) => 8,
            Self::End(_) => 9,
            Self::Resident(_) => 10,
            Self::Moment(_) => 11,
            Self::Site(_) => 12,
            Self::Area(_) => 64,
            Self::PageMap(_) => 65,
            Self::Verdicts(_) => 66,
            Self::Scan(_) => 67,
            Self::Heap(_) => 68,
            Self::Links(_) => 69,
            Self::Suppressions(_) => 70,
        }
    }

    pub(crate) fn encode(&self, image: ImageId, time: u64, out: &mut Vec<u8>) {
        out.record(self.tag(), |out| {
            out.number(image.0);
            out.number(time);
            match self {
                Self::Start(start) => start.encode(out),
                Self::Area(area) => area.encode(out),
                Self::PageMap(map) => map.encode(out),
                Self::Verdicts(runs) => Run::encode(runs, out),
                Self::Links(links) => Link::encode(links, out),
                Self::Suppressions(text) => out.text(text),
                Self::Scan(scan) => scan.encode(out),
                Self::Moment(moment) => moment.encode(out),
                Self::Site(site) => site.encode(out),
                Self::Heap(range) => {
                    [range.start, range.end].into_iter().for_each(|it| out.number(it))
                }
                Self::Resource(custom) => {
                    out.number(custom.resource.number());
                    out.text(&custom.name);
                    out.text(&custom.description);
                    out.number(
                        RULES.iter().take_while(|&&rule| rule != custom.shape.rule).count() as u64
                    );
                    out.number(custom.shape.sized);
                }
                Self::Function(Function(number), name) => {
                    out.number(*number);
                    out.text(name);
                }
                Self::Context(bit, name) => {
                    out.number(*bit);
                    out.text(name);
                }
                Self::Load(load) => {
                    for field in [load.library.0.into(), load.start, load.end, load.bias] {
                        out.number(field);
                    }
                }
                Self::Unload(number)
                | Self::Gaps(Gaps(number))
                | Self::Lost(number)
                | Self::Resident(number) => {
                    out.number(*number);
                }
                Self::End(end) => {
                    let (how, detail) = match *end {
                        End::Unknown => (0_u8, 0),
                        End::Exit(status) => (1, status),
                        End::Signal(signal) => (2, signal),
                        End::Exec => (3, 0),
                        End::Detach => (4, 0),
                    };
                    out.number(how);
                    out.number(detail);
                }
            }
        });
    }

    /// The next note with its image and time, unless it is of an optional type that is unknown.
    pub(crate) fn decode(notes: &mut Cursor) -> Result<Option<(ImageId, u64, Self)>, Damage> {
        let (tag, mut fields) = notes.record()?;
        let (image, time) = (ImageId(fields.small()?), fields.number()?);
        let note = match tag {
            1 => Self::Start(Start::decode(&mut fields)?),
            2 => Self::Resource(Custom {
                resource: resource(fields.number()?)?,
                name: fields.text()?.into(),
                description: fields.text()?.into(),
                shape: Shape {
                    rule: *RULES.get(fields.small::<usize>()?).ok_or(Damage::Value)?,
                    sized: fields.number()? != 0,
                },
            }),
            3 => Self::Function(Function(fields.small()?), fields.text()?.into()),
            4 => match fields.small()? {
                bit if usize::from(bit) < MAX_CONTEXTS => Self::Context(bit, fields.text()?.into()),
                _ => return Err(Damage::Value),
            },
            5 => Self::Load(Load {
                library: LibraryId(fields.small()?),
                start: fields.number()?,
                end: fields.number()?,
                bias: fields.number()?,
            }),
            6 => Self::Unload(fields.number()?),
            7 => Self::Gaps(Gaps(fields.number()?)),
            8 => Self::Lost(fields.number()?),
            10 => Self::Resident(fields.number()?),
            9 => Self::End(match (fields.number()?, fields.small()?) {
                (1, status) => End::Exit(status),
                (2, signal) => End::Signal(signal),
                (3, _) => End::Exec,
                (4, _) => End::Detach,
                _ => End::Unknown,
            }),
            11 => Self::Moment(Moment::decode(&mut fields)?),
            12 => Self::Site(SiteTotals::decode(&mut fields)?),
            64 => Self::Area(Area::decode(&mut fields)?),
            65 => Self::PageMap(PageMap::decode(&mut fields)?),
            66 => Self::Verdicts(Run::decode(&mut fields)?),
            67 => Self::Scan(Scan::decode(&mut fields)?),
            68 => Self::Heap(fields.number()?..fields.number()?),
            69 => Self::Links(Link::decode(&mut fields)?),
            70 => Self::Suppressions(fields.text()?.into()),
            _ => return skip_record(tag).map(|()| None),
        };
        Ok(Some((image, time, note)))
    }
}

impl Start {
    /// Whether the image counts a built-in resource. A module can gain one that older agents lack.
    pub fn counts(&self, resource: Resource) -> bool {
        resource.index() < self.resources.unwrap_or(Resource::ORIGINAL)
            && resource.info().is_some_and(|info| self.modules.contains(info.module))
    }

    fn encode(&self, out: &mut Vec<u8>) {
        out.number(self.pid);
        out.number(self.ppid);
        out.text(&self.name);
        out.text(&self.command);
        out.number(match self.origin {
            Origin::Exec => 0,
            Origin::Attach => 1,
            Origin::Fork(None) => 2,
            Origin::Fork(Some(parent)) => 3 + u64::from(parent.0),
        });
        out.number(self.modules.0);
        out.number(self.inherited.len() as u64);
        for (resource, amount) in &self.inherited {
            out.number(resource.number());
            out.number(amount.count);
            out.number(amount.bytes);
        }
        if let Some(resources) = self.resources {
            out.number(resources as u64);
            if self.is_attached {
                out.number(1_u8);
            }
        }
    }

    fn decode(fields: &mut Cursor) -> Result<Self, Damage> {
        Ok(Self {
            pid: fields.small()?,
            ppid: fields.small()?,
            name: fields.text()?.into(),
            command: fields.text()?.into(),
            origin: match fields.number()? {
                0 => Origin::Exec,
                1 => Origin::Attach,
                2 => Origin::Fork(None),
                code => {
                    Origin::Fork(Some(ImageId((code - 3).try_into().map_err(|_| Damage::Value)?)))
                }
            },
            modules: Modules(fields.number()?),
            inherited: fields.list(Resource::LIMIT, |item| {
                let resource = resource(item.number()?)?;
                Ok((resource, Amount { count: item.number()?, bytes: item.number()? }))
            })?,
            resources: (!fields.is_empty()).then(|| fields.small()).transpose()?,
            is_attached: !fields.is_empty() && fields.number()? != 0,
        })
    }
}

pub(crate) fn resource(number: u64) -> Result<Resource, Damage> {
    u8::try_from(number).ok().and_then(Resource::from_number).ok_or(Damage::Value)
}
