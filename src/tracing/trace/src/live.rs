//! A table from ids to values, for ids that are mostly heap addresses.
//!
//! Programs acquire and release neighbouring addresses together. A plain hash table scatters them
//! and misses the cache on each; here neighbours share a small page of slots.

use std::mem;
use std::ops::Range;

use foldhash::HashMap;

/// How many ids a table can be told to expect at once.
pub const WARMED_IDS: usize = 32;
const SLOTS: usize = 64;
/// The fewest and the most pages that can be found without the directory.
const RECENT: Range<usize> = 256..1 << 14;
/// So many empty pages stay, beside one for every four in use. A program soon uses them again.
const KEPT_EMPTY: usize = 1024;
/// A table of so many pages fits the processor's cache.
const CACHED_PAGES: usize = 1024;
/// No page has this key.
const NO_KEY: u64 = u64::MAX;

/// For each slot, the place of its value plus 1, or 0.
struct Page {
    slots: [u32; SLOTS],
    used: u32,
}

/// The values of the ids that are live.
pub struct LiveTable<T> {
    directory: HashMap<u64, u32>,
    /// Some entries of that, each in the place that its key gives. It is empty until there is a page.
    recent: Vec<(u64, u32)>,
    pages: Vec<Page>,
    spare_pages: Vec<u32>,
    /// How many pages of the directory have no id.
    empty_pages: usize,
    values: Vec<T>,
    spare_values: Vec<u32>,
}

impl<T> Default for LiveTable<T> {
    fn default() -> Self {
        let (directory, recent, pages, spare_pages, values, spare_values) = Default::default();
        Self { directory, recent, pages, spare_pages, empty_pages: 0, values, spare_values }
    }
}

/// An id's page and slot. Bits 4 to 9 give the slot, since blocks are aligned to 16 bytes.
#[inline(always)]
fn split(id: u64) -> (u64, usize) {
    (id & !((SLOTS as u64 - 1) << 4), (id >> 4) as usize % SLOTS)
}

impl<T: Copy> LiveTable<T> {
    #[inline(always)]
    fn place_of(&self, key: u64) -> usize {
        (key >> 10 ^ key) as usize & self.recent.len().wrapping_sub(1)
    }

    #[inline(always)]
    fn find_page(&mut self, key: u64) -> Option<u32> {
        match self.recent.get(self.place_of(key)) {
            Some(&(known, page)) if known == key => Some(page),
            _ => self.look_up_page(key),
        }
    }

    #[inline(never)]
    fn look_up_page(&mut self, key: u64) -> Option<u32> {
        let (page, place) = (*self.directory.get(&key)?, self.place_of(key));
        self.recent[place] = (key, page);
        Some(page)
    }

    /// Whether `id` has a value.
    pub fn contains(&self, id: u64) -> bool {
        let (key, slot) = split(id);
        self.directory.get(&key).is_some_and(|&page| self.pages[page as usize].slots[slot] != 0)
    }

    /// Brings the places of up to [`WARMED_IDS`] ids into the cache. Loads that do not depend on
    /// each other overlap, so this takes far less time than the misses would one by one.
    #[inline(always)]
    pub fn warm(&mut self, ids: impl Iterator<Item = u64>) {
        if self.directory.len() <= CACHED_PAGES {
            return;
        }
        let mut places = [(u32::MAX, 0); WARMED_IDS];
        for (place, (key, slot)) in places.iter_mut().zip(ids.map(split)) {
            *place = (self.find_page(key).unwrap_or(u32::MAX), slot as u32);
        }
        for (page, slot) in &mut places {
            let page = self.pages.get(*page as usize);
            *slot = page.map_or(0, |page| {
                std::hint::black_box(page.used);
                page.slots[*slot as usize % SLOTS]
            });
        }
        for (_, position) in places {
            std::hint::black_box(self.values.get(position.wrapping_sub(1) as usize).copied());
        }
    }

    /// Returns the value that `id` had.
    #[inline(always)]
    pub fn insert(&mut self, id: u64, value: T) -> Option<T> {
        let (key, slot) = split(id);
        let page = match self.find_page(key) {
            Some(page) => page,
            None => self.add_page(key),
        };
        let page = &mut self.pages[page as usize];
        if let Some(position) = page.slots[slot].checked_sub(1) {
            return Some(mem::replace(&mut self.values[position as usize], value));
        }
        self.empty_pages -= usize::from(page.used == 0);
        page.used += 1;
        page.slots[slot] = match self.spare_values.pop() {
            Some(position) => {
                self.values[position as usize] = value;
                position + 1
            }
            None => {
                self.values.push(value);
                self.values.len() as u32
            }
        };
        None
    }

    #[inline(never)]
    fn add_page(&mut self, key: u64) -> u32 {
        if self.spare_pages.is_empty() && self.empty_pages > KEPT_EMPTY + self.pages.len() / 5 {
            self.remove_empty_pages();
        }
        let page = self.spare_pages.pop().unwrap_or_else(|| {
            self.pages.push(Page { slots: [0; SLOTS], used: 0 });
            self.pages.len() as u32 - 1
        });
        self.directory.insert(key, page);
        self.empty_pages += 1;
        let length = (2 * self.pages.len()).next_power_of_two().clamp(RECENT.start, RECENT.end);
        if length != self.recent.len() {
            self.recent = vec![(NO_KEY, 0); length];
        }
        let place = self.place_of(key);
        self.recent[place] = (key, page);
        page
    }

    fn remove_empty_pages(&mut self) {
        let empty = self.directory.extract_if(|_, page| self.pages[*page as usize].used == 0);
        self.spare_pages.extend(empty.map(|(_, page)| page));
        self.recent.fill((NO_KEY, 0));
        self.empty_pages = 0;
    }

    /// Takes the value of `id` out.
    #[inline(always)]
    pub fn remove(&mut self, id: u64) -> Option<T> {
        let (key, slot) = split(id);
        let number = self.find_page(key)?;
        let page = &mut self.pages[number as usize];
        let position = mem::take(&mut page.slots[slot]).checked_sub(1)?;
        page.used -= 1;
        self.empty_pages += usize::from(page.used == 0);
        self.spare_values.push(position);
        Some(self.values[position as usize])
    }

    /// Every id with its value, in no order.
    pub fn iter(&self) -> impl Iterator<Item = (u64, &T)> {
        self.directory.iter().flat_map(move |(&key, &page)| {
            let slots = self.pages[page as usize].slots.iter().zip(0..);
            slots.filter_map(move |(position, slot)| {
                Some((key | slot << 4, &self.values[position.checked_sub(1)? as usize]))
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;

    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn the_pages_of_addresses_that_are_left_behind_are_used_again() {
        let mut table = LiveTable::default();
        for turn in 0..100_000_u64 {
            table.insert(turn << 10, turn);
            let old = turn.checked_sub(100).filter(|old| old % 1000 != 0);
            assert_eq!(old.and_then(|old| table.remove(old << 10)), old);
        }
        assert!(table.pages.len() < 2 * KEPT_EMPTY && table.iter().count() == 200);
        assert!((0..100).all(|kept| table.remove((kept * 1000) << 10) == Some(kept * 1000)));
    }

    proptest! {
        #![proptest_config(ProptestConfig {
            rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
        })]

        #[test]
        fn it_behaves_as_a_map(steps in prop::collection::vec((0..32_u64, any::<Option<u8>>()), 0..300)) {
            let (mut table, mut map) = (LiveTable::default(), BTreeMap::new());
            for (bits, value) in steps {
                let id = [0, 4, 9, 10, 63].iter().zip(0..).map(|(to, from)| (bits >> from & 1) << to).sum();
                prop_assert_eq!(table.contains(id), map.contains_key(&id));
                match value {
                    Some(value) => prop_assert_eq!(table.insert(id, value), map.insert(id, value)),
                    None => prop_assert_eq!(table.remove(id), map.remove(&id)),
                }
            }
            prop_assert!(table.values.len() <= 32 && table.pages.len() <= 8);
            prop_assert_eq!(table.iter().map(|(id, &value)| (id, value)).collect::<BTreeMap<_, _>>(), map);
        }
    }
}
