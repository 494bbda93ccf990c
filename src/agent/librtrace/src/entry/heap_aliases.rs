//! glibc's second names for `malloc` and its kin, which tcmalloc and mimalloc define too.
//!
//! Behind any other allocator they lead to glibc's heap, which is then not the one that is counted.

use preload::{c_library, wrap_unless};

use crate::event::heap::{Resize, allocate, deallocate, reallocate};
use crate::image::types::function;
use crate::lifecycle;
use crate::store::heaps::Shared;
use crate::store::live::heap_sizes::{self, Block, Request};

fn is_other_heap() -> bool {
    preload::thread::is_foreign() || lifecycle::ledger().is_none() || !heap_sizes::has_aliases()
}

macro_rules! wrap_aliases {
    ($malloc:ident $calloc:ident $memalign:ident $valloc:ident $pvalloc:ident $realloc:ident $free:ident) => {
        wrap_unless! {
            is_other_heap();
            fn $malloc(size: usize) -> Block =
                |real| allocate::<Shared>(function!("malloc"), Request::Plain, size, move || real(size));
            fn $calloc(count: usize, each: usize) -> Block =
                |real| allocate::<Shared>(function!("calloc"), Request::Zeroed, count.saturating_mul(each), move || real(count, each));
            fn $memalign(alignment: usize, size: usize) -> Block =
                |real| allocate::<Shared>(function!("memalign"), Request::Special, size, move || real(alignment, size));
            fn $valloc(size: usize) -> Block =
                |real| allocate::<Shared>(function!("valloc"), Request::Special, size, move || real(size));
            fn $pvalloc(size: usize) -> Block =
                |real| allocate::<Shared>(function!("pvalloc"), Request::Special, size, move || real(size));
            fn $realloc(block: Block, size: usize) -> Block =
                |real| reallocate::<Shared>(Resize::plain(function!("realloc")), block, size, move || real(block, size));
            fn $free(block: Block) = |real| deallocate::<Shared>(function!("free"), block, true, real);
        }
    };
}

c_library::with_heap_aliases!(wrap_aliases);
