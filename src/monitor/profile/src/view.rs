//! A profile as a table and as JSON.

use std::io::{self, Write};

use crate::{Function, Kind, Module, Profile, Source};
use serde::Serialize;
use summary::json::{self, Address, Head};
use text::escape;

/// Writes a line for each function and then for each module: ticks, name, and ticks for each
/// byte of code. With `verbose` a function has its address, name, ticks and ticks for each byte,
/// and a module its path.
///
/// The columns are fixed, as readprofile's are, so that one long name widens one line only.
pub fn write_text(out: &mut dyn Write, profile: &Profile, verbose: bool) -> io::Result<()> {
    for module in &profile.modules {
        let prefix = match module.kind {
            Kind::Kernel => String::new(),
            _ => format!("[{}]", escape(module.name())),
        };
        for function in &module.functions {
            let name = format!("{prefix}{}", escape(&function.name));
            let Function { address, ticks, .. } = function;
            let start = if verbose {
                format!("{address:016x} {name:40} {ticks:6}")
            } else {
                format!("{ticks:6} {name:30}")
            };
            write_line(out, &start, function.density())?;
        }
    }
    writeln!(out, "total:")?;
    for module in &profile.modules {
        let name = if verbose { &module.path } else { module.name() };
        write_line(out, &format!("{:6} {:30}", module.ticks, escape(name)), module.density())?;
    }
    out.flush()
}

fn write_line(out: &mut dyn Write, start: &str, density: Option<f64>) -> io::Result<()> {
    match density {
        Some(density) => writeln!(out, "{start} {density:8.4}"),
        None => writeln!(out, "{}", start.trim_end()),
    }
}

/// Writes the bytes of code that one counter of /proc/profile stands for, as readprofile does.
pub fn write_step(out: &mut dyn Write, step: u32) -> io::Result<()> {
    writeln!(out, "Sampling_step: {step}")
}

#[derive(Serialize)]
struct Document {
    #[serde(flatten)]
    head: Head,
    #[serde(flatten)]
    source: Source,
    ticks: u64,
    lost: u64,
    modules: Vec<ModuleJson>,
}

#[derive(Serialize)]
struct ModuleJson {
    name: String,
    kind: &'static str,
    path: Option<String>,
    size: Option<u64>,
    ticks: u64,
    functions: Vec<FunctionJson>,
}

#[derive(Serialize)]
struct FunctionJson {
    name: String,
    address: Option<Address>,
    size: Option<u64>,
    ticks: u64,
}

pub fn write_json(out: &mut dyn Write, profile: &Profile) -> io::Result<()> {
    let document = Document {
        head: Head::new(profile.warnings.is_empty(), &profile.warnings),
        source: profile.source,
        ticks: profile.ticks(),
        lost: profile.lost,
        modules: profile.modules.iter().map(ModuleJson::new).collect(),
    };
    json::write(out, &document)
}

impl ModuleJson {
    fn new(module: &Module) -> Self {
        Self {
            name: escape(module.name()),
            kind: module.kind.name(),
            path: module.path.starts_with(b"/").then(|| escape(&module.path)),
            size: (module.size > 0).then_some(module.size),
            ticks: module.ticks,
            functions: module.functions.iter().map(FunctionJson::new).collect(),
        }
    }
}

impl FunctionJson {
    fn new(function: &Function) -> Self {
        let is_known = function.size > 0;
        Self {
            name: escape(&function.name),
            address: is_known.then_some(Address(function.address)),
            size: is_known.then_some(function.size),
            ticks: function.ticks,
        }
    }
}
