//! Knowing an allocator by the texts of its messages, which stripping leaves in a file.

use ledger::private::Allocator;

/// What each signature has in its middle, so that one search finds them all. Kept in parts, they
/// are also not found in rtrace's own files.
const MIDDLE: &[u8] = b"malloc";

/// Gives the offset of the first place where some bytes hold a text.
pub type Search<'a> = &'a mut dyn FnMut(&[u8], &[u8]) -> Option<usize>;

/// The allocator whose code a file has, judged by its constants. Several are [`Allocator::Other`].
pub fn allocator_in(constants: &[u8], search: Search<'_>) -> Option<Allocator> {
    let [mut has_jemalloc, mut has_tcmalloc, mut has_mimalloc, mut is_python] = [false; 4];
    let mut done = 0;
    while let Some(found) = constants.get(done..).and_then(|rest| search(rest, MIDDLE)) {
        let (before, rest) = constants.split_at_checked(done + found)?;
        match (before, rest.get(MIDDLE.len()..)?) {
            ([.., b'<', b'j', b'e'], [b'>', b':', b' ', ..]) => has_jemalloc = true,
            ([.., b'/', b't', b'c'], [b'.', b'c', b'c', 0, ..]) => has_tcmalloc = true,
            ([.., b'm', b'i'], after) => {
                has_mimalloc |= after.starts_with(b": warning: \0");
                // CPython has a copy for its own objects, beside pymalloc.
                is_python |= after.starts_with(b"_debug\0");
            }
            _ => {}
        }
        done += found + MIDDLE.len();
    }
    match (has_jemalloc, has_tcmalloc, has_mimalloc && !is_python) {
        (false, false, false) => None,
        (true, false, false) => Some(Allocator::Jemalloc),
        (false, true, false) => Some(Allocator::Tcmalloc),
        (false, false, true) => Some(Allocator::Mimalloc),
        _ => Some(Allocator::Other),
    }
}

/// Whether a file has Rust's standard library.
pub fn is_rust(constants: &[u8], search: Search<'_>) -> bool {
    search(constants, b"library/core/src/").is_some()
}
