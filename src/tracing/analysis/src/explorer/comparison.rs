//! The figures of the page that compares traces.

use std::collections::BTreeMap;

use super::stacks::Stacks;
use crate::SiteNames;
use crate::diff::{Diff, Matched};

/// Stacks of one resource that are summed together.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Row<'a> {
    pub resource: &'a [u8],
    pub stack: u32,
    /// A number that their line has in every build, if it is known.
    pub line: Option<usize>,
    /// The last trace that has them.
    pub trace: usize,
}

/// The stacks of a [`Diff`], bounded however many they are.
pub struct Comparison<'a> {
    pub stacks: Stacks<'a>,
    /// The figure in each trace.
    pub rows: BTreeMap<Row<'a>, Vec<u64>>,
}

impl<'a> Comparison<'a> {
    /// `diff` must be by stack, and of traces with these names.
    pub fn new(diff: &'a Diff, names: &[&'a SiteNames<'a>]) -> Self {
        let figures = |matched: &'a Matched| {
            matched.series.figures.iter().map(move |&it| diff.by.figure(it, matched.series.sized))
        };
        // What changes most is kept first, then what is largest.
        let weight = |matched| {
            let (most, least) = (figures(matched).max(), figures(matched).min());
            let (most, least) = (most.unwrap_or(0) as f64, least.unwrap_or(0) as f64);
            100.0 * (most - least) + most
        };
        let mut totals = BTreeMap::<_, f64>::new();
        for matched in &diff.sites {
            *totals.entry(&matched.series.resource).or_default() += weight(matched);
        }
        let sites = diff.sites.iter().map(|matched| {
            let share = weight(matched) / totals[&matched.series.resource].max(1.0);
            (names[matched.trace], matched.site, share)
        });
        let (stacks, pooling, numbers) = Stacks::new(&sites.collect::<Vec<_>>());
        let mut rows = BTreeMap::new();
        for (matched, number) in diff.sites.iter().zip(numbers) {
            let stack = pooling.resolve(number);
            let line = matched.line.filter(|_| stack != super::Pooling::OTHER);
            let row = Row { resource: &matched.series.resource, stack, line, trace: matched.trace };
            let sums = rows.entry(row).or_insert_with(|| vec![0_u64; names.len()]);
            sums.iter_mut()
                .zip(figures(matched))
                .for_each(|(sum, it)| *sum = sum.saturating_add(it));
        }
        Self { stacks, rows }
    }
}
