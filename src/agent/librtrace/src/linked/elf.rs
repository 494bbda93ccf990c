//! The sections and symbols of an ELF file, which may hold anything.

use libc::{Elf64_Ehdr, Elf64_Phdr, Elf64_Rela, Elf64_Shdr, Elf64_Sym};

use crate::base::strings::c_string;

pub const SHT_SYMTAB: u32 = 2;
pub const SHT_DYNSYM: u32 = 11;
const SHT_NOBITS: u32 = 8;

/// A struct for which any bytes are a value.
trait Plain: Copy {}
impl Plain for Elf64_Ehdr {}
impl Plain for Elf64_Phdr {}
impl Plain for Elf64_Rela {}
impl Plain for Elf64_Shdr {}
impl Plain for Elf64_Sym {}

fn read<T: Plain>(bytes: &[u8], offset: usize) -> Option<T> {
    let bytes = bytes.get(offset..)?.get(..size_of::<T>())?;
    // SAFETY: there are enough bytes, and the struct is made of integers.
    Some(unsafe { bytes.as_ptr().cast::<T>().read_unaligned() })
}

fn items<T: Plain>(bytes: &[u8]) -> impl Iterator<Item = T> + Clone {
    (0..bytes.len() / size_of::<T>()).filter_map(|index| read(bytes, index * size_of::<T>()))
}

#[derive(Clone, Copy)]
pub struct Elf<'a>(pub &'a [u8]);

impl<'a> Elf<'a> {
    fn header(self) -> Option<Elf64_Ehdr> {
        read(self.0, 0).filter(|_| self.0.starts_with(b"\x7fELF\x02"))
    }

    pub fn part(self, offset: u64, size: usize) -> Option<&'a [u8]> {
        self.0.get(offset as usize..)?.get(..size)
    }

    pub fn program_headers(self) -> Option<&'a [u8]> {
        let header = self.header()?;
        self.part(header.e_phoff, usize::from(header.e_phnum) * size_of::<Elf64_Phdr>())
    }

    /// Those that are loaded.
    pub fn segments(self) -> impl Iterator<Item = Elf64_Phdr> {
        items(self.program_headers().unwrap_or_default())
            .filter(|it: &Elf64_Phdr| it.p_type == libc::PT_LOAD)
    }

    pub fn entry(self) -> Option<usize> {
        self.header().map(|header| header.e_entry as usize)
    }

    pub fn relocations(self) -> impl Iterator<Item = Elf64_Rela> {
        items(self.named(b".rela.dyn").unwrap_or_default())
    }

    fn sections(self) -> impl Iterator<Item = Elf64_Shdr> {
        let table = |it: Elf64_Ehdr| {
            self.part(it.e_shoff, usize::from(it.e_shnum) * size_of::<Elf64_Shdr>())
        };
        items(self.header().and_then(table).unwrap_or_default())
    }

    fn contents(self, section: Elf64_Shdr) -> Option<&'a [u8]> {
        self.part(section.sh_offset, section.sh_size as usize)
            .filter(|_| section.sh_type != SHT_NOBITS)
    }

    /// The contents of the section with this name.
    pub fn named(self, name: &[u8]) -> Option<&'a [u8]> {
        let names = self.contents(self.sections().nth(self.header()?.e_shstrndx.into())?)?;
        self.contents(self.sections().find(|it| text(names, it.sh_name) == name)?)
    }

    /// Nothing if it has none.
    pub fn build_id(self) -> &'a [u8] {
        // The note has three words and a name of four bytes before that.
        self.named(b".note.gnu.build-id").and_then(|note| note.get(16..)).unwrap_or_default()
    }

    /// The table of this type.
    pub fn symbols(self, kind: u32) -> Option<Symbols<'a>> {
        let table = self.sections().find(|section| section.sh_type == kind)?;
        let strings = self.contents(self.sections().nth(table.sh_link as usize)?)?;
        Some(Symbols { table: self.contents(table)?, strings })
    }
}

fn text(strings: &[u8], offset: u32) -> &[u8] {
    c_string(strings.get(offset as usize..).unwrap_or_default()).to_bytes()
}

#[derive(Clone, Copy)]
pub struct Symbols<'a> {
    table: &'a [u8],
    strings: &'a [u8],
}

impl<'a> Symbols<'a> {
    /// Those that the file defines.
    pub fn iter(self) -> impl Iterator<Item = Symbol<'a>> + Clone {
        let defined = items(self.table).filter(|entry: &Elf64_Sym| entry.st_shndx != 0);
        defined.map(move |entry| Symbol { entry, strings: self.strings })
    }
}

#[derive(Clone, Copy)]
pub struct Symbol<'a> {
    entry: Elf64_Sym,
    strings: &'a [u8],
}

impl<'a> Symbol<'a> {
    pub fn name(self) -> &'a [u8] {
        text(self.strings, self.entry.st_name)
    }

    /// Reads no more of its name than it must.
    pub fn is_named(self, name: &[u8]) -> bool {
        let own = self.strings.get(self.entry.st_name as usize..).unwrap_or_default();
        own.get(name.len()) == Some(&0) && own.starts_with(name)
    }

    /// Its addresses, in an object that is loaded with this bias.
    pub fn span(self, bias: usize) -> core::ops::Range<usize> {
        let start = bias.wrapping_add(self.entry.st_value as usize);
        start..start.saturating_add(self.entry.st_size as usize)
    }

    fn kind(self) -> u8 {
        self.entry.st_info & 15
    }

    pub fn is_variable(self) -> bool {
        self.kind() == 1
    }

    pub fn is_function(self) -> bool {
        self.kind() == 2
    }

    /// It names the source of the local symbols that follow.
    pub fn is_file(self) -> bool {
        self.kind() == 4
    }

    pub fn is_thread_local(self) -> bool {
        self.kind() == 6
    }

    /// Its value is that of a function that chooses the function.
    pub fn is_indirect(self) -> bool {
        self.kind() == 10
    }

    /// Whether only its own source file can have used it.
    pub fn is_static(self) -> bool {
        self.entry.st_info >> 4 == 0 && self.entry.st_other & 3 == 0
    }
}
