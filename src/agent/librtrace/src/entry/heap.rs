//! The `memory` module: heap blocks. Its four busiest functions are in [`super::heap_fast`].

use core::ffi::c_int;

use preload::{wrap, wrap_unless};

use super::heap_extended::storing;
use super::heap_fast::next_realloc;
use crate::event::heap::{Resize, allocate, is_unseen, reallocate};
use crate::image::types::function;
use crate::store::heaps::{Linked, Shared};
use crate::store::live::heap_sizes::Block;
use crate::store::live::heap_sizes::Request::Special;
use crate::store::live::linked_heap;

// These are too hot to ask whether the thread is foreign. `is_unseen` does, once one may exist.
wrap_unless! {
    false;
    fn aligned_alloc(alignment: usize, size: usize) -> Block =
        |real| allocate::<Shared>(function!("aligned_alloc"), Special, size, move || real(alignment, size));
    fn memalign(alignment: usize, size: usize) -> Block =
        |real| allocate::<Shared>(function!("memalign"), Special, size, move || real(alignment, size));
    fn valloc(size: usize) -> Block =
        |real| allocate::<Shared>(function!("valloc"), Special, size, move || real(size));
    fn pvalloc(size: usize) -> Block =
        |real| allocate::<Shared>(function!("pvalloc"), Special, size, move || real(size));
}

wrap! {
    fn posix_memalign(result: *mut Block, alignment: usize, size: usize) -> c_int, fails ErrorNumber = |real| {
        storing(result, || real(result, alignment, size), |call| {
            allocate::<Shared>(function!("posix_memalign"), Special, size, call)
        })
    };

    // libc's `reallocarray` goes on to `realloc`, where it would count again.
    fn reallocarray(block: Block, count: usize, each: usize) -> Block = |real| {
        // The next `realloc` is not the program's if an allocator comes before the agent.
        if is_unseen::<Shared>() {
            // A product that is too large never gets to an allocator that is linked in.
            return match count.checked_mul(each).is_none() && linked_heap::allocator().is_some() {
                true => allocate::<Linked>(function!("reallocarray"), Special, usize::MAX, move || real(block, count, each)),
                false => real(block, count, each),
            };
        }
        reallocate::<Shared>(Resize::plain(function!("reallocarray")), block, count.saturating_mul(each), move || {
            match count.checked_mul(each) {
                Some(size) => next_realloc(block, size),
                None => real(block, count, each),
            }
        })
    };
}
