//! The loaded objects and their symbols, read from the loader's own list.
//!
//! `dlsym` takes the loader's lock, erases a pending `dlerror`, may allocate and may be wrapped by
//! someone else. Reading the tables directly does none of that, so it works in the first call of a
//! process and in a signal handler. But nothing then keeps `dlclose` from freeing an entry, so the
//! functions that give an [`Object`] are unsafe. Objects that were loaded with the program come
//! first in the list, and are never unloaded. A library that was attached to a running process comes
//! after them.

use core::ffi::{CStr, c_char, c_void};
use core::marker::PhantomData;
use core::ops::Range;
use core::ptr::{NonNull, null, null_mut};
use core::slice;
use core::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::Relaxed};

use libc::{Elf64_Phdr, Elf64_Rela, Elf64_Sym};

use crate::arch;
use crate::c_library::{self, LinkMap};

const DT_PLTRELSZ: i64 = 2;
const DT_HASH: i64 = 4;
const DT_STRTAB: i64 = 5;
const DT_SYMTAB: i64 = 6;
const DT_RELA: i64 = 7;
const DT_RELASZ: i64 = 8;
const DT_JMPREL: i64 = 23;
const DT_GNU_HASH: i64 = 0x6fff_fef5;
const DT_DEPAUDIT: i64 = 0x6fff_fefb;
const DT_AUDIT: i64 = 0x6fff_fefc;
const DT_VERSYM: i64 = 0x6fff_fff0;
const DT_RELACOUNT: i64 = 0x6fff_fff9;
const DT_VERNEED: i64 = 0x6fff_fffe;
const STT_GNU_IFUNC: u8 = 10;
const OLD_VERSION: u16 = 0x8000;

#[repr(C)]
struct Dynamic {
    tag: i64,
    value: usize,
}

unsafe extern "C" {
    static _DYNAMIC: Dynamic;
}

/// An executable or library that stays loaded for `'a`.
#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Object<'a>(NonNull<LinkMap>, PhantomData<&'a LinkMap>);

/// A symbol that an object defines.
#[derive(Clone, Copy)]
pub struct Definition<'a> {
    object: Object<'a>,
    symbol: NonNull<Elf64_Sym>,
}

impl<'a> Definition<'a> {
    pub fn object(self) -> Object<'a> {
        self.object
    }

    /// The entry in the object's dynamic symbol table.
    pub fn symbol(self) -> *const Elf64_Sym {
        self.symbol.as_ptr()
    }

    pub fn name(self) -> &'a [u8] {
        // SAFETY: the entry lies in the symbol table of an object that is loaded.
        unsafe { self.object.name_of(self.symbol.as_ref()) }
    }

    /// Whether the symbol's value is a resolver, which chooses the function.
    pub fn is_indirect(self) -> bool {
        // SAFETY: the entry lies in the symbol table of an object that is loaded.
        unsafe { (*self.symbol()).st_info & 15 == STT_GNU_IFUNC }
    }

    /// The address that the loader would bind to.
    pub fn address(self) -> usize {
        // SAFETY: the entry lies in the symbol table of an object that is loaded.
        let address =
            self.object.bias().wrapping_add(unsafe { (*self.symbol()).st_value } as usize);
        // SAFETY: the value of an indirect function's symbol is its resolver.
        if self.is_indirect() { unsafe { arch::resolve_indirect(address) } } else { address }
    }
}

impl Object<'static> {
    /// The library that this code is part of, which is linked with `-z nodelete`.
    pub fn own() -> Option<Self> {
        static OWN: AtomicPtr<LinkMap> = AtomicPtr::new(null_mut());
        let is_own = |object: &Self| object.dynamic_section() == (&raw const _DYNAMIC).addr();
        // SAFETY: the walk ends at this library, and the objects before a preloaded library were
        // loaded with the program. An attached one first asks in a constructor, under the loader's lock.
        let find =
            || unsafe { Self::all() }.find(is_own).inspect(|it| OWN.store(it.0.as_ptr(), Relaxed));
        NonNull::new(OWN.load(Relaxed)).map(|map| Self(map, PhantomData)).or_else(find)
    }

    /// Whether that library was loaded by `rtrace attach`.
    pub fn is_own_attached() -> bool {
        let mark = resource::env::ATTACHED_PATH.as_bytes();
        Self::own().is_some_and(|own| own.path().to_bytes().starts_with(mark))
    }

    /// How many of the first objects stay loaded, as long as the program has loaded none or this
    /// library is attached.
    pub fn staying() -> usize {
        if Self::is_own_attached() { Self::lasting().count() } else { usize::MAX }
    }

    /// The objects up to libc and the loader. They were loaded with the program, and so stay. Once the
    /// program has run, nothing tells that of any later one.
    pub fn lasting() -> impl Iterator<Item = Self> {
        static COUNT: AtomicUsize = AtomicUsize::new(0);
        // SAFETY: each walk ends at one of the two.
        let all = || unsafe { Self::all() };
        if COUNT.load(Relaxed) == 0 {
            let loader = all().position(Self::is_loader);
            COUNT.store(all().position(Self::is_libc).max(loader).map_or(1, |at| at + 1), Relaxed);
        }
        all().take(COUNT.load(Relaxed))
    }
}

impl<'a> Object<'a> {
    /// Every object, in the order in which the loader searches them, the program first.
    ///
    /// # Safety
    /// Each object that the iterator gives must stay loaded for `'a`.
    pub unsafe fn all() -> impl Iterator<Item = Self> {
        // SAFETY: this is the loader's list, and the caller keeps its objects loaded.
        unsafe { Self::walk(c_library::first_link_map()) }
    }

    /// The objects after this one.
    ///
    /// # Safety
    /// Each object that the iterator gives must stay loaded for `'a`.
    pub unsafe fn following(self) -> impl Iterator<Item = Self> {
        // SAFETY: this is the rest of the loader's list, and the caller keeps its objects loaded.
        unsafe { Self::walk(self.next_link_map()) }
    }

    /// The object with this `struct link_map`.
    ///
    /// # Safety
    /// The pointer must be null, or the loader's for an object that stays loaded for `'a`.
    pub unsafe fn from_link_map(map: *const c_void) -> Option<Self> {
        NonNull::new(map.cast_mut().cast()).map(|map| Self(map, PhantomData))
    }

    /// The definition that a reference from the program would bind to.
    ///
    /// # Safety
    /// Every object up to the first that defines `name` must stay loaded for `'a`.
    pub unsafe fn define_globally(name: &[u8]) -> Option<Definition<'a>> {
        // SAFETY: the walk ends at the first definition.
        unsafe { Self::all() }.find_map(|object| object.define(name))
    }

    /// # Safety
    /// `first` must be null or the loader's, and each object that is given must stay loaded for `'a`.
    unsafe fn walk(first: *mut LinkMap) -> impl Iterator<Item = Self> {
        let mut last = None::<Self>;
        // An entry is read only when it is asked for, so a search touches none after its match.
        core::iter::from_fn(move || {
            let map = NonNull::new(last.map_or(first, Self::next_link_map))?;
            last = Some(Self(map, PhantomData));
            last
        })
    }

    fn next_link_map(self) -> *mut LinkMap {
        // SAFETY: the entry lasts as long as the object, which is loaded for `'a`.
        unsafe { (*self.0.as_ptr()).next }
    }

    /// The address of its `struct link_map`, and that of the next or null.
    pub fn links(self) -> [*const c_void; 2] {
        [self.0.as_ptr(), self.next_link_map()].map(|map| map.cast_const().cast())
    }

    /// What the loader added to the addresses in the object's file.
    pub fn bias(self) -> usize {
        // SAFETY: the entry lasts as long as the object, which is loaded for `'a`.
        unsafe { (*self.0.as_ptr()).bias }
    }

    /// The address of the object's dynamic section.
    pub fn dynamic_section(self) -> usize {
        // SAFETY: the entry lasts as long as the object, which is loaded for `'a`.
        unsafe { (*self.0.as_ptr()).dynamic }.expose_provenance()
    }

    /// The path that the object was loaded by. The program's is empty.
    pub fn path(self) -> &'a CStr {
        if self.0.as_ptr() == c_library::first_link_map() {
            return c"";
        }
        // SAFETY: the loader gives every object a name, which lasts as long as the object.
        unsafe { CStr::from_ptr((*self.0.as_ptr()).name) }
    }

    /// The program headers, wherever they lie in the file. If that is in no segment, the loader
    /// has a copy.
    pub fn program_headers(self) -> Option<&'a [Elf64_Phdr]> {
        // SAFETY: the entry is the loader's.
        let (first, count) = unsafe { c_library::program_headers(self.0.as_ptr()) }?;
        // SAFETY: the loader keeps that many headers there for as long as the object.
        (!first.is_null() && first.is_aligned())
            .then(|| unsafe { slice::from_raw_parts(first, count) })
    }

    /// The addresses of each segment of code.
    pub fn code(self) -> impl Iterator<Item = Range<usize>> + use<'a> {
        self.segments_with(libc::PF_X)
    }

    /// The addresses of each segment of variables, less those that start as zeroes.
    pub fn data(self) -> impl Iterator<Item = Range<usize>> + use<'a> {
        self.segments_with(libc::PF_W)
    }

    fn segments_with(self, flag: u32) -> impl Iterator<Item = Range<usize>> + use<'a> {
        let all = self.program_headers().unwrap_or_default().iter();
        let chosen = all.filter(move |it| it.p_type == libc::PT_LOAD && it.p_flags & flag != 0);
        chosen.map(move |segment| {
            let start = self.bias().wrapping_add(segment.p_vaddr as usize);
            start..start.wrapping_add(segment.p_filesz as usize)
        })
    }

    /// Whether the loader binds any reference of the object's to a symbol of this name.
    pub fn refers_to(self, name: &[u8]) -> bool {
        // SAFETY: the index comes from one of the object's relocations.
        self.relocations().any(|it| unsafe { self.symbol_name((it.r_info >> 32) as usize) } == name)
    }

    /// Whether it refers to a symbol that it leaves for another to define, and whose name `is_wanted`.
    pub fn imports_any(self, is_wanted: &dyn Fn(&[u8]) -> bool) -> bool {
        let symbols = self.table::<Elf64_Sym>(DT_SYMTAB);
        // SAFETY: the index comes from one of the object's relocations.
        self.relocations().any(|it| unsafe {
            let symbol = &*symbols.add((it.r_info >> 32) as usize);
            symbol.st_shndx == 0 && is_wanted(self.name_of(symbol))
        })
    }

    /// Whether it asks the loader for an auditing library.
    pub fn has_auditor(self) -> bool {
        self.value(DT_AUDIT).or_else(|| self.value(DT_DEPAUDIT)).is_some()
    }

    fn value(self, tag: i64) -> Option<usize> {
        let first = NonNull::new(self.dynamic_section() as *mut Dynamic)?;
        // SAFETY: the dynamic section ends with a zero tag, at which the walk stops.
        let entries = (0..).map(|index| unsafe { first.add(index).as_ref() });
        let mut entries = entries.take_while(|entry| entry.tag != 0);
        entries.find(|entry| entry.tag == tag).map(|entry| entry.value)
    }

    /// The table that a tag points to, or null.
    fn table<T>(self, tag: i64) -> *const T {
        // The loader relocates these entries, except in a read-only dynamic section.
        let absolute = |value: usize| {
            if value < self.bias() { value.wrapping_add(self.bias()) } else { value }
        };
        self.value(tag).map_or(null(), |address| absolute(address) as *const T)
    }

    /// The name of the symbol with this index.
    ///
    /// # Safety
    /// The index must come from one of this object's own tables.
    pub unsafe fn symbol_name(self, index: usize) -> &'a [u8] {
        // SAFETY: the index is within the symbol table.
        unsafe { self.name_of(&*self.table::<Elf64_Sym>(DT_SYMTAB).add(index)) }
    }

    /// # Safety
    /// The symbol must be one of this object's.
    unsafe fn name_of(self, symbol: &Elf64_Sym) -> &'a [u8] {
        // SAFETY: each name lies in the string table.
        unsafe { CStr::from_ptr(self.table::<c_char>(DT_STRTAB).add(symbol.st_name as usize)) }
            .to_bytes()
    }

    /// Whether the object leaves a symbol of this name for another to define. Unlike
    /// [`Self::refers_to`], this as a rule touches no page of the relocations.
    pub fn imports(self, name: &CStr) -> bool {
        let (gnu, sysv) = (self.table::<u32>(DT_GNU_HASH), self.table::<u32>(DT_HASH));
        let (symbols, strings) = (self.table::<Elf64_Sym>(DT_SYMTAB), self.table::<u8>(DT_STRTAB));
        // SAFETY: the second word of one table is the number of symbols, and of the other the number
        // of those that are not hashed, which come first. A name is read up to its first difference.
        unsafe {
            let table = [gnu, sysv].into_iter().find(|table| !table.is_null());
            let count = table.map_or(0, |table| *table.add(1) as usize);
            // GNU ld gives 1 where no symbol is hashed.
            if count <= 1 {
                return self.imports_any(&|it| it == name.to_bytes());
            }
            let is_it = |index| {
                let symbol = &*symbols.add(index);
                let mut letters = name.to_bytes_with_nul().iter().zip(symbol.st_name as usize..);
                symbol.st_shndx == 0 && letters.all(|(&letter, at)| *strings.add(at) == letter)
            };
            // GNU ld hashes a function whose address is taken, although it is undefined.
            let mut is_hashed = false;
            self.candidates(name.to_bytes(), &mut |index| is_hashed |= is_it(index));
            is_hashed || (0..count).any(is_it)
        }
    }

    /// Whether the symbol at this index may stay undefined.
    ///
    /// # Safety
    /// The index must be one of the object's.
    pub unsafe fn is_weak(self, index: usize) -> bool {
        const STB_WEAK: u8 = 2;
        // SAFETY: the table has that entry.
        unsafe { (*self.table::<Elf64_Sym>(DT_SYMTAB).add(index)).st_info >> 4 == STB_WEAK }
    }

    /// The relocations that may name a symbol.
    pub fn relocations(self) -> impl Iterator<Item = &'a Elf64_Rela> {
        let list = |start, size| match NonNull::new(self.table::<Elf64_Rela>(start).cast_mut()) {
            // SAFETY: the two tags give the table's address and its size in bytes.
            Some(first) => unsafe {
                let count = self.value(size).unwrap_or(0) / size_of::<Elf64_Rela>();
                slice::from_raw_parts(first.as_ptr().cast_const(), count)
            },
            None => &[],
        };
        let relative = self.value(DT_RELACOUNT).unwrap_or(0);
        list(DT_RELA, DT_RELASZ).iter().skip(relative).chain(list(DT_JMPREL, DT_PLTRELSZ))
    }

    /// The object's definition of `name`: the default version, or else an old one.
    pub fn define(self, name: &[u8]) -> Option<Definition<'a>> {
        self.define_version(name, false)
    }

    pub fn is_libc(self) -> bool {
        self.define(c_library::marker().as_bytes()).is_some()
    }

    pub fn is_loader(self) -> bool {
        self.define(b"__tls_get_addr").is_some()
    }

    /// Whether the object asks for versions of symbols, and `version` is not among them.
    pub fn lacks_version(self, version: &[u8]) -> bool {
        /// The members of a list that is linked by the offset in one of their 32-bit words.
        unsafe fn linked(first: *const u32, link: usize) -> impl Iterator<Item = *const u32> {
            core::iter::successors(Some(first), move |&entry| {
                // SAFETY: the loader has walked the same list by the same links.
                unsafe {
                    (*entry.add(link) != 0).then(|| entry.byte_add(*entry.add(link) as usize))
                }
            })
        }
        let (files, strings) = (self.table::<u32>(DT_VERNEED), self.table::<c_char>(DT_STRTAB));
        // SAFETY: in both `Verneed` and `Vernaux` the link is word 3. Word 2 is the offset of a
        // file's versions, and of a version's name.
        !files.is_null()
            && unsafe {
                let mut versions = linked(files, 3)
                    .flat_map(|file| linked(file.byte_add(*file.add(2) as usize), 3));
                versions.all(|entry| {
                    CStr::from_ptr(strings.add(*entry.add(2) as usize)).to_bytes() != version
                })
            }
    }

    pub(crate) fn define_version(self, name: &[u8], prefers_old: bool) -> Option<Definition<'a>> {
        let mut old = None;
        let mut default = None;
        self.candidates(name, &mut |index| {
            // SAFETY: the hash table gives indexes into the symbol and version tables.
            unsafe {
                let symbol = self.table::<Elf64_Sym>(DT_SYMTAB).add(index);
                if (*symbol).st_shndx != 0 && self.symbol_name(index) == name {
                    let versions = self.table::<u16>(DT_VERSYM);
                    let is_old = !versions.is_null() && *versions.add(index) & OLD_VERSION != 0;
                    *(if is_old { &mut old } else { &mut default }) =
                        NonNull::new(symbol.cast_mut());
                }
            }
        });
        (if prefers_old { old.or(default) } else { default.or(old) })
            .map(|symbol| Definition { object: self, symbol })
    }

    /// Visits the symbols that hash as `name` does.
    fn candidates(self, name: &[u8], visit: &mut dyn FnMut(usize)) {
        let (gnu, sysv) = (self.table::<u32>(DT_GNU_HASH), self.table::<u32>(DT_HASH));
        // SAFETY: these are the tables that the loader itself searches, walked as ELF defines.
        unsafe {
            if !gnu.is_null() {
                let hash = name
                    .iter()
                    .fold(5381u32, |hash, &byte| hash.wrapping_mul(33).wrapping_add(byte.into()));
                let Some(bucket) = hash.checked_rem(*gnu) else { return };
                let buckets = gnu.add(4 + 2 * *gnu.add(2) as usize);
                let chains = buckets.add(*gnu as usize).wrapping_sub(*gnu.add(1) as usize);
                let mut index = *buckets.add(bucket as usize) as usize;
                while index != 0 {
                    let link = *chains.wrapping_add(index);
                    if link | 1 == hash | 1 {
                        visit(index);
                    }
                    index = if link & 1 == 0 { index + 1 } else { 0 };
                }
            } else if !sysv.is_null() {
                let hash = name.iter().fold(0u32, |hash, &byte| {
                    let hash = (hash << 4).wrapping_add(byte.into());
                    (hash ^ (hash >> 24 & 0xf0)) & 0x0fff_ffff
                });
                let Some(bucket) = hash.checked_rem(*sysv) else { return };
                let mut index = *sysv.add(2 + bucket as usize) as usize;
                while index != 0 {
                    visit(index);
                    index = *sysv.add(2 + *sysv as usize + index) as usize;
                }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn program_headers_are_the_ones_that_dl_iterate_phdr_gives() {
        type List = [(usize, usize); 4];
        unsafe extern "C" fn note(
            info: *mut libc::dl_phdr_info,
            _: usize,
            list: *mut c_void,
        ) -> i32 {
            // SAFETY: the loader passes an object's description, and the pointer made below.
            let (info, list) = unsafe { (&*info, &mut *list.cast::<List>()) };
            let free = list.iter_mut().find(|entry| entry.0 == 0);
            free.map(|entry| *entry = (info.dlpi_phdr.addr(), info.dlpi_phnum.into()))
                .is_none()
                .into()
        }
        let mut expected = List::default();
        // SAFETY: the callback gets a pointer that outlives the call.
        unsafe { libc::dl_iterate_phdr(Some(note), (&raw mut expected).cast()) };
        // SAFETY: the test unloads no library.
        let found = unsafe { Object::all() }.map(|object| object.program_headers().unwrap());
        assert!(found.take(4).map(|headers| (headers.as_ptr().addr(), headers.len())).eq(expected));
    }

    #[test]
    fn definitions_are_the_ones_that_dlsym_finds() {
        // An indirect function, one with an old version, and a plain one.
        for name in [c"memmove", c"posix_spawn", c"open"] {
            // SAFETY: the name is a C string.
            let expected = unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr()) };
            // SAFETY: the test unloads no library.
            let mut following = unsafe { Object::own().unwrap().following() };
            let found = following.find_map(|object| object.define(name.to_bytes()));
            assert_eq!(found.map(Definition::address), Some(expected as usize), "{name:?}");
        }
        // SAFETY: the test unloads no library.
        assert!(unsafe { Object::define_globally(b"no_such_function") }.is_none());
    }
}
