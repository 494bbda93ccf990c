//! What preloaded libraries know of musl, as of its version 1.2.

use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use crate::weak_address;

/// A symbol that no object but musl defines.
pub const MARKER: &str = "_dl_debug_addr";
/// Where in a `FILE` the child of `popen` is.
pub const CHILD_OF_STREAM: usize = 124;
/// The size of a thread's control block.
pub const CONTROL_BLOCK_BYTES: usize = 200;

#[inline(always)]
pub fn is_in_use() -> bool {
    weak_address!(_dl_debug_addr) != 0
}

/// The address of the struct that the loader keeps for debuggers.
pub(crate) fn debug() -> usize {
    // SAFETY: the address is 0, or that of musl's variable.
    unsafe { (weak_address!(_dl_debug_addr) as *const usize).as_ref() }.map_or(0, |it| *it)
}

/// The program headers of an entry in the loader's list, and their number. They follow the five
/// words of the public part.
///
/// # Safety
/// The entry must be musl's.
pub(crate) unsafe fn program_headers(map: *const usize) -> (*const libc::Elf64_Phdr, usize) {
    // SAFETY: the entry has these fields.
    unsafe { (*map.add(5) as *const _, *map.add(6).cast::<u32>() as usize) }
}

/// Where `argc` lies. It is found from the environment, at the first call: a program cannot move
/// that before it has used the heap.
pub(crate) fn initial_stack_pointer() -> *const usize {
    unsafe extern "C" {
        static environ: *const usize;
    }
    static FOUND: AtomicUsize = AtomicUsize::new(0);
    /// No arguments and no environment, for a library that has cleared that in its constructor.
    static EMPTY: [usize; 3] = [0; 3];
    if FOUND.load(Relaxed) == 0 {
        // SAFETY: before the first environment come `argc`, the arguments and a null.
        let argc = unsafe {
            let mut places = (0..).map(|count| (count, environ.wrapping_sub(count + 2)));
            (!environ.is_null()).then(|| places.find(|&(count, place)| *place == count)).flatten()
        };
        FOUND.store(argc.map_or(EMPTY.as_ptr(), |(_, place)| place).expose_provenance(), Relaxed);
    }
    FOUND.load(Relaxed) as *const usize
}

/// Where the control block of a thread that has just begun will have its result. That is three
/// words after the top of its stack, which lies a little above `on_stack` and is followed by the size.
pub(crate) fn thread_result_offset(
    word: impl Fn(usize) -> usize,
    on_stack: usize,
) -> Option<usize> {
    const MAX_USED_BYTES: usize = 4096;
    let is_top = |&at: &usize| {
        word(at).wrapping_sub(on_stack) < MAX_USED_BYTES && (1..1 << 40).contains(&word(at + 8))
    };
    // The list of threads comes first, and the canary is at random.
    (48..CONTROL_BLOCK_BYTES - 32).step_by(8).find(is_top).map(|at| at + 24)
}
