//! The figures that the page's script reads.

use analysis::overview::{Overview, SiteRow};
use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use text::{escape, shorten};

use crate::report::View;

/// The page shows this many calls of a stack.
const MAX_CALLS: usize = 100;

#[derive(Serialize)]
pub struct Data {
    snapshot: bool,
    resources: Vec<ResourceData>,
    texts: Texts,
}

/// Texts that many frames or stacks share. The page holds each once, and refers to its index.
#[derive(Default, Serialize)]
struct Texts(IndexSet<String>);

impl Texts {
    fn number(&mut self, text: String) -> usize {
        self.0.insert_full(shorten(text, 300)).0
    }
}

#[derive(Serialize)]
struct ResourceData {
    name: String,
    sized: bool,
    estimated: bool,
    /// By the name of the measure.
    flames: IndexMap<&'static str, FlameData>,
    sites: Vec<SiteData>,
    more: usize,
}

#[derive(Serialize)]
struct FlameData {
    bytes: bool,
    total: u64,
    /// The name, depth, start and total of each.
    frames: Vec<(usize, usize, u64, u64)>,
}

#[derive(Serialize)]
struct SiteData {
    name: usize,
    stack: Vec<usize>,
    figures: [u64; 6],
}

impl Data {
    pub fn new(view: &View, overview: &Overview) -> Self {
        let mut texts = Texts::default();
        let mut resources = Vec::new();
        for part in &overview.parts {
            let mut flames = IndexMap::new();
            for flame in &part.flames {
                let frames = flame.frames.iter().map(|frame| {
                    let name = texts.number(escape(&flame.names[frame.name]));
                    (name, frame.depth, frame.start, frame.total)
                });
                let data = FlameData {
                    bytes: flame.in_bytes,
                    total: flame.total,
                    frames: frames.collect(),
                };
                flames.insert(flame.measure.name(), data);
            }
            resources.push(ResourceData {
                name: escape(&part.resource_type.name),
                sized: part.resource_type.shape.sized,
                estimated: part.flames.iter().any(|flame| flame.is_estimate),
                flames,
                sites: part.sites.iter().map(|row| site(view, row, &mut texts)).collect(),
                more: part.more_sites,
            });
        }
        Self { snapshot: view.catalog.is_snapshot(), resources, texts }
    }
}

fn site(view: &View, row: &SiteRow, texts: &mut Texts) -> SiteData {
    let (catalog, figures) = (view.catalog, &view.report.sites[row.0]);
    let (site, image) = (figures.site, catalog.image(figures.site.image));
    let function = escape(image.function_name(site.function));
    let calls = view.names.calls(site.stack).shown();
    let (name, excerpt) = (calls.name(), calls.excerpt(MAX_CALLS));
    let mut lines = vec![format!("{function} in {}", image.title())];
    lines.extend(crate::scan::describe(&figures.scanned));
    let mark = if figures.scanned.lost.count > 0 { " (lost)" } else { "" };
    lines.extend((excerpt.shown.start > 0).then(|| "...".into()));
    lines.extend(calls.get(excerpt.shown).map(|call| call.describe()));
    lines.extend((excerpt.outer > 0 || catalog.is_truncated(site.stack)).then(|| "...".into()));
    let (live, peak, alloc) = (figures.live, figures.peak, figures.alloc);
    SiteData {
        name: texts.number(name.unwrap_or(function) + mark),
        stack: lines.into_iter().map(|line| texts.number(line)).collect(),
        figures: [
            live.requested,
            live.count,
            peak.requested,
            alloc.requested,
            alloc.count,
            figures.temporary,
        ],
    }
}
