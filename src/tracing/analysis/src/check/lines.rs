//! The lines that leak, in the terms of a baseline.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use resource::Resource;
use suppressions::LEAK;
use suppressions::baseline::{Leak, field, source_field};
use symbols::{SourceFrame, fold, without_parameters};
use text::base_name;

use super::constructors;
use super::limit::Stage;
use super::suspects::Suspects;
use crate::{Site, SiteNames, Weight, source};

/// One line, in all the images in which it leaks.
#[derive(Clone, Debug)]
pub struct LeakingLine {
    /// It has no caller.
    pub(super) leak: Leak,
    /// A line of a suppression file that covers it, and all else that its function leaks.
    pub suppression: String,
    /// Whether its function hands the blocks out, so that each caller has a leak of its own.
    is_constructor: bool,
    /// By the name of the innermost caller that is no constructor.
    pub(super) callers: BTreeMap<String, Caller>,
}

#[derive(Clone, Debug, Default)]
pub struct Caller {
    pub sites: Vec<Site>,
    /// Whether it has more than blocks that are lost through others.
    pub is_cause: bool,
}

impl LeakingLine {
    /// The known leaks that would cover it, unless it only follows from another line.
    pub fn entries(&self) -> impl Iterator<Item = Leak> {
        let causes = self.callers.iter().filter(|(_, caller)| caller.is_cause).map(|it| it.0);
        let names: BTreeSet<_> =
            causes.map(|name| if self.is_constructor { name.as_str() } else { "" }).collect();
        names.into_iter().map(|name| Leak { caller: name.into(), ..self.leak.clone() })
    }

    pub(super) fn sites(&self) -> impl Iterator<Item = Site> {
        self.callers.values().flat_map(|caller| caller.sites.iter().copied())
    }

    /// `source` is the lines of its file.
    fn new(leak: Leak, site: Site, names: &SiteNames, source: &[String]) -> Self {
        let wrapped = || field(names.catalog.image(site.image).function_name(site.function));
        let callee = names
            .calls(site.stack)
            .callee()
            .map_or_else(wrapped, |it| field(it.short_function().as_bytes()));
        let rest = source.get((leak.line as usize).wrapping_sub(1)..).unwrap_or_default();
        Self {
            is_constructor: constructors::is_named_so(&leak.function)
                || constructors::returns_block(rest),
            leak: Leak {
                callee,
                source: rest.first().map(|it| source_field(it)).unwrap_or_default(),
                ..leak
            },
            suppression: suppression(names, site),
            callers: BTreeMap::new(),
        }
    }
}

/// Addresses, and the names of a compiler's copies of a function, change with each build.
fn lasting_name(call: SourceFrame) -> String {
    let name = field(&fold::fold(without_parameters(&call.location.function)));
    name.split_once('.')
        .filter(|_| !name.contains(':') && call.kind == symbols::FrameKind::Native)
        .map_or(&name[..], |it| it.0)
        .trim()
        .into()
}

/// The lines of what is left, in order of file and line.
pub fn leaking_lines(all: &[Suspects], names: &SiteNames) -> Vec<LeakingLine> {
    let (mut lines, mut sources) = (BTreeMap::new(), HashMap::new());
    for stage in [Stage::Lost, Stage::Live] {
        for figures in all.iter().flat_map(|suspects| suspects.at(stage)) {
            let (site, calls) = (figures.site, names.calls(figures.site.stack));
            let call = calls.line();
            let path = call.map_or(&[][..], |call| match (&call.location.file, call.library) {
                (file, Some(library)) if file.is_empty() => &library.path,
                (file, _) => file,
            });
            let leak = Leak {
                resource: field(&names.catalog.image(site.image).resource_name(site.resource)),
                file: field(base_name(path)),
                line: call.map_or(0, |call| call.location.line),
                function: call.map(lasting_name).unwrap_or_default(),
                ..Leak::default()
            };
            // Without lines, the calls of one function can be told apart only by their addresses.
            let address = call.filter(|_| leak.line == 0).map(|call| call.address);
            let (line, total) = lines.entry((leak.clone(), path, address)).or_insert_with(|| {
                let source = address
                    .is_none()
                    .then(|| &sources.entry(path).or_insert_with(|| source::read(path))[..]);
                (LeakingLine::new(leak, site, names, source.unwrap_or_default()), Weight::default())
            });
            let name =
                calls.callers().map(lasting_name).find(|name| !constructors::is_named_so(name));
            let caller = line.callers.entry(name.unwrap_or_default()).or_default();
            caller.is_cause |= stage == Stage::Live || !figures.scanned.is_consequence();
            caller.sites.push(site);
            *total += stage.of(&figures);
        }
    }
    let with_size = |(line, total): (LeakingLine, Weight)| LeakingLine {
        leak: Leak { size: total.requested / total.count.max(1), ..line.leak },
        ..line
    };
    lines.into_values().map(with_size).collect()
}

fn suppression(names: &SiteNames, site: Site) -> String {
    let (image, call) = (names.catalog.image(site.image), names.calls(site.stack).line());
    let pattern = match call.map(|call| (&call.location.function[..], call.library)) {
        Some(([], Some(library))) if !library.path.is_empty() => {
            let start = if library.path.contains(&b'/') { b"/" } else { b"^" };
            [start, base_name(&library.path), b"$"].concat()
        }
        None | Some(([], _)) => [b"^", image.function_name(site.function), b"$"].concat(),
        Some((name, _)) => [b"^", name, b"$"].concat(),
    };
    let kind = if site.resource == Resource::MEMORY {
        LEAK.into()
    } else {
        image.resource_name(site.resource)
    };
    // A suppression file cannot hold control characters or bad UTF-8, so match them by `*`.
    let is_odd = |letter: char| letter.is_control() || letter == char::REPLACEMENT_CHARACTER;
    format!("{}:{}", text::escape(&kind), String::from_utf8_lossy(&pattern).replace(is_odd, "*"))
}
