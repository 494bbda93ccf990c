#[global_allocator]
static HEAP: mimalloc::MiMalloc = mimalloc::MiMalloc;

include!("../rounds.rs");
