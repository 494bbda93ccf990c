//! The event stream and its file format, which `docs/internals/trace-format.md` specifies.
//!
//! A [`Writer`] takes [`Event`]s, and [`Note`]s for all else that happens to a process image.
//! A [`Trace`] is read in two passes. Opening it gathers the [`Catalog`]: every image, stack and
//! name, wherever in the file it stands. Then [`Trace::read`] streams the events, as often as wanted.
//!
//! A snapshot is a file of the same format whose images have a [`Moment`], and no events.
//!
//! [`Opened`] decompresses a file and tells a trace from a [`Foreign`] file, which is left to an importer.

#![forbid(unsafe_code)]

mod catalog;
mod chunk;
mod definition;
mod error;
mod event;
mod event_codec;
mod event_decoder;
mod heap_codec;
mod id_codec;
mod limits;
mod live;
mod missing;
mod note;
mod open;
mod pages;
mod reader;
mod relay;
mod scan;
mod series;
mod snapshot;
mod stored;
mod wire;
mod writer;

pub use catalog::{Catalog, Image};
pub use chunk::{Header, VERSION};
pub use definition::{Frame, FrameId, LibraryId, StackId, symbolize};
pub use error::{Damage, Error};
pub use event::{Event, ImageId, Kind};
pub use heap_codec::{HeapEvent, HeapFormat, Lane};
pub use limits::MAX_FRAMES;
pub use live::{LiveTable, WARMED_IDS};
pub use missing::{Absence, Missing};
pub use note::{Custom, End, EndJson, Load, Note, Origin, Start};
pub use open::{Foreign, Opened};
pub use pages::{Area, Page, PageMap};
pub use reader::{Ending, Sink, Trace};
pub use scan::{Link, Obstacle, Run, Scan, Verdict};
pub use series::{Head, Member, Series};
pub use snapshot::{Moment, SiteTotals};
pub use stored::Stored;
pub use symbols::{Library, Location, SourceFrame};
pub use writer::Writer;

/// The argument of a thread's acquisition that has the [`FrameId`] of its start function.
pub const START_FRAME: &str = "start_frame";
