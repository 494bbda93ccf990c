//! Writing a jump into each entry point: into all of them, or into none.

use ledger::detour::{JUMP_BYTES, Request, TRAMPOLINE_BYTES};
use libc::{PROT_EXEC, PROT_READ};
use preload::object::Object;
use preload::page;
use resource::Gap;

use super::planner::Planner;
use super::survey::{Survey, Target};
use crate::arch::entry::{STUB_BYTES, stub};
use crate::base::sys;
use crate::store::entries::{self, MAX_ENTRIES};
use crate::store::live::linked_heap;

/// Compilers begin functions at multiples of this, and pad the one before.
const FUNCTION_ALIGNMENT: usize = 16;
/// How far below an object free pages are looked for, and in what steps.
const MAX_DISTANCE: usize = 1 << 30;
const STEP: usize = 1 << 20;

/// What is written near the object for each function, within reach of a jump.
#[repr(C)]
struct Slot {
    stub: [u8; STUB_BYTES],
    trampoline: [u8; TRAMPOLINE_BYTES],
}

#[derive(Clone, Copy)]
struct Patch {
    address: usize,
    jump: [u8; JUMP_BYTES],
}

/// Maps memory just below an object.
fn map_near(object: Object<'_>, length: usize) -> Option<usize> {
    let segments = object.program_headers()?.iter().filter(|it| it.p_type == libc::PT_LOAD);
    let start =
        page::round_down(object.bias().wrapping_add(segments.map(|it| it.p_vaddr).min()? as usize));
    let reach = start.saturating_sub(MAX_DISTANCE)..start;
    (0..MAX_DISTANCE / STEP).find_map(|steps| {
        let address =
            sys::map_private_at(start.checked_sub(length + steps * STEP)?, length).ok()?;
        if !reach.contains(&address) {
            // SAFETY: the mapping was made just now.
            unsafe { sys::unmap(address, length) };
        }
        reach.contains(&address).then_some(address)
    })
}

/// Fills in a slot, and gives the patch that leads there.
///
/// # Safety
/// No other thread may be running.
unsafe fn prepare(planner: &Planner, target: Target, slot: &mut Slot) -> Option<Patch> {
    let (address, size, trampoline) =
        (target.address(), target.code.len(), slot.trampoline.as_ptr().addr());
    let padding = (address + size).wrapping_neg() % FUNCTION_ALIGNMENT;
    let request = Request { address, size, padding, trampoline, stub: slot.stub.as_ptr().addr() };
    // SAFETY: the padding lies in the page in which the function ends. No other thread is running.
    let (detour, entry) =
        unsafe { (planner.plan(&request)?, entries::add(target.point, trampoline)?.0) };
    *slot = Slot { stub: stub((&raw const *entry).addr()), trampoline: detour.trampoline };
    target.wrapper.inspect(|wrapper| *entry.shim.get_mut() = wrapper.address());
    Some(Patch { address: detour.address, jump: detour.jump })
}

/// Sets the protection of each page that a patch lies in.
///
/// # Safety
/// The protection must let the code run.
unsafe fn protect(patches: impl Iterator<Item = Patch>, protection: i32) -> bool {
    let mut pages =
        patches.flat_map(|it| [it.address, it.address + JUMP_BYTES - 1].map(page::round_down));
    let mut last = 0;
    // SAFETY: the pages hold code, which is not written once the patches are in.
    let set = |page| unsafe { sys::protect(page, protection) }.is_ok();
    pages.all(|page| core::mem::replace(&mut last, page) == page || set(page))
}

/// The calls are only forwarded until the entries get their handlers.
///
/// # Safety
/// No other thread may be running, and the survey must be of this object.
pub unsafe fn all(object: Object<'static>, survey: Survey) -> Result<(), Gap> {
    let count = survey.targets().count();
    let length = page::round_up(count * size_of::<Slot>());
    let near = map_near(object, length).ok_or(Gap::AllocatorUnpatchable)?;
    // SAFETY: the mapping has room for the slots, which are made of bytes. No other thread is running.
    unsafe {
        let slots = core::slice::from_raw_parts_mut(near as *mut Slot, count);
        write(object, &survey, slots).inspect_err(|_| {
            entries::clear();
            sys::unmap(near, length);
        })?;
        let trampolines =
            || survey.targets().zip(slots.iter().map(|slot| slot.trampoline.as_ptr().addr()));
        for (target, trampoline) in trampolines() {
            target.wrapper.inspect(|wrapper| wrapper.next().set(trampoline));
        }
        let trampoline =
            |address| trampolines().find(|(it, _)| it.address() == address).map_or(0, |it| it.1);
        let [free, sized_free] =
            [survey.description.free, survey.description.sized_free].map(trampoline);
        linked_heap::start(
            survey.allocator,
            linked_heap::Description { free, sized_free, ..survey.description },
        );
    }
    Ok(())
}

/// # Safety
/// No other thread may be running, and the survey must be of this object.
unsafe fn write(object: Object<'static>, survey: &Survey, slots: &mut [Slot]) -> Result<(), Gap> {
    let mut headers = object.program_headers().unwrap_or_default().iter();
    // What its code may do afterwards is what it may do now.
    let is_writable = headers.any(|it| {
        it.p_type == libc::PT_LOAD && it.p_flags & libc::PF_X != 0 && it.p_flags & libc::PF_W != 0
    });
    let (planner, mut patches) = (Planner::load()?, [None; MAX_ENTRIES]);
    // SAFETY: no other thread is running, and no protection here keeps code from running.
    unsafe {
        for ((target, slot), patch) in survey.targets().zip(&mut *slots).zip(&mut patches) {
            *patch = Some(prepare(&planner, target, slot).ok_or(Gap::AllocatorUnpatchable)?);
        }
        let all = || patches.iter().map_while(|it| *it);
        // The code never stops being executable: a process that may not write code could not undo that.
        let is_open =
            sys::protect_all(slots.as_ptr().addr(), size_of_val(slots), PROT_READ | PROT_EXEC)
                .is_ok()
                && (is_writable || protect(all(), sys::READ_WRITE | PROT_EXEC));
        for Patch { address, jump } in all().filter(|_| is_open) {
            (address as *mut [u8; JUMP_BYTES]).write_volatile(jump);
        }
        if !is_writable {
            protect(all(), PROT_READ | PROT_EXEC);
        }
        is_open.then_some(()).ok_or(Gap::CodeProtected)
    }
}
