//! What is left out of a page first, and what it is then summed under.

/// Items, each in a pool, numbered together with their pools from the most important. Whatever is
/// not kept counts as its pool, and a pool that is not kept as [`Self::OTHER`].
#[derive(Clone, Debug)]
pub struct Pooling {
    /// The pool of each number, which is a lower one.
    pools: Vec<u32>,
    /// How many numbers are kept whatever that costs.
    pub required: usize,
    /// How many are kept now.
    pub kept: usize,
}

/// What a number stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Entry {
    Other,
    /// The pool of this item, which is its heaviest.
    Pool(usize),
    Item(usize),
}

impl Pooling {
    pub const OTHER: u32 = 0;
    /// The weight of an item that is always kept.
    pub const REQUIRED: f64 = f64::INFINITY;
    /// A pool is kept before items of up to this many times its weight.
    const PREFERENCE: f64 = 1000.0;

    /// Takes the pool and the weight of each item. Gives the entry of each number, and each item's number.
    pub fn new(items: &[(usize, f64)]) -> (Self, Vec<Entry>, Vec<u32>) {
        let mut pools = vec![None; items.iter().map(|it| it.0 + 1).max().unwrap_or(0)];
        for (item, &(pool, weight)) in items.iter().enumerate() {
            let (heaviest, sum) = pools[pool].get_or_insert((item, 0.0));
            *sum += weight * Self::PREFERENCE;
            if weight > items[*heaviest].1 {
                *heaviest = item;
            }
        }
        let mut entries = vec![(Entry::Other, Self::REQUIRED)];
        entries.extend(pools.iter().flatten().map(|&(item, sum)| (Entry::Pool(item), sum)));
        entries.extend(items.iter().enumerate().map(|(item, it)| (Entry::Item(item), it.1)));
        entries.sort_by(|a, b| b.1.total_cmp(&a.1));

        let (mut of_pools, mut of_items) = (vec![0; pools.len()], vec![0; items.len()]);
        let pools = entries.iter().zip(0..).map(|(&(entry, _), number)| match entry {
            Entry::Other => Self::OTHER,
            Entry::Pool(item) => {
                of_pools[items[item].0] = number;
                Self::OTHER
            }
            Entry::Item(item) => {
                of_items[item] = number;
                of_pools[items[item].0]
            }
        });
        let required = entries.partition_point(|it| it.1 == Self::REQUIRED);
        let pooling = Self { pools: pools.collect(), required, kept: entries.len() };
        (pooling, entries.into_iter().map(|it| it.0).collect(), of_items)
    }

    /// The kept number that another counts as.
    #[inline]
    pub fn resolve(&self, mut number: u32) -> u32 {
        while number as usize >= self.kept {
            number = self.pools[number as usize];
        }
        number
    }

    /// Keeps no more than `limit`, or what is required. Tells whether that is fewer.
    pub fn limit(&mut self, limit: usize) -> bool {
        let before = self.kept;
        self.kept = before.min(limit.max(self.required));
        self.kept < before
    }

    /// Keeps a third fewer, but at least `least`. Tells whether that is fewer.
    pub fn shrink(&mut self, least: usize) -> bool {
        self.limit(least.max(self.kept * 2 / 3))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_give_way_to_their_pools_and_those_to_other() {
        let (mut pooling, entries, numbers) =
            Pooling::new(&[(0, 0.1), (0, 0.5), (1, 0.2), (2, Pooling::REQUIRED)]);
        let counted = |pooling: &Pooling| {
            Vec::from_iter(numbers.iter().map(|&it| entries[pooling.resolve(it) as usize]))
        };
        use Entry::*;
        assert_eq!(counted(&pooling), [Item(0), Item(1), Item(2), Item(3)]);
        assert!(pooling.limit(6));
        assert_eq!(counted(&pooling), [Pool(1), Item(1), Pool(2), Item(3)]);
        assert!(pooling.limit(0) && !pooling.shrink(0));
        assert_eq!(counted(&pooling), [Other, Other, Other, Item(3)]);
    }
}
