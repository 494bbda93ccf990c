//! The file of a loaded object, and its debug file.
//!
//! They are mapped for a moment, so that what is read of them does not stay resident.

use core::ffi::CStr;

use ledger::private::Allocator;
use preload::object::Object;

use super::elf::{Elf, SHT_DYNSYM, SHT_SYMTAB, Symbols};
use crate::base::buffer::Buffer;
use crate::base::strings::{self, base_name, c_string};
use crate::base::sys::{self, Fd};
use crate::image::settings;

const MAX_PATH: usize = 1024;
const DEBUG_DIRECTORY: &[u8] = b"/usr/lib/debug";

type Path = Buffer<MAX_PATH>;

pub struct Mapped {
    address: usize,
    length: usize,
}

impl Mapped {
    pub fn open(path: &CStr) -> Option<Self> {
        let file = Fd::path(path, libc::O_RDONLY | libc::O_NONBLOCK | libc::O_NOCTTY).ok()?;
        let status = file.status().ok().filter(|it| it.st_mode & libc::S_IFMT == libc::S_IFREG)?;
        let length = status.st_size as usize;
        Some(Self { address: file.map(length, libc::PROT_READ).ok()?, length })
    }

    pub fn elf(&self) -> Elf<'_> {
        // SAFETY: the mapping has this length, and lasts as long as `self`.
        Elf(unsafe { core::slice::from_raw_parts(self.address as *const u8, self.length) })
    }
}

impl Drop for Mapped {
    fn drop(&mut self) {
        // SAFETY: whatever referred to the mapping has borrowed `self`.
        unsafe { sys::unmap(self.address, self.length) };
    }
}

fn segments(
    object: Object<'_>,
    is_wanted: fn(&libc::Elf64_Phdr) -> bool,
) -> impl Iterator<Item = &[u8]> {
    let headers = object.program_headers().unwrap_or_default().iter();
    headers.filter(move |it| is_wanted(it)).map(move |segment| {
        let start = object.bias().wrapping_add(segment.p_vaddr as usize);
        // SAFETY: the callers choose readable segments, which the loader has mapped.
        unsafe { core::slice::from_raw_parts(start as *const u8, segment.p_filesz as usize) }
    })
}

/// The parts of an object in which its constants can be, for want of its file or its sections.
pub fn constants_in_memory(object: Object<'_>) -> impl Iterator<Item = &[u8]> {
    segments(object, |it| {
        it.p_type == libc::PT_LOAD && it.p_flags & (libc::PF_R | libc::PF_W) == libc::PF_R
    })
}

/// Whether a file has the program headers and the notes of a loaded object.
fn is_file_of(file: Elf<'_>, object: Object<'_>) -> bool {
    let Some(headers) = object.program_headers() else { return false };
    // SAFETY: a program header has no padding.
    let bytes =
        unsafe { core::slice::from_raw_parts(headers.as_ptr().cast(), size_of_val(headers)) };
    let offsets =
        headers.iter().filter(|it| it.p_type == libc::PT_NOTE).map(|it| it.p_offset as usize);
    let mut notes = segments(object, |it| it.p_type == libc::PT_NOTE).zip(offsets);
    file.program_headers() == Some(bytes)
        && notes
            .all(|(loaded, offset)| file.0.get(offset..).is_some_and(|it| it.starts_with(loaded)))
}

pub struct ObjectFile {
    mapped: Mapped,
    path: Path,
}

impl ObjectFile {
    pub fn of(object: Object<'_>, is_program: bool) -> Option<Self> {
        let open = |name: &[u8]| {
            let mut path = Path::new();
            let mapped = Mapped::open(c_string(path.text(name).text(b"\0").bytes()))?;
            is_file_of(mapped.elf(), object).then_some(Self { mapped, path })
        };
        if !is_program {
            return open(object.path().to_bytes());
        }
        // A program that has run may have overwritten the other two.
        if Object::is_own_attached() {
            return open(b"/proc/self/exe");
        }
        // There may be no /proc, and the kernel takes the loader for the program if it was the command.
        // SAFETY: the kernel put both strings on the first stack, and the program has not begun.
        let (executed, first) = unsafe {
            (strings::bytes(libc::getauxval(libc::AT_EXECFN) as _), settings::arguments().next())
        };
        [&b"/proc/self/exe"[..], executed].into_iter().chain(first).find_map(open)
    }

    pub fn elf(&self) -> Elf<'_> {
        self.mapped.elf()
    }

    /// Gives `then` a table that has all the entry points of the allocator, if there is one.
    pub fn with_symbols<T>(
        &self,
        allocator: Allocator,
        then: &dyn for<'a> Fn(Symbols<'a>) -> T,
    ) -> Option<T> {
        // `strip -x` and `--retain-symbols-file` leave a table with only some symbols.
        let is_whole = |symbols: &Symbols| {
            symbols.iter().any(|it| it.is_file() || it.is_static() && it.is_function())
        };
        if let Some(symbols) = self.elf().symbols(SHT_SYMTAB).filter(is_whole) {
            return Some(then(symbols));
        } else if let Some(debug) = self.debug_file() {
            return debug.elf().symbols(SHT_SYMTAB).map(then);
        }
        // A file that exports this function, which libc lacks, was linked to export them all.
        let marker: &[u8] = match allocator {
            Allocator::Tcmalloc => b"tc_new",
            Allocator::Mimalloc => b"mi_new",
            _ => b"sdallocx",
        };
        let exports = self.elf().symbols(SHT_DYNSYM)?;
        exports.iter().any(|it| it.name().ends_with(marker)).then(|| then(exports))
    }

    /// Looks where gdb does, for a file with the same build id.
    fn debug_file(&self) -> Option<Mapped> {
        let id = self.elf().build_id();
        let (first, rest) = id.split_first()?;
        let mut path = Path::new();
        let mut open = |fill: &dyn Fn(&mut Path) -> &mut Path| {
            let mapped = Mapped::open(c_string(fill(path.clear()).text(b"\0").bytes()))?;
            (mapped.elf().build_id() == id).then_some(mapped)
        };
        let hex = |byte: &u8| {
            [byte >> 4, byte & 15].map(|digit| b"0123456789abcdef"[usize::from(digit) % 16])
        };
        let by_id = open(&|path| {
            path.text(DEBUG_DIRECTORY).text(b"/.build-id/").extend(hex(first)).text(b"/");
            path.extend(rest.iter().flat_map(hex)).text(b".debug")
        });
        by_id.or_else(|| {
            let name = base_name(c_string(self.elf().named(b".gnu_debuglink")?).to_bytes());
            let (mut target, own) = ([0; MAX_PATH], c_string(self.path.bytes()));
            let length = sys::read_link(own, &mut target).ok().filter(|_| target[0] == b'/');
            let own = length.and_then(|length| target.get(..length)).unwrap_or(own.to_bytes());
            let home = own.strip_suffix(base_name(own))?;
            let places: [[&[u8]; 2]; 3] = [[b"", b""], [b"", b".debug/"], [DEBUG_DIRECTORY, b""]];
            places.into_iter().find_map(|[before, after]| {
                open(&|path| path.text(before).text(home).text(after).text(name))
            })
        })
    }
}
