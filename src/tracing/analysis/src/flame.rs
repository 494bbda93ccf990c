//! The stacks of many sites merged into one tree, outermost call first.

use std::collections::BTreeSet;

use foldhash::HashMap;
use symbols::FrameKind;
use trace::{Catalog, FrameId, StackId};

use crate::sites::SiteFigures;
use crate::{Interner, SiteNames, Weight};

/// What gives a frame its width.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Measure {
    /// What was never released.
    Live,
    /// What was held at the peak of each image.
    Peak,
    /// All that was acquired.
    Allocated,
    /// The number of acquisitions.
    Count,
}

impl Measure {
    /// Every measure.
    pub const ALL: [Self; 4] = [Self::Live, Self::Peak, Self::Allocated, Self::Count];

    /// Its name in flags.
    pub fn name(self) -> &'static str {
        ["live", "peak", "allocated", "count"][self as usize]
    }

    pub fn weight(self, site: &SiteFigures) -> Weight {
        [site.live, site.peak, site.alloc, site.alloc][self as usize]
    }

    /// Whether its figures are requested bytes, and not counts, for a resource that is `sized` or not.
    pub fn is_in_bytes(self, sized: bool) -> bool {
        sized && self != Self::Count
    }

    /// The part of a weight that it shows.
    pub fn figure(self, weight: Weight, sized: bool) -> u64 {
        if self.is_in_bytes(sized) { weight.requested } else { weight.count }
    }

    /// A site's figure.
    pub fn of(self, site: &SiteFigures, sized: bool) -> u64 {
        self.figure(self.weight(site), sized)
    }
}

/// A function under one chain of callers.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Frame {
    /// Its place in [`Flame::names`].
    pub name: usize,
    /// How many callers it has.
    pub depth: usize,
    /// The sum of all that lies to its left.
    pub start: u64,
    /// Its figure, with all that it calls.
    pub total: u64,
}

/// A flame graph. A wrapped function such as `malloc` ends each stack.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Flame {
    /// What it shows.
    pub measure: Measure,
    /// Whether its figures are bytes, not counts.
    pub in_bytes: bool,
    /// Whether they are of one moment, and whether they come from samples.
    pub is_snapshot: bool,
    pub is_estimate: bool,
    /// The sum of all the sites.
    pub total: u64,
    /// The frames whose figure is above zero. Each is followed by its callees, in order of name.
    pub frames: Vec<Frame>,
    /// The names of the functions.
    pub names: Vec<Vec<u8>>,
}

impl Flame {
    /// The outermost frame of every stack whose real ones are missing.
    pub const TRUNCATED: &[u8] = b"[truncated]";

    /// Merges `sites`. If they are from several programs, each program is an outermost frame.
    /// If any has no size, all are counted.
    pub fn new(names: &SiteNames, sites: &[&SiteFigures], measure: Measure) -> Self {
        let catalog = names.catalog;
        let image = |site: &SiteFigures| catalog.image(site.site.image);
        let sized = sites.iter().all(|figures| image(figures).shape(figures.site.resource).sized);
        let programs: BTreeSet<_> =
            sites.iter().map(|figures| &image(figures).start.name).collect();
        let mut tree = Tree {
            catalog,
            nodes: vec![Node::default()],
            names: Interner::default(),
            callees: HashMap::default(),
            stacks: HashMap::default(),
            frames: HashMap::default(),
        };
        let has_python = (0..catalog.frame_count())
            .any(|frame| catalog.frame(FrameId(frame as u32)).kind == FrameKind::Python);
        for site in sites.iter().filter(|site| measure.of(site, sized) > 0) {
            let program = (programs.len() > 1).then(|| &image(site).start.name);
            let root = program.map_or(0, |name| tree.named(0, name));
            let is_python = |frame| catalog.frame(frame).kind == FrameKind::Python;
            let caller = match has_python && catalog.frames(site.site.stack).any(is_python) {
                true => tree.python_stack(root, site.site.stack, names),
                false => tree.stack(root, site.site.stack),
            };
            let leaf = tree.named(caller, image(site).function_name(site.site.function));
            tree.nodes[leaf].add(measure.of(site, sized));
        }
        let (total, frames) = tree.lay_out();
        let in_bytes = measure.is_in_bytes(sized);
        let is_estimate = sites.iter().any(|figures| figures.site.is_estimated(catalog));
        let (is_snapshot, names) = (catalog.is_snapshot(), tree.names.into_iter().collect());
        Self { measure, in_bytes, is_snapshot, is_estimate, total, frames, names }
    }

    /// Drops frames below `share` of the whole, and then the narrowest until at most `limit` remain.
    /// Their figures stay in their callers'.
    pub fn prune(&mut self, share: f64, limit: usize) {
        self.frames.retain(|frame| frame.total as f64 >= share * self.total as f64);
        if self.frames.len() > limit {
            // Among equals the deepest go, so that no frame loses its caller.
            let rank = |frame: &Frame| (std::cmp::Reverse(frame.total), frame.depth, frame.start);
            let mut ranks: Vec<_> = self.frames.iter().map(rank).collect();
            let first_dropped = *ranks.select_nth_unstable(limit).1;
            self.frames.retain(|frame| rank(frame) < first_dropped);
        }
    }

    /// Gives `take` each distinct stack, outermost name first, with the figure that ends there.
    pub fn each_stack<E>(
        &self,
        mut take: impl FnMut(&[&[u8]], u64) -> Result<(), E>,
    ) -> Result<(), E> {
        let mut own: Vec<_> = self.frames.iter().map(|frame| frame.total).collect();
        let mut callers: Vec<usize> = Vec::new();
        for (at, frame) in self.frames.iter().enumerate() {
            callers.truncate(frame.depth);
            if let Some(&caller) = callers.last() {
                own[caller] = own[caller].saturating_sub(frame.total);
            }
            callers.push(at);
        }
        let mut stack = Vec::new();
        for (frame, own) in self.frames.iter().zip(own) {
            stack.truncate(frame.depth);
            stack.push(&self.names[frame.name][..]);
            if own > 0 {
                take(&stack, own)?;
            }
        }
        Ok(())
    }
}

#[derive(Clone, Copy, Default)]
struct Node {
    caller: usize,
    name: usize,
    total: u64,
}

impl Node {
    fn add(&mut self, figure: u64) {
        self.total = self.total.saturating_add(figure);
    }
}

/// Node 0 is the root, and every other comes after its caller.
struct Tree<'a> {
    catalog: &'a Catalog,
    nodes: Vec<Node>,
    names: Interner<Vec<u8>>,
    /// By caller and name.
    callees: HashMap<(usize, usize), usize>,
    /// The innermost node of each stack, by the node under which it hangs.
    stacks: HashMap<(usize, StackId), usize>,
    /// The names of each frame's calls, innermost first.
    frames: HashMap<FrameId, Vec<usize>>,
}

impl Tree<'_> {
    fn callee(&mut self, caller: usize, name: usize) -> usize {
        *self.callees.entry((caller, name)).or_insert_with(|| {
            self.nodes.push(Node { caller, name, total: 0 });
            self.nodes.len() - 1
        })
    }

    fn named(&mut self, caller: usize, name: &[u8]) -> usize {
        let name = self.names.insert_full(name.into()).0;
        self.callee(caller, name)
    }

    /// Which of its frames are shown depends on the whole stack.
    fn python_stack(&mut self, root: usize, stack: StackId, names: &SiteNames) -> usize {
        let root = if self.catalog.is_truncated(stack) {
            self.named(root, Flame::TRUNCATED)
        } else {
            root
        };
        names
            .calls(stack)
            .shown()
            .all()
            .rfold(root, |caller, call| self.named(caller, &call.function()))
    }

    fn stack(&mut self, root: usize, mut stack: StackId) -> usize {
        let mut new = Vec::new();
        let mut node = loop {
            match (self.stacks.get(&(root, stack)), self.catalog.node(stack)) {
                (Some(&known), _) => break known,
                (None, Some((callers, frame))) => {
                    new.push((stack, frame));
                    stack = callers;
                }
                (None, None) if stack == StackId::NONE => break root,
                (None, None) => break self.named(root, Flame::TRUNCATED),
            }
        };
        for (stack, frame) in new.into_iter().rev() {
            let calls = self.frames.remove(&frame).unwrap_or_else(|| {
                let calls = self.catalog.calls(frame);
                calls.map(|call| self.names.insert_full(call.function()).0).collect()
            });
            node = calls.iter().rev().fold(node, |caller, &name| self.callee(caller, name));
            self.frames.insert(frame, calls);
            self.stacks.insert((root, stack), node);
        }
        node
    }

    fn lay_out(&mut self) -> (u64, Vec<Frame>) {
        for at in (1..self.nodes.len()).rev() {
            let Node { caller, total, .. } = self.nodes[at];
            self.nodes[caller].add(total);
        }
        let nodes = &self.nodes;
        let mut order: Vec<_> = (1..nodes.len()).collect();
        order.sort_unstable_by_key(|&index| (nodes[index].caller, &self.names[nodes[index].name]));
        let mut frames = Vec::with_capacity(order.len());
        let mut pending = vec![(0, 0_usize, 0_u64)];
        while let Some((at, depth, mut start)) = pending.pop() {
            let Node { name, total, .. } = nodes[at];
            frames.extend(depth.checked_sub(1).map(|depth| Frame { name, depth, start, total }));
            let callees = &order[order.partition_point(|&other| nodes[other].caller < at)..];
            let before = pending.len();
            for &callee in callees.iter().take_while(|&&other| nodes[other].caller == at) {
                pending.push((callee, depth + 1, start));
                start = start.saturating_add(nodes[callee].total);
            }
            pending[before..].reverse();
        }
        (nodes[0].total, frames)
    }
}
