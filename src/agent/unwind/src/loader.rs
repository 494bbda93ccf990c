//! Which loaded object holds an address, found without the loader's lock.
//!
//! If the C library has no [`FindObject`], an [`object_table`] stands in.

use core::ffi::{CStr, c_void};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use libc::{AT_BASE, AT_PHDR, AT_PHNUM, Elf64_Ehdr, Elf64_Phdr, getauxval};
use preload::c_library::{self, FindObject};
use preload::object::Object;
use preload::page;

use crate::object_table;
use crate::segments::{Library, Segments};

/// The address of the [`FindObject`] function, `ABSENT`, or 0 before it has been looked for.
static FINDER: AtomicUsize = AtomicUsize::new(0);
const ABSENT: usize = 1;

/// The loaded object that holds `address`.
///
/// # Safety
/// That object, if there is one, must stay loaded for `'a`.
pub unsafe fn library<'a>(address: u64) -> Option<Library<'a>> {
    // SAFETY: `find` has this function's condition.
    let (segments, path) = unsafe { find(address) }?;
    segments.library(path)
}

/// The loader's entry for the object that holds `address`.
///
/// # Safety
/// That object, if there is one, must stay loaded for `'a`.
pub unsafe fn object<'a>(address: u64) -> Option<Object<'a>> {
    // SAFETY: the loader gave the link map, and its object stays loaded.
    unsafe { Object::from_link_map(locate(address)?.1) }
}

/// The start of the mapping that holds `address`, and the `link_map` of its object.
fn locate(address: u64) -> Option<(u64, *const c_void)> {
    finder().map_or_else(|| object_table::find(address), |finder| finder.find(address))
}

/// Whether any object holds `address`. One may be unloaded meanwhile.
pub fn is_loaded(address: u64) -> bool {
    locate(address).is_some()
}

/// The same for any word, and quickly: an object may be missed until a stack has passed through it.
pub fn is_known(address: u64) -> bool {
    finder().map_or_else(|| object_table::has(address), |finder| finder.find(address).is_some())
}

/// The segments and the path of the object that holds `address`.
///
/// # Safety
/// That object, if there is one, must stay loaded for `'a`.
#[inline(never)]
pub unsafe fn find<'a>(address: u64) -> Option<(Segments<'a>, &'a CStr)> {
    let (start, link_map) = locate(address)?;
    // SAFETY: the loader gave the link map, and its object stays loaded.
    let object = unsafe { Object::from_link_map(link_map) }?;
    let (bias, path) = (object.bias() as u64, object.path());
    // Where the kernel has left gaps in the program or the loader, `start` is only a segment's.
    // SAFETY: the kernel always passes these values, and a library's first page is mapped.
    let segments = unsafe {
        if path.is_empty() && !c_library::is_musl() {
            Segments::new(bias, getauxval(AT_PHDR), getauxval(AT_PHNUM))
        } else {
            let is_loader = bias != 0 && bias == getauxval(AT_BASE);
            let first_page = if is_loader { bias } else { page::round_down(start as usize) as u64 };
            segments_at(first_page, bias).or_else(|| {
                let headers = object.program_headers()?;
                Some(Segments::new(bias, headers.as_ptr() as u64, headers.len() as u64))
            })?
        }
    };
    (segments.dynamic() == Some(object.dynamic_section() as u64)).then_some((segments, path))
}

/// The segments of an object whose program headers follow its ELF header, as linkers leave them.
///
/// # Safety
/// `start` must be the first page of an object that is loaded with this bias for `'a`.
unsafe fn segments_at<'a>(start: u64, bias: u64) -> Option<Segments<'a>> {
    // SAFETY: the page is mapped.
    let header = unsafe { &*(start as *const Elf64_Ehdr) };
    let (offset, count) = (header.e_phoff, u64::from(header.e_phnum));
    let end = offset.checked_add(count * size_of::<Elf64_Phdr>() as u64)?;
    let is_whole =
        header.e_ident.starts_with(b"\x7fELF") && offset % 8 == 0 && end <= page::size() as u64;
    // SAFETY: the program headers lie in that same page.
    is_whole.then(|| unsafe { Segments::new(bias, start + offset, count) })
}

fn finder() -> Option<FindObject> {
    let address = match FINDER.load(Relaxed) {
        0 => look_for_finder(),
        address => address,
    };
    // SAFETY: any other value is the address of that function.
    (address != ABSENT).then(|| unsafe { FindObject::at(address) })
}

#[cold]
#[inline(never)]
fn look_for_finder() -> usize {
    // SAFETY: `prepare` gets here in a constructor, while no thread can unload a library.
    let found = unsafe { Object::define_globally(FindObject::NAME) };
    let address = found.map_or(ABSENT, |found| found.address());
    FINDER.store(address, Relaxed);
    address
}

/// Does at start-up what would not be safe later.
pub fn prepare() {
    if finder().is_none() {
        // SAFETY: this is the start of the program.
        unsafe { object_table::start() };
    }
}

#[cfg(test)]
mod tests {
    use std::process::Command;

    use super::*;

    fn library(address: u64) -> Option<Library<'static>> {
        // SAFETY: the tests unload no library.
        unsafe { super::library(address) }
    }

    /// An address in the program, in libc, in the loader and in the vDSO.
    fn addresses() -> [u64; 4] {
        // SAFETY: libc is never unloaded.
        let in_libc = unsafe { Object::define_globally(b"getpid") }.unwrap().address() as u64;
        // SAFETY: the call has no preconditions.
        let [loader, vdso] = [AT_BASE, libc::AT_SYSINFO_EHDR].map(|key| unsafe { getauxval(key) });
        [addresses as *const () as u64, in_libc, loader, vdso]
    }

    #[test]
    fn libraries_are_as_dladdr_and_readelf_see_them() {
        for (index, address) in addresses().into_iter().enumerate() {
            let library = library(address).unwrap();
            // SAFETY: the structure is plain data, which the call fills in.
            let start = unsafe {
                let mut info = core::mem::zeroed();
                assert_ne!(libc::dladdr(address as _, &mut info), 0);
                info.dli_fbase as u64
            };
            assert!(library.start == start && address < library.end, "{library:x?}");
            assert_eq!(library.path.is_empty(), index == 0);
            let file = match index {
                0 => std::env::current_exe().unwrap(),
                3 => continue,
                _ => library.path.to_str().unwrap().into(),
            };
            let notes = Command::new("readelf").env("LC_ALL", "C").arg("-n").arg(file).output();
            let notes = String::from_utf8(notes.unwrap().stdout).unwrap();
            let expected = notes.lines().find_map(|line| line.trim().strip_prefix("Build ID: "));
            let id: String = library.build_id.iter().map(|byte| format!("{byte:02x}")).collect();
            assert_eq!(id, expected.unwrap_or(""));
        }
        assert_eq!(library(&raw const *Box::new(0) as u64), None);
    }

    #[test]
    fn the_table_finds_the_same_objects() {
        // SAFETY: the tests load no library.
        unsafe { object_table::start() };
        for address in addresses() {
            let found = object_table::find(address).map(|(_, link_map)| link_map);
            assert_eq!(found.unwrap(), locate(address).unwrap().1);
        }
        assert!(object_table::find(8).is_none());
    }
}
