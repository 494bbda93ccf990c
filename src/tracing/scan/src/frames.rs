//! Walking a stopped thread's stack by the unwind tables in its memory.

use std::cell::OnceCell;

use unwinder::{Function, Step, Tables};

use crate::arch::{self, Registers};
use crate::glibc;
use crate::memory::Memory;
use crate::objects::Object;

const MAX_FRAMES: usize = 1024;
/// Neither a function nor a frame that is larger is searched for gaps.
const MAX_DECODED_BYTES: u64 = 8 << 10;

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

pub struct Unwinder<'a> {
    memory: &'a Memory<'a>,
    objects: &'a [Object],
    /// For each object.
    tables: Vec<OnceCell<Option<Tables>>>,
}

impl<'a> Unwinder<'a> {
    pub fn new(memory: &'a Memory<'a>, objects: &'a [Object]) -> Self {
        let tables = objects.iter().map(|_| OnceCell::new()).collect();
        Self { memory, objects, tables }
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

    fn tables_at(&self, address: u64) -> Option<&Tables> {
        let at = self.index_at(address)?;
        let Object { bias, segments, .. } = &self.objects[at];
        let read =
            || Tables::read(*bias, segments, |at, length| self.memory.read_exact(at, length));
        self.tables[at].get_or_init(read).as_ref()
    }

    /// The words of a frame that its function never touches, such as those that align it. `top` is
    /// the stack pointer of its caller.
    pub fn gaps(&self, frame: &Frame, top: u64) -> Vec<u64> {
        let used = self.tables_at(frame.address()).and_then(|tables| {
            let Function { start, length, tops } =
                tables.function(frame.address(), MAX_DECODED_BYTES)?;
            let code = self.memory.read_exact(start, length as usize)?;
            let top_at =
                |address| Some(tops[..tops.partition_point(|it| it.0 <= address)].last()?.1);
            arch::used_slots(&code, start, top_at)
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
        match self
            .tables_at(address)
            .and_then(|it| it.step(address, own, |at| self.memory.word(at)))
        {
            Some(Step::Caller(caller)) => Some(caller),
            Some(Step::Outermost | Step::Unknown) => None,
            None => {
                // musl is built without tables. A signal handler returns to code that has no caller.
                frame.object.filter(|it| glibc::is_musl(&it.name))?;
                arch::before_signal(self.memory, own)
                    .is_none()
                    .then(|| arch::caller_by_epilogue(self.memory, *own))?
            }
        }
    }
}
