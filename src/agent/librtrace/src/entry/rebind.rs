//! Leading the calls of a running program to the wrappers, and back.
//!
//! The loader has bound it to libc's functions already, so three kinds of word are changed: each
//! function's own symbol, which later libraries, lazy binding and `dlsym` go by; the references that
//! the loader has filled in; and copies of those that the program keeps. No code is written.

use core::ops::Range;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use allocators::entry_points::{self, NO_PREFIX};
use ledger::private::Allocator;
use preload::object::Object;
use preload::page;
use preload::patch::{Patcher, Refused};
use preload::wrapper::Wrapper;

use crate::base::sys;
use crate::store::live::heap_sizes;

/// More than there are.
const MAX_WRAPPERS: usize = 256;
/// How much of an object's static data is searched. Small variables come before large arrays as a rule.
const MAX_SEARCHED_BYTES: usize = 512 << 10;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Way {
    ToWrappers { counts_heap: bool },
    Back,
}

#[derive(Clone, Copy)]
struct Change {
    name: &'static [u8],
    from: usize,
    to: usize,
}

struct Changes {
    list: [Option<Change>; MAX_WRAPPERS],
    /// Covers every `from`.
    reach: Range<usize>,
}

impl Changes {
    fn from(&self, address: usize) -> Option<impl Iterator<Item = &Change>> {
        let all = self.list.iter().map_while(Option::as_ref);
        self.reach.contains(&address).then(|| all.filter(move |it| it.from == address))
    }

    /// What a copy of an address is to become. Of a function's several names, the shortest is the usual one.
    fn of_copy(&self, address: usize) -> Option<usize> {
        self.from(address)?.min_by_key(|it| it.name.len()).map(|it| it.to)
    }
}

/// One that leaves alone what the program has protected.
pub fn patcher() -> Patcher {
    // SAFETY: `sys::protect` sets one page's protection.
    let patcher =
        unsafe { Patcher::new(|page, protection| sys::protect(page, protection).is_ok()) };
    match Object::is_own_attached() {
        true => patcher.asking(|page| sys::is_writable(page) != Some(false)),
        false => patcher,
    }
}

/// Changes all that it can, even if it fails. `copies` are the places of some outside static data.
///
/// # Safety
/// The agent must have been attached, and the caller must hold the loader's lock.
#[inline(never)]
pub unsafe fn all(way: Way, copies: &[usize]) -> Result<(), Refused> {
    let mut changes = Changes { list: [None; MAX_WRAPPERS], reach: Range { start: !0, end: 0 } };
    let (mut patcher, mut result) = (patcher(), Ok(()));
    let is_wanted = |wrapper: &&Wrapper| {
        way != Way::ToWrappers { counts_heap: false }
            || entry_points::find(wrapper.name(), &NO_PREFIX).is_none()
    };
    let mut places = changes.list.iter_mut();
    // SAFETY: no library is being loaded or unloaded, and each wrapper behaves as its function does.
    unsafe {
        // Each must know its function before that function's symbol leads to the wrapper.
        Wrapper::all().iter().for_each(|wrapper| _ = wrapper.next().address());
        for wrapper in Wrapper::all().iter().filter(is_wanted) {
            let Some(found) = wrapper.next().find() else { continue };
            let ends = (wrapper.next().address(), wrapper.address());
            let (from, to) = if way == Way::Back { (ends.1, ends.0) } else { ends };
            *places.next().ok_or(Refused)? = Some(Change { name: wrapper.name(), from, to });
            changes.reach =
                changes.reach.start.min(from)..changes.reach.end.max(from.wrapping_add(1));
            // The loader would call the wrapper of an indirect function as its resolver.
            if !found.is_indirect() {
                result = result.and(patcher.point_symbol(found, to));
            }
        }
        let by_name = |address, name: &dyn Fn() -> &'static [u8]| {
            changes.from(address)?.find(|it| it.name == name()).map(|it| it.to)
        };
        for object in Object::all().filter(|&object| Some(object) != Object::own()) {
            result = result.and(patcher.point_references(object, by_name));
            searched_data(object).for_each(|data| change_copies(&mut patcher, data, &changes));
        }
        result = copies.iter().fold(result, |all, &place| all.and(change_copy(place, &changes)));
    }
    result
}

/// The parts of an object in which copies are looked for.
fn searched_data(object: Object<'static>) -> impl Iterator<Item = Range<usize>> {
    // The loader has its own pointers to the allocator, in what is read-only by now. It frees blocks
    // after a thread's destructors, when jemalloc may not be asked for a first size.
    let is_loader = object.is_loader();
    let is_left = if is_loader {
        heap_sizes::kind() == Some(Allocator::Jemalloc)
    } else {
        Some(object) == heap_sizes::allocator()
    };
    let headers = object.program_headers().filter(|_| !is_left).unwrap_or_default();
    let span = move |header: &libc::Elf64_Phdr| {
        let start = object.bias().wrapping_add(header.p_vaddr as usize);
        start..start.wrapping_add(header.p_memsz as usize)
    };
    let fixed = headers.iter().find(|it| it.p_type == libc::PT_GNU_RELRO && !is_loader);
    let fixed = fixed.map_or(0..0, span);
    let data =
        headers.iter().filter(|it| it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_W != 0);
    data.map(span).map(move |Range { start, end }| {
        let start = if fixed.contains(&start) { fixed.end } else { start }.wrapping_add(7) & !7;
        start..end.min(start.wrapping_add(MAX_SEARCHED_BYTES)) & !7
    })
}

/// # Safety
/// `data` must lie in a loaded object, and each change must keep a function's behaviour.
unsafe fn change_copies(patcher: &mut Patcher, data: Range<usize>, changes: &Changes) {
    // Without a way to ask, a page that the program has protected would be a crash.
    let can_ask = || sys::is_writable(page::round_down(data.start)).is_some();
    if data.is_empty() || !sys::are_readable(&data) || !can_ask() {
        return;
    }
    for address in data.step_by(size_of::<usize>()) {
        // SAFETY: the word is aligned and readable. No number has the value of one of these addresses.
        unsafe {
            let value = (address as *const usize).read_volatile();
            changes.of_copy(value).inspect(|&to| _ = patcher.replace(address, value, to));
        }
    }
}

/// # Safety
/// Each change must keep a function's behaviour.
unsafe fn change_copy(place: usize, changes: &Changes) -> Result<(), Refused> {
    // Its block may have been freed since it was found.
    if place.is_multiple_of(size_of::<usize>())
        && sys::is_writable(page::round_down(place)).ok_or(Refused)?
    {
        // SAFETY: the word is aligned and writable, and is changed only while it has such an address.
        let word = unsafe { AtomicUsize::from_ptr(place as *mut usize) };
        let _ = word.fetch_update(Relaxed, Relaxed, |value| changes.of_copy(value));
    }
    Ok(())
}
