//! What a trace of sp-rtrace holds, whichever format it is in.

use std::fmt::{self, Display};

use chrono::{DateTime, Local, NaiveDateTime};
use foldhash::HashMap;
use indexmap::IndexSet;

/// The name that this converter gives itself in headers.
pub(crate) const ORIGIN: &str = concat!("rtrace ", env!("CARGO_PKG_VERSION"));
/// Times wrap after this many milliseconds.
pub const DAY_MS: u64 = 86_400_000;
/// Each type has one bit of a mask.
pub(crate) const MAX_TYPES: usize = 64;
const MAX_NOTICES: usize = 20;
const MAX_COMMENTS: usize = 1 << 20;

/// Adds to a list that a file could otherwise make as long as it likes, or says that it is full.
macro_rules! add {
    ($list:expr, $item:expr, $max:literal $what:literal) => {
        if $list.len() < $max {
            $list.push($item);
            Ok(())
        } else {
            Err(concat!("there are more than ", $max, " ", $what))
        }
    };
}

/// The first line of the text format. What is absent is empty.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Header {
    pub arch: Vec<u8>,
    pub timestamp: Vec<u8>,
    pub process: Vec<u8>,
    pub pid: Option<u32>,
    pub has_only_leaks: bool,
    pub is_compressed: bool,
    pub is_resolved: bool,
    pub depth: Option<u32>,
    pub origin: Vec<u8>,
}

impl Header {
    pub(crate) fn set_start(&mut self, seconds_since_1970: i64) {
        let time = DateTime::from_timestamp(seconds_since_1970, 0).unwrap_or_default();
        self.timestamp =
            time.with_timezone(&Local).format("%Y.%-m.%-d %H:%M:%S").to_string().into();
    }

    /// In nanoseconds since 1970.
    pub(crate) fn start(&self) -> Option<u64> {
        let text = str::from_utf8(&self.timestamp).ok()?;
        let format = if text.find('.')? > 2 { "%Y.%m.%d %H:%M:%S" } else { "%d.%m.%Y %H:%M:%S" };
        let time = NaiveDateTime::parse_from_str(text, format).ok()?;
        time.and_local_timezone(Local).earliest()?.timestamp_nanos_opt()?.try_into().ok()
    }
}

/// A resource type.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Type {
    pub bit: u64,
    pub name: Vec<u8>,
    pub description: Vec<u8>,
    pub is_refcounted: bool,
}

impl Type {
    /// Whether a filter of rtrace would know it by this name.
    pub fn is_named(&self, name: &str) -> bool {
        let row = resource::Resource::built_in().find(|row| row.1.alias.as_bytes() == self.name);
        self.name == name.trim_start_matches("custom.").as_bytes()
            || row
                .is_some_and(|row| row.1.name == name || row.1.name.split('.').next() == Some(name))
    }
}

/// Where the code of a file lay.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mapping {
    pub path: Vec<u8>,
    pub start: u64,
    pub end: u64,
}

/// The state of the heap at the end of a binary trace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Heap {
    pub bottom: u64,
    pub top: u64,
    /// The fields of `mallinfo`, in order.
    pub figures: [u32; 10],
}

/// A return address, and what is said of it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Frame {
    pub address: u64,
    pub description: Vec<u8>,
}

/// The callers of a call.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Backtrace {
    /// The innermost first.
    pub frames: Vec<Frame>,
    /// How many mappings came before it.
    pub(crate) mappings: usize,
}

/// An allocation or a release.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Call {
    /// The position in the order of arrival, from 1.
    pub index: u64,
    /// In milliseconds, or 0. It goes on counting where the file's time wraps.
    pub time: u64,
    /// The resource's id.
    pub id: u64,
    /// The size of an allocation.
    pub size: u64,
    /// One bit for each context.
    pub context: u32,
    /// An index into [`Listing::functions`].
    pub function: u32,
    /// An index into [`Listing::backtraces`].
    pub backtrace: u32,
    /// An index into [`Listing::types`], or 0 if there are none.
    pub resource: u8,
    pub is_release: bool,
    /// Names and values.
    pub args: Vec<[Vec<u8>; 2]>,
}

impl Call {
    pub(crate) fn add_arg(&mut self, arg: [Vec<u8>; 2]) -> Result<(), &'static str> {
        add!(self.args, arg, 256 "arguments of one call")
    }
}

/// How bad a [`Notice`] is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Severity {
    /// No event is affected.
    Remark,
    /// The trace ends early.
    CutShort,
    /// Something could not be understood.
    Error,
}

/// A diagnostic from a reader, with the line or the offset.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Notice {
    pub severity: Severity,
    pub text: String,
}

impl Display for Notice {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.text)
    }
}

/// All of a trace but its calls.
#[derive(Clone, Debug, Default)]
pub struct Listing {
    pub header: Header,
    /// Names and paths.
    pub attachments: Vec<[Vec<u8>; 2]>,
    pub heap: Option<Heap>,
    /// The number, name and version of each module of a binary trace.
    pub modules: Vec<(u32, Vec<u8>, u32)>,
    /// Masks and names.
    pub contexts: Vec<(u32, Vec<u8>)>,
    pub types: Vec<Type>,
    pub mappings: Vec<Mapping>,
    /// Each lasting comment, after the index of the call before it.
    pub comments: Vec<(u64, Vec<u8>)>,
    pub functions: IndexSet<Vec<u8>, foldhash::fast::RandomState>,
    /// The first has no frames.
    pub backtraces: Vec<Backtrace>,
    pub notices: Vec<Notice>,
    /// The latest page map.
    pub(crate) pages: Option<(trace::PageMap, Vec<trace::Area>)>,
    lacks_comments: bool,
    /// Indexes into `backtraces`, keyed by the bytes that the file has for each.
    backtrace_numbers: HashMap<Vec<u8>, u32>,
}

impl Listing {
    pub(crate) fn new() -> Self {
        Self { backtraces: vec![Backtrace::default()], ..Self::default() }
    }

    pub fn frames(&self, call: &Call) -> &[Frame] {
        &self.backtraces[call.backtrace as usize].frames
    }

    /// Whether something in the file could not be understood.
    pub fn has_error(&self) -> bool {
        self.notices.iter().any(|notice| notice.severity == Severity::Error)
    }

    /// Whether a call is about a heap block.
    pub fn is_memory(&self, call: &Call) -> bool {
        self.types.get(usize::from(call.resource)).is_none_or(|known| known.name == b"memory")
    }

    /// The path of an attachment.
    pub fn attachment(&self, name: &str) -> Option<&[u8]> {
        self.attachments
            .iter()
            .rev()
            .find(|pair| pair[0] == name.as_bytes())
            .map(|pair| &pair[1][..])
    }

    /// The mapping that held an address: the latest of the first `before`, or else the next.
    pub(crate) fn mapping(&self, address: u64, before: usize) -> Option<usize> {
        let holds = |index: &usize| {
            (self.mappings[*index].start..self.mappings[*index].end).contains(&address)
        };
        (0..before).rev().chain(before..self.mappings.len()).find(holds)
    }

    #[cold]
    pub(crate) fn notice(&mut self, severity: Severity, text: impl Display) {
        let text = match self.notices.iter().filter(|notice| notice.severity == severity).count() {
            ..MAX_NOTICES => text.to_string(),
            MAX_NOTICES => "there is more of the kind, which is not shown".into(),
            _ => return,
        };
        self.notices.push(Notice { severity, text });
    }

    #[inline]
    pub(crate) fn function(&mut self, name: &[u8]) -> u32 {
        let known = self.functions.get_index_of(name);
        known.unwrap_or_else(|| self.functions.insert_full(name.into()).0) as u32
    }

    #[inline]
    pub(crate) fn known_backtrace(&self, key: &[u8]) -> Option<u32> {
        if key.is_empty() { Some(0) } else { self.backtrace_numbers.get(key).copied() }
    }

    #[inline]
    pub(crate) fn backtrace(&mut self, key: &[u8], frames: impl FnOnce() -> Vec<Frame>) -> u32 {
        self.known_backtrace(key).unwrap_or_else(|| {
            let number = self.backtraces.len() as u32;
            self.backtraces.push(Backtrace { frames: frames(), mappings: self.mappings.len() });
            self.backtrace_numbers.insert(key.into(), number);
            number
        })
    }

    pub(crate) fn add_mapping(&mut self, mapping: Mapping) -> Result<(), &'static str> {
        // The new mapping may put other code at known addresses, so known backtraces are forgotten.
        self.backtrace_numbers = HashMap::default();
        add!(self.mappings, mapping, 65536 "mappings")
    }

    pub(crate) fn add_context(&mut self, mask: u32, name: &[u8]) -> Result<(), &'static str> {
        if mask == 0 || self.contexts.iter().any(|known| known.0 == mask) {
            return Ok(());
        }
        add!(self.contexts, (mask, name.into()), 256 "contexts")
    }

    pub(crate) fn add_attachment(&mut self, new: [Vec<u8>; 2]) -> Result<(), &'static str> {
        add!(self.attachments, new, 65536 "attachments")
    }

    pub(crate) fn add_module(&mut self, new: (u32, Vec<u8>, u32)) -> Result<(), &'static str> {
        add!(self.modules, new, 65536 "modules")
    }

    pub(crate) fn add_comment(&mut self, after: u64, text: &[u8]) {
        if self.comments.len() < MAX_COMMENTS {
            self.comments.push((after, text.into()));
        } else if !std::mem::replace(&mut self.lacks_comments, true) {
            // So many lines of prose have used up `MAX_NOTICES`, and `notice` would drop this one.
            let text = format!("only the first {MAX_COMMENTS} comments are kept");
            self.notices.push(Notice { severity: Severity::Remark, text });
        }
    }

    pub(crate) fn type_named(&self, name: &[u8]) -> Option<u8> {
        self.types.iter().position(|known| known.name == name).map(|index| index as u8)
    }

    /// Gives the type's index, unless there are too many. A repeated declaration changes nothing.
    pub(crate) fn add_type(&mut self, new: Type) -> Option<u8> {
        self.type_named(&new.name).or_else(|| {
            (self.types.len() < MAX_TYPES).then(|| {
                self.types.push(new);
                self.types.len() as u8 - 1
            })
        })
    }
}

/// Undoes the daily wrap of times that come in their order of arrival.
#[derive(Default)]
pub(crate) struct Clock {
    latest: u64,
}

impl Clock {
    #[inline]
    pub fn unwrap(&mut self, time: u64) -> u64 {
        if time == 0 {
            return 0;
        }
        let behind = self.latest.saturating_sub(time);
        self.latest = time + behind.saturating_add(DAY_MS / 24) / DAY_MS * DAY_MS;
        self.latest
    }
}
