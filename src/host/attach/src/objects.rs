//! The programs and libraries that the target has loaded, read from its memory: their files may have
//! been replaced, or lie in another mount namespace.

use std::cell::OnceCell;
use std::collections::HashSet;

use processes::Mapping;
use symbols::Loaded;
use unwinder::Tables;

use crate::memory::Memory;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Libc,
    Loader,
    /// Another library that defines `malloc`.
    Allocator,
    Agent,
    Other,
}

pub struct Object {
    pub role: Role,
    pub loaded: Loaded,
    pub is_program: bool,
    tables: OnceCell<Option<Tables>>,
}

impl Object {
    /// The one whose ELF header a mapping has.
    pub fn at(mapping: &Mapping, memory: &Memory, is_program: bool) -> Option<Self> {
        let loaded = symbols::loaded(mapping.span.start, |at, length| memory.read(at, length))?;
        let defines = |name| loaded.definition(name).is_some();
        let role = match () {
            () if defines("_rtld_global") => Role::Loader,
            () if is_program => Role::Other,
            () if defines("gnu_get_libc_version") => Role::Libc,
            () if launch::is_agent(mapping) => Role::Agent,
            () if defines("malloc") => Role::Allocator,
            () => Role::Other,
        };
        Some(Self { role, loaded, is_program, tables: OnceCell::new() })
    }

    pub fn holds(&self, address: u64) -> bool {
        let mut segments = self.loaded.segments.iter();
        segments.any(|it| it.kind == libc::PT_LOAD && it.span(self.loaded.bias).contains(&address))
    }

    pub fn tables(&self, memory: &Memory) -> Option<&Tables> {
        let Loaded { bias, segments, .. } = &self.loaded;
        let read = || Tables::read(*bias, segments, |at, length| memory.read(at, length));
        self.tables.get_or_init(read).as_ref()
    }
}

/// The first mapping of each file that has code. A file may be mapped as plain data too.
pub fn starts(maps: &[Mapping]) -> impl Iterator<Item = &Mapping> {
    let mut seen = HashSet::new();
    let is_start = |(index, first): &(usize, &Mapping)| {
        let mut own = maps[*index..]
            .iter()
            .filter(|it| it.inode != 0)
            .take_while(|it| it.file() == first.file());
        first.offset == 0 && !first.is_shared && own.any(Mapping::is_executable)
            || first.name == b"[vdso]"
    };
    // Two segments can begin in a file's first page.
    let all = maps.iter().enumerate().filter(is_start).map(|(_, first)| first);
    all.filter(move |first| seen.insert(first.file()))
}
