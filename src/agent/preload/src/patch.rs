//! Changing words of the loader's tables, which are mostly read-only.

use core::ffi::{c_int, c_void};
use core::ops::Range;
use core::sync::atomic::{AtomicUsize, Ordering::SeqCst};

use crate::arch::{holds_address, is_only_called};
use crate::object::{Definition, Object};
use crate::page;

/// A word could not be changed.
pub struct Refused;

/// Makes one read-only page writable at a time, and restores its protection afterwards.
pub struct Patcher {
    open: Option<usize>,
    protect: unsafe fn(usize, c_int) -> bool,
    is_writable: fn(usize) -> bool,
}

impl Patcher {
    /// # Safety
    /// `protect` must set the protection of the page at an address, and tell whether it could.
    pub unsafe fn new(protect: unsafe fn(usize, c_int) -> bool) -> Self {
        Self { open: None, protect, is_writable: |_| true }
    }

    /// For a program that has run, and may have protected some of its data. `is_writable` is asked
    /// about the page at an address.
    pub fn asking(mut self, is_writable: fn(usize) -> bool) -> Self {
        self.is_writable = is_writable;
        self
    }

    /// Makes a symbol stand for `wrapper` in lazy binding, in `dlsym` and in later libraries.
    ///
    /// # Safety
    /// `wrapper` must behave as the function does, and the loader must not be at work elsewhere.
    pub unsafe fn point_symbol(
        &mut self,
        found: Definition<'_>,
        wrapper: usize,
    ) -> Result<(), Refused> {
        // SAFETY: the loader adds the object's bias to this word, which gives the wrapper.
        unsafe {
            let value = &raw const (*found.symbol()).st_value;
            self.replace(value.addr(), *value as usize, wrapper.wrapping_sub(found.object().bias()))
        }
    }

    /// Changes the references that the loader has made in `object`. `choose` is given the address
    /// that each holds and a way to get its symbol's name, and answers with any new address. It
    /// changes all that it can, even if it fails.
    ///
    /// # Safety
    /// Each new address must be of a function that behaves as the one that it replaces.
    pub unsafe fn point_references<'a>(
        &mut self,
        object: Object<'a>,
        choose: impl Fn(usize, &dyn Fn() -> &'a [u8]) -> Option<usize>,
    ) -> Result<(), Refused> {
        // SAFETY: the contracts are the same.
        unsafe { self.point(object, holds_address, choose) }
    }

    /// As [`Self::point_references`], for those of the PLT alone. The program cannot see their
    /// addresses, so no comparison of pointers changes.
    ///
    /// # Safety
    /// As for that.
    pub unsafe fn point_calls<'a>(
        &mut self,
        object: Object<'a>,
        choose: impl Fn(usize, &dyn Fn() -> &'a [u8]) -> Option<usize>,
    ) -> Result<(), Refused> {
        // SAFETY: the contracts are the same.
        unsafe { self.point(object, is_only_called, choose) }
    }

    #[inline(always)]
    unsafe fn point<'a>(
        &mut self,
        object: Object<'a>,
        is_wanted: fn(u32) -> bool,
        choose: impl Fn(usize, &dyn Fn() -> &'a [u8]) -> Option<usize>,
    ) -> Result<(), Refused> {
        let mut result = Ok(());
        for relocation in object.relocations().filter(|entry| is_wanted(entry.r_info as u32)) {
            let word = object.bias().wrapping_add(relocation.r_offset as usize);
            // SAFETY: the loader has written this word, and the index is one of the object's.
            // The word is replaced by the address of a function with the same behaviour.
            unsafe {
                let bound = (word as *const usize).read_unaligned();
                let name = || object.symbol_name((relocation.r_info >> 32) as usize);
                if let Some(wrapper) = (bound != 0).then(|| choose(bound, &name)).flatten() {
                    result = result.and(self.replace(word, bound, wrapper));
                }
            }
        }
        result
    }

    /// Makes null again each weak reference in `object` whose address is `among` some, and `is_unwanted`.
    ///
    /// # Safety
    /// None of the object's code may have run.
    pub unsafe fn clear_weak_references(
        &mut self,
        object: Object<'_>,
        among: &Range<usize>,
        is_unwanted: impl Fn(usize) -> bool,
    ) -> Result<(), Refused> {
        let mut result = Ok(());
        for relocation in object.relocations().filter(|entry| holds_address(entry.r_info as u32)) {
            let word = object.bias().wrapping_add(relocation.r_offset as usize);
            // SAFETY: the loader has written this word, and the index is one of the object's. Code
            // tests a weak reference before it calls.
            unsafe {
                let bound = (word as *const usize).read_unaligned();
                if among.contains(&bound)
                    && object.is_weak((relocation.r_info >> 32) as usize)
                    && is_unwanted(bound)
                {
                    result = result.and(self.replace(word, bound, 0));
                }
            }
        }
        result
    }

    /// Changes a word, unless another thread has just done so.
    ///
    /// # Safety
    /// `address` must be a word of a loaded object in which `new` is as right as `old`.
    pub unsafe fn replace(
        &mut self,
        address: usize,
        old: usize,
        new: usize,
    ) -> Result<(), Refused> {
        let page = page::round_down(address);
        if !address.is_multiple_of(size_of::<usize>()) {
            return Err(Refused);
        }
        if self.open != Some(page) {
            match permissions(address) {
                flags if flags & libc::PF_W != 0 && (self.is_writable)(page) => {}
                libc::PF_R => {
                    self.close();
                    // SAFETY: the page holds no code, and stays readable.
                    if !unsafe { (self.protect)(page, libc::PROT_READ | libc::PROT_WRITE) } {
                        return Err(Refused);
                    }
                    self.open = Some(page);
                }
                // A page of code is left alone: hardened services may not make it executable again.
                _ => return Err(Refused),
            }
        }
        // SAFETY: the word is aligned, its page is now writable, and `new` is valid there.
        let word = unsafe { AtomicUsize::from_ptr(address as *mut usize) };
        let _ = word.compare_exchange(old, new, SeqCst, SeqCst);
        Ok(())
    }

    fn close(&mut self) {
        if let Some(page) = self.open.take() {
            // SAFETY: this is the protection that the page had.
            unsafe { (self.protect)(page, libc::PROT_READ) };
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
        let is_relro = holding(libc::PT_GNU_RELRO, page::round_down(!0)).is_some();
        (if is_relro { libc::PF_R } else { loaded }) as c_int
    }
    // SAFETY: the callback only reads what it is given. The walk ends with its first answer.
    unsafe { libc::dl_iterate_phdr(Some(visit), address as *mut c_void) as u32 }
}
