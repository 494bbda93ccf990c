//! The part of a library that the loader keeps in memory, which is there even if its file is out of reach.

use object::elf::{self, Dyn64, FileHeader64, Rela64, SectionHeader64, Sym64};
use object::{Endianness, U16, U32, U64, pod};

use crate::elf::c_string;
use crate::{ProgramHeader, program_headers};

const MAX_TABLE_BYTES: u64 = 64 << 20;

/// The dynamic symbols and relocations of a loaded object.
pub struct Loaded {
    pub bias: u64,
    pub segments: Vec<ProgramHeader>,
    symbols: Vec<u8>,
    strings: Vec<u8>,
    /// The address and the length of `DT_RELA`.
    relocations: Option<(u64, u64)>,
}

impl Loaded {
    /// The value and the size of a symbol that it defines.
    pub fn definition(&self, name: &str) -> Option<(u64, u64)> {
        let endian = Endianness::default();
        let mut all = pod::slice_from_all_bytes::<Sym64<Endianness>>(&self.symbols).ok()?.iter();
        let found = all.find(|it| {
            it.st_shndx.get(endian) != elf::SHN_UNDEF
                && c_string(&self.strings, it.st_name.get(endian)) == name.as_bytes()
        })?;
        Some((found.st_value.get(endian), found.st_size.get(endian)))
    }

    pub fn address_of(&self, name: &str) -> Option<u64> {
        Some(self.definition(name)?.0.wrapping_add(self.bias))
    }

    /// The address and the addend of its first relocation of a kind that names no symbol.
    pub fn own_relocation(
        &self,
        kind: u32,
        read: impl Fn(u64, usize) -> Option<Vec<u8>>,
    ) -> Option<(u64, i64)> {
        let (endian, (start, length)) = (Endianness::default(), self.relocations?);
        let table = read(start, length.min(MAX_TABLE_BYTES) as usize)?;
        let mut all = pod::slice_from_all_bytes::<Rela64<Endianness>>(&table).ok()?.iter();
        let found = all.find(|it| it.r_info.get(endian) == u64::from(kind))?;
        Some((found.r_offset.get(endian).wrapping_add(self.bias), found.r_addend.get(endian)))
    }
}

/// The program headers and the bias of the object that is loaded at `start`. `read(address, length)`
/// gives exactly those bytes of the process's memory.
pub fn segments_at(
    start: u64,
    read: impl Fn(u64, usize) -> Option<Vec<u8>>,
) -> Option<(Vec<ProgramHeader>, u64)> {
    let segments = program_headers(|offset, length| read(start.checked_add(offset)?, length))?;
    let first = segments.iter().find(|segment| segment.kind == elf::PT_LOAD)?;
    let bias = start.wrapping_sub(first.address.wrapping_sub(first.offset));
    Some((segments, bias))
}

/// Reads that object.
pub fn loaded(start: u64, read: impl Fn(u64, usize) -> Option<Vec<u8>>) -> Option<Loaded> {
    let (endian, (segments, bias)) = (Endianness::default(), segments_at(start, &read)?);
    let read =
        |address, length| (length <= MAX_TABLE_BYTES).then(|| read(address, length as usize))?;
    let dynamic = segments.iter().find(|segment| segment.kind == elf::PT_DYNAMIC)?;
    let dynamic = read(dynamic.span(bias).start, dynamic.file_size)?;
    let dynamic = pod::slice_from_all_bytes::<Dyn64<Endianness>>(&dynamic).ok()?;
    let value = |tag: u32| {
        let entry = dynamic.iter().find(|entry| entry.d_tag.get(endian) == u64::from(tag));
        entry.map(|entry| entry.d_val.get(endian))
    };
    // glibc relocates these in place, unless the section is read-only.
    let address = |tag| value(tag).map(|at| if at < start { at.wrapping_add(bias) } else { at });
    let word = |table: u64, index: u64| {
        let bytes = read(table.checked_add(4 * index)?, 4)?;
        Some(u64::from(u32::from_ne_bytes(bytes.try_into().ok()?)))
    };
    let count = match address(elf::DT_HASH) {
        Some(table) => word(table, 1)?,
        None => count_by_gnu_hash(address(elf::DT_GNU_HASH)?, &word, &read)?,
    };
    let symbols = read(address(elf::DT_SYMTAB)?, count * size_of::<Sym64<Endianness>>() as u64)?;
    let strings = read(address(elf::DT_STRTAB)?, value(elf::DT_STRSZ)?)?;
    let relocations = address(elf::DT_RELA).zip(value(elf::DT_RELASZ));
    Some(Loaded { bias, segments, symbols, strings, relocations })
}

/// An ELF file with the build id and the dynamic symbols of that object.
pub fn exports(start: u64, read: impl Fn(u64, usize) -> Option<Vec<u8>>) -> Option<Vec<u8>> {
    let Loaded { bias, segments, symbols, strings, .. } = loaded(start, &read)?;
    let notes = segments.iter().filter(|it| {
        it.kind == elf::PT_NOTE && it.alignment <= 4 && it.file_size <= MAX_TABLE_BYTES
    });
    let notes = notes.take(4).filter_map(|it| read(it.span(bias).start, it.file_size as usize));
    let tables =
        [(elf::SHT_NULL, Vec::new()), (elf::SHT_STRTAB, strings), (elf::SHT_DYNSYM, symbols)];
    let sections = tables.into_iter().chain(notes.map(|notes| (elf::SHT_NOTE, notes)));
    file_of(read(start, size_of::<FileHeader64<Endianness>>())?, sections)
}

/// The last symbol ends the chain that begins last.
fn count_by_gnu_hash(
    table: u64,
    word: &impl Fn(u64, u64) -> Option<u64>,
    read: &impl Fn(u64, u64) -> Option<Vec<u8>>,
) -> Option<u64> {
    let (buckets, unhashed) = (word(table, 0)?, word(table, 1)?);
    let first_bucket = table.checked_add(16 + 8 * word(table, 2)?)?;
    let starts = read(first_bucket, 4 * buckets)?;
    let last_start = starts.as_chunks().0.iter().map(|&start| u32::from_ne_bytes(start)).max()?;
    let before = u64::from(last_start).checked_sub(unhashed)?;
    let links = (before..before + 4096).map_while(|index| word(first_bucket, buckets + index));
    Some(u64::from(last_start) + links.into_iter().position(|link| link & 1 != 0)? as u64 + 1)
}

/// A file of sections with no names. The second has the strings of the others.
fn file_of(mut file: Vec<u8>, sections: impl Iterator<Item = (u32, Vec<u8>)>) -> Option<Vec<u8>> {
    let (endian, mut headers) = (Endianness::default(), Vec::new());
    for (kind, data) in sections {
        let mut bytes = [0; size_of::<SectionHeader64<Endianness>>()];
        let (header, _) = pod::from_bytes_mut::<SectionHeader64<Endianness>>(&mut bytes).ok()?;
        (header.sh_type, header.sh_link) = (U32::new(endian, kind), U32::new(endian, 1));
        header.sh_offset = U64::new(endian, file.len() as u64);
        header.sh_size = U64::new(endian, data.len() as u64);
        headers.push(bytes);
        file.extend(data);
    }
    let end = U64::new(endian, file.len() as u64);
    let (header, _) = pod::from_bytes_mut::<FileHeader64<Endianness>>(&mut file).ok()?;
    (header.e_shoff, header.e_shnum) = (end, U16::new(endian, headers.len() as u16));
    (header.e_phnum, header.e_shstrndx) = Default::default();
    file.extend(headers.as_flattened());
    Some(file)
}
