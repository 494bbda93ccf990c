//! Walking a stopped thread's stack by the unwind tables in its memory.

use std::cell::{OnceCell, RefCell};

use gimli::{
    BaseAddresses, CfaRule, EhFrame, EhFrameHdr, NativeEndian, RegisterRule, UnwindContext,
    UnwindSection,
};

use crate::arch::{self, Registers};
use crate::glibc;
use crate::memory::Memory;
use crate::objects::Object;

const MAX_FRAMES: usize = 1024;
const MAX_TABLE_BYTES: u64 = 256 << 20;
/// An upper bound on the last entry of `.eh_frame`, whose end no header gives.
const MAX_ENTRY_BYTES: u64 = 64 << 10;
/// Neither a function nor a frame that is larger is searched for gaps.
const MAX_DECODED_BYTES: u64 = 8 << 10;

type Bytes<'a> = gimli::EndianSlice<'a, NativeEndian>;
type Entry<'a> = gimli::FrameDescriptionEntry<Bytes<'a>>;

/// One frame, with the registers as its code has them.
pub struct Frame<'a> {
    pub registers: Registers,
    /// The object that holds its code.
    pub object: Option<&'a Object>,
    /// Whether it was stopped at any instruction, and not in a call.
    is_innermost: bool,
}

impl Frame<'_> {
    /// An address inside its instruction.
    pub fn address(&self) -> u64 {
        self.registers.instruction_pointer.wrapping_sub((!self.is_innermost).into())
    }
}

/// Copies of one object's `.eh_frame_hdr` and `.eh_frame`.
struct Tables {
    bases: BaseAddresses,
    index: Vec<u8>,
    entries: Vec<u8>,
}

impl Tables {
    fn read(memory: &Memory, object: &Object) -> Option<Self> {
        let copy = |start: u64, end: u64| {
            memory.read_exact(
                start,
                end.checked_sub(start).filter(|&it| it <= MAX_TABLE_BYTES)? as usize,
            )
        };
        let span = object.span(object.segments.iter().find(|it| it.kind == libc::PT_GNU_EH_FRAME)?);
        let (index, bases) =
            (copy(span.start, span.end)?, BaseAddresses::default().set_eh_frame_hdr(span.start));
        let header = EhFrameHdr::new(&index, NativeEndian).parse(&bases, 8).ok()?;
        let (start, table) = (header.eh_frame_ptr().direct().ok()?, header.table()?);
        let mut rows = table.iter(&bases);
        let last = std::iter::from_fn(|| rows.next().ok()??.1.direct().ok()).max()?;
        let entries =
            copy(start, object.segment_at(start)?.end.min(last.saturating_add(MAX_ENTRY_BYTES)))?;
        Some(Self { bases: bases.set_eh_frame(start), index, entries })
    }
}

pub struct Unwinder<'a> {
    memory: &'a Memory<'a>,
    objects: &'a [Object],
    /// For each object.
    tables: Vec<OnceCell<Option<Tables>>>,
    context: RefCell<UnwindContext<usize>>,
}

impl<'a> Unwinder<'a> {
    pub fn new(memory: &'a Memory<'a>, objects: &'a [Object]) -> Self {
        let tables = objects.iter().map(|_| OnceCell::new()).collect();
        Self { memory, objects, tables, context: RefCell::default() }
    }

    /// The frames from the innermost on, as far as tables describe them, up to the start of a signal
    /// handler or of a fiber. There is at least one.
    pub fn frames(&self, registers: Registers) -> Vec<Frame<'a>> {
        let caller = |frame: &Frame| match self.is_start_of_fiber(frame) {
            true => None,
            false => self.step(frame).map(|caller| self.frame(caller, false)),
        };
        std::iter::successors(Some(self.frame(registers, true)), caller).take(MAX_FRAMES).collect()
    }

    pub fn is_start_of_fiber(&self, frame: &Frame) -> bool {
        frame.object.is_some_and(|it| it.role.is_runtime())
            && arch::is_start_of_fiber(self.memory, &frame.registers)
    }

    fn index_at(&self, address: u64) -> Option<usize> {
        self.objects.iter().position(|object| object.segment_at(address).is_some())
    }

    fn frame(&self, registers: Registers, is_innermost: bool) -> Frame<'a> {
        let object = self.index_at(registers.instruction_pointer).map(|index| &self.objects[index]);
        Frame { registers, object, is_innermost }
    }

    /// Calls `read` with the entry of the unwind table for an address.
    fn with_entry<T>(
        &self,
        address: u64,
        read: impl FnOnce(&Entry, &EhFrame<Bytes>, &BaseAddresses) -> Option<T>,
    ) -> Option<T> {
        let at = self.index_at(address)?;
        let Tables { bases, index, entries } = self.tables[at]
            .get_or_init(|| Tables::read(self.memory, &self.objects[at]))
            .as_ref()?;
        let (header, entries) = (
            EhFrameHdr::new(index, NativeEndian).parse(bases, 8).ok()?,
            EhFrame::new(entries, NativeEndian),
        );
        read(
            &header
                .table()?
                .fde_for_address(&entries, bases, address, EhFrame::cie_from_offset)
                .ok()?,
            &entries,
            bases,
        )
    }

    /// The words of a frame that its function never touches, such as those that align it. `top` is
    /// the stack pointer of its caller.
    pub fn gaps(&self, frame: &Frame, top: u64) -> Vec<u64> {
        let used = self.with_entry(frame.address(), |entry, entries, bases| {
            let size = Some(entry.len()).filter(|&it| it <= MAX_DECODED_BYTES)?;
            let code = self.memory.read_exact(entry.initial_address(), size as usize)?;
            let (mut context, mut tops) = (self.context.borrow_mut(), Vec::new());
            let mut rows = entry.rows(entries, bases, &mut context).ok()?;
            while let Some(row) = rows.next_row().ok()? {
                let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else {
                    return None;
                };
                tops.push((row.start_address(), (register, offset)));
            }
            let top_at =
                |address| Some(tops[..tops.partition_point(|it| it.0 <= address)].last()?.1);
            arch::used_slots(&code, entry.initial_address(), top_at)
        });
        let Some(used) = used.filter(|_| top - frame.registers.stack_pointer <= MAX_DECODED_BYTES)
        else {
            return Vec::new();
        };
        let is_gap = |&word: &u64| {
            let offset = word.wrapping_sub(top).cast_signed();
            used.iter().all(|slot| slot.end <= offset || offset + 8 <= slot.start)
        };
        (frame.registers.stack_pointer.next_multiple_of(8)..top).step_by(8).filter(is_gap).collect()
    }

    /// The registers of a frame's caller. A rule that needs an expression ends the walk, as that
    /// of a signal's frame does.
    fn step(&self, frame: &Frame) -> Option<Registers> {
        let (address, own) = (frame.address(), &frame.registers);
        let row = self.with_entry(address, |entry, entries, bases| {
            entry
                .unwind_info_for_address(entries, bases, &mut self.context.borrow_mut(), address)
                .ok()
                .cloned()
        });
        let Some(row) = row else {
            // musl is built without tables. A signal handler returns to code that has no caller.
            frame.object.filter(|it| glibc::is_musl(&it.name))?;
            return arch::before_signal(self.memory, own)
                .is_none()
                .then(|| arch::caller_by_epilogue(self.memory, *own))?;
        };
        let value = |register| match register {
            arch::STACK_POINTER => Some(own.stack_pointer),
            _ => Some(own.saved[arch::SAVED.iter().position(|&it| it == register)?]),
        };
        let &CfaRule::RegisterAndOffset { register, offset } = row.cfa() else { return None };
        let stack_pointer =
            value(register)?.checked_add_signed(offset).filter(|&it| it > own.stack_pointer)?;
        let recover = |register| match row.register(register) {
            RegisterRule::Offset(offset) => {
                self.memory.word(stack_pointer.checked_add_signed(offset)?)
            }
            RegisterRule::Undefined | RegisterRule::SameValue => value(register),
            _ => None,
        };
        let mut caller = Registers {
            instruction_pointer: recover(arch::RETURN_ADDRESS)?,
            stack_pointer,
            ..*own
        };
        for (saved, register) in caller.saved.iter_mut().zip(arch::SAVED) {
            *saved = recover(register)?;
        }
        Some(caller)
    }
}
