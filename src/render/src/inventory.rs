//! A process's descriptors and resident memory, as the kernel lists them.

use std::collections::BTreeMap;
use std::io::{self, Write};

use crate::json::{Object, Value};
use crate::table::{Align, Table};
use crate::text::{count, escape, size};

/// How many mappings text shows.
const SHOWN: usize = 15;

/// Writes a table of descriptors by kind, and one of the first mappings.
pub fn write_text(
    out: &mut dyn Write,
    descriptors: &BTreeMap<&str, u64>,
    resident: &[(Vec<u8>, u64)],
) -> io::Result<()> {
    let mut table = Table::new([("descriptors", Align::Right), ("kind", Align::Left)]);
    descriptors.iter().for_each(|(kind, open)| table.push([count(*open), (*kind).to_owned()]));
    writeln!(out)?;
    table.write(out, "  ")?;

    let mut table = Table::new([("resident", Align::Right), ("mapping", Align::Left)]);
    resident.iter().take(SHOWN).for_each(|(name, bytes)| table.push([size(*bytes), escape(name)]));
    if resident.len() > SHOWN {
        table.push([String::new(), format!("and {} more, in --json", resident.len() - SHOWN)]);
    }
    writeln!(out)?;
    table.write(out, "  ")
}

/// The members `descriptors` and `resident` of a document.
pub fn to_json(descriptors: &BTreeMap<&str, u64>, resident: &[(Vec<u8>, u64)]) -> Object {
    let kinds = descriptors.iter().map(|(kind, open)| ((*kind).to_owned(), Value::from(*open)));
    let mappings = resident.iter().map(|(name, bytes)| {
        Object::from_iter([
            ("mapping".into(), escape(name).into()),
            ("bytes".into(), (*bytes).into()),
        ])
    });
    Object::from_iter([
        ("descriptors".into(), Object::from_iter(kinds).into()),
        ("resident".into(), mappings.collect()),
    ])
}
