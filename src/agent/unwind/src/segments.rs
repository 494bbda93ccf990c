//! What the program headers of a loaded object lead to.

use core::ffi::CStr;
use core::slice;

use libc::{Elf64_Phdr, PF_R, PF_X, PT_DYNAMIC, PT_GNU_EH_FRAME, PT_LOAD, PT_NOTE};
use preload::{c_library, page};

use crate::arch::{self, Rule};
use crate::bytes::Bytes;
use crate::{cfi, eh_frame};

const NT_GNU_BUILD_ID: u32 = 3;
/// How far before an instruction the prologue of its function is looked for.
const MAX_FUNCTION_BYTES: u64 = 256 << 10;

/// A program or library that stays loaded for `'a`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Library<'a> {
    /// The start of its first page.
    pub start: u64,
    /// The end of its last segment.
    pub end: u64,
    /// What the loader added to the addresses in its file.
    pub bias: u64,
    /// The path that the library was loaded by. The program's is empty.
    pub path: &'a CStr,
    /// The GNU build id, or nothing.
    pub build_id: &'a [u8],
}

/// The segments of a loaded object.
#[derive(Clone, Copy)]
pub struct Segments<'a> {
    bias: u64,
    headers: &'a [Elf64_Phdr],
}

impl<'a> Segments<'a> {
    /// # Safety
    /// `headers` must be `count` program headers of an object that is loaded with this bias,
    /// and that stays loaded for `'a`.
    pub unsafe fn new(bias: u64, headers: u64, count: u64) -> Self {
        // SAFETY: a loaded object's program headers stay mapped and unchanged.
        Self { bias, headers: unsafe { slice::from_raw_parts(headers as _, count as usize) } }
    }

    /// Each segment of a type, with its address.
    fn of_type(self, kind: u32) -> impl Iterator<Item = (u64, &'a Elf64_Phdr)> {
        let headers = self.headers.iter().filter(move |header| header.p_type == kind);
        headers.map(move |header| (self.bias.wrapping_add(header.p_vaddr), header))
    }

    /// The address of its dynamic section.
    pub fn dynamic(self) -> Option<u64> {
        Some(self.of_type(PT_DYNAMIC).next()?.0)
    }

    /// The bytes from `address` to the end of its segment, if that is one of the readable ones.
    pub fn bytes_at(self, address: u64) -> Option<&'a [u8]> {
        let mut readable = self.of_type(PT_LOAD).filter(|(_, header)| header.p_flags & PF_R != 0);
        let length = readable.find_map(|(start, header)| {
            header.p_memsz.checked_sub(address.checked_sub(start)?).filter(|&length| length > 0)
        })?;
        // SAFETY: the loader has mapped the whole segment.
        Some(unsafe { slice::from_raw_parts(address as *const u8, length as usize) })
    }

    /// The whole segment of code that holds `address`.
    pub fn code(self, address: u64) -> Option<&'a [u8]> {
        let (start, _) = self.of_type(PT_LOAD).find(|&(start, header)| {
            header.p_flags & PF_X != 0 && address.wrapping_sub(start) < header.p_memsz
        })?;
        self.bytes_at(start)
    }

    /// The rule of the instruction at `address`.
    pub fn rule(self, address: u64) -> Option<Rule> {
        let description = self.of_type(PT_GNU_EH_FRAME).next().and_then(|(header, _)| {
            eh_frame::describe(address, header, |start| self.bytes_at(start))
        });
        match &description {
            Some(description) if address < description.end => {
                Some(Rule::of(cfi::row(description, address)?, description.is_signal))
            }
            before => {
                self.rule_without_table(before.as_ref().map_or(0, |before| before.end), address)
            }
        }
    }

    /// The same, where no table covers the code from `gap` up to `address`.
    #[inline(never)]
    fn rule_without_table(self, gap: u64, address: u64) -> Option<Rule> {
        let code = self.code(address)?;
        let segment = code.as_ptr() as u64;
        let start = segment.max(gap).max(address.saturating_sub(MAX_FUNCTION_BYTES));
        let code = code.get((start - segment) as usize..)?;
        if arch::has_frame_pointer(code, address.checked_sub(start)? as usize) {
            return Some(Rule::FRAMED);
        }
        // musl is built with neither tables nor frame pointers, and `musl-gcc` links no index of them.
        arch::rule_by_epilogue(self.code(address).filter(|_| c_library::is_musl())?, address)
    }

    pub fn library(self, path: &'a CStr) -> Option<Library<'a>> {
        let ends = self.of_type(PT_LOAD).map(|(start, header)| start.wrapping_add(header.p_memsz));
        let build_id = self.of_type(PT_NOTE).find_map(|(start, header)| {
            build_id(self.bytes_at(start)?.get(..header.p_memsz as usize)?, header.p_align)
        });
        Some(Library {
            start: page::round_down(self.of_type(PT_LOAD).next()?.0 as usize) as u64,
            end: ends.max()?,
            bias: self.bias,
            path,
            build_id: build_id.unwrap_or(&[]),
        })
    }
}

/// The build id among the notes of a segment with this alignment.
fn build_id(notes: &[u8], alignment: u64) -> Option<&[u8]> {
    let mask = if alignment == 8 { 7 } else { 3 };
    let mut bytes = Bytes(notes);
    loop {
        let (name_size, size, kind) = (bytes.u32()?, bytes.u32()?, bytes.u32()?);
        let mut field = |size: u32| {
            let field = bytes.take(size.into())?;
            bytes.take(bytes.address().wrapping_neg() & mask);
            Some(field)
        };
        if let (b"GNU\0", id, NT_GNU_BUILD_ID) = (field(name_size)?, field(size)?, kind) {
            return Some(id);
        }
    }
}
