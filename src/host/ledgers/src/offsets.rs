//! Where the parts of a ledger lie, in each layout that an agent may still be writing.
//!
//! Within the header and within each item of a list, layout 2 only adds fields to layout 1. So both
//! are read through the structs of [`ledger::layout`], and `qa/ledgers` pins each with a fixture.

use std::mem::offset_of;

use ledger::layout::{self, Example, Identity, LedgerMemory};
use resource::Resource;

use crate::Fault;
use crate::bytes::{Bytes, field};

/// No agent makes a larger file.
pub(crate) const MAX_FILE_BYTES: u64 = 1 << 30;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Offsets {
    pub version: u64,
    /// How many rows of the resource table the agent counts.
    pub resources: usize,
    pub far_totals: usize,
    pub customs: usize,
    pub contexts: usize,
    pub functions: usize,
    pub segments: usize,
    pub libraries: usize,
    pub sites: usize,
    pub examples: usize,
    pub example_size: usize,
    pub example_count: usize,
    pub frames: usize,
    pub frame_count: usize,
    pub pool: usize,
}

impl Offsets {
    const LAYOUT_1: Self = Self {
        version: 1,
        resources: 13,
        // It has none, since 13 resources fit in the header.
        far_totals: 0,
        customs: 264_832,
        contexts: 268_928,
        functions: 270_976,
        segments: 303_744,
        libraries: 372_736,
        sites: 634_880,
        frames: 897_024,
        frame_count: 98_304,
        examples: 1_683_456,
        example_size: 256,
        example_count: 1024,
        pool: 1_945_600,
    };

    /// Those of the ledger that begins with `identity`.
    pub fn of(identity: Bytes<'_>) -> Result<Self, Fault> {
        if version(identity)? == 1 {
            return Ok(Self::LAYOUT_1);
        }
        let length = field!(identity, Identity, length).word();
        if !(size_of::<LedgerMemory>() as u64..=MAX_FILE_BYTES).contains(&length) {
            return Err(Fault::Garbage);
        }
        let resources = field!(identity, Identity, resources).word();
        Ok(Self {
            version: layout::VERSION,
            // A later agent may count resources of which this reader knows nothing.
            resources: resources.min(Resource::BUILT_IN as u64) as usize,
            far_totals: offset_of!(LedgerMemory, far_totals),
            customs: offset_of!(LedgerMemory, customs),
            contexts: offset_of!(LedgerMemory, contexts),
            functions: offset_of!(LedgerMemory, functions),
            segments: offset_of!(LedgerMemory, segments),
            libraries: offset_of!(LedgerMemory, libraries),
            sites: offset_of!(LedgerMemory, sites),
            examples: offset_of!(LedgerMemory, examples),
            example_size: size_of::<Example>(),
            example_count: layout::EXAMPLES,
            frames: offset_of!(LedgerMemory, frames),
            frame_count: layout::FRAMES,
            pool: length as usize,
        })
    }
}

/// The layout of a file that begins with these two words, if it is one that can be read.
pub(crate) fn version(start: Bytes<'_>) -> Result<u64, Fault> {
    match (field!(start, Identity, magic).word(), field!(start, Identity, version).word()) {
        (layout::MAGIC, version @ 1..=layout::VERSION) => Ok(version),
        (layout::MAGIC, _) => Err(Fault::Version),
        _ => Err(Fault::Garbage),
    }
}
