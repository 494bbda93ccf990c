//! A row of the unwind table in one word, and the step from a frame to its caller.

#![forbid(unsafe_code)]

use super::registers::{FRAME_POINTER, Registers, STACK_POINTER};
use crate::row::{Cfa, Row, Saved};

/// `sp' = sp + offset`
const FROM_SP: u32 = 4;
/// `sp' = fp + offset`
const FROM_FP: u32 = 5;
/// `sp' = *(fp - offset)` and `fp' = *fp`: GCC's frame with a realigned stack.
const REALIGNED: u32 = 3;
/// Every register is in the `ucontext_t` at `sp`.
const SIGNAL: u32 = 2;
/// No table says how to go on, so [`Rule::step`] does not.
const NO_TABLE: u32 = 0;
/// The slot and offset of a frame that begins with `push rbp; mov rbp, rsp`.
const PLAIN_FRAME: u32 = 2 << 3 | 2 << 9;

const CONTEXT_FP: u64 = 120;
const CONTEXT_SP: u64 = 160;
const CONTEXT_IP: u64 = 168;

/// How to get from a frame to its caller, whose return address is `*(sp' - 8)`.
///
/// From the lowest bit: 3 of kind; 6 of `slot`, where `fp' = *(sp' - 8 * slot)` unless that
/// is 0; then the offset in words. So the rule of an ordinary frame is a small number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rule(pub u32);

impl Rule {
    /// The caller cannot be found.
    pub const UNKNOWN: Self = Self(0);
    /// There is no caller: the thread began here.
    pub const ENTRY: Self = Self(1);
    /// The code has no table, and is seen to keep a frame pointer.
    pub const FRAMED: Self = Self(NO_TABLE | PLAIN_FRAME);
    /// The code is in no object, and may keep a frame pointer.
    pub const GENERATED: Self = Self(Self::FRAMED.0 | 1 << 9);

    /// The frame is the kernel's, for a signal handler.
    pub const OF_SIGNAL: Self = Self(SIGNAL);

    /// The rule of a frame of this many bytes, with its return address. It may keep its caller's
    /// frame pointer so many bytes below its top.
    pub fn of_frame(bytes: i32, saved_at: Option<i32>) -> Option<Self> {
        let slot = u32::try_from(saved_at.unwrap_or(0) / 8).ok().filter(|&slot| slot < 1 << 6)?;
        let words = u32::try_from(bytes / 8).ok().filter(|&words| words < 1 << 23)?;
        Some(Self(FROM_SP | slot << 3 | words << 9))
    }

    /// The rule that says what `row` does.
    pub fn of(row: Row, is_signal: bool) -> Self {
        let rule = match row {
            Row { return_address: Saved::Undefined, .. } => Some(Self::ENTRY),
            Row { cfa, .. } if is_signal => {
                (cfa == Cfa::Behind(STACK_POINTER, CONTEXT_SP as i32)).then_some(Self(SIGNAL))
            }
            Row { return_address: Saved::AtCfa(-8), stack_pointer: Saved::Unchanged, .. } => {
                Self::of_call(row)
            }
            _ => None,
        };
        rule.unwrap_or(Self::UNKNOWN)
    }

    fn of_call(row: Row) -> Option<Self> {
        let words = |bytes: i32, bits: u32| {
            u32::try_from(bytes).ok().filter(|n| n % 8 == 0 && n / 8 < 1 << bits).map(|n| n / 8)
        };
        let (kind, offset) = match row.cfa {
            Cfa::At(STACK_POINTER, offset) => (FROM_SP, offset),
            Cfa::At(FRAME_POINTER, offset) => (FROM_FP, offset),
            Cfa::Behind(FRAME_POINTER, offset) => (REALIGNED, offset.checked_neg()?),
            _ => return None,
        };
        let slot = match (kind, row.frame_pointer) {
            (REALIGNED, Saved::AtFramePointer) | (FROM_SP | FROM_FP, Saved::Unchanged) => 0,
            (FROM_SP | FROM_FP, Saved::AtCfa(saved @ ..0)) => words(-i32::from(saved), 6)?,
            _ => return None,
        };
        Some(Self(kind | slot << 3 | words(offset, 23)? << 9))
    }

    fn kind(self) -> u32 {
        self.0 & 7
    }

    /// How far below the caller's stack pointer its frame pointer is saved, or 0.
    fn saved_at(self) -> u64 {
        (self.0 & 0x1f8).into()
    }

    fn offset(self) -> u64 {
        u64::from(self.0 >> 9) * 8
    }

    /// The caller of `frame`. `read` gives the word at an address, if that is readable.
    #[inline(always)]
    pub fn step(
        self,
        frame: Registers,
        mut read: impl FnMut(u64) -> Option<u64>,
    ) -> Option<Registers> {
        // The two common kinds share a bit, which spares them a jump table.
        let (sp, mut fp) = if self.0 & FROM_SP & FROM_FP != 0 {
            let base = if self.kind() == FROM_SP { frame.sp } else { frame.fp };
            (base.wrapping_add(self.offset()), frame.fp)
        } else if self.kind() == REALIGNED {
            (read(frame.fp.wrapping_sub(self.offset()))?, read(frame.fp)?)
        } else if self.kind() == SIGNAL {
            let mut saved = |offset| read(frame.sp.wrapping_add(offset));
            // The interrupted instruction has yet to run, so its address stands as it is.
            let address = saved(CONTEXT_IP)?;
            return Some(Registers { pc: address, sp: saved(CONTEXT_SP)?, fp: saved(CONTEXT_FP)? });
        } else {
            return None;
        };
        if sp <= frame.sp {
            return None;
        }
        // A return address is that of the instruction after the call, which may belong to
        // another line or another function.
        let address = read(sp.wrapping_sub(8))?.checked_sub(1)?;
        if self.saved_at() != 0 {
            fp = read(sp.wrapping_sub(self.saved_at()))?;
        }
        Some(Registers { pc: address, sp, fp })
    }

    /// Whether the way on is [`Self::follow_frame_pointer`], whose result must be checked.
    #[inline(always)]
    pub fn needs_checks(self) -> bool {
        self == Self::FRAMED || self == Self::GENERATED
    }

    /// The caller of `frame`, if its frame pointer is what the name says.
    pub fn follow_frame_pointer(
        frame: Registers,
        read: impl FnMut(u64) -> Option<u64>,
    ) -> Option<Registers> {
        Self(FROM_FP | PLAIN_FRAME).step(frame, read)
    }

    /// Whether a walk from a frame with this rule depends on that frame's `fp`.
    #[inline(always)]
    pub fn needs_fp(self, caller_needs_fp: bool) -> bool {
        let passes_on = (self.kind() == FROM_SP) & (self.saved_at() == 0);
        matches!(self.kind(), FROM_FP | REALIGNED | NO_TABLE) | (passes_on & caller_needs_fp)
    }

    /// Names the address and value of each word that made [`Self::step`] go from `frame` to
    /// `caller`, in the reverse of the order in which it read them. There are at most three.
    #[inline(always)]
    pub fn words_read(
        self,
        frame: Registers,
        caller: Registers,
        caller_needs_fp: bool,
        mut note: impl FnMut(u64, u64),
    ) {
        if self.kind() == SIGNAL {
            if caller_needs_fp {
                note(frame.sp.wrapping_add(CONTEXT_FP), caller.fp);
            }
            note(frame.sp.wrapping_add(CONTEXT_SP), caller.sp);
            return note(frame.sp.wrapping_add(CONTEXT_IP), caller.pc);
        }
        if caller_needs_fp && self.saved_at() != 0 {
            note(caller.sp.wrapping_sub(self.saved_at()), caller.fp);
        }
        note(caller.sp.wrapping_sub(8), caller.pc.wrapping_add(1));
        if self.kind() == REALIGNED {
            if caller_needs_fp {
                note(frame.fp, caller.fp);
            }
            note(frame.fp.wrapping_sub(self.offset()), caller.sp);
        }
    }
}
