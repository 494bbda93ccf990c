//! The line of an instruction, from a code object's `co_linetable`, which may hold anything.
//!
//! An instruction that has no line, such as one that the compiler has added, gets the one before it.

/// Where an instruction lies in the source.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Place {
    /// Its line, less the code's first.
    pub lines: i32,
    /// How many bytes of the table decide that.
    pub read: usize,
}

/// For 3.10, whose entries are a number of bytes and a change of line. `offset` is in bytes.
pub fn in_pairs(table: &[u8], offset: usize) -> Place {
    const NO_LINE: i8 = -128;
    let (mut place, mut end) = (Place::default(), 0);
    for &[bytes, change] in table.as_chunks().0 {
        let change = Some(change.cast_signed()).filter(|&it| it != NO_LINE).unwrap_or(0);
        place = Place { lines: place.lines.wrapping_add(change.into()), read: place.read + 2 };
        end += usize::from(bytes);
        if offset < end {
            break;
        }
    }
    place
}

/// For later versions. Only the first byte of an entry has its highest bit set, with the entry's form
/// in the next four and one less than its number of instructions in the rest.
pub fn in_entries(table: &[u8], offset: usize) -> Place {
    let (mut lines, mut end) = (0_i32, 0);
    for (at, &byte) in table.iter().enumerate().filter(|(_, byte)| **byte >= 0x80) {
        if offset < end {
            return Place { lines, read: at };
        }
        lines = lines.wrapping_add(match byte >> 3 & 15 {
            form @ 10..=12 => i32::from(form - 10),
            13 | 14 => signed(table.get(at + 1..).unwrap_or_default()),
            _ => 0,
        });
        end += 2 * (usize::from(byte & 7) + 1);
    }
    Place { lines, read: table.len() }
}

/// Each byte has six bits, the lowest first, and bit 6 if more follow. The number's lowest is its sign.
fn signed(bytes: &[u8]) -> i32 {
    let mut number = 0_u32;
    for (&byte, shift) in bytes.iter().take_while(|&&it| it < 0x80).zip([0, 6, 12, 18, 24, 30]) {
        number |= u32::from(byte & 63) << shift;
        if byte & 64 == 0 {
            break;
        }
    }
    let size = (number >> 1).cast_signed();
    if number & 1 == 0 { size } else { -size }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn pairs_span_their_bytes_and_add_up_their_changes() {
        let table = [4, 1, 0, 127, 2, 3, 2, 0x80, 6, 0xfe];
        let lines = [0, 2, 4, 6, 8, 12, 99].map(|offset| in_pairs(&table, offset).lines);
        assert_eq!(lines, [1, 1, 131, 131, 129, 129, 129]);
        assert_eq!(in_pairs(&table, 4).read, 6);
    }

    #[test]
    fn a_number_that_is_cut_short_ends_at_the_next_entry() {
        assert_eq!(in_entries(&[0xe8, 64 | 2, 0x81, 0], 0), Place { lines: 1, read: 2 });
    }

    #[test]
    fn each_form_of_entry_gives_its_change() {
        // Short, one line on, no line, 100 lines on with no columns, and 3 back in the long form.
        let table = [0x81, 0x11, 0xd8, 4, 9, 0xf8, 0xe8, 64 | 8, 3, 0xf0, 7, 0, 1, 1];
        let lines = [0, 2, 4, 6, 8, 10, 99].map(|offset| in_entries(&table, offset).lines);
        assert_eq!(lines, [0, 0, 1, 1, 101, 98, 98]);
        assert_eq!(in_entries(&table, 8).read, 9);
    }
}
