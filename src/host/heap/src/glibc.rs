//! What is assumed of glibc's allocator, whose mappings pass no wrapper.

use std::ops::Range;

use processes::Mapping;
use resource::Amount;

use crate::pages::Pages;
use crate::tables::{Memory, word};

/// The bytes that a block takes beside those that it is granted.
pub const OVERHEAD: u64 = 8;

/// The least that a block with a mapping of its own has, as a rule.
pub const MAPPED_BLOCK_BYTES: u64 = 128 << 10;
/// A heap's first chunk follows its header and its arena, which have been shorter in every release.
const MAX_HEADER_BYTES: usize = 4096;
/// So many chunks in a row are no accident.
const CONVINCING_CHUNKS: u64 = 16;

/// A heap of any arena but the first lies at a multiple of this, and reserves as much.
const HEAP_SIZE: u64 = 64 << 20;
/// The most places that are tried for one.
const MAX_HEAPS: usize = 1 << 14;
/// Where its `heap_info` has its arena's address, and the length of its writable part.
const ARENA: usize = 0;
const WRITABLE: usize = 24;

/// How far before `sbrk_base` in `malloc_par` are `mmapped_mem` and its highest value.
const MAPPED: usize = 16;
const MAX_MAPPED: usize = 8;
const MAX_DATA_BYTES: u64 = 1 << 20;

/// One heap of an arena.
pub struct Heap {
    pub range: Range<u64>,
    pub begins_arena: bool,
}

/// The heaps of the arenas of threads. Each is known by its header. Without the right to read
/// that, the shape of its mapping must do.
pub fn heaps(maps: &[Mapping], pages: &Pages, memory: Option<&Memory>) -> Vec<Heap> {
    let anonymous = maps.iter().enumerate().filter(|(_, it)| crate::pages::is_anonymous(it));
    let places = anonymous.flat_map(|(index, mapping)| {
        let Range { start, end } = mapping.span;
        let starts = (start.next_multiple_of(HEAP_SIZE)..end).step_by(HEAP_SIZE as usize);
        starts.map(move |start| (start..end.min(start + HEAP_SIZE), mapping, maps.get(index + 1)))
    });
    let heap = |(range, mapping, next): (Range<u64>, &Mapping, Option<&Mapping>)| {
        let (start, length) = (range.start, range.end - range.start);
        let has_reserve = next.is_some_and(|next| {
            next.prot == 0 && next.span.start == range.end && next.span.end >= start + HEAP_SIZE
        });
        let Some(memory) = memory else {
            let is_whole = mapping.span == (start..start + HEAP_SIZE);
            let is_shaped = is_whole || has_reserve && mapping.span.start == start;
            return is_shaped.then_some(Heap { range, begins_arena: true });
        };
        // Reading a page that is absent would bring it in.
        let header = pages.is_present(start).then(|| memory.read(start, WRITABLE + 8))??;
        let arena = word(&header, ARENA);
        let is_heap = word(&header, WRITABLE) == length && (1..256).contains(&(arena % HEAP_SIZE));
        is_heap.then_some(Heap { range, begins_arena: arena / HEAP_SIZE == start / HEAP_SIZE })
    };
    places.take(MAX_HEAPS).filter_map(heap).collect()
}

/// The bytes of the blocks that have mappings of their own. No symbol leads to the struct that has
/// this, but it also has the address at which `[heap]` begins.
pub fn mapped_bytes(maps: &[Mapping], memory: &Memory, page_size: u64) -> Option<u64> {
    let base = maps.iter().find(|mapping| mapping.name == b"[heap]")?.span.start;
    let is_data = |mapping: &&Mapping| {
        mapping.is_writable() && text::base_name(mapping.path()).starts_with(b"libc.so")
    };
    let Range { start, end } = maps.iter().find(is_data)?.span;
    let data = memory.read(start, (end - start).min(MAX_DATA_BYTES) as usize)?;
    let mut places = (MAPPED..data.len()).step_by(8).filter(|&place| word(&data, place) == base);
    places.find_map(|place| {
        let [now, most] = [MAPPED, MAX_MAPPED].map(|back| word(&data, place - back));
        (now <= most && (now | most).is_multiple_of(page_size)).then_some(now)
    })
}

/// The blocks in use that a copy of the start of a heap has, and how many of its `length` bytes those
/// stand for. A block in a cache counts too. The program runs meanwhile, so the chain may break off.
pub fn walk(start: &[u8], length: u64) -> (Amount, u64) {
    // A chunk's second word has its size, and in its lowest bit whether the one before it is in use.
    let header =
        |at: u64| start.get(at as usize..).and_then(|rest| rest.get(8..16)).map(|it| word(it, 0));
    let from = |mut at: u64| {
        let (mut used, mut chunks) = (Amount::ZERO, 0);
        while let Some(size) = header(at).map(|it| it & !7)
            && size >= 32
            && size.is_multiple_of(16)
            && size <= length - at
        {
            (at, chunks) = (at + size, chunks + 1);
            if at < length && header(at).is_none_or(|next| next & 1 != 0) {
                used += Amount::one(size - OVERHEAD);
            }
        }
        (at == length || chunks >= CONVINCING_CHUNKS || chunks > 0 && header(at).is_none())
            .then_some((used, at))
    };
    (0..MAX_HEADER_BYTES.min(start.len()) as u64).step_by(16).find_map(from).unwrap_or_default()
}
