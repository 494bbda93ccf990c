//! Which parts of a list of frames the sites' stacks take.
//!
//! The list is made of blocks that each hold the deepest stack, and there is one for each site. So
//! however the stacks come and go, there is always room for the next. Each goes to the first place
//! where it fits, which keeps the part in use as short as the stacks allow.

use core::ops::Range;

use ledger::layout::{FRAMES, MAX_SITE_DEPTH};

/// How many frames a block has.
pub const BLOCK: usize = MAX_SITE_DEPTH;
const BLOCKS: usize = FRAMES / BLOCK;
const UNITS: usize = u16::BITS as usize;
/// A run is a multiple of this many frames.
const UNIT: usize = BLOCK / UNITS;

/// All zeroes is a list with no blocks. `taken` comes last, so a child with few blocks touches one page.
#[repr(C)]
pub struct Runs {
    blocks: u16,
    /// For each length in units less one, a block before which no run of that length is free.
    starts: [u16; UNITS],
    /// A bit for each unit that is in use.
    taken: [u16; BLOCKS],
}

fn mask(units: usize) -> u16 {
    ((1u32 << units.min(UNITS)) - 1) as u16
}

impl Runs {
    pub const fn new() -> Self {
        Self { blocks: 0, starts: [0; UNITS], taken: [0; BLOCKS] }
    }

    pub fn clear(&mut self) {
        (self.blocks, self.starts) = (0, [0; UNITS]);
    }

    /// How many frames the blocks have.
    pub fn length(&self) -> usize {
        usize::from(self.blocks) * BLOCK
    }

    /// Takes a run of `depth` frames. If the list must grow for that, `grow` is asked to give memory
    /// to the block that starts at a frame. Without it, the run is the longest that is free.
    pub fn take(&mut self, depth: usize, grow: impl FnOnce(usize) -> bool) -> Range<usize> {
        let (units, blocks) = (depth.min(BLOCK).div_ceil(UNIT), usize::from(self.blocks));
        let mut first = self.take_units(units);
        if first.is_none() && units > 0 && blocks < BLOCKS && grow(self.length()) {
            self.taken[blocks] = 0;
            self.blocks += 1;
            first = self.take_units(units);
        }
        let shorter = || (1..units).rev().find_map(|units| Some((self.take_units(units)?, units)));
        let (first, units) = first.map(|first| (first, units)).or_else(shorter).unwrap_or_default();
        first..first + depth.min(units * UNIT)
    }

    #[inline(never)]
    fn take_units(&mut self, units: usize) -> Option<usize> {
        let start = self.starts.get_mut(units.checked_sub(1)?)?;
        while *start < self.blocks {
            let taken = self.taken.get_mut(usize::from(*start))?;
            let free = (0..units).fold(!*taken, |free, unit| free & !*taken >> (unit % UNITS));
            if free != 0 {
                *taken |= mask(units) << free.trailing_zeros();
                return Some(usize::from(*start) * BLOCK + free.trailing_zeros() as usize * UNIT);
            }
            *start += 1;
        }
        None
    }

    pub fn give_back(&mut self, run: Range<usize>) {
        let block = run.start / BLOCK;
        if let Some(taken) = self.taken.get_mut(block).filter(|_| !run.is_empty()) {
            *taken &= !(mask(run.len().div_ceil(UNIT)) << (run.start % BLOCK / UNIT));
            let starts = self.starts.iter_mut().take(taken.count_zeros() as usize);
            starts.for_each(|start| *start = (*start).min(block as u16));
        }
    }
}

#[cfg(test)]
mod tests {
    use ledger::layout::SITES;

    use super::*;

    #[test]
    fn runs_never_overlap_or_run_out_and_the_list_stays_near_what_they_need() {
        let (mut runs, mut is_taken) = (Runs::new(), vec![false; FRAMES]);
        let (mut held, mut state) = (vec![0..0; SITES], 1_u64);
        let mut random = |limit: usize| {
            state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1);
            (state >> 33) as usize % limit
        };
        for (depths, most) in [(1..17, FRAMES / 8), (1..129, FRAMES * 2 / 3), (128..129, FRAMES)] {
            for _ in 0..50_000 {
                let (run, depth) = (&mut held[random(SITES)], depths.start + random(depths.len()));
                runs.give_back(run.clone());
                is_taken[run.clone()].fill(false);
                *run = runs.take(depth, |_| true);
                assert!(run.len() == depth && !is_taken[run.clone()].contains(&true));
                is_taken[run.clone()].fill(true);
            }
            assert!(runs.length() <= most, "{} of {most}", runs.length());
        }
    }

    #[test]
    fn a_list_that_cannot_grow_gives_the_longest_run_that_it_has() {
        let mut runs = Runs::new();
        assert_eq!((runs.take(20, |_| false), runs.take(0, |_| true)), (0..0, 0..0));
        assert_eq!((runs.take(100, |_| true), runs.take(100, |_| false)), (0..100, 104..128));
    }
}
