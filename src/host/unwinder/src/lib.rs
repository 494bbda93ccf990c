//! Unwinding a stopped thread of another process, by the tables in its memory.

#![forbid(unsafe_code)]

#[cfg(target_arch = "x86_64")]
#[path = "x86_64.rs"]
mod arch;

use std::cell::RefCell;

use gimli::{BaseAddresses, CfaRule, EhFrame, EhFrameHdr, NativeEndian, RegisterRule};
use gimli::{UnwindContext, UnwindSection};
use symbols::ProgramHeader;

pub use arch::Registers;

const MAX_TABLE_BYTES: u64 = 256 << 20;
/// An upper bound on the last entry of `.eh_frame`, whose end no header gives.
const MAX_ENTRY_BYTES: u64 = 64 << 10;

type Bytes<'a> = gimli::EndianSlice<'a, NativeEndian>;
type Entry<'a> = gimli::FrameDescriptionEntry<Bytes<'a>>;

/// Copies of one object's `.eh_frame_hdr` and `.eh_frame`.
pub struct Tables {
    bases: BaseAddresses,
    index: Vec<u8>,
    entries: Vec<u8>,
    context: RefCell<UnwindContext<usize>>,
}

/// What lies beyond a frame.
pub enum Step {
    Caller(Registers),
    /// It is the first of its thread.
    Outermost,
    /// Its rule needs an expression, as that of a signal's frame does, or leads astray.
    Unknown,
}

/// One function, as its table describes it.
pub struct Function {
    pub start: u64,
    pub length: u64,
    /// From each address on, the register and the offset that give its caller's stack pointer.
    pub tops: Vec<(u64, (gimli::Register, i64))>,
}

impl Tables {
    /// `read(address, length)` gives exactly those bytes of the process's memory.
    pub fn read(
        bias: u64,
        segments: &[ProgramHeader],
        read: impl Fn(u64, usize) -> Option<Vec<u8>>,
    ) -> Option<Self> {
        let copy = |start: u64, end: u64| {
            read(start, end.checked_sub(start).filter(|&it| it <= MAX_TABLE_BYTES)? as usize)
        };
        let spans =
            |kind| segments.iter().filter(move |it| it.kind == kind).map(|it| it.span(bias));
        let span = spans(libc::PT_GNU_EH_FRAME).next()?;
        let (index, bases) =
            (copy(span.start, span.end)?, BaseAddresses::default().set_eh_frame_hdr(span.start));
        let header = EhFrameHdr::new(&index, NativeEndian).parse(&bases, 8).ok()?;
        let (start, table) = (header.eh_frame_ptr().direct().ok()?, header.table()?);
        let mut rows = table.iter(&bases);
        let last = std::iter::from_fn(|| rows.next().ok()??.1.direct().ok()).max()?;
        let end = spans(libc::PT_LOAD).find(|span| span.contains(&start))?.end;
        let entries = copy(start, end.min(last.saturating_add(MAX_ENTRY_BYTES)))?;
        Some(Self { bases: bases.set_eh_frame(start), index, entries, context: RefCell::default() })
    }

    fn entry(&self, address: u64) -> Option<(Entry<'_>, EhFrame<Bytes<'_>>)> {
        let header = EhFrameHdr::new(&self.index, NativeEndian).parse(&self.bases, 8).ok()?;
        let entries = EhFrame::new(&self.entries, NativeEndian);
        let found = header.table()?.fde_for_address(
            &entries,
            &self.bases,
            address,
            EhFrame::cie_from_offset,
        );
        Some((found.ok()?, entries))
    }

    /// The function at an address, unless it is longer than `most` or needs an expression.
    pub fn function(&self, address: u64, most: u64) -> Option<Function> {
        let (entry, entries) = self.entry(address).filter(|(entry, _)| entry.len() <= most)?;
        let (mut context, mut tops) = (self.context.borrow_mut(), Vec::new());
        let mut rows = entry.rows(&entries, &self.bases, &mut context).ok()?;
        while let Some(row) = rows.next_row().ok()? {
            let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
            tops.push((row.start_address(), (register, offset)));
        }
        Some(Function { start: entry.initial_address(), length: entry.len(), tops })
    }

    /// Leaves the frame whose instruction lies at `address`, if the table has that.
    pub fn step(
        &self,
        address: u64,
        own: &Registers,
        word: impl Fn(u64) -> Option<u64>,
    ) -> Option<Step> {
        let ((entry, entries), mut context) = (self.entry(address)?, self.context.borrow_mut());
        let row =
            entry.unwind_info_for_address(&entries, &self.bases, &mut context, address).ok()?;
        if row.register(arch::RETURN_ADDRESS) == RegisterRule::Undefined {
            return Some(Step::Outermost);
        }
        let value = |register| match register {
            arch::STACK_POINTER => Some(own.stack_pointer),
            _ => Some(own.saved[arch::SAVED.iter().position(|&it| it == register)?]),
        };
        let caller = || {
            let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
            let stack_pointer =
                value(register)?.checked_add_signed(offset).filter(|&it| it > own.stack_pointer)?;
            let recover = |register| match row.register(register) {
                RegisterRule::Offset(offset) => word(stack_pointer.checked_add_signed(offset)?),
                RegisterRule::Undefined | RegisterRule::SameValue => value(register),
                _ => None,
            };
            let instruction_pointer = recover(arch::RETURN_ADDRESS)?;
            let mut caller = Registers { instruction_pointer, stack_pointer, ..*own };
            for (saved, register) in caller.saved.iter_mut().zip(arch::SAVED) {
                *saved = recover(register)?;
            }
            Some(caller)
        };
        Some(caller().map_or(Step::Unknown, Step::Caller))
    }
}
