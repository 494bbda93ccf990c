//! What can be told of a heap that no agent has watched.

use std::ops::Range;

use processes::{HostPid, Mapping};
use resource::Amount;

use crate::glibc;
use crate::pages::{Pages, is_anonymous};
use crate::tables::{Memory, word};

/// How much of glibc's heaps is walked, and how much of all memory is searched.
const MAX_WALKED_BYTES: u64 = 64 << 20;
const MAX_SEARCHED_BYTES: u64 = 1 << 30;
/// How much memory is looked at in one step, and at most in how many steps.
const STRIDE_BYTES: u64 = 1 << 20;
const MAX_STRIDES: usize = 1 << 16;
/// What a block is taken to be where none can be counted.
const USUAL_BLOCK_BYTES: u64 = 128;

/// Roughly what the live blocks are. glibc's chunks are counted, and beyond a limit the rest is taken to
/// be like them. For another allocator it is the anonymous memory that is resident.
pub fn estimate(pid: HostPid, is_glibc: bool) -> Amount {
    let resident = || {
        let bytes = pid.status().map_or(0, |status| status.resident_anon);
        Amount { count: bytes / USUAL_BLOCK_BYTES, bytes }
    };
    is_glibc.then(|| by_chunks(pid)).flatten().unwrap_or_else(resident)
}

fn by_chunks(pid: HostPid) -> Option<Amount> {
    let (maps, pages, memory) = (pid.maps().ok()?, Pages::of(pid)?, Memory(pid.memory().ok()?));
    // The kernel may show the first arena's heap in several parts.
    let parts = || maps.iter().filter(|it| it.name == b"[heap]").map(|it| &it.span);
    let first = parts().next().zip(parts().next_back()).map(|(first, last)| first.start..last.end);
    let others = glibc::heaps(&maps, &pages, Some(&memory)).into_iter().map(|heap| heap.range);
    let heaps: Vec<_> = first.into_iter().chain(others).collect();
    let share = MAX_WALKED_BYTES / heaps.len().max(1) as u64;
    let mapped = glibc::mapped_bytes(&maps, &memory, pages.size).unwrap_or(0);
    let mut sum = Amount { count: mapped.div_ceil(glibc::MAPPED_BLOCK_BYTES), bytes: mapped };
    for heap in heaps {
        let length = heap.end - heap.start;
        let start = present_bytes(&(heap.start..heap.start + length.min(share)), &pages, &memory)?;
        let (used, walked) = glibc::walk(&start, length);
        let scale =
            |part: u64| (u128::from(part) * u128::from(length) / u128::from(walked.max(1))) as u64;
        sum += match walked {
            0 => Amount { count: length / USUAL_BLOCK_BYTES, bytes: length },
            _ => Amount { count: scale(used.count), bytes: scale(used.bytes) },
        };
    }
    Some(sum)
}

/// The runs of a range's pages that are in memory. Reading any other would bring it in.
fn present_runs(range: &Range<u64>, pages: &Pages) -> Option<Vec<Range<u64>>> {
    let (present, mut start) = (pages.presence(range)?, range.start);
    let runs = present.chunk_by(|a, b| a == b).filter_map(|run| {
        let end = start + run.len() as u64 * pages.size;
        let whole = std::mem::replace(&mut start, end)..end;
        run[0].then_some(whole)
    });
    Some(runs.collect())
}

/// A copy of a range that begins with a page, with zeroes for what is not in memory.
fn present_bytes(range: &Range<u64>, pages: &Pages, memory: &Memory) -> Option<Vec<u8>> {
    let mut bytes = vec![0; (range.end - range.start).next_multiple_of(pages.size) as usize];
    for run in present_runs(range, pages)? {
        let copy = memory.read(run.start, (run.end - run.start) as usize).unwrap_or_default();
        bytes[(run.start - range.start) as usize..][..copy.len()].copy_from_slice(&copy);
    }
    Some(bytes)
}

/// The places of the words that have one of these values, in anonymous memory that is resident and
/// that `is_wanted`. The search ends after a gibibyte.
pub fn places_of(
    pid: HostPid,
    values: &[u64],
    is_wanted: impl Fn(u64) -> bool,
) -> Option<Vec<u64>> {
    let (maps, pages, memory) = (pid.maps().ok()?, Pages::of(pid)?, Memory(pid.memory().ok()?));
    let reach = *values.iter().min()?..=*values.iter().max()?;
    let strides = |&Mapping { span: Range { start, end }, .. }: &Mapping| {
        (start..end).step_by(STRIDE_BYTES as usize).map(move |at| at..end.min(at + STRIDE_BYTES))
    };
    let strides = maps.iter().filter(|it| is_anonymous(it)).flat_map(strides).take(MAX_STRIDES);
    let (mut places, mut searched) = (Vec::new(), 0);
    for run in strides.filter_map(|stride| present_runs(&stride, &pages)).flatten() {
        let bytes = memory.read(run.start, (run.end - run.start) as usize).unwrap_or_default();
        let is_value =
            |&at: &usize| reach.contains(&word(&bytes, at)) && values.contains(&word(&bytes, at));
        let found = (0..bytes.len()).step_by(size_of::<u64>()).filter(is_value);
        places.extend(found.map(|at| run.start + at as u64).filter(|&place| is_wanted(place)));
        searched += run.end - run.start;
        if searched >= MAX_SEARCHED_BYTES {
            break;
        }
    }
    Some(places)
}
