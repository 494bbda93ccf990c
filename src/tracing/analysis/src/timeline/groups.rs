//! Sorting blocks into the groups that a timeline stacks.

use foldhash::HashMap;
use naming::Naming;
use trace::Catalog;

use crate::Interner;
use crate::resource_type::ResourceTypes;
use crate::{Block, Change, Filter, Fold, SiteNames, Step, Weight};

/// How to split what is live into bands.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Split {
    /// By the call after which sites are named.
    Site,
    /// By the set of contexts.
    Context,
    /// By process.
    Process,
}

/// The fold that finds the groups with the highest peaks of their own, in a pass before [`Times`](super::Times).
pub struct Groups<'a> {
    catalog: &'a Catalog,
    site_names: SiteNames<'a>,
    split: Split,
    resource_types: ResourceTypes,
    pub(super) names: Interner<(usize, Vec<u8>)>,
    by_site: Vec<usize>,
    by_context: HashMap<(u32, u32), usize>,
    /// Each group's present and highest figure.
    pub(super) figures: Vec<(u64, u64)>,
}

impl<'a> Groups<'a> {
    /// A fold that has seen nothing.
    pub fn new(catalog: &'a Catalog, split: Split, naming: &'a Naming) -> Self {
        let (resource_types, (names, by_site, by_context, figures)) =
            (ResourceTypes::new(catalog), Default::default());
        let site_names = SiteNames::new(catalog, naming);
        Self { catalog, site_names, split, resource_types, names, by_site, by_context, figures }
    }

    #[inline(always)]
    pub(super) fn of(&mut self, step: &Step, block: &Block) -> usize {
        let known = match self.split {
            Split::Context => self.by_context.get(&(block.site.0, block.context)),
            _ => self.by_site.get(block.site.index()),
        };
        known.copied().unwrap_or_else(|| self.add(step, block))
    }

    /// A block that needs this is being acquired, so the event has its stack.
    #[cold]
    fn add(&mut self, step: &Step, block: &Block) -> usize {
        let (event, image) = (step.event, self.catalog.image(step.event.image));
        let name = match self.split {
            Split::Site => match self.site_names.calls(event.stack).line() {
                Some(call) if call.location.line > 0 => {
                    let (file, line) =
                        (text::base_name(&call.location.file), format!(":{}", call.location.line));
                    [&call.folded_function()[..], b" ", file, line.as_bytes()].concat()
                }
                Some(call) => call.folded_function(),
                None => image.function_name(event.function).into(),
            },
            Split::Context if block.context == 0 => Filter::NO_CONTEXT.into(),
            Split::Context => {
                let bits = (0..32).filter(|bit| block.context >> bit & 1 == 1);
                let name =
                    |bit: u8| image.contexts.get(&bit).cloned().unwrap_or(bit.to_string().into());
                bits.map(name).collect::<Vec<_>>().join(&b" + "[..])
            }
            Split::Process => {
                [&image.start.name, format!(" (pid {})", image.start.pid).as_bytes()].concat()
            }
        };
        let group = self
            .names
            .insert_full((self.resource_types.index(event.image, event.resource), name))
            .0;
        self.figures.resize(self.names.len(), (0, 0));
        match self.split {
            Split::Context => _ = self.by_context.insert((block.site.0, block.context), group),
            _ => self.by_site.push(group),
        }
        group
    }
}

/// The block that a step changes, and what it adds to its leading figure, modulo 2^64.
#[inline(always)]
pub(super) fn change<'a>(step: &Step<'a>) -> Option<(&'a Block, u64)> {
    let lead = |weight: Weight| weight.lead(step.shape);
    match step.change {
        Change::Acquired(block) => Some((block, lead(block.weight()))),
        Change::Released { block, .. } => Some((block, lead(block.weight()).wrapping_neg())),
        Change::Trimmed { block, gone, splits } => {
            Some((block, u64::from(splits && !step.shape.sized).wrapping_sub(lead(gone))))
        }
        Change::Older | Change::Nothing => None,
    }
}

impl Fold for Groups<'_> {
    #[inline(always)]
    fn step(&mut self, step: &Step) {
        if let Some((block, change)) = change(step) {
            let group = self.of(step, block);
            let (now, highest) = &mut self.figures[group];
            *now = now.wrapping_add(change);
            *highest = (*highest).max(*now);
        }
    }
}
