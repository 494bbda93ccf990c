//! What the loader reads of an ELF file: its header and program headers, on disk or in memory.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::Path;

use object::elf::{self, FileHeader32, FileHeader64, ProgramHeader64, Sym64};
use object::read::elf::{FileHeader, SectionHeader, Sym};
use object::{Endianness, pod};

use crate::Error;
use crate::elf::{Elf, c_string, open_regular};

/// The first bytes of every ELF file.
pub const ELF_MAGIC: [u8; 4] = elf::ELFMAG;

type Header = FileHeader64<Endianness>;

/// One entry of the program header table.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ProgramHeader {
    /// A `PT_` value.
    pub kind: u32,
    /// `PF_` bits.
    pub flags: u32,
    pub offset: u64,
    pub file_size: u64,
    /// Its link-time address.
    pub address: u64,
    pub memory_size: u64,
    pub alignment: u64,
}

impl ProgramHeader {
    /// Its addresses in an object that is loaded with this bias.
    pub fn span(&self, bias: u64) -> Range<u64> {
        let start = bias.wrapping_add(self.address);
        start..start.saturating_add(self.memory_size)
    }
}

/// The program headers of a 64-bit ELF image. `read(offset, length)` gives exactly those bytes of
/// it, from a file or from the memory of a process.
pub fn program_headers(read: impl Fn(u64, usize) -> Option<Vec<u8>>) -> Option<Vec<ProgramHeader>> {
    let bytes = read(0, size_of::<Header>())?;
    let header = Header::parse(&bytes[..]).ok()?;
    let endian = header.endian().ok()?;
    let length = usize::from(header.e_phnum(endian)) * size_of::<ProgramHeader64<Endianness>>();
    decode_table(&read(header.e_phoff(endian), length)?, endian)
}

/// The entries of a table that was copied out of a process of this host.
pub fn native_program_headers(table: &[u8]) -> Option<Vec<ProgramHeader>> {
    decode_table(table, Endianness::default())
}

fn decode_table(table: &[u8], endian: Endianness) -> Option<Vec<ProgramHeader>> {
    let entries = pod::slice_from_all_bytes::<ProgramHeader64<Endianness>>(table).ok()?;
    let decode = |entry: &ProgramHeader64<Endianness>| ProgramHeader {
        kind: entry.p_type.get(endian),
        flags: entry.p_flags.get(endian),
        offset: entry.p_offset.get(endian),
        file_size: entry.p_filesz.get(endian),
        address: entry.p_vaddr.get(endian),
        memory_size: entry.p_memsz.get(endian),
        alignment: entry.p_align.get(endian),
    };
    Some(entries.iter().map(decode).collect())
}

/// How a program is loaded.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Executable {
    Elf32,
    Elf64 {
        /// An `EM_` value.
        machine: u16,
        /// The path of its dynamic loader, unless it is static.
        interpreter: Option<Vec<u8>>,
    },
}

impl Executable {
    /// `None` if it is no ELF file. Section headers are not needed.
    pub fn read(path: &Path) -> Option<Self> {
        let file = open_regular(path).ok()?;
        let read = |offset, length| read_at(&file, offset, length);
        let start = read(0, size_of::<Header>())?;
        if FileHeader32::<Endianness>::parse(&start[..]).is_ok() {
            return Some(Self::Elf32);
        }
        let header = Header::parse(&start[..]).ok()?;
        let machine = header.e_machine(header.endian().ok()?);
        let entry = program_headers(read)?.into_iter().find(|entry| entry.kind == elf::PT_INTERP);
        let interpreter = entry.and_then(|entry| {
            let text = read(entry.offset, entry.file_size.min(libc::PATH_MAX as u64) as usize)?;
            Some(c_string(&text, 0).to_vec())
        });
        Some(Self::Elf64 { machine, interpreter })
    }
}

fn read_at(file: &File, offset: u64, length: usize) -> Option<Vec<u8>> {
    let mut bytes = vec![0; length];
    file.read_exact_at(&mut bytes, offset).ok().map(|()| bytes)
}

/// An entry of `.dynsym`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DynamicSymbol<'a> {
    pub name: &'a str,
    pub is_defined: bool,
    pub is_weak: bool,
}

/// Those of `names` that a file imports or exports.
pub fn dynamic_symbols<'a>(
    path: &Path,
    names: &[&'a str],
) -> Result<Vec<DynamicSymbol<'a>>, Error> {
    let file = Elf::open(path)?;
    let endian = file.endian;
    let table = file.sections.iter().find(|section| section.sh_type(endian) == elf::SHT_DYNSYM);
    let Some(table) = table else { return Ok(Vec::new()) };
    let strings = file.sections.get(table.sh_link(endian) as usize).ok_or(Error::Damaged)?;
    let (table, strings) = (file.data(table)?, file.data(strings)?);
    let entries = pod::slice_from_all_bytes::<Sym64<Endianness>>(&table);
    let wanted = |entry: &Sym64<Endianness>| {
        let found = c_string(&strings, entry.st_name(endian));
        let name = names.iter().find(|name| name.as_bytes() == found)?;
        let is_defined = !entry.is_undefined(endian);
        Some(DynamicSymbol { name, is_defined, is_weak: entry.is_weak() })
    };
    Ok(entries.map_err(|()| Error::Damaged)?.iter().filter_map(wanted).collect())
}
