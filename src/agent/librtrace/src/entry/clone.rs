//! Noticing the children that no fork handler tells of.

use core::ffi::{c_int, c_void};

use preload::{intercept, next, thread};

use crate::image::current;
use crate::image::vfork::{VforkState, expect_child, expect_twin};
use crate::lifecycle;
use crate::store::live::heap_sizes;

type Start = unsafe extern "C" fn(*mut c_void) -> c_int;

fn before_child(state: VforkState) {
    // The child must not be the one to make this process's ledger.
    lifecycle::ledger();
    expect_child(state);
}

/// `clone`, for a child that has a copy of the memory and must forget the ledger by itself.
///
/// # Safety
/// The arguments must be valid for `clone`, without `CLONE_VM`.
unsafe extern "C" fn clone_and_wipe(
    start: Option<Start>,
    stack: usize,
    flags: c_int,
    argument: *mut c_void,
    parent_id: usize,
    block: usize,
    child_id: usize,
) -> c_int {
    unsafe extern "C" fn wipe_and_start(task: *mut c_void) -> c_int {
        current::wipe();
        // SAFETY: the child has a copy of the frame that holds the program's function and argument.
        unsafe {
            let (start, argument) = *task.cast::<(Start, *mut c_void)>();
            start(argument)
        }
    }
    let task = (start, argument);
    let start = start.and(Some(wipe_and_start as Start));
    // SAFETY: this is `clone`'s prototype, and the child goes on to the program's function.
    unsafe {
        let real = next!(clone: unsafe extern "C" fn(Option<Start>, usize, c_int, ...) -> c_int);
        real(start, stack, flags, &raw const task, parent_id, block, child_id)
    }
}

intercept! {
    fn clone, fails MinusOne = |call, next| {
        let [_, _, flags, _, _, block] = call.arguments;
        let has = |flag| flags as i32 & flag != 0;
        if has(libc::CLONE_VM) && !has(libc::CLONE_FILES) {
            before_child(if has(libc::CLONE_VFORK) { VforkState::ParentSuspended } else { VforkState::ParentRunning });
        } else if has(libc::CLONE_VM) && !has(libc::CLONE_THREAD) {
            expect_twin();
        }
        if has(libc::CLONE_SETTLS) {
            thread::expect_block(block);
            heap_sizes::expect_foreign_thread();
        }
        if has(libc::CLONE_VM) || current::is_wiped_on_fork() { next.address() } else { clone_and_wipe as *const () as usize }
    };
}
