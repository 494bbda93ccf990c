//! Choosing which blocks to sample, and what each then stands for.
//!
//! Sample points lie at random along the stream of acquired bytes, a mean distance apart, so a
//! block of `size` holds one with probability `1 - exp(-size / mean)`. Weighted by the inverse
//! of that, samples give unbiased estimates for every size. The arithmetic is in integers,
//! because the floating-point flags and traps are the program's.
//!
//! The mean may change at any time. A sample is weighted by the mean that its point was drawn with.

use core::cell::Cell;

use ledger::layout::{COUNT_SCALE, Word};
use resource::{Amount, Resource};

const ONE: u64 = 1 << 32;
const LN_2: u64 = 2_977_044_472;

/// Where the next sample point lies in one stream of acquired bytes.
pub struct Countdown<'a> {
    /// How far the stream has come.
    pub position: u64,
    /// The position that a block must pass to be sampled.
    pub due: &'a Word,
    /// The mean that this was drawn with, or 0 if it never was.
    pub mean: &'a Word,
}

impl Countdown<'_> {
    /// Advances the stream that the threads without a slot share. They may race, which
    /// costs a sample at worst.
    #[cold]
    pub fn without_slot(resource: Resource, size: u64) -> Self {
        static STREAMS: [[Word; 3]; 2] = [const { [const { Word::new() }; 3] }; 2];
        let [position, due, mean] = &STREAMS[usize::from(resource == Resource::TRANSFER)];
        Self { position: position.add(size).wrapping_add(size), due, mean }
    }

    #[inline(always)]
    pub fn has_expired(&self) -> bool {
        self.due.get().wrapping_sub(self.position).cast_signed() < 0
    }
}

/// One thread's random numbers.
#[derive(Default)]
pub struct Sampler {
    state: Cell<u64>,
}

impl Sampler {
    /// Has the next draw take a new seed, so that a child does not sample as its parent does.
    pub fn reseed(&self) {
        self.state.set(0);
    }

    /// Draws the next sample point for a countdown that a block of `size` has passed. Gives the
    /// block's weight, unless this was the first draw and the point falls after the block.
    pub fn expire(
        &self,
        countdown: &Countdown<'_>,
        size: u64,
        mean: u64,
        seed: impl FnOnce() -> u64,
    ) -> Option<Amount> {
        self.seed(seed);
        let mut drawn_with = countdown.mean.get();
        countdown.mean.set(mean);
        if drawn_with == 0 {
            countdown
                .due
                .set(countdown.position.wrapping_sub(size).wrapping_add(self.distance(mean)));
            if !countdown.has_expired() {
                return None;
            }
            drawn_with = mean;
        }
        countdown.due.set(countdown.position.wrapping_add(self.distance(mean)));
        Some(weight(size, drawn_with))
    }

    /// Draws the next sample point afresh if it was drawn with a larger mean than this. The
    /// distance to a point has no memory, so this adds no bias, provided that the caller's decision
    /// does not depend on where the old point lies. Tells whether it drew.
    pub fn shorten(
        &self,
        countdown: &Countdown<'_>,
        mean: u64,
        seed: impl FnOnce() -> u64,
    ) -> bool {
        let is_lower = mean < countdown.mean.get();
        if is_lower {
            self.seed(seed);
            countdown.mean.set(mean);
            countdown.due.set(countdown.position.wrapping_add(self.distance(mean)));
        }
        is_lower
    }

    fn seed(&self, seed: impl FnOnce() -> u64) {
        if self.state.get() == 0 {
            self.state.set(seed());
        }
    }

    /// SplitMix64.
    fn random(&self) -> u64 {
        self.state.update(|state| state.wrapping_add(0x9e37_79b9_7f4a_7c15));
        let mix = |z: u64, shift: u32, factor| (z ^ z >> shift).wrapping_mul(factor);
        let z = mix(mix(self.state.get(), 30, 0xbf58_476d_1ce4_e5b9), 27, 0x94d0_49bb_1331_11eb);
        z ^ z >> 31
    }

    /// The whole bytes before the next sample point: `-mean * ln(u)` for a uniform `u`.
    fn distance(&self, mean: u64) -> u64 {
        const BITS: u32 = 24;
        let uniform = self.random() | 1;
        // Each squaring of the mantissa, which is from 1 to 2, shows one bit of its logarithm.
        let mut mantissa = uniform << uniform.leading_zeros() >> 32;
        let mut fraction = 0;
        for _ in 0..BITS {
            let square = mantissa * mantissa;
            fraction = fraction << 1 | square >> 63;
            mantissa = square >> (31 + (square >> 63));
        }
        let minus_log2 = (u64::from(uniform.leading_zeros() + 1) << BITS) - fraction;
        (((minus_log2 * LN_2) >> 32) * mean) >> BITS
    }
}

/// What a sampled block stands for.
fn weight(size: u64, mean: u64) -> Amount {
    const HALVINGS: u32 = 10;
    let (size, mean) = (size.max(1), mean.max(1));
    if size / mean >= 20 {
        return Amount { count: COUNT_SCALE, bytes: size };
    }
    // With g(x) = (1 - exp(-x)) / x, the bytes are mean / g(x), and g(2x) = g(x) (1 - x g(x) / 2).
    let times = |a: u64, b: u64| ((u128::from(a) * u128::from(b)) >> 32) as u64;
    let x = (size << 32) / mean;
    let smallest = x >> HALVINGS;
    let mut g = ONE - smallest / 2 + times(smallest, smallest) / 6;
    for halvings in (1..HALVINGS + 1).rev() {
        g = times(g, ONE.saturating_sub(times(x >> halvings, g) / 2));
    }
    let scaled = (mean << 37) / g.max(1);
    Amount { count: (scaled * (COUNT_SCALE / 32) + size / 2) / size, bytes: (scaled + 16) / 32 }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MEAN: u64 = 512 << 10;

    /// The estimates for each of `sizes`, which are acquired in turn `rounds` times.
    fn estimate(seed: u64, sizes: &[u64], rounds: u64) -> Vec<Amount> {
        let (sampler, due, mean) = (Sampler::default(), Word::new(), Word::new());
        let mut countdown = Countdown { position: 0, due: &due, mean: &mean };
        let mut totals = vec![Amount::ZERO; sizes.len()];
        for _ in 0..rounds {
            for (&size, total) in sizes.iter().zip(&mut totals) {
                countdown.position += size;
                if countdown.has_expired() {
                    *total += sampler.expire(&countdown, size, MEAN, || seed).unwrap_or_default();
                }
            }
        }
        totals
    }

    fn error(estimate: u64, truth: u64) -> f64 {
        (estimate as f64 / truth as f64 - 1.0).abs()
    }

    #[test]
    fn weights_are_the_inverse_of_the_chance() {
        for mean in [1, 4096, MEAN, resource::env::MAX_SAMPLE_BYTES] {
            for size in [8, 24, 1000, mean / 2 + 1, mean, 3 * mean, 19 * mean, 1 << 40] {
                let chance = -(-(size as f64) / mean as f64).exp_m1();
                let Amount { count, bytes } = weight(size, mean);
                assert!(
                    (bytes as f64 - size as f64 / chance).abs() <= 0.51 + 1e-4 * bytes as f64,
                    "{size} {mean}"
                );
                assert!(
                    mean == 1 || error(count, (256.0 / chance).round() as u64) < 5e-3,
                    "{size} {mean}"
                );
            }
        }
    }

    #[test]
    fn estimates_are_unbiased_for_small_large_and_mixed_sizes() {
        // Each size gets 10,000 samples or more, so 4% is four standard deviations.
        let cases: [(&[u64], u64); 4] = [
            (&[24], 220_000_000),
            (&[MEAN], 20_000),
            (&[40 << 20], 10_000),
            (&[1000, 300_000, 4 << 20], 5_300_000),
        ];
        for (seed, (sizes, rounds)) in (1..).zip(cases) {
            for (size, total) in sizes.iter().zip(estimate(seed, sizes, rounds)) {
                assert!(error(total.bytes, size * rounds) < 0.04, "{size}: {total:?}");
                assert!(error(total.count, COUNT_SCALE * rounds) < 0.04, "{size}: {total:?}");
            }
        }
    }

    #[test]
    fn estimates_are_unbiased_across_changes_of_the_mean() {
        // Each phase is one site. The mean changes as it begins, and is heeded 8 blocks later.
        let phases = [(MEAN, 3000), (4096, 1000), (MEAN, 200), (64 << 10, 9000), (8192, 500)];
        let (rounds, blocks) = (400_000, 32);
        let (sampler, due, mean) = (Sampler::default(), Word::new(), Word::new());
        let mut countdown = Countdown { position: 0, due: &due, mean: &mean };
        let mut totals = [Amount::ZERO; 5];
        for _ in 0..rounds {
            for ((mean, size), total) in phases.into_iter().zip(&mut totals) {
                for block in 0..blocks {
                    countdown.position += size;
                    if countdown.has_expired() {
                        *total += sampler.expire(&countdown, size, mean, || 7).unwrap_or_default();
                    }
                    if block == 8 {
                        sampler.shorten(&countdown, mean, || 7);
                    }
                }
            }
        }
        // The third site is the noisiest, with a standard deviation of at most 1.4%.
        for ((_, size), total) in phases.into_iter().zip(totals) {
            assert!(error(total.bytes, size * blocks * rounds) < 0.05, "{size}: {total:?}");
            assert!(error(total.count, COUNT_SCALE * blocks * rounds) < 0.05, "{size}: {total:?}");
        }
    }

    #[test]
    fn the_first_block_of_a_thread_is_not_favoured() {
        let threads = 200_000;
        let bytes: u64 = (1..=threads).map(|seed| estimate(seed, &[32 << 10], 1)[0].bytes).sum();
        assert!(error(bytes, threads * (32 << 10)) < 0.04, "{bytes}");
    }

    #[test]
    fn a_site_of_200_megabytes_is_within_a_tenth_nineteen_times_in_twenty() {
        // It has 381 samples, for a standard deviation of 5.1%.
        let close = (1..=400)
            .filter(|&seed| error(estimate(seed, &[4000], 50_000)[0].bytes, 200_000_000) < 0.1);
        assert!(close.count() >= 370);
    }
}
