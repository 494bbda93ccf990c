//! What every field of the ledger is made of.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use resource::Amount;

/// One word of the ledger.
#[derive(Default)]
#[repr(transparent)]
pub struct Word(pub AtomicU64);

impl Word {
    /// Zero.
    pub const fn new() -> Self {
        Self(AtomicU64::new(0))
    }

    /// Its value.
    #[inline(always)]
    pub fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }

    /// Replaces it with a plain store.
    #[inline(always)]
    pub fn set(&self, value: u64) {
        self.0.store(value, Relaxed);
    }

    /// Adds to it from any thread, and returns what it was.
    #[inline(always)]
    pub fn add(&self, value: u64) -> u64 {
        self.0.fetch_add(value, Relaxed)
    }

    /// Makes it at least `value`, from any thread.
    #[inline(always)]
    pub fn raise(&self, value: u64) {
        if value > self.get() {
            self.0.fetch_max(value, Relaxed);
        }
    }
}

/// An [`Amount`] in two words.
#[derive(Default)]
#[repr(C, align(16))]
pub struct Pair {
    /// Objects.
    pub count: Word,
    /// Their size.
    pub bytes: Word,
}

impl Pair {
    /// Zero.
    pub const fn new() -> Self {
        Self { count: Word::new(), bytes: Word::new() }
    }

    /// Its value.
    #[inline(always)]
    pub fn get(&self) -> Amount {
        Amount { count: self.count.get(), bytes: self.bytes.get() }
    }

    /// Replaces it with plain stores.
    #[inline(always)]
    pub fn set(&self, amount: Amount) {
        self.count.set(amount.count);
        self.bytes.set(amount.bytes);
    }

    /// Adds to it from any thread, and returns what it became.
    #[inline(always)]
    pub fn add(&self, amount: Amount) -> Amount {
        let add = |word: &Word, part| if part == 0 { word.get() } else { word.add(part) };
        amount
            + Amount {
                count: add(&self.count, amount.count),
                bytes: add(&self.bytes, amount.bytes),
            }
    }

    /// As [`Self::add`], with plain stores, while no other thread can write it.
    #[inline(always)]
    pub fn add_exclusively(&self, amount: Amount) -> Amount {
        let sum = self.get() + amount;
        self.set(sum);
        sum
    }

    /// Makes each part at least that of `amount`, from any thread.
    #[inline(always)]
    pub fn raise(&self, amount: Amount) {
        self.count.raise(amount.count);
        self.bytes.raise(amount.bytes);
    }
}

/// Up to `8 * WORDS` bytes of text, padded with NULs.
#[repr(transparent)]
pub struct Text<const WORDS: usize>([Word; WORDS]);

impl<const WORDS: usize> Text<WORDS> {
    /// Replaces it with as much of `text` as fits.
    pub fn set(&self, text: &[u8]) {
        self.fill(&mut text.iter().copied());
    }

    /// As [`Self::set`], but leaves the words after the first NUL as they are.
    #[inline]
    pub fn set_terminated(&self, text: &[u8]) {
        let (whole, rest) = text.as_chunks();
        self.0.iter().zip(whole).for_each(|(word, &bytes)| word.set(u64::from_ne_bytes(bytes)));
        if let Some(last) = self.0.get(whole.len()) {
            // Two halves that overlap cover most lengths with no loop.
            let half = |bytes: &[u8; 4]| u64::from(u32::from_le_bytes(*bytes));
            let word = match rest.first_chunk().zip(rest.last_chunk()) {
                Some((low, high)) => half(low) | half(high) << (8 * (rest.len() - 4)),
                None => rest.iter().rfold(0, |word, &byte| word << 8 | u64::from(byte)),
            };
            last.set(word.to_le());
        }
    }

    /// As [`Self::copy`], but goes no further than the word that ends with a NUL.
    #[inline]
    pub fn copy_terminated(&self, other: &Self) {
        for (to, from) in self.0.iter().zip(&other.0) {
            let word = from.get();
            to.set(word);
            if word.to_ne_bytes()[7] == 0 {
                break;
            }
        }
    }

    /// Replaces it with as many of `bytes` as fit.
    pub fn fill(&self, bytes: &mut dyn Iterator<Item = u8>) {
        for word in &self.0 {
            word.set(u64::from_ne_bytes(core::array::from_fn(|_| bytes.next().unwrap_or(0))));
        }
    }

    /// Its bytes, with the padding.
    pub fn padded(&self) -> impl Iterator<Item = u8> {
        self.0.iter().flat_map(|word| word.get().to_ne_bytes())
    }

    /// Its bytes, without the padding.
    pub fn bytes(&self) -> impl Iterator<Item = u8> {
        self.padded().take_while(|&byte| byte != 0)
    }

    /// Whether it holds as much of `text` as fits.
    pub fn is(&self, text: &[u8]) -> bool {
        self.bytes().eq(text.iter().copied().take(8 * WORDS))
    }

    /// Replaces it with `other`.
    pub fn copy(&self, other: &Self) {
        self.0.iter().zip(&other.0).for_each(|(to, from)| to.set(from.get()));
    }
}
