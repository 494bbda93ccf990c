//! Whole stacks that a thread has had before.
//!
//! An interpreter moves among a few dozen stacks, so its last one is of little help. A stack is
//! as good as walked if the walk would start from the same registers and every word that it
//! read is unchanged. Stacks with frames of the same sizes have those words in the same places: they
//! have one *shape*. So the cache hashes the words of a shape, and finds the stack by that hash.
//! In a full cache, a look-up takes one for another less than once in 10^12 times. That
//! search is needed only where a [guess](crate::stack_guess) fails.
//!
//! A page that an earlier stack lay in may have become a fiber's guard. So the words are hashed a page
//! at a time, and the next page is read only if those so far begin a known stack: a walk would then
//! read it too.

#![forbid(unsafe_code)]

use crate::arch::Registers;
use crate::previous::StackWord;
use crate::stack_guess::{self, FACTOR, Guesses, Situation};

/// How many stacks are cached, and one more than the highest of their numbers. A web application
/// keeps coming back to more than a thousand.
pub const STACK_CACHE_SIZE: usize = 4096;
const SHAPES: usize = 2048;
/// A hash or a shape can be in this many places.
const WAYS: usize = 4;
/// No kernel has smaller pages.
const PAGE: u64 = 4096;
/// Words are hashed in this many chains, which the processor works on together.
const LANES: usize = stack_guess::WIDTH;
/// In a longer chain, two patterns of the same two words could have the same sum.
const MAX_ROWS_IN_PAGE: usize = 64;
const ROWS: usize = 1 << 15;
const LANE_FACTORS: [u64; LANES - 1] =
    [0xbf58_476d_1ce4_e5b9, 0x94d0_49bb_1331_11eb, 0xd134_2543_de82_ef95];

/// The distances of some words from the stack pointer. Before those of each page comes a row that
/// begins with their number.
type Row = [u32; LANES];

#[derive(Clone, Copy, Default)]
struct Shape {
    /// 0 in a vacant entry.
    sp: u64,
    /// The first word with the caller's hint, which tells most shapes of the same depth apart.
    first: u64,
    /// A hash of all that makes the shape, from which those of its stacks start.
    seed: u64,
    start: u32,
    rows: u16,
    /// Whether the walk depends on the frame pointer.
    needs_fp: bool,
}

impl Shape {
    #[inline(always)]
    fn seed(&self, fp: u64) -> u64 {
        self.seed ^ if self.needs_fp { fp } else { 0 }
    }

    /// Its rows among `all`, page by page.
    #[inline(always)]
    fn pages<'a>(&self, all: &'a [Row]) -> impl Iterator<Item = &'a [Row]> + Clone + use<'a> {
        let own = all.get(self.start as usize..).and_then(|rows| rows.get(..self.rows.into()));
        let mut rows = own.unwrap_or_default();
        core::iter::from_fn(move || {
            let &[count, ..] = rows.split_off_first()?;
            rows.split_off(..count as usize)
        })
    }
}

/// Hashes, each with a number below [`STACK_CACHE_SIZE`]. 0 is no hash, so all zeroes is empty.
pub struct Hashes([[u64; WAYS]; STACK_CACHE_SIZE / WAYS]);

impl Hashes {
    #[inline(always)]
    fn set_of(hash: u64) -> usize {
        (hash >> (64 - (STACK_CACHE_SIZE / WAYS).ilog2())) as usize
    }

    #[inline(always)]
    pub fn get(&self, number: usize) -> u64 {
        self.0.as_flattened()[number % STACK_CACHE_SIZE]
    }

    #[inline(always)]
    pub fn find(&self, hash: u64) -> Option<usize> {
        // One branch for all the ways, since which has the hash cannot be predicted.
        let ways = self.0[Self::set_of(hash)].iter().zip(1..);
        let way = ways.fold(0, |found, (&known, way)| if known == hash { way } else { found });
        (way != 0).then(|| Self::set_of(hash) * WAYS + way - 1)
    }

    /// `turn` chooses which hash gives way in a full set.
    pub fn insert(&mut self, hash: u64, turn: usize) -> usize {
        let ways = &mut self.0[Self::set_of(hash)];
        let way = ways.iter().position(|&known| known == 0 || known == hash).unwrap_or(turn) % WAYS;
        ways[way] = hash;
        Self::set_of(hash) * WAYS + way
    }

    pub fn clear(&mut self) {
        self.0.fill([0; WAYS]);
    }
}

/// Stacks that were captured at one instruction. All zeroes is an empty cache.
#[repr(C)]
pub struct StackCache {
    /// The epoch of the `Stack` that the cached stacks came from.
    pub(crate) epoch: u64,
    address: u64,
    /// How far above the stack pointer the first word lies.
    first_offset: u64,
    insertions: usize,
    used: usize,
    /// The number that was given last, and whether a look-up has found that stack since.
    newest: usize,
    pub has_found_newest: bool,
    guesses: Guesses<STACK_CACHE_SIZE>,
    stacks: Hashes,
    /// Of each stack up to the end of each page but its last.
    beginnings: Hashes,
    shapes: [[Shape; WAYS]; SHAPES / WAYS],
    rows: [Row; ROWS],
}

#[inline(always)]
fn mix(hash: u64, word: u64) -> u64 {
    let product = u128::from(hash ^ word) * u128::from(FACTOR);
    product as u64 ^ (product >> 64) as u64
}

#[inline(always)]
fn set_of_shape(sp: u64, first: u64) -> usize {
    ((sp ^ first << 12).wrapping_mul(FACTOR) >> (64 - (SHAPES / WAYS).ilog2())) as usize
}

/// Adds the words of one page to a hash, and never gives 0. Inlined, its loop would be short of
/// registers.
#[inline(never)]
fn hash_page(hash: u64, rows: impl Iterator<Item = [u64; LANES]>) -> u64 {
    let mut sums = [hash, 0, 0, 0];
    for row in rows {
        sums = core::array::from_fn(|lane| sums[lane].wrapping_mul(FACTOR).wrapping_add(row[lane]));
    }
    let scaled = |lane: usize| sums[lane + 1].wrapping_mul(LANE_FACTORS[lane]);
    mix(sums[0].wrapping_add(scaled(0)).wrapping_add(scaled(1)).wrapping_add(scaled(2)), 0) | 1
}

/// The runs of words that lie in one page. Unlike `chunk_by`, this has no path that panics.
fn by_page(mut words: &[StackWord]) -> impl Iterator<Item = &[StackWord]> {
    core::iter::from_fn(move || {
        let page = words.first()?.address / PAGE;
        words.split_off(..words.iter().take_while(|word| word.address / PAGE == page).count())
    })
}

/// The words of one page, of which the first fills the last row up.
fn rows_of(words: &[StackWord]) -> impl Iterator<Item = [StackWord; LANES]> {
    let filler = words.first().copied().unwrap_or(StackWord { address: 0, value: 0 });
    words
        .chunks(LANES)
        .map(move |row| core::array::from_fn(|lane| row.get(lane).copied().unwrap_or(filler)))
}

impl StackCache {
    /// Forgets every stack.
    pub fn clear(&mut self) {
        if self.used != 0 {
            self.stacks.clear();
            self.beginnings.clear();
            self.shapes.fill([Shape::default(); WAYS]);
            self.guesses.clear();
        }
        (self.used, self.address) = (0, 0);
    }

    /// Tells the stack that has this number from every other that the thread has had.
    #[inline(always)]
    pub fn hash(&self, number: usize) -> u64 {
        self.stacks.get(number) ^ self.epoch.wrapping_mul(FACTOR)
    }

    /// The number of the stack that a walk from `frame` would give. `read` takes a distance from the
    /// stack pointer, and gets only such as lie in a page that this walk would read. A search finds
    /// a stack only by the `hint` with which it was inserted.
    #[inline(always)]
    pub(crate) fn find(
        &mut self,
        frame: Registers,
        hint: u64,
        read: impl Fn(u64) -> u64 + Copy,
    ) -> Option<usize> {
        if frame.pc != self.address {
            return None;
        }
        match self.guesses.check_expected(frame, read) {
            Some(number) => Some(number),
            None => self.guess_again(frame.sp, frame.fp, hint, read),
        }
    }

    #[inline(never)]
    fn guess_again(
        &mut self,
        sp: u64,
        fp: u64,
        hint: u64,
        read: impl Fn(u64) -> u64 + Copy,
    ) -> Option<usize> {
        let frame = Registers { pc: self.address, sp, fp };
        let first = read(self.first_offset).wrapping_add(hint);
        let situation = self.guesses.situation(frame.sp, first);
        match self.guesses.check(situation, frame, read) {
            Some(number) => Some(number),
            None => self.search(frame.sp, frame.fp, first, situation, read),
        }
    }

    #[cold]
    #[inline(never)]
    fn search(
        &mut self,
        sp: u64,
        fp: u64,
        first: u64,
        situation: Situation,
        read: impl Fn(u64) -> u64 + Copy,
    ) -> Option<usize> {
        let shapes = self.shapes[set_of_shape(sp, first)].iter();
        let (shape, number) = shapes
            .filter(|shape| shape.sp == sp && shape.first == first)
            .find_map(|shape| Some((shape, self.find_in(shape, fp, read)?)))?;
        self.has_found_newest |= number == self.newest;
        let start = (Registers { pc: self.address, sp, fp }, shape.needs_fp);
        self.guesses.learn(
            situation,
            number,
            start,
            shape.pages(&self.rows).flatten().copied(),
            read,
        );
        Some(number)
    }

    #[inline(always)]
    fn find_in(&self, shape: &Shape, fp: u64, read: impl Fn(u64) -> u64 + Copy) -> Option<usize> {
        let mut hash = shape.seed(fp);
        for (index, page) in shape.pages(&self.rows).enumerate() {
            if index > 0 {
                self.beginnings.find(hash)?;
            }
            let words = page.iter().map(move |row| row.map(|offset| read(offset.into())));
            hash = hash_page(hash, words);
        }
        self.stacks.find(hash)
    }

    /// Caches the walk from `frame` that read `words`, and gives its number, which an
    /// earlier stack may have had.
    pub(crate) fn insert(
        &mut self,
        frame: Registers,
        hint: u64,
        needs_fp: bool,
        words: &[StackWord],
    ) -> Option<usize> {
        let (first, sp) = (words.first()?, frame.sp);
        let offset = |word: &StackWord| word.address.wrapping_sub(sp);
        let pages = || by_page(words);
        let count: usize = pages().map(|page| 1 + page.len().div_ceil(LANES)).sum();
        if count > ROWS
            || pages().any(|page| page.len() > MAX_ROWS_IN_PAGE * LANES)
            || words.iter().any(|word| offset(word) > u32::MAX.into())
        {
            return None;
        }
        if self.used + count > ROWS {
            self.clear();
        }
        if self.address == 0 {
            (self.address, self.first_offset) = (frame.pc, offset(first));
        }
        if (self.address, self.first_offset) != (frame.pc, offset(first)) {
            return None;
        }
        let first = first.value.wrapping_add(hint);
        let seed = mix(mix(sp, needs_fp.into()), first);
        let seed = words.iter().fold(seed, |seed, word| mix(seed, word.address));
        let (start, rows) = (self.used as u32, count as u16);
        let shape = Shape { sp, first, seed, start, rows, needs_fp };

        let ways = &mut self.shapes[set_of_shape(sp, first)];
        if !ways.iter().any(|known| known.sp == sp && known.seed == seed) {
            let mut places = self.rows.get_mut(self.used..)?.iter_mut();
            for page in pages() {
                *places.next()? = [page.len().div_ceil(LANES) as u32; LANES];
                rows_of(page)
                    .zip(&mut places)
                    .for_each(|(row, place)| *place = row.map(|word| offset(&word) as u32));
            }
            self.used += count;
            *ways = [shape, ways[0], ways[1], ways[2]];
        }
        self.insertions += 1;
        let mut hash = shape.seed(frame.fp);
        for (index, page) in pages().enumerate() {
            if index > 0 {
                self.beginnings.insert(hash, self.insertions);
            }
            hash = hash_page(hash, rows_of(page).map(|row| row.map(|word| word.value)));
        }
        self.newest = self.stacks.insert(hash, self.insertions);
        self.guesses.renumber(self.newest);
        Some(self.newest)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A test's own stack is too small to make one.
    fn empty() -> Box<StackCache> {
        let thread = std::thread::Builder::new().stack_size(8 * size_of::<StackCache>());
        thread.spawn(|| Box::new(zeroed())).unwrap().join().unwrap()
    }

    fn zeroed() -> StackCache {
        StackCache {
            epoch: 0,
            address: 0,
            first_offset: 0,
            insertions: 0,
            used: 0,
            newest: 0,
            has_found_newest: false,
            guesses: Guesses::new(),
            stacks: Hashes([[0; WAYS]; STACK_CACHE_SIZE / WAYS]),
            beginnings: Hashes([[0; WAYS]; STACK_CACHE_SIZE / WAYS]),
            shapes: [[Shape::default(); WAYS]; SHAPES / WAYS],
            rows: [[0; LANES]; ROWS],
        }
    }

    /// As in a recursion through two functions with frames of one size.
    #[test]
    fn stacks_of_one_shape_never_get_each_others_numbers() {
        let (mut cache, frame) = (empty(), Registers { pc: 100, sp: 8, fp: 0 });
        for length in [17, MAX_ROWS_IN_PAGE * LANES] {
            // Each bit of a path chooses between two return addresses, for every 17th word.
            let read = |path: u64| {
                move |offset: u64| 0x5555_0000_1000 + (path << 1 >> (offset / 8 % 17) & 1) * 0x1000
            };
            let stack =
                |path| Vec::from_iter((0..length as u64).map(|index| read(path)(8 * index)));
            let mut stacks = vec![Vec::new(); STACK_CACHE_SIZE];
            let mut hits = 0;
            cache.clear();
            for path in (0..20_000u64)
                .map(|turn| turn.wrapping_mul(FACTOR) >> if turn % 2 == 0 { 56 } else { 47 })
            {
                if let Some(number) = cache.find(frame, 0, read(path)) {
                    assert_eq!(stacks[number], stack(path));
                    hits += 1;
                } else {
                    let words = stack(path)
                        .into_iter()
                        .zip(1..)
                        .map(|(value, index)| StackWord { address: 8 * index, value });
                    stacks[cache.insert(frame, 0, false, &Vec::from_iter(words)).unwrap()] =
                        stack(path);
                }
            }
            assert!(hits > 5000, "{hits}");
        }
    }

    #[test]
    fn no_page_is_read_after_one_that_has_changed() {
        let (mut cache, frame) = (empty(), Registers { pc: 100, sp: PAGE, fp: 0 });
        let offsets = [8, 40, 4000, 4104, 5000, 6000, 7000, 8000, 8184, 20_000];
        let words = offsets.map(|offset| StackWord { address: PAGE + offset, value: offset });
        let number = cache.insert(frame, 0, false, &words);
        // The later turns meet the guess too.
        for changed in offsets.repeat(2) {
            assert!(number.is_some() && cache.find(frame, 0, |offset| offset) == number);
            let read = |offset: u64| {
                assert!(offset / PAGE <= changed / PAGE, "{offset} after {changed}");
                offset + u64::from(offset == changed)
            };
            assert_eq!(cache.find(frame, 0, read), None);
        }
    }

    #[test]
    fn a_stack_is_found_only_while_all_that_its_walk_read_is_unchanged() {
        let mut cache = empty();
        let frame = Registers { pc: 100, sp: 8, fp: 1 };
        let walk = |stack: [u64; 8]| {
            [2, 3, 4, 6, 7]
                .map(|index| StackWord { address: 8 * index, value: stack[index as usize] })
        };
        let (one, other) = ([0, 0, 12, 13, 14, 0, 16, 17], [0, 0, 12, 13, 14, 0, 16, 99]);
        let numbers =
            [cache.insert(frame, 0, false, &walk(one)), cache.insert(frame, 0, true, &walk(other))];
        assert!(numbers[0].is_some() && numbers[1].is_some() && numbers[0] != numbers[1]);

        let mut find =
            |frame, stack: [u64; 8]| cache.find(frame, 0, |offset| stack[1 + offset as usize / 8]);
        assert_eq!([find(frame, one), find(frame, other)], numbers);
        let moved = Registers { fp: 2, ..frame };
        assert_eq!([find(moved, one), find(moved, other)], [numbers[0], None]);
        assert_eq!(find(Registers { pc: 101, ..frame }, one), None);
        for at in 0..8 {
            let mut changed = one;
            changed[at] += 1;
            assert_eq!(
                find(frame, changed),
                numbers[0].filter(|_| [0, 1, 5].contains(&at)),
                "{at}"
            );
        }
    }

    #[test]
    fn stacks_that_come_in_turn_are_guessed_and_never_wrongly() {
        guess_in_turn(|_| false);
        guess_in_turn(|round| round % 2 == 0);
    }

    /// Loops over a few stacks, of which there are more in all than numbers or room for copies.
    fn guess_in_turn(takes_first_guess: fn(u64) -> bool) {
        let mut cache = empty();
        let mut numbered = vec![u64::MAX; STACK_CACHE_SIZE];
        for (round, first) in (0..4000).map(|round| (round, round % 1500 * 3)) {
            let mut guessed = 0;
            for stack in [first, first + 1, first + 2].repeat(12) {
                // They differ in the last word or in the frame pointer alone.
                let frame = Registers { pc: 100, sp: 8, fp: stack % 2 };
                let read = |offset| if offset == 160 { stack / 2 } else { offset };
                let situation = cache.guesses.situation(frame.sp, read(0));
                let guess = match takes_first_guess(round) {
                    true => cache.guesses.check_expected(frame, read),
                    false => cache.guesses.check(situation, frame, read),
                };
                guessed += u32::from(guess.is_some());
                if let Some(number) = guess.or_else(|| cache.find(frame, 0, read)) {
                    assert_eq!(numbered[number], stack);
                } else {
                    let words =
                        (0..=20).map(|at| StackWord { address: 8 + 8 * at, value: read(8 * at) });
                    numbered[cache.insert(frame, 0, true, &Vec::from_iter(words)).unwrap()] = stack;
                }
            }
            assert!(guessed >= 12, "{round}: {guessed}");
        }
    }

    #[test]
    fn a_stack_that_comes_at_several_points_of_a_loop_leads_to_the_next_at_each() {
        let (mut cache, frame) = (empty(), Registers { pc: 100, sp: 8, fp: 0 });
        let turn = [0, 1, 0, 0, 2, 0, 1, 3];
        let numbers = [0, 1, 2, 3].map(|value| {
            cache.insert(frame, 0, false, &[StackWord { address: 8, value }]).unwrap()
        });
        for stack in turn.repeat(4) {
            assert_eq!(cache.find(frame, 0, |_| stack as u64), Some(numbers[stack]));
        }
        for stack in turn {
            assert_eq!(cache.guesses.check_expected(frame, |_| 4), None);
            assert_eq!(cache.guesses.check_expected(frame, |_| stack as u64), Some(numbers[stack]));
        }
    }
}
