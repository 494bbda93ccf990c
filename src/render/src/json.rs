//! What every JSON document shares.

use std::io::{self, Write};

pub use serde_json::{Map, Value};

/// A JSON object whose keys keep their order.
pub type Object = Map<String, Value>;

/// The keys that open a document: whether its figures are whole, and what to know if not.
pub fn document(complete: bool, warnings: &[String]) -> Object {
    Object::from_iter([("complete".into(), complete.into()), ("warnings".into(), warnings.into())])
}

/// Writes a document and a line end.
pub fn write(out: &mut dyn Write, document: &Object) -> io::Result<()> {
    serde_json::to_writer_pretty(&mut *out, document)?;
    writeln!(out)
}
