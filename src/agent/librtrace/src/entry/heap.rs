//! The `memory` module: heap blocks. Its three busiest functions are in [`super::heap_fast`].

use core::ffi::c_int;

use preload::glibc::{errno, set_errno};
use preload::{next, wrap, wrap_unless};

use crate::event::heap::{allocate, is_unseen, reallocate};
use crate::image::types::function;
use crate::store::live::heap_sizes::Block;
use crate::store::live::heap_sizes::Request::Special;

// These are too hot to ask whether the thread is foreign. `is_unseen` does, once one may exist.
wrap_unless! {
    false;
    fn aligned_alloc(alignment: usize, size: usize) -> Block =
        |real| allocate(function!("aligned_alloc"), Special, size, move || real(alignment, size));
    fn memalign(alignment: usize, size: usize) -> Block =
        |real| allocate(function!("memalign"), Special, size, move || real(alignment, size));
    fn valloc(size: usize) -> Block =
        |real| allocate(function!("valloc"), Special, size, move || real(size));
    fn pvalloc(size: usize) -> Block =
        |real| allocate(function!("pvalloc"), Special, size, move || real(size));
    fn realloc(block: Block, size: usize) -> Block =
        |real| reallocate(function!("realloc"), block, size, move || real(block, size));
}

wrap! {
    fn posix_memalign(result: *mut Block, alignment: usize, size: usize) -> c_int, fails ErrorNumber = |real| {
        let (mut error, mut after) = (0, 0);
        allocate(function!("posix_memalign"), Special, size, || {
            error = real(result, alignment, size);
            after = errno();
            // The failure is reported with this function's own error.
            set_errno(error);
            if error == 0 { *result } else { core::ptr::null_mut() }
        });
        set_errno(after);
        error
    };

    // libc's `reallocarray` goes on to `realloc`, where it would count again.
    fn reallocarray(block: Block, count: usize, each: usize) -> Block = |real| {
        // The next `realloc` is not the program's if an allocator comes before the agent.
        if is_unseen() {
            return real(block, count, each);
        }
        let resize = next!(realloc: unsafe extern "C" fn(Block, usize) -> Block);
        reallocate(function!("reallocarray"), block, count.saturating_mul(each), move || {
            match count.checked_mul(each) {
                Some(size) => resize(block, size),
                None => real(block, count, each),
            }
        })
    };
}
