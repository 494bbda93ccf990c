//! The allocator's memory, split into what is live and what is retained.

use std::ops::Range;

use ledger::private::Allocator;
use ledgers::{HeapTables, Snapshot};
use processes::{HostPid, Mapping};
use resource::Resource;

use crate::glibc;
use crate::pages::{Pages, holds, is_anonymous};
use crate::tables::{Memory, Sample};

/// A heap of up to this size may have no sample by chance.
const UNSAMPLED_BYTES: u64 = 4 << 20;

/// What a process's allocator has in memory, beside the live blocks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Usage {
    pub allocator: Allocator,
    /// The resident bytes of the allocator's that hold no live block.
    pub retained: u64,
    /// The bytes of live blocks that are not resident: never touched, or in swap.
    pub absent: u64,
    /// How many arenas glibc has.
    pub arenas: u64,
    /// Whether there were no samples to be read. Every live block is then taken for resident,
    /// so more may be retained.
    pub is_lower_bound: bool,
}

/// One look at a process.
struct View {
    maps: Vec<Mapping>,
    pages: Pages,
    memory: Option<Memory>,
    /// In order of address.
    samples: Vec<Sample>,
    /// In order, and apart.
    ranges: Vec<Range<u64>>,
    arenas: u64,
}

/// Where the allocator carves blocks from. A block that glibc maps by itself is in none of these.
pub fn ranges(pid: HostPid, tables: HeapTables) -> Option<Vec<Range<u64>>> {
    View::of(pid, tables).map(|view| view.ranges)
}

impl View {
    fn of(pid: HostPid, tables: HeapTables) -> Option<Self> {
        // What musl maps passes no wrapper, and has no shape by which to know it.
        let pid = pid.live_thread().filter(|_| tables.allocator != Allocator::Musl)?;
        let (maps, pages, memory) =
            (pid.maps().ok()?, Pages::of(pid)?, pid.memory().ok().map(Memory));
        let mut samples = memory.as_ref().map_or_else(Vec::new, |it| it.samples(tables.samples));
        samples.sort_unstable_by_key(|sample| sample.block.start);
        let breaks = maps.iter().filter(|mapping| mapping.name == b"[heap]");
        let (mut ranges, mut arenas) = (Vec::from_iter(breaks.map(|it| it.span.clone())), 0);
        for own in memory.iter().flat_map(|it| it.breaks(tables.breaks)) {
            let beside =
                |it: &Range<u64>| [it.start..it.end.min(own.start), it.start.max(own.end)..it.end];
            ranges = ranges.iter().flat_map(beside).filter(|it| !it.is_empty()).collect();
        }
        if tables.allocator == Allocator::Glibc {
            let heaps = glibc::heaps(&maps, &pages, memory.as_ref());
            arenas = 1 + heaps.iter().filter(|heap| heap.begins_arena).count() as u64;
            ranges.extend(heaps.into_iter().map(|heap| heap.range));
        } else {
            // What an allocator maps in its constructor shows by the blocks in it.
            let has_block = |range: &Range<u64>| {
                let first = samples.partition_point(|sample| sample.block.start < range.start);
                samples.get(first).is_some_and(|sample| sample.block.start < range.end)
            };
            let mapped = memory.as_ref()?.mappings(tables.mappings).into_iter();
            ranges.extend(
                mapped.filter(|(range, is_own)| *is_own || has_block(range)).map(|it| it.0),
            );
        }
        let ranges = usable(ranges, &maps);
        Some(Self { maps, pages, memory, samples, ranges, arenas })
    }

    /// How many of `live` bytes, from which these samples were drawn, are not resident.
    fn absent<'a>(&self, samples: impl Iterator<Item = &'a Sample>, live: u64) -> Option<u64> {
        // For the blocks that were sampled by chance, and then those that were sure to be.
        let (mut weights, mut absent) = ([0.0; 2], [0.0; 2]);
        for sample in samples {
            let (kind, size) =
                (usize::from(sample.is_certain), sample.block.end - sample.block.start);
            let share = 1.0 - self.pages.resident(&sample.block)? as f64 / size as f64;
            weights[kind] += sample.weight as f64;
            absent[kind] += sample.weight as f64 * share;
        }
        // The total is exact, so the samples need only give the share.
        let by_chance = (live as f64 - weights[1]).max(0.0) * absent[0] / weights[0].max(1.0);
        Some(((absent[1] + by_chance) as u64).min(live))
    }
}

/// The parts of some ranges that lie in anonymous, writable mappings, in order and apart.
fn usable(mut ranges: Vec<Range<u64>>, maps: &[Mapping]) -> Vec<Range<u64>> {
    ranges.sort_unstable_by_key(|range| range.start);
    let (mut parts, mut done) = (Vec::new(), 0);
    for range in ranges {
        let start = range.start.max(done);
        let after = &maps[maps.partition_point(|mapping| mapping.span.end <= start)..];
        let within = after.iter().take_while(|mapping| mapping.span.start < range.end);
        let cut = within
            .filter(|it| is_anonymous(it))
            .map(|it| it.span.start.max(start)..it.span.end.min(range.end));
        parts.extend(cut.filter(|part| !part.is_empty()));
        done = done.max(range.end);
    }
    parts
}

impl Usage {
    /// `None` if the process is closed to this user or has gone. `snapshot` should be fresh.
    pub fn measure(pid: HostPid, tables: HeapTables, snapshot: &Snapshot) -> Option<Self> {
        let (live, view) = (snapshot.counts(Resource::MEMORY)?.live(), View::of(pid, tables)?);
        let resident =
            view.ranges.iter().map(|range| view.pages.resident(range)).sum::<Option<u64>>()?;
        let (inner, outer): (Vec<_>, Vec<_>) =
            view.samples.iter().partition(|sample| holds(&view.ranges, sample.block.start));
        let (headers, mapped) = match (tables.allocator, &view.memory) {
            (Allocator::Glibc, memory) => (
                live.count.saturating_mul(glibc::OVERHEAD),
                memory.as_ref().and_then(|it| glibc::mapped_bytes(&view.maps, it, view.pages.size)),
            ),
            _ => (0, None),
        };
        let sampled = || outer.iter().fold(0, |sum: u64, sample| sum.saturating_add(sample.weight));
        let outside = mapped.unwrap_or_else(sampled).min(live.bytes);
        let inside = (live.bytes - outside).saturating_add(headers);
        // Whatever the samples say, no more is live than is resident, and no more absent than is not.
        let size: u64 = view.ranges.iter().map(|range| range.end - range.start).sum();
        let absent_inside = view.absent(inner.into_iter(), inside)?.min(size - resident);
        let resident_inside = (inside - absent_inside).min(resident);
        let absent =
            (inside - resident_inside).saturating_add(view.absent(outer.into_iter(), outside)?);
        Some(Self {
            allocator: tables.allocator,
            retained: resident - resident_inside,
            absent: if view.memory.is_some() { absent.min(live.bytes) } else { 0 },
            arenas: view.arenas,
            is_lower_bound: view.samples.is_empty() && live.bytes > UNSAMPLED_BYTES
                || view.memory.is_none(),
        })
    }
}

/// The parts of `[heap]` that the program has taken for itself, with `sbrk` or `brk`.
pub fn taken_by_program(pid: HostPid, tables: HeapTables) -> Vec<Range<u64>> {
    pid.memory().map(|file| Memory(file).breaks(tables.breaks)).unwrap_or_default()
}
