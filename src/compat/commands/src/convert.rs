//! How rtrace's own commands read and write the formats of sp-rtrace.

use std::path::Path;
use std::process::ExitCode;

use analysis::Filter;
use anyhow::Context;
use frontend::output::{Output, cannot_read, require};
use pipeline::Input;
use sprtrace::{Imported, Listing, Method, Postproc, Resolver, Selection, Source};
use trace::Foreign;

use crate::{open, report_notices};

/// Converts the file that was opened at `path`, and says what was wrong with it.
pub fn import(path: &Path, file: Foreign, filter: &Filter) -> anyhow::Result<(Input, Listing)> {
    let imported = Source::from_foreign(file)
        .and_then(|mut source| {
            sprtrace::import(&mut source, Some(&Resolver::default()), &|_, _| true)
        })
        .with_context(|| cannot_read(path))?;
    to_input(path, imported, filter)
}

/// Readies a converted trace for the analyses, and says what was wrong with it.
pub(crate) fn to_input(
    path: &Path,
    Imported { trace, listing }: Imported,
    filter: &Filter,
) -> anyhow::Result<(Input, Listing)> {
    let is_damaged = !report_notices(path, &listing, false);
    let mut input = Input::new(path, trace, filter)?;
    input.is_damaged |= is_damaged;
    Ok((input, listing))
}

/// Writes the events of one process of `trace` to `path`, as sp-rtrace's text.
pub fn export(trace: &Path, path: &Path, filter: &Filter) -> anyhow::Result<ExitCode> {
    let rest = Filter { pids: Vec::new(), resources: Vec::new(), ..filter.clone() };
    require(
        rest == Filter::default() && filter.pids.len() <= 1,
        "this format takes no filters but -r, and -p with one process; sp-rtrace-postproc has more",
    )?;
    let mut source = open(trace)?;
    filter.pids.iter().try_for_each(|&pid| source.choose_process(pid))?;
    let mut types = 0;
    let declared = if filter.resources.is_empty() { Vec::new() } else { source.listing()?.types };
    for name in &filter.resources {
        let bits = declared.iter().filter(|known| known.is_named(name)).map(|known| known.bit);
        types |= bits
            .reduce(|a, b| a | b)
            .with_context(|| format!("the trace has no resource '{name}'"))?;
    }
    let job = Postproc {
        selection: Selection { types, ..Selection::default() },
        resolver: Some(Resolver {
            method: Method::Inlined,
            keeps_resolved: true,
            ..Resolver::default()
        }),
        attachments: Some(path.parent().unwrap_or(Path::new("")).into()),
        ..Postproc::default()
    };
    let listing =
        Output::beside(trace, path)?.write(|out| Ok(job.run(&mut source, |_| Ok(out))))??;
    Ok(ExitCode::from(u8::from(!report_notices(trace, &listing, false))))
}
