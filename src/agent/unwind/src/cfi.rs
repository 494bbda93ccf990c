//! Runs call frame instructions, keeping only what a walk up the stack needs.

#![forbid(unsafe_code)]

use crate::arch::{self, FRAME_POINTER, STACK_POINTER};
use crate::bytes::Bytes;
use crate::eh_frame::Description;
use crate::row::{Cfa, Row, Saved};

/// How deeply `DW_CFA_remember_state` may nest. Compilers use one level.
const MAX_SAVED_ROWS: usize = 4;

struct Machine<'a> {
    description: &'a Description<'a>,
    target: u64,
    location: u64,
    row: Row,
    initial: Row,
    saved_rows: [Row; MAX_SAVED_ROWS],
    depth: usize,
}

/// The row that holds at `address`, unless the instructions are damaged or unknown.
#[inline(never)]
pub fn row(description: &Description<'_>, address: u64) -> Option<Row> {
    let blank = Row::default();
    let mut machine = Machine {
        description,
        target: address,
        location: description.start,
        row: blank,
        initial: blank,
        saved_rows: [blank; MAX_SAVED_ROWS],
        depth: 0,
    };
    for instructions in [description.initial, description.instructions] {
        machine.initial = machine.row;
        let mut bytes = Bytes(instructions);
        while machine.location <= address
            && let Some(opcode) = bytes.u8()
        {
            machine.execute(opcode, &mut bytes)?;
        }
    }
    Some(machine.row)
}

impl Row {
    /// Where the row keeps a DWARF register, if a walk needs that register.
    fn column(&mut self, register: u64, return_register: u64) -> Option<&mut Saved> {
        match register {
            _ if register == return_register => Some(&mut self.return_address),
            _ if register == u64::from(FRAME_POINTER) => Some(&mut self.frame_pointer),
            _ if register == u64::from(STACK_POINTER) => Some(&mut self.stack_pointer),
            _ => None,
        }
    }
}

impl Machine<'_> {
    /// Carries out one instruction. The comments give the names less `DW_CFA_`.
    fn execute(&mut self, opcode: u8, bytes: &mut Bytes<'_>) -> Option<()> {
        let low = u64::from(opcode & 0x3f);
        let alignment = self.description.data_alignment;
        let scaled = |factor: i64| factor.wrapping_mul(alignment);
        let at_cfa = |factor| i16::try_from(scaled(factor)).map_or(Saved::Other, Saved::AtCfa);
        match opcode {
            0x00 => {}                                                                 // nop
            0x01 => self.location = bytes.pointer(self.description.pointer_encoding)?, // set_loc
            0x02 => self.advance(bytes.u8()?.into()), // advance_loc1
            0x03 => self.advance(bytes.u16()?.into()), // advance_loc2
            0x04 => self.advance(bytes.u32()?.into()), // advance_loc4
            0x05 => self.set(bytes.uleb()?, at_cfa(bytes.uleb()? as i64)), // offset_extended
            0x06 => self.restore(bytes.uleb()?),      // restore_extended
            0x07 => self.set(bytes.uleb()?, Saved::Undefined), // undefined
            0x08 => self.set(bytes.uleb()?, Saved::Unchanged), // same_value
            // register, val_offset, val_offset_sf
            0x09 | 0x14 | 0x15 => self.set(bytes.uleb()?, bytes.uleb().map(|_| Saved::Other)?),
            // remember_state
            0x0a => {
                *self.saved_rows.get_mut(self.depth)? = self.row;
                self.depth += 1;
            }
            // restore_state
            0x0b => {
                self.depth = self.depth.checked_sub(1)?;
                self.row = *self.saved_rows.get(self.depth)?;
            }
            0x0c => self.define(bytes.uleb()?, bytes.uleb()? as i64), // def_cfa
            // def_cfa_register
            0x0d => match (bytes.uleb()?, self.row.cfa) {
                (register, Cfa::At(_, offset)) => self.define(register, offset.into()),
                _ => self.row.cfa = Cfa::Other,
            },
            0x0e => self.move_cfa(bytes.uleb()? as i64), // def_cfa_offset
            // def_cfa_expression
            0x0f => self.row.cfa = arch::cfa_expression(bytes.block()?, self.target),
            0x10 => self.set(bytes.uleb()?, arch::saved_expression(bytes.block()?)), // expression
            0x11 => self.set(bytes.uleb()?, at_cfa(bytes.sleb()?)), // offset_extended_sf
            0x12 => self.define(bytes.uleb()?, scaled(bytes.sleb()?)), // def_cfa_sf
            0x13 => self.move_cfa(scaled(bytes.sleb()?)),           // def_cfa_offset_sf
            0x16 => self.set(bytes.uleb()?, bytes.block().map(|_| Saved::Other)?), // val_expression
            0x2e => _ = bytes.uleb()?,                              // GNU_args_size
            0x40..0x80 => self.advance(low),                        // advance_loc
            0x80..0xc0 => self.set(low, at_cfa(bytes.uleb()? as i64)), // offset
            0xc0.. => self.restore(low),                            // restore
            _ => return None,
        }
        Some(())
    }

    fn advance(&mut self, steps: u64) {
        let distance = steps.saturating_mul(self.description.code_alignment);
        self.location = self.location.saturating_add(distance);
    }

    fn set(&mut self, register: u64, saved: Saved) {
        if let Some(column) = self.row.column(register, self.description.return_register) {
            *column = saved;
        }
    }

    fn restore(&mut self, register: u64) {
        if let Some(&mut saved) = self.initial.column(register, self.description.return_register) {
            self.set(register, saved);
        }
    }

    fn define(&mut self, register: u64, offset: i64) {
        self.row.cfa = match (register.try_into(), offset.try_into()) {
            (Ok(register), Ok(offset)) => Cfa::At(register, offset),
            _ => Cfa::Other,
        };
    }

    fn move_cfa(&mut self, offset: i64) {
        match self.row.cfa {
            Cfa::At(register, _) => self.define(register.into(), offset),
            _ => self.row.cfa = Cfa::Other,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn row_at(instructions: &[u8], address: u64) -> Option<(Cfa, Saved)> {
        let description = Description {
            start: 0,
            end: 0,
            code_alignment: 1,
            data_alignment: -8,
            return_register: 16,
            pointer_encoding: 0,
            is_signal: false,
            initial: &[0x0c, 7, 8, 0x90, 1],
            instructions,
        };
        row(&description, address).map(|row| (row.cfa, row.frame_pointer))
    }

    #[test]
    fn rows_follow_a_prologue_and_an_early_return() {
        // 0: push rbp; 1: mov rbp, rsp; 4: ...; 9: pop rbp; 10: ret; 11: ...
        let code =
            [0x41, 0x0e, 16, 0x86, 2, 0x43, 0x0d, 6, 0x46, 0x0a, 0x0c, 7, 8, 0xc6, 0x41, 0x0b];
        assert_eq!(row_at(&code, 0), Some((Cfa::At(7, 8), Saved::Unchanged)));
        assert_eq!(row_at(&code, 3), Some((Cfa::At(7, 16), Saved::AtCfa(-16))));
        assert_eq!(row_at(&code, 9), Some((Cfa::At(6, 16), Saved::AtCfa(-16))));
        assert_eq!(row_at(&code, 10), Some((Cfa::At(7, 8), Saved::Unchanged)));
        assert_eq!(row_at(&code, 11), row_at(&code, 9));
    }

    #[test]
    fn a_realigned_stack_is_found_through_the_frame_pointer() {
        let code = [0x10, 6, 2, 0x76, 0, 0x0f, 3, 0x76, 0x58, 0x06];
        assert_eq!(row_at(&code, 0), Some((Cfa::Behind(6, -40), Saved::AtFramePointer)));
    }

    #[test]
    fn a_plt_stub_has_pushed_a_word_from_its_eleventh_byte_on() {
        let code = [0x0f, 11, 0x77, 8, 0x80, 0, 0x3f, 0x1a, 0x3b, 0x2a, 0x33, 0x24, 0x22];
        assert_eq!(row_at(&code, 0x2a).unwrap().0, Cfa::At(7, 8));
        assert_eq!(row_at(&code, 0x2b).unwrap().0, Cfa::At(7, 16));
    }

    #[test]
    fn damaged_instructions_give_no_row() {
        for code in [&[0x0b][..], &[0x0a; MAX_SAVED_ROWS + 1], &[0x0c, 7], &[0x0f, 9, 0], &[0x3f]] {
            assert_eq!(row_at(code, 0), None, "{code:x?}");
        }
    }
}
