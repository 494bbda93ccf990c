//! A process's descriptors and resident memory, as the kernel lists them.

use std::collections::BTreeMap;
use std::io::{self, Write};

use serde::Serialize;
use summary::json::{self, Head};
use summary::{Process, ProcessJson};
use text::{Align, Table, count, escape, size};

/// How many mappings text shows.
const SHOWN: usize = 15;

/// What the kernel knows of a process.
pub struct View<'a> {
    /// The process, which has no figures of its own.
    pub process: Process,
    /// How many descriptors it has of each kind.
    pub descriptors: &'a BTreeMap<&'a str, u64>,
    /// The resident bytes of the mappings of each name.
    pub resident: &'a [(Vec<u8>, u64)],
}

impl View<'_> {
    /// Writes a table of descriptors by kind, and one of the first mappings.
    pub fn write_text(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { process, descriptors, resident } = self;
        writeln!(out, "{}", process.title())?;
        let mut table = Table::new([("descriptors", Align::Right), ("kind", Align::Left)]);
        descriptors.iter().for_each(|(kind, open)| table.push([count(*open), (*kind).to_owned()]));
        writeln!(out)?;
        table.write(out, "  ")?;

        let mut table = Table::new([("resident", Align::Right), ("mapping", Align::Left)]);
        resident
            .iter()
            .take(SHOWN)
            .for_each(|(name, bytes)| table.push([size(*bytes), escape(name)]));
        if resident.len() > SHOWN {
            table.push([String::new(), format!("and {} more, in --json", resident.len() - SHOWN)]);
        }
        writeln!(out)?;
        table.write(out, "  ")
    }

    /// Writes the document, which is never complete.
    pub fn write_json(&self, out: &mut dyn Write) -> io::Result<()> {
        let Self { process, descriptors, resident } = self;
        let mapping =
            |(name, bytes): &(Vec<u8>, u64)| MappingJson { mapping: escape(name), bytes: *bytes };
        let document = Document {
            head: Head::new(false, [self.warning()]),
            processes: [process.to_json()],
            descriptors,
            resident: resident.iter().map(mapping).collect(),
        };
        json::write(out, &document)
    }

    pub fn warning(&self) -> NoAgent {
        NoAgent(self.process.pid)
    }
}

#[derive(Debug, thiserror::Error)]
#[error(
    "process {0} is not counted, so this is what /proc knows; counts and call sites \
     need `rtrace attach {0}`, or a restart under `rtrace run` (see `rtrace doctor {0}`)"
)]
pub struct NoAgent(u32);

#[derive(Serialize)]
struct Document<'a> {
    #[serde(flatten)]
    head: Head,
    processes: [ProcessJson; 1],
    descriptors: &'a BTreeMap<&'a str, u64>,
    resident: Vec<MappingJson>,
}

#[derive(Serialize)]
struct MappingJson {
    mapping: String,
    bytes: u64,
}
