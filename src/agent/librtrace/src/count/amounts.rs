//! A small block of each size as a count and bytes, which the fast paths load with one instruction.

use resource::Amount;

const STEP: usize = 8;
/// The table has the multiples of 8 below this.
pub const LIMIT: usize = 8192;
/// The offset of the entry for 0. The one before it is for -8, to take a header off a chunk's size.
pub const NO_BYTES: usize = size_of::<Entry>();

#[repr(C, align(16))]
pub struct Entry([u64; 2]);

pub static TABLE: [Entry; 1 + LIMIT / STEP] = {
    let (mut table, mut index) = ([const { Entry([0; 2]) }; 1 + LIMIT / STEP], 0);
    while index < table.len() {
        let Amount { count, bytes } = Amount::one((index * STEP).wrapping_sub(STEP) as u64);
        table[index] = Entry([count, bytes]);
        index += 1;
    }
    table
};

pub fn has(size: usize) -> bool {
    size < LIMIT && size.is_multiple_of(STEP)
}
