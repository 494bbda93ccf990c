//! What the scan assumes of glibc: its file names, its loader, its threads and its allocator.

use std::ops::Range;

use crate::memory::Memory;

/// How the base names of the dynamic loader and the C library begin.
pub const LOADER_NAME: &str = "ld-linux";
/// musl is its own loader, and its file may have either name.
pub const LIBC_NAMES: [&str; 2] = ["libc.so", "ld-musl"];

/// Where a `struct link_map` has its object's bias, name and dynamic section, and the next entry.
pub const LINK_MAP_BIAS: u64 = 0;
pub const LINK_MAP_NAME: u64 = 8;
pub const LINK_MAP_DYNAMIC: u64 = 16;
pub const LINK_MAP_NEXT: u64 = 24;
/// How far after the address of the program headers it has their number, in 16 bits.
pub const PROGRAM_HEADER_COUNT: u64 = 16;

/// An upper bound on `struct pthread`.
pub const MAX_CONTROL_BLOCK_BYTES: u64 = 2560;
/// The static TLS that is kept for libraries that `dlopen` loads later.
pub const SURPLUS_TLS_BYTES: u64 = 2048;
/// The frames of `exit` or `quick_exit`, and of the function through which they call a handler.
pub const FRAMES_OF_EXIT: usize = 2;
/// No thread's stack is smaller, and none has more above its thread pointer.
const MIN_STACK_BYTES: u64 = 16 << 10;
const MAX_BYTES_ABOVE_THREAD_POINTER: u64 = 64 << 10;

/// The memory that `pthread_create` made or was given for a thread: its stack, with its TLS and
/// control block at the top. The control block has the start and the length side by side, at an
/// offset that differs between releases. The first thread has none.
pub fn stack_block(memory: &Memory, thread_pointer: u64) -> Option<Range<u64>> {
    let words =
        memory.read_words(thread_pointer..thread_pointer.checked_add(MAX_CONTROL_BLOCK_BYTES)?);
    words.windows(2).find_map(|pair| {
        let block = pair[0]..pair[0].checked_add(pair[1])?;
        let fits = block.contains(&thread_pointer)
            && pair[1] >= MIN_STACK_BYTES
            && block.end - thread_pointer <= MAX_BYTES_ABOVE_THREAD_POINTER;
        (fits && memory.mapping_at(block.start).is_some()).then_some(block)
    })
}

/// `malloc`'s main arena in libc's `data`, unless none of its bins is empty. It points to free
/// chunks, and to some that have since become part of a block.
///
/// It is known by its array of bins. Each is two pointers, and passes for a chunk that begins two
/// words before them: the chunk that a bin points to first points back to that address.
pub fn main_arena(memory: &Memory, data: &Range<u64>) -> Option<Range<u64>> {
    const BINS: u64 = 127;
    /// The fast bins, the top chunk and the last remainder.
    const BYTES_BEFORE_BINS: u64 = 12 * 8;
    /// The map of the bins, three pointers and two sizes.
    const BYTES_AFTER_BINS: u64 = 7 * 8;
    let start = data.start.next_multiple_of(16);
    let words = memory.read_words(start..data.end.clamp(start, start.saturating_add(1 << 20)));
    let chunk = |index: usize| (start + 8 * index as u64).wrapping_sub(16);
    let is_empty = |&index: &usize| words[index..][..2] == [chunk(index); 2];
    let is_bin = |&index: &usize| memory.word(words[index].wrapping_add(24)) == Some(chunk(index));
    let empty = (0..words.len().saturating_sub(1)).find(is_empty)?;
    let bins = chunk((0..=empty).rev().step_by(2).take_while(is_bin).last()?) + 16;
    Some(bins.checked_sub(BYTES_BEFORE_BINS)?..bins + 16 * BINS + BYTES_AFTER_BINS)
}

/// Whether `pointer` is the header of the chunk that follows `block`.
///
/// A chunk's header overlaps the last word of the block before it, so `malloc`'s pointers to free
/// chunks and to the top chunk would keep that block alive.
pub fn is_next_chunk_header(pointer: u64, block: Range<u64>) -> bool {
    pointer.is_multiple_of(16) && pointer > block.start && pointer + 8 == block.end
}

/// Whether a file is the other C library, by its name on Debian or on Alpine.
pub fn is_musl(path: &[u8]) -> bool {
    let name = text::base_name(path);
    name == b"libc.so" || name.starts_with(b"ld-musl")
}
