//! The programs and libraries that a paused process has loaded.

use std::ops::Range;

use foldhash::HashSet;
use ledgers::Landmarks;
use processes::Mapping;
use symbols::ProgramHeader;

use crate::glibc;
use crate::memory::Memory;
use crate::role::Role;

pub struct Object {
    /// The name of its first mapping or, if that has been replaced, the loader's.
    pub name: Vec<u8>,
    pub role: Role,
    /// What was added to the addresses in its file.
    pub bias: u64,
    pub segments: Vec<ProgramHeader>,
}

impl Object {
    fn new(name: Vec<u8>, bias: u64, segments: Vec<ProgramHeader>) -> Self {
        Self { role: Role::of(&name), name, bias, segments }
    }

    pub fn span(&self, segment: &ProgramHeader) -> Range<u64> {
        segment.span(self.bias)
    }

    /// The loaded segment that holds an address.
    pub fn segment_at(&self, address: u64) -> Option<Range<u64>> {
        let loaded = self.segments.iter().filter(|segment| segment.kind == libc::PT_LOAD);
        loaded.map(|segment| self.span(segment)).find(|span| span.contains(&address))
    }
}

pub fn is_data(segment: &ProgramHeader) -> bool {
    segment.kind == libc::PT_LOAD && segment.flags & libc::PF_W != 0
}

/// Only the loader knows of program headers that tools have moved from the start of a file. Its
/// list lacks other namespaces and what other loaders have mapped, so the mappings are searched too.
pub fn all(memory: &Memory, list: &Landmarks) -> Vec<Object> {
    let next = |&entry: &u64| word(memory, entry, glibc::LINK_MAP_NEXT);
    let head = Some(list.objects).filter(|_| list.program_headers_offset != 0);
    // A damaged list can be a circle, and each object has a mapping.
    let entries =
        std::iter::successors(head, next).take_while(|&entry| entry != 0).take(memory.maps.len());
    let mut objects: Vec<_> =
        entries.filter_map(|entry| listed(memory, entry, list.program_headers_offset)).collect();
    let known: HashSet<_> = objects.iter().map(|object| object.bias).collect();

    let code = memory.maps.iter().filter(|mapping| mapping.is_executable() && mapping.inode != 0);
    let loaded: HashSet<_> = code.map(|mapping| mapping.inode).collect();
    let files = memory.maps.iter().filter(|mapping| loaded.contains(&mapping.inode));
    let found = files.filter_map(|mapping| mapped(memory, mapping));
    objects.extend(found.filter(|object| !known.contains(&object.bias)));
    objects
}

fn word(memory: &Memory, address: u64, offset: u64) -> Option<u64> {
    memory.word(address.checked_add(offset)?)
}

fn address_of(segments: &[ProgramHeader], kind: u32) -> Option<u64> {
    Some(segments.iter().find(|segment| segment.kind == kind)?.address)
}

/// The object of an entry of the loader's list, unless another thread is half way through loading
/// or unloading it.
fn listed(memory: &Memory, entry: u64, headers: u64) -> Option<Object> {
    let count = memory
        .read_exact(entry.checked_add(headers)?.checked_add(glibc::PROGRAM_HEADER_COUNT)?, 2)?;
    let length =
        usize::from(u16::from_ne_bytes(*count.first_chunk()?)) * size_of::<libc::Elf64_Phdr>();
    let table = memory.read_exact(word(memory, entry, headers)?, length)?;
    let segments = symbols::native_program_headers(&table)?;
    let bias = word(memory, entry, glibc::LINK_MAP_BIAS)?;
    let dynamic = bias.wrapping_add(address_of(&segments, libc::PT_DYNAMIC)?);
    let first = memory.mapping_at(bias.wrapping_add(address_of(&segments, libc::PT_LOAD)?))?;
    let name = match first.inode {
        0 => memory.text(word(memory, entry, glibc::LINK_MAP_NAME)?, libc::PATH_MAX as u64),
        _ => first.name.clone(),
    };
    (word(memory, entry, glibc::LINK_MAP_DYNAMIC)? == dynamic)
        .then(|| Object::new(name, bias, segments))
}

/// The object whose ELF header `first` maps.
fn mapped(memory: &Memory, first: &Mapping) -> Option<Object> {
    let mut segments = symbols::program_headers(|offset, length| {
        memory.read_exact(first.span.start.checked_add(offset)?, length)
    })?;
    let lowest = address_of(&segments, libc::PT_LOAD)?;
    let bias = first.span.start.wrapping_sub(lowest & !(memory.page_size - 1));
    // A loaded file may also be mapped whole, as plain data. That copy has no segments.
    segments.retain(|segment| {
        let mapping = memory.mapping_at(bias.wrapping_add(segment.address));
        !is_data(segment) || mapping.is_some_and(|data| data.span != first.span)
    });
    Some(Object::new(first.name.clone(), bias, segments))
}
