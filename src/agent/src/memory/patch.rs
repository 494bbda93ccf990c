//! Changing words of the loader's tables, which are mostly read-only.

use core::ffi::{c_int, c_void};

use crate::arch::PAGE;
use crate::sys;

/// A word could not be changed.
pub struct Refused;

/// Opens one read-only page at a time, and closes it again.
#[derive(Default)]
pub struct Patcher {
    open: Option<usize>,
}

impl Patcher {
    /// # Safety
    /// `address` must be a word of a loaded object in which `value` is right, and no other
    /// thread may be running.
    pub unsafe fn write(&mut self, address: usize, value: usize) -> Result<(), Refused> {
        let page = address & !(PAGE - 1);
        if !address.is_multiple_of(size_of::<usize>()) {
            return Err(Refused);
        }
        if self.open != Some(page) {
            match permissions(address) {
                flags if flags & libc::PF_W != 0 => {}
                libc::PF_R => {
                    self.close();
                    // SAFETY: the page holds no code, and stays readable.
                    unsafe { sys::protect(page, sys::READ_WRITE) }.map_err(|_| Refused)?;
                    self.open = Some(page);
                }
                // A page of code is left alone: hardened services may not make it executable again.
                _ => return Err(Refused),
            }
        }
        // SAFETY: the page is now writable, and the caller vouches for the rest.
        unsafe { (address as *mut usize).write(value) };
        Ok(())
    }

    fn close(&mut self) {
        if let Some(page) = self.open.take() {
            // SAFETY: this is the protection that the page had.
            let _ = unsafe { sys::protect(page, libc::PROT_READ) };
        }
    }
}

impl Drop for Patcher {
    fn drop(&mut self) {
        self.close();
    }
}

/// The `PF_` flags that the loader has left on the page of `address`.
fn permissions(address: usize) -> u32 {
    unsafe extern "C" fn visit(
        info: *mut libc::dl_phdr_info,
        _: usize,
        address: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader passes an object's description, with its program headers.
        let (bias, headers) = unsafe {
            let headers = core::slice::from_raw_parts((*info).dlpi_phdr, (*info).dlpi_phnum.into());
            ((*info).dlpi_addr as usize, headers)
        };
        let holding = |kind, mask: usize| {
            headers.iter().filter(move |header| header.p_type == kind).find(move |header| {
                let start = bias.wrapping_add(header.p_vaddr as usize);
                (start & mask..(start + header.p_memsz as usize) & mask).contains(&address.addr())
            })
        };
        let loaded = holding(libc::PT_LOAD, !0).map_or(0, |header| header.p_flags);
        // The loader rounds both ends of this range down to a page.
        let sealed = holding(libc::PT_GNU_RELRO, !(PAGE - 1)).is_some();
        (if sealed { libc::PF_R } else { loaded }) as c_int
    }
    // SAFETY: the callback only reads what it is given. The walk ends with its first answer.
    unsafe { libc::dl_iterate_phdr(Some(visit), address as *mut c_void) as u32 }
}
