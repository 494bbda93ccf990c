//! Numbers and strings as bytes.
//!
//! A number takes 1 to 8 bytes of 7 bits each. The count of low zero bits in the first byte gives
//! the length, so that neither side needs a loop. A zero byte announces 8 plain bytes.

use crate::Damage;

/// The longest string. A longer one is cut, and ends in [`CUT`].
pub const MAX_TEXT: usize = 1 << 20;
const CUT: &[u8] = b"[...]";

pub fn zigzag(difference: u64) -> u64 {
    difference << 1 ^ (difference.cast_signed() >> 63).cast_unsigned()
}

pub fn unzigzag(code: u64) -> u64 {
    code >> 1 ^ (code & 1).wrapping_neg()
}

/// The bytes of a number, and how many of them it takes.
#[inline(always)]
pub fn pack(value: u64) -> ([u8; 16], usize) {
    if value >> 56 != 0 {
        return ((u128::from(value) << 8).to_le_bytes(), 9);
    }
    // Equal to a division by 7 in this range.
    let extra = ((value | 1).ilog2() * 37) >> 8;
    (u128::from((value << 1 | 1) << extra).to_le_bytes(), extra as usize + 1)
}

/// The same, faster, for a number below 2^21.
#[inline(always)]
pub fn pack_small(value: u64) -> Option<([u8; 4], usize)> {
    let extra = usize::from(value >= 1 << 7) + usize::from(value >= 1 << 14);
    (value < 1 << 21).then(|| ((((value as u32) << 1 | 1) << extra).to_le_bytes(), extra + 1))
}

/// Appends fields to a buffer.
pub trait Put {
    fn number(&mut self, value: impl Into<u64>);
    /// As `number`, and faster where nearly all values are below 128.
    fn short_number(&mut self, value: u64);
    fn text(&mut self, bytes: &[u8]);
    /// A type, a length, and the fields that `fill` appends.
    fn record(&mut self, tag: u64, fill: impl FnOnce(&mut Self));
}

impl Put for Vec<u8> {
    #[inline(always)]
    fn number(&mut self, value: impl Into<u64>) {
        let (bytes, used) = pack(value.into());
        let end = self.len() + used;
        self.extend_from_slice(&bytes);
        self.truncate(end);
    }

    #[inline(always)]
    fn short_number(&mut self, value: u64) {
        if value < 128 { self.push((value << 1 | 1) as u8) } else { self.number(value) }
    }

    fn text(&mut self, bytes: &[u8]) {
        if bytes.len() > MAX_TEXT {
            return self.text(&[&bytes[..MAX_TEXT - CUT.len()], CUT].concat());
        }
        self.number(bytes.len() as u64);
        self.extend_from_slice(bytes);
    }

    fn record(&mut self, tag: u64, fill: impl FnOnce(&mut Self)) {
        let mut fields = Vec::new();
        fill(&mut fields);
        self.number(tag);
        self.number(fields.len() as u64);
        self.append(&mut fields);
    }
}

/// Takes fields from the front of some bytes.
#[derive(Clone, Copy, Debug, Default)]
pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    #[inline(always)]
    pub fn number(&mut self) -> Result<u64, Damage> {
        match self.0.first_chunk().map(|&bytes| u64::from_le_bytes(bytes)) {
            Some(word) if word & 0xff != 0 => {
                let (value, length) = unpack(word);
                self.0 = &self.0[length..];
                Ok(value)
            }
            _ => self.long_or_last_number(),
        }
    }

    /// As `number`, and faster where nearly all values are below 128.
    #[inline(always)]
    pub fn short_number(&mut self) -> Result<u64, Damage> {
        match self.0.split_first() {
            Some((first, rest)) if first & 1 != 0 => {
                self.0 = rest;
                Ok((first >> 1).into())
            }
            _ => self.number(),
        }
    }

    #[cold]
    fn long_or_last_number(&mut self) -> Result<u64, Damage> {
        let first = *self.0.first().ok_or(Damage::Overrun)?;
        let bytes = self.take(u64::from(first.trailing_zeros()) + 1)?;
        let mut word = [0; 8];
        if first == 0 {
            word.copy_from_slice(&bytes[1..]);
            return Ok(u64::from_le_bytes(word));
        }
        word[..bytes.len()].copy_from_slice(bytes);
        Ok(unpack(u64::from_le_bytes(word)).0)
    }

    /// A number that must fit `T`.
    #[inline(always)]
    pub fn small<T: TryFrom<u64>>(&mut self) -> Result<T, Damage> {
        self.number()?.try_into().map_err(|_| Damage::Value)
    }

    pub fn take(&mut self, length: u64) -> Result<&'a [u8], Damage> {
        let length = usize::try_from(length).map_err(|_| Damage::Overrun)?;
        self.0.split_off(..length).ok_or(Damage::Overrun)
    }

    /// A length and that many bytes.
    pub fn bytes(&mut self) -> Result<&'a [u8], Damage> {
        let length = self.number()?;
        self.take(length)
    }

    pub fn text(&mut self) -> Result<&'a [u8], Damage> {
        Some(self.bytes()?).filter(|text| text.len() <= MAX_TEXT).ok_or(Damage::LongText)
    }

    /// A count of at most `limit`, and that many items.
    pub fn list<T>(
        &mut self,
        limit: usize,
        mut item: impl FnMut(&mut Self) -> Result<T, Damage>,
    ) -> Result<Vec<T>, Damage> {
        let count: usize = self.small()?;
        if count > limit {
            Err(Damage::LongList(limit))
        } else {
            (0..count).map(|_| item(self)).collect()
        }
    }

    /// A record's type and its fields.
    pub fn record(&mut self) -> Result<(u64, Self), Damage> {
        Ok((self.number()?, Self(self.bytes()?)))
    }
}

/// Passes over a record of an unknown type, if that type is one of the optional ones.
pub fn skip_record(tag: u64) -> Result<(), Damage> {
    const FIRST_OPTIONAL: u64 = 64;
    if tag >= FIRST_OPTIONAL { Ok(()) } else { Err(Damage::UnknownRecord(tag)) }
}

#[inline(always)]
fn unpack(word: u64) -> (u64, usize) {
    let length = word.trailing_zeros() + 1;
    let unused = 64 - 8 * length;
    (word << unused >> (unused + length), length as usize)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_of_every_width_come_back_and_take_seven_bits_a_byte() {
        for bits in 1..=64_usize {
            for value in [1 << (bits - 1), u64::MAX >> (64 - bits)] {
                let mut bytes = Vec::new();
                bytes.number(value);
                assert_eq!(bytes.len(), bits.div_ceil(7).min(9));
                assert_eq!(Cursor(&bytes).number(), Ok(value));
                assert_eq!(Cursor(&bytes[..bytes.len() - 1]).number(), Err(Damage::Overrun));
                bytes.extend([0xff; 8]);
                assert_eq!(Cursor(&bytes).number(), Ok(value));
                assert_eq!(unzigzag(zigzag(value)), value);
            }
        }
    }

    #[test]
    fn an_overlong_text_is_marked_as_cut() {
        let mut bytes = Vec::new();
        bytes.text(&vec![b'x'; MAX_TEXT + 1]);
        let text = Cursor(&bytes).text().unwrap();
        assert!(text.len() == MAX_TEXT && text.ends_with(b"x[...]"));
    }
}
