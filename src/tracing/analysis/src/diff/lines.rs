//! Telling that a line of one build is a line of the next, though an edit has moved it.
//!
//! A trace has no source. So the lines of each function are paired in their order, by what they call
//! and by the sizes that they acquire.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound::{Excluded, Unbounded};

use foldhash::HashMap;
use trace::{Catalog, FrameId, SourceFrame, StackId};

use crate::{Interner, Site};

/// The most pairs of one function's lines that are weighed. Beyond it only a plain shift is seen.
const MAX_PAIRS: usize = 1 << 20;

/// How many of a site's innermost frames are known by its size.
const SIZED_FRAMES: usize = 4;

/// The numbers of the functions that each line calls, and of the sizes that it acquires.
type Callees = BTreeMap<u32, BTreeSet<usize>>;
type Line<'a> = (&'a u32, &'a BTreeSet<usize>);

/// What traces show of one build of a function.
#[derive(Default)]
struct Body {
    build_ids: BTreeSet<Vec<u8>>,
    callees: Callees,
    numbers: HashMap<u32, usize>,
}

/// Numbers for lines that are the same in every trace.
#[derive(Default)]
pub struct Lines {
    names: Interner<Vec<u8>>,
    /// By name and file.
    functions: Interner<(usize, Vec<u8>)>,
    latest: HashMap<usize, Body>,
    count: usize,
}

impl Lines {
    /// Takes in the next trace, with the mean size of each site, and gives the numbers of each frame's calls,
    /// innermost first.
    pub fn number(
        &mut self,
        catalog: &Catalog,
        sites: impl Iterator<Item = (Site, u64)>,
    ) -> Vec<Vec<usize>> {
        let mut bodies = BTreeMap::<usize, Body>::new();
        let frames = (0..catalog.frame_count()).map(|frame| {
            let calls = catalog.calls(FrameId(frame as u32)).map(|call| {
                let (name, function) = self.function_of(&call);
                let body = bodies.entry(function).or_default();
                let build_id = call.library.map(|it| &it.build_id).filter(|it| !it.is_empty());
                body.build_ids.extend(build_id.cloned());
                body.callees.entry(call.location.line).or_default();
                (name, function, call.location.line)
            });
            calls.collect::<Vec<_>>()
        });
        let frames: Vec<_> = frames.collect();
        let innermost = |stack| catalog.node(stack).map(|(_, frame)| frames[frame.0 as usize][0]);
        let inlined = frames.iter().flat_map(|calls| calls.windows(2).map(|it| (it[1], it[0].0)));
        let called = (0..catalog.stack_count()).filter_map(|stack| {
            let (callers, frame) = catalog.node(StackId(stack as u32))?;
            Some((innermost(callers)?, frames[frame.0 as usize].last()?.0))
        });
        let wrapped = sites.flat_map(|(site, size)| {
            let name = catalog.image(site.image).function_name(site.function);
            let [name, size] =
                [name.into(), size.to_string().into()].map(|it| self.names.insert_full(it).0);
            let inner = catalog.frames(site.stack).take(SIZED_FRAMES);
            let inner = inner.flat_map(|frame| &frames[frame.0 as usize]).filter(|call| call.2 > 0);
            innermost(site.stack)
                .map(|call| (call, name))
                .into_iter()
                .chain(inner.map(move |&call| (call, size)))
        });
        for ((_, function, line), callee) in inlined.chain(called).chain(wrapped) {
            bodies.entry(function).or_default().callees.entry(line).or_default().insert(callee);
        }
        let edited = self.edited_files(&bodies);
        for (function, body) in bodies {
            self.follow(function, body, edited.contains(&self.functions[function].1));
        }
        let number = |&(_, function, line): &(_, usize, u32)| self.latest[&function].numbers[&line];
        frames.iter().map(|calls| calls.iter().map(number).collect()).collect()
    }

    /// The numbers of its name, and of that in its file.
    fn function_of(&mut self, call: &SourceFrame) -> (usize, usize) {
        let name = self.names.insert_full(call.folded_function()).0;
        (name, self.functions.insert_full((name, text::base_name(&call.location.file).into())).0)
    }

    /// A script has no build id. It has been edited if two of its lines have moved alike, or all have moved.
    fn edited_files(&self, bodies: &BTreeMap<usize, Body>) -> BTreeSet<Vec<u8>> {
        let mut shifts = BTreeMap::<_, Vec<_>>::new();
        for (function, new) in bodies.iter().filter(|it| it.1.build_ids.is_empty()) {
            let old = self.latest.get(function).map(|it| &it.callees);
            let Some(old) = old.filter(|old| is_in_step(old, &new.callees)) else { continue };
            let lines = old.keys().zip(new.callees.keys());
            let file = shifts.entry(&self.functions[*function].1).or_default();
            file.extend(lines.map(|(&old, &new)| i64::from(new) - i64::from(old)));
        }
        let edited = shifts.into_iter().filter_map(|(file, mut shifts)| {
            shifts.sort_unstable();
            let has_alike = shifts.windows(2).any(|it| it[0] == it[1] && it[0] != 0);
            (has_alike || !shifts.contains(&0)).then(|| file.clone())
        });
        edited.collect()
    }

    fn follow(&mut self, function: usize, new: Body, is_edited: bool) {
        let body = self.latest.entry(function).or_default();
        let are_known = !body.build_ids.is_empty() && !new.build_ids.is_empty();
        let is_rebuilt =
            if are_known { body.build_ids.is_disjoint(&new.build_ids) } else { is_edited };
        // Two runs of one build may well take different lines.
        if is_rebuilt {
            let moved = pair(&body.callees, &new.callees).into_iter();
            let numbers = moved.map(|(old, new)| (new, body.numbers[&old])).collect();
            *body = Body { numbers, ..Body::default() };
        }
        body.build_ids.extend(new.build_ids);
        for (line, callees) in new.callees {
            body.callees.entry(line).or_default().extend(callees);
            body.numbers.entry(line).or_insert_with(|| {
                self.count += 1;
                self.count
            });
        }
    }
}

fn is_alike(&(old, new): &(Line, Line)) -> bool {
    // Line 0 is code that has no line.
    (*old.0 == 0) == (*new.0 == 0) && (*old.0 == 0 || old.1 == new.1 || !old.1.is_disjoint(new.1))
}

/// Whether each line is like the other's in the same place of their order.
fn is_in_step(old: &Callees, new: &Callees) -> bool {
    old.len() == new.len() && old.iter().zip(new).all(|it| is_alike(&it))
}

/// Each old line with its new one. Lines move in blocks, so among equally like pairs the shift that
/// explains most comes first.
fn pair(old: &Callees, new: &Callees) -> BTreeMap<u32, u32> {
    let lines = |((&old, _), (&new, _)): ((&u32, _), (&u32, _))| (old, new);
    if is_in_step(old, new) || old.len() * new.len() > MAX_PAIRS {
        return old.iter().zip(new).filter(is_alike).map(lines).collect();
    }
    let all = old.iter().flat_map(|old| new.iter().map(move |new| (old, new)));
    let mut pairs: Vec<_> = all.filter(is_alike).map(lines).collect();
    let shift = |&(old, new): &(u32, u32)| i64::from(new) - i64::from(old);
    let mut votes = HashMap::<i64, usize>::default();
    let likeness = |it: &(u32, u32)| old[&it.0].intersection(&new[&it.1]).take(2).count();
    pairs.iter().for_each(|it| *votes.entry(shift(it)).or_default() += 1);
    pairs.sort_by_cached_key(|it| (Reverse((likeness(it), votes[&shift(it)])), shift(it).abs()));
    let mut moved = BTreeMap::<u32, u32>::new();
    for (old, new) in pairs {
        let before = moved.range(..old).next_back().is_none_or(|(_, &it)| it < new);
        let after = moved.range((Excluded(old), Unbounded)).next().is_none_or(|(_, &it)| it > new);
        if before && after {
            moved.entry(old).or_insert(new);
        }
    }
    moved
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn lines_are_paired_in_order_by_what_they_call() {
        type Calls<'a> = &'a [(u32, usize)];
        type Pairs<'a> = &'a [(u32, u32)];
        let callees = |calls: Calls| calls.iter().map(|&(line, it)| (line, [it].into())).collect();
        let cases: [(Calls, Calls, Pairs); 5] = [
            // Each now has the other's old number.
            (&[(10, 1), (11, 1)], &[(11, 1), (12, 1)], &[(10, 11), (11, 12)]),
            // A new call comes before three that have moved together.
            (
                &[(10, 1), (12, 1), (15, 2)],
                &[(10, 1), (17, 1), (19, 1), (22, 2)],
                &[(10, 17), (12, 19), (15, 22)],
            ),
            // The one in the middle has gone.
            (&[(10, 1), (11, 2), (12, 3)], &[(10, 1), (11, 3)], &[(10, 10), (12, 11)]),
            (&[(10, 1)], &[(10, 2)], &[]),
            (&[(0, 1), (5, 1)], &[(7, 1)], &[(5, 7)]),
        ];
        for (old, new, expected) in cases {
            assert_eq!(Vec::from_iter(pair(&callees(old), &callees(new))), expected, "{old:?}");
        }
    }
}
