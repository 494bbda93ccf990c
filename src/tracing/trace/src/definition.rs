//! Libraries, frames, stacks and names: what all the images of a trace share.

use symbols::{FrameKind, Library, Location};

use crate::wire::{Cursor, Put, skip_record};
use crate::{Damage, Missing};

/// The longest chain of inlined calls in a file.
const MAX_LOCATIONS: usize = 1024;

/// A library's number, from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct LibraryId(pub u32);

/// A frame's number, from 0.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct FrameId(pub u32);

/// A node in the tree of stacks: a frame, and the stack of its callers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct StackId(pub u32);

impl StackId {
    /// No frames: the stack of an event that has none, and the root of every whole stack.
    pub const NONE: Self = Self(0);
    /// The root of every stack whose outermost frames are missing.
    pub const TRUNCATED: Self = Self(1);
    /// The number of the first node that has a frame.
    pub(crate) const FIRST: u32 = 2;
}

/// The names of some frames of a library, each given with its address, from local files.
pub fn symbolize(
    library: &Library,
    frames: &[(FrameId, u64)],
    options: &symbols::Options,
) -> Result<Vec<(FrameId, Vec<Location>)>, symbols::Error> {
    let addresses: Vec<_> = frames.iter().map(|frame| frame.1).collect();
    let symbols = symbols::resolve(library.file(), &library.build_id, &addresses, options)?;
    Ok(frames.iter().zip(symbols).map(|(frame, symbol)| (frame.0, symbol.locations)).collect())
}

/// A place in the code.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Frame {
    pub kind: FrameKind,
    /// The library that holds it, if any does. For generated code, the perf map that has its name.
    pub library: Option<LibraryId>,
    /// An address inside the call instruction: a link-time address if the code is a library's. Where
    /// there is none, a number that tells the frame from others.
    pub address: u64,
}

impl Frame {
    pub const fn native(library: Option<LibraryId>, address: u64) -> Self {
        Self { kind: FrameKind::Native, library, address }
    }
}

/// A record of the definitions column.
pub(crate) enum Definition {
    Library(Library),
    Frame(Frame),
    Names(FrameId, Vec<Location>),
    Missing(Missing),
    /// The trace is whole.
    Finish,
}

impl Definition {
    pub fn encode(&self, out: &mut Vec<u8>) {
        match self {
            Self::Library(library) => out.record(1, |out| {
                out.text(&library.path);
                out.text(&library.build_id);
            }),
            Self::Frame(frame) => out.record(2, |out| {
                out.number(frame.library.map_or(0, |library| u64::from(library.0) + 1));
                out.number(frame.address);
                if frame.kind != FrameKind::Native {
                    out.number(frame.kind as u64);
                }
            }),
            Self::Names(frame, locations) => out.record(3, |out| {
                let kept = &locations[..locations.len().min(MAX_LOCATIONS)];
                out.number(frame.0);
                out.number(kept.len() as u64);
                for location in kept {
                    out.text(&location.function);
                    out.text(&location.file);
                    out.number(location.line);
                }
            }),
            Self::Missing(missing) => out.record(64, |out| missing.encode(out)),
            Self::Finish => out.record(4, |_| {}),
        }
    }

    /// The next definition, unless it is of an optional type that is unknown.
    pub fn decode(definitions: &mut Cursor) -> Result<Option<Self>, Damage> {
        let (tag, mut fields) = definitions.record()?;
        let location = |item: &mut Cursor| {
            Ok(Location {
                function: item.text()?.into(),
                file: item.text()?.into(),
                line: item.small()?,
            })
        };
        Ok(Some(match tag {
            1 => Self::Library(Library {
                path: fields.text()?.into(),
                build_id: fields.text()?.into(),
            }),
            2 => Self::Frame(Frame {
                library: fields.small::<u32>()?.checked_sub(1).map(LibraryId),
                address: fields.number()?,
                kind: match fields.is_empty() {
                    true => FrameKind::Native,
                    false => FrameKind::from_number(fields.number()?).unwrap_or_default(),
                },
            }),
            3 => Self::Names(FrameId(fields.small()?), fields.list(MAX_LOCATIONS, location)?),
            4 => Self::Finish,
            64 => Self::Missing(Missing::decode(&mut fields)?),
            _ => return skip_record(tag).map(|()| None),
        }))
    }
}
