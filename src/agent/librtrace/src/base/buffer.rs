//! Building short text without `core::fmt`, which can panic.

/// Up to `N` bytes of text. What does not fit is dropped.
pub struct Buffer<const N: usize> {
    bytes: [u8; N],
    length: usize,
}

impl<const N: usize> Buffer<N> {
    pub const fn new() -> Self {
        Self { bytes: [0; N], length: 0 }
    }

    pub fn clear(&mut self) -> &mut Self {
        self.length = 0;
        self
    }

    pub fn extend(&mut self, text: impl IntoIterator<Item = u8>) -> &mut Self {
        for (slot, byte) in self.bytes.iter_mut().skip(self.length).zip(text) {
            *slot = byte;
            self.length += 1;
        }
        self
    }

    pub fn text(&mut self, text: &[u8]) -> &mut Self {
        self.extend(text.iter().copied())
    }

    pub fn number<const BASE: u32>(&mut self, number: u32) -> &mut Self {
        let powers = (0..=number.checked_ilog(BASE).unwrap_or(0)).rev();
        let digit = |power| number.checked_div(BASE.wrapping_pow(power)).unwrap_or(0) % BASE;
        self.extend(powers.map(|power| b"0123456789abcdef"[digit(power) as usize % 16]))
    }

    pub fn bytes(&self) -> &[u8] {
        self.bytes.get(..self.length).unwrap_or_default()
    }
}

/// The FNV-1a hash of some bytes.
pub fn hash(bytes: &[u8]) -> u64 {
    bytes.iter().fold(0xcbf2_9ce4_8422_2325, |hash, &byte| {
        (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3)
    })
}
