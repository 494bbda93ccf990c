//! What was live, and how much came and went, over time.

mod ends;
mod groups;
mod times;

pub use self::ends::Ends;
pub use self::groups::{Groups, Split};
pub use self::times::Times;
use crate::resource_type::ResourceType;
use crate::{OVERHEAD, Weight};

/// How many groups get a band of their own.
pub const BANDS: usize = 7;
/// The most slices of a timeline.
pub const MAX_SLICES: u64 = 4000;

/// What is live at one moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Level {
    /// All of it.
    pub live: Weight,
    /// The leading figure of each band.
    pub bands: [u64; BANDS],
}

impl Level {
    /// What the heap needs for it: the granted bytes and each block's header.
    pub fn with_overhead(&self) -> u64 {
        self.live.bytes.saturating_add(self.live.count.saturating_mul(OVERHEAD))
    }
}

/// One slice of time.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Slice {
    /// The highest level in it, so that no peak is missed.
    pub highest: Level,
    /// What was acquired in it.
    pub acquired: Weight,
    /// What was released in it.
    pub released: Weight,
    /// What was acquired up to its end.
    pub so_far: Weight,
}

/// The history of one subject.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Track {
    /// Its slices, from time 0.
    pub slices: Vec<Slice>,
    /// The names of its bands, the highest first.
    pub bands: Vec<Vec<u8>>,
    /// What was live when the leading figure first reached its peak.
    pub peak: Weight,
    /// When that was.
    pub peak_time: u64,
    /// What had been acquired by then.
    pub acquired_at_peak: Weight,
    /// All that was acquired.
    pub acquired: Weight,
    /// What was acquired and never released, in any image.
    pub unreleased: Weight,
    now: Level,
}

impl Track {
    #[inline]
    fn reach(&mut self, slice: usize) -> &mut Slice {
        if slice >= self.slices.len() {
            self.slices.resize(
                slice + 1,
                Slice { highest: self.now, so_far: self.acquired, ..Slice::default() },
            );
        }
        &mut self.slices[slice]
    }
}

/// The history of a trace. A process's resources leave it when the process ends, unless it is the last.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Timeline {
    /// Nanoseconds in a slice.
    pub slice: u64,
    /// Nanoseconds in all.
    pub duration: u64,
    /// The history of each chosen subject.
    pub tracks: Vec<(ResourceType, Track)>,
    /// Times, and the resident bytes of all processes: at most one for each slice.
    pub resident: Vec<(u64, u64)>,
}

impl Timeline {
    /// The middle of each window of two slices, with the rate each second of a figure in it.
    pub fn rates(&self, track: &Track, figure: impl Fn(&Slice) -> u64) -> Vec<(u64, f64)> {
        let width = track.slices.len().min(2);
        let seconds = (self.slice as f64 * width as f64) / 1e9;
        let windows = track.slices.windows(width).zip(1..);
        windows
            .map(|(slices, number)| {
                (
                    self.slice.saturating_mul(number).min(self.duration),
                    slices.iter().map(|slice| figure(slice) as f64).sum::<f64>() / seconds,
                )
            })
            .collect()
    }
}
