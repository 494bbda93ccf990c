//! The stacks of a page, as one tree of calls.

use std::ptr;

use foldhash::HashMap;
use naming::Calls;
use symbols::SourceFrame;

use super::pooling::{Entry, Pooling};
use crate::flame::Flame;
use crate::{Interner, Site, SiteNames};

/// The most that the stacks take of a page, about, in bytes, and how many they are at most.
const MAX_BYTES: usize = 3_000_000;
const MAX_STACKS: usize = 40_000;
/// What the page takes for a node, and for a call or a stack beside its names.
const NODE_BYTES: usize = 9;
const ENTRY_BYTES: usize = 24;

/// One level of a stack.
#[derive(Clone, Copy, Debug)]
pub enum Call<'a> {
    /// With whether it [can be folded away](Calls::foldable).
    Frame(SourceFrame<'a>, bool),
    /// A wrapped function, a program, or a mark such as [`Stacks::OTHER`].
    Label(&'a [u8]),
}

#[derive(Clone, Copy, Debug)]
pub struct Stack {
    /// Its innermost node.
    pub node: u32,
    /// The call after which it is named.
    pub line: u32,
    /// Its place in [`Stacks::names`].
    pub name: u32,
    /// Whether it stands for stacks that were left out.
    pub is_pooled: bool,
}

/// Node 0 is the root, and every other comes after its caller.
#[derive(Default)]
pub struct Stacks<'a> {
    pub calls: Vec<Call<'a>>,
    /// The caller and the call of each node from 1 on.
    pub nodes: Interner<(u32, u32)>,
    pub names: Interner<String>,
    /// The most important first.
    pub stacks: Vec<Stack>,
    frames: HashMap<(FrameKey, bool), u32>,
    labels: HashMap<&'a [u8], u32>,
    functions: foldhash::HashSet<&'a [u8]>,
    has_programs: bool,
    bytes: usize,
}

/// A catalog has each frame's names once, so their address tells them apart.
type FrameKey = (usize, usize, u64);

fn key(call: SourceFrame) -> FrameKey {
    let library = call.library.map_or(0, |library| ptr::from_ref(library).addr());
    (ptr::from_ref(call.location).addr(), library, call.address)
}

/// A site, the names of its trace, and how much it matters: a share, or [`Pooling::REQUIRED`].
pub type Weighed<'a> = (&'a SiteNames<'a>, Site, f64);

impl<'a> Stacks<'a> {
    /// All that was left out, and the callers of a line that were.
    pub const OTHER: &'static [u8] = b"[other]";
    pub const OTHER_CALLERS: &'static [u8] = b"[other callers]";

    /// Takes as many stacks as fit. The pool of a stack is its line. Gives each site's number too.
    pub fn new(sites: &[Weighed<'a>]) -> (Self, Pooling, Vec<u32>) {
        let (mut keys, mut lines) = (Interner::default(), Interner::default());
        let (mut items, mut firsts, mut programs) = (Vec::new(), Vec::new(), Interner::default());
        let of_sites = sites.iter().map(|&(names, site, weight)| {
            let image = names.catalog.image(site.image);
            let function = image.function_name(site.function);
            let program = programs.insert_full(&image.start.name).0;
            let trace = ptr::from_ref(names).addr();
            let (item, is_new) = keys.insert_full((trace, site.stack, function, program));
            if is_new {
                let line = names.calls(site.stack).line().map(key);
                items.push((lines.insert_full((line, function, program)).0, 0.0));
                firsts.push((names, site));
            }
            items[item].1 += weight;
            item
        });
        let of_sites: Vec<_> = of_sites.collect();
        let (mut pooling, entries, numbers) = Pooling::new(&items);

        // Two builds may have two names, and their stacks must still meet.
        let is_one_trace = sites.windows(2).all(|pair| ptr::eq(pair[0].0, pair[1].0));
        let mut all = Self { has_programs: is_one_trace && programs.len() > 1, ..Self::default() };
        for entry in entries {
            let count = all.stacks.len();
            if count >= pooling.required && (all.bytes > MAX_BYTES || count >= MAX_STACKS) {
                break;
            }
            let stack = match entry {
                Entry::Other => all.other(),
                Entry::Pool(item) => all.stack(firsts[item], true),
                Entry::Item(item) => all.stack(firsts[item], false),
            };
            all.stacks.push(stack);
            all.bytes += ENTRY_BYTES;
        }
        pooling.limit(all.stacks.len());
        (all, pooling, of_sites.into_iter().map(|item| numbers[item]).collect())
    }

    /// Keeps the first `count` stacks.
    pub fn truncate(&mut self, count: usize) {
        self.stacks.truncate(count);
        self.nodes.truncate(self.stacks.iter().map(|it| it.node as usize).max().unwrap_or(0));
    }

    fn other(&mut self) -> Stack {
        let line = self.label(Self::OTHER);
        let name = self.name(text::escape(Self::OTHER));
        Stack { node: self.node(0, line), line, name, is_pooled: true }
    }

    fn stack(&mut self, (names, site): (&'a SiteNames<'a>, Site), is_pooled: bool) -> Stack {
        let (image, calls) = (names.catalog.image(site.image), names.calls(site.stack));
        let function = image.function_name(site.function);
        let mark = match is_pooled {
            true => Some(Self::OTHER_CALLERS),
            false => names.catalog.is_truncated(site.stack).then_some(Flame::TRUNCATED),
        };
        let roots = self.has_programs.then_some(&image.start.name[..]).into_iter().chain(mark);
        let mut path: Vec<_> = roots.map(|label| self.label(label)).collect();
        let frames = Self::frames_of(&calls, is_pooled).into_iter();
        path.extend(frames.map(|(call, is_foldable)| self.frame(call, is_foldable)));
        let wrapped = self.label(function);
        Stack {
            node: path.into_iter().chain([wrapped]).fold(0, |node, call| self.node(node, call)),
            line: calls.line().map_or(wrapped, |call| self.frame(call, false)),
            name: self.name(calls.name().unwrap_or_else(|| text::escape(function))),
            is_pooled,
        }
    }

    /// Outermost first.
    fn frames_of(calls: &Calls<'a>, only_line: bool) -> Vec<(SourceFrame<'a>, bool)> {
        match only_line {
            true => calls.line().map(|call| (call, false)).into_iter().collect(),
            false => calls.foldable().rev().collect(),
        }
    }

    fn node(&mut self, caller: u32, call: u32) -> u32 {
        let (index, is_new) = self.nodes.insert_full((caller, call));
        self.bytes += NODE_BYTES * usize::from(is_new);
        index as u32 + 1
    }

    fn name(&mut self, name: String) -> u32 {
        let length = name.len();
        let (index, is_new) = self.names.insert_full(name);
        self.bytes += length * usize::from(is_new);
        index as u32
    }

    fn label(&mut self, label: &'a [u8]) -> u32 {
        *self.labels.entry(label).or_insert_with(|| {
            self.calls.push(Call::Label(label));
            self.calls.len() as u32 - 1
        })
    }

    fn frame(&mut self, call: SourceFrame<'a>, is_foldable: bool) -> u32 {
        *self.frames.entry((key(call), is_foldable)).or_insert_with(|| {
            let function = &call.location.function;
            let is_new = self.functions.insert(function) || function.is_empty();
            self.bytes += ENTRY_BYTES + (2 * function.len() + ENTRY_BYTES) * usize::from(is_new);
            self.calls.push(Call::Frame(call, is_foldable));
            self.calls.len() as u32 - 1
        })
    }
}
