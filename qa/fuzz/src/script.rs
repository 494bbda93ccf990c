//! Fuzzed bytes as a series of choices.

/// Gives zeroes once it is used up.
pub struct Script<'a>(pub &'a [u8]);

impl<'a> Script<'a> {
    /// The next byte, if there is one.
    pub fn step(&mut self) -> Option<u8> {
        self.0.split_off_first().copied()
    }

    /// The next byte.
    pub fn byte(&mut self) -> u8 {
        self.step().unwrap_or(0)
    }

    /// Yes or no.
    pub fn flag(&mut self) -> bool {
        self.byte() & 1 != 0
    }

    /// One of up to 256 things.
    pub fn pick<T: Copy>(&mut self, all: &[T]) -> T {
        all[usize::from(self.byte()) % all.len()]
    }

    /// Most often a small number, an address or one at an edge, so that they meet and overflow.
    pub fn number(&mut self) -> u64 {
        match u64::from(self.byte()) {
            small @ ..64 => small,
            page @ 64..128 => (page - 64) << 11,
            bit @ 128..192 => 1 << (bit - 128),
            bit @ 192..240 => u64::MAX >> (bit - 192),
            near @ 240..248 => u64::MAX - (near - 240),
            _ => u64::from_le_bytes(std::array::from_fn(|_| self.byte())),
        }
    }

    /// Up to 63 bytes.
    pub fn text(&mut self) -> &'a [u8] {
        let length = usize::from(self.byte() % 64).min(self.0.len());
        self.0.split_off(..length).unwrap_or_default()
    }
}
