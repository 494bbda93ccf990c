//! Loading librtrace-detour.so for a moment. `dlopen` would call the allocator that is to be patched.

use ledger::detour::{Detour, LIBRARY, Plan, Request};
use preload::object::Object;
use preload::page;
use resource::Gap;

use super::files::Mapped;
use crate::arch;
use crate::base::buffer::Buffer;
use crate::base::strings::{base_name, c_string};
use crate::base::sys;

/// A copy of the library's segments.
pub struct Planner {
    start: usize,
    length: usize,
    entry: usize,
}

impl Planner {
    pub fn load() -> Result<Self, Gap> {
        let file = open().ok_or(Gap::NoDetour)?;
        let planner = Self::copy(&file).ok_or(Gap::NoDetour)?;
        let code = file.elf().segments().filter(|it| it.p_flags & libc::PF_X != 0);
        for segment in code {
            let pages = page::round_down(segment.p_vaddr as usize)
                ..segment.p_vaddr.saturating_add(segment.p_memsz) as usize;
            // SAFETY: the pages are of the copy, and have only its code.
            unsafe {
                sys::protect_all(
                    planner.start + pages.start,
                    pages.len(),
                    libc::PROT_READ | libc::PROT_EXEC,
                )
            }
            .map_err(|_| Gap::CodeProtected)?;
        }
        Ok(planner)
    }

    fn copy(file: &Mapped) -> Option<Self> {
        let elf = file.elf();
        let length =
            elf.segments().map(|it| it.p_vaddr.saturating_add(it.p_memsz) as usize).max()?;
        let entry = elf.entry().filter(|entry| (1..length).contains(entry))?;
        let planner = Self { start: sys::map_private(length).ok()?, length, entry };
        // SAFETY: the mapping was made just now, with this length.
        let memory = unsafe { core::slice::from_raw_parts_mut(planner.start as *mut u8, length) };
        let mut put = |address: u64, bytes: &[u8]| {
            let place = memory.get_mut(address as usize..)?.get_mut(..bytes.len())?;
            place.iter_mut().zip(bytes).for_each(|(to, &from)| *to = from);
            Some(())
        };
        elf.segments()
            .try_for_each(|it| put(it.p_vaddr, elf.part(it.p_offset, it.p_filesz as usize)?))?;
        elf.relocations().try_for_each(|it| {
            let address = planner.start.wrapping_add(it.r_addend as usize);
            (it.r_info == arch::RELATIVE_RELOCATION)
                .then(|| put(it.r_offset, &address.to_ne_bytes()))?
        })?;
        Some(planner)
    }

    /// `None` if the function cannot be diverted safely.
    ///
    /// # Safety
    /// The request must describe a function in memory, and no other thread may be running.
    pub unsafe fn plan(&self, request: &Request) -> Option<Detour> {
        let mut detour = Detour::REFUSED;
        // SAFETY: the file comes from where the agent does, and that is its entry's prototype.
        unsafe {
            core::mem::transmute::<usize, Plan>(self.start + self.entry)(
                request,
                request.address as *const u8,
                &mut detour,
            )
        };
        (detour.address != 0).then_some(detour)
    }
}

fn open() -> Option<Mapped> {
    let (agent, mut path) =
        (Object::own()?.path().to_bytes(), Buffer::<{ libc::PATH_MAX as usize }>::new());
    path.text(agent.strip_suffix(base_name(agent))?).text(LIBRARY.as_bytes()).text(b"\0");
    Mapped::open(c_string(path.bytes()))
}

impl Drop for Planner {
    fn drop(&mut self) {
        // SAFETY: none of the library's code is running, and nothing refers to it.
        unsafe { sys::unmap(self.start, self.length) };
    }
}
